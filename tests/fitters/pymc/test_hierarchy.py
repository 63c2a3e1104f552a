"""Whether repeated rows would inflate a scale does not depend on how a model is spelt."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.compiled.log_density import LogDensity
from bayesbag.fitters.pymc.hierarchy import latent_structure
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.model.symbolic import interpreted

RNG = np.random.default_rng(0)
G, X = np.repeat(np.arange(8), 40), RNG.normal(size=(320, 3))
Y = RNG.normal(0, 0.3, 8)[G] + RNG.normal(size=320)


class Uncompiled(LogDensity):
    """The same density by NumPy, so that dozens of models take seconds."""

    def __init__(self, graph):
        super().__init__(graph)
        self._terms = interpreted(graph.inputs, [graph.prior, graph.pointwise])

    def terms(self, position):
        return self._terms(position, self.noncentred, *(a.values for a in self.graph.row_arrays))

    def values(self, positions, counts):
        terms = map(self.terms, positions[0])
        return np.array([[prior + (rows.sum() if counts.any() else 0) for prior, rows in terms]])

    def pointwise(self, positions):
        return np.array([self.terms(position)[1] for position in positions])


SPREAD = "The model is hierarchical: 'tau' sets the spread of 'z'."


def structure(mean, likelihood=lambda mean: pm.Normal("y", mean, pm.HalfNormal("s"), observed=Y)):
    with pm.Model(coords={"g": range(8), "row": range(320)}) as model:
        likelihood(pm.Normal("intercept") + mean())
    return latent_structure(Uncompiled(ModelGraph(model)))


def tau():
    return pm.HalfNormal("tau")


def z(size=8):
    return pm.Normal("z", shape=size)


def centred_on_zero(values):
    return values - values.mean()


def split_variance():
    total, share = pm.HalfNormal("tau"), pm.Beta("share", 2, 2)
    return pm.Normal("z", 0, total * share**0.5, shape=8)[G], total * (1 - share) ** 0.5


SCALED = {
    "index": lambda: tau() * z()[G],
    "sum to zero": lambda: tau() * centred_on_zero(z())[G],
    "reference level": lambda: tau() * pt.concatenate([[0], z(7)])[G],
    "repeat": lambda: tau() * pt.repeat(z(), 40),
    "matrix": lambda: np.eye(8)[G] @ (z() * tau()),
    "precision": lambda: z()[G] / pm.Gamma("tau", 2, 1) ** 0.5,
    "log scale": lambda: pt.exp(pm.Normal("tau") + pt.log(z() ** 2) / 2)[G],
    "walk": lambda: tau() * z().cumsum()[G],
    "shifted": lambda: tau() * (pm.Normal("z", 5, shape=8) - 5)[G],
    "positive": lambda: tau() * pm.HalfNormal("z", shape=8)[G],
    "slopes": lambda: X @ (tau() * z(3)),
    "large units": lambda: 1e-6 * pm.HalfNormal("tau", 1e6) * z()[G],
    "dims": lambda: (
        (pmd.HalfNormal("tau") * pmd.Normal("z", dims="g"))
        .isel(g=pmd.as_xtensor(G, dims=("row",)))
        .values
    ),
    "centred": lambda: pm.Normal("z", pm.Normal("mu"), tau(), shape=8)[G],
    "centred t": lambda: pm.StudentT("z", nu=4, sigma=tau(), shape=8)[G],
    "centred lasso": lambda: X @ pm.Laplace("z", 0, tau(), shape=3),
    "centred positive": lambda: pm.HalfNormal("z", tau(), shape=8)[G],
    "centred gamma": lambda: pm.Gamma("z", tau(), 1, shape=8)[G],
    "centred uniform": lambda: pm.Uniform("z", -(t := tau()), t, shape=8)[G],
    "centred zero sum": lambda: pm.ZeroSumNormal("z", tau(), shape=8)[G],
    "centred jointly": lambda: pm.MvNormal("z", np.zeros(8), tau() * (np.eye(8) + 0.5))[G],
    "centred custom": lambda: pm.CustomDist(
        "z", tau(), logp=lambda v, s: -((v / s) ** 2) / 2 - pt.log(s), shape=8
    )[G],
}
UNSCALED = {
    "regression": lambda: X @ z(3),
    "fixed effects": lambda: z()[G],
    "crossed": lambda: z()[G] + pm.Normal("w", shape=5)[np.arange(320) % 5],
    "absent levels": lambda: z(12)[G],
    "heavy tails": lambda: pm.StudentT("z", nu=3, shape=8)[G],
    "shared centre": lambda: pm.Normal("z", pm.Normal("mu"), 1, shape=8)[G],
    "shared centre, t": lambda: pm.StudentT("z", nu=4, mu=pm.Normal("mu"), shape=8)[G],
    "positive intercept": lambda: tau() + z()[G],
    "positive effects": lambda: pm.HalfNormal("z", shape=8)[G],
    "product of two": lambda: tau() * pm.Normal("b") * X[:, 0],
    "decay": lambda: (X[:, :2] @ z(2)) * pt.exp(-tau() * X[:, 2] ** 2),
    "copies": lambda: X[:, [0, 0, 1]] @ z(3),
    "wild units": lambda: X * [1e-6, 1, 1e6] @ pm.Normal("z", 0, [1e8, 1, 1], shape=3),
    "new group": lambda: X @ z(3) + 0 * pm.Normal("new", 0, tau()),
}


@pytest.mark.parametrize("name", SCALED)
def test_a_scale_is_found(name):
    assert structure(SCALED[name]) == SPREAD


@pytest.mark.parametrize("name", UNSCALED)
def test_no_scale_is_invented(name):
    assert structure(UNSCALED[name]) is None


@pytest.mark.parametrize("centred", [False, True])
def test_separate_scalars(centred):
    def mean():
        scale = tau()
        each = [pm.Normal(f"z{k}", 0, scale if centred else 1) for k in range(8)]
        return (1 if centred else scale) * pt.stack(each)[G]

    assert structure(mean).startswith(SPREAD[:-2])


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mean: pm.Laplace("y", mean, pm.HalfNormal("s"), observed=Y),
        lambda mean: pm.Bernoulli("y", logit_p=mean, observed=Y > 0),
        lambda mean: pm.Poisson("y", pt.exp(mean), observed=np.round(np.exp(Y + 5))),
        lambda mean: pm.Normal("y", mean, 1, observed=Y + 1000),
    ],
)
def test_under_any_likelihood(likelihood):
    assert structure(SCALED["sum to zero"], likelihood) == SPREAD
    assert structure(UNSCALED["fixed effects"], likelihood) is None


def test_a_variance_shared_with_the_noise():
    with pm.Model() as model:
        pm.Normal("y", *split_variance(), observed=Y)
    assert "spread of 'z'" in latent_structure(Uncompiled(ModelGraph(model)))
    with pm.Model() as model:
        noise = pm.HalfNormal("noise")
        pm.Normal("y", X @ pm.Normal("z", 0, 10 * noise, shape=3), noise, observed=Y)
    assert latent_structure(Uncompiled(ModelGraph(model))) is None


@pytest.mark.parametrize("components", [2, 3, 5])
def test_a_mixture_has_no_scale_of_effects(components):
    with pm.Model() as model:
        weights, means = pm.Dirichlet("w", np.ones(components)), z(components)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("s", shape=components), observed=Y)
    assert latent_structure(Uncompiled(ModelGraph(model))) is None


def test_a_varying_slope_is_explained_by_its_scale_and_not_by_its_mean():
    subject, days = np.divmod(np.arange(180), 10)
    rng = np.random.default_rng(0)
    y = rng.normal(250, 25, 18)[subject] + rng.normal(10, 6, 18)[subject] * days
    data = pd.DataFrame({"Subject": subject, "Days": days, "y": y + rng.normal(0, 25, 180)})
    for formula, scale in [("(Days|Subject)", "Days|Subject"), ("(1|Subject)", "1|Subject")]:
        reason = fitter_of(bmb.Model(f"y ~ Days + {formula}", data), Settings()).hierarchy(180)
        assert f"'{scale}_sigma' sets the spread of '{scale}" in reason
