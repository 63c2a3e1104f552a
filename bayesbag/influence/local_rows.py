"""Find the rows whose prediction reads a local value. Bags say nothing about those."""

from collections.abc import Callable

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.predictive import Seed
from bayesbag.influence.predictors import CHUNK_VALUES, Predictor

_SWAPS, _DRAWS, _LEAST_BAGS = 8, 2000, 4
_WIDER = 9
"""In variance. A row that is so much less sure in the bags without some units rests on them."""

Evaluate = Callable[[Array, Seed], Array]
"""From draws to draws x rows x anything."""


@np.errstate(all="ignore")
def local_rows(predictor: Predictor, evaluate: Evaluate, rows: int) -> Array:
    local, bags = np.zeros(rows, bool), predictor.bags
    if (own := predictor.fitter.local_parameters(bags.units)) is not None:
        draws = predictor.standard_draws(_SWAPS)
        before, after = (evaluate(each, [0]) for each in (draws, np.where(own, draws[::-1], draws)))
        local |= ~np.isclose(before, after, 1e-10, 0, True).reshape(_SWAPS, rows, -1).all((0, 2))
    if not predictor.resting:
        return local
    draws, ids = predictor.bag_draws(_DRAWS)
    lacking = np.vstack(
        [
            np.column_stack([~counts[:, units].any(1) for units in predictor.resting])
            for counts in map(bags.counts, (ids[part] for part in predictor.blocks(len(ids))))
        ]
    )
    lacking = lacking[:, (lacking.sum(0) >= _LEAST_BAGS) & ((~lacking).sum(0) >= _LEAST_BAGS)]
    centre = np.median(evaluate(predictor.standard_draws(_SWAPS), [0]), 0)
    without, total = np.zeros((lacking.shape[1], centre.size)), np.zeros(centre.size)
    for part in chunks(len(ids), CHUNK_VALUES // (centre.size * draws.shape[1])):
        values = evaluate(np.concatenate(draws[part]), [part.start]) - centre
        squares = (values**2).clip(max=1e200).reshape(-1, draws.shape[1], centre.size).mean(1)
        without += lacking[part].T @ squares
        total += squares.sum(0)
    held = (total - without) / (~lacking).sum(0)[:, None]
    wider = without / lacking.sum(0)[:, None] > _WIDER * held
    return local | wider.any(0).reshape(rows, -1).any(1)
