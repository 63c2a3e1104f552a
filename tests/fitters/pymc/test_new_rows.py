"""What PyMC and Bambi models predict for new rows, against their own draws put through NumPy."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbag as bb

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(2, 1, 120), np.arange(120) % 12
Y = 1 + X + RNG.normal(0, 1, 12)[GROUP] + RNG.normal(0, 0.5, 120)


def draws_of(fit, standard=False):
    posterior = fit.posterior(standard)
    return {name: own.values.reshape(-1, *own.shape[2:]) for name, own in posterior.items()}


def assert_like(summary, values, prefix="", tolerance=0.08):
    """``values`` are draws x rows of the mean response."""
    assert (
        abs(summary[f"{prefix}mean"].to_numpy() - values.mean(0)) < tolerance * values.std(0)
    ).all()
    assert np.allclose(summary[f"{prefix}sd"], values.std(0), rtol=tolerance)


@pytest.fixture(scope="module")
def hierarchy():
    with pm.Model(coords={"row": range(120), "group": range(12)}) as model:
        x, group = pm.Data("x", X.round().astype(int), dims="row"), pm.Data("g", GROUP, dims="row")
        effect = pm.Deterministic("a", pm.HalfNormal("tau", 2) * pm.Normal("z", dims="group"))
        line = pm.Normal("level", 0, 5) + pm.Normal("b", 0, 5) * (x - x.mean()) / x.std()
        mu = pm.Deterministic("mu", line + effect[group], dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=Y, dims="row")
    fit = bb.sample(model, groups="g", bags=200, random_seed=1)
    pm.set_data({"x": np.zeros(120, int)}, model)
    return fit


def test_fitted_groups_are_local_and_new_ones_get_effects_from_their_prior(hierarchy):
    x = np.array([0.5, 4.5, 4.5, 4.5])
    prediction = hierarchy.predict({"x": x, "g": [3, 12, 12, 14]})
    found, scaled = prediction.summary(), (x - X.round().mean()) / X.round().std()
    assert found["local"].tolist() == [True, False, False, False]
    assert found["new_group"].tolist() == [False, True, True, True]
    for prefix in ("", "standard_"):
        own = draws_of(hierarchy, bool(prefix))
        line = own["level"][:, None] + own["b"][:, None] * scaled
        assert_like(found[1:], line[:, 1:] + RNG.normal(0, own["tau"])[:, None], prefix)
    assert_like(found[:1], line[:, :1] + own["a"][:, 3:4], tolerance=1e-3)
    means = prediction.idata["posterior"]["y_mean"].values.reshape(-1, 4)
    assert np.array_equal(means[:, 1], means[:, 2])
    assert np.corrcoef(means.T)[1, 3] < 0.4
    density = stats.norm.pdf(3, line[:, 1], np.hypot(own["tau"], own["sigma"])).mean()
    score = hierarchy.score(pd.DataFrame({"x": [4.5], "g": [12], "y": [3.0], "other": "-"})).table
    assert abs(score["standard"][0] - np.log(density)) < 4 * score["standard_mcse"][0]


def test_a_deterministic_is_predicted_and_a_pickle_still_predicts(hierarchy):
    new = {"x": [1], "g": [0]}
    found = pickle.loads(pickle.dumps(hierarchy)).predict(new, var="mu").summary()
    assert np.allclose(found["mean"], hierarchy.predict(new).summary()["mean"])
    assert "new_5.5%" not in found


def test_it_says_what_was_fitted(hierarchy):
    assert hierarchy.described() == {
        "tau": "HalfNormal(0, 2)",
        "z": "Normal(0, 1)",
        "level": "Normal(0, 5)",
        "b": "Normal(0, 5)",
        "sigma": "HalfNormal(0, 2)",
        "y (observed)": "Normal(f(tau, z, level, b, x, g), sigma)",
    }


def test_its_arviz_data_say_what_is_local_and_how_each_bag_was_fitted(hierarchy):
    idata = hierarchy.idata
    assert idata["local"]["a"].all() and not idata["local"]["tau"]
    bag = idata["sample_stats"]["bag"].values
    assert np.array_equal(
        idata["sample_stats"]["method"], hierarchy.diagnostics["method"].to_numpy()[bag]
    )


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [1]}, "lack 'g'"),
        ({"x": [1, np.nan], "g": [0, 0]}, r"\(NaN\) in 'x': 1, the first in row 1"),
        ({"x": np.ma.masked_equal([1, 2], 2), "g": [0, 0]}, r"\(NaN\) in 'x'"),
        ({"x": [1], "g": [-1]}, "Unknown level of 'g': -1 in row 0"),
        ({"x": [1], "g": [0.5]}, "'g' numbers levels"),
        ({"x": [1], "g": ["north"]}, "'g' must be numbers"),
        ({"x": [1, 2], "g": [0]}, "one length"),
        ({"x": [[1]], "g": [0]}, r"'x' needs shape \(rows\)"),
        ({"X": [1], "g": [0]}, "Did you mean 'x'"),
    ],
)
def test_bad_new_data_are_named(hierarchy, new, message):
    with pytest.raises(ValueError, match=message):
        hierarchy.predict(new)


@pytest.mark.filterwarnings("ignore:Data in")
def test_each_kind_of_response_has_its_mean_or_says_why_not():
    """One model, for the price of one compilation."""
    with pm.Model() as model:
        x, b = pm.Data("x", X), pm.Normal("b", 1, 1)
        pm.Censored("cut", pm.Normal.dist(b * x, 1), 2, None, observed=Y.clip(2))
        pm.Truncated("positive", pm.Poisson.dist(pt.exp(b * x / 3)), 1, observed=Y.clip(1).round())
        pm.Categorical("kind", logit_p=b * x[:, None] * [0, 0.1, -0.1], observed=GROUP % 3)
        pm.Normal("gaps", b * x, 2, observed=np.where(GROUP == 0, np.nan, Y))
        pm.Normal("fixed", pm.Normal("a", 0, 9, shape=12)[pm.Data("g", GROUP)], 1, observed=Y)
        pm.Normal("plain", b * X, 2, observed=Y)
        pm.CustomDist("custom", b * x, logp=lambda y, mu: -((y - mu) ** 2) / 8, observed=Y)
    fit, at = bb.sample(model, rows="shared", bags=20, random_seed=1), np.array([0.5, 2.0, 4.0])
    line = draws_of(fit, True)["b"][:, None] * at
    rate, chances = np.exp(line / 3), np.exp(line[..., None] * [0, 0.1, -0.1])
    for var, means in {
        "cut": 2 + (line - 2) * stats.norm.cdf(line - 2) + stats.norm.pdf(line - 2),
        "positive": rate / -np.expm1(-rate),
        "kind": chances / chances.sum(2, keepdims=True),
        "gaps": line,
    }.items():
        found = fit.predict({"x": at}, var=var).summary()
        assert np.allclose(found["standard_mean"], means.mean(0).ravel(), atol=0.01), var
        assert np.allclose(found["standard_sd"], means.std(0).ravel(), rtol=0.1, atol=1e-3)
    for var, new, message in (
        ("fixed", {"g": [3, 12]}, "Unknown level of 'g': 12 in row 1.*no shared spread"),
        ("plain", {"x": at}, "Wrap each predictor in pm.Data"),
        ("custom", {"x": at}, "no way to draw"),
    ):
        with pytest.raises(ValueError, match=message):
            fit.predict(new, var=var)


def test_a_rows_own_latent_is_drawn_afresh_and_a_series_is_refused():
    with pm.Model() as model:
        x, b, z = pm.Data("x", X[:20]), pm.Normal("b", 1, 1), pm.Normal("z", shape=20)
        pm.Normal("y", b * x + z, 1, observed=Y[:20])
        pm.Deterministic("walk", z.cumsum() + x)
    fit = bb.sample(model, bags=20, random_seed=1)
    slopes = draws_of(fit, True)["b"]
    assert_like(
        fit.predict({"x": [3.0] * 20}).summary(), RNG.normal(3 * slopes)[:, None], "standard_", 0.1
    )
    with pytest.raises(ValueError, match="tie the fitted rows together"):
        fit.predict({"x": X[:20]}, var="walk")


@pytest.mark.filterwarnings("ignore:DataTree.ds")
def test_a_bambi_model_predicts_as_bambi_does_and_for_new_groups():
    bambi = pytest.importorskip("bambi")
    data = pd.DataFrame({"x": X, "g": GROUP + 100, "f": [*"uvwuv"] * 24, "n": 9})
    data["k"] = RNG.binomial(9, stats.norm.cdf(Y / 2 - 1.5))
    model = bambi.Model("p(k, n) ~ scale(x) + f + (1 | g)", data, family="binomial")
    model.build()
    fit, new = bb.sample(model, bags=32, random_seed=1), data.iloc[[7, 3]]
    theirs = model.predict(fit.standard_idata, data=new, inplace=False)["posterior"]["p"].values
    found = fit.predict(new.drop(columns="k").astype({"g": float})).summary()
    assert np.allclose(found["standard_mean"], theirs.mean((0, 1)), atol=1e-5)
    assert list(found.index) == [7, 3]
    densities = stats.binom.pmf(new.k, 9, theirs).mean((0, 1))
    assert np.allclose(fit.score(new).table["standard"], np.log(densities))

    own, row = draws_of(fit, True), {"x": [X.mean()], "f": ["u"], "g": ["elsewhere"]}
    chances = stats.logistic.cdf(RNG.normal(own["Intercept"], own["1|g_sigma"]))
    found = fit.predict(row).summary()
    assert_like(found, chances[:, None], "standard_")
    assert found["new_group"].all() and "new_5.5%" not in found
    for change, message in (({"f": ["z"]}, r"\(z\) in 'f'"), ({"x": [None]}, r"NaN\) in 'x'")):
        with pytest.raises(ValueError, match=message):
            fit.predict(row | change)
    with pytest.raises(ValueError, match="lack the column 'n', 'k'"):
        fit.score(row)
    assert fit.described()["formula"].startswith("p(k, n) ~")
