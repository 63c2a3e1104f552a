"""Saving and loading leaves every method's output the same."""

import dataclasses
import inspect
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesbag as bb
from bayesbag.results.prediction import Prediction

ROW_COUNT = 210
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RNG.normal(size=ROW_COUNT), "site": RNG.choice(list("uvw"), ROW_COUNT)},
    index=pd.Index([f"case {number}" for number in range(ROW_COUNT)], name="case"),
)
TABLE["y"] = 0.2 * TABLE.x + RNG.normal(size=ROW_COUNT)
OPTIONS = {"bags": 64, "random_seed": 1, "cores": 1}


def make_regression(formula="y ~ x"):
    prior = bb.conjugate.NormalInverseGamma()
    return bb.conjugate.LinearRegression.from_formula(formula, TABLE, prior=prior)


def make_pymc_model():
    import pymc as pm

    with pm.Model() as model:
        slope = pm.Normal("x_slope")
        pm.Deterministic("x", 2 * slope)
        pm.Normal("y", slope * pm.Data("predictor", TABLE.x), 1, observed=TABLE.y)
    return model


def make_bambi_model():
    import bambi

    return bambi.Model("y ~ x", TABLE, priors={"sigma": 1})


def compute_sign_fractions(values, counts):
    return counts @ np.column_stack([values > 0, values <= 0]) / counts.sum(1, keepdims=True)


# Each case: a function that makes the model, one that fits it, a summary row, and new rows.
CASES = {
    "conjugate": (make_regression, lambda m: bb.sample(m, **OPTIONS), "sigma", TABLE[:5]),
    "pymc": (make_pymc_model, lambda m: bb.sample(m, **OPTIONS), "x", {"predictor": [0.5, 2]}),
    "bambi": (make_bambi_model, lambda m: bb.sample(m, **OPTIONS), "x", TABLE[:5]),
    "comparison": (
        lambda: {"sigma": make_regression(), "b, c": make_regression("y ~ site")},
        lambda models: bb.compare(models, model_prior=[1, 2], **OPTIONS),
        "sigma",
        TABLE[:5],
    ),
    "selection": (
        lambda: None,
        lambda _: bb.select("y ~ scale(x) + site", TABLE, **OPTIONS),
        None,
        TABLE[:5],
    ),
    "function": (
        lambda: (compute_sign_fractions, TABLE.y.to_numpy()),
        lambda model: bb.bag(*model, space=bb.spaces.Simplex(2), vectorized=True, **OPTIONS),
        None,
        None,
    ),
}


def call_members(result, row_name, new_rows):
    """Return the output, or the ``ValueError``, of each public property and method."""
    arguments = {
        **dict.fromkeys(("var", "name"), row_name),
        **dict.fromkeys(("data", "new"), new_rows),
        "names": [row_name],
        "more_bags": 2,
    }
    outputs = {"repr": repr(result)}
    names = [name for name in dir(type(result)) if not name.startswith("_")]
    fields = {field.name for field in dataclasses.fields(result)}
    for name in set(names) - fields - {"save", "report", "with_model"}:
        try:
            output = getattr(result, name)
            if inspect.ismethod(output):
                parameters = inspect.signature(output).parameters.values()
                required = [
                    p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD
                ]
                required = required or ["new"] * (name == "predict")
                output = output(*(arguments[parameter] for parameter in required))
        except ValueError as error:
            output = error
        outputs[name] = output
    return outputs


def assert_equal(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-10)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected, rtol=1e-10)
    elif isinstance(expected, xr.DataArray | xr.Dataset):
        xr.testing.assert_identical(actual, expected)
    elif isinstance(expected, xr.DataTree):
        assert_equal(actual.to_dict(), expected.to_dict())
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected)
        for key in expected:
            assert_equal(actual[key], expected[key])
    elif isinstance(expected, np.ndarray | pd.Index):
        np.testing.assert_array_equal(actual, expected)
    elif hasattr(expected, "bag_moments"):
        np.testing.assert_array_equal(actual.bag_moments, expected.bag_moments)
    else:
        assert repr(actual) == repr(expected)
        if isinstance(expected, bb.Stability | bb.Score):
            assert_equal(actual.table, expected.table)
        elif isinstance(expected, Prediction) or hasattr(expected, "run"):
            assert_equal(actual.summary(), expected.summary())


@pytest.mark.parametrize("case", CASES)
def test_saving_and_loading_leaves_every_output_the_same(case, tmp_path):
    make_model, fit_model, row_name, new_rows = CASES[case]
    result = fit_model(make_model())
    result.save(tmp_path / "unmeasured.nc")
    expected = call_members(result, row_name, new_rows)
    assert {name for name in expected if isinstance(expected[name], ValueError)} == set()
    result.save(tmp_path / "measured.nc")

    with_model = bb.load(tmp_path / "unmeasured.nc", model=make_model())
    for name, output in call_members(with_model, row_name, new_rows).items():
        print(name)
        assert_equal(output, expected[name])

    for name, output in call_members(bb.load(tmp_path / "measured.nc"), row_name, new_rows).items():
        print(name, "without the model")
        if name in ("extend", "predict") and case != "selection":
            assert "does not hold its model" in str(output)
        else:
            assert_equal(output, expected[name])
