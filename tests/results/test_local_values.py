"""What rests on too few units is marked, in every kind of fit, and nothing else is."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbag as bb
from tests.oracles import words

RNG = np.random.default_rng(0)
FIRM = np.arange(96) % 8
DATA = pd.DataFrame({"firm": [f"f{k}" for k in FIRM], "x": RNG.normal(size=96)})
DATA["y"] = DATA.x + np.linspace(-3, 3, 8)[FIRM] + RNG.normal(size=96)
DATA["level"] = ["rare" if row in (5, 40) else "ab"[row % 2] for row in range(96)]


def regression(formula, data=DATA, **options):
    model = bb.conjugate.LinearRegression.from_formula(formula, data)
    return bb.sample(model, random_seed=1, **options)


def local(fit):
    summary = fit.summary()
    marked = summary.get("local", pd.Series(False, summary.index))
    assert not summary["overconfident"][marked].any() and summary["sd"][marked].isna().all()
    assert (summary["sd_ratio"][~marked] < 8).all()
    return list(summary.index[marked])


def test_a_level_with_two_rows(tmp_path):
    fit = regression("y ~ x + level")
    assert local(fit) == ["beta[level[T.rare]]"]
    assert list(fit.rests_on("beta[level[T.rare]]")) == [5, 40]
    assert "on rows '5', '40'" in words(fit) and "strata=" in words(fit)
    assert fit.leading_rows()[-1] == "beta[level[T.rare]]"
    assert local(regression("y ~ x + level", strata="level")) == []
    fit.save(tmp_path / "fit.nc")
    for each in (fit, bb.load(tmp_path / "fit.nc")):
        derived = each.derive(
            scaled=lambda post: np.tanh(post["beta"][..., 3] / 9),
            positive=lambda post: post["beta"][..., 3] > post["beta"][..., 3].median(),
            other=lambda post: 2 * post["beta"][..., 1],
        )
        assert local(derived)[1:] == ["scaled", "positive"]


def test_local_values_that_cancel_give_one_that_is_not():
    data = DATA.assign(level=DATA.level.replace("rare", "Rare"))
    fit = regression("y ~ level", data).derive(a=lambda post: post["beta"][..., :2].sum("term"))
    assert local(fit) == ["beta[Intercept]", "beta[level[T.a]]", "beta[level[T.b]]"]


def test_fixed_effects_of_the_groups():
    fit = regression("y ~ 0 + firm + x", groups="firm")
    assert local(fit) == [f"beta[firm[f{k}]]" for k in range(8)]
    assert list(fit.rests_on("beta[firm[f3]]")) == ["f3"] and "strata=" not in words(fit)
    assert len(local(regression("y ~ firm + x", groups="firm"))) == 8
    assert local(regression("y ~ firm + x")) == []


def test_effects_that_sum_to_zero():
    with pm.Model():
        level = pm.Normal("a", 0, 10) + pm.ZeroSumNormal("effect", 5, shape=8)[FIRM]
        pm.Normal("y", level + pm.Normal("b") * DATA.x.values, observed=DATA.y)
        fit = bb.sample(groups=FIRM, bags=200, random_seed=1)
    assert local(fit) == ["a", *(f"effect[{k}]" for k in range(8))]


def test_three_rows_an_arm():
    arm, y = np.arange(6) % 2, [0.1, 2.3, -0.9, 1.2, 0.6, 2.9]
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * arm
        pm.Normal("y", mean, pm.HalfNormal("s", 2), observed=y)
    fit = bb.sample(model, bags=500, random_seed=1)
    assert local(fit) == ["a", "b"] and "strata=" in words(fit)
    assert list(fit.rests_on("a")) == [0, 2, 4]
    with pm.Model(), pytest.raises(ValueError, match="nothing to bag"):
        pm.Normal("y", pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * arm, 1, observed=y)
        bb.sample()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, 100, shape=2)[arm], 1, observed=y)
    with pytest.raises(ValueError, match=r"nothing to bag.*strata="):
        bb.sample(model, bags=10**5)
    assert local(bb.sample(model, strata=arm, bags=100, random_seed=1)) == []


def test_a_contrast_rests_on_both_its_arms():
    data = pd.DataFrame({"arm": list("ababab"), "y": [0.1, 2.3, -0.9, 1.2, 0.6, 2.9]})
    fit = regression("y ~ arm", data)
    assert list(fit.rests_on("beta[arm[T.b]]")) == list(range(6))
    assert len(local(fit)) == 2 and "too few rows to tell" in words(fit)


def test_an_outlier_and_a_row_of_high_leverage_are_bagged():
    data = DATA.copy()
    data.loc[0, "x"], data.loc[1, "y"] = 60, 90
    assert local(regression("y ~ x", data)) == []
    waits = np.append(np.random.default_rng(0).exponential(size=50), [900, 1000, 1100])
    assert not bb.sample(bb.conjugate.GammaExponential(waits), random_seed=1).is_local("rate")


def test_an_item_response_model_leads_with_its_items():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(60, 1)) - np.linspace(-1, 1, 14) > rng.logistic(size=(60, 14))
    with pm.Model():
        ability = pm.Normal("ability", shape=(60, 1))
        a, b = pm.LogNormal("a", 0, 0.3, shape=14), pm.Normal("b", shape=14)
        pm.Bernoulli("y", logit_p=a * (ability - b), observed=y)
        fit = bb.sample(bags=50, random_seed=1)
    fit = fit.derive(gap=lambda post: post["ability"][..., 3, 0] - post["b"][..., 0])
    assert local(fit) == [*(f"ability[{k}, 0]" for k in range(60)), "gap"]
    assert list(fit.rests_on("ability[7, 0]")) == [7]
    assert fit.leading_rows()[0] == "a[0]" and "scales" not in words(fit)
    assert "88 parameters for only 60 rows" in words(fit)


def test_every_deterministic_effect_that_sums_to_zero():
    group = np.arange(240) % 12
    y = np.linspace(-9, 9, 12)[group] + np.random.default_rng(0).normal(size=240)
    with pm.Model():
        scores = pm.ZeroSumNormal("z", shape=12)
        effect = pm.Deterministic("effect", pm.HalfNormal("tau", 10) * scores)
        pm.Normal("y", pm.Normal("level", 0, 30) + effect[group], 1, observed=y)
        fit = bb.sample(groups=group, bags=100, random_seed=1)
    assert all(fit.is_local(f"effect[{k}]") for k in range(12))
    assert float(fit.idata.posterior["effect"][..., -1].mean()) == pytest.approx(9, abs=0.6)


def test_an_indicator_or_a_tail_of_a_clear_effect_is_bagged(tmp_path):
    rng = np.random.default_rng(1)
    data = DATA.assign(y=rng.normal(size=96))
    data["y"] += (0.26 - np.polyfit(data.x, data.y, 1)[0]) * data.x
    functions = {
        "positive": lambda post: 1.0 * (post["beta"][..., 1] > 0),
        "shortfall": lambda post: np.maximum(-post["beta"][..., 1], 0),
    }
    for formula in ("y ~ x", "y ~ x + level"):
        fit = regression(formula, data)
        fit.save(tmp_path / "fit.nc")
        density = fit.mixture("beta[x]")
        for result in (fit, bb.load(tmp_path / "fit.nc")):
            summary = result.derive(**functions).summary(list(functions))
            assert "local" not in summary and 0.95 < summary["mean"]["positive"] < 1
            [quantile] = density.quantile(np.array([1 - summary["mean"]["positive"]]))
            assert quantile == pytest.approx(0, abs=0.02)


def test_a_tail_weight_that_three_outliers_set_is_bagged():
    y = np.append(np.random.default_rng(0).normal(size=86), [9, -11, 14])
    with pm.Model():
        mu = pm.Normal("mu", 0, 5)
        pm.Deterministic("positive", 1.0 * (mu > -0.3))
        pm.Deterministic("shortfall", pm.math.maximum(-0.3 - mu, 0))
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu, sigma=pm.HalfNormal("s", 3), observed=y)
        summary = bb.sample(bags=300, random_seed=1).summary()
    assert "local" not in summary and summary["sd_ratio"]["nu"] > 3
