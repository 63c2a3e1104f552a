"""What a command prints and writes."""

import json
import math
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from bayesbag.theory.guarantees import Guarantee

if TYPE_CHECKING:
    import pandas as pd

    from bayesbag.results.result import Result
    from bayesbag.results.stable_set import StableSet

_MOST_NAMED = 1000
"""Of a stable set's models, in JSON. It may have more than could be written."""


def guarantee_facts(guarantee: Guarantee) -> dict[str, object]:
    """A guarantee's figures, by their names in the JSON output."""
    names = ("n", "bags", "mean_square", "theorem", "hilbert", "banach", "vacuous", "assumptions")
    facts = {name: getattr(guarantee, name) for name in names} | {"scheme": str(guarantee.scheme)}
    basis = guarantee.basis
    return facts | ({} if basis is None else {"K": basis.size, "R": basis.R, "rho": basis.rho})


def print_json(facts: object) -> None:
    """Print strict JSON: tables as lists of rows, and null for a number that is not finite."""
    print(json.dumps(_plain(facts), indent=2, allow_nan=False, default=str))


def _plain(value: object) -> object:
    # Not isinstance: printing a guarantee should not wait for pandas to be imported.
    if hasattr(value, "columns"):
        table = cast("pd.DataFrame", value)
        named = table.set_axis(table.index.to_flat_index()).reset_index(
            names=table.index.name or "name"
        )
        return _plain(named.to_dict("records"))
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_table(table: "pd.DataFrame", path: Path) -> None:
    """As CSV. A label that a spreadsheet would run as a formula gets an apostrophe."""
    from bayesbag.common.atomic import write_atomically

    def as_text(label: object) -> object:
        return f"'{label}" if isinstance(label, str) and label.startswith((*"=+-@\t\r",)) else label

    names = [as_text(name or "row") for name in table.index.names]
    write_atomically(path, table.rename(index=as_text).to_csv(index_label=names).encode())
    print(f"Wrote {path}", file=sys.stderr)


def deliver(
    result: "Result",
    report: Path | None,
    save: Path | None,
    as_json: bool,
    eps: float | None,
    made_here: bool = True,
) -> None:
    """Print first and save next, so that a failure further on loses nothing."""
    if not as_json:
        print(result, flush=True)
    try:
        if save is not None:
            result.save(save)
        if eps is not None:
            chosen = _stable_set(result, eps)
            print("" if as_json else f"\n{chosen}\n", end="")
        if report is not None:
            from bayesbag.report.page import write_report

            write_report(
                result, report, shlex.join(["bayesbag", *sys.argv[1:]]) if made_here else None
            )
            if save is not None:
                result.save(save)  # Now with what the report measured.
    finally:
        if as_json:
            print_json(_facts(result, eps))
    for path in filter(None, (save, report)):
        print(f"Wrote {path}", file=sys.stderr)


def _stable_set(result: "Result", eps: float | None) -> "StableSet":
    if not hasattr(result, "stable_set"):
        raise ValueError("--eps is for weights on models, and this result is a posterior.")
    return result.stable_set(eps)


def _facts(result: "Result", eps: float | None) -> dict[str, object]:
    bags = result.run.bags
    facts: dict[str, object] = {
        "heading": result.heading,
        "verdict": result.verdict(),
        "bags": bags.size,
        "units": bags.units.total,
    }
    facts |= {"scheme": bags.scheme, "random_seed": bags.seed}
    facts |= {
        name: getattr(result, name)()
        for name in ("summary", "inclusion", "coefficients")
        if hasattr(result, name)
    }
    with suppress(ValueError):  # It has no weights, or the verdict says why it has no set.
        chosen = _stable_set(result, eps)
        names = ("size", "eps", "measured", "measured_mcse", "guarantee")
        leading = chosen.leading(min(chosen.size, _MOST_NAMED)).index
        facts["stable_set"] = {"models": list(leading)} | {n: getattr(chosen, n) for n in names}
    figures = (
        "quantity",
        "standard_mean_square",
        "standard_mcse",
        "bagged_mean_square",
        "bagged_mcse",
        "at_least",
        "certificate",
        "certificate_mcse",
    )
    facts["stability"] = [
        {name: getattr(stability, name) for name in figures}
        | {
            "guarantee": stability.guarantee and guarantee_facts(stability.guarantee),
            "most_influential": stability.most_influential(),
        }
        for stability in result.stabilities.values()
    ]
    return facts
