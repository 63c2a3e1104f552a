"""Measure the stability of whatever a result describes, and put labels on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence.measure import Budget, Influence, measure
from bayesbag.influence.probe import Estimate, Points, Probe
from bayesbag.resampling.bags import Bags
from bayesbag.results.stability import Stability
from bayesbag.running.run import Run
from bayesbag.theory.guarantees import Guarantee
from bayesbag.theory.space import Space

_TIE_ERRORS = 3
"""Two leading weights nearly tie when they are within so many Monte Carlo errors."""


class Contest(NamedTuple):
    """Weights on models, whose winner may change when a unit is dropped."""

    standard: Array
    bagged: Array
    mcse: Array
    names: Callable[[Array], Sequence[str]]
    """Takes the models' numbers."""


class Quantity(NamedTuple):
    """Something whose stability is measured."""

    key: str | None
    """Under which the result keeps it. None if it is only carried along."""
    name: str
    space: Space | None
    metric: str = "total variation"
    conditions: Sequence[str] = ()
    """What its guarantee assumes besides the space."""


class View(NamedTuple):
    """How fits become points, in which the quantities lie side by side."""

    points: Points
    widths: Array
    """Each quantity's number of coordinates."""
    stored: Fits | None = None
    """The run's own fits, if they can serve. Otherwise they are fitted again."""


@dataclass(frozen=True)
class Study:
    """Some quantities that are measured in one pass."""

    quantities: Sequence[Quantity]
    standard: View | Callable[[], Estimate]
    """Or what measures the distances without bagging in a way of its own."""
    bagged: View
    budget: Budget
    exponent: float = 1
    """Distance is the lq norm of the coordinates, with this q."""
    contest: Contest | None = None
    """If the first quantity is weights on models. Its coordinates are half of those."""
    fitter: Fitter | None = None
    """In place of the run's own."""
    lower_bound: Callable[[], Estimate] | None = None
    """Takes the place of the first quantity's bagged distances, where those are all noise."""


def measured(study: Study, run: Run, method: str) -> dict[str, Stability]:
    """The stability of each quantity, by its key."""
    fitter, contest = study.fitter or run.live_fitter().for_influence(), study.contest

    def probe(view: View, weights: Array | None) -> Probe:
        centre = None if weights is None else weights / 2
        return Probe(fitter, view.points, view.widths, study.exponent, view.stored, centre)

    standard: Probe | Callable[[], Estimate]
    if isinstance(study.standard, View):
        standard = probe(study.standard, contest.standard if contest else None)
    else:
        standard = study.standard
    bagged = probe(study.bagged, contest.bagged if contest else None)
    influence = measure(standard, bagged, run.bags, run.workers, study.budget, method)
    if study.lower_bound is not None:
        for whole, first in zip(influence.bagged[:4], study.lower_bound()[:4], strict=True):
            whole[..., :1] = first
    found = {
        quantity.key: _labelled(influence, column, run.bags, quantity, None if column else contest)
        for column, quantity in enumerate(study.quantities)
        if quantity.key is not None
    }
    if study.lower_bound is not None:
        key = next(iter(found))
        found[key] = replace(found[key], at_least=True, certificate=None, certificate_mcse=None)
    return found


def _labelled(
    influence: Influence, column: int, bags: Bags, quantity: Quantity, contest: Contest | None
) -> Stability:
    standard, bagged, certificate, estimator = influence
    table = pd.DataFrame(
        {
            "standard": standard.distance[:, column],
            "bagged": bagged.distance[:, column],
            "standard_mcse": standard.distance_mcse[:, column],
            "bagged_mcse": bagged.distance_mcse[:, column],
        },
        index=bags.units.labels,
    )
    if bags.units.trials is not None:
        table["trials"] = bags.units.trials
    if table.index.nlevels == 1:
        table = table.rename_axis("unit")
    winners, near_tie = None, False
    if contest is not None:
        for kind, estimate in (("standard", standard), ("bagged", bagged)):
            distinct, place = np.unique(estimate.winner, return_inverse=True)
            table[f"{kind}_winner"] = np.array(contest.names(distinct))[place]
        first, second = contest.names(
            np.array([contest.standard.argmax(), contest.bagged.argmax()])
        )
        leading, winners = np.argsort(contest.bagged)[-2:], (first, second)
        near_tie = bool(np.ptp(contest.bagged[leading]) < _TIE_ERRORS * contest.mcse[leading].sum())
    return Stability(
        quantity=quantity.name,
        metric=quantity.metric,
        bags=str(bags),
        noun=bags.units.noun,
        method=estimator.value,
        table=table,
        standard_mean_square=float(standard.mean_square[column]),
        standard_mcse=float(standard.mean_square_mcse[column]),
        bagged_mean_square=float(bagged.mean_square[column]),
        bagged_mcse=float(bagged.mean_square_mcse[column]),
        certificate=None if certificate is None else float(certificate[0][column]),
        certificate_mcse=None if certificate is None else float(certificate[1][column]),
        guarantee=guarantee_for(quantity.space, bags, quantity.conditions),
        winners=winners,
        near_tie=near_tie,
    )


def guarantee_for(space: Space | None, bags: Bags, conditions: Sequence[str]) -> Guarantee | None:
    """None unless there is a space, and a scheme that can omit every unit."""
    if space is None or bags.scheme is None or bags.scheme.inclusion(bags.units.strata).max() >= 1:
        return None
    strata, size = tuple(bags.units.strata.tolist()), None if bags.enumerated else bags.size
    return Guarantee(space, bags.scheme, strata, size, tuple(conditions))
