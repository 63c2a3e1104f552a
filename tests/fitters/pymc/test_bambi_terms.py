"""The terms and the response of a Bambi model on new rows, against NumPy. Nothing is fitted."""

import inspect

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from regression_cases import make_case
from scipy import stats  # noqa: F401

from bayesbag.fitters.pymc.model.bambi_models import bambi_graph
from bayesbag.fitters.pymc.model.bambi_rows import BambiReader
from bayesbag.fitters.pymc.model.bambi_terms import TermEvaluator
from bayesbag.fitters.pymc.model.generative import Opened, Parameters
from bayesbag.fitters.pymc.model.graph_rows import GraphRows
from bayesbag.fitters.pymc.model.symbolic import interpreted

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RNG = np.random.default_rng(0)
ROW_COUNT = 240
DATA = pd.DataFrame(
    {
        "x": RNG.normal(50, 10, ROW_COUNT),
        "year": np.arange(ROW_COUNT),
        "k": RNG.choice([*"abc"], ROW_COUNT),
        "n": RNG.integers(5, 9, ROW_COUNT),
        "count": RNG.integers(0, 5, ROW_COUNT),
        "flag": RNG.integers(0, 2, ROW_COUNT),
        "y": RNG.lognormal(size=ROW_COUNT),
        "status": RNG.choice(["none", "right", "left"], ROW_COUNT),
    },
    index=np.arange(ROW_COUNT) + 1000,
)
DATA["grade"] = pd.Categorical(DATA.n, ordered=True)
DATA["rate"] = DATA.y * DATA.flag
X = DATA.x
NEW = pd.DataFrame(
    {"x": [70.0, 5.0, 120.0], "year": [0.5, 7, 300], "k": [*"bcb"], "n": [6, 8, 6]}, [*"uvw"]
)


def divide_by_max(x):
    return x / x.max()


def standardize_column(x):
    return (x - x.mean()) / x.std()


def rank(x):
    return x.rank()


def difference(x):
    return x.diff().fillna(0)


def demean(x, group):
    return x - x.groupby(group, observed=True).transform("mean")


def jitter(x):
    return x + RNG.random(len(x))


def get_codes(k):
    return k.cat.codes


def softplus(x):
    return np.logaddexp(0, x - 50)


def make_evaluator(expression):
    """Return a function of new rows that gives the term's design, and the fitted design."""
    model = bmb.Model(f"y ~ {expression}", DATA)
    *_, term = model.distributional_components["mu"].design.common.terms.values()
    evaluator = TermEvaluator(model.data)
    return lambda table: evaluator.compute_design(term, table), term.data.reshape(ROW_COUNT, -1)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(x - np.mean(x))", NEW.x - X.mean()),
        ("I((x - np.mean(x)) ** 2 / np.std(x))", (NEW.x - X.mean()) ** 2 / X.std(ddof=0)),
        ("I(x > np.median(x))", [1, 0, 1]),
        ("scale(x / np.max(x))", (NEW.x - X.mean()) / X.std(ddof=0)),
        ("binary(k)", [0, 0, 0]),
        ("binary(k, 'a')", [0, 0, 0]),
        ("binary(n)", [0, 0, 0]),
        ("divide_by_max(x)", NEW.x / X.max()),
        ("np.log(divide_by_max(x=x))", np.log(NEW.x / X.max())),
        ("standardize_column(x)", (NEW.x - X.mean()) / X.std()),
        ("stats.zscore(x)", (NEW.x - X.mean()) / X.std(ddof=0)),
        ("softplus(x)", np.logaddexp(0, NEW.x - 50)),
        ("get_codes(k)", [1, 2, 1]),
        ("rank(n)", DATA.n.rank().groupby(DATA.n).first()[NEW.n]),
        ("offset(x - np.mean(x))", NEW.x - X.mean()),
        ("offset(2)", [2, 2, 2]),
        ("I(x - np.mean(x)):binary(k, 'b')", (NEW.x - X.mean()) * [1, 0, 1]),
        ("C(k)", [[1, 0], [0, 1], [1, 0]]),
    ],
)
def test_a_term_is_frozen_at_its_fitted_state(expression, expected):
    compute_design, fitted_design = make_evaluator(expression)
    expected = np.reshape(np.asarray(expected, float), (len(NEW), -1))
    assert np.allclose(compute_design(NEW), expected)
    assert np.allclose(compute_design(NEW[::-1]), expected[::-1])
    assert np.allclose(compute_design(NEW[1:2]), expected[1:2])
    assert np.allclose(compute_design(DATA), fitted_design)
    assert np.allclose(compute_design(None), fitted_design)


@pytest.mark.parametrize(
    "expression", ["rank(x)", "rank(year)", "C(pd.qcut(x, 4, labels=False))", "demean(x, k)"]
)
def test_a_function_of_whole_columns_is_known_only_at_fitted_values(expression):
    compute_design, fitted_design = make_evaluator(expression)
    assert np.allclose(compute_design(DATA.iloc[[7, 3, 7]]), fitted_design[[7, 3, 7]])
    with pytest.raises(ValueError, match=r"new row u: .* depends on all the rows") as error:
        compute_design(pd.concat([DATA[:2], NEW]))
    assert repr(expression) in str(error.value)


@pytest.mark.parametrize("expression", ["np.cumsum(x)", "difference(x)", "I(2 * jitter(x))"])
def test_a_term_that_depends_on_the_order_of_rows_is_refused(expression):
    compute_design, fitted_design = make_evaluator(expression)
    assert np.array_equal(compute_design(None), fitted_design)
    with pytest.raises(ValueError, match="order of the rows, or is random") as error:
        compute_design(DATA)
    assert repr(expression) in str(error.value)


SETTINGS = {"shift": 1.0}


def shift(x):
    return x + SETTINGS["shift"]


def rescale_if_large(x):
    return x / 1000 if x.max() > 100 else x


def test_the_fitted_design_must_be_reproduced_beside_the_new_rows(monkeypatch):
    compute_design, _ = make_evaluator("rescale_if_large(x)")
    assert np.allclose(compute_design(NEW[:2]).ravel(), [70, 5])
    with pytest.raises(ValueError, match=r"'rescale_if_large\(x\)' does not reproduce"):
        compute_design(NEW)
    compute_design, _ = make_evaluator("shift(x)")
    monkeypatch.setitem(SETTINGS, "shift", 2.0)
    with pytest.raises(ValueError, match=r"'shift\(x\)' does not reproduce"):
        compute_design(NEW)


def test_a_term_must_be_finite():
    with pytest.raises(ValueError, match=r"'np.log\(year \+ 1\)' must be finite; got nan in row v"):
        make_evaluator("np.log(year + 1)")[0](NEW.assign(year=[1, -5, 1]))


def test_a_rows_group_does_not_depend_on_the_types_of_other_labels():
    model = bmb.Model("y ~ (1 | n)", DATA)
    [term] = model.distributional_components["mu"].group_specific_terms.values()
    table = pd.DataFrame({"n": [6.0, "other", "8", 7, "other"]})
    assert TermEvaluator(DATA).compute_group_indices(term, table).tolist() == [1, 4, 3, 2, 4]


def make_response(left_side, family="gaussian", data=DATA):
    model = bmb.Model(f"{left_side} ~ 1", data, family=family)
    model.build()
    return BambiReader(model, model.data).response


@pytest.mark.parametrize(
    ("left_side", "family", "column", "value", "message"),
    [
        ("flag", "bernoulli", "flag", 0.99, "'flag' .* row 1001 has 0.99"),
        ("flag", "bernoulli", "flag", 2, "'flag' .* row 1001 has 2"),
        ("count", "poisson", "count", 2.5, "'count' must be whole .* row 1001 has 2.5"),
        ("count", "hurdle_poisson", "count", -1, "at least 0; row 1001 has -1"),
        ("count", "zero_inflated_negativebinomial", "count", 0.5, "row 1001 has 0.5"),
        ("censored(count, status)", "poisson", "count", 2.5, "row 1001 has 2.5"),
        ("truncated(n, 1)", "poisson", "n", 2.5, "row 1001 has 2.5"),
        ("weighted(count, y)", "poisson", "count", 2.5, "row 1001 has 2.5"),
        ("p(count, n)", "binomial", "count", 2.5, "successes .* row 1001 has 2.5"),
        ("p(count, n)", "binomial", "n", 7.5, "trials .* row 1001 has 7.5"),
        ("p(count, 6)", "binomial", "count", 7, "row 1001 has 7 successes in 6 trials"),
        ("c(count, n)", "multinomial", "n", 2.5, "row 1001 has 2.5"),
        ("grade", "cumulative", "grade", 5.5, "5.5 in row 1001"),
        ("y", "gaussian", "y", np.inf, "finite; got inf in row 1001"),
    ],
)
def test_a_response_of_the_wrong_type_is_refused(left_side, family, column, value, message):
    response = make_response(left_side, family)
    table = DATA[:3].astype({column: float})
    assert np.array_equal(response.compute_data(table), response.term.term.data[:3])
    table.loc[1001, column] = value
    with pytest.raises(ValueError, match=message):
        response.compute_data(table)


@pytest.mark.parametrize("left_side", ["censored(y, kind)", "censored(y, end, status)"])
def test_interval_censoring_is_refused_because_bambi_ignores_it(left_side):
    data = DATA.assign(kind=["none", "interval"] * (ROW_COUNT // 2), end=DATA.y + 1)
    model = bmb.Model(f"{left_side} ~ 1", data)
    model.build()
    _, lower, upper = model.backend.model.observed_RVs[0].owner.inputs
    assert np.isinf([lower.eval(), upper.eval()]).all()
    with pytest.raises(ValueError, match="ignores interval censoring"):
        BambiReader(model, model.data)


@pytest.mark.parametrize(
    ("left_side", "family", "name", "compute_jacobian"),
    [
        ("log(y)", "gaussian", "y", lambda d: -np.log(d.y)),
        ("stats.zscore(y)", "t", "y", lambda d: 0 * d.y - np.log(DATA.y.std(ddof=0))),
        (
            "censored(log(y), status)",
            "gaussian",
            "y",
            lambda d: -np.log(d.y) * (d.status == "none"),
        ),
        ("weighted(log(y), n)", "gaussian", "y", lambda d: -np.log(d.y) * d.n),
        ("truncated(y * 0.1, 0)", "gaussian", "y", lambda d: 0 * d.y - np.log(10)),
        ("np.sqrt(rate)", "hurdle_gamma", "rate", lambda d: -np.log(2 * d.y**0.5) * d.flag),
        ("I(count + 1)", "poisson", "count", None),
        ("censored(y, status)", "gaussian", "y", None),
        ("k['a']", "bernoulli", "k['a']", None),
        ("rank(y)", "gaussian", "rank(y)", None),
        ("np.cumsum(y)", "gaussian", "np.cumsum(y)", None),
        ("I(y * n)", "gaussian", "I(y * n)", None),
    ],
)
def test_the_jacobian_applies_to_each_row_with_a_density(left_side, family, name, compute_jacobian):
    response = make_response(left_side, family)
    assert response.compute_scale(None).name == name
    if compute_jacobian is None:
        assert response.compute_scale(None).log_jacobian is None
        return
    new = DATA[:9].assign(y=3 * DATA.y, rate=3 * DATA.rate)
    assert np.allclose(response.compute_scale(None).log_jacobian, compute_jacobian(DATA))
    assert np.allclose(response.compute_scale(new).log_jacobian, compute_jacobian(new))


def open_model(model):
    """Return the reader, its graphs at one point, and Bambi's log-likelihood at that point."""
    model.build()
    pymc_model = model.backend.model
    point = {
        name: value + np.random.default_rng(0).uniform(0, 0.1, value.shape)
        for name, value in pymc_model.initial_point().items()
    }
    graphs = pymc_model.replace_rvs_by_values(pymc_model.free_RVs)
    logp = pymc_model.logp(pymc_model.observed_RVs, sum=False)
    *values, expected = interpreted(pymc_model.value_vars, graphs + logp)(*point.values())
    generative = bambi_graph(model, None, None, None, False, False).generative
    by_name = dict(zip((rv.name for rv in pymc_model.free_RVs), values, strict=True))
    constants = [pt.as_tensor(by_name[name]) for name in generative.inferred]
    opened = Opened(generative, Parameters(pt.dvector(), constants, np.zeros(1)))
    return generative.reader, opened, expected


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (
            [
                "I(y - np.mean(y)) ~ binary(k) + offset(divide_by_max(x))"
                " + (I(x - np.mean(x)) | C(n - np.min(n)))",
                "sigma ~ divide_by_max(x)",
            ],
            "gaussian",
        ),
        pytest.param(
            ["y ~ hsgp(standardize_column(year), by=status, m=4, c=1.5)"],
            "gaussian",
            marks=pytest.mark.xfail(
                "drop_first" not in inspect.signature(pm.gp.HSGP).parameters,
                reason="Bambi passes drop_first, which this PyMC has removed",
                raises=TypeError,
            ),
        ),
        (["k ~ I(x - np.mean(x)) + (1 | n)"], "categorical"),
        (["binary(k) ~ rank(n)"], "bernoulli"),
    ],
)
def test_any_rows_have_the_log_density_that_bambi_gives_them(formulas, family):
    reader, opened, expected = open_model(bmb.Model(bmb.Formula(*formulas), DATA, family=family))

    def compute_logp(table):
        return opened.at_fitted([reader(opened, table, True).logp])[0][:-1]

    assert np.allclose(compute_logp(None), expected)
    for rows in (np.arange(ROW_COUNT)[::-1], np.flatnonzero((DATA.k == "c") & (DATA.n > 6)), [5]):
        assert np.allclose(compute_logp(DATA.iloc[rows]), expected[rows])
    if "hsgp" in formulas[0]:
        with pytest.raises(ValueError, match=r"Unknown level of by= .* in row 1000"):
            compute_logp(DATA[:1].assign(status="other"))


def test_a_truncated_response_needs_its_bounds_and_is_drawn_within_them():
    data = DATA.assign(bound=DATA.y / 2)
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 0.5}
    reader, opened, _ = open_model(
        bmb.Model("truncated(log(y), log(bound)) ~ 1", data, priors=priors)
    )
    target = reader(opened, NEW.assign(bound=np.exp([20, 30, 40])), False)
    assert np.allclose(opened.at_fitted([target.draw])[0][:-1], [20.5, 30.5, 40.5], atol=0.5)
    with pytest.raises(ValueError, match="lack the column 'bound'"):
        reader(opened, NEW, False)


@pytest.mark.parametrize("family", ["zero_inflated_binomial", "dirichlet_multinomial", "sratio"])
def test_the_mean_is_the_share_of_each_outcome_in_new_observations(family):
    case = make_case(f"bambi.{family}", has_groups=False)
    reader, opened, _ = open_model(case.make_model(case.table))
    pool = np.zeros((2000, 1))
    rows = GraphRows(opened, reader(opened, case.table[:3], False), pool)
    mean, observation = rows.responses(pool, [0])
    shares = np.eye(3)[observation] if family == "sratio" else observation / 9
    np.testing.assert_allclose(mean[0], shares.mean(0), atol=0.04)
