"""Discrete latents, missing responses and predictive variables, against exact posteriors."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, softmax

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from tests.oracles import assert_close, grid_moments, words

pytestmark = [
    pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning"),
    pytest.mark.filterwarnings("ignore:invalid value encountered in cast"),
]
RNG = np.random.default_rng(0)
Y = RNG.normal(1, 1, 30)


def halves(rows, bags=4):
    return np.random.default_rng(1).permuted(np.tile(np.arange(rows) % 2, (bags, 1)), axis=1)


def test_a_multinomial_latent_moves():
    group = np.arange(18) % 3
    y = np.array([20, 7, 3])[group] + np.random.default_rng(0).normal(0, 3, 18)
    with pm.Model():
        pm.Normal("y", pm.Multinomial("n", 30, [1 / 3] * 3)[group], 3, observed=y)
        fit = bb.sample(bags=halves(18), random_seed=1, cores=1)
    every = np.array([(*pair, 30 - sum(pair)) for pair in itertools.product(range(31), repeat=2)])
    every = every[every[:, 2] >= 0]
    terms = -gammaln(every + 1).sum(1), stats.norm.logpdf(y, every[:, group], 3)
    for k in range(3):
        assert_close(fit, f"n[{k}]", *grid_moments(every[:, k], *terms, fit.counts))
    assert "much slower, because n is discrete" in words(fit)


def test_discrete_values_that_the_data_fix_sharply():
    time = np.arange(40)
    y = np.where(time < 17, 0, 200) + np.resize(Y, 40)
    with pm.Model():
        level = pt.constant([-200, 0, 200])[pm.Categorical("level", [0.5, 0.3, 0.2])]
        pm.Normal("y", level * (time >= pm.DiscreteUniform("change", 0, 39)), observed=y)
        counts = np.ones((2, 40), int)
        counts[1, 17] = 0
        fit = bb.sample(bags=counts, random_seed=1, cores=1)
    summary = fit.summary()
    assert summary[["standard_mean", "standard_sd"]].to_numpy().tolist() == [[2, 0], [17, 0]]
    assert_close(fit, "change", 17.25, np.sqrt(0.25 * 0.75))


def test_a_size_and_a_rate_that_move_together():
    seen = np.random.default_rng(0).binomial(40, 0.5, 12)
    with pm.Model():
        pm.Binomial(
            "seen", pm.DiscreteUniform("size", 1, 120), pm.Beta("rate", 1, 1), observed=seen
        )
        fit = bb.sample(bags=halves(12), random_seed=1, cores=1)
    size, counts = np.arange(1.0, 121)[:, None], halves(12)
    with np.errstate(invalid="ignore"):
        choose = np.where(size >= seen, gammaln(size + 1) - gammaln(size - seen + 1), -1e100)
        rate = np.nan_to_num(betaln(1 + counts @ seen, 1 + 6 * size - counts @ seen))
    weights = softmax(choose @ counts.T + rate.clip(max=0), axis=0).mean(1)
    mean = weights @ size[:, 0]
    assert_close(fit, "size", mean, np.sqrt(weights @ (size[:, 0] - mean) ** 2))


def test_step_methods_refuse_a_switch_that_can_only_move_with_a_distant_value():
    with pm.Model(), pytest.raises(bb.BagError, match="disagree about"):
        sign = 2 * pm.Bernoulli("flipped", 0.5, shape=5) - 1
        pm.Normal(
            "y", (sign * pm.Normal("size", 0, 50, shape=5))[np.arange(30) % 5], observed=Y + 50
        )
        bb.sample(bags=4, method="pymc", random_seed=1, cores=1)


def test_a_latent_that_nothing_can_move_is_refused():
    with pm.Model(), pytest.raises(bb.BagError, match="no update can move n"):
        n = pm.Poisson("n", 5, shape=3, initval=[4, 4, 4])
        pm.Potential("tie", pt.where(pt.all(pt.eq(n, n[0])), 0, -np.inf))
        pm.Normal("y", n.mean(), observed=Y)
        bb.sample(bags=4, random_seed=1, cores=1)


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Censored("x", pm.Normal.dist(), 0, None),
        lambda: pm.HurdleGamma("x", 0.7, 2, 1, shape=30),
    ],
)
def test_a_continuous_latent_with_an_atom_is_refused(prior):
    with pm.Model(), pytest.raises(ValueError, match="'x' gives the single value 0 a probability"):
        pm.Normal("y", prior(), observed=Y)
        bb.sample()


def positive(name):
    return pm.Gamma(name, 4, 4)


COUNTS, WAITS = RNG.binomial(10, 0.2, 30).astype(float), RNG.gamma(2, 0.5, 30).clip(max=2)
FAMILIES = {
    "binomial": (lambda y: pm.Binomial("y", 10, pm.Beta("a", 2, 2), observed=y), COUNTS),
    "student": (lambda y: pm.StudentT("y", 4, mu=positive("a"), observed=y), Y),
    "normal": (lambda y: pm.Normal("y", 0, positive("a"), observed=y), Y),
    "gamma": (lambda y: pm.Gamma("y", 2, positive("a"), observed=y), WAITS),
    "half normal": (lambda y: pm.HalfNormal("y", positive("a"), observed=y), WAITS),
    "zero inflated": (
        lambda y: pm.ZeroInflatedPoisson("y", 0.9, positive("a"), observed=y),
        COUNTS,
    ),
    "weibull": (lambda y: pm.Weibull("y", 2, positive("a"), observed=y), WAITS),
    "truncated": (
        lambda y: pm.Truncated("y", pm.Exponential.dist(positive("a")), upper=3, observed=y),
        WAITS,
    ),
    "censored": (
        lambda y: pm.Censored("y", pm.Normal.dist(positive("a")), None, 2, observed=y),
        WAITS,
    ),
    "mixture": (
        lambda y: pm.NormalMixture("y", [0.5, 0.5], positive("a") * np.arange(2), 1, observed=y),
        Y,
    ),
    "no draws": (
        lambda y: pm.CustomDist("y", positive("a"), logp=lambda v, a: -abs(v - a), observed=y),
        Y,
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_missing_response_gives_the_scheme_and_the_fit_of_the_complete_rows(name):
    (build, y), seen = FAMILIES[name], np.arange(30) % 5 != 2
    with pm.Model():
        build(np.where(seen, y, np.nan))
        fit = bb.sample(bags=100, draws=128, random_seed=1)
    assert fit.scheme == bb.Bootstrap()
    with pm.Model() as complete:
        build(y[seen])
    [value], grid = complete.value_vars, np.linspace(-4, 3, 400)
    terms = complete.compile_fn(complete.logp(sum=False), mode="FAST_COMPILE")
    prior, pointwise = map(np.array, zip(*(terms({value.name: x}) for x in grid), strict=True))
    grid = complete.rvs_to_transforms[complete["a"]].backward(grid).eval(mode="FAST_COMPILE")
    assert_close(fit, "a", *grid_moments(grid, prior, pointwise, fit.counts.values[:, seen]))
    if name == "no draws":
        assert "no way to draw: 'y_unobserved', 'y'" in words(fit)
    else:
        draws = fit.posterior()["y"].values.reshape(-1, 30)
        assert (draws[:, seen] == y[seen]).all()
        assert abs(np.corrcoef(draws[:, 2], draws[:, 7])[0, 1]) < 0.2
        assert len(np.unique(draws[:64, 2])) > 2


def test_rows_that_are_partly_missing():
    rng, covariance = np.random.default_rng(0), np.array([[1, 0.8], [0.8, 1]])
    y = rng.multivariate_normal([1, 1], covariance, 24)
    y[:3, 0] = y[3:5, 1] = y[5] = np.nan
    with pm.Model():
        pm.MvNormal("y", pm.Normal("mu") * np.ones(2), covariance, observed=y)
        fit = bb.sample(bags=400, draws=32, random_seed=1)
    grid = np.linspace(-2, 3, 500)
    pointwise = np.nansum(stats.norm.logpdf(y, grid[:, None, None]), 2)
    pointwise[:, 6:] = stats.multivariate_normal(cov=covariance).logpdf(y[6:] - grid[:, None, None])
    assert fit.scheme == bb.Subbag()
    assert_close(fit, "mu", *grid_moments(grid, -(grid**2) / 2, pointwise, fit.counts))


def test_an_imputed_predictor_stays_a_latent():
    with pm.Model() as model:
        x = pm.Normal("x", observed=np.where(np.arange(30) == 4, np.nan, Y[::-1]))
        pm.Normal("y", pm.Normal("b") * x, observed=Y)
    reason = fitter_of(model, Settings(rows="shared")).hierarchy(30)
    assert reason.startswith("The model imputes 'x_unobserved'")


def test_predictive_variables_are_drawn_afterwards_and_afresh():
    with pm.Model():
        mu = pm.Normal("mu", 0, 10)
        pm.Normal("y", mu, observed=Y)
        pm.Weibull("wait", 2, pt.exp(mu))
        pm.ZeroInflatedPoisson("count", 0.6, pt.exp(mu))
        pm.ZeroSumNormal("contrast", pt.exp(mu), shape=3)
        pm.Deterministic("new", mu + pm.Normal("noise", shape=40))
        fit = bb.sample(bags=200, random_seed=1)
        pm.AR("series", [0.5], sigma=pt.exp(mu), init_dist=pm.Normal.dist(mu), steps=2)
        looped = bb.sample(bags=100, random_seed=1).posterior()
    assert fit.scheme == bb.Bootstrap()
    post = fit.posterior()
    rate, series = np.exp(post["mu"]), looped["series"].values
    step = (series[..., 2] - series[..., 1] / 2) / np.exp(looped["mu"].values)
    for values, law in [
        (post["wait"] / rate, stats.weibull_min(2)),
        (post["contrast"][..., 0] / rate, stats.norm(0, (2 / 3) ** 0.5)),
        (post["new"][..., 7] - post["mu"], stats.norm()),
        (step, stats.norm()),
    ]:
        assert len(np.unique(values)) == values.size
        assert stats.kstest(np.ravel(values), law.cdf).pvalue > 1e-3
    assert float((post["count"] / rate).mean()) == pytest.approx(0.6, abs=0.02)
