"""Users' tables and arrays as numbers, with a clear refusal of what is missing or not numeric."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.inputs.column_types import both_readings, in_thousands
from bayesbag.inputs.dtypes import decoded, is_plain, plain_column
from bayesbag.resampling.units import Rows
from bayesbag.resampling.units_alignment import align_series, is_default_index

_DRESSED_NUMBER = (
    "[-+\u2212(]?[$€£]? ?"  # A sign and a currency.
    "[0-9.,' \u00a0\u202f]*[0-9](?:[eE][-+]?[0-9]+)?"  # Digits, with any marks between them.
    " ?(?:[-%€)]| [^ ]{1,3})?"  # A closing sign, or a short unit.
)
_MOSTLY_NUMBERS = 0.5
"""Text with a larger share of numbers was meant as numbers: a factor's levels seldom are."""
_HAS_ROW_NUMBERS = "bayesbag_has_row_numbers"
"""In a table's ``attrs``: it came without an index, so its own is no more than row numbers."""


def with_text_names(data: object) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a dict of columns, as a pandas copy with any index."""
    parts = data.values() if isinstance(data, Mapping) else [data]
    has_index = any(isinstance(part, pd.DataFrame | pd.Series) for part in parts)
    if isinstance(data, Mapping):
        data = pd.DataFrame({name: _column_of(values) for name, values in data.items()})
    table = (data if isinstance(data, pd.DataFrame) else _through_arrow(data)).copy()
    if not has_index and is_default_index(table.index):
        table.attrs[_HAS_ROW_NUMBERS] = True
    table.columns = [str(name) for name in table.columns]
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise ValueError(f"More than one column is named {validate.listed(repeated)}. Rename them.")
    return table


def with_plain_columns(table: pd.DataFrame) -> pd.DataFrame:
    if all(map(is_plain, table.dtypes)):
        return table
    columns = {name: plain_column(column) for name, column in table.reset_index(drop=True).items()}
    plain = pd.DataFrame(columns).set_axis(table.index)
    plain.attrs = table.attrs
    return plain


def with_plain_flags(table: pd.DataFrame) -> pd.DataFrame:
    """Booleans that have no missing value become NumPy's, as a model file expects."""
    flags = table.columns[(table.dtypes == "boolean") & table.notna().all()]
    return table.astype(dict.fromkeys(flags, bool))


def _column_of(values: Any) -> Any:
    if np.isscalar(values) or isinstance(values, pd.Series | np.ndarray | list):
        return values
    import narwhals.stable.v1 as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    return _through_arrow(series.to_frame()).iloc[:, 0] if isinstance(series, nw.Series) else values


def _through_arrow(data: Any) -> pd.DataFrame:
    """Arrow's types hold what pandas' defaults lose, such as large integers beside a null."""
    import narwhals.stable.v1 as nw
    import pyarrow as pa

    data = pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            "data must be a pandas or Polars DataFrame, an Arrow table or a dict of columns; got "
            f"{type(data).__name__}."
        )
    # Arrow has no integers this wide, so they travel as text.
    widest = [name for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")]
    arrow = (frame.with_columns(nw.col(widest).cast(nw.String)) if widest else frame).to_arrow()
    described = (arrow.schema.pandas_metadata or {}).get("columns", [])
    chosen = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    table = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    if isinstance(table.index.dtype, pd.ArrowDtype):
        table.index = pd.Index(plain_column(table.index.to_series()), name=table.index.name)
    for name in widest:
        cells = [None if cell is None else int(cell) for cell in arrow[name].to_pylist()]
        table[name] = pd.Series(cells, dtype=object)
    for place, (name, dtype) in enumerate(table.dtypes.items()):
        if name not in widest and pa.types.is_dictionary(dtype.pyarrow_dtype):
            keep_order = (
                str(name) in chosen
                or dtype.pyarrow_dtype.ordered
                or frame.get_column(str(name)).dtype == nw.Enum
            )
            table.isetitem(place, decoded(table.iloc[:, place], keep_order))
    return table


def complete_rows(table: pd.DataFrame, missing: str) -> Array:
    """Which rows have no missing value. Unless ``missing="drop"``, that must be all."""
    validate.one_of("value of missing", missing, ["raise", "drop"])
    absent = table.isna()
    if missing == "raise" and absent.any(axis=None):
        counts = ", ".join(
            f"{count:,} in {str(name)!r}" for name, count in absent.sum().items() if count
        )
        raise ValueError(
            f"The data have missing values: {counts}. Fill them in, or leave those rows out with "
            "missing='drop' (--missing drop)."
        )
    return ~absent.any(axis=1).to_numpy()


def dropped_note(kept: Array | None) -> list[str]:
    """The note that says how many rows were dropped, if any were."""
    if kept is None or kept.all():
        return []
    return [f"Rows dropped for missing values: {(~kept).sum():,} of {len(kept):,}."]


def rows_of(table: pd.DataFrame, kept: Array, named: pd.DataFrame | None = None) -> Rows:
    """The kept rows, with the columns of ``named`` for ``groups`` and ``strata`` to refer to."""
    columns = {} if named is None else dict(named.items())
    is_users_table = named is not None and _HAS_ROW_NUMBERS not in table.attrs
    return Rows(
        table.index[kept],
        columns,
        kept=None if kept.all() else kept,
        is_indexed=is_users_table or not is_default_index(table.index),
    )


def numbers(name: str, values: ArrayLike) -> Array:
    """A copy as finite floats."""
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(f"{name} must be finite; got {array[tuple(where)]} in row {where[0]}.")
    return array


def table_of(missing: str, **columns: ArrayLike) -> tuple[pd.DataFrame, Rows]:
    """Line up vectors, and scalars that apply to every row.

    If the first vector is a Series, the rows take its labels, and other Series are matched to them.
    """
    first_name, first = next(iter(columns.items()))
    if isinstance(first, pd.Series):
        columns = {
            name: align_series(name, values, first.index) for name, values in columns.items()
        }
    for name, values in columns.items():
        if np.shape(values) != np.shape(first)[:1] and (np.ndim(values) or name == first_name):
            raise ValueError(
                f"{name} must have one value per row, so shape {np.shape(first)[:1] or '(rows,)'}; "
                f"got {np.shape(values)}."
            )
    if not np.ndim(first):
        raise ValueError(f"{first_name} must have one value per row; got {first!r}.")
    table = pd.DataFrame(
        {
            name: values.array if isinstance(values, pd.Series) else values
            for name, values in columns.items()
        },
        index=first.index if isinstance(first, pd.Series) else None,
    )
    kept = complete_rows(table, missing)
    if not kept.any():
        raise ValueError(f"{first_name} has no rows.")
    return table[kept], replace(rows_of(table, kept), is_indexed=isinstance(first, pd.Series))


def stray_cell(name: str, column: pd.Series) -> str | None:
    """Say what keeps a column of text from being the numbers that it mostly is."""
    if pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return None
    text = column.dropna().astype(str)
    codes, distinct = text.factorize()
    plain = pd.to_numeric(pd.Series(distinct), errors="coerce").notna().to_numpy()[codes]
    dressed = pd.Series(distinct).str.fullmatch(_DRESSED_NUMBER).to_numpy(bool)[codes]
    if (plain | dressed).sum() <= _MOSTLY_NUMBERS * len(text):
        return None
    first = int(plain.argmin())
    remedy = "Write plain numbers (a file with decimal commas needs --decimal ,)."
    marked = text[text.str.contains("[.,]")]
    if plain.all():
        # Only points make it text, so the decimal mark is a comma.
        first = int(text.str.contains(".", regex=False).argmax())
    for mark in ",.":
        others = marked[marked.str.contains(mark, regex=False)]
        if mark in text.iloc[first] and in_thousands(others, mark).all():
            remedy = both_readings(text.iloc[first], mark)
            break
    return (
        f"The column {name!r} looks numeric but is text: row {text.index[first]} has "
        f"{text.iloc[first]!r}. {remedy} If it is a factor, make the column categorical."
    )
