"""The mean of a response that PyMC has no formula for, against closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbag as bb
from bayesbag.fitters.pymc.model import integrated_means

SLOPES = np.random.default_rng(0).normal(1, 0.1, (1000, 1))
X = np.array([-1.0, 0.5, 0.5, 2.0])


def wrap_distribution(make_distribution):
    """Return a function that builds the distribution so that PyMC knows no formula for its mean."""
    return lambda line: pm.CustomDist.dist(line, dist=lambda mu, size: make_distribution(mu))


def compute_censored_mean(line, limit):
    distance = line - limit
    return limit + distance * stats.norm.cdf(distance) + stats.norm.pdf(distance)


def compute_positive_mean(rate):
    return rate / -np.expm1(-rate)


CASES = {
    "heavy tail": (
        wrap_distribution(lambda mu: pt.exp(pm.Normal.dist(mu, 2))),
        lambda line: np.exp(line + 2),
    ),
    "atom and heavy tail": (
        lambda line: pm.HurdleLogNormal.dist(0.6, line, 2),
        lambda line: 0.6 * np.exp(line + 2),
    ),
    "narrow beside the posterior": (
        wrap_distribution(lambda mu: pm.Normal.dist(mu, 0.02)),
        lambda line: line,
    ),
    "censored": (
        lambda line: pm.Censored.dist(pm.Normal.dist(line, 1), 0, None),
        lambda line: compute_censored_mean(line, 0),
    ),
    "small counts": (
        lambda line: pm.Truncated.dist(pm.Poisson.dist(pt.exp(line)), 1),
        lambda line: compute_positive_mean(np.exp(line)),
    ),
    "large counts": (
        lambda line: pm.Censored.dist(pm.NegativeBinomial.dist(300 * pt.exp(line), 2), 0, None),
        lambda line: 300 * np.exp(line),
    ),
    "an atom that moves": (
        lambda line: pm.Censored.dist(pm.Normal.dist(0 * line, 1), line, None),
        lambda line: compute_censored_mean(0, line),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_mean_is_within_its_error_and_keeps_its_posterior_sd(name):
    make_distribution, compute_mean = CASES[name]
    vector = pt.tensor(dtype="float64", shape=(1,))
    mean = integrated_means.make_integrated_mean(vector, make_distribution(vector * X), SLOPES)
    actual = mean(SLOPES, [1])
    expected = compute_mean(SLOPES * X)
    if name != "narrow beside the posterior":
        assert (mean.shared_error is not None) == (name == "an atom that moves")
    shared_error = 0 if mean.shared_error is None else mean.shared_error
    stated_error = np.hypot(actual.std(0) / np.sqrt(len(SLOPES)), shared_error)
    assert (abs(actual.mean(0) - expected.mean(0)) < 3 * stated_error).all()
    assert np.allclose(actual.std(0), expected.std(0), rtol=0.05, atol=0.01)


def test_a_hurdles_mean_and_a_simulated_means_error_reach_the_summary():
    rng = np.random.default_rng(0)
    y = rng.lognormal(0, 2, 200) * (rng.random(200) < 0.6)
    with pm.Model() as model:
        mu = pm.Normal("mu") + 0 * pm.Data("x", np.zeros(200))
        pm.HurdleLogNormal("y", 0.6, mu, 2, observed=y)
        walks = rng.normal(size=(200, 3)).cumsum(1)
        start = pm.Normal.dist(0, 1)
        pm.GaussianRandomWalk("walk", mu, 30, init_dist=start, observed=walks)
    fit = bb.sample(model, rows="shared", bags=16, random_seed=1)
    draws = fit.posterior(standard=True)["mu"].values.ravel()
    hurdle = fit.predict({"x": np.zeros(4)}, var="y").summary()
    assert np.allclose(hurdle["standard_mean"], 0.6 * np.exp(draws + 2).mean())
    walk = fit.predict({"x": np.zeros(4)}, var="walk").summary()
    errors = walk["standard_mean"] - np.tile(np.arange(3) * draws.mean(), 4)
    assert 0.3 < np.sqrt(np.mean((errors / walk["standard_mcse_mean"]) ** 2)) < 2


@pytest.mark.parametrize(
    ("make_distribution", "expected"),
    [
        (lambda scale: pm.HalfCauchy.dist(scale), np.inf),
        (lambda scale: pm.Truncated.dist(pm.Cauchy.dist(0, scale), upper=0), -np.inf),
        (wrap_distribution(lambda scale: scale * pm.Cauchy.dist(0, 1, shape=4)), np.nan),
        (wrap_distribution(lambda scale: pm.Pareto.dist(1.3, scale)), 1.3 / 0.3),
    ],
    ids=["upper", "lower", "both", "finite"],
)
def test_a_power_law_tail_is_extrapolated(make_distribution, expected):
    vector = pt.tensor(dtype="float64", shape=(1,))
    parameters = 1 + SLOPES / 1000
    draw = make_distribution(vector * abs(X))
    means = integrated_means.make_integrated_mean(vector, draw, parameters)(parameters, [1])
    np.testing.assert_allclose((means / (parameters * abs(X))).mean(0), expected, rtol=0.005)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 7, 40])
def test_the_discrete_rule_is_unbiased(width):
    uniforms = (np.arange(width) + 0.5)[:, None] / width
    rule = integrated_means._draw_discrete_rule(np.array([-2.5]), np.array([width - 2.5]), uniforms)
    estimates = sum(weight * np.exp(np.sin(node)) for node, weight in rule)
    assert estimates.mean() == pytest.approx(np.exp(np.sin(np.arange(width) - 2)).sum())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinite_mean_leaves_the_interval_of_a_new_observation():
    y = stats.halfcauchy.rvs(size=200, random_state=0)
    with pm.Model():
        pm.HalfCauchy("y", pm.LogNormal("scale") * pm.Data("x", np.ones(200)), observed=y)
        prediction = bb.sample(bags=64, random_seed=1).predict({"x": np.array([1.0, 2])})
    summary = prediction.summary()
    assert np.isposinf(summary[["mean", "standard_mean"]]).all(axis=None)
    np.testing.assert_allclose(summary["new_94.5%"], stats.halfcauchy.ppf(0.945, 0, [1, 2]), 0.25)
    assert "inf" in repr(prediction)


def test_a_frequent_zero_below_larger_counts_has_its_own_panel():
    rng = np.random.default_rng(0)
    counts = np.sort(rng.poisson(9, (4000, 1)) * (rng.random((4000, 1)) < 0.6), 0).astype(float)
    edges = integrated_means._find_edges(counts, counts[:0], is_discrete=True)[:, 0]
    assert {-0.5, 0.5} <= set(edges) and (np.diff(edges) >= 1).all()
