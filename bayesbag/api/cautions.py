"""Test whether a run's units are independent. A caution keeps the verdict from clearing a model."""

from typing import NamedTuple

import numpy as np

from bayesbag.api.grouping_cautions import (
    describe_dependence,
    describe_fixed_grouping,
    find_dependence,
    find_dependence_across_groups,
)
from bayesbag.common.arrays import Array, is_monotonic
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence import dependence
from bayesbag.inputs.row_dates import list_unsorted_dates
from bayesbag.inputs.row_hints import Grouping, list_groupings
from bayesbag.resampling.units import Rows, Units

_SERIES_LEVEL = 0.01
"""The probability of a false caution about the order of rows, or about that of blocks."""
_DISPERSION_LEVEL = 0.065
_MIN_RESIDUAL_ROWS = 8
"""Rows of counts beyond the parameters. With fewer, overdispersion is missed too often."""
_GAP_RATIO = 5
"""Of a gap between sorted responses to the 90% quantile of those gaps, if it is wide."""
_MAX_SERIES_ROWS = 100_000
"""So many undated rows show any autocorrelation that matters."""


class Assessment(NamedTuple):
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def assess_independence(
    fitter: Fitter, standard: Fits, rows: Rows, units: Units, ranks: Array | None
) -> Assessment:
    """Say what suggests that ``units`` are dependent, and which option would allow for it.

    ``ranks`` are the rows' indices in time, if they are dated or in blocks.
    """
    if (influence := fitter.row_influence(standard)) is None:
        return Assessment()
    if units.trials is not None:
        return Assessment(_assess_trials(influence, units, fitter.parameters))
    stratum_of_row = units.to_rows(units.stratum)
    responses = np.nan_to_num(fitter.observations)
    groupings = [
        grouping
        for grouping in list_groupings(rows)
        if not dependence.is_constant_within(stratum_of_row, grouping.codes)
    ]
    if groupings and responses.shape[1]:
        order = np.argsort(responses[:, 0], kind="stable")
        groupings = [
            grouping for grouping in groupings if not _is_response(grouping, responses, order)
        ]
    if groupings and ranks is not None:
        order = np.argsort(ranks, kind="stable")
        groupings = [grouping for grouping in groupings if not _is_period(grouping, ranks, order)]
    influence = dependence.centred(
        influence, None if units.stratum_of_unit is None else stratum_of_row
    )
    if units.noun == "group":
        if (found := find_dependence_across_groups(fitter, influence, groupings, units)) is None:
            return Assessment()
        lines = (describe_fixed_grouping(found),)
        return Assessment(notes=lines) if found.is_modelled else Assessment(cautions=lines)
    cautions: tuple[str, ...] = ()
    if units.noun == "block":
        assert ranks is not None and units.unit_of_row is not None
        cautions = _assess_blocks(influence, units, ranks)
        groupings = [
            grouping
            for grouping in groupings
            if not dependence.is_constant_within(grouping.codes, units.unit_of_row)
        ]
    if (found := find_dependence(fitter, influence, groupings)) is not None:
        cautions += (describe_dependence(found),)
        influence = dependence.centred(influence, found.grouping.codes)
    if units.noun != "block" and not (ranks is not None and is_monotonic(ranks)):
        cautions += _assess_order(fitter, influence, rows, responses)
    return Assessment(cautions)


def _assess_trials(influence: Array, units: Units, parameter_count: int) -> tuple[str, ...]:
    """``influence`` is that of all the trials of each kind."""
    assert units.trials is not None and units.row_of_kind is not None
    row_count = len(np.unique(units.row_of_kind))
    # A multinomial row has a free count for each outcome but one.
    free_count = max(row_count, len(units) - row_count)
    residual_count = free_count - parameter_count
    if residual_count <= 0:
        return ()
    found = dependence.assess_dispersion(
        influence, units.trials, units.row_of_kind, units.stratum, residual_count / free_count
    )
    if found is None:
        return ()
    remedy = "Pass units='rows' to resample the rows, or give the model a rate for each row."
    if found.chance < _DISPERSION_LEVEL:
        return (
            f"The {row_count:,} rows disagree more than independent trials would, with about "
            f"{found.factor:.2g} times the variance. Bags of trials cannot show that. {remedy}",
        )
    if residual_count < _MIN_RESIDUAL_ROWS:
        return (
            f"The {row_count:,} rows share parameters, and are too few to show whether they "
            f"disagree more than independent trials would. {remedy}",
        )
    return ()


def _assess_blocks(influence: Array, units: Units, ranks: Array) -> tuple[str, ...]:
    series = dependence.centred(dependence.totals(influence, ranks))
    if dependence.autocorrelated(series, _SERIES_LEVEL) and dependence.has_long_memory(series):
        return (
            "The rows' memory is too long for blocks, as that of a random walk or of a trend that "
            "the model lacks is. So even the bagged intervals are too narrow. Model the changes "
            "between rows, or add the trend or a lag.",
        )
    assert units.unit_of_row is not None
    by_block = dependence.centred(dependence.totals(influence, units.unit_of_row))
    if dependence.autocorrelated(by_block, _SERIES_LEVEL):
        return (
            "Neighbouring blocks move together, so the rows' memory is too long for these blocks. "
            "Pass a greater length, as groups=bb.Blocks(length).",
        )
    return ()


def _assess_order(
    fitter: Fitter, influence: Array, rows: Rows, responses: Array
) -> tuple[str, ...]:
    """Test for autocorrelation along each unsorted date column, and in the order of the rows."""
    dates = list_unsorted_dates(rows)
    level = _SERIES_LEVEL / (1 + len(dates))
    for name, ranks in dates:
        if dependence.autocorrelated(dependence.totals(influence, ranks), level):
            return (
                f"Rows that are close in {name!r} move together, so resampling single rows "
                "understates how the estimates vary. If it dates the rows, sort them by it or make "
                "it the index, and they get blocks. If it is a predictor, add it to the model.",
            )
    if (
        responses.shape[1]
        and dependence.is_sorted(responses[:, 0])
        and not dependence.is_in_span(np.arange(len(responses)), fitter.get_predictors())
    ):
        influence = dependence.remove_response_trend(influence, responses[:, 0])
    if not dependence.autocorrelated(influence[:_MAX_SERIES_ROWS], level):
        return ()
    return (
        "Neighbouring rows move together, so resampling single rows understates how the "
        "estimates vary. If the rows are in order of time, pass groups=bb.Blocks(). If they "
        "are sorted by subject or site, pass that as groups=. If they are sorted by their "
        "outcome, there is no cause for doubt.",
    )


def _is_response(grouping: Grouping, responses: Array, order: Array) -> bool:
    """Return whether the groups are only the values of the response, or ranges of it.

    ``order`` sorts the first column of ``responses``.
    """
    if dependence.is_constant_within(grouping.codes, responses):
        return len(np.unique(responses, axis=0)) > grouping.codes.max() / 2
    is_boundary = np.diff(grouping.codes[order]) != 0
    if is_boundary.sum() > grouping.codes.max():
        return False
    # Sites that lie far apart are ranges too, but have wide gaps between them.
    gaps = np.diff(responses[order, 0])
    typical_gap = np.quantile(gaps[gaps > 0], 0.9) if gaps.any() else 0
    return bool(gaps[is_boundary].max() <= _GAP_RATIO * typical_gap)


def _is_period(grouping: Grouping, ranks: Array, order: Array) -> bool:
    """Return whether each group is a range of several dates. ``order`` sorts their ``ranks``."""
    change_count = np.count_nonzero(np.diff(grouping.codes[order]))
    return bool(change_count == grouping.codes.max() < ranks.max())
