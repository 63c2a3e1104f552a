"""Find which of a model's rows the entries of a constant array belong to, from its values."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array, is_monotonic

_MAX_CORRELATED_ROWS = 2000
_CORRELATION_ERRORS = 5
"""Standard errors of a rank correlation, beyond which two columns are of the same rows."""
_MAX_CORRELATION_THRESHOLD = 0.95


def list_columns(arrays: Iterable[Array], length: int) -> list[Array]:
    """Return the non-constant columns of ``arrays`` along their first axis of size ``length``."""
    columns = []
    for array in map(np.asarray, arrays):
        if length in array.shape and array.dtype.kind in "biuf":
            table = np.moveaxis(array, array.shape.index(length), 0).reshape(length, -1)
            columns += [column for column in table.T.astype(float) if (column != column[0]).any()]
    return columns


def is_evenly_spaced(column: Array) -> bool:
    return bool(np.allclose(np.diff(column), column[1] - column[0], rtol=1e-4, atol=0))


def are_same_rows(columns: Sequence[Array], data_columns: Sequence[Array]) -> bool:
    """Return whether some of ``columns`` is a data column, or is clearly associated with one.

    A sorted column may be a grid. It must be a data column rescaled, or equal to one if it is
    evenly spaced.
    """
    if not columns or not data_columns:
        return False
    sample = np.random.default_rng(0).permutation(len(columns[0]))[:_MAX_CORRELATED_ROWS]
    data = pd.DataFrame(np.column_stack([column[sample] for column in data_columns]))
    data_ranks = data.rank()
    threshold = min(_CORRELATION_ERRORS / np.sqrt(len(sample)), _MAX_CORRELATION_THRESHOLD)
    for column in columns:
        values = pd.Series(column[sample])
        if np.isclose(data, column[sample, None], rtol=1e-6, atol=0).all(0).any():
            return True
        if is_evenly_spaced(column):
            continue
        with np.errstate(all="ignore"):
            if is_monotonic(column):
                is_related = data.corrwith(values).abs() > 1 - 1e-9
            else:
                is_related = data_ranks.corrwith(values.rank()).abs() > threshold
        if is_related.any():
            return True
    return False


def find_selected_rows(columns: Sequence[Array], data_columns: Sequence[Array]) -> Array | None:
    """Return the indices of the rows from which ``columns`` were taken, or None if there are none.

    They are those of one level of a data column, or else those with the same values.
    """
    if not columns:
        return None
    for factor in data_columns:
        levels, row_counts = np.unique(factor, return_counts=True)
        for level in levels[row_counts == len(columns[0])]:
            mask = factor == level
            if any(np.allclose(data[mask], own) for data in data_columns for own in columns):
                return np.flatnonzero(mask)
    for column in sorted(columns, key=lambda column: -len(np.unique(column))):
        if not _may_be_grid(column):
            for data in data_columns:
                if (indices := _match_values(column, data)) is not None:
                    return indices
    return None


def _may_be_grid(column: Array) -> bool:
    """Return whether ``column`` could have values of the data by chance, or by a user's choice."""
    is_round = bool((column % 1 == 0).all() and (np.diff(column) > 0).all())
    return len(np.unique(column)) < 3 or is_round or is_evenly_spaced(column)


def _match_values(column: Array, data: Array) -> Array | None:
    """Match the k-th occurrence of each value in ``column`` to its k-th occurrence in ``data``."""
    if not (data == column[0]).any():
        return None

    def number_occurrences(values: Array) -> pd.MultiIndex:
        occurrences = pd.Series(values).groupby(values, dropna=False).cumcount()
        return pd.MultiIndex.from_arrays([values, occurrences])

    indices = number_occurrences(data).get_indexer(number_occurrences(column))
    return indices if (indices >= 0).all() else None
