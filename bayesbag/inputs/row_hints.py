"""The columns that a model's rows come with, and the groupings that they suggest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array, digest
from bayesbag.resampling.units import PerRow, Rows

_MAX_COLUMNS = 200
_MAX_GROUPS_PER_ROW = 0.75
_MAX_BINARY_RUNS = 4
"""A variable with two values is a grouping only if the rows are stored by it, in so few runs."""


@dataclass(frozen=True)
class Described:
    """In place of ``labels``: those, and the table that a model was made from, in its order."""

    labels: PerRow | None
    table: pd.DataFrame

    def added_to(self, rows: Rows) -> Rows:
        if rows.kinds is not None or len(self.table) != len(rows.labels):
            return rows
        return replace(rows, columns={**dict(self.table.items()), **rows.columns})


def iterate_columns(rows: Rows) -> Iterator[tuple[str, pd.Index]]:
    """Yield the name and the values of each column that has one value for each of ``rows``."""
    for name, values in islice(rows.columns.items(), _MAX_COLUMNS):
        column: Any = values
        if np.ndim(column) == 1 and np.asarray(column[:0]).dtype != np.float16:
            column = pd.Index(column)
            if rows.kept is not None and len(column) == len(rows.kept):
                column = column[rows.kept]
            if len(column) == len(rows.labels):
                yield str(name), column


def list_levels(labels: pd.Index) -> list[pd.Index]:
    return [labels.get_level_values(level) for level in range(labels.nlevels)]


@dataclass(frozen=True)
class Grouping:
    """A variable whose values may identify clusters of rows."""

    description: str
    """A column's quoted name, or words that tell a user which variable it is."""
    codes: Array
    """Each row's group, from 0. A row with a missing value has a group of its own."""
    group_count: int
    """Without those of missing values."""
    missing_count: int
    numbers: Array | None
    """Each row's value, if the variable is numeric, and so may be a predictor instead."""
    indexes_parameter: bool = False
    """Whether the model looks up a value of some parameter by these groups."""

    @property
    def option(self) -> str:
        """The words that tell a user how to resample these groups."""
        return f"groups={self.description}" if self.description[0] in "'\"" else "it as groups="

    def take_rows(self, indices: Array) -> Self:
        """Return the grouping of the rows at ``indices``, which include some of every group."""
        numbers = None if self.numbers is None else self.numbers[indices]
        return replace(self, codes=self.codes[indices], numbers=numbers)


def list_groupings(rows: Rows) -> list[Grouping]:
    """Return the columns, index levels and lookup arrays that hold text or whole numbers."""
    variables = [(repr(name), column) for name, column in iterate_columns(rows)]
    variables += [
        (f"the index's {level.name!r}" if level.name else "the rows' labels", level)
        for level in list_levels(rows.labels)
        if not isinstance(level, pd.RangeIndex)
    ]
    variables += [(description, pd.Index(index)) for description, index in rows.lookups.items()]
    groupings: dict[str, Grouping] = {}
    for description, values in variables:
        if (grouping := _read_grouping(description, values)) is not None:
            # Variables that make the same groups count once, under the first one's name.
            key = digest(pd.factorize(grouping.codes)[0])
            first = groupings.setdefault(key, grouping)
            if description in rows.lookups:
                groupings[key] = replace(first, indexes_parameter=True)
    return list(groupings.values())


def _read_grouping(description: str, values: pd.Index) -> Grouping | None:
    is_missing = values.isna()
    if values[~is_missing].inferred_type.startswith(("mixed", "unknown", "empty")):
        return None
    numbers = None
    if values.dtype.kind in "iuf":
        numbers = values.to_numpy(float, na_value=np.nan).copy()
        if (numbers[~is_missing] % 1 != 0).any() or is_missing.all():
            return None
        numbers[is_missing] = numbers[~is_missing].mean()
    codes, distinct = values.factorize(sort=numbers is not None)
    if not 2 <= len(distinct) <= _MAX_GROUPS_PER_ROW * (~is_missing).sum():
        return None
    run_count = 1 + np.count_nonzero(np.diff(codes[~is_missing]))
    if len(distinct) == 2 and run_count > _MAX_BINARY_RUNS:
        return None
    codes = np.where(is_missing, len(distinct) - 1 + np.cumsum(is_missing), codes)
    return Grouping(description, codes, len(distinct), int(is_missing.sum()), numbers)
