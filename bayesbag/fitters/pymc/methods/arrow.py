"""Laplace fits of many effects that touch each other only in small blocks and through a few others.

Such a Hessian is an arrow. A few gradients give all of it, and its cost follows the blocks.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesbag.common.arrays import Array

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import SmoothTarget

_LARGEST_BLOCK, _MOST_SHARED = 8, 48
_DIFFERENCE = 1e-3
"""The step between gradients, in the coordinates' units."""
_TOUCHING = 1e-4
"""The partial correlation from which two coordinates count as tied."""
_LEAST_STIFFNESS = 1e-3
_NEAR_ENOUGH, _MOST_STEPS = 0.25, 12
"""Standard deviations from a mode. One more step is taken, and weights mend the rest."""


class Arrow(NamedTuple):
    """Its vectors hold the blocks, each filled up to one size, and then the shared coordinates."""

    blocks: int
    block_size: int
    coordinates: Array
    """Of each entry in a position; -1 for the filling."""
    units: Array
    """What an entry of 1 adds to its coordinate."""

    @property
    def real(self) -> Array:
        return self.coordinates >= 0

    def moved(self, positions: Array, vectors: Array) -> Array:
        """Positions (cases, coordinates), each moved by its vectors (cases, points, entries)."""
        moved, real = positions[:, None].repeat(vectors.shape[1], 1), self.real
        moved[..., self.coordinates[real]] += (vectors * self.units)[..., real]
        return moved


def arrow_of(density: SmoothTarget, counts: Array, draws: Array, free: Array) -> Arrow | None:
    """Of the ``free`` coordinates, if they form one. A tie that is missed costs only efficiency."""
    units, tied = draws.std(0)[free], np.zeros((len(free), len(free)), bool)
    for point in draws[[0, -1]]:
        points = np.tile(point, (len(free) + 1, 1))
        points[np.arange(len(free)) + 1, free] += _DIFFERENCE * units
        gradients = density.gradients(points[None], counts)[1][0][:, free] * units
        curvature = np.abs(gradients[1:] - gradients[0])
        tied |= curvature > _TOUCHING * np.sqrt(np.outer(*[curvature.diagonal()] * 2))
    links, own = sparse.csr_array(tied, dtype=int), np.arange(len(free))
    for _ in range(_MOST_SHARED + 1):
        block = connected_components(links[own][:, own], directed=False)[1]
        if (sizes := np.bincount(block)).max() <= _LARGEST_BLOCK:
            entries = np.full((len(sizes), sizes.max()), -1)
            entries[np.arange(sizes.max()) < sizes[:, None]] = own[block.argsort(kind="stable")]
            order = np.append(entries, np.setdiff1d(np.arange(len(free)), own))
            real = order >= 0
            return Arrow(
                len(sizes), int(sizes.max()), np.where(real, free[order], -1), units[order] * real
            )
        own = np.delete(own, links[own][:, own].sum(1).argmax())
    return None


class ArrowFits(NamedTuple):
    """Normal distributions, by the Cholesky factors of their precisions."""

    blocks: Array
    """Cases x blocks x size x size: the inverse of each block's factor."""
    ties: Array
    """Cases x entries in blocks x shared entries."""
    shared: Array
    """Cases x shared x shared: the inverse of their factor, with the blocks integrated out."""

    def _by_block(self, matrices: Array, vectors: Array) -> Array:
        cases, points = vectors.shape[:2]
        split = vectors.reshape(cases, points, *matrices.shape[1:3]).swapaxes(1, 2)
        return (split @ matrices).swapaxes(1, 2).reshape(vectors.shape)

    def pulls(self, gradients: Array) -> Array:
        """Gradients (cases, points, entries), with respect to standard scores."""
        own, shared = np.split(gradients, [self.ties.shape[1]], 2)
        own = self._by_block(self.blocks.mT, own)
        return np.concatenate([own, (shared - own @ self.ties) @ self.shared.mT], 2)

    def offsets(self, scores: Array) -> Array:
        """From the mean, of the points with these standard scores (cases, points, entries)."""
        own, shared = np.split(scores, [self.ties.shape[1]], 2)
        shared = shared @ self.shared
        return np.concatenate([self._by_block(self.blocks, own - shared @ self.ties.mT), shared], 2)

    def log_volume(self, arrow: Arrow) -> Array:
        """The log of the normalising constant, in the position's own units."""
        own, shared = (np.log(np.diagonal(each, 0, -2, -1)) for each in (self.blocks, self.shared))
        constant = np.log(arrow.units[arrow.real] * np.sqrt(2 * np.pi)).sum()
        return own.sum((1, 2)) + shared.sum(1) + constant


def _inverse_factor(matrices: Array) -> Array:
    """Of many small ones at once. A pivot's size stands in for it, so that none can fail."""
    size = matrices.shape[-1]
    work = np.concatenate([matrices, np.broadcast_to(np.eye(size), matrices.shape)], -1)
    work = np.moveaxis(work, (-2, -1), (0, 1)).copy()
    for row in range(size):
        work[row] /= np.sqrt(np.abs(work[row, row]).clip(_LEAST_STIFFNESS))
        work[row + 1 :] -= work[row, row + 1 : size, None] * work[row]
    return np.ascontiguousarray(np.moveaxis(work[:, size:], (0, 1), (-2, -1)))


def _fits(arrow: Arrow, curvature: Array) -> ArrowFits:
    """``curvature`` (cases, directions, entries) is along each place in a block, all blocks at
    once, and then along each shared entry."""
    cases, size, split = len(curvature), arrow.block_size, arrow.blocks * arrow.block_size
    own = curvature[:, :size, :split].reshape(cases, size, -1, size).swapaxes(1, 2)
    own = _inverse_factor(own + ~arrow.real[:split].reshape(-1, size, 1) * np.eye(size))
    ties = curvature[:, size:, :split].mT
    ties = (own @ ties.reshape(cases, arrow.blocks, size, ties.shape[2])).reshape(ties.shape)
    return ArrowFits(own, ties, _inverse_factor(curvature[:, size:, split:] - ties.mT @ ties))


@np.errstate(all="ignore")
def climbed(
    density: SmoothTarget, counts: Array, arrow: Arrow, starts: Array, normal: bool
) -> tuple[Array, ArrowFits]:
    """For one bag: Newton steps from each start, with the other coordinates held as they are.

    Each start gets some fit, which is its Laplace fit if the steps reach a mode. Where the
    density is known to be ``normal``, one step does.
    """
    size, split = arrow.block_size, arrow.blocks * arrow.block_size
    entries = np.arange(len(arrow.units))
    direction = np.where(entries < split, entries % size, entries - split + size)
    probes = _DIFFERENCE * (direction == np.arange(-1, direction.max() + 1)[:, None])

    def slopes(points: Array) -> tuple[Array, Array]:
        values, gradients = density.gradients(points.reshape(1, -1, points.shape[2]), counts)
        gradients = np.nan_to_num(gradients[0][:, arrow.coordinates], posinf=0, neginf=0)
        return values.reshape(len(points), -1)[:, 0], (gradients * arrow.units).reshape(
            *points.shape[:2], -1
        )

    positions, active, strides = starts.copy(), np.arange(len(starts)), np.ones(len(starts))
    found: ArrowFits | None = None
    for _ in range(_MOST_STEPS):
        here = positions[active]
        heights, gradients = slopes(arrow.moved(here, np.tile(probes, (len(here), 1, 1))))
        fits = _fits(arrow, (gradients[:, :1] - gradients[:, 1:]) / _DIFFERENCE)
        found = found or ArrowFits(*map(np.empty_like, fits))
        for whole, part in zip(found, fits, strict=True):
            whole[active] = part
        steps = fits.offsets(fits.pulls(gradients[:, :1])) * strides[active, None, None]
        trials = arrow.moved(here, steps)
        if normal:
            return trials[:, 0], fits
        reached, gradients = slopes(trials)
        pulls, better = fits.pulls(gradients), reached > heights - 1e-6
        near = better & (np.linalg.norm(pulls[:, 0], axis=1) < _NEAR_ENOUGH)
        last = np.where(near[:, None, None], fits.offsets(pulls), 0)
        positions[active[better]] = arrow.moved(trials[:, 0], last)[better, 0]
        strides[active] = np.where(better, 1, strides[active] / 4)
        if not len(active := active[~near & np.isfinite(heights)]):
            break
    assert found is not None
    return positions, found
