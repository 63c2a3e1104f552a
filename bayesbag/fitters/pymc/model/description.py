"""A model's distributions in words."""

import numpy as np
from pymc import Model
from pymc.printing import str_for_dist
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayesbag.fitters.pymc.model.symbolic import Symbol, observed_variables, op_name

_MOST_SHOWN = 6
"""Values of a parameter. A longer array may be data, which a report does not hold."""
_SAME_VALUES = ("DimShuffle", "Cast", "Alloc")


def described(model: Model) -> dict[str, str]:
    observed = observed_variables(model)
    return {
        rv.name + " (observed)" * (rv in observed): _distribution(model, rv)
        for rv in (*model.free_RVs, *observed)
    } | {
        potential.name: f"a Potential, {_parameter(model, potential.owner.inputs[0])}"
        for potential in model.potentials
        if potential.owner
    }


def _distribution(model: Model, rv: Symbol) -> str:
    """As PyMC prints it, but with the values that it leaves out."""
    printed = str_for_dist(rv).removeprefix(f"{rv.name} ~ ")
    op = rv.owner.op
    if not isinstance(op, RandomVariable):
        return printed
    parameters = (_parameter(model, each) for each in op.dist_params(rv.owner))
    return f"{printed.partition('(')[0]}({', '.join(parameters)})"


def _parameter(model: Model, symbol: Symbol) -> str:
    named = [*model.basic_RVs, *model.data_vars]
    while symbol not in named and op_name(symbol) in _SAME_VALUES:
        symbol = symbol.owner.inputs[0]
    if symbol in named:
        return symbol.name
    if isinstance(symbol, Constant):
        values = np.ravel(symbol.data)
        if len(set(values[: 1 + _MOST_SHOWN])) == 1 and not np.ptp(1.0 * values):
            return f"{values[0]:.3g}"
        return (
            f"[{', '.join(f'{v:.3g}' for v in values)}]"
            if len(values) <= _MOST_SHOWN
            else "fixed values"
        )
    if op_name(symbol) == "Reciprocal":
        return f"1 / {_parameter(model, symbol.owner.inputs[0])}"
    read = set(ancestors([symbol], blockers=named))
    return f"f({', '.join(each.name for each in named if each in read) or 'fixed values'})"
