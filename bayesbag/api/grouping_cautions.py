"""Test whether rows that share a value of some variable are dependent, and say what to do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence import dependence
from bayesbag.inputs.row_hints import Grouping
from bayesbag.resampling.units import Units

_LEVEL = 0.01
"""The probability of any false caution, over all the groupings that are tried."""
_MAX_PAIR_SHARE = 0.15
"""Of the rows. A larger group is no matched set, and cancels through the centring alone."""
_MIN_RESAMPLED_GROUPS = 5
"""A variable with fewer values is as likely a predictor, and would make too few units."""


class Dependence(NamedTuple):
    """A grouping whose rows are dependent."""

    grouping: Grouping
    is_modelled: bool
    """Whether the model has a latent effect for each group, and not a dependence that it lacks."""


def find_dependence(
    fitter: Fitter, influence: Array, groupings: Sequence[Grouping]
) -> Dependence | None:
    """Return the grouping whose rows' centred ``influence`` is most clearly dependent, if any."""
    level = _LEVEL / max(len(groupings), 1)
    together = []
    cancelling = []
    for grouping in groupings:
        above, below = dependence.assess_clustering(influence, grouping.codes, grouping.numbers)
        has_few_groups = grouping.group_count < _MIN_RESAMPLED_GROUPS
        if above.chance < level and not (has_few_groups and _is_predictor(fitter, grouping)):
            together.append((-above.factor, grouping))
        if below.chance < level and not has_few_groups:
            cancelling.append((below.factor, grouping))
    # Fixed effects make rows cancel too, and need no caution.
    paired = [
        (factor, grouping)
        for factor, grouping in cancelling
        if grouping.group_count > 2 * fitter.parameters + 1
        and np.bincount(grouping.codes).max() <= _MAX_PAIR_SHARE * len(influence)
    ]
    if together or paired:
        return Dependence(min(together or paired, key=lambda pair: pair[0])[1], is_modelled=False)
    modelled = [grouping for _, grouping in sorted(cancelling, key=lambda pair: pair[0])] + [
        grouping
        for grouping in groupings
        if grouping.indexes_parameter and grouping.group_count >= _MIN_RESAMPLED_GROUPS
    ]
    return Dependence(modelled[0], is_modelled=True) if modelled and fitter.has_effects() else None


def _is_predictor(fitter: Fitter, grouping: Grouping) -> bool:
    values = grouping.codes if grouping.numbers is None else grouping.numbers
    return dependence.is_in_span(values, fitter.get_predictors())


def find_dependence_across_groups(
    fitter: Fitter, influence: Array, groupings: Sequence[Grouping], units: Units
) -> Dependence | None:
    """As ``find_dependence``, for the groupings that contain or cross the groups of ``units``."""
    assert units.unit_of_row is not None
    first_rows = np.unique(units.unit_of_row, return_index=True)[1]
    coarser = []
    crossed = []
    for grouping in groupings:
        is_nested = dependence.is_constant_within(grouping.codes, units.unit_of_row)
        if is_nested or grouping.group_count < _MIN_RESAMPLED_GROUPS:
            continue
        if dependence.is_constant_within(units.unit_of_row, grouping.codes):
            coarser.append(grouping.take_rows(first_rows))
        else:
            crossed.append(grouping)
    within = dependence.centred(influence, units.unit_of_row)
    between = dependence.centred(dependence.totals(influence, units.unit_of_row))
    found = [find_dependence(fitter, within, crossed), find_dependence(fitter, between, coarser)]
    return min(filter(None, found), key=lambda dependent: dependent.is_modelled, default=None)


def describe_dependence(found: Dependence) -> str:
    """Return the caution for bags that keep no groups together."""
    grouping = found.grouping
    start = f"Rows that share a value of {grouping.description}"
    if grouping.group_count < _MIN_RESAMPLED_GROUPS:
        return (
            f"{start} move together. If it is a predictor, add it to the model. If its "
            f"{grouping.group_count} values are a sample, such as of sites, they are too few to "
            f"show how the estimates would vary with new ones, even with {grouping.option}."
        )
    caution = (
        f"{start} {'share an effect' if found.is_modelled else 'move together'}, so bags of single "
        "rows cannot show how the estimates would vary with new groups. Pass "
        f"{grouping.option} to see that."
    )
    if grouping.missing_count:
        caution += f" First fill in its missing values: it has {grouping.missing_count:,}."
    return caution


def describe_fixed_grouping(found: Dependence) -> str:
    """Return what to say of a dependent grouping that is not the one resampled."""
    grouping = found.grouping
    return (
        f"Rows that share a value of {grouping.description} "
        f"{'share an effect' if found.is_modelled else 'move together'}, and "
        f"{grouping.description} was held fixed: it was not resampled, so sampling_sd leaves out "
        f"how the estimates would vary with new values of it. Pass {grouping.option} to see that "
        "part. Where two groupings cross, their sampling variances add up, or a little less."
    )
