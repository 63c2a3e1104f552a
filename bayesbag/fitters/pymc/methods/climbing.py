"""Newton steps to the modes of many bags at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.methods.gaussians import Gaussians

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import SmoothTarget


_DIFFERENCE = 1e-3
"""The step between gradients, in standard deviations of the last fit."""
_ROUNDING = 1e-6
"""A step may lower the log density by this much and still count as uphill."""
_LEAST_STIFFNESS = 1e-3
"""So one step widens a fit about 30 times at most."""
_SETTLED_STIFFNESS = (0.05, 20)
"""Curvature in units of the last fit's. Outside it, the differences were taken at a poor scale."""
_NEAR_ENOUGH = 0.25
"""Standard deviations from the mode. One more step is taken, and weights mend the rest."""
_STEPS_FROM_MODE = 20
"""A bag's mode is a few standard deviations from the full data's, so more means trouble."""
_ROWS_TO_TRUST = 400
"""For each parameter. With so many, a bag's curvature is much like that of all the data."""


@np.errstate(all="ignore")
def newton(
    density: SmoothTarget,
    counts: Array,
    start: Gaussians,
    tolerance: float,
    iterations: int,
    trusted: bool = False,
) -> tuple[Gaussians, Array, Array]:
    """Climb to each bag's mode. Returns the Laplace fits, their heights, and which converged.

    The Hessian is a difference of gradients along the last fit's own axes. That needs no second
    derivative, and does not care about the parameters' units. The first step takes a ``trusted``
    start's curvature as it is.
    """
    position, scale = start.mean.copy(), start.scale.copy()
    step, height = np.zeros_like(position), np.full(len(position), -np.inf)
    converged, active = np.zeros(len(position), bool), np.arange(len(position))
    size = position.shape[1]
    offsets = np.vstack([np.zeros(size), _DIFFERENCE * np.eye(size)])
    if trusted:
        values, gradients = density.gradients(position[:, None], counts)
        step = np.nan_to_num((gradients @ scale @ scale.mT)[:, 0], posinf=0, neginf=0)
        height = values[:, 0]
    for _ in range(iterations):
        trial = Gaussians(position[active] + step[active], scale[active])
        values, gradients = density.gradients(trial.at(offsets), counts[active])
        gradients = gradients @ trial.scale
        better = (values[:, 0] > height[active] - _ROUNDING) & np.isfinite(gradients).all((1, 2))
        better &= np.abs(gradients).max((1, 2)) < 1e150
        step[active[~better]] /= 4
        moved, gradients = active[better], gradients[better]
        curvature = (gradients[:, :1] - gradients[:, 1:]) / _DIFFERENCE
        stiffness, axes = np.linalg.eigh((curvature + curvature.mT) / 2)
        # Taking sizes turns a step towards a saddle into a step uphill.
        stretch = axes / np.sqrt(np.abs(stiffness).clip(_LEAST_STIFFNESS))[:, None, :]
        climb = gradients[:, :1] @ stretch
        position[moved], height[moved] = trial.mean[better], values[better, 0]
        scale[moved] = trial.scale[better] @ stretch
        step[moved] = (climb @ scale[moved].mT)[:, 0]
        settled = (stiffness[:, 0] > _SETTLED_STIFFNESS[0]) & (
            stiffness[:, -1] < _SETTLED_STIFFNESS[1]
        )
        converged[moved] = settled & (np.linalg.norm(climb[:, 0], axis=1) < tolerance)
        active = active[~converged[active] & np.isfinite(height[active])]
        if not len(active):
            break
    return Gaussians(position + step * converged[:, None], scale), height, converged


def from_mode(
    density: SmoothTarget, counts: Array, mode: Gaussians, tolerance: float = _NEAR_ENOUGH
) -> tuple[Gaussians, Array, Array]:
    """``newton`` for every bag from one mode of the full data."""
    start = Gaussians(*(np.broadcast_to(part, (len(counts), *part.shape)) for part in mode))
    if trusted := counts.shape[1] >= _ROWS_TO_TRUST * len(mode.mean):
        start = Gaussians(
            start.mean, start.scale / np.sqrt(counts.mean(1).clip(0.1))[:, None, None]
        )
    return newton(density, counts, start, tolerance, _STEPS_FROM_MODE, trusted)
