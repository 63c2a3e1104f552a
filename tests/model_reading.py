"""A pytest plugin that reads the test suite's PyMC models in a second environment, without fitting.

    pytest -p tests.model_reading --record-models=DIRECTORY   # a normal run, in one environment
    pytest -p tests.model_reading --read-models=DIRECTORY     # in the other

The first run records each model that a test reads into a ``ModelGraph``. The second selects the
tests that cover those models, and skips each one as soon as it has read its last. Until then the
verbs return None, and a statement that fails is ignored, so that the test reaches its next model.
A test fails if it times out, or if reading raises an error that the first run did not record.
"""

import ast
import contextlib
import functools
import inspect
import json
import os
from pathlib import Path

import pytest

_READS = []
"""For each model that the current test has read: its key, or the name of the error raised."""
_EXPECTED_READS = pytest.StashKey[list]()
_ERROR_PREFIX = "error: "


class _FitSkippedError(Exception):
    pass


def pytest_addoption(parser):
    parser.addoption("--record-models", type=Path, help="record the models that tests read")
    parser.addoption("--read-models", type=Path, help="only read the recorded models")


def pytest_collection_modifyitems(config, items):
    if (directory := config.getoption("read_models")) is None:
        return
    lines = [line for path in directory.glob("*.jsonl") for line in path.read_text().splitlines()]
    if not lines:
        raise pytest.UsageError(f"{directory} has no recording. Run with --record-models first.")
    recorded = dict(map(json.loads, lines))
    covered = set()
    # Tests with fewer models come first, since they are skipped sooner.
    for item in sorted(items, key=lambda item: len(recorded.get(item.nodeid, ()))):
        reads = recorded.get(item.nodeid, [])
        for index, key in enumerate(reads):
            if key not in covered or key.startswith(_ERROR_PREFIX):
                item.stash[_EXPECTED_READS] = reads[: index + 1]
                covered.add(key)
    config.hook.pytest_deselected(items=[i for i in items if _EXPECTED_READS not in i.stash])
    items[:] = [item for item in items if _EXPECTED_READS in item.stash]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _READS.clear()
    expected = item.stash.get(_EXPECTED_READS, None)
    with pytest.MonkeyPatch.context() as patch:
        _patch_reading(patch, expected)
        if expected is not None:
            _patch_fitting(patch)
            _guard_statements(item.module)
        result = yield
    if _READS and (directory := item.config.getoption("record_models")):
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / f"{os.getpid()}.jsonl").open("a") as file:
            print(json.dumps([item.nodeid, _READS]), file=file)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that ends before its last recorded model is reported as an expected failure."""
    result = yield
    if expected := item.stash.get(_EXPECTED_READS, None):
        pytest.xfail(f"reaches {len(_READS)} of its {len(expected)} models without a fit")
    return result


def _patch_reading(patch, expected):
    from bayesbag.fitters.pymc.model.graph import ModelGraph

    read_model = ModelGraph.__init__

    @functools.wraps(read_model)
    def read_and_record(graph, *args, **kwargs):
        try:
            read_model(graph, *args, **kwargs)
            key = (graph.density_fingerprint, graph.factors is None, graph.description)
            _READS.append(repr(key))
        except Exception as error:
            _READS.append(_ERROR_PREFIX + type(error).__name__)
            if expected is not None and _READS[-1] not in expected:
                raise _UnexpectedReadError(f"Reading the model raised {error!r}") from error
            if expected is None or len(_READS) < len(expected):
                raise
        if expected is not None and len(_READS) >= len(expected):
            pytest.skip("its models were read")

    patch.setattr(ModelGraph, "__init__", read_and_record)


class _UnexpectedReadError(BaseException):
    """Not an ``Exception``, so that neither the test nor a statement's guard catches it."""


def _patch_fitting(patch):
    import bayesbag
    from bayesbag.fitters.pymc.compiled.samplers import Samplers

    def skip_fit(*args, **kwargs):
        raise _FitSkippedError

    # Every program is compiled through this method.
    patch.setattr(Samplers, "kept", skip_fit)
    for name in ("sample", "compare", "select", "bag"):
        verb = getattr(bayesbag, name) if name in ("sample", "compare") else skip_fit
        patch.setattr(bayesbag, name, ignore_failure()(verb))


@contextlib.contextmanager
def ignore_failure():
    try:
        yield
    except (Exception, pytest.fail.Exception) as error:
        if isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout"):
            raise


class _StatementGuard(ast.NodeTransformer):
    """Puts each statement inside ``with ignore_failure():``."""

    def visit(self, node):
        node = self.generic_visit(node)
        if not isinstance(node, ast.stmt):
            return node
        guard = ast.withitem(ast.Call(ast.Name("ignore_failure", ast.Load()), [], []))
        return ast.copy_location(ast.With([guard], [node]), node)


@functools.cache
def _guard_statements(module):
    """Replace the code of the test module's top-level functions with guarded code."""
    module.ignore_failure = ignore_failure
    tree = ast.parse(inspect.getsource(module))
    tree.body = [
        _StatementGuard().generic_visit(node)
        for node in tree.body
        if (isinstance(node, ast.FunctionDef) and not node.decorator_list) or _is_test(node)
    ]
    for code in compile(ast.fix_missing_locations(tree), module.__file__, "exec").co_consts:
        function = getattr(module, code.co_name, None) if inspect.iscode(code) else None
        if hasattr(function, "hypothesis"):
            function = function.hypothesis.inner_test
        if inspect.isfunction(function) and function.__code__.co_filename == code.co_filename:
            function.__code__ = code


def _is_test(node):
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
