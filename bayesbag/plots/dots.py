"""Plots with one row for each parameter, model or term: standard above, bagged below."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from bayesbag.common.arrays import Array
from bayesbag.plots import canvas
from bayesbag.plots.canvas import Backend, Canvas, Coords
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.selection import BaggedSelection
from bayesbag.results.summaries import interval_ends

_UNDECIDED = "#d0d0d0"


def dot_rows(
    labels: Sequence[object],
    standard: Array,
    bagged: Array,
    axis: str,
    backend: Backend | None,
    limits: tuple[float, float] | None = None,
) -> PlotCollection:
    """``standard`` and ``bagged`` are (3, rows): the point, and the two ends of its line."""
    board = _rows(labels, canvas.BOTH, axis, backend, limits)
    _both(board, standard, bagged)
    return board.finished()


def _both(board: Canvas, standard: Array, bagged: Array) -> None:
    _dots(board, standard, canvas.STANDARD, 0.15)
    _dots(board, bagged, canvas.BAGGED, -0.15)


def _dots(board: Canvas, values: Array, colour: str, shift: float) -> None:
    [target], (point, low, high), place = board.targets, values, shift - np.arange(len(values[0]))
    # One line with gaps, so that a hundred rows are one object.
    gaps = np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()
    board.draw.line(gaps, np.repeat(place, 3), target, color=colour, width=1.8)
    board.draw.scatter(point, place, target, color=colour, size=22)


def _rows(
    labels: Sequence[object],
    series: Mapping[str, str],
    axis: str,
    backend: Backend | None,
    limits: tuple[float, float] | None,
) -> Canvas:
    """A panel with a row for each label, the first at the top."""
    lines = min(max(-(-len(str(label)) // 24) for label in labels), 4)
    height = 0.8 + len(labels) * max(0.3, 0.16 * (lines + (lines == 4)) + 0.08)
    board = Canvas(["rows"], series, backend, size=(5.2, height))
    [target], place = board.targets, -np.arange(len(labels))
    board.draw.yticks(place, [board.text(label, 26, lines + 1) for label in labels], target)
    board.draw.ylim((place[-1] - 0.6, 0.6), target)
    if limits is not None:
        board.draw.xlim((limits[0] - 0.03 * limits[1], 1.03 * limits[1]), target)
    board.draw.grid(target, "x", "#e5e5e5")
    board.name(target, x=axis)
    return board


def with_errors(values: pd.Series, errors: pd.Series | float = 0) -> Array:
    """A point, with two Monte Carlo errors to each side."""
    return np.array([values, values - 2 * errors, values + 2 * errors])


def plot_forest(
    fit: BaggedPosterior,
    *,
    var_names: str | Sequence[str] | None = None,
    coords: Coords | None = None,
    ci_prob: float | None = None,
    standardize: bool = False,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot standard and bagged means and intervals, with a row for each scalar.

    In each row the standard posterior is above and the bagged one below. A local parameter shows
    its standard posterior only.

    Args:
        fit: A result of ``bb.sample``.
        var_names: Variables or summary rows; a name after ``~`` is left out. By default, all.
        coords: The labels to keep along each dim.
        ci_prob: The probability of the equal-tailed intervals; by default, ArviZ's setting.
        standardize: If true, each row is in standard sds from its standard mean, so that
            parameters of any units share the axis.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with one panel.

    Raises:
        TypeError: If ``fit`` is not a bagged posterior.
        ValueError: If a name, dim or label is unknown, or ``ci_prob`` is not between 0 and 1.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> model = bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9])
        >>> fit = bb.sample(model, bags=50, random_seed=1)
        >>> plot = bb.plot_forest(fit, ci_prob=0.9, backend="matplotlib")
        >>> plt.gca().get_xlabel()
        'mean and 90% interval'
        >>> plt.close()
    """
    canvas.require(fit, "plot_forest", BaggedPosterior)
    rows = canvas.chosen_rows(fit, var_names, coords)
    probability = canvas.interval_probability(ci_prob)
    ends, figures = np.array(list(interval_ends(probability).values())), []
    for row in rows:
        standard, bagged = fit.mixture(row, standard=True), fit.mixture(row)
        both = np.array([[mixture.mean, *mixture.quantile(ends)] for mixture in (standard, bagged)])
        if fit.is_local(row):
            both[1] = np.nan
        if standardize:
            both = (both - standard.mean) / (standard.variance**0.5 or 1)
        figures.append(both)
    axis = f"mean and {probability:.0%} interval"
    if standardize:
        axis += ", in standard sds from the standard mean"
    stacked = np.transpose(figures, (1, 2, 0))
    return dot_rows(rows, stacked[0], stacked[1], axis, backend)


def plot_weights(
    result: BaggedComparison | BaggedSelection, *, top: int = 10, backend: Backend | None = None
) -> PlotCollection:
    """Plot the standard and bagged weights of the leading models, with two Monte Carlo errors.

    Args:
        result: A result of ``bb.compare`` or ``bb.select``.
        top: How many models to show, by bagged weight. A selection also shows the standard winner.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with a row for each model and the heaviest on top.

    Raises:
        TypeError: If ``result`` is neither a comparison nor a selection.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> y = [0.3, -1.2, 0.8, 2.1, -0.4, 1.0]
        >>> models = {f"sd {s}": bb.conjugate.NormalMean(y, sigma=s, prior_sd=3) for s in (9, 1)}
        >>> plot = bb.plot_weights(bb.compare(models, bags=50, random_seed=1), backend="matplotlib")
        >>> [label.get_text() for label in plt.gca().get_yticklabels()]
        ['sd 1', 'sd 9']
        >>> plt.close()
    """
    canvas.require(result, "plot_weights", BaggedComparison, BaggedSelection)
    if isinstance(result, BaggedSelection):
        table = result.summary(top)
    else:
        table = result.summary().nlargest(top, "weight")
    standard = with_errors(table["standard_weight"], table.get("standard_mcse", 0))
    bagged = with_errors(table["weight"], table["mcse"])
    most = 1
    if isinstance(result, BaggedSelection):
        most = min(np.nanmax([standard, bagged]) * 1.05, 1)
    return dot_rows(list(table.index), standard, bagged, "model weight", backend, (0, most))


def plot_inclusion(
    selection: BaggedSelection, *, top: int | None = None, backend: Backend | None = None
) -> PlotCollection:
    """Plot each term's standard and bagged probability of being in the model.

    Each has two Monte Carlo errors to each side. A term is undecided where its bagged probability
    is in the grey band about one half.

    Args:
        selection: A result of ``bb.select``.
        top: How many terms to show, by bagged probability. By default, all.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with a row for each term and the likeliest on top.

    Raises:
        TypeError: If ``selection`` is not a selection.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt, numpy as np
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
        >>> data = {"a": a, "b": b, "y": b + noise}
        >>> selection = bb.select("y ~ .", data, bags=50, random_seed=1)
        >>> plot = bb.plot_inclusion(selection, backend="matplotlib")
        >>> [label.get_text() for label in plt.gca().get_yticklabels()]
        ['b', 'a']
        >>> plt.close()
    """
    canvas.require(selection, "plot_inclusion", BaggedSelection)
    table = selection.inclusion().assign(margin=selection.margins().clip(upper=0.5))
    table = table.sort_values("bagged", ascending=False, kind="stable").iloc[:top]
    series, margin = canvas.BOTH | {"undecided": _UNDECIDED}, table["margin"].to_numpy()
    board = _rows(list(table.index), series, "inclusion probability", backend, (0, 1))
    for place, half in enumerate(margin):
        ends, low, high = (
            0.5 + np.array([-half, half]),
            np.full(2, -place - 0.5),
            np.full(2, 0.5 - place),
        )
        board.draw.fill_between_y(ends, low, high, board.targets[0], color=_UNDECIDED, alpha=0.6)
    standard = with_errors(table["standard"], table.get("standard_mcse", 0))
    _both(board, standard, with_errors(table["bagged"], table["mcse"]))
    return board.finished()


def plot_stable_set(
    result: BaggedComparison | BaggedSelection | BaggedOutput,
    *,
    eps: float | None = None,
    top: int = 10,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot the leading models' bagged weights, and the line that the stable set lies beyond.

    Args:
        result: A result of ``bb.compare`` or ``bb.select``, or of ``bb.bag`` in a simplex.
        eps: As for ``stable_set``.
        top: How many models to show.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with a row for each model and two Monte Carlo errors to each side.

    Raises:
        TypeError: If ``result`` is of no kind above.
        ValueError: As for ``stable_set``.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> y = [0.3, -1.2, 0.8, 2.1, -0.4, 1.0]
        >>> models = {f"sd {s}": bb.conjugate.NormalMean(y, sigma=s, prior_sd=3) for s in (9, 1)}
        >>> plot = bb.plot_stable_set(bb.compare(models, random_seed=1), backend="matplotlib")
        >>> [label.get_text() for label in plt.gca().get_yticklabels()]
        ['sd 1', 'sd 9']
        >>> plt.close()
    """
    canvas.require(result, "plot_stable_set", BaggedComparison, BaggedSelection, BaggedOutput)
    found = result.stable_set(eps)
    table, least = found.leading(top), max(found.threshold, 0)
    values, inside = with_errors(table["weight"], table["mcse"]), table["in_set"].to_numpy()
    series = {"in the set": canvas.BAGGED, "not in it": canvas.GUIDE, "threshold": canvas.STANDARD}
    limits = 0, min(1.05 * float(values.max()), 1)
    board = _rows(list(table.index), series, "bagged weight", backend, limits)
    for shown, colour in ((inside, canvas.BAGGED), (~inside, canvas.GUIDE)):
        _dots(board, np.where(shown, values, np.nan), colour, 0)
    ends = np.array([0.6, 0.4 - len(table)])
    board.draw.line(np.full(2, least), ends, board.targets[0], color=canvas.STANDARD, width=1.2)
    return board.finished()
