"""Evaluate an expression of a Bambi formula on new rows, with its fitted state frozen.

``formulae`` freezes only its own stateful transforms, and recomputes any other function from the
rows that it is given. Here each node of the expression is classified by evaluating it on
permutations and subsets of the fitted rows.
"""

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulae.categorical import CategoricalBox
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyValue, LazyVariable
from formulae.transforms import Offset, Proportion

from bayesbag.common import validate
from bayesbag.common.arrays import Array

_RANGE_TOLERANCE = 1e-9
"""The permitted difference between two evaluations, relative to the range of the values."""
_ROUNDING_ULPS = 64
"""The permitted rounding error on top of that, in units of the last place."""
_SINGLE_ROW_PROBE_COUNT = 3
_MIN_AFFINE_POINTS = 4
"""Distinct inputs that are needed to conclude that a function is affine."""
_REMEDY = "Compute it as a column of the fitted and the new data, and fit again."


class FrozenExpression:
    """An expression whose value in a row depends only on that row.

    Args:
        node: The root of the expression, as ``formulae`` parsed it.
        environment: The ``formulae`` environment that resolves its names.
        fitted_table: The fitted rows.
        term_name: The term's name, for error messages.
        fitted_value: What the expression returned when the model was built, if that is known.

    Raises:
        ValueError: If the expression depends on the order of the rows, or cannot be evaluated.
    """

    def __init__(
        self,
        node: Any,
        environment: Any,
        fitted_table: pd.DataFrame,
        term_name: str,
        fitted_value: Any = None,
    ) -> None:
        self._environment = environment
        self._term_name = term_name
        self._column_names = get_column_names(node, fitted_table)
        self._table = fitted_table[self._column_names].reset_index(drop=True)
        self._epsilon = max(
            np.finfo(dtype).eps
            for dtype in (np.dtype(float), *self._table.dtypes)
            if isinstance(dtype, np.dtype) and dtype.kind == "f"
        )
        if fitted_value is None:
            fitted_value = self._evaluate_node(node, self._table)
        self._expected = to_array(fitted_value, len(self._table))
        self._root = self._freeze_node(node)

    def evaluate(self, table: pd.DataFrame) -> Array:
        """Return the values for the rows of ``table``, which is labelled as the user's rows are.

        The new rows are evaluated after the fitted ones, whose values must stay as fitted.
        """
        fitted_count = len(self._table)
        combined = _append_rows(self._table, table)
        try:
            values = to_array(self._evaluate_node(self._root, combined), len(combined))
        except _UnfittedInputError as error:
            label = table.index[error.row_index - fitted_count]
            raise ValueError(
                f"The term {self._term_name!r} cannot be computed for new row {label}: "
                f"{error.node_name} depends on all the rows, so it is known only at fitted values "
                f"of {validate.listed(error.column_names)}. {_REMEDY}"
            ) from None
        if len(values) != len(combined) or not self._is_close(
            values[:fitted_count], self._expected
        ):
            raise ValueError(
                f"The term {self._term_name!r} does not reproduce its fitted values when it is "
                "evaluated together with the new rows. It depends on other rows, or on a variable "
                f"or function that has changed since the model was built. {_REMEDY}"
            )
        return values[fitted_count:]

    def _evaluate_node(self, node: Any, table: pd.DataFrame) -> Any:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                # A copy, because a user's function may modify its argument.
                return node.eval(table.copy(), self._environment)
        except _UnfittedInputError:
            raise
        except Exception as error:  # A user's function may raise any exception.
            raise ValueError(
                f"The term {self._term_name!r} cannot be computed for the new rows: "
                f"{type(error).__name__}: {str(error).rstrip('.')}."
            ) from error

    def _freeze_node(self, node: Any) -> Any:
        if not isinstance(node, LazyCall | LazyOperator):
            return node
        value = self._evaluate_node(node, self._table)
        if not _has_row_axis(value, len(self._table)):
            return LazyValue(value, str(node))
        # A shallow copy shares the state of a stateful transform.
        node = copy.copy(node)
        node.args = [self._freeze_node(argument) for argument in node.args]
        if isinstance(node, LazyCall):
            node.kwargs = {name: self._freeze_node(item) for name, item in node.kwargs.items()}
        expected = to_array(value, len(self._table))
        row_count = len(self._table)
        permutations = [np.random.default_rng(0).permutation(row_count), np.arange(row_count)[::-1]]
        if not all(self._reproduces_rows(node, expected, rows) for rows in permutations):
            raise ValueError(
                f"The term {self._term_name!r} cannot be computed for new rows: {node} depends on "
                f"the order of the rows, or is random. {_REMEDY}"
            )
        if all(self._reproduces_rows(node, expected, rows) for rows in self._iterate_subsets()):
            return node
        column_names = get_column_names(node, self._table)
        return self._find_affine_map(node, expected) or _LookupNode(
            str(node), self._table[column_names], value
        )

    def _iterate_subsets(self) -> Iterator[Array]:
        """Yield row indices that change any statistic of a column: its mean, extremes or levels."""
        row_count = len(self._table)
        shuffled = np.random.default_rng(1).permutation(row_count)
        half_count = max(row_count // 2, 1)
        yield shuffled[:half_count]
        yield np.append(shuffled, shuffled[:half_count])
        yield from shuffled[:_SINGLE_ROW_PROBE_COUNT, None]
        for _, column in self._table.items():
            codes = pd.factorize(column, sort=True)[0]
            order = np.argsort(codes, kind="stable")
            yield from (order[:half_count], order[-half_count:])
            if codes.max() > 0:
                yield from (np.flatnonzero(codes > 0), np.flatnonzero(codes < codes.max()))

    def _reproduces_rows(self, node: Any, expected: Array, rows: Array) -> bool:
        try:
            value = self._evaluate_node(node, self._table.iloc[rows].reset_index(drop=True))
        except ValueError:
            # A function may reject a subset, as binary(k, "a") rejects one without "a".
            return True
        return self._is_close(to_array(value, len(rows)), expected[rows])

    def _find_affine_map(self, node: Any, expected: Array) -> "_AffineNode | None":
        """Return the fitted map of a function that only shifts and scales one argument."""
        arguments = [*node.args, *getattr(node, "kwargs", {}).values()]
        inputs = [item for item in arguments if get_column_names(item, self._table)]
        if len(inputs) != 1 or expected.ndim != 1 or expected.dtype.kind != "f":
            return None
        x = to_array(self._evaluate_node(inputs[0], self._table), len(self._table))
        if x.ndim != 1 or x.dtype.kind not in "iuf" or len(np.unique(x)) < _MIN_AFFINE_POINTS:
            return None
        # The rank of evenly spaced values is affine in them too, so other values are tried.
        uneven_x = x + np.ptp(x.astype(float)) * np.random.default_rng(2).random(len(x))
        probe = copy.copy(node)
        replacement = LazyValue(pd.Series(uneven_x), str(inputs[0]))
        probe.args = [replacement if item is inputs[0] else item for item in node.args]
        if isinstance(node, LazyCall):
            probe.kwargs = {
                name: replacement if item is inputs[0] else item
                for name, item in node.kwargs.items()
            }
        try:
            uneven_y = to_array(self._evaluate_node(probe, self._table), len(x))
        except ValueError:
            return None
        if uneven_y.shape != x.shape or self._fit_affine_map(probe, uneven_x, uneven_y) is None:
            return None
        return self._fit_affine_map(inputs[0], x, expected)

    @np.errstate(all="ignore")
    def _fit_affine_map(self, argument: Any, x: Array, y: Array) -> "_AffineNode | None":
        x = x.astype(float)
        low = x.argmin()
        slope = (float(y[x.argmax()]) - float(y[low])) / np.ptp(x)
        if not self._is_close(y[low] + slope * (x - x[low]), y):
            return None
        return _AffineNode((argument,), float(x[low]), float(y[low]), float(slope))

    def _is_close(self, actual: Array, expected: Array) -> bool:
        if actual.shape != expected.shape:
            return False
        if actual.dtype.kind not in "biuf" or expected.dtype.kind not in "biuf":
            return bool((actual.astype(object) == expected.astype(object)).all())
        finite = expected[np.isfinite(expected)].astype(float)
        tolerance = 0.0
        if finite.size:
            rounding = _ROUNDING_ULPS * self._epsilon * abs(finite).max()
            tolerance = _RANGE_TOLERANCE * np.ptp(finite) + rounding
        return np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


@dataclass(frozen=True)
class _AffineNode:
    """The line through (``x_origin``, ``y_origin``), as a function of its one argument."""

    args: tuple[Any]
    x_origin: float
    y_origin: float
    slope: float

    def eval(self, table: pd.DataFrame, environment: Any) -> pd.Series:
        x = np.asarray(self.args[0].eval(table, environment), float)
        return pd.Series(self.y_origin + self.slope * (x - self.x_origin))


class _LookupNode:
    """The fitted value of a function of whole columns, for rows that repeat a fitted row."""

    def __init__(self, name: str, inputs: pd.DataFrame, value: Any) -> None:
        self._name = name
        self._value = value
        self.args = [LazyVariable(column_name) for column_name in inputs]
        keys = pd.MultiIndex.from_frame(inputs.astype(object))
        self._rows = np.flatnonzero(~keys.duplicated())
        self._keys = keys[self._rows]

    def __str__(self) -> str:
        return self._name

    def eval(self, table: pd.DataFrame, environment: Any) -> Any:
        names = list(self._keys.names)
        indices = self._keys.get_indexer(pd.MultiIndex.from_frame(table[names].astype(object)))
        if (indices < 0).any():
            raise _UnfittedInputError(self._name, names, int(indices.argmin()))
        rows = self._rows[indices]
        if isinstance(self._value, pd.Series | pd.DataFrame):
            return self._value.iloc[rows].reset_index(drop=True)
        return to_array(self._value, len(rows))[rows]


class _UnfittedInputError(Exception):
    def __init__(self, node_name: str, column_names: Sequence[str], row_index: int) -> None:
        self.node_name = node_name
        self.column_names = column_names
        self.row_index = row_index


def get_column_names(node: Any, table: pd.DataFrame) -> list[str]:
    """Return the columns of ``table`` that an expression reads."""
    if isinstance(node, LazyVariable):
        return [node.name] if node.name in table else []
    children = [*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()]
    return list(dict.fromkeys(name for item in children for name in get_column_names(item, table)))


def to_array(value: Any, row_count: int) -> Array:
    """Convert any value that ``formulae`` accepts from a call to an array with a row axis."""
    if isinstance(value, CategoricalBox):
        value = value.data
    elif isinstance(value, Proportion):
        value = value.eval()
    elif isinstance(value, Offset):
        value = value.x
    array = np.asarray(value)
    return array if array.ndim else np.full(row_count, array)


def _has_row_axis(value: Any, row_count: int) -> bool:
    if isinstance(value, CategoricalBox | Proportion | Offset):
        return True
    return (isinstance(value, list) and len(value) == row_count) or (
        getattr(value, "shape", ())[:1] == (row_count,)
    )


def _append_rows(fitted_table: pd.DataFrame, new_table: pd.DataFrame) -> pd.DataFrame:
    """Concatenate the rows, keeping each column as near to its fitted dtype as its values allow."""
    columns = {}
    for name, fitted in fitted_table.items():
        new = new_table[name]
        if isinstance(fitted.dtype, pd.CategoricalDtype):
            new = new.astype(object)
            fitted = fitted.cat.add_categories(new[~new.isin(fitted.cat.categories)].unique())
            new = new.astype(fitted.dtype)
        elif fitted.dtype.kind == "M":
            new = pd.to_datetime(new)
        elif "b" in (fitted.dtype.kind, new.dtype.kind) and new.dtype.kind in "biuf":
            dtype = fitted.dtype if new.isin([0, 1]).all() else float
            fitted = fitted.astype(dtype)
            new = new.astype(dtype)
        columns[name] = pd.concat([fitted, new], ignore_index=True)
    return pd.DataFrame(columns, pd.RangeIndex(len(fitted_table) + len(new_table)))
