"""Bagged posteriors against grids, closed forms and published figures."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import workloads
from pytensor.compile.ops import wrap_py
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayesbag as bb
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
from bayesbag.fitters.pymc.model.graph import ModelGraph
from tests.oracles import assert_close, grid_moments, hierarchy_log_joint, words


def plane(first, second):
    return (axis.reshape(-1, 1) for axis in np.meshgrid(first, second))


@pytest.mark.parametrize("method", ["auto", "nuts", "pymc"])
def test_normal_mean_matches_its_closed_form_by_every_method(table, method):
    y = table("newcomb").dat
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), 10, observed=y)
    fit = bb.sample(model, bags=100, draws=64, method=method, random_seed=1, cores=1)
    exact = bb.sample(
        bb.conjugate.NormalMean(y, sigma=10, prior_mean=0, prior_sd=100), bags=fit.counts
    )
    assert_close(fit, "mu", *exact.summary().loc["mu", ["mean", "sd"]])
    assert set(fit.diagnostics.method) == {"laplace" if method == "auto" else method}
    assert fit.summary().standard_sd["mu"] == pytest.approx(10 / 66**0.5, rel=0.05)


@pytest.mark.parametrize(("left", "right", "gap"), [(10, 10, 1), (35, 29, 1), (12, 11, 4)])
def test_each_bag_weighs_two_modes_by_its_own_data(left, right, gap):
    data = workloads.two_clusters(left, right) * gap
    fit = bb.sample(workloads.two_modes(data), bags=300, random_seed=2)
    grid = np.linspace(-15, 15, 6001)
    terms = stats.norm.logpdf(grid, 0, 5), stats.cauchy.logpdf(data.y.to_numpy(), grid[:, None])
    assert_close(fit, "location", *grid_moments(grid, *terms, fit.counts), tolerance=0.02)
    mean, sd = grid_moments(grid, *terms, np.ones((1, left + right)))
    assert fit.summary().standard_mean["location"] == pytest.approx(mean, abs=0.05 * sd)


def radon_scales(data, counts):
    """The bagged mean and sd of tau on a grid over tau and sigma, with all else integrated out."""
    x = np.column_stack([np.ones(len(data)), data.basement, data.uranium, data["log.radon"]])
    tau, sigma = (
        axis.ravel() for axis in plane((np.arange(70) + 0.5) / 100, np.linspace(0.55, 0.95, 25))
    )
    member, total = np.eye(85)[data.county - 1], 0
    for own in counts:
        size, sums = own @ member, member.T @ (own[:, None] * x)
        pooling = tau[:, None] ** 2 / (sigma[:, None] ** 2 + size * tau[:, None] ** 2)
        within = pooling @ (sums[:, :, None] * sums[:, None]).reshape(85, 16)
        gram = ((x.T * own) @ x - within.reshape(-1, 4, 4)) / sigma[:, None, None] ** 2
        root = np.linalg.cholesky(gram + np.diag([1, 1, 1, 0]) / 25).diagonal(0, 1, 2)
        log_joint = (
            np.log1p(-pooling * size).sum(1) / 2
            - own.sum() * np.log(sigma)
            - np.log(root[:, :3]).sum(1)
            - (root[:, 3] ** 2 + tau**2 + sigma**2 / 4) / 2
        )
        total += softmax(log_joint) / len(counts)
    return total @ tau, np.sqrt(total @ (tau - total @ tau) ** 2)


def test_radon_keeps_its_group_scale():
    data = workloads.table("radon")
    fit = bb.sample(workloads.radon(data), random_seed=1)
    assert fit.scheme == bb.Subbag(0.5)
    assert "'tau' sets the spread of 'z'" in words(fit)
    assert radon_scales(data, np.ones((1, 919))) == pytest.approx((0.159, 0.050), abs=0.001)
    assert_close(fit, "tau", *radon_scales(data, fit.counts.values.astype(float)))


@pytest.mark.parametrize(("centred", "scale"), [(True, 0.08), (False, 0.08), (True, 2.0)])
def test_a_simulated_hierarchy_matches_quadrature(centred, scale):
    rng, group = np.random.default_rng(3), np.repeat(np.arange(30), 100)
    y = rng.normal(0, scale, 30)[group] + rng.normal(size=3000)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
        level = (
            pm.Normal("a", mu, tau, shape=30) if centred else mu + tau * pm.Normal("z", shape=30)
        )
        pm.Normal("y", level[group], 1, observed=y)
    fit = bb.sample(model, bags=500, random_seed=1)
    scales = np.linspace(1e-4, 0.5 + 2 * scale, 800)
    weights = np.mean(
        [softmax(hierarchy_log_joint(y, group, c, scales)) for c in fit.counts.values], 0
    )
    mean = weights @ scales
    assert_close(fit, "tau", mean, np.sqrt(weights @ (scales - mean) ** 2))
    row = fit.summary().loc["tau"]
    assert row["mean"] < row["standard_mean"] + 0.7 * row["standard_sd"]


def test_censored_gamma():
    y = np.minimum(np.random.default_rng(0).gamma(3, 1, 120), 4)
    with pm.Model() as model:
        gamma = pm.Gamma.dist(pm.HalfNormal("a", 5), pm.HalfNormal("b", 2))
        pm.Censored("y", gamma, lower=None, upper=4, observed=y)
    fit = bb.sample(model, bags=200, random_seed=1)
    a, b = plane(np.linspace(0.8, 9, 150), np.linspace(0.1, 3.5, 150))
    pointwise = np.where(
        y < 4, stats.gamma.logpdf(y, a, scale=1 / b), stats.gamma.logsf(4, a, scale=1 / b)
    )
    prior = (-((a / 5) ** 2) / 2 - (b / 2) ** 2 / 2).ravel()
    for name, grid in (("a", a), ("b", b)):
        assert_close(fit, name, *grid_moments(grid.ravel(), prior, pointwise, fit.counts))


def test_truncated_negative_binomial():
    y = np.random.default_rng(0).negative_binomial(3, 0.4, 110)
    y = y[y > 0]
    with pm.Model() as model:
        counts = pm.NegativeBinomial.dist(
            mu=pm.HalfNormal("mu", 10), alpha=pm.HalfNormal("alpha", 3)
        )
        pm.Truncated("y", counts, lower=1, observed=y)
    fit = bb.sample(model, bags=100, draws=64, random_seed=1)
    mu, alpha = plane(np.linspace(1, 8, 150), np.linspace(0.1, 14, 200))
    law = stats.nbinom(alpha, alpha / (alpha + mu))
    prior = (-((mu / 10) ** 2) / 2 - (alpha / 3) ** 2 / 2).ravel()
    for name, grid in (("mu", mu), ("alpha", alpha)):
        assert_close(
            fit, name, *grid_moments(grid.ravel(), prior, law.logpmf(y) - law.logsf(0), fit.counts)
        )


def test_rows_left_out_do_not_limit_the_support():
    y = np.array([0.3, 0.9, 1.4, 2.0, 2.2, 2.5, 3.1, 3.3, 3.9, 9.0])
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta", 10, initval=12), observed=y)
    fit = bb.sample(model, bags=60, draws=256, random_seed=1, cores=1)
    grid = np.linspace(0.01, 45, 9000)
    pointwise = stats.uniform.logpdf(y, 0, grid[:, None])
    assert_close(fit, "theta", *grid_moments(grid, -((grid / 10) ** 2) / 2, pointwise, fit.counts))


def test_a_masked_row_that_is_nan_reaches_neither_value_nor_gradient():
    x = np.append(np.zeros(30), 2.0)
    y = np.append(np.random.default_rng(0).normal(1.3, 0.3, 30), 0.4)
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt(pm.Normal("a", 2, 1, initval=3) - x), 0.3, observed=y)
    counts = np.append(np.ones(30, int), 0)[None]
    fit = bb.sample(model, bags=counts, random_seed=1)
    grid = np.linspace(0.5, 4, 2000)
    pointwise = stats.norm.logpdf(y[:30], np.sqrt(grid[:, None]), 0.3)
    assert_close(
        fit, "a", *grid_moments(grid, stats.norm.logpdf(grid, 2), pointwise, counts[:, :30])
    )


def test_among_many_rows_too_an_omitted_nan_reaches_neither():
    x, rng = np.append(np.zeros(40_000), 2.0), np.random.default_rng(0)
    y = rng.normal(1.3, 0.3, len(x))
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt(pm.Normal("a", 2, 1, initval=3) - x), 0.3, observed=y)
    density, a = JaxDensity(ModelGraph(model)), np.array([1.5, 2.5, 1.5])
    counts = rng.poisson(1, (3, len(x))) * 1.0
    counts[:, -1] = [0, 0, 1]
    root = np.sqrt(a[:2, None])
    heights = (counts[:2] * stats.norm.logpdf(y, root, 0.3)).sum(1) + stats.norm.logpdf(a[:2], 2)
    slopes = (counts[:2] * (y - root) / (0.18 * root)).sum(1) + 2 - a[:2]
    values, gradients = density.gradients(a[:, None, None], counts)
    for found in (values, density.values(a[:, None, None], counts)):
        np.testing.assert_allclose(found[:, 0], [*heights, -np.inf], 1e-6)
    np.testing.assert_allclose(gradients[:2, 0, 0], slopes, 1e-6)


def test_a_rare_level_and_separation_fall_back_on_the_prior():
    rare = np.arange(60) < 2
    y = np.append([1, 0], np.random.default_rng(0).integers(2, size=58))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2) + pm.Normal("b", 0, 10) * rare, observed=y)
    fit = bb.sample(model, bags=500, random_seed=1)
    a, b = plane(np.linspace(-2, 2, 60), np.linspace(-45, 45, 500))
    pointwise, prior = log_expit((2 * y - 1) * (a + b * rare)), -(a**2) / 8 - b**2 / 200
    mean, sd = grid_moments(b.ravel(), prior.ravel(), pointwise, fit.counts)
    draws = fit.posterior()["b"].values
    assert [draws.mean(), draws.std()] == pytest.approx([mean, sd], abs=0.05 * sd)
    assert list(fit.rests_on("b")) == [0, 1]


def test_discrete_latents_match_the_marginalised_model():
    y = np.append(np.random.default_rng(0).normal(size=14), [3.5, 4, 4.4, 2.6, 3.1, 5])
    with pm.Model() as model:
        high = pm.Bernoulli("high", 0.3, shape=20)
        pm.Normal("y", pm.Normal("mu", 3, 1) * high, 1, observed=y)
    fit = bb.sample(model, bags=60, draws=160, method="pymc", random_seed=1)
    assert fit.scheme == bb.Subbag()
    assert set(fit.diagnostics.method) == {"pymc"}
    grid = np.linspace(-2, 8, 1000)
    pointwise = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y, grid[:, None]))
    assert_close(fit, "mu", *grid_moments(grid, stats.norm.logpdf(grid, 3), pointwise, fit.counts))
    assert fit.summary()["local"]["high[0]"]
    assert fit.density("high[19]", standard=True).discrete


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_an_operation_that_jax_lacks():
    y = np.random.default_rng(0).random(40) < 0.3
    link = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(expit(x)))
    with pm.Model() as model:
        pm.Bernoulli("y", link(pm.Normal("a")), observed=y)
    fit = bb.sample(model, bags=50, draws=160, random_seed=1, cores=1)
    grid = np.linspace(-4, 3, 1000)
    pointwise = log_expit((2 * y - 1) * grid[:, None])
    assert_close(fit, "a", *grid_moments(grid, -(grid**2) / 2, pointwise, fit.counts))
    assert "much slower, because JAX cannot run the model" in words(fit)


def test_predictors_on_wild_scales():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) * [1e-6, 1e6]
    y = x @ [1e6, 1e-6] + rng.normal(size=200)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", 0, [1e8, 1], shape=2), 1, observed=y)
    fit = bb.sample(model, bags=200, random_seed=1)
    scaled = x / [1e-6, 1e6]
    covariances = np.linalg.inv(np.einsum("bn,ni,nj->bij", fit.counts.values, scaled, scaled))
    means = np.einsum("bij,bj->bi", covariances, fit.counts.values @ (scaled * y[:, None]))
    for k, unit in enumerate([1e6, 1e-6]):
        sd = np.sqrt(means[:, k].var() + covariances[:, k, k].mean())
        assert_close(fit, f"b[{k}]", unit * means[:, k].mean(), unit * sd)


def test_an_unordered_mixture_has_every_mode_in_its_evidence():
    y = np.append(
        np.random.default_rng(0).normal(-3, 1, 30), np.random.default_rng(1).normal(3, 1, 30)
    )

    def mixture(**ordering):
        with pm.Model() as model:
            pm.NormalMixture(
                "y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2, **ordering), 1, observed=y
            )
        return model

    ordered = {"transform": pm.distributions.transforms.ordered, "initval": [-1, 1]}
    result = bb.compare({"free": mixture(), "ordered": mixture(**ordered)}, bags=30, random_seed=1)
    axis = np.linspace(-5, 5, 301)
    a, b = plane(axis, axis)
    pointwise = np.log(stats.norm.pdf(y, a) + stats.norm.pdf(y, b)) - np.log(2)
    prior = (stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b, 0, 5)).ravel() + 2 * np.log(
        axis[1] - axis[0]
    )
    exact = logsumexp(prior + result.counts.values @ pointwise.T, 1)
    assert np.sqrt(((result.log_evidence.values - exact[:, None]) ** 2).mean(0)).max() < 0.05


def test_a_change_point_with_several_modes():
    time = np.arange(40)
    y = np.random.default_rng(0).poisson(np.where((time < 12) | (abs(time - 25) < 3), 4, 1))
    with pm.Model() as model:
        pm.Poisson("y", pt.where(time < pm.DiscreteUniform("change", 3, 38), 4, 1), observed=y)
    fit = bb.sample(model, bags=60, random_seed=1, cores=1)
    grid = np.arange(3, 39)
    pointwise = stats.poisson.logpmf(y, np.where(time < grid[:, None], 4, 1))
    assert_close(fit, "change", *grid_moments(grid, 0, pointwise, fit.counts))


def test_modes_that_cannot_be_weighed_stop_the_run():
    rng, group = np.random.default_rng(0), np.arange(200) % 10
    with pm.Model() as model:
        mean = (
            pm.Normal("root", 0, 3) ** 2
            + pm.Normal("effect", 0, pm.HalfNormal("tau", 0.1), shape=10)[group]
        )
        pm.Normal("y", mean, 1, observed=rng.normal(9, 1, 200))
    with pytest.raises(bb.BagError, match="disagree about root"):
        bb.sample(model, bags=10, random_seed=1)
