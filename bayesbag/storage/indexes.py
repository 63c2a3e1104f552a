"""Labels of any kind, in terms of numbers and text."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

_MAX_RANGE_LENGTH = 2**30
"""A range takes no space in a file, so nothing else bounds its length."""
_DTYPE = re.compile(
    r"str|string(\[\w+\])?|boolean|U?Int\d\d?|Float\d\d|complex\d{2,3}|period\[[\w-]+\]"
    r"|(datetime|timedelta)64\[\w+(, (?!dateutil)[\w/+:-]+)?\]"
    r"|\w+(\[[\w/+:=, -]+\])?\[pyarrow\]|Sparse\[[a-z]+\d{0,2}, [\w.+-]+\]"
)
"""The dtype strings that pandas may parse. Others can name a file, or an item of any size."""


def index_parts(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.MultiIndex):
        return {"levels": [index.get_level_values(level) for level in range(index.nlevels)]}
    parts: dict[str, Any] = {"name": index.name}
    if isinstance(index, pd.RangeIndex):
        return parts | {"range": (index.start, index.stop, index.step)}
    if isinstance(index, pd.CategoricalIndex):
        return parts | {
            "codes": index.codes,
            "categories": index.categories,
            "ordered": index.ordered,
        }
    if isinstance(index, pd.IntervalIndex):
        return parts | {"left": index.left, "right": index.right, "closed": index.closed}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return parts | {"values": index.to_numpy()}
    if index.inferred_type == "date":
        return parts | {"dates": [label.isoformat() for label in index]}
    return parts | {
        "labels": [_plain(label) for label in index.tolist()],
        "dtype": str(index.dtype),
    }


def _plain(label: object) -> object:
    if isinstance(label, tuple):
        return tuple(
            part if isinstance(part, datetime.date) and pd.notna(part) else _plain(part)
            for part in label
        )
    if pd.isna(label) is True:
        return None
    return label if isinstance(label, str | int | float | np.number) else str(label)


def index_from(parts: dict[str, Any]) -> pd.Index:
    name = parts.get("name")
    match parts:
        case {"levels": levels}:
            return pd.MultiIndex.from_arrays(levels)
        case {"range": (start, stop, step)}:
            if len(range(start, stop, step)) > _MAX_RANGE_LENGTH:
                raise ValueError(f"an index has more than {_MAX_RANGE_LENGTH:,} labels")
            return pd.RangeIndex(start, stop, step, name=name)
        case {"codes": codes, "categories": categories, "ordered": ordered}:
            return pd.CategoricalIndex(
                pd.Categorical.from_codes(codes, categories, ordered), name=name
            )
        case {"left": left, "right": right, "closed": closed}:
            return pd.IntervalIndex.from_arrays(left, right, closed, name=name)
        case {"dates": dates}:
            return pd.Index([datetime.date.fromisoformat(date) for date in dates], name=name)
        case {"labels": labels, "dtype": "object"}:
            return pd.Index(labels, dtype=object, name=name, tupleize_cols=False)
        case {"labels": labels, "dtype": dtype}:
            if not _DTYPE.fullmatch(dtype):
                raise ValueError(f"an index has the unsupported dtype {dtype!r}")
            return pd.Index(pd.array(labels, dtype=dtype), dtype=dtype, name=name)
    return pd.Index(parts["values"], name=name)
