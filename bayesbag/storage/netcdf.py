"""A document as a netCDF file: arrays as variables, and all else as JSON. Nothing is pickled.

A document is made of records, dicts, lists, tuples, arrays, indexes, tables, numbers, dates
and text.
"""

import datetime
import json
import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.common.atomic import write_atomically
from bayesbag.common.validate import FilePath
from bayesbag.storage.indexes import index_from, index_parts
from bayesbag.storage.integrity import check_checksum, compute_checksum, make_damage_error

_LEAST_PACKED = 64
"""Values in an array. For fewer, HDF5's bookkeeping of a filter takes more than the array."""
_ALLOWED_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_MAX_EXPANSION = 2 * 1032
"""Declared bytes for each byte of a file: deflate's best ratio, doubled for the dimensions."""
_DTYPE = re.compile(r"[<>|][biufcmMOSU]\d{0,4}(\[\w+\])?")


@dataclass(frozen=True)
class Record:
    """Something saved, under the names that the format gives it and its fields."""

    kind: str
    fields: dict[str, Any]


def write_document(document: Record, version: int, path: FilePath) -> None:
    arrays: dict[str, Array] = {}
    description = json.dumps(_encoded(document, "", arrays))
    dataset = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(a.ndim)], a) for name, a in arrays.items()},
        attrs={"library": "bayesbag", "format_version": version, "result": document.kind},
    ).assign(description=description)
    dataset.attrs["checksum"] = compute_checksum(description, arrays)
    encoding = {
        # Floats hardly shrink, so they get only the checksum.
        name: {"fletcher32": True}
        | ({} if array.dtype.kind == "f" else {"zlib": True, "complevel": 1})
        for name, array in arrays.items()
        if array.dtype.kind in "biuf" and array.size > _LEAST_PACKED
    }
    write_atomically(path, dataset.to_netcdf(engine="h5netcdf", encoding=encoding))


def read_document(path: FilePath, latest: int) -> tuple[Record, int]:
    """The document, and its format's version, which may be ``latest`` at most."""
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        _check_hdf5_layout(path)
        dataset = xr.load_dataset(path, engine="h5netcdf", phony_dims="access")
    except Exception as error:  # HDF5, h5netcdf and xarray each have several types.
        raise ValueError(f"{path} is truncated, damaged or not a netCDF file ({error}).") from error
    if str(dataset.attrs.get("library")) != "bayesbag":
        raise ValueError(f"{path} is a netCDF file, but not a result saved by bayesbag.")
    version: Any = dataset.attrs.get("format_version")
    if isinstance(version, Integral) and int(version) > latest:
        raise ValueError(
            f"{path} is in format {version}, and this bayesbag reads formats up to "
            f"{latest}. Upgrade bayesbag to open it."
        )
    try:
        version = validate.whole_number("format_version", version)
        arrays = {str(name): variable.to_numpy() for name, variable in dataset.variables.items()}
        description = arrays.pop("description").item()
        check_checksum(dataset.attrs.get("checksum"), description, arrays, version)
        return _decoded(json.loads(description), arrays), version
    except Exception as error:  # So do json, NumPy and pandas.
        raise make_damage_error(path, error) from error


def _check_hdf5_layout(path: str) -> None:
    """Refuse what would make HDF5 read other files, load a plugin or allocate without a bound."""
    byte_count = 0
    with h5py.File(path, "r") as file:
        for name in file:
            if not isinstance(file.get(name, getlink=True), h5py.HardLink):
                raise ValueError(f"{name!r} is a link")
            if not isinstance(variable := file[name], h5py.Dataset):
                continue
            if variable.is_virtual or variable.external:
                raise ValueError(f"{name!r} is stored in another file")
            properties = variable.id.get_create_plist()
            for index in range(properties.get_nfilters()):
                if (code := properties.get_filter(index)[0]) not in _ALLOWED_FILTERS:
                    raise ValueError(f"{name!r} needs the HDF5 filter {code}")
            # A dimension is declared as a float32 array, and has no storage.
            byte_count += variable.nbytes // (4 if variable.is_scale else 1)
    if byte_count > _MAX_EXPANSION * os.path.getsize(path):
        raise ValueError(f"it declares {byte_count:,} bytes of arrays, more than it can hold")


def _encoded(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    def inside(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {key: _encoded(item, f"{path}.{key}", arrays) for key, item in items}

    if isinstance(value, Record):
        return {"class": value.kind, "fields": inside(value.fields.items())}
    if isinstance(value, pd.DataFrame):
        columns = {name: _as_index(column) for name, column in value.items()}
        return {"table": inside([("index", value.index), ("columns", columns)])}
    if isinstance(value, datetime.datetime | np.datetime64):
        return {"time": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if isinstance(value, pd.Index):
        return {"index": inside(index_parts(value).items())}
    if isinstance(value, Mapping):
        return {"dict": inside(value.items())}
    if isinstance(value, list | tuple):
        return {
            "tuple" if isinstance(value, tuple) else "list": list(inside(enumerate(value)).values())
        }
    if isinstance(value, np.ndarray):
        if not value.size:
            return {"empty": value.shape, "dtype": value.dtype.str}
        name = re.sub(r"[^\w.]", "_", path[1:].replace("/", "."), flags=re.ASCII)
        if name in arrays:
            name += f".{len(arrays)}"
        if value.dtype == np.float16:
            arrays[name] = value.astype(np.float32)
            return {"half": name}
        arrays[name] = value.astype(str) if value.dtype == object else value
        return {"array": name}
    return value.item() if isinstance(value, np.generic) else value


def _as_index(column: pd.Series) -> pd.Index | Array:
    """pandas has no index of half-precision floats."""
    return column.to_numpy() if column.dtype == np.float16 else pd.Index(column)


def _decoded(value: Any, arrays: dict[str, Array]) -> Any:
    """Each array is removed from ``arrays``, so that a description cannot multiply it."""

    def inside(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decoded(item, arrays) for key, item in items.items()}

    match value:
        case {"class": str(name), "fields": dict(fields)}:
            return Record(name, inside(fields))
        case {"table": dict(parts)}:
            table = inside(parts)
            for name, column in table["columns"].items():
                if not isinstance(column, pd.Index | np.ndarray):
                    raise ValueError(f"the column {name!r} is not an array")
                if len(column) != len(table["index"]):
                    raise ValueError(f"the column {name!r} and its index differ in length")
            return pd.DataFrame(table["columns"]).set_axis(table["index"])
        case {"index": dict(parts)}:
            return index_from(inside(parts))
        case {"dict": dict(items)}:
            return inside(items)
        case {"list": list(items)} | {"tuple": list(items)}:
            return (list if "list" in value else tuple)(_decoded(item, arrays) for item in items)
        case {"empty": list(shape), "dtype": str(dtype)} if 0 in shape and _DTYPE.fullmatch(dtype):
            return np.empty(shape, dtype)
        case {"time": str(text)}:
            return pd.Timestamp(text)
        case {"date": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"half": str(name)}:
            return arrays.pop(name).astype(np.float16)
        case {"array": str(name)}:
            array = arrays.pop(name)
            return array.astype(str) if array.dtype == object else array
        case dict() | list():
            raise ValueError(f"its description has the invalid element {reprlib.repr(value)}")
    return value
