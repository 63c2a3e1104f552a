"""The out-of-bag estimator: w_-i is the mean of the bags that happen to omit unit i.

It needs no new fit, and over all bags it is exact. Over a sample of bags it is noisy.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.influence.probe import Probe, Spread, leaving_out
from bayesbag.resampling.bags import Bags
from bayesbag.running.workers import Workers


class _Fold(NamedTuple):
    sums: Array
    """For each unit over the bags that omit it, and last over all bags."""
    weights: Array
    square: Array
    """The sum of the squared points, over all bags."""


def out_of_bag_differences(
    probe: Probe, bags: Bags, spread: Spread, workers: Workers
) -> Iterator[Array]:
    """Yield w - w_-i for runs of units, as ``estimate`` takes it. Also fills ``spread``."""
    first, width = np.zeros(1, int), int(probe.widths.sum())
    origin = probe.points(probe.fits(bags, first, bags.counts(first)))[0]
    threaded = probe.fitter.threaded or probe.stored is not None
    for units in probe.unit_chunks(len(bags.units), spread.folds * origin.itemsize // 4):
        task = partial(_fold, probe, bags, spread.folds, origin, units)
        folds = list(workers.map(task, range(spread.folds), threaded=threaded))
        for index, fold in enumerate([] if units.start else folds):
            mean = fold.sums[-1] / fold.weights[-1]
            variance = fold.square / fold.weights[-1] - mean**2
            spread.add(index, fold.weights[-1], origin + mean, variance)

        def means(part: slice, folds: list[_Fold] = folds) -> Array:
            sums = np.stack([fold.sums[part] for fold in folds], 1)
            return leaving_out(sums, np.stack([fold.weights[part] for fold in folds], 1), 1)

        whole = means(slice(-1, None))
        for part in chunks(units.stop - units.start, 2**21 // (spread.folds * width)):
            yield whole - means(part)


def _fold(probe: Probe, bags: Bags, folds: int, origin: Array, units: slice, index: int) -> _Fold:
    own, rows = np.arange(index, bags.size, folds), units.stop - units.start + 1
    # With one fold the result is exact, and keeps every digit.
    kind = float if folds == 1 else np.result_type(origin, np.float32)
    fold = _Fold(np.zeros((rows, len(origin)), kind), np.zeros(rows), np.zeros(len(origin)))
    most = probe.fitter.block_size if probe.stored is None else 4096
    for block in chunks(len(own), min(2**22 // max(len(bags.units), len(origin)), most)):
        counts, probability = bags.counts(own[block]), bags.probability[own[block]]
        points = (probe.points(probe.fits(bags, own[block], counts)) - origin).astype(
            kind, copy=False
        )
        omits = np.vstack([counts[:, units].T == 0, np.ones(len(counts))]) * probability
        fold.sums[:] += omits.astype(kind) @ points
        fold.weights[:] += omits.sum(1)
        fold.square[:] += probability.astype(kind) @ points**2
    return fold
