"""A saved result holds no more than it needs, and labels and columns of any type."""

import datetime

import numpy as np
import pandas as pd
import pytest

import bayesbag as bb
from bayesbag import conjugate

Y = np.arange(30) % 7
X = np.column_stack([np.ones(30), np.sin(np.arange(30))])


class Own(conjugate.BetaBinomial):
    """A user's class, whose draws must be saved."""


@pytest.mark.parametrize(
    "model",
    [
        conjugate.BetaBinomial(Y, 7),
        conjugate.GammaPoisson(Y),
        conjugate.GammaExponential(Y + 1),
        conjugate.DirichletCategorical(Y),
        conjugate.NormalMean(Y),
        conjugate.Normal(Y),
        conjugate.LinearRegression(X, Y),
        conjugate.LinearRegression(X, Y, prior=conjugate.GPrior()),
        Own(Y, 7),
    ],
    ids=repr,
)
def test_a_closed_form_is_saved_as_its_parameters_and_draws_the_same(model, tmp_path):
    fit = bb.sample(model, bags=200, draws=12, random_seed=1)
    fit.save(tmp_path / "fit.nc")
    bb.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    loaded = bb.load(tmp_path / "again.nc")
    assert bool(loaded.run.fits.draws) == isinstance(model, Own)
    for standard in (False, True):
        assert loaded.posterior(standard).equals(fit.posterior(standard))


def test_so_are_the_models_of_a_comparison(tmp_path):
    fit = bb.compare({"a": conjugate.Normal(Y), "b": conjugate.NormalMean(Y)}, bags=20)
    fit.save(tmp_path / "fit.nc")
    loaded = bb.load(tmp_path / "fit.nc").posterior("a")
    assert not loaded.run.fits.draws and loaded.posterior().equals(fit.posterior("a").posterior())


def test_half_precision_columns(tmp_path):
    table = pd.DataFrame({"x": X[:, 1], "y": Y}).astype("float16")
    fit = bb.select("y ~ x", table, bags=20)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bb.load(tmp_path / "fit.nc").inclusion(), fit.inclusion())
    fit = bb.sample(conjugate.Normal(table.y), bags=20)
    fit.save(tmp_path / "fit.nc")
    assert bb.load(tmp_path / "fit.nc").summary().equals(fit.summary())


@pytest.mark.parametrize("start", [datetime.date(2020, 1, 1), pd.Timestamp("2020-01-01 08:00")])
@pytest.mark.parametrize("levels", [False, True])
def test_tuples_that_hold_a_date(start, levels, tmp_path):
    pairs = [("a", start + datetime.timedelta(int(day))) for day in range(10)]
    labels = pd.Index(pairs, tupleize_cols=levels)
    bb.sample(conjugate.Normal(pd.Series(Y[:10], labels)), bags=20).save(tmp_path / "fit.nc")
    assert list(bb.load(tmp_path / "fit.nc").run.bags.units.labels) == pairs
