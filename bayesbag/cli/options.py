"""The options that the commands share."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesbag.common import validate
from bayesbag.resampling import schemes
from bayesbag.resampling.blocks import Blocks

if TYPE_CHECKING:
    from bayesbag.inputs.layout import Table

_SCHEMES: dict[str, Callable[..., schemes.Scheme]] = {
    "bootstrap": schemes.Bootstrap,
    "subbag": schemes.Subbag,
    "poisson": schemes.PoissonBootstrap,
    "bernoulli": schemes.BernoulliSubbag,
}
SCHEME_HELP = (
    "bootstrap, subbag, poisson or bernoulli; add a size as in subbag:0.3 (a share) or "
    "bootstrap:50 (units)."
)


def option(panel: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=text, rich_help_panel=panel)


Data = Annotated[
    Path,
    typer.Argument(
        help="A table: text, Excel, Parquet, Feather, Stata, SPSS or R's .rds.",
        exists=True,
        dir_okay=False,
    ),
]
Saved = Annotated[
    Path, typer.Argument(help="A result saved as netCDF.", exists=True, dir_okay=False)
]
Report = Annotated[Path | None, option("Output", "Write an HTML report, with stability, here.")]
Json = Annotated[bool, option("Output", "Print JSON instead of text.", "--json")]
Eps = Annotated[
    float | None,
    typer.Option(
        help="Also print the stable set of models for this distance between weights.",
        rich_help_panel="Output",
        callback=lambda eps: eps if eps is None else validate.number("--eps", eps, above=0),
    ),
]


def number_or_word(text: str) -> Any:
    """An int, a float or the text itself. Whatever takes it checks it, so it has no one type."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def scheme_from(text: str) -> schemes.Scheme | str:
    """Read ``name`` or ``name:size``. A bare bootstrap or subbag gets the verb's own size."""
    name, _, size = text.partition(":")
    validate.one_of("scheme", name, _SCHEMES)
    if size:
        return _SCHEMES[name](number_or_word(size))
    return name if name in ("bootstrap", "subbag") else _SCHEMES[name]()


def check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would overwrite another file."""
    taken = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        if validate.output_path(path).resolve() in taken:
            raise ValueError(
                f"{path} is given twice, and would be overwritten. Choose another name."
            )
        taken.append(path.resolve())


@dataclass(frozen=True)
class Input:
    """How a table is read."""

    encoding: Annotated[str, option("Input", "The text file's encoding, such as cp1252.")] = "utf-8"
    decimal: Annotated[str | None, option("Input", "Its decimal mark; by default a point.")] = None
    thousands: Annotated[str | None, option("Input", "Its mark between thousands, if any.")] = None
    keep_case: Annotated[
        bool, option("Input", "Levels such as Aa and aa are different ones.", "--keep-case")
    ] = False
    sheet: Annotated[
        str | None, option("Input", "The sheet of a workbook; by default the first visible one.")
    ] = None

    def read(self, path: Path, *codes: str | None) -> "Table":
        """``codes`` are the columns that options name."""
        from bayesbag.inputs.column_types import Spelling
        from bayesbag.inputs.files import read_table

        named = [name for name in codes if name is not None]
        spelling = Spelling(self.decimal, self.thousands, self.keep_case, named)
        table = read_table(path, self.encoding, self.sheet, spelling)
        table.refuse_repeated(named)
        return table


@dataclass(frozen=True)
class Shared(Input):
    """The options of every fitting command, as Typer reads them."""

    bags: Annotated[str, option("Bags", "How many, or 'all'.")] = "1000"
    scheme: Annotated[str | None, option("Bags", SCHEME_HELP)] = None
    groups: Annotated[str | None, option("Bags", "A column whose groups are resampled whole.")] = (
        None
    )
    blocks: Annotated[
        str | None, option("Bags", "Resample runs of so many rows whole, or 'auto' to choose.")
    ] = None
    strata: Annotated[str | None, option("Bags", "A column within whose values to resample.")] = (
        None
    )
    labels: Annotated[str | None, option("Bags", "A column that names the rows in results.")] = None
    random_seed: Annotated[int | None, option("Bags", "Makes the run repeatable.")] = None
    missing: Annotated[
        str,
        option(
            "Input", "With missing values: raise, drop their rows, or (for a model file) keep them."
        ),
    ] = "raise"
    report: Report = None
    save: Annotated[Path | None, option("Output", "Save the result, as netCDF, here.")] = None
    as_json: Json = False
    cores: Annotated[int | None, option("Running", "How many to use; by default all.")] = None
    progressbar: Annotated[bool, option("Running", "Show progress in a terminal.")] = True
    scheduler: Annotated[str | None, option("Running", "The address of a Dask scheduler.")] = None
    checkpoint: Annotated[
        Path | None, option("Running", "Keep finished bags here, and go on from them.")
    ] = None

    def table(self, data: Path, *other_inputs: Path) -> "Table":
        """Check the output paths, and read the data."""
        check_outputs([data, *other_inputs], [self.report, self.save, self.checkpoint])
        return self.read(data, self.groups, self.strata, self.labels)

    @contextmanager
    def keywords(self) -> Iterator[dict[str, Any]]:
        """The options as the verbs take them."""
        names = ("groups", "strata", "labels", "random_seed", "cores", "progressbar", "checkpoint")
        keywords = {name: getattr(self, name) for name in names}
        keywords |= {
            "bags": number_or_word(self.bags),
            "scheme": self.scheme and scheme_from(self.scheme),
        }
        if self.blocks is not None:
            if self.groups is not None:
                raise ValueError("--groups and --blocks both say what to resample. Give one.")
            keywords["groups"] = Blocks(
                None if self.blocks == "auto" else number_or_word(self.blocks)
            )
        with ExitStack() as stack:
            if self.scheduler is not None:
                try:
                    from distributed import Client
                except ImportError as error:
                    raise ValueError("--scheduler needs Dask: install the extra 'dask'.") from error
                keywords["executor"] = stack.enter_context(Client(self.scheduler, timeout=10))
            yield keywords


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's first parameter, ``shared``, in its place."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        command(shared=first.annotation(**{name: given.pop(name) for name in shared}), **given)

    wrapper.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *shared.values())}
    return wrapper
