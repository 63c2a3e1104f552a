"""What a report says about each kind of result."""

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd

from bayesbag.plots.convergence import plot_convergence
from bayesbag.plots.curves import plot_posterior
from bayesbag.plots.distances import plot_influence, plot_stability
from bayesbag.plots.dots import plot_forest, plot_inclusion, plot_stable_set, plot_weights
from bayesbag.report.pieces import MOST_TABLE_ROWS, Section, cut, figure
from bayesbag.results import model_weights, posterior_words
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.printing import to_precision, with_error
from bayesbag.results.result import Result
from bayesbag.results.selection import BaggedSelection
from bayesbag.results.stability import Stability, stability_table
from bayesbag.results.summaries import interval_ends

_MOST_PANELS, _MOST_DOTS = 6, 30
"""What a reader will look through. Each panel also costs a measurement of stability."""
_PLOT: dict[str, Any] = {"backend": "matplotlib"}
_MCSE = "mcse is the Monte Carlo error, which more bags would reduce."


def _leading(shown: int, total: int, what: str) -> list[str]:
    return [f"The plot shows the first {shown} of {total:,} {what}."] if total > shown else []


def _stable_set(result: BaggedComparison | BaggedSelection) -> Iterator[Section]:
    try:
        found = result.stable_set()
    except ValueError:  # The verdict says why there is none.
        return
    text = (
        "The stable set has the top model, and each that is too close to it to be ruled out. Two "
        f"runs whose weights are nearer than eps = {found.eps:.3g} always share a model of it, and "
        f"dropping one {result.run.bags.units.noun} seldom moves the weights further."
    )
    yield Section(
        "Which models to report",
        [text, *found.findings()],
        figures=[figure(plot_stable_set(result, **_PLOT), "The stable set of models")],
    )


@singledispatch
def findings(result: Result) -> Iterator[Section]:
    raise TypeError(f"There is no report for {type(result).__name__}.")


@findings.register
def _(fit: BaggedPosterior) -> Iterator[Section]:
    rows = fit.leading_rows()
    summary = fit.summary(rows[:MOST_TABLE_ROWS])
    table = posterior_words.as_text(summary)
    table.insert(
        4,
        "mcse_mean",
        ["-" if pd.isna(error) else f"{error:.1g}" for error in summary["mcse_mean"]],
    )
    ends, spread = interval_ends(0.89), summary["standard_sd"]
    for place, (name, end) in enumerate(ends.items(), list(table).index("standard_sd") + 1):
        values = [
            fit.mixture(row, standard=True).quantile(np.array([end]))[0] for row in table.index
        ]
        table.insert(place, f"standard_{name}", list(map(to_precision, values, spread)))
    yield Section(
        "Estimates",
        [
            "The first columns are bagged. sampling_sd is how much the estimate would vary over "
            "new data sets. sd_ratio is the bagged over the standard sd. Mismatch "
            "is near 0 where the model fits, and near 1 where the standard posterior is "
            f"overconfident. {_MCSE}",
            *cut(len(rows)),
            *_leading(_MOST_DOTS, len(rows), "parameters"),
        ],
        table,
        [
            figure(
                plot_forest(
                    fit, var_names=rows[:_MOST_DOTS], ci_prob=0.89, standardize=True, **_PLOT
                ),
                "Intervals",
            )
        ],
    )
    yield Section(
        "Densities",
        [
            "TV is the total variation between the standard and the bagged posterior. The bars "
            "are 89% intervals.",
            *_leading(_MOST_PANELS, len(rows), "parameters"),
        ],
        figures=[
            figure(plot_posterior(fit, var_names=row, ci_prob=0.89, **_PLOT), f"Densities of {row}")
            for row in rows[:_MOST_PANELS]
        ],
    )


@findings.register
def _(comparison: BaggedComparison) -> Iterator[Section]:
    yield from _stable_set(comparison)
    table = model_weights.as_text(comparison.summary().sort_values("weight", ascending=False))
    text = [f"A bagged weight is a model's posterior probability, averaged over bags. {_MCSE}"]
    yield Section(
        "Model weights", text, table, [figure(plot_weights(comparison, **_PLOT), "Model weights")]
    )


@findings.register
def _(selection: BaggedSelection) -> Iterator[Section]:
    yield from _stable_set(selection)
    inclusion = selection.as_text()
    yield Section(
        "Which terms matter",
        [
            f"The probability that each term is in the model. A term is undecided where that is so "
            f"near one half that dropping one {selection.run.bags.units.noun} could carry it "
            f"across. {_MCSE}",
            *cut(len(inclusion)),
            *_leading(_MOST_DOTS, len(inclusion), "terms"),
        ],
        inclusion.head(MOST_TABLE_ROWS),
        [figure(plot_inclusion(selection, top=_MOST_DOTS, **_PLOT), "Inclusion probabilities")],
    )
    yield Section(
        "Leading models",
        [model_weights.SOURCE],
        model_weights.as_text(selection.summary()),
        [figure(plot_weights(selection, **_PLOT), "Weights of the leading models")],
    )
    coefficients = selection.coefficients()
    spread = coefficients[["sd", "standard_sd"]].min(axis=1)
    yield Section(
        "Coefficients",
        [
            "Averaged over models and bags. A model without a term counts its coefficient as 0.",
            *cut(len(coefficients)),
        ],
        coefficients.apply(lambda column: list(map(to_precision, column, spread))).head(
            MOST_TABLE_ROWS
        ),
    )


@findings.register
def _(output: BaggedOutput) -> Iterator[Section]:
    table = output.as_text()
    text = [f"value is the average over bags, and sd their spread. {_MCSE}", *cut(len(table))]
    yield Section("Output", text, table.head(MOST_TABLE_ROWS))


def stabilities_for(result: Result) -> tuple[dict[str, Stability], str | None]:
    """The stabilities to report, with the one to detail first; or why there are none."""
    try:
        if isinstance(result, BaggedPosterior):
            rows = [row for row in result.leading_rows() if not result.is_local(row)]
            measured = [row for row in rows if row in result.stabilities]
            found = result.stabilities_of(
                measured if measured and not result.run.fitter else rows[:_MOST_PANELS]
            )
            return dict(sorted(found.items(), key=lambda item: -item[1].standard_mean_square)), None
        if isinstance(result, BaggedSelection):
            terms = result.as_text().index[: MOST_TABLE_ROWS - 1]
            each = {f"inclusion of {term}": result.stability(term) for term in terms}
            return {"model weights": result.stability()} | each, None
        if isinstance(result, BaggedOutput) and result.stabilities:
            return {"output": [*result.stabilities.values()][-1]}, None
        assert isinstance(result, BaggedComparison | BaggedOutput)
        return {"result": result.stability()}, None
    except ValueError as error:
        return {}, str(error)


def stability_sections(stabilities: dict[str, Stability]) -> Iterator[Section]:
    first = next(iter(stabilities.values()))
    table = stability_table(stabilities, "quantity").head(MOST_TABLE_ROWS)
    shown = pd.DataFrame(
        {
            name: list(map(with_error, table[name], table.get(f"{name}_mcse", 0 * table[name])))
            for name in ("standard", "bagged", "certificate", "guarantee")
            if name in table
        },
        table.index,
    )
    for name in {"certificate", "guarantee"} & set(shown):
        shown.loc[[stabilities[row].is_vacuous(table[name][row]) for row in table.index], name] = (
            "vacuous"
        )
    if first.at_least:
        shown.iloc[0] = shown.iloc[0].where(table[shown.columns].iloc[0].notna(), "-")
        shown.loc[shown.index[0], "bagged"] = f"at least {shown['bagged'].iloc[0]}"
    yield Section(
        "Stability",
        [
            f"How far does the result move when one {first.noun} is dropped? Each figure is a root "
            f"mean square over {first.noun}s (estimator: {first.method}). Total variation is the "
            "largest change in the probability of any event.",
            *first.findings(),
        ],
        shown if len(shown) > 1 else None,
        [
            figure(
                plot_stability(first, columns=1, **_PLOT),
                f"Leave-one-out distances of {first.quantity}",
            )
        ],
    )
    top, rows = first.most_influential(10), first.influential_as_text(10)
    if first.winners is not None:
        rows["standard top model without it"] = [
            "(same)" if name == first.winners[0] else name for name in top["standard_winner"]
        ]
    yield Section(
        f"The most influential {first.noun}s",
        [f"How far dropping each one moves {first.quantity}."],
        rows,
        [figure(plot_influence(first, top=10, **_PLOT), f"The most influential {first.noun}s")],
    )
    if first.guarantee is None:
        yield Section("Guarantee", first.guarantee_lines())
    else:
        text = [f"For {first.quantity}.", *first.guarantee_lines()[:-1]]
        yield Section("Guarantee", text)
        text = [first.guarantee.details().removeprefix("Details: "), "It assumes:"]
        yield Section("Details of the guarantee", text, points=first.guarantee.assumptions)


def diagnostics(result: Result) -> Section:
    text, table, names = [], None, list(map(str, result.summary().index[:2]))
    if isinstance(result, BaggedPosterior):
        names = [row for row in result.leading_rows() if not result.is_local(row)][:2]
        text.append(f"How the bags were fitted: {result.methods}.")
        checks = result.diagnostics.drop(columns="method")
        if len(checks.columns):
            table = checks.agg(["min", "median", "max"]).T.map("{:.3g}".format).rename_axis("check")
    elif isinstance(result, BaggedComparison):
        errors = result.log_evidence_mcse
        text += [
            f"{name!r}: {result.posterior(name).methods}. The median "
            f"error of a bag's log evidence is {float(errors.sel(model=name).median()):.2g}."
            for name in result.models
        ]
    elif isinstance(result, BaggedSelection):
        names = list(result.inclusion().nlargest(2, "mcse").index)
        text.append(result.methods)
    if result.run.bags.enumerated:
        return Section(
            "Diagnostics", [*text, "Every possible bag was fitted, with its probability."], table
        )
    plots = [
        figure(plot_convergence(result, var_names=name, **_PLOT), f"Convergence of {name}")
        for name in names
    ]
    return Section(
        "Diagnostics", [*text, "The plots show averages settling as bags are added."], table, plots
    )
