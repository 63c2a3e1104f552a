"""Where the chains on all the data start, and in which form they hold a hierarchy's effects."""

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.stages import stage
from bayesbag.fitters.pymc.compiled import metric
from bayesbag.fitters.pymc.compiled.chains import Schedule
from bayesbag.fitters.pymc.compiled.log_density import LogDensity
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods.adaptation import adapted
from bayesbag.fitters.pymc.methods.mixing import CHAINS
from bayesbag.fitters.pymc.model.graph import FEW_VALUES
from bayesbag.resampling.batch import Batch

_PINNED = 10
"""An effect that the data make so many times as precise as its prior does is best left centred."""
_JITTER = 1.5
"""How far chains start from the centre, in units of the metric: wider than the posterior."""
_WANDERING_SWEEPS, _NO_WEIGHT = 32, 1e-12
"""Rows with such a count show only what is impossible."""
_COLLAPSE_NATS_PER_PARAMETER, _COLLAPSE_NATS_PER_ROW = 10, 5
"""A start this far below the centre is drawn in, since a chain there would take long to leave."""


def _wandered(samplers: Samplers, whole: Batch, starts: Array, rng: np.random.Generator) -> Array:
    """Paths of the discrete coordinates over their prior, as far as the data allow at all."""
    scale = metric.as_metric(np.ones(samplers.graph.continuous.sum()))
    seeds, schedule = rng.random((len(starts), 2)), Schedule(0, _WANDERING_SWEEPS)
    return samplers.nuts.run(
        _NO_WEIGHT * whole.counts, starts, scale, np.inf, seeds, schedule
    ).positions


def all_jump(samplers: Samplers, whole: Batch, rng: np.random.Generator) -> bool:
    """Values with a fixed total cannot, one at a time. Their chains would agree on their start."""
    graph = samplers.graph
    starts = np.tile(graph.first_position(samplers.noncentred), (2 * CHAINS, 1))
    paths = _wandered(samplers, whole, starts, rng)[..., ~graph.continuous]
    return bool(np.ptp(paths, axis=(0, 1)).all())


def warm_start(
    samplers: Samplers, whole: Batch, rng: np.random.Generator, cores: int
) -> tuple[Samplers, Array, Array]:
    """For a model with no useful mode: samplers that centre it well, starts and a metric."""
    graph, density = samplers.graph, samplers.smooth
    starts, scale = _cold_start(samplers, whole, rng)
    if not graph.switches:
        return samplers, starts, scale
    with stage("warming up"):
        warm = adapted(samplers.nuts, whole, starts, scale, rng, cores)
    gradients = density.gradients(warm.starts[None], whole.counts)[1][0]
    # The gradient's variance is an effect's precision, in units of its prior's.
    noncentred = np.ones(graph.switches)
    for slot in graph.slots:
        if slot.switch is not None and np.median(gradients[:, slot.span].var(0)) > _PINNED:
            noncentred[slot.switch] = 0
    samplers = samplers.with_noncentred(noncentred)
    return samplers, *_cold_start(samplers, whole, rng)


def _cold_start(samplers: Samplers, whole: Batch, rng: np.random.Generator) -> tuple[Array, Array]:
    graph, density = samplers.graph, samplers.smooth
    # Twice the usual chains, since only their disagreement can reveal a second mode.
    starts = dispersed(density, whole, np.ones(len(graph.start)), 2 * CHAINS, rng)
    if not graph.continuous.all():
        starts = _wandered(samplers, whole, starts, rng)[:, -1]
    start = graph.first_position(density.noncentred)
    gradient = density.gradients(start[None, None], whole.counts)[1][0, 0, graph.continuous]
    return starts, metric.as_metric(1 / np.sqrt(np.abs(gradient).clip(1)))


def dispersed(
    density: LogDensity,
    whole: Batch,
    scale: Array,
    chains: int,
    rng: np.random.Generator,
    centre: Array | None = None,
) -> Array:
    """Jittered starts, drawn in where the density collapses, as it does inside an exp."""
    graph = density.graph
    centre = graph.first_position(density.noncentred) if centre is None else centre
    moves = (
        metric.stretched(scale, rng.uniform(-_JITTER, _JITTER, (chains, len(centre))))
        * graph.continuous
    )
    # Chains beyond the usual number start the parameters above the effects anywhere in their prior.
    for slot in graph.slots:
        if (
            slot.size <= FEW_VALUES
            and slot.switch is None
            and not (slot.transformed or slot.discrete)
        ):
            drawn = graph.prior_draws[: chains - CHAINS, slot.span]
            moves[CHAINS : CHAINS + len(drawn), slot.span] += np.nan_to_num(
                drawn - centre[slot.span]
            )
    height = density.values(centre[None, None], whole.counts)[0, 0]
    floor = (
        height
        - _COLLAPSE_NATS_PER_PARAMETER * len(centre)
        - _COLLAPSE_NATS_PER_ROW * whole.counts.shape[1]
    )
    for _ in range(60):
        low = density.values((centre + moves)[None], whole.counts)[0] < floor
        if not low.any():
            break
        moves[low] /= 2
    return centre + moves
