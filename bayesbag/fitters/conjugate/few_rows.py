"""A least-squares fit after a few of its rows' counts change, by Woodbury's identity."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array


class Changed(NamedTuple):
    """A row for each change. Coefficients are in the user's own basis."""

    coefficients: Array
    variances: Array
    """The diagonal of the inverse Gram matrix."""
    residual_squares: Array
    log_volume: Array
    """What the change adds to the Gram matrix's log determinant."""


@np.errstate(all="ignore")
def changed(swept: Array, basis: Array, columns: Array, changes: sparse.csr_array) -> Changed:
    """``swept`` is one Gram matrix of ``columns``, whose last is the response, after ``sweep``."""
    inverse, fitted = -swept[:-1, :-1], swept[:-1, -1]
    rows, place = np.unique(changes.indices, return_inverse=True)
    x, lengths = columns[rows, :-1], np.diff(changes.indptr)
    reach, residuals = x @ inverse, columns[rows, -1] - x @ fitted
    # Every change is filled up to one length, with rows that it leaves as they are.
    real = np.arange(lengths.max()) < lengths[:, None]
    which, by = np.zeros(real.shape, int), np.zeros(real.shape)
    which[real], by[real] = place, changes.data
    stretch = np.eye(real.shape[1]) + by[..., None] * (reach[which] @ x[which].mT)
    sign, log_volume = np.linalg.slogdet(stretch)
    stretch[sign <= 0] = np.eye(real.shape[1])
    weights = np.linalg.inv(stretch) * by[:, None]
    pulls, moves = (weights @ residuals[which][..., None])[..., 0], (reach @ basis.T)[which]
    return Changed(
        basis @ fitted + (pulls[:, None] @ moves)[:, 0],
        np.vecdot(basis @ inverse, basis) - ((weights @ moves) * moves).sum(1),
        swept[-1, -1] + np.vecdot(pulls, residuals[which]),
        np.where(sign > 0, log_volume, -np.inf),
    )
