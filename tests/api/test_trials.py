"""Trials as units: against the same data as Bernoulli rows, and against closed forms."""

import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.units import Units
from tests.oracles import words

SCHEMES = [bb.Bootstrap(), bb.Subbag(), bb.PoissonBootstrap(), bb.BernoulliSubbag()]


def test_an_ab_test_given_as_totals(tmp_path):
    with pm.Model(coords={"arm": ["A", "B"]}) as model:
        p = pm.Beta("p", 1, 1, dims="arm")
        pm.Deterministic("uplift", p[1] / p[0] - 1)
        pm.Binomial("y", [10_000, 10_000], p, observed=[1000, 1130], dims="arm")
    fit = bb.sample(model, random_seed=1)
    row = fit.summary().loc["uplift"]
    assert row["mean"] == pytest.approx(0.133, abs=0.005)
    assert row["sd"] == pytest.approx(0.066, rel=0.05)
    assert row["sampling_sd"] == pytest.approx(1.13 * (0.9 / 1000 + 0.887 / 1130) ** 0.5, rel=0.07)
    assert "20,000 trials" in words(fit) and "no clear overconfidence" in words(fit)
    assert (fit.counts.sum("unit") == 20_000).all()
    stability = fit.stability("p[A]")
    assert stability.table["trials"].to_dict() == {
        "success in A": 1000,
        "failure in A": 9000,
        "success in B": 1130,
        "failure in B": 8870,
    }
    # Dropping a success shifts a normal posterior by 0.9 / 30 of its sd.
    assert stability.table["standard"].iloc[0] == pytest.approx(0.4 * 0.03, rel=0.1)
    assert stability.guarantee.n == 20_000
    fit.save(tmp_path / "fit.nc")
    loaded = bb.load(tmp_path / "fit.nc", model=model)
    assert words(loaded) == words(fit) and len(loaded.extend(4).counts) == 1004
    with pytest.raises(ValueError, match=r"nothing to bag.*units='trials'"):
        bb.sample(model, units="rows")


def two_variables():
    pm.Binomial("a", 40, pm.Beta("p", 1, 1), observed=10)
    pm.Binomial("b", 60, pm.Beta("q", 1, 1), observed=[30])


def custom():
    def logp(value, n, p):
        inside = value * pt.log(p) + (n - value) * pt.log1p(-p)
        return pt.switch(value <= n, inside, -np.inf)

    chance = pm.Beta("p", 1, 1, shape=2)
    pm.CustomDist("y", np.array([40, 60]), chance, logp=logp, observed=[10, 30], dtype="int64")


def with_a_missing_row():
    pm.Binomial("y", [40, 9, 60], pm.Beta("p", 1, 1, shape=3), observed=[10, np.nan, 30])


@pytest.mark.parametrize(
    "likelihood",
    [
        two_variables,
        custom,
        with_a_missing_row,
        lambda: pm.Multinomial("y", 100, pm.Dirichlet("p", [1] * 4), observed=[10, 30, 30, 30]),
        lambda: pm.Multinomial(
            "y", [40, 60], pm.Dirichlet("p", [1, 1], shape=(2, 2)), observed=[[10, 30], [30, 30]]
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_any_spelling_has_the_same_trials_and_its_own_likelihood(likelihood):
    with pm.Model() as model:
        likelihood()
    fitter = fitter_of(model, Settings(units="trials"))
    assert fitter.rows.kinds.trials.tolist() == [10, 30, 30, 30]
    ours = fitter._samplers.density.pointwise(fitter.graph.start[None]).sum()
    theirs = model.compile_logp(model.observed_RVs, mode="FAST_COMPILE")(model.initial_point())
    assert ours == pytest.approx(theirs, rel=1e-6)


def test_one_vector_of_counts():
    with pm.Model():
        pm.Multinomial("y", 600, pm.Dirichlet("p", [1] * 3), observed=[100, 200, 300])
        summary = bb.sample(random_seed=1).summary()
    share = np.array([1, 2, 3]) / 6
    np.testing.assert_allclose(summary["sd"], np.sqrt(2 * share * (1 - share) / 600), rtol=0.05)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda p: pm.BetaBinomial("y", n=9, alpha=4 * p, beta=2, observed=[1, 5]),
        lambda p: pm.ZeroInflatedBinomial("y", 0.8, 9, p, observed=[1, 5]),
        lambda p: pm.Poisson("y", p, observed=[1, 5]),
        lambda p: pm.Binomial("y", pm.DiscreteUniform("n", 5, 20), p, observed=[1, 5]),
        lambda p: pm.DirichletMultinomial("y", 6, p * np.ones(2), observed=[[1, 5], [3, 3]]),
    ],
)
def test_counts_of_dependent_trials_have_none(likelihood):
    with pm.Model(), pytest.raises(ValueError, match="'y' is not binomial or multinomial"):
        likelihood(pm.Beta("p", 2, 2))
        bb.sample(units="trials")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_trials_are_bernoulli_rows(scheme):
    options = {"scheme": scheme, "bags": 8000, "random_seed": 1}
    totals = bb.conjugate.BetaBinomial([3, 9], [20, 30])
    rows = bb.conjugate.BetaBinomial([1] * 3 + [0] * 17 + [1] * 9 + [0] * 21)
    ours = bb.sample(totals, strata=[0, 1], **options)
    theirs = bb.sample(rows, strata=np.repeat([0, 1], [20, 30]), **options)
    columns = ["mean", "sd", "sampling_sd", "standard_sd"]
    np.testing.assert_allclose(ours.summary()[columns], theirs.summary()[columns], rtol=0.04)
    a, b = ours.stability("p"), theirs.stability("p")
    assert a.standard_mean_square == pytest.approx(b.standard_mean_square)
    assert a.bagged_mean_square == pytest.approx(b.bagged_mean_square, rel=0.12)
    assert a.guarantee.strata == b.guarantee.strata
    assert a.tail(0.07, standard=True) == b.tail(0.07, standard=True) == pytest.approx(12 / 50)


@given(st.lists(st.integers(1, 9), min_size=4, max_size=6), st.sampled_from(SCHEMES[:2]))
def test_a_refilled_bag_is_a_bag_of_the_other_trials(trials, scheme):
    trials, stratum = np.array(trials), np.arange(len(trials)) % 2
    units = Units(pd.RangeIndex(len(trials)), "trial", None, stratum, trials)
    bags, sizes = Bags(units, scheme, 1, 20), scheme.sizes(units.strata)
    np.testing.assert_array_equal(bags.counts(np.array([7, 3])), bags.all_counts()[[7, 3]])
    for bag, counts in enumerate(bags.all_counts()):
        after = counts + bags.without(bag, counts, np.arange(len(trials))).toarray()
        left = trials - np.eye(len(trials))
        assert (after >= 0).all() and (after <= np.where(left > 0, np.inf, 0)).all()
        assert scheme.repeats or (after <= left).all()
        assert all((np.bincount(stratum, own) == sizes).all() for own in after)


def test_ten_million_trials():
    fit = bb.sample(bb.conjugate.BetaBinomial([500_000, 501_000], 5_000_000), random_seed=1)
    assert fit.counts.shape == (1000, 4)
    assert fit.summary()["sampling_sd"]["p"] == pytest.approx((0.09 / 1e7) ** 0.5, rel=0.07)


def test_rows_stay_the_units_where_they_are_enough_or_an_option_counts_them():
    many, few = (bb.conjugate.BetaBinomial([0, 9] * pairs, 9) for pairs in (15, 2))
    assert bb.sample(many, random_seed=1).summary()["overconfident"]["p"]
    assert "270 trials" in words(bb.sample(many, units="trials"))
    for option in ({"units": "rows"}, {"bags": "all"}, {"scheme": bb.Bootstrap(4)}):
        assert "4 rows" in words(bb.sample(few, **option))
    for option in ({"groups": [0, 0, 1, 1]}, {"bags": "all"}):
        with pytest.raises(ValueError, match=r"both say what to resample|cannot be enumerated"):
            bb.sample(few, units="trials", **option)
    with pytest.raises(ValueError, match="GammaPoisson model do not"):
        bb.sample(bb.conjugate.GammaPoisson([1, 2]), units="trials")
    with pytest.raises(ValueError, match="Did you mean 'trials'"):
        bb.sample(few, units="trial")


def test_a_comparison_of_totals():
    n, y = np.array([500, 500]), np.array([50, 75])
    with pm.Model() as apart:
        pm.Binomial("y", n, pm.Beta("p", 1, 1, shape=2), observed=y)
    models = {"apart": apart, "same": bb.conjugate.BetaBinomial(y, n)}
    result = bb.compare(models, bags=100, random_seed=1)
    counts = result.counts.values.reshape(-1, 2, 2)
    exact = betaln(*(1 + counts).T).sum(0) - betaln(*(1 + counts.sum(1)).T)
    np.testing.assert_allclose(-result.log_evidence.diff("model")[:, 0], exact, atol=0.05)
    whole = stats.betabinom.logpmf(y, n, 1, 1).sum()
    assert result.summary()["standard_log_evidence"]["apart"] == pytest.approx(whole, abs=0.02)


def test_a_mean_over_rows_where_the_last_row_has_no_trial():
    model = bb.conjugate.BetaBinomial([3, 5, 0], [10, 30, 0])
    fit = bb.sample(model, units="trials", bags=200, random_seed=1)
    dose = xr.DataArray([1.0, 2.0, 99.0])
    found = fit.derive_mean(dose=lambda post: 0 * post["p"] + dose).summary()
    assert found["standard_mean"]["dose"] == pytest.approx(1.75)


def test_stored_counts_of_trials_are_kept_beside_new_bags():
    bags = bb.sample(bb.conjugate.BetaBinomial([3, 5], [10, 30]), bags=4).run.bags
    stored = np.tile(bags.units.whole, (2, 1))
    counts = dataclasses.replace(bags, stored=stored).counts(np.arange(4))
    np.testing.assert_array_equal(counts, np.vstack([stored, bags.counts(np.arange(2, 4))]))
