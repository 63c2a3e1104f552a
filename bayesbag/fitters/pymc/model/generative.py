"""A copy of how a model generates its responses, which can be given other data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import cloudpickle
import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs

from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import ResponseType
from bayesbag.fitters.pymc.model.latents import before_imputing, missing_part, with_gaps
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    copies_of_leaves,
    frozen,
    interpreted,
    unlabelled,
)
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.units import Rows


class Parameters(NamedTuple):
    position: Symbol
    graphs: Sequence[Symbol]
    """Each inferred variable on its own scale."""
    example: Array
    """A position that the posterior holds."""


class Target(NamedTuple):
    """Graphs of what is predicted or scored on some rows."""

    rows: Rows
    name: str
    draw: Symbol | None = None
    """Of a new observation; None for a quantity that has no noise of its own."""
    mean: Symbol | None = None
    """Where it is not simply that of ``draw``."""
    logp: Symbol | None = None
    observed: Array | None = None
    items: Sequence[object] | None = None
    shape: tuple[int, ...] = ()
    """Of ``draw``, on the fitted rows."""
    response_type: ResponseType | None = None
    """What a reader knows of the fitted response that ``draw`` does not show."""
    compute_scale: Callable[[], ResponseScale] | None = None
    """Where a formula may transform the response. ``logp`` has no Jacobian."""


class Reader(Protocol):
    """For a model that builds its graph from a table."""

    fitted_table: pd.DataFrame

    def __call__(self, opened: "Opened", new: object, scored: bool) -> Target: ...


def _stand_in(name: str | None, values: Array) -> Symbol:
    """An input of any size. An axis of length 1 stays one that broadcasts."""
    shape = [1 if length == 1 else None for length in values.shape]
    return pt.TensorType(values.dtype.name, shape)(name)


def _labelled_as(symbol: Symbol, plain: Symbol) -> Symbol:
    if not hasattr(symbol.type, "dims"):
        return plain
    from pytensor.xtensor import as_xtensor

    return as_xtensor(plain, dims=symbol.type.dims)


class Generative:
    """It shares nothing with the model, and can be pickled."""

    reader: Reader | None = None
    fitted_scale: ResponseScale | None = None
    """Of a formula's response. Unlike ``reader``, it is pickled."""

    def __init__(
        self, model: Model, terms: Terms, inferred: Sequence[str], weighed: Sequence[Symbol]
    ) -> None:
        """``weighed`` are the Potentials that are likelihoods."""
        named = {e.name: e for e in (*model.basic_RVs, *model.deterministics, *weighed)}
        values, joined = {}, {}
        for rv in terms.observed:
            if missing_part(model, rv) is None:
                values[rv.name] = model.rvs_to_values[rv]
            else:
                name, data = rv.name.removesuffix("_observed"), with_gaps(model, terms, rv)
                joined[name], values[name] = named[name], pt.constant(data)
                named[name] = before_imputing(rv, data.shape)
        lengths = [each for each in model.dim_lengths.values() if isinstance(each, SharedVariable)]
        shared = {each: each.name for each in model.data_vars if isinstance(each, SharedVariable)}
        shared |= dict.fromkeys(lengths)
        arrays = {each: np.array(each.get_value()) for each in shared}
        for name, value in values.items():
            if not value.owner and value not in shared:  # Its new values go by the variable's name.
                shared[value], arrays[value] = name, np.array(terms.evaluated([value])[0])
        inputs = {each: _stand_in(shared[each], arrays[each]) for each in shared}
        self.data = {inputs[each]: arrays[each] for each in shared}
        """The model's data, and its dims' lengths, which have no name."""
        parts = {rv.name: model.rvs_to_values[rv] for rv in terms.observed if rv.name not in values}
        groups = (named, values, joined, parts)
        graphs = [each for group in groups for each in group.values()]
        leaves = copies_of_leaves(graphs) | {e: _labelled_as(e, own) for e, own in inputs.items()}
        copies = iter(clone_replace(graphs, leaves, rebuild_strict=False))
        self.variables, self.observed, self.joined, self.seen_parts = (
            {name: next(copies) for name in group} for group in groups
        )
        """Where values are imputed, the last two have the observed and the imputed ones together,
        and the observed ones alone."""
        self.inferred, self.weighed = list(inferred), [each.name for each in weighed]
        self.dims = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
        self._coords = dict(model.coords)

    def get_coords(self, leaf: Symbol, axis: int) -> pd.Index | None:
        """Return the labels of one axis of the data ``leaf``, if the model has any."""
        dims = self.dims.get(leaf.name)
        labels = self._coords.get(dims[axis]) if dims else None
        return None if labels is None else pd.Index(list(labels))

    @property
    def responses(self) -> list[str]:
        """The observed variables, with those that others depend on last."""
        own = {name: self.joined.get(name, self.variables[name]) for name in self.observed}
        read = set(ancestors([e for name in own for e in self.variables[name].owner.inputs]))
        return sorted(own, key=lambda name: own[name] in read)

    def __getstate__(self) -> bytes:
        # A user's distribution may hold any function, and a Bambi model its caller's names.
        return cloudpickle.dumps(vars(self) | {"reader": self.reader and _gone})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def _gone(opened: "Opened", new: object, scored: bool) -> Target:
    raise ValueError("A pickle does not hold a Bambi model. Give it again: fit.with_model(model).")


class Opened:
    """The model as plain graphs of its data and of its inferred variables' values."""

    def __init__(self, model: Generative, parameters: Parameters, is_new: bool = False) -> None:
        """With ``is_new``, the graphs are for new data, in which nothing is imputed."""
        self.model, self.parameters, self._is_new = model, parameters, is_new
        examples = interpreted([parameters.position], parameters.graphs)(parameters.example)
        self.fitted: dict[Symbol, Array] = {}
        """Each input's value in the fitted model."""
        self.given: dict[Symbol, Array] = {}
        """The inputs' values in the new data, which may have a wider dtype than the model's."""
        self.graphs: dict[Symbol, Symbol] = {}
        """For each input that is no data, the graph of the position that it stands for."""
        self.values: dict[str, Symbol] = {}
        for name, graph, example in zip(model.inferred, parameters.graphs, examples, strict=True):
            self.values[name] = self.standing_for(graph, np.asarray(example), name)
        for symbol, values in model.data.items():
            if is_new and symbol.name in model.joined:
                middle = np.nanquantile(values, 0.5, method="nearest")
                values = np.where(np.isnan(values), middle, values)
            self.fitted[symbol] = values

    def set_given(self, data: Mapping[Symbol, Array]) -> None:
        """Add ``data`` to ``given``, in the inputs' own dtypes wherever that loses nothing."""
        for symbol, values in data.items():
            with np.errstate(all="ignore"):
                narrowed = values.astype(symbol.dtype)
            fits = narrowed.dtype.kind == "f" or np.array_equal(narrowed, values)
            self.given[symbol] = narrowed if fits else values

    def standing_for(self, graph: Symbol, example: Array, name: str | None = None) -> Symbol:
        symbol = _stand_in(name, example)
        self.fitted[symbol], self.graphs[symbol] = example, graph
        return symbol

    def graph(self, name: str) -> Symbol:
        """A variable's value; or a draw of it, if it is observed or follows the parameters."""
        return self.values[name] if name in self.values else self.draw(name)

    def draw(self, name: str) -> Symbol:
        """Of a variable, given all the others."""
        return self._plain(self.model.variables[name], name)

    def observed(self, name: str) -> Symbol:
        return self._plain(self.model.observed[name], None)

    def _plain(self, symbol: Symbol, but: str | None) -> Symbol:
        variables = self.model.variables
        known = {name: _labelled_as(variables[name], each) for name, each in self.values.items()}
        known |= self.model.observed | self.model.seen_parts
        others = {variables[name]: each for name, each in known.items() if name != but}
        if self._is_new:
            others |= {
                each: known[name].astype(each.dtype) for name, each in self.model.joined.items()
            }
        graph = clone_replace(unlabelled(symbol), others, rebuild_strict=False)
        return frozen([graph])[0]

    def function(self, graphs: Sequence[Symbol]) -> Callable[[Mapping[Symbol, Array]], list[Array]]:
        """It takes the inputs that differ from those of the fitted model."""
        inputs = [leaf for leaf in graph_inputs(graphs) if leaf in self.fitted]
        function = interpreted(inputs, graphs, large=True)
        return lambda own: function(*(own.get(e, self.fitted[e]).astype(e.dtype) for e in inputs))

    def at_fitted(self, graphs: Sequence[Symbol]) -> list[Array]:
        return self.function(graphs)({})

    def parameters_in(self, graphs: Iterable[Symbol]) -> list[Symbol]:
        leaves = set(graph_inputs(list(graphs)))
        return [each for each in self.values.values() if each in leaves]

    def of_position(self, graphs: Sequence[Symbol], data: Mapping[Symbol, Array]) -> list[Symbol]:
        """With these data in place of the fitted ones."""
        inputs = {
            leaf: self.graphs[leaf]
            if leaf in self.graphs
            else pt.constant(data.get(leaf, self.fitted[leaf]))
            for leaf in graph_inputs(graphs)
            if leaf in self.fitted
        }
        return clone_replace(list(graphs), inputs, rebuild_strict=False)
