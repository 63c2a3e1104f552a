"""PyMC's own samplers, compiled once, for what JAX or gradients cannot serve."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import graph_replace

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.compiled.chains import JointUpdate
from bayesbag.fitters.pymc.compiled.discrete_moves import DiscreteMoves
from bayesbag.fitters.pymc.model.bounded_rewriting import compile_function
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.model.symbolic import PYTENSOR_LOCK, Symbol
from bayesbag.resampling.batch import Batch

_MOST_SLICED = 10
"""Continuous parameters. With more, PyMC's NUTS beats slicing one of them at a time."""
_SLICE_WIDTH = 2.0
"""In standard deviations, since the kernel works on scores."""
_ACCEPTANCE = 0.9
"""Above the usual 0.8, because each discrete move changes the shape that NUTS was tuned to."""


class StepKernel:
    """The weighted density, whose counts and metric can be set.

    Discrete coordinates get ``DiscreteMoves``, and the others PyMC's step on a stand-in model.
    """

    def __init__(self, graph: ModelGraph, noncentred: Array, try_nuts: bool) -> None:
        self._graph, self._lock = graph, threading.Lock()
        self._smooth = graph.continuous
        size = int(self._smooth.sum())
        self._counts = pytensor.shared(np.ones(len(graph.rows.labels)))
        self._arrays = [
            pytensor.shared(array.values, shape=array.symbol.type.shape)
            for array in graph.row_arrays
        ]
        self._centre = pytensor.shared(graph.first_position(noncentred)[self._smooth])
        self._scale = pytensor.shared(np.eye(size))
        self.moves = DiscreteMoves(graph)
        self._spread = self.moves.spread(graph.start[None])
        self._position = pytensor.shared(graph.start.copy(), shape=graph.start.shape)

        def total(position: Symbol) -> Symbol:
            inputs = [
                pt.specify_shape(position, len(graph.start)),
                pt.constant(noncentred),
                *self._arrays,
            ]
            prior, pointwise = graph_replace(
                [graph.prior, graph.pointwise],
                dict(zip(graph.inputs, inputs, strict=True)),
                strict=False,
            )
            both = prior + (self._counts * pt.switch(self._counts > 0, pointwise, 0)).sum()
            return pt.switch(pt.isnan(both), -np.inf, both)

        self._step = None
        with PYTENSOR_LOCK, pm.Model(model=None) as model, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if len(self.moves.coordinates):
                anywhere = pt.dvector("position")
                self._total = compile_function([anywhere], total(anywhere), trust_input=True)
            if size:
                scores = pm.Flat("scores", shape=size)
                smooth = self._centre + self._scale @ scores
                pm.Potential(
                    "total",
                    total(pt.set_subtensor(self._position[np.flatnonzero(self._smooth)], smooth)),
                )
                self._step = _continuous_step(model, scores, try_nuts and size > _MOST_SLICED)
                self._fresh = self._step.sampling_state

    @contextmanager
    def holding(self, counts: Array) -> Iterator[None]:
        """Have the kernel to oneself, with the density of one bag."""
        with self._lock, np.errstate(all="ignore"):
            self._counts.set_value(counts.copy())
            for shared, array in zip(self._arrays, self._graph.row_arrays, strict=True):
                shared.set_value(array.masked(counts, array.values))
            yield

    def centre_on(self, position: Array) -> None:
        """Use the unit metric, until there are draws to learn one from."""
        self._centre.set_value(position[self._smooth])
        self._scale.set_value(np.eye(self._smooth.sum()))
        self._spread = self.moves.spread(position[None])

    def fit_metric(self, pool: Array) -> None:
        """Use the metric that makes these positions round."""
        self._spread, pool = self.moves.spread(pool), pool[:, self._smooth]
        if pool.shape[1]:
            covariance = np.atleast_2d(np.cov(pool.T))
            ridge = np.diag(covariance) * (pool.shape[1] / len(pool)) ** 2 + 1e-30
            self._centre.set_value(pool.mean(0))
            self._scale.set_value(np.linalg.cholesky(covariance + np.diag(ridge)))

    def wander(self, start: Array, rng: np.random.Generator, sweeps: int, heat: float) -> Array:
        """Positions after each sweep of the discrete coordinates, on the density to a power."""
        positions, spread = [start], self.moves.spread(start[None])
        for _ in range(sweeps):
            positions.append(
                self.moves.sweep(lambda at: heat * self._logp(at), positions[-1], spread, rng)
            )
        return np.array(positions)

    def _logp(self, position: Array) -> float:
        try:
            return float(self._total(position))
        except IndexError:
            # A jump has left the levels of a variable that picks from an array.
            return -np.inf

    def chain(
        self,
        batch: Batch,
        start: Array,
        rng: np.random.Generator,
        warmup: int,
        draws: int,
        thin: int,
        update: JointUpdate | None = None,
    ) -> tuple[Array, int]:
        """The positions that were kept, and the number of divergences.

        ``update`` is applied before each transition.
        """
        centre, scale, step = self._centre.get_value(), self._scale.get_value(), self._step
        if step is not None:
            step.sampling_state, step.tune = self._fresh, True
            for part in (step, getattr(step, "potential", step)):
                part.rng = rng.spawn(1)[0]
        position, unscale = start.copy(), np.linalg.inv(scale)
        positions, divergences = np.empty((draws, len(start))), 0
        for time in range(-warmup, draws * thin):
            if update is not None:
                [position] = update.update_positions(batch.counts, position[None], [rng])
            if len(self.moves.coordinates):
                position = self.moves.sweep(self._logp, position, self._spread, rng)
            if step is not None:
                if time == 0:
                    step.stop_tuning()
                self._position.set_value(position)
                try:
                    point, stats = step.step(
                        {"scores": unscale @ (position[self._smooth] - centre)}
                    )
                except (RuntimeError, ValueError) as error:
                    raise BagError(batch.bag_ids[0], f"PyMC's sampler stopped: {error}") from error
                position[self._smooth] = centre + scale @ point["scores"]
                divergences += time >= 0 and bool(stats[0].get("diverging"))
            if time >= 0 and time % thin == 0:
                positions[time // thin] = position
        return positions, divergences


def _continuous_step(model: pm.Model, scores: Symbol, try_nuts: bool) -> BlockedStep:
    if try_nuts:
        try:
            model.dlogp([scores])
        except (NotImplementedError, NullTypeGradError):
            pass
        else:
            size = scores.type.shape[0]
            return pm.NUTS([scores], scaling=np.ones(size), is_cov=True, target_accept=_ACCEPTANCE)
    # PyMC 5 steps out for ever along an improper direction, unless it is given a limit.
    limit = (
        {"iter_limit": 10**6}
        if "iter_limit" in inspect.signature(pm.Slice.__init__).parameters
        else {}
    )
    return pm.Slice([scores], w=_SLICE_WIDTH, **limit)
