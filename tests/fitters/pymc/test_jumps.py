"""Discrete values that jump inside the compiled kernel, against exact answers."""

import hard_references
import hard_shapes
import more_hard_shapes
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.compiled.chains import Schedule
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods.tuning import _memory_between

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def halves(rows, bags):
    rng = np.random.default_rng(3)
    return np.array([rng.permutation(rows) < rows // 2 for _ in range(bags)], int)


@pytest.mark.parametrize(
    ("build", "names", "method"),
    [
        (more_hard_shapes.two_changes, ["first", "second", "rate"], "settings"),
        (more_hard_shapes.abundance, ["density", "chance"], "nuts"),
        (hard_shapes.spike_and_slab, ["size", "intercept"], "nuts"),
    ],
)
def test_bags_match_their_exact_posteriors(build, names, method, tmp_path):
    model, _ = build()
    counts = halves(len(hard_references.observed(model)), 2)
    fit = bb.sample(model, bags=counts.repeat(200, 0), random_seed=1)
    assert set(fit.diagnostics.method) == {method}
    exact = [hard_references.EXACT[build.__name__](model, own) for own in counts]
    for name in names:
        mean, square = np.mean([own[name] for own in exact], 0)
        draws, sd = fit.run.fits.draws[name], np.sqrt(square - mean**2)
        np.testing.assert_array_less(np.abs(draws.mean((0, 1)) - mean) / sd, 0.05)
        # The sd of a coefficient that is seldom switched off rests on few draws.
        noise = (((draws - mean) / sd) ** 2).mean(1).std(0) / 2 / np.sqrt(len(draws))
        np.testing.assert_array_less(
            np.abs(draws.std((0, 1)) / sd - 1), np.maximum(0.05, 3 * noise)
        )
    fit.save(tmp_path / "fit.nc")
    plan = bb.load(tmp_path / "fit.nc").run.standard.plan
    assert plan.guide.tuning.warmup == fit.run.standard.plan.guide.tuning.warmup


@pytest.mark.parametrize("tied", [False, True])
def test_values_that_jump_at_once_are_caught_if_they_are_tied_far_from_their_start(tied):
    with pm.Model() as model:
        animals = pm.Poisson("animals", 30, shape=12, initval=np.ones(12, int))
        pm.Potential("crowding", -pt.maximum(animals.sum() - (200 if tied else 10**6), 0))
        pm.Normal("y", animals + pm.Normal("shift"), 10, observed=np.full(12, 30.0))
    samplers = Samplers(fitter_of(model, Settings(potentials={"crowding": "prior"})).graph)
    work = (np.ones((1, 12)), samplers.graph.start[None], np.eye(1), 0.5, np.full((1, 2), 0.3))
    assert np.isinf(samplers.nuts.run(*work, Schedule(0, 64)).divergences[0]) == tied


def test_two_chains_show_a_value_that_sticks_where_one_cannot():
    free = np.random.default_rng(0).integers(2, size=(2, 24, 96, 1))
    stuck, discrete = free[:, :, :1].repeat(96, 2), np.array([True])
    assert _memory_between(*free, discrete) < 2
    assert _memory_between(*stuck, discrete) > 96


def test_one_invalid_row_leaves_the_others_finite():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("scale", 1, shape=3), observed=np.zeros(3))
    by_row = fitter_of(model, Settings()).graph.row_by_row(np.empty(0))
    assert np.isfinite(by_row(np.array([[1.0, -1, 2]]))[0]).tolist() == [[True, False, True]]
