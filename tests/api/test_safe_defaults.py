"""Defaults that once gave wrong answers on small or wild data."""

import numpy as np
import pandas as pd
import pytest

import bayesbag as bb
from bayesbag.storage.migrations import migrated_document
from bayesbag.storage.netcdf import Record
from tests.oracles import words


def noisy(rng, rows):
    data = pd.DataFrame(rng.normal(size=(rows, 11)), columns=[*"abcdefghijy"])
    return data.assign(y=data.y + data.a + data.b / 2)


def test_a_selection_on_few_rows_takes_half():
    passing = []
    for rng in np.random.default_rng(0).spawn(40):
        selection = bb.select("y ~ .", noisy(rng, 25), bags=100, random_seed=rng, cores=1)
        passing.append(selection.inclusion()["bagged"].iloc[2:] > 0.5)
    assert selection.scheme == bb.Subbag() and "11 columns" in words(selection)
    assert np.mean(passing) < 0.16
    assert bb.select("y ~ .", noisy(rng, 47), bags=4).scheme == bb.Bootstrap(39)
    assert bb.select("y ~ .", noisy(rng, 25), max_size=3, bags=4).scheme == bb.Bootstrap(21)
    regressions = {
        formula: bb.conjugate.LinearRegression.from_formula(
            formula, noisy(np.random.default_rng(0), 25)
        )
        for formula in ("y ~ .", "y ~ a")
    }
    assert bb.compare(regressions, bags=4).scheme == bb.Subbag()


@pytest.mark.parametrize("scheme", [bb.Bootstrap, bb.Subbag])
def test_a_float_that_was_meant_as_a_count_is_refused(scheme):
    with pytest.raises(ValueError, match=rf"is a share.*{scheme.__name__}\(53\)"):
        scheme(200**0.75)


def test_a_file_that_has_such_a_float_keeps_its_size():
    saved = Record("Guarantee", {"scheme": Record("Bootstrap", {"size": 5.5}), "strata": (4, 6)})
    assert migrated_document(saved, 1).fields["scheme"].fields == {"size": 55}


RNG = np.random.default_rng(0)
Y, X = RNG.normal(size=50), np.column_stack([np.ones(50), RNG.normal(size=50)])


def wild(values, value):
    values = values.copy()
    values[(0, -1)[: values.ndim]] = value
    return values


@pytest.mark.parametrize("outlier", [1e3, 1e6])
@pytest.mark.parametrize(
    "make",
    [
        lambda put: bb.conjugate.Normal(put(Y)),
        lambda put: bb.conjugate.Normal(put(np.where(Y > 0.5, Y, 0))),
        lambda put: bb.conjugate.NormalMean(put(Y), sigma=1),
        lambda put: bb.conjugate.GammaExponential(put(np.abs(Y))),
        lambda put: bb.conjugate.GammaPoisson(np.arange(50) % 3, put(np.ones(50))),
        lambda put: bb.conjugate.LinearRegression(X, put(Y + X[:, 1])),
        lambda put: bb.conjugate.LinearRegression(put(X), Y + X[:, 1]),
    ],
)
def test_a_default_prior_is_weak_in_a_bag_without_the_outlier(make, outlier):
    counts = np.arange(50) > 0
    clean, spoilt = make(lambda values: values), make(lambda values: wild(values, outlier))
    for (mean, variance), found in zip(
        clean.moments(counts).values(), spoilt.moments(counts).values(), strict=True
    ):
        assert (np.abs(found[0] - mean) < 0.05 * variance**0.5).all()
        np.testing.assert_allclose(found[1], variance, rtol=0.05)
