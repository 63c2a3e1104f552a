"""Plots of leave-one-out distances."""

from collections.abc import Callable

import numpy as np
from arviz_plots import PlotCollection

from bayesbag.plots import canvas
from bayesbag.plots.canvas import Backend, Canvas
from bayesbag.plots.dots import dot_rows, with_errors
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.result import Result
from bayesbag.results.stability import Stability

_FEWEST_BINS, _MOST_BINS = 10, 40
"""In the histogram: enough to show a shape, and few enough to see each bar."""
_BOUND_REACH = 4
"""Root mean squares of the guarantee that the axis spans, by which it has fallen to 1/16."""
_LOWEST_QUANTILE = 0.1
"""Where the log axis starts. The smallest distances could be 0, and say little."""
_LEAST_SPAN, _MOST_SPAN = 10, 1000
"""The largest distance over the start of the log axis: one to three decades stay readable."""
_DENSE_TICKS_SPAN = 1000
"""A log axis that spans less has room for a tick at 3 as well as at 1."""


def _stability(source: Stability | Result, var: str | None, plot: str) -> Stability:
    canvas.require(source, plot, Stability, Result)
    if isinstance(source, Stability):
        return source
    if isinstance(source, BaggedPosterior) and var is None:
        var = source.leading_rows()[0]
    # Each kind of result has its own signature for this.
    measure: Callable[..., Stability] = source.stability  # type: ignore[union-attr]
    return measure() if var is None else measure(var)


def plot_stability(
    source: Stability | Result,
    var: str | None = None,
    *,
    columns: int = 2,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot the leave-one-out distances, with and without bagging, against the guarantee.

    One panel is their histogram. The other has, for each distance eps on a log axis, the share of
    units whose removal moves the result further than eps. The dashed line, where there is a
    guarantee, is its bound on the bagged share: ``min(1, mean_square / eps**2)``.

    Args:
        source: A ``Stability``, or a result, whose stability is then measured.
        var: For a posterior, a row of the summary; by default the first. For a selection, a term;
            by default the weights of all models. Other results take none.
        columns: 1 puts the two panels above each other.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with the panels ``"histogram"`` and ``"tail"``.

    Raises:
        TypeError: If ``source`` is neither a ``Stability`` nor a result.
        ValueError: If ``var`` is unknown, or some unit cannot be left out of a bag.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line", Figure 1.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> model = bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9])
        >>> fit = bb.sample(model, bags=50, random_seed=1)
        >>> plot = bb.plot_stability(fit, "rate", backend="matplotlib")
        >>> [axes.get_ylabel() for axes in plt.gcf().axes]
        ['number of rows', 'share']
        >>> plt.close()
    """
    stability = _stability(source, var, "plot_stability")
    table, guarantee = stability.table, stability.guarantee
    series = dict(canvas.BOTH)
    if guarantee is not None:
        series["guarantee (vacuous)" if guarantee.vacuous else "guarantee"] = canvas.GUIDE
    board = Canvas(["histogram", "tail"], series, backend, columns=columns)
    histogram, tail = board.targets
    largest = float(np.nanmax(table[["standard", "bagged"]].to_numpy())) or 1.0
    bins = int(np.clip(2 * len(table) ** 0.5, _FEWEST_BINS, _MOST_BINS))
    edges = np.linspace(0, largest, bins + 1)
    reach = largest * 1.5
    if guarantee is not None and not guarantee.vacuous:
        reach = max(reach, min(_BOUND_REACH * guarantee.mean_square**0.5, guarantee.space.diameter))
    lowest = max(
        np.nanmin(table[["standard", "bagged"]].quantile(_LOWEST_QUANTILE)), largest / _MOST_SPAN
    )
    eps = np.geomspace(min(lowest, largest / _LEAST_SPAN), reach, 300)
    for kind, colour in canvas.BOTH.items():
        heights = np.histogram(table[kind], edges, weights=stability.sizes)[0]
        board.draw.hist(heights, edges[:-1], edges[1:], histogram, color=colour, alpha=0.55)
        board.draw.line(
            np.log10(eps),
            stability.tail(eps, standard=kind == "standard"),
            tail,
            color=colour,
            width=2,
        )
    if guarantee is not None:
        board.draw.line(
            np.log10(eps), guarantee.delta(eps), tail, color=canvas.GUIDE, linestyle="C1"
        )
    # A log axis by hand, since the backends of ArviZ 0.23 have none.
    steps = (1, 3) if reach / eps[0] < _DENSE_TICKS_SPAN else (1,)
    ticks = [
        m * 10.0**e
        for e in range(int(np.log10(eps[0])) - 1, int(np.log10(reach)) + 1)
        for m in steps
    ]
    ticks = [tick for tick in ticks if eps[0] <= tick <= reach]
    board.draw.xticks(np.log10(ticks), [f"{tick:g}" for tick in ticks], tail)
    board.name(
        histogram,
        f"Dropping one {stability.noun}",
        stability.metric,
        f"number of {stability.noun}s",
    )
    board.name(
        tail,
        f"Share of {stability.noun}s that move it further",
        f"{stability.metric} (log scale)",
        "share",
    )
    return board.finished()


def plot_influence(
    source: Stability | Result,
    var: str | None = None,
    *,
    top: int = 12,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot how far dropping each of the most influential units moves the result.

    Units are ranked by the larger of their standard and bagged distances. Each point has two
    Monte Carlo errors to each side.

    Args:
        source: A ``Stability``, or a result, whose stability is then measured.
        var: For a posterior, a row of the summary; by default the first. For a selection, a term;
            by default the weights of all models. Other results take none.
        top: How many units to show.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with a row for each unit and the most influential on top.

    Raises:
        TypeError: If ``source`` is neither a ``Stability`` nor a result.
        ValueError: If ``var`` is unknown, or some unit cannot be left out of a bag.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> model = bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9])
        >>> fit = bb.sample(model, bags=50, random_seed=1)
        >>> plot = bb.plot_influence(fit, "rate", top=2, backend="matplotlib")
        >>> [label.get_text() for label in plt.gca().get_yticklabels()]
        ['row 4', 'row 7']
        >>> plt.close()
    """
    stability = _stability(source, var, "plot_influence")
    table = stability.most_influential(top)
    standard, bagged = (with_errors(table[kind], table[f"{kind}_mcse"]) for kind in canvas.BOTH)
    labels = stability.named(table.index)
    limits = (0, np.nanmax([standard, bagged]) or 1)
    return dot_rows(
        labels, standard, bagged, f"{stability.metric} when it is dropped", backend, limits
    )
