"""The evidence of hierarchies without chains, against integrals that share none of its code."""

from dataclasses import replace

import hard_references
import hard_shapes
import more_hard_shapes
import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesbag as bb
from bayesbag.fitters.pymc.methods import nested_laplace
from bayesbag.fitters.pymc.methods.arrow import arrow_of, climbed
from bayesbag.fitters.pymc.methods.scale_proposals import first_proposal
from tests.fitters.pymc.test_jumps import halves


@pytest.mark.parametrize("build", [hard_shapes.growth_curves, more_hard_shapes.clinics])
def test_each_bags_evidence(build, tmp_path):
    models, _ = build()
    rows = len(hard_references.observed(models["pooled"]))
    counts = halves(rows, 2)
    fit = bb.compare(models, bags=counts.repeat(3, 0), random_seed=1)
    assert set(fit.run.fits.models[-1].method) == {"nested"}
    exact = [
        hard_references.EVIDENCES[build.__name__](models, own) for own in (*counts, np.ones(rows))
    ]
    found = fit.run.fits.evidence.log.reshape(2, 3, -1).mean(1)
    np.testing.assert_allclose([*found, *fit.run.standard.evidence.log], exact, atol=0.05)
    fit.save(tmp_path / "fit.nc")
    assert bb.load(tmp_path / "fit.nc").run.standard.models[-1].plan.first.name == "nested"


def test_chains_serve_where_a_bridge_from_their_draws_disagrees(monkeypatch):
    bridge = nested_laplace.bridge_evidence

    def more_mass(*arguments):
        found = bridge(*arguments)
        return replace(found, log=found.log + 1)

    monkeypatch.setattr(nested_laplace, "bridge_evidence", more_mass)
    group, models = np.arange(60) % 12, {}
    y = np.random.default_rng(0).normal(group / 6)
    for name in ("pooled", "groups"):
        with pm.Model() as models[name]:
            mean = pm.Normal("level", 0, 3)
            if name == "groups":
                mean += pm.HalfNormal("tau") * pm.Normal("z", shape=12)[group]
            pm.Normal("y", mean, observed=y)
    fit = bb.compare(models, bags=2, random_seed=1)
    assert set(fit.run.fits.models[1].method) == {"nuts"}


@pytest.mark.parametrize("scales", [1, 3])
def test_a_proposal_has_the_density_that_it_says(scales):
    def log_density(values):  # Of the log of an exponential variable, which is skewed.
        return (values - np.exp(values)).sum(1)

    rng = np.random.default_rng(0)
    proposal = first_proposal(rng.normal(size=(400, scales)))
    for size in (600, 60_000):
        values, logs = proposal.drawn(size, rng)
        weights = np.exp(log_density(values) - logs)
        proposal = proposal.refitted(values, log_density(values), weights / weights.sum())
    assert weights.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(np.average(values, 0, weights), -np.euler_gamma, atol=0.03)
    assert scales > 1 or weights.var() < 0.1


class Normal:
    def __init__(self, precision, mean):
        self.precision, self.mean = precision, mean

    def gradients(self, positions, counts):
        pull = (self.mean - positions) @ self.precision
        return (pull * (positions - self.mean)).sum(2) / 2, pull


@given(st.lists(st.integers(1, 4), min_size=1, max_size=12), st.integers(0, 3), st.integers(0, 99))
def test_an_arrow_gives_the_dense_fit(blocks, shared, seed):
    rng = np.random.default_rng(seed)
    block = rng.permutation(np.append(np.arange(len(blocks)).repeat(blocks), [-1] * shared))
    reads = (block == np.arange(len(blocks)).repeat(3)[:, None]) | (block == -1)
    design, size = reads * rng.normal(size=reads.shape), len(block)
    target = Normal(design.T @ design + np.eye(size), rng.normal(size=size))
    arrow = arrow_of(target, None, rng.normal(size=(20, size)), np.arange(size))
    modes, fits = climbed(target, None, arrow, np.zeros((1, size)), normal=False)
    np.testing.assert_allclose(modes[0], target.mean, atol=1e-3)
    root = arrow.moved(0 * modes, fits.offsets(np.diag(arrow.real * 1.0)[None]))[0]
    np.testing.assert_allclose(root.T @ root, np.linalg.inv(target.precision), atol=1e-3)
    volume = -np.linalg.slogdet(target.precision / (2 * np.pi))[1] / 2
    assert fits.log_volume(arrow)[0] == pytest.approx(volume, abs=1e-3)


def test_effects_that_all_touch_form_no_arrow():
    target, draws = (
        Normal(np.eye(70) + 1, np.zeros(70)),
        np.random.default_rng(0).normal(size=(9, 70)),
    )
    assert arrow_of(target, None, draws, np.arange(70)) is None
