"""A mean over rows is over each bag's own rows."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from calibration import effect_by_row, experiment
from scipy.special import ndtr

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from tests.oracles import words

DATA = experiment(np.random.default_rng(0))
X, T = DATA.x.values, DATA.t.values
DESIGN = np.column_stack([np.ones(300), X, T, X * T])


def exact(counts):
    """Each bag's posterior mean and sd of the average effect, with sigma 0.6 and flat priors."""
    covariance = np.linalg.inv(np.einsum("bi,ij,ik->bjk", counts, DESIGN, DESIGN))
    contrast = np.outer(counts @ X / counts.sum(1), [0, 0, 0, 1]) + np.eye(4)[2]
    pull = np.einsum("bj,bjk->bk", contrast, covariance)
    return (pull * (counts * DATA.y.values @ DESIGN)).sum(1), 0.6 * (pull * contrast).sum(1) ** 0.5


def shifts():
    """The total variation that dropping each row causes, which is all but a shift's."""
    (mean,), (sd,) = exact(np.ones((1, 300)))
    return 2 * ndtr(np.abs(exact(1 - np.eye(300))[0] - mean) / sd / 2) - 1


def test_an_average_treatment_effect():
    with pm.Model():
        b = pm.Normal("b", 0, 100, shape=4)
        pm.Deterministic("ate", (b[2] + b[3] * X).mean())
        pm.Normal("y", DESIGN @ b, 0.6, observed=DATA.y)
        fit = bb.sample(bags=300, random_seed=1)
    fit = fit.derive(double=lambda post: 2 * post["ate"])
    fit = fit.derive_mean(
        again=lambda post: post["b"][..., 2] + post["b"][..., 3] * xr.DataArray(X)
    )
    means, sds = exact(1.0 * fit.counts.values)
    row = fit.summary().loc["ate"]
    assert row["sd"] == pytest.approx(np.sqrt(means.var() + np.mean(sds**2)), rel=0.02)
    assert row["sd"] > 2 * row["standard_sd"]
    np.testing.assert_allclose(fit.posterior()["again"], fit.posterior()["ate"])
    assert list(fit.summary().query("overconfident").index) == ["ate", "double", "again"]
    found = fit.stability("double").standard_mean_square
    assert found == pytest.approx(np.mean(shifts() ** 2), rel=0.15)


def test_derive_mean_of_a_closed_form():
    model = bb.conjugate.LinearRegression.from_formula("y ~ x * t", DATA)
    fit = bb.sample(model, bags=300, scheme="subbag", random_seed=1)
    fit = fit.derive_mean(ate=effect_by_row(DATA)).derive(other=lambda post: post["sigma"] ** 2)
    means, _ = exact(1.0 * fit.counts.values)
    assert fit.summary()["sampling_sd"]["ate"] == pytest.approx(means.std(), rel=0.03)
    assert "overconfident for 1 of 7 parameters ('ate')" in words(fit)
    assert np.corrcoef(fit.stability("ate").table["bagged"], shifts())[0, 1] > 0.95
    assert fit.stability("other").standard_mean_square > 0
    np.testing.assert_array_equal(
        fit.extend(20).mixture("ate").draws[:300], fit.mixture("ate").draws
    )
    with pytest.raises(ValueError, match="a value for each of the 300 rows"):
        fit.derive_mean(wrong=lambda post: post["beta"])


def test_every_spelling_is_what_the_repeated_rows_give():
    weights = 1 + T + np.abs(X)

    def quantities(b, x, t, w, xp):
        """With ``xp`` for PyTensor or NumPy. ``X`` is all the data, whatever the bag."""
        effect = b[2] + b[3] * x
        return {
            "mean": effect.mean(),
            "sum": effect.sum() / len(t),
            "spread": effect.std(),
            "largest": effect.max(),
            "median": xp.median(effect),
            "columns": xp.stack([effect, effect**2], axis=1).mean(0),
            "share": (effect * t).mean(),
            "helped": (effect > 2).mean(),
            "treated": effect[t == 1].mean(),
            "indexed": effect[np.flatnonzero(t)].mean(),
            "subset": (b[2] + b[3] * x[t == 1]).mean(),
            "ratio": (effect * t).sum() / t.sum(),
            "weighted": xp.dot(w / w.sum(), effect),
            "masked": (b[2] + b[3] * x[x > 0.3]).mean(),
            "inner": xp.dot(effect, effect) / len(t),
            "cross": xp.dot(x, effect) / len(t),
            "running": xp.cumsum(effect)[-1] / len(t),
            "transformed": (b[2] * np.exp(x)).mean(),
            "grid": (b[2] + b[3] * np.linspace(-3, 4, 300)).mean(),
            "symbolic grid": (b[2] + b[3] * xp.arange(300))[::2].mean(),
            "elsewhere": (b[2] * np.random.default_rng(1).normal(size=300)).mean(),
            "centre": b[0] + b[1] * X.mean(),
            "smoother": xp.dot(np.exp(-((X - X[:2, None]) ** 2)), b[1] * X),
            "coefficients": b.mean(),
        }

    with pm.Model() as model:
        b = pm.Normal("b", shape=4)
        for name, value in quantities(b, X, T, weights, pt).items():
            pm.Deterministic(name, value)
        data = pm.Data("x", X)
        pm.Deterministic("constant", b[1] * data.mean())
        latent = pm.Normal("latent", shape=300)
        pm.Deterministic("latent mean", latent.mean())
        level = pm.Deterministic("level", (b[1] * data).mean())
        pm.Normal("y", DESIGN @ b - level + latent, observed=DATA.y)
    shown = fitter_of(model, Settings()).graph.shown
    point = np.append([0.3, -1, 2, 0.7], np.sin(np.arange(300)))
    for counts in (np.random.default_rng(0).multinomial(300, [1 / 300] * 300), np.arange(300) % 2):
        found = shown(point[None, None], np.zeros(1), [[0]], 1.0 * counts[None])
        rows = np.arange(300).repeat(counts)
        expected = quantities(point[:4], X[rows], T[rows], weights[rows], np)
        expected["latent mean"] = point[4:][rows].mean()
        for name, value in (expected | dict.fromkeys(["constant", "level"], -X.mean())).items():
            np.testing.assert_allclose(found[name][0, 0], value, err_msg=name)
    assert len(shown.followed) == 19
    assert shown.notes[1].startswith("In 'elsewhere', a mean or sum reads an array")


def test_data_with_the_observed_dim_are_of_the_rows():
    covariate = np.random.default_rng(1).normal(size=300)
    with pm.Model(coords={"row": range(300)}) as model:
        b = pm.Normal("b")
        pm.Deterministic("mean", (b * pm.Data("z", covariate, dims="row")).mean())
        pm.Normal("y", b * X, observed=DATA.y, dims="row")
    assert fitter_of(model, Settings()).graph.shown.followed == ["mean"]
