"""What released versions wrote still opens, and the format can move."""

import dataclasses
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesbag as bb
from bayesbag.fitters.function_fitter import FunctionFitter
from bayesbag.storage import migrations, schema
from bayesbag.storage.migrations import Migration
from bayesbag.storage.netcdf import Record, read_document
from tests.oracles import words
from tests.saved.examples import (
    AGES,
    CHECKPOINTED,
    EXAMPLES,
    MODELS,
    SINCE_FORMAT_2,
    VARIANTS,
    pymc_model,
    stability_of,
)

FOLDERS = {
    number: Path(__file__).parents[1] / "saved" / f"format_{number}"
    for number in range(1, migrations.format_version() + 1)
}
FORMAT_1 = FOLDERS[1]
BAGGED = {name: lambda model=model: model for name, model in MODELS.items()}
BAGGED |= {"pymc": pymc_model} | {name: pair[1] for name, pair in VARIANTS.items()}
SAVED = [(number, name) for number in FOLDERS for name in BAGGED]
SAVED += [(number, name) for number in FOLDERS if number > 1 for name in SINCE_FORMAT_2]
BAGGED |= {name: pair[1] for name, pair in SINCE_FORMAT_2.items()}


def assert_figures(table, path, **tolerance):
    expected = pd.read_csv(path, index_col=0, converters={0: str})
    assert list(table.index.map(str)) == list(expected.index.map(str))
    numbers = expected.select_dtypes(exclude=["object", "string"])
    np.testing.assert_allclose(
        table[numbers.columns].astype(float), numbers.astype(float), **tolerance or {"rtol": 1e-6}
    )


@pytest.mark.parametrize(("number", "name"), SAVED)
def test_saved_files_open_whole_and_extend(number, name, tmp_path):
    folder = FOLDERS[number]
    result = bb.load(folder / f"{name}.nc")
    assert_figures(result.summary(), folder / f"{name}.csv")
    if name in VARIANTS or number > 1:
        assert_figures(stability_of(result).table, folder / f"{name}.stability.csv")
    else:
        assert stability_of(result).guarantee.mean_square > 0
        result.report(tmp_path / "report.html")
        assert "The most influential" in (tmp_path / "report.html").read_text()
    result.save(tmp_path / "again.nc")
    assert words(bb.load(tmp_path / "again.nc")) == words(result)
    # PyMC 5 rounds some constants to single precision, so there it is another model than in 6.
    # A fingerprint, which is all that formats 1 and 2 hold, has no tolerance for that.
    rounded = number < 3 and name in ("modes", "discrete") and version("pymc").startswith("5.")
    if name not in ("given_counts", "every_subbag", "derived") and not rounded:
        longer = result.extend(2, model=BAGGED[name]())
        xr.testing.assert_equal(longer.counts[:-2], result.counts)


def test_a_selection_whose_formula_was_misread_stays_as_it_was_and_says_so():
    old, new = bb.load(FORMAT_1 / "misread.nc"), VARIANTS["misread"][0]()
    assert "misread its formula" in old.verdict()[0] and "misread" not in words(new)
    assert "misread" not in words(bb.load(FORMAT_1 / "every_subbag.nc"))
    assert len(old.coefficients()) == len(new.coefficients()) - 1
    assert np.isfinite(old.predict(AGES)["mean"]).all()


def test_format_3_adds_the_identity_and_the_response_of_a_score(tmp_path):
    result = bb.load(FOLDERS[2] / "scored.nc")
    assert result.score().response is None and not result.run.identity.sure
    [(key, score)] = result.scores.items()
    result.scores[key] = dataclasses.replace(score, response="log(y)")
    result.with_model(BAGGED["scored"]()).save(tmp_path / "again.nc")
    loaded = bb.load(tmp_path / "again.nc")
    assert loaded.score().response == "log(y)" and loaded.run.identity.sure


def plain(document):
    if isinstance(document, Record):
        return {"kind": document.kind, **plain(document.fields)}
    if isinstance(document, pd.DataFrame):
        return plain(dict(document.reset_index().items()))
    if isinstance(document, pd.Index | pd.Series):
        return list(document)
    return schema.inside(plain, document)


@pytest.mark.parametrize(("number", "name"), SAVED)
def test_nothing_in_a_file_is_lost_by_opening_it(number, name):
    saved = migrations.migrated_document(*read_document(FOLDERS[number] / f"{name}.nc", number))
    np.testing.assert_equal(plain(schema.document_of(schema.object_of(saved))), plain(saved))


def blocks_of(path):
    with closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT name, fits FROM blocks"))


@pytest.mark.parametrize("name", CHECKPOINTED)
@pytest.mark.parametrize("number", FOLDERS)
def test_an_interrupted_run_resumes(number, name, tmp_path):
    path = shutil.copy(FOLDERS[number] / f"{name}.checkpoint", tmp_path)
    before = blocks_of(path)
    resumed = CHECKPOINTED[name](checkpoint=path)
    assert_figures(resumed.summary(), FOLDERS[number] / f"{name}.resumed.csv", rtol=1e-6, atol=1e-9)
    after = blocks_of(path)
    assert before.items() < after.items()


def test_every_field_is_saved_or_known_not_to_be():
    unsaved = {
        (layout.cls.__name__, field.name)
        for layout in (*schema._RECORDS.values(), *schema._DICTS.values())
        for field in dataclasses.fields(layout.cls)
        if field.name not in layout.attributes.values()
    }
    assert unsaved == {("Run", "fitter"), ("Run", "workers"), ("BaggedPosterior", "functions")}


def test_renaming_a_class_or_an_attribute_changes_no_file():
    @dataclasses.dataclass
    class Renamed:
        share: float

    layout = schema._Layout(Renamed, "size", size="share")
    assert layout.fields(Renamed(0.3)) == schema.document_of(bb.Subbag(0.3)).fields
    assert layout.built({"size": 0.3}) == Renamed(0.3)


@pytest.fixture
def later_format(monkeypatch):
    """Two more formats: outputs are doubled and then raised by 1, and results gain notes."""

    def step(change, note):
        def noted(record):
            return Record(record.kind, record.fields | {"notes": (*record.fields["notes"], note)})

        def entries(old):
            return old | {"outputs": change(old["outputs"])}

        return Migration({"BaggedOutput": noted}, entries)

    steps = [step(lambda x: 2 * x, "doubled"), step(lambda x: x + 1, "raised")]
    return lambda: monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, *steps])


def test_a_file_takes_each_later_step_once_and_in_order(later_format, tmp_path):
    old = bb.load(FORMAT_1 / "output.nc")
    later_format()
    bb.load(FORMAT_1 / "output.nc").save(tmp_path / "new.nc")
    new = bb.load(tmp_path / "new.nc")
    np.testing.assert_allclose(new.outputs, 2 * old.outputs + 1)
    assert new.standard == 2 * old.standard + 1 and new.notes == ("doubled", "raised")


def test_a_checkpoint_may_hold_blocks_of_several_formats(later_format, tmp_path, monkeypatch):
    # These made-up steps change the outputs, which no true one does.
    monkeypatch.setattr(FunctionFitter, "reproduces", lambda *_: True)
    path = shutil.copy(FORMAT_1 / "series.checkpoint", tmp_path)
    expected = CHECKPOINTED["series"]().outputs.copy()
    expected[:16] = 2 * expected[:16] + 1
    later_format()
    for _ in range(2):
        np.testing.assert_allclose(CHECKPOINTED["series"](checkpoint=path).outputs, expected)


def test_a_checkpoint_of_a_later_format_is_refused(later_format, monkeypatch, tmp_path):
    later_format()
    EXAMPLES["output"](5, checkpoint=tmp_path / "c")
    monkeypatch.undo()
    with pytest.raises(ValueError, match="another version's format"):
        EXAMPLES["output"](5, checkpoint=tmp_path / "c")
