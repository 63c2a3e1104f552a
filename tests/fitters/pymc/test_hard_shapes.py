"""Skewed effects, effects that lose their rows, and many rows, against exact posteriors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, softmax

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from tests.oracles import assert_close, grid_moments

RNG = np.random.default_rng(0)
GRID = np.linspace(0.02, 40, 4000)
SHAPE = GRID[:, None]
EVENTS = RNG.poisson(2 * RNG.gamma(3, 1 / 3, 400))
HITS = RNG.binomial(6, RNG.beta(2, 4, 150))


def gamma_effects(shape):
    pm.Poisson("y", 2 * pm.Gamma("effect", shape, shape, shape=400), observed=EVENTS)
    events = gammaln(SHAPE + EVENTS) - (SHAPE + EVENTS) * np.log(SHAPE + 2)
    return events + SHAPE * np.log(SHAPE) - gammaln(SHAPE)


def beta_effects(shape):
    pm.Binomial("y", 6, pm.Beta("effect", shape, 2 * shape, shape=150), observed=HITS)
    return betaln(SHAPE + HITS, 2 * SHAPE + 6 - HITS) - betaln(SHAPE, 2 * SHAPE)


@pytest.mark.parametrize("effects", [gamma_effects, beta_effects])
def test_the_shape_of_centred_effects(effects):
    with pm.Model():
        pointwise = effects(pm.Gamma("shape", 3, 1))
        fit = bb.sample(bags=400, random_seed=1)
    assert fit.run.standard.plan.noncentred.any()
    prior = stats.gamma.logpdf(GRID, 3)
    assert_close(fit, "shape", *grid_moments(GRID, prior, pointwise, fit.counts))

    # Stability integrates the effects out. On the grid, a row is dropped from each of many bags.
    found, rng, rows = fit.stability("shape"), np.random.default_rng(0), pointwise.shape[1]
    whole = prior + pointwise.sum(1)
    distances = np.abs(softmax(whole[:, None] - pointwise, 0) - softmax(whole)[:, None]).sum(0) / 2
    assert found.standard_mean_square**0.5 == pytest.approx((distances**2).mean() ** 0.5, rel=0.15)
    counts = np.array([rng.permutation(rows) < rows // 2 for _ in range(400)])
    _, kinds, times = np.unique(pointwise[99], return_index=True, return_counts=True)
    bags, squares = prior + counts @ pointwise.T, []
    for row in kinds:
        others = [rng.choice(np.flatnonzero(~own)) for own in counts]
        held, swapped = counts[:, row], pointwise[:, others].T
        change = softmax(bags, 1) - softmax(bags + swapped - pointwise[:, row], 1)
        squares.append((np.abs(change[held].mean(0)).sum() / 4) ** 2)
    exact = np.average(squares, weights=times)
    assert abs(found.bagged_mean_square - exact) < 3 * found.bagged_mcse + 0.1 * exact


def test_fixed_effects_that_lose_their_rows(tmp_path):
    firm = np.repeat(np.arange(8), 10)
    rng = np.random.default_rng(1)
    x = rng.normal(size=80)
    y = rng.normal(size=8)[firm] + x / 2 + rng.normal(0, 0.3, 80)
    design = np.column_stack([x, np.eye(8)[firm]])
    with pm.Model():
        mean = pm.Normal("slope", 0, 15) * x + pm.Normal("firm", 0, 15, shape=8)[firm]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        fit = bb.sample(bags=300, groups=firm, method="nuts", scheme="bootstrap", random_seed=1)
    assert fit.run.standard.plan.first.curved

    sigmas, moments = np.linspace(0.08, 0.8, 150), []
    for counts in fit.counts.values[:, firm]:
        precision = (design.T * counts) @ design / sigmas[:, None, None] ** 2 + np.eye(9) / 225
        pull, covariance = (counts * y) @ design / sigmas[:, None] ** 2, np.linalg.inv(precision)
        means = np.einsum("sij,sj->si", covariance, pull)
        fit_term = (means * pull).sum(1) - counts @ y**2 / sigmas**2 - sigmas**2
        weights = softmax(
            (fit_term - np.linalg.slogdet(precision)[1]) / 2 - counts.sum() * np.log(sigmas)
        )
        slope = means[:, 0]
        moments.append(
            np.array([[slope, slope**2 + covariance[:, 0, 0]], [sigmas, sigmas**2]]) @ weights
        )
    for name, (mean, square) in zip(["slope", "sigma"], np.mean(moments, 0), strict=True):
        assert_close(fit, name, mean, np.sqrt(square - mean**2))

    fit.save(tmp_path / "fit.nc")
    assert bb.load(tmp_path / "fit.nc").run.standard.plan.first.curved


@pytest.mark.parametrize("shoulder", [0, 0.002])
def test_all_the_data_need_no_chain_unless_mass_lies_beyond_the_normal_fit(shoulder):
    """The shoulder is too low to show near the mode, and holds mass far from it."""
    y = np.random.default_rng(1).normal(size=100)
    y -= y.mean()
    with pm.Model():
        mu = pm.Normal("mu", 0, 10)
        pm.Potential("wide", pt.log1p(shoulder * pt.exp(50 * mu**2 - (mu / 0.8) ** 4)))
        pm.Normal("y", mu, observed=y)
        fit = bb.sample(bags=np.ones((2, 100), int), random_seed=1)
    assert ("r_hat" in fit.run.standard.checks) == bool(shoulder)
    if not shoulder:
        found = fit.summary().loc["mu"]
        assert abs(found["standard_mean"]) < 0.003
        assert found["standard_sd"] == pytest.approx(0.1, rel=0.03)


def test_bags_of_many_rows_are_weighed_in_full_only_where_they_are_not_normal():
    """One bag keeps 12 rows of 20,000, so its posterior is skewed."""
    y = np.random.default_rng(1).poisson(2, 20_000)
    counts = np.random.default_rng(2).poisson(1, (3, len(y)))
    counts[2] = np.arange(len(y)) < 12
    with pm.Model():
        pm.Poisson("y", pm.Exponential("rate", 1), observed=y)
        fit = bb.sample(bags=counts, draws=4000, random_seed=1)
    assert fit.run.standard.plan.first.flat
    assert list(fit.diagnostics.efficiency > 0.9999) == [True, True, False]
    exact = stats.gamma(1 + counts @ y, scale=1 / (1 + counts.sum(1)))
    draws = fit.run.fits.draws["rate"]
    np.testing.assert_array_less(np.abs(draws.mean(1) - exact.mean()) / exact.std(), 0.03)
    np.testing.assert_allclose(draws.std(1), exact.std(), rtol=0.04)


@pytest.mark.parametrize("index", [np.arange(30) % 3, np.arange(30) % 2])
def test_a_function_of_levels_is_the_same_once_a_level_and_an_unused_level_does_no_harm(index):
    y = np.linspace(1, 3, 30)
    with pm.Model() as model:
        scales = pm.Normal("scale", 2, 1, shape=3)
        pm.Normal("y", 0, pt.sqrt(scales[index]), observed=y)
    density = Samplers(fitter_of(model, Settings()).graph).density
    point = np.array([1.5, 2.5, 0.5 if index.max() == 2 else -1])
    height, slopes = density.gradients(point[None, None], np.ones((1, 30)))
    own = point[index]
    exact = stats.norm.logpdf(point, 2).sum() + stats.norm.logpdf(y, 0, own**0.5).sum()
    assert height.item() == pytest.approx(exact)
    pulls = np.bincount(index, (y**2 / own - 1) / own / 2, 3)
    np.testing.assert_allclose(slopes[0, 0], pulls + 2 - point)
