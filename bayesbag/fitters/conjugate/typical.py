"""Set gross outliers aside when a default prior takes its centre and its scale from the data.

A prior that is weak beside all the data is strong in a bag without the one row that set it.
"""

import numpy as np

from bayesbag.common.arrays import Array

_FAR = 7.5
"""Median deviations from the median: five standard deviations of normal data."""
_GROSS = 2
"""Outliers that raise a mean square by less leave the prior worth what it says."""


def typical(values: Array, centre: float | None = None) -> Array:
    """Which values are not gross outliers, about their median or a given ``centre``."""
    distances = np.abs(values - (np.median(values) if centre is None else centre))
    everything = np.ones(len(values), bool)
    if not distances.any():
        return everything
    # Ties are left out, so that a rare level's dummy is no outlier.
    near = distances <= _FAR * np.median(distances[distances > 0])
    if centre is None:
        return near if values.var() > _GROSS * values[near].var() else everything
    return near if distances.mean() > _GROSS * distances[near].mean() else everything


def typical_rows(x: Array, y: Array) -> Array:
    """Which rows of a regression have no gross outlier, in a column or in their residual."""
    kept = np.logical_and.reduce([typical(column) for column in x.T])
    lengths = np.linalg.norm(x, axis=0).clip(1e-300)
    while kept.sum() > 2 * x.shape[1]:
        own = x[kept] / lengths
        fit = np.linalg.lstsq(own.T @ own, own.T @ y[kept])[0]
        if (near := typical(y[kept] - own @ fit)).all():
            return kept
        kept[kept] = near
    return np.ones(len(y), bool)
