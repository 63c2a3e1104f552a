"""Find what rests on too few units to be bagged, from the bags' own posteriors.

Such a quantity is much wider in the bags that lack those units. So is one with a second mode, or
with one row of high leverage, and those are worth bagging. The difference is that a bag's other
rows still inform them: counting those rows about four times narrows them.
"""

from collections.abc import Callable

import numpy as np

from bayesbag.common.arrays import Array, chunks, systematic_choice
from bayesbag.resampling.bags import Bags

MOST_NAMED = 12
"""Units. No bag lacks so many together."""

_LEAST_BAGS, _MOST_BAGS = 50, 2048
_PIVOTAL = 0.5
"""What lacking one unit must add to the log variance."""
_DOMINATED = 2
"""If the bags' mean variance is so many times their median, a few of them make up most of it."""
_ALWAYS_WIDE, _ABSURD = 4, 10
"""Times the variance that a bag of that size should have."""
_TIMES, _UNMOVED = 4, 0.55
"""With its rows counted so often, a variance falls to a quarter, or keeps more than this share."""
_EXACT_TIMES = 8
"""A closed form's prior scales with sigma, which settles only once there are more rows."""
_NARROW, _RARE = 0.1, 20
"""The quantile of a narrow bag; and how seldom the wide ones may all lack a unit by chance."""
_NAMED_SHARE = 0.4
"""Of what lacking the first unit adds."""

Refit = Callable[[Array, Array], Array]
"""From some bags' numbers and counts to the quantities' posterior variances in those bags."""


@np.errstate(all="ignore")
def resting_units(
    variances: Array, standard: Array, bags: Bags, refit: Refit | None, known: bool, exact: bool
) -> tuple[Array, Array]:
    """Which quantities are local, and the units that each rests on, padded with -1.

    ``variances`` is bags x quantities. ``known`` says that some other quantity is local, and
    ``exact`` that each posterior is a closed form, and so has one mode.
    """
    count = variances.shape[1]
    local, named = np.zeros(count, bool), np.full((count, MOST_NAMED), -1)
    if bags.scheme is None or (bags.size < _LEAST_BAGS and not bags.enumerated):
        return local, named
    variances = np.nan_to_num(variances, posinf=1e200)
    mean, widest = bags.probability @ variances, variances.argmax(0)
    size = _MOST_BAGS if bags.enumerated else min(bags.size, _MOST_BAGS)
    bag_ids = systematic_choice(bags.probability, size)
    usual = np.median(variances[bag_ids], 0)
    expected = standard * bags.units.total / bags.scheme.mean_size(bags.units.strata)
    always_wide = usual > _ALWAYS_WIDE * expected
    dominated = (mean > _DOMINATED * usual) & (mean > _DOMINATED * expected)
    # The floor is for a discrete quantity, which many bags may be sure of.
    logs = np.log(variances[bag_ids] + np.where(usual > 0, usual, mean) / 20)
    # A pivotal unit spreads the logs at least so much. Most quantities stop here.
    held = bags.scheme.inclusion(bags.units.strata).min()
    uneven = np.flatnonzero(dominated | (logs.var(0) > _PIVOTAL**2 * held * (1 - held) / 2))
    gain = np.zeros(count)
    gain[uneven], named[uneven] = _gains(logs[:, uneven], bags, bag_ids)
    suspect = (gain > _PIVOTAL) | dominated

    def confirmed(which: Array) -> Array:
        if refit is None:
            return which & known
        times = _EXACT_TIMES if exact else 1
        return _uninformed(
            which, named, widest, variances, bags, bag_ids, lambda ids, c: refit(ids, times * c)
        )

    local = confirmed(suspect)
    # With no residual left, more copies of its rows shrink a closed form's sigma, and all with it.
    no_few = (named >= 0).sum(1) % len(bags.units) == 0
    local |= exact & (mean > _ABSURD * expected) & no_few
    if known or local.any():
        local |= confirmed(always_wide & ~suspect)
    return local, np.where(local[:, None], named, -1)


def _gains(logs: Array, bags: Bags, bag_ids: Array) -> tuple[Array, Array]:
    """The most that lacking one unit clearly adds to each log variance, and the units that do."""
    units, count = len(bags.units), logs.shape[1]
    most, named = np.zeros(count), np.full((count, MOST_NAMED), -1)
    logs = logs - logs.mean(0)
    # In errors: a little above the largest that chance gives, among so many units and quantities.
    clear = np.sqrt(2 * np.log(units * max(count, 1))) + 1
    for some in chunks(count, 2**24 // units):
        sums, lacking = np.zeros((units, some.stop - some.start)), np.zeros((units, 1))
        for part in chunks(len(bag_ids), 2**21 // units):
            lacks = (bags.counts(bag_ids[part]) == 0).T.astype(float)
            sums += lacks @ logs[part, some]
            lacking += lacks.sum(1, keepdims=True)
        weight = lacking * (1 - lacking / len(bag_ids))
        gains = np.where(sums > clear * logs[:, some].std(0) * weight**0.5, sums / weight, 0)
        gains = np.nan_to_num(gains, posinf=0).T
        most[some] = gains.max(1)
        for row, own in zip(named[some], gains, strict=True):
            found = np.flatnonzero(own > _NAMED_SHARE * own.max())
            if len(found) <= MOST_NAMED:
                row[: len(found)] = found
    return most, named


def _better_named(named: Array, held: Array, wide: Array) -> Array:
    """``held`` is bags x units, with a last column of False for the padding of ``named``."""
    units, found = held.shape[1] - 1, np.flatnonzero(~held[wide, :-1].any(0))
    # What all the wide bags lack names the units best, unless chance could have done that.
    if not (0 < len(found) <= MOST_NAMED and 2.0 ** min(wide.sum(), 99) > _RARE * units):
        lacking = ~held[:, named].any(1)
        # Without them, most of the bags that would have been narrow must be wide.
        if named[0] >= 0 and 2 * (~wide)[lacking].sum() <= (~wide).mean() * lacking.sum():
            return named
        # A contrast fails without either of its sides, and few units are then all in it.
        found = np.arange(units if units <= MOST_NAMED else 0)
    return np.pad(found, (0, MOST_NAMED - len(found)), constant_values=-1)


def _uninformed(
    suspect: Array,
    named: Array,
    widest: Array,
    variances: Array,
    bags: Bags,
    bag_ids: Array,
    refit: Refit,
) -> Array:
    """Which suspects are uninformed in a bag that lacks their units, or else in their widest.

    It also corrects ``named``.
    """
    found, which = np.zeros(len(suspect), bool), np.flatnonzero(suspect)
    if not len(which):
        return found
    bag_ids = np.union1d(bag_ids[: 2**22 // len(bags.units)], widest[which])
    held = np.pad(bags.counts(bag_ids) > 0, ((0, 0), (0, 1)))
    widths = variances[bag_ids][:, which]
    wide = widths > np.sqrt(np.quantile(widths, _NARROW, axis=0) * widths.max(0))
    for one, its_wide in zip(which, wide.T, strict=True):
        named[one] = _better_named(named[one], held, its_wide)
    serves = wide & ~held[:, named[which]].any(2) & (named[which, 0] >= 0)
    serves |= bag_ids[:, None] == widest[which]
    worth = serves * (1 + np.nan_to_num(widths / widths.max(0)))
    chosen, served_by = list[int](), np.empty(len(which), int)
    while worth.any():
        own = np.flatnonzero(worth[best := worth.sum(1).argmax()])
        served_by[own], worth[:, own] = len(chosen), 0
        chosen.append(bag_ids[best])
    counts = bags.counts(twice := np.repeat(chosen, 2))
    # Unevenly, since a bag that is the widest for its two modes may hold them in balance.
    counts[1::2] *= np.random.default_rng(0).uniform(2, 2 * _TIMES - 2, len(bags.units))
    once, often = refit(twice, counts)[2 * served_by + [[0], [1]], which]
    found[which] = often > _UNMOVED * once
    return found
