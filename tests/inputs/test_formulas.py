"""Formulas against arithmetic done by hand, and against formulaic where it reads them right."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbag.inputs.formulas import Design


def simulated(rows=90):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            **{name: rng.normal(size=rows) for name in "yx"},
            "z": rng.uniform(1, 2, rows),
            "age": rng.integers(60, 120, rows),
            "cyl": rng.choice([4, 6, 8], rows),
            "g": rng.choice(list("abc"), rows),
            "h": pd.Categorical(rng.choice(list("uv"), rows), list("vuw")),
            "k": rng.choice(list("pq"), rows),
            **{name: rng.random(rows) > 0.5 for name in ("on", "up")},
        }
    )


DATA = simulated()


def wide(columns, rows=20):
    values = np.random.default_rng(0).normal(size=(rows, columns + 1))
    return pd.DataFrame(values, columns=["y", *(f"x{place}" for place in range(columns))])


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int32", "int64", "uint64", "Int8", "int8[pyarrow]", "float16"]
)
def test_no_dtype_overflows(dtype):
    data, age, cyl = DATA.astype({"age": dtype, "cyl": dtype}), DATA.age * 1.0, DATA.cyl * 1.0
    right = {
        "I(age**2)": age**2,
        "I(age**12)": age**12,
        "I(cyl - age)": cyl - age,
        "I(-age)": -age,
        "I(age**-1)": 1 / age,
        "np.reciprocal(age)": 1 / age,
        "np.square(age)": age**2,
        "log(age)": np.log(age),
        "I(np.where(on, age, cyl) * 100)": np.where(DATA.on, age, cyl) * 100,
        "age:cyl": age * cyl,
        "poly(age, 11, raw=True)": age**11,
    }
    for term, values in right.items():
        design = Design(f"y ~ {term}", data)
        np.testing.assert_allclose(design.x[:, -1], values, rtol=1e-13, err_msg=term)
        np.testing.assert_allclose(
            design.new_rows(data[:4], False).x[:, -1], values[:4], rtol=1e-13
        )


@pytest.mark.parametrize(
    ("term", "right"),
    [
        ("I(on + up)", lambda d: 1 * d.on + d.up),
        ("I(on - up)", lambda d: 1 * d.on - d.up),
        ("exp(on)", lambda d: np.e ** (1.0 * d.on)),
        ("I(on & up)", lambda d: d.on & d.up),
        ("I(!on)", lambda d: ~d.on),
        ("I(age > 80 & on)", lambda d: (d.age > 80) & d.on),
        ("I(x > 0 | z > 1.5 & on)", lambda d: (d.x > 0) | ((d.z > 1.5) & d.on)),
        ("I(age^2)", lambda d: d.age**2),
        ("I(age^2 + cyl)", lambda d: d.age**2 + d.cyl),
        ("I(z^(2 + x))", lambda d: d.z ** (2 + d.x)),
        ("I(-x^2)", lambda d: -(d.x**2)),
        ("I(z^2^3)", lambda d: d.z**8),
        ("log(x^2)", lambda d: 2 * np.log(abs(d.x))),
        ("I(g == '^')", lambda d: 0 * d.x),
        ("exp10(x)", lambda d: 10**d.x),
        ("log(z, 2)", lambda d: np.log2(d.z)),
        ("sqrt(z)", lambda d: d.z**0.5),
        ("I(age %% 7 + age %/% 7)", lambda d: d.age % 7 + d.age // 7),
        ("ifelse(on, x, pi)", lambda d: d.x.where(d.on, np.pi)),
        ("scale(z, scale=FALSE)", lambda d: d.z - d.z.mean()),
        ("factor(cyl > 4)", lambda d: d.cyl > 4),
        ("as.factor(k)", lambda d: d.k == "q"),
        ("log(Sepal.Length)", lambda d: np.log(d.z)),
        ("x %in% z", lambda d: d.x * d.z),
    ],
)
def test_a_term_means_what_it_does_in_r(term, right):
    design = Design(f"y ~ {term}", DATA.assign(**{"Sepal.Length": DATA.z}))
    np.testing.assert_allclose(design.x[:, 1:], np.c_[right(DATA)].astype(float), atol=1e-14)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age^2", r"I\(age\*\*2\)"),
        ("y ~ age + age**2", r"I\(age\*\*2\)"),
        ("y ~ log(z)^2", r"I\(log\(z\)\*\*2\)"),
        ("y ~ z^0.5", r"I\(z\*\*0.5\)"),
        ("y ~ (x + 1)^2", r"inside I\(\)"),
        ("y ~ (x - 1)^2", r"inside I\(\)"),
        ("y ~ x:x", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ 1/x", r"I\(1 / x\)"),
        ("y ~ 2*x", r"I\(2 \* x\)"),
        ("y^2 ~ x", r"I\(y\^2\)"),
        ("y/z ~ x", r"I\(y/z\).*p\(successes"),
        ("poly(y, 2) ~ x", "one response"),
        ("~ x", "one response"),
        ("y ~ x + (1|g)", "random effects"),
        ("y ~ . - agee", "Did you mean 'age'"),
        ("y ~ lag(x)", "shift"),
        ("y ~ np.log(z, x)", "takes 1"),
        ("y ~ poly(cyl, 3)", "different values, 3"),
        ("y ~ poly(x, z)", "one column and a degree"),
        ("y ~ as.numeric(g)", "Unknown function 'as.numeric'"),
        ("y ~ x > 0", r"I\(x > 0\)"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ x +* z", r"Cannot read the formula 'y ~ x \+\* z'"),
        ("y ~ x:y", "both sides"),
        ("y ~ C(g, levels=['a', 'b'])", "Unknown level.*'c'"),
        ("y ~ x * offset(z)", "interaction"),
        ("y ~ (x + offset(z))^2", "interaction"),
        ("y ~ x - offset(z)", r"offset\(-x\)"),
        ("y ~ I(offset(z))", "term of its own"),
        ("y ~ np.load('x')", "formula may use"),
        ("y ~ eval('1')", "Unknown function"),
    ],
)
def test_misreadings_are_refused_with_the_right_spelling(formula, message):
    with pytest.raises(ValueError, match=message):
        Design(formula, DATA)


FACTORS = ["x", "z", "g", "h", "C(cyl, contr.sum)", "C(age // 40)", "poly(z, 2)", "on"]
FACTORS += ["bs(x, df=4, include_intercept=True)"]
TERMS = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True)


@given(st.lists(st.tuples(TERMS, st.sampled_from(":*/")), min_size=1, max_size=4), st.booleans())
def test_one_model_is_coded_exactly_as_formulaic_codes_it(terms, intercept):
    formula = "y ~ " + " + ".join(sign.join(term) for term, sign in terms)
    formula += "" if intercept else " - 1"
    design, old = Design(formula, DATA), Design(formula, DATA, verbatim=True)
    assert (design.names, design.terms) == (old.names, old.terms)
    np.testing.assert_array_equal(design.x, old.x)
    np.testing.assert_allclose(design.new_rows(DATA[7:9], False).x, design.x[7:9], atol=1e-12)


@pytest.mark.parametrize(
    "terms", ["(z + g + x + h)^3", "(x + g):(h + z)", "C(cyl, contr.treatment(6))", "I(`x` + 1)"]
)
def test_names_and_order_are_formulaics(terms):
    data = DATA.astype({"g": object, "h": str}).astype({"h": object})
    right = formulaic.model_matrix(terms, data)
    design = Design(f"y ~ {terms}", data)
    assert design.names == list(right.columns)
    np.testing.assert_array_equal(design.x, right)


@given(st.lists(st.sets(st.sampled_from("xghk"), min_size=1), min_size=2, max_size=4), st.data())
def test_each_subset_spans_what_its_terms_span(terms, draw):
    formula = "y ~ " + " + ".join(":".join(sorted(term)) for term in terms)
    design = Design(formula, DATA, subsets=True)
    assert len(set(design.names)) == len(design.names)
    tops = draw.draw(st.lists(st.sampled_from(design.terms[1:]), min_size=1))
    chosen = [term for term in design.terms if any(term.factors <= top.factors for top in tops)]
    spans = [np.ones((len(DATA), 1))]
    for term in chosen[1:]:
        cells = DATA[sorted(term.factors - {"x"})].astype(str).apply("".join, axis=1)
        dummies = pd.get_dummies(cells) if term.factors - {"x"} else spans[0]
        spans.append(
            np.asarray(dummies, float) * (DATA[["x"]].values if "x" in term.factors else 1)
        )
    own, right = design.x[:, [c for term in chosen for c in term.columns]], np.hstack(spans)
    rank = np.linalg.matrix_rank
    assert rank(own) == rank(right) == rank(np.hstack([own, right]))


def test_terms_that_share_a_slope_keep_all_their_columns():
    names = Design("y ~ g:x + h:x", DATA, subsets=True).names
    assert names == ["Intercept", "g[a]:x", "g[b]:x", "g[c]:x", "h[v]:x", "h[u]:x"]


def test_huge_codes_stay_apart():
    codes = pd.array([2**60, 2**60 + 1, 2**60 + 2, None] * 3, "Int64")
    design = Design("y ~ C(code)", DATA[:12].assign(code=codes), "drop")
    assert design.names[1:] == [f"C(code)[T.{2**60 + step}]" for step in (1, 2)]


def test_any_name_is_an_ordinary_column():
    names = [0, 1, 2, "Intercept", "a", "b", "a:b", "y"]
    data = wide(7).set_axis(names, axis=1)
    design = Design("y ~ . + a:b", data, subsets=True)
    assert design.names == ["Intercept", "0", "1", "2", "`Intercept`", "a", "b", "`a:b`", "a:b"]
    assert [(term.name, term.factors) for term in design.terms[:3:2]] == [
        ("1", set()),
        ("1", {"1"}),
    ]
    np.testing.assert_array_equal(design.x[:, 1:], np.c_[data.values[:, :7], data.a * data.b])
    np.testing.assert_array_equal(Design("0 ~ `1`", data).y, data[0])


def test_columns_named_like_transforms():
    data = DATA.assign(C=DATA.cyl, I=DATA.x, log=DATA.z, offset=DATA.x, p=DATA.cyl, np=DATA.z)
    design = Design("p(p, 8) ~ C(C) + I(I**2) + log(log) + np.exp(np) + offset(offset)", data)
    right = [DATA.cyl == 6, DATA.cyl == 8, DATA.x**2, np.log(DATA.z), np.exp(DATA.z), DATA.x]
    np.testing.assert_allclose(np.c_[design.x[:, 1:], design.offset], np.transpose(right))


def test_offsets_add_up_and_are_no_terms():
    data = DATA[["y", "x", "z", "age"]]
    design = Design("y ~ . + offset(log(z)) + offset(age / 2)", data)
    assert design.names == ["Intercept", "x"]
    np.testing.assert_array_equal(design.y, data.y)
    np.testing.assert_allclose(design.offset, np.log(data.z) + data.age / 2)
    np.testing.assert_allclose(
        design.new_rows({"x": [0], "z": [1], "age": [3]}, False).offset, [1.5]
    )
    with pytest.raises(ValueError, match="finite; got -inf in row b"):
        design.new_rows(pd.DataFrame({"x": 0, "z": [1, 0], "age": 3}, ["a", "b"]), False)


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("C(cyl)", {"cyl": [5]}, "'cyl'.*: 5 in row 0"),
        ("C(cyl > 9)", {"cyl": [10]}, "'cyl'.*: True"),
        ("C(cyl, levels=[4, 6, 8, 12])", {"cyl": [12]}, "'cyl'.*: 12"),
        ("x:h", {"x": [1], "h": ["w"]}, "'h': 'w'"),
        ("g", {"g": ["dropped"]}, "'g': 'dropped'"),
        ("x", {"x": ["high"]}, "'x' was fitted as numbers.*'high'"),
    ],
)
def test_unseen_levels_are_refused(term, new, message):
    data = DATA.copy()
    data.loc[0, ["y", "g"]] = np.nan, "dropped"
    with pytest.raises(ValueError, match=message):
        Design(f"y ~ {term}", data, "drop").new_rows(new, False)


def test_new_rows_may_have_other_dtypes():
    design = Design("y ~ C(cyl) + h + code + age", DATA.assign(code=pd.Categorical(DATA.cyl)))
    new = {"cyl": [6.0], "h": ["u"], "code": [8.0], "age": pd.Categorical([70])}
    assert design.new_rows(new, False).x.tolist() == [[1, 1, 0, 1, 0, 1, 70]]


def many_levels(rows):
    places = np.arange(rows)
    return {"y": np.sin(places), "x": np.cos(places), "a": places % 100, "b": places % 101}


@pytest.mark.parametrize(
    ("terms", "data", "message"),
    [
        ("C(a * 101 + b % 50)", many_levels(20_200), "4,999 columns.*1,000.*5,000 levels"),
        ("C(a) * C(b)", many_levels(20_000), "10,099 columns.*1,000"),
        ("poly(x, 5000)", many_levels(20_000), "5,000 columns.*1,000.*degree"),
        ("poly(x, 1001)", many_levels(20_000), "1,001 columns"),
        ("bs(x, df=5000)", many_levels(20_000), "5,000 columns.*1,000.*df"),
        ("bs(x, df=900):C(a)", many_levels(20_000), "90,000 columns"),
        ("poly(x, 1000)", many_levels(270_000), "270,000,000 values.*268,435,456"),
        (".", wide(1001), "1,001 terms.*1,000"),
        ("(.)**3", wide(60), "36,050 terms.*1,000"),
        ("(.)**10", wide(60), "93,178,047,048 terms"),
        ("*".join(f"x{place}" for place in range(25)), wide(25), "33,554,431 terms"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_too_many_columns_are_refused_before_any_is_built(terms, data, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            Design(f"y ~ {terms}", data, subsets=True)
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("terms", "given", "columns"),
    [("(.)**2", 40, 820), ("(.)**8", 8, 255), (". - x0 - x5", 1002, 1000)],
)
def test_formulas_within_the_limit_are_built(terms, given, columns):
    assert Design(f"y ~ {terms}", wide(given), subsets=True).x.shape == (20, columns + 1)


def test_verbatim_is_formulaics_reading():
    data = DATA.astype({"age": "int8"}).assign(**{"1": DATA.z})
    formula = "on ~ I(age**2) + I(cyl^2) + exp10(z) + x^2 - absent"
    design = Design(formula, data, verbatim=True, subsets=True)
    right = [data.age * data.age, data.cyl ^ 2, data.z**10, data.x]
    np.testing.assert_allclose(design.x[:, 1:], np.transpose(right))
    assert design.family == "gaussian"
    assert Design("y ~ x + `1`", data, verbatim=True).names == ["Intercept", "x"]
    with pytest.raises(ValueError, match=r"Unknown level.*5"):
        Design("y ~ C(cyl)", data, verbatim=True).new_rows({"cyl": [5]}, False)


@pytest.mark.parametrize("verbatim", [False, True])
@pytest.mark.parametrize("formula", ["y ~ scale({})", "scale({}) ~ x", "Q({}) ~ x"])
def test_a_formula_runs_no_code_of_its_own(formula, verbatim, tmp_path):
    made = tmp_path / "made.npy"
    with pytest.raises(ValueError, match=r"formula may use|Unknown"):
        Design(formula.format(f"np.save('{made.as_posix()}', 1)"), DATA, verbatim=verbatim)
    assert not made.exists()
