"""Rewrites that let NumPy take whole arrays where PyTensor would loop over them in Python."""

from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.scalar.math import Log1mexp, Softplus
from pytensor.tensor.elemwise import Elemwise


@node_rewriter([Elemwise])
def _with_a_ufunc(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    operation, (first, *rest), result = node.op.scalar_op, node.inputs, node.outputs[0]
    if not result.ndim or result.dtype != "float64":
        return None
    if isinstance(operation, scalar.Add | scalar.Mul) and len(rest) > 1:
        combine = pt.add if isinstance(operation, scalar.Add) else pt.mul
        return [reduce(combine, sorted(node.inputs, key=lambda each: each.dtype != "float64"))]
    if isinstance(operation, scalar.Cast):
        return [first * np.float64(1)]
    if isinstance(operation, scalar.Second):
        return [pt.switch(pt.eq(first, first), rest[0], rest[0])]
    if isinstance(operation, Softplus):
        return [pt.maximum(first, 0) + pt.log1p(pt.exp(-abs(first)))]
    if isinstance(operation, scalar.Clip):
        low, high = rest
        return [pt.switch(first < low, low, pt.switch(first > high, high, first))]
    if isinstance(operation, Log1mexp):
        return [pt.switch(first < -np.log(2), pt.log1p(-pt.exp(first)), pt.log(-pt.expm1(first)))]
    return None


WHOLE_ARRAYS = in2out(_with_a_ufunc)
