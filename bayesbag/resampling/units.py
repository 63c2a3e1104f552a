"""Units: the rows, groups, blocks or trials that get resampled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.resampling.blocks import Blocks
from bayesbag.resampling.units_alignment import align_series, is_default_index

PerRow = str | ArrayLike
"""One value for each row, or the name of a column that has them."""

_Counts = TypeVar("_Counts", Array, sparse.csr_array)


@dataclass(frozen=True)
class Rows:
    """What a model knows about its rows."""

    labels: pd.Index
    columns: Mapping[Any, ArrayLike]
    """What ``groups``, ``strata`` and ``labels`` may name."""
    noun: str = "row"
    kept: Array | None = None
    """Which of the caller's rows these are, if rows with missing values were dropped."""
    lookups: Mapping[str, Array] = field(default_factory=dict)
    """Indexes by row that have no name, under words that tell a user which they are."""
    kinds: "Kinds | None" = None
    """Set where each of these rows is all the trials of one outcome in one of the user's rows."""
    is_indexed: bool | None = None
    """Whether ``labels`` are the user's own, and no mere row numbers. None leaves it open."""

    def align(self, option: str, values: Any) -> Any:
        """Return a Series in the order of these rows, if they have labels by which to match it."""
        is_indexed = self.is_indexed
        if is_indexed is None:
            has_table = any(isinstance(column, pd.Series) for column in self.columns.values())
            is_indexed = has_table or not is_default_index(self.labels)
        return align_series(option, values, self.labels, self.kept) if is_indexed else values


@dataclass(frozen=True)
class Kinds:
    """Kinds of trial. A fitter's count for one is the share of its trials that a bag holds."""

    trials: Array
    source: Rows
    row: Array
    """Each kind's place in ``source``."""
    constant: float = 0.0
    """Each trial's share of the binomial coefficients, which is in the log-likelihood."""


def kinds_of(
    source: Rows, row: Array, outcomes: Sequence[str], trials: Array, constant: float = 0.0
) -> Rows:
    """The rows that a fitter of trials has."""
    names = source.labels.to_flat_index().map(str)[row]
    prefix = "row " if pd.api.types.is_numeric_dtype(source.labels.dtype) else ""
    labels = [f"{outcome} in {prefix}{name}" for name, outcome in zip(names, outcomes, strict=True)]
    kinds = Kinds(trials.astype(np.int64), source, row, constant)
    return Rows(pd.Index(labels), {}, "trial", kinds=kinds)


@dataclass(frozen=True)
class Units:
    """The units' names, their rows and their strata."""

    labels: pd.Index
    noun: str = "row"
    unit_of_row: Array | None = None
    stratum_of_unit: Array | None = None
    trials: Array | None = None
    """Where trials are the units, each label is a kind of trial, and stands for so many."""
    row_of_kind: Array | None = None
    rows_of_trials: int | None = None
    """How many rows those are places among. One with no trial has no kind."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def whole(self) -> Array:
        """The counts of all the data."""
        return np.ones(len(self), int) if self.trials is None else self.trials

    @property
    def total(self) -> int:
        """The number of units."""
        return len(self) if self.trials is None else int(self.trials.sum())

    @cached_property
    def stratum(self) -> Array:
        return np.zeros(len(self), int) if self.stratum_of_unit is None else self.stratum_of_unit

    @cached_property
    def strata(self) -> Array:
        """The number of units in each stratum."""
        return np.bincount(self.stratum, self.trials).astype(int)

    @cached_property
    def by_stratum(self) -> Array:
        """The units in an order that makes each stratum's adjacent."""
        if self.stratum_of_unit is None:
            return np.arange(len(self))
        return np.argsort(self.stratum_of_unit, kind="stable")

    @cached_property
    def place(self) -> Array:
        """Where each unit stands in ``by_stratum``."""
        return np.argsort(self.by_stratum)

    def to_rows(self, counts: _Counts) -> _Counts:
        """Give each row the count of its unit; ``counts`` may be sparse."""
        if self.trials is not None:
            return (
                sparse.csr_array(counts / self.trials)
                if sparse.issparse(counts)
                else counts / self.trials
            )
        if self.unit_of_row is None:
            return counts
        if sparse.issparse(counts):
            return counts[:, self.unit_of_row]
        return counts.take(self.unit_of_row, axis=-1)

    @cached_property
    def members(self) -> sparse.csr_array:
        """Units x rows: the counts of the bags that hold one unit each."""
        return sparse.csr_array(self.to_rows(sparse.eye_array(len(self), format="csr")))

    def totals(self, by_row: Array) -> Array:
        """From anything x rows to anything x units. A trial has its share of its kind's."""
        if self.unit_of_row is None and self.trials is None:
            return by_row
        return by_row @ self.members.T

    def __str__(self) -> str:
        strata = "" if self.stratum_of_unit is None else f" in {len(self.strata):,} strata"
        return f"{self.total:,} {self.noun}s{strata}"


def units_of(
    rows: Rows,
    groups: PerRow | Blocks | None = None,
    strata: PerRow | None = None,
    labels: PerRow | None = None,
) -> Units:
    """Apply the ``groups``, ``strata`` and ``labels`` options to a model's rows."""
    if rows.kinds is not None:
        return _trials(rows, rows.kinds, groups, strata, labels)
    assert not isinstance(groups, Blocks), "in_blocks makes those, from the single rows."
    names, noun, unit_of_row, stratum_of_unit = rows.labels, rows.noun, None, None
    if groups is not None:
        _refuse_several_groupings(groups, rows)
        unit_of_row, names = _codes("groups", groups, rows)
        noun = "group"
    if len(names) < 2:
        raise ValueError(f"Bagging needs at least 2 {noun}s to resample; got {len(names)}.")
    if strata is not None:
        stratum_of_unit = _per_unit("strata", _codes("strata", strata, rows)[0], unit_of_row, names)
    if labels is not None:
        if (
            unit_of_row is not None
            and not isinstance(labels, str)
            and len(pd.Index(labels)) == len(names)
        ):
            names = pd.Index(_align_to_groups(labels, names, rows, unit_of_row), copy=True)
        else:
            codes, values = _codes("labels", labels, rows)
            names = values[_per_unit("labels", codes, unit_of_row, names)]
    return Units(names, noun, unit_of_row, stratum_of_unit)


def _refuse_several_groupings(groups: PerRow, rows: Rows) -> None:
    if isinstance(groups, list | tuple):
        is_several = 0 < len(groups) < len(rows.labels) and all(
            (isinstance(item, str) and item in rows.columns)
            or np.shape(item) == (len(rows.labels),)
            for item in groups
        )
        count = len(groups)
    else:
        is_several = isinstance(groups, pd.DataFrame)
        count = np.shape(groups)[-1] if is_several else 1
    if is_several:
        raise ValueError(
            f"groups takes one grouping, as a column's name or one value per row; got a "
            f"{type(groups).__name__} of {count}. If they are nested, pass the outermost. If they "
            "are crossed, run once with each: their sampling variances add up, or a little less."
        )


def _align_to_groups(
    labels: ArrayLike, group_names: pd.Index, rows: Rows, unit_of_row: Array
) -> ArrayLike:
    """Order one label per group. A Series may be indexed by group, or by one row of each group."""
    if not isinstance(labels, pd.Series) or not labels.index.is_unique:
        return labels
    if group_names.isin(labels.index).all():
        return labels.loc[group_names]
    has_label = rows.labels.isin(labels.index)
    if np.array_equal(np.sort(unit_of_row[has_label]), np.arange(len(group_names))):
        return labels.loc[rows.labels[has_label][np.argsort(unit_of_row[has_label])]]
    return labels


def _trials(
    rows: Rows, kinds: Kinds, groups: object, strata: PerRow | None, labels: PerRow | None
) -> Units:
    if groups is not None:
        raise ValueError("units='trials' and groups both say what to resample. Give one of them.")
    if kinds.trials.sum() < 2:
        raise ValueError(f"Bagging needs at least 2 trials to resample; got {kinds.trials.sum()}.")
    names, stratum = rows.labels, None
    if strata is not None:
        stratum = pd.factorize(_codes("strata", strata, kinds.source)[0][kinds.row])[0]
    if labels is not None:
        codes, values = _codes("labels", labels, kinds.source)
        outcomes = [name.partition(" in ")[0] for name in names]
        names = kinds_of(Rows(values[codes], {}), kinds.row, outcomes, kinds.trials).labels
    return Units(names, rows.noun, None, stratum, kinds.trials, kinds.row, len(kinds.source.labels))


def in_blocks(rows: Units, length: int, ranks: Array | None = None) -> Units:
    """Runs of ``length`` rows within each stratum; or of so many dates, given each row's."""
    if length == 1:
        return rows
    table = pd.DataFrame({"stratum": rows.stratum, "rank": np.arange(len(rows))})
    table["rank"] = table["rank"] if ranks is None else ranks
    table["block"] = (table.groupby("stratum")["rank"].rank(method="dense") - 1) // length
    blocks = table.groupby(["stratum", "block"])
    if blocks.ngroups < 2:
        raise ValueError(
            f"Bagging needs at least 2 blocks to resample; one of {length:,} holds all {rows}."
        )
    first, last = blocks["rank"].idxmin().to_numpy(), blocks["rank"].idxmax().to_numpy()
    starts, ends = (rows.labels.to_flat_index()[each].astype(str) for each in (first, last))
    return Units(
        pd.Index([f"{start} to {end}" for start, end in zip(starts, ends, strict=True)]),
        "block",
        blocks.ngroup().to_numpy(),
        None if rows.stratum_of_unit is None else rows.stratum_of_unit[first],
    )


def _codes(option: str, given: PerRow, rows: Rows) -> tuple[Array, pd.Index]:
    """Number the distinct values of a per-row option in order of first appearance."""
    if isinstance(given, str):
        if not rows.columns:
            raise ValueError(
                f"{option}={given!r} names a column, but this model has no named data. "
                "Give one value per row instead."
            )
        validate.one_of(f"{option} column", given, rows.columns)
        given = rows.columns[given]
    else:
        given = rows.align(option, given)
    if isinstance(given, type) and given is Blocks:
        raise TypeError(f"{option} needs blocks, not their class: write bb.Blocks().")
    if np.isscalar(given) or getattr(given, "ndim", 1) != 1:
        raise ValueError(f"{option} needs one value per row; got shape {np.shape(given)}.")
    values = given if isinstance(given, pd.Index) else pd.Index(given)
    if rows.kept is not None and len(values) == len(rows.kept):
        values = values[rows.kept]
    if len(values) != len(rows.labels):
        raise ValueError(
            f"{option} needs one value per {rows.noun} ({len(rows.labels)}); got {len(values)}."
        )
    codes, distinct = values.factorize()
    if (codes < 0).any():
        raise ValueError(
            f"{option} has {(codes < 0).sum()} missing values (NaN), the first at "
            f"{rows.noun} {rows.labels[codes.argmin()]}. Give every {rows.noun} a value."
        )
    return codes, distinct


def _per_unit(option: str, codes: Array, unit_of_row: Array | None, names: pd.Index) -> Array:
    if unit_of_row is None:
        return codes
    per_unit = np.empty(len(names), int)
    per_unit[unit_of_row] = codes
    mixed = unit_of_row[per_unit[unit_of_row] != codes]
    if len(mixed):
        raise ValueError(
            f"Groups must nest in {option}, but the rows of group {str(names[mixed[0]])!r} have "
            "more than one value. Give all the rows of a group the same one."
        )
    return per_unit
