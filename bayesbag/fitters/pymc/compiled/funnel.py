"""A change of coordinates that straightens a funnel, so that one step size suits all of it."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks

# A cubic B-spline's four weights, as multiples of 1, t, t^2 and t^3.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_CHUNK_VALUES = 2**18


class Funnel(NamedTuple):
    """How some coordinates shift and stretch along a scale, at evenly spaced values of it.

    A straightened position has them as they would be at the scale's usual value. Any table
    gives the same posterior, and a good one makes it quick to sample.
    """

    scale: Array
    """Its coordinate."""
    moved: Array
    """Theirs."""
    knots: Array
    centre: Array
    """Their mode at the scale's usual value."""
    table: Array
    """Knots x (2 + leading) x moved: the shift of that mode, each coordinate's own stretch, and
    how each follows the few leading coordinates that come before it."""

    def _at(self, value: Any, xp: ModuleType) -> tuple[Any, Any, Any]:
        """The table's three parts at a value of the scale. Past the ends they stay put."""
        last = len(self.knots) - 1
        place = xp.clip((value - self.knots[0]) / (self.knots[1] - self.knots[0]), -1, last + 1)
        cell = xp.floor(place)
        within = place - cell
        weights = xp.stack([xp.ones_like(within), within, within**2, within**3], -1) @ _SPLINE
        near = xp.clip(cell.astype(int)[..., None] + xp.arange(-1, 3), 0, last)
        rows = (weights[..., None, None] * self.table[near]).sum(-3)
        return rows[..., 0, :], rows[..., 1, :], rows[..., 2:, :]

    def bent(self, positions: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """The moved coordinates as the model has them, and the log of the change in volume."""
        shift, stretch, follows = self._at(positions[..., self.scale], xp)
        offset = positions[..., self.moved] - self.centre
        led = (follows * offset[..., : follows.shape[-2], None]).sum(-2)
        return self.centre + shift + stretch * offset + led, xp.log(stretch).sum(-1)

    def straightened(self, positions: Array) -> Array:
        """The reverse, for positions (points, coordinates)."""
        shift, stretch, follows = self._at(positions[:, self.scale], np)
        offset = positions[:, self.moved] - self.centre - shift
        for leader in range(follows.shape[1]):
            offset -= follows[:, leader] * (offset / stretch)[:, leader, None]
        return self.centre + offset / stretch


def bent(funnels: Sequence[Funnel], positions: Array) -> Array:
    """Straightened positions (..., coordinates), as the model has them."""
    return _through(funnels, lambda funnel, some: funnel.bent(some)[0], positions)


def straightened(funnels: Sequence[Funnel], positions: Array) -> Array:
    """The reverse."""
    return _through(funnels[::-1], Funnel.straightened, positions)


def _through(
    funnels: Sequence[Funnel], move: Callable[[Funnel, Array], Array], positions: Array
) -> Array:
    flat = positions.reshape(-1, positions.shape[-1]).copy()
    for funnel in funnels:
        for part in chunks(len(flat), _CHUNK_VALUES // funnel.table[0].size):
            flat[part, funnel.moved] = move(funnel, flat[part])
    return flat.reshape(positions.shape)
