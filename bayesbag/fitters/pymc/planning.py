"""Fit all the data, and decide from that fit how to fit the bags."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.common.stages import stage
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.protocol import STANDARD_DRAWS, BagError
from bayesbag.fitters.pymc.chain_starts import all_jump, dispersed, warm_start
from bayesbag.fitters.pymc.compiled import metric
from bayesbag.fitters.pymc.compiled.funnel import Funnel
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
from bayesbag.fitters.pymc.compiled.nuts import Nuts
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods import laplace
from bayesbag.fitters.pymc.methods.adaptation import adapted, long_run
from bayesbag.fitters.pymc.methods.bag_shapes import shapes_of
from bayesbag.fitters.pymc.methods.each_setting import EachSetting, settings_of
from bayesbag.fitters.pymc.methods.funnel_search import find_funnels
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.known_modes import KnownModes
from bayesbag.fitters.pymc.methods.long_chains import LongChains
from bayesbag.fitters.pymc.methods.method import FirstMethod, Guide
from bayesbag.fitters.pymc.methods.mixing import CHAINS, Verdict, thinned
from bayesbag.fitters.pymc.methods.mode_search import find_modes, known_modes
from bayesbag.fitters.pymc.methods.nested_laplace import NestedLaplace, nest_of
from bayesbag.fitters.pymc.methods.setting_jumps import get_setting_jumps
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.fitters.pymc.methods.step_chains import StepChains, scattered, step_run
from bayesbag.fitters.pymc.methods.tuning import Tuning, tune, untuned
from bayesbag.fitters.pymc.model.graph import MOST_SEARCHED, ModelGraph
from bayesbag.fitters.pymc.plan import Plan
from bayesbag.resampling.batch import STANDARD, Batch

_APART = 1.3
"""An R-hat above it, with no divergence, means separate modes, which no other sampler crosses."""
_LAPLACE_SHARE = 0.75
"""Of the pilot bags must pass with Laplace. With fewer, chains for the rest undo the saving."""
_STRETCHED_SHARE = 0.25
"""Of the pilot bags. With so many far from the shared metric, every bag gets its own."""
_LAPLACE_TEST_DRAWS = 512
_ROWS_FOR_NORMAL = 40
"""For each parameter."""


class Planned(NamedTuple):
    plan: Plan
    """Its pool holds all the draws of the fit to all the data."""
    checks: Mapping[str, Array]
    evidence: Evidence | None = None
    """Where it came for free."""
    notes: tuple[str, ...] = ()


class Job(NamedTuple):
    asked: str
    """The user's ``method``."""
    evidence: bool
    whole: Batch
    pilot: Batch
    cores: int


def make_plan(samplers: Samplers, job: Job, seek_modes: bool) -> Planned:
    """Discrete coordinates get step methods here."""
    graph, whole = samplers.graph, job.whole
    rng, obstacle = whole.generator("plan"), samplers.density.obstacle
    if not graph.continuous.all() and job.asked != StepChains.name:
        name = graph.slot_of(int(graph.continuous.argmin())).name
        obstacle = obstacle or f"{name} is discrete, and quicker ways to move it failed"
    if obstacle or job.asked == StepChains.name:
        starts = dispersed(samplers.density, whole, np.ones(len(graph.start)), CHAINS, rng)
        starts = scattered(samplers, whole, starts)
        return _by_step_methods(samplers, whole, starts, obstacle, rough=False)

    if not (seek_modes and may_be_normal(graph)):
        samplers.compile_ahead()
    modes = find_modes(samplers.smooth, whole) if seek_modes else None
    if modes is None:
        samplers, starts, scale = warm_start(samplers, job.whole, rng, job.cores)
    else:
        scale = modes.scale[0]
        starts = dispersed(samplers.density, whole, scale, CHAINS, rng, modes.mean[0])
        known = known_modes(samplers, modes)
        if known.contested(np.vstack([whole.counts, job.pilot.counts])).any():
            guide = Guide(starts, untuned(scale), modes)
            attempt = KnownModes().attempt(samplers, guide, whole, STANDARD_DRAWS)
            if attempt.passed[0]:
                plan = Plan(
                    KnownModes(), replace(guide, pool=attempt.positions[0]), samplers.noncentred
                )
                return Planned(plan, attempt.checks, attempt.evidence)
            starts = known.starts
        elif job.asked != ShortChain.name and (found := _without_chains(samplers, modes, job)):
            return found

    verdict, guide = _chains(samplers, job, starts, scale, modes)
    if verdict.cause is None:
        return _after_chains(samplers, job, verdict, guide)
    if verdict.r_hat > _APART and verdict.divergences == 0:
        raise BagError(STANDARD, verdict.cause)
    why = f"NUTS failed on all the data ({verdict.cause.partition('. ')[0]})"
    return _by_step_methods(samplers, whole, verdict.positions[:, -1], why, rough=True)


def plan_by_jumps(samplers: Samplers, job: Job) -> Planned | None:
    """For discrete values that the compiled kernel can move, and whose chains then mix."""
    rng = job.whole.generator("jumps")
    if not all_jump(samplers, job.whole, rng):
        return None
    samplers, starts, scale = warm_start(samplers, job.whole, rng, job.cores)
    verdict, guide = _chains(samplers, job, starts, scale, None)
    if verdict.cause is not None:
        return None
    planned = _after_chains(samplers, job, verdict, guide)
    return planned if isinstance(planned.plan.first, ShortChain) else None


def _chains(
    samplers: Samplers, job: Job, starts: Array, scale: Array, modes: Gaussians | None
) -> tuple[Verdict, Guide]:
    """On all the data. Without modes, through any funnels that first draws show."""
    whole, density, restarts = job.whole, samplers.smooth, 0
    funnels: tuple[Funnel, ...] = ()
    if modes is None and len(scale) > metric.MOST_DENSE:
        # A whole run only to find them would be dear.
        with stage("warming up"):
            warm = adapted(samplers.nuts, whole, starts, scale, whole.generator("scout"), job.cores)
        starts, scale, restarts = warm.starts, warm.scale, warm.restarts
        funnels = find_funnels(density, whole.counts, warm.draws)

    update = None
    if not samplers.graph.continuous.all():
        with stage("warming up"):
            warm = adapted(samplers.nuts, whole, starts, scale, whole.generator("cells"), job.cores)
        update = get_setting_jumps(samplers, warm.draws)

    def run(starts: Array, scale: Array) -> tuple[Verdict, Array]:
        nuts = samplers.nuts.through(funnels).with_update(update)
        return long_run(nuts, whole, starts, scale, STANDARD_DRAWS, job.cores)

    verdict, scale = run(starts, scale)
    if modes is None and not funnels:
        funnels = find_funnels(density, whole.counts, np.concatenate(verdict.positions))
        if funnels:
            restarts = max(restarts, verdict.restarts)
            verdict, scale = run(verdict.positions[:, -1], scale)
    pool, modes = np.concatenate(verdict.positions), modes or _no_modes(starts.shape[1])
    verdict = verdict._replace(restarts=max(restarts, verdict.restarts))
    return verdict, Guide(pool, untuned(scale), modes, funnels=funnels)


def _after_chains(samplers: Samplers, job: Job, verdict: Verdict, guide: Guide) -> Planned:
    """Choose the bags' first method."""
    pool, scale, notes, evidence = guide.pool, guide.tuning.scale, [], None
    if verdict.restarts:
        notes.append(
            f"{verdict.restarts} of {len(verdict.positions)} chains on all the data stuck far "
            "below the others, further than any resample would close, and were started again from "
            "the best."
        )
    modes = guide.modes if len(guide.modes.mean) else None
    smooth = samplers.graph.continuous.all()
    if (
        modes is None
        and job.asked == laplace.Laplace.name
        and smooth
        and len(scale) <= MOST_SEARCHED
    ):
        modes = Gaussians(pool.mean(0)[None], scale[None])
        guide = replace(guide, modes=modes)
    nuts = guide.get_kernel(samplers)
    first: FirstMethod
    if modes and _laplace_serves(job.asked, samplers.smooth, modes.take(0), pool, job.pilot):
        first = laplace.Laplace()
    elif modes is None and (evidence := _nested_evidence(samplers, job, guide)):
        first = NestedLaplace()
    elif (tuned := _short_chains(nuts, modes, job.pilot, pool, scale, job.cores)) is not None:
        first, guide = tuned[0], replace(guide, tuning=tuned[1])
    else:
        first = LongChains()
        notes.append(
            "Short chains did not settle on the pilot bags, so each bag got four chains of its "
            "own, which is much slower."
        )
    return Planned(
        Plan(first, guide, samplers.noncentred), _checks(verdict), evidence, tuple(notes)
    )


def _nested_evidence(samplers: Samplers, job: Job, guide: Guide) -> Evidence | None:
    """That of all the data, if it is wanted and nested Laplace fits also serve the pilot bags."""
    if not job.evidence or job.asked != "auto" or nest_of(samplers, guide.pool) is None:
        return None
    method = NestedLaplace()
    with stage("importance sampling"):
        # In parts, since bags that fail are dear.
        for part in chunks(len(job.pilot), len(job.pilot) // 3):
            if method.attempt(samplers, guide, job.pilot[part], 2).passed.mean() < _LAPLACE_SHARE:
                return None
    return method.whole_evidence(samplers, guide, job.whole)


def _short_chains(
    nuts: Nuts, modes: Gaussians | None, pilot: Batch, pool: Array, scale: Array, cores: int
) -> tuple[ShortChain, Tuning] | None:
    shapes = None if modes is None else shapes_of(nuts.density, modes.take(0), pilot)
    if shapes is not None and (
        shapes.stretched.mean() < _STRETCHED_SHARE or not shapes.found.all()
    ):
        shapes = None
    tuning = tune(nuts, pilot, pool, scale, cores, shapes)
    return None if tuning is None else (ShortChain(curved=shapes is not None), tuning)


def may_be_normal(graph: ModelGraph) -> bool:
    """Whether the rows are so many that the fit to all of them is first tried without chains."""
    return len(graph.rows.labels) >= _ROWS_FOR_NORMAL * len(graph.start)


def _without_chains(samplers: Samplers, modes: Gaussians, job: Job) -> Planned | None:
    if not may_be_normal(samplers.graph):
        return None
    density, mode = samplers.smooth, modes.take(0)
    passed = laplace.importance_sample(density, mode, job.pilot, 2).passed
    if not passed.all():
        samplers.compile_ahead()
    if passed.mean() < _LAPLACE_SHARE:
        return None
    if (found := laplace.all_but_normal(density, mode, job.whole, STANDARD_DRAWS)) is None:
        return None
    first, attempt = found
    guide = Guide(attempt.positions[0], untuned(mode.scale), modes)
    return Planned(Plan(first, guide, samplers.noncentred), attempt.checks, attempt.evidence)


def plan_by_settings(samplers: Samplers, job: Job) -> Planned | None:
    """For a model with a few discrete values, if a fit at each of their settings serves."""
    if settings_of(samplers) is None:
        return None
    first = EachSetting()
    if first.attempt(samplers, None, job.pilot, 2).passed.mean() < _LAPLACE_SHARE:
        return None
    if not (attempt := first.attempt(samplers, None, job.whole, STANDARD_DRAWS)).passed[0]:
        return None
    plan = step_plan(attempt.positions[0], samplers.noncentred, rough=False)
    return Planned(replace(plan, first=first), attempt.checks)


def _no_modes(size: int) -> Gaussians:
    return Gaussians(np.empty((0, size)), np.empty((0, 1, 1)))


def _checks(verdict: Verdict) -> dict[str, Array]:
    return {name: np.array([getattr(verdict, name)]) for name in LongChains.checks}


def _laplace_serves(
    asked: str, density: JaxDensity, mode: Gaussians, pool: Array, pilot: Batch
) -> bool:
    if asked != "auto":
        return asked == laplace.Laplace.name
    return bool(
        laplace.suits(density, mode, thinned(pool, _LAPLACE_TEST_DRAWS))
        and laplace.importance_sample(density, mode, pilot, 2).passed.mean() >= _LAPLACE_SHARE
    )


def _by_step_methods(
    samplers: Samplers, whole: Batch, starts: Array, why: str | None, rough: bool
) -> Planned:
    verdict = step_run(samplers, not rough, whole, starts, None, STANDARD_DRAWS)
    if verdict.cause is not None:
        raise BagError(STANDARD, verdict.cause)
    notes = (
        (f"PyMC's samplers fitted the bags, which is much slower, because {why}.",) if why else ()
    )
    plan = step_plan(np.concatenate(verdict.positions), samplers.noncentred, rough)
    return Planned(plan, _checks(verdict), notes=notes)


def step_plan(pool: Array, noncentred: Array, rough: bool) -> Plan:
    guide = Guide(pool, untuned(pool.std(0)), _no_modes(pool.shape[1]), rough)
    return Plan(StepChains(), guide, noncentred)
