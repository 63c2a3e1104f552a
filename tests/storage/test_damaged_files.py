"""An edited file loads whole, or raises a ``ValueError`` that names it. None of it is executed."""

import errno
import io
import json
import re
import shutil
import socket
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import filelock
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbag as bb
from tests.inputs.test_formula_safety import record_execution
from tests.saved.examples import CHECKPOINTED

SAMPLES = Path(__file__).parents[1] / "saved"


def read_description(path):
    with h5py.File(path) as file:
        return file["description"][()].decode()


def write_description(path, text):
    with h5py.File(path, "r+") as file:
        file["description"][()] = text


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=f"(?s){re.escape(str(path))}.*{cause}"):
        bb.load(path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("formula", ["y + I(canary()) ~ .", "y + C(a, canary) ~ .", "y ~ a"])
def test_an_edited_formula_is_refused_at_load(version, formula, tmp_path):
    path = shutil.copy(SAMPLES / f"format_{version}" / "selection.nc", tmp_path)
    write_description(path, read_description(path).replace("y ~ .", formula))
    with record_execution() as calls:
        assert_refused(path, "edited")
    assert calls == []


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("posterior", '"fields"', '"fields', "Expecting"),
        ("posterior", '"Bootstrap"', '"canary"', "Unknown class 'canary'"),
        ("posterior", '"seed": 1, ', "", "Bags lacks 'seed'"),
        ("posterior", '"seed": 1', '"seed": "1"', r"Bags\.seed has the wrong type"),
        ("posterior", '"size": 32', '"size": 33', r"shape \(32, .*where \(33, "),
        ("posterior", '"StudentT"', '"__class__"', "Unknown family"),
        ("posterior", '"family": "Normal"', '"family": "exec"', "Unknown closed form"),
        ("posterior", "[0, 12, 1]", "[0, 13, 1]", "differ in length"),
        ("posterior", "[0, 12, 1]", "[0, 1000000000000, 1]", "more than .* labels"),
        ("posterior", '{"tuple": []}', '{"empty": [999999999], "dtype": "<f8"}', "invalid element"),
        ("posterior", '"run.fits.sums"', '"run.fits.bag"', "lacks 'run.fits.bag'"),
        ("comparison", '"dtype": "str"', '"dtype": "S999999999"', "unsupported dtype"),
        ("comparison", '"BaggedComparison"', '"Bootstrap"', "Bootstrap lacks"),
    ],
)
def test_an_edited_description_is_refused_with_its_cause(name, old, new, cause, tmp_path):
    path = shutil.copy(SAMPLES / "format_2" / f"{name}.nc", tmp_path)
    description = read_description(path)
    assert old in description
    write_description(path, description.replace(old, new))
    assert_refused(path, cause)


def test_the_checksum_detects_an_edit_that_leaves_the_file_consistent(tmp_path):
    path = shutil.copy(SAMPLES / "format_3" / "output.nc", tmp_path)
    write_description(path, read_description(path).replace('"seed": 1', '"seed": 2'))
    assert_refused(path, "checksum")
    path = shutil.copy(SAMPLES / "format_3" / "output.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        file["run.fits.outputs"][0] = 0.5
    assert_refused(path, "checksum")


@pytest.mark.parametrize(
    ("add_variable", "cause"),
    [
        (lambda file: file.create_dataset("v", (10**12,), "f8", chunks=(8,)), "declares"),
        (lambda file: file.create_dataset("v", (9,), "f8", compression="lzf"), "HDF5 filter"),
        (lambda file: file.create_dataset("v", (1,), "u1", external="other"), "another file"),
        (lambda file: file.__setitem__("v", h5py.ExternalLink("other.nc", "v")), "a link"),
    ],
)
def test_hdf5_features_that_reach_outside_the_file_are_refused(add_variable, cause, tmp_path):
    path = shutil.copy(SAMPLES / "format_2" / "output.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        add_variable(file)
    assert_refused(path, cause)


REPLACEMENTS = [
    *(None, True, -1, 0, 7, 10**12, 0.5, float("nan"), "", "canary()", "{0.__class__}{{ 7 * 7 }}"),
    *([], {}, {"list": []}, {"tuple": [1]}, {"dict": {}}, {"empty": [0], "dtype": "<f8"}),
]


def list_slots(node):
    """Return each container and key in a JSON tree."""
    if not isinstance(node, dict | list):
        return []
    keys = list(node) if isinstance(node, dict) else range(len(node))
    return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]


def mutate_description(path, rng):
    """Delete a random element, replace it, or swap it with another."""
    description = json.loads(read_description(path))
    slots = list_slots(description)
    container, key = rng.choice(slots)
    action = rng.random()
    if action < 0.15:
        del container[key]
    elif action < 0.7:
        container[key] = rng.choice(REPLACEMENTS)
    else:
        other, other_key = rng.choice(slots)
        pair = json.loads(json.dumps([other[other_key], container[key]]))
        container[key], other[other_key] = pair
    write_description(path, json.dumps(description))


@settings(max_examples=20)
@given(
    st.sampled_from(
        ["format_1/output", "format_1/selection", "format_2/posterior", "format_2/pymc"]
    ),
    st.randoms(use_true_random=True),
)
def test_a_random_edit_is_refused_or_harmless(tmp_path_factory, name, rng):
    """The formats without a checksum are edited, since an editor could compute one anyway."""
    path = shutil.copy(SAMPLES / f"{name}.nc", tmp_path_factory.mktemp("edited"))
    mutate_description(path, rng)
    with record_execution() as calls, warnings.catch_warnings(action="ignore"):
        try:
            result = bb.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert repr(result) and len(result.summary())
    assert calls == []


def resume(path):
    return CHECKPOINTED["series"](checkpoint=path)


@pytest.fixture
def checkpoint(tmp_path):
    return Path(shutil.copy(SAMPLES / "format_3" / "series.checkpoint", tmp_path))


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("CREATE TRIGGER t AFTER INSERT ON blocks BEGIN DELETE FROM run; END", "has 'CREATE TRIG"),
        ("DROP TABLE blocks", "no such table"),
        ("DELETE FROM run", "is damaged"),
        ("UPDATE run SET seed = 'canary()'", "the seed must be"),
        ("UPDATE parts SET digest = 'canary()' WHERE doubtful = 2", "is damaged"),
        ("UPDATE blocks SET name = '16:32' WHERE name = '0:16'", "damaged block.*checksum"),
        ("UPDATE blocks SET fits = 'canary()'", "damaged block"),
    ],
)
def test_an_edited_checkpoint_is_refused_with_its_cause(statement, cause, checkpoint):
    execute(checkpoint, statement)
    with pytest.raises(ValueError, match=f"{re.escape(str(checkpoint))}.*{cause}"):
        resume(checkpoint)


@pytest.mark.parametrize(
    ("write_archive", "outputs", "cause"),
    [
        (np.savez, np.array([print]), "allow_pickle"),
        (np.savez, np.zeros((15, 3)), "shape"),
        (np.savez, np.full((16, 3), "a"), "dtype"),
        (np.savez_compressed, np.zeros((16, 3)), "compressed"),
    ],
)
def test_a_block_of_other_arrays_is_removed(write_archive, outputs, cause, checkpoint):
    blob = io.BytesIO()
    write_archive(blob, outputs, names=["outputs"], format_version=2)
    execute(checkpoint, "UPDATE blocks SET fits = ? WHERE name = '0:16'", blob.getvalue())
    with pytest.raises(ValueError, match=f"damaged block.*{cause}"):
        resume(checkpoint)
    assert len(resume(checkpoint).outputs) == 40


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EROFS, errno.EOPNOTSUPP])
def test_a_failing_lock_gives_the_cause_and_the_remedy(code, checkpoint, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(code, errno.errorcode[code])

    monkeypatch.setattr("fcntl.flock", fail_to_lock)
    with pytest.raises(OSError, match=f"Cannot lock.*{errno.errorcode[code]}.*local disk"):
        resume(checkpoint)


def test_a_stale_lock_from_another_node_gives_the_remedy(checkpoint, monkeypatch):
    # Where flock is not implemented, the lock is the existence of its file.
    monkeypatch.setattr("bayesbag.storage.checkpoint_file.FileLock", filelock.SoftFileLock)
    lock_path = Path(f"{checkpoint}.lock")
    lock_path.write_text(f"4242\nnot-{socket.gethostname()}\n")
    with pytest.raises(ValueError, match=f"stale.*delete {re.escape(str(lock_path))}"):
        resume(checkpoint)
    lock_path.unlink()
    assert len(resume(checkpoint).outputs) == 40


def test_a_checkpoint_that_sqlite_cannot_write_gives_the_remedy(checkpoint, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, uri: connect(path.replace("=rw", "=ro"), uri=uri)
    )
    with pytest.raises(OSError, match=r"readonly database.*writable directory"):
        resume(checkpoint)
