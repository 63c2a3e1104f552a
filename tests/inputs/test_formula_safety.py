"""Neither formula reader executes the text of a formula, or allocates without a bound."""

import builtins
import sys
import tracemalloc
import warnings
from contextlib import contextmanager, suppress
from unittest import mock

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesbag.inputs.formulas import Design

ROW_COUNT = 30
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=ROW_COUNT),
        "x": RNG.uniform(1, 2, ROW_COUNT),
        "age": RNG.integers(60, 120, ROW_COUNT).astype("int8"),
        "g": np.resize(list("abc"), ROW_COUNT),
        "odd name": RNG.normal(size=ROW_COUNT),
    }
)
BOTH_READERS = pytest.mark.parametrize("verbatim", [False, True], ids=["current", "format_1"])


@contextmanager
def record_execution():
    """Yield a list of the calls of a ``canary`` builtin, and of ``eval`` by formulaic or by us."""
    calls = []
    original_eval = builtins.eval

    def record_eval(source, *namespaces):
        if sys._getframe(1).f_globals["__name__"].startswith(("formulaic", "bayesbag")):
            calls.append("eval")
        return original_eval(source, *namespaces)

    def call_canary(*_):
        calls.append("canary")
        return 1

    with mock.patch.multiple(builtins, eval=record_eval, canary=call_canary, create=True):
        yield calls


def test_the_recorder_detects_formulaic_executing_a_formula():
    with record_execution() as calls:
        formulaic.model_matrix("y ~ I(x * canary())", TABLE, context={})
    assert set(calls) == {"eval", "canary"}


@BOTH_READERS
@pytest.mark.parametrize(
    "formula",
    [
        "y + I(canary()) ~ x",
        "y + I(x * abs(canary)) ~ x",
        "y + C(g, canary) ~ x",
        "y + I(x) ~ x",
        "center(canary()) ~ x",
        "y ~ x | I(canary())",
        "y ~ x - I(canary())",
        "y %center(canary())~% x",
        "y ~ x %I(canary())% age",
        "y ~ {canary()}",
        "y ~ I((lambda: canary())())",
        "y ~ I([canary() for _ in x])",
        "y ~ I(f'{canary()}')",
        "y ~ I(x.apply(canary))",
        "y ~ I(np.testing)",
        "y ~ I(contr.mro())",
        "y ~ center(x, _state=canary())",
        "y ~ np.add(x, x, x)",
        "y ~ np.exp(x, dtype='f4')",
    ],
)
def test_code_in_a_formula_is_refused_and_not_executed(formula, verbatim):
    with record_execution() as calls, pytest.raises(ValueError):
        Design(formula, TABLE, subsets=True, verbatim=verbatim)
    assert calls == []


@BOTH_READERS
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x * 9**9**9**9)",
        "y ~ I(x * (1 << 10**9))",
        "y ~ I('a' * 10**8)",
        "y ~ I(g * 10**7)",
        "y ~ I([0] * 10**8)",
        "y ~ I('%100000000d' % 1)",
        "y ~ poly(x, abs(10**6), raw=True)",
        "poly(y, 10**6, raw=True) ~ x",
        "y ~ hashed(g, -(-(10**7)))",
        "y ~ x + offset(bs(x, df=10**6))",
        "y ~ hashed(g, 200):hashed(x, 200):hashed(age, 200)",
        "y ~ I(" + " + ".join(f"np.abs({'[' * k}[1], [2]{']' * k})" for k in range(1, 26)) + ")",
        "y ~ I(" + "-" * 5000 + "x)",
    ],
    ids=lambda formula: formula[:40],
)
def test_a_formula_cannot_allocate_without_a_bound(formula, verbatim):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            Design(formula, TABLE, subsets=True, verbatim=verbatim)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**24


def test_the_format_1_reader_bounds_a_power_of_terms():
    with pytest.raises(ValueError, match="more than 10,000 terms"):
        Design("y ~ (x + age + g)**99", TABLE, verbatim=True)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "np.log(x) ~ (. - age)**2",
        "y ~ I(age**2) + I(age ^ 2) + g:x + C(g, contr.sum):`odd name`",
        "y ~ 0 + C(g, Treatment('b')) + poly(x, 2) + bs(age, df=4) + scale(`odd name`)",
        "y ~ g/x + age %in% g + exp10(x) + Q('odd name') + {(x > 1.5) & (age < 99)}",
        "y ~ hashed(age, levels=3) + np.where(g == 'a', x, -1) + center(np.clip(x, 1.2, np.e))",
    ],
)
def test_the_format_1_reader_gives_the_columns_of_formulaic(formula):
    expected = formulaic.model_matrix(formula, TABLE, context={})
    with record_execution() as calls:
        design = Design(formula, TABLE, verbatim=True)
        new_rows = design.new_rows(TABLE[:4], scored=False)
    assert calls == []
    assert design.names == list(expected.rhs.columns)
    np.testing.assert_array_equal(design.y, expected.lhs.iloc[:, 0])
    np.testing.assert_array_equal(design.x, expected.rhs.astype(float))
    np.testing.assert_allclose(new_rows.x, design.x[:4])


def sample_words(text):
    return st.sampled_from(text.split())


ATOMS = sample_words(
    "x x x y age g canary canary() 0 1 2 0.5 10**9 'a' None True np.pi contr.sum Sum [1,2] "
    "[[1],[2]] [] 1j x.T x[0]"
)
FUNCTIONS = sample_words(
    "I I C Q c abs log poly bs cr cc center scale standardize hashed lag offset cbind p factor "
    "ifelse round Treatment Poly contr.custom contr.poly np.where np.clip np.round np.power "
    "np.modf np.pi canary"
)
KEYWORDS = st.sampled_from(["", "", "", "df=", "levels=", "knots=", "raw=", "out=", "*"])
PYTHON_OPERATORS = sample_words("+ - * / ** ^ % // @ << & | < == and in")
TERM_OPERATORS = sample_words("+ + + - : * / ** ^ | ~ %in% %canary()%")


def make_calls(arguments):
    rest = st.lists(st.builds(", {}{}".format, KEYWORDS, arguments), max_size=2).map("".join)
    return st.builds("{}({}{})".format, FUNCTIONS, arguments, rest)


EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        make_calls(inner) | st.builds("({} {} {})".format, inner, PYTHON_OPERATORS, inner)
    ),
    max_leaves=3,
)
FACTORS = make_calls(EXPRESSIONS) | st.sampled_from(["x", "g", "age", ".", "0", "1", "2", "'a'"])
SIDES = st.recursive(
    FACTORS,
    lambda inner: st.builds("({} {} {})".format, inner, TERM_OPERATORS, inner),
    max_leaves=3,
)
FORMULAS = st.one_of(
    st.builds("y ~ {}".format, SIDES),
    st.builds("{} ~ x".format, SIDES),
    st.lists(FACTORS | TERM_OPERATORS | st.sampled_from(list("y~()[]{}`'\"%\\ \n\0")), max_size=8)
    .map("".join)
    .flatmap(lambda text: st.sampled_from([text, f"y ~ {text}"])),
)


@settings(max_examples=200)
@given(FORMULAS)
def test_a_random_formula_is_read_or_raises_value_error_and_executes_nothing(formula):
    for verbatim in (False, True):
        with (
            warnings.catch_warnings(action="ignore"),
            record_execution() as calls,
            suppress(ValueError),
        ):
            design = Design(formula, TABLE, subsets=True, verbatim=verbatim)
            assert design.x.shape == (ROW_COUNT, len(design.names))
        assert calls == []
