"""Measured stability against exact leave-one-out distances."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import bayesbag as bb
from bayesbag.conjugate import NormalMean
from bayesbag.influence.paired import refits_by_unit
from tests.oracles import hierarchy_log_joint, normal_mean_distances, words

CASES = {"newcomb": ("dat", 10, 0.00149055), "wells": ("arsenic", 1, 2.90596e-5)}


@pytest.mark.parametrize("kind", ["conjugate", "pymc"])
@pytest.mark.parametrize("name", CASES)
def test_default_settings_are_within_a_fifth_of_exact(table, name, kind):
    column, sigma, reference = CASES[name]
    y = table(name)[column]
    standard, bagged = normal_mean_distances(y, sigma, 100)
    assert np.mean(bagged**2) == pytest.approx(reference, rel=3e-3)
    model = NormalMean(y, sigma=sigma, prior_mean=0, prior_sd=100)
    if kind == "pymc":
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, 100), sigma, observed=y)
    stability = bb.sample(model, random_seed=1).stability("mu")
    assert stability.bagged_mean_square == pytest.approx(reference, rel=0.2)
    assert stability.standard_mean_square == pytest.approx(
        np.mean(standard**2), rel=0.2 if kind == "pymc" else 0.02
    )
    assert np.corrcoef(stability.table.bagged, bagged)[0, 1] > 0.95
    assert np.corrcoef(stability.table.standard, standard)[0, 1] > 0.95
    assert stability.bagged_mean_square < stability.certificate < stability.guarantee.mean_square


def test_the_stated_error_covers_about_as_often_as_it_claims(table):
    model = NormalMean(table("newcomb").dat, sigma=10, prior_mean=0, prior_sd=100)
    runs = [bb.sample(model, bags=300, random_seed=seed).stability("mu") for seed in range(20)]
    scores = np.array([(run.bagged_mean_square - 0.00149055) / run.bagged_mcse for run in runs])
    assert (np.abs(scores) < 2).sum() >= 17
    assert 9 <= (np.abs(scores) < 1).sum() <= 18


def test_printout_table_and_tail(table):
    y = table("newcomb").dat.rename(lambda row: f"run {row}")
    fit = bb.sample(bb.conjugate.Normal(y), random_seed=1)
    stability = fit.stability("mu")
    for piece in ("run 1", "Banach bound", "K = ", "L = ", "rho = ", "is steeper"):
        assert piece in words(stability)
    assert list(stability.table.index) == list(y.index)
    assert stability.tail(0.1) == (stability.table.bagged > 0.1).mean()
    assert fit.stability().most_influential.to_dict() == {"mu": "run 1", "sigma": "run 1"}
    noisy = fit.stability("mu", method="out_of_bag")
    assert noisy.bagged_mean_square > stability.bagged_mean_square


def test_a_derived_quantity_moves_as_its_source_does(table):
    fit = bb.sample(NormalMean(table("newcomb").dat, sigma=10), bags=400, random_seed=1)
    doubled = fit.derive(twice=lambda post: 2 * post["mu"])
    assert doubled.stability("twice").bagged_mean_square == pytest.approx(
        fit.stability("mu").bagged_mean_square, rel=0.15
    )


@pytest.mark.parametrize("cut", [26.5, 21])
def test_a_yes_or_no_is_as_stable_whatever_its_type(table, cut):
    fit = bb.sample(NormalMean(table("newcomb").dat, sigma=10), bags=200, random_seed=1).derive(
        boolean=lambda post: post["mu"] > cut,
        number=lambda post: 1.0 * (post["mu"] > cut),
        tenth=lambda post: 0.1 * (post["mu"] > cut),
        clipped=lambda post: post["mu"].clip(max=cut),
    )
    expected = fit.stability("boolean")
    assert expected.bagged_mean_square > 0
    for name in ("number", "tenth"):
        pd.testing.assert_frame_equal(fit.stability(name).table, expected.table)
        assert fit.stability(name).guarantee == expected.guarantee
    assert fit.stability("clipped").bagged_mean_square > 0.8 * expected.bagged_mean_square


def exact_distances(values, log_posterior, rows, size, bags):
    """Each row's total variation on a grid, without and with bagging, by fitting without it.

    ``values`` numbers the cell of each grid point, and bags are subbags of ``size`` rows.
    """
    cells = np.eye(values.max() + 1)[values]

    def marginal(counts):
        return (softmax(log_posterior(counts), 1) @ cells).mean(0)

    # The same ranks for all, so that a bag without the row differs only by the next in line.
    ranks, distances = np.random.default_rng(0).random((bags, rows)), []

    def both(out):
        last = np.where(np.arange(rows) == out, 2, ranks).argsort(1).argsort(1)
        return marginal(1.0 * (np.arange(rows) != out)[None]), marginal(1.0 * (last < size))

    whole = both(-1)
    for row in range(rows):
        distances.append([np.abs(a - b).sum() / 2 for a, b in zip(whole, both(row), strict=True)])
    return np.transpose(distances)


def assert_stability(stability, standard, bagged):
    assert stability.standard_mean_square == pytest.approx(np.mean(standard**2), rel=0.2)
    assert stability.bagged_mean_square == pytest.approx(np.mean(bagged**2), rel=0.2)
    assert np.corrcoef(stability.table.standard, standard)[0, 1] > 0.9
    assert np.corrcoef(stability.table.bagged, bagged)[0, 1] > 0.9


def test_a_skewed_model_with_several_parameters_matches_brute_force():
    y = np.random.default_rng(0).gamma(2, 1, 16)
    with pm.Model():
        pm.Gamma("y", pm.Exponential("shape", 0.5), pm.Exponential("rate", 1), observed=y)
        fit = bb.sample(scheme="subbag", random_seed=1)
    first, second = np.indices((80, 50)).reshape(2, -1)
    shape, rate = np.geomspace(0.1, 25, 80)[first], np.geomspace(0.02, 15, 50)[second]
    prior = -shape / 2 - rate + np.log(shape * rate)
    pointwise = stats.gamma.logpdf(y[:, None], shape, scale=1 / rate)
    for name, cells in (("shape", first), ("rate", second)):
        exact = exact_distances(cells, lambda counts: prior + counts @ pointwise, 16, 8, 1000)
        assert_stability(fit.stability(name), *exact)


def test_a_hierarchy_matches_brute_force():
    rng, group = np.random.default_rng(1), np.repeat(np.arange(6), 5)
    y = rng.normal(0, 1, 6)[group] + rng.normal(size=30)
    with pm.Model():
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=6)
        pm.Normal("y", level[group], observed=y)
        fit = bb.sample(random_seed=1)
    scales = (np.arange(60) + 0.5) / 15

    def log_posterior(counts):
        return np.array([hierarchy_log_joint(y, group, own, scales) for own in counts])

    assert_stability(
        fit.stability("tau"), *exact_distances(np.arange(60), log_posterior, 30, 15, 1000)
    )


def test_given_counts_carry_no_guarantee_and_unbounded_densities_no_l():
    model = bb.conjugate.BetaBinomial([1] + [0] * 30, alpha=0.5)
    fit = bb.sample(model, bags=100, random_seed=1)
    assert "no bounded slope" in words(fit.stability("p"))
    given = bb.sample(model, bags=fit.counts.values).stability("p")
    assert (
        given.guarantee is None and given.certificate is None and given.table.bagged.idxmax() == 0
    )


@pytest.mark.parametrize(
    "options", [{}, {"scheme": "subbag"}, {"strata": [0, 1] * 4}, {"scheme": bb.BernoulliSubbag()}]
)
def test_model_weights_match_full_enumeration(options):
    y = np.array([0.3, -1.2, 0.8, 2.9, -0.4, 1.0, 0.2, 1.7])
    models = {f"sd {s}": NormalMean(y, sigma=s, prior_mean=0, prior_sd=3) for s in (0.9, 2)}
    every = bb.compare(models, bags="all", **options)
    weights, probability = softmax(every.log_evidence.values, 1), every.bag_probability.values
    without = [
        np.average(weights[:, 0], weights=probability * (held == 0))
        for held in every.counts.values.T
    ]
    exact = np.abs(probability @ weights[:, 0] - without)
    np.testing.assert_allclose(every.stability().table.bagged, exact, atol=1e-12)
    sampled = bb.compare(models, bags=3000, random_seed=1, **options).stability()
    assert sampled.bagged_mean_square == pytest.approx(
        np.mean(exact**2), abs=4 * sampled.bagged_mcse
    )
    assert sampled.bagged_mcse < 0.1 * sampled.bagged_mean_square
    dropped = [
        softmax([m.log_evidence(np.arange(8) != row)[0] for m in models.values()])
        for row in range(8)
    ]
    np.testing.assert_allclose(
        sampled.table.standard,
        np.abs(np.array(dropped)[:, 0] - every.summary().standard_weight.iloc[0]),
    )
    assert list(sampled.table.standard_winner) == [
        list(models)[weights.argmax()] for weights in dropped
    ]


def test_selection_matches_full_enumeration():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)), columns=list("abcy"))
    data["y"] += data.a
    exact = bb.select("y ~ .", data, bags="all", scheme=bb.Subbag(8))
    sampled = bb.select("y ~ .", data, bags=2000, scheme=bb.Subbag(8), random_seed=1)
    without = bb.select("y ~ .", data.drop(3), bags="all", scheme=bb.Subbag(8))
    assert exact.stability().table.bagged[3] == pytest.approx(
        bb.total_variation(exact.summary().weight, without.summary().weight)
    )
    assert exact.stability("a").table.standard[3] == pytest.approx(
        abs(exact.inclusion().standard["a"] - without.inclusion().standard["a"])
    )
    for term in (None, "a", "b"):
        np.testing.assert_allclose(
            sampled.stability(term).table.bagged, exact.stability(term).table.bagged, atol=0.015
        )
    assert list(sampled.inclusion_stability().index) == list("abc")


def test_pymc_weights_move_as_their_conjugate_twins_do(table):
    y, twins = table("newcomb").dat.clip(0), {}
    for sigma in (5.5, 8):
        with pm.Model() as twins[sigma]:
            pm.Normal("y", pm.Normal("mu", 0, 100), sigma, observed=y)
    exact = {sigma: NormalMean(y, sigma=sigma, prior_mean=0, prior_sd=100) for sigma in twins}
    ours, theirs = (
        bb.compare(models, bags=192, random_seed=1).stability() for models in (twins, exact)
    )
    np.testing.assert_allclose(
        ours.table[["standard", "bagged"]], theirs.table[["standard", "bagged"]], atol=0.01
    )


def test_refits_go_to_the_units_that_most_need_them_however_many_have_a_failed_pair():
    failed = np.append([100, 30, 0], np.random.default_rng(0).integers(1, 10, 10_000))
    refits = refits_by_unit(failed, 100 - failed, 100)
    assert refits.sum() < 200 and (refits[:2] >= 2).all() and not refits[2]
    assert failed[refits > 0].min() == 9
    np.testing.assert_array_equal(refits_by_unit(failed, 100 - failed, np.inf), failed)
