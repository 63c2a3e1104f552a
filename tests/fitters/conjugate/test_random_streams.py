"""Fits to separate data sets have independent draws, even with one seed."""

from pathlib import Path

import numpy as np
import pytest

import bayesbag as bb
from bayesbag.resampling.streams import substream, uniforms
from tests.saved.examples import MODELS

GROUPS = np.random.default_rng(0).normal(1000, 300, (2, 58))


@pytest.mark.parametrize(
    "get_draws",
    [
        lambda model: bb.sample(model, random_seed=1).posterior(),
        lambda model: bb.sample(model, random_seed=1).posterior(standard=True),
        lambda model: model.draws(draws=4000, random_seed=1),
    ],
    ids=["bagged", "standard", "model"],
)
def test_the_variance_of_a_difference_between_groups_is_the_sum_of_their_variances(get_draws):
    first, second = (np.ravel(get_draws(bb.conjugate.Normal(rows))["mu"]) for rows in GROUPS)
    assert np.std(first - second) == pytest.approx(np.hypot(first.std(), second.std()), rel=0.05)


@pytest.mark.parametrize("standard", [False, True])
def test_predictions_for_separate_groups_are_uncorrelated(standard):
    predictions = [bb.sample(bb.conjugate.Normal(rows), random_seed=1).predict() for rows in GROUPS]
    replicates = [
        prediction.replicates(4000, standard=standard)[:, 0] for prediction in predictions
    ]
    assert abs(np.corrcoef(*replicates)[0, 1]) < 0.1
    idatas = [getattr(prediction, "standard_" * standard + "idata") for prediction in predictions]
    name = f"{predictions[0].name}_mean"
    means = [idata["posterior"][name].values[..., 0].ravel() for idata in idatas]
    assert abs(np.corrcoef(*means)[0, 1]) < 0.1


def test_a_result_of_format_2_keeps_its_streams_when_it_is_extended():
    result = bb.load(Path(__file__).parents[2] / "saved" / "format_2" / "comparison.nc")
    longer = result.extend(8, model=MODELS["comparison"]).posterior("1")
    # Format 2 drew by the inverse CDF, from the stream with the bag's own number.
    marginal = MODELS["comparison"][1].marginals(longer.counts)["mu"]
    expected = marginal[:, None].ppf(uniforms(substream(1, "draws 0"), np.arange(40), 64))
    draws = longer.posterior()
    order = np.argsort(draws["bag"].values.ravel(), kind="stable")
    np.testing.assert_allclose(draws["mu"].values.ravel()[order], expected.ravel())
