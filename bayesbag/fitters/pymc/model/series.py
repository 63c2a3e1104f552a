"""Split the joint density of one series into a term for each step, given the steps before."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.math import Sum

from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import Symbol, op_name

_PASSING = ("CheckParameterValue", "SpecifyShape", "Alloc", "DimShuffle", "ViewOp")
"""Operations that hand one number on as it is."""


def _summands(total: Symbol) -> list[Symbol]:
    if op_name(total) == "Add":
        return [part for source in total.owner.inputs for part in _summands(source)]
    if op_name(total) in _PASSING and total.owner.inputs[0].ndim == 0:
        return _summands(total.owner.inputs[0])
    if total.owner and isinstance(total.owner.op, Sum):
        inside = total.owner.inputs[0]
        return [inside if inside.ndim < 2 else inside.sum(tuple(range(1, inside.ndim)))]
    return [total]


def one_step_terms(terms: Terms, rv: Symbol) -> Symbol | None:
    """A log-likelihood for each value, if the density is written as a sum over the steps.

    The steps end with the series. Whatever else is in the sum belongs to its first values.
    """
    length, parts = len(terms.observed[rv]), list(map(pt.atleast_1d, _summands(terms.logps[rv])))
    sizes = [len(values) for values in terms.evaluated(parts)]
    if not (length / 2 < max(sizes) and sum(sizes) <= length + 1):
        return None
    pointwise = pt.zeros(length, "float64")
    for place, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        first = length - size if place == np.argmax(sizes) else 0
        pointwise = pt.inc_subtensor(pointwise[first : first + size], part)
    return pointwise
