"""The kernel of the search: Markov chains over the models of one bag's Gram matrix.

A sweep draws each term given the others, and then tries sets of terms and swaps.
"""

from typing import NamedTuple

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.subsets import swept
from bayesbag.fitters.subsets.arithmetic import HELPER, IMPOSSIBLE, KERNEL, exp
from bayesbag.fitters.subsets.mixture_of_g import shrinkage_moments
from bayesbag.fitters.subsets.moves import Moves
from bayesbag.fitters.subsets.quadratic import Quadratic, scale_at
from bayesbag.fitters.subsets.swept import DORMANT, OUT, Swept
from bayesbag.resampling.stream_kernels import scrambled, unit_interval
from bayesbag.resampling.streams import STRIDE

THOROUGH_SWEEPS = 2
"""The first of a chain, which try even the widest terms."""


class Chains(NamedTuple):
    """What is asked of the kernel, and room for its answers. The first axis runs over chains."""

    seeds: Array
    warmup: int
    thin: int
    """Sweeps for each draw."""
    ends: Array
    """Chains x terms: the model at which each starts, and afterwards that at which it ended."""
    inclusion: Array
    moments: Array
    """2 x columns: mean and mean square, with the user's intercept in place 0."""
    drawn: Array
    """Draws x terms."""
    modes: Array
    """For other responses than Gaussian: the coefficients of evenly spaced draws."""
    undone: Array
    """And how many of a stand-in's proposals the exact fit undid."""


class Walker(NamedTuple):
    """Where one chain is."""

    state: Swept
    chosen: Array
    order: Array
    """The free terms, with those that are chosen first."""
    place: Array
    """Each term's place in ``order``."""
    size: Array
    """One number: how many free terms are chosen."""
    stream: Array
    changing: Array
    before: Array

    @classmethod
    def room_for(cls, starts: Array) -> "Walker":
        order, place, changing = np.empty((3, len(starts)), np.int64)
        chosen, before = np.empty((2, len(starts) - 1), bool)
        size, stream = np.zeros(1, np.int64), np.zeros(1, np.uint64)
        return cls(Swept.room_for(starts[-1]), chosen, order, place, size, stream, changing, before)


@numba.njit(forceinline=True, **HELPER)
def uniform(stream: Array) -> float:
    stream[0] += STRIDE
    return unit_interval(scrambled(stream[0]))


@numba.njit(forceinline=True, **HELPER)
def sweep_length(moves: Moves) -> int:
    return len(moves.chance) - moves.forced + len(moves.together.ends) - 1 + moves.swaps


@numba.njit(**HELPER)
def start_at(walker: Walker, bag: Quadratic, moves: Moves, model: Array) -> None:
    """At this model; or at the smallest, if the bag has too few rows for it."""
    for free in (True, False):
        walker.size[0], outside = 0, len(model) - moves.forced
        for term in range(len(model)):
            walker.chosen[term] = term < moves.forced or (free and model[term])
            for column in range(moves.starts[term], moves.starts[term + 1]):
                walker.state.row_of_column[column] = DORMANT if walker.chosen[term] else OUT
            if term >= moves.forced:
                outside -= not walker.chosen[term]
                place = walker.size[0] if walker.chosen[term] else outside
                walker.order[place], walker.place[term] = term, place
                walker.size[0] += walker.chosen[term]
        swept.rebuild(walker.state, bag)
        if swept.present(walker.state, bag) > IMPOSSIBLE / 2:
            return


@numba.njit(**HELPER)
def change(walker: Walker, bag: Quadratic, moves: Moves, terms: Array) -> float:
    """Put each term in or out, and return the new log evidence."""
    for leaving in (True, False):
        for term in terms:
            if walker.chosen[term] == leaving:
                for column in range(moves.starts[term], moves.starts[term + 1]):
                    if leaving:
                        swept.take_out(walker.state, bag, column)
                    else:
                        swept.put_in(walker.state, bag, column)
        swept.settle(walker.state, bag, leaving)
    for term in terms:
        edge, place = walker.size[0] - walker.chosen[term], walker.place[term]
        other = walker.order[edge]
        walker.order[edge], walker.order[place] = term, other
        walker.place[other], walker.place[term] = place, edge
        walker.size[0] += -1 if walker.chosen[term] else 1
        walker.chosen[term] = not walker.chosen[term]
    return swept.present(walker.state, bag)


@numba.njit(**HELPER)
def is_allowed(chosen: Array, moves: Moves, terms: Array) -> bool:
    """Whether every term would still have its parts, if these changed."""
    allowed = True
    for term in terms:
        chosen[term] = not chosen[term]
    for term in terms:
        lists = moves.needed if chosen[term] else moves.needing
        for other in lists.terms[lists.ends[term] : lists.ends[term + 1]]:
            allowed &= chosen[other] == chosen[term]
    for term in terms:
        chosen[term] = not chosen[term]
    return allowed


@numba.njit(**HELPER)
def run_moves(
    walker: Walker,
    bag: Quadratic,
    moves: Moves,
    span: tuple[int, int, int],
    heed: float,
    thorough: bool,
    inclusion: Array,
) -> None:
    """Make the moves in this range, and add each term's conditional probability to ``inclusion``.

    The log evidence counts ``heed`` times. Each move alone is reversible.
    """
    state, chosen, starts, stream = walker.state, walker.chosen, moves.starts, walker.stream
    free, sets = len(chosen) - moves.forced, moves.together
    current, nested = swept.present(state, bag), len(moves.needed.terms) > 0
    for move in range(span[0], span[1], span[2]):
        size, terms, alone = walker.size[0], walker.changing[:1], move < free
        if alone:
            terms[0] = moves.forced + move
        elif move < free + len(sets.ends) - 1:
            terms = sets.terms[sets.ends[move - free] : sets.ends[move - free + 1]]
        elif 0 < size < free:
            terms = walker.changing[:2]
            terms[0] = walker.order[int(uniform(stream) * size)]
            terms[1] = walker.order[size + int(uniform(stream) * (free - size))]
        else:
            continue
        first, after, tried, chance = terms[0], size, 1.0, 0.0
        for term in terms:
            after, tried = after + (-1 if chosen[term] else 1), min(tried, moves.chance[term])
        if (
            after <= moves.most_free
            and (tried == 1 or thorough or uniform(stream) < tried)
            and (not nested or is_allowed(chosen, moves, terms))
        ):
            plain = not (chosen[first] and state.tally[0].dormant)
            if alone and plain and starts[first + 1] - starts[first] == 1:
                other = swept.with_one_changed(state, bag, starts[first])
            else:
                other = swept.with_changed(state, bag, terms, starts)
            if other > IMPOSSIBLE / 2:
                gain = heed * (other - current) + moves.size_priors[after] - moves.size_priors[size]
                odds = exp(min(gain, 100.0))
                chance = odds / (1 + odds)
        if alone and len(inclusion):
            inclusion[first] += 1 - chance if chosen[first] else chance
        if uniform(stream) < chance:
            current = change(walker, bag, moves, terms)


@numba.njit(**HELPER)
def _add_least_squares(state: Swept, bag: Quadratic, to_intercept: Array, moments: Array) -> None:
    """Add the model's posterior moments. Of dependent columns, the first takes the coefficient."""
    tally, disordered = state.tally[0], False
    for column in range(len(bag.least) if tally.dormant else 0):
        for row in range(tally.rank if state.row_of_column[column] == DORMANT else 0):
            other = state.column_of_row[row]
            needed = state.rows[row, column] ** 2 > -state.diagonal[other] * bag.least[column]
            disordered |= needed and other > column
    if disordered:
        swept.rebuild(state, bag)
    scale, mean = scale_at(bag, state.link[len(bag.least)]), bag.shrinkage
    square, kept, lost = mean * mean, mean * scale, (1 - mean) * scale
    if len(bag.cells):
        slopes = tally.rank - 1.0
        mean, square, kept, lost = shrinkage_moments(bag.cells, bag.size, slopes, bag.floor, scale)
    freedom, intercept, spread = max(bag.shape - 1, 1e-100), 0.0, 0.0
    for row in range(tally.rank):
        column = state.column_of_row[row]
        intercept += to_intercept[column] * state.link[column]
        for other in state.column_of_row[: tally.rank]:
            spread -= to_intercept[column] * state.rows[row, other] * to_intercept[other]
        if column:
            slope = state.link[column]
            moments[0, column] += mean * slope
            moments[1, column] += square * slope**2 - kept / freedom * state.diagonal[column]
    moments[0, 0] += mean * intercept
    moments[1, 0] += square * intercept**2 + (kept * spread + lost / bag.size) / freedom


@cached_kernel(**KERNEL)
def gaussian_chains(
    bag: Quadratic, moves: Moves, to_intercept: Array, walker: Walker, chains: Chains, parts: int
) -> None:
    """Adds to ``inclusion`` in each sweep, and to ``moments`` at each draw.

    A step of ``thin`` or ``warmup`` is one in so many ``parts`` of a sweep.
    """
    total = sweep_length(moves)
    for chain in range(len(chains.seeds)):
        walker.stream[0] = scrambled(chains.seeds[chain])
        start_at(walker, bag, moves, chains.ends[chain])
        for step in range(-chains.warmup, chains.drawn.shape[1] * chains.thin):
            inclusion = chains.inclusion[chain, : len(walker.chosen) * (step >= 0)]
            thorough, span = (
                step + chains.warmup < THOROUGH_SWEEPS * parts,
                (step % parts, total, parts),
            )
            run_moves(walker, bag, moves, span, 1.0, thorough, inclusion)
            if step >= 0 and (step + 1) % chains.thin == 0:
                _add_least_squares(walker.state, bag, to_intercept, chains.moments[chain])
                for term, chosen in enumerate(walker.chosen):
                    chains.drawn[chain, step // chains.thin, term] = chosen
        for term, chosen in enumerate(walker.chosen):
            chains.ends[chain, term] = chosen
