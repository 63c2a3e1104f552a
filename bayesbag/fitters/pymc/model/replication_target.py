"""Prepare a PyMC response for a predictive check: read its type, and remove its censoring."""

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import ResponseType
from bayesbag.fitters.pymc.model.generative import Opened, Target
from bayesbag.fitters.pymc.model.response_means import mean_of
from bayesbag.fitters.pymc.model.symbolic import Symbol, generators, op_name


def make_replication_target(opened: Opened, target: Target) -> tuple[Target, ResponseType]:
    """Return a target whose draws are uncensored, and its type. ``target`` is of the fitted rows.

    A check needs no mean. Where one would have to be integrated, a continuous draw replaces it.
    """
    response_type = target.response_type or ResponseType()
    draw = target.draw
    if draw is None or target.observed is None:
        return target, response_type
    row_count = len(target.observed)

    def is_data(symbols: list[Symbol]) -> bool:
        return not opened.parameters_in(symbols) and not generators(symbols)

    def evaluate_by_value(symbol: Symbol) -> Array:
        return np.broadcast_to(opened.at_fitted([symbol])[0], target.shape)[:row_count].astype(
            float
        )

    name = op_name(draw)
    if name == "CensoredRV" and is_data(limits := draw.owner.inputs[1:]):
        lower, upper = map(evaluate_by_value, limits)
        response_type = ResponseType(lower=lower, upper=upper)
        draw = draw.owner.inputs[0]
        target = target._replace(draw=draw)
    elif name == "CategoricalRV":
        level_count = opened.at_fitted([draw.owner.inputs[-1]])[0].shape[-1]
        response_type = ResponseType(levels=target.items or range(level_count))
    elif name in ("BinomialRV", "BetaBinomialRV"):
        trials = draw.owner.op.dist_params(draw.owner)[0]
        if is_data([trials]):
            response_type = ResponseType(trials=evaluate_by_value(trials))
    if target.mean is None and np.dtype(draw.dtype).kind == "f" and mean_of(draw) is None:
        target = target._replace(mean=draw)
    return target, response_type
