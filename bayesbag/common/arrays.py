"""Array types, and the few array helpers that every layer uses."""

import hashlib
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]


def chunks(total: int, size: int, start: int = 0) -> Iterator[slice]:
    """Cut ``start..total`` into slices of at most ``size``."""
    size = max(1, size)
    return (slice(low, min(low + size, total)) for low in range(start, total, size))


def digest(*parts: object) -> str:
    """Hash arrays by their values and anything else by its ``repr``."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            hasher.update(repr(part.shape).encode())
            hasher.update(np.ascontiguousarray(part, dtype=float).tobytes())
        else:
            hasher.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return hasher.hexdigest()


def differs(after: Array, before: Array) -> Array:
    """By more than rounding."""
    return ~np.isclose(after, before, rtol=1e-13, atol=0, equal_nan=True)


def is_monotonic(values: Array) -> bool:
    """Return whether a vector never decreases, or never increases."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def standard_error(values: Array) -> Array:
    """Of the mean along the first axis; 0 for one value."""
    return values.std(0) / np.sqrt(max(len(values) - 1, 1))


def normalised(log_weights: Array, axis: int = -1) -> Array:
    """Weights that sum to 1 from their logs; NaN where every log weight is -inf."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis, keepdims=True))
    weights /= weights.sum(axis, keepdims=True)
    return weights


def systematic_choice(weights: Array, size: int, offset: Array | float = 0.5) -> Array:
    """Choose ``size`` positions along the last axis, in order and in proportion to ``weights``.

    A position is chosen ``size * weight`` times, rounded up or down. With ``offset`` uniform
    on (0, 1) the rounding has no bias.
    """
    reached = np.cumsum(weights, -1)
    reached = np.floor(reached / reached[..., -1:] * size + offset).clip(0, size).astype(int)
    times = np.diff(reached, prepend=0)
    positions = np.broadcast_to(np.arange(weights.shape[-1]), weights.shape)
    return np.repeat(positions.ravel(), times.ravel()).reshape(*weights.shape[:-1], size)


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController()


class _SharedLimit:
    """The setting is the whole process's, so only the last of overlapping users restores it."""

    lock, users, limits = threading.Lock(), 0, ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Bags are the parallel work. BLAS threads would fight them for the cores."""
    with _SharedLimit.lock:
        _SharedLimit.limits.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        _SharedLimit.users += 1
    try:
        yield
    finally:
        with _SharedLimit.lock:
            _SharedLimit.users -= 1
            if not _SharedLimit.users:
                _SharedLimit.limits.close()
