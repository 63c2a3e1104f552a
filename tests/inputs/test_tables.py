"""Every kind of table gives the design of the plain one, and gives it again once saved."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bayesbag.inputs.formulas import Design
from bayesbag.inputs.tables import with_plain_columns, with_text_names
from bayesbag.storage.netcdf import Record, read_document, write_document

FORMULA = "y ~ log(x) + . - name + C(cyl) + I(on + on) + cyl:g"


def as_table(data):
    return with_plain_columns(with_text_names(data))


def plain():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "y": rng.normal(size=24),
            "cyl": rng.choice([4, 6, 8], 24),
            "x": rng.integers(1, 99, 24) / 4,
            "g": ["c", "b", "a"] * 8,
            "size": pd.Categorical(["high", "low"] * 12, ["low", "high"]),
            "on": rng.random(24) > 0.5,
            "day": pd.to_datetime(["2020-03-01", "2020-01-01", "2020-02-01"]).repeat(8),
            "name": [f"n{row}" for row in range(24)],
        }
    )
    data.loc[3, "x"], data.loc[5, "g"] = np.nan, None
    return data


def arrow(data, **changes):
    columns = {name: pa.array(column) for name, column in data.items()}
    columns["size"] = pa.array(data["size"].cat.as_ordered())
    return pa.table(columns | {name: change(columns[name]) for name, change in changes.items()})


def polars(data, **dtypes):
    pl = pytest.importorskip("polars")
    columns = {name: column.tolist() for name, column in data.items()}
    columns["g"][5], columns["day"] = None, data.day.dt.date.tolist()
    dtypes = {name: getattr(pl, dtype) for name, dtype in dtypes.items()}
    return pl.DataFrame(columns).cast({"size": pl.Enum(["low", "high"]), **dtypes})


def with_gaps(data):
    """Missing where another column is already."""
    data = data.astype({"cyl": "Int8", "on": "boolean"})
    data.loc[3, ["cyl", "on", "day"]] = None
    return data


KINDS = {
    "dict": lambda d: dict(d.items()),
    "nullable": lambda d: d.convert_dtypes(),
    "gaps": with_gaps,
    "objects": lambda d: with_gaps(d).astype(dict.fromkeys(["cyl", "x", "on", "day"], object)),
    "pyarrow": lambda d: with_gaps(d).convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda d: d.astype({"x": "float16", "cyl": "uint8"}),
    "decimal": lambda d: d.assign(x=d.x.map(Decimal), cyl=list(map(Decimal, d.cyl.tolist()))),
    "sparse": lambda d: d.astype(
        {"x": "Sparse[float]", "cyl": "Sparse[int]", "on": "Sparse[bool]"}
    ),
    "dates": lambda d: d.assign(day=d.day.dt.date),
    "periods": lambda d: d.assign(day=d.day.dt.to_period("M")),
    "zoned": lambda d: d.assign(day=d.day.dt.tz_localize("UTC")),
    "arrow": lambda d: arrow(with_gaps(d), g=lambda g: g.cast(pa.large_string())),
    "arrow from pandas": lambda d: pa.Table.from_pandas(d.set_axis(np.arange(24) ** 2)),
    "arrow columns": lambda d: dict(zip(d, arrow(d).columns, strict=True)),
    "dictionary": lambda d: arrow(
        d, g=lambda g: g.dictionary_encode(), x=lambda x: x.cast(pa.decimal128(9, 2))
    ).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": polars,
    "lazy polars": lambda d: polars(d, g="Categorical", cyl="Int8", x="Float32").lazy(),
}


def assert_same(design, other):
    assert (design.names, design.terms) == (other.names, other.terms)
    np.testing.assert_array_equal(np.c_[design.x, design.y], np.c_[other.x, other.y])


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_as_the_plain_table(kind, tmp_path):
    right, design = (Design(FORMULA, data, "drop") for data in (plain(), KINDS[kind](plain())))
    assert_same(design, right)
    assert {"size[T.high]", "g[T.b]", "C(cyl)[T.6]", "day[T.2020-02-01]"} <= set(design.names)
    np.testing.assert_array_equal(
        design.new_rows(as_table(KINDS[kind](plain()))[6:], False).x, right.x[4:]
    )
    write_document(Record("table", {"used": design.used}), 1, tmp_path / "used.nc")
    saved = read_document(tmp_path / "used.nc", 1)[0].fields["used"]
    assert_same(Design(FORMULA, saved, "drop"), right)
    assert saved["name"].isna().all()


def test_polars_has_two_kinds_of_missing_and_keeps_large_codes():
    pl = pytest.importorskip("polars")
    table = as_table(pl.DataFrame({"x": [1.0, None, np.nan], "code": [2**60 + 1, None, 0]}))
    assert table.x.isna().tolist() == [False, True, True]
    assert table.code[0] == 2**60 + 1
    widest = pl.DataFrame({"code": pl.Series([2**60 + 1, None], dtype=pl.Int128)})
    assert as_table(widest).code.tolist() == [2**60 + 1, pd.NA]
    design = Design("y ~ C(cyl) + g", plain(), "drop")
    assert design.new_rows(pl.DataFrame({"cyl": [8.0], "g": ["b"]}), False).x.tolist() == [
        [1, 0, 1, 1, 0]
    ]


@pytest.mark.parametrize(
    "dated",
    [
        lambda days: days,
        lambda days: days.dt.date,
        lambda days: days.dt.to_period("D"),
        lambda days: days - days[0],
        lambda days: days.astype("timestamp[ms][pyarrow]"),
    ],
)
def test_few_dates_are_a_factor_and_many_are_refused(dated):
    data = plain()
    design = Design("y ~ day", data.assign(day=dated(data.day)))
    np.testing.assert_array_equal(design.x[:, 1:], np.c_[data.day.dt.month] == [2, 3])
    with pytest.raises(ValueError, match=r"'day' has 24 different.*number"):
        Design("y ~ day", data.assign(day=dated(pd.Series(pd.date_range("2020", periods=24)))))


def test_a_table_keeps_its_index_and_is_a_copy():
    data = pd.DataFrame({0: [1.5, 2], 1: ["a", "b"]}, index=["r", "r"])
    table = as_table(data)
    table.iloc[0, 0] = 9
    assert (list(table), list(table.index), data.iloc[0, 0]) == (["0", "1"], ["r", "r"], 1.5)
    with pytest.raises(TypeError, match=r"Polars.*got list"):
        as_table([1, 2])
