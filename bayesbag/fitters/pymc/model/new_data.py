"""Read the user's new values of a PyMC model's data, matching whatever has labels by label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph.traversal import graph_inputs

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.generative import Generative
from bayesbag.fitters.pymc.model.symbolic import Symbol
from bayesbag.inputs.regression_rows import new_table


class NewData(NamedTuple):
    values: dict[Symbol, Array]
    """By the model's inputs."""
    row_labels: pd.Index | None


def read_new_data(model: Generative, new: object, row_axes: Mapping[Symbol, int]) -> NewData:
    """Return the arrays in ``new``, in the order of the model's axes and coords.

    Args:
        model: The fitted model.
        new: A dict of arrays or a table, by the names of the model's data or observed variables.
        row_axes: For the data that have a value for each row, the axis of the rows.
    """
    leaves = {leaf.name: leaf for leaf in model.data if leaf.name}
    for name, value in model.observed.items():
        sources = [leaf for leaf in graph_inputs([value]) if leaf in model.data]
        if len(sources) == 1:
            leaves.setdefault(name, sources[0])
    row_labels = None
    if isinstance(new, Mapping):
        for name in new:
            validate.one_of("name of data", name, leaves)
        inputs = dict(new)
    else:
        table = new_table(new)
        row_labels = table.index
        inputs = {name: table[name] for name in leaves if name in table}
        if others := [name for name in inputs if leaves[name] not in row_axes]:
            raise ValueError(
                f"In the model, {validate.listed(others)} has no value for each row, so it cannot "
                "be a column of a table. Drop that column, or give the new data as a dict."
            )
    arrays = {}
    for name, values in inputs.items():
        leaf = leaves[name]
        array, labels = _split_labels(name, values, model.dims.get(leaf.name, ()))
        _check_ndim(name, array, model.data[leaf], row_axes.get(leaf))
        for axis, index in enumerate(labels):
            if index is None:
                continue
            if axis != row_axes.get(leaf):
                array = _align_with_coords(name, array, axis, index, model.get_coords(leaf, axis))
            elif row_labels is None:
                row_labels = index
            elif len(index) == len(row_labels) and not index.equals(row_labels):
                order = _match_labels(name, index, row_labels, "the other new data")
                array = array.take(order, axis)
        _check_shape(name, array, model.data[leaf], row_axes.get(leaf))
        arrays[leaf] = array
    return NewData(arrays, row_labels)


def _split_labels(
    name: str, values: Any, dims: tuple[str | None, ...]
) -> tuple[Array, list[pd.Index | None]]:
    """Return ``values`` as numbers, and the labels of each axis of a table or a ``DataArray``."""
    labels: list[pd.Index | None] = []
    if hasattr(values, "dims") and hasattr(values, "indexes"):
        if set(values.dims) == set(dims):
            values = values.transpose(*dims)
        elif len(dims) > 1:
            raise ValueError(f"The new {name!r} needs the dims {dims}; got {values.dims}.")
        labels = [values.indexes.get(dim) for dim in values.dims]
    elif isinstance(values, pd.Series | pd.DataFrame):
        labels = list(values.axes)
    elif hasattr(values, "columns"):
        values = new_table(values)
        labels = [None, values.columns]
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(object), np.nan)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name!r} must be numbers, as in the model: {error}.") from error
    return array, labels


def _align_with_coords(
    name: str, array: Array, axis: int, labels: pd.Index, coords: pd.Index | None
) -> Array:
    """Put an axis in the order of the model's ``coords``. Other labels are new groups, and last."""
    is_default = labels.equals(pd.RangeIndex(len(labels)))
    if coords is None:
        if axis and len(labels) > 1 and not is_default:
            raise ValueError(
                f"The new {name!r} has the columns {validate.listed(labels)}, but the model has no "
                "names to match them with, since pm.Data drops those of a table. Give the columns "
                "in the fitted order as an array (.to_numpy()), or give pm.Data dims with coords."
            )
        return array
    if is_default and not coords.isin(labels).all():
        return array
    order = _match_labels(name, labels, coords, "the model's coords")
    return array.take(np.append(order, np.setdiff1d(np.arange(len(labels)), order)), axis)


def _match_labels(name: str, labels: pd.Index, expected: pd.Index, source: str) -> Array:
    """Return the index in ``labels`` of each of ``expected``, which ``source`` has."""
    if labels.equals(expected):
        return np.arange(len(labels))
    if labels.is_unique and expected.is_unique:
        order = labels.get_indexer(expected)
        if order.min() >= 0:
            return order
    raise ValueError(
        f"The new {name!r} has the labels {validate.listed(labels)}, which do not match "
        f"{validate.listed(expected)} of {source} one to one. Give it those labels, or give an "
        "array (.to_numpy()) to match by position."
    )


def _check_ndim(name: str, array: Array, fitted: Array, row_axis: int | None) -> None:
    if array.ndim != fitted.ndim or not array.size:
        raise _make_shape_error(name, array, fitted, row_axis)


def _check_shape(name: str, array: Array, fitted: Array, row_axis: int | None) -> None:
    """The rows may be any number. Data about groups may have more entries on their first axis."""
    fixed_axes = [axis for axis in range(fitted.ndim) if axis != (row_axis or 0)]
    if any(array.shape[axis] != fitted.shape[axis] for axis in fixed_axes):
        raise _make_shape_error(name, array, fitted, row_axis)


def _make_shape_error(name: str, array: Array, fitted: Array, row_axis: int | None) -> ValueError:
    sizes = ["rows" if axis == row_axis else str(size) for axis, size in enumerate(fitted.shape)]
    return ValueError(f"The new {name!r} needs shape ({', '.join(sizes)}); got {array.shape}.")
