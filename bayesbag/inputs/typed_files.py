"""Read the formats that store each column's type, so that one table is the same in all of them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesbag.inputs.dtypes import plain_column
from bayesbag.inputs.layout import Table
from bayesbag.inputs.tables import with_text_names
from bayesbag.inputs.value_labels import apply_value_labels, mask_blank_text

_FLOAT_FORMATS = (".dta", ".sav", ".zsav", ".rds")
"""Their programs store whole numbers as floats: always in SPSS, and by default in Stata and R."""
_MAX_EXACT_INTEGER = 2**53


def read_typed_file(path: Path) -> Table:
    """Read a file whose suffix is in ``READERS``.

    Plain columns get the values and types that they have when read from a text file. Narrow numeric
    types are widened, since a model file's arithmetic would overflow in them.
    """
    suffix = path.suffix.lower()
    table = READERS[suffix](path)
    data = table.data.copy(deep=False)
    for index, (_, column) in enumerate(table.data.items()):
        if column.dtype.kind in "iuf":
            data.isetitem(index, _widen_numbers(column, suffix in _FLOAT_FORMATS))
        else:
            data.isetitem(index, mask_blank_text(column))
    return replace(table, data=data)


def _widen_numbers(column: pd.Series, infer_integers: bool) -> pd.Series:
    """Return int64 for complete integers, and else float64, unless that would round integers."""
    values = column.astype(float)
    is_integer = column.dtype.kind != "f"
    if (values.abs() >= _MAX_EXACT_INTEGER).any():
        return column if is_integer else values
    if (is_integer or infer_integers) and (values % 1 == 0).all():
        return values.astype("int64")
    return values


def _convert_arrow(arrow: Any) -> Table:
    """pandas' own conversion rounds integers beside a null, and orders levels as first seen."""
    data = arrow.to_pandas()
    for index, (_, column) in enumerate(with_text_names(arrow).items()):
        if column.dtype.kind in "iu" or isinstance(column.dtype, pd.CategoricalDtype):
            data.isetitem(index, plain_column(column).array)
    return Table(data)


def _read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    return _convert_arrow(parquet.read_table(path))


def _read_feather(path: Path) -> Table:
    from pyarrow import feather

    return _convert_arrow(feather.read_table(path))


def _label_columns(data: pd.DataFrame, labels: Mapping[str, Mapping[Any, str]]) -> Table:
    for name, column_labels in labels.items():
        data[name] = apply_value_labels(mask_blank_text(data[name]), column_labels)
    return Table(data)


def _read_stata(path: Path) -> Table:
    with pd.read_stata(path, convert_categoricals=False, iterator=True) as reader:
        data = reader.read()
        label_sets = reader.value_labels()
        # pandas has no public way to tell which label set a column has.
        set_names = zip(data.columns, reader._lbllist, strict=True)
    labels = {column: label_sets[name] for column, name in set_names if name in label_sets}
    return _label_columns(data, labels)


def _read_spss(path: Path) -> Table:
    """pyreadstat reads user-defined missing values as missing."""
    import pyreadstat

    data, metadata = pyreadstat.read_sav(str(path), dates_as_pandas_datetime=True)
    return _label_columns(data, metadata.variable_value_labels)


def _read_r(path: Path) -> Table:
    from bayesbag.inputs.r_files import read_rds

    return read_rds(path)


READERS: dict[str, Callable[[Path], Table]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".feather": _read_feather,
    ".arrow": _read_feather,
    ".dta": _read_stata,
    ".sav": _read_spss,
    ".zsav": _read_spss,
    ".rds": _read_r,
}
