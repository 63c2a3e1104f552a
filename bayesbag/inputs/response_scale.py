"""The change of variables from a formula's transformed response back to its column."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array

_COARSE_STEPS = 10.0 ** -np.arange(3, 16, 2)
"""Finite-difference steps, relative to the larger of a value and the fitted values' range."""
_FINE_STEPS = 10.0 ** -np.arange(5, 12, 2)
"""The steps that are tried next, relative to the value alone."""
_SLOPE_TOLERANCE = 1e-4
"""On the relative spread of one-sided differences. A central one then errs by about its square."""


class ResponseScale(NamedTuple):
    """What a score's log densities are densities of."""

    modeled_name: str
    """The response as the likelihood takes it, such as ``log(y)``."""
    column_name: str | None = None
    """The column of which it is an invertible transform, if it is one."""
    log_jacobian: Array | None = None
    """What each row's log density gains on the scale of ``column_name``."""

    @property
    def name(self) -> str:
        return self.modeled_name if self.column_name is None else self.column_name


def compute_response_scale(
    name: str,
    transform: Callable[[pd.DataFrame], object],
    fitted_inputs: pd.DataFrame,
    new_table: pd.DataFrame | None,
    compute_weights: Callable[[pd.DataFrame | None], Array | float] | None,
) -> ResponseScale:
    """Return the scale of the column, if the response is a smooth, strictly monotone transform.

    Only the fitted rows decide that, so that one new row does not change another's score.

    Args:
        name: The left side of the formula.
        transform: Evaluates it on a table like ``fitted_inputs``, with any fitted state frozen.
            It raises ValueError where it is not elementwise.
        fitted_inputs: The columns that it reads, on the fitted rows.
        new_table: The rows to score, or None for the fitted ones.
        compute_weights: For ``new_table``, or None for the fitted rows, returns the power of the
            density in each row's likelihood: 0 where that is a probability, as for a censored
            row. It is None for a discrete family, which needs no derivative.

    Raises:
        ValueError: If the transform is not smooth and monotone at some new row.
    """
    modeled_scale = ResponseScale(name)
    if fitted_inputs.shape[1] != 1 or fitted_inputs.dtypes.iloc[0].kind not in "iuf":
        return modeled_scale
    [column_name] = fitted_inputs.columns
    if name in (column_name, f"`{column_name}`"):
        return ResponseScale(column_name)

    def evaluate(values: Array) -> Array:
        return np.asarray(transform(pd.DataFrame({column_name: values})), float)

    distinct, inverse = np.unique(fitted_inputs[column_name].to_numpy(float), return_inverse=True)
    try:
        transformed = evaluate(distinct)
        if transformed.shape != distinct.shape:
            return modeled_scale
        increments = np.diff(transformed)
        if compute_weights is None:
            is_monotone = (increments > 0).all() or (increments < 0).all()
            return ResponseScale(name, column_name if is_monotone else None)
        value_range = float(np.ptp(distinct)) or 1.0
        slopes = _differentiate(evaluate, distinct, value_range)[inverse]
    except (TypeError, ValueError):
        return modeled_scale
    direction = np.sign(increments.sum())
    weights = compute_weights(None)
    is_valid = (direction * slopes > 0) | (weights == 0)
    # Rounding may map two close values to the same one.
    if not (is_valid.all() and (direction * increments >= 0).all()):
        return modeled_scale
    if new_table is not None:
        values = new_table[column_name].to_numpy(float)
        slopes = _differentiate(evaluate, values, value_range)
        weights = compute_weights(new_table)
        is_valid = (direction * slopes > 0) | (weights == 0)
        if not is_valid.all():
            row = is_valid.argmin()
            raise ValueError(
                f"Row {new_table.index[row]} has {column_name} = {values[row]:g}, where {name!r} "
                "is not smooth and strictly monotone as it is on the fitted rows, so it has no "
                f"density on the scale of {column_name!r}. Leave that row out."
            )
    return ResponseScale(
        name, column_name, weights * np.log(np.where(weights == 0, 1, abs(slopes)))
    )


def merge_scales(scales: Sequence[ResponseScale]) -> ResponseScale:
    """Return one scale for models of the same observations, whose formulas may differ.

    It is that of the models that show a transform, unless their Jacobians disagree.
    """
    transformed = [scale for scale in scales if scale.log_jacobian is not None]
    if not transformed:
        return scales[0]
    jacobians = np.array([scale.log_jacobian for scale in transformed])
    if np.allclose(jacobians, jacobians[0], atol=_SLOPE_TOLERANCE):
        return transformed[0]
    return ResponseScale(transformed[0].modeled_name)


@np.errstate(all="ignore")
def _differentiate(function: Callable[[Array], Array], x: Array, value_range: float) -> Array:
    """Return the derivative at each ``x``, or NaN where there is none or it is 0.

    Each value takes the largest step at which three one-sided differences agree.
    """
    slopes = np.full(len(x), np.nan)
    y = function(x)
    schedule = [(value_range, step) for step in _COARSE_STEPS] + [(0, step) for step in _FINE_STEPS]
    for min_scale, relative_step in schedule:
        if not len(pending := np.flatnonzero(np.isnan(slopes))):
            break
        step = relative_step * np.maximum(abs(x[pending]), min_scale)
        # The half step exposes a point of symmetry, such as 0 for x**3.
        nodes = x[pending] + np.outer([-1, 1, 0.5], step)
        rises = function(nodes.ravel()).reshape(nodes.shape) - y[pending]
        differences = rises / (nodes - x[pending])
        central = differences[:2].mean(0)
        rounding = np.spacing(abs(y[pending])) / step
        is_converged = np.ptp(differences, axis=0) + rounding < _SLOPE_TOLERANCE * abs(central)
        slopes[pending[is_converged]] = central[is_converged]
    return slopes
