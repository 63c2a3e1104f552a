"""A posterior predictive check: the observed responses beside replicates of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.predictive import ResponseType
from bayesbag.influence.predictors import CHUNK_VALUES, Predictor
from bayesbag.results import check_statistics
from bayesbag.results.censoring import (
    CensoredSample,
    censor_values,
    draw_lower_limits,
    draw_upper_limits,
)
from bayesbag.results.check_statistics import Check, is_whole
from bayesbag.results.prediction import Prediction
from bayesbag.results.summaries import interval_ends

_MAX_REPLICATES = 1000
_MIN_REPLICATES = 100
_MAX_VALUES = 2**23
"""Replicates x values, unless that gives fewer than ``_MIN_REPLICATES``."""
_TYPE_REPLICATES = 100
"""How many replicates show whether a response is binary, a count or continuous."""
_INTERVAL_PROBABILITIES = list(interval_ends(0.89).values())


def compute_check_tables(predictor: Predictor, var: str | None = None) -> dict[str, pd.DataFrame]:
    """Return some statistics and a histogram: as observed, and their 89% replicate intervals."""
    model, response_type = predictor.fitter.row_model(None, False, var).prepare_replication()
    if model.observed is None:
        raise ValueError(f"{model.name!r} has no observed values to check.")
    prediction = Prediction(predictor, None, var, model)
    is_observed = ~np.isnan(model.observed.astype(float))
    observed = model.observed[is_observed].astype(float)

    def select_observed(values: Array | None, default: float) -> Array:
        return np.broadcast_to(default if values is None else values, is_observed.shape)[
            is_observed
        ]

    lower = select_observed(response_type.lower, -np.inf)
    upper = select_observed(response_type.upper, np.inf)
    observed_sample = censor_values(observed[None], lower, upper)
    draw_count = int(np.clip(_MAX_VALUES // is_observed.size, _MIN_REPLICATES, _MAX_REPLICATES))
    replicates = {
        kind: prediction.replicates(draw_count, standard=kind == "standard")
        for kind in ("bagged", "standard")
    }
    has_lower = bool(np.isfinite(lower).any())
    has_upper = bool(np.isfinite(upper).any())
    if has_lower or has_upper:
        check = check_statistics.make_censored_check(observed_sample, has_lower, has_upper)
    else:
        examples = replicates["standard"][:_TYPE_REPLICATES]
        check = _select_check(model.observed, is_observed, examples, response_type, model.items)

    def summarize_sample(sample: CensoredSample) -> tuple[pd.DataFrame, pd.DataFrame]:
        histogram = pd.DataFrame(check.compute_histogram(sample.values), columns=check.bins.index)
        return pd.DataFrame(check.compute_statistics(sample)), histogram

    rng = np.random.default_rng([predictor.bags.seed, len(observed)])
    statistics, histogram = (
        table.iloc[0].to_frame("observed").astype(float)
        for table in summarize_sample(observed_sample)
    )
    for kind, values in replicates.items():
        summaries = []
        for part in chunks(len(values), CHUNK_VALUES // len(observed)):
            uncensored = values[part][:, is_observed].astype(float)
            sample = censor_values(
                uncensored,
                draw_lower_limits(observed, lower, len(uncensored), rng),
                draw_upper_limits(observed, upper, len(uncensored), rng),
            )
            summaries.append(summarize_sample(sample))
        for table, parts in zip((statistics, histogram), zip(*summaries, strict=True), strict=True):
            low, high = np.quantile(np.vstack(parts), _INTERVAL_PROBABILITIES, 0, method="nearest")
            table[f"{kind}_low"] = low.astype(float)
            table[f"{kind}_high"] = high.astype(float)
    return {
        "statistics": statistics.rename_axis(model.name),
        "histogram": histogram.assign(**{name: check.bins[name].to_numpy() for name in check.bins}),
    }


def _select_check(
    response: Array,
    is_observed: Array,
    examples: Array,
    response_type: ResponseType,
    item_names: Sequence[object] | None,
) -> Check:
    """Choose the statistics of an uncensored response, from its type and some replicates."""
    observed = response[is_observed].astype(float)
    values = np.vstack([observed, examples[:, is_observed]])
    if response_type.levels is not None:
        return check_statistics.make_categorical_check(observed, response_type.levels)
    if response_type.trials is not None and (response_type.trials > 1).any():
        trials = np.broadcast_to(response_type.trials, response.shape)[is_observed]
        return check_statistics.make_binomial_check(observed, trials.astype(float))
    if not is_whole(values) or values.min() < 0:
        has_zeros = is_whole(observed) or bool((values == 0).any())
        return check_statistics.make_continuous_check(observed, has_zeros)
    has_levels = response.ndim == 2 and response.shape[1] > 1 and is_observed.all()
    if has_levels and (examples.sum(2) == response.sum(1)).all():
        levels = range(response.shape[1]) if item_names is None else item_names
        return check_statistics.make_multinomial_check(observed, levels)
    if values.max() <= 1:
        return check_statistics.make_binary_check()
    return check_statistics.make_count_check(observed)
