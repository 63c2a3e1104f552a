"""Refuse columns that would be fitted as something they are not: IDs, dates, mistyped numbers."""

import re

import numpy as np
import pandas as pd

from bayesbag.inputs.sizes import MOST_COLUMNS
from bayesbag.inputs.tables import stray_cell

_MOST_LEVELS_PER_ROW = 0.5
"""Text with more levels has under two rows for each, so it names rows and does not group them."""
_FEW_LEVELS = 4
"""So few levels are a factor however short the table is."""
_SHORTEST_ROW_NUMBERS = 10
"""A shorter column that counts up could well be a dose or a time."""


def refuse_false_numbers(name: str, column: pd.Series, labels: pd.Index) -> None:
    if column.dtype.kind == "O" and (stray := stray_cell(name, column.set_axis(labels))):
        raise ValueError(stray)


def refuse_false_factor(name: str, column: pd.Series, labels: pd.Index, subsets: bool) -> None:
    """Text and dates are factors, but not numbers with a stray cell, or a name for each row."""
    if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return
    refuse_false_numbers(name, column, labels)
    if (levels := column.nunique()) <= max(_MOST_LEVELS_PER_ROW * len(column), _FEW_LEVELS):
        return
    meaning = (
        "and dates or durations are fitted as a factor. For a trend, make it a number, such as of "
        "days. Otherwise leave it out"
        if column.dtype.kind in "mM"
        else "so it looks like an ID, a name or a date. Leave it out"
    )
    too_wide = subsets and levels - 1 > MOST_COLUMNS
    limit = f" As a factor it would pass select's limit of {MOST_COLUMNS:,} columns."
    raise ValueError(
        f"The column {name!r} has {levels:,} different values in {len(column):,} rows, "
        f"{meaning}: 'y ~ . - `{name}`'.{limit if too_wide else ''}"
    )


def refuse_row_numbers(name: str, column: pd.Series) -> None:
    """A column that ``.`` swept in may number the rows, or be named like an ID and never repeat."""
    if column.dtype.kind not in "iuf":
        return
    values = column.to_numpy()
    counts_up = (
        len(values) >= _SHORTEST_ROW_NUMBERS
        and values[0] in (0, 1)
        and (values == values[0] + np.arange(len(values))).all()
    )
    named_id = re.search(r"(^|[\W_])(id|ID|Id)$|[a-z]I[Dd]$", name)
    if counts_up or (named_id and column.is_unique and (values == values.round()).all()):
        raise ValueError(
            f"The column {name!r} looks like an ID or a row number. Leave it out, with "
            f"'y ~ . - `{name}`', or name it in the formula if it is a predictor."
        )
