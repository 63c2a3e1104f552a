"""Models of a Gaussian response, whose evidence follows from a bag's Gram matrix."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainccinv, ndtri

from bayesbag.common.arrays import Array
from bayesbag.fitters.conjugate.priors import (
    LEAST_UNEXPLAINED,
    NormalInverseGamma,
    Update,
    ZellnerSiow,
)
from bayesbag.fitters.conjugate.products import DEPENDENT
from bayesbag.fitters.conjugate.student import log_student
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.subsets.candidates import Candidates, OneBag
from bayesbag.fitters.subsets.coefficient_draws import drawn_shrinkage, least_squares
from bayesbag.fitters.subsets.mixture_of_g import NO_CELLS, cells_for
from bayesbag.fitters.subsets.quadratic import Quadratic, log_evidences
from bayesbag.resampling.batch import STANDARD, Batch


class _Posteriors(NamedTuple):
    """Of bags x models."""

    gram: Array
    mean: Array
    shrinkage: Array
    unshrunk: Array
    """The variance, at sigma = 1, of an intercept that the prior leaves alone; or else 0."""
    shape: Array
    scale: Array
    """With ``shape``, of sigma^2."""


def no_evidence(bag: int, size: float) -> BagError:
    return BagError(
        bag,
        f"no model has an evidence on its {size:.0f} rows: they are too few, or their response is "
        "constant. Use larger bags, or a proper prior.",
    )


class GaussianCandidates(Candidates):
    exact_deletions = True

    @cached_property
    def precisions(self) -> Array:
        """Of each column's prior. Empty under a g-prior."""
        if not isinstance(self.prior, NormalInverseGamma):
            return np.empty(0)
        return self.prior.precision / self.spreads[:-1] ** 2

    @cached_property
    def prior_gram(self) -> Array:
        """The prior, as more rows."""
        if not isinstance(self.prior, NormalInverseGamma):
            return np.zeros((self.table.shape[1],) * 2)
        rows = np.column_stack([self.basis, -self.offset])
        return self.prior.precision * rows.T @ rows

    @np.errstate(all="ignore")
    def updated(self, gram: Array, size: Array) -> tuple[Update, Array, Array]:
        """The prior's update, the response's level, and which bags have no evidence at all.

        ``gram`` is bags x columns x columns. A g-prior does not shrink the response's mean, so
        that is taken off it here, in place.
        """
        level = gram[:, 0, -1] / gram[:, 0, 0]
        total_squares = gram[:, -1, -1] - level * gram[:, 0, -1]
        update = self.prior.update(size, total_squares)
        if len(self.precisions):
            return update, np.zeros(len(size)), np.zeros(len(size), bool)
        hopeless = ~(total_squares > DEPENDENT * gram[:, -1, -1])
        gram[:, -1, :-1] -= level[:, None] * gram[:, 0, :-1]
        gram[:, :-1, -1], gram[:, -1, -1] = gram[:, -1, :-1], total_squares
        return update, level, hopeless

    def _gram(self, counts: Array) -> Array:
        held = np.flatnonzero(counts)
        rows = self.table[held] * np.sqrt(counts[held, None])
        gram = rows.T @ rows
        return gram + self.prior_gram if len(self.precisions) else gram

    def one_bag(self, counts: Array, number: int, around: Array | None = None) -> OneBag:
        bag = self._from_gram(self._gram(counts), counts.sum(), number, self.precisions)
        smallest = np.arange(len(self.terms)) < self.space.forced
        if not np.isfinite(self.log_evidence(bag, smallest[None])[0]):
            raise no_evidence(number, counts.sum())
        return bag

    def _from_gram(self, gram: Array, size: float, number: int, precisions: Array) -> OneBag:
        update, level, hopeless = self.updated(gram[None], np.array([size]))
        if hopeless[0]:
            raise no_evidence(number, size)
        shape, floor, shrinkage, cost, constant = (float(each[0]) for each in update)
        proper, mixed = bool(len(precisions)), isinstance(self.prior, ZellnerSiow)
        quadratic = Quadratic(
            gram,
            precisions if proper else DEPENDENT * np.diag(gram)[:-1],
            -np.log(precisions) / 2 if proper else np.full(len(gram) - 1, cost),
            proper,
            np.inf if proper else float(size),
            shape,
            floor,
            shrinkage,
            cells_for(float(size), len(gram)) if mixed else NO_CELLS,
        )
        return OneBag(number, quadratic, constant, float(level[0]))

    def log_evidence(self, bag: OneBag, members: Array) -> Array:
        return log_evidences(bag.quadratic, members, self.space.starts) + bag.constant

    def without(self, members: Array) -> Callable[[sparse.csr_array], Array]:
        used = members.any(0)
        used[0] = True
        columns = np.append(used.repeat(self.space.widths), True)
        table, members = self.table[:, columns], members[:, used]
        whole = table.T @ table + self.prior_gram[np.ix_(columns, columns)]
        starts = np.append(0, np.cumsum(self.space.widths[used]))
        precisions = self.precisions[columns[: len(self.precisions)]]

        def evidences(rows: Array) -> Array:
            gram, size = whole - table[rows].T @ table[rows], float(len(table) - len(rows))
            bag = self._from_gram(gram, size, STANDARD, precisions)
            return log_evidences(bag.quadratic, members, starts)

        before = evidences(np.empty(0, int))
        return lambda sets: (
            np.array([evidences(rows) for rows in np.split(sets.indices, sets.indptr[1:-1])])
            - before
        )

    def _solved(self, gram: Array, members: Array, noise: Array) -> tuple[Array, Array, Array]:
        proper = bool(len(self.precisions))
        least = self.precisions if proper else DEPENDENT * np.diagonal(gram, 0, 1, 2)[:, :-1]
        least = np.broadcast_to(least, (len(gram), len(self.basis))).copy()
        return least_squares(gram, least, proper, members, self.space.starts, noise)

    def _posteriors(self, batch: Batch, members: Array, noise: Array) -> _Posteriors:
        """``noise`` is as for ``least_squares``."""
        gram, size = np.array([self._gram(counts) for counts in batch.counts]), batch.counts.sum(1)
        update, level, _ = self.updated(gram, size)
        mean, squares, rank = self._solved(gram, members, noise)
        floor, shrinkage = update.floor[:, None], update.shrinkage[:, None] + 0 * squares
        if isinstance(self.prior, ZellnerSiow):
            total, uniforms = gram[:, -1:, -1], batch.uniforms("g", members.shape[1], 2)
            unexplained = squares / total + LEAST_UNEXPLAINED
            shrinkage = drawn_shrinkage(size[:, None], rank - 1, unexplained, uniforms)
            floor = floor + (1 - shrinkage) * total / 2
        mean *= shrinkage[..., None]
        mean[..., 0] += (level + self.offset[0])[:, None]
        unshrunk = (not len(self.precisions)) / size[:, None]
        scale = floor + shrinkage * squares / 2
        return _Posteriors(gram, mean, shrinkage, unshrunk, update.shape[:, None], scale)

    def draws(self, batch: Batch, members: Array) -> Array:
        normals = ndtri(batch.uniforms("coefficients", members.shape[1], len(self.basis)))
        _, mean, shrinkage, unshrunk, shape, scale = self._posteriors(
            batch, members, noise := normals.copy()
        )
        sigma = np.sqrt(scale / gammainccinv(shape, batch.uniforms("sigma", members.shape[1])))
        noise *= np.sqrt(shrinkage)[..., None]
        noise[..., 0] += (1 - np.sqrt(shrinkage)) * normals[..., 0] * np.sqrt(unshrunk)
        both = np.stack([mean + sign * sigma[..., None] * noise for sign in (1, -1)], 2)
        # Given the coefficients, sigma^2 is inverse gamma again.
        kept = noise != 0
        given = shape + kept.sum(2) / 2, scale + sigma**2 * (kept * normals**2).sum(2) / 2
        return np.concatenate([both, np.dstack([sigma, *given])[:, :, None].repeat(2, 2)], 3)

    def row_density(self, batch: Batch, members: Array, x: Array, y: Array) -> Array:
        """Bags x models: the exact log predictive density of one row for each bag."""
        noise = np.zeros((*members.shape[:2], len(self.basis)))
        gram, mean, shrinkage, unshrunk, shape, scale = self._posteriors(batch, members, noise)
        gram[:, :-1, -1] = x
        leverage = np.vecdot(self._solved(gram, members, noise)[0], x[:, None])
        stretch = 1 + shrinkage * leverage + (1 - shrinkage) * unshrunk
        return log_student(y[:, None] - np.vecdot(mean, x[:, None]), stretch, shape, scale)
