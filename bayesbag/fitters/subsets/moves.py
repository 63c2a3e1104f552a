"""The moves of a search, besides putting one term in or out."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.subsets.subsets_fits import LARGEST_GAP
from bayesbag.fitters.subsets.tree import ModelSpace

_ALIKE, _NEIGHBOURS = 0.7, 2
"""A term moves together with so many others whose columns are at least this correlated with its."""
_TERMS_A_SWAP = 8
"""A sweep tries a random swap for every so many terms. Under a cap on size, one for each."""
_CHEAP_WIDTH, _LEAST_CHANCE = 16, 1 / 64
"""Trying a term costs the square of its columns, so a wider one is not tried in every sweep."""
_MOST_JUMPS = 32


class Lists(NamedTuple):
    """Lists of terms, end to end."""

    ends: Array
    """List k is ``terms[ends[k] : ends[k + 1]]``."""
    terms: Array

    @classmethod
    def of(cls, lists: Iterable[Sequence[int] | Array]) -> "Lists":
        parts = [np.empty(0, np.int64), *(np.asarray(each, np.int64) for each in lists)]
        return cls(np.cumsum([len(part) for part in parts]), np.concatenate(parts))


class Moves(NamedTuple):
    starts: Array
    forced: int
    most_free: int
    size_priors: Array
    needed: Lists
    """For each term, the free terms without which it is not allowed."""
    needing: Lists
    """And those that are not allowed without it."""
    chance: Array
    """That a sweep tries each term."""
    together: Lists
    """Sets of terms that each come in or go out at once."""
    swaps: int

    def with_jumps(self, jumps: Array) -> "Moves":
        """With more sets (jumps x terms)."""
        more, (ends, terms) = Lists.of(map(np.flatnonzero, jumps)), self.together
        both = Lists(np.append(ends, ends[-1] + more.ends[1:]), np.append(terms, more.terms))
        return self._replace(together=both)


def moves_in(space: ModelSpace, size_priors: Array, x: Array) -> Moves:
    """``x`` has centred columns of one length, or of none."""
    needs = space.needs.copy()
    needs[:, : space.forced] = False
    starts, terms = space.starts[:-1], np.arange(len(needs))
    alike = np.maximum.reduceat(np.maximum.reduceat(abs(x.T @ x) / len(x), starts), starts, 1)
    alike[terms, terms], alike[: space.forced], alike[:, : space.forced] = 0, 0, 0
    nearest = np.argsort(-alike, 1, kind="stable")[:, :_NEIGHBOURS]
    sets: set[tuple[Any, ...]] = {
        (min(term, other), max(term, other))
        for term in terms
        for other in nearest[term]
        if alike[term, other] >= _ALIKE
    }
    # An interaction may be the only reason to have its parts.
    for term in np.flatnonzero(needs.any(1)):
        parts = np.flatnonzero(needs[term])
        sets |= {(*parts, term), *((part, term) for part in parts)}
    capped = space.most_free < space.free
    return Moves(
        space.starts,
        space.forced,
        space.most_free,
        size_priors,
        Lists.of(map(np.flatnonzero, needs)),
        Lists.of(map(np.flatnonzero, needs.T)),
        np.clip((_CHEAP_WIDTH / space.widths) ** 2, _LEAST_CHANCE, 1),
        Lists.of(sorted(sets)),
        space.free if capped else -(-space.free // _TERMS_A_SWAP),
    )


def more_jumps(jumps: Array, inclusion: Array) -> Array:
    """Add the sets of terms that would take one chain (chains x terms) to another's mode."""
    apart = (abs(inclusion[:, None] - inclusion) > LARGEST_GAP).reshape(-1, inclusion.shape[1])
    found = np.vstack([apart[apart.sum(1) > 1], jumps])
    first = np.unique(found, axis=0, return_index=True)[1]
    return found[np.sort(first)[:_MOST_JUMPS]]
