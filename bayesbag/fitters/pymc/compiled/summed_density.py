"""The density of a model's continuous variables, with its discrete ones summed out."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from bayesbag.common.arrays import Array, chunks, normalised
from bayesbag.fitters.pymc.compiled.independence import Sum
from bayesbag.fitters.pymc.compiled.log_density import TILE, JaxDensity
from bayesbag.fitters.pymc.compiled.lowering import Program, Tree, mapped

_CHUNK_VALUES = 2**22
_MAX_CHOICE_TILES = 4


class SummedDensity(JaxDensity):
    """Its positions have only the continuous coordinates."""

    def __init__(self, whole: JaxDensity, how: Sum) -> None:
        parts = whole.lowered_parts()
        vars(self).update(vars(whole), graph=whole.graph.without_discrete(), obstacle=None)
        self._whole, self._sum, self._parts = whole, how, parts
        self.holds_data |= parts.holds_data
        # Before the other programs, whose check needs it.
        self._choices = self.make_program(
            self._tile_choices, min(whole.capacity, _MAX_CHOICE_TILES), self._verify_choices
        )
        self._start_programs(len(how.settings))

    @property
    def shared(self) -> Tree:
        return super().shared, self._parts.constants, self._sum

    def _compute_reference_terms(self, choices: Program, counts: Array) -> tuple[Array, Array]:
        """Return the reference's continuous coordinates, and the ``_terms`` at them."""
        reference = self.graph.reference
        position = reference.position[self._whole.graph.continuous]
        density = self.with_noncentred(reference.noncentred)
        return position, density._tiled(choices, TILE, position[None, None], counts[None])[0][0, 0]

    def _compute_reference_logp(self, counts: Array) -> tuple[Array, float]:
        position, terms = self._compute_reference_terms(self._choices, counts)
        return position, logsumexp(terms, 0).sum()

    def _verify_choices(self, program: Program) -> bool:
        """Compare the sets' terms at their first setting with the density of all the variables."""
        reference = self.graph.reference
        counts = np.ones(len(self._sum.of_row))
        terms = self._compute_reference_terms(program, counts)[1]
        position = reference.position.copy()
        position[~self._whole.graph.continuous] = self._sum.settings[0]
        density = self._whole.with_noncentred(reference.noncentred)
        return self.is_close(terms[0].sum(), density.values(position[None, None], counts[None]))

    def _terms(self, shared: Tree, counts: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """From a position to the log density of each set at each of its settings."""
        how, continuous = shared[2], self._whole.graph.continuous
        terms, order = (
            self._prior_and_rows(shared[0], counts),
            np.argsort(~continuous, kind="stable").argsort(),
        )
        sets = how.real.shape[1]

        def one(position: jax.Array, setting: jax.Array) -> jax.Array:
            whole = jnp.concatenate([position, setting])[order]
            _, rows = terms(whole)
            [parts] = self._parts.function(whole, shared[0][0], *shared[1])
            by_set = jax.ops.segment_sum(parts, how.of_part, sets)
            return by_set + jax.ops.segment_sum(rows, how.of_row, sets)

        def at(position: jax.Array) -> jax.Array:
            found = jax.vmap(one, (None, 0))(position, how.settings)
            return jnp.where(how.real & ~jnp.isnan(found), found, -jnp.inf)

        return at

    def _total(self, shared: Tree, counts: jax.Array) -> Callable[[jax.Array], jax.Array]:
        terms = self._terms(shared, counts)
        return lambda position: jax.nn.logsumexp(terms(position), 0).sum()

    def _tile_choices(self, shared: Tree, counts: jax.Array, *tile: jax.Array) -> Tree:
        return (mapped(self._terms(shared, counts), *tile),)

    def completed(self, positions: Array, counts: Array, uniforms: Array | None) -> Array:
        """Whole positions. ``uniforms`` (bags x points x sets) draw the discrete coordinates from
        their posterior given the others; without them, they are the likeliest."""
        how, continuous = self._sum, self._whole.graph.continuous
        whole = np.empty((*positions.shape[:2], len(continuous)))
        whole[..., continuous] = positions
        for part in chunks(
            positions.shape[1], max(_CHUNK_VALUES // (how.real.size * len(counts)), TILE)
        ):
            [logs] = self._tiled(self._choices, TILE, positions[:, part], counts)
            if uniforms is None:
                chosen = logs.argmax(2)
            else:
                reached = normalised(logs, 2).cumsum(2)
                chosen = (reached < uniforms[:, part, None] * reached[:, :, -1:]).sum(2)
            own = np.arange(len(how.of_coordinate))
            whole[:, part, ~continuous] = how.settings[chosen[..., how.of_coordinate], own]
        return whole

    @property
    def sets(self) -> int:
        return self._sum.real.shape[1]

    def pointwise(self, positions: Array) -> Array:
        """At the discrete values that are likeliest for all the data."""
        [whole] = self.completed(positions[None], np.ones((1, len(self._sum.of_row))), None)
        return self._whole.with_noncentred(self.noncentred).pointwise(whole)
