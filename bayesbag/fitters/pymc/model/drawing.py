"""Evaluate graphs at many positions at once, with fresh randomness at each."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_with_updates
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import node_rewriter, out2in
from pytensor.graph.traversal import io_toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.bounded_rewriting import compile_function, rewrite_graphs
from bayesbag.fitters.pymc.model.symbolic import (
    PYTENSOR_LOCK,
    Symbol,
    frozen,
    generators,
    interpreted,
    reseed,
)

MISFITS = (NotImplementedError, ValueError, TypeError, IndexError, AssertionError)
"""How PyTensor, or a user's own function, says that it cannot take a shape or a batch."""
_EVALUATION_LOCK = threading.Lock()
"""PyTensor's functions keep state, and copies of a graph share their inner ones."""


class Batched:
    """Graphs of one vector, as a function of many such vectors.

    PyTensor's own vectorising takes a random variable's batch from its first parameter alone,
    and shares one draw among all positions where no parameter varies. So each gets its size here.
    """

    def __init__(self, vector: Symbol, graphs: Sequence[Symbol], example: Array) -> None:
        self._vector, self._graphs = vector, frozen(graphs)
        self.is_vectorized = True
        try:
            self._function, self._rngs = self._vectorised(example)
            self._function(np.stack([example] * 2))
        except MISFITS:
            self.is_vectorized = False
            self._function, self._rngs = self._looped()

    @property
    def random(self) -> bool:
        return bool(self._rngs)

    def __call__(self, vectors: Array, seed: Sequence[int] = ()) -> list[Array]:
        with _EVALUATION_LOCK:
            reseed(self._rngs, seed)
            return self._function(np.ascontiguousarray(vectors, float))

    def _vectorised(self, example: Array) -> tuple[Callable[[Array], list[Array]], list[Symbol]]:
        graphs = rewrite_graphs(frozen(self._graphs), rewriters=[out2in(_opened)])
        nodes = [node for node in io_toposort([], graphs) if _draws(node)]
        if not all(isinstance(node.op, RandomVariable) for node in nodes):
            raise NotImplementedError
        values = [*graphs, *(node.outputs[1] for node in nodes)]
        shapes = dict(
            zip(values, map(np.shape, interpreted([self._vector], values)(example)), strict=True)
        )
        vectors = pt.tensor("vectors", shape=(None, len(example)), dtype="float64")
        batched, count = {self._vector: vectors}, vectors.shape[0]
        for node in nodes:
            op, shape = node.op, shapes[node.outputs[1]]
            size, parameters = shape[: len(shape) - op.ndim_supp], []
            for parameter, core in zip(op.dist_params(node), op.ndims_params, strict=True):
                # Padded first, so that the batch lands on the leading axis.
                padded = pt.atleast_Nd(parameter, n=len(size) + core)
                parameters.append(
                    pt.atleast_Nd(vectorize_graph(padded, batched), n=padded.ndim + 1)
                )
            rng = pytensor.shared(np.random.default_rng(0))
            own = op.make_node(rng, pt.stack([count, *size]), *parameters)
            batched[node.outputs[1]] = own.outputs[1]
        outputs = [
            pt.broadcast_to(output, (count, *shapes[graph]))
            for graph, output in zip(graphs, vectorize_graph(graphs, batched), strict=True)
        ]
        return interpreted([vectors], outputs, large=True), generators(outputs)

    def _looped(self) -> tuple[Callable[[Array], list[Array]], list[Symbol]]:
        rngs = generators(self._graphs)
        with PYTENSOR_LOCK:
            one = compile_function(
                [self._vector],
                self._graphs,
                compiler=compile_with_updates,
                on_unused_input="ignore",
            )

        @np.errstate(all="ignore")
        def each(vectors: Array) -> list[Array]:
            return [np.array(values) for values in zip(*map(one, vectors), strict=True)]

        return each, rngs


def _draws(node: Apply) -> bool:
    return any(isinstance(source.type, RandomType) for source in node.inputs)


@node_rewriter([OpFromGraph])
def _opened(graph: FunctionGraph, node: Apply) -> list[Symbol] | None:
    """A distribution that PyMC writes in terms of others."""
    if not _draws(node):
        return None
    inner, given = node.op.fgraph, dict(zip(node.op.fgraph.inputs, node.inputs, strict=True))
    # PyTensor 3 freezes inner graphs.
    return inner.bind(given) if hasattr(inner, "bind") else clone_replace(inner.outputs, given)
