"""How a bagged figure settles as bags are added."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from bayesbag.common import validate
from bayesbag.plots import canvas
from bayesbag.plots.canvas import Backend, Canvas, Coords
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.result import Result
from bayesbag.results.selection import BaggedSelection

_FIRST_SHOWN = 10
"""The band of fewer bags is so wide that it would set the scale, and hide the rest."""
_MOST_POINTS = 300
"""Along the curve: about as many as a panel has dots across."""


def plot_convergence(
    result: Result,
    *,
    var_names: str | Sequence[str] | None = None,
    coords: Coords | None = None,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot the running average over bags, in a band of two Monte Carlo errors.

    It shows posterior means, model weights, inclusion probabilities or outputs. After b bags the
    error is the standard deviation between them over sqrt(b). If the band is still too wide at the
    right, ``extend`` the result.

    Args:
        result: A result of ``bb.sample``, ``bb.compare``, ``bb.select`` or ``bb.bag``.
        var_names: The variables, models, terms or outputs to show. By default, all.
        coords: For a posterior, the labels to keep along each dim.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with a panel for each quantity.

    Raises:
        TypeError: If ``result`` is not a result.
        ValueError: If a name is unknown, or the average is exact because ``bags="all"``.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt
        >>> model = bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9])
        >>> fit = bb.sample(model, bags=50, random_seed=1)
        >>> plot = bb.plot_convergence(fit, backend="matplotlib")
        >>> plt.gca().get_title(), plt.gca().get_xlabel()
        ('rate', 'bags')
        >>> plt.close()
    """
    canvas.require(result, "plot_convergence", Result)
    if result.run.bags.enumerated:
        raise ValueError(
            "With bags='all' the average is exact, so there is no convergence to plot."
        )
    table, what = _by_bag(result, var_names, coords)
    names = canvas.within_limit(list(table))
    board = Canvas(names, {"running average ± 2 mcse": canvas.BAGGED}, backend, (4.2, 2.4))
    shown = np.unique(
        np.linspace(min(_FIRST_SHOWN, len(table)), len(table), _MOST_POINTS).astype(int)
    )
    for name, target in zip(names, board.targets, strict=True):
        running = table[name].expanding()
        mean, sd = (values.to_numpy()[shown - 1] for values in (running.mean(), running.std()))
        error = sd / np.sqrt(shown)  # pandas 2's `running.sem()` counts one bag too few.
        board.draw.fill_between_y(
            shown, mean - 2 * error, mean + 2 * error, target, color=canvas.BAGGED, alpha=0.2
        )
        board.draw.line(shown, mean, target, color=canvas.BAGGED, width=1.5)
        board.name(target, name, "bags", what)
    return board.finished()


def _by_bag(
    result: Result, var_names: str | Sequence[str] | None, coords: Coords | None
) -> tuple[pd.DataFrame, str]:
    if isinstance(result, BaggedPosterior):
        rows = canvas.chosen_rows(result, var_names, coords)
        return pd.DataFrame({row: result.mixture(row).bag_moments[0] for row in rows}), "mean"
    if isinstance(result, BaggedComparison):
        table, what = pd.DataFrame(result.bag_weights.to_pandas()), "weight"
    elif isinstance(result, BaggedSelection):
        table, what = result.bag_inclusion(), "inclusion probability"
    else:
        assert isinstance(result, BaggedOutput)
        flat = result.outputs.reshape(len(result.outputs), -1)
        table, what = pd.DataFrame(flat, columns=result.summary().index), "output"
    table = table.rename(columns=str)
    names = list(table) if var_names is None else validate.as_list(var_names)
    for name in names:
        validate.one_of("name", str(name), table.columns)
    return table[list(map(str, names))], what
