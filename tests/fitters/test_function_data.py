"""A function gets its data as they were given, and nothing that it does spoils the outputs."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import bayesbag as bb

X = np.arange(12.0) ** 2
OPTIONS = {"bags": 40, "random_seed": 1, "cores": 1}


def means(result, values=X):
    counts = result.counts.values
    return counts @ values / counts.sum(1)


def test_a_mask_is_honoured_and_a_masked_output_names_its_bag():
    data = np.ma.masked_equal([10.0] * 19 + [-999], -999)
    assert bb.bag(np.mean, data, **OPTIONS).value == 10
    counts = np.array([[1] * 20, [0] * 19 + [1]])
    for fn, vectorized in [(np.mean, False), (lambda x, c: np.ma.masked_less(c[:, 0], 1), True)]:
        with pytest.raises(bb.BagError, match=r"Bag 1 .* masked"):
            bb.bag(fn, data, bags=counts, vectorized=vectorized, cores=1)


@pytest.mark.parametrize(
    ("data", "fn"),
    [
        (lambda: sparse.csr_array(X[:, None]), lambda rows: rows.toarray().mean()),
        (lambda: xr.DataArray(X, dims="day"), lambda rows: rows.mean("day")),
        (lambda: pd.Categorical(X), lambda rows: np.mean(rows.categories[rows.codes])),
        (lambda: pytest.importorskip("polars").DataFrame({"x": X}), lambda rows: rows["x"].mean()),
        (lambda: [["a", x] for x in X], lambda rows: np.mean([x + 0 for _, x in rows])),
    ],
)
def test_data_keep_their_kind(data, fn):
    result = bb.bag(fn, data(), **OPTIONS)
    np.testing.assert_allclose(result.outputs, means(result))


@pytest.mark.parametrize("threads", [False, True])
def test_an_output_array_may_be_used_again(threads):
    buffer = np.zeros(1)

    def fn(rows):
        buffer[0] = rows.mean()
        time.sleep(0.001)
        return buffer

    with ThreadPoolExecutor(2) as pool:
        result = bb.bag(fn, X, executor=pool if threads else None, **OPTIONS)
    np.testing.assert_allclose(result.outputs[:, 0], means(result))
    assert result.standard[0] == X.mean()


def test_a_vectorized_function_may_change_what_it_gets():
    def fn(values, counts):
        values += 1
        counts /= counts.sum(1, keepdims=True)
        return counts @ values

    result = bb.bag(fn, X, vectorized=True, **OPTIONS)
    np.testing.assert_allclose(result.outputs, means(result) + 1)
    plain = bb.bag(lambda x, c: c @ x / c.sum(1), X, vectorized=True, **OPTIONS)
    assert result.stability().bagged_mean_square == pytest.approx(
        plain.stability().bagged_mean_square, rel=1e-4
    )


@pytest.mark.parametrize("kind", [lambda table: table, xr.DataArray])
def test_tables_are_aligned_by_label(kind):
    def fn(rows):
        table = pd.DataFrame({"a": [rows.mean(), -1], "b": [2, 3]}, ["mean", "other"])
        return kind(table if rows.sum() % 2 == X.sum() % 2 else table.iloc[::-1, ::-1])

    result = bb.bag(fn, X, **OPTIONS)
    np.testing.assert_allclose(result.value, [[means(result).mean(), 2], [-1, 3]])
    with pytest.raises(bb.BagError, match="labels differ"):
        bb.bag(lambda rows: pd.DataFrame({"a": [1]}, [rows.max()]), X, **OPTIONS)
