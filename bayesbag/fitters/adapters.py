"""Find the fitter for whatever kind of model the user gave."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import pandas as pd
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel
from bayesbag.fitters.conjugate.family_fitters import fitter_class
from bayesbag.fitters.conjugate.priors import SelectionPrior
from bayesbag.fitters.protocol import PosteriorFitter
from bayesbag.inputs.responses import FamilyName

if TYPE_CHECKING:
    import bambi
    import pymc

    from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter

Model: TypeAlias = "pymc.Model | bambi.Model | ConjugateModel"
MethodName = Literal["auto", "laplace", "nuts", "pymc"]
SelectionMethod = Literal["auto", "enumerate", "search"]
UnitsName = Literal["rows", "trials"]
Table: TypeAlias = pd.DataFrame | dict[str, ArrayLike]


@dataclass(frozen=True)
class Settings:
    """How a model is to be read and fitted. A result keeps them, to fit more bags later."""

    var_names: Sequence[str] | None = None
    draws: int | None = None
    method: str = "auto"
    potentials: Mapping[str, str] | None = None
    rows: str | None = None
    evidence: bool = False
    units: str = "rows"


@dataclass(frozen=True)
class SelectionSettings:
    """Which subsets of which regression are weighed, and under what priors."""

    formula: str
    reserved: Sequence[str]
    """Columns, such as that of the groups, that the formula's ``.`` leaves out."""
    prior: SelectionPrior
    model_prior: str | float | None
    max_size: int | None
    always: Sequence[str]
    family: FamilyName | None = None
    method: str = "auto"


def selection_fitter(
    data: Table, missing: str, settings: SelectionSettings, verbatim: bool = False
) -> "tuple[SubsetsFitter, SelectionSettings]":
    """With the settings that leave nothing open. ``verbatim`` is as for ``Design``."""
    from bayesbag.fitters.subsets.choice import subsets_fitter
    from bayesbag.inputs.formulas import Design

    validate.one_of("method", settings.method, get_args(SelectionMethod))
    design = Design(
        settings.formula,
        data,
        missing,
        tuple(settings.reserved),
        family=settings.family,
        subsets=True,
        verbatim=verbatim,
    )
    fitter = subsets_fitter(
        design,
        settings.prior,
        settings.model_prior,
        settings.max_size,
        settings.always,
        settings.method,
    )
    model_prior = fitter.candidates.model_prior
    chosen = replace(settings, model_prior=model_prior, family=design.family, method=fitter.method)
    return fitter, chosen


def _is_a(model: object, package: str) -> bool:
    """Without importing the package: whoever made such a model already has."""
    return package in sys.modules and isinstance(model, sys.modules[package].Model)


def potential_names(model: Any) -> list[str]:
    return [potential.name for potential in model.potentials] if _is_a(model, "pymc") else []


def fitter_of(model: "Model | None", settings: Settings) -> PosteriorFitter:
    validate.one_of("method", settings.method, get_args(MethodName))
    if settings.draws is not None:
        validate.whole_number("draws", settings.draws)
    trials = settings.units == "trials"
    if isinstance(model, ConjugateModel):
        if settings.method != "auto":
            raise ValueError(
                f"A conjugate model is exact, so it takes no method; got {settings.method!r}."
            )
        return fitter_class(model)(
            model, settings.draws, settings.evidence, settings.var_names, trials
        )
    if model is None and "pymc" in sys.modules:
        model = sys.modules["pymc"].Model.get_context(error_if_none=False)
    if not (_is_a(model, "pymc") or _is_a(model, "bambi")):
        raise TypeError(
            "Expected a PyMC model, a Bambi model or one from bb.conjugate, or a call inside "
            f"`with pm.Model():`; got {type(model).__name__}."
        )
    from bayesbag.fitters.pymc.model.graph import ModelGraph
    from bayesbag.fitters.pymc.pymc_fitter import PymcFitter

    read: Callable[..., ModelGraph] = ModelGraph
    if _is_a(model, "bambi"):
        from bayesbag.fitters.pymc.model.bambi_models import bambi_graph as read
    graph = read(
        model, settings.var_names, settings.potentials, settings.rows, settings.evidence, trials
    )
    return PymcFitter(graph, settings.draws, settings.method, settings.evidence)
