"""PyMC models on real data, for the examples, the benchmarks and the accuracy checks.

Each takes its table, so a reference fit of one bag is
``pm.sample(model=wells(table.loc[table.index.repeat(counts)]))``.
Scaling constants are fixed numbers, so that they do not move with the bag.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

DATA = Path(__file__).parent / "data"


def table(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / f"{name}.csv")


def wells(data: pd.DataFrame) -> pm.Model:
    """Logistic regression: many rows, a nearly Gaussian posterior."""
    x = pd.DataFrame(
        {
            "arsenic": data.arsenic,
            "distance": data.distance / 100,
            "education": data.education / 4,
            "association": data.association == "yes",
        }
    ).astype(float)
    with pm.Model(coords={"term": x.columns}) as model:
        intercept = pm.Normal("intercept", 0, 2.5)
        beta = pm.Normal("beta", 0, 2.5, dims="term")
        eta = intercept + pm.Data("x", x.to_numpy()) @ beta
        pm.Bernoulli("switch", logit_p=eta, observed=(data.switch == "yes").to_numpy())
    return model


def articles(data: pd.DataFrame, negative_binomial: bool = False) -> pm.Model:
    """Poisson regression of overdispersed counts: the standard posterior is too narrow."""
    x = data[["kid5", "phd", "ment"]].assign(fem=data.fem == "Women", mar=data.mar == "Married")
    with pm.Model(coords={"term": x.columns}) as model:
        intercept = pm.Normal("intercept", 0, 2.5)
        beta = pm.Normal("beta", 0, 1, dims="term")
        mu = pm.math.exp(intercept + x.to_numpy(float) @ beta)
        if negative_binomial:
            pm.NegativeBinomial("art", mu=mu, alpha=pm.Exponential("alpha", 0.2), observed=data.art)
        else:
            pm.Poisson("art", mu, observed=data.art)
    return model


def radon(data: pd.DataFrame) -> pm.Model:
    """Varying intercepts for 85 counties: 90 parameters, far from Gaussian in tau."""
    with pm.Model(coords={"county": range(1, 86)}) as model:
        intercept = pm.Normal("intercept", 0, 5)
        b_basement = pm.Normal("b_basement", 0, 5)
        b_uranium = pm.Normal("b_uranium", 0, 5)
        tau = pm.HalfNormal("tau", 1)
        z = pm.Normal("z", dims="county")
        effect = pm.Deterministic("effect", tau * z, dims="county")
        mu = (
            intercept
            + effect[data.county.to_numpy() - 1]
            + b_basement * data.basement.to_numpy()
            + b_uranium * data.uranium.to_numpy()
        )
        pm.Normal("log_radon", mu, pm.HalfNormal("sigma", 2), observed=data["log.radon"])
    return model


def stackloss(data: pd.DataFrame) -> pm.Model:
    """Robust regression on 21 rows: skewed, and bags differ a lot."""
    x = data[["Air.Flow", "Water.Temp"]].to_numpy() - [60, 21]
    with pm.Model() as model:
        mu = pm.Normal("intercept", 15, 20) + x @ pm.Normal("beta", 0, 5, shape=2)
        pm.StudentT(
            "loss", nu=4, mu=mu, sigma=pm.HalfNormal("sigma", 5), observed=data["stack.loss"]
        )
    return model


def faithful(data: pd.DataFrame) -> pm.Model:
    """A mixture of two normals, with ordered means."""
    with pm.Model() as model:
        mu = pm.Normal(
            "mu", 70, 20, shape=2, transform=pm.distributions.transforms.ordered, initval=[55, 80]
        )
        sigma = pm.HalfNormal("sigma", 10, shape=2)
        weight = pm.Dirichlet("weight", np.ones(2))
        pm.NormalMixture("waiting", w=weight, mu=mu, sigma=sigma, observed=data.waiting)
    return model


def two_modes(data: pd.DataFrame) -> pm.Model:
    """One Cauchy location for two clusters: two modes, and each bag favours one of them."""
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("location", 0, 5), 1, observed=data.y)
    return model


def two_clusters(left: int, right: int) -> pd.DataFrame:
    """With unequal sizes, the standard posterior all but loses a mode that many bags favour."""
    return pd.DataFrame({"y": np.r_[np.linspace(-2.4, -1.6, left), np.linspace(1.6, 2.4, right)]})


WORKLOADS = {
    **{
        build.__name__: (build, table(build.__name__))
        for build in (wells, articles, radon, stackloss, faithful)
    },
    "two_modes": (two_modes, two_clusters(10, 10)),
    "hidden_mode": (two_modes, two_clusters(35, 29)),
}
