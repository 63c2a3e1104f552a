"""A grid of panels on any arviz-plots backend, and the choice of what to show in it."""

import html
import importlib
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Literal

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from bayesbag.common import validate
from bayesbag.results.labels import row_names
from bayesbag.results.posterior import BaggedPosterior

# From Okabe and Ito's palette, which people with colour blindness can tell apart.
BAGGED, STANDARD, GUIDE = "#0072b2", "#d55e00", "#666666"
PALETTE = (BAGGED, STANDARD, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
SINGLE_BAG = "#a9cde3"
BOTH = {"standard": STANDARD, "bagged": BAGGED}
MOST_POINTS = 2000
"""In a scatter plot. More would hide each other, and swell a report."""

Backend = Literal["matplotlib", "plotly", "bokeh", "none"]
Coords = Mapping[str, object]
"""For each dim, the label to keep, or a list of them."""


class Canvas:
    """``draw`` is the backend's module, and ``targets`` are its panels."""

    def __init__(
        self,
        panels: Sequence[str],
        series: Mapping[str, str],
        backend: Backend | None,
        size: tuple[float, float] = (4.2, 2.8),
        columns: int = 3,
    ) -> None:
        """``series`` gives the colour of each entry in the legend."""
        self.backend = backend or rcParams["plot.backend"]
        self.draw: ModuleType = importlib.import_module(f"arviz_plots.backend.{self.backend}")
        columns = min(columns, len(panels))
        inches = (size[0] * columns, size[1] * -(-len(panels) // columns) + 0.35)
        if self.backend == "matplotlib":
            figure = {"figsize": inches, "layout": "constrained"}
        else:
            dots = tuple(round(100 * side) for side in inches)
            figure = {"figsize": dots, "figsize_units": "dots"}
        # A panel is looked up by its name in a tree, where a slash would be a path.
        names = [name.replace("/", "\u2215") for name in panels]
        data = xr.Dataset(
            {name: ("series", np.zeros(len(series))) for name in names}, {"series": list(series)}
        )
        self.collection = PlotCollection.wrap(
            data,
            cols=["__variable__"],
            col_wrap=columns,
            backend=self.backend,
            figure_kwargs=figure,
            aes={"color": ["series"]},
            color=list(series.values()),
        )
        self.targets = [self.collection.get_target(name, {}) for name in names]
        self._series = series

    def text(self, label: object, width: int = 40, lines: int = 2) -> str:
        """A user's label, wrapped, and safe from the backend's markup."""
        wrapped = textwrap.wrap(str(label), width, max_lines=lines, placeholder=" …") or [""]
        if self.backend == "plotly":
            return "<br>".join(html.escape(line).replace("$", "&#36;") for line in wrapped)
        return "\n".join(wrapped).replace("$", r"\$" if self.backend == "matplotlib" else "$\u200b")

    def name(self, target: object, title: str = "", x: str = "", y: str = "") -> None:
        """Write a panel's title and the labels of its axes."""
        for label, write in (
            (title, self.draw.title),
            (x, self.draw.xlabel),
            (y, self.draw.ylabel),
        ):
            if label:
                write(self.text(label), target, size=11 if write is self.draw.title else 10)

    def finished(self) -> PlotCollection:
        """Add the legend, and hand the figure over."""
        if self.backend == "matplotlib":
            from matplotlib.lines import Line2D

            # ArviZ puts its legend beside the panels, where on a phone it takes half the width.
            handles = [
                Line2D([], [], color=colour, linewidth=2) for colour in self._series.values()
            ]
            labels = [self.text(name, 24) for name in self._series]
            self.targets[0].figure.legend(
                handles, labels, loc="outside upper center", ncols=3, frameon=False, fontsize=9
            )
            for target in self.targets:
                target.spines[["top", "right"]].set_visible(False)
                target.tick_params(labelsize=9)
        elif self.backend != "none":
            self.collection.add_legend("series")
        return self.collection


def require(result: object, plot: str, *kinds: type) -> None:
    """Refuse a result that this plot cannot show."""
    if not isinstance(result, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{plot} takes a {wanted}; got {type(result).__name__}.")


def chosen_rows(
    fit: BaggedPosterior, var_names: str | Sequence[str] | None, coords: Coords | None
) -> list[str]:
    """Summary rows by ArviZ's conventions, in which a name after ``~`` is left out."""
    names = validate.as_list(var_names)
    excluded = {row for name in names if name.startswith("~") for row in fit.rows_of(name[1:])}
    included = [name for name in names if not name.startswith("~")]
    for dim, labels in (coords or {}).items():
        validate.one_of(
            "dim", dim, dict.fromkeys(d for variable in fit.variables for d in variable.coords)
        )
        for variable in (variable for variable in fit.variables if dim in variable.coords):
            labels = labels if isinstance(labels, list | np.ndarray | range) else [labels]
            for label in labels:
                validate.one_of(f"{dim} label", label, variable.coords[dim])
            rows = np.reshape(row_names(variable), variable.shape)
            excluded |= set(
                rows.compress(
                    ~variable.coords[dim].isin(labels), list(variable.coords).index(dim)
                ).flat
            )
    return [
        row
        for row in (fit.rows_of(included) if included else fit.leading_rows())
        if row not in excluded
    ]


def within_limit(panels: Sequence[str], each: int = 1) -> Sequence[str]:
    """The first panels, with a warning if ArviZ's limit on subplots leaves some out."""
    most = (rcParams["plot.max_subplots"] or len(panels) * each) // each
    if len(panels) > most:
        warnings.warn(
            f"Showing the first {most} of {len(panels):,} quantities. Choose others with "
            "var_names or coords, or raise rcParams['plot.max_subplots'].",
            stacklevel=3,
        )
    return panels[:most]


def interval_probability(ci_prob: float | None) -> float:
    """The probability asked for, or else ArviZ's setting."""
    return rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
