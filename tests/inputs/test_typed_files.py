"""Stata, SPSS, R and Arrow files give the table that their own programs show."""

import lzma
import struct

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

import bayesbag as bb
from bayesbag.inputs.column_types import Spelling
from bayesbag.inputs.files import read_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
R_INTEGER_NA = -(2**31)
HEALTH = {1: "Poor", 2: "Fair", 3: "Good", 4: "Excellent"}


def read_file(path):
    return read_table(path, "utf-8", None, Spelling())


def serialize_vector(kind, values, **attributes):
    """Return an R vector in R's XDR serialization. A list's values are serialized already."""
    type_code = {"logical": 10, "integer": 13, "double": 14, "character": 16, "list": 19}[kind]
    flags = type_code | ("class_" in attributes) << 8 | bool(attributes) << 9
    if kind == "character":
        body = b"".join(map(serialize_string, values))
    elif kind == "list":
        body = b"".join(values)
    elif kind == "double":
        body = np.asarray(values, float).astype(">f8").tobytes()
    else:
        body = np.array([R_INTEGER_NA if v is None else v for v in values], ">i4").tobytes()
    for name, value in attributes.items():
        if isinstance(value, list):
            value = serialize_vector("character", value)
        name = {"class_": "class", "row_names": "row.names"}.get(name, name)
        body += struct.pack(">ii", 2 | 1 << 10, 1) + serialize_string(name) + value
    return struct.pack(">ii", flags, len(values)) + body + struct.pack(">i", 254) * bool(attributes)


def serialize_string(text):
    if text is None:
        return struct.pack(">ii", 9, -1)
    return struct.pack(">ii", 9 | 8 << 12, len(text.encode())) + text.encode()


def write_rds(path, columns, row_count):
    """``columns`` are pairs of a name and a serialized vector. They are saved as a tibble."""
    frame = serialize_vector(
        "list",
        [vector for _, vector in columns],
        names=[name for name, _ in columns],
        class_=["tbl_df", "tbl", "data.frame"],
        row_names=serialize_vector("integer", [None, -row_count]),
    )
    path.write_bytes(lzma.compress(b"X\n" + struct.pack(">iii", 2, 0x40300, 0x20300) + frame))


def serialize_labelled(codes, labels, **attributes):
    return serialize_vector(
        "double",
        codes,
        labels=serialize_vector("double", list(labels), names=list(labels.values())),
        class_=["haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"],
        **attributes,
    )


def write_labelled(path, table, labels):
    """Write ``table``, whose columns in ``labels`` hold codes, with the format's value labels."""
    if path.suffix == ".dta":
        table.to_stata(path, write_index=False, version=118, value_labels=labels)
    elif path.suffix == ".sav":
        pyreadstat.write_sav(table, str(path), variable_value_labels=labels)
    else:
        columns = []
        for name, column in table.items():
            if name in labels:
                vector = serialize_labelled(column, labels[name])
            elif column.dtype.kind == "M":
                days = (column - pd.Timestamp(0)).dt.days
                vector = serialize_vector("double", days, class_=["Date"])
            elif column.dtype.kind in "if":
                vector = serialize_vector("double", column)
            else:
                vector = serialize_vector("character", [text or None for text in column])
            columns.append((name, vector))
        write_rds(path, columns, len(table))


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".rds"])
def test_codes_are_the_identity_and_the_order_of_a_labelled_column(tmp_path, suffix):
    table = pd.DataFrame(
        {
            "age": [31, 45, 99, 52],
            "health": [4.0, 1, 3, 2],
            "reason": [1, 8, 9, 8],
            "town": ["Bern", "", "Chur", " "],
        }
    )
    labels = {"age": {99: "Refused"}, "health": HEALTH, "reason": {1: "Cost", 8: "No", 9: "No"}}
    write_labelled(tmp_path / f"survey{suffix}", table, labels)
    data = read_file(tmp_path / f"survey{suffix}").data
    assert data["age"].dtype == np.int64 and data["age"].tolist() == [31, 45, 99, 52]
    assert data["health"].cat.ordered and list(data["health"].cat.categories) == [*HEALTH.values()]
    assert data["health"].cat.codes.tolist() == [3, 0, 2, 1]
    assert data["reason"].tolist() == ["Cost", "No (8)", "No (9)", "No (8)"]
    assert data["town"].isna().tolist() == [False, True, False, True]


def test_the_missing_codes_of_spss_are_missing(tmp_path):
    table = pd.DataFrame({"age": [31.0, 999, 52], "health": [2.0, 9, 1]})
    labels = {"age": {999: "Refused"}, "health": HEALTH | {9: "Refused"}}
    missing = {"age": [999], "health": [{"lo": 8, "hi": 9}]}
    pyreadstat.write_sav(
        table, str(tmp_path / "a.sav"), variable_value_labels=labels, missing_ranges=missing
    )
    markers = {"age": "na_values", "health": "na_range"}
    values = {"age": [999], "health": [8, 9]}
    columns = [
        (
            name,
            serialize_labelled(
                table[name], labels[name], **{marker: serialize_vector("double", values[name])}
            ),
        )
        for name, marker in markers.items()
    ]
    write_rds(tmp_path / "a.rds", columns, 3)
    for name in ("a.sav", "a.rds"):
        data = read_file(tmp_path / name).data
        np.testing.assert_array_equal(data["age"], [31, np.nan, 52])
        assert data["health"].cat.codes.tolist() == [1, -1, 0]
        assert list(data["health"].cat.categories) == ["Poor", "Fair"]


def test_each_r_class_is_read_as_r_means_it_or_is_left_out_by_name(tmp_path):
    ids = np.array([2**60 + 1, -1, np.iinfo(np.int64).min])
    midnight = pd.Timestamp("2024-03-01", tz="Europe/Zurich")
    one_column = serialize_vector("integer", [3, 1])
    columns = {
        "id": serialize_vector("double", ids.view(float), class_=["integer64"]),
        "time": serialize_vector(
            "double",
            [midnight.timestamp(), np.nan, 0],
            class_=["POSIXct", "POSIXt"],
            tzone=["Europe/Zurich"],
        ),
        "day": serialize_vector("integer", [19783, None, 0], class_=["IDate", "Date"]),
        "scaled": serialize_vector("double", [-1, 0, 1.5], dim=one_column),
        "arm": serialize_vector(
            "integer", [2, 3, None], levels=["b", "a", None], class_=["factor"]
        ),
        "flag": serialize_vector("logical", [1, None, 0]),
        "count": serialize_vector("integer", [4, None, 2]),
        "month": serialize_vector("double", [2020, 2020.25, 2021], class_=["yearmon"]),
        "basis": serialize_vector("double", range(6), dim=serialize_vector("integer", [3, 2])),
        "nested": serialize_vector("list", [one_column] * 3),
    }
    twice = [("x", serialize_vector("double", [k, 1, 2])) for k in range(2)]
    write_rds(tmp_path / "a.rds", [*columns.items(), *twice], 3)
    table = read_file(tmp_path / "a.rds")
    data = table.data
    assert list(data) == list(columns)[:7]
    assert data["id"].tolist() == [2**60 + 1, -1, pd.NA]
    assert data["time"].iloc[0] == midnight and data["time"].iloc[0].day == 1
    assert data["day"].tolist() == [pd.Timestamp("2024-03-01"), pd.NaT, pd.Timestamp(0)]
    assert data["scaled"].tolist() == [-1, 0, 1.5]
    assert list(data["arm"].cat.categories) == ["b", "a", "<NA>"]
    assert data["arm"].cat.codes.tolist() == [1, 2, -1]
    assert data["flag"].tolist() == [True, pd.NA, False]
    np.testing.assert_array_equal(data["count"], [4, np.nan, 2])
    notes = " ".join(table.notes)
    for cause in ("repeats 'x'", "'month' was left out, since it is of R's class 'yearmon'"):
        assert cause in notes
    assert "'basis' was left out, since it is a matrix of 2" in notes and "'nested'" in notes


@pytest.mark.parametrize("suffix", [".parquet", ".feather"])
def test_an_arrow_file_is_the_same_table_as_in_python(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    arms = ["treated", "control", "treated"]
    arrow = pa.table({"arm": pa.array(arms).dictionary_encode(), "id": [2**60, 2**60 + 1, None]})
    (parquet.write_table if suffix == ".parquet" else feather.write_feather)(arrow, path)
    data = read_file(path).data
    assert list(data["arm"].cat.categories) == ["control", "treated"]
    assert data["id"].tolist() == [2**60, 2**60 + 1, pd.NA]
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"arm": arms}, {"arm": pl.Enum(["treated", "control"])})
    (frame.write_parquet if suffix == ".parquet" else frame.write_ipc)(path)
    assert list(read_file(path).data["arm"].cat.categories) == ["treated", "control"]


def test_text_that_is_aligned_with_spaces(tmp_path):
    lines = [
        "  site      x     y  ",
        "  Bern   1.50    12",
        "  Chur  -0.25     7 ",
        "  Sion  10.00  1200",
    ]
    (tmp_path / "a.dat").write_text("\n".join(lines))
    expected = {"site": ["Bern", "Chur", "Sion"], "x": [1.5, -0.25, 10], "y": [12, 7, 1200]}
    assert read_file(tmp_path / "a.dat").data.to_dict("list") == expected


@pytest.mark.parametrize(("width", "text_count"), [(2, 0), (2, 1), (3, 1), (3, 2), (4, 2), (6, 0)])
@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize("note", [["Source:", "the registry"], ["Exported", 2024]])
def test_a_chart_sheet_and_a_note_above_the_header(tmp_path, width, text_count, gap, note):
    expected = pd.DataFrame(np.random.default_rng(0).normal(size=(9, width))).add_prefix("x")
    expected = expected.assign(**{f"x{k}": ["a", "b", "c"] * 3 for k in range(text_count)})
    book = openpyxl.Workbook()
    for row in (note, *[[]] * gap, list(expected), *expected.to_numpy().tolist()):
        book.active.append(row)
    book.create_chartsheet("plot", 0).add_chart(openpyxl.chart.BarChart())
    book.save(tmp_path / "a.xlsx")
    assert read_file(tmp_path / "a.xlsx").data.round(9).to_dict() == expected.round(9).to_dict()


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(3, 5), st.integers(0, 6))
def test_one_table_gives_one_selection_in_every_format(
    tmp_path_factory, seed, level_count, missing_count
):
    rng = np.random.default_rng(seed)
    row_count = 220
    names = rng.permutation(["Poor", "Fair", "Good", "Très bien", "None"])[:level_count]
    codes = np.sort(rng.choice(90, level_count, replace=False))
    level = rng.permutation(row_count) % level_count
    day = rng.permutation(row_count)
    coded = pd.DataFrame(
        {
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D"),
            "age": rng.integers(20, 70, row_count).astype(float),
            "health": codes[level].astype(float),
            "town": rng.choice(["Zürich", "Bern", "Chur"], row_count).astype(object),
            "y": (level + 2 * np.sin(day / 6) + rng.normal(size=row_count)).round(4),
        }
    )
    for name, marker in (("age", np.nan), ("health", np.nan), ("town", "")):
        coded.loc[rng.choice(row_count, missing_count), name] = marker
    labels = {
        "age": {69: "69 or more"},
        "health": dict(zip(codes.tolist(), names.tolist(), strict=True)),
    }
    health = pd.Categorical(coded["health"].map(labels["health"]), names, ordered=True)
    table = coded.assign(health=health, town=coded["town"].replace("", None))

    def run_selection(data):
        formula = "y ~ age + health + town"
        result = bb.select(formula, data, missing="drop", bags=32, random_seed=1, cores=1)
        return result.inclusion(), result.coefficients(), result.counts.sizes["unit"]

    directory = tmp_path_factory.mktemp("formats")
    for suffix in ("dta", "sav", "rds"):
        write_labelled(directory / f"a.{suffix}", coded, labels)
    table.to_parquet(directory / "a.parquet")
    table.to_feather(directory / "a.feather")
    table.to_csv(directory / "text.csv", index=False)
    table.to_excel(directory / "text.xlsx", index=False)
    inclusion, coefficients, unit_count = run_selection(table)
    assert unit_count < row_count / 2
    for path in directory.iterdir():
        actual = run_selection(read_file(path).data)
        pd.testing.assert_frame_equal(actual[0], inclusion, atol=1e-6, obj=path.name)
        assert actual[2] == unit_count
        # Text has no order of levels, so it has another reference level.
        if path.stem != "text":
            pd.testing.assert_frame_equal(actual[1], coefficients, atol=1e-6, obj=path.name)
