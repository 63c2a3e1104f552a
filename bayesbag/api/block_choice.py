"""Order rows in time, and choose how many of them make a block."""

from functools import partial

import numpy as np

from bayesbag.common.arrays import Array, chunks, is_monotonic
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.function_fitter import FunctionFitter
from bayesbag.fitters.protocol import Fitter
from bayesbag.influence import dependence
from bayesbag.inputs.row_dates import compute_date_ranks
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.units import Rows, Units
from bayesbag.running.workers import Workers

_DATED_LEVEL = 0.04
"""The probability that independent dated rows get blocks."""
_MAX_LEFT_OUT_DATES = 400
"""Of a function's rows, each left out in turn. A range from the middle shows their memory."""
_MAX_OUTPUTS = 32
_MIN_BLOCK_DATES = 3


def compute_row_order(rows: Rows, single_rows: Units) -> Array:
    """Return each row's index in the order of strata, and then of dates if there are any."""
    ranks = compute_date_ranks(rows, single_rows.labels, _MIN_BLOCK_DATES)
    if ranks is None or is_monotonic(ranks[single_rows.by_stratum]):
        return single_rows.place
    return np.argsort(np.lexsort((ranks, single_rows.stratum)))


def choose_block_length(
    fitter: Fitter, standard: Fits, ranks: Array, seed: int, workers: Workers, only_if_needed: bool
) -> int:
    """Return the length of a block, in steps of ``ranks``. ``fitter`` started from ``standard``."""
    step_count = int(ranks.max()) + 1
    if (influence := fitter.row_influence(standard)) is not None:
        influence = dependence.totals(influence, ranks)
    else:
        assert isinstance(fitter, FunctionFitter)
        start = max(step_count - _MAX_LEFT_OUT_DATES, 0) // 2
        middle = np.arange(step_count)[start : start + _MAX_LEFT_OUT_DATES]
        parts = [middle[part] for part in chunks(len(middle), fitter.block_size)]
        compute_outputs = partial(_compute_outputs_without, fitter, ranks, seed)
        influence = np.vstack(list(workers.map(compute_outputs, parts, threaded=fitter.threaded)))
    influence = dependence.centred(influence)
    if not dependence.autocorrelated(influence, _DATED_LEVEL, either_sign=True):
        return 1 if only_if_needed else dependence.block_length(influence, step_count)
    return max(dependence.block_length(influence, step_count), 2)


def _compute_outputs_without(
    fitter: FunctionFitter, ranks: Array, seed: int, dropped: Array
) -> Array:
    # One bag ID for all, so that a random function's noise cancels.
    batch = Batch(1.0 * (ranks != dropped[:, None]), np.full(len(dropped), STANDARD), seed)
    outputs = fitter.fit(batch).outputs.reshape(len(dropped), -1)
    return outputs[:, :: -(-outputs.shape[1] // _MAX_OUTPUTS)]
