"""Build a Bambi model's response on new rows, from the terms as they were fitted."""

import copy
from functools import partial
from typing import Any

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from bambi.backend.terms import ResponseTerm
from bambi.utils import get_aliased_name
from pytensor.graph.replace import clone_replace

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.bambi_response import BambiResponse
from bayesbag.fitters.pymc.model.bambi_terms import TermEvaluator
from bayesbag.fitters.pymc.model.generative import Opened, Target
from bayesbag.fitters.pymc.model.response_means import log_density_of, mean_of
from bayesbag.fitters.pymc.model.symbolic import Symbol, interpreted, no_c_compiler
from bayesbag.inputs.regression_rows import new_columns, new_table, rows_in
from bayesbag.inputs.tables import numbers


class BambiReader:
    def __init__(self, model: bambi.Model, table: pd.DataFrame) -> None:
        """``table`` has the fitted rows, and the columns that the formulas read."""
        self._model = copy.copy(model)
        self.fitted_table = table
        self._evaluator = TermEvaluator(table)
        self.response = BambiResponse(model, self._evaluator)

    def __call__(self, opened: Opened, new: object, scored: bool) -> Target:
        response = self.response
        user_table = self.fitted_table if new is None else new_table(new)
        is_observed = scored or new is None
        limit_names = response.get_limit_columns()
        # Without its trials a row still has a mean. Without its truncation bounds it has none.
        can_draw = (
            is_observed
            or not response.has_trials
            or all(name in user_table and user_table[name].notna().all() for name in limit_names)
        )
        if is_observed:
            table = None if new is None else self._read_columns(user_table, {*self.fitted_table})
            data = response.compute_data(table)
        else:
            limit_names = limit_names if can_draw else set()
            table = self._read_columns(user_table, self._get_predictor_names() | limit_names)
            data = response.compute_placeholder_data(table, has_limits=bool(limit_names))
        term = response.make_term(_pad_rows(data), scored)
        components = self._build_components(opened, table)
        draw, value = self._build_response(opened, components, term)
        [observed] = interpreted([], [value])()
        target = Target(
            rows_in(user_table), response.name, shape=observed.shape, items=response.term.levels
        )
        target = target._replace(
            compute_scale=partial(response.compute_scale, table),
            response_type=response.get_fitted_type() if new is None else None,
        )
        if scored:
            return target._replace(logp=log_density_of(draw, value))
        mean = None
        if response.has_trials:
            # The chance of an outcome is the mean of one trial, with any zero inflation.
            single = response.make_term(response.make_single_trials(len(data) + 1), scored)
            mean = mean_of(self._build_response(opened, components, single)[0])
        return target._replace(
            draw=draw if can_draw else None,
            mean=mean,
            observed=observed[:-1] if is_observed else None,
        )

    def _get_parts(self) -> list[Any]:
        return list(self._model.backend.distributional_components.values())

    def _get_predictor_names(self) -> set[str]:
        terms = (term.term for part in self._get_parts() for term in part.component.terms.values())
        return set().union(*(term.var_names for term in terms))

    def _read_columns(self, user_table: pd.DataFrame, names: set[str]) -> pd.DataFrame:
        """Return these columns of the new rows, as numbers where they were fitted as numbers."""
        fitted = self.fitted_table
        table = new_columns(user_table, [name for name in fitted if name in names]).copy()
        group_names = [
            name
            for part in self._get_parts()
            for term in part.component.group_specific_terms.values()
            for name in term.term.factor.var_names
        ]
        for name in table.columns.difference(group_names):
            if pd.api.types.is_numeric_dtype(fitted[name]) and table[name].dtype.kind not in "biuf":
                table[name] = numbers(name, table[name])
        return table

    def _build_components(self, opened: Opened, table: pd.DataFrame | None) -> dict[str, Any]:
        """Return copies of Bambi's components, whose outputs are for the rows of ``table``."""
        components = {}
        for name, part in self._model.backend.components.items():
            component = components[name] = copy.copy(part)
            if part in self._get_parts():
                component.output = self._build_linear_predictor(opened, part, table)
            elif hasattr(part.output, "owner"):
                component.output = opened.graph(part.output.name)
        return components

    def _build_response(
        self, opened: Opened, components: dict[str, Any], response: Any
    ) -> tuple[Symbol, Symbol]:
        """Return the response's random variable and its observed value, as Bambi builds them."""
        model = self._model
        row_count = len(response.term.data)
        backend = copy.copy(model.backend)
        coords = {"__obs__": range(row_count), **response.coords}
        backend.model = pm.Model(coords=coords, model=None)
        backend.components = {name: copy.copy(part) for name, part in components.items()}
        # The family "sratio" evaluates the shapes of its vectors, which needs values for them.
        originals = {}
        for component in backend.components.values():
            if hasattr(output := component.output, "owner") and output.ndim == 1:
                values = opened.fitted.get(output, np.zeros(row_count)).astype(output.dtype)
                component.output = pytensor.shared(values, shape=output.type.shape)
                originals[component.output] = output
        with backend.model, no_c_compiler(), pytensor.config.change_flags(mode="FAST_COMPILE"):
            ResponseTerm(response, model.family).build(backend, model)
        [draw] = backend.model.observed_RVs
        return clone_replace(draw, originals), backend.model.rvs_to_values[draw]

    def _build_linear_predictor(
        self, opened: Opened, part: Any, table: pd.DataFrame | None
    ) -> Symbol:
        component = part.component
        row_count = len(self.fitted_table if table is None else table) + 1
        # A categorical response has a linear predictor for each category but the first.
        is_wide = part.output.ndim > 1
        shape = (row_count, 1)[: 1 + is_wide]

        def compute_design(term: Any) -> Array:
            return _pad_rows(self._evaluator.compute_design(term, table))

        def multiply(columns: Array, coefficients: Symbol) -> Symbol:
            return pt.dot(columns, coefficients.reshape((columns.shape[1], -1)[: 1 + is_wide]))

        total = pt.zeros(shape)
        if component.intercept_term is not None:
            total += opened.graph(get_aliased_name(component.intercept_term))
        for term in component.offset_terms.values():
            total += compute_design(term.term).reshape(shape)
        for term in component.common_terms.values():
            center = 0 if part.design_matrix_without_intercept is None else term.data.mean(0)
            coefficients = opened.graph(get_aliased_name(term))
            total += multiply(compute_design(term.term) - center, coefficients)
        for term in component.hsgp_terms.values():
            weights = opened.graph(f"{get_aliased_name(term)}_weights")
            labels = (self.fitted_table if table is None else table).index
            for level, basis in enumerate(_compute_bases(term, compute_design(term.term), labels)):
                total += multiply(basis, weights if term.by_levels is None else weights[:, level])
        for term in component.group_specific_terms.values():
            indices = _pad_rows(self._evaluator.compute_group_indices(term, table))
            index = pt.constant(indices, name=term.term.factor.name)
            columns = compute_design(term.term.expr)
            effects = opened.graph(get_aliased_name(term))[index]
            effects = effects.reshape((*columns.shape, -1)[: 2 + is_wide])
            total += (effects * (columns[..., None] if is_wide else columns)).sum(1)
        return total


def _pad_rows(values: Array) -> Array:
    """Append a copy of the first row, because Bambi squeezes a row axis of length 1."""
    return np.concatenate([values, values[:1]])


def _compute_bases(term: Any, x: Array, labels: pd.Index) -> list[Array]:
    """Return the basis of an approximate Gaussian process at ``x``, or that of each level."""
    scale = term.maximum_distance if term.scale_predictors else 1
    if term.by_levels is None:
        parts = [(term.hsgp, x - term.mean, True)]
    else:
        level_indices = x[:, -1].astype(int)
        if level_indices.min() < 0:
            raise ValueError(
                f"Unknown level of by= in the term {term.name!r}, in row "
                f"{labels[level_indices.argmin()]}. The fitted rows have "
                f"{validate.listed(term.by_levels)}."
            )
        centered = x[:, :-1] - term.mean[level_indices]
        parts = [
            (term.hsgp[level], centered, (level_indices == index)[:, None])
            for index, level in enumerate(term.by_levels)
        ]
    return [
        interpreted([], [process.prior_linearized(inputs / scale)[0]])()[0] * mask
        for process, inputs, mask in parts
    ]
