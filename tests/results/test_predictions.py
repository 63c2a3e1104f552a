"""Predictions of closed forms and selections, and the ArviZ data of a fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbag as bb
from bayesbag import conjugate
from bayesbag.results import prediction as predictions
from tests.influence.test_scores import PRIOR, regression, regression_table
from tests.oracles import words

NEW = pd.DataFrame({"a": [-2.0, 0, 3], "b": [0.0, 1, 1]}, [*"xyz"])


def student(data, new):
    """The textbook's distributions of the mean response, and of a new observation."""
    x, at = (np.column_stack([np.ones(len(own)), own[["a", "b"]]]) for own in (data, new))
    precision = x.T @ x + PRIOR["precision"] * np.eye(3)
    mean, shape = np.linalg.solve(precision, x.T @ data.y), PRIOR["shape"] + len(x) / 2
    variance = (PRIOR["scale"] + (data.y @ data.y - mean @ precision @ mean) / 2) / shape
    leverage = np.diag(at @ np.linalg.solve(precision, at.T))
    return [stats.t(2 * shape, at @ mean, np.sqrt(variance * (leverage + k))) for k in (0, 1)]


@pytest.mark.parametrize("level", [0, 1e9])
def test_a_regression_predicts_the_mixture_of_its_bags_student_distributions(level):
    data = regression_table(40)
    fit = bb.sample(regression(data), bags=100, random_seed=1)
    found = fit.predict(NEW).summary(0.8)
    bags = [student(data.loc[data.index.repeat(own)], NEW) for own in fit.counts.to_numpy()]
    for prefix, each in (("", bags), ("standard_", [student(data, NEW)])):
        means = np.array([mean.mean() for mean, _ in each])
        sd = np.sqrt(np.mean([mean.var() for mean, _ in each], 0) + means.var(0))
        assert np.allclose(found[f"{prefix}mean"], means.mean(0), atol=1e-5)
        assert np.allclose(found[f"{prefix}sd"], sd, rtol=0.05)
        for kind, name in enumerate(("", "new_")):
            for share in (0.1, 0.9):
                end = found[f"{prefix}{name}{share:.0%}"]
                assert np.allclose(
                    np.mean([own[kind].cdf(end) for own in each], 0), share, atol=0.02
                )
    assert np.allclose(found["mcse_mean"], np.std([m.mean() for m, _ in bags], 0) / 99**0.5, 0.01)
    model = regression(data.assign(y=data.y + level), prior=conjugate.GPrior())
    far = bb.sample(model, bags=20, random_seed=1).predict(NEW)
    draws = far.idata["posterior"]["y_mean"].values.reshape(-1, len(NEW)) - level
    expected = np.sort(draws, 0)[int(0.945 * len(draws))]
    assert np.allclose(far.summary()["94.5%"] - level, expected, atol=1e-4)


def test_its_arviz_data_have_the_mean_and_a_new_observation():
    fit = bb.sample(regression(data := regression_table(40)), random_seed=1)
    prediction = fit.predict(NEW)
    means, new = (
        prediction.idata["posterior"]["y_mean"],
        prediction.idata["posterior_predictive"]["y"],
    )
    assert means.shape == new.shape == (4, 2000, 3)
    assert list(means["row"].values) == [*"xyz"]
    assert np.allclose(means.mean(("chain", "draw")), prediction.summary()["mean"], atol=1e-5)
    assert np.allclose((new - means).std(("chain", "draw")), fit.summary()["mean"]["sigma"], 0.06)
    assert np.array_equal(fit.predict().standard_idata["observed_data"]["y"], data.y)


def test_rows_of_a_level_that_rests_on_two_rows_are_local():
    data = regression_table(60).assign(f=["rare"] * 2 + ["u", "v"] * 29)
    fit = bb.sample(conjugate.LinearRegression.from_formula("y ~ 0 + f", data), random_seed=1)
    prediction = fit.predict({"f": ["u", "rare"]})
    found = prediction.summary()
    assert found["local"].tolist() == [False, True]
    assert (found["sd"] / found["standard_sd"]).round(1).tolist() == [
        pytest.approx(1.4, abs=0.3),
        1,
    ]
    assert prediction.idata["posterior"]["y_mean"][..., 1].std() < 1.2 * found["sd"][1]
    assert "In 1 row the prediction reads a local value" in words(prediction)
    assert fit.score(data[1:3]).table["local"].tolist() == [True, False]
    assert fit.idata["local"]["beta"].values.tolist() == [True, False, False]


@pytest.mark.parametrize("method", ["enumerate", "search"])
@pytest.mark.parametrize(
    "prior", [conjugate.GPrior(), conjugate.ZellnerSiow(), conjugate.NormalInverseGamma()]
)
def test_a_selections_spread_is_that_of_its_coefficients(prior, method):
    data = regression_table(50).eval("y = y + 0.4 * b")
    selection = bb.select("y ~ a + b", data, prior=prior, method=method, bags=200, random_seed=1)
    found, exact = selection.predict({"a": [0, 1e4, 0], "b": [0, 0, 1e4]}), selection.coefficients()
    assert list(found)[:3] == ["mean", "mcse_mean", "standard_mean"]
    for name in ("sd", "standard_sd"):
        assert np.allclose(found[name] / [1, 1e4, 1e4], exact[name], rtol=0.1)


@pytest.mark.parametrize(("family", "response"), [("poisson", "k"), ("binomial", "p(k, n)")])
def test_a_selections_intervals_cover_new_counts(family, response):
    rng, data = np.random.default_rng(0), regression_table(1000).assign(n=400)
    data["k"] = rng.binomial(400, 0.05 * np.exp(data.a / 3))
    selection = bb.select(f"{response} ~ a + b", data[:300], family=family, bags=64, random_seed=1)
    found = selection.predict(data[300:].drop(columns="k"), 0.8)
    assert 0.8 < data.k[300:].between(found["new_10%"], found["new_90%"]).mean() < 0.9
    assert found["mean"].between(found["10%"], found["90%"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.drop(columns="a"), "lack the column 'a'"),
        (lambda new: new.assign(f="w"), "level of 'f'.*'w'"),
        (lambda new: new.assign(a=[1, np.nan]), r"\(NaN\) in 'a': 1, the first in row 1"),
    ],
)
def test_bad_new_rows_are_named(change, message):
    data = regression_table(30).assign(f=[*"uv"] * 15)
    fit = bb.sample(regression(data, "y ~ a + f"), bags=32)
    selection = bb.select("y ~ a + f", data, bags=32)
    for call in (fit.predict, fit.score, selection.predict, selection.score):
        with pytest.raises(ValueError, match=message):
            call(change(data[:2]))
    with pytest.raises(ValueError, match="lack the column 'y'"):
        fit.score(data.drop(columns="y"))


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(predictions, "MOST_PREDICTED", 2)
    with pytest.raises(ValueError, match="at most 2 values; got 3"):
        bb.sample(regression(regression_table(30)), bags=4).predict(NEW)


def test_a_predictive_check_finds_what_the_model_gets_wrong():
    def outside(y):
        table = bb.sample(conjugate.GammaPoisson(y), bags=200, random_seed=1).predictive_check()
        return set(
            table.index[~table["observed"].between(table["bagged_low"], table["bagged_high"])]
        )

    quantiles = np.linspace(0.005, 0.995, 100)
    assert not outside(stats.poisson.ppf(quantiles, 3))
    assert outside(stats.nbinom.ppf(quantiles, 1, 0.25)) >= {"sd", "most", "share of zeros"}


@pytest.mark.parametrize(
    ("options", "draws"),
    [
        ({}, 8000),
        ({"bags": 1001}, 4004),
        ({"bags": 50}, 3200),
        ({"bags": 9000}, 9000),
        ({"draws": 20}, 20_000),
        ({"bags": np.ones((4, 3), int)}, 8000),
    ],
)
def test_arviz_data_are_light_and_have_every_bag(options, draws):
    fit = bb.sample(conjugate.GammaPoisson([1, 4, 2]), **options)
    light = {"rate": fit.idata["posterior"]["rate"], "bag": fit.idata["sample_stats"]["bag"]}
    whole = fit.posterior()
    assert light["rate"].shape == (4, draws // 4)
    assert np.array_equal(np.unique(light["bag"]), np.unique(whole["bag"]))
    last = light["bag"].max().item()
    assert np.isin(*(own["rate"].values[own["bag"].values == last] for own in (light, whole))).all()
