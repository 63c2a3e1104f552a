"""Rewrites that cut the cost of some common densities, and change no value."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter, out2in
from pytensor.tensor.elemwise import Elemwise

from bayesbag.fitters.pymc.model.symbolic import Symbol, op_name


@node_rewriter([pt.switch])
def _switch_inside(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    """switch(c, f(a), f(b)) is f(switch(c, a, b)), which computes f once."""
    condition, first, second = node.inputs
    op = first.owner and first.owner.op
    if not (isinstance(op, Elemwise) and second.owner and second.owner.op == op):
        return None
    if len(first.owner.inputs) != 1 or first.owner.inputs[0].dtype != second.owner.inputs[0].dtype:
        return None
    return [op(pt.switch(condition, *first.owner.inputs, *second.owner.inputs))]


@node_rewriter([pt.le])
def _sigmoid_is_at_most_one(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    """PyMC checks that it is, row by row."""
    value, limit = node.inputs
    shape = node.outputs[0].type.shape
    if op_name(value) == "Sigmoid" and isinstance(limit, Constant) and np.all(limit.data >= 1):
        return None if None in shape else [pt.constant(np.ones(shape, bool))]
    return None


@node_rewriter([Elemwise])
def _look_up_last(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    """f(a[i], b[i]) is f(a, b)[i], which computes f once for each level."""
    varying = [each for each in node.inputs if not all(each.type.broadcastable)]
    if len(node.outputs) > 1 or not varying or not all(map(_is_full_lookup, varying)):
        return None
    index = varying[0].owner.inputs[1]
    if not all(np.array_equal(each.owner.inputs[1].data, index.data) for each in varying):
        return None
    tables = [each.owner.inputs[0] if each in varying else each for each in node.inputs]
    return [node.op(*tables)[index]]


def _is_full_lookup(symbol: Symbol) -> bool:
    """Of a short vector, by a fixed index that uses all of it. An unused value may be invalid."""
    if not (op_name(symbol).startswith("AdvancedSubtensor") and len(symbol.owner.inputs) == 2):
        return False
    table, index = symbol.owner.inputs
    if not (
        table.ndim == symbol.ndim == 1 and isinstance(index, Constant) and index.dtype != "bool"
    ):
        return False
    levels = np.unique(index.data)
    return 2 * len(levels) < len(index.data) and np.array_equal(
        levels, np.arange(table.type.shape[0] or 0)
    )


LOOKUPS = in2out(_look_up_last)
SHORTCUTS = out2in(_switch_inside, _sigmoid_is_at_most_one)
