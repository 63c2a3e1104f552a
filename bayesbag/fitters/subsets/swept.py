"""One model's least squares, kept up to date as columns come and go (Goodnight 1979).

Only the rows of the swept Gram matrix that belong to the model are held. So a change costs the
model's columns times all the columns, and trying one out costs next to nothing.
"""

from typing import NamedTuple

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.subsets.arithmetic import HELPER, add_multiple
from bayesbag.fitters.subsets.quadratic import Quadratic, cost_of, eliminated, log_evidence, usable

OUT, DORMANT = -1, -2
"""In place of a column's row: it is not in the model, or it is but depends on others there."""

_MOST_DRIFT, _ROUNDING = 1e-11, 1e-16
"""Rounding builds up as columns come and go. Before it nears the pivot at which a column counts as
dependent, the rows are made afresh."""
_VECTOR = 16
"""Rows are padded to a multiple of this, for a vectorised loop is slow over what is left over."""

_TALLY = np.dtype([("rank", "i8"), ("dormant", "i8"), ("cost", "f8"), ("drift", "f8")], align=True)


class Swept(NamedTuple):
    rows: Array
    """For each swept column: minus the inverse under swept columns, and slopes under the rest."""
    column_of_row: Array
    row_of_column: Array
    diagonal: Array
    link: Array
    """The response's row: coefficients under swept columns, and last the residual squares."""
    tally: Array
    """One record."""
    trial: Array
    block: Array
    """Room for the columns of a change that is being tried, and for their part of the matrix."""

    @classmethod
    def room_for(cls, columns: int) -> "Swept":
        square, size = (columns + 1, columns + 1), columns + 1
        first, second, third = np.empty((3, size), np.int64)
        padded = -(-size // _VECTOR) * _VECTOR
        diagonal, link = np.zeros((2, padded))
        rows, tally = np.empty((size, padded)), np.zeros(1, _TALLY)
        return cls(rows, first, second, diagonal, link, tally, third, np.empty(square))


@numba.njit(**HELPER)
def _pivot_on(state: Swept, bag: Quadratic, column: int, row: Array, pivot: float) -> None:
    """Sweep a column in, or with its negative pivot out again. ``row`` is its row, held apart."""
    tally, inverse, response = state.tally[0], 1 / pivot, row[len(bag.least)]
    for other in range(tally.rank):
        factor = state.rows[other, column] * inverse
        add_multiple(state.rows[other], -factor, row)
        state.rows[other, column] = factor if pivot > 0 else -factor
    diagonal, link = state.diagonal, state.link
    for place in range(len(row)):
        share = row[place] * inverse
        diagonal[place] -= share * row[place]
        link[place] -= share * response
    diagonal[column], link[column] = -inverse, response * abs(inverse)
    tally.cost += cost_of(bag, column, pivot)


@numba.njit(**HELPER)
def put_in(state: Swept, bag: Quadratic, column: int) -> None:
    tally, pivot = state.tally[0], usable(bag, column, state.diagonal[column])
    if pivot == 0:
        state.row_of_column[column] = DORMANT
        tally.dormant += 1
        return
    row, products = state.rows[tally.rank], bag.gram[column]
    for place in range(len(row)):
        row[place] = products[place] if place < len(products) else 0.0
    for other in range(tally.rank):
        add_multiple(row, -products[state.column_of_row[other]], state.rows[other])
    # The pivot is now known in two ways.
    tally.drift = max(tally.drift, abs(row[column] - state.diagonal[column]) / products[column])
    for other in range(tally.rank):
        row[state.column_of_row[other]] = state.rows[other, column]
    _pivot_on(state, bag, column, row, pivot)
    for place in range(len(row)):
        row[place] *= 1 / pivot
    row[column] = -1 / pivot
    state.row_of_column[column], state.column_of_row[tally.rank] = tally.rank, column
    tally.rank += 1


@numba.njit(**HELPER)
def take_out(state: Swept, bag: Quadratic, column: int) -> None:
    tally, own = state.tally[0], state.row_of_column[column]
    if own == DORMANT:
        tally.dormant -= 1
    else:
        tally.rank -= 1
        row, freed = state.rows[tally.rank], state.rows[own]
        for place in range(len(row)):
            row[place], freed[place] = freed[place], row[place]
        moved = state.column_of_row[tally.rank]
        state.column_of_row[own], state.row_of_column[moved] = moved, own
        tally.drift += _ROUNDING * abs(row[column]) * bag.gram[column, column]
        _pivot_on(state, bag, column, row, row[column])
    state.row_of_column[column] = OUT


@numba.njit(**HELPER)
def rebuild(state: Swept, bag: Quadratic) -> None:
    """Sweep afresh every column that is not ``OUT``, in order."""
    tally, last = state.tally[0], len(bag.gram) - 1
    tally.rank, tally.dormant, tally.cost = 0, 0, 0.0
    for column in range(last + 1):
        state.diagonal[column], state.link[column] = (
            bag.gram[column, column],
            bag.gram[last, column],
        )
    for column in range(last):
        if state.row_of_column[column] != OUT:
            put_in(state, bag, column)
    tally.drift = 0.0


@numba.njit(**HELPER)
def settle(state: Swept, bag: Quadratic, after_leaving: bool) -> None:
    """Mend what a change leaves: rounding, and columns that depend on none any more."""
    tally = state.tally[0]
    if not tally.drift < _MOST_DRIFT:
        rebuild(state, bag)
    elif tally.dormant and after_leaving:
        for column in range(len(bag.least)):
            if state.row_of_column[column] == DORMANT:
                tally.dormant -= 1
                put_in(state, bag, column)


@numba.njit(forceinline=True, **HELPER)
def present(state: Swept, bag: Quadratic) -> float:
    """The model's log evidence."""
    tally = state.tally[0]
    return log_evidence(bag, tally.rank, state.link[len(bag.least)], tally.cost)


@numba.njit(forceinline=True, **HELPER)
def with_one_changed(state: Swept, bag: Quadratic, column: int) -> float:
    """The log evidence if a column came in; or went out of a model that has no dormant one."""
    tally, pivot, squares = state.tally[0], state.diagonal[column], state.link[len(bag.least)]
    if state.row_of_column[column] == OUT:
        pivot = usable(bag, column, pivot)
    if pivot == 0:
        return log_evidence(bag, tally.rank, squares, tally.cost)
    return log_evidence(
        bag,
        tally.rank + (1 if pivot > 0 else -1),
        squares - state.link[column] ** 2 / pivot,
        tally.cost + cost_of(bag, column, pivot),
    )


@numba.njit(**HELPER)
def with_changed(state: Swept, bag: Quadratic, terms: Array, starts: Array) -> float:
    """The log evidence if each of these terms came in or went out."""
    tally, columns, where, count = state.tally[0], state.trial, state.row_of_column, 0
    for term in terms:
        for column in range(starts[term], starts[term + 1]):
            if where[column] >= 0:
                columns[count] = column
                count += 1
    leaving = count
    for column in range(len(bag.least) if tally.dormant and leaving else 0):
        if where[column] == DORMANT:
            stays, freed = True, False
            for term in terms:
                stays &= not starts[term] <= column < starts[term + 1]
            for gone in columns[:leaving]:
                slope = state.rows[where[gone], column]
                freed |= slope**2 > -state.diagonal[gone] * bag.least[column]
            if stays and freed:
                columns[count] = column
                count += 1
    for term in terms:
        for column in range(starts[term], starts[term + 1]):
            if where[column] == OUT:
                columns[count] = column
                count += 1
    block = state.block
    for a in range(count):
        column = columns[a]
        block[a, a], block[a, count] = state.diagonal[column], state.link[column]
        for b in range(a + 1, count):
            block[a, b] = (
                state.rows[where[column], columns[b]]
                if a < leaving
                else bag.gram[column, columns[b]]
            )
        for row in range(tally.rank if leaving <= a < count - 1 else 0):
            product = bag.gram[column, state.column_of_row[row]]
            for b in range(a + 1, count):
                block[a, b] -= product * state.rows[row, columns[b]]
    block[count, count] = state.link[len(bag.least)]
    return eliminated(bag, columns[:count], leaving, block, tally.rank, tally.cost)
