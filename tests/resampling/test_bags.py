"""One contract for all schemes, and the options that shape bags."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbag as bb
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.units import Units

SCHEMES = [
    bb.Bootstrap(),
    bb.Bootstrap(3),
    bb.Subbag(),
    bb.PoissonBootstrap(0.7),
    bb.BernoulliSubbag(0.3),
]
STRATA = [None, np.array([0, 1, 1, 0, 1, 0, 1, 1])]


def bags_of(scheme, strata, size, units=8, seed=1):
    return Bags(Units(pd.RangeIndex(units), stratum_of_unit=strata), scheme, seed, size)


def counts_of(**options):
    return bb.sample(bb.conjugate.NormalMean(np.arange(12.0)), **options).counts


@pytest.mark.parametrize("strata", STRATA)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_inclusion_and_size_are_as_stated(scheme, strata):
    bags = bags_of(scheme, strata, 40_000)
    counts = bags.all_counts()
    np.testing.assert_allclose((counts > 0).mean(0), bags.inclusion(), atol=0.01)
    assert counts.sum(1).mean() == pytest.approx(scheme.mean_size(bags.units.strata), rel=0.01)
    assert abs(np.corrcoef(counts[1:, 0], counts[:-1, 0])[0, 1]) < 0.02


@pytest.mark.parametrize("strata", STRATA)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_coupled_bag_is_a_bag_of_the_other_units(scheme, strata):
    bags = bags_of(scheme, strata, 100_000)
    counts = bags.all_counts().astype(float)
    coupled = np.array(
        [
            c + bags.without(b, c, np.array([2])).toarray()[0] if c[2] else c
            for b, c in enumerate(counts[:3000])
        ]
    )
    omitting = counts[counts[:, 2] == 0]
    assert not coupled[:, 2].any()
    for power in (1, 2):
        np.testing.assert_allclose(
            (coupled**power).mean(0), (omitting**power).mean(0), rtol=0.1, atol=0.03
        )


@pytest.mark.parametrize("scheme", [bb.Bootstrap(4), bb.Subbag(2), bb.BernoulliSubbag(0.3)])
def test_drawn_bags_follow_the_enumerated_probabilities(scheme):
    strata = np.array([2, 3])
    every, probability = scheme.every_bag(strata)
    assert len(every) == scheme.possible_bags(strata)
    seen = Counter(map(tuple, scheme.draw(strata, 5, np.arange(50_000)).astype(int)))
    assert stats.chisquare([seen[tuple(bag)] for bag in every], 50_000 * probability).pvalue > 0.001


@given(st.sampled_from(SCHEMES), st.integers(0, 2**63 - 1), st.integers(4, 50), st.integers(0, 29))
def test_a_bag_depends_only_on_the_seed_and_its_number(scheme, seed, units, bag):
    bags = bags_of(scheme, None, 30, units, seed)
    np.testing.assert_array_equal(bags.counts(np.array([bag]))[0], bags.all_counts()[bag])


def test_other_seeds_give_unrelated_bags():
    rng = np.random.default_rng(0)
    runs = [counts_of(bags=200, random_seed=seed).values for seed in (1, 2, rng, rng)]
    assert len({tuple(bag) for run in runs for bag in run}) > 780


def test_groups_strata_and_labels():
    groups, arms = np.repeat(list("fedcba"), 2), np.repeat([0, 1], [4, 8])
    fit = bb.sample(
        bb.conjugate.NormalMean(np.arange(12.0), prior_sd=1e6), groups=groups, strata=arms, bags=30
    )
    counts = fit.counts
    assert list(counts.unit.values) == list("fedcba")
    assert (counts.values[:, :2].sum(1) == 2).all() and (counts.values[:, 2:].sum(1) == 4).all()
    np.testing.assert_allclose(
        fit.mixture("mu").bag_moments[0], counts.values.repeat(2, 1) @ np.arange(12) / 12
    )
    assert counts_of(labels=list("abcdefghijkl"), bags=2).unit.values[-1] == "l"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2, 3]}, r"\(12\); got 3"),
        ({"groups": [np.nan, *range(11)]}, "1 missing"),
        ({"groups": "site"}, "no named data"),
        ({"groups": np.arange(12) // 2, "strata": np.arange(12) // 3}, "must nest"),
        ({"bags": 0}, "got 0"),
        ({"bags": 2.5}, "got 2.5"),
        ({"bags": 10**9}, "at most"),
        ({"bags": np.ones((3, 5), int)}, r"got \(3, 5\)"),
        ({"bags": -np.ones((3, 12), int)}, "bag 0 has -1"),
        ({"bags": "all", "scheme": bb.Bootstrap(40)}, "can be enumerated"),
        ({"bags": "all", "scheme": bb.PoissonBootstrap()}, "can be enumerated"),
        ({"scheme": bb.Subbag(13)}, "takes 13 of 12"),
        ({"scheme": "bootstarp"}, "Did you mean 'bootstrap'"),
        ({"random_sead": 1}, "Did you mean 'random_seed'"),
        ({"cores": 0}, "got 0"),
    ],
)
def test_bad_options_are_refused_with_the_value(options, message):
    with pytest.raises(ValueError, match=message):
        counts_of(**options)
