"""Random numbers that depend only on a seed and a bag's number.

Each bag has its own SplitMix64 stream (Steele, Lea and Flood 2014). Starting one costs a few
multiplications, where starting a NumPy generator costs more than fitting a conjugate bag.
"""

import importlib
import sys
import zlib
from types import ModuleType
from typing import Any

import numpy as np

from bayesbag.common.arrays import Array, chunks

STRIDE = np.uint64(0x9E3779B97F4A7C15)
"""SplitMix64's step from one state to the next: 2^64 over the golden ratio, made odd."""

_KERNELS = "bayesbag.resampling.stream_kernels"
_CHUNK_VALUES = 2**14
_LOOP_COST = 400
"""Of one turn of a loop in Python, in numbers drawn."""


class _Uncompiled:
    left = 2**25
    """Numbers that NumPy draws in the time that numba takes to start, even from its cache."""


def substream(seed: int, purpose: str) -> int:
    """A seed that is unrelated to ``seed`` and to that of any other purpose."""
    state = np.random.SeedSequence([seed, zlib.crc32(purpose.encode())]).generate_state(1, "u8")
    return int(state[0]) >> 1


def scrambled(state: Any) -> Any:
    """SplitMix64's output function, which turns states into 64 random bits each."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def unit_interval(bits: Any) -> Any:
    """64 random bits, as a number strictly inside (0, 1)."""
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


def _starts(seed: int, bag_ids: Array) -> Array:
    return scrambled(
        scrambled(np.array([seed], np.uint64) + STRIDE) + bag_ids.astype(np.uint64) * STRIDE
    )


def _kernels(work: int) -> ModuleType | None:
    """The compiled loops, once they are worth their start."""
    _Uncompiled.left -= work
    if _Uncompiled.left > 0 and _KERNELS not in sys.modules:
        return None
    return importlib.import_module(_KERNELS)


def _uniforms(starts: Array, size: int) -> Array:
    out, steps = np.empty((len(starts), size)), np.arange(1, size + 1, dtype=np.uint64) * STRIDE
    for part in chunks(len(starts), _CHUNK_VALUES // max(size, 1)):
        out[part] = unit_interval(scrambled(starts[part, None] + steps))
    return out


def uniforms(seed: int, bag_ids: Array, size: int) -> Array:
    """The first ``size`` numbers of each bag's stream."""
    kernels = _kernels(len(bag_ids) * size)
    return (kernels.uniforms if kernels else _uniforms)(_starts(seed, bag_ids), size)


def counts_with_replacement(seed: int, bag_ids: Array, units: Array, sizes: Array) -> Array:
    """Draw ``sizes[s]`` of the ``units[s]`` adjacent units of each stratum s."""
    starts, total = _starts(seed, bag_ids), units.sum()
    if kernels := _kernels(2 * len(starts) * int(sizes.sum())):
        return kernels.counts_with_replacement(starts, units, sizes)
    chosen = (_uniforms(starts, sizes.sum()) * units.repeat(sizes)).astype(int)
    chosen += (units.cumsum() - units).repeat(sizes) + total * np.arange(len(starts))[:, None]
    return np.bincount(chosen.ravel(), minlength=len(starts) * total).reshape(-1, total) * 1.0


def counts_without_replacement(seed: int, bag_ids: Array, units: Array, sizes: Array) -> Array:
    """As above with no repeats, by selection sampling (Knuth's algorithm S)."""
    starts = _starts(seed, bag_ids)
    if kernels := _kernels((len(starts) + _LOOP_COST) * int(units.sum())):
        return kernels.counts_without_replacement(starts, units, sizes)
    left = units.cumsum().repeat(units) - np.arange(units.sum())
    places = np.floor(_uniforms(starts, len(left)) * left).T.copy()
    for stratum, size in zip(np.split(places, units.cumsum()[:-1]), sizes, strict=True):
        wanted = np.full(len(starts), float(size))
        for unit in stratum:
            wanted -= np.less(unit, wanted, out=unit)
    return places.T.copy()
