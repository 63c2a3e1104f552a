"""A bagged posterior in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.density.grid import Density
from bayesbag.fitters.pymc.plan import METHODS
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.units import Units
from bayesbag.results.overconfidence import Finding
from bayesbag.results.printing import counted, decimals, to_precision

_MOST_LOCAL = 3
"""Local values whose units are named."""


def methods(diagnostics: pd.DataFrame, standard_divergences: int) -> str:
    """How the bags were fitted. A few divergences pass the checks, but are never passed over."""
    used = diagnostics["method"].value_counts()
    if used.index[0] == "exact":
        return "exact"
    parts = [METHODS[str(name)].description for name in used.index]
    if len(used) > 1:
        parts = [f"{part} for {count:,}" for part, count in zip(parts, used, strict=True)]
    divergences = standard_divergences + int(np.sum(diagnostics.get("divergences", 0)))
    outcome = counted(divergences, "divergence") if divergences else "all checks passed"
    return f"{', '.join(parts)}; {outcome}"


def as_text(summary: pd.DataFrame) -> pd.DataFrame:
    spread = summary[["sd", "standard_sd"]].replace(0, np.nan).min(axis=1)
    located = [*summary.columns[:4], "standard_mean", "standard_sd", "sampling_sd"]
    table = pd.DataFrame(
        {name: list(map(to_precision, summary[name], spread)) for name in located}, summary.index
    )
    for name in ("sd_ratio", "mismatch"):
        table[name] = [decimals(value, 2) for value in summary[name].replace(np.inf, np.nan)]
    if "local" in summary:
        table.loc[summary["local"], "mean"] = "local"
    return table


def verdict(
    summary: pd.DataFrame, findings: pd.Series, bags: Bags, cautions: Sequence[str]
) -> list[str]:
    lines = [_judgement(summary, findings, bags.units, bool(cautions)), *cautions]
    judged = summary[(findings != Finding.LEFT_OUT).to_numpy() & (summary["sd"] > 0)]
    if pd.notna(error := (judged["mcse_mean"] / judged["sd"]).max()) and error > 0:
        lines.append(f"Monte Carlo error of the means is at most {error:.2g} sd.")
    if bags.scheme is not None:
        strata = bags.units.strata
        expected = (
            strata.sum() / bags.scheme.mean_size(strata) + 1 / bags.scheme.variance_factor(strata)
        ) ** 0.5
        lines.append(f"With these bags, a model that fits has an sd_ratio near {expected:.2f}.")
    return lines


def _judgement(summary: pd.DataFrame, findings: pd.Series, units: Units, in_doubt: bool) -> str:
    worst_first = np.argsort(
        -(summary["sampling_sd"] / summary["standard_sd"]).to_numpy(), kind="stable"
    )
    ranked = findings.iloc[worst_first]
    over, unsure, wide, clear = (
        ranked.index[ranked == finding]
        for finding in (Finding.OVERCONFIDENT, Finding.TOO_FEW, Finding.WIDE, Finding.CLEAR)
    )
    total = int((findings != Finding.LEFT_OUT).sum())
    too_few = f"There are too few {units.noun}s to tell"
    if len(over):
        line = (
            f"The standard posterior is overconfident for {len(over):,} of "
            f"{counted(total, 'parameter')} ({validate.listed(over, 4)})."
        )
        if in_doubt:
            return f"{line} The bagged intervals may be too narrow as well."
        line += " Use the bagged intervals, or a model with more spread."
        return f"{line} {too_few} for {validate.listed(unsure, 4)}." if len(unsure) else line
    if in_doubt:
        return f"These bags cannot clear the model, since its {units.noun}s may not be independent."
    if len(unsure):
        line = f"{too_few} whether the standard posterior is overconfident"
        if rest := total - len(unsure):
            others = counted(rest, "other parameter")
            return f"{line} for {validate.listed(unsure, 4)}. There is no sign of it in {others}."
        return f"{line}."
    if not total:
        return "No parameter could be bagged, so there is no verdict on the standard posterior."
    if not len(wide) + len(clear):
        return (
            "The mismatch index is undefined here, so there is no verdict on the standard "
            "posterior."
        )
    line = f"The standard posterior shows no clear overconfidence in {counted(total, 'parameter')}."
    if len(wide):
        line += (
            f" For {len(wide):,} it is wider than resampling {units.noun}s requires, as it is "
            "where the prior sets the width."
        )
    return line


def local_values(local: Mapping[str, pd.Index], units: Units) -> list[str]:
    """``local`` has the units that each local row rests on, where they can be named."""
    if not local:
        return []
    noun = units.noun
    named = [
        f"{name!r} on {noun}{'s' * (len(own) > 1)} {validate.listed(own, 6)}"
        for name, own in local.items()
        if len(own)
    ]
    examples = f" ({'; '.join(named[:_MOST_LOCAL])}{'; ...' * (len(named) > _MOST_LOCAL)})"
    line = (
        f"{counted(len(local), 'value')} marked local: each rests on too few {noun}s to be "
        f"bagged{examples if named else ''}. A bag without them shows only the prior. Use the "
        f"standard posterior for these values, and for predictions about those {noun}s."
    )
    if units.unit_of_row is None and any(len(own) > 1 for own in local.values()):
        line += (
            f" If those {noun}s are an arm or a factor's level, pass that factor as strata=, which "
            "keeps each level in every bag."
        )
    return [line]


def lipschitz_condition(density: Density, exact: bool) -> str:
    """What a guarantee for this density rests on."""
    if density.discrete:
        return (
            f"The guarantee is for the probabilities of the {len(density.grid):,} values that "
            "were drawn."
        )
    if density.lipschitz is None:
        return (
            "This density has no bounded slope, so the guarantee is for the probabilities of "
            f"{len(density.grid):,} grid cells that these data chose."
        )
    if exact:
        return (
            "The guarantee assumes that no bag's density is steeper, or reaches further, than "
            "those drawn from these data."
        )
    scale = "" if density.scale.name == "identity" else f", on the {density.scale.name} scale"
    return (
        "The guarantee is for the smoothed density, with the bandwidth and the range that these "
        f"data chose{scale}."
    )
