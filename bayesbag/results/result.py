"""What every bagged result has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesbag.common.arrays import Array
from bayesbag.common.validate import FilePath
from bayesbag.fitters.protocol import BagFits, Fitter, StandardFit
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.schemes import Scheme
from bayesbag.results.labels import labelled
from bayesbag.results.measuring import Study, measured
from bayesbag.results.printing import Printable
from bayesbag.results.stability import Stability
from bayesbag.running.run import Run


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Result(Printable, ABC, Generic[BagFits, StandardFit]):
    run: Run[BagFits, StandardFit]
    notes: tuple[str, ...] = ()
    """How the model was read, and why the scheme was chosen."""
    cautions: tuple[str, ...] = ()
    """Why the units may not be independent, and which option would allow for that."""
    stabilities: dict[str, Stability] = field(default_factory=dict)
    """Those measured so far. They are saved with the result."""

    @property
    def scheme(self) -> Scheme | None:
        """How the bags were drawn; None if their counts were given."""
        return self.run.bags.scheme

    @property
    def counts(self) -> xr.DataArray:
        """How often each bag holds each unit: dims ``bag`` and ``unit``."""
        bags = self.run.bags
        return labelled(
            bags.all_counts(), {"bag": pd.RangeIndex(bags.size), "unit": bags.units.labels}
        )

    @property
    def bag_probability(self) -> xr.DataArray:
        """Each bag's weight in the average: equal, unless ``bags="all"``."""
        return labelled(
            self.run.bags.probability.copy(), {"bag": pd.RangeIndex(self.run.bags.size)}
        )

    @property
    @abstractmethod
    def heading(self) -> str:
        """What was computed, from what."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The bagged figures beside the standard ones."""

    @abstractmethod
    def verdict(self) -> list[str]:
        """What the result means, in plain words."""

    def lead(self) -> list[str]:
        """The first lines of the verdict, if it has any that a printout puts above its table."""
        return []

    @abstractmethod
    def _fitter_for(self, model: Any) -> Fitter:
        """The fitter of the model given again, under this result's settings."""

    @property
    def _live_run(self) -> Run[BagFits, StandardFit]:
        """The run, with its fitter if that can be had."""
        return self.run

    def _stability(self, key: str, method: str, study: Callable[[], Study]) -> Stability:
        """The stability kept under ``key``, once ``study`` has been carried out if need be."""
        if key not in self.stabilities:
            self.stabilities.update(measured(study(), self._live_run, method))
        return self.stabilities[key]

    def _self_contained(self) -> Self:
        """With all that would otherwise be made from the model when it is asked for."""
        return self

    def with_model(self, model: object) -> Self:
        """Join a loaded result to its model again, so that it can measure stability and extend.

        Args:
            model: What was bagged, as for ``extend``.

        Returns:
            A new result.

        Raises:
            ValueError: If the model or its data are not those that the result was fitted to.
        """
        return replace(self, run=self.run.with_fitter(self._fitter_for(model)))

    def extend(self, more_bags: int, *, model: object = None) -> Self:
        """Fit more bags. Four times the bags halves the Monte Carlo errors.

        Args:
            more_bags: How many to add.
            model: For a loaded result, what was bagged: the model, the dict of models, or
                ``(fn, data)``. A selection holds its data, and needs none.

        Returns:
            A new result, the same as one run of the total. Its stability is measured afresh.

        Raises:
            ValueError: If the bags were given or enumerated, or the model is missing or another.
            BagError: If a new bag cannot be fitted.
        """
        live = self if model is None else self.with_model(model)
        return replace(live, run=live._live_run.extended(more_bags), stabilities={})

    def save(self, path: FilePath) -> None:
        """Write a netCDF file for ``bb.load``. An earlier file is replaced only by a whole one.

        Args:
            path: The file, in a folder that exists.

        Raises:
            OSError: If it cannot be written.
        """
        from bayesbag.storage.saving import save

        save(self._self_contained(), path)

    def report(self, path: FilePath) -> None:
        """Write one HTML file that needs no network: verdict, tables, plots and stability.

        Args:
            path: The file, in a folder that exists.

        Raises:
            OSError: If it cannot be written.
        """
        from bayesbag.report.page import write_report

        write_report(self, path)


def mean_and_error(values: Array, bags: Bags) -> tuple[Array, Array]:
    """The average over bags (the first axis), and its Monte Carlo error."""
    mean = values[0] + np.tensordot(bags.probability, values - values[0], 1)
    return mean, monte_carlo_error(np.tensordot(bags.probability, (values - mean) ** 2, 1), bags)


def monte_carlo_error(variance: Array | float, bags: Bags) -> Array:
    """Of an average, from the variance between bags."""
    if bags.enumerated:
        return np.zeros_like(variance)
    return np.sqrt(np.maximum(variance, 0) / (bags.size - 1 or np.nan))
