"""The kernel of enumeration: walk the tree of models, eliminating one column at each node.

Bags are the last axis of every array and the innermost loop, which the compiler vectorises.
The first walk finds each bag's normalising constant, and the second adds up weights. So no
bags x models array is needed.
"""

from typing import NamedTuple

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.conjugate.products import DEPENDENT
from bayesbag.fitters.subsets.arithmetic import IMPOSSIBLE, KERNEL, exp, log
from bayesbag.fitters.subsets.mixture_of_g import NO_CELLS, log_factor, shrinkage_moments
from bayesbag.fitters.subsets.tree import Nodes

_Arrays = tuple[Array, ...]

_BLOCK_VALUES = 2**23
"""Values in a block's Gram matrices, over all levels of the walk: 64 MB."""


class Sinks(NamedTuple):
    """Arrays that a walk fills with a value for every model. It skips those that are empty."""

    totals: Array = np.empty((2, 0))
    """Each model's weight, and its square, summed over the bags."""
    shares: Array | None = None
    """How much each bag counts in ``totals``; by default 1."""
    weights: Array = np.empty((0, 0), np.float32)
    """Bags x models or more, in single precision."""
    places: Array = np.empty(0, np.int32)
    """Each model's column in ``weights``, or -1 for none. By default, its own number."""
    log_weights: Array = np.empty((0, 0))
    """Bags x models, before normalising."""


class Mixing(NamedTuple):
    """For a prior that mixes over g, under which each model has its own shrinkage s."""

    cells: Array = NO_CELLS[None][:0]
    """A table for each size of bag."""
    table_of_bag: Array = np.empty(0, np.int64)
    power: int = 0
    """Each model's weight is multiplied by E(s ** power). In place of the scale of sigma^2
    stands that of (1 - s) sigma^2 for the power 0, and otherwise that of s sigma^2."""


class Walked(NamedTuple):
    """Sums over the models, by their weights. Bags are the last axis."""

    log_total: Array
    """The log of the weights' normalising constant."""
    inclusion: Array
    """Each column's probability of being in the model."""
    noise: Array
    """The scale of sigma^2."""
    first: Array
    """The least-squares coefficients b."""
    second: Array
    """b b' plus the inverse Gram matrix times E(sigma^2) / shrinkage, in the upper triangle."""


@numba.njit(inline="always", **KERNEL)
def _add_product(out: Array, sign: float, a: Array, b: Array) -> None:
    for bag in range(len(out)):
        out[bag] += sign * a[bag] * b[bag]


@numba.njit(inline="always", **KERNEL)
def _move(out: Array, source: Array) -> None:
    for bag in range(len(out)):
        out[bag] += source[bag]
        source[bag] = 0.0


@numba.njit(inline="always", **KERNEL)
def _add_coefficient(
    row: Array,
    inverse: Array,
    column: int,
    later: int,
    diagonal: bool,
    mass: Array,
    noise: Array,
    noise_factor: Array,
    first: Array,
    second: Array,
    first_above: Array,
    second_above: Array,
    work: Array,
) -> None:
    """Add a column's coefficient to a subtree's moments, by back substitution, and pass them up.

    The coefficient is (row[response] - sum of row[k] * b[k] over later k) * inverse, plus noise.
    ``diagonal`` says that no model below has two later columns.
    """
    last = len(row) - 1
    mean, square, cross = work[0], work[1], work[2]
    for bag in range(len(mean)):
        mean[bag] = mass[bag] * row[last, bag]
        square[bag] = noise[bag] * noise_factor[bag]
    for k in range(later, last):
        _add_product(mean, -1.0, row[k], first[k])
        _add_product(cross, 1.0, row[last], first[k])
        for m in range(k if diagonal else later, k + 1 if diagonal else last):
            _add_product(cross, -1.0, row[m], second[min(k, m), max(k, m)])
        for bag in range(len(mean)):
            cross[bag] *= inverse[bag]
        _add_product(square, -1.0, row[k], cross)
        _move(second_above[column, k], cross)
    for bag in range(len(mean)):
        mean[bag] *= inverse[bag]
    _add_product(square, 1.0, row[last], mean)
    _add_product(second_above[column, column], 1.0, square, inverse)
    _move(first_above[column], mean)
    for k in range(later, last):
        _move(first_above[k], first[k])
        for m in range(k, k + 1 if diagonal else last):
            _move(second_above[k, m], second[k, m])


def block_size_for(widest: int, columns: int) -> int:
    """How many bags to walk at once."""
    return int(np.clip(_BLOCK_VALUES // ((widest + 2) * (columns + 2) ** 2), 1, 128))


def walk(
    nodes: Nodes,
    gram: Array,
    update: Array,
    precisions: Array,
    size_priors: Array,
    sinks: Sinks,
    with_moments: bool = False,
    mixing: Mixing | None = None,
) -> Walked:
    """Weigh every model in every bag.

    Args:
        nodes: The tree of models.
        gram: Bags x columns x columns, with the response last.
        update: Rows of shape, floor, shrinkage, column cost and bag size.
        precisions: Each column's prior precision. Empty under the g-prior.
        size_priors: The log prior of a model, by its size.
        sinks: Where each model's own weight goes.
        with_moments: Whether to sum the coefficients too.
        mixing: Given under the Zellner-Siow prior.
    """
    # The root's column is all zeros.
    gram = np.ascontiguousarray(np.pad(gram.transpose(1, 2, 0), ((1, 0), (1, 0), (0, 0))))
    precisions = np.append(0, precisions) if len(precisions) else precisions
    last, bags, levels = len(gram) - 1, gram.shape[2], int(nodes.depth.max()) + 2
    # Level d holds what is left after d eliminations, and the sums over the subtree below.
    left = np.empty((levels, *gram.shape))
    left[0] = gram
    by_level, by_bag = np.zeros((5, levels, bags)), np.zeros((9, bags))
    by_bag[0], by_bag[2] = IMPOSSIBLE, 1
    by_bag[3] = 1 / (update[2] * np.maximum(update[0] - 1, 1e-100))
    size = last * with_moments
    first, second = np.zeros((levels, size, bags)), np.zeros((levels, size, size, bags))
    inclusion, path = np.zeros((last, bags)), np.empty(levels, np.int64)
    shares = np.ones(bags) if sinks.shares is None else sinks.shares
    given = (gram, update, precisions, size_priors, shares, sinks.places)
    _walk(
        tuple(nodes),
        given,
        mixing or Mixing(),
        (left, by_level, by_bag, path),
        (sinks.totals, sinks.log_weights, sinks.weights, inclusion, first, second),
    )
    return Walked(by_bag[0] + np.log(by_bag[1]), inclusion, by_level[4, 0], first[0], second[0])


@cached_kernel(**KERNEL)
def _walk(
    nodes: _Arrays, given: _Arrays, mixing: Mixing, scratch: _Arrays, results: _Arrays
) -> None:
    columns, depths, sizes = nodes
    gram, update, precisions, size_priors, bag_weights, places = given
    left, by_level, by_bag, path = scratch
    totals, log_weights, plain_weights, inclusion, first, second = results
    last, bags, with_moments = len(gram) - 1, gram.shape[2], first.shape[1] > 0
    shape, floor, shrinkage, column_cost, bag_size = (
        update[0],
        update[1],
        update[2],
        update[3],
        update[4],
    )
    cost, rank, inverse, mass, noise = (
        by_level[0],
        by_level[1],
        by_level[2],
        by_level[3],
        by_level[4],
    )
    best, total, ones, noise_factor = by_bag[0], by_bag[1], by_bag[2], by_bag[3]
    scale, weight, work = by_bag[4], by_bag[5], by_bag[6:]

    deepest = len(left) - 2
    for summing in (False, True):
        model = 0
        for node in range(len(columns)):
            column, depth = np.int64(columns[node]), np.int64(depths[node])
            following = np.int64(depths[node + 1]) if node + 1 < len(columns) else 0
            path[depth], pivots, reciprocal = column, left[depth, column, column], inverse[depth]
            before, after = cost[depth], cost[depth + 1]
            if len(precisions) and column:
                least = precisions[column]
                for bag in range(bags):
                    pivot = pivots[bag] if pivots[bag] > least else least
                    reciprocal[bag] = 1 / pivot
                    after[bag] = before[bag] + 0.5 * log(pivot * (1 / least))
            else:
                squares = gram[column, column]
                for bag in range(bags):
                    reciprocal[bag] = (
                        1 / pivots[bag] if pivots[bag] > DEPENDENT * squares[bag] else 0.0
                    )
                above, here = rank[depth], rank[depth + 1]
                for bag in range(bags):
                    here[bag] = above[bag] + (1.0 if reciprocal[bag] > 0 else 0.0)
                for bag in range(bags):
                    spent = here[bag] * column_cost[bag]
                    after[bag] = (
                        spent if here[bag] < bag_size[bag] or here[bag] == 0 else -IMPOSSIBLE
                    )

            for i in range(column + 1 if following > depth else last, last + 1):
                own = left[depth, column, i]
                # Children that have none need only their own pivot, and their link to the response.
                for j in range(i, last + 1, max(last - i, 1) if depth == deepest - 1 else 1):
                    out, old, other = (
                        left[depth + 1, i, j],
                        left[depth, i, j],
                        left[depth, column, j],
                    )
                    for bag in range(bags):
                        out[bag] = old[bag] - own[bag] * reciprocal[bag] * other[bag]

            if sizes[node] >= 0:
                residual, log_prior = left[depth + 1, last, last], size_priors[sizes[node]]
                for bag in range(bags):
                    scale[bag] = floor[bag] + 0.5 * shrinkage[bag] * (
                        residual[bag] if residual[bag] > 0 else 0.0
                    )
                for bag in range(bags):
                    weight[bag] = log_prior - after[bag] - shape[bag] * log(scale[bag])
                for bag in range(len(mixing.table_of_bag)):
                    cells, slopes = mixing.cells[mixing.table_of_bag[bag]], rank[depth + 1, bag] - 1
                    weight[bag] += log_factor(cells, bag_size[bag], slopes, floor[bag], scale[bag])
                if summing:
                    own, own_noise, weights, squared = mass[depth + 1], noise[depth + 1], 0.0, 0.0
                    for bag in range(bags):
                        own[bag] = exp(weight[bag] - best[bag]) * total[bag]
                    for bag in range(bags):
                        own_noise[bag] = own[bag] * scale[bag]
                        weights += bag_weights[bag] * own[bag]
                        squared += bag_weights[bag] * own[bag] * own[bag]
                    place = places[model] if len(places) else model
                    if len(plain_weights) and place >= 0:
                        for bag in range(bags):
                            plain_weights[bag, place] = own[bag]
                    for bag in range(len(mixing.table_of_bag) * with_moments):
                        mean, square, kept, lost = shrinkage_moments(
                            mixing.cells[mixing.table_of_bag[bag]],
                            bag_size[bag],
                            rank[depth + 1, bag] - 1,
                            floor[bag],
                            scale[bag],
                        )
                        own_noise[bag] = own[bag] * (kept if mixing.power else lost)
                        own[bag] *= (1.0, mean, square)[mixing.power]
                    if totals.shape[1]:
                        totals[0, model], totals[1, model] = weights, squared
                else:
                    for bag in range(bags):
                        gain = weight[bag] - best[bag]
                        ratio = exp(-abs(gain))
                        total[bag] = total[bag] * ratio + 1 if gain > 0 else total[bag] + ratio
                        best[bag] = weight[bag] if gain > 0 else best[bag]
                    if len(log_weights):
                        for bag in range(bags):
                            log_weights[bag, model] = weight[bag]
                model += 1

            # Leave each finished subtree: hand its sums to the level above.
            for level in range(depth, following - 1 if summing else depth, -1):
                done, below = path[level], level + 1
                if with_moments:
                    later = done + 1 if level < depth else last
                    _add_coefficient(
                        left[level, done],
                        inverse[level],
                        done,
                        later,
                        level == deepest - 1,
                        mass[below],
                        noise[below],
                        noise_factor,
                        first[below],
                        second[below],
                        first[level],
                        second[level],
                        work,
                    )
                _add_product(inclusion[done], 1.0, mass[below], ones)
                _move(mass[level], mass[below])
                _move(noise[level], noise[below])
        for bag in range(bags):
            total[bag] = 1 / total[bag]
