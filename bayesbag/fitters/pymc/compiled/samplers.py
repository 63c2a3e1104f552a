"""A model's compiled programs, each built when it is first needed."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, Self, TypeVar

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.compiled import metric
from bayesbag.fitters.pymc.compiled.chains import Schedule
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity, LogDensity, log_density
from bayesbag.fitters.pymc.compiled.nuts import DIVERGENT_STEP, Nuts
from bayesbag.fitters.pymc.compiled.step_kernel import StepKernel
from bayesbag.fitters.pymc.model.graph import ModelGraph

_Built = TypeVar("_Built")


class NoStepMethodsError(Exception):
    """They need the whole model, and these samplers have its discrete variables summed out."""


class Samplers:
    """Pickling drops the programs, so a worker compiles its own."""

    def __init__(self, graph: ModelGraph, noncentred: Array | None = None) -> None:
        self.graph = graph
        self.noncentred = np.ones(graph.switches) if noncentred is None else noncentred
        self._built: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[ModelGraph, Array]]:
        return Samplers, (self.graph, self.noncentred)

    def with_noncentred(self, noncentred: Array) -> Self:
        """Samplers that share these programs, and store other effects as standard scores."""
        samplers = type(self)(self.graph, noncentred)
        samplers._built, samplers._lock = self._built, self._lock
        return samplers

    def kept(self, key: Hashable, build: Callable[[], _Built]) -> _Built:
        with self._lock:
            if key not in self._built:
                self._built[key] = build()
            return self._built[key]

    @property
    def density(self) -> LogDensity:
        return self.kept("density", lambda: log_density(self.graph)).with_noncentred(
            self.noncentred
        )

    @property
    def smooth(self) -> JaxDensity:
        """The density of a model that has no ``obstacle``."""
        density = self.density
        assert isinstance(density, JaxDensity)
        return density

    @property
    def nuts(self) -> Nuts:
        return self.kept("nuts", lambda: Nuts(self.smooth)).on(self.smooth)

    def compile_ahead(self) -> None:
        """Start compiling NUTS, which takes as long as all that comes before its first use."""

        def first_run() -> None:
            start, counts = self.graph.start[None], np.ones((1, len(self.graph.rows.labels)))
            scale = metric.as_metric(np.ones(self.graph.continuous.sum()))
            # Whatever goes wrong here goes wrong again where the kernel is used.
            with suppress(Exception):
                nuts.run(counts, start, scale, DIVERGENT_STEP, np.zeros((1, 2)), Schedule(0, 1))

        if self.density.obstacle is None and self.graph.continuous.all():
            nuts = self.nuts
            self.kept("compiling", lambda: threading.Thread(target=first_run).start())

    def steps(self, try_nuts: bool) -> StepKernel:
        if self.graph.summed:
            raise NoStepMethodsError
        key = ("steps", try_nuts, self.noncentred.tobytes())
        return self.kept(key, lambda: StepKernel(self.graph, self.noncentred, try_nuts))
