"""A scalar's posterior as the probabilities of a few cells, in which its stability is measured.

Total variation between two posteriors depends only on where their densities cross. Cells at
evenly spaced normal scores find it to 1%, with none of the shrinking that smoothing causes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesbag.common.arrays import Array
from bayesbag.density.families import FAMILIES, Marginal
from bayesbag.density.mixtures import ExactMixture, Mixture, SampledMixture
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits
from bayesbag.fitters.fits import PosteriorFits, ReweightedDraws
from bayesbag.fitters.protocol import Variable

# Draws get fewer cells, since each cell adds noise.
_EXACT_SCORES, _SAMPLED_SCORES = np.linspace(-3, 3, 25), np.linspace(-2.1, 2.1, 15)
_ATOM_SHARE = 0.005
"""Of the draws. More than resampling ever gives one draw of a continuous quantity."""


class Scalar(NamedTuple):
    """One value of a variable: a row of the summary."""

    variable: Variable
    position: int

    def marginals(self, fits: PosteriorFits) -> Marginal:
        assert self.variable.family is not None and isinstance(fits, ClosedFormFits)
        parameters = fits.marginals[self.variable.name]
        parameters = parameters.reshape(len(parameters), -1, parameters.shape[-1])
        return FAMILIES[self.variable.family](*np.ascontiguousarray(parameters[:, self.position].T))

    def draws(self, fits: PosteriorFits) -> Array:
        draws = fits.draws[self.variable.name]
        return draws.reshape(*draws.shape[:2], -1)[:, :, self.position]


def _edges(mixture: Mixture) -> Array:
    """The upper end of each cell but the last. A value that holds mass gets a cell to itself."""
    if isinstance(mixture, ExactMixture):
        return np.unique(mixture.thinned.quantile(ndtr(_EXACT_SCORES)))
    assert isinstance(mixture, SampledMixture)
    edges, draws = np.unique(mixture.quantile(ndtr(_SAMPLED_SCORES))).astype(float), mixture.pooled
    atoms = edges[(draws == edges[:, None]).mean(1) > _ATOM_SHARE]
    return np.union1d(edges, np.nextafter(atoms, -np.inf))


class Cells:
    """Turns fits into half their cell probabilities, whose l1 distance is total variation."""

    def __init__(
        self,
        scalars: Sequence[Scalar],
        mixtures: Sequence[Mixture],
        complete: Callable[[PosteriorFits], PosteriorFits] | None,
    ) -> None:
        self._scalars, self._complete = scalars, complete
        self._edges = [_edges(mixture) for mixture in mixtures]
        self.widths = np.array([len(edges) + 1 for edges in self._edges])

    def __call__(self, fits: PosteriorFits) -> Array:
        pairs = list(zip(self._scalars, self._edges, strict=True))
        if self._scalars[0].variable.family:
            below = [scalar.marginals(fits)[:, None].cdf(edges) for scalar, edges in pairs]
            return np.hstack([np.diff(part, prepend=0, append=1) for part in below]) / 2
        fits = self._complete(fits) if self._complete else fits
        cells = np.stack([np.searchsorted(edges, scalar.draws(fits)) for scalar, edges in pairs], 2)
        cells += np.cumsum(self.widths) - self.widths
        bags, draws, width = *cells.shape[:2], self.widths.sum()
        if isinstance(fits, ReweightedDraws):
            halves = np.zeros((draws, width), np.float32)
            np.put_along_axis(halves, cells[0], 0.5, 1)
            return fits.weights @ halves
        cells += width * np.arange(bags)[:, None, None]
        return np.bincount(cells.ravel(), minlength=bags * width).reshape(bags, width) / (2 * draws)
