"""Some rows as a regression takes them, and the checks that any model's new rows must pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.inputs.tables import numbers, with_text_names
from bayesbag.resampling.units import Rows


class RegressionRows(NamedTuple):
    rows: Rows
    family: str
    response: str
    x: Array
    offset: Array
    y: Array | None
    trials: Array | None
    """None for new rows of a binomial response that do not give theirs."""
    compute_scale: Callable[[], ResponseScale] | None = None
    """Where a formula may transform the response."""


def new_table(data: object) -> pd.DataFrame:
    """The user's new rows, as a pandas copy."""
    table = with_text_names(data)
    if not len(table):
        raise ValueError("The new data have no rows. Give at least one.")
    return table


def new_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """These columns of new rows, which must all be there and complete."""
    if absent := [name for name in names if name not in table]:
        raise ValueError(
            f"The new data lack the column {validate.listed(absent)}, which the model reads. They "
            f"have {validate.listed(table.columns) or 'none'}."
        )
    for name in names:
        refuse_missing(name, table[name].isna().to_numpy(), table.index)
    return table[list(names)]


def new_values(new: object, names: Sequence[str], **defaults: float) -> pd.DataFrame:
    """For a model with no formula: a table of these columns, or the values of the first alone."""
    if isinstance(new, pd.Series):
        new = new.to_frame(names[0])
    elif isinstance(new, list | tuple | np.ndarray | pd.Categorical):
        new = {names[0]: new}
    table = new_table(new)
    absent = {name: value for name, value in defaults.items() if name not in table}
    return new_columns(table.assign(**absent), names)


def rows_by_column(new: object, names: Sequence[str], scored: bool) -> RegressionRows:
    """For a regression with no formula, whose columns have these names."""
    y = None
    if isinstance(new, tuple) and len(new) == 2 and np.ndim(new[1]) == 1:
        new, y = new
    if isinstance(new, list | np.ndarray | pd.Series):
        if (np.shape(new)[1:] or (1,)) != (len(names),):
            raise ValueError(f"The new rows need shape (rows, {len(names)}); got {np.shape(new)}.")
        new = pd.DataFrame(new).set_axis(list(names), axis=1)
    table = new_table(new)
    x = numbers("The new rows", new_columns(table, names))
    if y is not None and np.shape(y) != (len(x),):
        raise ValueError(f"y needs a value for each of the {len(x):,} new rows; got {np.shape(y)}.")
    if scored:
        given = table if y is None else pd.DataFrame({"y": np.asarray(y)}, table.index)
        y = numbers("y", new_columns(given, ["y"])["y"])
    zeros = np.zeros(len(x))
    return RegressionRows(rows_in(table), "gaussian", "y", x, zeros, y if scored else None, zeros)


def refuse_missing(name: str, missing: Array, labels: pd.Index | None = None) -> None:
    """``missing`` marks the values, with rows as the first axis."""
    if missing.any():
        row = int(np.argwhere(np.atleast_1d(missing))[0, 0])
        raise ValueError(
            f"The new data have missing values (NaN) in {name!r}: {missing.sum():,}, the first in "
            f"row {row if labels is None else labels[row]}. Fill them in, or leave those rows out."
        )


def rows_in(table: pd.DataFrame) -> Rows:
    return Rows(table.index, dict(table.items()))
