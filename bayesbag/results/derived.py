"""Quantities that the user computes from a posterior's draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.fits import PosteriorFits
from bayesbag.fitters.protocol import Variable
from bayesbag.resampling.units import Units
from bayesbag.results.labels import as_chains

Function = Callable[[xr.Dataset], ArrayLike]
Draws = Mapping[str, Array]
Counts = Callable[[slice], Array]
"""Those of some of the bags, as a fitter takes them."""

_CHUNK_VALUES = 2**22
"""Draws x rows in one call of a function that gives a value for each row: 32 MB."""
_NUDGE = 0.3
"""In posterior sds: enough to see the slope of a yes/no quantity."""


@dataclass(frozen=True)
class RowMean:
    """The mean, over a bag's rows, of a function that gives a value for each row."""

    function: Function
    units: Units

    @property
    def _rows(self) -> Array:
        """For each of a fitter's rows, the user's."""
        units = self.units
        if units.row_of_kind is not None:
            return units.row_of_kind
        return np.arange(len(units if units.unit_of_row is None else units.unit_of_row))

    def _sizes(self) -> Array | int:
        return 1 if self.units.trials is None else self.units.trials

    def by_row(self, name: str, draws: Draws, variables: Sequence[Variable]) -> Array:
        """Bags x draws x a fitter's rows."""
        values, rows = _applied(name, self.function, draws, variables)[0], self._rows
        if values.shape[2:] != (wanted := self.units.rows_of_trials or len(rows),):
            raise ValueError(
                f"{name!r} must give a value for each of the {wanted:,} rows in every "
                f"draw; got shape {values.shape[2:]} for each draw."
            )
        return values if self.units.trials is None else values[..., rows]

    def of(self, name: str, draws: Draws, variables: Sequence[Variable], counts: Counts) -> Array:
        bags, each = draws[variables[0].name].shape[:2]
        means, rows = np.empty((bags, each)), len(self._rows)
        for part in chunks(bags, _CHUNK_VALUES // (each * rows)):
            weights = counts(part) * self._sizes()
            # An empty bag has no rows of its own.
            weights[~weights.any(1)] = self._sizes()
            weights /= weights.sum(1, keepdims=True)
            for some in chunks(each, _CHUNK_VALUES // rows):
                own = {key: values[part, some] for key, values in draws.items()}
                means[part, some] = (self.by_row(name, own, variables) @ weights[..., None])[..., 0]
        return means

    def direct_effect(
        self, name: str, draws: Draws, variables: Sequence[Variable], counts: Array
    ) -> Array:
        step = -(-draws[variables[0].name].shape[1] * len(counts) // _CHUNK_VALUES)
        some = {key: values[:, ::step] for key, values in draws.items()}
        values, weights = self.by_row(name, some, variables)[0].mean(0), counts * self._sizes()
        return ((values - np.average(values, 0, weights)) * self._sizes() / weights.sum())[:, None]


Functions = Mapping[str, Function | RowMean]


def _applied(
    name: str, function: Function, draws: Draws, variables: Sequence[Variable]
) -> tuple[Array, dict[str, pd.Index]]:
    """Bags x draws x the function's own shape, and the labels of that shape."""
    posterior = as_chains(draws, variables)
    values = function(posterior.copy(deep=True))
    sample = (posterior.sizes["chain"], posterior.sizes["draw"])
    if isinstance(values, xr.DataArray) and {"chain", "draw"} <= set(values.dims):
        values = values.transpose("chain", "draw", ...)
    if np.shape(values)[:2] != sample:
        raise ValueError(
            f"{name!r} must have a value for every chain and draw, so a shape that starts "
            f"with {sample}; got {np.shape(values)}."
        )
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name!r} must be a finite number in every draw; got {array!r}.")
    coords = {
        f"{name}_dim_{axis}": pd.RangeIndex(size) for axis, size in enumerate(array.shape[2:])
    }
    if isinstance(values, xr.DataArray):
        coords = {str(dim): values.get_index(dim) for dim in values.dims[2:]}
    return array.reshape(*draws[variables[0].name].shape[:2], *array.shape[2:]), coords


def with_derived(
    fits: PosteriorFits, variables: Sequence[Variable], functions: Functions, counts: Counts | None
) -> tuple[PosteriorFits, list[Variable]]:
    """Apply each function in turn, so that a later one can use an earlier one."""
    draws, variables = dict(fits.draws), list(variables)
    for name, function in functions.items():
        coords: dict[str, pd.Index] = {}
        if isinstance(function, RowMean):
            assert counts is not None
            draws[name] = function.of(name, draws, variables, counts)
        else:
            draws[name], coords = _applied(name, function, draws, variables)
        variables.append(Variable(name, coords, free=False, discrete=draws[name].dtype.kind != "f"))
    return replace(fits, draws=draws), variables


def _before(name: str, variables: Sequence[Variable]) -> Sequence[Variable]:
    return variables[: [variable.name for variable in variables].index(name)]


def reads(
    name: str, function: Function, draws: Draws, variables: Sequence[Variable], which: Draws
) -> Array:
    """Which of a derived quantity's values change when the marked values are shuffled."""
    shuffled = {
        key: np.where(marks, draws[key][:, ::-1], draws[key]) for key, marks in which.items()
    }
    try:
        values = _applied(name, function, {**draws, **shuffled}, _before(name, variables))[0]
    except ValueError:  # Shuffled values may be outside its domain, which it then reads too.
        return np.ones(draws[name][0, 0].size, bool)
    return (values != draws[name]).any((0, 1)).ravel()


def direct_effects(
    fitted: Draws, draws: Draws, variables: Sequence[Variable], functions: Functions, counts: Array
) -> dict[str, Array]:
    """For one bag: how each mean over rows, and all that reads one, moves with the counts
    (rows x values) at fixed parameters. ``fitted`` has that for the model's own variables."""
    effects = dict(fitted)
    for name, function in functions.items():
        earlier, parts = _before(name, variables), []

        def mean(changed: Draws, name: str = name, earlier: Sequence[Variable] = earlier) -> Array:
            fits = PosteriorFits(draws={**draws, **changed})
            own = {name: functions[name]}
            return with_derived(fits, earlier, own, lambda _: counts[None].copy())[0].draws[name]

        for source, effect in effects.items():
            for place, step in enumerate(np.diag(_NUDGE * draws[source][0].std(0).ravel())):
                nudge = step.reshape(draws[source].shape[2:])
                # Towards the middle, which stays inside the function's domain.
                signs = np.where(draws[source] > draws[source].mean(1), -1, 1) * (nudge != 0)
                change = mean({source: draws[source] + signs * nudge}) - 1.0 * draws[name]
                if change.any():
                    direction = signs.reshape(signs.shape[1], -1)[:, place]
                    slope = direction @ change.reshape(len(direction), -1) / len(direction)
                    parts.append(np.outer(effect[:, place], slope / step[place]))
        if isinstance(function, RowMean):
            parts.append(function.direct_effect(name, draws, earlier, counts))
        if parts:
            effects[name] = np.sum(parts, 0)
    return effects
