"""Freeze the summaries of the fitted data in a graph, such as a centering or a scaling.

A summary is found by experiment: it reads an array, and keeps its shape when that array grows.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs, io_toposort
from pytensor.tensor.elemwise import Elemwise

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.drawing import MISFITS
from bayesbag.fitters.pymc.model.generative import Opened
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, is_array, op_name


def find_summaries(
    opened: Opened,
    graphs: Sequence[Symbol],
    axes: Mapping[Symbol, int],
    lengths: Sequence[Symbol],
    length: int,
) -> dict[Symbol, Symbol]:
    """Return, for each summary in ``graphs``, a replacement that has its fitted value.

    Args:
        opened: The model, which gets an input for each replacement.
        graphs: Where to look.
        axes: For each input array that new data may resize, the axis that is summarized.
        lengths: The scalar inputs that hold the length of such an axis.
        length: That of the axis in the fitted model. Constants of this length grow too.
    """
    nodes = io_toposort([], graphs)
    random = set(generators(graphs))
    for node in nodes:
        if random.intersection(node.inputs):
            random.update(node.outputs)
    symbols = [
        output
        for node in nodes
        for output in node.outputs
        if output not in random and isinstance(output.type, pt.TensorType)
    ]
    fitted, grown = _evaluate_at_two_sizes(opened, symbols, axes, lengths, length)

    arrays = set(axes)
    sizes = set(lengths)
    summaries = set()
    constants = {}
    for node in nodes:
        for output in node.outputs:
            reads_array = not arrays.isdisjoint(node.inputs)
            if not (reads_array or sizes.intersection(node.inputs)):
                continue
            if output not in fitted or fitted[output].shape != grown[output].shape:
                arrays.add(output)
                if isinstance(node.op, Elemwise):
                    summaries |= sizes.intersection(node.inputs)
            elif output.dtype == "bool":
                # A check of parameters or shapes, which must see the new rows.
                sizes.add(output)
            elif output.dtype.startswith("float") or (
                reads_array and not op_name(output).startswith("Shape")
            ):
                summaries.add(output)
            elif np.array_equal(fitted[output], grown[output]):
                constants[output] = pt.constant(fitted[output])
            else:
                sizes.add(output)
    return constants | {
        symbol: opened.standing_for(opened.of_position([symbol], {})[0], fitted[symbol])
        for symbol in symbols
        if symbol in summaries
    }


def list_given_data(opened: Opened, graph: Symbol) -> list[Symbol]:
    """Return the named inputs of ``graph`` that the new data replace."""
    return [leaf for leaf in graph_inputs([graph]) if leaf.name and leaf in opened.given]


def find_level_summaries(opened: Opened, graph: Symbol, level_count: int) -> dict[Symbol, Symbol]:
    """As ``find_summaries``, for a graph with a value for each of ``level_count`` groups."""
    shapes = {e: opened.fitted[e].shape for e in graph_inputs([graph]) if e in opened.fitted}
    axes = {
        leaf: shape.index(level_count) for leaf, shape in shapes.items() if level_count in shape
    }
    lengths = [
        leaf
        for leaf in shapes
        if leaf in opened.model.data and not leaf.name and opened.fitted[leaf] == level_count
    ]
    try:
        return find_summaries(opened, [graph], axes, lengths, level_count)
    except MISFITS as error:
        names = validate.listed(leaf.name for leaf in list_given_data(opened, graph))
        raise ValueError(
            f"The model fixes the number of levels of {names} at {level_count:,}, so it cannot "
            "take new values of them. Leave them out."
        ) from error


def _evaluate_at_two_sizes(
    opened: Opened,
    symbols: Sequence[Symbol],
    axes: Mapping[Symbol, int],
    lengths: Sequence[Symbol],
    length: int,
) -> tuple[dict[Symbol, Array], dict[Symbol, Array]]:
    """Return the values of ``symbols`` on the fitted inputs, and with one more entry in each."""

    def grow(values: Array, axis: int) -> Array:
        return np.concatenate([values, values.take([0], axis)], axis)

    inputs = {leaf: grow(opened.fitted[leaf], axis) for leaf, axis in axes.items()}
    inputs |= {leaf: np.array(opened.fitted[leaf] + 1) for leaf in lengths}
    constants = {
        leaf: pt.constant(grow(leaf.data, leaf.data.shape.index(length)))
        for leaf in graph_inputs(symbols)
        if is_array(leaf) and length in leaf.data.shape
    }
    fitted = opened.at_fitted(symbols)
    grown = opened.function(clone_replace(list(symbols), constants, rebuild_strict=False))(inputs)
    return (
        dict(zip(symbols, map(np.asarray, fitted), strict=True)),
        dict(zip(symbols, map(np.asarray, grown), strict=True)),
    )
