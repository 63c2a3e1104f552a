"""The verdict is a calibrated test, and its words claim no more than it found."""

from functools import partial

import calibration
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from interval_coverage import heteroskedastic_regression

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from tests.oracles import words


def rate(case, datasets):
    return np.mean([case(np.random.default_rng([2, seed])) for seed in range(datasets)])


def test_a_correct_regression_is_seldom_called_overconfident():
    assert rate(partial(calibration.linear, 100, 10, False), 100) <= 0.07


def test_a_wrong_one_mostly_is():
    assert rate(partial(calibration.wrong, heteroskedastic_regression), 40) >= 0.9


def test_dated_intervals_cover():
    assert rate(partial(calibration.dated, "beta[x]", 1), 100) >= 0.8


def test_few_units_clear_nothing():
    fit = bb.sample(bb.conjugate.Normal([0.3, -1.2, 0.8, 2.1, -0.4, 1.0]), random_seed=1)
    assert "too few rows to tell" in words(fit) and "no clear" not in words(fit)
    assert fit.summary()["overconfident"].dtype == bool


def test_a_rows_verdict_does_not_depend_on_which_rows_are_asked_for():
    model, row, _ = heteroskedastic_regression(np.random.default_rng(0))
    fit = bb.sample(model, random_seed=1)
    pd.testing.assert_frame_equal(fit.summary(row), fit.summary().loc[[row]])


@pytest.mark.parametrize(
    "model",
    [
        bb.conjugate.Normal([0.3, -1.2, 0.8, 2.1, -0.4, 1.0] * 20),
        bb.conjugate.GammaPoisson([0, 3, 1, 9] * 30, [1, 2, 3] * 40),
        bb.conjugate.DirichletCategorical(list("abacab") * 20),
        heteroskedastic_regression(np.random.default_rng(0))[0],
    ],
    ids=repr,
)
def test_influence_is_the_slope_of_the_posterior_mean(model):
    rows = len(model.observed)
    means = model._means(model.sums(1 + 1e-4 * np.eye(rows + 1, rows, -1)))
    slopes = (means[1:] - means[0]) / 1e-4
    found = model.row_influence(model.sums(np.ones((1, rows))), np.arange(slopes.shape[1]))
    np.testing.assert_allclose(found, slopes, atol=0.02 * np.abs(slopes).max(0).min())


def test_constants_are_left_out():
    y = np.random.default_rng(0).normal(size=(80, 2)) + np.array([0, 9])
    with pm.Model():
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", 0, 9, shape=2), chol=root, observed=y)
        fit = bb.sample(bags=200, random_seed=1).derive(on=lambda post: post["mu"][..., 1] > 0)
    printed = words(fit)
    assert "in 9 parameters" in printed and "e+00" not in printed and "inf" not in printed
    assert float(printed.partition("of the means is at most ")[2].split()[0]) < 0.06
    assert fit.summary().loc["cov_corr[1, 1]", ["sd", "mcse_mean"]].tolist() == [0, 0]


def test_a_crowded_model_is_not_called_hierarchical():
    with pm.Model() as model:
        basis = np.random.default_rng(0).random((133, 12))
        pm.Normal("y", basis @ pm.Normal("w", shape=12), observed=np.zeros(133))
    reason = fitter_of(model, Settings()).hierarchy(133)
    assert reason == "The model has 12 parameters for only 133 rows."


def test_a_bound_is_worded_as_one_on_a_root_mean_square(table):
    fit = bb.sample(bb.conjugate.NormalMean(table("newcomb").dat, sigma=10), random_seed=1)
    *plain, details = (stability := fit.stability("mu")).findings() + stability.guarantee_lines()
    assert all("root mean square" in line for line in plain if "at most" in line)
    assert not any(jargon in "".join(plain) for jargon in ("any data", "Theorem", "L =", "rho"))
    assert all(part in details for part in ("Theorem", "K =", "L =", "rho =", "bound vacuous"))
    table = bb.sample(bb.conjugate.Normal([0, 1, 9]), bags=16, random_seed=1).stability()
    assert table["vacuous"].all() and (table["guarantee"] == 1).all()
    vacuous = bb.guarantee(bb.spaces.Simplex(32768), n=47, bags=1000)
    assert "on any data, with 1,000 bags: vacuous" in words(vacuous)
    assert f"{vacuous.mean_square**0.5:.3g}" not in words(vacuous)
