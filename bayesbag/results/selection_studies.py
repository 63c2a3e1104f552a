"""How a selection's stability is measured: of the weights, and of each term's inclusion."""

from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.subsets.subsets_fits import FOLDS, Averages, SearchedFits, packed, unpacked
from bayesbag.influence.measure import Budget
from bayesbag.influence.probe import Estimate
from bayesbag.results.listed_models import ListedModels
from bayesbag.results.measuring import Contest, Quantity, Study, View
from bayesbag.results.model_weights import weights_quantity
from bayesbag.running.run import Run
from bayesbag.spaces import Interval

if TYPE_CHECKING:
    from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter

_FITS_PER_BAG = 2
"""So stability costs a few times what the selection did."""
_CHEAP_WORK, _LEAST_PAIR_COST = 3 * 10**7, 500
"""Models x pairs that stability may always spend; and a pair's fixed cost, in models."""
_FEW_MODELS = 2048
"""With more, a pair's two fits hardly cancel, and the same number of new bags tells more."""
_AMPLE_BAGS, _LEAST_FITS = 4, 1000
"""With so many bags a unit, those that omit it serve. With fewer, so many pairs may do better."""
_ONE_PASS = 2**23
"""Models x units. With more, the sums do not fit in memory, and new bags would be fitted again."""
_FOLLOWED_VALUES = 2**26
"""Units x drawn models whose weights are followed one by one."""
_MOST_UNSEEN, _MOST_UNFOLLOWED = 0.15, 0.02
"""Of the weight. With more on models drawn in one bag, or not followed, only a bound is found."""
_SEARCHED = "The guarantee is for chains whose starts and moves stay as all the data chose them."


def conditions_of(run: Run) -> tuple[str, ...]:
    """What a guarantee assumes besides the space."""
    return (_SEARCHED,) if isinstance(run.fits, SearchedFits) else ()


def study_of(run: Run, listed: ListedModels, key: str) -> Study:
    fitter, conditions = cast("SubsetsFitter", run.fitter), conditions_of(run)
    terms = fitter.candidates.terms
    quantities = [weights_quantity(key, listed.total, conditions)] + [
        Quantity(
            f"{key}: {term.name}" if term.factors else None,
            f"the inclusion probability of {term.name}",
            Interval(0, 1),
            "change",
            conditions,
        )
        for term in terms
    ]
    fits = max(_FITS_PER_BAG * run.bags.size, _CHEAP_WORK // max(listed.total, _LEAST_PAIR_COST))
    if run.fits.drawn is not None:
        return _of_draws(run, fitter, listed, quantities)
    view = View(attrgetter("point"), np.array([listed.total, *[1] * len(terms)]))
    contest = Contest(listed.standard_weight, listed.weight, listed.mcse, listed.names)
    new_bags = listed.total > _FEW_MODELS and listed.total * len(run.bags.units) <= _ONE_PASS
    budget = Budget(fits, FOLDS, bags=fits * new_bags)
    return Study(quantities, view, view, budget, contest=contest)


def _of_draws(
    run: Run, fitter: "SubsetsFitter", listed: ListedModels, quantities: list[Quantity]
) -> Study:
    from bayesbag.influence.drawn_models import Unbagged, bagged_lower_bound

    bags, terms = run.bags, len(quantities) - 1
    order = np.argsort(-listed.weight, kind="stable")[: max(np.count_nonzero(listed.weight), 2)]
    followed = order[: max(_FOLLOWED_VALUES // len(bags.units), 2)]
    bound = None
    if listed.unseen[0] > _MOST_UNSEEN or listed.weight[followed].sum() < 1 - _MOST_UNFOLLOWED:
        followed = followed[:_FEW_MODELS]
        bound = partial(bagged_lower_bound, fitter, run.fits, bags, run.workers)
    members, shares = listed.members(followed), listed.shares_of(followed)
    top = packed(listed.members(np.array([listed.standard_winner])))[0]
    unbagged = Unbagged(fitter, run.standard, bags, top)

    def points(fits: Averages) -> Array:
        return np.hstack([shares(fits.drawn) / 2, fits.inclusion], dtype=np.float32)

    # Models are numbered as the followed ones, then the standard winner, then those of `unbagged`.
    def names(models: Array) -> list[str]:
        return listed.named(
            np.vstack([members, unpacked(np.array([top, *unbagged.models]), terms)])[models]
        )

    def standard() -> Estimate:
        found = unbagged.measured(run.workers)
        return found._replace(winner=found.winner + len(followed) + 1)

    weights = np.append(np.zeros(len(followed)), 1)
    ample = bags.size >= _AMPLE_BAGS * len(bags.units)
    return Study(
        quantities,
        standard,
        View(points, np.array([len(followed), *[1] * terms]), run.fits),
        Budget(max(_FITS_PER_BAG * bags.size, _LEAST_FITS), FOLDS, bags=bags.size * ample),
        contest=Contest(weights, listed.weight[followed], listed.mcse[followed], names),
        lower_bound=bound,
    )
