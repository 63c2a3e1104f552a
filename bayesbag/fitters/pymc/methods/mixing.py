"""The checks that chains (chains, draws, coordinates) have mixed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import BagError
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.model.graph import ModelGraph


CHAINS = 4
"""The fewest with which R-hat is to be trusted (Vehtari et al. 2021)."""
MOST_DIVERGENT = 0.003
"""The share of transitions that may diverge: what a sound model shows now and then."""

_R_HAT_LIMITS = ((400, 1.1), (2000, 1.05), (np.inf, 1.02))
"""For fewer than so many draws in all, the largest R-hat that noise alone would give."""
_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_SHARE = 400, 0.1
"""Effective draws, which give a mean to 0.05 sd; or in a short run, this share of its draws."""
_MOST_WATCHED, _LOOSE_R_HAT = 5, 1.5
"""A discrete variable with more values is judged by their mean, and each by a looser limit:
among many that seldom change, some always fail the usual one."""
_SUSPECTS = 48
"""By each sign of trouble, among more series than four times that."""
_RUNAWAY_GROWTH = 1e12
"""No proper posterior is so many times wider than where its chains began."""


class Verdict(NamedTuple):
    positions: Array
    """Chains, draws, coordinates."""
    r_hat: float
    ess: float
    """The least effective sample size of any coordinate."""
    divergences: float
    cause: str | None
    """Why the run failed, if it did."""
    restarts: int = 0
    """How many chains were stuck far below the others while warming up, and started again."""


def judge(
    graph: ModelGraph,
    positions: Array,
    divergences: float,
    transitions: int,
    share: float = MOST_DIVERGENT,
) -> Verdict:
    """Check R-hat, with a limit that allows for its own noise, effective draws and divergences.

    A continuous coordinate that never moves fails. A discrete one passes, since the fit to all
    the data has shown that it can move.
    """
    total = positions.shape[0] * positions.shape[1]
    limit = next(limit for draws, limit in _R_HAT_LIMITS if total < draws)
    coordinates, limits, watched = _watched(graph, positions, limit)
    suspects = _suspects(watched, limits)
    coordinates, limits, watched = coordinates[suspects], limits[suspects], watched[..., suspects]
    ratios = np.nan_to_num(r_hat(watched), nan=np.inf, posinf=np.inf)
    strict = limits == limit
    sizes = np.nan_to_num(effective_draws(watched[..., strict]))
    cause = None
    if (ratios > limits).any():
        worst = int((ratios / limits).argmax())
        cause = (
            f"its chains disagree about {graph.coordinate_name(coordinates[worst])} "
            f"(R-hat {ratios[worst]:.2f}). The posterior has modes that a chain cannot cross, and "
            "that cannot be weighed, or it is improper. Order a mixture's labels, sum a discrete "
            "variable out, or give that variable a tighter prior."
        )
    elif sizes.min(initial=total) < min(_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_SHARE * total):
        slowest = graph.coordinate_name(coordinates[strict][sizes.argmin()])
        cause = (
            f"its chains move too slowly in {slowest} "
            f"({sizes.min():.0f} effective draws of {total}). Give that variable a tighter prior, "
            "or write the model so that it is less tied to the others."
        )
    elif divergences > share * transitions:
        cause = (
            f"{divergences:.0f} of {transitions} NUTS transitions diverged. Write a hierarchy in "
            "non-centred form, or give its scales tighter priors."
        )
    highest = float(ratios.max(initial=1.0, where=strict | (ratios > limits)))
    return Verdict(positions, highest, float(sizes.min(initial=total)), divergences, cause)


def _watched(graph: ModelGraph, positions: Array, limit: float) -> tuple[Array, Array, Array]:
    """For each series that is checked: its coordinate, its limit on R-hat, and its values."""
    coordinates, limits, series = list(range(positions.shape[2])), [], [positions]
    for slot in graph.slots:
        many = slot.discrete and slot.size > _MOST_WATCHED
        limits += [_LOOSE_R_HAT if many else limit] * slot.size
    for slot in graph.slots:
        if slot.discrete and slot.size > _MOST_WATCHED:
            coordinates.append(slot.span.start)
            limits.append(limit)
            series.append(positions[..., slot.span].sum(2, keepdims=True))
    values = np.concatenate(series, 2)
    kept = graph.continuous[coordinates] | (np.ptp(values, axis=(0, 1)) > 0)
    return np.array(coordinates)[kept], np.array(limits)[kept], values[..., kept]


@np.errstate(all="ignore")
def _suspects(chains: Array, limits: Array) -> Array:
    """The series that could be the worst. ArviZ takes one at a time, which is slow for thousands.

    They are screened all at once, by what its checks look at: how far the ranks of half chains
    lie apart and differ in spread, and how long they are remembered.
    """
    from scipy.stats import rankdata

    count, length, size = chains.shape
    if size <= 4 * _SUSPECTS:
        return np.arange(size)
    values = np.moveaxis(chains[:, : length // 2 * 2], 2, 0).reshape(size, -1)
    ranks = ndtri((rankdata(values, axis=1) - 0.5) / values.shape[1]).reshape(size, 2 * count, -1)
    signs = [
        (own.mean(2).var(1) / own.var(2).mean(1)) / (limits**2 - 1) for own in (ranks, abs(ranks))
    ]
    signs.append(autocorrelation_time(np.moveaxis(ranks, 0, 2)) * (limits == limits.min()))
    return np.unique([np.argsort(-np.nan_to_num(own, nan=np.inf))[:_SUSPECTS] for own in signs])


def refuse_runaway(graph: ModelGraph, batch: Batch, spread: Array, reference: Array) -> None:
    """Stop at a parameter whose spread grows without end."""
    growth = np.nan_to_num(spread / reference, nan=np.inf)
    if growth.max() > _RUNAWAY_GROWTH:
        raise BagError(
            batch.bag_ids[0],
            f"its posterior is improper in {graph.coordinate_name(int(growth.argmax()))}: the "
            "rows that it holds do not pin that variable down. Give it a proper prior.",
        )


def diagnostics() -> Any:
    """ArviZ's, which take a while to import."""
    from arviz_stats.base import array_stats

    return array_stats


@np.errstate(all="ignore")
def r_hat(chains: Array) -> Array:
    """Rank-normalised split R-hat (Vehtari et al. 2021). NaN where the chains never move."""
    return np.array([diagnostics().rhat(each) for each in np.moveaxis(chains, 2, 0)], float)


@np.errstate(all="ignore")
def effective_draws(chains: Array) -> Array:
    """The bulk effective sample size, from the same source."""
    return np.array([diagnostics().ess(each) for each in np.moveaxis(chains, 2, 0)], float)


def autocorrelation_time(chains: Array) -> Array:
    """Draws per independent draw, where each chain may have its own mean and variance."""
    length = chains.shape[1]
    centred = chains - chains.mean(1, keepdims=True)
    spread = centred.std(1, keepdims=True)
    spectrum = np.abs(np.fft.rfft(centred / np.where(spread > 0, spread, 1), 2 * length, 1)) ** 2
    correlation = np.fft.irfft(spectrum.mean(0), axis=0)[: length - length % 2] / length
    # Geyer's initial positive sequence.
    pairs = correlation[0::2] + correlation[1::2]
    return 2 * (pairs * np.logical_and.accumulate(pairs > 0)).sum(0) - 1


def thinned(positions: Array, draws: int) -> Array:
    """Evenly spaced draws, along the axis before the last."""
    return positions[..., (np.arange(draws) * positions.shape[-2]) // draws, :]
