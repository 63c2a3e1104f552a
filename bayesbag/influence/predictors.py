"""One fitted model, as a source of draws and of predictive densities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.predictive import PREDICTIVE_DRAWS, Predictive
from bayesbag.fitters.protocol import STANDARD_DRAWS
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.running.workers import Workers

CHUNK_VALUES = 2**19
"""Draws x rows at a time: 4 MB, which stays in the cache."""
_FEWEST_BAGS, _LEAST_SHARE = 256, 4
"""Where all the bags would cost more than their fit, so many are taken, or one in so many."""


class BagDraws(NamedTuple):
    draws: Array
    """Bags x draws x parameters."""
    bag_ids: Array


@dataclass(frozen=True)
class Predictor:
    fitter: Predictive
    fits: Fits
    standard: Fits
    bags: Bags
    rows: int
    """How many the fitter has."""
    workers: Workers
    fingerprint: str
    """Of the model and its data."""
    kept: dict[int, BagDraws]
    """The last that ``bag_draws`` gave, which may have cost as much as the fit."""
    resting: Sequence[Array] = ()
    """Sets of a few units, without all of which a bag knows nothing of some parameter."""

    def affordable_bags(self, values: int) -> int:
        """How many of the run's bags to take, if each is needed for so many values."""
        bags, fitter = self.bags, self.fitter
        afforded = fitter.scoring_values // max(values + fitter.redrawing_values, 1)
        least = bags.size if bags.enumerated else max(_FEWEST_BAGS, bags.size // _LEAST_SHARE)
        return min(bags.size, max(afforded, least))

    def standard_draws(self, draws: int = STANDARD_DRAWS) -> Array:
        whole = Batch.whole(self.rows, self.bags.seed)
        return self.fitter.parameter_draws(self.standard, whole, draws)[0]

    def draws_of(self, batch: Batch, draws: int) -> Array:
        return self.fitter.parameter_draws(self.fits.take(batch.bag_ids), batch, draws)

    def bag_draws(self, total: int) -> BagDraws:
        """About so many in all, from as many bags as that allows."""
        if (found := self.kept.get(total)) is not None:
            return found
        bags = self.bags
        ids = np.arange(bags.size if bags.enumerated else min(self.affordable_bags(0), total // 2))
        each = even(total // len(ids))

        def of(part: slice) -> Array:
            return self.draws_of(bags.batch(ids[part]), each)

        found = BagDraws(np.concatenate(list(self.workers.map(of, self.blocks(len(ids))))), ids)
        self.kept.clear()
        self.kept[total] = found
        return found

    def blocks(self, bags: int) -> Iterator[slice]:
        return chunks(bags, min(4 * CHUNK_VALUES // self.rows, 16 * PREDICTIVE_DRAWS))


def even(draws: float) -> int:
    return max(int(draws) // 2 * 2, 2)
