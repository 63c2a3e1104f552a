"""A file gives what its user sees in it, or an error that names the line and the cause."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesbag.inputs import files
from bayesbag.inputs.column_types import Spelling
from bayesbag.inputs.row_dates import compute_date_ranks
from bayesbag.inputs.tables import stray_cell
from bayesbag.resampling.units import Rows

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "site": ["Zürich", "Bern", "New York"] * 4,
        "x": RNG.normal(size=12).round(2),
        "n": RNG.integers(1, 90, 12),
        "ok": RNG.random(12) < 0.5,
        "y": RNG.normal(5, size=12).round(3),
    }
)
CLEAN = DATA.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
SUMS = f"{DATA.x.sum():.2f},{DATA.n.sum()},,{DATA.y.sum():.3f}"


def opened(path, sheet=None, **spelling):
    return files.read_table(path, "utf-8", sheet, Spelling(**spelling))


@pytest.fixture
def read(tmp_path):
    def read(text, **spelling):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return opened(tmp_path / "data.csv", **spelling)

    return read


def assert_same(found, expected=DATA):
    assert list(found.columns) == list(expected.columns)
    assert list(found.index) == list(expected.index)
    for name, column in expected.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(found[name].astype(float), column, rtol=1e-12)
        else:
            assert found[name].tolist() == column.tolist()
        assert (found[name].dtype == bool) == (column.dtype == bool)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CLEAN, None),
        (CLEAN.replace("True", "TRUE").replace("False", "false"), None),
        (CLEAN.replace("ü", "u\u0308", 2), None),
        (CLEAN.replace("\n", "\r"), None),
        (DATA.to_csv(index=False, quoting=1, sep="|"), None),
        (f"Survey,wave two,final\n{CLEAN}", None),
        (f"Survey,of,homes,2024,final\n{CLEAN}", None),
        (f"A,survey,of,many,homes\n\n{CLEAN}", None),
        (f"sep=;\n{CLEAN.replace(',', ';')}", None),
        (f"{CLEAN}Total,{SUMS}\n", "Line 14 was left out, as a total"),
        (f"{CLEAN}Source: a survey\n", "Line 14 was left out, as a footer"),
        (f"{CLEAN}Source: Office, 2024,,,\n", "Line 14"),
        (f"{CLEAN}SUM,{SUMS}\n\nMade by the office, 2024\n", "Line 16"),
        ("\n".join([f"{HEADER},,", f"{LINES[0]},,check", *LINES[1:]]), "side note"),
        ("\n".join([f"{HEADER},,see the log", *LINES]), "side note"),
        ("\n".join([f"{HEADER},z,z", *(f"{line},1,2" for line in LINES)]), "repeats 'z'"),
    ],
)
def test_an_altered_copy_gives_the_clean_table(read, text, note):
    table = read(text)
    assert_same(table.data)
    assert note in " ".join(table.notes) if note else not table.notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",", "\t").replace("Bern", '"Bern', 1), "line 3 opens a quote"),
        (CLEAN.replace("Bern", '"Bern', 1).replace("\nNew York", '\nNew York"'), "line 3 opens"),
        (CLEAN + '"Bern,1,2,True,3\n', "line 14 opens a quote"),
        (CLEAN.replace("Bern", "bern", 1), "'bern' in line 3 and 'Bern' in line 6"),
        (CLEAN.replace("New York", "New\u00a0York", 1), "Spell them alike"),
        (f"{CLEAN},{SUMS}\n", "line 14 looks like a total"),
        (f"{CLEAN}Total,9,9,,9\n", "line 14 looks like a total"),
        ("\n".join([HEADER, f"All,{SUMS}", *LINES]), "line 2 looks like a total"),
        ("\n".join([HEADER, *LINES[:5], "Subtotal,1,2,,3", *LINES[5:]]), "line 7 looks like"),
        ("\n".join([HEADER, "name,cm,count,flag,kg", *LINES]), "line 2 has words"),
        (CLEAN.replace("Bern", "Be\0rn"), "line 3 has a NUL"),
        (CLEAN + CLEAN, "line 14 has words"),
        (CLEAN.replace("Bern", "Bern, CH", 1), "line 3 has more cells"),
        (CLEAN.replace(",n,", ",,"), "column 3 has no name"),
        ("a;y\n622;1\n1.454;2\n", r"'1.454' in line 3.*either 1454 .* or 1.454"),
    ],
)
def test_an_altered_copy_is_refused_for_its_true_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_what_only_looks_stray_is_kept(read):
    firms = read("firm,y\nShell,1\nTotal,7\nEni,2\nBP,3\n").data
    assert firms.y.tolist() == [1, 7, 2, 3]
    assert read("y\n1\n-1\n2\n1\n-2\n1\n2\n").data.y.tolist() == [1, -1, 2, 1, -2, 1, 2]
    assert read('note,y\n"one\ntwo, three",1\nb,2\n').data.note[0] == "one\ntwo, three"
    assert read("g,y\n" + "Aa,1\naa,2\n" * 3, keep_case=True).data.g.nunique() == 2
    assert list(read("0,1,2\n1.5,2,3\n4,5,6\n").data) == ["0", "1", "2"]


def test_marks_in_numbers(read):
    assert read("y\n1,5\n2,25\n3\n", decimal=",").data.y.tolist() == [1.5, 2.25, 3]
    assert "--decimal ," in stray_cell("y", read("y\n1,5\n2,25\n3\n").data.y)
    for spelling, second in [({"thousands": "."}, 1454), ({"decimal": "."}, 1.454)]:
        assert read("a;y\n622;1\n1.454;2\n", **spelling).data.a.tolist() == [622, second]
    assert "either 1454" in stray_cell("a", read("a;y\n622;1\n1.454;2\n", decimal=",").data.a)
    quoted = 'a,y\n622,1\n"1,866",2\n'
    assert "either 1866 (pass --thousands ,) or 1.866" in stray_cell("a", read(quoted).data.a)
    assert read(quoted, thousands=",").data.a.tolist() == [622, 1866]
    assert read("a,y\n.,1\n2,2\n").data.a.isna().tolist() == [True, False]


def test_codes_stay_as_they_are_written(read):
    table = read("g,h,k\n1.1,01,1\n1.10,1,2\n", codes=["g", "h", "k"]).data
    assert table.to_dict("list") == {"g": ["1.1", "1.10"], "h": ["01", "1"], "k": [1, 2]}


@pytest.mark.parametrize("index", [range(12), range(30, 6, -2), list("abcdefghijkl")])
def test_an_unnamed_first_column_labels_the_rows(read, index):
    labelled = DATA.set_axis(index)
    assert_same(read(labelled.to_csv()).data, labelled)
    # As R's write.table has it: quoted, and with no cell above the labels.
    for separator in " \t,":
        text = labelled.rename(str).to_csv(sep=separator, quoting=2, index_label=False)
        assert_same(read(text).data, labelled)


def test_packed_files_and_their_limit(tmp_path, monkeypatch):
    (tmp_path / "data.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", CLEAN)
    for name in ("data.csv.gz", "data.zip"):
        assert_same(opened(tmp_path / name).data)
    monkeypatch.setattr(files, "MOST_CHARACTERS", 100)
    with pytest.raises(ValueError, match="over 100 characters"):
        opened(tmp_path / "data.csv.gz")


def test_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        DATA.assign(y=0).to_excel(writer, sheet_name="old", index=False)
        DATA.to_excel(writer, sheet_name="data", index=False, startrow=2, startcol=1)
    book = openpyxl.load_workbook(path)
    book["old"].sheet_state, book["data"]["I5"], book["data"]["A1"] = "hidden", "check", "Survey"
    book.save(path)
    assert_same(opened(path).data)
    book.create_sheet("cover", 0)["A1"] = "See the next sheet"
    book.save(path)
    with pytest.raises(ValueError, match=r"'cover', 'data'. --sheet"):
        opened(path)
    assert_same(opened(path, "data").data)


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".feather", ".rds"])
def test_the_formats_of_other_packages(tmp_path, suffix):
    path, data = tmp_path / f"data{suffix}", DATA.drop(columns="ok")
    if suffix == ".sav":
        pytest.importorskip("pyreadstat").write_sav(data, path)
    elif suffix == ".rds":
        pytest.importorskip("rdata").write_rds(path, data.astype({"n": "int32", "site": object}))
    else:
        data.to_stata(path, write_index=False) if suffix == ".dta" else data.to_feather(path)
    assert_same(opened(path).data.reset_index(drop=True), data)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y/%m/%d"])
def test_rows_are_dated_in_any_spelling(spelling):
    days = pd.date_range("2020-01-01", periods=60).strftime(spelling)
    rows = Rows(pd.RangeIndex(60), {"day": days})
    assert compute_date_ranks(rows, rows.labels).tolist() == list(range(60))


WORDS = st.text("bcdxyzé,;\"' ", min_size=1, max_size=6).map(lambda text: f"k{text}k")
CELLS = [
    st.floats(-1e12, 1e12, allow_subnormal=False),
    st.integers(-999, 999),
    st.booleans(),
    WORDS,
]


@settings(max_examples=60, deadline=None)
@given(st.data())
def test_random_tables_come_back_from_pandas_writers(tmp_path_factory, data):
    rows, folder = data.draw(st.integers(2, 9)), tmp_path_factory.mktemp("tables")
    kinds = data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=5))
    columns = (data.draw(st.lists(kind, min_size=rows, max_size=rows)) for kind in kinds)
    table = pd.DataFrame({f"c{place}": cells for place, cells in enumerate(columns)})
    table["y"] = np.sin(np.arange(rows) + 0.5)
    index = data.draw(st.booleans())
    table.to_csv(folder / "t.csv", index=index, sep=data.draw(st.sampled_from(",;\t")))
    table.to_excel(folder / "t.xlsx", index=index)
    table.to_parquet(folder / "t.parquet")
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert_same(opened(folder / name, keep_case=True).data, table)
