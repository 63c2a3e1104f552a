"""Fit discrete variables without step methods. Those that are summed out are drawn afterwards."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesbag.common.arrays import Array, digest
from bayesbag.fitters.fits import joined
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.compiled.samplers import NoStepMethodsError, Samplers
from bayesbag.fitters.pymc.compiled.summed_density import SummedDensity
from bayesbag.fitters.pymc.ladder import fit_bags
from bayesbag.fitters.pymc.methods.step_chains import StepChains
from bayesbag.fitters.pymc.plan import Plan
from bayesbag.fitters.pymc.planning import (
    Job,
    Planned,
    make_plan,
    plan_by_jumps,
    plan_by_settings,
    step_plan,
)
from bayesbag.fitters.pymc.sampled_fits import SampledFits
from bayesbag.fitters.pymc.summing import summed_samplers
from bayesbag.resampling.batch import Batch

_MOST_WITH_MODES = 12
"""Continuous parameters. More may be a hierarchy, whose modes are of no use."""


def discrete_plan(samplers: Samplers, job: Job) -> Planned | None:
    """By the first way that serves: a fit at each setting, a sum, or jumps in the compiled kernel.

    None if the model has no discrete variable, or step methods must move them.
    """
    if job.asked == StepChains.name or samplers.graph.continuous.all() or samplers.density.obstacle:
        return None
    if planned := plan_by_settings(samplers, job):
        return planned
    if (summed := summed_samplers(samplers)) is not None:
        seek_modes = len(summed.graph.start) <= _MOST_WITH_MODES and not summed.graph.switches
        with suppress(BagError, NoStepMethodsError):
            return make_plan(summed, job, seek_modes)
    with suppress(BagError):
        return plan_by_jumps(samplers, job)
    return None


def planned_samplers(samplers: Samplers, plan: Plan) -> Samplers:
    """Those in whose coordinates the plan is."""
    if plan.guide.pool.shape[1] == len(samplers.graph.start):
        return samplers
    summed = summed_samplers(samplers)
    assert summed is not None
    return summed


def _completed(summed: Samplers, positions: Array, batch: Batch) -> Array:
    density = summed.density
    assert isinstance(density, SummedDensity)
    uniforms = batch.uniforms("discrete", positions.shape[1], density.sets)
    return density.completed(positions, batch.counts, uniforms)


def whole_pool(samplers: Samplers, plan: Plan) -> Array:
    """The standard draws, with all their coordinates."""
    pool, whole = plan.guide.pool, Batch.whole(len(samplers.graph.rows.labels), 0)
    if (own := planned_samplers(samplers, plan)) is samplers:
        return pool
    own = own.with_noncentred(plan.noncentred)
    return samplers.kept(("pool", digest(pool)), lambda: _completed(own, pool[None], whole)[0])


def whole_fits(
    samplers: Samplers, plan: Plan, batch: Batch, draws: int, effort: int | None
) -> SampledFits:
    """As ``fit_bags``. A bag that no summed method can fit gets step methods."""
    if (own := planned_samplers(samplers, plan)) is samplers:
        return fit_bags(samplers, plan, batch, draws, effort)
    try:
        fits = fit_bags(own, plan, batch, draws, effort)
    except (BagError, NoStepMethodsError):
        if len(batch) == 1:
            steps = step_plan(whole_pool(samplers, plan), plan.noncentred, rough=False)
            return fit_bags(samplers, steps, batch, draws, effort)
        halves = np.array_split(np.arange(len(batch)), 2)
        return joined(whole_fits(samplers, plan, batch[half], draws, effort) for half in halves)
    assert fits.positions is not None
    return replace(fits, positions=_completed(own, fits.positions, batch))
