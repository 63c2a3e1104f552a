"""A method: one short NUTS chain a bag, started from the full-data posterior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.compiled.chains import Chains, Schedule
from bayesbag.fitters.pymc.compiled.funnel import straightened
from bayesbag.fitters.pymc.methods.bag_shapes import shapes_of
from bayesbag.fitters.pymc.methods.long_chains import LongChains
from bayesbag.fitters.pymc.methods.method import Attempt, FirstMethod, Guide, Method
from bayesbag.fitters.pymc.methods.mixing import MOST_DIVERGENT
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.nuts import Nuts
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


_LEAST_LENGTH = 16
"""Draws in a chain, however few are kept. Its checks need that many."""
_LEAST_ACCEPTANCE = 0.5
"""Below it, the step is too long for this bag, and the chain hardly moves."""
_SHORTER_STEP = 2.5
"""How many times shorter the step is when a rough stretch is run again."""
_MOST_STEPS = 256
"""Leapfrog steps per transition. So many mean that the metric does not suit the bag."""
_MOST_SPREAD = 3.5
"""A bag's widest sd over a typical bag's. One so much wider than the metric is crossed slowly."""
_CLIMB_SDS, _CLIMB_NATS = 4, 2
"""A chain whose log density rises by more than so many of its sds, and nats, has not arrived."""
_CAREFUL_WARMUPS, _LEAST_WARMUP, _CAREFUL_ACCEPTANCE = 4, 12, 0.92
_LONG = 500
"""Draws. A chain with so many needs no extra thinning to be careful."""
_DEAR_PARAMETERS = 30


@dataclass(frozen=True)
class ShortChain(FirstMethod):
    careful: bool = False
    """Whether the chain tunes its own, smaller step, and runs several times as long."""
    curved: bool = False
    """Whether it takes its start and its metric from the bag's own Laplace fit."""

    name = "nuts"
    description = "NUTS"
    checks = ("acceptance", "spread", "divergences")
    draws = 16

    def cost(self, guide: Guide) -> int:
        return 2 * guide.tuning.thin

    def is_dear(self, parameters: int) -> bool:
        return parameters > _DEAR_PARAMETERS

    def fallback(self, guide: Guide, evidence: bool) -> Method:
        return LongChains() if self.careful else ShortChain(careful=True, curved=self.curved)

    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        tuning, length = guide.tuning, max(draws, _LEAST_LENGTH)
        schedule = Schedule(tuning.warmup, length, tuning.thin)
        if self.careful:
            warmup = _CAREFUL_WARMUPS * max(tuning.warmup, _LEAST_WARMUP)
            thin = tuning.thin * (2 if draws < _LONG else 1)
            schedule = Schedule(warmup, length, thin, warmup, _CAREFUL_ACCEPTANCE)
        uniforms = batch.uniforms(f"short run {self.careful}", 3)
        starts = guide.pool[(uniforms[:, 0] * len(guide.pool)).astype(int)]
        nuts = guide.get_kernel(samplers)
        starts = nuts.disperse_starts(batch.counts, starts, batch.uniforms("dispersal", 2))
        own = np.zeros(len(batch), bool)
        scale = tuning.scale
        # Where chains are the exception, a bag that needs one has often lost some effect's rows.
        if self.curved or (self.careful and len(guide.modes.mean)):
            shapes = shapes_of(samplers.smooth, guide.modes.take(0), batch)
            own = shapes.found if self.curved else shapes.stretched
            starts = np.where(own[:, None], shapes.starts, starts)
            scale = np.where(own[:, None, None], shapes.scales, scale)
        chains = self._run(nuts, batch, starts, scale, tuning.step_size, uniforms[:, 1:], schedule)
        spreads = straightened(guide.funnels, chains.positions).std(1)
        spread = (spreads[:, samplers.graph.continuous] / tuning.width).max(1)
        spread = np.where(own, chains.scores.std(1).max(1), spread)
        quarter, height_sd = length // 4, np.sqrt(guide.pool.shape[1] / 2)
        climb = chains.heights[:, -quarter:].mean(1) - chains.heights[:, :quarter].mean(1)
        passed = (
            _smooth(chains, schedule)
            & (chains.steps < _MOST_STEPS)
            & (spread > 0)
            # With discrete values, long jumps cross a wide coordinate. Its spread then tells which
            # values the chain met, and to choose chains by that would bias them.
            & ((spread < _MOST_SPREAD) | ~samplers.graph.continuous.all())
            & (climb < _CLIMB_SDS * height_sd + _CLIMB_NATS)
        )
        figures = (chains.acceptance, spread, chains.divergences)
        return Attempt(
            chains.positions[:, :draws], passed, dict(zip(self.checks, figures, strict=True))
        )

    def _run(
        self,
        nuts: Nuts,
        batch: Batch,
        starts: Array,
        scale: Array,
        step_size: float,
        uniforms: Array,
        schedule: Schedule,
    ) -> Chains:
        chains = nuts.run(batch.counts, starts, scale, step_size, uniforms, schedule)
        if (rough := ~_smooth(chains, schedule)).any():
            # Such a chain is often just in a tail. Starting afresh would thin the tails out, so it
            # goes again from its first draw, with a shorter step.
            again = nuts.run(
                batch.counts[rough],
                chains.positions[rough, 0],
                scale[rough] if scale.ndim == 3 else scale,
                chains.step_size[rough] / _SHORTER_STEP,
                batch[rough].uniforms(f"shorter step {self.careful}", 2),
                Schedule(0, schedule.draws, schedule.thin),
            )
            for whole, part in zip(chains, again, strict=True):
                whole[rough] = part
        return chains


def _smooth(chains: Chains, schedule: Schedule) -> Array:
    allowed = MOST_DIVERGENT * schedule.draws * schedule.thin
    return (chains.divergences <= allowed) & (chains.acceptance > _LEAST_ACCEPTANCE)
