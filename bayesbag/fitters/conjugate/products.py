"""Each bag's weighted cross products of a table's columns."""

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array, chunks

DEPENDENT = 1e-10
"""A column counts as dependent when the others leave less than this share of its square."""
_MOST_KEPT = 2**24
"""Rows x products that are kept between calls: 128 MB. More are computed again each time."""
_BLOCK_VALUES = 2**17
"""Rows x products computed at once, so that they stay in the processor's cache."""
_FEWEST_BLOCK_ROWS = 64
"""However wide the table: a matrix product over fewer rows is mostly overhead."""


class CrossProducts:
    """Sums hold the bag's size, then the upper triangle of its Gram matrix."""

    def __init__(self, columns: Array) -> None:
        self.columns = np.column_stack([columns, np.ones(len(columns))])
        last = columns.shape[1]
        self._left, self._right = (np.append(last, side) for side in np.triu_indices(last))
        self._place = np.zeros((last, last), int)
        self._place[self._left[1:], self._right[1:]] = np.arange(1, len(self._left))
        self._place = np.maximum(self._place, self._place.T)
        small = len(columns) * len(self._left) <= _MOST_KEPT
        self._kept = self._products(slice(None)) if small else None

    def _products(self, rows: Array | slice) -> Array:
        columns = self.columns[rows]
        return np.ascontiguousarray(columns[:, self._left] * columns[:, self._right])

    def sums(self, counts: sparse.csr_array | Array) -> Array:
        """Add up the products for counts (bags x rows), which may be sparse."""
        if self._kept is not None:
            return counts @ self._kept
        rows: Array = np.arange(len(self.columns))
        if isinstance(counts, sparse.sparray | sparse.spmatrix):
            rows = np.unique(counts.indices)
            counts = counts[:, rows].tocsc()
        sums = np.zeros((counts.shape[0], len(self._left)))
        for part in chunks(len(rows), max(_BLOCK_VALUES // len(self._left), _FEWEST_BLOCK_ROWS)):
            sums += counts[:, part] @ self._products(rows[part])
        return sums

    def gram(self, sums: Array) -> Array:
        """Bags x columns x columns."""
        return sums.take(self._place, axis=1)

    def squares(self, matrices: Array) -> Array:
        """Bags x rows: each row's quadratic form in each bag's symmetric matrix."""
        left, right = self._left[1:], self._right[1:]
        weights = np.pad(matrices[:, left, right] * (1 + (left != right)), ((0, 0), (1, 0)))
        if self._kept is not None:
            return weights @ self._kept.T
        parts = chunks(len(self.columns), max(_BLOCK_VALUES // len(left), _FEWEST_BLOCK_ROWS))
        return np.hstack([weights @ self._products(part).T for part in parts])
