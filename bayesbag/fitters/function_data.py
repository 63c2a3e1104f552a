"""A function's data, kept and resampled as the kind of thing that they were given as."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesbag.common.arrays import Array

_PANDAS = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def _other_frame(part: Any) -> Any:
    """A Polars or Arrow table or column, through narwhals; None for anything else."""
    if type(part).__module__.partition(".")[0] not in ("polars", "pyarrow"):
        return None
    import narwhals.stable.v1 as nw

    found = nw.from_native(part, eager_only=True, allow_series=True, pass_through=True)
    return None if found is part else found


def own_copy(part: Any) -> Any:
    """A list becomes an array. Polars' and Arrow's data cannot change, and need no copy."""
    if isinstance(part, (np.ndarray, *_PANDAS)) or hasattr(part, "isel"):
        return copy.deepcopy(part)
    if sparse.issparse(part):
        return part.tocsr(copy=True)
    if _other_frame(part) is not None:
        return part
    try:
        array = np.array(part)
    except ValueError:  # Its items differ in length.
        return np.fromiter(copy.deepcopy(part), object)
    if array.dtype.kind != "U":
        return array
    # NumPy would turn numbers into text, beside text.
    items = np.array(part, object)
    return array if all(isinstance(item, str) for item in items.flat) else items


def rows_taken(part: Any, rows: Array) -> Any:
    if isinstance(part, pd.DataFrame | pd.Series):
        return part.take(rows)
    if (frame := _other_frame(part)) is not None:
        return frame[rows].to_native()
    return part[rows]


def shape_of(part: Any) -> tuple[int, ...]:
    return tuple(getattr(_other_frame(part) if not hasattr(part, "shape") else part, "shape", ()))


def columns_of(part: Any) -> dict[Any, Any]:
    """Those that ``groups``, ``strata`` and ``labels`` may name."""
    if isinstance(part, pd.DataFrame):
        return dict(part.items())
    frame = _other_frame(part)
    return {name: frame[name].to_numpy() for name in getattr(frame, "columns", ())}


def digestible(part: Any) -> Array:
    if isinstance(part, pd.DataFrame | pd.Series):
        return pd.util.hash_pandas_object(part).to_numpy() >> 12
    if sparse.issparse(part):
        return np.concatenate([part.data, part.indices, part.indptr])
    return np.asarray(part)
