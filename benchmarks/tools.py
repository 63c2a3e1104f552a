"""Clocks and fresh processes."""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

CORES = len(os.sched_getaffinity(0))


def timed(call, repeats=1):
    """The fastest of some calls, in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def _measured(function, arguments, cache):
    if cache:
        os.environ |= dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], cache)
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    result = function(*arguments)
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return result, peak / 1024


def in_fresh_process(function, *arguments, caches=None):
    """Its result, and its peak memory in MB. The function must do its own heavy imports.

    ``caches`` is a folder for all compile caches, in place of the usual ones.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, function, arguments, caches).result()


def with_empty_caches(function, *arguments):
    with tempfile.TemporaryDirectory() as caches:
        return in_fresh_process(function, *arguments, caches=caches)


def workload(name):
    from shapes import SHAPES
    from workloads import WORKLOADS

    return (WORKLOADS | SHAPES)[name]
