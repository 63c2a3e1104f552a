"""Read a data frame from an ``.rds`` file, with each column as its R class defines it.

rdata parses the file and converts plain vectors. Its conversion of a whole data frame would merge
columns that share a name, and return the raw storage of a class that it does not know.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
from rdata.parser import RData, RObject, RObjectType

from bayesbag.common import validate
from bayesbag.inputs.dtypes import plain_column
from bayesbag.inputs.layout import Table, describe_repeated
from bayesbag.inputs.value_labels import apply_value_labels, mask_blank_text

_VECTOR_TYPES = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)
_PLAIN_CLASSES = {
    *("numeric", "double", "integer", "logical", "character", "matrix", "array"),
    *("AsIs", "ts", "difftime", "hms", "labelled", "glue", "vctrs_vctr"),
}
"""R computes with the stored values of these classes."""


class _UnreadableColumnError(ValueError):
    """The message says what the column is."""


@dataclass(frozen=True)
class _Object:
    """An R object of a parsed ``file``."""

    file: RData
    node: RObject

    @cached_property
    def values(self) -> Any:
        """Its storage, whatever its attributes are."""
        info = replace(self.node.info, object=False, attributes=False)
        node = replace(self.node, info=info, attributes=None)
        return rdata.conversion.convert(replace(self.file, object=node))

    @cached_property
    def attributes(self) -> dict[str, "_Object"]:
        attributes = {}
        pair = self.node.attributes
        while pair is not None and pair.info.type is RObjectType.LIST:
            assert pair.tag is not None
            name = rdata.conversion.convert(replace(self.file, object=pair.tag))
            value, pair = pair.value
            attributes[str(name)] = _Object(self.file, value)
        return attributes

    def get_attribute(self, name: str) -> list[Any]:
        """Return the values of an attribute, with None for NA. It is empty if there is none."""
        return self.attributes[name].values.tolist() if name in self.attributes else []

    def to_series(self) -> pd.Series:
        """Return the values of a vector, with NA as missing."""
        if not np.ma.is_masked(self.values):
            return plain_column(pd.Series(np.ma.getdata(self.values)))
        return plain_column(pd.Series(self.values.tolist(), dtype=object))


def read_rds(path: Path) -> Table:
    """A column that cannot be read is left out, and named in the table's notes."""
    file = rdata.parser.parse_file(path)
    frame = _Object(file, file.object)
    if "data.frame" not in (classes := frame.get_attribute("class")):
        kind = classes[0] if classes else "list or vector"
        raise ValueError(f"it holds a {kind}, and not a data frame.")
    names = pd.Index(list(map(str, frame.get_attribute("names"))))
    repeated = tuple(names[names.duplicated()].unique())
    notes = describe_repeated(repeated)
    columns = {}
    for name, node in zip(names, frame.node.value, strict=True):
        try:
            if name not in repeated:
                columns[name] = _read_column(_Object(file, node))
        except _UnreadableColumnError as error:
            notes.append(
                f"The column {name!r} was left out, since it is {error}. In R, convert it with "
                "as.numeric, as.character or as.Date."
            )
    data = pd.DataFrame(columns)
    row_names = frame.get_attribute("row.names")
    # R stores the default row names as NA and their number.
    is_default = not row_names or row_names[0] is None
    index = pd.RangeIndex(1, len(data) + 1) if is_default or not columns else pd.Index(row_names)
    return Table(data.set_axis(index), tuple(notes), repeated)


def _read_column(column: _Object) -> pd.Series:
    classes = column.get_attribute("class")
    if (width := int(np.prod(column.get_attribute("dim")[1:]))) != 1:
        raise _UnreadableColumnError(f"a matrix of {width} columns")
    if column.node.info.type in _VECTOR_TYPES:
        for name in classes:
            if name in _CLASS_READERS:
                return _CLASS_READERS[name](column)
        if _PLAIN_CLASSES.issuperset(classes):
            return column.to_series()
    if classes:
        raise _UnreadableColumnError(f"of R's class {validate.listed(classes)}")
    raise _UnreadableColumnError("a list, or a complex or raw vector")


def _read_factor(column: _Object) -> pd.Series:
    """``addNA`` makes NA a level, which R fits like any other."""
    levels = ["<NA>" if level is None else level for level in column.get_attribute("levels")]
    codes = np.ma.filled(column.values, 0) - 1
    is_ordered = "ordered" in column.get_attribute("class")
    return pd.Series(pd.Categorical.from_codes(codes, levels, is_ordered))


def _read_times(column: _Object, seconds_per_unit: int) -> pd.Series:
    """Microseconds reach the year 9999, and nanoseconds do not."""
    microseconds = (column.to_series().astype(float) * seconds_per_unit * 1e6).round()
    finite = microseconds.where(np.isfinite(microseconds)).to_numpy()
    return pd.Series(finite.astype("timedelta64[us]") + np.datetime64(0, "us"))


def _read_posixct(column: _Object) -> pd.Series:
    """Without a time zone, the times are in UTC."""
    times = _read_times(column, 1)
    zone = next(iter(column.get_attribute("tzone")), "")
    if zone in ("", "UTC", "GMT"):
        return times
    return times.dt.tz_localize("UTC").dt.tz_convert(zone)


def _read_integer64(column: _Object) -> pd.Series:
    """bit64 stores each integer in the bits of a double, and NA as the lowest integer."""
    integers = np.ascontiguousarray(np.ma.getdata(column.values)).view(np.int64)
    is_missing = integers == np.iinfo(np.int64).min
    return plain_column(pd.Series(pd.arrays.IntegerArray(integers, is_missing)))


def _read_haven_labelled(column: _Object) -> pd.Series:
    codes = mask_blank_text(column.to_series())
    codes = codes.mask(codes.isin(column.get_attribute("na_values")))
    if missing_range := column.get_attribute("na_range"):
        codes = codes.mask(codes.between(*missing_range).fillna(False))
    if (labels := column.attributes.get("labels")) is None:
        return codes
    pairs = zip(labels.values.tolist(), labels.get_attribute("names"), strict=False)
    return apply_value_labels(codes, dict(pairs))


_CLASS_READERS: dict[str, Callable[[_Object], pd.Series]] = {
    "factor": _read_factor,
    "Date": lambda column: _read_times(column, 86_400),
    "POSIXct": _read_posixct,
    "integer64": _read_integer64,
    "haven_labelled": _read_haven_labelled,
}
