"""Find a posterior's modes, and tell in which bags more than one may have weight."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.methods.climbing import newton
from bayesbag.fitters.pymc.methods.gaussians import Gaussians, stacked
from bayesbag.fitters.pymc.methods.mixing import CHAINS
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


_MOST_MODES = 24
"""All the orders of four labels."""
_STARTS, _ROUNDS = 24, 16
_FIRST_OFFSETS = np.array([[0], [1e-3], [0.1]])
"""Of the first three starts. Two are off centre, because a symmetric model starts on a saddle."""
_FIRST_SCALE = 1e-3
"""Small, since Newton steps can widen a fit safely, and not narrow one."""
_REACHED = 1e-2
"""Standard deviations from a mode: close enough to tell two modes apart."""
_FIRST_STEPS, _LATER_STEPS = 100, 50
_MOST_HITS = 5
"""A search ends once each heavy mode has been reached this often: one as heavy is seldom unseen."""
_MARGIN_NATS, _MARGIN_NATS_PER_PARAMETER = 10, 2
"""A bag gains a few nats per parameter when a mode moves to suit it."""
_WIDENING = (0.2, 1.5)
"""Starts are drawn from the posterior widened to the weight of about 25 rows down to half a row."""
_HOPELESS_NATS_PER_ROW = 200
"""Newton crawls where a predictor inside exp has exploded, so starts this low are drawn in."""
_SHALLOWEST_VALLEY = 0.1
"""In nats. Two modes with less between them are one hill."""
_LAPLACE_NATS = 2
"""How far a Laplace fit may misjudge a mode's log mass."""


class Modes(NamedTuple):
    """Modes of the full-data posterior, the heaviest first."""

    fits: Gaussians
    offset: Array
    """The part of each mode's log mass that no row gives."""
    pointwise: Array
    """Modes x rows: the part that each row gives."""

    @property
    def starts(self) -> Array:
        """For chains that must show, by agreeing, that they cross between the modes."""
        return self.fits.mean[
            np.arange(np.clip(len(self.offset), CHAINS, 2 * CHAINS)) % len(self.offset)
        ]

    def contested(self, counts: Array) -> Array:
        """Which bags may give weight to a mode other than the first."""
        if len(self.offset) < 2:
            return np.zeros(len(counts), bool)
        masses = self.offset + counts @ self.pointwise.T
        margin = _MARGIN_NATS + _MARGIN_NATS_PER_PARAMETER * self.fits.mean.shape[1]
        return masses[:, 1:].max(1) > masses[:, 0] - margin


def known_modes(samplers: Samplers, fits: Gaussians) -> Modes:
    """Split each mode's log mass into a fixed part and a part for each row."""
    return samplers.kept(("modes", fits.mean.tobytes()), lambda: _split(samplers.smooth, fits))


def _split(density: JaxDensity, fits: Gaussians) -> Modes:
    pointwise = density.pointwise(fits.mean)
    heights = density.values(fits.mean[None], np.ones((1, pointwise.shape[1])))[0]
    return Modes(fits, heights + fits.log_volume - pointwise.sum(1), pointwise)


@stage("seeking modes")
def find_modes(density: JaxDensity, batch: Batch) -> Gaussians | None:
    """Climb from many starts, until each heavy mode has been reached several times."""
    graph, size, rng = density.graph, density.size, batch.generator("mode search")
    counts = np.broadcast_to(batch.counts, (_STARTS, batch.counts.shape[1]))
    starts = graph.start + _FIRST_OFFSETS * rng.normal(size=(3, size))
    scales = np.tile(_FIRST_SCALE * np.eye(size), (3, 1, 1))
    found, _, converged = newton(
        density, counts[:3], Gaussians(starts, scales), _REACHED, _FIRST_STEPS
    )
    if not converged.any():
        return None
    known, hits = found.take(np.flatnonzero(converged)[:1]), np.array([1])
    for _ in range(_ROUNDS):
        scales = np.tile(known.scale[0], (_STARTS, 1, 1))
        found, _, converged = newton(
            density,
            counts,
            Gaussians(_starts(density, batch.counts, known, rng), scales),
            _REACHED,
            _LATER_STEPS,
        )
        for index in np.flatnonzero(converged):
            same = _same_hill(density, batch.counts, known, found.mean[index])
            if same.any():
                hits[same.argmax()] += 1
            else:
                known = stacked([known, found.take(slice(index, index + 1))])
                hits = np.append(hits, 1)
        order, heavy = _ranked(density, batch.counts, known)
        known, hits = known.take(order), hits[order]
        if heavy.sum() > _MOST_MODES:
            break
        if heavy.sum() == 1 or hits[heavy].min() >= min(1 + heavy.sum() // 2, _MOST_HITS):
            return known.take(slice(_MOST_MODES))
    raise BagError(
        batch.bag_ids[0],
        f"the posterior has {heavy.sum()} or more modes, and they cannot all be found and "
        "weighed. If they differ only in the order of labels, as in a mixture, order them with "
        "transform=pm.distributions.transforms.ordered.",
    )


def _starts(
    density: JaxDensity, counts: Array, known: Gaussians, rng: np.random.Generator
) -> Array:
    """Draws from the prior, and from the posterior widened to the weight of a few rows."""
    graph, best = density.graph, known.take(0)
    rows = len(graph.rows.labels)
    widths = np.sqrt(rows) * rng.uniform(*_WIDENING, (_STARTS, 1))
    moves = (widths * rng.normal(size=(_STARTS, density.size))) @ best.scale.T
    prior = graph.prior_draws[rng.integers(len(graph.prior_draws), size=_STARTS // 2)]
    moves[: len(prior)] = (
        np.nan_to_num(prior - best.mean, posinf=0, neginf=0) + moves[: len(prior)] / 4
    )
    floor = density.values(best.mean[None, None], counts)[0, 0] - _HOPELESS_NATS_PER_ROW * rows
    for _ in range(20):
        hopeless = density.values((best.mean + moves)[None], counts)[0] < floor
        if not hopeless.any():
            break
        moves[hopeless] /= 2
    return best.mean + moves


def _same_hill(density: JaxDensity, counts: Array, known: Gaussians, mode: Array) -> Array:
    """Which known modes no valley divides from this one."""
    near = np.linalg.norm(known.scores(mode[None])[:, 0], axis=1) < 1
    if near.any():
        return near
    path = np.linspace(mode, known.mean, 16, axis=1)
    heights = density.values(path, counts.repeat(len(path), 0))
    return heights.min(1) > np.minimum(heights[:, 0], heights[:, -1]) - _SHALLOWEST_VALLEY


def _ranked(density: JaxDensity, counts: Array, modes: Gaussians) -> tuple[Array, Array]:
    """The modes from the heaviest down, and which of them often hold much of a resample."""
    gap = density.values(modes.mean[None], counts)[0] + modes.log_volume
    best, pointwise = gap.argmax(), density.pointwise(modes.mean)[:, counts[0] > 0]
    spread = np.nan_to_num((pointwise - pointwise[best]).std(1)) * np.sqrt(counts.sum())
    # A mode's shortfall, in units of how much resampling moves it.
    shortfall = (gap[best] - gap) / (spread + _LAPLACE_NATS)
    order = np.argsort(shortfall, kind="stable")
    return order, shortfall[order] < 1
