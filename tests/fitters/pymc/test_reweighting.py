"""Reweighted draws against the exact posterior of people who each answer many items."""

import numpy as np
import pytest
from scipy import sparse

from bayesbag.fitters.pymc.reweighting import reweighting, reweighting_apart
from bayesbag.fitters.pymc.sampled_fits import SampledFits

PEOPLE, ITEMS, HELD, DRAWS = 120, 34, 60, 128


def test_weighed_apart_most_swaps_are_trusted_and_move_the_mean_as_a_refit_does():
    rng = np.random.default_rng(0)
    answers = rng.normal(size=(PEOPLE, ITEMS))
    answers[0] = np.append(2, rng.choice([-0.9, 0.9], ITEMS - 1))
    swap = np.zeros((PEOPLE - HELD, PEOPLE))
    swap[:, 0], swap[:, HELD:] = -1, np.eye(PEOPLE - HELD)
    moves, exact, trusted = [], [], {reweighting: [], reweighting_apart: []}
    for _ in range(1500):
        answers[1:] = rng.permutation(answers[1:])
        draws = rng.normal(answers[:HELD].mean(0), HELD**-0.5, (DRAWS, ITEMS))
        pointwise = answers @ draws.T - (draws**2).sum(1) / 2
        fits = SampledFits(draws={}, method=np.array(["exact"]), checks={})
        for method, found in trusted.items():
            moved, sound = method(fits, pointwise)(np.zeros(len(swap), int), sparse.csr_array(swap))
            found.append(sound.mean())
        np.testing.assert_allclose(moved.weights.sum(1), 1, atol=1e-4)
        moves.extend(moved.weights[sound] @ draws[:, 0] - draws[:, 0].mean())
        exact.extend(swap @ answers[:, 0] / HELD)
    assert np.mean(trusted[reweighting]) < 0.3 < 0.9 < np.mean(trusted[reweighting_apart])
    assert np.mean(moves) == pytest.approx(np.mean(exact), rel=0.05)


@pytest.mark.parametrize("method", [reweighting, reweighting_apart])
@pytest.mark.parametrize("spoilt", [0, 1])
@pytest.mark.parametrize("value", [30.0, -np.inf, np.nan])
def test_a_unit_whose_weights_are_wild_is_never_trusted(method, spoilt, value):
    pointwise = np.random.default_rng(0).normal(0, 0.1, (4, DRAWS))
    pointwise[spoilt, 0] = value
    fits = SampledFits(draws={}, method=np.array(["exact"]), checks={})
    swaps = sparse.csr_array(np.array([[-1.0, 1, 0, 0], [0, 0, -1, 1]]))
    moved, trusted = method(fits, pointwise)(np.zeros(2, int), swaps)
    assert trusted.tolist() == [False, True]
    assert np.isfinite(moved.weights).all()
