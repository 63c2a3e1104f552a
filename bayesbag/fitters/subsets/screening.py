"""Weigh every model of a yes/no or counted response: rank them all, and fit those that count."""

from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, normalised, systematic_choice
from bayesbag.fitters.subsets.candidates import OneBag
from bayesbag.fitters.subsets.glm_candidates import GlmCandidates
from bayesbag.fitters.subsets.newton import Fitted
from bayesbag.fitters.subsets.subsets_fits import (
    DRAWS,
    FOLDS,
    STANDARD_MODELS,
    SubsetsFits,
    SubsetsStandard,
    finder,
    packed,
)
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.fitters.subsets.walk import Sinks, block_size_for, walk
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch

MOST_SCREENED = 2**16
"""Models. Each is fitted to all the data, and at worst in every bag."""

_MOST_UNFITTED, _MISPLACED = 0.02, 0.004
"""Unfitted models keep the weight that the ranking gives them. If it is as wrong about each as it
was about any that was fitted, they hold at most the first of a bag's weight, and misplace the last.
"""
_FIRST_FITS, _PROBED = 32, 3
"""Always fitted: so many models by the ranking, and all that are next to so many of the best."""
_NEGLIGIBLE = 14.0
"""A model whose log weight is further below the total may be ranked as wrongly as it likes."""
_KNOWN_VARIANCE = 1e9
"""An inverse gamma of this shape turns the walk's evidence into that for a variance of 1."""
_BLOCK_BAGS, _BLOCK_COUNTS = 32, 2**22
"""Bags at a time; and their rows x columns, for each holds a copy of its rows."""


class _Weighed(NamedTuple):
    weights: Array
    """Of every model."""
    inclusion: Array
    moments: Array
    fitted: Array
    """The numbers of the models that were fitted."""
    modes: Array
    """Of those."""


class ScreeningFitter(SubsetsFitter[GlmCandidates, SubsetsFits, SubsetsStandard]):
    method = "enumerate"

    def __init__(self, candidates: GlmCandidates) -> None:
        super().__init__(candidates)
        most = min(block_size_for(self.widest, self.parameters), _BLOCK_BAGS)
        self.block_size = int(np.clip(_BLOCK_COUNTS // candidates.table.size, 1, most))
        space = candidates.space
        self._members = space.members(np.arange(len(space.sizes)))
        self._log_prior = candidates.size_priors[space.sizes]
        self._largest, self._indicators = int(space.sizes.argmax()), self._members.astype(float)
        self._neighbours = _neighbours(self._members)

    def _bag(self, counts: Array, number: int) -> OneBag:
        return self.candidates.one_bag(counts, number, np.ones(len(self.candidates.terms), bool))

    def fit_standard(self, bags: Bags, cores: int) -> SubsetsStandard:
        whole, every = Batch.whole(len(self.rows.labels), bags.seed), np.arange(len(self._members))
        fitted = self.candidates.fitted(self._bag(whole.counts[0], STANDARD), self._members)
        weighed = self._weighed(fitted.log_evidence + self._log_prior, every, fitted)
        weights, offsets = weighed.weights, whole.uniforms("models", FOLDS)[0]
        draws = [systematic_choice(weights, STANDARD_MODELS // FOLDS, each) for each in offsets]
        modes = [self._modes(weighed, DRAWS, each) for each in offsets]
        return SubsetsStandard(
            inclusion=weighed.inclusion[None],
            coefficients=self.candidates.coefficients(weighed.moments[None]),
            drawn=packed(self._members[np.concatenate(draws)])[None],
            modes=np.concatenate(modes)[None],
            weights=weights[None],
            log_evidence=fitted.log_evidence[None],
        )

    def fit(self, batch: Batch) -> SubsetsFits:
        bags = list(map(self._bag, batch.counts, batch.bag_ids))
        each = list(map(self._screened, bags, self._rankings(bags)))
        weights = np.array([one.weights for one in each])
        shares = np.ones(len(batch)) if batch.probability is None else batch.probability
        offsets = batch.uniforms("models", 1)
        modes = [self._modes(one, self.modes, u) for one, u in zip(each, offsets, strict=True)]
        return SubsetsFits(
            inclusion=np.array([one.inclusion for one in each]),
            coefficients=self.candidates.coefficients(np.array([one.moments for one in each])),
            drawn=packed(self._members[systematic_choice(weights, DRAWS, offsets)]),
            modes=np.array(modes),
            weight_totals=np.array([shares @ weights, shares @ weights**2]),
        )

    def _rankings(self, bags: list[OneBag]) -> Array:
        """Bags x models: log weights, up to a constant, by each bag's stand-in."""
        space, gram = self.candidates.space, np.array([bag.quadratic.gram for bag in bags])
        costs = np.array([bag.quadratic.costs for bag in bags])
        usual, ones = np.median(costs[:, 1:], 1), np.ones(len(bags))
        update = [_KNOWN_VARIANCE * ones, ones, ones / _KNOWN_VARIANCE, usual, np.inf * ones]
        sinks = Sinks(log_weights=np.empty((len(bags), len(self._members))))
        walk(space.nodes, gram, np.array(update), np.empty(0), self.candidates.size_priors, sinks)
        # The walk has one cost for all independent columns.
        extra = np.add.reduceat((costs - usual[:, None]) * (costs > 0), space.starts[:-1], 1)
        return sinks.log_weights - extra @ self._indicators.T

    def _screened(self, bag: OneBag, ranking: Array) -> _Weighed:
        """Fit models from the top of the ranking down, until the rest cannot matter.

        How wrong the ranking may be is learnt from the fits, among which are the largest model,
        where the stand-in is made, and those next to the best, wherever it has put them.
        """
        order, known = np.argsort(-ranking), np.zeros(len(ranking), bool)
        # From the bottom up: the weight of the models so far, by the ranking.
        below = np.cumsum(np.exp(ranking[order[::-1]] - ranking[order[0]]))
        first = np.append(order[:_FIRST_FITS], self._neighbours[order[0]])
        wanted, parts, models, exact = np.append(first, self._largest), [], order[:0], ranking[:0]
        while len(wanted := np.unique(wanted[~known[wanted]])):
            parts.append(self.candidates.fitted(bag, self._members[wanted]))
            exact = np.append(exact, parts[-1].log_evidence + self._log_prior[wanted])
            known[wanted], models = True, np.append(models, wanted)
            total = np.logaddexp.reduce(exact)
            errors = (exact - ranking[models])[
                (exact > total - _NEGLIGIBLE) | (models == self._largest)
            ]
            left = min(_MISPLACED / max(min(np.ptp(errors), 1), 1e-9), _MOST_UNFITTED)
            left *= np.exp(min(total - errors.max() - ranking[order[0]], 100))
            enough = min(len(order) - np.searchsorted(below, left), 8 * len(models))
            best = models[np.argsort(-exact)[:_PROBED]]
            wanted = np.append(order[:enough], self._neighbours[best])
        log_weights = ranking + errors.mean()
        log_weights[models] = exact
        fitted = Fitted(*map(np.concatenate, zip(*parts, strict=True)))
        return self._weighed(log_weights, models, fitted)

    def _weighed(self, log_weights: Array, models: Array, fitted: Fitted) -> _Weighed:
        weights = normalised(log_weights)
        inclusion, own = weights @ self._indicators, weights[models]
        # Given that it is in, a term's coefficients are taken to be as in the fitted models.
        scale = inclusion / (own @ self._indicators[models]).clip(1e-300)
        moments = np.tensordot(own, fitted.moments, 1) * scale.repeat(self.candidates.space.widths)
        return _Weighed(weights, inclusion.clip(0, 1), moments, models, fitted.modes)

    @staticmethod
    def _modes(weighed: _Weighed, size: int, offset: Array) -> Array:
        weights = weighed.weights[weighed.fitted]
        return weighed.modes[systematic_choice(weights, size, offset)].astype(np.float32)


def _neighbours(members: Array) -> Array:
    """Models x terms: the model with that term put in or out, or itself if that is not allowed."""
    models = packed(members)
    places, bits = finder(models), packed(np.eye(members.shape[1], dtype=bool))
    found = np.column_stack([places(models ^ bit) for bit in bits])
    return np.where(found < 0, np.arange(len(models))[:, None], found)
