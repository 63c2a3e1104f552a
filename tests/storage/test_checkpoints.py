"""A checkpoint belongs to one function, one model, one data set and one run at a time."""

import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbag as bb

X = np.arange(20.0)
SETTINGS = {"cut": 0}


@pytest.fixture
def options(tmp_path):
    return {"bags": 64, "random_seed": 1, "cores": 1, "checkpoint": tmp_path / "c"}


def above(rows, cut):
    """The same for all the data, for either cut, and in all but a few bags."""
    return float(rows.mean() > cut)


def closure(cut):
    return lambda rows: above(rows, cut)


def by_default(cut):
    return lambda rows, cut=cut: above(rows, cut)


class Above:
    def __init__(self, cut):
        self.cut = cut

    def __call__(self, rows):
        return above(rows, self.cut)


def through_a_global(cut):
    SETTINGS["cut"] = cut
    return lambda rows: above(rows, SETTINGS["cut"])


@pytest.mark.parametrize(
    "make", [closure, by_default, Above, through_a_global, lambda cut: partial(above, cut=cut)]
)
def test_a_function_with_another_value_is_refused(make, options):
    first = bb.bag(make(0), X, **options)
    differ = np.flatnonzero(first.counts.values @ X / 10 <= 7.2)
    assert len(differ) and differ[0] >= 8
    before = options["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=r"another (model or )?function"):
        bb.bag(make(7.2), X, **options)
    assert options["checkpoint"].read_bytes() == before
    assert bb.bag(make(0), X, **options).value == 1


def test_a_function_that_reads_a_file_is_tried_again_on_resuming_and_on_extending(
    options, tmp_path
):
    def fn(rows):
        return above(rows, float((tmp_path / "cut").read_text()))

    (tmp_path / "cut").write_text("0")
    bb.bag(fn, X, **options).save(tmp_path / "saved.nc")
    (tmp_path / "cut").write_text("9.4")
    with pytest.raises(ValueError, match="other outputs"):
        bb.bag(fn, X, **options)
    with pytest.raises(ValueError, match="not the model"):
        bb.load(tmp_path / "saved.nc", model=(fn, X))


def test_a_counter_is_no_part_of_a_function_and_finished_bags_are_not_fitted_again(options):
    calls = []

    def fn(rows):
        calls.append(1)
        return rows.mean()

    first, made = bb.bag(fn, X, **options), len(calls)
    assert bb.bag(fn, X, **options).value == first.value and len(calls) < made + 16


def test_other_names_for_the_same_columns_are_refused(options):
    table = pd.DataFrame({"a": X, "b": X[::-1]})
    bb.bag(lambda rows: rows.a.mean(), table, **options)
    with pytest.raises(ValueError, match=r"the data .* differs"):
        bb.bag(lambda rows: rows.a.mean(), table.set_axis(["b", "a"], axis=1), **options)


def test_a_model_that_differs_only_far_from_its_start_is_refused(options):
    def model(limit):
        with pm.Model() as built:
            mu = pm.Normal("mu", 0, 10)
            pm.Potential("cap", -(pm.math.maximum(mu - limit, 0) ** 2))
            pm.Normal("y", mu, 5, observed=X)
        return built

    first = bb.sample(model(8), **options)
    with pytest.raises(ValueError, match=r"the density .* differs"):
        bb.sample(model(9), **options)
    assert bb.sample(model(8), **options).summary().equals(first.summary())


def test_an_unseeded_function_is_refused_for_that(options):
    with pytest.raises(ValueError, match=r"different outputs for the same data.*rng"):
        bb.bag(lambda rows: np.random.default_rng().normal(), X, **options)


class Meddling:
    """A function during whose run, at its 30th call, something else happens."""

    def __init__(self, event):
        self.event, self.calls = [event], 0

    def __call__(self, rows):
        self.calls += 1
        if self.calls == 30:
            self.event.pop()()
        return rows.mean()


def test_a_second_run_is_told_of_the_first(options):
    def second():
        with pytest.raises(ValueError, match="Another run is using"):
            bb.bag(np.mean, X, **options)

    bb.bag(fn := Meddling(second), X, **options)
    assert not fn.event and [path.name for path in options["checkpoint"].parent.iterdir()] == ["c"]


def test_a_run_whose_checkpoint_was_deleted_never_writes_to_its_successor(options):
    other = options | {"random_seed": 2}

    def start_again():
        for path in options["checkpoint"].parent.iterdir():
            path.unlink()
        bb.bag(np.mean, X, **other)

    with pytest.warns(UserWarning, match="deleted or replaced"):
        first = bb.bag(Meddling(start_again), X, **options)
    for result in (first, bb.bag(np.mean, X, **other)):
        np.testing.assert_allclose(result.outputs, result.counts.values @ X / 10)


@pytest.mark.parametrize("block", ["16:32", "standard"])
def test_a_damaged_block_is_named_and_fitted_again(options, block):
    first = bb.bag(np.mean, X, **options)
    with closing(sqlite3.connect(options["checkpoint"])) as database, database:
        database.execute("UPDATE blocks SET fits = substr(fits, 1, 200) WHERE name = ?", [block])
    with pytest.raises(ValueError, match=rf"damaged block \({block}\)"):
        bb.bag(np.mean, X, **options)
    np.testing.assert_array_equal(bb.bag(np.mean, X, **options).outputs, first.outputs)
