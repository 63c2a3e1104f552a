"""Dependence between draws does not shrink the bandwidth, and true modes survive."""

import numpy as np
import pymc as pm
import pytest
from scipy import signal, special, stats

import bayesbag as bb
from bayesbag.common.arrays import systematic_choice

SIZE = 4000


def count_modes(density):
    return len(signal.find_peaks(density.pdf, height=0.1 * density.pdf.max())[0])


def compute_distance(density, pdf):
    return np.trapezoid(np.abs(density.pdf - pdf(density.grid)), density.grid) / 2


def draw_mirrored(rng, size=SIZE):
    half = rng.normal(size=size // 2)
    return np.column_stack([half, -half]).ravel()


def draw_by_importance(rng):
    proposals = 1.15 * draw_mirrored(rng)
    weights = stats.norm.pdf(proposals) / stats.norm.pdf(proposals, scale=1.15)
    return proposals[systematic_choice(weights, SIZE)]


def draw_chain(rng):
    return signal.lfilter([0.19**0.5], [1, -0.9], rng.normal(size=SIZE + 100))[100:]


def draw_bags(rng):
    return 0.6 * rng.normal(size=(200, 1)) + 0.8 * draw_mirrored(rng, 200 * 64).reshape(200, 64)


# Each gives standard normal draws, and is followed by the limit of its mean error.
SAMPLERS = {
    "mirrored": (draw_mirrored, 0.022),
    "mirrored and resampled": (draw_by_importance, 0.022),
    "even function": (lambda rng: special.ndtri(special.chdtr(1, draw_mirrored(rng) ** 2)), 0.03),
    "shuffled duplicates": (lambda rng: rng.choice(rng.normal(size=800), SIZE), 0.045),
    "autocorrelated": (draw_chain, 0.05),
    "mirrored in bags": (draw_bags, 0.04),
    "rounded": (lambda rng: rng.normal(size=SIZE).round(1), 0.025),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_normal_has_one_mode_however_it_was_drawn(name):
    sampler, max_distance = SAMPLERS[name]
    densities = [bb.Density.from_draws(sampler(np.random.default_rng(seed))) for seed in range(40)]
    assert {count_modes(density) for density in densities} == {1}
    distances = [compute_distance(density, stats.norm.pdf) for density in densities]
    assert np.mean(distances) < max_distance


@pytest.mark.parametrize("order", ["shuffled", "by mode", "repeated"])
@pytest.mark.parametrize("means", [[-1.6, 1.6], [0, 30], [0, 6, 12, 18, 24]])
def test_true_modes_are_kept(means, order):
    rng = np.random.default_rng(0)
    centers = rng.choice(means, SIZE)
    draws = rng.normal(np.sort(centers) if order == "by mode" else centers)
    density = bb.Density.from_draws(rng.choice(draws, SIZE) if order == "repeated" else draws)
    assert count_modes(density) == len(means)
    assert compute_distance(density, lambda x: stats.norm.pdf(x[:, None], means).mean(1)) < 0.07


def test_an_atom_stays_a_spike():
    rng = np.random.default_rng(0)
    density = bb.Density.from_draws(rng.normal(size=SIZE) * (rng.random(SIZE) < 0.6), (None, None))
    assert density.cdf(0.05) - density.cdf(-0.05) == pytest.approx(0.424, abs=0.03)


def test_a_logistic_regression_fitted_by_importance_sampling():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1378, 8))
    y = rng.random(1378) < special.expit(x @ np.linspace(-0.5, 0.5, 8))
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 2, shape=8), observed=y)
        fit = bb.sample(bags=100, random_seed=1)
    standard_draws = fit.posterior(standard=True)["b"].to_numpy().reshape(-1, 8)
    assert len(np.unique(standard_draws, axis=0)) < len(standard_draws)
    for row in fit.summary().index:
        assert count_modes(fit.density(row, standard=True)) == count_modes(fit.density(row)) == 1
