"""Two spellings of one model get the same scheme, posterior and evidence."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import i0, logsumexp, softmax
from sweep import Rival

import bayesbag as bb
from tests.oracles import assert_close, grid_moments, hierarchy_log_joint

GROUP = np.repeat(np.arange(6), 12)
Y = np.random.default_rng(3).normal(0, 0.5, 6)[GROUP] + np.random.default_rng(4).normal(size=72)


def spelt(centred, style, lookup, unit, order):
    """y ~ N(mu + tau z[group], 1), with y in other units and its rows in another order."""
    group, y = GROUP[order], unit * Y[order]
    with pm.Model(coords={"group": range(6), "row": range(72)}) as model:
        if style == "dims":
            mu, tau = pmd.Normal("mu", 0, unit), pmd.HalfNormal("tau", unit)
            z = pmd.Normal("z", *((mu, tau) if centred else (0, 1)), dims="group")
            level = (z if centred else mu + tau * z).isel(
                group=pmd.as_xtensor(group, dims=("row",))
            )
            pmd.Normal("y", level, unit, observed=pmd.as_xtensor(y, dims=("row",)))
            return model
        mu, tau = pm.Normal("mu", 0, unit), pm.HalfNormal("tau", unit)
        prior = (mu, tau) if centred else (0.0, 1.0)
        if style == "scalars":
            z = pt.stack([pm.Normal(f"z{k}", *prior) for k in range(6)])
        elif style == "custom":
            # Without its constant, too.
            z = pm.CustomDist(
                "z", *prior, logp=lambda v, m, s: -(((v - m) / s) ** 2) / 2 - pt.log(s), shape=6
            )
        else:
            z = pm.Normal("z", *prior, shape=6)
        level = z if centred else mu + tau * z
        pm.Normal("y", level[group] if lookup else np.eye(6)[group] @ level, unit, observed=y)
    return model


def exact(order, counts):
    """Each bag's log evidence, and the bagged mean and sd of tau, on a grid."""
    scales = (np.arange(2000) + 0.5) / 400
    joint = [hierarchy_log_joint(Y[order], GROUP[order], own, scales) for own in counts]
    weights = softmax(joint, 1).mean(0)
    mean = weights @ scales
    return logsumexp(joint, 1) - np.log(400), mean, np.sqrt(weights @ (scales - mean) ** 2)


@settings(max_examples=1, phases=[Phase.explicit, Phase.generate])
@example(True, "custom", False, 1e3, 1)
@example(True, "scalars", True, 1e-3, 2)
@given(
    st.booleans(),
    st.sampled_from(["vector", "scalars", "custom", "dims"]),
    st.booleans(),
    st.sampled_from([1.0, 1e-3, 1e3]),
    st.integers(0, 1000),
)
def test_any_spelling_of_a_hierarchy(centred, style, lookup, unit, seed):
    check_spelling(centred, style, lookup, unit, seed)


def test_centred_effects_of_pymc_dims():
    check_spelling(True, "dims", True, 1.0, 0)


def check_spelling(centred, style, lookup, unit, seed):
    order = np.random.default_rng(seed).permutation(72)
    models = {"model": spelt(centred, style, lookup, unit, order), "none": Rival(unit * Y[order])}
    result = bb.compare(models, bags=12, random_seed=1)
    assert result.scheme == bb.Subbag()
    log_evidence, mean, sd = exact(order, result.counts.values)
    error = result.log_evidence.values[:, 0] - (log_evidence - np.log(unit**36))
    assert np.sqrt(np.mean(error**2)) < 0.05
    fit = bb.sample(models["model"], bags=result.counts.values, random_seed=1)
    assert_close(fit, "tau", unit * mean, unit * sd)


def test_a_uniform_of_pymc_dims_is_its_plain_twin():
    with pm.Model(coords={"row": range(72)}):
        pmd.Normal("y", pmd.Uniform("mu", 0, 2), 1, observed=pmd.as_xtensor(Y, dims=("row",)))
        fit = bb.sample(bags=200, draws=128, random_seed=1)
    grid = (np.arange(1000) + 0.5) / 500
    assert_close(fit, "mu", *grid_moments(grid, 0, stats.norm.logpdf(Y, grid[:, None]), fit.counts))
    assert fit.variables[0].bounds == (0, 2)


def with_prior(prior):
    with pm.Model() as model:
        pm.Normal("y", prior() * pt.ones(6)[:, None], observed=Y.reshape(6, 12))
    return model


def beside_an_unused_covariance():
    pm.LKJCholeskyCov("unused", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    return pm.Normal("mu", 0, 3)


def test_priors_that_lack_their_constants():
    ring = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
    for priors in (
        {
            "car": lambda: pm.CAR("mu", np.zeros(6), ring, 0.5, 2)[:, None],
            "normal": lambda: pm.MvNormal("mu", np.zeros(6), tau=4 * np.eye(6) - ring)[:, None],
        },
        {
            "custom": lambda: pm.CustomDist("mu", logp=lambda v: -(v**2) / 18),
            "normal": lambda: pm.Normal("mu", 0, 3),
            "unused": beside_an_unused_covariance,
        },
    ):
        models = {name: with_prior(prior) for name, prior in priors.items()}
        summary = bb.compare(models, bags=8, random_seed=1).summary()
        np.testing.assert_allclose(
            summary[["weight", "standard_weight"]], 1 / len(models), atol=0.01
        )


@pytest.mark.parametrize(("rows", "centre"), [(15, 0.5), (60, 3.1)])
def test_an_angle_has_one_mode(rows, centre):
    y = np.random.default_rng(0).vonmises(centre, 4, rows)
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 0.5), 4, observed=y)
    result = bb.compare({"angle": model, "none": Rival(y)}, bags=200, random_seed=1)
    grid = (np.arange(4000) + 0.5) / 2000 * np.pi - np.pi
    prior = 0.5 * np.cos(grid) - np.log(2 * np.pi * i0(0.5))
    pointwise = 4 * np.cos(y - grid[:, None]) - np.log(2 * np.pi * i0(4))
    exact = logsumexp(prior + result.counts.values @ pointwise.T, 1) + np.log(np.pi / 2000)
    np.testing.assert_allclose(result.log_evidence.values[:, 0], exact, atol=0.05)
    fit = result.posterior("angle")
    assert set(fit.diagnostics.method) == {"laplace"}
    assert_close(fit, "mu", *grid_moments(grid, prior, pointwise, fit.counts))


def test_a_density_that_is_finite_only_once_rewritten():
    x = np.linspace(0, 60, 61)
    y = np.random.default_rng(0).random(61) < stats.logistic.cdf(0.2 * (x - 30))
    with pm.Model():
        pm.Bernoulli("y", p=1 - pm.math.invlogit(-pm.Uniform("b", 0, 10) * (x - 30)), observed=y)
        fit = bb.sample(bags=np.ones((1, 61), int), random_seed=1)
    grid = (np.arange(5000) + 0.5) / 500
    pointwise = stats.logistic.logcdf((2 * y - 1) * grid[:, None] * (x - 30))
    assert_close(fit, "b", *grid_moments(grid, 0, pointwise, fit.counts))


def test_a_start_that_only_a_jitter_makes_finite():
    y = np.random.default_rng(0).normal(0, 0.5, 30)
    with pm.Model():
        pm.Normal("y", 0, abs(pm.Normal("s")), observed=y)
        fit = bb.sample(bags=100, random_seed=1).derive(size=lambda post: abs(post["s"]))
    grid = (np.arange(2000) + 0.5) / 1000
    terms = -(grid**2) / 2, stats.norm.logpdf(y, 0, grid[:, None])
    assert_close(fit, "size", *grid_moments(grid, *terms, fit.counts))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mean: pm.Normal("y", mean, observed=Y[:, None]),
        lambda mean: pm.Censored("y", pm.Normal.dist(mean), None, 9, observed=Y[:, None]),
    ],
)
def test_a_column_of_responses_beside_a_vector_of_means_is_named(likelihood):
    with pm.Model(), pytest.raises(ValueError, match=r"'y' .* shape \(72, 1\).* shape \(72,\)"):
        likelihood(pm.Normal("b") * GROUP)
        bb.sample()


def test_a_prior_that_is_not_in_the_density_is_refused():
    with pm.Model(), pytest.raises(ValueError, match="prior of 'f' is not in its log density"):
        f = pm.CustomDist(
            "f", logp=pt.zeros_like, random=lambda rng, size: rng.normal(size=size), shape=72
        )
        pm.Normal("y", f, observed=Y)
        bb.sample()
