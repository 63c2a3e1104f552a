"""Jumps of a position's discrete coordinates, and those that follow, in a compiled program."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.compiled.discrete_levels import MAX_SWEPT_LEVELS, bounded_levels
from bayesbag.fitters.pymc.compiled.independence import independent_sets
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
from bayesbag.fitters.pymc.compiled.lowering import REFUSALS, Lowered, Tree, to_jax

_MOST_TRIES = 200
"""In a sweep. While they fit in, a value gets one for each of its other levels."""
_TRIES_TOGETHER = 6
"""The most, where all values jump at once. Many values seldom have distant modes each."""
_LEAST_REACH = 32
"""Of the jumps of a value without bounds. They also reach twice as far as its own size."""
_FEW_VALUES, _LEVELS_SEEN = 8, 4
"""So few jump in turn. More are tested for independence, at so many levels each."""
_LEAPS = (2, 100)
"""The least and the most length of a continuous jump, in units of the metric."""
_ROUNDING = 1e-6

_Heights = Callable[[jax.Array], jax.Array]


class _Tries(NamedTuple):
    """Those of one sweep, in order, by the coordinates that jump together in each."""

    coordinates: Array
    low: Array
    levels: Array
    """A jump past the last level comes in at the first. 0 if the range is long or not fixed."""
    reach: Array
    """Every jump is shorter."""


class Jumps:
    """Values that are independent, given the continuous ones, jump at once. Others take turns."""

    def __init__(self, density: JaxDensity) -> None:
        graph = density.graph
        discrete, bounded = np.flatnonzero(~graph.continuous), bounded_levels(graph)
        low, levels = graph.start[discrete], np.zeros(len(discrete))
        reach = np.maximum(2 * np.abs(low), _LEAST_REACH)
        if bounded:
            first, reach = np.array([(own[0], len(own)) for own in bounded], float).T
            is_swept = reach <= MAX_SWEPT_LEVELS
            low = np.where(is_swept, first, low)
            levels = np.where(is_swept, reach, 0)
        seen = [
            range(int(own), int(own + most))
            for own, most in zip(low, reach.clip(1, _LEVELS_SEEN), strict=True)
        ]
        apart = _terms_apart(density, seen)
        self._terms, owners = apart and apart[0], apart and apart[1]
        tries = np.maximum(np.minimum(levels - 1, _MOST_TRIES // len(low)), np.log2(reach))
        order = np.arange(len(low)).repeat(np.ceil(tries).astype(int))[:, None]
        if self._terms is not None:
            order = np.tile(np.arange(len(low)), (min(round(tries.max()), _TRIES_TOGETHER), 1))
        sweep = _Tries(*(each[order] for each in (discrete, low, levels, reach)))
        self.shared: Tree = sweep, owners, self._terms and self._terms.constants
        self.holds_data = self._terms is not None and self._terms.holds_data

    def heights(
        self, shared: Tree, noncentred: jax.Array, whole: _Heights, counts: jax.Array
    ) -> _Heights:
        """From a position to the log density that no jumping value reads, then each one's own."""
        tries, owners, constants = shared

        def at(position: jax.Array) -> jax.Array:
            if self._terms is None:
                return jnp.array([0, whole(position)])
            rows, parts = self._terms.function(position, noncentred, *constants)
            terms = jnp.concatenate([counts * jnp.where(counts > 0, rows, 0), parts])
            return jax.ops.segment_sum(terms, owners, 1 + tries.low.shape[1])

        return at

    def swept(
        self, shared: Tree, heights: _Heights, position: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array | bool]:
        """The new position, and whether values that jumped at once proved not to be independent.

        Each jump is as likely as its opposite. Half are of any length, and half mostly short.
        Barker's rule takes or leaves it: Metropolis's would flip an even switch at every sweep.
        """
        tries = shared[0]
        even, down, length, luck = jax.random.uniform(key, (4, *tries.low.shape))
        even = (even < 0.5) & (tries.levels > 0)
        length = jnp.floor(jnp.where(even, 1 + length * (tries.reach - 1), tries.reach**length**2))

        def tried(state: Tree, jump: Tree) -> Tree:
            (position, height), (coordinates, low, levels, move, needed) = state, jump
            old = position[coordinates]
            new = jnp.where(
                levels > 0, low + (old + move - low) % jnp.maximum(levels, 1), old + move
            )
            reached = heights(position.at[coordinates].set(new))[1:]
            taken = jnp.isfinite(reached) & (reached - height[1:] > needed)
            position = position.at[coordinates].set(jnp.where(taken, new, old))
            return (position, height.at[1:].set(jnp.where(taken, reached, height[1:]))), None

        jumps = (*tries[:3], jnp.where(down < 0.5, -length, length), jnp.log(luck / (1 - luck)))
        position, height = jax.lax.scan(tried, (position, heights(position)), jumps)[0]
        if self._terms is None:
            return position, False
        return position, ~jnp.isclose(heights(position), height, _ROUNDING, _ROUNDING).all()


def leapt(logp: _Heights, scores: jax.Array, axes: jax.Array, key: jax.Array) -> jax.Array:
    """Long Metropolis jumps of the continuous coordinates, each along its own row of ``axes``.

    A discrete jump can set one free, as a switch does its coefficient. It is then many times as
    wide as the metric, and NUTS would take long to find that out.
    """
    order, down, length, luck = jax.random.uniform(key, (4, min(len(scores), _MOST_TRIES)))
    along = (
        jnp.arange(len(scores)) if len(order) == len(scores) else (order * len(scores)).astype(int)
    )

    def tried(state: Tree, jump: Tree) -> Tree:
        (scores, height), (coordinate, move, needed) = state, jump
        new = (
            scores + move * axes[coordinate] if axes.ndim == 2 else scores.at[coordinate].add(move)
        )
        reached = logp(new)
        taken = jnp.isfinite(reached) & (reached - height > needed)
        return (jnp.where(taken, new, scores), jnp.where(taken, reached, height)), None

    moves = jnp.where(down < 0.5, -1, 1) * _LEAPS[0] * (_LEAPS[1] / _LEAPS[0]) ** length
    return jax.lax.scan(tried, (scores, logp(scores)), (along, moves, jnp.log(luck)))[0][0]


def _terms_apart(density: JaxDensity, levels: list[range]) -> tuple[Lowered, Array] | None:
    """The rows and the prior's parts, and 1 + the place of the only value that each reads."""
    if len(levels) <= _FEW_VALUES:
        return None
    graph, noncentred = density.graph, np.ones(density.graph.switches)
    how = independent_sets(density.with_noncentred(noncentred), levels)
    if how is None or how.of_coordinate.max() < len(levels):
        return None
    owners = np.append(0, 1 + how.of_coordinate.argsort())[np.append(how.of_row, how.of_part)]
    with suppress(*REFUSALS):
        terms = [graph.likelihood_by_row(), graph.prior_by_part()]
        return to_jax(graph.inputs[:2], terms, [graph.start, noncentred]), owners
    return None
