"""Bounded discrete variables with long ranges and distant modes, against closed forms."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import gammaln, softmax

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.compiled.discrete_levels import get_discrete_ranges
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods import setting_grid, setting_jumps
from bayesbag.fitters.pymc.methods.each_setting import EachSetting, settings_of
from bayesbag.fitters.pymc.methods.setting_jumps import get_setting_jumps
from bayesbag.resampling.batch import Batch

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PRIOR_RATE = 0.25


def simulate_counts(rates, segment_length, seed=0):
    return np.random.default_rng(seed).poisson(np.repeat(rates, segment_length))


def build_poisson_model(y, make_points):
    """Each segment between the change points that ``make_points`` returns has its own rate."""
    with pm.Model() as model:
        points = make_points()
        rates = pm.Exponential("rates", PRIOR_RATE, shape=len(points) + 1)
        mean = rates[-1]
        for index, point in reversed(list(enumerate(points))):
            mean = pt.switch(np.arange(len(y)) < point, rates[index], mean)
        pm.Poisson("y", mean, observed=y)
    return model


def compute_poisson_posterior(y, counts, points, log_prior=0.0):
    """Return bags x settings, for ``points`` of shape settings x change points."""
    edges = np.pad(points, ((0, 0), (1, 1)), constant_values=((0, 0), (0, len(y))))
    row_counts, totals = (
        np.diff(np.pad(values.cumsum(1), ((0, 0), (1, 0)))[:, edges])
        for values in (counts, counts * y)
    )
    log_marginal = gammaln(1 + totals) - (1 + totals) * np.log(PRIOR_RATE + row_counts)
    return softmax(log_marginal.sum(2) + log_prior, axis=1)


def assert_bags_match(draws, levels, posterior, bag_tolerance, pooled_tolerance):
    """Compare distribution functions, in each bag and pooled over the bags."""
    order = np.argsort(levels, kind="stable")
    is_last = np.append(np.diff(levels[order]) > 0, True)
    expected = posterior[:, order].cumsum(1)[:, is_last]
    actual = np.array([np.searchsorted(np.sort(bag), np.unique(levels), "right") for bag in draws])
    errors = actual / draws.shape[1] - expected
    assert np.abs(errors).max() < bag_tolerance
    assert np.abs(errors.mean(0)).max() < pooled_tolerance


def test_one_change_point_for_two_changes():
    y = simulate_counts([3, 5, 3], 500)
    model = build_poisson_model(y, lambda: [pm.DiscreteUniform("k", 0, 1499)])
    fit = bb.sample(model, bags=24, draws=200, random_seed=1, cores=1)
    levels = np.arange(1500)
    posterior = compute_poisson_posterior(y, fit.counts.values, levels[:, None])
    assert 0.1 < posterior[:, :750].sum(1).mean() < 0.9
    assert_bags_match(fit.run.fits.draws["k"], levels, posterior, 0.12, 0.02)
    standard = compute_poisson_posterior(y, np.ones((1, 1500)), levels[:, None])
    assert_bags_match(fit.run.standard.draws["k"], levels, standard, 0.03, 0.03)


def make_spiked_prior(level_count):
    """Uniform on the first tenth, and with as much mass on one distant level."""
    prior = np.where(np.arange(level_count) < level_count // 10, 1.0, 0.0)
    prior[2 * level_count // 3 + 1] = prior.sum()
    return prior / prior.sum()


PRIORS = {
    "uniform": (
        lambda size: pm.DiscreteUniform("k", 0, size - 1),
        lambda size: np.full(size, 1 / size),
    ),
    "binomial": (
        lambda size: pm.Binomial("k", size - 1, 0.5),
        lambda size: stats.binom.pmf(np.arange(size), size - 1, 0.5),
    ),
    "categorical": (lambda size: pm.Categorical("k", make_spiked_prior(size)), make_spiked_prior),
}


@pytest.mark.parametrize(
    ("prior", "segment_length"),
    [("uniform", 17), ("uniform", 6667), ("binomial", 500), ("categorical", 700)],
)
def test_a_mode_that_only_one_bag_has(prior, segment_length):
    """The full data favour the second change by far, and one bag weights the first segment up."""
    y = simulate_counts([3, 6, 2], segment_length)
    make_variable, make_probabilities = PRIORS[prior]
    model = build_poisson_model(y, lambda: [make_variable(len(y))])
    counts = np.repeat([[1.0, 1, 1], [2, 1, 0]], segment_length, axis=1)
    samplers = Samplers(fitter_of(model, Settings()).graph)
    attempt = EachSetting().attempt(samplers, None, Batch(counts, np.arange(2), 1), 1000)
    assert attempt.passed.all()
    levels = np.arange(len(y))
    with np.errstate(divide="ignore"):
        log_prior = np.log(make_probabilities(len(y)))
    posterior = compute_poisson_posterior(y, counts, levels[:, None], log_prior)
    assert np.abs(posterior[0] - posterior[1]).sum() > 1.5
    assert_bags_match(attempt.positions[..., 0], levels, posterior, 0.06, 0.06)


TWO_BAGS = np.repeat([[2.0, 2, 1, 1], [1, 1, 2, 2]], 300, axis=1)
"""For four segments. Each bag favours another pair of the three changes."""


def assert_two_points_match(positions, posterior, points, tolerance):
    assert np.ptp(posterior @ points[:, 1]) > 200
    for axis, levels in enumerate(points.T):
        assert_bags_match(positions[..., axis], levels, posterior, tolerance, tolerance)


def test_two_change_points_for_three_changes():
    y = simulate_counts([3, 6, 3, 6], 300)
    model = build_poisson_model(
        y, lambda: [pm.DiscreteUniform("first", 0, 449), pm.DiscreteUniform("second", 450, 1199)]
    )
    samplers = Samplers(fitter_of(model, Settings()).graph)
    attempt = EachSetting().attempt(samplers, None, Batch(TWO_BAGS, np.arange(2), 1), 1000)
    assert attempt.passed.all()
    points = np.array(list(itertools.product(range(450), range(450, 1200))))
    posterior = compute_poisson_posterior(y, TWO_BAGS, points)
    assert_two_points_match(attempt.positions, posterior, points, 0.06)


def test_joint_updates_of_a_change_point_that_bounds_another():
    def make_points():
        first = pm.DiscreteUniform("first", 0, 1198)
        return [first, pm.DiscreteUniform("second", first + 1, 1199)]

    y = simulate_counts([3, 6, 3, 6], 300)
    samplers = Samplers(fitter_of(build_poisson_model(y, make_points), Settings()).graph)
    start = np.array([300, 600, *np.log([3, 6, 4.5])])
    update = get_setting_jumps(samplers, start[None])
    counts = TWO_BAGS.repeat(300, 0)
    positions = np.tile(start, (len(counts), 1))
    rngs = np.random.default_rng(0).spawn(len(counts))
    for _ in range(4):
        positions = update.update_positions(counts, positions, rngs)
    points = np.column_stack(np.triu_indices(1200, 1))
    posterior = compute_poisson_posterior(y, TWO_BAGS, points, -np.log(1199 - points[:, 0]))
    assert_two_points_match(positions.reshape(2, 300, -1), posterior, points, 0.11)


def compute_hierarchy_posterior(y, groups, counts):
    """Integrate the levels and the group effects out in closed form, and the scale on a grid."""
    scales = np.linspace(0.01, 3, 60)
    before = np.arange(len(y)) < np.arange(len(y))[:, None]
    designs = np.dstack([before, ~before, np.tile(np.eye(8)[groups], (len(y), 1, 1))])
    precisions = np.column_stack([np.ones((60, 2)), np.outer(scales**-2, np.ones(8))])
    posterior = []
    for weights in counts:
        weighted = designs.mT * weights
        matrices = (weighted @ designs)[:, None] + precisions[:, None] * np.eye(10)
        totals = (weighted @ y)[:, None, :, None]
        quadratic = (totals * np.linalg.solve(matrices, totals)).sum((2, 3))
        log_joint = quadratic - np.linalg.slogdet(matrices)[1] + np.log(precisions).sum(1)
        posterior.append(softmax((log_joint - scales**2) / 2).sum(1))
    return np.array(posterior)


def build_hierarchy(y, groups, is_centred):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, len(y) - 1)
        scale = pm.HalfNormal("scale")
        effects = pm.Normal("a", 0, scale if is_centred else 1, shape=8)
        effects *= 1 if is_centred else scale
        level = pt.switch(np.arange(len(y)) < k, pm.Normal("before"), pm.Normal("after"))
        pm.Normal("y", level + effects[groups], observed=y)
    return model


def test_a_change_point_beside_a_hierarchy():
    rng = np.random.default_rng(0)
    groups = np.arange(360) % 8
    y = np.repeat([0, 2, 0], 120) + rng.normal(0, 0.5, 8)[groups] + rng.normal(size=360)
    fit = bb.sample(build_hierarchy(y, groups, True), bags=12, draws=100, random_seed=1, cores=1)
    posterior = compute_hierarchy_posterior(y, groups, fit.counts.values)
    assert 0.1 < posterior[:, :180].sum(1).mean() < 0.9
    assert set(fit.diagnostics.method) == {"nuts"}
    assert_bags_match(fit.run.fits.draws["k"], np.arange(360), posterior, 0.22, 0.06)


def test_the_scale_of_a_noncentred_hierarchy_is_not_maximised():
    graph = fitter_of(build_hierarchy(np.ones(24), np.arange(24) % 8, False), Settings()).graph
    draws = graph.start + np.random.default_rng(0).normal(size=(3, 12)) * graph.continuous
    free = setting_jumps._select_free_coordinates(Samplers(graph).density, draws)
    assert {graph.slot_of(coordinate).name for coordinate in free} == {"a", "before", "after"}


def test_step_methods_cross_between_distant_modes():
    y = simulate_counts([3, 5, 3], 500)
    model = build_poisson_model(y, lambda: [pm.DiscreteUniform("k", 0, 1499)])
    fit = bb.sample(model, bags=6, draws=160, method="pymc", random_seed=1, cores=1)
    posterior = compute_poisson_posterior(y, fit.counts.values, np.arange(1500)[:, None])
    assert np.ptp(posterior[:, :750].sum(1)) > 0.5
    assert_bags_match(fit.run.fits.draws["k"], np.arange(1500), posterior, 0.18, 0.07)


def build_unordered_samplers():
    """One of 1,200 unrelated predictors explains the response, and no neighbour hints at it."""
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(1200, 1200))
    with pm.Model() as model:
        column = pt.constant(predictors)[pm.DiscreteUniform("k", 0, 1199)]
        pm.Normal("y", pm.Normal("slope") * column, observed=rng.normal(predictors[777]))
    return Samplers(fitter_of(model, Settings()).graph)


def test_unordered_levels_are_all_evaluated_or_refused(monkeypatch):
    samplers = build_unordered_samplers()
    with monkeypatch.context() as patch:
        patch.setattr(setting_grid, "_MAX_GRID_CELLS", 1000)
        with pytest.raises(bb.BagError, match=r"modes of k cannot be found.* 1,200 levels"):
            settings_of(samplers)
    attempt = EachSetting().attempt(samplers, None, Batch.whole(1200, 1), 100)
    assert attempt.passed.all()
    assert set(attempt.positions[0, :, 0]) == {777}


@pytest.mark.parametrize(
    ("make_variable", "expected"),
    [
        (lambda: pm.DiscreteUniform("k", -7, 10**9), range(-7, 10**9 + 1)),
        (lambda: pm.Binomial("k", np.array([10, 20_000]), 0.1), range(20_001)),
        (lambda: pm.BetaBinomial("k", 1, 1, 3000), range(3001)),
        (lambda: pm.Categorical("k", make_spiked_prior(3000)), range(2002)),
        (lambda: pm.Truncated("k", pm.Poisson.dist(700), lower=2, upper=5000), range(2, 5001)),
        (lambda: pm.Poisson("k", 700), range(0)),
    ],
)
def test_the_bounds_of_a_support_are_found_at_any_distance(make_variable, expected):
    with pm.Model() as model:
        pm.Normal("y", make_variable().sum() * pm.Normal("slope"), observed=np.ones(5))
    assert get_discrete_ranges(fitter_of(model, Settings()).graph)["k"].levels == expected
