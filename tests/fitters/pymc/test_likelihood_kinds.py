"""A probability and a density are never compared."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbag as bb
from bayesbag.fitters.pymc.likelihood_kinds import density_values
from bayesbag.fitters.pymc.model.graph import ModelGraph

RNG = np.random.default_rng(0)
FLIPS, COUNTS, WAITS = RNG.integers(2, size=30), RNG.poisson(1, 30), RNG.exponential(size=30)
SPENT, CAPPED = np.where(FLIPS, WAITS, 0), WAITS.clip(max=1.2)


def model_of(likelihood):
    with pm.Model() as model:
        likelihood(pm.LogNormal("a", 0, 0.1))
    return model


def custom(logp, y):
    return lambda a: pm.CustomDist("y", a, logp=logp, observed=y)


def kinds(likelihood):
    graph = ModelGraph(model_of(likelihood), evidence=True)
    return density_values(graph, graph.values_at(graph.start, np.ones(0)))


CASES = {
    "bernoulli": (lambda a: pm.Bernoulli("y", a / 2, observed=FLIPS), 0),
    "one value": (lambda a: pm.DiracDelta("y", 2, observed=np.full(30, 2)), 0),
    "normal of flips": (lambda a: pm.Normal("y", a, observed=FLIPS), 1),
    "wide normal of counts": (lambda a: pm.Normal("y", a, 5, observed=COUNTS), 1),
    "large counts": (lambda a: pm.ZeroInflatedPoisson("y", 0.5, 900 * a, observed=900 * FLIPS), 0),
    "hurdle": (lambda a: pm.HurdleGamma("y", 0.5, 1, a, observed=SPENT), SPENT > 0),
    "hurdle without zeros": (lambda a: pm.HurdleGamma("y", 0.5, 1, a, observed=WAITS), 1),
    "censored": (
        lambda a: pm.Censored("y", pm.Exponential.dist(a), None, 1.2, observed=CAPPED),
        CAPPED < 1.2,
    ),
    "at the edge": (lambda a: pm.Exponential("y", a, observed=SPENT), 1),
    "far from zero": (lambda a: pm.Normal("y", 1e9 + a, observed=1e9 + WAITS), 1),
    "two a row": (
        lambda a: pm.MvNormal("y", a * np.ones(2), np.eye(2), observed=WAITS.reshape(15, 2)),
        2,
    ),
    "custom flips": (custom(lambda y, a: y * pt.log(a / 3) + (1 - y) * pt.log1p(-a / 3), FLIPS), 0),
    "custom counts": (
        custom(lambda y, a: y * pt.log(a / 2) - a / 2 - pt.gammaln(y + 1), COUNTS),
        0,
    ),
    "custom waits": (custom(lambda y, a: pt.log(a) - a * y, WAITS), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_which_values_have_a_density(name):
    likelihood, expected = CASES[name]
    assert (kinds(likelihood) == expected).all()


@pytest.mark.parametrize(
    "likelihood",
    [
        custom(lambda y, a: -((y - a) ** 2) / 2, WAITS),
        lambda a: pm.CustomDist(
            "y", a, logp=lambda y, a: y * pt.log(a) - a, dtype="int64", observed=COUNTS
        ),
    ],
)
def test_a_likelihood_without_its_constants_is_refused(likelihood):
    with pytest.raises(ValueError, match="neither sums nor integrates to 1"):
        kinds(likelihood)


@pytest.mark.parametrize(
    ("probability", "density"),
    [
        (lambda: model_of(CASES["bernoulli"][0]), lambda: model_of(CASES["normal of flips"][0])),
        (lambda: model_of(CASES["hurdle"][0]), lambda: bb.conjugate.Normal(SPENT)),
        (lambda: bb.conjugate.GammaPoisson(COUNTS), lambda: bb.conjugate.Normal(COUNTS)),
    ],
)
def test_compare_refuses_them(probability, density):
    with pytest.raises(ValueError, match=r"'p' gives row \d+ a probability, and 'd' .* a density"):
        bb.compare({"d": density(), "p": probability()}, bags=4)
