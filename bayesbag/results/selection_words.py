"""What a selection's printout says."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.fitters.subsets.subsets_fits import FOLDS, SearchedFits, SearchedStandard
from bayesbag.results.listed_models import ListedModels
from bayesbag.results.printing import counted
from bayesbag.running.run import Run

if TYPE_CHECKING:
    from bayesbag.fitters.subsets.candidates import Candidates
    from bayesbag.inputs.formulas import Design

_LIKELY, _SHAKEN = 0.75, 0.15
"""A term that the standard analysis finds this likely is named if bagging lowers it this much."""
_MOST = 0.5
"""Of the weight. So much at the edge of the allowed models means that the edge decides."""
_NEARLY_SATURATED = 0.75
"""Columns of a model, over the rows of a bag."""
_FAMILIES = {
    "gaussian": "Gaussian",
    "bernoulli": "Bernoulli",
    "binomial": "binomial",
    "poisson": "Poisson",
    "negativebinomial": "negative binomial",
}


def response(design: "Design") -> str:
    success = "" if design.success is None else f" = {design.success}"
    return f"{design.response}{success} ({_FAMILIES[design.family]})"


def notes(design: "Design", model_prior: object, asked: object) -> list[str]:
    """On what was chosen for the user."""
    found = []
    if design.looks_like_counts:
        found.append(
            f"{design.response!r} was fitted as Gaussian, though its values are whole numbers. If "
            "they are counts, pass family='poisson' or family='negativebinomial'."
        )
    if asked is None and model_prior != "uniform":
        found.append(
            "The rows are few for the columns, so the prior on models is beta-binomial. A uniform "
            "one would put its weight on models with about as many columns as a bag has rows."
        )
    return found


def methods(family: str, run: Run) -> str:
    evidence = "exact" if family == "gaussian" else "by Laplace's approximation"
    fits, standard = run.fits, run.standard
    if not (isinstance(fits, SearchedFits) and isinstance(standard, SearchedStandard)):
        return f"Every model is weighed in every bag. Its evidence is {evidence}."
    return (
        f"The models were searched, and their evidence is {evidence}. All the data got {FOLDS} "
        f"chains of {standard.sweeps[0]:,} sweeps. Each bag got two, of "
        f"{np.median(fits.sweeps):,.0f} sweeps as a rule and {fits.sweeps.max():,} at most, one "
        "from a draw for all the data and one from the smallest model. Averaged over bags, those "
        "two differ in inclusion by at most "
        f"{abs(fits.gap.mean(0)).max():.3f}."
    )


def edges(listed: ListedModels, candidates: "Candidates", rows: float) -> list[str]:
    """Warn where a limit on the size of models, and not the data, shapes the answer."""
    space, sizes = candidates.space, listed.sizes()
    weights = np.array([listed.weight, listed.standard_weight])
    bagged, standard = weights[:, sizes == space.most_free].sum(1)
    if space.most_free < space.free and max(bagged, standard) > _MOST:
        return [
            f"max_size is shaping this answer: the largest models that it allows hold {bagged:.0%} "
            f"of the bagged weight and {standard:.0%} of the standard, so real terms may be shut "
            "out. Leave max_size out: the search needs no cap."
        ]
    columns = space.starts[space.forced] + sizes * space.widths[space.forced :].mean()
    if (full := listed.weight[columns >= _NEARLY_SATURATED * rows].sum()) > _MOST:
        return [
            f"Models with nearly as many columns as a bag has rows hold {full:.0%} of the bagged "
            "weight, and they fit any response. Use model_prior='beta-binomial', or a small "
            "probability."
        ]
    return []


def decisions(inclusion: pd.DataFrame) -> str:
    ordered = inclusion.sort_values("bagged", ascending=False, kind="stable")["decision"]
    parts = [
        f"{kind.capitalize()}: {validate.listed(ordered.index[ordered == kind], most) or 'none'}."
        for kind, most in (("in", 20), ("undecided", 12), ("out", 6))
    ]
    return " ".join(parts)


def shaken(inclusion: pd.DataFrame) -> list[str]:
    standard = inclusion["standard"]
    terms = inclusion.index[(standard >= _LIKELY) & (standard - inclusion["bagged"] >= _SHAKEN)]
    if not len(terms):
        return []
    return [f"The standard analysis is surer of {validate.listed(terms)} than resampling supports."]


def search(fits: SearchedFits, inclusion: pd.DataFrame, unseen: float) -> str:
    check = "and the chains agree in every bag"
    if unsettled := int(fits.unsettled.sum()):
        check = f"but in {counted(unsettled, 'bag')} the chains never agreed"
    line = (
        f"The models were searched, {check}. Each mcse counts what the chains differ by; that "
        "of a standard inclusion is at most "
        f"{inclusion['standard_mcse'].max():.3f}."
    )
    if unseen > _MOST:
        line += " Most models were drawn in one bag alone, so which of them lead is largely chance."
    return line
