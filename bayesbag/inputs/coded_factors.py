"""One factor's columns: numbers as they are, and categories by their contrasts."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import encode_contrasts
from formulaic.utils.cast import as_columns

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.inputs.expressions import Expression
from bayesbag.inputs.operations import Categories, is_number


def coded(factor: Expression, values: Any, rows: int) -> "Basis | Levels":
    """Learn a factor's coding from its values, without building a column."""
    if isinstance(values, dict) or (not isinstance(values, Categories) and is_number(values)):
        metadata = getattr(values, "__formulaic_metadata__", None)
        fields = list(as_columns(values)) if _has_several(values) else []
        if not isinstance(values, dict) and np.shape(values)[:1] not in ((), (rows,)):
            raise _not_one_a_row(factor)
        return Basis(fields, bool(metadata and metadata.spans_intercept))
    return Levels(factor, values, rows)


class Basis:
    """One column of numbers, or the several that a polynomial or a spline gives."""

    def __init__(self, fields: Sequence[Any], spans_intercept: bool = False) -> None:
        """Only ``bs(include_intercept=True)`` spans it, and is reduced by its first column."""
        self._fields, self.width, self.spans_intercept = fields, len(fields) or 1, spans_intercept

    def names(self, name: str, reduced: bool) -> list[str]:
        return [f"{name}[{field}]" for field in self._fields[reduced:]] if self._fields else [name]

    def read(self, values: Any, labels: pd.Index) -> Array:
        columns = as_columns(values).values() if self._fields else [values]
        return np.column_stack(
            [np.broadcast_to(np.asarray(c, float), len(labels)) for c in columns]
        )

    def columns(self, numbers: Array, reduced: bool) -> Array:
        return numbers[:, int(reduced) :]


class Levels:
    """A categorical factor."""

    def __init__(self, factor: Expression, values: Any, rows: int) -> None:
        self._factor = factor
        given = values if isinstance(values, Categories) else Categories(values)
        column = self._column(values, rows)
        seen = pd.Categorical(column).remove_unused_categories().categories
        self._levels = list(seen if given.levels is None else given.levels)
        known = set(self._levels if given.takes_new_levels else seen)
        self._codes = {level: code for code, level in enumerate(self._levels) if level in known}
        if factor.is_column and column.dtype.kind == "M" and column.equals(column.dt.normalize()):
            self._levels = [level.date() for level in self._levels]
        self._contrasts, self._matrices = given.contrasts, dict[bool, pd.DataFrame]()
        self.width, self.spans_intercept = len(self._levels), given.spans_intercept

    def _column(self, values: Any, rows: int) -> pd.Series:
        values = values.values if isinstance(values, Categories) else values
        if np.shape(values) != (rows,):
            raise _not_one_a_row(self._factor)
        return pd.Series(values)

    def _matrix(self, reduced: bool) -> Any:
        """The contrasts, with a row for each level."""
        if reduced not in self._matrices:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", "You are attempting to generate contrasts")
                    self._matrices[reduced] = encode_contrasts(
                        pd.Series(self._levels, dtype=object),
                        self._contrasts,
                        levels=self._levels,
                        reduced_rank=reduced,
                        output="pandas",
                    )
            except (TypeError, ValueError, IndexError, Warning) as error:
                raise ValueError(f"Cannot code {self._factor.name!r}: {error}") from error
        return self._matrices[reduced]

    def names(self, name: str, reduced: bool) -> list[str]:
        matrix = self._matrix(reduced)
        template = matrix.__formulaic_metadata__.get_format()
        return [template.format(name=name, field=field) for field in matrix.columns]

    def read(self, values: Any, labels: pd.Index) -> Array:
        """Each row's level. Levels match by value, so 6.0 is the level 6."""
        places, distinct = self._column(values, len(labels)).factorize(use_na_sentinel=False)
        for place, level in enumerate(distinct):
            if level not in self._codes:
                row = labels[int((places == place).argmax())]
                raise unknown_level(self._factor, level, row, list(self._codes))
        return np.array([self._codes[level] for level in distinct], int)[places]

    def columns(self, codes: Array, reduced: bool) -> Array:
        return self._matrix(reduced).to_numpy(float)[codes]


def unknown_level(factor: Expression, level: Any, row: Any, known: list[Any]) -> ValueError:
    source = "" if factor.is_column else f" (from the column {validate.listed(factor.reads)})"
    shown = repr(level) if isinstance(level, str) else level
    return ValueError(
        f"Unknown level of {factor.name!r}{source}: {shown} in row {row}. The fitted rows have "
        f"{validate.listed(known)}. Use one of those, or leave the row out."
    )


def _not_one_a_row(factor: Expression) -> ValueError:
    return ValueError(f"{factor.name!r} must give one value for each row. Compute it as a column.")


def _has_several(values: Any) -> bool:
    return isinstance(values, dict) or np.ndim(values) == 2
