"""The layout that every printout shares: what was computed, a table, then what it means."""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

MOST_ROWS = 20
"""Of a printed table: with its verdict, one screen."""


class Printout(NamedTuple):
    heading: str
    table: pd.DataFrame
    """Already as text."""
    remarks: Sequence[str]
    source: str = "summary"
    """The method that gives the whole table."""
    lead: Sequence[str] = ()
    """What stands between the heading and the table."""

    @property
    def lines(self) -> list[str]:
        hidden = len(self.table) - MOST_ROWS
        if hidden <= 0:
            return list(self.remarks)
        return [f"({hidden:,} more rows are in .{self.source}().)", *self.remarks]

    def text(self) -> str:
        with pd.option_context("display.max_colwidth", 70):
            body = self.table.head(MOST_ROWS).to_string(index_names=False)
        parts = [[self.heading], self.lead, self.lines]
        heading, lead, remarks = ("\n".join(textwrap.fill(s, 100) for s in own) for own in parts)
        return "\n\n".join(filter(None, [heading, lead, body, remarks]))


class Printable:
    def _printout(self) -> Printout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._printout().text()

    def _repr_html_(self) -> str:
        heading, table, *_ = printout = self._printout()
        lead, remarks = (
            "".join(f"<p>{html.escape(line)}</p>" for line in lines)
            for lines in (printout.lead, printout.lines)
        )
        body = f"<p><b>{html.escape(heading)}</b></p>{lead}{table.head(MOST_ROWS).to_html()}"
        body += remarks
        # The classes stop a notebook from reading a name with $ signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def decimals(value: float, places: int) -> str:
    return "-" if pd.isna(value) else f"{value:.{places}f}"


def to_precision(value: float, spread: float) -> str:
    """As many digits as show two of ``spread``."""
    if not (math.isfinite(value) and math.isfinite(spread) and spread > 0):
        return "-" if math.isnan(value) else f"{value:.4g}"
    last = math.floor(math.log10(spread)) - 1
    if -7 < last < 6:
        return f"{value:z.{max(-last, 0)}f}"
    return f"{value:.{min(max(math.floor(math.log10(abs(value) or spread)) - last, 1), 15)}e}"


def with_error(value: float, error: float) -> str:
    """A figure and its error, to the error's first digit."""
    if not error > 1e-6 * abs(value):
        return f"{value:.3g}"
    places = max(-math.floor(math.log10(error)), 0)
    if places > 7:
        return f"{value:.1e} ± {error:.0e}"
    return f"{value:z.{places}f} ± {error:.{places}f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
