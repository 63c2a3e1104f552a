"""Run PyTensor's graph rewrites with a limit on the number of nodes that they create.

PyTensor tests ``max_use_ratio`` only between passes, so rewrites that keep creating work within
one pass never return. All rewriting and compiling in the package goes through this module.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import pytensor
from pytensor.compile.mode import Mode, get_mode, optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

_BASE_NODE_LIMIT = 10_000
"""Nodes that rewrites may create in any graph. It allows for inlining large inner graphs."""
_NODE_LIMIT_RATIO = 100
"""Additional nodes that they may create for each node of the original graph."""
_MAX_ATTEMPTS = 3
"""Each attempt excludes the rewrite that created the most nodes in the previous one."""
_FIRST_POSITION = -1000
"""A position in PyTensor's rewrite database that precedes all of its own rewrites."""

_Result = TypeVar("_Result")


class _NodeLimitExceeded(BaseException):
    """Not an ``Exception``, which PyTensor would log before it continues to rewrite."""


class _NodeCounter(Feature):
    """Counts created nodes by rewrite name, and aborts the rewriting at the limit."""

    def on_attach(self, graph: FunctionGraph) -> None:
        self._remaining = _BASE_NODE_LIMIT + _NODE_LIMIT_RATIO * len(graph.apply_nodes)
        self._counts: Counter[str] = Counter()

    def clone(self) -> Self:
        return type(self)()

    def on_import(self, graph: FunctionGraph, node: Apply, reason: object) -> None:
        self._counts[getattr(reason, "name", None) or str(reason)] += 1
        self._remaining -= 1
        if self._remaining < 0:
            raise _NodeLimitExceeded(self._counts.most_common(1)[0][0])


class _AttachNodeCounter(GraphRewriter):
    def apply(self, graph: FunctionGraph) -> None:
        graph.attach_feature(_NodeCounter())


def _retry_with_exclusions(attempt: Callable[[Sequence[str]], _Result]) -> _Result:
    """Call ``attempt`` with the names of the rewrites to exclude, until it stays in the limit."""
    excluded: list[str] = []
    for _ in range(_MAX_ATTEMPTS):
        try:
            return attempt(excluded)
        except _NodeLimitExceeded as error:
            excluded.append(str(error))
    raise RuntimeError(
        f"PyTensor {pytensor.__version__} does not finish rewriting the model's graph: the "
        f"rewrites {sorted(set(excluded))} keep creating nodes. Write the expression that they "
        "apply to in another form, or install another version of PyTensor."
    )


def _limit_mode(mode: Mode, excluded: Sequence[str]) -> Mode:
    return mode.excluding(*excluded).register((_AttachNodeCounter(), _FIRST_POSITION))


def rewrite_graphs(
    graphs: Sequence[Variable], include: Sequence[str] = (), rewriters: Sequence[GraphRewriter] = ()
) -> list[Variable]:
    """Apply the database rewrites tagged ``include``, then ``rewriters``, to copies of ``graphs``.

    The copies have the same inputs and constants as the originals, which are not modified.
    """
    if "canonicalize" in include:
        # Without shape inference, PyTensor 2 rewrites 0 / x to zeros((0 / x).shape), endlessly.
        include = ("ShapeOpt", *include)

    def attempt(excluded: Sequence[str]) -> list[Variable]:
        graph = FunctionGraph(outputs=list(graphs), copy_inputs=False, copy_orphans=False)
        graph.attach_feature(_NodeCounter())
        for rewriter in (optdb.query(RewriteDatabaseQuery(include, exclude=excluded)), *rewriters):
            rewriter.rewrite(graph)
        return list(graph.outputs)

    return _retry_with_exclusions(attempt)


def rewrite_for_mode(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    mode: Mode,
    rewriters: Sequence[GraphRewriter] = (),
) -> FunctionGraph:
    """Copy a graph, and apply the rewrites of the compilation ``mode``, then ``rewriters``."""

    def attempt(excluded: Sequence[str]) -> FunctionGraph:
        graph = FunctionGraph(list(inputs), list(outputs), clone=True)
        for rewriter in (_limit_mode(mode, excluded).optimizer, *rewriters):
            rewriter.rewrite(graph)
        return graph

    return _retry_with_exclusions(attempt)


def compile_function(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable] | Variable,
    mode: Mode | None = None,
    compiler: Callable[..., Any] = pytensor.function,
    **options: Any,
) -> Any:
    """Call ``compiler``, a function like ``pytensor.function``, with bounded rewrites."""
    return _retry_with_exclusions(
        lambda excluded: compiler(
            list(inputs), outputs, mode=_limit_mode(get_mode(mode), excluded), **options
        )
    )
