"""``idata`` works in ArviZ's, PyMC's and Bambi's own functions, and misleads in none."""

import copy
import pickle

import arviz as az
import bambi
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesbag as bb
from bayesbag.fitters.protocol import Variable
from bayesbag.results.labels import inference_data
from bayesbag.results.local_draws import condition_local_draws

RNG = np.random.default_rng(0)
GROUP = np.arange(240) % 12
DATA = pd.DataFrame({"g": [f"g{k:02}" for k in GROUP], "x": RNG.normal(size=240)})
DATA["arm"] = RNG.choice(["a", "b"], 240)
DATA["y"] = 20 + np.linspace(-9, 9, 12)[GROUP] + DATA.x + RNG.normal(size=240)
# With 20 rows a group and effects this far apart, least squares is an independent reference.
GROUP_MEANS = (DATA.y - DATA.x).groupby(DATA.g).mean().to_numpy()
GROUP_MEAN_SD = 20**-0.5
SAMPLE = ("chain", "draw")


@pytest.fixture(scope="module")
def mixed_model():
    model = bambi.Model("y ~ x + (1|g)", DATA)
    model.build()
    return model


@pytest.fixture(scope="module")
def mixed_fit(mixed_model):
    return bb.sample(mixed_model, groups="g", bags=60, random_seed=1)


@pytest.fixture(scope="module")
def fixed_fit():
    """Its group effects are local, and share one vector with a slope that is not."""
    model = bb.conjugate.LinearRegression.from_formula("y ~ 0 + g + x", DATA)
    return bb.sample(model, groups="g", bags=100, random_seed=1)


def test_arviz_shows_a_groups_effect_and_the_bagged_shared_values(mixed_fit):
    summary = az.summary(mixed_fit.idata, kind="stats", round_to=6)
    effects = summary.loc[summary.index.str.startswith("1|g["), "mean"].to_numpy(float)
    np.testing.assert_allclose(effects, GROUP_MEANS - GROUP_MEANS.mean(), atol=0.8)
    assert mixed_fit.posterior()["1|g"][..., -1].mean() < 0.7 * effects[-1]
    for name in ("Intercept", "x", "sigma", "1|g_sigma"):
        np.testing.assert_array_equal(mixed_fit.idata.posterior[name], mixed_fit.posterior()[name])


def test_a_partly_local_vector_and_what_is_derived_from_it(fixed_fit):
    fit = fixed_fit.derive(
        gap=lambda post: post["beta"][..., 11] - post["beta"][..., 0],
        is_high=lambda post: post["beta"][..., 11] > post["beta"][..., 11].median(),
    )
    posterior = fit.idata.posterior
    effects = posterior["beta"][..., :12]
    np.testing.assert_allclose(effects.mean(SAMPLE), GROUP_MEANS, atol=0.15)
    np.testing.assert_allclose(effects.std(SAMPLE), GROUP_MEAN_SD, rtol=0.3)
    np.testing.assert_array_equal(posterior["beta"][..., 12], fit.posterior()["beta"][..., 12])
    assert float(posterior["gap"].mean()) == pytest.approx(np.ptp(GROUP_MEANS), abs=0.2)
    assert posterior["is_high"].dtype == bool


def test_bambi_predicts_fitted_and_new_groups(mixed_model, mixed_fit):
    predicted = mixed_model.predict(mixed_fit.idata, kind="response", inplace=False)
    expected = GROUP_MEANS[GROUP] + DATA.x
    np.testing.assert_allclose(predicted.posterior["mu"].mean(SAMPLE), expected, atol=0.5)
    assert float(predicted.posterior_predictive["y"].std(SAMPLE).mean()) < 1.15
    new = pd.DataFrame({"g": ["g11", "unseen"], "x": [0.0, 0.0]})
    predicted = mixed_model.predict(
        mixed_fit.idata, data=new, sample_new_groups=True, inplace=False
    )
    fitted_sd, unseen_sd = predicted.posterior["mu"].std(SAMPLE).to_numpy()
    assert fitted_sd == pytest.approx(GROUP_MEAN_SD, rel=0.2)
    assert unseen_sd == pytest.approx(GROUP_MEANS.std(), rel=0.25)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        ("predictions", {"conditional": {"x": np.array([0.0]), "g": ["g11"]}}, GROUP_MEANS[11]),
        ("comparisons", {"contrast": {"x": [0.0, 2.0]}, "conditional": "g"}, 2),
        ("slopes", {"wrt": {"x": 0.0}, "conditional": "g"}, 1),
    ],
)
def test_bambi_interprets(mixed_model, mixed_fit, function, arguments, expected):
    result = getattr(bambi.interpret, function)(mixed_model, mixed_fit.idata, **arguments)
    table = result if isinstance(result, pd.DataFrame) else result.summary
    np.testing.assert_allclose(table["estimate"], expected, atol=0.3)


def test_loo_refuses_bagged_draws_and_their_log_likelihood_warns(mixed_model, mixed_fit, recwarn):
    with pytest.raises(TypeError, match=r"log.likelihood"):
        az.loo(mixed_fit.idata)
    mixed_model.compute_log_likelihood(mixed_fit.standard_idata, inplace=False)
    assert not [warning for warning in recwarn if "bagged" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"too low an elpd.*fit\.score"):
        idata = mixed_model.compute_log_likelihood(mixed_fit.idata, inplace=False)
    assert float(idata.log_likelihood["y"].mean()) == pytest.approx(-1.42, abs=0.1)


def test_pymc_reads_effects_that_agree_with_their_intercept():
    with pm.Model():
        mean = pm.Normal("level", 20, 10) + pm.Normal("effect", 0, 6, shape=12)[GROUP]
        pm.Normal("y", mean, 1, observed=DATA.y - DATA.x)
        idata = bb.sample(groups=GROUP, bags=50, draws=8, random_seed=1).idata
        replicates = pm.sample_posterior_predictive(
            idata, random_seed=1, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
        )
        with pytest.warns(UserWarning, match="too low an elpd"):
            pm.compute_log_likelihood(
                idata, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
            )
    assert float(idata.log_likelihood["y"].mean()) == pytest.approx(-1.42, abs=0.1)
    replicate_means = replicates.posterior_predictive["y"].mean(SAMPLE)
    np.testing.assert_allclose(replicate_means, GROUP_MEANS[GROUP], atol=0.25)


def condition(variables, bagged, standard, local_names):
    is_local = {
        v.name: np.full(standard[v.name].shape[1], v.name in local_names) for v in variables
    }
    return condition_local_draws(variables, bagged, standard, is_local)


def test_local_draws_have_the_exact_conditional_distribution():
    """Given m, a is N(2 - m, 0.1), and log(w) is N(m, 0.2)."""
    rng = np.random.default_rng(1)
    m = rng.normal(size=(4000, 1))
    standard = {"m": m, "a": rng.normal(2 - m, 0.1), "w": np.exp(rng.normal(m, 0.2))}
    bagged = {"m": rng.normal(1, 3, (8000, 1)), "a": rng.normal(size=(8000, 1))}
    bagged["w"] = np.exp(bagged["a"])
    variables = [Variable("m"), Variable("a"), Variable("w", free=False)]
    draws = condition(variables, bagged, standard, ["a", "w"])
    for residuals, sd in [
        (draws["a"] - 2 + bagged["m"], 0.1),
        (np.log(draws["w"]) - bagged["m"], 0.2),
    ]:
        assert (residuals.mean(), residuals.std()) == pytest.approx((0, sd), abs=0.01)


def test_non_centered_effects_follow_their_scale():
    """Whatever the level and tau, a group's mean level + tau * z is N(its observed mean, 0.2)."""
    rng = np.random.default_rng(1)
    shared = {"level": rng.normal(20, 2, (4000, 1)), "tau": rng.lognormal(2, 0.2, (4000, 1))}
    z = (rng.normal(GROUP_MEANS, 0.2, (4000, 12)) - shared["level"]) / shared["tau"]
    bagged = {"level": rng.normal(20, 4, (4000, 1)), "tau": rng.lognormal(2, 0.5, (4000, 1))}
    bagged["z"] = rng.normal(size=(4000, 12))
    variables = [
        Variable("level"),
        Variable("tau", bounds=(0, np.inf)),
        Variable("z", {"group": pd.RangeIndex(12)}),
    ]
    draws = condition(variables, bagged, shared | {"z": z}, ["z"])
    means = bagged["level"] + bagged["tau"] * draws["z"]
    np.testing.assert_allclose(means.mean(0), GROUP_MEANS, atol=0.02)
    np.testing.assert_allclose(means.std(0), 0.2, rtol=0.05)


def test_local_draws_keep_a_zero_sum_and_a_simplex():
    rng = np.random.default_rng(1)

    def make_draws(sd):
        tau = np.exp(rng.normal(0, sd, (1000, 1)))
        z = rng.normal([-3, 0, 3], 0.5, (1000, 3)) / tau ** np.array([1, 0, 0.5])
        return {
            "tau": tau,
            "z": z - z.mean(1, keepdims=True),
            "p": np.exp(z) / np.exp(z).sum(1, keepdims=True),
        }

    coords = {"k": pd.RangeIndex(3)}
    variables = [
        Variable("tau", bounds=(0, np.inf)),
        Variable("z", coords),
        Variable("p", coords, bounds=(0, 1)),
    ]
    draws = condition(variables, make_draws(0.4), make_draws(0.2), ["z", "p"])
    np.testing.assert_allclose(draws["z"].sum(1), 0, atol=1e-9)
    np.testing.assert_allclose(draws["p"].sum(1), 1)
    assert draws["p"].min() > 0


def make_comparison_idata():
    models = {
        formula: bb.conjugate.LinearRegression.from_formula(formula, DATA)
        for formula in ("y ~ x", "y ~ x + arm")
    }
    return bb.compare(models, bags=60, random_seed=1).posterior("y ~ x").idata


@pytest.mark.parametrize("source", ["bagged", "standard", "comparison", "prediction"])
def test_arviz_functions_accept_it(source, mixed_fit, fixed_fit, tmp_path):
    idata = {
        "bagged": lambda: mixed_fit.idata,
        "standard": lambda: mixed_fit.standard_idata,
        "comparison": make_comparison_idata,
        "prediction": lambda: fixed_fit.predict(DATA[:2]).idata,
    }[source]()
    name = next(iter(idata.posterior.data_vars))
    draws = idata.posterior[name]
    assert all(set(draws[coord].dims) == {coord} for coord in draws.coords)
    assert az.extract(idata, var_names=name).size == draws.size
    assert az.rhat(idata)[name].max() < 1.2
    assert az.ess(idata)[name].min() > 10
    assert az.hdi(idata)[name].min() < draws.mean() < az.hdi(idata)[name].max()
    az.plot_trace(idata, var_names=[name])
    az.plot_forest(idata, var_names=[name])
    plt.close("all")
    idata.to_netcdf(str(tmp_path / "idata.nc"))
    for other in (az.from_netcdf(tmp_path / "idata.nc"), pickle.loads(pickle.dumps(idata))):
        np.testing.assert_array_equal(copy.deepcopy(other).posterior[name], draws)
        if source != "standard":
            assert other.sample_stats["bag"].shape == draws.shape[:2]


def test_each_draw_names_its_bag_and_a_loaded_result_gives_the_same(mixed_fit, fixed_fit, tmp_path):
    for fit in (mixed_fit, fixed_fit):
        np.testing.assert_array_equal(fit.idata.sample_stats["bag"], fit.posterior()["bag"])
        fit.save(tmp_path / "fit.nc")
        loaded = bb.load(tmp_path / "fit.nc").idata
        for name, draws in fit.idata.posterior.data_vars.items():
            xr.testing.assert_allclose(loaded.posterior[name], draws)


def test_a_group_effects_dims_are_in_bambis_order():
    dims = ("chain", "draw", "g__factor_dim", "y_reduced_dim")
    posterior = xr.Dataset({"1|g": (dims, np.arange(48.0).reshape(2, 4, 3, 2))})
    actual = inference_data({"posterior": posterior}, {})["posterior"]["1|g"]
    assert actual.dims == ("chain", "draw", "y_reduced_dim", "g__factor_dim")
    assert np.array_equal(actual.transpose(*dims), posterior["1|g"])
