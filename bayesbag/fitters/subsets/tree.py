"""The allowed models, as a tree in which each node adds one column to its parent."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel

MOST_MODELS = 2**24
"""The most that are enumerated: every bag visits each, and each keeps several floats."""


class Nodes(NamedTuple):
    """In the order of a depth-first walk. Node 0 is the root, whose column, 0, is all zeros."""

    column: Array
    depth: Array
    size: Array
    """The number of free terms in the model that the node completes, or -1."""


@dataclass(frozen=True)
class ModelSpace:
    """Subsets of terms that hold the first ``forced``, and each term's prerequisites."""

    widths: Array
    """Columns per term."""
    needs: Array
    """Term t is allowed only with the earlier terms s for which ``needs[t, s]``."""
    forced: int
    most_free: int

    @property
    def free(self) -> int:
        """The number of terms that a model may have or lack."""
        return len(self.widths) - self.forced

    @cached_property
    def starts(self) -> Array:
        """Each term's first column, and then the number of columns."""
        return np.append(0, np.cumsum(self.widths))

    @property
    def subsets(self) -> int:
        """The number of models if no term needed another, and so at least their number."""
        return self._choices(self.free)

    def _choices(self, terms: int) -> int:
        return sum(math.comb(terms, size) for size in range(self.most_free + 1))

    def count(self, limit: int = MOST_MODELS) -> int | None:
        """The number of models; None if it is past ``limit`` and could only be found one by one."""
        needy = self.needs[self.forced :, self.forced :].any(1)
        if not needy.any():
            return self.subsets
        if self._choices(int((~needy).sum())) > limit:
            return None
        models = self._grow(np.empty((3, 0), np.int16), limit)[1]
        return int(models) if models <= limit else None

    def _grow(self, nodes: Array, limit: int = MOST_MODELS) -> tuple[int, int]:
        return _grow(self.widths, self.needs, self.forced, self.most_free, nodes, limit)

    @cached_property
    def nodes(self) -> Nodes:
        """The whole tree."""
        nodes = np.empty((3, self._grow(np.empty((3, 0), np.int16))[0]), np.int16)
        self._grow(nodes)
        return Nodes(*nodes)

    @cached_property
    def sizes(self) -> Array:
        """The number of free terms in each model."""
        return self.nodes.size[self.nodes.size >= 0]

    def members(self, models: Array) -> Array:
        """Models x terms: which terms each of these models has."""
        term_of_column = np.repeat(np.arange(-1, len(self.widths)), np.append(1, self.widths))
        node = np.flatnonzero(self.nodes.size >= 0)[models]
        # The root marks a spare last column.
        held = np.zeros((len(node), len(self.widths) + 1), bool)
        while node.any():
            held[np.arange(len(node)), term_of_column[self.nodes.column[node]]] = True
            node = self._parents[node]
        return held[:, :-1]

    @cached_property
    def _parents(self) -> Array:
        parents, depth = np.zeros(len(self.nodes.depth), np.int32), self.nodes.depth
        for level in range(1, depth.max() + 1):
            above, here = np.flatnonzero(depth == level - 1), np.flatnonzero(depth == level)
            parents[here] = above[np.searchsorted(above, here) - 1]
        return parents


@cached_kernel()
def _grow(
    widths: Array, needs: Array, forced: int, most_free: int, nodes: Array, limit: int
) -> tuple[int, int]:
    """Count the nodes and the models, and write the nodes if there is room for them."""
    terms, writing = len(widths), nodes.shape[1] > 0
    chosen, path = np.zeros(terms, np.bool_), np.zeros(terms + 1, np.int64)
    length, depth, term, written, models = 0, 0, 0, 1, int(forced == 0)
    if writing:
        nodes[0, 0], nodes[1, 0], nodes[2, 0] = 0, 0, models - 1
    while models <= limit:
        if term == terms or length == forced + most_free:
            if length <= forced:
                break
            length -= 1
            term = path[length]
            chosen[term], depth = False, depth - widths[term]
        else:
            allowed, column = True, 1
            for earlier in range(term):
                allowed &= chosen[earlier] or not needs[term, earlier]
                column += widths[earlier]
            if allowed:
                chosen[term], path[length], length = True, term, length + 1
                for offset in range(widths[term]):
                    depth += 1
                    if writing:
                        nodes[0, written] = column + offset
                        nodes[1, written] = depth
                        nodes[2, written] = -1
                    written += 1
                if length >= forced:
                    models += 1
                    if writing:
                        nodes[2, written - 1] = length - forced
        term += 1
    return written, models
