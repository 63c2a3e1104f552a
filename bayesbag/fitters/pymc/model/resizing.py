"""Change how many independent values a random variable has."""

from collections.abc import Sequence

from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from bayesbag.fitters.pymc.model.symbolic import Symbol


def resize_draw(draw: Symbol, shape: Sequence[object], axis: int, length: object) -> Symbol | None:
    """A variable of this ``shape`` with another length; None unless independent along that axis."""
    op = draw.owner.op if draw.owner else None
    size = list(shape[: len(shape) - getattr(op, "ndim_supp", len(shape))])
    if axis >= len(size):
        return None
    size[axis] = length
    return _restore_custom_parameters(change_dist_size(draw, size), draw)


def _restore_custom_parameters(graph: Symbol, original: Symbol) -> Symbol:
    """Give each ``CustomDist(dist=)`` in ``graph`` the parameters that it has in ``original``.

    PyMC resizes one with the parameters of the model that it was first built in, which are random.
    """
    nodes = {
        type(symbol.owner.op): symbol.owner
        for symbol in ancestors([original])
        if symbol.owner and isinstance(symbol.owner.op, CustomSymbolicDistRV)
    }
    replacements = {}
    for symbol in ancestors([graph], blockers=list(ancestors([original]))):
        source = nodes.get(type(getattr(symbol.owner, "op", None)))
        if source is not None and symbol.owner is not source:
            op = source.op
            inputs = list(symbol.owner.inputs)
            inputs[1 : 1 + len(op.dist_params(source))] = op.dist_params(source)
            replacements[symbol] = symbol.owner.op.make_node(*inputs).outputs[symbol.index]
    return clone_replace(graph, replacements, rebuild_strict=False)
