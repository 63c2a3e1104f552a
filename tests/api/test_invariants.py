"""A table's file format, and the order of its labelled rows and columns, change no result."""

import bambi
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pyreadstat
import pytest
import rdata
from typer.testing import CliRunner

import bayesbag as bb
from bayesbag.cli.commands import app

ROW_COUNT = 240
RNG = np.random.default_rng(0)
CLUSTER = np.arange(ROW_COUNT) // 8
DATA = pd.DataFrame(
    {
        "g": CLUSTER,
        "x": RNG.normal(size=ROW_COUNT),
        "dose": RNG.integers(1, 4, ROW_COUNT),
        "age": RNG.integers(20, 90, ROW_COUNT),
        "site": RNG.choice(["Zürich", "Bern", "New York"], ROW_COUNT),
        "half": np.where(CLUSTER % 2, "odd", "even"),
    }
)
DATA["y"] = 0.2 * DATA.x + RNG.normal(0, 2, 30)[CLUSTER] + RNG.normal(size=ROW_COUNT)
INCOMPLETE = DATA.assign(
    x=DATA.x.mask(DATA.index % 41 == 3),
    site=DATA.site.mask(DATA.index % 37 == 5),
    visits=pd.Series(RNG.integers(0, 3, ROW_COUNT)).mask(DATA.index % 53 == 7),
)


def write_stata(table, path):
    """As after Stata's ``compress``, which stores whole numbers in the smallest type."""
    table.astype({"age": "int8", "dose": "int8"}).to_stata(path, write_index=False, version=118)


def write_rds(table, path):
    """R has integers with missing values, and its numbers are otherwise doubles."""
    texts = {name: table[name].to_numpy(object, na_value=None) for name in ("site", "half")}
    table = table.assign(**{name: pd.Series(text, dtype=object) for name, text in texts.items()})
    rdata.write_rds(path, table.astype({"visits": "Int32", "dose": float, "g": float}))


WRITERS = {
    "tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "feather": lambda table, path: table.to_feather(path),
    "dta": write_stata,
    "sav": lambda table, path: pyreadstat.write_sav(table, str(path)),
    "rds": write_rds,
}
MODEL_FILE = """
import bayesbag as bb

def model(data):
    columns = data[["x", "visits"]].assign(square=data.age * data.age, bern=data.site == "Bern")
    return bb.conjugate.LinearRegression(columns.astype(float), data.y)
"""


def run_commands(path):
    """Return the tables of a selection, a posterior and a prediction, all made from the file."""
    model_path = path.with_name("model.py")
    model_path.write_text(MODEL_FILE)
    formula = "y ~ x + site + C(dose) + C(visits) + I(age * age)"
    tables = []
    for arguments in (
        ["select", path, "--formula", formula, "--groups", "g", "--strata", "half"],
        ["sample", model_path, path, "--labels", "age"],
    ):
        saved = path.with_name(f"{arguments[0]}.nc")
        options = ["--missing", "drop", "--bags", 60, "--random-seed", 1, "--save", saved]
        CliRunner().invoke(app, list(map(str, arguments + options)), catch_exceptions=False)
        result = bb.load(saved)
        tables += [result.summary(), result.counts.to_pandas().rename(columns=str)]
        if arguments[0] == "select":
            tables.append(result.coefficients())
    return tables


@pytest.fixture(scope="module")
def csv_tables(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    INCOMPLETE.to_csv(path, index=False)
    return run_commands(path)


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_file_format_changes_no_result(suffix, csv_tables, tmp_path):
    WRITERS[suffix](INCOMPLETE, tmp_path / f"data.{suffix}")
    for actual, expected in zip(run_commands(tmp_path / f"data.{suffix}"), csv_tables, strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-7)


def make_pymc_model(table):
    with pm.Model(coords={"row": table.index}) as model:
        mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * table.x.to_numpy()
        pm.Normal("y", mean, 2, observed=table.y.to_numpy(), dims="row")
    return model


def sample_formula(table, **options):
    return bb.sample(bb.conjugate.LinearRegression.from_formula("y ~ x + site", table), **options)


FRONT_ENDS = {
    "formula": sample_formula,
    "series": lambda table, **options: bb.sample(bb.conjugate.Normal(table.y), **options),
    "select": lambda table, **options: bb.select("y ~ x + site + age", table, **options),
    "bag": lambda table, **options: bb.bag(lambda d: d.y.median(), table, cores=1, **options),
    "bambi": lambda table, **options: bb.sample(bambi.Model("y ~ x", table), **options),
    "pymc": lambda table, **options: bb.sample(make_pymc_model(table), **options),
}


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_the_order_of_rows_columns_and_series_changes_no_result(front_end):
    """The same bags of groups are given to each fit, which leaves little Monte Carlo error."""
    fit = FRONT_ENDS[front_end]

    def shuffle(values, seed):
        return values.sample(frac=1, random_state=seed)

    names = "group " + DATA.g.astype(str)
    original = fit(DATA, groups=DATA.g, strata=DATA.half, labels=names, bags=40, random_seed=1)
    counts = original.counts.to_pandas()
    reordered_table = shuffle(DATA, 0).iloc[:, ::-1]
    reordered = fit(
        reordered_table,
        groups=DATA.g,
        strata=shuffle(DATA.half, 1),
        labels=shuffle(names, 2),
        bags=counts[names[reordered_table.index].unique()].to_numpy(),
        random_seed=1,
    )
    pd.testing.assert_frame_equal(
        reordered.counts.to_pandas()[counts.columns], counts, check_dtype=False
    )
    expected = original.summary()
    columns = expected.columns.intersection(
        ["mean", "sd", "standard_mean", "standard_sd", "weight", "standard_weight", "value"]
    )
    assert len(columns)
    tolerance = 0.02 if front_end in ("bambi", "pymc") else 1e-8
    pd.testing.assert_frame_equal(
        reordered.summary()[columns], expected[columns], check_like=True, atol=tolerance, rtol=0
    )


def get_groups(fit):
    """Return each row's group."""
    units = fit.run.bags.units
    return list(units.labels[units.unit_of_row])


def test_groups_of_a_table_that_is_sorted_otherwise():
    model = bb.conjugate.Normal(DATA.sort_values("x").y)
    summary = bb.sample(model, groups=DATA.g, random_seed=1).summary()
    cluster_error = DATA.groupby("g").y.mean().sem()
    assert summary.loc["mu", "sampling_sd"] == pytest.approx(cluster_error, rel=0.1)


SORTED = DATA.sort_values("x")
FILTERED = DATA[DATA.age > 30]
BY_NAME = DATA.set_axis([f"row {k}" for k in DATA.index])
STACKED = DATA.set_axis(DATA.index % 120)
INCOMPLETE_SORTED = INCOMPLETE.sort_values("age")
COMPLETE_SORTED = INCOMPLETE_SORTED.dropna(subset=["x", "site"])


@pytest.mark.parametrize(
    ("table", "groups", "expected"),
    [
        (DATA, SORTED.g, DATA.g),
        (DATA, SORTED.g.to_xarray(), DATA.g),
        (FILTERED, DATA.g, FILTERED.g),
        (INCOMPLETE_SORTED, DATA.g, COMPLETE_SORTED.g),
        (INCOMPLETE_SORTED, INCOMPLETE_SORTED.g, COMPLETE_SORTED.g),
        (BY_NAME, BY_NAME.g[::-1], DATA.g),
        # From here on, one side has no labels, or both have the same.
        (BY_NAME, DATA.g, DATA.g),
        (STACKED, STACKED.g, DATA.g),
        (STACKED, DATA.g, DATA.g),
        (SORTED, SORTED.g.to_numpy(), SORTED.g),
        (SORTED.to_dict("list"), SORTED.g, SORTED.g),
        (pl.DataFrame(SORTED.to_dict("list")), SORTED.g, SORTED.g),
    ],
)
def test_a_series_is_matched_by_index_where_the_rows_have_labels(table, groups, expected):
    model = bb.conjugate.LinearRegression.from_formula("y ~ x + site", table, missing="drop")
    assert get_groups(bb.sample(model, groups=groups, bags=2)) == list(expected)


def test_rows_without_labels_are_matched_by_position():
    table = SORTED
    with pm.Model() as pymc_model:
        pm.Normal("y", pm.Normal("mu"), observed=table.y.to_numpy())
    for model in (pymc_model, bb.conjugate.Normal(table.y.to_numpy())):
        for groups in (table.g, table.g.set_axis(3 * DATA.index)):
            assert get_groups(bb.sample(model, groups=groups, bags=2)) == list(table.g)


@pytest.mark.parametrize("option", ["groups", "strata", "labels"])
@pytest.mark.parametrize(
    ("table", "series", "message"),
    [
        (FILTERED.reset_index(drop=True), FILTERED.g, "lacks .* of the rows' labels"),
        (STACKED, STACKED.g[::-1], "some labels are repeated"),
    ],
)
def test_an_index_that_does_not_match_is_refused(option, table, series, message):
    with pytest.raises(ValueError, match=f"{option} is a Series.*{message}.*to_numpy"):
        sample_formula(table, **{option: series})


def test_one_label_for_each_group_follows_its_index():
    names = "group " + DATA.g.astype(str)
    for labels in (names.groupby(DATA.g).first(), names.drop_duplicates()):
        fit = sample_formula(SORTED, groups="g", labels=labels, bags=2)
        assert get_groups(fit) == list(names[SORTED.index])


def test_the_series_of_a_closed_form_are_matched_to_its_first():
    summaries = [
        bb.sample(bb.conjugate.GammaPoisson(DATA.dose, exposure), bags=20, random_seed=1).summary()
        for exposure in (DATA.age, SORTED.age)
    ]
    pd.testing.assert_frame_equal(*summaries)


def test_a_default_index_labels_the_rows_of_a_design_and_of_a_functions_series():
    fit = bb.sample(bb.conjugate.LinearRegression(DATA[["x"]], SORTED.y), groups=SORTED.g, bags=2)
    assert get_groups(fit) == list(DATA.g)
    np.testing.assert_array_equal(fit.idata.observed_data["y"], DATA.y)
    assert get_groups(bb.bag(np.mean, DATA.y, groups=SORTED.g, bags=2, cores=1)) == list(DATA.g)
