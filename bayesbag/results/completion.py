"""Give any bag's fits all that a posterior shows: their draws, and the derived quantities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import xarray as xr

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import PosteriorFits
from bayesbag.fitters.protocol import INFLUENCE_DRAWS, PosteriorFitter, Variable
from bayesbag.results import derived


@dataclass(frozen=True)
class Completion:
    fitter: PosteriorFitter
    seed: int
    variables: Sequence[Variable]
    """The fitted ones, and then one for each function."""
    functions: derived.Functions

    def __call__(self, fits: PosteriorFits, counts: Array | None = None) -> PosteriorFits:
        """``counts`` are needed if there is a mean over rows among the functions."""
        fitted = [variable for variable in self.variables if variable.name not in self.functions]
        fits = self.fitter.with_draws(fits, self.seed, INFLUENCE_DRAWS)
        of_bags = None if counts is None else lambda part: counts[part].copy()
        return derived.with_derived(fits, fitted, self.functions, of_bags)[0]

    def direct_effects(self, fits: PosteriorFits, counts: Array | None = None) -> dict[str, Array]:
        """See ``derived.direct_effects``. The one bag is complete, and by default all the data."""
        counts = np.ones(len(self.fitter.rows.labels)) if counts is None else counts
        fitted = self.fitter.direct_effects(fits, counts)
        return derived.direct_effects(fitted, fits.draws, self.variables, self.functions, counts)

    def without_row_means(self, standard: Mapping[str, Array]) -> Self:
        """For quantities that read none of them: each is a constant, and needs no counts."""
        functions = {
            name: partial(_constant, standard[name].mean())
            if isinstance(function, derived.RowMean)
            else function
            for name, function in self.functions.items()
        }
        return replace(self, functions=functions)


def _constant(value: float, posterior: xr.Dataset) -> Array:
    return np.full((posterior.sizes["chain"], posterior.sizes["draw"]), value)
