"""The dearest method: PyMC's own samplers, for what JAX or gradients cannot serve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.methods.method import FirstMethod, Guide, OwnChains
from bayesbag.fitters.pymc.methods.mixing import CHAINS, Verdict, judge, refuse_runaway, thinned
from bayesbag.fitters.pymc.methods.setting_jumps import get_setting_jumps
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


_LEAST_LENGTH = 40
"""Draws in a chain: few, since each costs milliseconds."""
_THINNING = (1, 3, 10, 30)
"""Transitions per draw, from the first try to the last."""
_WARMUP, _COLD_WARMUP = 20, 200
"""Transitions per unit of thinning: from draws of the standard posterior, and from anywhere."""
_SCOUT_WARMUP, _SCOUT_DRAWS = 150, 100
"""Of the chains that find a first metric, where there are no draws yet."""
_MOST_DRAWS = 16_000
"""To bridge from."""
_APART, _LONG_ENOUGH = 1.5, 3000
"""Chains with such an R-hat after so many transitions are in modes that they cannot leave."""
_WANDERING_SWEEPS = 50
_FLAT, _WARM = 1e-12, 0.3
"""Powers of the density: one that sees only what is possible, and one that spreads starts out."""


@dataclass(frozen=True)
class StepChains(OwnChains, FirstMethod):
    last_resort: bool = False
    """Whether the bag has already failed with NUTS."""

    name = "pymc"
    description = "PyMC's samplers"
    threaded = False

    def cost(self, guide: Guide) -> int:
        return 32

    def is_dear(self, parameters: int) -> bool:
        return True

    def chains(
        self, samplers: Samplers, guide: Guide, bag: Batch, starts: Array, draws: int
    ) -> Verdict:
        try_nuts = not (self.last_resort or guide.rough)
        return step_run(samplers, try_nuts, bag, starts, guide.pool, draws)

    def fallback(self, guide: Guide, evidence: bool) -> None:
        return None

    def long_chains(
        self, samplers: Samplers, guide: Guide, bag: Batch, draws: int, cores: int
    ) -> Verdict:
        starts, pool = thinned(guide.pool, CHAINS), guide.pool if bag.counts.any() else None
        return step_run(samplers, not guide.rough, bag, starts, pool, min(draws, _MOST_DRAWS))


@stage("sampling")
def step_run(
    samplers: Samplers, try_nuts: bool, bag: Batch, starts: Array, pool: Array | None, draws: int
) -> Verdict:
    """Chains from ``starts``, longer until they pass. ``pool`` sets the first metric."""
    graph, kernel, rng = samplers.graph, samplers.steps(try_nuts), bag.generator("step methods")
    length, warmup = max(-(-draws // len(starts)), _LEAST_LENGTH), _WARMUP
    with kernel.holding(bag.counts[0]):
        if pool is None:
            kernel.centre_on(starts[0])
            scouts = np.array(
                [
                    kernel.chain(bag, start, rng, _SCOUT_WARMUP, _SCOUT_DRAWS, 1)[0]
                    for start in starts
                ]
            )
            starts, pool, warmup = scouts[:, -1], np.concatenate(scouts), _COLD_WARMUP
        if (update := get_setting_jumps(samplers, pool)) is not None:
            starts = starts.copy()
            counts = bag.counts.repeat(len(starts[::2]), 0)
            starts[::2] = update.disperse_positions(counts, starts[::2], rng.spawn(len(counts)))
        for thin in _THINNING:
            kernel.fit_metric(pool)
            runs = [
                kernel.chain(bag, start, rng, warmup * thin, length, thin, update)
                for start in starts
            ]
            positions = np.array([kept for kept, _ in runs])
            starts, pool = positions[:, -1], np.concatenate(positions)
            refuse_runaway(graph, bag, pool.std(0), 1 + np.abs(graph.start))
            divergences = sum(diverged for _, diverged in runs)
            verdict = judge(graph, positions, divergences, len(pool) * thin)
            apart = verdict.r_hat > _APART and length * thin >= _LONG_ENOUGH
            if verdict.cause is None or apart:
                break
    return verdict


def scattered(samplers: Samplers, whole: Batch, starts: Array) -> Array:
    """Spread the discrete coordinates of these starts over the prior, as far as the data allow.

    Chains that then agree on one value show that the data fix it. So a coordinate that no update
    can move even under the prior is refused, unless the prior fixes it.
    """
    graph, kernel, rng = samplers.graph, samplers.steps(True), whole.generator("scatter")
    discrete = kernel.moves.coordinates
    if not len(discrete):
        return starts
    with kernel.holding(0 * whole.counts[0]):
        paths = np.concatenate(
            [kernel.wander(start, rng, _WANDERING_SWEEPS, _FLAT) for start in starts]
        )
    if (stuck := (np.ptp(paths[:, discrete], axis=0) == 0) & ~kernel.moves.certain).any():
        raise BagError(
            whole.bag_ids[0],
            f"no update can move {graph.coordinate_name(int(discrete[stuck.argmax()]))} from its "
            "start, alone or in a pair, so its posterior cannot be found. Write the variables "
            "that it is tied to as Deterministics of free ones, or sum it out.",
        )
    with kernel.holding(_FLAT * whole.counts[0]):
        return np.array(
            [kernel.wander(start, rng, _WANDERING_SWEEPS // 5, _WARM)[-1] for start in starts]
        )
