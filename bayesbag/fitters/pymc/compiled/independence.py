"""Find the sets of discrete coordinates that are independent, given the continuous ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesbag.common.arrays import Array, chunks, differs
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity

_MOST_TERMS = 64
"""Settings of one set of discrete values. With more, updating one value at a time is quicker."""
FEW_SETS, _LEAST_SHARE = 4, 1 / 16
"""A continuous value that so few of the sets read has modes of its own, one for each of their
settings. Together such values have more modes than any search would find."""
_REACHES = (0.3, 1, 3)
"""Of the continuous coordinates from their start, where dependence is looked at."""
_TRIALS = 16
"""Of random settings, for each reach, at which the sets' terms must add up to the density."""
_CHUNK_VALUES = 2**22


class Sum(NamedTuple):
    """Discrete coordinates in sets that are independent, given the continuous ones."""

    settings: Array
    """Terms x discrete coordinates: each set runs through its own values, all at once."""
    of_coordinate: Array
    of_row: Array
    of_part: Array
    """The set that each reads: these are parts of the prior. Set 0 has all that read none."""
    real: Array
    """Terms x sets. A set with fewer settings than others repeats one, which does not count."""


def _terms_of(density: JaxDensity) -> Callable[[Array, Array], Array]:
    """From a position and settings of its discrete values, to the rows and the prior's parts."""
    prior = density.graph.prior_parts(density.noncentred)

    def terms(position: Array, settings: Array) -> Array:
        positions = np.tile(position, (len(settings), 1))
        positions[:, ~density.graph.continuous] = settings
        return np.hstack([density.pointwise(positions), prior(positions)[0]])

    return terms


def _tabulated(levels: list[range], of_coordinate: Array, of_row: Array, of_part: Array) -> Sum:
    sizes, strides = np.ones(of_coordinate.max() + 1, int), []
    for own, which in zip(levels, of_coordinate, strict=True):
        strides.append(sizes[which])
        sizes[which] = min(sizes[which] * len(own), _MOST_TERMS + 1)
    term = np.arange(sizes.max())[:, None]
    settings = term // strides % [len(own) for own in levels] + [own[0] for own in levels]
    return Sum(settings.astype(float), of_coordinate, of_row, of_part, term < sizes)


@np.errstate(invalid="ignore")
def independent_sets(density: JaxDensity, levels: list[range]) -> Sum | None:
    """Sets of coordinates that share no row and no part of the prior, if each set is small."""
    graph, rng = density.graph, np.random.default_rng(0)
    rows = len(graph.rows.labels)
    terms = _terms_of(density)
    low, widths = np.array([(own[0], len(own)) for own in levels]).T

    points = [graph.start + rng.uniform(-reach, reach, len(graph.start)) for reach in _REACHES]
    reads = []
    for point in points:
        before = terms(point, setting := low + rng.integers(widths)[None])
        other = low + (setting[0] - low + 1 + rng.integers((widths - 1).clip(1))) % widths
        blocks = []
        for part in chunks(len(levels), _CHUNK_VALUES // before.size):
            moved = np.arange(part.start, part.stop)[:, None] == np.arange(len(levels))
            blocks.append(
                sparse.csr_array(differs(terms(point, np.where(moved, other, setting)), before))
            )
            if np.diff(blocks[-1].tocsc().indptr).max() > math.log2(_MOST_TERMS):
                return None
        reads.append(sparse.vstack(blocks))
    links = sum(reads[1:], reads[0])
    sets = connected_components(sparse.block_array([[None, links], [links.T, None]]))[1]
    found, place = np.unique(sets[: len(levels)], return_inverse=True)
    of_term = np.where(np.isin(sets, found), 1 + np.searchsorted(found, sets), 0)[len(levels) :]
    how = _tabulated(levels, 1 + place, of_term[:rows], of_term[rows:])
    if len(how.settings) > _MOST_TERMS:
        return None
    for point in points:
        chosen = rng.integers(how.real.sum(0), size=(_TRIALS, how.real.shape[1]))
        mixed = terms(point, how.settings[chosen[:, 1 + place], np.arange(len(levels))])
        apart = terms(point, how.settings)[chosen[:, of_term], np.arange(len(of_term))]
        if differs(mixed, apart).any():
            return None
    return how


def are_shared(density: JaxDensity, how: Sum) -> bool:
    """Whether each continuous value is read by many of the sets, as in a mixture, or by none."""
    graph, terms, rng = density.graph, _terms_of(density), np.random.default_rng(0)
    point = graph.start + rng.uniform(-_REACHES[0], _REACHES[0], len(graph.start))
    before, of_term = terms(point, how.settings), np.append(how.of_row, how.of_part)
    least = max(FEW_SETS, _LEAST_SHARE * how.real.shape[1])
    for coordinate in np.flatnonzero(graph.continuous):
        moved = point + _REACHES[0] * (np.arange(len(point)) == coordinate)
        read = differs(terms(moved, how.settings), before).any(0)
        if 0 < len(np.unique(of_term[read & (of_term > 0)])) <= least:
            return False
    return True
