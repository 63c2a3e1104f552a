"""Make what a Deterministic sums up over the rows follow each bag's own rows.

That is what fitting the bag's rows would give. Whatever involves no parameter, or is also part of
the model's density, stays as all the data set it.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors, graph_inputs, io_toposort
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.math import Sum

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model import row_matching
from bayesbag.fitters.pymc.model.symbolic import Symbol, interpreted, is_array, op_name

_SAME = 1e-9
_MIXING_OPS = ("Solve", "Cholesky", "MatrixInverse")
"""Parts of the names of operations after which an entry no longer belongs to one row."""

Evaluate = Callable[[Sequence[Symbol]], list[Array]]
"""The values of some graphs at one position."""


class _Reduction(NamedTuple):
    operand: int
    axis: int
    rows: Array
    """The row of each place along that axis."""
    weights: Array
    """Their total in a bag is scaled to that of all the data."""


def _is_product(node: Apply) -> bool:
    return op_name(node.outputs[0]) in ("Dot", "Matmul")


def _is_running_sum(node: Apply) -> bool:
    return op_name(node.outputs[0]) == "CumOp" and node.op.mode == "add"


def _may_be_a_mean(node: Apply) -> bool:
    """A check of all the rows is none. Nor is a product with a matrix, as a smoother's is, or with
    the solution of a linear system, as a Gaussian process's prediction is."""
    if not _reduced_axes(node) or node.outputs[0].dtype == "bool":
        return False
    if not _is_product(node):
        return True
    names = {op_name(symbol) for symbol in ancestors(node.inputs)}
    return not any(part in name for name in names for part in _MIXING_OPS) and any(
        factor.type.broadcastable.count(False) == 1 for factor in node.inputs
    )


def _is_inner_product(node: Apply) -> bool:
    return all(factor.type.broadcastable.count(False) == 1 for factor in node.inputs)


def _reduced_axes(node: Apply) -> list[tuple[int, int]]:
    """Each operand and axis that a node sums up."""
    name, first = op_name(node.outputs[0]), node.inputs[0] if node.inputs else None
    if first is None or not getattr(first, "ndim", 0):
        return []
    if isinstance(node.op, CAReduce):
        return [(0, axis) for axis in (range(first.ndim) if node.op.axis is None else node.op.axis)]
    if _is_product(node):
        return [(0, first.ndim - 1)]
    if _is_running_sum(node):
        return [(0, (node.op.axis or 0) % first.ndim)]
    if name == "SortOp":
        axis = getattr(node.op, "axis", None)
        if axis is None:
            [axis] = interpreted([], [node.inputs[1]])()
        return [(0, int(axis) % first.ndim)]
    return []


class RowMeans:
    """Rewrites graphs of a position into graphs of it and of the rows' ``counts``."""

    def __init__(
        self,
        position: Symbol,
        density: Sequence[Symbol],
        spans: Sequence[slice],
        at: Evaluate,
        row_data: Sequence[Array],
    ) -> None:
        """``row_data`` are arrays whose dims say that they are of the rows."""
        self._position, self._density, self._at = position, density, at
        self._row_data = row_data
        self.has_unmatched = False
        """Whether the last graph sums an array of the rows' length that is not known as theirs."""
        self._spans = {span.stop - span.start: np.arange(span.start, span.stop) for span in spans}
        self.counts = pt.tensor("counts", shape=(spans[-1].stop,), dtype="float64")

    def following(self, graph: Symbol) -> Symbol | None:
        """The rewritten graph, or None if it sums up no rows."""
        self.has_unmatched = False
        nodes = io_toposort([], [graph])
        varying = {self._position}
        for node in nodes:
            if varying.intersection(node.inputs):
                varying.update(node.outputs if op_name(node.outputs[0])[:5] != "Shape" else ())
        found = self._reductions([n for n in nodes if n.outputs[0] in varying], nodes, varying)
        if not found:
            return None
        new: dict[Symbol, Symbol] = {}
        for node in nodes:
            inputs = [new.get(source, source) for source in node.inputs]
            if node in found:
                inputs[found[node].operand] = self._resampled(node, inputs, found[node])
            if isinstance(node.op, Sum) and inputs[0].dtype != node.inputs[0].dtype:
                # A count has become a weighted one, which is no whole number.
                new[node.outputs[0]] = inputs[0].sum(node.op.axis)
            elif any(ours is not theirs for ours, theirs in zip(inputs, node.inputs, strict=True)):
                rebuilt = node.clone_with_new_inputs(inputs, strict=False)
                new |= dict(zip(node.outputs, rebuilt.outputs, strict=True))
        return new[graph]

    def _reductions(
        self, candidates: Sequence[Apply], nodes: Sequence[Apply], varying: set[Symbol]
    ) -> dict[Apply, _Reduction]:
        candidates = [node for node in candidates if _may_be_a_mean(node)]
        if not candidates:
            return {}
        operands = self._at([node.inputs[0] for node in candidates])
        found = {}
        for node, values in zip(candidates, operands, strict=True):
            for operand, axis in _reduced_axes(node):
                if (rows := self._find_rows(node, values.shape[axis], varying)) is not None:
                    weights = self._weights(node, len(rows), nodes, varying)
                    if weights is not None or not _is_product(node) or _is_inner_product(node):
                        weights = np.ones(len(rows)) if weights is None else weights
                        found[node] = _Reduction(operand, axis, rows, weights)
                    break
        if not found:
            return found
        inner = [node for node in io_toposort([], self._density) if _reduced_axes(node)]
        totals = self._at([node.outputs[0] for node in (*found, *inner)])
        return {
            node: reduction
            for (node, reduction), own in zip(found.items(), totals, strict=False)
            if not any(
                np.size(other) == np.size(own)
                and np.allclose(np.ravel(other), np.ravel(own), rtol=_SAME, atol=0)
                for other in totals[len(found) :]
            )
        }

    @cached_property
    def _data_columns(self) -> dict[int, list[Array]]:
        """The model's data, for each number of rows."""
        leaves = [leaf.data for leaf in graph_inputs(self._density) if is_array(leaf)]
        arrays = [*leaves, *self._row_data]
        return {length: row_matching.list_columns(arrays, length) for length in self._spans}

    def _trace_axis(
        self, outputs: Sequence[Symbol], length: int, varying: set[Symbol]
    ) -> tuple[list[Array], list[Symbol], bool]:
        """Follow an axis of size ``length`` back from ``outputs``, as far as it goes.

        Returns:
            The constant columns along it, the symbols at which an index or a slice creates it, and
            whether it is also an axis of a parameter.
        """
        symbols = [symbol for symbol in ancestors(outputs) if getattr(symbol, "ndim", 0)]
        values = dict(zip(symbols, self._at(symbols), strict=True))
        has_axis = {symbol for symbol in symbols if length in np.shape(values[symbol])}
        blockers = [symbol for symbol in symbols if symbol not in has_axis]
        path = [symbol for symbol in ancestors(outputs, blockers) if symbol in has_axis]
        constants = [values[symbol] for symbol in path if symbol not in varying]
        selections = []
        is_parameter = False
        for symbol in (symbol for symbol in path if symbol.owner):
            name = op_name(symbol)
            source = symbol.owner.inputs[0]
            if source is self._position or (name == "Reshape" and source not in has_axis):
                is_parameter |= symbol in varying
            elif "Subtensor" in name and "Inc" not in name:
                selections.append(symbol)
        return row_matching.list_columns(constants, length), selections, is_parameter

    def _has_all_rows(self, columns: Sequence[Array], is_parameter: bool, length: int) -> bool:
        """A parameter with a value for each row is a latent value of that row."""
        if length not in self._spans:
            return False
        return is_parameter or row_matching.are_same_rows(columns, self._data_columns[length])

    def _find_rows(self, node: Apply, length: int, varying: set[Symbol]) -> Array | None:
        """Return the row of each entry along the axis of ``node``'s inputs that has ``length``."""
        if length < 2:
            return None
        columns, selections, is_parameter = self._trace_axis(node.inputs, length, varying)
        if self._has_all_rows(columns, is_parameter, length):
            return self._spans[length]
        for selection in selections:
            source, *indices = selection.owner.inputs
            whole, part = self._at([source, selection])
            if len(whole) in self._spans and len(part) == length:
                source_columns, _, is_latent = self._trace_axis([source], len(whole), varying)
                if self._has_all_rows(source_columns, is_latent, len(whole)):
                    rows = self._spans[len(whole)].reshape(-1, *[1] * (whole.ndim - 1))
                    marks = pt.constant(np.broadcast_to(rows, whole.shape).astype(float))
                    [selected] = self._at([selection.owner.op(marks, *indices)])
                    return selected.reshape(length, -1)[:, 0].astype(int)
        # A design's few columns are never a selection of rows.
        if not _is_product(node) or _is_inner_product(node):
            for row_count, rows in self._spans.items():
                if row_count >= length:
                    data_columns = self._data_columns[row_count]
                    found = row_matching.find_selected_rows(columns, data_columns)
                    if found is not None:
                        return rows[found]
        if length in self._spans:
            self.has_unmatched |= not all(map(row_matching.is_evenly_spaced, columns))
        return None

    def _weights(
        self, node: Apply, length: int, nodes: Sequence[Apply], varying: set[Symbol]
    ) -> Array | None:
        """If it is a weighted mean: data in the sum whose total is 1, or is what divides it."""
        inside = {
            source
            for each in ancestors(node.inputs)
            if each.owner and each in varying
            for source in each.owner.inputs
        }
        after = [
            n
            for n in nodes
            if op_name(n.outputs[0]) in ("TrueDiv", "Mul")
            and node.outputs[0] in ancestors(n.inputs)
        ]
        fixed = [
            symbol
            for symbol in dict.fromkeys(
                [*inside, *node.inputs, *(s for n in after for s in n.inputs)]
            )
            if symbol not in varying and hasattr(symbol, "ndim")
        ]
        values = self._at(fixed) if fixed else []
        divisors = np.array([1.0, *(np.ravel(each)[0] for each in values if np.size(each) == 1)])
        with np.errstate(divide="ignore"):
            divisors = np.append(divisors, 1 / divisors)
        for each in values:
            if np.size(each) == length == max(np.shape(each), default=0) and each.min() >= 0:
                total = each.sum(dtype=float)
                # Any column of mean 1 has the total that a plain mean divides by.
                if (total != length or _is_product(node)) and np.isclose(
                    total, divisors, rtol=1e-6, atol=0
                ).any():
                    return np.ravel(each).astype(float)
        return None

    def _resampled(self, node: Apply, inputs: Sequence[Symbol], reduction: _Reduction) -> Symbol:
        operand, axis, rows, weights = reduction
        values, counts = inputs[operand], self.counts[rows]
        # A bag with none of these rows keeps them all.
        counts = pt.switch((counts * weights).sum() > 0, counts, 1.0)
        if isinstance(node.op, Sum) or _is_product(node) or _is_running_sum(node):
            shares = counts * (weights.sum() / (counts * weights).sum())
            return values * shares.dimshuffle([0 if k == axis else "x" for k in range(values.ndim)])
        ends = pt.cumsum(counts) * (len(rows) / counts.sum())
        return pt.take(values, pt.searchsorted(ends, np.arange(len(rows)) + 0.5), axis)
