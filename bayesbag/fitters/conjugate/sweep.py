"""Least squares for many Gram matrices, of any rank, by the sweep operator (Goodnight 1979)."""

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.conjugate.products import DEPENDENT


@cached_kernel(nogil=True, error_model="numpy")
def sweep(gram: Array) -> Array:
    """Regress the last column on the others, in place, and return the pivots (bags x columns).

    Afterwards the leading block is minus the inverse, the last column holds the coefficients,
    and its last entry is the residual sum of squares. A dependent column has pivot 0.
    """
    bags, size, _ = gram.shape
    pivots, squares, row = np.zeros((bags, size - 1)), np.empty(size), np.empty(size)
    for bag in range(bags):
        matrix = gram[bag]
        for k in range(size):
            squares[k] = matrix[k, k]
        for k in range(size - 1):
            pivot = matrix[k, k]
            if not pivot > DEPENDENT * squares[k]:
                continue
            pivots[bag, k], inverse = pivot, 1 / pivot
            for j in range(size):
                row[j] = matrix[k, j]
            for i in range(size):
                share = row[i] * inverse
                for j in range(size):
                    matrix[i, j] -= share * row[j]
            for j in range(size):
                matrix[k, j] = matrix[j, k] = row[j] * inverse
            matrix[k, k] = -inverse
    return pivots
