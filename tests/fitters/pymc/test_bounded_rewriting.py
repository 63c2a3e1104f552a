"""Graph rewrites terminate, even if they form a cycle."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode, optdb
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from scipy import stats

from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.model import bounded_rewriting
from bayesbag.fitters.pymc.model.bounded_rewriting import (
    compile_function,
    rewrite_for_mode,
    rewrite_graphs,
)
from bayesbag.fitters.pymc.model.symbolic import interpreted, no_c_compiler

pytestmark = pytest.mark.timeout(60)
CYCLE_MODE = Mode("py", "None").including("endless_negation")


@node_rewriter([pt.sin])
def negate_twice(graph, node):
    """sin(x) is -sin(-x), to which this rewrite applies again."""
    return [-pt.sin(-node.inputs[0])]


@pytest.fixture
def cyclic_rewrite(monkeypatch):
    """Registers the rewrite under a tag that no predefined mode includes."""
    monkeypatch.setattr(bounded_rewriting, "_BASE_NODE_LIMIT", 0)
    if "negate_twice" not in optdb:
        optdb.register("negate_twice", in2out(negate_twice), "endless_negation", position=1)
    return optdb["negate_twice"]


@pytest.mark.parametrize("observed", [np.zeros(3), np.zeros(300)])
def test_zero_divided_by_a_parameter_is_read_without_a_retry(observed, monkeypatch):
    monkeypatch.setattr(bounded_rewriting, "_MAX_ATTEMPTS", 1)
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("scale", 1, shape=len(observed)), observed=observed)
    graph = fitter_of(model, Settings()).graph
    scales = np.linspace(0.5, 2, len(observed))
    evaluate = interpreted(graph.inputs, [graph.pointwise])
    [pointwise] = evaluate(scales, np.empty(0), *(array.values for array in graph.row_arrays))
    np.testing.assert_allclose(pointwise, stats.norm.logpdf(0, 0, scales))


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda x, y: rewrite_graphs([y], include=["endless_negation"])[0],
        lambda x, y: rewrite_for_mode([x], [y], CYCLE_MODE).outputs[0],
        lambda x, y: compile_function([x], y, CYCLE_MODE).maker.fgraph.outputs[0],
    ],
    ids=["rewrite_graphs", "rewrite_for_mode", "compile_function"],
)
def test_a_cyclic_database_rewrite_is_excluded(rewrite, cyclic_rewrite):
    x = pt.dscalar("x")
    y = pt.exp(pt.sin(x))
    with no_c_compiler():
        rewritten = rewrite(x, y)
    for graph in (y, rewritten):
        sine = graph.owner.inputs[0]
        assert sine.owner.op == pt.sin
        assert sine.owner.inputs[0].name == "x"


def test_a_cyclic_rewrite_that_cannot_be_excluded_is_named(cyclic_rewrite):
    with pytest.raises(RuntimeError, match=r"does not finish rewriting.*negate_twice"):
        rewrite_graphs([pt.sin(pt.dscalar("x"))], rewriters=[cyclic_rewrite])


def test_a_function_still_draws_after_pytensor_freezes_one_of_its_scalars():
    location = pt.constant(0.0)
    scale = pt.dvector()
    draw = interpreted([scale], [pm.StudentT.dist(5, location, sigma=scale)])
    assert location.unique_value == 0
    assert draw(np.ones(3))[0].shape == (3,)
