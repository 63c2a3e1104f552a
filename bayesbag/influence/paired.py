"""The paired estimator: w - w_-i = p E[A(c) - A(c') | i is in c], with c' coupled to c.

The two fits of a pair nearly cancel, so it needs far fewer bags than comparing averages does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from rich.progress import Progress
from scipy import sparse

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.fits import Fits
from bayesbag.influence.probe import Probe, Spread, leaving_out
from bayesbag.resampling.bags import Bags
from bayesbag.running.workers import Workers

_LEAST_REFITS = 2
"""For a unit whose pairs cannot be reweighted: two folds, so that it has an error."""
_RARELY_FAILED = 0.2
"""A unit with a larger share of such pairs gets those refits whatever the budget."""
_BAGS_FOR_SPREAD = 512
"""Their variance gives the certificate to about 6%."""


class Effort(NamedTuple):
    folds: int
    bags: int
    """How many of the first bags may be used."""
    quota: Array
    """Each unit's pairs per fold, at most."""
    refits: float
    """About how many pairs to refit, of those that cannot be reweighted."""


class _Pairs(NamedTuple):
    owners: Array
    """Each pair's bag, by its place in a group of bags."""
    units: Array
    changes: sparse.csr_array


@dataclass
class _Fold:
    sums: Array
    pairs: Array
    points: list[tuple[float, Array, Array]] = field(default_factory=list)
    """The number, mean and variance of the bags' points, block by block."""
    waiting: list[tuple[int, Array, Array, sparse.csr_array]] = field(default_factory=list)
    """Pairs to refit: a bag, its point, the units, and their changes to its counts."""


def paired_differences(
    probe: Probe, bags: Bags, effort: Effort, workers: Workers, spread: Spread | None = None
) -> Iterator[Array]:
    """Yield w - w_-i for runs of units, as ``estimate`` takes it. Also fills ``spread``."""
    inclusion, parts = bags.inclusion(), probe.unit_chunks(len(bags.units), effort.folds)
    threaded = probe.fitter.threaded or probe.stored is not None
    with workers.progress() as progress:
        bar = progress.add_task("Leaving units out", total=len(parts) * effort.folds)
        for units in parts:
            least = _BAGS_FOR_SPREAD if spread is not None and not units.start else 0
            task = partial(_reweight_fold, probe, bags, effort, units, least)
            folds = list(
                workers.map(
                    task,
                    range(effort.folds),
                    threaded=threaded,
                    done=lambda *_: progress.advance(bar),
                )
            )
            if spread is not None:
                for index, fold in enumerate(folds):
                    for block in fold.points:
                        spread.add(index, *block)
            share = (units.stop - units.start) / len(bags.units)
            _refit(probe, bags, folds, effort.refits * share, workers, progress)
            for part in chunks(
                units.stop - units.start, 2**21 // (effort.folds * int(probe.widths.sum()))
            ):
                sums = np.stack([fold.sums[part] for fold in folds], 1)
                means = leaving_out(sums, np.stack([fold.pairs[part] for fold in folds], 1), 1)
                chance = inclusion[units][part]
                means[chance == 0] = 0
                means *= chance[:, None, None]
                yield means


def _reweight_fold(
    probe: Probe, bags: Bags, effort: Effort, units: slice, least: int, index: int
) -> _Fold:
    size, width = units.stop - units.start, int(probe.widths.sum())
    # With one fold the result is exact, and keeps every digit.
    fold = _Fold(
        np.zeros((size, width), float if effort.folds == 1 else np.float32), np.zeros(size)
    )
    wanted = effort.quota[units] * (bags.inclusion()[units] > 0)
    in_fold = np.arange(index, effort.bags, effort.folds)
    for block in chunks(len(in_fold), min(probe.fitter.block_size, 2**21 // len(bags.units), 32)):
        bag_ids = in_fold[block]
        if bag_ids[0] >= least and not (wanted > 0).any():
            break
        counts = bags.counts(bag_ids)
        fits = probe.fits(bags, bag_ids, counts)
        points = probe.points(fits)
        if least:
            fold.points.append((len(points), points.mean(0), points.var(0)))
        for group in chunks(len(bag_ids), probe.fitter.reweights or len(bag_ids)):
            owners, dropped, changes = [], [], []
            for place, (bag, own) in enumerate(zip(bag_ids[group], counts[group], strict=True)):
                held = np.flatnonzero(bags.holds(own[units]) & (wanted > 0))
                if len(held):
                    wanted[held] -= 1
                    owners.append(np.full(len(held), place))
                    dropped.append(held)
                    changes.append(bags.without(bag, own, held + units.start))
            if owners:
                pairs = _Pairs(
                    np.concatenate(owners), np.concatenate(dropped), sparse.vstack(changes, "csr")
                )
                trusted = _add_reweighted(probe, bags, fold, fits.take(group), points[group], pairs)
                for place in np.unique(pairs.owners[~trusted]):
                    left = ~trusted & (pairs.owners == place)
                    waiting = (
                        int(bag_ids[group][place]),
                        points[group][place],
                        pairs.units[left],
                        pairs.changes[left],
                    )
                    fold.waiting.append(waiting)
    return fold


def _add_reweighted(
    probe: Probe, bags: Bags, fold: _Fold, fits: Fits, points: Array, pairs: _Pairs
) -> Array:
    """Add the pairs that reweighting can be trusted with, and say which those were."""
    trusted = np.zeros(len(pairs.units), bool)
    if not probe.fitter.reweights:
        return trusted
    move = probe.fitter.reweight(fits)
    at_once = min(2**23 // points.shape[1], 2**21 // probe.fitter.fit_size, 2048)
    for part in chunks(len(trusted), at_once):
        owners, units = pairs.owners[part], pairs.units[part]
        moved, trusted[part] = move(owners, bags.units.to_rows(pairs.changes[part]))
        after = probe.points(moved)
        # Bag by bag, since within one bag no unit comes twice.
        for place in np.unique(owners):
            own = (owners == place) & trusted[part]
            fold.sums[units[own]] += points[place] - after[own]
            fold.pairs[units[own]] += 1
    return trusted


def refits_by_unit(failed: Array, trusted: Array, budget: float) -> Array:
    """How many of each unit's pairs to refit, from how many could not and could be reweighted.

    In a hierarchy nearly every row has a few that could not, mostly for the row that refilled the
    bag. Past the budget, the other pairs of such a unit stand for those.
    """
    share = failed / (failed + trusted).clip(1)
    rank = np.argsort(-share, kind="stable").argsort()
    failed = failed * ((share > _RARELY_FAILED) | (rank < budget / _LEAST_REFITS))
    fair = np.ceil(failed * min(budget / failed.sum(), 1))
    return np.minimum(failed, np.maximum(fair, _LEAST_REFITS))


def _refit(
    probe: Probe,
    bags: Bags,
    folds: list[_Fold],
    budget: float,
    workers: Workers,
    progress: Progress,
) -> None:
    """Refit each unit's first waiting pairs, and let them stand for all of its waiting pairs."""
    waiting = sorted(
        (entry for fold in folds for entry in fold.waiting), key=lambda entry: entry[0]
    )
    if not waiting:
        return
    trusted = np.sum([fold.pairs for fold in folds], 0)
    failed = np.bincount(np.concatenate([entry[2] for entry in waiting]), minlength=len(trusted))
    allowed = refits_by_unit(failed, trusted, budget)
    left, tasks, owners = allowed.copy(), [], []
    for bag, point, units, changes in waiting:
        chosen = np.flatnonzero(left[units] > 0)
        left[units[chosen]] -= 1
        if len(chosen):
            tasks.append((bag, changes[chosen]))
        owners += [(folds[bag % len(folds)], point, unit) for unit in units[chosen]]
    bag_ids = np.concatenate([np.full(changes.shape[0], bag) for bag, changes in tasks])
    changes = sparse.vstack([changes for _, changes in tasks], format="csr")
    blocks = list(chunks(len(bag_ids), probe.fitter.block_size))
    bar = progress.add_task("Refitting", total=len(bag_ids))
    work = ((bag_ids[block], changes[block]) for block in blocks)
    refit = partial(_refit_block, replace(probe, stored=None), bags)
    for points, block in zip(
        workers.map(refit, work, threaded=probe.fitter.threaded), blocks, strict=True
    ):
        for (fold, point, unit), moved in zip(owners[block], points, strict=True):
            weight = failed[unit] / allowed[unit]
            fold.sums[unit] += weight * (point - moved)
            fold.pairs[unit] += weight
        progress.advance(bar, block.stop - block.start)
    progress.remove_task(bar)


def _refit_block(probe: Probe, bags: Bags, task: tuple[Array, sparse.csr_array]) -> Array:
    bag_ids, changes = task
    distinct, place = np.unique(bag_ids, return_inverse=True)
    counts = bags.counts(distinct)[place] + changes.toarray()
    # The same bag number gives the same random numbers, so the pair's noise cancels too.
    return probe.points(probe.fits(bags, bag_ids, counts))
