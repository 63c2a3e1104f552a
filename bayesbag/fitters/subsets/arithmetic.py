"""What the kernels share: their compiler options, and arithmetic that vectorises."""

import numba
import numpy as np

from bayesbag.common.arrays import Array

# Without numba's reference counts (_nrt) a view of an array is free, but nothing can be allocated.
KERNEL = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "_nrt": False,
}
HELPER = KERNEL | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""For what only other kernels call. It compiles sooner without a way in from Python."""

IMPOSSIBLE = -1e300
"""Stands for a log weight of -inf."""


@numba.njit(forceinline=True, **HELPER)
def log(x: float) -> float:
    """log(x) for x > 0. A call to the library's own would stop the loop from vectorising."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19)))))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail)))
    return 2 * s * series + 0.6931471805599453 * np.int32(exponent)


@numba.njit(forceinline=True, **HELPER)
def exp(x: float) -> float:
    """exp(x) for x up to 700, and 0 below -300, where its square would soon underflow."""
    clipped = x if x > -300.0 else -300.0
    power = np.floor(clipped * 1.4426950408889634 + 0.5)
    r = clipped - power * 0.6931471805599453
    tail = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800))))
    series = 1 + r * (
        1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * tail)))))
    )
    scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
    return series * scale if x > -300.0 else 0.0


@numba.njit(forceinline=True, **HELPER)
def add_multiple(out: Array, factor: float, values: Array) -> None:
    for place in range(len(out)):
        out[place] += factor * values[place]


@numba.njit(forceinline=True, **HELPER)
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for place in range(len(a)):
        total += a[place] * b[place]
    return total
