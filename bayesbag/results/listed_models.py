"""A selection's models as a list, with their weights: all of them, or those that a search drew."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy import sparse
from scipy.special import logit

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.subsets.subsets_fits import distinct, finder, packed, unpacked
from bayesbag.influence.reruns import PointsOf
from bayesbag.results.result import monte_carlo_error
from bayesbag.running.run import Run

if TYPE_CHECKING:
    from bayesbag.fitters.subsets.candidates import OneBag
    from bayesbag.fitters.subsets.enumeration import EnumerationFitter
    from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter

_RIVALS = 256
"""Of the models drawn most often for all the data, so many are weighed exactly to find the top."""


class ListedModels(ABC):
    weight: Array
    mcse: Array
    standard_weight: Array
    standard_winner: int
    total: int
    """How many models there are, listed or not; or a bound, if ``is_counted`` is false."""
    is_counted: bool = True
    unseen: tuple[float, float] = (0.0, 0.0)
    """About how much of the bagged and of the standard weight is on models that are not listed."""

    def __init__(self, run: Run, fitter: "SubsetsFitter") -> None:
        self._run, self._fitter, self._candidates = run, fitter, fitter.candidates

    @abstractmethod
    def members(self, models: Array) -> Array:
        """Models x terms, for these places in the list."""

    @abstractmethod
    def standard_columns(self, models: Array) -> dict[str, Array]:
        """Of the summary."""

    @abstractmethod
    def sizes(self) -> Array:
        """Each model's number of free terms."""

    def named(self, members: Array) -> list[str]:
        """With the terms in the formula's order."""
        terms = self._candidates.terms
        place = {term.factors: k for k, term in enumerate(terms)}
        order = [place[term.factors] for term in self._candidates.design.terms if term.factors]
        words = np.array([terms[k].name for k in order], object)
        return [" + ".join(words[member]) or "(no terms)" for member in members[:, order]]

    def names(self, models: Array) -> list[str]:
        parts = chunks(len(models), 2**16)
        return [name for part in parts for name in self.named(self.members(models[part]))]

    def shares_of(self, models: Array) -> Callable[[Any], Array]:
        """A function from some bags' draws to these models' shares of them (bags x models)."""
        places = finder(packed(self.members(models)))

        def shares(drawn: Array) -> Array:
            place = places(drawn)
            flat = (place + len(models) * np.arange(len(drawn))[:, None])[place >= 0]
            counts = np.bincount(flat, minlength=len(drawn) * len(models))
            return counts.reshape(len(drawn), -1) / drawn.shape[1]

        return shares

    def by_bag(self, models: Array) -> PointsOf:
        if (drawn := self._run.fits.drawn) is not None:
            shares = self.shares_of(models)
            return lambda ids, _: shares(drawn[ids])
        weights = cast("EnumerationFitter", self._fitter).weights_of(models)
        return lambda ids, counts: weights(self._run.bags.units.to_rows(counts), ids)


class EveryModel(ListedModels):
    def __init__(self, run: Run, fitter: "SubsetsFitter") -> None:
        super().__init__(run, fitter)
        bags = run.bags
        self.weight, square = run.fits.weight_totals / (1 if bags.enumerated else bags.size)
        self.mcse = monte_carlo_error(square - self.weight**2, bags)
        self.standard_weight, self.total = run.standard.weights[0], len(self.weight)
        self.standard_winner = int(self.standard_weight.argmax())

    def members(self, models: Array) -> Array:
        return self._candidates.space.members(models)

    def sizes(self) -> Array:
        return self._candidates.space.sizes

    def standard_columns(self, models: Array) -> dict[str, Array]:
        return {
            "standard_weight": self.standard_weight[models],
            "standard_log_evidence": self._run.standard.log_evidence[0, models],
        }


class DrawnModels(ListedModels):
    """A bagged weight is a share of the draws. A standard one follows from the exact evidence."""

    def __init__(self, run: Run, fitter: "SubsetsFitter") -> None:
        super().__init__(run, fitter)
        (bags, draws, width), space = run.fits.drawn.shape, self._candidates.space
        self._models, place = distinct(
            np.concatenate([run.fits.drawn.reshape(-1, width), run.standard.drawn[0]])
        )
        # Many are drawn equally often. Of those, the likeliest by their terms alone come first.
        odds = logit((run.bags.probability @ run.fits.inclusion).clip(1e-9, 1 - 1e-9))
        order = np.argsort(-_sums_over_terms(self._models, odds), kind="stable")
        self._models, place = self._models[order], np.argsort(order)[place]
        own, listed = place[: bags * draws], len(self._models)
        each = sparse.csc_array(
            (np.full(len(own), 1 / draws), (np.arange(bags).repeat(draws), own)), (bags, listed)
        )
        times = np.bincount(place[len(own) :], minlength=listed)
        self.weight, self.standard_weight = each.sum(0) / bags, times / times.sum()
        self.mcse = monte_carlo_error(each.power(2).sum(0) / bags - self.weight**2, run.bags)
        # Good and Turing: what was seen once has about the weight of what was never seen.
        alone = self.weight[np.diff(each.indptr) == 1].sum()
        self.unseen = float(alone), float(self.standard_weight[times == 1].sum())
        count = space.count(2**20)
        self.total, self.is_counted = count or space.subsets, count is not None

    def members(self, models: Array) -> Array:
        return unpacked(self._models[models], len(self._candidates.terms))

    def sizes(self) -> Array:
        return np.bitwise_count(self._models).sum(1, dtype=int) - self._candidates.space.forced

    @cached_property
    def _whole(self) -> "OneBag":
        return self._candidates.whole(self._run.standard.inclusion[0] > 0.5)

    def _weighed(self, models: Array) -> tuple[Array, Array]:
        """The log evidence, and prior times evidence over its sum on the search's own list."""
        members = self.members(models)
        evidence = self._candidates.log_evidence(self._whole, members)
        return evidence, evidence + self._candidates.log_prior(
            members
        ) - self._run.standard.log_listed

    @cached_property
    def standard_winner(self) -> int:  # type: ignore[override]
        rivals = np.argsort(-self.standard_weight, kind="stable")[:_RIVALS]
        return int(rivals[self._weighed(rivals)[1].argmax()])

    def standard_columns(self, models: Array) -> dict[str, Array]:
        (evidence, relative), standard = self._weighed(models), self._run.standard
        shares, draws = standard.listed_share[0], standard.drawn.shape[1]
        error = max(shares.std(ddof=1) / np.sqrt(len(shares)), 1 / draws)
        return {
            "standard_weight": np.exp(relative) * shares.mean(),
            "standard_log_evidence": evidence,
            "standard_mcse": np.exp(relative) * error,
        }


def _sums_over_terms(models: Array, values: Array) -> Array:
    """For each packed model, the sum of its terms' values, found a byte at a time."""
    bits = unpacked(np.arange(256, dtype=np.uint8)[:, None], 8)
    by_byte = np.pad(values, (0, -len(values) % 8)).reshape(-1, 8) @ bits.T
    return np.sum([sums[column] for sums, column in zip(by_byte, models.T, strict=True)], 0)
