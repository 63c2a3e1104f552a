"""The conjugate families whose fitters have quicker ways for many columns or levels."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array, chunks
from bayesbag.density.families import StudentT
from bayesbag.fitters.conjugate.conjugate_fitter import (
    BLOCK_VALUES,
    ClosedFormFits,
    ConjugateFitter,
)
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel
from bayesbag.fitters.conjugate.count_models import DirichletCategorical
from bayesbag.fitters.conjugate.regression import LinearRegression
from bayesbag.fitters.fits import joined
from bayesbag.fitters.linear_rows import LinearRows
from bayesbag.fitters.protocol import Move

_WIDE, _COLUMNS_A_ROW = 24, 3
"""From so many columns, a regression is moved and not solved again: if it has so many for each row
whose count changes."""


class CategoricalFitter(ConjugateFitter):
    model: DirichletCategorical
    may_be_local = False

    def sparse_influence(self, standard: ClosedFormFits) -> sparse.csr_array:
        return self.model.statistics / (self.model.concentration + standard.sums).sum()


class RegressionFitter(ConjugateFitter):
    model: LinearRegression
    source: LinearRegression
    _keeps_sums = True

    @cached_property
    def widest(self) -> int:  # type: ignore[override]
        return len(self.model.coords["beta"]["term"])

    def for_marginals(self) -> Self:
        if self.widest < _WIDE:
            return self
        fitter = copy.copy(self)
        fitter._keeps_sums, fitter.reweights, fitter.fit_size = False, 1, 8 * self.widest
        return fitter

    def reweight(self, fits: ClosedFormFits) -> Move:
        solve = super().reweight(fits)

        def move(owners: Array, changes: sparse.csr_array) -> tuple[ClosedFormFits, Array]:
            lengths, trusted = np.diff(changes.indptr), np.ones(len(owners), bool)
            [done] = np.nonzero(lengths <= self.widest // _COLUMNS_A_ROW)
            parts, longest = [], lengths[done].max(initial=1)
            for some in chunks(len(done), 4 * BLOCK_VALUES // (self.widest * longest)):
                marginals, log, sound = self.model.moved(fits.sums, changes[done[some]])
                none, ids = np.empty((len(log), 0)), fits.stream_ids[owners[done[some]]]
                found = ClosedFormFits.of(marginals, log if self.evidence else None, none, ids)
                parts.append(found.take(sound))
                trusted[done[some]] = sound
            done = done[trusted[done]]
            rest = np.setdiff1d(np.arange(len(owners)), done)
            for some in chunks(len(rest), BLOCK_VALUES // fits.sums.size):
                solved, _ = solve(owners[rest[some]], changes[rest[some]])
                parts.append(replace(solved, sums=solved.sums[:, :0].copy()))
            return joined(parts).take(np.append(done, rest).argsort()), np.ones(len(owners), bool)

        return solve if self._keeps_sums else move

    def _named_draws(self, fits: ClosedFormFits, seed: int, draws: int) -> dict[str, Array]:
        """In mirrored pairs, so that each bag's mean response is exact."""
        half = super()._named_draws(fits, seed, draws // 2)
        each = {name: values.repeat(2, 1) for name, values in half.items()}
        centre = StudentT(*np.moveaxis(fits.marginals["beta"], -1, 0)).ppf(np.array(0.5))
        each["beta"][:, 1::2] = 2 * centre[:, None] - each["beta"][:, 1::2]
        return each

    def _row_model(self, new: object, scored: bool) -> LinearRows:
        return LinearRows(self.source.rows_for(new, scored))


def fitter_class(model: ConjugateModel) -> type[ConjugateFitter]:
    if isinstance(model, LinearRegression):
        return RegressionFitter
    return CategoricalFitter if isinstance(model, DirichletCategorical) else ConjugateFitter
