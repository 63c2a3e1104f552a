"""Give the groups that new rows name, and the fitted model lacks, effects from their prior."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.subtensor import indices_from_subtensor

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.drawing import MISFITS
from bayesbag.fitters.pymc.model.generative import Opened
from bayesbag.fitters.pymc.model.resizing import resize_draw
from bayesbag.fitters.pymc.model.summary_freezing import find_level_summaries, list_given_data
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, op_name


def lookups(graphs: Sequence[Symbol]) -> Iterator[tuple[Symbol, int, Symbol]]:
    """Each array in which others look values up, with the axis and the index."""
    for symbol in ancestors(graphs):
        if op_name(symbol).startswith("AdvancedSubtensor"):
            (table, *indexes), op = symbol.owner.inputs, symbol.owner.op
            if op_name(symbol) == "AdvancedSubtensor" and hasattr(op, "idx_list"):
                indexes = indices_from_subtensor(indexes, op.idx_list)
            kept = [each for each in indexes if "None" not in type(each).__name__]
            for axis, index in enumerate(kept):
                if getattr(index, "ndim", 0) and index.dtype.startswith(("int", "uint")):
                    yield table, axis, index


def with_new_groups(
    opened: Opened, graphs: Sequence[Symbol], local: Collection[str]
) -> tuple[list[Symbol], list[Array]]:
    """The graphs, and for each index that has new groups, which of its places do.

    ``local`` names the variables of which each unit has its own values.
    """
    lengths: dict[Symbol, tuple[int, int]] = {}
    checks, marks = [], []
    for table, axis, index in lookups(graphs):
        if opened.parameters_in([index]) or generators([table, index]):
            continue
        data = [leaf for leaf in graph_inputs([index]) if leaf in opened.given]
        for leaf in data:
            if opened.given[leaf].dtype != leaf.dtype:
                raise ValueError(f"{leaf.name!r} numbers levels, so it needs whole numbers.")
        looked_up, [values] = opened.function([index]), opened.at_fitted([table])
        [old], [new], known = looked_up({}), looked_up(opened.given), values.shape[axis]
        priors = [opened.draw(value.name) for value in opened.parameters_in([table])]
        read = [leaf for graph in (table, *priors) for leaf in list_given_data(opened, graph)]
        extended = [len(opened.given[e]) for e in read if opened.fitted[e].shape[:1] == (known,)]
        names = [leaf.name for leaf in data]
        unseen = (new >= known) | (new < min(old.min(initial=0), 0))
        cause = f"Unknown level of {validate.listed(names or [index.name])}"
        if unseen.any():
            cause += f": {new[unseen][0]} in row {np.argwhere(unseen)[0, 0]}"
        cause += f". The fitted model has the levels 0 to {known - 1}"
        if (unseen & (new < 0)).any():
            raise ValueError(f"{cause}. Number new groups from {known} on.")
        if (needed := max([int(new.max(initial=0)) + 1, *extended])) <= known:
            continue
        effects = [e for e in opened.parameters_in([table]) if known in opened.fitted[e].shape]
        if effects and not any(_vary_by_group(opened, e, graphs, local) for e in effects):
            raise ValueError(
                f"{cause}, and learns nothing about others: their effects have no shared spread."
            )
        for effect in effects:
            shape = opened.fitted[effect].shape
            own = axis if shape[axis : axis + 1] == (known,) else shape.index(known)
            lengths[effect] = own, max(needed, lengths.get(effect, (0, 0))[1])
        checks.append((table, axis, needed, values, cause))
        marks.append(unseen)
    for table, axis, needed, values, cause in checks:
        # The fitted groups' own data, so that only the new groups could change their effects.
        inputs = dict(opened.given)
        for leaf in set(graph_inputs([table])) & set(inputs):
            fitted = opened.fitted[leaf]
            is_extended = fitted.shape[:1] == (values.shape[axis],)
            added = inputs[leaf][len(fitted) :] if is_extended else None
            inputs[leaf] = fitted if added is None else np.concatenate([fitted, added])
        try:
            [longer] = opened.function(_grown(opened, [table], lengths))(inputs)
            kept = longer.take(range(values.shape[axis]), axis)
        except MISFITS:
            longer = kept = np.zeros([0] * values.ndim)
        if longer.shape[axis] < needed or not np.allclose(kept, values):
            raise ValueError(
                f"{cause}, and cannot be given more. That takes effects that are independent "
                "between groups, and any data about the groups for the old and the new ones."
            )
    return _grown(opened, graphs, lengths), marks


def _vary_by_group(
    opened: Opened, effect: Symbol, graphs: Sequence[Symbol], local: Collection[str]
) -> bool:
    """Whether its prior describes a new group: it is learnt, or is scaled by a parameter."""
    if effect.name in local or opened.parameters_in([opened.draw(effect.name)]):
        return True
    for symbol in ancestors(graphs):
        if op_name(symbol) in ("Mul", "TrueDiv", "Dot", "Matmul"):
            sides = [set(opened.parameters_in([each])) for each in symbol.owner.inputs]
            if {effect} in sides and any(side and effect not in side for side in sides):
                return True
    return False


def _grown(
    opened: Opened, graphs: Sequence[Symbol], lengths: dict[Symbol, tuple[int, int]]
) -> list[Symbol]:
    longer: dict[Symbol, Symbol] = {}
    for name, value in opened.values.items():
        if value in lengths:
            (axis, length), shape = lengths[value], opened.fitted[value].shape
            if (draw := resize_draw(opened.draw(name), shape, axis, length)) is None:
                continue
            if list_given_data(opened, draw):
                summaries = find_level_summaries(opened, draw, shape[axis])
                draw = clone_replace(draw, summaries, rebuild_strict=False)
            draw = clone_replace(draw, longer, rebuild_strict=False)
            added = draw[(slice(None),) * axis + (slice(shape[axis], None),)]
            old = opened.standing_for(opened.graphs[value], opened.fitted[value])
            longer[value] = pt.concatenate([old, added.astype(old.dtype)], axis)
    return clone_replace(list(graphs), longer, rebuild_strict=False)
