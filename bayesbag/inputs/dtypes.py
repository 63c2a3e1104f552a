"""A column of any dtype as one of a few plain ones: numbers, booleans, text, categories, dates."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype


def is_plain(dtype: object) -> bool:
    """Whether the dtype alone shows that a column needs no change."""
    return isinstance(dtype, np.dtype) and (dtype.kind in "biumM" or dtype == np.float64)


def plain_column(column: pd.Series) -> pd.Series:
    """Integers and booleans with missing values stay nullable, since floats would merge codes."""
    dtype = column.dtype
    if is_plain(dtype) or isinstance(dtype, pd.DatetimeTZDtype):
        return column
    if isinstance(dtype, pd.SparseDtype):
        return plain_column(column.sparse.to_dense())
    if isinstance(dtype, pd.CategoricalDtype):
        if isinstance(dtype.categories, pd.IntervalIndex):
            return column
        # Categories such as 1 and "1" become one.
        codes, categories = plain_column(pd.Series(dtype.categories)).factorize()
        codes = np.append(codes, -1)[column.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, categories, dtype.ordered), column.index)
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return column.astype("category")
    if dtype.kind == "f":
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    if dtype.kind in "biu":
        filled, nullable = {"b": (bool, "boolean"), "i": (np.int64, "Int64")}.get(
            dtype.kind, (np.uint64, "UInt64")
        )
        if not column.hasnans:
            return column.astype(filled)
        # astype would take Arrow's integers through floats.
        values = pd.Series(column.to_numpy(filled, na_value=filled(0)), column.index, nullable)
        return values.mask(column.isna().to_numpy())
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(column).set_axis(column.index)
    return _from_objects(column)


def decoded(column: pd.Series, keep_order: bool) -> pd.Series:
    """An Arrow dictionary as categories.

    Its entries are in the order in which they were met, unless ``keep_order`` says that a user
    chose it.
    """
    import pyarrow as pa

    array = pa.chunked_array(column.array.__arrow_array__()).unify_dictionaries().combine_chunks()
    entries = plain_column(pd.Series(pd.arrays.ArrowExtensionArray(array.dictionary)))
    entry_codes, categories = entries.factorize(sort=not keep_order)
    places = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    codes = np.append(entry_codes, -1)[places]
    return pd.Series(pd.Categorical.from_codes(codes, categories, array.type.ordered), column.index)


def _from_arrow(column: pd.Series) -> pd.Series:
    import pyarrow as pa

    array = column.array.__arrow_array__()
    if pa.types.is_dictionary(array.type):
        return decoded(column, array.type.ordered)
    return plain_column(array.to_pandas())


def _from_objects(column: pd.Series) -> pd.Series:
    absent = column.isna().to_numpy()
    cells = column.to_numpy(object, copy=True)
    cells[absent] = None
    present = cells[~absent]
    kind = infer_dtype(present)
    if kind == "boolean":
        return plain_column(pd.Series(cells, column.index, "boolean"))
    if kind in ("date", "datetime", "datetime64"):
        zoned = any(getattr(cell, "tzinfo", None) for cell in present)
        # Nanoseconds, the default of pandas 2, do not reach the year 9999.
        dates = pd.to_datetime(cells, utc=True) if zoned else cells.astype("datetime64[us]")
        return pd.Series(dates, column.index)
    if kind in ("timedelta", "timedelta64"):
        return pd.Series(pd.to_timedelta(cells), column.index)
    if kind == "period":
        starts = [None if cell is None else cell.start_time for cell in cells]
        return pd.Series(pd.to_datetime(starts), column.index)
    if kind != "string" and all(isinstance(cell, Real | Decimal | np.bool_) for cell in present):
        return _from_numbers(cells, present).set_axis(column.index)
    if kind != "string":
        # Cells of mixed or nested types cannot be sorted as levels, or saved.
        cells[~absent] = [str(cell) for cell in present]
    cells[absent] = np.nan
    return pd.Series(cells, column.index)


def _from_numbers(cells: Iterable[Any], present: Iterable[Any]) -> pd.Series:
    whole = [int(cell) for cell in present if _is_integer(cell)]
    if whole and all(map(_is_integer, present)):
        for dtype, limits in (("Int64", np.iinfo(np.int64)), ("UInt64", np.iinfo(np.uint64))):
            if limits.min <= min(whole) and max(whole) <= limits.max:
                exact = [None if cell is None else int(cell) for cell in cells]
                return plain_column(pd.Series(exact, dtype=dtype))
        if len(set(map(float, whole))) < len(set(whole)):
            return pd.Series(pd.Categorical([None if c is None else str(c) for c in cells]))
    return pd.Series([np.nan if cell is None else float(cell) for cell in cells], dtype=float)


def _is_integer(cell: object) -> bool:
    if isinstance(cell, Decimal):
        return cell.is_finite() and int(cell.as_tuple().exponent) >= 0
    return isinstance(cell, Integral | np.bool_)
