"""Turn PyTensor graphs into compiled JAX programs, in float64, leaving JAX's settings alone."""

import copy
import ctypes
import importlib
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.compile.mode import JAX
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.rewriting.basic import topo_constant_folding
from pytensor.tensor.rewriting.subtensor import bool_idx_to_nonzero
from pytensor.tensor.variable import TensorConstant

from bayesbag.common.arrays import Array, chunks
from bayesbag.common.stages import stage
from bayesbag.fitters.protocol import FORK_REMEDY
from bayesbag.fitters.pymc.compiled.compilation_cache import load_or_compile
from bayesbag.fitters.pymc.compiled.jaxpr_digest import digest_jaxpr
from bayesbag.fitters.pymc.compiled.shortcuts import LOOKUPS, SHORTCUTS
from bayesbag.fitters.pymc.model.bounded_rewriting import rewrite_for_mode
from bayesbag.fitters.pymc.model.symbolic import PYTENSOR_LOCK, Symbol, no_c_compiler

Tree = Any
"""Arrays, nested in tuples and lists, as JAX passes them."""

REFUSALS = (NotImplementedError, ImportError, TypeError, IndexError, ValueError)
"""How PyTensor and JAX refuse an operation, its derivative, or a shape that is not static."""
_MOST_AXES = 4
_DISPATCH = "pytensor.link.jax.dispatch"
# Each makes a leapfrog step or its compilation about a tenth faster.
_SPEED_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_backend_optimization_level": 2,
}
_REWRITES = (
    SHORTCUTS,
    SHORTCUTS,
    LOOKUPS,
    # JAX needs the values of a boolean mask to compile, but can take indices as an argument.
    in2out(bool_idx_to_nonzero),
    topo_constant_folding,
)


class _Process:
    first_user: int | None = None
    """The process that started JAX's threads. A fork of it has none, and would wait for ever."""


@contextmanager
def our_settings() -> Iterator[None]:
    """Float64 on the CPU, for this thread alone: a setting made around a pool misses its workers.

    A CUDA build would take the GPU by default, where these small loops run slowly and each
    process claims most of the memory. A default device that the user has set is kept.
    """
    _Process.first_user = _Process.first_user or os.getpid()
    if _Process.first_user != os.getpid():
        raise RuntimeError(f"This process is a fork of one that has used JAX. {FORK_REMEDY}")
    device = jax.config.jax_default_device
    if device is None and "cpu" in (jax.config.jax_platforms or "cpu"):
        device = "cpu"
    with jax.enable_x64(True), jax.default_device(device):
        yield


@contextmanager
def _dispatch() -> Iterator[ModuleType]:
    """PyTensor's JAX dispatch, without the switch to float64 that importing it makes.

    PyMC's own JAX samplers count on that switch. So if this is the first import it is also
    forgotten, and theirs will make the switch as usual.
    """
    first, setting = _DISPATCH not in sys.modules, jax.enable_x64.get_global()
    try:
        yield importlib.import_module(_DISPATCH)
    finally:
        if first:
            jax.config.update("jax_enable_x64", setting)
            for name in [name for name in sys.modules if name.startswith(_DISPATCH)]:
                del sys.modules[name]
            vars(sys.modules["pytensor.link.jax"]).pop("dispatch", None)


class Lowered(NamedTuple):
    function: Callable[..., Sequence[jax.Array]]
    """Takes the graphs' inputs, and then the constants."""
    constants: list[jax.Array]
    """What may change with the data, so that other data of one shape give the same function."""
    holds_data: bool
    """Whether the function still closes over an array, such as a sparse design matrix."""


def to_jax(
    inputs: Sequence[Symbol], outputs: Sequence[Symbol], examples: Sequence[Array]
) -> Lowered:
    """A JAX function for these graphs. It is traced here, so that a missing rule shows here."""
    with PYTENSOR_LOCK, _dispatch() as dispatch, our_settings(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipping .* Op")
        with no_c_compiler():
            graph = rewrite_for_mode(inputs, outputs, JAX, _REWRITES)

        def lowered(lifted: list[Symbol]) -> Lowered:
            own = {leaf: leaf.type() for leaf in lifted}
            whole = FunctionGraph([*graph.inputs, *own.values()], clone_replace(graph.outputs, own))
            function, constants = (
                jax.jit(dispatch.jax_funcify(whole)),
                [jnp.asarray(leaf.data) for leaf in own],
            )
            jaxpr = function.trace(*examples, *constants).jaxpr
            return Lowered(function, constants, digest_jaxpr(jaxpr).max_constant_size > _MOST_AXES)

        with suppress(Exception):
            # That fails where JAX must know one of them beforehand, as it must a size.
            return lowered(list(filter(_may_be_data, graph_inputs(graph.outputs))))
        return lowered([])


def _may_be_data(leaf: Symbol) -> bool:
    """Shapes and round numbers stay in the program, where they simplify it."""
    if not isinstance(leaf, TensorConstant):
        return False
    if leaf.data.size > _MOST_AXES:
        return True
    return leaf.data.dtype.kind == "f" and bool((leaf.data * 2 != (leaf.data * 2).round()).any())


def return_freed_memory() -> None:
    """glibc keeps what the compiler's threads free, about 60 MB a model, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def mapped(function: Callable[..., Tree], *arguments: jax.Array) -> Tree:
    """``jax.lax.map`` over some arrays. The last argument says how many of their rows are used,
    and the other results are 0."""
    apply, (*items, used) = jax.jit(function), arguments
    shapes = jax.eval_shape(apply, *(array[0] for array in items))
    empty = jax.tree.map(lambda s: jnp.zeros((len(items[0]), *s.shape), s.dtype), shapes)

    def step(index: jax.Array, results: Tree) -> Tree:
        result = apply(*(array[index] for array in items))
        return jax.tree.map(lambda all_, one: all_.at[index].set(one), results, result)

    return jax.lax.fori_loop(0, used, step, empty)


@cache
def _get_supported_options() -> dict[str, Any]:
    """Return the ``_SPEED_OPTIONS`` that this XLA accepts. An unknown one aborts a compilation."""
    supported = {}
    for name, value in _SPEED_OPTIONS.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(jnp.negative).lower(0.0).compile({name: value})
            supported[name] = value
    return supported


class Program:
    """``function(shared, *item)`` for any number of items, compiled once.

    Items run one after another, which on a CPU beats ``vmap``, and makes each item's result
    independent of the others. The loop's length is an input, so no number of items recompiles.

    Args:
        function: What to compute for one item.
        capacity: The number of items in one call of the compiled loop.
        is_correct: Tests a program from the compilation cache against values that were computed
            without it. None keeps the program out of the cache, as one that holds data must be.
        key_function: Traced for the cache key instead of ``function``, if that is slow to trace.
            The two may differ only in a library's code, whose version is in the key.
    """

    def __init__(
        self,
        function: Callable[..., Tree],
        capacity: int,
        is_correct: Callable[["Program"], bool] | None,
        key_function: Callable[..., Tree] | None = None,
    ) -> None:
        self.capacity = capacity
        self._function = function
        self._is_correct = is_correct
        self._key_function = key_function
        self._compiled: jax.stages.Compiled | None = None
        self._lock = threading.Lock()

    def _compile(self, arguments: Tree) -> jax.stages.Compiled:
        @cache
        def trace(function: Callable[..., Tree]) -> jax.stages.Traced:
            def run_loop(shared: Tree, items: Sequence[jax.Array], used: jax.Array) -> Tree:
                return mapped(partial(function, shared), *items, used)

            return jax.jit(run_loop).trace(*arguments)

        def compile_program() -> jax.stages.Compiled:
            with stage("compiling"):
                lowered = trace(self._function).lower()
                try:
                    return lowered.compile(_SPEED_OPTIONS)
                except jax.errors.JaxRuntimeError:
                    return lowered.compile(_get_supported_options())

        def is_correct(compiled: jax.stages.Compiled) -> bool:
            candidate = copy.copy(self)
            candidate._compiled = compiled
            candidate._lock = threading.Lock()
            return self._is_correct is not None and self._is_correct(candidate)

        if self._is_correct is None:
            return compile_program()
        jaxpr_hash = digest_jaxpr(trace(self._key_function or self._function).jaxpr).hash
        if jaxpr_hash is None:
            return compile_program()
        key = f"{jaxpr_hash} {jax.tree.structure(arguments)}"
        return load_or_compile(key, compile_program, is_correct)

    def __call__(self, shared: Tree, *items: tuple[Array, Array]) -> list[Array]:
        """Each of ``items`` is a table and, for every item, its row in that table."""
        parts = []
        with our_settings():
            for part in chunks(len(items[0][1]), self.capacity):
                used = part.stop - part.start
                padded = np.minimum(np.arange(self.capacity) + part.start, part.stop - 1)
                arguments = (shared, [table[rows[padded]] for table, rows in items], np.int64(used))
                with self._lock:
                    if self._compiled is None:
                        self._compiled = self._compile(arguments)
                parts.append([np.asarray(array)[:used] for array in self._compiled(*arguments)])
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
