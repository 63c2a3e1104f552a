"""The variables that a result shows, computed from the positions that were kept."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.protocol import DataGroups, ModelData, Variable
from bayesbag.fitters.pymc.model.coordinates import Coordinates
from bayesbag.fitters.pymc.model.drawing import Batched
from bayesbag.fitters.pymc.model.latents import Latents
from bayesbag.fitters.pymc.model.likelihood import dim_labels, row_dim
from bayesbag.fitters.pymc.model.row_means import RowMeans
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    depends_on,
    frozen,
    generators,
    given_values,
    interpreted,
    observed_variables,
    shaped_like,
)

LARGEST_UNASKED = 500
"""A Deterministic with more values than this is kept only if ``var_names`` names it."""

_CHUNK_VALUES = 2**22
"""Positions x rows in one evaluation: 32 MB for each array along the way."""


class ShownVariables:
    """Free variables on their own scales, Deterministics, and variables drawn afterwards."""

    def __init__(
        self,
        model: Model,
        latents: Latents,
        coordinates: Coordinates,
        named: Mapping[str, Symbol],
        var_names: Sequence[str] | None,
        density: Sequence[Symbol],
        spans: Sequence[slice],
    ) -> None:
        """Sums over the rows in ``spans`` follow each bag, unless they are in ``density``."""
        for name in var_names or ():
            validate.one_of("variable", name, named)
        names = list(dict.fromkeys(var_names or named))
        free, self._start = latents.inferred, coordinates.start
        lost = [name for name in names if depends_on([named[name]], latents.undrawable)]
        names = [name for name in names if name not in lost]
        graphs = given_values(
            model, [named[name] for name in names], [*free, *observed_variables(model)]
        )
        graphs = frozen(coordinates.rewrite(graphs))
        self._inputs = [coordinates.position, coordinates.noncentred]
        switches = sum(slot.switch is not None for slot in coordinates.slots)

        def at(symbols: Sequence[Symbol], moves: Array | float = 1e-3) -> list[Array]:
            return interpreted(self._inputs, symbols)(self._start + moves, np.zeros(switches))

        # Off the start, where unrelated sums may be equal.
        whole = np.repeat(
            [s.discrete for s in coordinates.slots], [s.size for s in coordinates.slots]
        )
        moves = 1e-3 * np.random.default_rng(0).random(len(whole)) * ~whole
        means = None
        if spans:
            evaluate = partial(at, moves=moves)
            means = RowMeans(coordinates.position, density, spans, evaluate, _list_row_data(model))
        unmatched = []
        values = at(graphs)
        self.followed: list[str] = []
        """The variables that hold a sum over rows."""
        self.variables, self._graphs, left_out, self.probe = [], [], [], []
        for name, graph, value in zip(names, graphs, values, strict=True):
            symbol = model[name]
            if not var_names and symbol not in free and value.size > LARGEST_UNASKED:
                left_out.append(name)
                continue
            if means and symbol not in free and (own := means.following(graph)) is not None:
                self.followed.append(name)
                self._graphs.append(own)
            else:
                self._graphs.append(graph)
            if means and symbol not in free and means.has_unmatched:
                unmatched.append(name)
            self.probe.append("random" if generators([graph]) else f"{np.sum(value):.11g}")
            self.variables.append(
                Variable(
                    name,
                    _coords(model, name, value.shape),
                    free=symbol in free,
                    discrete=value.dtype.kind in ("b" if name in self.followed else "biu"),
                    bounds=_bounds(model, symbol, value.shape) if symbol in free else None,
                )
            )
        self.notes = []
        if means and self.followed:
            self._inputs.append(means.counts)
            self.notes.append(
                f"In {validate.listed(self.followed)}, a mean or sum over rows is over each bag's "
                "own rows."
            )
        if unmatched:
            self.notes.append(
                f"In {validate.listed(unmatched)}, a mean or sum reads an array that has the rows' "
                "length but matches none of their data, so it is the same in every bag. If it has "
                "a value for each row, make it a pm.Data with the observed variable's dim."
            )
        if left_out:
            self.notes.append(
                f"Left out for their size: {validate.listed(left_out)}. "
                "Name them in var_names to keep them."
            )
        if lost:
            self.notes.append(
                f"Left out, since their distribution has no way to draw: {validate.listed(lost)}."
            )
        self._functions: dict[str, Batched] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_functions": {}}

    def __call__(
        self, positions: Array, noncentred: Array, seeds: Sequence[Sequence[int]], counts: Array
    ) -> dict[str, Array]:
        """Each variable's values (bags, draws, ...) at positions (bags, draws, coordinates)."""
        flat, draws = positions.reshape(-1, positions.shape[-1]), positions.shape[1]

        def vectors(part: slice) -> Array:
            own = [counts[np.arange(part.start, part.stop) // draws]] if self.followed else []
            return _side_by_side(flat[part], noncentred, *own)

        function = self._batched("values", self._inputs, lambda: self._graphs, vectors(slice(0, 1)))
        # Random outputs go bag by bag, each with its own seed. Chunks bound the memory of
        # a Deterministic that passes through every row on its way to one number.
        stretch = draws if function.random else len(flat)
        parts = [
            function(vectors(part), [*seeds[bag.start // stretch], part.start - bag.start])
            for bag in chunks(len(flat), stretch)
            for part in chunks(bag.stop, _CHUNK_VALUES // counts.shape[1], bag.start)
        ]
        return {
            variable.name: np.concatenate([part[index] for part in parts]).reshape(
                *positions.shape[:2], *variable.shape
            )
            for index, variable in enumerate(self.variables)
        }

    def direct_effects(
        self, name: str, positions: Array, noncentred: Array, counts: Array
    ) -> Array:
        """Rows x values: how a followed variable moves with each count, at fixed parameters."""
        place = [variable.name for variable in self.variables].index(name)
        size = int(np.prod(self.variables[place].shape))
        which = pt.tensor("which", shape=(size,), dtype="float64")

        def slopes() -> list[Symbol]:
            value = (self._graphs[place].ravel() * which).sum()
            ignoring = {"disconnected_inputs": "ignore", "null_gradients": "return"}
            slope = None
            with suppress(NotImplementedError):  # Only the verdict and stability would use it.
                slope = pt.grad(value, self._inputs[2], **ignoring)
            return [slope if hasattr(slope, "ndim") else 0 * self._inputs[2]]

        effects = []
        for one in np.eye(size):
            vectors = _side_by_side(positions, noncentred, counts, one)
            function = self._batched(f"slopes of {name}", [*self._inputs, which], slopes, vectors)
            effects.append(function(vectors)[0].mean(0))
        return np.column_stack(effects)

    def _batched(
        self,
        key: str,
        inputs: Sequence[Symbol],
        graphs: Callable[[], Sequence[Symbol]],
        examples: Array,
    ) -> Batched:
        """Of one vector, in which the inputs lie side by side."""
        if key not in self._functions:
            vector = pt.tensor("vector", shape=examples.shape[1:], dtype="float64")
            sizes = [each.type.shape[0] for each in inputs]
            sizes[1] = examples.shape[1] - sum(sizes[:1] + sizes[2:])
            ends = np.cumsum(sizes).tolist()
            parts = {
                each: vector[end - size : end]
                for each, size, end in zip(inputs, sizes, ends, strict=True)
            }
            rewritten = clone_replace(list(graphs()), parts, rebuild_strict=False)
            self._functions[key] = Batched(vector, rewritten, examples[0])
        return self._functions[key]


def _copy_values(data: Symbol) -> Array:
    """Return a copy of the values of a ``pm.Data``, whether it is shared or constant."""
    return np.array(data.get_value() if hasattr(data, "get_value") else data.data)


def _list_row_data(model: Model) -> list[Array]:
    """Return the values of each ``pm.Data`` that has the first dim of an observed variable."""
    row_dims = {
        row_dim(model, rv.name.removesuffix("_observed")) for rv in observed_variables(model)
    }
    return [
        _copy_values(data)
        for data in model.data_vars
        if (row_dims - {None}) & set(model.named_vars_to_dims.get(data.name, ()))
    ]


def _side_by_side(positions: Array, *others: Array) -> Array:
    return np.hstack(
        [positions, *(np.broadcast_to(each, (len(positions), each.shape[-1])) for each in others)]
    )


def data_groups(model: Model, observed: Mapping[Symbol, Array]) -> DataGroups:
    """Copies of the data, as ArviZ groups them."""
    constants = {data.name: _copy_values(data) for data in model.data_vars}
    return {
        group: {
            name: ModelData(_coords(model, name, values.shape), values)
            for name, values in arrays.items()
            if values.dtype != object
        }
        for group, arrays in (
            ("observed_data", {rv.name: values for rv, values in observed.items()}),
            ("constant_data", constants),
        )
    }


def _coords(model: Model, name: str, shape: tuple[int, ...]) -> dict[str, pd.Index]:
    dims = tuple(model.named_vars_to_dims.get(name, ()))
    dims = (None,) * (len(shape) - len(dims)) + dims
    return {
        dim if dim and dim not in dims[:axis] else f"{name}_dim_{axis}": dim_labels(
            model, dim, size
        )
        for axis, (dim, size) in enumerate(zip(dims, shape, strict=True))
    }


def _bounds(model: Model, symbol: Symbol, shape: tuple[int, ...]) -> tuple[float, float] | None:
    """The support that a free variable's transform implies, where that is fixed."""
    transform = model.rvs_to_transforms.get(symbol)
    name = getattr(transform, "name", None)
    if name in ("log", "logodds", "simplex"):
        return (0.0, np.inf if name == "log" else 1.0)
    if name != "interval":
        return None
    value = model.rvs_to_values[symbol]
    ends = [
        transform.backward(shaped_like(value, pt.full(shape, far)), *symbol.owner.inputs)
        for far in (-np.inf, np.inf)
    ]
    if depends_on(ends, model.basic_RVs):
        return None
    both = np.array(interpreted([], frozen(ends))())
    return (float(both.min()), float(both.max()))
