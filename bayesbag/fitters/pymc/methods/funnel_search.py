"""Find the scales along which a posterior narrows too much for any one step size.

The scale of a few groups is such a one, however the model is written: centred effects narrow as
it falls, and the others as it rises. A chain then misses that tail, mostly without diverging.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import softmax

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.pymc.compiled.funnel import Funnel
from bayesbag.fitters.pymc.methods.climbing import newton
from bayesbag.fitters.pymc.methods.conditional import Given
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.fitters.pymc.model.graph import FEW_VALUES, MOST_SEARCHED

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity


_SURE, _UNSURE = 0.03, 0.15
"""Posterior sds of a log scale. Below the first it is as good as a constant, and below the
second it makes no funnel."""
_ENDS, _WIDER = (0.005, 0.995), 1.7
"""Quantiles of the draws; and how many times as far bags of half the rows reach, taken together."""
_BENDS = 0.5
"""A change in log curvature, over a coordinate's range, that no normal distribution has."""
_DIFFERENCE = 1e-3
"""The step between gradients, in posterior standard deviations."""
_SPACING, _REACH, _MOST_KNOTS = 0.5, 6, 48
"""Of the knots, on the log scale. They reach so far past the draws, which may miss a tail."""
_MOST_LEADING = 24
"""Coordinates that others may follow. Each costs every step a pass over them all."""
_TOLERANCE, _MOST_STEPS = 0.01, 12
_TOO_NARROW, _TOO_MUCH = 2, 0.03
"""A step that suits the bulk cannot enter a part that is so many times narrower. That matters
once the part holds this share of a bag's mass."""
_PULL_DRAWS = 16


class _Profile(NamedTuple):
    """Laplace fits of some coordinates, at evenly spaced values of one scale."""

    knots: Array
    means: Array
    factors: Array
    """Of their covariances, lower triangular."""
    heights: Array
    usual: int
    """The knot at the scale's median."""

    @property
    def too_narrow(self) -> Array:
        relative = np.linalg.solve(self.factors, self.factors[self.usual])
        return np.linalg.norm(relative, 2, axis=(1, 2)) > _TOO_NARROW


@stage("seeking funnels")
def find_funnels(density: JaxDensity, counts: Array, draws: Array) -> tuple[Funnel, ...]:
    """``draws`` are from the posterior for ``counts``, of shape (1, rows), and may be poor."""
    sizes, spread = _variable_sizes(density), draws.std(0)
    watched = _watched(density)
    if not spread[watched].all() or not ((sizes <= FEW_VALUES) & (spread > _UNSURE))[watched].any():
        return ()
    scales = scales_of(density, counts, draws)
    moved = watched[~np.isin(watched, scales)]
    leading = len(moved)
    if leading > _MOST_LEADING:
        leading = min(int((sizes[moved] <= FEW_VALUES).sum()), _MOST_LEADING)
    found = [
        _funnel(density, counts, draws, scale, moved, leading)
        for scale in scales
        if spread[scale] > _UNSURE and len(moved)
    ]
    return tuple(funnel for funnel in found if funnel is not None)


def _variable_sizes(density: JaxDensity) -> Array:
    """For each coordinate."""
    sizes = [slot.size for slot in density.graph.slots]
    return np.repeat(sizes, sizes)


def _watched(density: JaxDensity) -> Array:
    """A scale that is unsure has few effects, so the shortest variables hold all that matters."""
    order = np.argsort(_variable_sizes(density), kind="stable")
    return order[density.graph.continuous[order]][:MOST_SEARCHED]


def _centre(density: JaxDensity, draws: Array) -> Array:
    return np.where(density.graph.continuous, np.median(draws, 0), draws[-1])


@np.errstate(all="ignore")
def scales_of(density: JaxDensity, counts: Array, draws: Array) -> list[int]:
    """The few coordinates that set the others' curvature. Given these, the rest is near normal."""
    watched, centre = _watched(density), _centre(density, draws)
    candidates = watched[
        ((_variable_sizes(density) <= FEW_VALUES) & (draws.std(0) > _SURE))[watched]
    ]
    if not len(candidates):
        return []
    ends = centre + _WIDER * (np.quantile(draws, _ENDS, axis=0) - centre)
    steps = np.zeros((len(watched) + 1, len(centre)))
    steps[np.arange(len(watched)) + 1, watched] = _DIFFERENCE * draws.std(0)[watched]

    def curvatures(coordinate: int) -> Array:
        points = np.tile(centre, (2, 1))
        points[:, coordinate] = ends[:, coordinate]
        gradients = density.gradients(points[:, None] + steps, counts.repeat(2, 0))[1][..., watched]
        return np.abs(gradients[:, 0] - np.diagonal(gradients[:, 1:], axis1=1, axis2=2))

    bends = np.array([np.abs(np.diff(np.log(curvatures(each)), axis=0)[0]) for each in candidates])
    bends = (bends > _BENDS) & (watched != candidates[:, None])
    scales = []
    while bends.sum(1).max() > 1:
        best = bends.sum(1).argmax()
        scales.append(int(candidates[best]))
        bends[best] = bends[:, watched == candidates[best]] = False
    return scales


def _pulled_by_the_rest(density: JaxDensity, counts: Array, draws: Array, scale: int) -> bool:
    """Whether holding the unwatched coordinates still would shift the scale by over one sd."""
    rest = density.graph.continuous.copy()
    rest[_watched(density)] = False
    if not rest.any():
        return False
    centre = _centre(density, draws)
    points = np.vstack([centre, np.where(rest, thinned(draws, _PULL_DRAWS), centre)])
    slopes = density.gradients(points[None], counts)[1][0, :, scale]
    return bool(abs(slopes[1:].mean() - slopes[0]) * draws[:, scale].std() > 1)


def _profile(
    density: JaxDensity, counts: Array, draws: Array, scale: int, moved: Array, reach: float
) -> _Profile | None:
    """As far as ``reach`` past the scale's draws. None if there is no mode at its median."""
    centre, (low, high) = _centre(density, draws), np.quantile(draws[:, scale], _ENDS)
    spacing = max(_SPACING, (high - low + 2 * reach) / _MOST_KNOTS)
    below, above = (
        int(gap / spacing) for gap in (centre[scale] - low + reach, high - centre[scale] + reach)
    )
    given = Given(density, centre, moved, np.array([scale]))
    fits: dict[int, tuple[Gaussians, Array]] = {}
    start = Gaussians(centre[None, moved], np.diag(draws.std(0)[moved])[None])
    # Outwards from the middle, each from its neighbour, for as long as there is a mode.
    for places in (range(above + 1), range(-1, -below - 1, -1)):
        fit = fits[0][0] if fits else start
        for place in places:
            bag = np.append(counts, centre[scale] + place * spacing)[None]
            fit, height, converged = newton(given, bag, fit, _TOLERANCE, _MOST_STEPS)
            if not converged[0]:
                break
            fits[place] = fit, height
        if 0 not in fits:
            return None
    order = sorted(fits)
    means, widths = (np.concatenate([fits[place][0][part] for place in order]) for part in (0, 1))
    # By QR, since the covariance itself may be too ill-conditioned to factor.
    factors = np.linalg.qr(widths.mT, "r").mT
    factors *= np.sign(np.diagonal(factors, axis1=1, axis2=2))[:, None]
    heights = np.concatenate([fits[place][1] for place in order])
    knots = centre[scale] + spacing * np.array(order)
    return _Profile(knots, means, factors, heights, order.index(0))


@np.errstate(all="ignore")
def _funnel(
    density: JaxDensity, counts: Array, draws: Array, scale: int, moved: Array, leading: int
) -> Funnel | None:
    """How the ``moved`` coordinates follow one scale. None if one step suits them."""
    if _pulled_by_the_rest(density, counts, draws, scale):
        # A profile then has its mass in the wrong place, so the draws say how far bags reach.
        reach = (_WIDER - 1) * np.ptp(np.quantile(draws[:, scale], _ENDS)) / 2 + _SPACING
        near = _profile(density, counts, draws, scale, moved, reach)
        if near is None or not near.too_narrow.any():
            return None
    if (profile := _profile(density, counts, draws, scale, moved, _REACH)) is None:
        return None
    knots, means, factors, heights, usual = profile
    mass = softmax((heights + Gaussians(means, factors).log_volume) / _WIDER**2)
    if mass[profile.too_narrow].sum() < _TOO_MUCH:
        return None
    own = np.linalg.norm(factors[:, leading:, leading:], axis=2)
    factors[:, leading:, leading:] = own[..., None] * np.eye(len(moved) - leading)
    stretch = factors @ np.linalg.inv(factors[usual])
    rows = [means - means[usual], np.diagonal(stretch, axis1=1, axis2=2)]
    table = np.hstack([np.stack(rows, 1), np.tril(stretch, -1).mT[:, :leading]])
    return Funnel(np.array(scale), moved, knots, means[usual], table)
