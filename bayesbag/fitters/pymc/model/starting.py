"""A model's log density term by term, and a point at which all the terms are finite."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
from pymc import Model

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    frozen,
    generators,
    given_values,
    interpreted,
    observed_variables,
    reseed,
    stabilised,
    unchecked,
    unlabelled,
)

Point = Mapping[str, Array]
"""Each value variable's value, by name."""

_JITTERS = 100
"""Tries at a start, each within 1 of the model's own. ``pm.sample`` makes 10."""


class Terms:
    """Of the free variables, the observed ones and the Potentials, in their value variables."""

    def __init__(self, model: Model) -> None:
        if not model.free_RVs:
            raise ValueError("The model has no free variable, so it has no posterior to bag.")
        self._model, observed = model, observed_variables(model)
        variables = [*model.free_RVs, *observed, *model.potentials]
        # Not under no_c_compiler: PyTensor would then never load its C loop in this process.
        self.point: Point = model.initial_point(random_seed=0)
        data = self.evaluated([model.rvs_to_values[rv] for rv in observed])
        self.observed = dict(zip(observed, map(np.array, data), strict=True))
        self.fragile = False
        """Whether the terms are finite only in the form that PyTensor's rewrites give them."""
        try:
            logps = map(unlabelled, model.logp(variables, sum=False))
            self.logps = dict(zip(variables, logps, strict=True))
            self._compile()
            values = self.at(self.point)
        except (ValueError, AssertionError, TypeError):
            self._refuse_other_shapes()
            raise
        self.shapes = {variable: np.shape(value) for variable, value in values.items()}
        if any(np.prod(self.shapes[rv]) > self.observed[rv].size > 0 for rv in observed):
            self._refuse_other_shapes()
        if not _finite(values):
            self._find_start()

    def _compile(self) -> None:
        graphs = unchecked(frozen(list(self.logps.values())))
        graphs = stabilised(graphs) if self.fragile else graphs
        self._function = interpreted(self._model.value_vars, graphs)

    def arguments(self, point: Point) -> list[Array]:
        return [np.asarray(point[value.name], value.dtype) for value in self._model.value_vars]

    def at(self, point: Point) -> dict[Symbol, Array]:
        """Each term's log density."""
        return dict(zip(self.logps, self._function(*self.arguments(point)), strict=True))

    def evaluated(self, graphs: Sequence[Symbol], point: Point | None = None) -> list[Array]:
        """Any graphs of the value variables, by default at the start."""
        return self.function(graphs)(point or self.point)

    def function(self, graphs: Sequence[Symbol]) -> Callable[[Point], list[Array]]:
        function = interpreted(self._model.value_vars, frozen(graphs))
        return lambda point: function(*self.arguments(point))

    def starting_at(self, point: Point) -> Self:
        terms = copy.copy(self)
        terms.point = point
        return terms

    def draws(self, graph: Symbol, number: int) -> list[Array] | None:
        """Of a random graph at the start. None if one of its distributions cannot draw."""
        [graph] = frozen([graph])
        function, draws = interpreted(self._model.value_vars, [graph]), []
        try:
            for draw in range(number):
                reseed(generators([graph]), [draw])
                draws += function(*self.arguments(self.point))
        except (NotImplementedError, RuntimeError):
            return None
        return draws

    def jittered(self, rng: np.random.Generator, reach: float = 1) -> Point:
        """The start, with each continuous value moved by up to ``reach``."""
        return {
            name: values + rng.uniform(-reach, reach, values.shape)
            if values.dtype.kind == "f"
            else values
            for name, values in self.point.items()
        }

    def _find_start(self) -> None:
        self.fragile, rng = True, np.random.default_rng(0)
        self._compile()
        for point in (self.point, *(self.jittered(rng) for _ in range(_JITTERS))):
            if _finite(self.at(point)):
                self.point = point
                return
        values = self.at(self.point)
        variable = next(each for each in values if not np.isfinite(values[each]).all())
        raise ValueError(
            f"The log density of {variable.name!r} is {np.sum(values[variable])} at the model's "
            "starting point, and near it. Check its data for NaN or values outside its support, "
            "or give the variables that it depends on an initval."
        )

    def _refuse_other_shapes(self) -> None:
        """Name an observed variable whose parameters do not broadcast to its values."""
        for rv, values in self.observed.items():
            for parameter in self.evaluated(_parameters(self._model, rv)):
                batch = values.shape[: values.ndim - getattr(rv.owner.op, "ndim_supp", 0)]
                shape = np.shape(parameter)[: len(batch)]
                if any(
                    own not in (1, size)
                    for own, size in zip(shape[::-1], batch[::-1], strict=False)
                ):
                    shown = tuple(np.trim_zeros(np.array(shape) - 1, "f") + 1)
                    raise ValueError(
                        f"{rv.name!r} is observed with shape {values.shape}, but one of its "
                        f"parameters has shape {tuple(map(int, shown))}, so rows would be paired "
                        "with each other's parameters. Give both one shape, as with .ravel()."
                    )


def _parameters(model: Model, rv: Symbol) -> list[Symbol]:
    """What a variable's distribution is given, through any distributions that it wraps."""
    found = []
    for source in rv.owner.inputs:
        if source not in model.basic_RVs and hasattr(
            getattr(source.owner, "op", None), "ndim_supp"
        ):
            found += _parameters(model, source) if hasattr(source, "ndim") else []
        elif getattr(source, "ndim", 0) >= rv.ndim and source.dtype.startswith("float"):
            found += given_values(model, [source], model.basic_RVs)
    return found


def _finite(values: Mapping[Symbol, Array]) -> bool:
    return all(np.isfinite(value).all() for value in values.values())
