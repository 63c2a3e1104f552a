"""The commands, each a thin layer over one verb."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bayesbag as bb
from bayesbag.cli.after_the_fit import predict, score
from bayesbag.cli.delivery import deliver, guarantee_facts, print_json
from bayesbag.cli.options import (
    SCHEME_HELP,
    Data,
    Eps,
    Json,
    Report,
    Saved,
    Shared,
    check_outputs,
    number_or_word,
    scheme_from,
    with_shared_options,
)
from bayesbag.cli.row_options import row_options
from bayesbag.common import validate

if TYPE_CHECKING:
    from bayesbag.results.result import Result

app = typer.Typer(
    help="Bagged Bayesian inference: posteriors and model weights that one row cannot overturn.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

ModelFile = Annotated[Path, typer.Argument(help="A Python file.", exists=True, dir_okay=False)]
Potentials = Annotated[
    list[str] | None, typer.Option(help="NAME=prior or NAME=likelihood. Repeatable.")
]
Rows = Annotated[
    str | None, typer.Option(help="Whether observed variables have shared or separate rows.")
]
Units = Annotated[
    str | None, typer.Option(help="rows, or trials for each trial in a binomial row.")
]


@app.command()
@with_shared_options
def select(
    shared: Shared,
    data: Data,
    formula: Annotated[str, typer.Option(help='Such as "y ~ ." or "log(y) ~ a * b".')],
    family: Annotated[
        str | None,
        typer.Option(
            help="gaussian, bernoulli, binomial, poisson or negativebinomial. By default, one of "
            "the first three."
        ),
    ] = None,
    prior: Annotated[
        str, typer.Option(help="g, g:VALUE, zellner-siow or normal-inverse-gamma.")
    ] = "g",
    model_prior: Annotated[
        str | None, typer.Option(help="uniform, beta-binomial, or each term's probability.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, enumerate or search.")] = "auto",
    max_size: Annotated[int | None, typer.Option(help="The most terms in a model.")] = None,
    always: Annotated[
        list[str] | None, typer.Option(help="A term that every model has. Repeatable.")
    ] = None,
    eps: Eps = None,
) -> None:
    """Weigh the subsets of a regression's terms."""
    table, (name, _, g) = shared.table(data), prior.partition(":")
    priors: dict[str, Callable[..., Any]] = {
        "g": bb.conjugate.GPrior,
        "zellner-siow": bb.conjugate.ZellnerSiow,
        "normal-inverse-gamma": bb.conjugate.NormalInverseGamma,
    }
    validate.one_of("prior", name if name == "g" else prior, priors)
    if table.repeated:
        from bayesbag.inputs.expansion import columns_read

        table.refuse_repeated(columns_read(formula, [*table.data.columns, *table.repeated]))
    with shared.keywords() as keywords, table.explaining():
        keywords |= {"family": family, "method": method}
        result = bb.select(
            formula,
            table.data,
            prior=priors[name](*([number_or_word(g)] if g else [])),
            model_prior=model_prior and number_or_word(model_prior),
            max_size=max_size,
            always=always or (),
            missing=shared.missing,
            **keywords,
        )
    result = replace(result, notes=(*result.notes, *table.notes))
    deliver(result, shared.report, shared.save, shared.as_json, eps)


@app.command()
@with_shared_options
def sample(
    shared: Shared,
    model: ModelFile,
    data: Data,
    var_names: Annotated[
        list[str] | None, typer.Option(help="A variable to keep. Repeatable.")
    ] = None,
    draws: Annotated[int | None, typer.Option(help="Draws kept per bag.")] = None,
    method: Annotated[
        str, typer.Option(help="The first method to try: auto, laplace, nuts or pymc.")
    ] = "auto",
    potentials: Potentials = None,
    rows: Rows = None,
    units: Units = None,
) -> None:
    """Bag the posterior of the model that model(data) in a Python file returns."""
    _bag_file(
        bb.sample,
        "model",
        model,
        data,
        shared,
        potentials,
        var_names=var_names,
        draws=draws,
        method=method,
        rows=rows,
        units=units,
    )


@app.command()
@with_shared_options
def compare(
    shared: Shared,
    model: ModelFile,
    data: Data,
    model_prior: Annotated[
        list[str] | None, typer.Option(help="NAME=WEIGHT, for each model.")
    ] = None,
    potentials: Potentials = None,
    rows: Rows = None,
    units: Units = None,
    eps: Eps = None,
) -> None:
    """Weigh the models in the dict that models(data) in a Python file returns."""
    _bag_file(
        bb.compare,
        "models",
        model,
        data,
        shared,
        potentials,
        eps,
        model_prior=_pairs(model_prior),
        rows=rows,
        units=units,
    )


def _pairs(given: list[str] | None) -> dict[str, float | str] | None:
    if not given:
        return None
    pairs = {}
    for pair in given:
        if "=" not in pair:
            raise ValueError(f"Expected NAME=VALUE; got {pair!r}.")
        name, value = pair.rsplit("=", 1)
        pairs[name] = number_or_word(value)
    return pairs


def _bag_file(
    verb: Callable[..., "Result"],
    function: str,
    model: Path,
    data: Path,
    shared: Shared,
    potentials: list[str] | None,
    eps: float | None = None,
    **own: Any,
) -> None:
    from bayesbag.inputs.model_files import model_function
    from bayesbag.inputs.tables import complete_rows, dropped_note, with_plain_flags

    table = shared.table(data, model)
    frame, notes, roles = table.data, list(table.notes), _pairs(potentials)
    validate.one_of("value of missing", shared.missing, ["raise", "drop", "keep"])
    # Whatever the model file prints must stay out of the results.
    with shared.keywords() as keywords, table.explaining(), redirect_stdout(sys.stderr):
        if shared.missing != "keep":
            kept = complete_rows(frame, shared.missing)
            frame, notes = with_plain_flags(frame[kept]), notes + dropped_note(kept)
        build = model_function(model, function)
        models = build(frame.reset_index(drop=True))
        keywords |= row_options(keywords, frame, models, build, roles, own["rows"])
        result = verb(models, potentials=roles, **own, **keywords)
    result = replace(result, notes=(*result.notes, *notes))
    deliver(result, shared.report, shared.save, shared.as_json, eps)


@app.command()
def report(
    saved: Saved,
    report: Report = None,
    as_json: Json = False,
    eps: Eps = None,
) -> None:
    """Print a saved result, and write its report."""
    check_outputs([saved], [report])
    deliver(bb.load(saved), report, None, as_json, eps, made_here=False)


app.command()(predict)
app.command()(score)


@app.command()
def guarantee(
    n: Annotated[int, typer.Option(help="The number of rows, or of groups.")],
    models: Annotated[int | None, typer.Option(help="For weights on this many models.")] = None,
    lipschitz: Annotated[
        float | None, typer.Option(help="For densities on [0, 1] with at most this slope.")
    ] = None,
    scheme: Annotated[str, typer.Option(help=SCHEME_HELP)] = "bootstrap",
    bags: Annotated[int | None, typer.Option(help="How many; by default infinitely many.")] = None,
    eps: Annotated[
        float | None,
        typer.Option(help="Also bound the share of rows that move it further than this."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Bound the root mean square total variation that dropping a row causes, on any data."""
    if (models is None) == (lipschitz is None):
        raise ValueError("Give either --models or --lipschitz.")
    space = (
        bb.spaces.LipschitzDensities(lipschitz)
        if lipschitz is not None
        else bb.spaces.Simplex(validate.whole_number("--models", models, 2))
    )
    bound = bb.guarantee(space, n=n, scheme=scheme_from(scheme), bags=bags)
    tail = {} if eps is None else {"eps": eps, "delta": float(bound.delta(eps))}
    if as_json:
        print_json(guarantee_facts(bound) | tail)
        return
    print(bound)
    if tail:
        print(
            f"\nAt most a share {tail['delta']:.3g} of the units can move it by more than {eps:g}."
        )


def main() -> None:
    """Run a command. What the user can mend is said in a line or two, with no traceback."""
    try:
        status = app(standalone_mode=False)
    except Exception as error:
        usage = getattr(error, "format_message", None)
        if usage is None and not isinstance(
            error, ValueError | TypeError | OSError | MemoryError | bb.BagError
        ):
            raise
        if message := " ".join((usage() if usage else str(error)).split()):
            print(f"Error: {message}", file=sys.stderr)
        status = 2 if usage else 1
    sys.exit(status)
