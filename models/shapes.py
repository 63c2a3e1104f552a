"""More PyMC models, of shapes unlike those in workloads.py, on simulated data."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.interpolate import BSpline
from scipy.special import expit


def ordinal(data):
    """Ordered logistic regression with five levels."""
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=[-2, -1, 1, 2])
        eta = data[["a", "b"]].to_numpy() @ pm.Normal("beta", 0, 2, shape=2)
        pm.OrderedLogistic("y", eta, cuts, observed=data.y, compute_p=False)
    return model


def survival(data):
    """Weibull regression, censored on the right."""
    with pm.Model() as model:
        scale = pm.math.exp(pm.Normal("intercept", 0, 2) + pm.Normal("slope") * data.a.to_numpy())
        lifetime = pm.Weibull.dist(pm.HalfNormal("shape", 3), scale)
        pm.Censored("y", lifetime, lower=None, upper=2, observed=data.y)
    return model


def curve(data):
    """A logistic growth curve, whose parameters trade off along a bent ridge."""
    with pm.Model() as model:
        top, rate = pm.HalfNormal("top", 10), pm.HalfNormal("rate", 2)
        mean = top * pm.math.sigmoid(rate * (data.t.to_numpy() - pm.Normal("middle", 5, 3)))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data.y)
    return model


def spline(data):
    """A penalised spline with 15 coefficients."""
    basis = BSpline.design_matrix(data.t, np.linspace(-1.75, 8.75, 19), 3).toarray()
    with pm.Model() as model:
        steps = pm.Normal("steps", 0, pm.HalfNormal("roughness"), shape=15)
        mean = pm.Normal("level", 0, 5) + basis @ steps.cumsum()
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data.y)
    return model


def crossed(data):
    """Right and wrong answers, with crossed effects for 40 people and 20 items."""
    with pm.Model() as model:
        person = pm.HalfNormal("person_sd") * pm.Normal("person", shape=40)
        item = pm.HalfNormal("item_sd") * pm.Normal("item", shape=20)
        eta = (
            pm.Normal("intercept", 0, 2)
            + person[data.person.to_numpy()]
            + item[data.item.to_numpy()]
        )
        pm.Bernoulli("y", logit_p=eta, observed=data.y)
    return model


def change_point(data):
    """A rate that changes in an unknown year: a discrete latent."""
    with pm.Model() as model:
        early = data.year.to_numpy() < pm.DiscreteUniform("change", 0, 59)
        before, after = pm.Exponential("before", 0.3), pm.Exponential("after", 0.3)
        pm.Poisson("y", pm.math.switch(early, before, after), observed=data.y)
    return model


def _simulated():
    rng = np.random.default_rng(0)
    a, b, t = rng.normal(size=500), rng.normal(size=500), np.linspace(0.01, 6.99, 150)
    person, item = np.divmod(np.arange(800), 20)
    chance = expit(rng.normal(0, 1, 40)[person] + rng.normal(0, 0.7, 20)[item])
    return {
        ordinal: {
            "a": a,
            "b": b,
            "y": np.digitize(a - b / 2 + rng.logistic(size=500), [-2, -0.5, 1, 3]),
        },
        survival: {"a": a, "y": np.minimum(np.exp(0.3 + a / 2) * rng.weibull(1.5, 500), 2)},
        curve: {"t": t, "y": 5 * expit(t - 5) + rng.normal(0, 0.4, 150)},
        spline: {"t": t, "y": np.sin(t) + rng.normal(0, 0.3, 150)},
        crossed: {"person": person, "item": item, "y": (rng.random(800) < chance).astype(int)},
        change_point: {"year": range(60), "y": rng.poisson(np.repeat([4, 1], [25, 35]))},
    }


SHAPES = {build.__name__: (build, pd.DataFrame(columns)) for build, columns in _simulated().items()}
