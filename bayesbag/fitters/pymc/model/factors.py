"""A model's density one variable at a time, for the questions that are asked of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.drawing import Batched
from bayesbag.fitters.pymc.model.latents import unconstrained_draw
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    frozen,
    shaped_like,
    stabilised,
    unchecked,
    unlabelled,
)

Values = Mapping[str, Array]
"""Flat, unconstrained values, by the name of their variable."""


@dataclass(frozen=True, eq=False)
class Factor:
    """One variable's log density given the others, or a Potential."""

    name: str
    logp: Symbol
    """Flat. It has a value for each of the variable's, or fewer if they are not independent."""
    reads: frozenset[str]
    """The variables that it depends on, its own included."""
    draw: Symbol | None = None
    transformed: bool = False
    dtype: str = "float64"

    @property
    def discrete(self) -> bool:
        return not self.dtype.startswith("float")

    @property
    def whole_range(self) -> tuple[int, int]:
        """The least and the most that a discrete variable's type can hold."""
        return (
            (0, 1) if self.dtype == "bool" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )


class Factors:
    """Those of the inferred variables, the observed ones and the Potentials, by name."""

    def __init__(
        self, model: Model, terms: Terms, free: Sequence[Symbol], extra: Mapping[Symbol, Symbol]
    ) -> None:
        """``extra`` adds to the log density of some of the variables."""
        values = {rv: terms.point[model.rvs_to_values[rv].name] for rv in model.free_RVs}
        values |= terms.observed
        self.start: Values = {rv.name: np.ravel(values[rv]).astype(float) for rv in values}
        self._inputs = {
            name: pt.tensor(shape=(len(start),), dtype="float64")
            for name, start in self.start.items()
        }

        def of_inputs(graphs: list[Symbol], own: Symbol) -> list[Symbol]:
            # Data are an input to their own density alone: elsewhere they are a constant.
            flat = {
                model.rvs_to_values[rv]: shaped_like(
                    model.rvs_to_values[rv], self._inputs[rv.name].reshape(np.shape(values[rv]))
                )
                for rv in values
                if rv is own or rv not in terms.observed
            }
            graphs = clone_replace(
                [unlabelled(each).ravel() for each in graphs], flat, rebuild_strict=False
            )
            return unchecked(frozen(graphs))

        self.all: dict[str, Factor] = {}
        varied = {self._inputs[rv.name]: rv.name for rv in (*free, *terms.observed)}
        for term in (*free, *terms.observed, *model.potentials):
            [logp] = of_inputs([terms.logps[term]], term)
            if term in extra:
                window = of_inputs([extra[term]], term)[0]
                logp = logp + (
                    window if np.prod(terms.shapes[term]) == values[term].size else window.sum()
                )
            logp = stabilised([logp])[0] if terms.fragile else logp
            reads = frozenset(varied[leaf] for leaf in graph_inputs([logp]) if leaf in varied)
            if term not in values:
                self.all[term.name] = Factor(term.name, logp, reads)
                continue
            [draw] = of_inputs([unconstrained_draw(model, term)], None)
            transformed = model.rvs_to_transforms[term] is not None
            self.all[term.name] = Factor(term.name, logp, reads, draw, transformed, term.dtype)

    def of(
        self, graph: Symbol, names: Sequence[str], values: Values
    ) -> tuple[Symbol, Symbol, Array]:
        """One vector of these variables, the graph with the rest at ``values``, and its value."""
        example = np.concatenate([np.empty(0), *(values[name] for name in names)])
        vector = pt.tensor("vector", shape=(len(example),), dtype="float64")
        inputs = {symbol: pt.constant(values[name]) for name, symbol in self._inputs.items()}
        ends = np.cumsum([len(values[name]) for name in names], dtype=int)
        for name, end in zip(names, ends.tolist(), strict=True):
            inputs[self._inputs[name]] = vector[end - len(values[name]) : end]
        return vector, clone_replace(graph, inputs, rebuild_strict=False), example

    def along(self, name: str, values: Values) -> Batched:
        """A variable's log density, as a function of its own values."""
        vector, graph, example = self.of(self.all[name].logp, [name], values)
        return Batched(vector, [graph], example)

    def draws(self, name: str, values: Values, number: int) -> Array | None:
        """Of a variable given the others (number x its values), or None if it cannot draw."""
        vector, graph, example = self.of(self.all[name].draw, [], values)
        try:
            return Batched(vector, [graph], example)(np.empty((number, 0)))[0].astype(float)
        except (NotImplementedError, RuntimeError):
            return None


def is_elementwise(logp: Batched, start: Array, step: Array | float) -> bool:
    """Whether each value has a log density of its own, which the others do not move."""
    half = np.random.default_rng(0).random(len(start)) < 0.5
    half[:2] = [True, False][: len(start)]
    [found] = logp(start + step * np.array([0 * half, half, ~half]))
    return found.shape[1] == len(start) and (
        np.allclose(found[1, ~half], found[0, ~half])
        and np.allclose(found[2, half], found[0, half])
    )
