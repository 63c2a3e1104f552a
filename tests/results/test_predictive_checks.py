"""A predictive check has statistics that suit the response, and fails only a wrong model."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbag as bb
from bayesbag import conjugate
from bayesbag.results.replication import compute_check_tables

ROW_COUNT = 240
PROBABILITIES = (np.arange(ROW_COUNT) + 0.5) / ROW_COUNT
"""Quantiles at these make a sample that is typical of its distribution in every statistic."""
LATTICE = (np.arange(ROW_COUNT) * (5**0.5 - 1) / 2 + 0.3) % 1
"""Uniform, and evenly spread in the square with ``PROBABILITIES``."""
NUMERIC_ROWS = ["mean", "sd", "least", "median", "most"]


def get_failures(table):
    is_inside = table["observed"].between(table["bagged_low"], table["bagged_high"])
    return set(table.index[~is_inside])


def check_model(model):
    return bb.sample(model, bags=100, random_seed=1).predictive_check()


def test_a_binary_response_has_only_its_share_of_successes():
    y = 1 * (PROBABILITIES < 0.3)
    table = check_model(conjugate.BetaBinomial(y))
    assert table["observed"].to_dict() == {"share of successes": 0.3}
    assert not get_failures(table)
    assert get_failures(check_model(conjugate.BetaBinomial(y, alpha=500, beta=500)))
    data = pd.DataFrame({"y": np.where(y, "yes", "no"), "x": LATTICE})
    selection = bb.select("y ~ x", data, bags=32, random_seed=1)
    assert selection.predictive_check()["observed"].to_dict() == {"share of successes": 0.3}


def test_counts_have_their_dispersion():
    y = stats.nbinom.ppf(PROBABILITIES, 3, 0.5)
    table = check_model(conjugate.GammaPoisson(y))
    assert list(table.index) == [*NUMERIC_ROWS, "share of zeros", "dispersion"]
    assert table["observed"]["dispersion"] == pytest.approx(y.var() / y.mean())
    assert table["bagged_low"]["dispersion"] < 1 < table["bagged_high"]["dispersion"] < 1.3


def test_a_binomial_response_is_checked_against_its_trials():
    trials = np.where(LATTICE < 0.5, 5, 40)
    correct = stats.binom.ppf(PROBABILITIES, trials, 0.3)
    assert not get_failures(check_model(conjugate.BetaBinomial(correct, trials)))
    successes = stats.betabinom.ppf(PROBABILITIES, trials, 3, 7)
    chi_square = stats.chi2_contingency([successes, trials - successes])
    data = pd.DataFrame({"k": successes, "n": trials, "x": np.arange(ROW_COUNT) % 3})
    selection = bb.select("p(k, n) ~ x", data, bags=32, random_seed=1)
    for table in (
        check_model(conjugate.BetaBinomial(successes, trials)),
        selection.predictive_check(),
    ):
        observed = table["observed"]
        assert observed["share of successes"] == pytest.approx(successes.sum() / trials.sum())
        assert observed["dispersion"] == pytest.approx(chi_square.statistic / chi_square.dof)
        assert "dispersion" in get_failures(table)


def test_a_categorical_response_has_the_share_of_each_level(tmp_path):
    y = np.repeat(["<low>", "mid", "top"], [120, 96, 24])
    fit = bb.sample(conjugate.DirichletCategorical(y), bags=50, random_seed=1)
    table = fit.predictive_check()
    expected = {"share of <low>": 0.5, "share of mid": 0.4, "share of top": 0.1}
    assert table["observed"].to_dict() == expected
    assert not get_failures(table)
    assert "share of top" in get_failures(
        check_model(conjugate.DirichletCategorical(y, concentration=300))
    )
    fit.save(tmp_path / "fit.nc")
    loaded = bb.load(tmp_path / "fit.nc")
    assert loaded.replicates["histogram"]["observed"].to_dict() == {
        "<low>": 120,
        "mid": 96,
        "top": 24,
    }
    loaded.report(tmp_path / "report.html")
    assert "share of &lt;low&gt;" in (tmp_path / "report.html").read_text()


def test_the_rarest_of_many_levels_are_pooled():
    y = np.repeat(np.arange(30), np.arange(30) + 1)
    observed = check_model(conjugate.DirichletCategorical(y))["observed"]
    assert list(observed.index[:-1]) == [f"share of {level}" for level in range(10, 30)]
    assert observed["share of the other levels"] == pytest.approx(55 / len(y))


@pytest.fixture(scope="module")
def check_response():
    """Return the check of one response of a PyMC model that has many, to compile only once."""
    follow_up = np.minimum(200 * LATTICE, 120)
    latent = stats.logistic.ppf(PROBABILITIES)
    lower = np.where(LATTICE < 0.5, -1.0, 0.0)
    bounds = 2 * LATTICE
    with pm.Model() as model:
        for name, shape in (("right", 1), ("wrong_shape", 3)):
            mean = pm.LogNormal(f"{name}_mean", np.log(150), 1)
            times = stats.weibull_min.ppf(PROBABILITIES, shape, scale=100)
            observed = np.minimum(times, follow_up)
            upper = np.where(times > follow_up, observed, np.inf)
            pm.Censored(name, pm.Exponential.dist(1 / mean), None, upper, observed=observed)
        mu = pm.Normal("mu")
        recorded = latent.clip(lower)
        limits = np.where(latent < lower, recorded, -np.inf)
        pm.Censored("left", pm.Logistic.dist(mu), limits, None, observed=recorded)
        pm.Censored("both", pm.Logistic.dist(mu), lower, 1, observed=latent.clip(lower, 1))
        truncated = bounds + stats.expon.ppf(PROBABILITIES)
        pm.Truncated("truncated", pm.Exponential.dist(np.exp(mu)), bounds, observed=truncated)
        p = pm.math.softmax(mu * np.arange(3))
        pm.Categorical("level", p, observed=np.arange(ROW_COUNT) % 3)
        pm.Multinomial("lumpy", 6, p, observed=6 * np.eye(3, dtype=int)[np.arange(ROW_COUNT) % 3])
        pm.Binomial("successes", 6, logit_p=mu, observed=stats.binom.ppf(PROBABILITIES, 6, 0.5))
    fit = bb.sample(model, rows="shared", bags=64, random_seed=1)
    return lambda name: compute_check_tables(fit._predictor, name)["statistics"]


@pytest.mark.parametrize("name", ["right", "left", "both", "truncated", "level", "successes"])
def test_a_correct_pymc_response_passes(check_response, name):
    table = check_response(name)
    assert not get_failures(table)
    expected_row = {
        "right": "share censored",
        "left": "share censored",
        "both": "share left-censored",
        "truncated": "least",
        "level": "share of 2",
        "successes": "share of successes",
    }[name]
    assert expected_row in table.index


def test_a_wrong_pymc_response_fails(check_response):
    table = check_response("wrong_shape")
    assert table["bagged_high"]["most"] == 120
    assert get_failures(table) >= {"10% quantile", "25% quantile"}
    table = check_response("lumpy")
    assert list(table.index[:3]) == ["share of 0", "share of 1", "share of 2"]
    assert get_failures(table) == {"share of zeros", "dispersion"}


def test_a_censored_bambi_model_predicts_uncensored_and_replicates_censored(tmp_path):
    times = stats.expon.ppf(PROBABILITIES, scale=150)
    follow_up = np.minimum(200 * LATTICE, 120)
    status = np.where(times > follow_up, "right", "none")
    data = pd.DataFrame(
        {"t": np.minimum(times, follow_up), "c": status, "x": np.arange(ROW_COUNT) % 2}
    )
    priors = {"Intercept": bmb.Prior("Normal", mu=5, sigma=2)}
    model = bmb.Model("censored(t, c) ~ x", data, family="exponential", priors=priors)
    fit = bb.sample(model, bags=64, random_seed=1)
    posterior = fit.posterior(True)
    expected = np.exp(posterior["Intercept"] + posterior["x"] * data.x.to_xarray()).mean(
        ("chain", "draw")
    )
    fitted = fit.predict().summary()
    assert np.allclose(fitted["standard_mean"], expected, rtol=0.01)
    assert np.allclose(fit.predict(data[["x"]]).summary(), fitted)
    table = fit.predictive_check()
    assert not get_failures(table)
    assert table["observed"]["share censored"] == (status == "right").mean()
    assert table["bagged_high"]["most"] == 120
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Each observed figure is inside its bagged interval" in page
    assert "censored as the data were" in page
