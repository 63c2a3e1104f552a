"""The quick ways for many columns and many levels give what the plain ways do."""

import numpy as np
import pytest
from scipy import sparse

import bayesbag as bb
from bayesbag import conjugate
from bayesbag.fitters.conjugate.family_fitters import CategoricalFitter, RegressionFitter
from bayesbag.resampling.batch import Batch


@pytest.mark.parametrize("prior", [None, conjugate.GPrior(), conjugate.NormalInverseGamma()])
def test_a_wide_regression_that_is_moved_is_one_that_is_fitted_again(prior):
    rng = np.random.default_rng(0)
    # The last column rests on row 0 alone, and the last change is to too many rows.
    x = np.column_stack([np.ones(90), rng.normal(3, size=(90, 28)), np.arange(90) == 0])
    model = conjugate.LinearRegression(x, x[:, 1] + rng.normal(size=90), prior=prior)
    fitter, counts = RegressionFitter(model, evidence=True), 1.0 + rng.poisson(0.5, (1, 90))
    changes = np.eye(20, 90, 30) + 2 * np.eye(20, 90, 60) * (np.arange(20) % 2)[:, None]
    changes -= np.eye(20, 90) * counts
    changes[-1, 40:] = 1
    fits = fitter.fit(Batch(counts, np.zeros(1, int), 0))
    moved, _ = fitter.for_marginals().reweight(fits)(np.zeros(20, int), sparse.csr_array(changes))
    assert not moved.sums.size
    for name, marginal in model.marginals(counts + changes).items():
        np.testing.assert_allclose(
            moved.marginals[name], np.stack(marginal.parameters, -1), 1e-6, 1e-10
        )
    np.testing.assert_allclose(moved.evidence.log, model.log_evidence(counts + changes), 1e-8)


@pytest.mark.parametrize("strata", [None, np.arange(200) % 3])
def test_the_support_of_many_levels(strata, monkeypatch):
    model = conjugate.DirichletCategorical(np.random.default_rng(0).geometric(0.1, 200))
    quick = bb.sample(model, bags=200, strata=strata, random_seed=1)._supports["p"]
    monkeypatch.setattr(CategoricalFitter, "sparse_influence", lambda *_: None)
    fit = bb.sample(model, bags=200, strata=strata, random_seed=1)
    fit.run.fitter.may_be_local = True
    for own, plain in zip(vars(quick).values(), vars(fit._supports["p"]).values(), strict=True):
        np.testing.assert_allclose(own, plain)
