"""Draws of local values from the full-data posterior, given each bagged draw of the shared values.

A bag without a local value's units has only its prior, so its bagged draws are no posterior. Its
standard draws, paired with bagged shared values at random, would not do either: an intercept and a
group's effect are each far less certain than their sum. So each standard draw is moved along the
regression of the local value on the shared values, which the standard draws estimate. That is
exact for a normal posterior, and needs no model, so a loaded result gives the same draws.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth

from bayesbag.common.arrays import Array
from bayesbag.density.grid import are_discrete
from bayesbag.density.scales import Scale
from bayesbag.fitters.protocol import Variable

_MIN_DRAWS_PER_REGRESSOR = 10
_MAX_GROUP_SCALES = 16
"""Positive shared values that are tried as the scale of a local value."""
_SCALE_POWERS = (1, -1, 0.5, -0.5)
"""A non-centered effect times its group scale is linear in the shared values if its data are
strong. A centered effect over that scale is, if they are weak."""
_RELATIVE_TOLERANCE = 1e-7
"""Of collinear regressors, and of a sum that is the same in every draw."""


@dataclass(frozen=True)
class _Regression:
    """The shared values as regressors. In each array, standard draws precede bagged ones."""

    basis: Array
    """Draws x regressors, orthonormal over the standard draws."""
    multipliers: Array
    """Candidates x draws: factors by which a local value may become linear. The first is 1."""
    standard_count: int

    @property
    def paired_indices(self) -> Array:
        """Each bagged draw's standard draw. Repeats are adjacent, so that the ESS counts them."""
        bagged_count = len(self.basis) - self.standard_count
        return np.arange(bagged_count) * self.standard_count // bagged_count

    def transport(self, values: Array, share_multiplier: bool) -> Array:
        """Move standard draws (draws x values) to the bagged draws of the shared values."""
        standard_basis, bagged_basis = np.split(self.basis, [self.standard_count])
        standard_multipliers, bagged_multipliers = np.hsplit(
            self.multipliers, [self.standard_count]
        )
        total_squares = standard_multipliers**2 @ values**2
        explained_squares = [
            (((standard_basis.T * multiplier) @ values) ** 2).sum(0)
            for multiplier in standard_multipliers
        ]
        # Multipliers have a geometric mean of 1, so the least residual is the greatest likelihood.
        residual_squares = total_squares - explained_squares
        if share_multiplier:
            residual_squares = residual_squares.sum(1, keepdims=True)
        best = residual_squares.argmin(0)
        scaled = values * standard_multipliers[best].T
        shifts = bagged_basis - standard_basis[self.paired_indices]
        transported = scaled[self.paired_indices] + shifts @ (standard_basis.T @ scaled)
        return transported / bagged_multipliers[best].T


def condition_local_draws(
    variables: Sequence[Variable],
    bagged: Mapping[str, Array],
    standard: Mapping[str, Array],
    is_local: Mapping[str, Array],
) -> dict[str, Array]:
    """Return new draws for each variable that has a local value. Its shared values are kept.

    Args:
        variables: All those of the posterior.
        bagged: By variable, the bagged draws, of shape (draws, values).
        standard: The same from the fit to all the data, with any number of draws.
        is_local: By variable, a mask of shape (values,).
    """
    regression = _make_regression(variables, bagged, standard, is_local)
    return {
        variable.name: _condition_variable(
            variable,
            bagged[variable.name],
            standard[variable.name],
            is_local[variable.name],
            regression,
        )
        for variable in variables
        if is_local[variable.name].any()
    }


def _make_regression(
    variables: Sequence[Variable],
    bagged: Mapping[str, Array],
    standard: Mapping[str, Array],
    is_local: Mapping[str, Array],
) -> _Regression:
    standard_count = len(standard[variables[0].name])
    ones = np.ones(standard_count + len(bagged[variables[0].name]))
    # A long Deterministic adds nothing to the free variables, and would extrapolate badly.
    shared = [
        (variable, index)
        for variable in sorted(variables, key=lambda v: (not v.free, math.prod(v.shape)))
        if variable.free or not variable.shape
        for index in np.flatnonzero(~is_local[variable.name])
    ]
    regressors = [ones]
    log_scales = []
    for variable, index in shared[: standard_count // _MIN_DRAWS_PER_REGRESSOR]:
        standard_values = standard[variable.name][:, index].astype(float)
        if not np.ptp(standard_values):
            continue
        values = np.append(standard_values, bagged[variable.name][:, index])
        regressor = _select_transform(standard_values, variable.bounds).forward(values)
        regressor = regressor - regressor[:standard_count].mean()
        regressors.append(regressor / regressor[:standard_count].std())
        if values.min() > 0 and (variable.bounds or not variable.free):
            log_scales.append(np.log(values) - np.log(standard_values).mean())
    design = np.column_stack(regressors)
    standard_design = design[:standard_count]
    rotation = np.linalg.lstsq(
        standard_design, orth(standard_design, _RELATIVE_TOLERANCE), _RELATIVE_TOLERANCE
    )[0]
    multipliers = [
        np.exp(power * log_scale)
        for log_scale in log_scales[:_MAX_GROUP_SCALES]
        for power in _SCALE_POWERS
    ]
    return _Regression(design @ rotation, np.array([ones, *multipliers]), standard_count)


def _select_transform(standard_values: Array, bounds: tuple[float, float] | None) -> Scale:
    """Return a log or logit if the draws come near one of ``bounds``, and else the identity."""
    if bounds is None or not np.ptp(standard_values):
        return Scale()
    return replace(Scale.for_draws(standard_values, bounds), width=None)


def _condition_variable(
    variable: Variable, bagged: Array, standard: Array, is_local: Array, regression: _Regression
) -> Array:
    draws = bagged.copy()
    if are_discrete(standard[:, is_local]):
        draws[:, is_local] = standard[regression.paired_indices][:, is_local]
        return draws
    bounds = variable.bounds or _infer_bounds(np.vstack([standard, bagged]))
    sum_axis = _find_constant_sum_axis(standard.reshape(-1, *variable.shape))
    columns = standard.T[is_local]
    transforms = [_select_transform(column, bounds) for column in columns]
    values = np.column_stack([t.forward(c) for t, c in zip(transforms, columns, strict=True)])
    columns = regression.transport(values, share_multiplier=sum_axis is not None).T
    values = np.column_stack([t.backward(c) for t, c in zip(transforms, columns, strict=True)])
    draws[:, is_local] = values if bounds is None else values.clip(*bounds)
    if sum_axis is not None and bounds is not None:
        # A simplex. Transport keeps a sum to zero by itself, since it is linear.
        shaped = draws.reshape(-1, *variable.shape)
        total = standard.reshape(-1, *variable.shape)[:1].sum(sum_axis, keepdims=True)
        draws = (shaped * total / shaped.sum(sum_axis, keepdims=True)).reshape(draws.shape)
    return draws


def _infer_bounds(draws: Array) -> tuple[float, float] | None:
    """For a Deterministic, whose bagged draws show its support since many are from its prior."""
    if draws.min() < 0:
        return None
    return (0.0, 1.0 if draws.max() <= 1 else math.inf)


def _find_constant_sum_axis(draws: Array) -> int | None:
    """Return the last axis along which the values have the same sum in every draw, if any."""
    tolerance = _RELATIVE_TOLERANCE * np.abs(draws).max()
    axes = reversed(range(1, draws.ndim))
    return next((axis for axis in axes if np.ptp(draws.sum(axis), axis=0).max() < tolerance), None)
