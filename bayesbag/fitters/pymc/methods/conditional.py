"""The density of some coordinates, given the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import SmoothTarget


class Given:
    """That of the ``free`` coordinates. Each bag has its own values of the ``held`` ones, which
    stand in the last columns of its counts. Any others stay at ``base``."""

    def __init__(self, density: SmoothTarget, base: Array, free: Array, held: Array) -> None:
        self._density, self._base, self._free, self._held = density, base, free, held

    def values(self, positions: Array, counts: Array) -> Array:
        return self.gradients(positions, counts)[0]

    def gradients(self, positions: Array, counts: Array) -> tuple[Array, Array]:
        whole, rows = np.tile(self._base, (*positions.shape[:2], 1)), -len(self._held)
        whole[..., self._free], whole[..., self._held] = positions, counts[:, None, rows:]
        values, gradients = self._density.gradients(whole, counts[:, :rows])
        return values, gradients[..., self._free]
