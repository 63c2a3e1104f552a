"""What a report says about the model itself: what it is, and how well it predicts."""

from collections.abc import Iterator

import pandas as pd

from bayesbag.fitters.protocol import BagError
from bayesbag.plots.predictive_plots import plot_replicates, plot_score
from bayesbag.report.pieces import MOST_TABLE_ROWS, Section, cut, figure
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.model_result import ModelResult
from bayesbag.results.printing import to_precision

_EXPLANATIONS = {
    "share censored": "The replicates are censored as the data were. Under censoring on one side, "
    "the quantiles are Kaplan-Meier estimates.",
    "dispersion": "The dispersion is the variance over that of Poisson counts, or of trials, with "
    "one rate for all rows.",
}
"""For the predictive check, by the statistic that calls for each."""


def what_was_fitted(result: ModelResult) -> Section:
    described = result.described()
    if not described:
        return Section("What was fitted", ["The file does not say. Load it with its model."])
    table = pd.DataFrame({"is": described}).rename_axis("part").head(MOST_TABLE_ROWS)
    return Section("What was fitted", cut(len(described)), table)


def predictive_sections(result: ModelResult) -> Iterator[Section]:
    for title, section in (("Does it predict better?", _score), ("Predictive check", _check)):
        try:
            yield section(title, result)
        except (ValueError, BagError) as error:
            yield Section(title, [f"It was not computed. {error}"])


def _score(title: str, result: ModelResult) -> Section:
    score = result.score()
    text = (
        f"Each {score.noun} is predicted from the others, and the score is the sum of the log "
        "predictive densities: higher is better. se is its standard error over data sets, and "
        "mcse its Monte Carlo error."
    )
    table, lines = score.models_as_text(), score.verdict()
    if table is None:
        table = score.as_text()
    else:
        text += " The table has each model's own score, and how far it is behind the best."
        lines[0] = f"The plot is of the average over the models. {lines[0]}"
    plot = figure(plot_score(score, backend="matplotlib"), f"The score of each {score.noun}")
    return Section(title, [text, *lines], table, [plot])


def _check(title: str, result: ModelResult) -> Section:
    found, kinds = result.predictive_check(), ("bagged", "standard")
    name, spread = str(found.index.name), (found["bagged_high"] - found["bagged_low"]) / 2
    cells = found.apply(lambda column: list(map(to_precision, column, spread)))
    table = cells[["observed"]].assign(
        **{kind: cells[f"{kind}_low"] + " to " + cells[f"{kind}_high"] for kind in kinds}
    )
    missed = found.index[~found["observed"].between(found["bagged_low"], found["bagged_high"])]
    whose = "the model"
    if isinstance(result, BaggedComparison):
        whose += f" with the most weight, {result.summary()['weight'].idxmax()!r},"
    text = [
        f"From each of many draws, {whose} gave new values of {name} for the fitted rows. The "
        "table and the lines are 89% intervals over those data sets, and the bars are the data.",
        f"Outside its bagged interval: {', '.join(missed)}. One in nine is, by chance; one that is "
        "far outside shows what the model gets wrong, which bagging does not mend."
        if len(missed)
        else "Each observed figure is inside its bagged interval.",
    ]
    text += [line for statistic, line in _EXPLANATIONS.items() if statistic in found.index]
    plot = plot_replicates(result.replicates["histogram"], name, "matplotlib")
    return Section(title, text, table, [figure(plot, "Observed and replicated data")])
