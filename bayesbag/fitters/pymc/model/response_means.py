"""The mean and the log density of a response given the parameters, by PyMC's formulas."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException

from bayesbag.fitters.pymc.model.symbolic import Symbol, op_name


def mean_of(draw: Symbol) -> Symbol | None:
    """For a categorical response, each category's chance. Where no mean exists, the centre."""
    if op_name(draw) == "CategoricalRV":
        chances = draw.owner.inputs[-1]
        return pt.broadcast_to(chances, (*draw.owner.inputs[1], chances.shape[-1]))
    try:
        if op_name(draw) == "_HurdleRV":
            _, weights, _, nonzero = draw.owner.inputs
            return weights[..., 1] * mean(nonzero)
        return mean(draw)
    except UndefinedMomentException:
        return support_point(draw)
    except NotImplementedError:
        return None


def log_density_of(draw: Symbol, values: Symbol) -> Symbol:
    return pm.logp(draw, values.astype(draw.dtype), warn_rvs=False)
