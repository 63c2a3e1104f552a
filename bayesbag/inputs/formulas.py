"""Turn a formula and a table into a regression's response, offset, columns and terms."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.inputs.coded_factors import unknown_level
from bayesbag.inputs.coding import Coding, Term
from bayesbag.inputs.expansion import Expansion, expanded
from bayesbag.inputs.expressions import Evaluator, Expression, column_expression
from bayesbag.inputs.false_predictors import (
    refuse_false_factor,
    refuse_false_numbers,
    refuse_row_numbers,
)
from bayesbag.inputs.operations import Categories, is_number
from bayesbag.inputs.regression_rows import RegressionRows, new_columns, new_table, rows_in
from bayesbag.inputs.response_scale import ResponseScale, compute_response_scale
from bayesbag.inputs.responses import (
    FAMILIES,
    FamilyName,
    Response,
    binomial_response,
    new_response,
    refuse_non_finite,
    single_response,
)
from bayesbag.inputs.sizes import MOST_COLUMNS, Limits
from bayesbag.inputs.tables import complete_rows, rows_of, with_plain_columns, with_text_names
from bayesbag.inputs.verbatim import Verbatim

__all__ = ["MOST_COLUMNS", "Design", "Term"]

_FEWEST_ROWS = 3
"""A line passes through any two points, and leaves nothing to estimate the noise from."""


class Design:
    """The response, the columns and the terms of a formula on the complete rows of a table.

    Args:
        formula: Such as ``"y ~ x * C(site) + offset(log(days))"``.
        data: A pandas, Polars or Arrow table, or a dict of columns.
        missing: ``"raise"``, or ``"drop"`` to leave out rows with a missing value.
        reserved: Columns, such as that of the groups, that ``.`` leaves out.
        family: One of ``FAMILIES``, or None to go by the response.
        subsets: Code each term for models that hold any subset of the terms, and limit their size.
        verbatim: Read the formula as formulaic alone does, to open an older saved selection.

    Attributes:
        used: Every row of the columns that the model reads, from which it can be built again. A
            column that the formula only removes, as in ``. - id``, is there but empty.
        offsets: The names of the ``offset()`` terms, whose sum is ``offset``.
    """

    def __init__(
        self,
        formula: str,
        data: object,
        missing: str = "raise",
        reserved: Sequence[str] = (),
        *,
        family: FamilyName | None = None,
        subsets: bool = False,
        verbatim: bool = False,
    ) -> None:
        if family is not None:
            validate.one_of("family", family, FAMILIES)
        self.formula, self._evaluator, self._verbatim = formula, Evaluator(), verbatim
        self._offsets: list[Expression] = []
        self._left: Expression | None = None
        self._coding: Coding | Verbatim
        whole = with_text_names(data)
        if verbatim:
            self._coding = old = Verbatim(formula, whole, reserved)
            self.response, self._predictors, self.used = (
                old.response,
                old.predictors,
                whole[old.used],
            )
            table = self._complete(whole, old.used, missing)
            old.fit(table)
            response = Response("gaussian", old.y, np.ones(len(table)))
        else:
            columns = dict.fromkeys(whole.columns)
            parsed = expanded(formula, columns, [str(name) for name in reserved], Limits(subsets))
            table = self._checked_table(parsed, with_plain_columns(whole), missing, subsets)
            response = self._response(parsed.response, table, self.rows.labels, family)
            if subsets and response.is_constant:
                raise ValueError(
                    f"The response {self.response!r} is constant, so no term explains it."
                )
            limits = Limits(subsets, len(table))
            self._coding = Coding(parsed.terms, table, self.rows.labels, limits)
        self._fitted = response
        self.family, self.y, self.trials = response.family, response.y, response.trials
        self.success, self.looks_like_counts = response.success, response.looks_like_counts
        self.x, self.names, self.terms = self._coding.x, self._coding.names, self._coding.terms
        self.offsets = [offset.name for offset in self._offsets]
        self.offset = self._offset(table, self.rows.labels)

    @property
    def fitted_rows(self) -> RegressionRows:
        """The rows that the design was made from."""
        kept = slice(None) if self.rows.kept is None else self.rows.kept
        rows = rows_in(self.used[kept])
        scale = partial(self._compute_scale, None)
        return RegressionRows(
            rows, self.family, self.response, self.x, self.offset, self.y, self.trials, scale
        )

    def new_rows(self, data: object, scored: bool) -> RegressionRows:
        """The same columns for new rows. Unless they are ``scored``, they need no response."""
        whole = new_table(data)
        x = self._coding.columns_for(self._as_fitted(whole, self._predictors), whole.index)
        offset = self._offset(self._as_fitted(whole, _reads(self._offsets)), whole.index)
        y = None
        trials: Array | None = np.ones(len(x))
        if scored:
            if self._left is None:
                raise ValueError("This selection's formula was misread. Run the selection again.")
            table = self._as_fitted(whole, _reads([self._left]))
            response = self._response(self._left, table, whole.index, self.family, self._fitted)
            y, trials = response.y, response.trials
        elif self._left is not None and self._left.role:
            trials = self._trials(whole)
        scale = partial(self._compute_scale, whole)
        return RegressionRows(
            rows_in(whole), self.family, self.response, x, offset, y, trials, scale
        )

    def _compute_scale(self, new_rows: pd.DataFrame | None) -> ResponseScale:
        """Return the scale on which ``new_rows``, or for None the fitted rows, are scored."""
        if self._left is None or self._left.role or self._fitted.outcomes:
            return ResponseScale(self.response)
        fitted = self.used if self.rows.kept is None else self.used[self.rows.kept]
        return compute_response_scale(
            self.response,
            partial(self._evaluator.values, self._left),
            self._as_fitted(fitted, _reads([self._left])),
            new_rows,
            (lambda _: 1.0) if self.family == "gaussian" else None,
        )

    def _trials(self, whole: pd.DataFrame) -> Array | None:
        """Of new rows, if they say. Their successes may be unknown."""
        assert self._left is not None
        names = _reads([self._left])
        absent = [name for name in names if name not in whole or whole[name].isna().any()]
        found = []
        for stand_in in (0.0, 1.0):
            table = self._as_fitted(whole.assign(**dict.fromkeys(absent, stand_in)), names)
            successes, others = self._evaluator.values(self._left, table)
            found.append(others + successes * (self._left.role == "cbind") + np.zeros(len(table)))
        return np.asarray(found[0]) if np.array_equal(*found) and found[0].min() >= 0 else None

    def _checked_table(
        self, parsed: Expansion, whole: pd.DataFrame, missing: str, subsets: bool
    ) -> pd.DataFrame:
        self.response, self._offsets = parsed.response.name, parsed.offsets
        self._left = parsed.response
        self._predictors = _reads(factor for term in parsed.terms for factor in term)
        needed = {*self._predictors, *_reads([parsed.response, *parsed.offsets])}
        # In the table's order, which is that of the terms that "." stands for.
        names = [name for name in whole.columns if name in needed]
        self.used = whole[names].reindex(columns=[*names, *sorted(parsed.named - needed)])
        table = self._complete(whole, names, missing)
        for name in self._predictors:
            refuse_false_factor(name, column := table[name], self.rows.labels, subsets)
            if name not in parsed.named:
                refuse_row_numbers(name, column)
        for name in _reads([parsed.response, *parsed.offsets]):
            if table[name].nunique() > 2:
                refuse_false_numbers(name, table[name], self.rows.labels)
        return table

    def _complete(self, whole: pd.DataFrame, names: list[str], missing: str) -> pd.DataFrame:
        kept = complete_rows(table := whole[names], missing)
        self.rows = rows_of(whole, kept, whole)
        if kept.sum() < _FEWEST_ROWS:
            raise ValueError(
                f"A regression needs at least {_FEWEST_ROWS} complete rows; got {kept.sum()}."
            )
        table = table[kept].reset_index(drop=True)
        # Columns that were nullable are so no longer.
        table = table if self._verbatim else with_plain_columns(table)
        self._levels: dict[str, pd.Series] = {}
        for name, dtype in table.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                table[name] = table[name].cat.remove_unused_categories()
            if not pd.api.types.is_numeric_dtype(dtype):
                self._levels[str(name)] = table[name].drop_duplicates()
        return table

    def _response(
        self,
        response: Expression,
        table: pd.DataFrame,
        labels: pd.Index,
        family: FamilyName | None,
        fitted: Response | None = None,
    ) -> Response:
        """Of new rows, if that of the ``fitted`` ones is given."""
        values = self._evaluator.values(response, table)
        if response.role:
            successes, others = (_one_number_a_row(response, part, labels) for part in values)
            failures = response.role == "cbind"
            return binomial_response(
                response.name, successes, others, labels, family, others_are_failures=failures
            )
        if isinstance(values, Categories) and np.ndim(values.values) == 1:
            column = pd.Series(pd.Categorical(values.values, values.levels))
            if column.hasnans:
                row = int(column.isna().argmax())
                level = pd.Series(values.values).iloc[row]
                raise unknown_level(response, level, labels[row], list(column.cat.categories))
            values = column
        if isinstance(values, dict) or np.shape(values) != (len(labels),):
            raise ValueError(
                f"A formula needs one response, but {response.name!r} is not one value for each "
                "row. For successes out of trials write 'p(successes, trials) ~ ...'."
            )
        column = pd.Series(values).set_axis(labels)
        if fitted is not None:
            return new_response(response.name, column, fitted)
        return single_response(response.name, column, family)

    def _offset(self, table: pd.DataFrame, labels: pd.Index) -> Array:
        total = np.zeros(len(labels))
        for offset in self._offsets:
            values = _one_number_a_row(offset, self._evaluator.values(offset, table)[0], labels)
            refuse_non_finite(f"The offset {offset.name!r}", values, labels)
            total += values
        return total

    def _as_fitted(self, whole: pd.DataFrame, names: list[str]) -> pd.DataFrame:
        """The columns of new rows as the kinds that were fitted."""
        table = new_columns(whole, names).reset_index(drop=True)
        table = table if self._verbatim else with_plain_columns(table)
        for name, dtype in table.dtypes.items():
            if name in self._levels:
                table[name] = _as_levels(table[name], self._levels[name], whole.index)
            elif not pd.api.types.is_numeric_dtype(dtype):
                table[name] = _as_numbers(table[name], whole.index)
        return table


def _reads(factors: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.reads))


def _one_number_a_row(factor: Expression, values: Any, labels: pd.Index) -> Array:
    if not is_number(values) or np.shape(values) not in ((), (len(labels),)):
        raise ValueError(
            f"{factor.name!r} needs one number for each row, not text, categories, dates or "
            "several columns."
        )
    return np.broadcast_to(values, len(labels)).astype(float)


def _as_levels(column: pd.Series, known: pd.Series, labels: pd.Index) -> pd.Series:
    if known.dtype.kind == "M" and column.dtype.kind == "O":
        dates = pd.to_datetime(column.astype(str), format="ISO8601", errors="coerce")
        column = column if dates.hasnans else dates
    places = {level: place for place, level in enumerate(known)}
    codes, distinct = column.factorize()
    for code, level in enumerate(distinct):
        if level not in places:
            factor = column_expression(str(known.name), [str(known.name)])
            raise unknown_level(factor, level, labels[int((codes == code).argmax())], list(known))
    chosen = np.array([places[level] for level in distinct], int)[codes]
    return known.iloc[chosen].reset_index(drop=True)


def _as_numbers(column: pd.Series, labels: pd.Index) -> pd.Series:
    numbers = pd.Series(column.tolist(), dtype=None if len(column) else float)
    if not pd.api.types.is_numeric_dtype(numbers):
        row = int(pd.to_numeric(numbers, errors="coerce").isna().argmax())
        raise ValueError(
            f"The column {column.name!r} was fitted as numbers, but the new rows hold text or "
            f"dates: row {labels[row]} has {numbers[row]!r}. Give numbers."
        )
    return numbers
