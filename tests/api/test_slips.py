"""A natural slip does what was meant, or says what would work."""

import numpy as np
import pandas as pd
import pytest

import bayesbag as bb

MODEL = bb.conjugate.Normal(np.sin(np.arange(30)))


def test_slips():
    with pytest.raises(ValueError, match="Did you mean 'random_seed'"):
        bb.sample(MODEL, seed=1)
    fit = bb.sample(MODEL, bags=32, random_seed=1)
    with pytest.raises(TypeError, match=r"fit.density\(name\)"):
        bb.total_variation(fit, fit)
    weights = pd.Series({"summary": 0.25, "detail": 0.75})
    assert bb.total_variation(weights, weights[::-1].set_axis(weights.index)) == 0.5
    assert fit.stability(["mu", "sigma"]).equals(fit.stability())
    with pytest.raises(ValueError, match="eps must be a distance"):
        fit.stability("mu").tail(np.nan)


def test_a_bambi_column_may_be_named_like_its_hidden_variables():
    bambi, rng = pytest.importorskip("bambi"), np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["y", "utc_offset"])
    fit = bb.sample(bambi.Model("y ~ utc_offset", table), bags=20, random_seed=1)
    assert "utc_offset" in fit.summary().index


def test_the_density_of_very_many_bags_is_that_of_them_all():
    fit = bb.sample(MODEL, bags=100_000, random_seed=1)
    density, mixture = fit.density("mu"), fit.mixture("mu")
    for x in density.quantile([0.01, 0.3, 0.9]):
        assert density.cdf(x) == pytest.approx(mixture.bag_cdf(x).mean(), abs=5e-4)
