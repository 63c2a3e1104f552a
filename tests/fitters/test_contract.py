"""What every fitter promises."""

import pickle
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbag as bb
from bayesbag.fitters.adapters import SelectionSettings, Settings, fitter_of, selection_fitter
from bayesbag.fitters.comparison_fitter import ComparisonFitter
from bayesbag.fitters.fits import Fits, joined
from bayesbag.fitters.function_fitter import FunctionFitter
from bayesbag.fitters.protocol import Fitter, PosteriorFitter
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.influence.tilting import TiltingFitter
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import units_of
from tests.saved.examples import column_means, weighted_mean

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 3)), columns=list("aby"))
COUNTS = np.tile([0, 1, 4, 1, 0, 2], 4)
DATA["y"] += COUNTS / 2
PRIOR, DRAWS = bb.conjugate.NormalInverseGamma(), 4000


def regression(data, columns="ab"):
    model = bb.conjugate.LinearRegression(data[list(columns)], data.y, prior=PRIOR)
    return fitter_of(model, Settings(evidence=True))


def normal_mean(data):
    model = bb.conjugate.NormalMean(data.y, sigma=1, prior_mean=0, prior_sd=2)
    return fitter_of(model, Settings(evidence=True))


def categorical(data):
    """Its levels follow the fourth decimal, so that the least nudge changes one."""
    levels = pd.Categorical((data.y * 1e4).round().astype(int) % 5, range(5))
    return fitter_of(bb.conjugate.DirichletCategorical(pd.Series(levels)), Settings(evidence=True))


def subsets(data, formula="y ~ .", prior=PRIOR, method="auto"):
    settings = SelectionSettings(formula, [], prior, "uniform", None, [], method=method)
    return selection_fitter(data, "raise", settings)[0]


def screened(data):
    return subsets(data, "I(a > 0) ~ b + y", bb.conjugate.GPrior())


def sampled(method, likelihood=pm.Normal):
    def fitter(data):
        with pm.Model() as model:
            likelihood("y", pm.Normal("mu", 0, 2), 1, observed=data.y.to_numpy())
        return fitter_of(
            model, Settings(method=method, draws=DRAWS // (4 if method == "pymc" else 1))
        )

    return fitter


def two_modes(data):
    return sampled("auto", pm.Cauchy)(
        data.assign(y=data.y / 9 + np.where(data.index % 6 < 3, 2, -2))
    )


def moments(fits):
    return [fits.draws["mu"].mean(), fits.draws["mu"].std()]


# Each fitter of a table, and the figures of one bag that the same rows must give again.
CASES = {
    "function": (lambda data: FunctionFitter(column_means, data, None, False), lambda f: f.outputs),
    "vectorized": (
        lambda data: FunctionFitter(weighted_mean, data.y.to_numpy(), None, True),
        lambda fits: fits.outputs,
    ),
    "conjugate": (normal_mean, lambda fits: np.append(fits.marginals["mu"], fits.evidence.log)),
    "categorical": (categorical, lambda fits: np.append(fits.marginals["p"], fits.evidence.log)),
    "regression": (regression, lambda fits: np.append(fits.marginals["beta"], fits.evidence.log)),
    "comparison": (
        lambda data: ComparisonFitter({c: regression(data, c) for c in "ab"}, np.zeros(2)),
        lambda fits: fits.evidence.log,
    ),
    "subsets": (subsets, lambda fits: np.append(fits.weight_totals, fits.coefficients.variance)),
    "screened": (screened, lambda fits: np.append(fits.weight_totals, fits.coefficients.mean)),
    # The model is all but certain, so the chains have no noise to speak of.
    "search": (
        lambda data: subsets(data, "I(y + 99 * (a + b)) ~ a + b", method="search"),
        lambda fits: fits.coefficients.variance,
    ),
    "weights": (lambda data: subsets(data).for_influence(), lambda fits: fits.point),
    "laplace": (sampled("laplace"), moments),
    "nuts": (sampled("nuts"), moments),
    "pymc": (sampled("pymc"), moments),
    "modes": (two_modes, moments),
}


def bags_for(fitter):
    return Bags(units_of(fitter.rows), bb.Bootstrap(), 1, 3)


def started(fitter):
    return fitter.started(fitter.fit_standard(bags_for(fitter), 1))


def arrays(value):
    if isinstance(value, Fits):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [array for part in parts for array in arrays(part)]
    return [] if value is None else [value]


def assert_same(found, expected):
    assert arrays(expected)
    for ours, theirs in zip(arrays(found), arrays(expected), strict=True):
        if ours.dtype.kind == "f":
            # A matrix product may add up in another order for another number of bags.
            np.testing.assert_allclose(ours, theirs, rtol=np.finfo(ours.dtype).eps ** 0.6)
        else:
            np.testing.assert_array_equal(ours, theirs)


def subclasses(cls):
    return {each for sub in cls.__subclasses__() for each in {sub} | subclasses(sub)}


def test_every_fitter_has_a_case():
    covered = {type(make(DATA)) for make, _ in CASES.values()}
    # The last only wraps another, and test_row_means.py holds it to brute force.
    assert subclasses(Fitter) - {PosteriorFitter, SubsetsFitter, TiltingFitter} == covered


@pytest.mark.parametrize("name", CASES)
def test_contract(name):
    make, figures = CASES[name]
    fresh = make(DATA)
    state, fitter = dict(vars(fresh)), started(fresh)
    assert vars(fresh).keys() == state.keys()
    assert all(vars(fresh)[key] is value for key, value in state.items()), "starting changed it"

    batch = bags_for(fitter).batch(np.arange(3))
    together = fitter.fit(batch)
    if hasattr(together, "method"):
        assert set(together.method) == {name}
    assert_same(joined([fitter.fit(batch[:1]), fitter.fit(batch[1:])]), together)
    assert_same(pickle.loads(pickle.dumps(fitter)).fit(batch), together)

    counted = replace(Batch.whole(len(DATA), 1), counts=1.0 * COUNTS[None], bag_ids=np.array([0]))
    repeated = started(make(DATA.loc[DATA.index.repeat(COUNTS)]))
    expected = figures(repeated.fit(replace(counted, counts=np.ones((1, COUNTS.sum())))))
    tolerance = {"atol": 0.15 * expected[1]} if figures is moments else {"rtol": 1e-6}
    np.testing.assert_allclose(figures(fitter.fit(counted)), expected, **tolerance)
    ignored = figures(fitter.fit(replace(counted, counts=np.ones((1, len(DATA))))))
    assert not np.allclose(ignored, expected, **tolerance)

    assert make(DATA.copy()).fingerprint() == fresh.fingerprint() == fitter.fingerprint()
    nudged, swapped = DATA.copy(), DATA.iloc[[1, 0, *range(2, 24)]].reset_index(drop=True)
    nudged.loc[5, "y"] += 1e-4
    others = [make(data).fingerprint() for data in (nudged, swapped, DATA[:-1])]
    assert len({fresh.fingerprint(), *others}) == 4
