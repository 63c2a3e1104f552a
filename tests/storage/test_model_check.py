"""A saved result takes back its own model, and no other."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import bayesbag as bb
from bayesbag.fitters.pymc import model_identity
from bayesbag.fitters.pymc.methods.stationarity import is_stationary
from bayesbag.running.model_check import SavedIdentity
from tests.saved.examples import (
    CHECKPOINTED,
    make_clipped_comparison,
    make_clipped_model,
    make_spike_and_slab_model,
)

SAMPLES = Path(__file__).parents[1] / "saved" / "format_3"
VALUES = np.arange(20.0)
SETTINGS = {"threshold": 0}


def drop_identity(result):
    """Return the result as formats 1 and 2 hold it."""
    return replace(result, run=replace(result.run, identity=SavedIdentity()))


@pytest.mark.parametrize(
    ("name", "make_model", "make_other_model"),
    [
        ("clipped", make_clipped_model, partial(make_clipped_model, limit=3)),
        ("clipped_comparison", make_clipped_comparison, partial(make_clipped_comparison, limit=3)),
        ("spike_and_slab", make_spike_and_slab_model, partial(make_spike_and_slab_model, shift=1)),
    ],
)
def test_a_model_that_differs_only_away_from_its_initial_point_is_refused(
    name, make_model, make_other_model, monkeypatch
):
    result = bb.load(SAMPLES / f"{name}.nc")
    fitter = result._fitter_for(make_model())
    other_fitter = result._fitter_for(make_other_model())
    assert other_fitter.fingerprint() == fitter.fingerprint()
    # As saved under the installed libraries.
    run = result.run.with_fitter(fitter)
    with pytest.raises(ValueError, match=r"not the model.*density.* differs"):
        run.with_fitter(other_fitter)

    monkeypatch.setattr(model_identity, "version", lambda _: "upgraded")
    assert run.with_fitter(fitter).fitter is not None
    with pytest.raises(ValueError, match="log density differs near the saved draws"):
        run.with_fitter(other_fitter)

    old_run = replace(drop_identity(result).run, fingerprint=fitter.fingerprint())
    assert old_run.with_fitter(fitter).identity.probes
    with pytest.raises(ValueError, match="saved draws are not from its posterior"):
        old_run.with_fitter(other_fitter)


def test_another_deterministic_is_refused_by_load_extend_and_with_model():
    model = make_clipped_model(output_limit=1)
    result = bb.load(SAMPLES / "clipped.nc")
    for call in (
        lambda: bb.load(SAMPLES / "clipped.nc", model=model),
        lambda: result.extend(2, model=model),
        lambda: result.with_model(model),
    ):
        with pytest.raises(ValueError, match="other values of 'capped'"):
            call()


def test_one_posterior_of_a_loaded_comparison_has_its_models_identity():
    posterior = bb.load(SAMPLES / "clipped_comparison.nc").posterior("clipped")
    assert posterior.with_model(make_clipped_model()).run.fitter is not None
    with pytest.raises(ValueError, match=r"density.* differs"):
        posterior.with_model(make_clipped_model(limit=3))


def test_a_checkpoint_checks_its_probes_after_an_upgrade(tmp_path, monkeypatch):
    path = shutil.copy(SAMPLES / "pymc.checkpoint", tmp_path)
    monkeypatch.setattr(model_identity, "version", lambda _: "upgraded")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "UPDATE parts SET digest = replace(digest, '[-', '[-1') WHERE doubtful = 2"
        )
    with pytest.raises(ValueError, match="log density differs near the saved draws"):
        CHECKPOINTED["pymc"](checkpoint=path)


@pytest.mark.parametrize(
    ("shift", "sd", "expected"), [(0, 1, True), (0.1, 1, True), (1, 1, False), (0, 0.4, False)]
)
def test_stationarity_of_autocorrelated_normal_draws(shift, sd, expected):
    draws = np.random.default_rng(0).normal(size=(500, 3)).repeat(8, 0)

    def compute_logp(positions):
        return -0.5 * (((positions - [shift, 0, 0]) / sd) ** 2).sum(1)

    assert is_stationary(compute_logp, draws, np.ones(3, bool)) is expected


@pytest.mark.parametrize(("shift", "expected"), [(0, True), (1, False)])
def test_stationarity_detects_a_shift_in_one_of_many_coordinates(shift, expected):
    draws = np.random.default_rng(0).normal(size=(4000, 40))

    def compute_logp(positions):
        return -0.5 * ((positions - shift * np.eye(40)[0]) ** 2).sum(1)

    assert is_stationary(compute_logp, draws, np.ones(40, bool)) is expected


@pytest.mark.parametrize(("log_odds", "expected"), [(12, True), (0, False)])
def test_stationarity_of_a_discrete_value_that_never_moved(log_odds, expected):
    def compute_logp(positions):
        return np.where(np.isin(positions[:, 0], [0, 1]), log_odds * positions[:, 0], -np.inf)

    assert is_stationary(compute_logp, np.ones((4000, 1)), np.zeros(1, bool)) is expected


def exceeds_global_threshold(rows):
    return float(rows.mean() > SETTINGS["threshold"])


def make_closure(threshold):
    return lambda rows: float(rows.mean() > threshold)


def save_output(function, path):
    result = bb.bag(function, VALUES, bags=200, random_seed=1, cores=1)
    result.save(path)
    return result


@pytest.mark.parametrize("convert", [lambda result: result, drop_identity], ids=["3", "2"])
def test_a_function_that_differs_only_in_a_late_bag_is_refused(convert, tmp_path, monkeypatch):
    means = save_output(make_closure(0), tmp_path / "closure.nc").counts.values @ VALUES / 10
    threshold = means.min() + 0.01
    assert np.flatnonzero(means <= threshold)[0] >= 16
    result = convert(bb.load(tmp_path / "closure.nc"))
    assert result.extend(2, model=(make_closure(0), VALUES)).value == 1
    with pytest.raises(ValueError, match="not the model"):
        result.with_model((make_closure(threshold), VALUES))

    live = bb.bag(exceeds_global_threshold, VALUES, bags=200, random_seed=1, cores=1)
    # The identity must be that of the run, and not that at the time of saving.
    monkeypatch.setitem(SETTINGS, "threshold", threshold)
    live.save(tmp_path / "global.nc")
    with pytest.raises(ValueError, match="gives the saved bags other outputs"):
        convert(bb.load(tmp_path / "global.nc")).with_model((exceeds_global_threshold, VALUES))


def test_a_function_with_another_output_for_all_the_data_is_refused(tmp_path, monkeypatch):
    save_output(exceeds_global_threshold, tmp_path / "saved.nc")
    monkeypatch.setitem(SETTINGS, "threshold", 99)
    with pytest.raises(ValueError, match="gives all the data another output"):
        bb.load(tmp_path / "saved.nc", model=(exceeds_global_threshold, VALUES))


def test_one_source_text_is_accepted_however_it_was_compiled(tmp_path):
    source = "def compute_mean(rows):\n    return np.mean(rows)"
    script = {}
    notebook = {"np": np}
    exec(f"import numpy as np\n{source}", script)
    exec(source, notebook)
    result = save_output(script["compute_mean"], tmp_path / "saved.nc")
    loaded = bb.load(tmp_path / "saved.nc", model=(notebook["compute_mean"], VALUES))
    assert loaded.value == result.value
