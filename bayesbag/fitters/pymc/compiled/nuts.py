"""One compiled NUTS kernel, which serves the full-data fit and every bag.

Discrete coordinates jump before each transition. The metric and the scores are of the others.
"""

import copy
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.pymc.compiled.chains import Chains, JointUpdate, Schedule
from bayesbag.fitters.pymc.compiled.discrete_jumps import Jumps, leapt
from bayesbag.fitters.pymc.compiled.funnel import Funnel, bent, straightened
from bayesbag.fitters.pymc.compiled.keys import KEY_IMPLEMENTATION
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
from bayesbag.fitters.pymc.compiled.lowering import Program, Tree
from bayesbag.fitters.pymc.compiled.metric import coordinate_axes, stretched

DIVERGENT_STEP = 1e10
"""A step size that ends a trajectory at its first leapfrog step, for a run that must be quick."""

_BUFFER = 32
"""Draws in one call of the program. Longer chains call it again, so no length recompiles."""
_MOST_DOUBLINGS = 10
"""Of a trajectory, as in Stan and PyMC."""
_MOST_CHAINS = 16
"""In one call of the program. Each holds a buffer, used or not."""
_GAIN_DECAY = 0.7
"""Between 0.5 and 1, as Robbins-Monro needs: lower moves the step size further, and noisily."""


@jax.custom_vjp
def _stretch(scale: jax.Array, transposed: jax.Array, scores: jax.Array) -> jax.Array:
    """``stretched``, fenced off. Left alone, XLA transposes the metric at every leapfrog step
    and fuses the gradient into the product, which triples the cost of a step."""
    if scale.ndim == 1:
        return scale * scores
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(scores) @ transposed)


_stretch.defvjp(
    lambda scale, transposed, scores: (_stretch(scale, transposed, scores), (transposed, scale)),
    lambda swapped, gradient: (None, None, _stretch(*swapped, gradient)),
)


class _StubState(NamedTuple):
    position: jax.Array
    logdensity: jax.Array
    logdensity_grad: jax.Array


class _StubInfo(NamedTuple):
    acceptance_rate: jax.Array
    is_divergent: bool
    num_integration_steps: int


class _StubSampler:
    """Replaces ``blackjax.mcmc.nuts`` in the trace for the cache key.

    Importing and tracing BlackJAX takes longer than all the rest of loading a cached program.
    """

    @staticmethod
    def init(position: jax.Array, log_density: Callable[[jax.Array], jax.Array]) -> _StubState:
        return _StubState(position, *jax.value_and_grad(log_density)(position))

    @staticmethod
    def build_kernel() -> Callable[..., Tree]:
        return lambda key, state, *options: (state, _StubInfo(state.logdensity, False, 0))


class Nuts:
    def __init__(self, density: JaxDensity) -> None:
        self.density = density
        self._funnels: tuple[Funnel, ...] = ()
        self._update: JointUpdate | None = None
        self._programs: dict[Hashable, Program] = {}
        self._smooth = density.graph.continuous
        self._jumps = None if self._smooth.all() else Jumps(density)

    def on(self, density: JaxDensity) -> Self:
        """The same compiled kernel, for the same model in other coordinates."""
        kernel = copy.copy(self)
        kernel.density = density
        return kernel

    def through(self, funnels: tuple[Funnel, ...]) -> Self:
        """A kernel that straightens these funnels. Its positions are still the model's own."""
        kernel = copy.copy(self)
        kernel._funnels = funnels
        return kernel

    def with_update(self, update: JointUpdate | None) -> Self:
        """Return a kernel that applies ``update`` before each transition."""
        kernel = copy.copy(self)
        kernel._update = update
        return kernel

    def disperse_starts(self, counts: Array, starts: Array, uniforms: Array) -> Array:
        """Spread ``starts`` over the modes that the update knows. Arguments are as for ``run``."""
        if self._update is None:
            return starts
        counts = counts[np.arange(len(starts)) % len(counts)]
        rngs = list(map(np.random.default_rng, _make_seeds(uniforms)))
        return self._update.disperse_positions(counts, starts, rngs)

    def _get_program(self, scale: Array) -> Program:
        holds_data = self.density.holds_data or (self._jumps and self._jumps.holds_data)
        program = Program(
            self._run_blackjax_chain,
            min(self.density.capacity, _MOST_CHAINS),
            None if holds_data else partial(self._verify_program, scale),
            key_function=partial(self._chain, _StubSampler),
        )
        return self._programs.setdefault(self._funnel_shapes, program)

    @property
    def _funnel_shapes(self) -> Hashable:
        return tuple(funnel.table.shape for funnel in self._funnels)

    def _verify_program(self, scale: Array, program: Program) -> bool:
        """Return whether a draw of ``program`` has the log density that ``density`` gives it."""
        graph = self.density.graph
        kernel = self.with_update(None)
        kernel._programs = {self._funnel_shapes: program}
        counts = np.ones((1, len(graph.rows.labels)))
        start = graph.first_position(self.density.noncentred)[None] + 1e-3 * self._smooth
        chains = kernel.run(counts, start, scale, DIVERGENT_STEP, np.zeros((1, 2)), Schedule(0, 1))
        expected = self.density.values(chains.positions, counts)
        position = straightened(self._funnels, chains.positions[0])
        for funnel in self._funnels:
            position[:, funnel.moved], log_jacobian = funnel.bent(position)
            expected += log_jacobian
        return self.density.is_close(chains.heights, expected)

    def _run_blackjax_chain(self, *arguments: Tree) -> Tree:
        from blackjax.mcmc import nuts

        return self._chain(nuts, *arguments)

    def _chain(
        self,
        nuts: Any,
        shared: Tree,
        counts: jax.Array,
        start: jax.Array,
        scores: jax.Array,
        step: jax.Array,
        seed: jax.Array,
    ) -> Tree:
        density, funnels, jumps, (scale, transposed, axes), timing, target = shared
        skip, draws, thin, adapt, done = timing
        weighted, kernel = self.density.weighted(density, counts), nuts.build_kernel()
        key = jax.random.wrap_key_data(seed, impl=KEY_IMPLEMENTATION)
        smooth, discrete = np.flatnonzero(self._smooth), np.flatnonzero(~self._smooth)

        def placed(start: jax.Array, scores: jax.Array) -> Tree:
            move, volume = _stretch(scale, transposed, scores), 0.0
            position = start + move if jumps is None else start.at[smooth].add(move)
            for funnel in funnels:
                moved, change = funnel.bent(position, jnp)
                position, volume = position.at[funnel.moved].set(moved), volume + change
            return position, volume

        def log_density(start: jax.Array, scores: jax.Array) -> jax.Array:
            position, volume = placed(start, scores)
            return weighted(position) + volume

        def transition(time: jax.Array, carry: Tree) -> Tree:
            (start, state), step, kept, totals = carry
            own = jax.random.fold_in(key, done + time)
            unsound = False
            if self._jumps is not None:
                heights = self._jumps.heights(jumps, density[0], weighted, counts)
                position, unsound = self._jumps.swept(
                    jumps, heights, placed(start, state.position)[0], jax.random.fold_in(own, 1)
                )
                start = jnp.where(self._smooth, start, position)
                given = partial(log_density, start)
                state = nuts.init(
                    leapt(given, state.position, axes, jax.random.fold_in(own, 2)), given
                )
            state, info = kernel(
                own,
                state,
                partial(log_density, start),
                step,
                jnp.ones_like(scores),
                _MOST_DOUBLINGS,
            )
            acceptance = jnp.nan_to_num(info.acceptance_rate)
            # Robbins-Monro: dual averaging starts too wildly for warm-ups this short.
            gain = (done + time < adapt) * 2 / (done + time + 2.0) ** _GAIN_DECAY
            slot = jnp.maximum(time - skip, 0) // thin
            draw = [state.position, state.logdensity_grad, state.logdensity[None], start[discrete]]
            divergent = jnp.where(unsound, jnp.inf, info.is_divergent)
            rates = jnp.array([acceptance, divergent, info.num_integration_steps])
            return (
                (start, state),
                step * jnp.exp(gain * (acceptance - target)),
                kept.at[slot].set(jnp.concatenate(draw)),
                totals + jnp.where(time >= skip, rates, 0),
            )

        kept = jnp.zeros((_BUFFER, len(start) + len(scores) + 1))
        state = nuts.init(scores, partial(log_density, start))
        first = ((start, state), step, kept, jnp.zeros(3))
        return jax.lax.fori_loop(0, skip + draws * thin, transition, first)[1:]

    def run(
        self,
        counts: Array,
        starts: Array,
        scale: Array,
        step_size: Array | float,
        uniforms: Array,
        schedule: Schedule,
        cores: int = 1,
    ) -> Chains:
        """Run a chain from each start, for one row of counts or a row each.

        ``uniforms`` (chains, 2) seed the chains. ``scale`` may be a stack, with a matrix for each.
        """
        chains, size = len(starts), int(self._smooth.sum())
        owner = np.arange(chains) % len(counts)
        steps = np.broadcast_to(step_size, chains).astype(float)
        if min(cores, chains) > 1 or scale.ndim == 3:
            with ThreadPoolExecutor(cores) as pool:
                parts = pool.map(
                    lambda part: self.run(
                        counts[owner[part]],
                        starts[part],
                        scale[part.start] if scale.ndim == 3 else scale,
                        steps[part],
                        uniforms[part],
                        schedule,
                    ),
                    chunks(chains, 1 if scale.ndim == 3 else -(-chains // cores)),
                )
                return Chains(*map(np.concatenate, zip(*parts, strict=True)))
        each = np.arange(chains)
        seeds = _make_seeds(uniforms)
        rngs = [] if self._update is None else list(map(np.random.default_rng, seeds))
        starts, metric = (
            straightened(self._funnels, starts),
            (scale, scale.T.copy(), self._jumps and coordinate_axes(scale)),
        )
        scores, done, kept, totals = np.zeros((chains, size)), 0, [], np.zeros((chains, 3))
        fixed = (self.density.shared, self._funnels, self._jumps and self._jumps.shared)
        for skip, draws, thin, is_kept in _split_schedule(schedule, self._update is not None):
            if self._update is not None:
                scores = self._apply_update(counts[owner], starts, scores, scale, rngs)
            timing = np.array([skip, draws, thin, schedule.adapt, done], np.int64)
            steps, buffer, rates = self._get_program(scale)(
                (*fixed, metric, timing, np.float64(schedule.target)),
                (counts, owner),
                *((table, each) for table in (starts, scores, steps, seeds)),
            )
            if is_kept:
                kept.append(buffer[:, :draws])
            last = buffer[:, max(draws - 1, 0)]
            scores = last[:, :size]
            starts[:, ~self._smooth] = last[:, 2 * size + 1 :]
            totals += rates
            done += skip + draws * thin
        draws_ = np.concatenate(kept, 1)
        transitions = schedule.draws * schedule.thin
        positions = starts[:, None].repeat(schedule.draws, 1)
        positions[..., slice(None) if self._jumps is None else self._smooth] += stretched(
            scale, draws_[..., :size]
        )
        positions[..., ~self._smooth] = draws_[..., 2 * size + 1 :]
        return Chains(
            bent(self._funnels, positions),
            draws_[..., :size],
            draws_[..., size : 2 * size],
            draws_[..., 2 * size],
            steps,
            totals[:, 0] / transitions,
            totals[:, 1],
            totals[:, 2] / transitions,
        )

    def _apply_update(
        self,
        counts: Array,
        starts: Array,
        scores: Array,
        scale: Array,
        rngs: list[np.random.Generator],
    ) -> Array:
        """Return the updated ``scores``, and write the discrete coordinates into ``starts``."""
        assert self._update is not None
        positions = starts.copy()
        positions[:, self._smooth] += stretched(scale, scores)
        positions = self._update.update_positions(counts, bent(self._funnels, positions), rngs)
        positions = straightened(self._funnels, positions)
        starts[:, ~self._smooth] = positions[:, ~self._smooth]
        moves = (positions - starts)[:, self._smooth]
        return moves / scale if scale.ndim == 1 else np.linalg.solve(scale, moves.T).T


def _make_seeds(uniforms: Array) -> Array:
    return (uniforms * 2**32).astype(np.uint32)


def _split_schedule(schedule: Schedule, stepwise: bool) -> list[tuple[int, int, int, bool]]:
    """For each call of the program: its skip, draws and thin, and whether its draws are kept.

    If ``stepwise``, each call makes one transition.
    """
    if stepwise:
        draw = [(0, 1, 1, False)] * (schedule.thin - 1) + [(0, 1, 1, True)]
        return [(1, 0, 1, False)] * schedule.skip + draw * schedule.draws
    return [
        (0 if part.start else schedule.skip, part.stop - part.start, schedule.thin, True)
        for part in chunks(schedule.draws, _BUFFER)
    ]
