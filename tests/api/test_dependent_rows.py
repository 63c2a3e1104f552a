"""Blocks for rows that depend on their neighbours, and cautions where the remedy is unclear."""

import bambi as bmb
import calibration
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from calibration import clusters, series
from scipy import stats

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.influence import dependence
from tests.oracles import words

DATED = series(np.random.default_rng(1), 0.8)
CLEARED = "no clear overconfidence"


def regression(data, formula="y ~ x", **options):
    return bb.conjugate.LinearRegression.from_formula(formula, data, **options)


def slope(rows):
    return np.polyfit(rows.x, rows.y, 1)[0]


def rivals(data):
    return {f: regression(data, f, prior=bb.conjugate.GPrior()) for f in ("y ~ x", "y ~ 1")}


VERBS = {
    "sample": lambda data, **options: bb.sample(regression(data), **options),
    "compare": lambda data, **options: bb.compare(rivals(data), **options),
    "select": lambda data, **options: bb.select("y ~ x", data, **options),
    "bag": lambda data, **options: bb.bag(slope, data, cores=1, **options),
}


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_takes_blocks(verb, tmp_path):
    def run(data, **options):
        return VERBS[verb](data, bags=32, random_seed=1, **options)

    undated = DATED.reset_index(drop=True)
    by_default = run(DATED)
    assert 10 <= by_default.counts.sizes["unit"] <= 40 and "rows are dated" in words(by_default)
    assert by_default.counts.unit.values[0].startswith("2020-01-01 to 2020-01-")
    assert run(undated, groups=bb.Blocks()).counts.shape == by_default.counts.shape
    assert run(DATED, groups=bb.Blocks(1)).counts.sizes["unit"] == 200
    assert run(series(np.random.default_rng(1), 0)).counts.sizes["unit"] == 200
    given = run(undated, groups=bb.Blocks(30))
    pd.testing.assert_frame_equal(
        given.summary(), run(undated, groups=np.arange(200) // 30).summary()
    )
    by_default.save(tmp_path / "fit.nc")
    assert words(bb.load(tmp_path / "fit.nc")) == words(by_default)
    if verb != "bag":
        assert "groups=bb.Blocks()" in words(run(undated))
        assert "holds up" not in words(run(undated)) and CLEARED not in words(run(undated))


@pytest.mark.parametrize(
    "dress",
    [
        lambda data: data.to_period(),
        lambda data: data.set_axis(data.index.date),
        lambda data: data.set_axis(data.index.astype(str)),
        lambda data: data.tz_localize("Europe/Oslo"),
        lambda data: data.reset_index(names="day"),
        lambda data: data.sample(frac=1, random_state=0),
        lambda data: pd.concat({"a": data, "b": data}),
    ],
)
def test_dates_in_any_form_and_order_give_the_same_blocks(dress):
    plain, dressed = (
        bb.sample(regression(d), bags=4, random_seed=1) for d in (DATED, dress(DATED))
    )
    np.testing.assert_array_equal(dressed.counts, plain.counts)


def test_blocks_stay_within_strata_and_reach_a_function_whole():
    seen = []
    options = {"bags": 20, "scheme": "bootstrap", "cores": 1, "strata": np.arange(12) >= 5}
    bb.bag(lambda rows: seen.append(rows) or 0, np.arange(12), groups=bb.Blocks(3), **options)
    blocks = {0: [0, 1, 2], 3: [3, 4], 5: [5, 6, 7], 8: [8, 9, 10], 11: [11]}
    for rows in seen:
        assert [row for first in rows if first in blocks for row in blocks[first]] == list(rows)
    assert any(len(set(rows)) < len(rows) for rows in seen)


def test_bad_blocks_are_refused():
    with pytest.raises(ValueError, match="length of a block must be a whole number"):
        bb.Blocks(2.5)
    with pytest.raises(TypeError, match=r"write bb.Blocks\(\)"):
        bb.sample(regression(DATED), groups=bb.Blocks)
    with pytest.raises(ValueError, match="one of 200 holds all 200 rows"):
        bb.sample(regression(DATED), groups=bb.Blocks(200))
    with pytest.raises(ValueError, match="blocks of a given length"):
        bb.sample(regression(DATED), groups=bb.Blocks(), bags=np.ones((2, 200), int))


@pytest.mark.parametrize("rho", [0.5, 0.8])
def test_the_length_is_that_of_politis_and_whites_formula(rho):
    influence = series(np.random.default_rng(0), rho, 20_000)[["x"]].to_numpy()
    best = (1.5 * 20_000 * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    assert dependence.block_length(influence, 20_000) == pytest.approx(best, rel=0.3)


def test_rows_sorted_by_their_response_raise_no_caution():
    data = series(np.random.default_rng(2), 0).sort_values("y", ignore_index=True)
    assert CLEARED in words(bb.sample(regression(data), random_seed=1))


def test_a_dated_pymc_model_gets_blocks_and_a_right_autoregression_none():
    with pm.Model(coords={"day": DATED.index}) as wrong:
        mean = pm.Normal("a") + pm.Normal("b") * DATED.x.values
        pm.Normal("y", mean, pm.HalfNormal("s", 3), observed=DATED.y, dims="day")
    fit = bb.sample(wrong, bags=200, random_seed=1)
    assert "blocks" in fit.heading and fit.summary()["overconfident"]["a"]
    with pm.Model(coords={"day": DATED.index}) as right:
        start, rho = pm.Normal.dist(0, 9), pm.Normal("rho", shape=1)
        pm.AR("x", rho, 1, init_dist=start, observed=DATED.x, dims="day")
    fit = bb.sample(right, bags=400, random_seed=1)
    assert "200 rows" in fit.heading and CLEARED in words(fit)
    x, counts = DATED.x.values, fit.counts.values[:, 1:]
    means = counts @ (x[1:] * x[:-1]) / (precisions := 1 + counts @ x[:-1] ** 2)
    sd = np.sqrt(means.var() + np.mean(1 / precisions))
    assert fit.summary().loc["rho[0]", ["mean", "sd"]].tolist() == pytest.approx(
        [means.mean(), sd], abs=0.05 * sd
    )


Y = np.random.default_rng(0).normal(size=12).cumsum()
START = {"init_dist": pm.Normal.dist(0, 9), "observed": Y}
FIRST = stats.norm.logpdf(Y, 0, 9)


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        (
            lambda s: pm.AR("y", [0.5, 0.2], s, **START),
            [*FIRST[:2], *stats.norm.logpdf(Y[2:], 0.5 * Y[1:-1] + 0.2 * Y[:-2])],
        ),
        (
            lambda s: pm.GaussianRandomWalk("y", 0.1, s, **START),
            [FIRST[0], *stats.norm.logpdf(np.diff(Y), 0.1)],
        ),
        (
            lambda s: pm.EulerMaruyama("y", 1.0, lambda x, s: (-0.3 * x, s), (s,), **START),
            [FIRST[0], *stats.norm.logpdf(Y[1:], 0.7 * Y[:-1])],
        ),
    ],
)
def test_an_observed_series_is_split_into_its_steps(process, expected):
    with pm.Model() as model:
        process(pm.HalfNormal("s"))
    [found] = fitter_of(model, Settings())._samplers.density.pointwise(np.zeros((1, 1)))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_repeated_measures_name_their_variable():
    data = clusters(np.random.default_rng(0)).assign(age=np.arange(300) % 37)
    for named in (
        data,
        data.assign(site=data.site.map("site {}".format)),
        data.convert_dtypes(dtype_backend="pyarrow")[["site"]].join(data[["x", "y"]]),
    ):
        printed = words(bb.sample(regression(named), random_seed=1))
        assert "groups='site'" in printed and CLEARED not in printed
    for option in ("groups", "strata"):
        assert not bb.sample(regression(data), random_seed=1, **{option: "site"}).cautions
    with pm.Model():
        site = pm.Data("site", data.site.values)
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=30)
        pm.Normal("y", level[site] + pm.Normal("b") * data.x.values, observed=data.y)
        printed = words(bb.sample(bags=100, random_seed=1))
    assert (
        "groups='site'" in printed and "where the prior" not in printed and CLEARED not in printed
    )


def test_pairs_are_named_and_fixed_effects_are_not():
    rng, pair = np.random.default_rng(0), np.arange(160) % 80
    data = pd.DataFrame({"pair": pair, "x": np.arange(160) // 80})
    data["y"] = rng.normal(0, 2, 80)[pair] + rng.normal(size=160)
    assert "groups='pair'" in words(bb.sample(regression(data), bags=50, random_seed=1))
    data = clusters(rng, 8, 30).assign(x=rng.normal(size=240))
    assert not bb.sample(regression(data, "y ~ x + C(site)"), bags=50, random_seed=1).cautions


def test_a_missed_predictor_and_the_response_are_no_clusters():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=600), "age": rng.integers(20, 60, 600)})
    data["y"] = np.round(data.x + data.age / 5 + rng.normal(size=600))
    data["copy"] = data.y.astype(str)
    assert not bb.sample(regression(data), bags=50, random_seed=1).cautions


@pytest.mark.parametrize("kind", ["sandwich", "cluster", "Newey-West"])
def test_sampling_sd_is_the_robust_standard_error(kind):
    rng = np.random.default_rng(0)
    if kind == "sandwich":
        data, groups, robust = clusters(rng, 1000, 1), None, {"cov_type": "HC0"}
        data["y"] += np.abs(data.x) * rng.normal(size=1000)
    elif kind == "cluster":
        data, groups = clusters(rng, 1000, 5), "site"
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": data.site}}
    else:
        data, groups = series(rng, 0.8, 20_000), bb.Blocks(20)
        robust = {"cov_type": "HAC", "cov_kwds": {"maxlags": 19}}
    summary = bb.sample(regression(data), groups=groups, random_seed=1).summary("beta")
    errors = smf.ols("y ~ x", data).fit(**robust).bse
    np.testing.assert_allclose(summary["sampling_sd"], errors, rtol=0.07)
    assert (errors.values > 1.15 * summary["standard_sd"].values).any()


def fit_quickly(model, **options):
    return bb.sample(model, bags=100, random_seed=1, **options)


@pytest.mark.parametrize("time_name", ["year", "step"])
def test_a_steep_trend_does_not_hide_autocorrelation(time_name):
    for seed in range(10):
        data = calibration.make_trending_series(np.random.default_rng(seed), time_name, 150)
        fit = fit_quickly(regression(data, f"y ~ {time_name}"))
        assert CLEARED not in words(fit)
        assert ("blocks" in fit.heading) == (time_name == "year")


def test_a_random_walk_has_too_long_a_memory_for_blocks():
    for seed in range(5):
        data = calibration.make_random_walk(np.random.default_rng(seed))
        for groups in (None, bb.Blocks(), bb.Blocks(5)):
            assert "too long" in fit_quickly(regression(data), groups=groups).cautions[0]
    assert not fit_quickly(regression(DATED)).cautions


@pytest.mark.parametrize("groups", [None, bb.Blocks(), bb.Blocks(20)])
def test_blocks_follow_shuffled_dates(groups):
    expected = fit_quickly(regression(DATED), groups=groups).summary()
    shuffled = DATED.sample(frac=1, random_state=0)
    for data in (shuffled, shuffled.reset_index(names="day")):
        actual = fit_quickly(regression(data), groups=groups).summary()
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


def test_irregular_dates_in_a_column_are_named_and_order_no_blocks():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.geometric(0.02, 200).cumsum(), "D")
    shuffled = DATED.assign(day=days).sample(frac=1, random_state=0, ignore_index=True)
    assert "close in 'day'" in fit_quickly(regression(shuffled)).cautions[0]
    undated = DATED.reset_index(drop=True)
    with_births = undated.assign(born=rng.permutation(days), year=rng.integers(1950, 1980, 200))
    actual, expected = (
        fit_quickly(regression(data), groups=bb.Blocks(20)) for data in (with_births, undated)
    )
    pd.testing.assert_frame_equal(actual.summary(), expected.summary())


@pytest.mark.parametrize("site_count", [3, 4, 20])
@pytest.mark.parametrize("dtype", [float, "Int64", "string"])
def test_few_clusters_and_clusters_with_a_missing_label_are_named(site_count, dtype):
    data = clusters(np.random.default_rng(0), site_count, 15).astype({"site": dtype})
    data.loc[0, "site"] = None
    printed = words(fit_quickly(regression(data)))
    assert "groups='site'" in printed and CLEARED not in printed


def test_a_predictor_with_few_values_is_no_cluster():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": np.arange(300) % 3, "sex": rng.integers(2, size=300)})
    data["y"] = data.sex + rng.normal(0, 1 + data.dose)
    for formula in ("y ~ dose", "y ~ C(dose)"):
        assert not fit_quickly(regression(data, formula)).cautions


def test_unused_columns_keep_the_level_of_false_cautions():
    rngs = map(np.random.default_rng, range(60))
    assert sum(calibration.has_needless_caution(137, True, rng) for rng in rngs) <= 3


def test_rows_of_trials_that_disagree_are_not_cleared():
    rng = np.random.default_rng(0)
    for model, expected in [
        (calibration.make_totals(rng, 11, 10), "rows disagree"),
        (bb.conjugate.BetaBinomial([58, 60, 63], 200), "too few to show"),
    ]:
        printed = words(fit_quickly(model))
        assert expected in printed and "units='rows'" in printed and CLEARED not in printed
    fits = (fit_quickly(calibration.make_totals(rng, 11, 1)) for _ in range(40))
    assert sum(CLEARED in words(fit) for fit in fits) >= 34


def test_a_grouping_that_crosses_or_contains_the_groups_is_named():
    rng = np.random.default_rng(0)
    data = calibration.make_crossed_groups(rng)
    printed = words(fit_quickly(regression(data, "y ~ 1"), groups="plate"))
    assert "'sample' was held fixed" in printed and CLEARED not in printed
    assert not fit_quickly(regression(data, "y ~ sample"), groups="plate").cautions
    for groups in (["plate", "sample"], [data.plate, data["sample"]], data[["plate", "sample"]]):
        with pytest.raises(ValueError, match=r"one grouping.*run once with each"):
            fit_quickly(regression(data, "y ~ 1"), groups=groups)
    nested = clusters(rng, 12, 30).sort_values("site").assign(room=np.arange(360) // 5)
    assert "'site' was held fixed" in fit_quickly(regression(nested), groups="room").cautions[0]
    assert not fit_quickly(regression(nested), groups="site").cautions


def test_a_mixed_model_says_which_of_its_crossed_effects_was_held_fixed():
    data = calibration.make_crossed_groups(np.random.default_rng(0), plate_sd=1)
    model = bmb.Model("y ~ (1|plate) + (1|sample)", data)
    printed = words(bb.sample(model, groups="plate", bags=16, random_seed=1))
    assert "'sample' was held fixed" in printed and "groups='sample'" in printed
