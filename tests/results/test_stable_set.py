"""The stable set and each term's decision, against their definitions and real deletions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import bayesbag as bb
from bayesbag.conjugate import BetaBinomial, NormalMean
from bayesbag.theory.inflated_argmax import threshold
from tests.oracles import words

Y = np.array([0.3, -1.2, 0.8, 2.9, -0.4, 1.0, 0.2, 1.7])


def models(y, sds=(0.9, 1.3, 2, 5)):
    return {f"sd {s}": NormalMean(y, sigma=s, prior_mean=0, prior_sd=3) for s in sds}


def weights_of(seed, size):
    rng = np.random.default_rng(seed)
    return rng, rng.dirichlet(np.full(size, rng.choice([0.1, 1, 30])))


@given(st.integers(0, 10**6), st.integers(2, 7), st.floats(0.01, 1.2))
def test_the_threshold_is_that_of_the_definition(seed, size, eps):
    _, weights = weights_of(seed, size)
    for model in range(size):
        lead = np.delete(np.eye(size)[model] - np.eye(size), model, 0)
        nearest = optimize.minimize(
            lambda v: ((v - weights) ** 2).sum(),
            weights,
            constraints=optimize.LinearConstraint(lead, eps / 2**0.5),
            tol=1e-12,
        )
        if abs(nearest.fun**0.5 - eps) > 1e-5:
            assert (weights[model] > threshold(weights, eps)) == (nearest.fun**0.5 < eps)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(2, 40), st.floats(1e-6, 1))
def test_weights_closer_than_eps_share_a_model(seed, size, share):
    rng, first = weights_of(seed, size)
    second = first + share * (rng.choice([first[::-1], rng.dirichlet(np.full(size, 0.1))]) - first)
    eps = np.linalg.norm(first - second) * (1 + 1e-6) + 1e-9
    ours, theirs = (weights > threshold(weights, eps) for weights in (first, second))
    assert (ours & theirs).any() and ours[first.argmax()]


def test_weights_a_little_further_apart_need_not():
    first, second = np.array([0.55, 0.45]), np.array([0.45, 0.55])
    eps = 0.99 * np.linalg.norm(first - second)
    assert not ((first > threshold(first, eps)) & (second > threshold(second, eps))).any()


def test_over_all_bags_eps_and_the_share_are_those_of_real_deletions():
    options = {"bags": "all", "scheme": bb.Subbag(6)}
    whole = bb.compare(models(Y), **options)
    others = [bb.compare(models(np.delete(Y, row)), **options) for row in range(len(Y))]
    distances = [np.linalg.norm(each.summary().weight - whole.summary().weight) for each in others]
    assert whole.stable_set().eps == pytest.approx(max(distances), rel=1e-5)
    shares = []
    for eps in (0.01, 0.05, 0.1, 0.6):
        found = whole.stable_set(eps)
        apart = [not set(found.models) & set(each.stable_set(eps).models) for each in others]
        assert (found.measured, found.measured_mcse) == (np.mean(apart), 0)
        assert found.guarantee == pytest.approx(min(3 / 4 * 3 / 7 / eps**2, 1))
        assert found.models == list(whole.summary().weight.nlargest(found.size).index)
        shares.append(found.measured)
    assert shares[0] > 0 == shares[-1]
    assert "that share is at most 0.89" in words(found) and "vacuous" in words(whole.stable_set())


def deletions(data, rows, **options):
    return [bb.select("y ~ .", data.drop(row), random_seed=row, **options) for row in rows]


def test_real_deletions_of_uscrime(table):
    """``models/deletions.py`` does this with all the terms and bags, and for growth too."""
    data = table("uscrime")[
        ["y", "M", "Ed", "Po1", "Po2", "M.F", "U1", "U2", "GDP", "Ineq", "Prob"]
    ]
    whole = bb.select("y ~ .", data, bags=256, random_seed=100)
    others = deletions(data, data.index, bags=256, scheme=whole.scheme)
    for eps in (whole.stable_set().eps, 0.005, 0.0005):
        found = whole.stable_set(eps)
        apart = [set(found.models).isdisjoint(each.stable_set(eps).models) for each in others]
        assert abs(np.mean(apart) - found.measured) <= 3 * found.measured_mcse
    assert found.measured > 0.1
    weights = whole.summary(None).weight
    distances = [np.linalg.norm(each.summary(None).weight - weights) for each in others]
    assert np.mean(np.array(distances) < whole.stable_set().eps) > 0.85
    assert whole.stable_set().eps < 1.2 * max(distances)
    ours, theirs = whole.inclusion().decision, [each.inclusion().decision for each in others]
    assert np.mean([(ours + each).isin(["inout", "outin"]) for each in theirs], 0).max() <= 0.05
    assert set(ours) == {"in", "out", "undecided"}


def test_a_term_is_undecided_where_real_deletions_move_it_across():
    data = pd.DataFrame(np.random.default_rng(2).normal(size=(12, 4)), columns=list("abcy"))
    data["y"] += 2 * data.a + 0.4 * data.b
    options = {"bags": "all", "scheme": bb.Subbag(9)}
    whole = bb.select("y ~ .", data, **options)
    table = whole.inclusion()
    moves = [
        each.inclusion().bagged - table.bagged for each in deletions(data, data.index, **options)
    ]
    np.testing.assert_allclose(whole.margins(), np.abs(moves).max(0) / 2, rtol=1e-5)
    assert ((table.decision == "undecided") == (abs(table.bagged - 0.5) < whole.margins())).all()
    assert table.decision["a"] == "in"


def test_they_lead_the_printout_and_need_no_model(tmp_path):
    comparison = bb.compare(models(Y, (1.3, 5)), random_seed=1)
    comparison.save(tmp_path / "saved.nc")
    comparison.stable_set()
    for result in (pickle.loads(pickle.dumps(comparison)), bb.load(tmp_path / "saved.nc")):
        assert repr(result).split("\n\n")[1].startswith("The stable set is 'sd 1.3' alone")
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=[*"aby"])
    selection = bb.select("y ~ .", data.assign(y=data.y + data.a), random_seed=1)
    assert "In: 'a'. Undecided: none. Out: 'b'." in repr(selection).split("\n\n")[1]


def test_trials_give_the_eps_of_the_rows_that_they_stand_for():
    def compared(*data, **options):
        priors = {"low": (2, 6), "high": (6, 2)}
        each = {k: BetaBinomial(*data, alpha=a, beta=b) for k, (a, b) in priors.items()}
        return bb.compare(each, bags=20_000, random_seed=1, **options).stable_set().eps

    for scheme in ("bootstrap", "subbag"):
        by_rows = compared([1] * 11 + [0] * 9, scheme=scheme)
        assert compared([11], [20], units="trials", scheme=scheme) == pytest.approx(
            by_rows, rel=0.15
        )


def test_a_function_into_a_simplex():
    def vote(rows):
        return pd.Series(1.0 * (np.arange(3) == np.bincount(rows, minlength=3).argmax()), [*"abc"])

    votes = np.repeat([0, 1, 2], [20, 21, 5])
    result = bb.bag(vote, votes, space=bb.spaces.Simplex(3), bags=400, random_seed=1, cores=1)
    assert sorted(result.stable_set().models) == ["a", "b"]
    with pytest.raises(ValueError, match=r"space=bb\.spaces\.Simplex"):
        bb.bag(np.mean, Y, bags=20, cores=1).stable_set()


def test_where_there_is_no_set_or_no_guarantee():
    few = bb.compare(models(Y), bags=8)
    assert "no stable set of models. It takes at least 16 bags" in words(few)
    assert "omit some row" in words(bb.compare(models(Y), bags=np.ones((20, 8), int)))
    given_counts = bb.compare(models(Y), bags=bb.compare(models(Y), bags=40).counts.values)
    assert given_counts.stable_set().guarantee is None
    assert "No guarantee" in words(given_counts.stable_set())
    with pytest.raises(ValueError, match="eps must be"):
        given_counts.stable_set(0)
    data = pd.DataFrame({"a": np.sin(Y), "y": Y})
    assert bb.select("y ~ a", data, bags=8).inclusion().decision["a"] == "undecided"
