"""The predictive density of a normal model whose variance is inverse gamma."""

import numpy as np
from scipy.special import gammaln

from bayesbag.common.arrays import Array


def log_student(residuals: Array, stretch: Array, shape: Array, scale: Array) -> Array:
    """For residuals that are Normal(0, ``stretch`` sigma^2) given sigma. It overwrites them."""
    spread = stretch * (2 * scale)
    residuals *= residuals
    residuals /= spread
    np.log1p(residuals, out=residuals)
    residuals *= -(shape + 0.5)
    residuals += (gammaln(shape + 0.5) - gammaln(shape) - np.log(np.pi) / 2) - np.log(spread) / 2
    return residuals
