"""Each bag's own curvature, for bags whose shape is far from that of all the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.methods.climbing import from_mode
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity

_STRETCHED = 6
"""Times as wide as the full data's posterior in some direction, as when an effect has no rows."""


class Shapes(NamedTuple):
    starts: Array
    """A draw from each bag's Laplace fit."""
    scales: Array
    found: Array
    """Which bags have such a fit."""
    stretched: Array
    """Which of those no shared metric would suit."""


def shapes_of(density: JaxDensity, mode: Gaussians, batch: Batch) -> Shapes:
    fits, _, found = from_mode(density, batch.counts, mode)
    scales = np.where(found[:, None, None], fits.scale, mode.scale)
    widest = np.linalg.norm(np.linalg.solve(mode.scale, scales), 2, axis=(1, 2))
    starts = Gaussians(fits.mean, scales).at(ndtri(batch.uniforms("own start", 1, len(mode.mean))))
    return Shapes(starts[:, 0], scales, found, widest > _STRETCHED)
