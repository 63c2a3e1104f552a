"""The result of ``bb.bag``."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.function_fitter import FunctionFits, FunctionFitter, FunctionStandard
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence.measure import Budget, EstimatorName
from bayesbag.results.measuring import Quantity, Study, View
from bayesbag.results.printing import Printout, to_precision
from bayesbag.results.result import Result, mean_and_error
from bayesbag.results.stability import Stability
from bayesbag.results.stable_set import WeighsModels, Weights
from bayesbag.spaces import LipschitzDensities, Simplex, Space

Returned: TypeAlias = float | Array | pd.Series

_CALLS_PER_BAG, _VECTORIZED_CALLS_PER_BAG = 10, 1000
"""For stability, by default. A row of counts costs a vectorized function far less than a call."""
_VECTORIZED_COUNTS = 2 * 10**9
"""Calls x rows, at which the larger budget of a vectorized function stops."""
_FOLDS = 8
"""Of the jackknife. Each costs a call for every unit, so there are fewer than usual."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaggedOutput(Result[FunctionFits, FunctionStandard], WeighsModels):
    """The average of a function's outputs over bags. ``bb.bag`` makes it.

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> result = bb.bag(np.min, [1, 2, 3, 4], bags="all", cores=1)
        >>> result.standard, round(result.value, 3), result.outputs.tolist()
        (1.0, 1.667, [1.0, 1.0, 1.0, 2.0, 2.0, 3.0])
    """

    space: Space | None
    vectorized: bool

    def _fitter_for(self, model: Any) -> Fitter:
        if not (isinstance(model, tuple) and len(model) == 2):
            raise TypeError(
                f"Give the function and its data again, as model=(fn, data); got {model!r}."
            )
        return FunctionFitter(*model, self.space, self.vectorized)

    def _as_returned(self, values: Array) -> Returned:
        if self.run.standard.labels is not None:
            return pd.Series(values, self.run.standard.labels)
        return values.copy() if values.ndim else float(values)

    @property
    def outputs(self) -> Array:
        """Every bag's output, with bags on the first axis. It is read-only."""
        outputs = self.run.fits.outputs.view()
        outputs.flags.writeable = False
        return outputs

    @property
    def value(self) -> Returned:
        """The bagged output: a float, an array or a Series, as the function returns."""
        return self._as_returned(mean_and_error(self.outputs, self.run.bags)[0])

    @property
    def mcse(self) -> Returned:
        """The Monte Carlo error of ``value``."""
        return self._as_returned(mean_and_error(self.outputs, self.run.bags)[1])

    @property
    def standard(self) -> Returned:
        """The output on all the data."""
        return self._as_returned(self.run.standard.outputs[0])

    def summary(self) -> pd.DataFrame:
        """For each value of the output: its average, the sd between bags, and the standard one."""
        flat, bags = self.outputs.reshape(len(self.outputs), -1), self.run.bags
        value, error = mean_and_error(flat, bags)
        sd = np.sqrt(bags.probability @ (flat - value) ** 2)
        columns = {
            "value": value,
            "mcse": error,
            "sd": sd,
            "standard": self.run.standard.outputs.ravel(),
        }
        return pd.DataFrame(columns, self.run.standard.labels)

    def stability(self, *, calls: int | None = None, method: EstimatorName = "auto") -> Stability:
        """How far dropping one unit moves the output, in the space's distance or else in L2.

        Args:
            calls: The most times that the function may be called, of which each unit takes one
                for the distance without bagging. By default the rest is 10 a bag, or up to 1000
                for a vectorized function, where each row of counts is a call.
            method: ``"auto"`` takes ``"paired"`` or the out-of-bag estimate with its bias
                removed, whichever is more accurate in this budget. ``"out_of_bag"`` is the plain
                estimate of Soloff, Barber and Willett, which noise pushes up.

        Returns:
            The distances. There is a guarantee only if the run was given a ``space``.

        Raises:
            ValueError: If ``calls`` is too few, and as for ``BaggedPosterior.stability``.
        """
        key = method if calls is None else f"{method} in {calls} calls"
        return self._stability(key, method, partial(self._study, key, calls, method))

    def _study(self, key: str, calls: int | None, method: str) -> Study:
        run, units = self.run, len(self.run.bags.units)
        pairs, rows = _CALLS_PER_BAG * run.bags.size, len(run.live_fitter().rows.labels)
        if calls is not None:
            least = units + (_FOLDS * units if method == "paired" else 0)
            pairs = validate.whole_number("calls", calls, least) - units
        elif self.vectorized:
            ample = min(_VECTORIZED_CALLS_PER_BAG * run.bags.size, _VECTORIZED_COUNTS // rows)
            pairs = max(pairs, ample)
        points, width = partial(_coordinates, self.space), np.array([self.outputs[0].size])
        exponent = self.space.exponent if self.space else 2
        in_tv = isinstance(self.space, Simplex | LipschitzDensities) and exponent == 1
        return Study(
            [Quantity(key, "the output", self.space, "total variation" if in_tv else "distance")],
            View(points, width, FunctionFits(outputs=run.standard.outputs)),
            View(points, width, run.fits),
            Budget(pairs, _FOLDS),
            exponent,
        )

    def _model_weights(self) -> Weights:
        if not isinstance(self.space, Simplex):
            raise ValueError(
                "A stable set is for weights on models. Bag the function with "
                f"space=bb.spaces.Simplex(models); this result has space={self.space!r}."
            )
        summary = self.summary()
        weight, mcse = summary[["value", "mcse"]].to_numpy().T
        names = np.array([str(label) for label in summary.index], object)
        return Weights.of(self.outputs.reshape(len(self.outputs), -1), weight, mcse, names)

    def verdict(self) -> list[str]:
        summary = self.summary()
        distance = self.space.distance if self.space else lambda a, b: np.linalg.norm(a - b)
        moved, error = distance(summary["value"], summary["standard"]), distance(summary["mcse"], 0)
        where = f"in {self.space}" if self.space else "in Euclidean distance"
        return [
            f"The bagged output is {moved:.3g} from the output on all the data ({where}), with a "
            f"Monte Carlo error of {error:.2g}.",
            *self.notes,
        ]

    @property
    def heading(self) -> str:
        return f"Bagged output: {self.run.bags}"

    def as_text(self) -> pd.DataFrame:
        """The summary, with the digits that its errors support."""
        summary = self.summary()
        spread = summary["mcse"].where(summary["mcse"] > 0, summary["sd"].max() / 10)
        return summary.apply(lambda column: list(map(to_precision, column, spread)))

    def _printout(self) -> Printout:
        return Printout(self.heading, self.as_text(), self.verdict())


def _coordinates(space: Space | None, fits: FunctionFits) -> Array:
    points = fits.outputs.reshape(len(fits.outputs), -1)
    return points if space is None else space.coordinates(points)
