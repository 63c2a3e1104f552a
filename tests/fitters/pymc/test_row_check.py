"""The graph for new rows reproduces the fitted rows, or is refused. Expected values are NumPy's."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import bayesbag as bb
from bayesbag.fitters.pymc.model import resizing

ROW_COUNT = 210
RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, ROW_COUNT)
Y = RNG.normal(X, 1)
GROUP = np.arange(ROW_COUNT) % 7
LEVELS = RNG.normal(5, 2, 7)
TABLE = pd.DataFrame({"age": X, "dose": RNG.normal(size=ROW_COUNT)})
NEW_X = np.array([0.5, -1.0, 2.0])


def get_draws(fit, name):
    """Return the standard draws of a scalar, as a column."""
    return fit.posterior(standard=True)[name].values.reshape(-1, 1)


def predict_mean(fit, new, var):
    return fit.predict(new, var=var).summary()["standard_mean"].to_numpy()


def compute_score(densities):
    return np.log(densities.mean(0))


@pytest.fixture(scope="module")
def fit():
    """One slope and many variables, for the price of one compilation."""
    coords = {"obs": range(ROW_COUNT), "feature": ["age", "dose"], "site": list("abcdefg")}
    with pm.Model(coords=coords) as model:
        b = pm.Normal("b", 1, 1)
        x = pm.Data("x", X, dims="obs")
        g = pm.Data("g", GROUP, dims="obs")
        raw = pm.Data("raw", Y)
        series = pm.Data("series", np.append(0, Y))
        weights = b * np.array([1, 0.1])
        pm.Normal("scaled", b * x, 1, observed=(raw - raw.mean()) / raw.std())
        pm.Normal("lagged", b * series[:-1], 3, observed=series[1:])
        pm.Bernoulli("binary", logit_p=b * x, observed=(Y > 1).astype(int))
        pm.LogitNormal("share", b * x, 0.5, observed=expit(Y))
        pm.CustomDist(
            "custom", b * x, dist=lambda mu, size: pm.Normal.dist(mu, 2, size=size), observed=Y
        )
        level = pm.Data("level", LEVELS, dims="site")
        group_means = pt.zeros(7)[g].inc(x) / pt.zeros(7)[g].inc(1)
        for name, value in {
            "labelled": pm.Data("X", TABLE, dims=("obs", "feature")) @ weights,
            "unlabelled": pm.Data("table", TABLE) @ weights,
            "transposed": weights @ pm.Data("XT", TABLE.T.values, dims=("feature", "obs")),
            "by_level": (b * (level - level.mean()) / level.std())[g],
            "within": b * (x - group_means[g]) / x.max() / pt.sqrt(x.shape[0]),
            "cumulative": b * x.cumsum(),
            "ranked": b * x.argsort(),
            "trend": b * pt.arange(x.shape[0]) + x,
            "noisy": pm.Normal("follower", b * x, 1e-3, dims="obs") + 1,
        }.items():
            pm.Deterministic(name, value)
    return bb.sample(model, rows="shared", var_names=["b"], bags=16, random_seed=1)


def test_a_distribution_with_an_inner_graph_reads_the_new_rows(fit):
    line = get_draws(fit, "b") * NEW_X
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    expected = (expit(line[..., None] + 0.5 * nodes) @ weights).mean(0) / weights.sum()
    assert predict_mean(fit, {"x": NEW_X}, "share") == pytest.approx(expected, abs=1e-3)
    assert predict_mean(fit, {"x": NEW_X}, "custom") == pytest.approx(line.mean(0), abs=5e-3)
    score = fit.score({"x": NEW_X, "custom": NEW_X + 1}, var="custom").table["standard"]
    assert np.allclose(score, compute_score(stats.norm.pdf(NEW_X + 1, line, 2)))


def test_a_rebuilt_graph_that_misses_the_fitted_rows_is_refused(fit, monkeypatch):
    def resize_wrongly(draw, size):
        return pm.Normal.dist(0, 2, size=size)

    monkeypatch.setattr(resizing, "change_dist_size", resize_wrongly)
    with pytest.raises(ValueError, match=r"'custom'.*given 210 of the 210 fitted rows"):
        fit.predict({"x": NEW_X}, var="custom")


@pytest.mark.parametrize("var", ["cumulative", "ranked", "trend"])
def test_a_row_that_reads_other_rows_is_refused(fit, var):
    with pytest.raises(ValueError, match=f"row of '{var}' depends on the other rows.*105 of"):
        fit.predict({"x": NEW_X}, var=var)


def test_summaries_of_the_fitted_rows_and_groups_are_frozen(fit):
    slope = get_draws(fit, "b").mean()
    groups = np.array([1, 1, 4])
    centered = NEW_X - pd.Series(X).groupby(GROUP).mean().to_numpy()[groups]
    expected = slope * centered / X.max() / np.sqrt(ROW_COUNT)
    assert np.allclose(predict_mean(fit, {"x": NEW_X, "g": groups}, "within"), expected)
    extended = np.append(LEVELS, 30)
    expected = slope * (extended[[2, 7]] - LEVELS.mean()) / LEVELS.std()
    labelled = pd.Series(extended, list("abcdefgh"))[::-1]
    for level in (extended, labelled):
        assert np.allclose(predict_mean(fit, {"g": [2, 7], "level": level}, "by_level"), expected)


def test_a_new_groups_prior_reads_its_data_on_the_fitted_scale():
    standardized = (LEVELS - LEVELS.mean()) / LEVELS.std()
    with pm.Model() as model:
        level = pm.Data("level", LEVELS)
        prior_mean = pm.Normal("b", 1, 1) * (level - level.mean()) / level.std()
        effect = pm.Normal("effect", prior_mean, 0.1, shape=7)
        y = RNG.normal(2 * standardized[GROUP], 1)
        pm.Normal("y", effect[pm.Data("g", GROUP)], 1, observed=y)
    fit = bb.sample(model, bags=16, random_seed=1)
    expected = get_draws(fit, "b").mean() * (20 - LEVELS.mean()) / LEVELS.std()
    for added in ([20], [20, -50]):
        new = {"g": [7], "level": np.append(LEVELS, added)}
        assert predict_mean(fit, new, "y") == pytest.approx(expected, abs=0.02)
    with pytest.raises(ValueError, match="'level' has no value for each row"):
        fit.predict(pd.DataFrame({"g": [0], "level": [3.0]}))


def test_a_standardized_response_keeps_its_fitted_scale(fit):
    standardized = np.array([10, 10.5, 11])
    new = {"x": NEW_X, "raw": Y.mean() + Y.std() * standardized}
    expected = compute_score(stats.norm.pdf(standardized, get_draws(fit, "b") * NEW_X))
    assert np.allclose(fit.score(new, var="scaled").table["standard"], expected)


def test_a_sliced_series_has_one_row_fewer_than_its_data(fit):
    line = get_draws(fit, "b") * NEW_X[:-1]
    assert np.allclose(predict_mean(fit, {"series": NEW_X}, "lagged"), line.mean(0))
    score = fit.score({"series": NEW_X}, var="lagged").table["standard"]
    assert np.allclose(score, compute_score(stats.norm.pdf(NEW_X[1:], line, 3)))


def test_a_variable_that_follows_the_parameters_is_predicted(fit):
    expected = get_draws(fit, "b").mean() * NEW_X + 1
    assert predict_mean(fit, {"x": NEW_X}, "noisy") == pytest.approx(expected, abs=1e-3)


def test_a_fraction_is_no_value_of_a_discrete_response(fit):
    with pytest.raises(ValueError, match=r"'binary' is discrete.*0\.99 in row 1"):
        fit.score({"x": NEW_X, "binary": [1, 0.99, 0]}, var="binary")


def test_labelled_input_is_matched_by_label(fit):
    new = TABLE[:3]
    expected = get_draws(fit, "b").mean() * (new @ [1, 0.1]).to_numpy()
    swapped = new[["dose", "age"]]
    data_array = xr.DataArray(swapped, dims=("obs", "feature"))
    for var, given in (
        ("labelled", {"X": swapped}),
        ("labelled", {"X": data_array.T}),
        ("transposed", {"XT": swapped.T}),
        ("transposed", {"XT": new.T.to_numpy()}),
        ("unlabelled", {"table": new.to_numpy()}),
    ):
        assert np.allclose(predict_mean(fit, given, var), expected), var
    x = pd.Series(NEW_X, list("pqr"))
    g = pd.Series([1, 2, 3], list("pqr"))
    ordered, shuffled = (predict_mean(fit, {"x": x, "g": own}, "within") for own in (g, g[::-1]))
    assert np.array_equal(ordered, shuffled)
    for var, given, message in (
        ("labelled", {"X": new.rename(columns={"age": "sex"})}, "'sex', 'dose', which do not"),
        ("unlabelled", {"table": swapped}, "no names to match them with"),
        ("within", {"x": x, "g": g.set_axis(list("pqs"))}, "'s', which do not match"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.predict(given, var=var)


@pytest.mark.filterwarnings("ignore")
def test_a_bambi_reader_that_misses_the_fitted_rows_is_refused(monkeypatch):
    import bambi

    from bayesbag.fitters.pymc.model.bambi_rows import BambiReader

    table = TABLE.assign(y=Y)
    fit = bb.sample(bambi.Model("y ~ age", table), bags=16, random_seed=1)
    read_rows = BambiReader.__call__

    def read_centered_rows(self, opened, new, scored):
        shift = table["age"].mean() - new["age"].mean()
        return read_rows(self, opened, new.assign(age=new["age"] + shift), scored)

    monkeypatch.setattr(BambiReader, "__call__", read_centered_rows)
    with pytest.raises(ValueError, match="'y' cannot be rebuilt from a table: given 50 of the 210"):
        fit.predict(table[:3])
