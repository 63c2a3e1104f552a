"""A metric is a scale: a matrix, or for many parameters a vector, that makes a posterior round."""

import numpy as np

from bayesbag.common.arrays import Array

MOST_DENSE = 250
"""With more parameters, a matrix costs more a step, and more draws to estimate, than it saves."""

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 1e2
"""How far one window may rescale a coordinate. A chain that has not arrived misleads further."""


def as_metric(scale: Array) -> Array:
    """The form that the sampler of a model of this size is compiled for."""
    return np.diag(scale) if scale.ndim == 1 and len(scale) <= MOST_DENSE else scale


def stretched(scale: Array, scores: Array) -> Array:
    if scale.ndim == 1:
        return scores * scale
    return (scores.reshape(-1, len(scale)) @ scale.T).reshape(scores.shape)


def standard_deviations(scale: Array) -> Array:
    return np.linalg.norm(scale, axis=1) if scale.ndim == 2 else scale


def coordinate_axes(scale: Array) -> Array:
    """For a matrix, in each row the scores that move one coordinate alone, by its own sd."""
    return (
        np.linalg.inv(scale).T * standard_deviations(scale)[:, None] if scale.ndim == 2 else scale
    )


def improved(scale: Array, scores: Array, gradients: Array) -> Array:
    """A better metric, from chains (chains, draws, coordinates) in the current metric's scores.

    It is the geometric mean of the draws' covariance and the inverse of the gradients', which is
    exact for a Gaussian however little the chains have moved (Seyboldt, Carlson and Carpenter's
    Fisher divergence). Each chain is centred on its own mean, since each may be another bag.
    """
    scores, gradients = (
        (values - values.mean(1, keepdims=True)).reshape(-1, values.shape[2])
        for values in (scores, np.nan_to_num(gradients).clip(-1e100, 1e100))
    )
    moved, pushed = scores.std(0), gradients.std(0)
    if not moved.all():
        return scale / 10
    factor = np.sqrt(moved / pushed.clip(1e-100)).clip(_LEAST_FACTOR, _MOST_FACTOR)
    if scale.ndim == 1:
        return scale * factor
    total, size = scores.shape
    covariance, precision = (values.T @ values for values in (scores / factor, gradients * factor))
    ridge = np.diag(np.diag(covariance) * (2 * size / total + 1e-6))
    root = _power(precision + ridge, 0.5)
    inverse = np.linalg.inv(root)
    middle = inverse @ _power(root @ (covariance + ridge) @ root, 0.5) @ inverse
    return scale * factor @ _power(middle, 0.5)


def _power(matrix: Array, exponent: float) -> Array:
    sizes, axes = np.linalg.eigh(matrix)
    return axes * sizes.clip(sizes[-1] * 1e-15) ** exponent @ axes.T
