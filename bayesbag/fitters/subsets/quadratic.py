"""One bag as a Gram matrix, and the evidence that a model's least squares then give."""

from typing import NamedTuple

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.subsets.arithmetic import HELPER, IMPOSSIBLE, KERNEL, log
from bayesbag.fitters.subsets.mixture_of_g import log_factor


class Quadratic(NamedTuple):
    """For a Gaussian response it is exact. For any other it expands the log-likelihood."""

    gram: Array
    """With the response last."""
    least: Array
    """A column whose pivot is no more than this depends on the others."""
    costs: Array
    """What each independent column takes off the log evidence."""
    proper: bool
    """Whether the prior is in ``gram``. Then ``least`` is a floor, and each pivot has a cost."""
    size: float
    """Of the bag, under a g-prior: a model has an evidence only if its rank is below it."""
    shape: float
    """This and the next two are as in ``Update``. A shape of 0 means a known variance of 1."""
    floor: float
    shrinkage: float
    cells: Array
    """Of the Zellner-Siow prior; empty under any other."""


@numba.njit(forceinline=True, **HELPER)
def scale_at(bag: Quadratic, squares: float) -> float:
    """The scale of sigma^2, given the residual sum of squares."""
    return bag.floor + 0.5 * bag.shrinkage * max(squares, 0.0)


@numba.njit(forceinline=True, **HELPER)
def log_evidence(bag: Quadratic, rank: int, squares: float, cost: float) -> float:
    """Up to the bag's constant."""
    if rank >= bag.size:
        return IMPOSSIBLE
    if bag.shape == 0:
        return -cost - squares / 2
    scale = scale_at(bag, squares)
    value = -cost - bag.shape * log(scale)
    if len(bag.cells):
        value += log_factor(bag.cells, bag.size, rank - 1.0, bag.floor, scale)
    return value


@numba.njit(forceinline=True, **HELPER)
def usable(bag: Quadratic, column: int, pivot: float) -> float:
    """The pivot of a column that comes in; 0 if it depends on those that are in."""
    if pivot > bag.least[column]:
        return pivot
    return bag.least[column] if bag.proper else 0.0


@numba.njit(forceinline=True, **HELPER)
def cost_of(bag: Quadratic, column: int, pivot: float) -> float:
    """Of a column that comes in or, with the negative pivot of a swept column, goes out."""
    cost = bag.costs[column] if pivot > 0 else -bag.costs[column]
    return cost + 0.5 * log(abs(pivot)) if bag.proper else cost


@numba.njit(**HELPER)
def eliminated(
    bag: Quadratic, columns: Array, leaving: int, block: Array, rank: int, cost: float
) -> float:
    """The log evidence once the first ``leaving`` of the columns go out, and the rest come in.

    ``block`` has their part of the swept matrix in its upper triangle, with the response last.
    """
    last = len(columns)
    for place in range(last):
        pivot = block[place, place]
        if place >= leaving:
            pivot = usable(bag, columns[place], pivot)
        if pivot != 0:
            rank += 1 if place >= leaving else -1
            cost += cost_of(bag, columns[place], pivot)
            for later in range(place + 1, last + 1):
                factor = block[place, later] / pivot
                for other in range(later, last + 1):
                    block[later, other] -= factor * block[place, other]
    return log_evidence(bag, rank, block[last, last], cost)


@numba.njit(**HELPER)
def columns_of(member: Array, starts: Array, room: Array) -> int:
    """Write a model's columns at the start of ``room``, and return their number."""
    count = 0
    for term in range(len(member)):
        if member[term]:
            for column in range(starts[term], starts[term + 1]):
                room[count] = column
                count += 1
    return count


def log_evidences(bag: Quadratic, members: Array, starts: Array) -> Array:
    """For each model (models x terms), up to the bag's constant."""
    found = np.empty(len(members))
    room, block = np.empty(len(bag.gram), np.int64), np.empty_like(bag.gram)
    _log_evidences(bag, np.ascontiguousarray(members), starts, room, block, found)
    return np.where(found > IMPOSSIBLE / 2, found, -np.inf)


@cached_kernel(**KERNEL)
def _log_evidences(
    bag: Quadratic, members: Array, starts: Array, room: Array, block: Array, found: Array
) -> None:
    for model in range(len(members)):
        columns = room[: columns_of(members[model], starts, room)]
        room[len(columns)] = len(bag.gram) - 1
        for a in range(len(columns) + 1):
            for b in range(a, len(columns) + 1):
                block[a, b] = bag.gram[room[a], room[b]]
        found[model] = eliminated(bag, columns, 0, block, 0, 0.0)
