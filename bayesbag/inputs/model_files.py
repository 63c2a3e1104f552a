"""Run the user's model file on a table, and find which of its rows the model holds."""

import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array
from bayesbag.inputs.tables import stray_cell

_LEAST_TURNS = 2
"""Up and down, in a column whose order a model's values could not share by being sorted."""


def model_function(
    path: Path, function: str, optional: bool = False
) -> Callable[[pd.DataFrame], object]:
    """The file's ``function``, with errors that name the line. It may be absent if ``optional``."""
    sys.path.insert(0, str(path.resolve().parent))
    names: dict[str, object] = {}

    def call(data: pd.DataFrame) -> object:
        strays = [
            found for name, column in data.items() if (found := stray_cell(str(name), column))
        ]
        first = not names
        try:
            names.update(runpy.run_path(str(path)) if first else {})
            build = names.get(function)
            built = build(data.copy()) if callable(build) else data if optional else None
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            where = f"{path}, line {lines[-1]}" if lines else path
            raise ValueError(
                f"{where}: {type(error).__name__}: {error}. {' '.join(strays[:1])}"
            ) from error
        if built is None:
            raise ValueError(f"{path} must define {function}(data), which returns the {function}.")
        for stray in strays if first else ():
            print(f"Warning: {stray}", file=sys.stderr)
        return built

    return call


def rows_held(
    table: pd.DataFrame, values: Array, labels: pd.Index, rebuilt: Callable[[pd.DataFrame], Array]
) -> Array | None:
    """Each of a model's rows' place in the table, which it may have sorted or filtered.

    ``values`` (rows x columns) are what the model holds of each row, its responses first, and
    ``rebuilt`` gives those for another table. None if the places cannot be told.
    """
    numbers = table.select_dtypes(["number", "bool"]).astype(float)
    columns, every = [own.to_numpy() for _, own in numbers.items()], np.arange(len(table))
    whole = len(values) == len(table)
    response = values[:, 0] if values.shape[1] else np.zeros(len(values))
    if (
        whole
        and _turns(response) >= _LEAST_TURNS
        and any(_in_step(response, own) for own in columns)
    ):
        return every
    keyed = [_by_key(own, column) for own in values.T for column in columns]
    if found := [places for places in keyed if places is not None]:
        return found[0] if all(np.array_equal(found[0], other) for other in found) else None
    # An index that a Series has carried along.
    if not isinstance(labels, pd.RangeIndex) and labels.is_unique and labels.isin(every).all():
        places = labels.to_numpy(int)
        if any(_in_step(response, own[places]) for own in columns):
            return places
    if not (whole and values.size):
        return None
    order = np.random.default_rng(0).permutation(every)
    moved = rebuilt(table.iloc[order].reset_index(drop=True))[:, :1]
    follows = moved.shape == (len(order), 1) and np.allclose(
        moved[:, 0], response[order], equal_nan=True
    )
    return every if follows else None


def _turns(values: Array) -> int:
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return int((np.diff(steps[steps != 0]) != 0).sum())


def _in_step(first: Array, second: Array) -> bool:
    """Whether one rises with the other, as its log does."""
    one, other = (pd.Series(each).rank(method="dense") for each in (first, second))
    return bool(np.array_equal(one, other, equal_nan=True))


def _by_key(values: Array, column: Array) -> Array | None:
    """By a column of measurements that are all different. Whole numbers match by chance."""
    key = pd.Index(column)
    if values[0] not in key or not key.is_unique or (values == values.round()).all():
        return None
    places = key.get_indexer(pd.Index(values))
    return places if (places >= 0).all() else None
