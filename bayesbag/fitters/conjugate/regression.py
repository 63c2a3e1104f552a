"""Linear regression with normal errors."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.special import gammaln, ndtri

from bayesbag.common import validate
from bayesbag.common.arrays import Array, one_blas_thread
from bayesbag.density.families import Marginal, RootInverseGamma, StudentT
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel, Uniforms
from bayesbag.fitters.conjugate.few_rows import changed
from bayesbag.fitters.conjugate.priors import GPrior, NormalInverseGamma, Prior, Update, checked
from bayesbag.fitters.conjugate.products import DEPENDENT, CrossProducts
from bayesbag.fitters.conjugate.student import log_student
from bayesbag.fitters.conjugate.typical import typical_rows
from bayesbag.inputs.regression_rows import RegressionRows, rows_by_column, rows_in
from bayesbag.inputs.sizes import Limits
from bayesbag.inputs.tables import complete_rows, numbers, rows_of
from bayesbag.resampling.units_alignment import align_series

if TYPE_CHECKING:
    from bayesbag.inputs.formulas import Design

_PRIOR_ROWS = 0.01
"""What the default prior on ``beta`` is worth: too little to narrow any bag's posterior."""
_RIDGE = 1e-4
"""As a share of each column's length. It keeps that prior proper where columns are dependent."""
_LEAST_SINGULAR_VALUE = 1e-8
"""As a share of the largest. A direction below it is rounding, and stays out of the fit."""
_LEAST_VARIANCE = 1e-20
"""As a share of the response's squares, so that a perfect fit still gives a scale above 0."""
_LEAST_LOG_SHARE = -9
"""Of a Gram matrix's determinant. A change that leaves less is solved afresh, for its digits."""

Marginals = dict[str, Marginal]


class _Solution(NamedTuple):
    mean: Array
    """In the orthonormal basis, as is the covariance, which is in units of sigma^2."""
    covariance: Array
    shape: Array
    scale: Array
    log_evidence: Array


def _marginals(mean: Array, variance: Array, shape: Array, scale: Array) -> Marginals:
    """The coefficients' ``variance`` is in units of sigma^2."""
    return {
        "beta": StudentT(2 * shape[:, None], mean, np.sqrt(variance * (scale / shape)[:, None])),
        "sigma": RootInverseGamma(shape, scale),
    }


class LinearRegression(ConjugateModel):
    """``y ~ Normal(X @ beta, sigma)``.

    In each bag every coefficient has a Student t marginal, and ``sigma**2`` an inverse gamma one.

    The default prior is normal-inverse-gamma, centred on the least-squares fit to the data less
    any gross outliers, with a hundredth of one row's weight for ``beta`` and two rows' for
    ``sigma``. It suits any units, but compare models under a prior of your own.

    Args:
        X: Rows x columns; a DataFrame names the coefficients and the rows. It is used as it is, so
            give it a constant column for an intercept. Under ``GPrior``, which needs one, it is
            added if absent.
        y: A number for each row, matched to ``X`` by position.
        prior: A ``GPrior``, a ``NormalInverseGamma``, or None for the default.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

    Raises:
        TypeError: If ``prior`` is none of those.
        ValueError: If the shapes do not match, ``X`` is empty, or a value is missing or not a
            finite number.

    Examples:
        >>> import bayesbag as bb
        >>> data = {"x": [0.0, 1.0, 2.0, 3.0], "y": [1.5, 2.5, 4.5, 7.5]}
        >>> model = bb.conjugate.LinearRegression.from_formula("y ~ x", data)
        >>> model.moments()["beta"][0].round(3).tolist()
        [[1.0, 2.0]]
        >>> bb.sample(model, bags=50, random_seed=1).summary().index.tolist()
        ['beta[Intercept]', 'beta[x]', 'sigma']
    """

    continuous = True
    _design: "Design | None" = None

    def __init__(
        self, X: ArrayLike, y: ArrayLike, *, prior: Prior | None = None, missing: str = "raise"
    ) -> None:
        if np.ndim(X) not in (1, 2) or np.shape(y) != np.shape(X)[:1]:
            raise ValueError(
                f"X must have shape (rows, columns) and y (rows,); got {np.shape(X)} and "
                f"{np.shape(y)}."
            )
        Limits(subsets=False).check(
            int(np.prod(np.shape(X)[1:])) - 1, "Leave some out.", bound="over "
        )
        table = pd.DataFrame(X)
        has_index = isinstance(X, pd.DataFrame | pd.Series)
        is_indexed = has_index or isinstance(y, pd.Series)
        response = pd.Series(align_series("y", y, table.index) if has_index else y, name="y")
        if not has_index:
            table.index = response.index
        kept = complete_rows(pd.concat([table, response.set_axis(table.index)], axis=1), missing)
        x, y, names = numbers("X", table[kept]), numbers("y", response[kept]), table.columns
        if not x.size:
            raise ValueError(f"X needs at least one row and one column; got shape {x.shape}.")
        self.prior = None if prior is None else checked(prior)
        self._columns = [str(name) for name in names]
        self._given = RegressionRows(
            rows_in(table[kept].set_axis(self._columns, axis=1)),
            "gaussian",
            "y",
            x,
            0 * y,
            y,
            0 * y,
        )
        if isinstance(prior, GPrior):
            self.improper = prior
            if not _is_intercept(x).any():
                x = np.column_stack([np.ones(len(x)), x])
                names = names.astype(str).insert(0, "Intercept")
                self._given = self._given._replace(x=x)
        self.coords = {"beta": {"term": names}}
        with one_blas_thread():
            rows = replace(rows_of(table, kept), is_indexed=is_indexed)
            super().__init__(y, self._orthonormalised(x, y), rows)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: object,
        *,
        prior: Prior | None = None,
        missing: str = "raise",
    ) -> "LinearRegression":
        """Build the regression that a formula describes.

        Args:
            formula: Such as ``"y ~ x + C(site)"``. It has an intercept unless it says ``- 1``.
            data: A pandas or Polars DataFrame, an Arrow table, or a dict of columns.
            prior: As for the class.
            missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.

        Returns:
            The model. ``groups``, ``strata`` and ``labels`` may then name columns of ``data``.

        Raises:
            TypeError: If ``data`` is not a table, or ``prior`` not a prior.
            ValueError: If the formula cannot be read or names an unknown column, it has an offset,
                the response is yes/no, binomial or categorical, a value is missing, or a predictor
                looks like an ID.
        """
        from bayesbag.inputs.expressions import quoted
        from bayesbag.inputs.formulas import Design
        from bayesbag.inputs.r_ambiguities import refuse_r_ambiguities

        refuse_r_ambiguities(formula)
        design = Design(formula, data, missing)
        if design.family != "gaussian":
            kind = (
                "yes/no or categorical"
                if design.family == "bernoulli"
                else "successes out of trials"
            )
            raise ValueError(
                f"The response {design.response!r} is {kind}, which linear regression does not "
                "fit. Use bb.select, or write each model in PyMC or Bambi and use bb.compare."
            )
        if design.offsets:
            shifts = " - ".join(name.removeprefix("offset") for name in design.offsets)
            response = (
                quoted(design.response) if design.response in design.used else design.response
            )
            raise ValueError(
                f"Linear regression takes no offset; got {' + '.join(design.offsets)!r}. Subtract "
                f"it from the response: 'I({response} - {shifts}) ~ ...'."
            )
        model = cls(pd.DataFrame(design.x, columns=design.names), design.y, prior=prior)
        model.rows, model._design = design.rows, design
        model._given = design.fitted_rows._replace(x=model._given.x)
        return model

    def rows_for(self, new: object, scored: bool) -> RegressionRows:
        """New rows as the model takes them, or for None its own.

        Args:
            new: A table. Without a formula it may also be an array like ``X``.
            scored: Whether they need their response. Without a formula, that is the column
                ``y``, or ``new`` is the pair ``(X, y)``.
        """
        if new is None:
            return self._given
        if self._design is not None:
            rows = self._design.new_rows(new, scored)
        else:
            rows = rows_by_column(new, self._columns, scored)
        if rows.x.shape[1] < self._given.x.shape[1]:
            return rows._replace(x=np.column_stack([np.ones(len(rows.x)), rows.x]))
        return rows

    def on_new_rows(self, new: object) -> Self:
        rows = self.rows_for(new, scored=True)
        assert rows.y is not None
        columns = np.column_stack([rows.x @ self._basis, rows.y - rows.x @ self._offset])
        return self._with_rows(rows.y, CrossProducts(columns), rows.rows)

    def described(self) -> dict[str, str]:
        columns = validate.listed(self.coords["beta"]["term"])
        return {
            **({"formula": self._design.formula} if self._design else {"columns": columns}),
            self._given.response: "Normal(X @ beta, sigma)",
            "prior": repr(self.prior) if self.prior else "weak, about the least-squares fit",
        }

    def _orthonormalised(self, x: Array, y: Array) -> CrossProducts:
        """Change to orthonormal columns and a residual response, which lose no digits in sums.

        ``beta = offset + basis @ coefficients``. The prior becomes extra rows.
        """
        size = x.shape[1]
        order = np.argsort(~_is_intercept(x), kind="stable")
        basis, self._offset = np.eye(size)[:, order], np.zeros(size)
        if _is_intercept(x).any():
            constant, centres = x[0, order[0]], np.append(0, x.mean(0)[order[1:]])
            basis[order[0]] -= centres / constant
            self._offset[order[0]] = y.mean() / constant
            x, y = x[:, order] - centres, y - y.mean()
        root, lengths = _root(x, y)
        self._prior: Prior = self.prior or GPrior()
        extra = np.zeros((size, size + 1))
        if isinstance(self.prior, NormalInverseGamma):
            extra = np.sqrt(self.prior.precision) * np.column_stack([basis, -self._offset])
        elif self.prior is None:
            usual = typical_rows(x, y)
            own = (root, lengths) if usual.all() else _root(x[usual], y[usual], lengths)
            self._prior, extra = _weak_prior(*own, int(usual.sum()))
        root = np.linalg.qr(np.vstack([root, extra]), "r")
        if self.improper and (np.diag(root)[:-1] ** 2 < DEPENDENT * lengths[:-1] ** 2).any():
            # Dependent columns have no orthonormal form, but they still have an evidence.
            root = np.diag(lengths)
        inverse = solve_triangular(root[:-1, :-1], np.eye(size))
        self._basis = basis @ inverse
        # The g-prior shrinks towards no slope, so there the response stays as it is.
        fitted = np.zeros(size) if self.improper else inverse @ root[:-1, -1]
        self._offset += basis @ fitted
        change = np.block([[inverse, -fitted[:, None]], [np.zeros(size), 1]])
        self._prior_gram = (extra @ change).T @ (extra @ change)
        self._log_prior_volume = (
            0 if self.improper else np.linalg.slogdet((extra @ change)[:, :-1])[1]
        )
        return CrossProducts(np.column_stack([x, y]) @ change)

    def sums(self, counts: Array | sparse.csr_array) -> Array:
        return self.statistics.sums(counts)

    @np.errstate(all="ignore")
    def _solve(self, sums: Array) -> _Solution:
        from bayesbag.fitters.conjugate.sweep import sweep

        gram = self.statistics.gram(sums)
        gram += self._prior_gram
        first, level = gram[:, 0, 0].copy(), gram[:, 0, -1] / gram[:, 0, 0]
        update = self._prior.update(sums[:, 0], gram[:, -1, -1] - first * level**2)
        pivots = sweep(gram)
        rank, log_volume = (pivots > 0).sum(1), np.log(pivots).sum(1)
        scale, log_evidence = self._evidence(update, sums[:, 0], gram[:, -1, -1], log_volume, rank)
        mean, covariance = gram[:, :-1, -1], -gram[:, :-1, :-1]
        if not self.improper:
            return _Solution(mean, covariance, update.shape, scale, log_evidence)
        mean = np.where(rank == mean.shape[1], update.shrinkage, np.nan)[:, None] * mean
        covariance *= update.shrinkage[:, None, None]
        # The intercept, which comes first, is not shrunk.
        mean[:, 0] += (1 - update.shrinkage) * level
        covariance[:, 0, 0] += (1 - update.shrinkage) / first
        return _Solution(mean, covariance, update.shape, scale, log_evidence)

    def _evidence(
        self, update: Update, size: Array, squares: Array, log_volume: Array, rank: Array | int
    ) -> tuple[Array, Array]:
        """The scale of sigma^2, and the log evidence, from the residuals' ``squares``."""
        scale = update.floor + update.shrinkage * squares.clip(0) / 2
        log_evidence = update.constant - update.shape * np.log(scale)
        if not self.improper:
            return scale, log_evidence + (self._log_prior_volume - log_volume / 2)
        return scale, np.where(rank < size, log_evidence - rank * update.column_cost, -np.inf)

    @np.errstate(all="ignore")
    def moved(self, sums: Array, changes: sparse.csr_array) -> tuple[Marginals, Array, Array]:
        """Change a few of one bag's counts, for far less than solving again.

        Args:
            sums: The bag's, of shape (1, statistics).
            changes: Changes x rows.

        Returns:
            For each change: the posterior, the log evidence, and whether those can be trusted.
        """
        from bayesbag.fitters.conjugate.sweep import sweep

        gram, columns = self.statistics.gram(sums) + self._prior_gram, self.statistics.columns
        one, y = columns[:, 0], columns[:, -2]
        before = [sums[0, 0], gram[0, 0, 0], gram[0, 0, -1], gram[0, -1, -1]]
        added = changes @ np.column_stack([columns[:, -1], one**2, one * y, y**2])
        size, first, total, squares = (before + added).T
        update = self._prior.update(size, squares - total**2 / first)
        [pivots] = sweep(gram)
        found = changed(gram[0], self._basis, columns[:, :-1], changes)
        volume = np.log(pivots).sum() + found.log_volume
        scale, evidence = self._evidence(update, size, found.residual_squares, volume, len(pivots))
        # Under the g-prior all is shrunk but the intercept.
        kept, lost = update.shrinkage[:, None], (1 - update.shrinkage[:, None]) / first[:, None]
        mean = self._offset + kept * found.coefficients + lost * total[:, None] * self._basis[:, 0]
        variance = kept * found.variances + lost * self._basis[:, 0] ** 2
        trusted = (found.log_volume > _LEAST_LOG_SHARE) & (pivots > 0).all()
        return _marginals(mean, variance, update.shape, scale), evidence, trusted

    @np.errstate(invalid="ignore", divide="ignore")
    def posterior(self, sums: Array) -> dict[str, Marginal]:
        mean, covariance, shape, scale, _ = self._solve(sums)
        stretched = (covariance.reshape(-1, mean.shape[1]) @ self._basis.T).reshape(
            covariance.shape
        )
        variance = np.einsum("ji,bij->bj", self._basis, stretched)
        return _marginals(self._offset + mean @ self._basis.T, variance, shape, scale)

    def _get_predictors(self) -> Array:
        return self.statistics.columns[:, :-2]

    def row_influence(self, sums: Array, scalars: Array) -> Array:
        mean, covariance, shape, scale, _ = (part[0] for part in self._solve(sums))
        x, y = self.statistics.columns[:, :-2], self.statistics.columns[:, -2]
        residuals, slopes = y - x @ mean, np.pad(covariance @ self._basis.T, ((0, 0), (0, 1)))
        found, variance = x @ slopes[:, scalars] * residuals[:, None], scale / shape
        on_sigma = (residuals**2 - variance) / (4 * shape * np.sqrt(variance))
        return found + on_sigma[:, None] * (scalars == len(mean))

    def evidence(self, sums: Array) -> Array:
        return self._solve(sums).log_evidence

    @np.errstate(all="ignore")
    def predictive(self, sums: Array, added: sparse.csr_array) -> Array:
        """Each bag's posterior is the prior of the added rows. A g-prior stays the bag's own."""
        from bayesbag.fitters.conjugate.sweep import sweep

        mean, covariance, shape, scale, _ = self._solve(sums)
        if (np.diff(added.indptr) == 1).all():
            rows = self.statistics.columns[added.indices]
            x, y = rows[:, :-2], rows[:, -2]
            stretch = 1 + np.vecdot(x, (covariance @ x[..., None])[..., 0])
            return log_student(y - np.vecdot(x, mean), stretch, shape, scale)
        before = np.pad(covariance, ((0, 0), (0, 1), (0, 1)))
        before[:, :-1, -1] = before[:, -1, :-1] = mean
        # Swept, a covariance and a mean are minus the Gram matrix of rows that would give them.
        volume, own = np.log(sweep(before)).sum(1), self.sums(added)
        before[:, :-1, -1] = before[:, -1, :-1] = -before[:, :-1, -1]
        gram, rows = self.statistics.gram(own) - before, own[:, 0]
        volume += np.log(sweep(gram)).sum(1)
        after = scale + gram[:, -1, -1].clip(0) / 2
        gain = gammaln(shape + rows / 2) - gammaln(shape) - shape * np.log(after / scale)
        return gain - (rows * np.log(2 * np.pi * after) + volume) / 2

    def row_predictive(self, sums: Array) -> Array:
        mean, covariance, shape, scale, _ = self._solve(sums)
        x, y = self.statistics.columns[:, :-2], self.statistics.columns[:, -2]
        stretch = self.statistics.squares(np.pad(covariance, ((0, 0), (0, 1), (0, 1))))
        stretch += 1
        residuals = mean @ x.T
        residuals -= y
        return log_student(residuals, stretch, shape[:, None], scale[:, None])

    def simulate(self, sums: Array, uniforms: Uniforms) -> dict[str, Array]:
        mean, covariance, shape, scale, _ = self._solve(sums)
        sigma = RootInverseGamma(shape[:, None], scale[:, None]).ppf(uniforms())
        noise = ndtri(uniforms(mean.shape[1])) @ np.linalg.cholesky(covariance).mT
        beta = self._offset + (mean[:, None] + sigma[..., None] * noise) @ self._basis.T
        return {"beta": beta, "sigma": sigma}


def _root(x: Array, y: Array, least: Array | float = 1.0) -> tuple[Array, Array]:
    """The triangular root of the Gram matrix, and the columns' lengths; ``least`` if all is 0."""
    root = np.linalg.qr(np.column_stack([x, y]), "r")
    root = np.pad(root, ((0, root.shape[1] - len(root)), (0, 0)))
    lengths = np.linalg.norm(root, axis=0)
    return root, np.where(lengths == 0, least, lengths)


def _weak_prior(root: Array, lengths: Array, rows: int) -> tuple[Prior, Array]:
    """The default prior of sigma, and that of the coefficients as extra rows."""
    fit, _, rank, _ = np.linalg.lstsq(
        root[:, :-1] / lengths[:-1], root[:, -1], _LEAST_SINGULAR_VALUE
    )
    fit /= lengths[:-1]
    squares = np.sum((root @ np.append(fit, -1)) ** 2)
    variance = squares / (rows - rank) if rows > rank else lengths[-1] ** 2 / rows
    prior = NormalInverseGamma(scale=max(variance, _LEAST_VARIANCE * lengths[-1] ** 2))
    weak = np.vstack([root[:, :-1], _RIDGE * np.diag(lengths[:-1])])
    weak = np.linalg.qr(weak, "r") * np.sqrt(_PRIOR_ROWS / rows)
    return prior, np.column_stack([weak, weak @ fit])


def _is_intercept(x: Array) -> Array:
    return (x == x[0]).all(0) & (x[0] != 0)
