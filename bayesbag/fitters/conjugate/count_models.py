"""Conjugate models of counts, categories and waiting times."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import betaln, gammaincinv, gammaln

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.density.families import Beta, Gamma, Marginal
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel, Uniforms
from bayesbag.fitters.conjugate.typical import typical
from bayesbag.fitters.predictive import Responses, ResponseType
from bayesbag.inputs.regression_rows import new_values, rows_in
from bayesbag.inputs.tables import numbers, table_of
from bayesbag.resampling.units import kinds_of


def _require(name: str, values: Array, valid: Array, rule: str, labels: pd.Index) -> None:
    if not valid.all():
        row = valid.argmin()
        raise ValueError(f"{name} must be {rule}; got {values[row]:.15g} in row {labels[row]}.")


def _whole_numbers(name: str, column: pd.Series) -> Array:
    values = numbers(name, column)
    is_count = (values >= 0) & (values == np.floor(values))
    _require(name, values, is_count, "whole numbers of 0 or more", column.index)
    return values


def _if_constant(**columns: Array) -> dict[str, float]:
    """What new rows may leave out: the columns that have one value for all the fitted rows."""
    return {name: values[0] for name, values in columns.items() if not np.ptp(values)}


class BetaBinomial(ConjugateModel):
    """``successes ~ Binomial(trials, p)`` with ``p ~ Beta(alpha, beta)``.

    For a bag with s successes and f failures in all, the posterior of ``p`` is
    Beta(alpha + s, beta + f). Rows are resampled whole, with all their trials, unless they are
    too few: see ``units`` in ``bb.sample``.

    Args:
        successes: A whole number for each row. A Series gives the rows their labels.
        trials: A whole number for each row, or one for all.
        alpha: The prior's successes.
        beta: The prior's failures.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a count is missing, negative or not whole, successes exceed trials, the
            lengths differ, or ``alpha`` or ``beta`` is not above 0.

    Examples:
        >>> import bayesbag as bb
        >>> mean, variance = bb.conjugate.BetaBinomial([2, 0, 3], trials=6).moments()["p"]
        >>> mean.tolist()
        [0.3]
    """

    continuous = False

    def __init__(
        self,
        successes: ArrayLike,
        trials: ArrayLike = 1,
        *,
        alpha: float = 1,
        beta: float = 1,
        missing: str = "raise",
    ) -> None:
        self.alpha, self.beta = validate.number("alpha", alpha, 0), validate.number("beta", beta, 0)
        table, rows = table_of(missing, successes=successes, trials=trials)
        super().__init__(*self._read(table), rows)

    @staticmethod
    def _read(table: pd.DataFrame) -> tuple[Array, Array]:
        wins, tries = (_whole_numbers(name, column) for name, column in table.items())
        _require("successes", wins, wins <= tries, "at most trials", table.index)
        orderings = -np.log1p(tries) - betaln(wins + 1, tries - wins + 1)
        return wins, np.column_stack([wins, tries - wins, orderings])

    def on_new_rows(self, new: object) -> Self:
        table = new_values(new, ["successes", "trials"], **_if_constant(trials=self._trials))
        return self._with_rows(*self._read(table), rows_in(table))

    @property
    def _trials(self) -> Array:
        return self.statistics[:, :2].sum(1)

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        chance = draws["p"][:, None]
        return Responses(chance * self._trials, rng.binomial(self._trials.astype(int), chance))

    def _get_response_type(self) -> ResponseType:
        return ResponseType(trials=self._trials)

    def described(self) -> dict[str, str]:
        return {"successes": "Binomial(trials, p)", "p": f"Beta({self.alpha:.4g}, {self.beta:.4g})"}

    def of_trials(self) -> Self:
        model, (row, outcome) = copy.copy(self), np.nonzero(self.statistics[:, :2])
        model.observed = trials = self.statistics[row, outcome]
        orderings = self.statistics[:, 2].sum() / max(trials.sum(), 1)
        model.statistics = trials[:, None] * np.column_stack(
            [1 - outcome, outcome, orderings + 0 * row]
        )
        outcomes = [("success", "failure")[k] for k in outcome]
        model.rows = kinds_of(self.rows, row, outcomes, trials, orderings)
        return model

    def posterior(self, sums: Array) -> dict[str, Marginal]:
        return {"p": Beta(self.alpha + sums[:, 0], self.beta + sums[:, 1])}

    def evidence(self, sums: Array) -> Array:
        updated = betaln(self.alpha + sums[:, 0], self.beta + sums[:, 1])
        return updated - betaln(self.alpha, self.beta) + sums[:, 2]


class _GammaRate(ConjugateModel):
    """A likelihood of rate^a exp(-b rate + c), where a, b and c are the statistics."""

    shape: float
    rate: float

    def _set_prior(self, shape: float, rate: float | None) -> None:
        self.shape = validate.number("shape", shape, above=0)
        events, exposure = self.statistics.T[:2].copy()
        usual = typical(exposure, centre=0)
        default = self.shape * min(
            (exposure[rows].sum() or 1) / max(events[rows].sum(), 1)
            for rows in (usual, slice(None))
        )
        self.rate = validate.number("rate", default if rate is None else rate, above=0)

    def posterior(self, sums: Array) -> dict[str, Marginal]:
        return {"rate": Gamma(self.shape + sums[:, 0], self.rate + sums[:, 1])}

    def evidence(self, sums: Array) -> Array:
        def log_constant(shape: Array | float, rate: Array | float) -> Array:
            return gammaln(shape) - shape * np.log(rate)

        updated = log_constant(self.shape + sums[:, 0], self.rate + sums[:, 1])
        return updated - log_constant(self.shape, self.rate) + sums[:, 2]

    def row_predictive(self, sums: Array) -> Array:
        events, exposure, constants = self.statistics.T
        shape, rate = self.shape + sums[:, :1], self.rate + sums[:, 1:2]
        values, place = np.unique(events, return_inverse=True)
        ways = gammaln(shape + values) - gammaln(shape) - values * np.log(rate)
        return ways[:, place] + constants - (shape + events) * np.log1p(exposure / rate)

    def _described(self, likelihood: str) -> dict[str, str]:
        return {"y": likelihood, "rate": f"Gamma({self.shape:.4g}, {self.rate:.4g})"}


class GammaPoisson(_GammaRate):
    """``y ~ Poisson(rate * exposure)``, with a gamma prior on the parameter ``rate``.

    A bag's posterior is Gamma(shape + sum(y), rate + sum(exposure)), where ``shape`` and ``rate``
    are the prior's. By default the prior is worth one event, and has the data's own rate as its
    mean.

    Args:
        y: The number of events in each row. A Series gives the rows their labels.
        exposure: The time or size in which they were counted, for each row or one for all.
        shape: The prior's events.
        rate: The prior's exposure. The default comes from all the data, and is the same in every
            bag.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a count is missing, negative or not whole, the lengths differ, or an
            exposure, ``shape`` or ``rate`` is not above 0.

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.GammaPoisson([3, 0, 6], exposure=[1, 1, 2], shape=1, rate=1)
        >>> mean, variance = model.moments()["rate"]
        >>> mean.tolist(), variance.tolist()
        ([2.0], [0.4])
    """

    continuous = False

    def __init__(
        self,
        y: ArrayLike,
        exposure: ArrayLike = 1,
        *,
        shape: float = 1,
        rate: float | None = None,
        missing: str = "raise",
    ) -> None:
        table, rows = table_of(missing, y=y, exposure=exposure)
        super().__init__(*self._read(table), rows)
        self._set_prior(shape, rate)

    @staticmethod
    def _read(table: pd.DataFrame) -> tuple[Array, Array]:
        events, exposed = _whole_numbers("y", table["y"]), numbers("exposure", table["exposure"])
        _require("exposure", exposed, exposed > 0, "above 0", table.index)
        constants = events * np.log(exposed) - gammaln(events + 1)
        return events, np.column_stack([events, exposed, constants])

    def on_new_rows(self, new: object) -> Self:
        table = new_values(new, ["y", "exposure"], **_if_constant(exposure=self.statistics[:, 1]))
        return self._with_rows(*self._read(table), rows_in(table))

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        mean = draws["rate"][:, None] * self.statistics[:, 1]
        return Responses(mean, rng.poisson(mean))

    def described(self) -> dict[str, str]:
        return self._described("Poisson(rate * exposure)")


class GammaExponential(_GammaRate):
    """``y ~ Exponential(rate)``, with a gamma prior on the parameter ``rate``.

    For a bag of m rows the posterior is Gamma(shape + m, rate + sum(y)), where ``shape`` and
    ``rate`` are the prior's. By default the prior is worth one event, and has the data's own rate
    as its mean.

    Args:
        y: The waiting time in each row. A Series gives the rows their labels.
        shape: The prior's events.
        rate: The prior's total waiting time. The default comes from all the data, and is the same
            in every bag.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a time is missing, negative or infinite, or ``shape`` or ``rate`` is not
            above 0.

    Examples:
        >>> import bayesbag as bb
        >>> mean, variance = bb.conjugate.GammaExponential([1.0, 4.5, 0.5]).moments()["rate"]
        >>> mean.tolist()
        [0.5]
    """

    continuous = True

    def __init__(
        self, y: ArrayLike, *, shape: float = 1, rate: float | None = None, missing: str = "raise"
    ) -> None:
        table, rows = table_of(missing, y=y)
        super().__init__(*self._read(table), rows)
        self._set_prior(shape, rate)

    @staticmethod
    def _read(table: pd.DataFrame) -> tuple[Array, Array]:
        waits = numbers("y", table["y"])
        _require("y", waits, waits >= 0, "0 or more", table.index)
        ones = np.ones(len(waits))
        return waits, np.column_stack([ones, waits, 0 * ones])

    def on_new_rows(self, new: object) -> Self:
        table = new_values(new, ["y"])
        return self._with_rows(*self._read(table), rows_in(table))

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        mean = np.ones(len(self.observed)) / draws["rate"][:, None]
        return Responses(mean, rng.exponential(mean))

    def described(self) -> dict[str, str]:
        return self._described("Exponential(rate)")


class DirichletCategorical(ConjugateModel):
    """``y ~ Categorical(p)`` with ``p ~ Dirichlet(concentration)``.

    A bag's posterior is Dirichlet(concentration + the bag's count of each level), so each entry
    of ``p`` has a beta marginal. A level that a bag lacks keeps its place.

    Args:
        y: Each row's level. The levels are the sorted values of ``y``, or its categories if it is
            categorical. A Series gives the rows their labels.
        concentration: The prior's count: one number, or one for each level in that order.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        ValueError: If a value is missing, there are fewer than 2 levels, or ``concentration`` has
            the wrong length or is not above 0.

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.DirichletCategorical(["b", "a", "b", "c", "b"])
        >>> mean, variance = model.moments()["p"]
        >>> mean.tolist()
        [[0.25, 0.5, 0.25]]
    """

    continuous = False

    def __init__(
        self, y: ArrayLike, *, concentration: ArrayLike = 1, missing: str = "raise"
    ) -> None:
        table, rows = table_of(missing, y=y)
        factor = pd.Categorical(table["y"])
        levels, codes = factor.categories, factor.codes.astype(int)
        if len(levels) < 2:
            raise ValueError(f"y needs at least 2 levels; got {validate.listed(levels)}.")
        concentration = numbers("concentration", np.atleast_1d(concentration))
        if concentration.shape not in ((1,), (len(levels),)) or concentration.min() <= 0:
            raise ValueError(
                f"concentration must be one number above 0, or {len(levels)} of them; got "
                f"{concentration}."
            )
        self.concentration = np.broadcast_to(concentration, len(levels))
        self.coords = {"p": {"level": levels}}
        super().__init__(codes, self._indicators(codes), rows)

    def _indicators(self, codes: Array) -> sparse.csr_array:
        shape = (len(codes), len(self.concentration))
        return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), shape=shape)

    def on_new_rows(self, new: object) -> Self:
        table, levels = new_values(new, ["y"]), self.coords["p"]["level"]
        if ((codes := levels.get_indexer(table["y"])) < 0).any():
            row = int(codes.argmin())
            raise ValueError(
                f"Unknown level of 'y': {table['y'].iloc[row]!r} in row {table.index[row]}. The "
                f"fitted rows have {validate.listed(levels)}."
            )
        return self._with_rows(codes, self._indicators(codes), rows_in(table))

    def row_predictive(self, sums: Array) -> Array:
        updated = self.concentration + sums
        return np.log(updated / updated.sum(1, keepdims=True))[:, self.observed]

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses:
        """Of the levels' places."""
        chances, rows = draws["p"], len(self.observed)
        mean = (chances @ np.arange(chances.shape[1]))[:, None].repeat(rows, 1)
        return Responses(mean, np.array([rng.choice(len(p), rows, p=p) for p in chances]))

    def _get_response_type(self) -> ResponseType:
        return ResponseType(levels=list(self.coords["p"]["level"]))

    def described(self) -> dict[str, str]:
        prior = np.array2string(self.concentration, threshold=8, separator=", ")
        return {"y": "Categorical(p)", "p": f"Dirichlet({prior})"}

    def sums(self, counts: Array | sparse.csr_array) -> Array:
        sums = counts @ self.statistics
        return sums.toarray() if sparse.issparse(sums) else sums

    def row_influence(self, sums: Array, scalars: Array) -> Array:
        updated = self.concentration + sums[0]
        chosen = self.observed[:, None] == scalars
        return (chosen - updated[scalars] / updated.sum()) / updated.sum()

    def posterior(self, sums: Array) -> dict[str, Marginal]:
        updated = self.concentration + sums
        return {"p": Beta(updated, updated.sum(1, keepdims=True) - updated)}

    def evidence(self, sums: Array) -> Array:
        def log_constant(concentration: Array) -> Array:
            return gammaln(concentration).sum(-1) - gammaln(concentration.sum(-1))

        return log_constant(self.concentration + sums) - log_constant(self.concentration)

    def simulate(self, sums: Array, uniforms: Uniforms) -> dict[str, Array]:
        gammas = gammaincinv((self.concentration + sums)[:, None], uniforms(sums.shape[1]))
        return {"p": gammas / gammas.sum(2, keepdims=True)}
