"""Leave-one-out distances for a selection that keeps draws of models, and not every weight."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from bayesbag.common.arrays import Array, chunks, normalised
from bayesbag.fitters.subsets.subsets_fits import DRAWS, FOLDS, Averages, distinct, packed, unpacked
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.influence.probe import Estimate, Probe, estimate, leaving_out
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.running.workers import Workers

_WORK, _FEWEST_MODELS, _MOST_MODELS = 2**32, 128, 8192
"""Units x models x the steps that one takes: a few seconds. And the limits on the models."""
_LEAST_STEPS, _ONE_STEP = 300, 10
"""What a deletion costs besides its Cholesky factor; and for each column, where it is one step."""
_FAR, _MOST_REFITS = 0.15, 48
"""Reweighting is unsure of a distance past this in total variation. So many units are refitted."""
_NEAR = 0.02
"""Where deletions are only one Newton step, a unit that moves it further is refitted too."""


def _affordable(fitter: SubsetsFitter, inclusion: Array, units: int) -> int:
    """How many draws to weigh without each unit."""
    columns = inclusion @ fitter.candidates.space.widths
    steps = columns**3 / 2 if fitter.candidates.exact_deletions else _ONE_STEP * columns
    return int(np.clip(_WORK / units / (_LEAST_STEPS + steps), _FEWEST_MODELS, _MOST_MODELS))


def _gains(
    fitter: SubsetsFitter, members: Array, bags: Bags, workers: Workers
) -> Iterator[tuple[slice, Array]]:
    """For runs of units: each model's log evidence without each, less that with all the data."""
    candidates, units = fitter.candidates, len(bags.units)
    without = candidates.without(members)
    rows = bags.units.members
    most = 64 if candidates.exact_deletions else 4096
    parts = list(chunks(units, min(2**22 // len(members), most)))
    found = workers.map(lambda part: without(rows[part]), parts)
    return zip(parts, (np.nan_to_num(each, neginf=-1e100) for each in found), strict=True)


class Unbagged:
    """Reweights the standard draws, or where that is unsure, draws again without the unit."""

    def __init__(self, fitter: SubsetsFitter, standard: Averages, bags: Bags, top: Array) -> None:
        """``top`` is the standard winner, packed."""
        assert standard.drawn is not None
        self._fitter, self._bags, self._terms = fitter, bags, len(fitter.candidates.terms)
        drawn = standard.drawn[0].reshape(FOLDS, -1, len(top))
        wanted = _affordable(fitter, standard.inclusion[0], len(bags.units))
        step = -(-standard.drawn.shape[1] // wanted)
        if len(distinct(drawn)[0]) <= wanted:
            step = 1
        # Each fold starts at another place, for the draws may be in the order of the models.
        some = [own[fold * step // FOLDS :: step] for fold, own in enumerate(drawn)]
        models, place = distinct(np.concatenate([*some, top[None]]))
        folds = np.split(place[:-1], np.cumsum([len(own) for own in some])[:-1])
        self._times = np.array([np.bincount(own, minlength=len(models)) for own in folds], float)
        self.models = list(models)
        """Packed. An estimate's winners are places in this list."""
        self._whole = fitter.candidates.whole(standard.inclusion[0] > 0.5)

    def measured(self, workers: Workers) -> Estimate:
        """The distance of the weights, and then that of each term's inclusion."""
        members = unpacked(np.array(self.models), self._terms)
        before = leaving_out(self._times, self._times.sum(1), 0)
        log_weights, indicators = (
            self._fitter.candidates.log_weights(self._whole, members),
            members.astype(float),
        )
        parts, winners = [], []
        for _, gains in _gains(self._fitter, members, self._bags, workers):
            winners.append((log_weights + gains).argmax(1))
            ratios, part = (
                normalised(gains),
                np.empty((len(gains), FOLDS + 1, 1 + self._terms), "f"),
            )
            for fold, own in enumerate(before):
                after = ratios * own + 1e-300 * own
                change = own - after / after.sum(1, keepdims=True)
                part[:, fold, 0], part[:, fold, 1:] = abs(change).sum(1) / 2, change @ indicators
            parts.append(part)
        changes, winner = np.concatenate(parts), np.concatenate(winners)
        limit = _FAR if self._fitter.candidates.exact_deletions else _NEAR
        far = np.argsort(-changes[:, 0, 0], kind="stable")[:_MOST_REFITS]
        far = far[changes[far, 0, 0] > limit]
        refit = partial(self._refitted, members, before, log_weights)
        for unit, (change, top) in zip(far, workers.map(refit, far), strict=True):
            changes[unit], winner[unit] = change, len(self.models)
            self.models.append(top)
        probe = Probe(self._fitter, np.asarray, np.ones(1 + self._terms, int), 2)
        return estimate(probe, self._bags, [changes])._replace(winner=winner)

    def _refitted(
        self, members: Array, before: Array, log_weights: Array, unit: int
    ) -> tuple[Array, Array]:
        """One unit's changes by fold, and the top model without it, from draws on both sides."""
        bags, fitter = self._bags, self._fitter
        counts = bags.units.to_rows(1.0 * (np.arange(len(bags.units)) != unit)[None])
        batch = Batch(counts.repeat(FOLDS, 0), np.arange(FOLDS), bags.seed)
        fresh, place = distinct(fitter.fit(batch).drawn)
        times = np.array([np.bincount(own, minlength=len(fresh)) for own in place], float)
        new = unpacked(fresh, self._terms)
        both = np.vstack([members, new])
        after = self._fitter.candidates.log_weights(
            fitter.candidates.one_bag(counts[0], 0, new.mean(0) > 0.5), both
        )
        gains = np.nan_to_num(after, neginf=-1e100) - np.append(
            log_weights, self._fitter.candidates.log_weights(self._whole, new)
        )
        pooled = np.hstack([before, leaving_out(times, np.full(FOLDS, DRAWS), 0)])
        changes = np.array([_bridged(gains, own, both) for own in pooled])
        return changes, packed(both[after.argmax()])


def _bridged(gains: Array, shares: Array, members: Array) -> Array:
    """Total variation and the changes in inclusion, from models drawn equally from both sides.

    A model's share is split between the sides by its odds, whose constant makes each side whole.
    """
    gains = gains - np.median(gains)
    ends = gains[abs(gains) < 1e50]
    constant = brentq(lambda c: shares @ expit(gains - c) - 1, ends.min() - 40, ends.max() + 40)
    change = shares * (1 - 2 * expit(gains - constant))
    return np.append(abs(change).sum() / 2, change @ members)


def bagged_lower_bound(
    fitter: SubsetsFitter, fits: Averages, bags: Bags, workers: Workers
) -> Estimate:
    """For each unit: how far dropping it moves the weight of the models that predict it well.

    Those are most of the models that lose by it, so this is most of the total variation.
    """
    assert fits.drawn is not None
    wanted = _affordable(fitter, bags.probability @ fits.inclusion, len(bags.units))
    used = min(bags.size, _MOST_MODELS)
    each = int(np.clip(wanted // used, 1, DRAWS))
    # Each bag starts at another place, for the draws may be in the order of the models.
    places = (np.arange(used)[:, None] * 37 + np.arange(each) * (DRAWS // each)) % DRAWS
    models, place = distinct(fits.drawn[np.arange(used)[:, None], places])
    members = unpacked(models, len(fitter.candidates.terms))
    omits = np.vstack([bags.counts(np.arange(used)[part]) == 0 for part in chunks(used, 16)])
    in_fold = 1.0 * (np.arange(used)[:, None] % FOLDS == np.arange(FOLDS))

    def differences() -> Iterator[Array]:
        for units, gains in _gains(fitter, members, bags, workers):
            drawn = gains[:, place]
            well = (drawn < np.mean(drawn.clip(-1e6), (1, 2), keepdims=True)).mean(2)
            every, without = (
                leaving_out(((well * own) @ in_fold)[..., None], own @ in_fold, 1)
                for own in (np.ones_like(well), omits[:, units].T)
            )
            yield every - without

    return estimate(Probe(fitter, np.asarray, np.ones(1, int), 2), bags, differences())
