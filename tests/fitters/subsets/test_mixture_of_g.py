"""The Zellner-Siow prior, against adaptive quadrature over g."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import softmax

import bayesbag as bb
from tests import oracles


def by_quadrature(x, y):
    """The log Bayes factor, and the coefficients' means and mean squares."""

    def given(log_g):
        evidence, mean, variance = oracles.g_prior_fit(x, y, np.exp(log_g))
        prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=len(y) / 2) + log_g
        return evidence + prior, np.concatenate([[1], mean, mean**2 + variance])

    top = max(given(log_g)[0] for log_g in range(30))
    total = integrate.quad_vec(
        lambda log_g: np.exp((own := given(log_g))[0] - top) * own[1], -4, 50, epsrel=1e-7
    )[0]
    return top + np.log(total[0]), (total[1:] / total[0]).reshape(2, -1)


@pytest.mark.parametrize(("rows", "noise"), [(9, 1), (30, 1e-3), (3000, 25)])
def test_weights_and_coefficients(rows, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, (rows, 2))
    y = x @ [1, noise / rows**0.5] + noise * rng.normal(size=rows) + 5
    counts = np.array([rng.poisson(1.5, rows), np.ones(rows, int)])
    data = pd.DataFrame(x, columns=["a", "b"]).assign(y=y)
    result = bb.select("y ~ a + b", data, prior=bb.conjugate.ZellnerSiow(), bags=counts)
    members, weights, moments = list(itertools.product([False, True], repeat=2)), [], []
    for own in counts:
        held, each, evidences = np.arange(rows).repeat(own), np.zeros((4, 2, 3)), []
        for member, slot in zip(members, each, strict=True):
            evidence, slot[:, [True, *member]] = by_quadrature(x[held][:, list(member)], y[held])
            evidences.append(evidence)
        weights.append(softmax(evidences))
        moments.append(np.tensordot(weights[-1], each, 1))
    summary = result.summary().loc[["(no terms)", "b", "a", "a + b"]]
    np.testing.assert_allclose(summary.weight, np.mean(weights, 0), atol=1e-5)
    fixed_g = bb.select("y ~ a + b", data, bags=2).summary().standard_log_evidence["(no terms)"]
    np.testing.assert_allclose(summary.standard_log_evidence - fixed_g, evidences, atol=1e-4)
    mean, square = np.mean(moments, 0)
    np.testing.assert_allclose(result.coefficients()["mean"], mean, rtol=1e-4)
    np.testing.assert_allclose(result.coefficients()["sd"], np.sqrt(square - mean**2), rtol=1e-4)


def test_a_perfect_fit_is_finite_and_a_single_regression_refuses_the_prior():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    prior, data["y"] = bb.conjugate.ZellnerSiow(), 2 * data.a
    result = bb.select("y ~ .", data, prior=prior, bags=20, random_seed=1)
    assert result.inclusion().bagged.round(3).tolist() == [1, 0]
    with pytest.raises(TypeError, match=r"in bb\.select"):
        bb.conjugate.LinearRegression(data.a, data.y, prior=prior)
