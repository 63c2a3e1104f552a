"""The left side of a Bambi formula: its values on new rows, its type and its scale."""

import copy
from typing import Any

import bambi
import numpy as np
import pandas as pd
from bambi.utils import get_aliased_name
from formulae.terms import Variable

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import ResponseType
from bayesbag.fitters.pymc.model.bambi_terms import TermEvaluator
from bayesbag.fitters.pymc.model.frozen_expressions import get_column_names
from bayesbag.fitters.pymc.model.symbolic import op_name
from bayesbag.inputs.response_scale import ResponseScale, compute_response_scale
from bayesbag.inputs.responses import check_counts, check_outcomes, refuse_non_finite

_LEFT_CENSORED = -1
_RIGHT_CENSORED = 1
_INTERVAL_CENSORED = 2
"""Bambi's codes, in the last column of a censored response."""


class BambiResponse:
    """A built model's response. A ``table`` of None stands for the fitted rows.

    Raises:
        ValueError: If the response is interval censored, which Bambi's likelihood ignores.
    """

    def __init__(self, model: bambi.Model, evaluator: TermEvaluator) -> None:
        # Bambi 0.17 keeps the response in a component.
        self.term = term = getattr(model, "response_term", None) or model.response_component.term
        self.name: str = get_aliased_name(term)
        self._evaluator = evaluator
        self._family_name: str = model.family.name
        self._likelihood_name: str = model.family.likelihood.name
        [self._component] = term.term.components
        self._is_binomial = term.term.kind == "proportion"
        self._is_multinomial = self._likelihood_name.endswith("Multinomial")
        self._is_truncated = term.is_truncated or term.is_constrained
        self._is_wrapped = self._is_truncated or term.is_censored or term.is_weighted
        """Whether the response's values are the first argument of a call, and its first column."""
        draw = model.backend.model[self.name]
        draw = draw.owner.inputs[0] if op_name(draw) == "CensoredRV" else draw
        self._is_discrete = np.dtype(draw.dtype).kind in "biu"
        self._check_censoring()

    def _check_censoring(self) -> None:
        data = self.term.term.data
        if self.term.is_censored and (data.shape[1] > 2 or _INTERVAL_CENSORED in data[:, -1]):
            raise ValueError(
                f"Bambi's likelihood for {self.term.name!r} ignores interval censoring, and the "
                "status in censored(lower, upper, status): it treats the first value as exact. "
                "Use censored(time, status) with 'left', 'right' and 'none', or write the model "
                "in PyMC with a Potential of log(CDF(upper) - CDF(lower))."
            )

    @property
    def has_trials(self) -> bool:
        """Whether a row counts trials, so that its mean is a probability."""
        return self._is_binomial or self._is_multinomial

    @property
    def _arguments(self) -> list[Any]:
        """The nodes of the outermost call's arguments. That of the response's values is first."""
        call = self._component.call
        names = sorted(call.kwargs, key=lambda name: name not in ("x", "successes"))
        return [*call.args, *(call.kwargs[name] for name in names)]

    def get_limit_columns(self) -> set[str]:
        """Return the columns that give a new observation its trials or its truncation bounds."""
        fitted_table = self._evaluator.fitted_table
        names = self.term.term.var_names & {*fitted_table}
        if self._is_multinomial:
            return names
        if self._is_binomial or self._is_truncated:
            return names - {*get_column_names(self._arguments[0], fitted_table)}
        return set()

    def compute_data(self, table: pd.DataFrame | None) -> Array:
        """Return the response as Bambi stores it, after checking that it suits the family."""
        term = self.term.term
        if table is None:
            return np.asarray(term.data)
        if term.kind == "categoric":
            return self._encode_levels(table)
        if self._is_binomial:
            return self._compute_trials(table)
        data = self._evaluator.evaluate_component(self._component, table)
        values = data[:, :1] if self._is_wrapped else data.reshape(len(table), -1)
        for column in values.T.astype(float):
            self._check_values(column, table.index)
        return data

    def compute_placeholder_data(self, table: pd.DataFrame, has_limits: bool) -> Array:
        """Return data for rows with an unknown response, of which only the limits are used."""
        data = np.array(self.term.term.data[[0] * len(table)])
        if not has_limits:
            return data
        if self._is_multinomial:
            return self.compute_data(table)
        if self._is_binomial:
            trials = self._evaluate_count_argument(1, "trials", table)
            return np.column_stack([np.zeros_like(trials), trials])
        fitted_table = self._evaluator.fitted_table
        unknown = {name: fitted_table[name].iloc[0] for name in fitted_table if name not in table}
        return self._evaluator.evaluate_component(self._component, table.assign(**unknown))

    def make_single_trials(self, row_count: int) -> Array:
        """Return the data of rows that each have one trial."""
        data = np.zeros((row_count, self.term.term.data.shape[1]), int)
        data[:, -1] = 1
        return data

    def make_term(self, data: Array, scored: bool) -> Any:
        """Return Bambi's term for ``data``. Censoring and weights apply only if ``scored``."""
        response = copy.copy(self.term)
        response.term = copy.copy(response.term)
        response.term.data = data
        if not scored and (response.is_censored or response.is_weighted):
            response.term.data = data[:, 0]
            response.is_censored = False
            response.is_weighted = False
        return response

    def _encode_levels(self, table: pd.DataFrame) -> Array:
        fitted_values = self._evaluator.evaluate_component(self._component, None)
        levels = pd.Series(fitted_values).drop_duplicates()
        values = self._evaluator.evaluate_component(self._component, table)
        codes = pd.Index(levels, dtype=object).get_indexer(pd.Index(values, dtype=object))
        if codes.min() < 0:
            row = codes.argmin()
            raise ValueError(
                f"Unknown level of {self.term.name!r}: {values.tolist()[row]!r} in row "
                f"{table.index[row]}. The fitted rows have {validate.listed(levels)}."
            )
        return np.asarray(self.term.term.data[levels.index[codes]])

    def _evaluate_count_argument(self, index: int, noun: str, table: pd.DataFrame) -> Array:
        values = self._evaluator.evaluate_node(self._component, self._arguments[index], table)
        subject = f"The {noun} in {self.term.name!r}"
        check_counts(subject, values.astype(float), table.index, "Give counts, not shares.")
        return values.astype(np.int64)

    def _compute_trials(self, table: pd.DataFrame) -> Array:
        successes = self._evaluate_count_argument(0, "successes", table)
        trials = self._evaluate_count_argument(1, "trials", table)
        if (successes > trials).any():
            row = (successes > trials).argmax()
            raise ValueError(
                f"In {self.term.name!r}, row {table.index[row]} has {successes[row]} successes in "
                f"{trials[row]} trials. No row can have more successes than trials."
            )
        return np.column_stack([successes, trials])

    def _check_values(self, values: Array, labels: pd.Index) -> None:
        """Reject what PyMC would silently cast to the integer dtype of a discrete family."""
        subject = f"With family={self._family_name!r}, the response {self.term.name!r}"
        refuse_non_finite(subject, values, labels)
        if self._likelihood_name == "Bernoulli":
            check_outcomes(self.term.name, pd.Series(values, labels), (0, 1))
        elif self._is_discrete:
            # A user's own discrete family may have negative values.
            is_count = self._likelihood_name.endswith(("Poisson", "Binomial", "Multinomial"))
            check_counts(subject, values, labels, "It is never rounded.", signed=not is_count)

    def get_fitted_type(self) -> ResponseType:
        """Return what a predictive check needs to know about the fitted response."""
        data = self.term.term.data
        if self._is_binomial:
            return ResponseType(trials=data[:, 1])
        if self.term.is_censored:
            return ResponseType(
                lower=np.where(data[:, 1] == _LEFT_CENSORED, data[:, 0], -np.inf),
                upper=np.where(data[:, 1] == _RIGHT_CENSORED, data[:, 0], np.inf),
            )
        return ResponseType()

    def compute_scale(self, table: pd.DataFrame | None) -> ResponseScale:
        """Return the scale of the response's column, if the formula shows a transform of it."""
        component = self._component
        if isinstance(component, Variable) and component.reference is not None:
            return ResponseScale(f"{self.name}[{component.reference!r}]")
        if isinstance(component, Variable) or self.term.term.kind != "numeric" or self.has_trials:
            return ResponseScale(self.name)
        fitted_table = self._evaluator.fitted_table
        node = self._arguments[0] if self._is_wrapped else component.call

        def transform(rows: pd.DataFrame) -> Array:
            return self._evaluator.evaluate_node(component, node, rows)

        return compute_response_scale(
            str(node),
            transform,
            fitted_table[get_column_names(node, fitted_table)],
            table,
            None if self._is_discrete else self._compute_density_weights,
        )

    def _compute_density_weights(self, table: pd.DataFrame | None) -> Array:
        """Return the power of the density in each row's likelihood: 0 for a probability mass."""
        data = self.compute_data(table)
        data = data.reshape(len(data), -1)
        weights = data[:, 1].astype(float) if self.term.is_weighted else np.ones(len(data))
        if self.term.is_censored:
            weights[np.isin(data[:, 1], [_LEFT_CENSORED, _RIGHT_CENSORED])] = 0
        if self._likelihood_name.startswith("Hurdle"):
            weights[data[:, 0] == 0] = 0
        return weights
