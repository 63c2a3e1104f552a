"""Censoring limits and survival quantiles, against SciPy's Kaplan-Meier estimate."""

import numpy as np
import pytest
from scipy import stats

from bayesbag.results.censoring import (
    draw_lower_limits,
    draw_upper_limits,
    estimate_survival_quantiles,
)

RNG = np.random.default_rng(0)
EVENT_TIMES = RNG.exponential(10, 80)
FOLLOW_UP = RNG.uniform(0, 20, 80)
TIMES = np.minimum(EVENT_TIMES, FOLLOW_UP)
IS_CENSORED = FOLLOW_UP < EVENT_TIMES


def estimate_survival(times, is_censored):
    return stats.ecdf(stats.CensoredData.right_censored(times, is_censored)).sf


@pytest.mark.parametrize("placeholder", [np.inf, 1e6, TIMES + 1])
def test_an_unknown_limit_follows_the_censoring_distribution_beyond_the_value(placeholder):
    limits = np.where(IS_CENSORED, TIMES, placeholder)
    drawn = draw_upper_limits(TIMES, limits, 4000, np.random.default_rng(1))
    assert (drawn[:, IS_CENSORED] == TIMES[IS_CENSORED]).all()
    survival = estimate_survival(TIMES, ~IS_CENSORED).evaluate
    events = TIMES[~IS_CENSORED]
    for time in (3, 8, 15):
        expected = survival(np.maximum(time, events)) / survival(events)
        assert np.allclose((drawn[:, ~IS_CENSORED] > time).mean(0), expected, atol=0.035)
    assert np.array_equal(
        draw_lower_limits(-TIMES, -limits, 4000, np.random.default_rng(1)), -drawn
    )


@pytest.mark.parametrize("limits", [FOLLOW_UP, np.full(80, 9.0), np.resize([5, np.inf], 80)])
def test_known_limits_are_kept(limits):
    observed = np.minimum(EVENT_TIMES, limits)
    assert np.array_equal(draw_upper_limits(observed, limits, 5, RNG), limits)


@pytest.mark.parametrize("times", [TIMES, TIMES.round()])
def test_survival_quantiles_invert_the_kaplan_meier_estimate(times):
    survival = estimate_survival(times, IS_CENSORED)
    levels = [0.11, 0.26, 0.5]
    expected = [survival.quantiles[(survival.probabilities <= 1 - p).argmax()] for p in levels]
    actual = estimate_survival_quantiles(times[None], IS_CENSORED[None], [*levels, 1.0])
    assert actual.tolist() == [[*expected, times.max()]]
