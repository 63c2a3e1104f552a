"""Warm several NUTS chains up for one set of counts, and run them until they pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.pymc.compiled import metric
from bayesbag.fitters.pymc.compiled.chains import USUAL_ACCEPTANCE, Schedule
from bayesbag.fitters.pymc.methods.mixing import (
    MOST_DIVERGENT,
    Verdict,
    diagnostics,
    judge,
    refuse_runaway,
)
from bayesbag.resampling.batch import STANDARD, Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
    from bayesbag.fitters.pymc.compiled.nuts import Nuts


FIRST_STEP = 0.3
"""A step size to start tuning from: safe for a posterior that the metric has made about round."""

_LEAST_LENGTH = 100
"""Draws in a chain. R-hat says little about shorter ones."""
_WINDOWS = (12, 16, 24, 32, 48, 64)
"""Draws from which each new metric is learnt. The last is repeated until the metric settles."""
_MOST_WINDOWS = 36
_SETTLED = np.log(2)
"""A metric has settled once a window changes no coordinate's scale by a factor of 2."""
_CLIMBING_WINDOWS = 3
"""Before so many, a chain that is far below the others may only be slower to arrive."""
_STUCK_NATS, _STUCK_NATS_PER_PARAMETER = 25, 3
"""A chain this far below the best is where the posterior has no mass, whatever its volume."""
_STUCK_SDS = 4
"""With all the data, it must also be so many times what resampling would change that gap by."""
_STEP_TUNING = 48
"""Transitions that tune the step size to the final metric."""


class _Effort(NamedTuple):
    acceptance: float
    thin: int
    divergent: float
    """The share of transitions that may diverge."""


# Some priors, such as the horseshoe, diverge now and then at any step size, so the last try
# allows more. The printout counts those.
_EFFORTS = (
    _Effort(USUAL_ACCEPTANCE, 1, MOST_DIVERGENT),
    _Effort(0.93, 3, MOST_DIVERGENT),
    _Effort(0.98, 8, 0.02),
)


class Warm(NamedTuple):
    """Chains that are ready to sample."""

    starts: Array
    scale: Array
    step_size: float
    restarts: int
    """How many of them had to start again."""
    draws: Array
    """Of the last window, which are rough."""


def adapted(
    nuts: Nuts,
    batch: Batch,
    starts: Array,
    scale: Array,
    rng: np.random.Generator,
    cores: int = 1,
    target: float = USUAL_ACCEPTANCE,
) -> Warm:
    """Warm chains up in windows, with one metric."""
    diagnostics()  # Imported while NUTS may still be compiling.
    smooth = nuts.density.graph.without_discrete()
    reference, restarted = (
        np.maximum(metric.standard_deviations(scale), 1),
        np.zeros(len(starts), bool),
    )
    for window in range(_MOST_WINDOWS):
        length = _WINDOWS[min(window, len(_WINDOWS) - 1)]
        schedule = Schedule(4, length, adapt=length + 4, target=target)
        chains = nuts.run(
            batch.counts, starts, scale, FIRST_STEP, rng.random((len(starts), 2)), schedule, cores
        )
        before, scale = scale, metric.improved(scale, chains.scores, chains.gradients)
        spread = metric.standard_deviations(scale)
        refuse_runaway(smooth, batch, spread, reference)
        starts, heights = chains.positions[:, -1].copy(), chains.heights[:, -length // 2 :].mean(1)
        if window >= _CLIMBING_WINDOWS:
            stuck = _stuck(nuts.density, batch, starts, heights)
            starts[stuck], restarted = starts[heights.argmax()], restarted | stuck
        change = np.abs(np.log(spread / metric.standard_deviations(before))).max()
        if window >= len(_WINDOWS) - 2 and change < _SETTLED:
            break
    step, draws = float(np.median(chains.step_size)), np.concatenate(chains.positions)
    return Warm(starts, scale, step, int(restarted.sum()), draws)


def _stuck(density: JaxDensity, batch: Batch, positions: Array, heights: Array) -> Array:
    """Which chains are where this posterior has no mass, and where no bag's has any either."""
    gaps = heights.max() - heights - _STUCK_NATS - _STUCK_NATS_PER_PARAMETER * positions.shape[1]
    if (gaps > 0).any() and batch.bag_ids[0] == STANDARD and batch.counts.any():
        pointwise = density.pointwise(positions)
        sway = (pointwise - pointwise[heights.argmax()]).std(1) * np.sqrt(pointwise.shape[1])
        return gaps > _STUCK_SDS * np.nan_to_num(sway)
    return gaps > 0


def long_run(
    nuts: Nuts, batch: Batch, starts: Array, scale: Array, draws: int, cores: int = 1
) -> tuple[Verdict, Array]:
    """Adapt and sample, with more effort until the checks pass. Also returns the metric."""
    rng, length = batch.generator("long run"), max(-(-draws // len(starts)), _LEAST_LENGTH)
    restarts = 0
    for target, thin, share in _EFFORTS:
        with stage("warming up" + " again" * (thin > 1)):
            warm = adapted(nuts, batch, starts, scale, rng, cores, target)
        restarts, scale = restarts + warm.restarts, warm.scale
        schedule = Schedule(_STEP_TUNING, length, thin, _STEP_TUNING, target)
        seeds = rng.random((len(starts), 2))
        # The other chains stay where they are, in case they have found a mode of their own.
        dispersal_seeds = batch.generator(f"dispersal {thin}").random(seeds[::2].shape)
        warm.starts[::2] = nuts.disperse_starts(batch.counts, warm.starts[::2], dispersal_seeds)
        with stage("sampling" + f", {thin} times as long" * (thin > 1)):
            chains = nuts.run(
                batch.counts, warm.starts, scale, warm.step_size, seeds, schedule, cores
            )
        starts, transitions = chains.positions[:, -1], len(starts) * length * thin
        verdict = judge(
            nuts.density.graph, chains.positions, chains.divergences.sum(), transitions, share
        )
        if verdict.cause is None:
            break
    return verdict._replace(restarts=min(restarts, len(starts) - 1)), scale
