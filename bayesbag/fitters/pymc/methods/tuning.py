"""Size the short chains on pilot bags: their metric, step, warm-up and thinning."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.pymc.compiled import metric
from bayesbag.fitters.pymc.compiled.chains import Chains, Schedule
from bayesbag.fitters.pymc.methods.adaptation import FIRST_STEP
from bayesbag.fitters.pymc.methods.bag_shapes import Shapes
from bayesbag.fitters.pymc.methods.mixing import autocorrelation_time
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.nuts import Nuts


PILOT_BAGS = 24
"""Enough to see a drift of a fifth of a standard deviation, and the worst 15% of bags."""

_PILOT_LENGTH = 96
_METRIC_RUN, _STEP_RUN, _COST_RUN = (
    Schedule(16, 48, adapt=64),
    Schedule(23, 1, adapt=24),
    Schedule(4, 12),
)
_CAUTIOUS_QUANTILE = 0.3
"""Of the pilot bags' own step sizes: one step must suit most bags."""
_STEP_FACTORS = 1.1 ** np.arange(6)
"""A trajectory doubles or does not, so a slightly longer step can halve the cost."""
_COST_OF_RISK = 0.05
"""Each longer step must save this share of the cost to be worth its rougher bags."""
_HARD_BAGS = 0.15
"""The share of bags that may run badly, since they can be left to the careful chain."""
_TRIAL_ACCEPTANCE, _LEAST_ACCEPTANCE = 0.66, 0.58
"""What the other bags must reach: for a longer step to be taken, and in a full pilot."""
_STEP_SHRINK = 0.8
_MOST_PILOTS, _MOST_THINNING = 8, 27
_LEAST_WARMUP, _WARMUP_MEMORIES = 8, 1.6
"""So many autocorrelation times leave 4% of the start's offset in the first draw, and under 1%
in the mean of the draws."""
_DRAWS_PER_MEMORY = 5
"""Draws may be this correlated, since bags and not draws rule the error."""
_DRIFT_ERRORS, _HARMLESS_DRIFT = 4.5, 0.05
"""A drift counts once it is this many errors above this many sds. All coordinates are tested."""
_LEAST_DISCRETE_MEMORY = 15
"""A value that the data all but fix may change only in bags that the pilot does not have."""
_LEAST_VARIANCE = 0.1
"""Of a discrete value. One that seldom changes would give a ratio of noise."""


class Tuning(NamedTuple):
    scale: Array
    """The metric."""
    width: Array
    """Each continuous coordinate's standard deviation within a typical bag."""
    step_size: float
    warmup: int
    """Transitions before the first draw."""
    thin: int
    """Transitions per draw."""


def untuned(scale: Array) -> Tuning:
    """For a run in which chains are the exception, and so tune their own step."""
    return Tuning(scale, metric.standard_deviations(scale), step_size=0.5, warmup=12, thin=1)


@stage("trying chains on pilot bags")
def tune(
    nuts: Nuts, pilot: Batch, pool: Array, scale: Array, cores: int, shapes: Shapes | None = None
) -> Tuning | None:
    """Fit the metric to bags, then lengthen the warm-up until doubling it changes nothing.

    None if no warm-up that a short chain could afford passes that test. With ``shapes``, which
    must all be found, each bag has its own start and metric.
    """
    starts = pool[(pilot.uniforms("pilot starts") * len(pool)).astype(int)]
    if shapes is not None:
        starts = shapes.starts
    twin_starts = np.roll(starts, 1, 0)
    starts = nuts.disperse_starts(pilot.counts, starts, pilot.uniforms("dispersal", 2))

    def run(purpose: str, step: float, schedule: Schedule, starts: Array = starts) -> Chains:
        seeds = pilot.uniforms(purpose, 2)
        own = scale if shapes is None else shapes.scales
        return nuts.run(pilot.counts, starts, own, step, seeds, schedule, cores)

    chains = run("metric", FIRST_STEP, _METRIC_RUN)
    if shapes is None:
        scale = metric.improved(scale, chains.scores, chains.gradients)
    chains = run("step size", float(np.median(chains.step_size)), _STEP_RUN)
    steps = np.quantile(chains.step_size, _CAUTIOUS_QUANTILE) * _STEP_FACTORS
    trials = [run("cost", step, _COST_RUN) for step in steps]
    costs = [trial.steps.mean() * (1 + _COST_OF_RISK * rank) for rank, trial in enumerate(trials)]
    sound = [rank == 0 or _sound(trial, 0, _TRIAL_ACCEPTANCE) for rank, trial in enumerate(trials)]
    step, thin = float(steps[np.where(sound, costs, np.inf).argmin()]), 1
    for _ in range(_MOST_PILOTS):
        chains = run("length", step, Schedule(0, _PILOT_LENGTH, thin))
        if not _sound(chains, 2 * thin, _LEAST_ACCEPTANCE):
            step *= _STEP_SHRINK
            continue
        watched = np.concatenate([chains.positions, chains.heights[..., None]], 2)
        memory = autocorrelation_time(watched[:, _PILOT_LENGTH // 4 :]).max()
        if (discrete := ~nuts.density.graph.continuous).any():
            twins = run("twins", step, Schedule(0, _PILOT_LENGTH, thin), twin_starts)
            memory = max(memory, _memory_between(chains.positions, twins.positions, discrete))
            memory = max(memory, _LEAST_DISCRETE_MEMORY / thin)
        warmup = max(_LEAST_WARMUP, round(_WARMUP_MEMORIES * memory))
        while warmup <= _PILOT_LENGTH // 3 and _drifts(watched, warmup):
            warmup *= 2
        if warmup <= _PILOT_LENGTH // 3:
            width = np.sqrt(metric.stretched(scale, chains.scores).var(1).mean(0))
            return Tuning(
                scale, width, step, warmup * thin, max(1, round(memory * thin / _DRAWS_PER_MEMORY))
            )
        if thin >= _MOST_THINNING:
            break
        thin *= 3
    return None


def _memory_between(first: Array, second: Array, discrete: Array) -> float:
    """The autocorrelation time, from two chains a bag. One alone hides a value that sticks."""
    both = np.array([first, second])[:, :, _PILOT_LENGTH // 4 :]
    gaps = np.diff(both.mean(2), axis=0)[0] ** 2
    variances = both.var((0, 2)).mean(0).clip(_LEAST_VARIANCE * discrete)
    return float((both.shape[2] / 2 * gaps.mean(0) / variances).max())


def _sound(chains: Chains, divergences: int, acceptance: float) -> bool:
    """Whether most bags run well."""
    return bool(
        np.quantile(chains.divergences, 1 - _HARD_BAGS) <= divergences
        and np.quantile(chains.acceptance, _HARD_BAGS) > acceptance
    )


def _drifts(chains: Array, warmup: int) -> bool:
    """Whether the draws after ``warmup`` transitions still lean towards where they started."""
    late = chains[:, 2 * warmup :]
    centre, spread = late.mean(1), late.std(1).clip(1e-300)
    lean = (chains[:, warmup : 2 * warmup].mean(1) - centre) / spread
    lean *= np.sign(chains[:, 0] - centre)
    error = lean.std(0, ddof=1) / np.sqrt(len(lean))
    return bool((lean.mean(0) > _DRIFT_ERRORS * error + _HARMLESS_DRIFT).any())
