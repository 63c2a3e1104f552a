"""The values that a model's discrete variables can take."""

import itertools
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph.traversal import graph_inputs

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.coordinates import Slot
from bayesbag.fitters.pymc.model.drawing import Batched
from bayesbag.fitters.pymc.model.factors import Factors, Values, is_elementwise
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.model.symbolic import is_array

MAX_SWEPT_LEVELS = 1000
"""Uniform proposals of single values are too rarely accepted in a longer range."""

_MIN_SCAN_RADIUS = 500
"""Every value this close to the start is evaluated. Beyond it, the distance doubles."""
_MAX_SCAN_VALUES = 2**22
"""Levels x elements of one variable, in a scan that a table in its prior has widened."""
_FAR_DISTANCE = 2**20
_NEGLIGIBLE_LOGP = 100
"""A support counts as unbounded if it extends beyond ``_FAR_DISTANCE`` from the start, with a log
density there that is lower than the start's by more than this."""
_MAX_DISTANCE = 2**52
"""A position is a float64, which holds no larger integers exactly."""
_MOVES = (1, 3)
"""Of the continuous variables from their start, to see whether a support moves with them."""


class DiscreteRange(NamedTuple):
    levels: range
    """The union of a variable's supports over the values of its parents. Empty if unbounded."""
    is_fixed: bool
    """Whether no value of its parents widened the support that it has at the start."""


_RANGES: WeakKeyDictionary[ModelGraph, dict[str, DiscreteRange]] = WeakKeyDictionary()


def possible_values(factors: Factors, slot: Slot, values: Values) -> tuple[range, Array]:
    """Given the other variables: the levels of one, if its values are independent and bounded;
    and which of its values are certain."""
    logp = factors.along(slot.name, values)
    start = values[slot.name]
    if not is_elementwise(logp, start, 1):
        return range(0), np.zeros(slot.size, bool)
    radius = _get_scan_radius(factors, slot)
    nodes = start + np.arange(-radius, radius + 1)[:, None]
    [node_logps] = logp(nodes)
    is_certain = node_logps[radius] == 0
    possible = [nodes[np.isfinite(node_logps)]]
    for direction in (-1, 1):
        if np.isfinite(node_logps[radius + direction * radius]).any():
            bound = _find_bound(logp, start, direction * radius, node_logps[radius].max())
            if bound is None:
                return range(0), is_certain
            possible.append(bound)
    levels = np.concatenate(possible)
    return range(int(levels.min()), int(levels.max()) + 1) if len(levels) else range(0), is_certain


def _get_scan_radius(factors: Factors, slot: Slot) -> int:
    """A prior that reads a table, as a Categorical does, may have gaps as long as that table."""
    leaves = filter(is_array, graph_inputs([factors.all[slot.name].logp]))
    table_length = max((leaf.data.shape[-1] for leaf in leaves), default=0)
    return max(_MIN_SCAN_RADIUS, min(table_length, _MAX_SCAN_VALUES // (2 * slot.size)))


def _find_bound(logp: Batched, start: Array, offset: int, start_logp: float) -> Array | None:
    """Return each element's last possible value in the direction of ``offset``, by doubling and
    bisection. Elements that are impossible at ``start + offset`` are omitted. None if unbounded."""
    inside = np.full(len(start), float(offset))
    is_open = np.isfinite(logp((start + inside)[None])[0][0])
    outside = 2 * inside
    while np.isfinite(logps := logp((start + outside)[None])[0][0]).any():
        distance = abs(outside[0])
        is_negligible = logps[np.isfinite(logps)].max() < start_logp - _NEGLIGIBLE_LOGP
        if distance > _MAX_DISTANCE or (distance > _FAR_DISTANCE and is_negligible):
            return None
        outside *= 2
    while (np.abs(outside - inside) > 1).any():
        middle = (inside + outside) // 2
        is_possible = np.isfinite(logp((start + middle)[None])[0][0])
        inside = np.where(is_possible, middle, inside)
        outside = np.where(is_possible, outside, middle)
    return (start + inside)[is_open]


def get_discrete_ranges(graph: ModelGraph) -> dict[str, DiscreteRange]:
    """Return the range of each discrete variable, by name."""
    if graph not in _RANGES:
        ranges: dict[str, DiscreteRange] = {}
        for slot in graph.slots:
            if slot.discrete:
                ranges[slot.name] = _find_range(graph, slot, ranges)
        _RANGES[graph] = ranges
    return _RANGES[graph]


def bounded_levels(graph: ModelGraph) -> list[range] | None:
    """Each discrete coordinate's values, if they are bounded whatever the other variables are."""
    ranges = get_discrete_ranges(graph)
    if not ranges or not all(is_fixed for _, is_fixed in ranges.values()):
        return None
    slots = [slot for slot in graph.slots if slot.discrete]
    return [ranges[slot.name].levels for slot in slots for _ in range(slot.size)]


def _find_range(graph: ModelGraph, slot: Slot, earlier: dict[str, DiscreteRange]) -> DiscreteRange:
    """Move the parents of ``slot``: discrete ones to the ends of their ranges in ``earlier``."""
    factors = graph.factors
    assert factors is not None
    unbounded = DiscreteRange(range(0), False)
    reads = factors.all[slot.name].reads - {slot.name}
    parents = [parent.name for parent in graph.slots if parent.name in reads]
    if not all(earlier[name].levels for name in parents if name in earlier):
        return unbounded
    start_levels = possible_values(factors, slot, factors.start)[0]
    if not start_levels:
        return unbounded
    levels = start_levels
    is_fixed = True
    rng = np.random.default_rng(0)
    for reach, end in itertools.product(_MOVES if parents else (), (0, -1)):
        values = dict(factors.start)
        for name in parents:
            if name in earlier:
                values[name] = np.full(values[name].shape, float(earlier[name].levels[end]))
            else:
                values[name] = values[name] + rng.uniform(-reach, reach, values[name].shape)
        if moved := possible_values(factors, slot, values)[0]:
            levels = range(min(levels.start, moved.start), max(levels.stop, moved.stop))
        is_fixed = is_fixed and bool(moved) and levels == start_levels
    return DiscreteRange(levels, is_fixed)
