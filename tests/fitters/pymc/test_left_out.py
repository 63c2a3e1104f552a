"""Scores of PyMC models, against closed forms, grids and ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import bayesbag as bb
from bayesbag import conjugate
from bayesbag.results.labels import inference_data
from tests.influence.test_scores import PRIOR, assert_within_error, regression_table
from tests.oracles import hierarchy_log_joint


def on_grid(log_prior, pointwise, counts):
    """Bags x units: each unit's log predictive density, from log-likelihoods (points x units)."""
    posterior = log_prior + counts @ np.maximum(pointwise, -1e100).T
    posterior -= logsumexp(posterior, 1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(posterior) @ np.exp(pointwise))


def assert_as_on_grid(fit, log_prior, pointwise):
    score, counts = fit.score(), fit.counts.to_numpy()
    bagged = logsumexp(
        on_grid(log_prior, pointwise, counts), 0, (counts == 0) / (counts == 0).sum(0)
    )
    standard = np.diag(on_grid(log_prior, pointwise, 1 - np.eye(counts.shape[1])))
    for kind, expected in (("bagged", bagged), ("standard", standard)):
        assert_within_error(score, kind, expected, 0.005 + 0 * expected)
    return score


def test_a_regression_scores_as_its_closed_form_and_as_arviz_says(tmp_path):
    data = regression_table(30)
    data.loc[4, ["a", "y"]] = 6, -9
    x = np.column_stack([np.ones(30), data[["a", "b"]]])
    with pm.Model() as model:
        sigma = pm.Deterministic(
            "sigma", pm.InverseGamma("v", PRIOR["shape"], PRIOR["scale"]) ** 0.5
        )
        beta = pm.Normal("beta", 0, sigma / PRIOR["precision"] ** 0.5, shape=3)
        pm.Normal("y", pm.Data("x", x) @ beta, sigma, observed=data.y)
    fit = bb.sample(model, bags=400, scheme="bootstrap", random_seed=1)
    twin = conjugate.LinearRegression(x, data.y, prior=conjugate.NormalInverseGamma(**PRIOR))
    closed = bb.sample(twin, bags=20_000, random_seed=2)
    score, exact = fit.score(), closed.score().table
    assert_within_error(score, "bagged", exact["bagged"], exact["bagged_mcse"])
    assert_within_error(score, "standard", exact["standard"])

    draws = fit.posterior(standard=True)
    logs = stats.norm.logpdf(data.y, draws["beta"].values @ x.T, draws["sigma"].values[..., None])
    groups = {
        "posterior": draws,
        "log_likelihood": xr.Dataset({"y": (("chain", "draw", "row"), logs)}),
    }
    with pytest.warns(UserWarning, match="Pareto"):
        loo = az.loo(inference_data(groups, {}), pointwise=True)
    theirs, good = (
        np.array(getattr(loo, "elpd_i", None) if hasattr(loo, "elpd_i") else loo.loo_i),
        loo.pareto_k.values < 0.7,
    )
    assert np.allclose(score.table["standard"][good], theirs[good], atol=0.03)
    assert score.table["pareto_k"][4] > 0.7
    assert (
        abs(score.table["standard"][4] - exact["standard"][4])
        < abs(theirs[4] - exact["standard"][4]) / 3
    )

    new = fit.score({"x": x[:3] + 1, "y": [0.5, 1, 2]})
    expected = closed.score((x[:3] + 1, [0.5, 1, 2])).table
    assert_within_error(new, "bagged", expected["bagged"], expected["bagged_mcse"])
    assert_within_error(new, "standard", expected["standard"])
    fit.save(tmp_path / "fit.nc")
    assert (
        bb.load(tmp_path / "fit.nc", model=model)
        .score({"x": x[:3] + 1, "y": [0.5, 1, 2]})
        .table.equals(new.table)
    )


def test_a_hierarchy_is_scored_by_group_as_on_a_grid():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(12), [2, 40, 9] * 4)
    y, scales = rng.normal(rng.normal(0, 1.5, 12)[group]), np.linspace(0.005, 5, 300)
    with pm.Model() as model:
        effect = pm.Normal("a", 0, pm.HalfNormal("tau", 1), shape=12)
        pm.Normal("y", pm.Normal("mu", 0, 1) + effect[group], 1, observed=y)
    score = bb.sample(model, groups=group, bags=400, random_seed=1).score()

    def density(held, unit):
        with_it, without = (
            logsumexp(hierarchy_log_joint(y, group, 1.0 * np.isin(group, own), scales))
            for own in ([*held, unit], held)
        )
        return with_it - without

    others = [np.delete(np.arange(12), unit) for unit in range(12)]
    assert_within_error(score, "standard", [density(others[unit], unit) for unit in range(12)])
    again = np.exp(
        [
            [density(rng.permutation(others[unit])[:6], unit) for unit in range(12)]
            for _ in range(150)
        ]
    )
    assert_within_error(
        score, "bagged", np.log(again.mean(0)), again.std(0) / again.mean(0) / 150**0.5
    )
    # Unless its effect is integrated out, nearly every group needs a refit. By chance one may.
    assert all("took 1 refit " in note for note in score.notes)
    assert max(score.mcse.values()) < 0.3


def test_latent_classes_and_effects_of_single_rows_are_integrated_out():
    y, rates = np.array([0, 0, 3, 0, 7, 1, 0, 12, 2, 0, 5, 4]), np.linspace(-4, 5, 400)
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("level", 1, 1) + pm.Normal("z", 0, 1, shape=12))
        pm.Poisson("y", 0.1 + pm.Bernoulli("on", 0.7, shape=12) * rate, observed=y)
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    chances = stats.poisson.pmf(y[:, None, None], 0.1 + np.exp(rates[:, None] + nodes)) @ weights
    chances = 0.7 * chances.T / weights.sum() + 0.3 * stats.poisson.pmf(y, 0.1)
    fit = bb.sample(model, bags=32, units="rows", random_seed=1)
    assert_as_on_grid(fit, stats.norm.logpdf(rates, 1), np.log(chances))


def test_a_row_that_a_bag_finds_invalid_spoils_no_other_and_is_refitted():
    rng, x = np.random.default_rng(0), np.append(np.linspace(0, 1, 29), 2.0)
    y, slopes = rng.poisson(6 - 2.8 * x), np.linspace(-9, 3, 3000)
    with pm.Model() as model:
        pm.Poisson("y", 6 + pm.Normal("slope", -2, 1) * x, observed=y)
    pointwise = np.nan_to_num(
        stats.poisson.logpmf(y, 6 + slopes[:, None] * x), nan=-np.inf, neginf=-np.inf
    )
    fit = bb.sample(model, bags=64, random_seed=1)
    assert "refit" in assert_as_on_grid(fit, stats.norm.logpdf(slopes, -2), pointwise).notes[0]


def test_trials_are_scored_as_in_closed_form():
    with pm.Model() as model:
        pm.Binomial("y", 100, pm.Beta("p", 1, 1), observed=[30, 34])
    score = bb.sample(model, bags=200, random_seed=1).score()
    assert score.table["trials"].tolist() == [30, 70, 34, 66]
    assert_within_error(score, "standard", np.log([64 / 201, 136 / 201] * 2))
    assert np.allclose(score.table["bagged"], score.table["standard"], atol=0.03)
