"""Find the dates that order a model's rows, among their labels and columns."""

import re
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesbag.common.arrays import Array
from bayesbag.inputs.row_hints import iterate_columns, list_levels
from bayesbag.resampling.units import Rows

_MIN_DATE_COUNT = 20
"""Fewer show no autocorrelation, and make too few blocks."""
_YEAR_RANGE = (1600, 2200)
_REGULAR_SHARE = 0.9
"""Of a series' dates, which are evenly spaced and have equally many rows."""
_MAX_GAP_RATIO = 4
"""Of a regular gap to the shortest one. It allows for a weekend and a holiday."""


def compute_date_ranks(
    rows: Rows, labels: pd.Index, min_date_count: int = _MIN_DATE_COUNT
) -> Array | None:
    """Return each row's index among the distinct dates, or None if the rows are not dated.

    Dates in the labels come first, then a column by which the rows are sorted, and then a column
    with the regular dates of a series or a panel. A column of birth dates is none of these.
    """

    def iterate_candidates() -> Iterator[pd.Index]:
        for level in (*list_levels(labels), *list_levels(rows.labels)):
            if (dates := _parse_dates(level)) is not None:
                yield dates
        columns = [dates for _, dates in _iterate_date_columns(rows)]
        yield from filter(_is_sorted, columns)
        yield from filter(_is_regular, columns)

    for dates in iterate_candidates():
        ranks, distinct = dates.factorize(sort=True)
        if len(distinct) >= min_date_count:
            return ranks
    return None


def list_unsorted_dates(rows: Rows) -> list[tuple[str, Array]]:
    """Return the name and the ranks of each date column that the rows are not sorted by.

    Years are left out, since they are as often a predictor, such as the year of birth.
    """
    return [
        (name, dates.factorize(sort=True)[0])
        for name, dates in _iterate_date_columns(rows)
        if dates.dtype.kind not in "iuf" and not _is_sorted(dates)
    ]


def _iterate_date_columns(rows: Rows) -> Iterator[tuple[str, pd.Index]]:
    for name, column in iterate_columns(rows):
        if (dates := _parse_dates(column)) is not None:
            yield name, dates


def _is_sorted(dates: pd.Index) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _is_regular(dates: pd.Index) -> bool:
    row_counts = dates.value_counts().sort_index()
    if len(row_counts) < 3:
        return False
    distinct = row_counts.index
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    gaps = distinct[1:] - distinct[:-1]
    return bool(
        np.mean(gaps <= _MAX_GAP_RATIO * gaps.min()) >= _REGULAR_SHARE
        and row_counts.value_counts(normalize=True).max() >= _REGULAR_SHARE
    )


def _parse_dates(values: pd.Index) -> pd.Index | None:
    """Return ``values`` as dates or years that can be sorted, or None if they are neither."""
    if values.hasnans or not len(values):
        return None
    if isinstance(values, pd.CategoricalIndex):
        values = pd.Index(np.asarray(values))
    if values.dtype.kind in "iuf":
        return values if _are_years(values) else None
    if values.inferred_type == "string":
        return _parse_date_text(values)
    return values if values.inferred_type.startswith(("date", "period", "timedelta")) else None


def _are_years(values: pd.Index) -> bool:
    """Return whether ``values`` are whole years, with few gaps."""
    first, last = values.min(), values.max()
    if first < _YEAR_RANGE[0] or last > _YEAR_RANGE[1]:
        return False
    years = np.unique(values.to_numpy(float))
    return bool((years % 1 == 0).all() and len(years) > _REGULAR_SHARE * (last - first))


def _parse_date_text(text: pd.Index) -> pd.Index | None:
    """Any spelling is read. Where day and month could be swapped, a sorted reading is preferred."""
    if re.match(r"\d{4}-\d\d(-\d\d|$)", first := str(text[0])):
        formats = ["ISO8601"]
    elif re.match(r"\d\d?([./-])\d\d?\1\d\d$", first):
        separator = first[-3]
        formats = [separator.join(parts) for parts in (("%m", "%d", "%y"), ("%d", "%m", "%y"))]
    elif re.search(r"\d{4}", first) and not first.replace(".", "", 1).isdigit():
        with warnings.catch_warnings(action="ignore"):
            formats = [guess_datetime_format(first, day_first) for day_first in (False, True)]
    else:
        return None
    readings = (
        pd.to_datetime(text, format=pattern, errors="coerce", utc=True)
        for pattern in filter(None, formats)
    )
    complete = [dates for dates in readings if not dates.hasnans]
    return next(filter(_is_sorted, complete), complete[0] if complete else None)
