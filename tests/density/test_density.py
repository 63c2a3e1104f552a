"""Kernel estimates, exact mixtures, and distances between them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbag as bb
from bayesbag.density import families
from bayesbag.density.mixtures import ExactMixture

TWO_MODES = stats.Mixture(
    [stats.Normal(mu=-3, sigma=0.5), stats.Normal(mu=2, sigma=1)], weights=[0.4, 0.6]
)
LAWS = {
    "normal": (stats.norm(), None),
    "far normal": (stats.norm(1e9), None),
    "exponential": (stats.expon(), (0, None)),
    "beta": (stats.beta(0.5, 5), (0, 1)),
    "beta near 1": (stats.beta(5, 0.5), (0, 1)),
    "lognormal": (stats.lognorm(1), (0, np.inf)),
    "t": (stats.t(2), None),
    "two modes": (TWO_MODES, None),
}


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.parametrize("name", LAWS)
def test_kde_is_near_the_truth_and_inside_the_support(name, told):
    law, bounds = LAWS[name]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        draws = law.sample(4000, rng=rng) if law is TWO_MODES else law.rvs(4000, rng)
        density = bb.Density.from_draws(draws, bounds if told else None)
        masses = np.diff(density.grid) * (density.pdf[1:] + density.pdf[:-1]) / 2
        truth = np.diff(law.cdf(density.grid))
        assert (np.abs(masses - truth).sum() + 1 - truth.sum()) / 2 < 0.06
        assert law.support()[0] < density.grid[0] and density.grid[-1] < law.support()[1]
        on_scale = density.pdf / density.scale.slope(density.grid)
        assert (
            np.abs(np.diff(on_scale) / np.diff(density.scale.forward(density.grid))).max()
            <= density.lipschitz
        )


def test_moments_quantiles_and_mass_functions():
    density = bb.Density.from_draws(np.random.default_rng(0).normal(5, 2, 50_000))
    assert (density.mean, density.sd, density.quantile(0.975)) == pytest.approx(
        (5, 2, 8.92), rel=0.02
    )
    assert float(density.to_xarray().integrate("value")) == pytest.approx(1)
    counts = bb.Density.from_draws([0, 0, 1, 3])
    assert (counts.lipschitz, counts.mean, counts.quantile(0.5)) == (None, 1, 0)
    assert bb.total_variation(counts, bb.Density.from_draws([1, 1, 2, 3])) == 0.5
    assert bb.total_variation(counts, density) == 1
    with pytest.raises(ValueError, match="outside bounds"):
        bb.Density.from_draws([-1.0, 2.0], (0, None))


def normal(mean, sd):
    return ExactMixture(families.Normal([mean], sd), np.ones(1)).density()


@given(st.floats(0, 30), st.floats(1e-3, 1e3))
def test_total_variation_on_different_grids(shift, sd):
    distance = bb.total_variation(normal(0, sd), normal(shift * sd, sd))
    assert distance == pytest.approx(2 * stats.norm.cdf(shift / 2) - 1, abs=1e-4)
    assert normal(0, sd).lipschitz == pytest.approx(
        1 / (sd**2 * np.sqrt(2 * np.pi * np.e)), rel=2e-3
    )


def test_total_variation_of_weights():
    assert bb.total_variation(pd.Series({"a": 0.2, "b": 0.8}), {"b": 0.5, "c": 0.5}) == 0.5
    for wrong in ([0.5, 0.6], [0.2, 0.3, 0.5]):
        with pytest.raises(ValueError, match="must"):
            bb.total_variation([0.5, 0.5], wrong)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (families.StudentT([3, 9], [0, 40], 2), stats.t([3, 9], [0, 40], 2)),
        (families.StudentT([40, 900], [0, 1], 2), stats.t([40, 900], [0, 1], 2)),
        (families.StudentT([1.5, 2], [0, 1], 2), stats.t([1.5, 2], [0, 1], 2)),
        (families.Gamma([0.4, 30], 2), stats.gamma([0.4, 30], scale=0.5)),
        (families.Beta([0.5, 80], [5, 0.7]), stats.beta([0.5, 80], [5, 0.7])),
    ],
)
def test_exact_mixtures_agree_with_scipy(ours, theirs):
    mixture, q = (
        ExactMixture(ours, np.array([0.3, 0.7])),
        np.array([0.001, 0.055, 0.31, 0.5, 0.945]),
    )
    np.testing.assert_allclose(theirs.cdf(mixture.quantile(q)[:, None]) @ [0.3, 0.7], q, atol=1e-6)
    density = mixture.density()
    np.testing.assert_allclose(
        density.pdf, theirs.pdf(density.grid[:, None]) @ [0.3, 0.7], rtol=1e-9
    )
    assert np.trapezoid(density.pdf, density.grid) == pytest.approx(1, abs=2e-3)
    assert (density.lipschitz is None) == (not isinstance(ours, families.StudentT))


def test_compare_posteriors_separates_a_real_difference_from_noise():
    rng = np.random.default_rng(0)

    def arviz(mean):
        return xr.DataTree.from_dict(
            {"posterior": xr.Dataset({"mu": (("chain", "draw"), rng.normal(mean, 1, (4, 1000)))})}
        )

    exact = bb.sample(bb.conjugate.NormalMean([0.0, 0.0], sigma=2**0.5, prior_sd=1e6), bags=16)
    table = bb.compare_posteriors(
        {"a": arviz(0), "b": arviz(0), "shifted": arviz(1), "exact": exact}, "mu"
    ).loc["mu"]
    same, shifted = table.loc["a", "b"], table.loc["shifted", "exact"]
    assert 0.4 < same.tv / same.noise_floor < 2 and same.overlap > 0.9
    assert (shifted.tv, shifted.overlap) == pytest.approx((0.383, 2.196 / 4.196), abs=0.03)
    with pytest.raises(ValueError, match="Did you mean 'mu'"):
        bb.compare_posteriors({"a": arviz(0), "b": exact}, "muu")
