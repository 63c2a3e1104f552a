"""Saving, loading and extending every kind of result."""

import datetime
import resource
import signal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesbag as bb
from bayesbag.storage.migrations import format_version
from tests.saved.examples import DATA, EXAMPLES, MODELS, stability_of


@pytest.mark.parametrize("kind", EXAMPLES)
def test_a_loaded_result_is_whole_and_extends_as_one_run(kind, tmp_path):
    result, path = EXAMPLES[kind](500), tmp_path / "result.nc"
    measured = stability_of(result)
    result.save(path)
    loaded = bb.load(path)
    pd.testing.assert_frame_equal(loaded.summary(), result.summary())
    xr.testing.assert_equal(loaded.counts, result.counts)
    assert repr(loaded) == repr(result) and repr(stability_of(loaded)) == repr(measured)
    assert xr.load_dataset(path).attrs["format_version"] == format_version()
    whole = EXAMPLES[kind](1000)
    for longer in (result.extend(500), loaded.extend(500, model=MODELS[kind])):
        pd.testing.assert_frame_equal(longer.summary(), whole.summary(), rtol=1e-10)
        xr.testing.assert_equal(longer.counts, whole.counts)
    assert result.counts.sizes["bag"] == 500


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020-03-28", periods=4, tz="Europe/Paris"),
        pd.date_range("2020", periods=4),
        pd.period_range("2020-01", periods=4, freq="M"),
        pd.to_timedelta([1, 2, 3, 4], "h"),
        pd.Index([datetime.date(2020, 1, day) for day in range(1, 5)]),
        pd.MultiIndex.from_product([["a/b", "é"], [1, 2]], names=["site", "visit"]),
        pd.CategoricalIndex(list("abca")),
        pd.interval_range(0, 4),
        pd.Index(["x", 2, 3.5, "<b>"]),
        pd.Index([True, False, True, True]),
    ],
    ids=lambda labels: labels.inferred_type,
)
def test_labels_survive(labels, tmp_path):
    bb.sample(
        bb.conjugate.Normal(pd.Series([1.0, 2, 4, 8], labels)), bags=3, random_seed=2**70
    ).save(tmp_path / "f.nc")
    loaded = bb.load(tmp_path / "f.nc")
    found = loaded.run.bags.units.labels
    assert found.equals(labels) and (found.dtype, found.names) == (labels.dtype, labels.names)
    assert loaded.counts.shape == (3, 4) and loaded.idata.observed_data["y"].size == 4


def test_a_loaded_result_needs_the_same_model(tmp_path):
    EXAMPLES["posterior"](20).save(tmp_path / "f.nc")
    loaded = bb.load(tmp_path / "f.nc")
    with pytest.raises(ValueError, match="model="):
        loaded.extend(5)
    for other in (bb.conjugate.Normal(DATA.y[::-1]), bb.conjugate.Normal(DATA.y, prior_count=1)):
        with pytest.raises(ValueError, match="not the model"):
            loaded.extend(5, model=other)


def test_derived_quantities_extend_and_are_saved(tmp_path):
    fit = EXAMPLES["posterior"](20).derive(ratio=lambda post: post["mu"] / post["sigma"])
    posterior = fit.extend(10).posterior()
    np.testing.assert_allclose(posterior["ratio"], posterior["mu"] / posterior["sigma"])
    fit.save(tmp_path / "f.nc")
    assert bb.load(tmp_path / "f.nc").summary().equals(fit.summary())
    with pytest.warns(UserWarning, match="derive 'ratio' again"):
        bb.load(tmp_path / "f.nc").extend(1, model=MODELS["posterior"])
    with pytest.raises(ValueError, match="every chain and draw"):
        fit.derive(total=lambda post: post["mu"].sum())


def test_damaged_foreign_and_later_files_are_named(tmp_path):
    path = tmp_path / "f.nc"
    EXAMPLES["posterior"](20).save(path)
    whole = path.read_bytes()
    xr.load_dataset(path).assign_attrs(format_version=99).to_netcdf(tmp_path / "later.nc")
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        bb.load(tmp_path / "later.nc")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc")
    with pytest.raises(ValueError, match="not a result saved by bayesbag"):
        bb.load(tmp_path / "other.nc")
    for size in (0, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            bb.load(path)


def test_an_earlier_save_survives_a_disk_that_fills(tmp_path):
    path, larger = tmp_path / "f.nc", EXAMPLES["posterior"](500)
    EXAMPLES["posterior"](20).save(path)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
    try:
        with pytest.raises(OSError, match="earlier file there is intact"):
            larger.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert bb.load(path).counts.sizes["bag"] == 20
    assert list(tmp_path.iterdir()) == [path]


def test_a_conjugate_model_with_several_values_a_row(tmp_path):
    class PooledMean(bb.conjugate.ConjugateModel):
        def posterior(self, sums):
            return {"mu": bb.conjugate.families.Normal(sums[:, 1] / sums[:, 0], sums[:, 0] ** -0.5)}

        def evidence(self, sums):
            return np.zeros(len(sums))

    y = np.random.default_rng(0).normal(size=(30, 3))
    fit = bb.sample(PooledMean(y, np.column_stack([np.full(30, 3), y.sum(1)])), bags=20)
    fit.save(tmp_path / "fit.nc")
    assert np.array_equal(bb.load(tmp_path / "fit.nc").idata["observed_data"]["y"], y)
