"""Hard models of other families and sizes than those of ``hard_shapes``."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit


def pumps():
    """600 centred Gamma rates, each seen through one count."""
    rng = np.random.default_rng(1)
    hours = rng.lognormal(1, 0.8, 600)
    failures = rng.poisson(hours * rng.gamma(2, 0.4, 600))
    with pm.Model() as model:
        rate = pm.Gamma(
            "rate", pm.Exponential("shape", 0.5), pm.Gamma("inverse", 1, 0.2), shape=600
        )
        pm.Poisson("failures", pm.Data("hours", hours) * rate, observed=failures)
    return model, {}


def districts():
    """Centred Dirichlet shares of four parties in 80 districts."""
    rng = np.random.default_rng(1)
    votes = rng.multinomial(rng.integers(15, 60, 80), rng.dirichlet([8, 6, 3, 2], 80))
    with pm.Model() as model:
        base = pm.Dirichlet("country", np.ones(4)) * pm.LogNormal("agreement", 2.5, 1)
        share = pm.Dirichlet("share", base, shape=(80, 4))
        pm.Multinomial("votes", votes.sum(1), share, observed=votes)
    return model, {}


def two_changes():
    """Two discrete change points in 120 counts."""
    year = np.arange(120)
    counts = np.random.default_rng(1).poisson(np.select([year < 35, year < 85], [2, 6], 3))
    with pm.Model() as model:
        first, second = pm.DiscreteUniform("first", 1, 59), pm.DiscreteUniform("second", 60, 119)
        rate = pm.Exponential("rate", 0.25, shape=3)
        now = pt.switch(year < first, rate[0], pt.switch(year < second, rate[1], rate[2]))
        pm.Poisson("counts", now, observed=counts)
    return model, {}


def abundance():
    """An unbounded discrete number of animals at each of 60 sites, counted on four visits."""
    rng = np.random.default_rng(1)
    seen = rng.binomial(rng.poisson(5, (60, 1)), 0.6, (60, 4))
    with pm.Model() as model:
        density = pm.Gamma("density", 2, 0.3)
        animals = pm.Poisson("animals", density, shape=60, initval=seen.max(1) + 1)
        pm.Binomial("seen", animals[:, None], pm.Beta("chance", 2, 2), observed=seen)
    return model, {}


def horseshoe():
    """A linear regression on 30 columns under a regularised horseshoe prior."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 30))
    y = x[:, :3] @ [1, -0.6, 0.3] + rng.normal(size=200)
    with pm.Model() as model:
        width = pm.HalfStudentT("overall", 2, 0.05) * pm.HalfStudentT("own", 5, 1, shape=30)
        beta = pm.Normal("z", shape=30) * width / pt.sqrt(1 + width**2 / 4)
        pm.Normal("y", x @ beta, pm.HalfNormal("sigma", 2), observed=y)
    return model, {}


def clinics():
    """For ``compare``: a logistic regression with and without an effect for each of 30 clinics."""
    rng = np.random.default_rng(1)
    clinic, dose = np.arange(600) % 30, rng.normal(size=600)
    cured = rng.binomial(1, expit(rng.normal(0, 0.5, 30)[clinic] + 0.7 * dose))
    models = {}
    for name in ("pooled", "clinics"):
        with pm.Model() as models[name]:
            logit = pm.Normal("level", 0, 1.5) + pm.Normal("dose") * pm.Data("doses", dose)
            if name == "clinics":
                logit += pm.Normal("clinic", 0, pm.HalfNormal("tau"), shape=30)[clinic]
            pm.Bernoulli("cured", logit_p=logit, observed=cured)
    return models, {}


def claims():
    """A negative binomial regression on 40,000 rows."""
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(40_000), rng.normal(size=(40_000, 5))])
    y = rng.poisson(rng.gamma(2, 0.5 * np.exp(x @ np.linspace(0.4, -0.3, 6))))
    with pm.Model() as model:
        mean = pt.exp(x @ pm.Normal("beta", shape=6))
        pm.NegativeBinomial("claims", mean, pm.Exponential("alpha", 0.5), observed=y)
    return model, {}


def frailty():
    """Weibull lifetimes, with a centred Gamma frailty for each of 120 families."""
    rng = np.random.default_rng(2)
    family, treated = np.arange(960) // 8, rng.integers(2, size=960)
    hazard = rng.gamma(3, 1 / 3, 120)[family] * np.exp(-0.5 * treated - 1)
    with pm.Model() as model:
        alike, power = pm.Gamma("alike", 3, 0.7), pm.LogNormal("power", 0, 0.5)
        own = pm.Gamma("frailty", alike, alike, shape=120)[family]
        own *= pt.exp(pm.Normal("level", 0, 2) + pm.Normal("treatment") * treated)
        lifetimes = rng.weibull(1.4, 960) * hazard ** (-1 / 1.4)
        pm.Weibull("lifetime", power, own ** (-1 / power), observed=lifetimes)
    return model, {}


def ratings():
    """3,000 ratings on five levels, with crossed effects for 100 judges and 60 wines."""
    rng = np.random.default_rng(2)
    judge, wine = rng.integers(100, size=3000), rng.integers(60, size=3000)
    liking = rng.normal(0, 0.6, 100)[judge] + rng.normal(size=60)[wine] + rng.logistic(size=3000)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=[-2, -1, 1, 2])
        eta = pm.Normal("judge", 0, pm.HalfNormal("judge_sd"), shape=100)[judge]
        eta += pm.Normal("wine", 0, pm.HalfNormal("wine_sd"), shape=60)[wine]
        stars = np.digitize(liking, [-2.5, -1, 0.5, 2])
        pm.OrderedLogistic("stars", eta, cuts, observed=stars, compute_p=False)
    return model, {}
