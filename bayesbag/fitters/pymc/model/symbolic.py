"""Small operations on PyTensor graphs."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc import Model
from pymc.logprob.utils import (
    CheckParameterValue,
    local_check_parameter_to_ninf_switch,
    replace_rvs_by_values,
)
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All
from pytensor.tensor.random.type import RandomType

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.bounded_rewriting import compile_function, rewrite_graphs
from bayesbag.fitters.pymc.model.whole_arrays import WHOLE_ARRAYS

Symbol: TypeAlias = Variable
"""A node of a PyTensor graph."""


_LAST = 48
"""A place among PyTensor's rewrites: after all that could merge operations again."""

PYTENSOR_LOCK = threading.RLock()
"""Held while building functions: PyTensor's settings and Python's warning filters are global."""


@contextmanager
def no_c_compiler() -> Iterator[None]:
    """Folding a constant would otherwise compile C, for seconds."""
    with PYTENSOR_LOCK, pytensor.config.change_flags(cxx=""):
        yield


def interpreted(
    inputs: Sequence[Symbol], outputs: Sequence[Symbol], large: bool = False
) -> Callable[..., list[Any]]:
    """A function that NumPy evaluates node by node: it takes no time to compile.

    One for ``large`` arrays takes a little more, and avoids loops in Python.
    """
    mode = Mode(linker="py", optimizer="fast_compile")
    if large:
        mode = mode.register((WHOLE_ARRAYS, _LAST))
    if generators(outputs):
        # A rejection sampler would otherwise keep room for 10,000 tries of every value.
        mode = mode.including("scan_save_mem_prealloc")
    with no_c_compiler():
        function = compile_function(
            inputs, list(outputs), mode, on_unused_input="ignore", accept_inplace=True
        )
    _freeze_scalar_views(function.maker.fgraph)
    called = False

    @np.errstate(all="ignore")
    def call(*arguments: Array) -> list[Array]:
        nonlocal called
        # PyTensor 2 builds some inner functions at their first use, and would compile those.
        with nullcontext() if called else no_c_compiler():
            called = True
            return function(*arguments)

    return call


def _freeze_scalar_views(graph: FunctionGraph) -> None:
    """Make each constant that was folded from a scalar read-only.

    It is a view of the scalar's data, which PyTensor may later make read-only. NumPy cannot
    broadcast a writeable view of a read-only array.
    """
    for leaf in graph_inputs(graph.outputs):
        base = getattr(getattr(leaf, "data", None), "base", None)
        if isinstance(base, np.ndarray) and not base.ndim:
            leaf.data.setflags(write=False)


def copies_of_leaves(outputs: Sequence[Symbol]) -> dict[Symbol, Symbol]:
    """The data as they are now, and fresh generators."""
    copies = {}
    for leaf in graph_inputs(outputs):
        if isinstance(leaf.type, RandomType) and isinstance(leaf, SharedVariable):
            copies[leaf] = type(leaf)(type=leaf.type, value=np.random.default_rng(0), strict=False)
        elif isinstance(leaf, SharedVariable):
            copies[leaf] = leaf.type.make_constant(leaf.get_value())
        elif is_array(leaf):
            copies[leaf] = leaf.type.make_constant(np.array(leaf.data, order="C"))
    return copies


def frozen(outputs: Sequence[Symbol]) -> list[Symbol]:
    """Copy graphs with the data as they are now, so that they share nothing with the model."""
    graphs = clone_replace(list(map(unlabelled, outputs)), copies_of_leaves(outputs))
    # In PyTensor 2, asking for these rewrites before they exist stops them from ever loading.
    if not any(hasattr(symbol.type, "dims") for symbol in ancestors(graphs)):
        return graphs
    graphs = rewrite_graphs(graphs, rewriters=[in2out(_without_labelled_view)])
    return rewrite_graphs(graphs, include=("lower_xtensor",))


@node_rewriter([ViewOp])
def _without_labelled_view(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    """A Deterministic of ``pymc.dims`` is such a view, which lowering does not see through."""
    return list(node.inputs) if hasattr(node.inputs[0].type, "dims") else None


def unlabelled(symbol: Symbol) -> Symbol:
    """The plain tensor behind a variable of ``pymc.dims``."""
    return symbol.values if hasattr(symbol.type, "dims") else symbol


def unchecked(graphs: Sequence[Symbol]) -> list[Symbol]:
    """Give -inf, not an exception, where a distribution's parameters are invalid."""
    return rewrite_graphs(graphs, rewriters=[in2out(local_check_parameter_to_ninf_switch)])


def unchecked_by_row(graphs: Sequence[Symbol]) -> list[Symbol]:
    """Copies that give -inf only in the rows whose own parameters are invalid."""
    return unchecked(rewrite_graphs(graphs, rewriters=[in2out(_check_each_row)]))


@node_rewriter([CheckParameterValue])
def _check_each_row(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    logp, *conditions = node.inputs
    if not (node.op.can_be_replaced_by_ninf and logp.ndim):
        return None
    rows = pt.arange(logp.shape[0])
    # Unlike pt.ones, this needs no shape inference, which is slow on a large graph.
    valid = rows >= 0
    while conditions:
        condition = conditions.pop()
        if condition.owner and isinstance(condition.owner.op, All | MakeVector | ScalarFromTensor):
            conditions += condition.owner.inputs
        elif condition.ndim < logp.ndim:
            valid &= pt.all(condition)
        else:
            own = condition.all(tuple(range(1, condition.ndim)))
            valid &= pt.switch(pt.eq(own.size, rows.size), own[rows % own.size], own.all())
    return [pt.switch(pt.shape_padright(valid, logp.ndim - 1), logp, -np.inf).astype(logp.dtype)]


def stabilised(graphs: Sequence[Symbol]) -> list[Symbol]:
    """With the rewrites that PyMC's own functions get, which keep 1 - invlogit(x) above 0."""
    with no_c_compiler():
        return rewrite_graphs(graphs, include=("canonicalize", "stabilize", "specialize"))


def shaped_like(value: Symbol, numbers: Symbol) -> Symbol:
    """Floats of a value variable's shape, as that variable's own type."""
    return value.type.filter_variable(numbers.astype(value.dtype))


def given_values(model: Model, graphs: Sequence[Symbol], valued: Iterable[Symbol]) -> list[Symbol]:
    """Graphs in which the random variables among ``valued`` are their values. Others still draw."""
    valued = list(valued)
    return replace_rvs_by_values(
        list(graphs),
        rvs_to_values={rv: model.rvs_to_values[rv] for rv in valued},
        rvs_to_transforms={rv: model.rvs_to_transforms[rv] for rv in valued},
    )


def is_array(symbol: Symbol) -> bool:
    """Whether this is a constant with more than one value."""
    return (
        isinstance(symbol, Constant)
        and isinstance(symbol.data, np.ndarray)
        and symbol.data.size > 1
    )


def generators(outputs: Sequence[Symbol]) -> list[Symbol]:
    """The random generators that graphs draw from."""
    return [leaf for leaf in graph_inputs(outputs) if isinstance(leaf.type, RandomType)]


def reseed(rngs: Sequence[Symbol], seed: Sequence[int]) -> None:
    for index, rng in enumerate(rngs):
        rng.set_value(np.random.default_rng([*seed, index]))


def depends_on(outputs: Iterable[Symbol], candidates: Iterable[Symbol]) -> set[Symbol]:
    return set(ancestors(list(outputs))) & set(candidates)


def op_name(symbol: Symbol) -> str:
    """The class name of the operation that makes a value, without its elementwise wrapper."""
    op = symbol.owner.op if symbol.owner else None
    return type(getattr(op, "scalar_op", getattr(op, "core_op", op))).__name__


def observed_variables(model: Model) -> list[Symbol]:
    """Each one once: PyMC 5's posterior predictive sampling appends to the model's own list."""
    return [rv for rv in dict.fromkeys(model.observed_RVs) if rv in model.rvs_to_values]
