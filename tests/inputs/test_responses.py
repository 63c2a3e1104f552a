"""The family that a response suggests, and what each family refuses."""

import numpy as np
import pandas as pd
import pytest

import bayesbag as bb
from bayesbag.inputs.formulas import Design


def table(y):
    return pd.DataFrame({"y": y, "n": [3, 0, 5, 2], "x": [0.5, 2, 1, 4]}, list("abcd"))


@pytest.mark.parametrize(
    ("y", "success"),
    [
        ([2, 7, 7, 2], "7"),
        ([0.0, 1.0, 1.0, 0.0], "1"),
        ([False, True, True, False], "True"),
        (["alive", "dead", "dead", "alive"], "dead"),
        (["no", "YES", "YES", "no"], "YES"),
        (["false", "TRUE", "TRUE", "false"], "TRUE"),
        (["0", "1", "1", "0"], "1"),
        (pd.Categorical(["low", "high", "high", "low"], ["low", "high", "unused"]), "high"),
        (pd.Categorical(["no", "yes", "yes", "no"], ["yes", "no"]), "yes"),
    ],
)
def test_two_values_are_bernoulli(y, success):
    design = Design("y ~ x", table(y))
    assert (design.family, design.success, design.looks_like_counts) == (
        "bernoulli",
        success,
        False,
    )
    assert (design.y.tolist(), design.trials.tolist()) == ([0, 1, 1, 0], [1] * 4)


@pytest.mark.parametrize(
    "response", ["p(y, n)", "prop(y, n)", "proportion(y, trials=n)", "cbind(y, n - y)"]
)
def test_successes_out_of_trials(response):
    design = Design(f"{response} ~ .", table([1, 0, 5, 0]), subsets=True)
    assert (design.family, design.success, design.names) == ("binomial", None, ["Intercept", "x"])
    assert (design.y.tolist(), design.trials.tolist()) == ([1, 0, 5, 0], [3, 0, 5, 2])


@pytest.mark.parametrize(
    ("y", "family", "expected"),
    [
        ([1, 0, 5, 0], None, ("gaussian", True)),
        ([1, 0, 5, -1], None, ("gaussian", False)),
        ([1, 0, 5, 0.5], None, ("gaussian", False)),
        ([1, 0, 5, 0], "gaussian", ("gaussian", False)),
        ([2, 7, 7, 2], "gaussian", ("gaussian", False)),
        ([True, False, True, True], "gaussian", ("gaussian", False)),
        ([2, 7, 7, 2], "poisson", ("poisson", False)),
        ([0, 1, 1, 0], "binomial", ("binomial", False)),
    ],
)
def test_numbers_stay_as_they_are(y, family, expected):
    design = Design("y ~ x", table(y), family=family)
    assert (design.family, design.looks_like_counts) == expected
    np.testing.assert_array_equal(design.y, y)


@pytest.mark.parametrize(
    ("response", "y", "family", "message"),
    [
        ("y", [1, 0, -5, 2], "poisson", "row c has -5"),
        ("y", [1, 0.5, 5, 2], "negativebinomial", "row b has 0.5.*offset"),
        ("y", [1, 0, 5, 2], "binomial", r"row c.*p\(successes, trials\)"),
        ("y", [1, 0, 5, 2], "bernoulli", "row c has a third, 5"),
        ("y", list("pqpr"), None, "3 levels.*row d has a third, 'r'"),
        ("y", list("pqpq"), "gaussian", "family='bernoulli'"),
        ("y", ["1", "2", "3,5", "4"], None, "row c has '3,5'"),
        ("y", [1, 0, 5, 2], "poison", "Did you mean 'poisson'"),
        ("log(y)", [1, 0, 5, 2], None, "-inf in row b"),
        ("p(y, n)", [1, 0, 6, 2], None, "row c has 6 successes in 5 trials"),
        ("p(y, n)", [0.5, 0, 1, 1], None, "row a has 0.5"),
        ("cbind(y, n - y)", [1, 0, 6, 2], None, "row c has -1"),
        ("p(y, n)", [1, 0, 5, 2], "poisson", "family='binomial'"),
        ("y", [3.0] * 4, None, "constant"),
        ("y", ["no"] * 4, None, "constant"),
        ("y", [0] * 4, "bernoulli", "constant"),
        ("p(y, n)", [3, 0, 5, 2], None, "constant"),
    ],
)
def test_refusals(response, y, family, message):
    with pytest.raises(ValueError, match=message):
        Design(f"{response} ~ x", table(y), family=family, subsets=True)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(y > 0) ~ x", "yes/no.*bb.select.*bb.compare"),
        ("p(y, n) ~ x", "trials.*bb.select.*bb.compare"),
        ("y ~ x + offset(n + 1)", r"I\(y - \(n \+ 1\)\) ~"),
    ],
)
def test_linear_regression_takes_only_a_gaussian_response(formula, message):
    with pytest.raises(ValueError, match=message):
        bb.conjugate.LinearRegression.from_formula(formula, table([1, 0, 5, 2]))
