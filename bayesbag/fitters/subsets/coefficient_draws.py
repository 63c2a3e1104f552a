"""Draw coefficients from the posteriors of given models of a Gaussian response."""

import math

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.subsets.arithmetic import KERNEL, add_multiple, dot
from bayesbag.fitters.subsets.quadratic import columns_of

_NODES, _NEGLIGIBLE = 96, 25.0
"""Of the grid in log g, which stops where the log density has fallen by at least so much."""


def least_squares(
    gram: Array, least: Array, proper: bool, members: Array, starts: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """For bags x models: the coefficients, residual sums of squares and ranks.

    ``noise`` (bags x models x columns) comes as standard normal numbers, and is left with the
    covariance of those coefficients at sigma = 1. The rest is as in ``Quadratic``, by bag.
    """
    size = gram.shape[1]
    mean, tallies = np.zeros_like(noise), np.empty((*members.shape[:2], 2))
    room = np.empty(size, np.int64), np.empty((size, size)), np.empty((2, size))
    _least_squares(gram, least, proper, members, starts, room, mean, noise, tallies)
    return mean, tallies[..., 0].clip(0), tallies[..., 1]


@cached_kernel(**KERNEL)
def _least_squares(
    grams: Array,
    least: Array,
    proper: bool,
    members: Array,
    starts: Array,
    room: tuple[Array, Array, Array],
    mean: Array,
    noise: Array,
    tallies: Array,
) -> None:
    columns, root, sides = room
    fit, spread = sides[0], sides[1]
    for bag in range(len(grams)):
        gram, last = grams[bag], grams.shape[1] - 1
        for model in range(members.shape[1]):
            rank, own = 0, noise[bag, model]
            for place in range(columns_of(members[bag, model], starts, columns)):
                column, row = columns[place], root[rank]
                for other in range(rank):
                    left = gram[column, columns[other]] - dot(row[:other], root[other, :other])
                    row[other] = left / root[other, other]
                pivot = gram[column, column] - dot(row[:rank], row[:rank])
                if proper or pivot > least[bag, column]:
                    row[rank] = math.sqrt(max(pivot, least[bag, column]))
                    fit[rank] = (gram[column, last] - dot(row[:rank], fit[:rank])) / row[rank]
                    columns[rank], spread[rank] = column, own[column]
                    rank += 1
            tallies[bag, model, 0] = gram[last, last] - dot(fit[:rank], fit[:rank])
            tallies[bag, model, 1] = rank
            for column in range(last):
                own[column] = 0.0
            for place in range(rank - 1, -1, -1):
                column, row = columns[place], root[place]
                mean[bag, model, column] = fit[place] / row[place]
                own[column] = spread[place] / row[place]
                add_multiple(fit[:place], -mean[bag, model, column], row[:place])
                add_multiple(spread[:place], -own[column], row[:place])


def drawn_shrinkage(size: Array, slopes: Array, unexplained: Array, uniforms: Array) -> Array:
    """g / (1 + g) under the Zellner-Siow prior, for models with this 1 - R^2 in bags of a size."""
    size, slopes, unexplained = (each[..., None] for each in (size, slopes, unexplained))
    low = np.log(size / (4 * _NEGLIGIBLE + 4 * slopes))
    high = np.log(size / unexplained) + 2 * _NEGLIGIBLE / (slopes + 1) + 2
    log_g = low + (high - low) * (np.arange(_NODES) + uniforms[..., :1]) / _NODES
    g = np.exp(log_g)
    twice = (size - 1 - slopes) * np.log1p(g) - (size - 1) * np.log1p(g * unexplained)
    twice -= log_g + size / g
    reached = np.exp((twice - twice.max(-1, keepdims=True)) / 2).cumsum(-1)
    chosen = (reached < uniforms[..., 1:] * reached[..., -1:]).sum(-1, keepdims=True)
    return np.take_along_axis(g / (1 + g), chosen, -1)[..., 0]
