"""Draws of fits to separate data sets are independent by position, even with one seed."""

import numpy as np
import pymc as pm
import pytest

import bayesbag as bb

# Sorted rows make the means of bags with equal counts correlate almost perfectly.
GROUPS = np.sort(np.random.default_rng(0).normal(1, 3, (2, 58)))


def make_pymc_model(values):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 3, observed=values)
    return model


@pytest.mark.parametrize("make_model", [bb.conjugate.Normal, make_pymc_model])
def test_the_variance_of_a_difference_is_the_sum_of_the_variances(make_model):
    fits = [bb.sample(make_model(values), bags=400, random_seed=1) for values in GROUPS]
    for standard in (False, True):
        first, second = (fit.posterior(standard)["mu"].to_numpy() for fit in fits)
        expected = np.hypot(first.std(), second.std())
        assert np.std(first - second) == pytest.approx(expected, rel=0.05)


def test_each_draw_keeps_its_bag():
    model = bb.conjugate.NormalMean(GROUPS[0], sigma=0.01)
    fit = bb.sample(model, bags=40, random_seed=1)
    posterior = fit.posterior()
    bag_means = fit.counts.to_numpy() @ GROUPS[0] / 58
    np.testing.assert_allclose(posterior["mu"], bag_means[posterior["bag"]], atol=0.01)
