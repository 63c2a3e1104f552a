"""Proposals for a hierarchy's few scales, each fitted to the draws before it."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from bayesbag.common.arrays import Array, normalised
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.mixture_sampling import DEGREES, heavy_scores, log_student_t

SERIES = 6
"""Of evenly spread proposals, which take turns. The spread between them gives the error."""
_FIRST_WIDTH = 1.5
"""Of the first proposal, in sds of the full data's posterior: a bag's is wider, and to one side."""
_TAIL, _TAIL_SHARE = 0.03, 0.25
"""Of the standard draws, that make a tail; and of the proposals, that come from the tails' fits.
Scales can form a funnel among themselves, whose neck one fit to them all would seldom reach."""
_TAIL_SHARE_BESIDE_TABLE = 0.1
_BEYOND = np.geomspace(0.1, 4, 8)
"""Of a table's outer nodes from the draws, in units of their range."""
_PRIOR_WEIGHT = 2
"""Effective draws for each scale that the last proposal counts as, when the next is fitted."""


class Table(NamedTuple):
    """A density of one scale that is level between its nodes. It can be as skewed as need be."""

    nodes: Array
    masses: Array

    def at(self, uniforms: Array) -> Array:
        return np.interp(uniforms, np.append(0, self.masses.cumsum()), self.nodes)

    def log_density(self, values: Array) -> Array:
        heights = np.pad(self.masses / np.diff(self.nodes), 1)
        with np.errstate(divide="ignore"):
            return np.log(heights[np.searchsorted(self.nodes, values)])


class Proposal(NamedTuple):
    main: Gaussians
    """One Student t distribution."""
    tails: Gaussians
    """One for each tail of each scale."""
    table: Table | None = None
    """In place of ``main``."""

    def drawn(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """``size`` even draws and a few from each tail, with their log density together."""
        (count, scales), table = self.tails.mean.shape, self.table
        each = max(round((_TAIL_SHARE_BESIDE_TABLE if table else _TAIL_SHARE) * size / count), 1)
        uniforms = _even_uniforms(rng, size // SERIES, scales + 1)
        if table:
            even = table.at(uniforms[:, :1])
        else:
            radii = np.sqrt(2 * gammaincinv(DEGREES / 2, uniforms[:, :1]) / DEGREES)
            [even] = self.main.at(ndtri(uniforms[:, 1:]) / radii)
        far = self.tails.at(heavy_scores(rng, count * each, scales).reshape(count, each, scales))
        values = np.vstack([even, *far])
        own = table.log_density(values[:, 0]) if table else log_student_t(self.main, values)
        parts = np.vstack([own, log_student_t(self.tails, values)])
        shares = np.array([size, *[each] * count]) / len(values)
        return values, np.logaddexp.reduce(np.log(shares)[:, None] + parts)

    def refitted(self, values: Array, log_masses: Array, weights: Array) -> "Proposal":
        """To the draws so far, with the posterior's log density at each, and their weights."""
        effective, last = 1 / (weights**2).sum(), self.main.scale[0]
        mean, trust = weights @ values, effective / (effective + _PRIOR_WEIGHT * values.shape[1])
        covariance = (values - mean).T * weights @ (values - mean)
        covariance = trust * covariance + (1 - trust) * last @ last.T
        table = _tabulated(values[:, 0], log_masses) if values.shape[1] == 1 else None
        return Proposal(
            Gaussians(mean[None], np.linalg.cholesky(covariance)[None]), self.tails, table
        )


def _tabulated(values: Array, log_masses: Array) -> Table:
    """Past its ends it falls off slowly: a scale that may be 0 has a long tail in its log."""
    nodes, order = np.unique(values, return_index=True)
    far, fall, heights = np.ptp(nodes) * _BEYOND, 4 * np.log1p(_BEYOND), log_masses[order]
    nodes = np.concatenate([nodes[0] - far[::-1], nodes, nodes[-1] + far])
    heights = np.concatenate([heights[0] - fall[::-1], heights, heights[-1] - fall])
    return Table(
        nodes, normalised(np.logaddexp(heights[1:], heights[:-1]) + np.log(np.diff(nodes)))
    )


def first_proposal(values: Array) -> Proposal:
    """From the scales' draws for all the data."""
    tail = round(_TAIL * len(values))
    ends = (own[end] for own in values.argsort(0).T for end in (slice(tail), slice(-tail, None)))
    parts = [values, *(values[each] for each in ends)]
    widths = [np.linalg.cholesky(np.atleast_2d(np.cov(part.T))) for part in parts]
    fits = Gaussians(np.array([part.mean(0) for part in parts]), _FIRST_WIDTH * np.array(widths))
    return Proposal(fits.take(slice(1)), fits.take(slice(1, None)))


def _even_uniforms(rng: np.random.Generator, length: int, size: int) -> Array:
    """Randomly shifted Kronecker sequences."""
    strides = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][:size])
    shifted = rng.random((SERIES, size)) + np.arange(length)[:, None, None] * strides
    return shifted.reshape(-1, size) % 1
