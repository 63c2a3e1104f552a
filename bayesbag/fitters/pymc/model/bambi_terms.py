"""The design matrices of a Bambi model's terms, on the fitted rows or on new ones."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.terms import Intercept, Variable
from formulae.utils import get_interaction_matrix

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.frozen_expressions import FrozenExpression, to_array
from bayesbag.inputs.responses import refuse_non_finite


class TermEvaluator:
    """Evaluates ``formulae`` terms. A ``table`` of None stands for the fitted rows."""

    def __init__(self, fitted_table: pd.DataFrame) -> None:
        self.fitted_table = fitted_table
        self._expressions: dict[int, FrozenExpression] = {}
        """By the ``id`` of a node: equal nodes of two formulas have separate states."""

    def evaluate_node(self, component: Any, node: Any, table: pd.DataFrame) -> Array:
        """Return the values of ``node``, which is the call of ``component`` or a part of it."""
        if id(node) not in self._expressions:
            fitted_value = component._intermediate_data if node is component.call else None
            self._expressions[id(node)] = FrozenExpression(
                node, component.env, self.fitted_table, component.name, fitted_value
            )
        return self._expressions[id(node)].evaluate(table)

    def evaluate_component(self, component: Any, table: pd.DataFrame | None) -> Array:
        """Return the values of one factor of a term, before any categorical coding."""
        if isinstance(component, Variable):
            return np.asarray((self.fitted_table if table is None else table)[component.name])
        if table is None:
            return to_array(component._intermediate_data, len(self.fitted_table))
        return self.evaluate_node(component, component.call, table)

    def compute_design(self, term: Any, table: pd.DataFrame | None) -> Array:
        """Return the design matrix of a predictor term, of shape (rows, columns)."""
        row_count = len(self.fitted_table if table is None else table)
        if isinstance(term, Intercept):
            return np.ones((row_count, 1))
        blocks = []
        for component in term.components:
            values = self.evaluate_component(component, table)
            if component.kind == "categoric":
                values = component.eval_new_data_categoric(values)
            blocks.append(np.asarray(values, float).reshape(row_count, -1))
        design = reduce(get_interaction_matrix, blocks)
        if table is not None:
            for column in design.T[~np.isfinite(design).all(0)]:
                refuse_non_finite(f"The term {term.name!r}", column, table.index)
        return design

    def compute_group_indices(self, term: Any, table: pd.DataFrame | None) -> Array:
        """Return each row's index among a term's groups. New groups follow the fitted ones."""
        if table is None:
            return np.asarray(term.group_index)
        fitted_labels, new_labels = (
            pd.MultiIndex.from_arrays(
                [
                    _format_labels(self.evaluate_component(component, rows))
                    for component in term.term.factor.components
                ]
            )
            for rows in (None, table)
        )
        codes = fitted_labels.append(new_labels).factorize()[0]
        is_first = ~fitted_labels.duplicated()
        added = len(term.groups) + np.arange(codes.max() + 1 - is_first.sum())
        return np.append(term.group_index[is_first], added)[codes[len(fitted_labels) :]]


def _format_labels(labels: Array) -> Array:
    """Convert group labels to strings, so that 7, 7.0 and "7" are one group."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    names = [
        str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)
        for label in distinct
    ]
    return np.array(names, object)[codes]
