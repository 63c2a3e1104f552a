"""The functions of ``streams`` as compiled loops. They give the same numbers, ten times as fast."""

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.resampling import streams
from bayesbag.resampling.streams import STRIDE

scrambled = numba.njit(inline="always")(streams.scrambled)
unit_interval = numba.njit(inline="always")(streams.unit_interval)


@numba.njit(inline="always")
def _uniform(start: np.uint64, position: int) -> float:
    return unit_interval(scrambled(start + np.uint64(position + 1) * STRIDE))


@cached_kernel(nogil=True)
def uniforms(starts: Array, size: int) -> Array:
    out = np.empty((len(starts), size))
    for row in range(len(starts)):
        start = starts[row]
        for position in range(size):
            out[row, position] = _uniform(start, position)
    return out


@cached_kernel(nogil=True)
def counts_with_replacement(starts: Array, units: Array, sizes: Array) -> Array:
    out = np.zeros((len(starts), units.sum()))
    chosen = np.empty(sizes.max(), np.uint32)
    for row in range(len(starts)):
        start, first, used = starts[row], 0, 0
        for stratum in range(len(units)):
            available, size = units[stratum], sizes[stratum]
            # Two loops, because the first can then run on vectors.
            for draw in range(size):
                chosen[draw] = first + int(_uniform(start, used + draw) * available)
            counts = out[row]
            for draw in range(size):
                counts[chosen[draw]] += 1
            first, used = first + available, used + size
    return out


@cached_kernel(nogil=True)
def counts_without_replacement(starts: Array, units: Array, sizes: Array) -> Array:
    out = uniforms(starts, units.sum())
    for row in range(len(starts)):
        unit = 0
        for stratum in range(len(units)):
            wanted = sizes[stratum]
            for left in range(units[stratum], 0, -1):
                taken = int(out[row, unit] * left) < wanted
                out[row, unit] = taken
                wanted -= taken
                unit += 1
    return out
