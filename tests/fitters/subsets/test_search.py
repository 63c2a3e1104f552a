"""The search, against enumeration of the same bags and against R's BMS."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbag as bb
from bayesbag.conjugate import GPrior, NormalInverseGamma, ZellnerSiow
from bayesbag.fitters.subsets import search
from tests.oracles import words


def both(formula, data, **options):
    methods = ("enumerate", "search")
    return [bb.select(formula, data, method=m, random_seed=1, **options) for m in methods]


def noise(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x"), rng.normal(size=rows)


@pytest.fixture(scope="module")
def crime(table):
    return both("y ~ .", table("uscrime"))


def test_growth_has_the_inclusion_that_bms_finds(table):
    result = bb.select("y ~ .", table("growth"), labels="country", bags=32, random_seed=1)
    reference = table("growth_inclusion").set_index("Unnamed: 0")["PIP"]
    assert (result.inclusion().standard - reference).abs().max(skipna=False) < 0.02
    assert result.n_models == 2**41 and result.settings.model_prior == "uniform"
    with pytest.raises(ValueError, match="spread too thinly"):
        result.credible_set()


def test_uscrime_is_as_by_enumeration_within_the_stated_errors(crime):
    exact, found = crime
    ours, theirs = found.inclusion(), exact.inclusion()
    np.testing.assert_allclose(ours.bagged, theirs.bagged, atol=0.01)
    assert 0.3 < np.mean(((ours.standard - theirs.standard) / ours.standard_mcse) ** 2) < 3
    assert (ours.mcse > theirs.mcse).mean() > 0.7
    ours, theirs = found.summary(), exact.summary(200).loc[found.summary().index]
    assert (abs(ours.weight - theirs.weight) < 3 * ours.mcse).all()
    assert (abs(ours.standard_weight - theirs.standard_weight) < 4 * ours.standard_mcse).all()
    np.testing.assert_allclose(ours.standard_log_evidence, theirs.standard_log_evidence)
    assert len(found.credible_set(0.5)) == pytest.approx(len(exact.credible_set(0.5)), rel=0.15)


def test_stability_over_very_many_models_is_not_lifted_by_noise(crime):
    """0.1034 is from the bags that omit each row, of 256,000."""
    exact, found = (result.stability() for result in crime)
    for stability, most in ((exact, 0.004), (found, 0.01)):
        value, error = stability.root_mean_squares()["bagged"]
        assert error < most and abs(value - 0.106) < error and abs(value - 0.1034) < error
    np.testing.assert_allclose(found.table.standard, exact.table.standard, atol=0.02)
    assert (found.table.standard_winner == exact.table.standard_winner).all()
    exact, found = (result.inclusion_stability()[["standard", "bagged"]] for result in crime)
    np.testing.assert_allclose(found, exact, atol=0.006)


def test_where_models_are_too_many_to_follow_most_of_the_distance_is_found(table, monkeypatch):
    monkeypatch.setattr("bayesbag.results.selection_studies._MOST_UNSEEN", 0)
    stability = bb.select("y ~ .", table("uscrime"), method="search", random_seed=1).stability()
    assert 0.8 * 0.1034 < stability.bagged_mean_square**0.5 < 0.1034
    assert "at least 0.0" in words(stability) and stability.certificate is None


def test_near_copies_and_pairs_that_matter_only_together():
    data, y = noise(80, 12)
    data[["x1", "x2"]] = data[["x0"]].to_numpy() + 0.01 * data[["x1", "x2"]].to_numpy()
    data["x4"] = data.x3 + 0.02 * data.x4
    data["y"] = y + 3 * data.x0 + 25 * (data.x3 - data.x4) + 0.3 * data.x5
    exact, found = (r.inclusion() for r in both("y ~ .", data, bags=400, model_prior=0.1))
    np.testing.assert_allclose(found.bagged, exact.bagged, atol=0.01)
    np.testing.assert_allclose(found.standard, exact.standard, atol=0.02)


@settings(max_examples=12)
@given(
    st.integers(0, 1000),
    st.sampled_from([GPrior(), ZellnerSiow(), NormalInverseGamma(0.3, 2, 1.5)]),
    st.sampled_from(["uniform", "beta-binomial", 0.3]),
    st.sampled_from([(None, []), (2, []), (4, ["x1"])]),
)
def test_factors_interactions_copies_and_caps(seed, prior, model_prior, limits):
    data, y = noise(24, 3, seed)
    data = (data + 2).assign(f=["rare", *np.resize(["p", "q", "r"], 23)], copy=lambda d: 2 * d.x1)
    data["y"] = y + data.x0 + (data.f == "p")
    options = {
        "prior": prior,
        "model_prior": model_prior,
        "max_size": limits[0],
        "always": limits[1],
    }
    exact, found = both("y ~ x0 * x1 + copy + f * x2", data, bags=200, **options)
    np.testing.assert_allclose(found.inclusion().bagged, exact.inclusion().bagged, atol=0.015)
    np.testing.assert_allclose(found.inclusion().standard, exact.inclusion().standard, atol=0.025)
    theirs, ours = exact.coefficients(), found.coefficients()
    assert (abs(ours["mean"] - theirs["mean"]) <= 0.05 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"][:5], theirs["sd"][:5], rtol=0.2, atol=0.02)
    theirs, ours = exact.predict(data), found.predict(data)
    assert (abs(ours["mean"] - theirs["mean"]) < ours["mcse_mean"]).all()
    assert found.n_models == exact.n_models


def hidden_set(size):
    """Terms that say nothing until all of them are in, among others."""
    data, y = noise(100, 14)
    last = f"x{size - 1}"
    signal = data[last].copy()
    data[last] = 0.01 * signal - data.iloc[:, : size - 1].sum(axis=1)
    return data.assign(y=y + 1.05 * signal)


def test_a_mode_that_no_single_move_reaches_gets_its_weight():
    exact, found = (r.inclusion() for r in both("y ~ .", hidden_set(6), bags=200, model_prior=0.03))
    assert 0.1 < exact.bagged["x0"] < 0.9
    np.testing.assert_allclose(found.bagged, exact.bagged, atol=0.02)
    np.testing.assert_allclose(found.standard, exact.standard, atol=0.02)


def test_chains_that_cannot_cross_fail_the_check(monkeypatch):
    monkeypatch.setattr(search, "more_jumps", lambda jumps, inclusion: jumps)
    options = {"method": "search", "bags": 4, "model_prior": 0.03, "random_seed": 1}
    with pytest.raises(bb.BagError, match=r"all the data failed: its chains .* 'x0', 'x1'"):
        bb.select("y ~ .", hidden_set(6), **options)
    monkeypatch.setattr(search, "_LARGEST_ERROR", 1)
    with pytest.raises(bb.BagError, match=r"Bag \d+ failed: its chains of models still disagree"):
        bb.select("y ~ .", hidden_set(6), **options | {"bags": 40})
    monkeypatch.setattr(search, "_MOST_UNSETTLED", 16)
    kept = bb.select("y ~ .", hidden_set(6), **options | {"bags": 40})
    exact = bb.select("y ~ .", hidden_set(6), **options | {"bags": 40, "method": "enumerate"})
    assert "bags the chains never agreed" in words(kept)
    assert kept.inclusion().mcse["x0"] > 2 * exact.inclusion().mcse["x0"]


def test_more_columns_than_rows(tmp_path):
    data, y = noise(120, 1000)
    data["y"] = y + 1.5 * (data.x7 - data.x500 + data.x999)
    result = bb.select("y ~ .", data, bags=32, random_seed=1)
    table = result.inclusion()
    assert list(table.index[table.decision != "out"]) == ["x7", "x500", "x999"]
    assert result.stable_set().models == ["x7 + x500 + x999"]
    assert "beta-binomial" in words(result) and "1.1e+301 models" in words(result)
    result.save(tmp_path / "wide.nc")
    assert words(bb.load(tmp_path / "wide.nc")) == words(result)
    crowded = bb.select(
        "y ~ .", data.iloc[:20, -61:], model_prior="uniform", bags=16, random_seed=1
    )
    assert "nearly as many columns as a bag has rows" in crowded.verdict()[0]


def test_a_cap_that_shuts_real_terms_out_leads_the_printout():
    data, y = noise(200, 41)
    data["y"] = y + data.iloc[:, :10] @ np.linspace(0.6, 1.2, 10)
    free = bb.select("y ~ .", data, bags=32, random_seed=1)
    assert free.inclusion().bagged[:10].min() > 0.95 and "max_size" not in words(free)
    capped = bb.select("y ~ .", data, max_size=6, bags=32, random_seed=1)
    assert repr(capped).split("\n\n")[1].startswith("max_size is shaping this answer")


@pytest.mark.parametrize(
    ("family", "method"),
    [("gaussian", "search"), ("bernoulli", "search"), ("bernoulli", "enumerate")],
)
def test_saving_extending_and_resuming(family, method, tmp_path):
    data, y = noise(40, 4)
    data["y"] = 1.0 * (y + data.x0 > 0)
    options = {"family": family, "method": method, "random_seed": 1}
    whole = bb.select("y ~ .", data, bags=40, checkpoint=tmp_path / "run", **options)
    bb.select("y ~ .", data, bags=20, cores=1, **options).save(tmp_path / "half.nc")
    resumed = bb.select("y ~ .", data, bags=40, checkpoint=tmp_path / "run", **options)
    for other in (bb.load(tmp_path / "half.nc").extend(20), resumed):
        assert words(other) == words(whole)
        pd.testing.assert_frame_equal(other.predict(data), whole.predict(data))
        assert words(other.stability()) == words(whole.stability())


def test_a_model_that_is_certain_and_fewer_bags_than_rows():
    data, y = noise(80, 2)
    certain = bb.select("y ~ .", data.assign(y=y + 99 * data.sum(axis=1)), method="search", bags=16)
    assert certain.stability().bagged_mean_square == pytest.approx(0, abs=1e-12)
    exact, found = (r.stability() for r in both("y ~ .", data.assign(y=y + data.x0 / 3), bags=32))
    assert found.bagged_mean_square == pytest.approx(exact.bagged_mean_square, rel=0.4)


def test_the_choice_of_method_and_its_limits():
    data, y = noise(60, 30)
    data["y"] = y
    assert bb.select("y ~ .", data.iloc[:, -11:], bags=2).settings.method == "enumerate"
    assert bb.select("y ~ .", data.iloc[:, -21:], bags=2).settings.method == "search"
    for options, message in (
        ({"method": "enumerate"}, "Use method='search'"),
        ({"method": "search", "bags": "all"}, "method for bags='all'"),
        ({"method": "mcmc"}, "Unknown method"),
        ({"method": "enumerate", "max_size": 5, "bags": 10**6}, "or fewer bags"),
    ):
        with pytest.raises(ValueError, match=message):
            bb.select("y ~ .", data, **options)
    with pytest.raises(ValueError, match="the limit is 4 GB"):
        bb.select("y ~ .", noise(20, 200)[0].assign(y=y[:20]), bags=10**6)
