"""The scale of a few groups is right in both tails, however the model is written."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

import bayesbag as bb
from bayesbag.fitters.pymc.compiled.funnel import Funnel, bent, straightened
from bayesbag.fitters.pymc.compiled.log_density import JaxDensity
from bayesbag.fitters.pymc.methods.funnel_search import find_funnels
from bayesbag.fitters.pymc.model.graph import ModelGraph
from tests.oracles import assert_close, hierarchy_log_joint


@pytest.mark.parametrize(
    ("groups", "spread", "unit", "centred"), [(6, 0.6, 1, True), (4, 1.0, 30, False)]
)
def test_the_scale_of_few_groups(groups, spread, unit, centred, tmp_path):
    """Unstraightened, the first misses small scales by 0.07 sd, and the second is 10% narrow."""
    rng, group = np.random.default_rng(groups), np.repeat(np.arange(groups), 12)
    y = spread * np.linspace(-1.4, 1.4, groups)[group] + rng.normal(size=len(group))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, unit), pm.HalfNormal("tau", unit)
        z = pm.Normal("z", *((mu, tau) if centred else (0, 1)), shape=groups)
        pm.Normal("y", (z if centred else mu + tau * z)[group], unit, observed=unit * y)
    fit = bb.sample(model, bags=600, random_seed=3).derive(own=lambda post: post["tau"] / unit)
    assert fit.run.standard.plan.guide.funnels
    scales = (np.arange(1000) + 0.5) / 200
    joint = [hierarchy_log_joint(y, group, own, scales) for own in fit.counts.values]
    weights = softmax(joint, 1).mean(0)
    mean = weights @ scales
    assert_close(fit, "own", mean, np.sqrt(weights @ (scales - mean) ** 2), tolerance=0.035)

    fit.save(tmp_path / "fit.nc")
    [saved] = bb.load(tmp_path / "fit.nc").run.standard.plan.guide.funnels
    np.testing.assert_equal(tuple(saved), tuple(fit.run.standard.plan.guide.funnels[0]))


@pytest.mark.parametrize(("noncentred", "funnels"), [(0, 1), (1, 0)])
def test_the_scale_of_many_effects_has_a_funnel_only_where_its_draws_go(noncentred, funnels):
    """An effect's sd is (1 + tau^2)^-0.5 if non-centred, else tau times that. Tau is near 0.5."""
    rng, scales = np.random.default_rng(0), (np.arange(1000) + 0.5) / 200
    y = rng.normal(size=400)
    y *= np.hypot(1, 0.5) / y.std()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", 0, pm.HalfNormal("tau"), shape=len(y)), observed=y)
    joint = stats.norm.logpdf(y[:, None], 0, np.hypot(1, scales)).sum(0) - scales**2 / 2
    tau = rng.choice(scales, (2000, 1), p=softmax(joint))
    kept = tau**2 / (1 + tau**2)
    draws = np.hstack([np.log(tau), rng.normal(kept * y, np.sqrt(kept)) / tau**noncentred])
    density = JaxDensity(ModelGraph(model)).with_noncentred(np.full(1, noncentred, float))
    assert len(find_funnels(density, np.ones((1, len(y))), draws)) == funnels


@given(st.integers(0, 1000), st.integers(0, 4))
def test_any_table_is_a_change_of_coordinates_with_the_volume_that_it_states(seed, leading):
    rng = np.random.default_rng(seed)

    def funnel(scale):
        table = rng.normal(size=(5, 2 + leading, 4))
        table[:, 1], table[:, 2:] = np.exp(table[:, 1]), np.triu(table[:, 2:], 1)
        moved = rng.permutation(4) + 2
        return Funnel(np.array(scale), moved, np.arange(5) / 2 - 1, rng.normal(size=4), table)

    funnels, points = (funnel(0), funnel(1)), rng.normal(0, 1.5, (3, 6))
    np.testing.assert_allclose(straightened(funnels, bent(funnels, points)), points, atol=1e-8)
    steps = 1e-6 * np.eye(6)
    slopes = (bent(funnels, points[0] + steps) - bent(funnels, points[0] - steps)) / 2e-6
    stated = sum(each.bent(points[0])[1] for each in funnels)
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(stated, abs=1e-5)
