"""The models that a selection weighs: their terms, their prior, and their columns on one scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaln

from bayesbag.common import validate
from bayesbag.common.arrays import Array, digest
from bayesbag.fitters.conjugate.priors import NormalInverseGamma, SelectionPrior
from bayesbag.fitters.subsets.quadratic import Quadratic
from bayesbag.fitters.subsets.subsets_fits import Coefficients
from bayesbag.fitters.subsets.tree import ModelSpace
from bayesbag.inputs.formulas import Design, Term
from bayesbag.resampling.batch import STANDARD, Batch


class OneBag(NamedTuple):
    """A bag, as the kernels take it."""

    number: int
    quadratic: Quadratic
    constant: float
    """What the kernels leave out of every log evidence."""
    level: float = 0.0
    """What was taken off the response, and so off the intercept."""
    glm: Any = None
    """The ``GlmBag``, if ``quadratic`` only stands in for the likelihood."""


class Candidates(ABC):
    """``beta = offset + basis @ coefficients``, with columns centred and of unit size.

    Terms are in the order of the fits: forced ones first, and interactions after their parts.
    """

    exact_deletions: bool
    """Whether ``without`` is exact."""

    def __init__(
        self,
        design: Design,
        prior: SelectionPrior,
        model_prior: str | float,
        terms: list[Term],
        space: ModelSpace,
    ) -> None:
        self.design, self.prior, self.terms, self.space = design, prior, terms, space
        self.intercept = not terms[0].factors
        if not (self.intercept or isinstance(prior, NormalInverseGamma)):
            raise ValueError(f"The g-prior needs an intercept, and {design.formula!r} has none.")
        self.model_prior, self.size_priors = model_prior, _size_priors(model_prior, space.free)
        self.order = np.concatenate([term.columns for term in terms])
        table = np.column_stack([design.x[:, self.order], design.y])
        if design.family == "gaussian":
            table[:, -1] -= design.offset
        centres = table.mean(0) * self.intercept
        centres[0] = 0
        centred = table - centres
        self.spreads = np.sqrt((centred**2).mean(0))
        constant = (np.ptp(table, axis=0) == 0) & (centres != 0) | (self.spreads == 0)
        if constant[-1] and design.family == "gaussian":
            raise ValueError(
                f"The response {design.response!r} is constant, so no term explains it."
            )
        centred[:, constant], self.spreads[constant], self.spreads[-1] = 0, 1, 1
        self.basis = np.diag(1 / self.spreads[:-1])
        self.basis[0] -= centres[:-1] / self.spreads[:-1]
        self.offset = np.zeros(len(self.basis))
        self.offset[0] = centres[-1] * (design.family == "gaussian")
        self.centres, self.table = centres, centred / self.spreads
        """Rows x columns, and last the response."""

    def fingerprint(self) -> str:
        space, design = self.space, self.design
        padded = np.column_stack([np.zeros(len(design.y)), self.table, np.ones(len(design.y))])
        weights = np.random.default_rng(0).random(len(design.y))
        probe = [*weights @ padded, *self.size_priors, *np.diag(self.basis)]
        if design.family != "gaussian":
            probe += [weights @ design.trials, weights @ design.offset]
        # Rounded, so that the last digits of another machine's arithmetic do not matter.
        numbers = [f"{value:.9g}" for value in probe]
        means = [f"{value:.9g}" for value in np.abs(np.column_stack([design.x, design.y])).mean(0)]
        settings = (self.prior, space.widths, space.needs, space.forced, space.most_free)
        family = [] if design.family == "gaussian" else [design.family]
        return digest(numbers, means, design.names, *settings, *family)

    def log_prior(self, members: Array) -> Array:
        """Of each model (models x terms), up to a constant."""
        return self.size_priors[members.sum(-1) - self.space.forced]

    def log_weights(self, bag: OneBag, members: Array) -> Array:
        """Prior times evidence, of each model."""
        return self.log_evidence(bag, members) + self.log_prior(members)

    def standardised(self, x: Array) -> Array:
        """New rows of the design, as columns of ``table``."""
        return (x[:, self.order] - self.centres[:-1]) / self.spreads[:-1]

    def coefficients(self, moments: Array, levels: Array | float = 0.0) -> Coefficients:
        """From means and mean squares (bags x 2 x columns) that have the user's intercept first."""
        units, back = np.append(1, 1 / self.spreads[1:-1]), np.argsort(self.order)
        mean, variance = moments[:, 0] * units, (moments[:, 1] - moments[:, 0] ** 2) * units**2
        mean[:, 0] += self.offset[0] + levels
        return Coefficients(mean=mean[:, back], variance=variance.clip(0)[:, back])

    @abstractmethod
    def one_bag(self, counts: Array, number: int, around: Array | None = None) -> OneBag:
        """Any stand-in is best near the model ``around``; by default, the smallest."""

    @abstractmethod
    def log_evidence(self, bag: OneBag, members: Array) -> Array:
        """Of each model (models x terms)."""

    @abstractmethod
    def without(self, members: Array) -> Callable[[sparse.csr_array], Array]:
        """A function from sets of rows (sets x rows) to what each model's log evidence gains
        without each set (sets x models), up to a constant for the set."""

    @abstractmethod
    def draws(self, batch: Batch, members: Array) -> Array:
        """Two mirrored draws from each model (bags x models x terms) in its bag: bags x models x
        2 x what ``LinearRows`` takes, for the columns of ``table``."""

    def whole(self, around: Array) -> OneBag:
        """All the data, as a bag."""
        return self.one_bag(np.ones(len(self.table)), STANDARD, around)


def terms_and_space(
    design: Design, max_size: int | None, always: Sequence[str]
) -> tuple[list[Term], ModelSpace]:
    """The terms, forced ones first and interactions after their parts, and the models of them."""
    named = {term.name: term for term in design.terms if term.factors}
    for name in always:
        validate.one_of("term", name, named)

    def is_forced(term: Term) -> bool:
        return not term.factors or any(term.factors <= named[name].factors for name in always)

    terms = sorted(design.terms, key=lambda term: (not is_forced(term), len(term.factors)))
    forced = sum(map(is_forced, terms))
    if forced == len(terms):
        raise ValueError(f"There is nothing to select: {design.formula!r} leaves no term free.")
    most_free = len(terms) - forced
    if max_size is not None:
        fixed = sum(is_forced(term) for term in named.values())
        most_free = min(
            most_free, validate.whole_number("max_size", max_size, least=fixed + 1) - fixed
        )
    needs = np.array([[other.factors < term.factors for other in terms] for term in terms])
    widths = np.array([len(term.columns) for term in terms])
    return terms, ModelSpace(widths, needs, forced, most_free)


def _size_priors(model_prior: str | float, free: int) -> Array:
    sizes = np.arange(free + 1)
    if not isinstance(model_prior, str):
        chance = validate.number("model_prior, as an inclusion probability,", model_prior, 0, 1)
        return sizes * math.log(chance / (1 - chance))
    validate.one_of("model_prior", model_prior, ["uniform", "beta-binomial"])
    return 0.0 * sizes if model_prior == "uniform" else betaln(sizes + 1, free - sizes + 1)
