"""The columns of each term: which factors lose a level, what the columns are called, and values."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array
from bayesbag.inputs.coded_factors import Basis, Levels, coded
from bayesbag.inputs.expansion import Factors
from bayesbag.inputs.expressions import Evaluator, Expression, basis_width
from bayesbag.inputs.responses import refuse_non_finite
from bayesbag.inputs.sizes import MOST_COLUMNS, Limits

_Block = tuple[tuple[Expression, bool], ...]
"""Factors whose columns are multiplied, each with whether it is reduced by one column."""
_FURTHEST_COUNT = 20 * MOST_COLUMNS
"""Blocks that are listed to give a refusal its exact count. More would take over a second."""


@dataclass(frozen=True)
class Term:
    """Columns that enter a model together."""

    name: str
    columns: list[int]
    factors: frozenset[str]
    """Empty for the intercept."""


class Coding:
    """How terms become columns, as learnt from a table, and ``x``, that table's columns."""

    def __init__(
        self, terms: Sequence[Factors], table: pd.DataFrame, labels: pd.Index, limits: Limits
    ) -> None:
        self._evaluator = Evaluator()
        factors = list(dict.fromkeys(factor for term in terms for factor in term))
        limits.check(sum(map(bool, terms)), "Leave terms out.", bound="at least ")
        # A basis is computed only once the columns that it asks for are known to fit.
        asked = {factor: width for factor in factors if (width := basis_width(factor.tree))}
        values = {f: self._evaluator.values(f, table) for f in factors if f not in asked}
        self._coded = {factor: coded(factor, values[factor], len(table)) for factor in values}
        if asked:
            self._coded |= {f: Basis(range(n)) for f, n in asked.items()}
            self._own_blocks(terms, limits)
        for factor in asked:
            values[factor] = self._evaluator.values(factor, table)
            self._coded[factor] = coded(factor, values[factor], len(table))
        own = self._own_blocks(terms, limits)
        self._blocks = [_merged(blocks) for blocks in own]
        self.names, self.terms = self._named(terms)
        self.x = self._matrix(values, labels)

    def columns_for(self, table: pd.DataFrame, labels: pd.Index) -> Array:
        return self._matrix({f: self._evaluator.values(f, table) for f in self._coded}, labels)

    def _own_blocks(self, terms: Sequence[Factors], limits: Limits) -> list[list[_Block]]:
        """Split each term's span into blocks, and keep those that no term it is given has.

        A term is given all earlier terms or, among subsets, only those that it contains.
        """
        own: list[list[_Block]] = []
        widths: dict[Factors, int] = {}
        # Terms share no block unless their numeric factors are the same.
        kin: dict[frozenset[Expression], list[tuple[set[Expression], list[Any]]]] = defaultdict(
            list
        )
        listed = 0
        for term in terms:
            spanning = {factor for factor in term if self._coded[factor].spans_intercept}
            if 2 ** len(spanning) > _FURTHEST_COUNT:
                self._check_size({term: self._width((f, False) for f in term) - 1}, limits, True)
            earlier = kin[frozenset(term) - spanning]
            given = set().union(
                *(blocks for others, blocks in earlier if others < spanning or not limits.subsets)
            )
            choices = [((f, True), None) if f in spanning else ((f, False),) for f in term]
            blocks = [tuple(filter(None, parts)) for parts in itertools.product(*choices)]
            own.append([block for block in blocks if frozenset(block) not in given])
            earlier.append((spanning, [frozenset(block) for block in own[-1]]))
            widths[term] = max(sum(map(self._width, own[-1])), 1) if term else 0
            if (listed := listed + len(own[-1])) > _FURTHEST_COUNT:
                self._check_size(widths, limits, True)
        self._check_size(widths, limits, False)
        return own

    def _width(self, block: Iterable[tuple[Expression, bool]]) -> int:
        return math.prod(self._coded[factor].width - reduced for factor, reduced in block)

    def _check_size(self, widths: dict[Factors, int], limits: Limits, partial: bool) -> None:
        widest = max(widths, key=widths.__getitem__, default=())
        levels = " and ".join(
            f"{factor.name!r} has {self._coded[factor].width:,} levels"
            for factor in widest
            if isinstance(self._coded[factor], Levels)
        )
        name, width = ":".join(factor.name for factor in widest), widths.get(widest, 0)
        remedy = "Leave terms out."
        if width > 1:
            change = f" ({levels}). Merge rare levels" if levels else ". Lower its degree or df"
            remedy = f"The widest term is {name!r}, with {width:,}{change}, or leave terms out."
        limits.check(sum(widths.values()), remedy, bound="at least " if partial else "")

    def _named(self, terms: Sequence[Factors]) -> tuple[list[str], list[Term]]:
        """A column of the table whose name means something else too is put in backticks."""
        composite = {":".join(f.name for f in term) for term in terms if not _is_column(term)}
        label = {
            factor: f"`{factor.name}`"
            if factor.is_column and factor.name in composite
            else factor.name
            for factor in self._coded
        }
        titles = [":".join(label[factor] for factor in term) or "1" for term in terms]
        own = [
            [name for block in blocks for name in self._block_names(block, label)]
            for blocks in self._blocks
        ]
        # A term with no column, as a factor of one level is, gets zeros after all other columns.
        order = sorted(range(len(terms)), key=lambda place: not own[place])
        own = [names or [title] for names, title in zip(own, titles, strict=True)]
        bare = [_is_column(t) and names == [t[0].name] for t, names in zip(terms, own, strict=True)]
        taken = {"Intercept"}.union(*itertools.compress(own, (not each for each in bare)))
        for names in itertools.compress(own, bare):
            if names[0] in taken:
                names[0] = f"`{names[0]}`"
        uses = Counter(name for names in own for name in names)
        everything: list[str] = []
        columns = {}
        for place in order:
            columns[place] = list(range(len(everything), len(everything) + len(own[place])))
            everything += [n if uses[n] == 1 else f"{n} in {titles[place]}" for n in own[place]]
        return everything, [
            Term(titles[place], columns[place], frozenset(label[factor] for factor in term))
            for place, term in enumerate(terms)
        ]

    def _block_names(self, block: _Block, label: dict[Expression, str]) -> list[str]:
        """The first factor's columns vary fastest, as in R."""
        each = [self._coded[factor].names(label[factor], reduced) for factor, reduced in block]
        return [":".join(parts[::-1]) or "Intercept" for parts in itertools.product(*each[::-1])]

    def _matrix(self, values: dict[Expression, Any], labels: pd.Index) -> Array:
        x, start = np.zeros((len(labels), len(self.names))), 0
        read = {factor: self._coded[factor].read(values[factor], labels) for factor in values}
        with np.errstate(all="ignore"):
            for block in itertools.chain.from_iterable(self._blocks):
                parts = [self._coded[f].columns(read[f], reduced) for f, reduced in block]
                product = _row_products(parts, len(labels))
                x[:, start : (start := start + product.shape[1])] = product
        for place in np.flatnonzero(~np.isfinite(x).all(0)):
            refuse_non_finite(f"The column {self.names[place]!r}", x[:, place], labels)
        return x


def _is_column(term: Factors) -> bool:
    return len(term) == 1 and term[0].is_column


def _merged(blocks: Sequence[_Block]) -> list[_Block]:
    """Join ``x`` and ``x:g`` with ``g`` reduced into ``x:g`` with every level, while any can be."""
    done: list[_Block] = []
    for block in sorted(blocks, key=len):
        parts = set(block)
        for other in done:
            if len(other) + 1 != len(block) or not parts.issuperset(other):
                continue
            if (part := parts.difference(other).pop())[1]:
                joined = tuple((each[0], False) if each == part else each for each in block)
                done = _merged([*(each for each in done if each != other), joined])
                break
        else:
            done.append(block)
    return done


def _row_products(parts: Sequence[Array], rows: int) -> Array:
    """Single columns are multiplied first, as formulaic does, so that they round alike."""
    single = [part for part in parts if part.shape[1] == 1]
    product = np.ones((rows, 1))
    for part in (part for part in parts if part.shape[1] != 1):
        width = part.shape[1] * product.shape[1]
        product = (part[:, :, None] * product[:, None, :]).reshape(rows, width)
    return product * reduce(np.multiply, single) if single else product
