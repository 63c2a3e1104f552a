"""What a run on the data without each unit would give, from the bags that omit it.

Those bags are such a run, so this needs no new fit. Unlike a measurement of stability it keeps the
Monte Carlo noise, for a user who deletes a row and runs again gets that too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.influence.measure import LEAST_BAGS
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.streams import substream, uniforms
from bayesbag.running.workers import Workers

PointsOf = Callable[[Array, Array], Array]
"""From some bags' numbers and counts to their points (bags x coordinates)."""

_COVERED = 0.95
"""The share of units whose removal moves the result by less than the default eps."""
_WORK, _FEWEST_UNITS, _MOST_UNITS = 2**30, 400, 4000
"""Units x bags x coordinates. Beyond that, evenly spaced units stand for the rest."""


class Reruns(NamedTuple):
    shifts: Array
    """Units x coordinates: the result without each unit, less that with it."""
    sizes: Array
    """How many units each stands for."""
    odd: Array
    """The shift if only the odd bags are kept."""
    even: Array
    """Units x coordinates: that if only the even bags that omit each are. So it owes nothing to
    ``odd``, but is noisier than a run."""

    def covering(self, distances: Array) -> Array:
        """For distances (units x anything): just above those of most units."""
        usual = np.quantile(distances, _COVERED, 0, method="inverted_cdf", weights=self.sizes)
        return usual * (1 + 1e-6) + 1e-9


def reruns(points: PointsOf, mean: Array, bags: Bags, workers: Workers) -> Reruns:
    """``mean`` is that of the points over the bags."""
    if bags.size < LEAST_BAGS and not bags.enumerated:
        raise ValueError(f"It takes at least {LEAST_BAGS} bags; this result has {bags.size}.")
    most = int(np.clip(_WORK // (bags.size * len(mean)), _FEWEST_UNITS, _MOST_UNITS))
    units = np.unique(np.linspace(0, len(bags.units) - 1, most).round().astype(int))
    sizes, seed = bags.units.whole[units], substream(bags.seed, "reruns")

    def sums(block: slice) -> list[Array]:
        ids = np.arange(block.start, block.stop)
        counts, probability = bags.counts(ids), bags.probability[ids]
        apart, omits = points(ids, counts) - mean, bags.omits(counts)[:, units]
        shares, signs = omits.T * probability, np.sign(uniforms(seed, ids, len(units)).T - 0.5)
        even = ids % 2 == 0
        totals = [shares.sum(1), (shares**2).sum(1), shares @ probability, shares @ even]
        halves = apart[~even].sum(0), shares[:, even] @ apart[even]
        return [shares @ apart, signs @ apart, *halves, np.array(totals)]

    blocks = chunks(bags.size, int(np.clip(2**22 // max(len(bags.units), len(mean)), 1, 256)))
    parts = workers.map(sums, blocks)
    shifts, noise, odd, even, (total, squares, overlap, half) = found = next(parts)
    for part in parts:
        for whole, own in zip(found, part, strict=True):
            whole += own
    known = total > 1e-300
    if not known.any():
        raise ValueError(f"It takes bags that omit some {bags.units.noun}, and none of these does.")
    total = np.where(known, total, 1)
    shifts /= total[:, None]
    if not bags.enumerated:
        # These bags are part of the run itself, so they differ from it by less than new ones would.
        lacking = 1 / bags.size - squares / total**2 + 2 * overlap / total
        shifts += noise * np.sqrt(lacking.clip(0) / bags.size)[:, None]
    even /= half.clip(1e-300)[:, None]
    return Reruns(shifts[known], sizes[known], odd / max(bags.size // 2, 1), even[known])
