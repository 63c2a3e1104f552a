"""Models as people write them."""

import subprocess
import sys

import arviz as az
import arviz_plots
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import workloads

import bayesbag as bb
from bayesbag.fitters.pymc.model.graph import ModelGraph
from tests.oracles import assert_close, words

Y = np.random.default_rng(0).normal(1, 1, 40)


def normal_model(y=Y, **options):
    with pm.Model(**options) as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=y)
    return model


def assert_normal_mean(fit, y, counts=None):
    exact = bb.conjugate.NormalMean(y, sigma=1, prior_mean=0, prior_sd=10)
    summary = bb.sample(exact, bags=fit.counts.values if counts is None else counts).summary()
    assert_close(fit, "mu", *summary.loc["mu", ["mean", "sd"]])


@pytest.fixture(scope="module")
def articles():
    model = workloads.articles(workloads.table("articles"))
    return model, bb.sample(model, bags=200, random_seed=1)


def test_arviz_and_pymc_accept_the_result(articles):
    model, fit = articles
    assert list(az.summary(fit.idata).index) == list(fit.summary().index)
    assert float(az.rhat(fit.idata)["intercept"]) < 1.05
    arviz_plots.plot_dist(fit.idata)
    az.plot_forest(fit.idata)
    few = fit.idata.isel(draw=slice(0, 50))
    predicted = pm.sample_posterior_predictive(few, model=model, progressbar=False, random_seed=1)
    assert float(predicted.posterior_predictive["art"].mean()) == pytest.approx(1.69, abs=0.15)
    bags = fit.idata.sample_stats["bag"].values.reshape(200, 40)
    assert (bags == bags[:, :1]).all() and sorted(bags[:, 0]) == list(range(200))
    assert "overconfident for" in words(fit)
    assert ModelGraph(model).density_fingerprint == fit.run.fitter.graph.density_fingerprint


def test_cores_change_nothing_and_a_longer_run_starts_with_the_shorter(articles):
    model, fit = articles
    shorter = bb.sample(model, bags=70, random_seed=1, cores=1)
    draws = [result.mixture("beta[ment]").draws for result in (shorter, fit, shorter.extend(130))]
    np.testing.assert_array_equal(draws[0], draws[1][:70])
    np.testing.assert_array_equal(draws[2], draws[1])


def test_the_model_and_jax_settings_are_unchanged():
    code = """
import os, jax, pymc as pm, pytensor, bayesbag as bb
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu"), 1, observed=pm.Data("d", [1.0, 2, 3]))
def state():
    graph = pytensor.dprint(model.basic_RVs, file="str")
    return dict(jax.config.values), os.environ.get("XLA_FLAGS"), list(model.named_vars), graph
before = state()
with model:
    bb.sample(bags=4)
after = state()
assert {k: after[0][k] for k in before[0]} == before[0] and before[1:] == after[1:]
import pymc.sampling.jax
assert jax.config.jax_enable_x64, "PyMC's own JAX samplers would run in float32"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_counts_are_rows_left_out_kept_and_repeated():
    counts = np.tile([0, 1, 3, 1], 10)
    fit = bb.sample(normal_model(), bags=counts[None], random_seed=1)
    assert_normal_mean(fit, Y.repeat(counts), np.ones((1, counts.sum()), int))


def test_shared_separate_and_ambiguous_rows():
    def two(first, second, dims=None):
        with pm.Model(coords={"person": [f"p{k}" for k in range(len(first))]}) as model:
            mu = pm.Normal("mu", 0, 10)
            pm.Normal("a", mu, 1, observed=first, dims=dims)
            pm.Normal("b", mu, 1, observed=second, dims=dims)
        return model

    shared = bb.sample(two(Y[:20], Y[20:], "person"), bags=100, random_seed=1)
    assert shared.counts.unit.values[3] == "p3"
    assert_normal_mean(shared, Y, np.tile(shared.counts.values, 2))
    arms = bb.sample(two(Y[:15], Y[15:]), bags=100, strata=[0] * 15 + [1] * 25, random_seed=1)
    assert "each observation is its own unit" in words(arms)
    assert (arms.counts.values[:, :15].sum(1) == 15).all()
    assert_normal_mean(arms, Y)
    with pytest.raises(ValueError, match="rows='shared'"):
        bb.sample(two(Y[:20], Y[20:]))
    lengths = [
        len(ModelGraph(two(Y[:20], Y[20:]), rows=rows).rows.labels)
        for rows in ("shared", "separate")
    ]
    assert lengths == [20, 40]


@pytest.mark.parametrize("multivariate", [False, True])
def test_the_unit_of_a_matrix_is_its_row(multivariate):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10) * np.ones(2)
        if multivariate:
            pm.MvNormal("y", mu, np.eye(2), observed=Y.reshape(20, 2))
        else:
            pm.Normal("y", mu, 1, observed=Y.reshape(20, 2))
    fit = bb.sample(model, bags=100, random_seed=1)
    assert_normal_mean(fit, Y, fit.counts.values.repeat(2, 1))


def _process():
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.HalfNormal("length")))
    gp.marginal_likelihood("y", np.arange(40.0)[:, None], Y, sigma=1)


def _summed_potential():
    mu = pm.Normal("mu")
    pm.Normal("y", mu, observed=Y)
    pm.Potential("extra", -((mu - Y[:7]) ** 2).sum())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (_process, "no independent units"),
        (_summed_potential, "potentials="),
        (lambda: pm.Potential("fit", -((pm.Normal("mu") - Y) ** 2)), "potentials="),
        (
            lambda: pm.Normal(
                "y", pm.Normal("mu"), observed=pm.Minibatch(Y, batch_size=5), total_size=40
            ),
            "Minibatch",
        ),
        (lambda: pm.Normal("mu"), "no likelihood"),
        (lambda: pm.Normal("y", pm.Normal("mu"), observed=[1.0]), "at least 2 rows"),
        (lambda: pm.Exponential("waits", pm.HalfNormal("rate"), observed=Y), "'waits' is -inf"),
    ],
)
def test_models_that_cannot_be_bagged_are_refused_with_the_cause(build, cause):
    with pm.Model(), pytest.raises(ValueError, match=cause):
        build()
        bb.sample()


def test_potentials_as_prior_and_as_likelihood():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("prior", -(mu**2) / 200)
        pm.Potential("fit", -((mu - Y) ** 2) / 2)
    fit = bb.sample(model, bags=100, potentials={"fit": "likelihood"}, random_seed=1)
    assert_normal_mean(fit, Y)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_response_keeps_its_row_and_does_not_distort():
    y = np.random.default_rng(1).poisson(4, 40).astype(float)
    y[[3, 17]] = np.nan
    with pm.Model(coords={"row": np.arange(100, 140)}) as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=y, dims="row")
    fit = bb.sample(model, bags=200, random_seed=1)
    assert fit.scheme == bb.Bootstrap()
    assert list(fit.counts.unit.values) == list(range(100, 140))
    seen = ~np.isnan(y)
    exact = bb.sample(
        bb.conjugate.GammaPoisson(y[seen], shape=2, rate=1), bags=fit.counts.values[:, seen]
    )
    mean, sd = exact.summary().loc["rate", ["mean", "sd"]]
    assert_close(fit, "rate", mean, sd)
    assert_close(fit, "y[103]", mean, np.sqrt(mean + sd**2))


def test_large_deterministics_are_left_out_and_others_follow_the_bags():
    x = np.random.default_rng(0).normal(3, 1, 600)
    with pm.Model() as model:
        fitted = pm.Deterministic("fitted", pm.Normal("b") * x)
        pm.Deterministic("average", fitted.mean())
        pm.Normal("y", fitted, 1, observed=x + np.resize(Y, 600))
    fit = bb.sample(model, bags=20, random_seed=1)
    posterior = fit.posterior()
    assert "fitted" not in posterior and "Left out for their size: 'fitted'" in words(fit)
    means = fit.counts.values @ x / 600
    np.testing.assert_allclose(posterior["average"], posterior["b"] * means[posterior["bag"]])
    assert ModelGraph(model, ["fitted"]).shown.variables[0].shape == (600,)


def test_names_and_labels_survive_into_idata_and_a_file(tmp_path):
    days, cells = (
        pd.date_range("2020-01-01", periods=40),
        pd.MultiIndex.from_product([["x"], [1, 2]]),
    )
    with pm.Model("a", coords={"day": days, "cell": cells}) as model:
        with pm.Model("b"):
            level = pm.Normal("level", dims="cell")
        pm.Normal("y", level[np.arange(40) % 2], observed=Y, dims="day")
    fit = bb.sample(model, bags=20, random_seed=1)
    fit.save(tmp_path / "fit.nc")
    for result in (fit, bb.load(tmp_path / "fit.nc")):
        assert list(result.idata.posterior["a::b::level"].indexes["cell"]) == list(cells)
        assert (result.counts.unit.values == days.values).all()
    assert bb.load(tmp_path / "fit.nc", model=model).extend(5).counts.shape == (25, 40)


def test_untidy_arrays_give_the_same_graph_as_clean_ones():
    x, y = np.random.default_rng(0).integers(5, size=(40, 2)), np.round(Y * 4) / 4

    def fingerprint(x, y):
        with pm.Model() as model:
            pm.Normal("y", pm.math.dot(x, pm.Normal("b", shape=2)), observed=y)
        return ModelGraph(model).density_fingerprint

    clean, shuffled = fingerprint(x.astype(float), y), np.random.default_rng(0).permutation(40)
    assert fingerprint(np.asfortranarray(x), pd.Series(y, index=shuffled)) == clean
    assert fingerprint(x.astype("float32"), y.astype("float32").repeat(2)[::2]) == clean
    assert fingerprint(x, y[shuffled]) != clean


def test_an_improper_bag_is_named_with_its_parameter():
    rare = np.arange(40) == 0
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Flat("rare") * rare, observed=Y)
    counts = np.ones((3, 40), int)
    counts[2, 0] = 0
    with pytest.raises(bb.BagError, match=r"Bag 2 .*rare"):
        bb.sample(model, bags=counts, draws=32, random_seed=1)


def test_a_result_keeps_the_data_of_its_call():
    y = Y.copy()
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=pm.Data("values", y))
        first = bb.sample(bags=64, random_seed=1)
        y[:] = 0
        pm.set_data({"values": np.append(Y[:-1], 30)})
        second = bb.sample(bags=64, random_seed=1)
    assert_normal_mean(second, np.append(Y[:-1], 30))
    assert first.stability("mu").table["standard"].idxmax() == np.abs(Y - Y.mean()).argmax()
    np.testing.assert_array_equal(first.idata.observed_data["y"], Y)


def test_group_effects_are_local_under_groups():
    group = np.arange(40) % 8
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pm.HalfNormal("tau") * pm.Normal("z", shape=8))
        pm.Normal("y", pm.Normal("mu") + effect[pm.Data("site", group)], observed=Y)
    fit = bb.sample(model, groups="site", scheme="bootstrap", bags=40, random_seed=1)
    summary = fit.summary()
    assert list(summary.index[~summary["local"]]) == ["tau", "mu"]
    assert summary.loc["effect[0]", ["mean", "standard_mean"]].isna().tolist() == [True, False]
    assert "misleads" in words(fit) and "16 values marked local" in words(fit)
    assert list(fit.stability().index) == ["tau", "mu"]


def test_all_zero_counts_give_a_finite_result_without_a_mismatch():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=np.zeros(30, int))
    fit = bb.sample(model, bags=400, random_seed=1)
    assert_close(fit, "rate", 1 / 31, 1 / 31)
    assert np.isnan(fit.summary().mismatch["rate"])
    assert fit.density("rate").grid[0] > 0


def test_a_run_too_large_to_store_is_refused_before_any_fit():
    with pytest.raises(ValueError, match="limit"):
        bb.sample(normal_model(), bags=10**6, draws=1000)


def test_a_model_written_with_pymc_dims():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(40), "one": ["only"]}):
        mu = pmd.Deterministic("mu", pmd.Normal("vector", 0, 10, dims="one").sum("one"))
        pmd.Normal("y", mu, 1, observed=pmd.as_xtensor(Y, dims=("row",)))
        assert_normal_mean(bb.sample(bags=100, random_seed=1), Y)


def test_a_potential_that_was_taken_as_a_prior_is_named():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("summary", -20 * (mu - 0.4) ** 2)
        pm.Potential("penalty", -abs(mu))
        pm.Normal("y", mu, observed=np.linspace(-1, 1, 50))
    printed = words(bb.sample(model, bags=16, potentials={"penalty": "prior"}, random_seed=1))
    assert "taken as a prior, the same in every bag: 'summary'. " in printed
