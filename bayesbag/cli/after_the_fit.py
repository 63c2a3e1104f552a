"""The commands that take a saved result to another table."""

import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bayesbag as bb
from bayesbag.cli.delivery import print_json, write_table
from bayesbag.cli.options import Input, Json, Saved, check_outputs, option, with_shared_options

if TYPE_CHECKING:
    import pandas as pd


def _file(text: str) -> Any:
    return typer.Option(help=text, exists=True, dir_okay=False, rich_help_panel="The fitted model")


@dataclass(frozen=True)
class Fitted(Input):
    """The options of both commands, as Typer reads them."""

    model: Annotated[
        Path | None, _file("The Python file that was fitted. A selection needs none.")
    ] = None
    data: Annotated[Path | None, _file("The table that it was fitted to.")] = None
    var: Annotated[str | None, option("The fitted model", "Which variable of a PyMC model.")] = None
    labels: Annotated[str | None, option("Output", "A column that names the new rows.")] = None
    output: Annotated[Path | None, option("Output", "Write every row's figures here, as CSV.")] = (
        None
    )
    as_json: Json = False

    def _rows(self, path: Path, *codes: str | None) -> "pd.DataFrame":
        table = self.read(path, *codes)
        for note in table.notes:
            print(f"In {path}: {note}", file=sys.stderr)
        return table.data

    def opened(self, saved: Path, new: Path | None) -> tuple[Any, object, "pd.Index | None"]:
        """The result with its model, the new rows as that takes them, and their labels."""
        from bayesbag.common import validate
        from bayesbag.inputs.model_files import model_function

        inputs = [path for path in (saved, new, self.model, self.data) if path]
        check_outputs(inputs, [self.output])
        result, table = bb.load(saved), None if new is None else self._rows(new, self.labels)
        if not hasattr(result, "score"):
            raise ValueError(f"{saved} holds a bagged function, which has no model to predict by.")
        labels = None
        if table is not None and self.labels is not None:
            validate.one_of("labels column", self.labels, table.columns)
            labels = table.set_index(self.labels).index
        answered = table is None and result.scores
        if isinstance(result, bb.BaggedSelection) or (answered and self.model is None):
            return result, table, labels
        if self.model is None or self.data is None:
            raise ValueError(
                f"{saved} does not hold its model. Give the file and the table that were fitted: "
                "--model FILE --data TABLE."
            )
        with redirect_stdout(sys.stderr):
            result = _joined(result, self.model, self._rows(self.data))
            if table is None:
                return result, None, None
            return result, model_function(self.model, "new_data", optional=True)(table), labels


def _joined(result: Any, model: Path, data: "pd.DataFrame") -> Any:
    """With the incomplete rows left out or kept, whichever the fit did."""
    from bayesbag.inputs.model_files import model_function
    from bayesbag.inputs.tables import complete_rows, with_plain_flags

    build = model_function(model, "models" if isinstance(result, bb.BaggedComparison) else "model")
    if data.isna().any(axis=None):
        with suppress(ValueError):
            complete = with_plain_flags(data[complete_rows(data, "drop")]).reset_index(drop=True)
            return result.with_model(build(complete))
    return result.with_model(build(data.reset_index(drop=True)))


def _named(table: "pd.DataFrame", labels: "pd.Index | None") -> "pd.DataFrame":
    if labels is None:
        return table
    if table.index.nlevels == 1:
        return table.set_axis(labels)
    return table.rename(dict(zip(table.index.unique(0), labels, strict=True)), level=0)


def _deliver(shared: Fitted, text: str, facts: dict[str, Any]) -> None:
    if shared.as_json:
        print_json(facts)
    else:
        print(text)
    if shared.output is not None:
        write_table(facts["table"], shared.output)


@with_shared_options
def predict(
    shared: Fitted,
    saved: Saved,
    new: Annotated[Path, typer.Argument(help="A table of new rows.", exists=True, dir_okay=False)],
    ci_prob: Annotated[float, typer.Option(help="The probability of the intervals.")] = 0.89,
) -> None:
    """Predict new rows from a saved posterior or selection."""
    from bayesbag.results.prediction import prediction_printout

    result, rows, labels = shared.opened(saved, new)
    if isinstance(result, bb.BaggedComparison):
        raise ValueError(f"{saved} holds a comparison. Sample the model that is to predict.")
    if isinstance(result, bb.BaggedSelection):
        table, heading = result.predict(rows, ci_prob), f"Prediction. {result.heading}"
    else:
        prediction = result.predict(rows, var=shared.var)
        table, heading = prediction.summary(ci_prob), prediction.heading
    printout = prediction_printout(heading, table := _named(table, labels))
    facts = {"heading": heading, "verdict": printout.remarks, "table": table}
    _deliver(shared, printout.text().replace("in .summary()", "in the file of --output"), facts)


@with_shared_options
def score(
    shared: Fitted,
    saved: Saved,
    new: Annotated[
        Path | None,
        typer.Argument(
            help="A table of new rows, with their responses. Without it, each unit is left out.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
) -> None:
    """Say how well a saved result predicts, with and without bagging."""
    result, rows, labels = shared.opened(saved, new)
    found = result.score(rows, var=shared.var)
    facts = {"heading": found.heading, "verdict": found.verdict(), "summary": found.summary()}
    facts |= {"models": found.models, "table": _named(found.table, labels)}
    _deliver(shared, repr(found), facts)
