"""Move the draws of a mean over rows, which changes with the counts even at fixed parameters.

Weights by the likelihood miss that part, so they are tilted to shift the quantity by it. A closed
form has no such weights, and is shifted by its whole influence.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import PosteriorFits, ReweightedDraws
from bayesbag.fitters.protocol import Fitter, Move, PosteriorFitter
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch

_MOST_SHIFT = 0.7
"""In posterior sds. A row that shifts it further bends the posterior too, and is refitted."""
_MOST_BAGS = 128
"""Each costs a pass over the rows for every draw."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TiltedFits(PosteriorFits):
    inner: PosteriorFits
    slopes: Array
    """Bags x rows: how fast the quantity moves with each count, beyond any weights' doing."""


class TiltingFitter(Fitter[TiltedFits, TiltedFits]):
    """Another fitter's fits, for the stability of one value of one variable."""

    def __init__(
        self,
        fitter: PosteriorFitter,
        name: str,
        position: int,
        complete: Callable[[PosteriorFits, Array], PosteriorFits],
        direct_effects: Callable[[PosteriorFits, Array], Mapping[str, Array]],
    ) -> None:
        """The two functions take fits and their counts: ``complete`` gives them all their draws."""
        self._fitter, self._name, self._position = fitter.for_influence(), name, position
        self._complete, self._direct_effects = complete, direct_effects
        self.reweights = min(fitter.reweights, 1)
        self.rows, self.block_size = fitter.rows, fitter.block_size
        self.influence_bags = min(fitter.influence_bags, _MOST_BAGS)

    def fingerprint(self) -> str:
        return self._fitter.fingerprint()

    def fit_standard(self, bags: Bags, cores: int) -> TiltedFits:
        return self.fit(Batch.whole(len(self.rows.labels), bags.seed))

    def _values(self, fits: PosteriorFits) -> Array:
        draws = fits.draws[self._name][0]
        return draws.reshape(len(draws), -1)[:, self._position].astype(float)

    def fit(self, batch: Batch) -> TiltedFits:
        fits = self._complete(self._fitter.fit(batch), batch.counts)
        slopes = np.zeros(batch.counts.shape)
        for bag, counts in enumerate(batch.counts):
            own = fits.take(slice(bag, bag + 1))
            if (direct := self._direct_effects(own, counts).get(self._name)) is not None:
                slopes[bag] = direct[:, self._position]
            if fits.closed_form:
                slopes[bag] += self._fitter.influence_on(own, self._values(own)[:, None])[:, 0]
        return TiltedFits(draws={self._name: fits.draws[self._name]}, inner=fits, slopes=slopes)

    def reweight(self, fits: TiltedFits) -> Move:
        values = self._values(fits)
        weighed = None if fits.inner.closed_form else self._fitter.reweight(fits.inner)
        spread = max(values.std(), 1e-300)

        def move(owners: Array, changes: sparse.csr_array) -> tuple[ReweightedDraws, Array]:
            shifts = changes @ fits.slopes[0] / spread
            trusted = np.abs(shifts) < _MOST_SHIFT
            weights = np.full((len(shifts), len(values)), 1 / len(values))
            if weighed is not None:
                moved, sound = weighed(owners, changes)
                weights, trusted = moved.weights.astype(float), trusted & sound
            weights *= 1 + np.outer(shifts * trusted, (values - values.mean()) / spread)
            weights /= weights.sum(1, keepdims=True)
            return ReweightedDraws(draws=fits.draws, weights=weights), trusted

        return move
