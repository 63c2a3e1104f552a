"""Find the location and scale that a vector of effects takes from other variables.

They only choose the coordinates in which NUTS moves, and change no posterior.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace

from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    depends_on,
    frozen,
    op_name,
    shaped_like,
    unchecked,
    unlabelled,
)

# Distributions whose unconstrained value has a location and a scale as its last two parameters.
_LOCATION_SCALE = {"NormalRV": "NoneType", "StudentTRV": "NoneType", "LogNormalRV": "LogTransform"}
_SKEWED = {
    ("BetaRV", "LogOddsTransform"),
    ("BetaClippedRV", "LogOddsTransform"),
    ("GammaRV", "LogTransform"),
    ("InvGammaRV", "LogTransform"),
}
_MIDDLE = 0.37
"""Not a round number: PyTensor 2 rewrites an array of zeros over a scale without end."""
_ROUNDING = 1e-6
"""What differences of log densities may lose."""


def _are_effects(
    model: Model, terms: Terms, rv: Symbol, parents: Sequence[Symbol], free: Sequence[Symbol]
) -> bool:
    size = terms.point[model.rvs_to_values[rv].name].size
    return size > 1 and rv.dtype.startswith("float") and bool(depends_on(parents, free))


def declared_location_and_scale(
    model: Model, terms: Terms, rv: Symbol, free: Sequence[Symbol]
) -> list[Symbol] | None:
    """The quick way, for the usual distributions: as graphs of the value variables."""
    transform = type(model.rvs_to_transforms[rv]).__name__
    if _LOCATION_SCALE.get(op_name(rv)) != transform or not _are_effects(
        model, terms, rv, rv.owner.inputs[-1:], free
    ):
        return None
    parameters = model.replace_rvs_by_values(rv.owner.inputs[-2:])
    if not hasattr(rv.type, "dims"):
        return parameters
    return [
        each.values.dimshuffle(
            [each.dims.index(dim) if dim in each.dims else "x" for dim in rv.dims]
        )
        for each in parameters
    ]


def gaussian_location_and_scale(
    model: Model, terms: Terms, rv: Symbol, free: Sequence[Symbol]
) -> list[Symbol] | None:
    """The same for effects of any spelling, if they are independent normals given their parents."""
    if not _are_effects(model, terms, rv, rv.owner.inputs, free):
        return None
    value = model.rvs_to_values[rv]
    shape = terms.point[value.name].shape
    logp, own = unchecked(frozen([terms.logps[rv]]))[0], unlabelled(value) - _MIDDLE
    below, middle, above = (
        clone_replace(
            terms.logps[rv],
            {value: shaped_like(value, pt.constant(np.full(shape, at)))},
            rebuild_strict=False,
        )
        for at in (_MIDDLE - 1, _MIDDLE, _MIDDLE + 1)
    )
    below, middle, above = unchecked(frozen([below, middle, above]))
    # A parabola through three points. One density for all the values must be the same for each.
    shared = terms.shapes[rv] != shape
    if shared:
        logp, below, middle, above = (
            each.sum() / np.prod(shape) for each in (logp, below, middle, above)
        )
    pull, precision = (above - below) / 2, 2 * middle - above - below
    parabola = pull * own - precision * own**2 / 2
    graphs = [logp - middle, parabola.mean() if shared else parabola, precision]
    evaluate, rng, precisions = terms.function(graphs), np.random.default_rng(0), []
    for _ in range(2):
        found, if_gaussian, precision_here = evaluate(terms.jittered(rng))
        if not (
            np.allclose(found, if_gaussian, rtol=_ROUNDING, atol=0) and (precision_here > 0).all()
        ):
            return None
        precisions.append(precision_here)
    if np.allclose(precisions[0], precisions[1], rtol=_ROUNDING, atol=0):
        return None
    return [_MIDDLE + pull / precision, precision**-0.5]


def approximate_location_and_scale(
    model: Model, terms: Terms, rv: Symbol, free: Sequence[Symbol]
) -> list[Symbol] | None:
    """The mode and the width there of beta or gamma effects, on their unconstrained scale."""
    name, transform = op_name(rv), type(model.rvs_to_transforms[rv]).__name__
    if (name, transform) not in _SKEWED or not _are_effects(
        model, terms, rv, rv.owner.inputs, free
    ):
        return None
    first, second = model.replace_rvs_by_values(rv.owner.inputs[-2:])
    if transform == "LogOddsTransform":
        return [pt.log(first / second), pt.sqrt(1 / first + 1 / second)]
    return [pt.log(first * second if name == "GammaRV" else second / first), first**-0.5]
