"""Bands along a curve."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.plots import canvas
from bayesbag.plots.canvas import Backend, Canvas
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.prediction import Prediction
from bayesbag.results.summaries import interval_ends


def plot_band(
    fit_or_prediction: BaggedPosterior | Prediction | pd.DataFrame,
    var: str | None = None,
    x: str | ArrayLike | None = None,
    *,
    ci_prob: float | None = None,
    backend: Backend | None = None,
) -> PlotCollection:
    """Plot the standard and the bagged band of a curve, over the data.

    A prediction's bands are of the mean response, and its dashed lines are the bagged interval
    of a new observation. Where a value is local, both bands are the standard one.

    Args:
        fit_or_prediction: A result of ``bb.sample``, or what ``predict`` returned.
        var: For a fit, a variable with a value for each point; by default, the mean response
            of the fitted rows.
        x: Where the points lie: a value for each, or the name of a column or ``pm.Data``. By
            default the one such column that varies, or else the points' labels.
        ci_prob: The probability of the equal-tailed bands; by default, ArviZ's setting. The
            table of a selection's ``predict`` has its own.
        backend: ``"matplotlib"``, ``"plotly"`` or ``"bokeh"``; by default, ArviZ's setting.

    Returns:
        The figure, with the one panel ``"band"``.

    Raises:
        TypeError: If the first argument is of no kind above.
        ValueError: If ``var`` or ``x`` is unknown, or is not one value for each point.

    Examples:
        >>> import bayesbag as bb, matplotlib.pyplot as plt, numpy as np
        >>> data = {"x": np.arange(30.0), "y": np.arange(30) * 2 + np.sin(range(30))}
        >>> model = bb.conjugate.LinearRegression.from_formula("y ~ x", data)
        >>> prediction = bb.sample(model, bags=50, random_seed=1).predict({"x": [0, 20, 40]})
        >>> plot = bb.plot_band(prediction, x="x", backend="matplotlib")
        >>> plt.gca().get_xlabel(), plt.gca().get_ylabel()
        ('x', 'y')
        >>> plt.close()
    """
    source, probability = fit_or_prediction, canvas.interval_probability(ci_prob)
    canvas.require(source, "plot_band", BaggedPosterior, Prediction, pd.DataFrame)
    if isinstance(source, BaggedPosterior) and var not in [v.name for v in source.variables]:
        source = source.predict(var=var)
    columns: Mapping[Any, Any] = {}
    fitted: Mapping[Any, Any] = {}
    observed, name = None, var or "mean response"
    if isinstance(source, BaggedPosterior):
        table = _of_variable(source, name, probability)
        columns = fitted = _columns_of(source)
        observed = next((own.values for own in source.data["observed_data"].values()), None)
    elif isinstance(source, Prediction):
        validate.one_of("variable", var or source.name, [source.name])
        table, name, columns = source.summary(probability), source.name, source.columns
        fitted, observed = source.fitted_data()
        columns = {each: own for each, own in columns.items() if each != name}
    else:
        table = source
    if table.index.nlevels > 1 or "standard_mean" not in table:
        raise ValueError(f"A band needs one predicted value for each point, which {name!r} lacks.")
    axis, places = _places(x, columns, table.index)
    order, (low, high) = np.argsort(places, kind="stable"), table.filter(regex=r"^\d.*%$")
    series, points = dict(canvas.BOTH), _data(axis, places, fitted, observed)
    if points is not None:
        series["data"] = canvas.GUIDE
    board = Canvas(["band"], series, backend, (4.6, 3.2))
    [target], table, places = board.targets, table.iloc[order], places[order]
    if points is not None:
        board.draw.scatter(*points, target, color=canvas.GUIDE, size=8, alpha=0.45)
    for prefix, colour in (("", canvas.BAGGED), ("standard_", canvas.STANDARD)):
        lower, mean, upper = (table[prefix + each].to_numpy() for each in (low, "mean", high))
        board.draw.fill_between_y(places, lower, upper, target, color=colour, alpha=0.3)
        board.draw.line(places, mean, target, color=colour, width=1.5)
    for end in table.filter(regex="^new_.*%$").to_numpy().T:
        board.draw.line(places, end, target, color=canvas.BAGGED, width=1, linestyle="C1")
    board.name(target, f"Bands from {low} to {high}", axis, name)
    return board.finished()


def _of_variable(fit: BaggedPosterior, var: str, probability: float) -> pd.DataFrame:
    [variable], ends = (v for v in fit.variables if v.name == var), interval_ends(probability)
    if sum(length > 1 for length in variable.shape) != 1:
        raise ValueError(f"A band needs a vector, and {var!r} has shape {variable.shape}.")
    names = [prefix + name for prefix in ("", "standard_") for name in ("mean", *ends)]

    def figures(row: str) -> Array:
        both = (fit.mixture(row, standard) for standard in (fit.is_local(row), True))
        return np.ravel([[own.mean, *own.quantile(np.array([*ends.values()]))] for own in both])

    labels = max(variable.coords.values(), key=len).to_flat_index()
    return pd.DataFrame(list(map(figures, fit.rows_of(var))), labels, names)


def _columns_of(fit: BaggedPosterior) -> dict[Any, Any]:
    columns = {name: own.values for name, own in fit.data.get("constant_data", {}).items()}
    columns |= {dim: own for variable in fit.variables for dim, own in variable.coords.items()}
    return {**(fit.run.fitter.rows.columns if fit.run.fitter else {}), **columns}


def _along(values: ArrayLike, points: int) -> Array | None:
    """As numbers or dates, if they are one of those for each point."""
    array = np.squeeze(values) if np.ndim(values) > 1 else np.asarray(values)
    return array if array.shape == (points,) and array.dtype.kind in "biufM" else None


def _places(
    x: str | ArrayLike | None, columns: Mapping[Any, Any], labels: pd.Index
) -> tuple[str, Array]:
    usable = {name: _along(own, len(labels)) for name, own in columns.items()}
    varying = {
        name: own for name, own in usable.items() if own is not None and (own != own[0]).any()
    }
    if isinstance(x, str):
        validate.one_of("column for x", x, varying)
        return x, varying[x]
    if x is None:
        if len(varying) == 1:
            return next(iter(varying.items()))
        places = _along(labels, len(labels))
        return str(labels.name or "point"), np.arange(len(labels)) if places is None else places
    if (places := _along(x, len(labels))) is None:
        raise ValueError(
            f"x needs a number or a date for each of the {len(labels):,} points; got shape "
            f"{np.shape(x)} and type {np.asarray(x).dtype}."
        )
    same = (name for name, own in varying.items() if np.array_equal(own, places))
    return str(next(same, None) or getattr(x, "name", None) or "x"), places


def _data(
    axis: str, places: Array, fitted: Mapping[Any, Any], observed: Array | None
) -> tuple[Array, Array] | None:
    """The fitted rows, if it is plain where they lie on this axis."""
    if observed is None or observed.ndim != 1:
        return None
    usable = {name: _along(own, len(observed)) for name, own in fitted.items()}
    found = usable.get(axis, places if len(places) == len(observed) else None)
    if found is None:
        near = []
        for own in usable.values():
            with suppress(TypeError):  # Dates beside numbers.
                if own is not None and not np.array_equal(own, observed):
                    near += (
                        [own] if places.min() <= np.sort(own)[len(own) // 2] <= places.max() else []
                    )
        found = near[0] if len(near) == 1 else None
    shown = slice(None, None, -(-len(observed) // canvas.MOST_POINTS))
    return None if found is None else (found[shown], observed[shown])
