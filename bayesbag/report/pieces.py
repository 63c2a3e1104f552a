"""The pieces of a page: sections of text, tables and figures."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from arviz_plots import PlotCollection

MOST_TABLE_ROWS = 200
"""What a reader will look through."""


class Figure(NamedTuple):
    source: str
    description: str
    inches: float


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    table: pd.DataFrame | None = None
    """Already as text."""
    figures: Sequence[Figure] = ()
    points: Sequence[str] = ()

    @property
    def wordy_columns(self) -> list[bool]:
        """Which columns hold words, and so may wrap."""
        columns = [] if self.table is None else [column for _, column in self.table.items()]
        return [
            column.str.contains(r"[^\W\de_]{3}").any() and column.str.len().max() > 12
            for column in columns
        ]


def cut(rows: int) -> list[str]:
    if rows <= MOST_TABLE_ROWS:
        return []
    return [f"The table shows the first {MOST_TABLE_ROWS} of {rows:,} rows."]


def figure(collection: PlotCollection, description: str) -> Figure:
    """As an image, not inline SVG, so that nothing in a label can become part of the page."""
    drawn, buffer = collection.viz["figure"].item(), io.BytesIO()
    drawn.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    plt.close(drawn)
    source = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Figure(source, description, drawn.get_figwidth())
