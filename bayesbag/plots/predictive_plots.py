"""Plots of how well a result predicts."""

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from bayesbag.plots import canvas
from bayesbag.plots.canvas import Backend, Canvas
from bayesbag.results.model_result import ModelResult
from bayesbag.results.score import Score

_LABEL_HEIGHT, _LABEL_WIDTH = 0.07, 0.3
"""As shares of the panel. A label that near another is left out."""


def plot_score(
    source: Score | ModelResult, *, top: int = 5, backend: Backend | None = None
) -> PlotCollection:
    """Plot what bagging gains on each unit, against how well the standard posterior predicts it.

    Above the line bagging predicts better. It usually gains on the units that are hard to
    predict, at the left, and loses a little on the rest.

    Args:
        source: A ``Score``, or a result, whose units are then left out and scored.
        top: How many of the largest differences get a name, and two Monte Carlo errors to each
            side.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with the one panel ``"score"``. Of more than 2,000 units it shows the 1,000
        largest differences and a sample of the rest.

    Raises:
        TypeError: If ``source`` is neither a ``Score`` nor the result of a Bayesian model.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> fit = bb.sample(bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9]), random_seed=1)
        >>> plot = bb.plot_score(fit, top=1, backend="matplotlib")
        >>> [label.get_text().strip() for label in plt.gca().texts]
        ['4']
        >>> plt.close()
    """
    canvas.require(source, "plot_score", Score, ModelResult)
    score = source if isinstance(source, Score) else source.score()
    table = score.table.assign(gain=score.table["bagged"] - score.table["standard"])
    table = table[np.isfinite(table["gain"])].sort_values("gain", key=abs, ascending=False)
    half = canvas.MOST_POINTS // 2
    table = pd.concat([table.iloc[:half], table.iloc[half :: -(-len(table) // half) or 1]])
    x, gain = table["standard"].to_numpy(), table["gain"].to_numpy()
    series = {"bagging better": canvas.BAGGED, "standard better": canvas.STANDARD}
    board = Canvas(["score"], series, backend, (4.2, 3.2))
    [target], named = board.targets, list[int]()
    board.draw.hline(0, target, color=canvas.GUIDE, width=0.8)
    for side, colour in zip((gain > 0, gain <= 0), series.values(), strict=True):
        board.draw.scatter(x[side], gain[side], target, color=colour, size=14, alpha=0.7)
    for place, (label, row) in enumerate(table.head(top).iterrows()):
        reach = 2 * np.hypot(row["bagged_mcse"], row["standard_mcse"]) * np.array([-1, 1])
        board.draw.line(
            x[[place, place]], gain[place] + reach, target, color=canvas.GUIDE, width=0.8
        )
        if not any(
            abs(gain[place] - gain[other]) < _LABEL_HEIGHT * np.ptp(gain)
            and abs(x[place] - x[other]) < _LABEL_WIDTH * np.ptp(x)
            for other in named
        ):
            named.append(place)
            side = "left" if x[place] <= x.min() + np.ptp(x) / 2 else "right"
            text = f"  {board.text(label, 22, 1)}  "
            board.draw.text(x[place], gain[place], text, target, size=8, horizontal_align=side)
    which = f"{score.noun} left out" if score.left_out else "new row"
    board.name(target, f"Each {which}", "standard log predictive density", "bagged less standard")
    return board.finished()


def plot_replicates(histogram: pd.DataFrame, name: str, backend: Backend | None) -> PlotCollection:
    """The observed values' histogram, and the interval of each bar in replicated data."""
    board = Canvas(["check"], {**canvas.BOTH, "observed": canvas.GUIDE}, backend, (4.2, 3.0))
    [target], (low, high) = board.targets, histogram[["from", "to"]].to_numpy().T
    board.draw.hist(
        histogram["observed"].to_numpy(), low, high, target, color=canvas.GUIDE, alpha=0.35
    )
    for share, (kind, colour) in zip((0.35, 0.65), canvas.BOTH.items(), strict=True):
        ends = histogram[[f"{kind}_low", f"{kind}_high"]].to_numpy()
        for place, own in zip(low + share * (high - low), ends, strict=True):
            board.draw.line(np.full(2, place), own, target, color=colour, width=2)
    if not pd.api.types.is_numeric_dtype(histogram.index):
        labels = [board.text(level, max(48 // len(histogram), 4)) for level in histogram.index]
        board.draw.xticks((low + high) / 2, labels, target)
    board.name(target, "Observed and replicated data", name, "number of values")
    return board.finished()
