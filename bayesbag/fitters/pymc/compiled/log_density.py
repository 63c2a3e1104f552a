"""The weighted log density, log prior + counts . pointwise log-likelihood, at many positions."""

import copy
import textwrap
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.compiled.lowering import (
    REFUSALS,
    Lowered,
    Program,
    Tree,
    mapped,
    our_settings,
    to_jax,
)
from bayesbag.fitters.pymc.model.bounded_rewriting import compile_function
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.model.symbolic import PYTENSOR_LOCK

TILE = 16
"""Positions that share one copy of a bag's masked data."""
_MOST_DIFFERENCED = 32
"""Parameters. With more, a gradient by differences costs more than PyMC's own samplers."""
_CALL_VALUES = 2**16
"""Tiles x rows in one call of a program: enough to hide the cost of calling it."""
_MOST_POSITIONS = 256
"""In one call of a program that takes them singly."""
_RELATIVE_STEP = 1e-6
"""Of a central difference: near the cube root of the rounding error, where it errs least."""

_Function = Callable[[jax.Array], jax.Array]


class Target(Protocol):
    """What importance sampling and bridging need of a density."""

    def values(self, positions: Array, counts: Array) -> Array: ...


class SmoothTarget(Target, Protocol):
    """What Newton steps need."""

    def gradients(self, positions: Array, counts: Array) -> tuple[Array, Array]: ...


class LogDensity(ABC):
    """Positions have shape (bags, points, coordinates), and counts (bags, rows)."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph
        self.noncentred = np.ones(graph.switches)
        self.obstacle: str | None = None
        """Why compiled NUTS cannot sample it, if it cannot."""

    def with_noncentred(self, noncentred: Array) -> Self:
        """The same compiled density, with these effects stored as standard scores."""
        density = copy.copy(self)
        density.noncentred = noncentred
        return density

    @abstractmethod
    def values(self, positions: Array, counts: Array) -> Array:
        """The log density, with -inf where it is undefined."""

    @abstractmethod
    def pointwise(self, positions: Array) -> Array:
        """The log-likelihood (points, rows) at positions (points, coordinates)."""

    def prior_parts(self) -> Callable[[Array], Array]:
        """From many positions to the terms of the log prior at each."""
        function = self.graph.prior_parts(self.noncentred)
        return lambda positions: function(positions)[0]


class JaxDensity(LogDensity):
    """The fast density, which also has gradients unless it has an ``obstacle``."""

    def __init__(self, graph: ModelGraph) -> None:
        super().__init__(graph)
        with our_settings():
            self._arrays = [jax.device_put(array.values) for array in graph.row_arrays]
        examples = [graph.start, self.noncentred, *self._arrays]
        self._lowered = to_jax(graph.inputs, [graph.prior, graph.pointwise], examples)
        self.holds_data = self._lowered.holds_data
        """Whether its programs contain an array of the model's, and so must not be cached."""
        self._start_programs(1)

    def _start_programs(self, passes: int) -> None:
        """``passes`` over the rows give one value."""
        graph, self._differenced, self._masks = self.graph, False, True
        rows, self.size = passes * len(graph.rows.labels), len(graph.start)
        self.capacity = int(np.clip(_CALL_VALUES // max(rows, 8 * self.size), 1, 64))
        self._gradient_tile = min(self.size + 1, TILE)
        self._start_weighted_programs()
        self._pointwise = self.make_program(
            self._tile_pointwise, min(self.capacity, 2), self._verify_pointwise
        )
        if not graph.continuous.any():
            self.obstacle = f"{graph.slots[0].name} is discrete, and no variable is continuous"
        elif not self._find_gradient():
            self.obstacle = "JAX finds no gradient of the model"

    def _start_weighted_programs(self) -> None:
        """Masking costs several passes over the rows, so many are first tried as they are."""
        forms = [self]
        if self.capacity == 1 and self.graph.row_arrays:
            forms.insert(0, copy.copy(self))
            forms[0]._masks = False
        verify_values = partial(self._verify_logp, TILE)
        verify_gradients = partial(self._verify_logp, self._gradient_tile)
        self._values = [
            self.make_program(form._tile_values, self.capacity, verify_values) for form in forms
        ]
        self._gradients = [
            self.make_program(form._tile_gradients, self.capacity, verify_gradients)
            for form in forms
        ]

    def make_program(
        self, function: Callable[..., Tree], capacity: int, is_correct: Callable[[Program], bool]
    ) -> Program:
        """Return the ``Program`` of a function that evaluates this density."""
        return Program(function, capacity, None if self.holds_data else is_correct)

    def is_close(self, actual: Array, expected: Array | float) -> bool:
        """Return whether two computations of a log density agree, within the model's rounding."""
        tolerance = np.sqrt(self.graph.rounding)
        return np.allclose(_defined(actual), _defined(np.asarray(expected)), tolerance, tolerance)

    def _compute_reference_logp(self, counts: Array) -> tuple[Array, float]:
        """Return the reference position, and its log density for ``counts`` of shape (rows,)."""
        reference = self.graph.reference
        log_likelihood = counts @ np.where(counts > 0, reference.log_likelihood, 0)
        return reference.position, reference.log_prior + log_likelihood

    def _verify_logp(self, tile: int, program: Program) -> bool:
        counts = (np.arange(len(self.graph.rows.labels)) + 1.0) % 3
        position, expected = self._compute_reference_logp(counts)
        density = self.with_noncentred(self.graph.reference.noncentred)
        actual = density._tiled(program, tile, position[None, None], counts[None])[0]
        return self.is_close(actual, expected)

    def _verify_pointwise(self, program: Program) -> bool:
        reference = self.graph.reference
        density = self.with_noncentred(reference.noncentred)
        [actual] = density._tiled(program, TILE, reference.position[None, None])
        return self.is_close(actual, reference.log_likelihood)

    @property
    def shared(self) -> Tree:
        """What ``weighted`` takes besides the counts."""
        return self.noncentred, self._arrays, self._lowered.constants

    def weighted(self, shared: Tree, counts: jax.Array) -> _Function:
        """Inside a JAX program: one bag's log density, as a function of the position."""
        total = self._total(shared, counts)
        return _with_differences(total, self.graph.continuous) if self._differenced else total

    def _total(self, shared: Tree, counts: jax.Array) -> _Function:
        terms = self._prior_and_rows(shared, counts)

        def at(position: jax.Array) -> jax.Array:
            prior, rows = terms(position)
            return prior + jnp.sum(rows)

        return at

    def _prior_and_rows(self, shared: Tree, counts: jax.Array) -> Callable[[jax.Array], Tree]:
        """Each row's log-likelihood comes times its count."""
        noncentred, arrays, constants = shared
        arrays = [
            row_array.masked(counts, values, jnp) if self._masks else values
            for row_array, values in zip(self.graph.row_arrays, arrays, strict=True)
        ]

        def at(position: jax.Array) -> Tree:
            prior, pointwise = self._lowered.function(position, noncentred, *arrays, *constants)
            return prior, counts * jnp.where(counts > 0, pointwise, 0)

        return at

    def _find_gradient(self) -> bool:
        """JAX lacks some derivatives. With few parameters, finite differences stand in."""
        start = self.graph.first_position(self.noncentred)[None, None]
        counts = np.ones((1, len(self.graph.rows.labels)))

        def is_finite() -> bool:
            return bool(
                np.isfinite(self.gradients(start, counts)[1][..., self.graph.continuous]).all()
            )

        with suppress(*REFUSALS):
            if is_finite():
                return True
        self._differenced = True
        self._start_weighted_programs()
        return self.size <= _MOST_DIFFERENCED and is_finite()

    def _tile_values(self, shared: Tree, counts: jax.Array, *tile: jax.Array) -> Tree:
        return (mapped(self.weighted(shared, counts), *tile),)

    def _tile_gradients(self, shared: Tree, counts: jax.Array, *tile: jax.Array) -> Tree:
        return mapped(jax.value_and_grad(self.weighted(shared, counts)), *tile)

    def _tile_pointwise(self, shared: Tree, *tile: jax.Array) -> Tree:
        others = (shared[0], *shared[1], *shared[2])
        return (mapped(lambda position: self._lowered.function(position, *others)[1], *tile),)

    def _weighed(
        self, programs: list[Program], tile: int, positions: Array, counts: Array
    ) -> list[Array]:
        """By the first program, and by a second where an omitted row may have spoilt that."""
        found = self._tiled(programs[0], tile, positions, counts)
        for masking in programs[1:]:
            finite = [np.isfinite(each).reshape(len(counts), -1).all(1) for each in found]
            if (spoilt := ~np.all(finite, 0) & ~counts.all(1)).any():
                again = self._tiled(masking, tile, positions[spoilt], counts[spoilt])
                for whole, part in zip(found, again, strict=True):
                    whole[spoilt] = part
        return found

    def _tiled(self, program: Program, tile: int, positions: Array, *counts: Array) -> list[Array]:
        """Only the positions in a tile that are used are evaluated. The others fill it up."""
        bags, points, size = positions.shape
        tiles = -(-points // tile)
        padded = positions[:, np.minimum(np.arange(tiles * tile), points - 1)]
        item, used = np.arange(bags * tiles), np.minimum(points - tile * np.arange(tiles), tile)
        owners = [(table, item // tiles) for table in counts]
        results = program(
            self.shared, *owners, (padded.reshape(-1, tile, size), item), (used, item % tiles)
        )
        return [array.reshape(bags, -1, *array.shape[2:])[:, :points] for array in results]

    def values(self, positions: Array, counts: Array) -> Array:
        return _defined(self._weighed(self._values, TILE, positions, counts)[0])

    def gradients(self, positions: Array, counts: Array) -> tuple[Array, Array]:
        """The log density and its gradient."""
        values, gradients = self._weighed(self._gradients, self._gradient_tile, positions, counts)
        return _defined(values), gradients

    def pointwise(self, positions: Array) -> Array:
        return self._tiled(self._pointwise, TILE, positions[None])[0][0]

    def lowered_parts(self) -> Lowered:
        """The terms of the log prior, from a position and ``noncentred``."""
        graph = self.graph
        return to_jax(graph.inputs[:2], [graph.prior_by_part()], [graph.start, self.noncentred])

    def prior_parts(self) -> Callable[[Array], Array]:
        try:
            lowered = self.lowered_parts()
        except REFUSALS:
            return super().prior_parts()

        def prior_parts(shared: Tree, position: jax.Array) -> Tree:
            return lowered.function(position, *shared)

        def evaluate(program: Program, noncentred: Array, positions: Array) -> Array:
            items = (positions, np.arange(len(positions)))
            return program((noncentred, *lowered.constants), items)[0]

        def verify_parts(program: Program) -> bool:
            reference = self.graph.reference
            parts = evaluate(program, reference.noncentred, reference.position[None])
            return self.is_close(parts.sum(), reference.log_prior)

        capacity = int(np.clip(_CALL_VALUES // self.size, 1, _MOST_POSITIONS))
        program = Program(prior_parts, capacity, None if lowered.holds_data else verify_parts)
        return partial(evaluate, program, self.noncentred)


class PytensorDensity(LogDensity):
    """The density of a model with an operation that JAX lacks."""

    def __init__(self, graph: ModelGraph, obstacle: str) -> None:
        super().__init__(graph)
        self.obstacle = obstacle
        with PYTENSOR_LOCK:
            self._terms = compile_function(
                graph.inputs, [graph.prior, graph.pointwise], on_unused_input="ignore"
            )
        self._lock = threading.Lock()

    def _evaluate(self, position: Array, arrays: list[Array]) -> list[Array]:
        with self._lock:
            return self._terms(np.ascontiguousarray(position), self.noncentred, *arrays)

    def values(self, positions: Array, counts: Array) -> Array:
        values = np.empty(positions.shape[:2])
        for bag, weights in enumerate(counts):
            arrays = [array.masked(weights, array.values) for array in self.graph.row_arrays]
            for point, position in enumerate(positions[bag]):
                prior, pointwise = self._evaluate(position, arrays)
                values[bag, point] = prior + weights @ np.where(weights > 0, pointwise, 0)
        return _defined(values)

    def pointwise(self, positions: Array) -> Array:
        arrays = [array.values for array in self.graph.row_arrays]
        return np.array([self._evaluate(position, arrays)[1] for position in positions])


def log_density(graph: ModelGraph) -> LogDensity:
    try:
        return JaxDensity(graph)
    except REFUSALS as error:
        return PytensorDensity(
            graph, f"JAX cannot run the model ({textwrap.shorten(str(error), 100)})"
        )


def _defined(values: Array) -> Array:
    return np.where(np.isfinite(values), values, -np.inf)


def _with_differences(function: _Function, smooth: Array) -> _Function:
    """Give a function a gradient by central differences. NUTS stays exact with any gradient."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def derivative(primals: Tree, tangents: Tree) -> Tree:
        (position,), (tangent,) = primals, tangents
        steps = _RELATIVE_STEP * (1 + jnp.abs(position))
        moves = jnp.concatenate([jnp.diag(steps), -jnp.diag(steps), jnp.zeros((1, len(steps)))])
        values = jax.lax.map(function, position + moves)
        gradient = (values[: len(steps)] - values[len(steps) : -1]) / (2 * steps)
        return values[-1], jnp.where(smooth, gradient, 0) @ tangent

    return wrapped
