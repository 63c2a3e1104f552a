"""Lay a model's free variables out in one unconstrained vector: a position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.centring import (
    approximate_location_and_scale,
    declared_location_and_scale,
    gaussian_location_and_scale,
)
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import Symbol, shaped_like


@dataclass(frozen=True)
class Slot:
    """The part of a position that holds one variable."""

    name: str
    span: slice
    shape: tuple[int, ...]
    discrete: bool
    transformed: bool
    """Whether the position holds another function of it, such as its log."""
    switch: int | None = None
    """Its entry in ``noncentred``, if it can be sampled in either form."""

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


class Coordinates:
    """The model's value variables, written in terms of ``position`` and ``noncentred``.

    A centred hierarchy has a funnel that NUTS cannot enter unless the data pin its effects
    down. So where ``noncentred`` is 1, such effects are stored as standard scores. The effects
    that declare a location and a scale have the first ``declared`` entries.
    """

    def __init__(self, model: Model, free: Sequence[Symbol], terms: Terms) -> None:
        self.noncentred = pt.dvector("noncentred")
        self._names = [model.rvs_to_values[rv].name for rv in free]
        self.start = self.flatten(terms.point)
        self.position = pt.tensor("position", shape=(len(self.start),), dtype="float64")
        # A variable that is not inferred may still stand in a graph, where it changes nothing.
        self.values: dict[Symbol, Symbol] = {
            value: shaped_like(value, pt.constant(terms.point[value.name]))
            for value in model.value_vars
        }
        self.stored: dict[str, Symbol] = {}
        """Each variable's flat, unconstrained value."""
        self.log_jacobians: list[Symbol] = []
        self.slots: list[Slot] = []
        forms = {rv: declared_location_and_scale(model, terms, rv, free) for rv in free}
        forms = {rv: form for rv, form in forms.items() if form}
        self.declared = len(forms)
        for find in (gaussian_location_and_scale, approximate_location_and_scale):
            for rv in free:
                if rv not in forms and (form := find(model, terms, rv, free)):
                    forms[rv] = form
        for rv in free:
            switch = list(forms).index(rv) if rv in forms else None
            self._add(
                model, rv, terms.point[model.rvs_to_values[rv].name].shape, switch, forms.get(rv)
            )

    def _add(
        self,
        model: Model,
        rv: Symbol,
        shape: tuple[int, ...],
        switch: int | None,
        form: Sequence[Symbol] | None,
    ) -> None:
        value, first = model.rvs_to_values[rv], self.slots[-1].span.stop if self.slots else 0
        span = slice(first, first + int(np.prod(shape)))
        stored = self.position[span].reshape(shape)
        if form:
            (location, scale), on = self.rewrite(form), self.noncentred[switch]
            scale = on * scale + (1 - on)
            stored = on * location + scale * stored
            self.log_jacobians.append(pt.broadcast_to(pt.log(scale), shape))
        self.values[value], self.stored[rv.name] = shaped_like(value, stored), stored.ravel()
        discrete, transformed = (
            not rv.dtype.startswith("float"),
            model.rvs_to_transforms[rv] is not None,
        )
        self.slots.append(Slot(rv.name, span, shape, discrete, transformed, switch))

    def rewrite(self, graphs: Sequence[Symbol]) -> list[Symbol]:
        """Graphs of the value variables, as graphs of the position."""
        return clone_replace(list(graphs), self.values, rebuild_strict=False)

    def flatten(self, point: Mapping[str, Array]) -> Array:
        return np.concatenate([np.ravel(point[name]) for name in self._names]).astype(float)
