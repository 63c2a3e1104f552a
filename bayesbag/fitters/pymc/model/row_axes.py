"""Find which axis of each of a model's inputs runs over the rows of a variable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph.traversal import ancestors

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.generative import Opened
from bayesbag.fitters.pymc.model.new_groups import lookups
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, op_name


@dataclass(frozen=True)
class RowAxes:
    """The inputs that change with the rows of one variable."""

    opened: Opened
    row_count: int
    """In the fitted model."""
    axes: Mapping[Symbol, int]
    """The row axis of each array. It is longer than ``row_count`` if the model slices the array."""
    lengths: Sequence[Symbol]
    """The scalar inputs that hold the length of such an axis."""

    def get_offset(self, leaf: Symbol) -> int:
        """Return how many more entries than rows ``leaf`` has, as ``Y`` has one for ``Y[1:]``."""
        return self.opened.fitted[leaf].shape[self.axes[leaf]] - self.row_count

    def resize_lengths(self, row_count: int) -> dict[Symbol, Array]:
        """Return the values of ``lengths`` for ``row_count`` rows."""
        fitted = self.opened.fitted
        return {leaf: np.array(fitted[leaf] + row_count - self.row_count) for leaf in self.lengths}

    def draw_subset(self) -> Array:
        """Return the indices of half of the rows: shuffled, unless the model slices its data."""
        subset_size = max(self.row_count // 2, 1)
        if any(map(self.get_offset, self.axes)):
            return np.arange(subset_size) + (self.row_count - subset_size + 1) // 2
        return np.random.default_rng(0).permutation(self.row_count)[:subset_size]

    def take_rows(self, indices: Array) -> dict[Symbol, Array]:
        """Return the inputs' values for the fitted rows at ``indices``."""
        values = self.resize_lengths(len(indices))
        for leaf, axis in self.axes.items():
            following = indices[-1] + 1 + np.arange(self.get_offset(leaf))
            values[leaf] = self.opened.fitted[leaf].take(np.append(indices, following), axis)
        return values


def find_direct_inputs(graphs: Iterable[Symbol]) -> set[Symbol]:
    """Return the symbols that ``graphs`` read other than as a table of the levels of an index."""
    graphs = list(graphs)
    tables = [table for table, _, _ in lookups(graphs)]
    return set(ancestors(graphs, blockers=tables)) - set(tables)


def find_row_axes(opened: Opened, name: str, graphs: Sequence[Symbol], row_count: int) -> RowAxes:
    """Find the row axes of the data that ``graphs`` of the variable ``name`` read.

    An array's dims decide if they include the variable's first dim, and otherwise its shape does.
    The result is a hypothesis, which ``row_check`` tests.
    """
    model = opened.model
    row_dim = next(iter(model.dims.get(name, ())), None)
    row_lengths = {row_count} | _find_sliced_lengths(opened, graphs, row_count)
    direct = find_direct_inputs(graphs)
    axes = {}
    for leaf, values in model.data.items():
        dims = model.dims.get(leaf.name, ())
        matches = [axis for axis, length in enumerate(values.shape) if length in row_lengths]
        if leaf in direct and matches:
            axes[leaf] = dims.index(row_dim) if row_dim and row_dim in dims else matches[0]
    lengths = [
        leaf
        for leaf, values in model.data.items()
        if leaf.name is None and int(values) in row_lengths
    ]
    return RowAxes(opened, row_count, axes, lengths)


def _find_sliced_lengths(opened: Opened, graphs: Sequence[Symbol], row_count: int) -> set[int]:
    """Return the lengths of the axes that a slice, such as ``[1:]``, cuts to ``row_count``."""
    slices = [
        symbol
        for symbol in ancestors(graphs)
        if op_name(symbol) == "Subtensor"
        and 0 < symbol.ndim == symbol.owner.inputs[0].ndim
        and not generators([symbol])
    ]
    if not slices:
        return set()
    values = opened.at_fitted([*slices, *(symbol.owner.inputs[0] for symbol in slices)])
    return {
        before
        for part, source in zip(values[: len(slices)], values[len(slices) :], strict=True)
        for after, before in zip(part.shape, source.shape, strict=True)
        if after == row_count
    }
