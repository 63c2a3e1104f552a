"""Choose how a regression's subsets are weighed."""

from collections.abc import Sequence

from bayesbag.fitters.conjugate.priors import GPrior, SelectionPrior, ZellnerSiow, checked
from bayesbag.fitters.subsets.candidates import terms_and_space
from bayesbag.fitters.subsets.enumeration import EnumerationFitter
from bayesbag.fitters.subsets.gaussian_candidates import GaussianCandidates
from bayesbag.fitters.subsets.glm_candidates import GlmCandidates
from bayesbag.fitters.subsets.screening import MOST_SCREENED, ScreeningFitter
from bayesbag.fitters.subsets.search import SearchFitter
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.fitters.subsets.tree import MOST_MODELS, ModelSpace
from bayesbag.inputs.formulas import Design

MOST_ENUMERATED_COLUMNS = 400
"""Past it, one bag's stack of Gram matrices no longer fits in memory that is quick to reach."""
_CHEAPER_WALK, _CHEAPER_MIXTURE, _CHEAPER_SCREENING = 2**18, 2**15, 2**12
"""Up to so many models, enumeration costs no more than about a search does."""
_LEAST_ROWS_A_COLUMN = 1.5
"""With fewer, the uniform prior's usual model, of half the terms, nearly saturates a subbag."""


def _default_model_prior(design: Design, space: ModelSpace) -> str:
    crowded = len(design.y) < _LEAST_ROWS_A_COLUMN * design.x.shape[1]
    return "beta-binomial" if crowded and not _at_most(space, MOST_MODELS) else "uniform"


def _at_most(space: ModelSpace, models: int) -> bool:
    return (space.count(models) or models + 1) <= models


def subsets_fitter(
    design: Design,
    prior: SelectionPrior,
    model_prior: str | float | None,
    max_size: int | None,
    always: Sequence[str],
    method: str,
) -> SubsetsFitter:
    gaussian, mixed = design.family == "gaussian", isinstance(prior, ZellnerSiow)
    if not mixed:
        checked(prior)
    if not (gaussian or isinstance(prior, GPrior)):
        raise ValueError(
            f"A {design.family} response takes bb.conjugate.GPrior(); {prior!r} is for Gaussian "
            "ones."
        )
    terms, space = terms_and_space(design, max_size, always)
    if model_prior is None:
        model_prior = _default_model_prior(design, space)
    kind = GaussianCandidates if gaussian else GlmCandidates
    candidates = kind(design, prior, model_prior, terms, space)
    most = MOST_MODELS if gaussian else MOST_SCREENED
    if method == "auto":
        most = (_CHEAPER_MIXTURE if mixed else _CHEAPER_WALK) if gaussian else _CHEAPER_SCREENING
    narrow = design.x.shape[1] <= MOST_ENUMERATED_COLUMNS
    if method != "search" and narrow and _at_most(space, most):
        if isinstance(candidates, GaussianCandidates):
            return EnumerationFitter(candidates)
        return ScreeningFitter(candidates)
    if method == "enumerate":
        raise ValueError(
            f"At most {most:,} models of {MOST_ENUMERATED_COLUMNS} columns are enumerated, and "
            f"{space.free:,} free terms of {design.x.shape[1]:,} columns pass that. Use "
            "method='search', with a number of bags."
        )
    return SearchFitter(candidates)
