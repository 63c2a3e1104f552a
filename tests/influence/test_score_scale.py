"""A score names its response, is on the scale of its column, and rejects a wrong type of value."""

import pickle

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbag as bb
from bayesbag import conjugate
from tests.influence.test_scores import predictive, regression, regression_table
from tests.oracles import words

DATA = regression_table(60).eval("y = exp(y / 3 + 4)").eval("log_y = log(y)")
NEW = regression_table(5, seed=1).eval("y = exp(y / 3 + 4)").eval("log_y = log(y)")


def test_the_score_of_a_log_response_is_the_density_of_the_column():
    fit = bb.sample(regression(DATA, "log(y) ~ a + b"), bags=64, random_seed=1)
    logs = DATA.assign(y=DATA.log_y)
    expected = [predictive(logs.drop(row), logs[row : row + 1]) for row in logs.index] - logs.y
    assert np.allclose(fit.score().table["standard"], expected)
    assert "Log predictive score of y:" in words(fit.score())
    grid = np.geomspace(0.1, 1e5, 2000)
    table = fit.score({"a": 0 * grid, "b": 0 * grid, "y": grid}).table
    assert np.allclose(np.trapezoid(np.exp(table[["bagged", "standard"]].T), grid), 1, atol=1e-4)


def test_a_change_of_units_changes_no_score():
    scores = {
        left: bb.sample(regression(DATA, f"{left} ~ a", conjugate.GPrior()), random_seed=1).score()
        for left in ("y", "I(y / 1000)", "scale(y)", "I(-y)")
    }
    assert {score.response for score in scores.values()} == {"y"}
    table = az.compare({left: score.bagged for left, score in scores.items()})
    assert np.ptp(table.filter(regex="^elpd(_loo)?$").to_numpy(float)) < 1e-4


def fit_model(front_end, left, data, **options):
    options |= {"bags": 64, "random_seed": 1}
    if front_end == "select":
        return bb.select(f"{left} ~ a + b", data, missing="drop", **options)
    models = {
        right: conjugate.LinearRegression.from_formula(f"{left} ~ {right}", data, missing="drop")
        for right in ("a", "a + c")
    }
    return (
        bb.compare(models, **options)
        if front_end == "compare"
        else bb.sample(models["a"], **options)
    )


@pytest.mark.parametrize("groups", [None, "g"])
@pytest.mark.parametrize("front_end", ["sample", "select", "compare"])
def test_the_jacobian_is_added_to_each_unit(front_end, groups):
    data = DATA.assign(a=DATA.a.where(DATA.index != 3))
    formula_fit, column_fit = (
        fit_model(front_end, left, data, groups=groups) for left in ("log(y)", "log_y")
    )
    kept = data.dropna()
    left_out_jacobian = -(kept.log_y.groupby(kept.g, sort=False).sum() if groups else kept.log_y)
    for new, jacobian in ((None, left_out_jacobian), (NEW, -NEW.log_y)):
        actual = formula_fit.score(new)
        plain = column_fit.score(new)
        assert (actual.response, plain.response) == ("y", "log_y")
        for kind in ("bagged", "standard"):
            assert np.allclose(actual.table[kind] - plain.table[kind], jacobian)
            if front_end == "compare":
                assert np.allclose(actual.models[kind] - plain.models[kind], jacobian.sum())


@pytest.mark.parametrize("left", ["I(y - c)", "round(y)", "I(y > 80)"])
def test_any_other_response_is_named_as_it_is_written(left):
    assert bb.select(f"{left} ~ a", DATA, bags=32, random_seed=1).score().response == left


@pytest.mark.parametrize(
    ("left", "family", "value", "message"),
    [
        ("flag", None, 0.99, "'flag' .* row v has 0.99"),
        ("g", "poisson", 2.5, "'g' must be whole .* row v has 2.5"),
        ("g", "negativebinomial", 2.5, "'g' must be whole .* row v has 2.5"),
        ("p(g, 9)", None, 2.5, r"'p\(g, 9\)' must be whole .* row v has 2.5"),
    ],
)
def test_a_selection_refuses_a_response_of_the_wrong_type(left, family, value, message):
    selection = bb.select(f"{left} ~ a", DATA.assign(flag=DATA.g % 2), family=family, bags=16)
    with pytest.raises(ValueError, match=message):
        selection.score(pd.DataFrame({"a": 0, "flag": [1, value], "g": [1, value]}, [*"uv"]))


@pytest.mark.parametrize(
    "family", [conjugate.BetaBinomial, conjugate.GammaPoisson, conjugate.DirichletCategorical]
)
def test_a_closed_form_refuses_a_response_of_the_wrong_type(family):
    with pytest.raises(ValueError, match=r"0.9999999\)? in row v"):
        bb.sample(family(DATA.g % 2), bags=16).score(pd.Series([1, 0.9999999], [*"uv"]))


def test_a_bambi_model_is_predicted_from_frozen_terms_and_scored_on_the_scale_of_y():
    model = bmb.Model("log(y) ~ I(a - np.mean(a))", DATA)
    fit = bb.sample(model, bags=64, random_seed=1)
    posterior = fit.posterior(True)
    intercept, slope, sigma = (
        posterior[name].values.reshape(-1, 1)
        for name in ("Intercept", "I(a - np.mean(a))", "sigma")
    )

    def compute_mu(table):
        return intercept + slope * (table.a.to_numpy() - DATA.a.mean())

    far = NEW.assign(a=NEW.a + 70)
    assert np.allclose(fit.predict(far).summary()["standard_mean"], compute_mu(far).mean(0), 1e-3)
    densities = stats.lognorm.pdf(NEW.y, sigma, scale=np.exp(compute_mu(NEW)))
    assert np.allclose(fit.score(NEW).table["standard"], np.log(densities.mean(0)), atol=0.01)
    score = pickle.loads(pickle.dumps(fit)).score()
    inverse_densities = 1 / stats.lognorm.pdf(DATA.y, sigma, scale=np.exp(compute_mu(DATA)))
    assert score.response == "y"
    assert np.median(abs(score.table["standard"] + np.log(inverse_densities.mean(0)))) < 0.01
