"""The fitter of any function of the data."""

import copy
import inspect
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbag.common.arrays import Array, digest, one_blas_thread
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.function_data import columns_of, digestible, own_copy, rows_taken, shape_of
from bayesbag.fitters.function_identity import identity_of, list_code_symbols
from bayesbag.fitters.protocol import (
    PORTABLE_PART,
    BagError,
    Fitter,
    Identity,
    refuse_too_many_values,
)
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.units import Rows
from bayesbag.theory.space import Space

Function = Callable[..., ArrayLike]
FunctionData = ArrayLike | tuple[ArrayLike, ...]

_SEED_NAMES = ("seed", "random_seed", "random_state", "rng")
_SLOW_SECONDS = 0.02
"""A function that takes longer gets small blocks, so that cores finish together."""
_SLOW_BLOCK, _QUICK_BLOCK = 2, 16
_VECTORIZED_COUNTS = 2**18
"""Bags x rows in one call of a vectorized function: 2 MB, which stays in the cache."""
_SHARED_OUTPUT = threading.RLock()
"""Held for a function that returns the same array each time, until that has been copied."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionFits(Fits):
    outputs: Array
    """Bags x the shape of what the function returns."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionStandard(FunctionFits):
    slow: bool
    """Whether the call took long enough to need small blocks."""
    labels: Array | None = None
    """The index, if the function returns a Series."""
    blocks: Array | None = None
    """Each row's block, if blocks are the units."""


class _Probe(NamedTuple):
    numbers: Array
    repeats: bool
    """Whether a second call gave the same."""
    shares: bool
    """Whether it gave them in the same memory."""
    axes: list[pd.Index] | None
    """The index and the columns, if the function returns a DataFrame."""


class FunctionFitter(Fitter[FunctionFits, FunctionStandard]):
    opaque = True

    def __init__(
        self, fn: Function, data: FunctionData, space: Space | None, vectorized: bool
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of the data; got {fn!r}.")
        if not isinstance(space, Space | None):
            raise TypeError(f"space must come from bb.spaces, such as Simplex(10); got {space!r}.")
        self.fn, self.space, self.vectorized = fn, space, vectorized
        self._several = isinstance(data, tuple)
        self.parts = [own_copy(part) for part in (data if isinstance(data, tuple) else [data])]
        shapes = [shape_of(part) for part in self.parts]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(
                "data must be an array, a DataFrame, or a tuple of them with the same number of "
                f"rows; got shapes {shapes}."
            )
        indexes = (part.index for part in self.parts if isinstance(part, pd.DataFrame | pd.Series))
        self.rows = Rows(
            next(indexes, pd.RangeIndex(shapes[0][0])),
            {name: column for part in self.parts for name, column in columns_of(part).items()},
            is_indexed=any(isinstance(part, pd.DataFrame | pd.Series) for part in self.parts),
        )
        self._read_signature()
        self.threaded = vectorized
        self._shape: tuple[int, ...] = ()
        self._labels: Array | None = None
        self._blocks: Array | None = None
        self._one_at_a_time = False
        self._probed: list[_Probe] = []

    def _read_signature(self) -> None:
        try:
            parameters: Mapping[str, inspect.Parameter] = inspect.signature(self.fn).parameters
        except ValueError:  # Some built-in functions have none.
            parameters = {}
        self._seed_name = next((name for name in _SEED_NAMES if name in parameters), None)
        self._weighted = "sample_weight" in parameters and not self.vectorized
        required = sum(
            name not in (self._seed_name, "sample_weight")
            and p.default is p.empty
            and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            for name, p in parameters.items()
        )
        self._unpacks = not self._several or required - self.vectorized > 1

    @property
    def _probe(self) -> _Probe:
        if not self._probed:
            self._probed.append(self._called_twice())
        return self._probed[0]

    def _called_twice(self) -> _Probe:
        """On all the data."""
        whole, bare = Batch.whole(len(self.rows.labels), 0), copy.copy(self)
        returned: list[Any] = []

        def noted(*arguments: Any, **keywords: Any) -> Any:
            returned.append(self.fn(*arguments, **keywords))
            return returned[-1]

        bare.fn = noted
        [first], [second] = bare._call(whole), bare._call(whole)
        one, other = (np.asarray(each) if hasattr(each, "__array__") else each for each in returned)
        shares = one is other and isinstance(one, list)
        shares |= isinstance(one, np.ndarray) and np.may_share_memory(one, other)
        axes = list(first.axes) if isinstance(first, pd.DataFrame) else None
        numbers = _numbers(first, STANDARD, None, axes)
        labels = _labels_of(first)
        again = _numbers(second, STANDARD, labels, axes)
        return _Probe(numbers, _same(numbers, again), shares, axes)

    def refuse_too_large(self, bags: int) -> None:
        each = self._probe.numbers.size
        remedy = "Ask for fewer bags, or return fewer numbers."
        refuse_too_many_values(bags * each, f"{bags:,} bags x {each:,} outputs", remedy)

    def fingerprint(self) -> str:
        probe = [f"{number:.9g}" for number in self._probe.numbers.ravel()]
        data = map(digestible, self.parts)
        return digest(probe, *list_code_symbols(self.fn), self.space, *data)

    def identity(self, bags: Bags) -> Identity:
        if not self._probe.repeats:
            raise ValueError(
                "fn returned different outputs for the same data, so its bags cannot be matched "
                "with kept ones. Take its randomness from a parameter named rng or seed, which "
                "gets a value for each bag."
            )
        before = identity_of(self.fn, self.parts)
        # Without repeats, since the order of a repeated block's rows is not yet known.
        counts = bags.batch(np.arange(1)).counts.clip(max=1)
        with suppress(BagError, ValueError), one_blas_thread():
            self._call(Batch(counts, np.zeros(1, int), 0))
        # What a call changes, such as a counter or a buffer, is no part of what the function is.
        after = identity_of(self.fn, self.parts)
        sure = dict(before.sure.items() & after.sure.items())
        sure[PORTABLE_PART] = digest(*map(digestible, self.parts))
        return Identity(sure, dict(before.doubtful.items() & after.doubtful.items()), self)

    def compute_probes(self, standard: FunctionStandard) -> dict[str, Array]:
        return {"output": self._probe.numbers.ravel()}

    def find_mismatch(self, standard: FunctionStandard, probes: Mapping[str, Array]) -> str | None:
        if "output" in probes and not _same(self._probe.numbers.ravel(), probes["output"]):
            return "it gives all the data another output"
        return None

    def reproduces(self, batch: Batch, fits: FunctionFits) -> bool:
        return _same(self.fit(batch).outputs, fits.outputs)

    def fit_standard(self, bags: Bags, cores: int) -> FunctionStandard:
        whole, axes = Batch.whole(len(self.rows.labels), bags.seed), self._probe.axes
        start = time.perf_counter()
        [value] = self._call(whole)
        slow = time.perf_counter() - start > _SLOW_SECONDS
        outputs = self._checked([_numbers(value, STANDARD, None, axes)], whole.bag_ids)
        blocks = bags.units.unit_of_row if bags.units.noun == "block" else None
        return FunctionStandard(outputs=outputs, slow=slow, labels=_labels_of(value), blocks=blocks)

    def started(self, standard: FunctionStandard) -> Self:
        probe, fitter = self._probe, copy.copy(self)
        fitter._shape, fitter._labels = standard.outputs.shape[1:], standard.labels
        fitter._blocks, fitter._one_at_a_time = standard.blocks, probe.shares
        if standard.slow:
            fitter.block_size = _SLOW_BLOCK
        elif self.vectorized:
            fitter.block_size = int(np.clip(_VECTORIZED_COUNTS // len(self.rows.labels), 8, 4096))
        else:
            fitter.block_size = _QUICK_BLOCK
        return fitter

    def fit(self, batch: Batch) -> FunctionFits:
        values, bag_ids, shape = self._call(batch), batch.bag_ids, self._shape
        plain = type(values) is np.ndarray and values.dtype.kind in "biuf"
        if not (plain and np.shape(values)[1:] == shape):
            values = [
                _numbers(value, bag, self._labels, self._probe.axes)
                for value, bag in zip(values, bag_ids, strict=True)
            ]
            for value, bag in zip(values, bag_ids, strict=True):
                if value.shape != shape:
                    raise BagError(
                        bag, f"fn returned shape {value.shape}, but {shape} for all the data."
                    )
        return FunctionFits(outputs=self._checked(values, bag_ids))

    def _call(self, batch: Batch) -> Any:
        counts, bag_ids, seeds = batch.counts, batch.bag_ids, np.zeros(len(batch), int)
        if self._seed_name:
            seeds = (batch.uniforms("function") * 2**31).astype(int)
        if not self.vectorized:
            return list(map(self._apply_to_rows, bag_ids, seeds.tolist(), counts))
        try:
            values = self._apply(bag_ids[0], seeds, list(map(own_copy, self.parts)), counts.copy())
        except BagError:
            if len(batch) > 1:
                # Find the bag at fault.
                for bag in range(len(batch)):
                    self._call(batch[bag : bag + 1])
            raise
        shape = (len(values),) if isinstance(values, list) else np.shape(values)
        if shape[:1] != (len(counts),):
            raise ValueError(
                f"A vectorized fn must return one output for each row of counts ({len(counts)}); "
                f"got shape {shape}."
            )
        if isinstance(values, pd.DataFrame):
            return [row for _, row in values.iterrows()]
        return values if isinstance(values, list) or np.ma.is_masked(values) else np.asarray(values)

    def _apply_to_rows(self, bag: int, seed: int, counts: Array) -> object:
        rows = np.flatnonzero(counts)
        weights = {"sample_weight": counts[rows]} if self._weighted else {}
        rows = rows if self._weighted else rows.repeat(counts[rows].astype(int))
        if self._blocks is not None and not self._weighted:
            # A block that is drawn twice comes twice whole, so that neighbours stay neighbours.
            copy_number = np.arange(len(rows)) - np.searchsorted(rows, rows)
            rows = rows[np.lexsort([copy_number, self._blocks[rows]])]
        return self._apply(bag, seed, [rows_taken(part, rows) for part in self.parts], **weights)

    def _apply(self, bag: int, seed: Any, parts: list[Any], *counts: Array, **keywords: Any) -> Any:
        if self._seed_name == "rng":
            seed = [*map(np.random.default_rng, seed)] if counts else np.random.default_rng(seed)
        keywords |= {self._seed_name: seed} if self._seed_name else {}
        try:
            with _SHARED_OUTPUT if self._one_at_a_time else nullcontext():
                value: Any = self.fn(
                    *(parts if self._unpacks else [tuple(parts)]), *counts, **keywords
                )
                if hasattr(type(value), "indexes") and value.indexes and value.ndim <= 2:  # xarray
                    value = value.to_pandas()
                return value if np.isscalar(value) else copy.deepcopy(value)
        except Exception as error:
            raise BagError(bag, f"fn raised {type(error).__name__}: {error}") from error

    def _checked(self, values: Array | Sequence[object], bag_ids: Array) -> Array:
        outputs = np.asarray(values, float)
        points = outputs.reshape(len(outputs), -1)
        if not (finite := np.isfinite(points).all(1)).all():
            raise BagError(bag_ids[finite.argmin()], "fn returned NaN or an infinite value.")
        if self.space is not None and (found := self.space.outside(points)):
            raise BagError(bag_ids[found[0]], f"its output {found[1]}")
        return outputs


def _same(first: Array, second: Array) -> bool:
    """But for rounding, which may follow the size of a block."""
    rounding = 1e-9 * np.abs(np.nan_to_num(first)).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, 1e-7, rounding, True)


def _labels_of(value: object) -> Array | None:
    if not isinstance(value, pd.Series):
        return None
    index = value.index if value.index.dtype.kind in "iuf" else value.index.map(str)
    return np.array(index.tolist())


def _numbers(value: Any, bag: int, labels: Array | None, axes: list[pd.Index] | None) -> Array:
    """In the order of the ``labels`` or ``axes`` that the output for all the data has."""
    if isinstance(value, pd.Series) and labels is not None:
        value = value.set_axis(value.index.map(str)) if labels.dtype.kind == "U" else value
        value = _aligned(value, [pd.Index(labels)], bag)
    elif isinstance(value, pd.DataFrame) and axes is not None:
        value = _aligned(value, axes, bag)
    if np.ma.is_masked(value):
        raise BagError(bag, "fn returned a masked value.")
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError
        return np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise BagError(bag, f"fn must return real numbers; got {value!r}.") from error


def _aligned(value: Any, axes: list[pd.Index], bag: int) -> Any:
    for axis, (own, wanted) in enumerate(zip(value.axes, axes, strict=True)):
        if own.equals(wanted) or own.tolist() == wanted.tolist():
            continue
        odd = sorted(set(own) ^ set(wanted), key=str) or own[own.duplicated()].tolist()
        if odd or wanted.has_duplicates:
            raise BagError(
                bag,
                f"fn's labels differ from those for all the data, in {odd}. Reindex its result.",
            )
        value = value.take(own.get_indexer(wanted), axis=axis)
    return value
