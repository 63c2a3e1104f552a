"""Match a pandas Series to a model's rows by its index."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array


def is_default_index(index: pd.Index) -> bool:
    """Return whether ``index`` is 0, 1, 2, ..., which may stand for no labels at all."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def align_series(name: str, series: Any, labels: pd.Index, kept: Array | None = None) -> Any:
    """Return ``series`` in the order of ``labels``; or unchanged, to be matched by position.

    Position decides if ``series`` has no index, or one of row numbers that cannot be those labels.

    Args:
        name: The argument's name, for the error.
        series: One value per row: a Series, a DataArray, or anything without an index.
        labels: Those of the model's rows.
        kept: Which of the caller's rows the model has, if it dropped some.

    Raises:
        ValueError: If the index lacks a label, or repeated labels make the match ambiguous.
    """
    if getattr(series, "ndim", None) == 1 and getattr(series, "indexes", None):
        series = series.to_series()
    if not isinstance(series, pd.Series):
        return series
    index = series.index
    positional_index = index[kept] if kept is not None and len(kept) == len(index) else index
    if positional_index.equals(labels):
        return series
    has_same_length = len(positional_index) == len(labels)
    if index.is_unique and (labels.is_unique or not has_same_length):
        indices = index.to_flat_index().get_indexer(labels.to_flat_index())
        if (indices >= 0).all():
            return series.iloc[indices]
    if is_default_index(index) or (index.dtype.kind in "iu" and labels.dtype.kind not in "iuf"):
        return series
    missing = labels[~labels.to_flat_index().isin(index.to_flat_index())]
    cause = "it differs from the rows' labels, and some labels are repeated"
    if len(missing):
        cause = f"it lacks {len(missing):,} of the rows' labels, the first {missing.tolist()[0]!r}"
    raise ValueError(
        f"{name} is a Series whose index cannot be matched to the model's rows: {cause}. Give it "
        "the rows' own index, or pass its .to_numpy() to match by position."
    )
