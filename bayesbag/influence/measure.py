"""Choose the estimator and share out the effort."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, NamedTuple, get_args

import numpy as np

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import INFLUENCE_DRAWS
from bayesbag.influence.out_of_bag import out_of_bag_differences
from bayesbag.influence.paired import Effort, paired_differences
from bayesbag.influence.probe import Estimate, Probe, Spread, estimate
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.streams import substream
from bayesbag.running.workers import Workers
from bayesbag.theory import bounds

EstimatorName = Literal["auto", "paired", "out_of_bag"]

LEAST_BAGS = 16
"""One for each fold of the jackknife."""
_REWEIGHTED_VALUES = 2**26
"""Rows x draws, over all the bags whose draws are reweighted: about a second."""
_STAND_IN_BAGS = 1000
"""Drawn afresh where enumerated bags are known only through draws, and so are not exact."""
_MOST_COPIES = 128
"""Fits of all the data, from which the distances without bagging come."""
_MOST_PAIRED_BAGS = 2**14
"""They give each unit's distance to about 1%."""
_LEAST_REFITS = 100
_PILOT_UNITS = 32
"""Enough to tell two estimators apart when their noise differs by half."""
_AMPLE = 1.5
"""A budget of so many times the expected pairs covers them all, chance included."""
_BASE_IMPORTANCE = 0.5
"""Of every unit, beside its squared distance over the mean: bagging may raise a small one."""


class Estimator(Enum):
    """How the bagged distances are found. The values are what a printout says."""

    EXACT = "exact, over all bags"
    PAIRED = "paired"
    OUT_OF_BAG = "out of bag, with its upward bias"
    DEBIASED = "out of bag, with its bias removed"


@dataclass(frozen=True)
class Budget:
    pairs: float = np.inf
    """Pairs of fits, over all units, for a fitter whose every pair costs the same."""
    folds: int = LEAST_BAGS
    """Of the jackknife over bags."""
    sampled: bool = False
    """Whether fits are made of draws, so that even the standard fit has a Monte Carlo error."""
    bags: int = 0
    """If given, "auto" takes the bags that omit each unit, of so many, in place of pairs."""


class Influence(NamedTuple):
    standard: Estimate
    bagged: Estimate
    certificate: tuple[Array, Array] | None
    """Each quantity's bound on its bagged mean square, and the error of that bound."""
    estimator: Estimator


def measure(
    unbagged: Probe | Callable[[], Estimate],
    probe: Probe,
    bags: Bags,
    workers: Workers,
    budget: Budget,
    asked: str,
) -> Influence:
    """Each unit's distance without and with bagging."""
    validate.one_of("method", asked, get_args(EstimatorName))
    units = bags.units
    if asked == "out_of_bag" and units.trials is not None:
        raise ValueError("Bags do not say which trials they omit. Use method='paired'.")
    if bags.enumerated and budget.sampled:
        bags = Bags(units, bags.scheme, bags.seed, _STAND_IN_BAGS)
    if bags.size < LEAST_BAGS and not bags.enumerated:
        raise ValueError(
            f"Measuring stability needs at least {LEAST_BAGS} bags; this result has {bags.size}."
        )
    if bags.scheme is not None:
        bags.scheme.refuse_unomittable(units.strata)
    used, refits = min(bags.size, _MOST_PAIRED_BAGS), np.inf
    if budget.sampled:
        affordable = _REWEIGHTED_VALUES // (INFLUENCE_DRAWS * len(probe.fitter.rows.labels))
        used = int(min(bags.size, max(affordable, 2 * budget.folds), probe.fitter.influence_bags))
        refits = max(used / 2, _LEAST_REFITS)
    if isinstance(unbagged, Probe):
        standard = _without_bagging(unbagged, bags, workers, budget, used, refits / 2)
    else:
        standard = unbagged()

    estimator, budget = _chosen(asked, probe, bags, workers, budget)
    spread = Spread(probe, 1 if estimator is Estimator.EXACT else budget.folds)
    if estimator is Estimator.PAIRED:
        quota = _quota(standard, budget, used * bags.inclusion() / budget.folds)
        effort = Effort(budget.folds, used, quota, refits)
        bagged = estimate(probe, bags, paired_differences(probe, bags, effort, workers, spread))
    else:
        if estimator is Estimator.DEBIASED and bags.scheme is not None:
            bags = replace(bags, size=max(bags.size, budget.bags))
        bagged = estimate(probe, bags, out_of_bag_differences(probe, bags, spread, workers))
    if estimator is Estimator.OUT_OF_BAG:
        bagged = _with_its_bias(probe, bags, workers, bagged)

    certificate = None
    if bags.scheme is not None:
        multiplier = bounds.variance_multiplier(bags.scheme.inclusion(units.strata), units.strata)
        size, error = spread.squared_norm()
        certificate = multiplier * size.clip(0), multiplier * error
    return Influence(standard, bagged, certificate, estimator)


def _without_bagging(
    probe: Probe, bags: Bags, workers: Workers, budget: Budget, used: int, refits: float
) -> Estimate:
    """The paired estimator, on "bags" that each hold every unit once."""
    copies, seed, units = 1, bags.seed, len(bags.units)
    if budget.sampled:
        copies = int(np.clip(used // 4, budget.folds, _MOST_COPIES)) // budget.folds * budget.folds
        seed = substream(bags.seed, "standard")
    else:
        probe = replace(probe, is_standard=True)
    whole = Bags(bags.units, None, seed, copies, np.broadcast_to(bags.units.whole, (copies, units)))
    effort = Effort(min(copies, budget.folds), copies, np.full(units, np.inf), refits)
    return estimate(probe, bags, paired_differences(probe, whole, effort, workers))


def _chosen(
    asked: str, probe: Probe, bags: Bags, workers: Workers, budget: Budget
) -> tuple[Estimator, Budget]:
    """The estimator, and what is left of the budget after choosing it."""
    if bags.enumerated:
        return Estimator.EXACT, budget
    if asked == "out_of_bag":
        return Estimator.OUT_OF_BAG, budget
    if asked == "auto" and budget.bags:
        return Estimator.DEBIASED, budget
    if asked == "paired" or probe.fitter.reweights or budget.sampled or bags.scheme is None:
        return Estimator.PAIRED, budget
    return _more_accurate(probe, bags, workers, budget)


def _with_its_bias(probe: Probe, bags: Bags, workers: Workers, debiased: Estimate) -> Estimate:
    """The plain out-of-bag estimate, whose stated error counts its bias."""
    plain = estimate(probe, bags, out_of_bag_differences(probe, bags, Spread(probe, 1), workers))
    return plain._replace(
        distance_mcse=np.hypot(debiased.distance_mcse, plain.distance - debiased.distance),
        mean_square_mcse=np.hypot(
            debiased.mean_square_mcse, plain.mean_square - debiased.mean_square
        ),
    )


def _quota(standard: Estimate, budget: Budget, available: Array) -> Array:
    """Pairs per unit and fold: one each, and the rest mostly for the units that matter most."""
    units = len(available)
    if budget.sampled or budget.pairs >= available.sum() * budget.folds * _AMPLE:
        return np.full(units, np.inf)
    squares = np.nan_to_num(standard.distance) ** 2
    importance = (squares / squares.mean(0).clip(1e-300)).mean(1) + _BASE_IMPORTANCE
    spare = max(budget.pairs / budget.folds - units, 0)
    # Whole numbers that add up to no more than what is spare.
    return 1 + np.diff(np.floor(np.cumsum(importance) / importance.sum() * spare), prepend=0)


def _more_accurate(
    probe: Probe, bags: Bags, workers: Workers, budget: Budget
) -> tuple[Estimator, Budget]:
    """For a black box: whichever estimator has less noise in this budget, judged on a pilot."""
    units, left = len(bags.units), budget.pairs - 2 * _PILOT_UNITS
    if left < budget.folds * units:
        return Estimator.DEBIASED, budget
    quota = np.zeros(units)
    quota[np.linspace(0, units - 1, _PILOT_UNITS).astype(int)] = 1
    spread, euclidean = Spread(replace(probe, exponent=2), 2), replace(probe, exponent=2)
    pilot = np.concatenate(
        list(paired_differences(probe, bags, Effort(2, bags.size, quota, np.inf), workers, spread))
    )
    pilot = pilot[quota > 0]
    chance = bags.inclusion().mean()
    pairs = min(left / units, chance * bags.size)
    paired = np.nanmean(euclidean.norms(pilot[:, 1] - pilot[:, 2]) ** 2) / 2 / pairs
    out_of_bag = spread.squared_norm()[0].mean() * chance / (1 - chance) / bags.size
    better = Estimator.PAIRED if paired <= out_of_bag else Estimator.DEBIASED
    return better, replace(budget, pairs=left)
