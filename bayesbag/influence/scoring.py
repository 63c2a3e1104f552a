"""Score a model, or an average of several, with and without bagging.

The bags that omit a unit are bags of the data without it. So their mean predictive density of the
unit is the bagged posterior's leave-one-out score, with no weights and no new fit.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesbag.common.arrays import Array, chunks
from bayesbag.influence import folds
from bayesbag.influence.densities import Densities, Standard
from bayesbag.influence.folds import FOLDS
from bayesbag.influence.predictors import CHUNK_VALUES
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.running.workers import Workers

_FEWEST_AT_ONCE, _LEAST_PARTS = 8, 4
"""Bags in one task; and tasks, where drawing from bags is work enough to share among cores."""


class Mixing(NamedTuple):
    """The log weights of several models."""

    bags: Array
    """Bags x models."""
    standard: Array


class Scored(NamedTuple):
    """The estimates are as in ``folds``, for each model and last for the average of several."""

    bagged: list[Array]
    standard: list[Standard]
    bags: int
    """How many were used."""
    local: Array
    """Marks the new rows whose bagged density is the standard one."""


@np.errstate(all="ignore")
def scored(
    models: Sequence[Densities], mixing: Mixing | None, bags: Bags, workers: Workers
) -> Scored:
    if bags.size < FOLDS and not bags.enumerated:
        raise ValueError(f"A score takes at least {FOLDS} bags; this result has {bags.size}.")
    first, used = models[0], max(model.bags for model in models)
    bagged = _bagged(models, mixing, bags, used, workers)
    standard = [model.standard() for model in models]
    if mixing is not None:
        standard.append(_averaged(standard, mixing.standard, first.rows is None))
    local = np.zeros(first.size, bool)
    if first.rows is not None:
        local = np.any([model.local() for model in models], 0)
        bagged = [
            np.where(local, own.estimate, each) for own, each in zip(standard, bagged, strict=True)
        ]
    return Scored(bagged, standard, used, local)


def _bagged(
    models: Sequence[Densities], mixing: Mixing | None, bags: Bags, used: int, workers: Workers
) -> list[Array]:
    first, units, draws = models[0], bags.units, max(model.draws for model in models)
    size = CHUNK_VALUES // (max(first.size, first.predictor.rows) * draws)
    size = size if draws == 1 else min(size, -(-used // _LEAST_PARTS))
    parts = list(chunks(used, max(size, _FEWEST_AT_ONCE)))
    task = partial(_sums, models, mixing, bags, used)
    log_sums = np.full((len(models) + (mixing is not None), FOLDS, first.size), -np.inf)
    weights = np.zeros(log_sums.shape[1:])
    for touched, own, shares in workers.map(task, parts) if len(parts) > 1 else map(task, parts):
        log_sums[:, touched] = np.logaddexp(log_sums[:, touched], own)
        weights[touched] += shares
    if (seldom := (weights > 0).sum(0) < 2).any():
        raise ValueError(
            f"Too few of the {used:,} bags omit {units.noun} {units.labels[seldom.argmax()]}, so "
            "it cannot be scored as left out. Fit more bags, or score new data."
        )
    pairs = zip(log_sums, folds.peak(log_sums, 1), strict=True)
    return [folds.from_sums(np.exp(own - level), weights, level) for own, level in pairs]


@np.errstate(all="ignore")
def _sums(
    models: Sequence[Densities], mixing: Mixing | None, bags: Bags, used: int, part: slice
) -> tuple[slice, Array, Array]:
    """The folds that these bags add to, the logs of their weighted densities, and the weights."""
    ids, left_out = np.arange(part.start, part.stop), models[0].rows is None
    counts = bags.counts(ids)
    batch = Batch(bags.units.to_rows(counts), ids, bags.seed)
    shares = bags.omits(counts) if left_out else np.ones((len(ids), 1))
    logs = [model.in_bags(batch, shares > 0 if left_out else None) for model in models]
    if mixing is not None:
        draws = min((own.shape[1] for own in logs if own.shape[1] > 1), default=1)
        weighed = [own[:, :draws] + mixing.bags[ids, k, None, None] for k, own in enumerate(logs)]
        logs.append(reduce(np.logaddexp, weighed))
    fold = ids * FOLDS // used
    in_fold, found = 1.0 * (fold == np.arange(fold[0], fold[-1] + 1)[:, None]), []
    if bags.enumerated:
        shares = shares * bags.probability[ids, None]
    for own in logs:
        top = folds.peak(np.where(shares > 0, own.max(1), -np.inf))
        own -= top
        # A bag that holds the unit may be far above the rest, and has no share.
        np.exp(own.clip(max=0, out=own), out=own)
        if bags.enumerated:
            # All the bags are there, so only their draws are noise. Those make the folds.
            each = (own * shares[:, None]).sum(0)
            runs = np.array_split(each.repeat(FOLDS, 0), FOLDS)
            found.append(np.log([run.mean(0) for run in runs]) + top)
        else:
            found.append(np.log(in_fold @ (own.mean(1) * shares)) + top)
    if bags.enumerated:
        return slice(None), np.array(found), shares.sum(0)
    touched = slice(fold[0], fold[-1] + 1)
    return touched, np.array(found), in_fold @ shares


def _averaged(each: Sequence[Standard], log_weights: Array, left_out: bool) -> Standard:
    """Without a unit, the models have other weights."""
    estimates, weights = np.array([own.estimate for own in each]), log_weights[:, None, None]
    if left_out:
        changes = [-own.estimate if own.change is None else own.change for own in each]
        weights = weights + np.array(np.broadcast_arrays(*changes, estimates[0])[:-1])
    average = logsumexp(weights + estimates, 0) - logsumexp(weights, 0)
    return Standard(average, refitted=sum(own.refitted for own in each))
