"""Discrete latents that need no step methods, against sums over grids."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, gammaln, logsumexp, softmax

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc import summed_fits
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods.each_setting import settings_of
from bayesbag.fitters.pymc.summing import summed_samplers
from tests.oracles import assert_close, grid_moments

RNG = np.random.default_rng(0)
TIME = np.arange(40)
EVENTS = RNG.poisson(np.where(TIME < 15, 4, 2))
Y = RNG.normal(2.5 * RNG.integers(2, size=40))
GRID = np.linspace(-1, 6, 400)
LOGS = np.log(0.6) + stats.norm.logpdf(Y), np.log(0.4) + stats.norm.logpdf(Y, GRID[:, None])
TERMS = stats.norm.logpdf(GRID, 2), np.logaddexp(*LOGS)


def classes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("gap", 2, 1) * pm.Bernoulli("z", 0.4, shape=40), observed=Y)
    return model


def change_point():
    with pm.Model() as model:
        late = pm.DiscreteUniform("change", 0, 39) <= TIME
        pm.Poisson("y", pm.Exponential("rate", 0.3, shape=2)[late.astype(int)], observed=EVENTS)
    return model


def exact_change(counts):
    """The bagged mean and sd of the change, with the rates integrated out."""
    late, evidence = TIME[:, None] <= TIME, 0
    for side in (late, ~late):
        events, rows = (counts * EVENTS) @ side.T, counts @ side.T
        evidence += gammaln(1 + events) - (1 + events) * np.log(0.3 + rows)
    weights = softmax(evidence, 1).mean(0)
    return weights @ TIME, np.sqrt(weights @ (TIME - weights @ TIME) ** 2)


def test_a_change_point_and_its_saved_result(tmp_path):
    fit = bb.sample(change_point(), bags=300, random_seed=1)
    assert (fit.diagnostics.method == "settings").mean() > 0.95
    assert_close(fit, "change", *exact_change(fit.counts.values), tolerance=0.02)
    mean, sd = exact_change(np.ones((1, 40)))
    assert abs(fit.summary().loc["change", "standard_mean"] - mean) < 0.02 * sd

    fit.save(tmp_path / "fit.nc")
    longer = bb.load(tmp_path / "fit.nc", model=change_point()).extend(10)
    assert longer.posterior().equals(fit.extend(10).posterior())


def test_a_bag_that_fails_when_summed_gets_step_methods(monkeypatch):
    fit_bags = summed_fits.fit_bags

    def failing(samplers, plan, batch, *rest):
        if samplers.graph.summed and (batch.counts[:, 0] == 0).any():
            raise BagError(0, "of no cause")
        return fit_bags(samplers, plan, batch, *rest)

    monkeypatch.setattr(summed_fits, "fit_bags", failing)
    counts = np.ones((3, 40), int)
    counts[1, :20] = 0
    fit = bb.sample(classes(), bags=counts, draws=400, random_seed=1, cores=1)
    assert list(fit.diagnostics.method == "pymc") == [False, True, False]
    assert_close(fit, "gap", *grid_moments(GRID, *TERMS, counts), tolerance=0.1)


def test_a_class_for_each_row():
    fit = bb.sample(classes(), bags=400, draws=32, random_seed=1)
    assert "pymc" not in set(fit.diagnostics.method)
    assert_close(fit, "gap", *grid_moments(GRID, *TERMS, fit.counts))
    chances = softmax(TERMS[0] + TERMS[1].sum(1)) @ expit(LOGS[1] - LOGS[0])
    found = fit.summary().loc[[f"z[{row}]" for row in TIME], "standard_mean"]
    np.testing.assert_allclose(found, chances, atol=0.04)


def shared_class(mu):
    return mu * pm.Categorical("z", [0.2, 0.3, 0.5], shape=5)[TIME % 5]


def pairs(mu):
    z = pm.Bernoulli("z", 0.3, shape=(5, 2))[TIME % 5]
    return mu * (z[:, 0] + 1) * (z[:, 1] + 1)


def tied_in_the_prior(mu):
    z = pm.Bernoulli("z", 0.5, shape=7)
    pm.Potential("sticky", pt.eq(z[1:3], z[:2]))
    return mu * z[TIME % 7]


@pytest.mark.parametrize(
    ("mean", "levels", "terms"), [(shared_class, 3, 3), (pairs, 2, 4), (tied_in_the_prior, 2, 8)]
)
def test_the_summed_density_is_the_sum_over_every_setting(mean, levels, terms):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("mu")), observed=Y)
    whole = Samplers(fitter_of(model, Settings()).graph)
    summed, counts = summed_samplers(whole).density, np.arange(40.0)[None] % 3
    assert len(summed._sum.settings) == terms
    every = list(itertools.product(range(levels), repeat=len(whole.graph.start) - 1))
    for mu in (-0.7, 1.9):
        heights = whole.density.values(np.array([[(mu, *own) for own in every]]), counts)
        assert summed.values(np.array([[[mu]]]), counts).item() == pytest.approx(logsumexp(heights))


def all_or_nothing(mu):
    """Few single moves show that the switches depend on each other."""
    z = pm.Bernoulli("z", 0.5, shape=5)
    return mu * pt.where(pt.eq(TIME, 0), z.prod(), z[TIME % 5])


@pytest.mark.parametrize(
    "latent",
    [
        lambda mu: pm.Poisson("z", 3, shape=40),
        lambda mu: pm.DiscreteUniform("z", 0, pt.ceil(3 * pt.exp(mu)), shape=40),
        lambda mu: pm.Bernoulli("z", 0.5, shape=12).sum(),
        lambda mu: pm.Bernoulli("z", 0.5, shape=40) * pm.Normal("own", 0, 50, shape=40),
        all_or_nothing,
    ],
)
def test_no_sum_where_values_are_unbounded_or_dependent_or_would_hide_modes(latent):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu + latent(mu), observed=Y)
    assert summed_samplers(Samplers(fitter_of(model, Settings()).graph)) is None


def test_no_fit_at_each_setting_where_one_has_two_modes():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root") ** 2 + pm.Bernoulli("z", 0.5), observed=Y + 2)
    assert settings_of(Samplers(fitter_of(model, Settings()).graph)) is None


def test_switches_that_can_only_move_with_a_distant_value():
    with pm.Model():
        sign = 2 * pm.Bernoulli("flipped", 0.3, shape=5) - 1
        pm.Normal("y", (sign * pm.Normal("size", 0, 50, shape=5))[TIME % 5], observed=Y + 50)
        summary = bb.sample(bags=40, random_seed=1).summary()
    found = summary.filter(like="flipped", axis=0)[["mean", "standard_mean"]]
    np.testing.assert_allclose(found, 0.3, atol=0.02)
