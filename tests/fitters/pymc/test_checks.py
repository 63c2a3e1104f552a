"""Each check rejects a bad fit, and nothing gives up in silence."""

import re
from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy.signal import lfilter

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc import planning
from bayesbag.fitters.pymc.compiled.chains import Chains
from bayesbag.fitters.pymc.methods import adaptation, laplace, mixing, tuning
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.method import Guide
from bayesbag.fitters.pymc.methods.mixture_sampling import mixture_sample, pareto_k
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import units_of
from tests.oracles import assert_close, words

NOISE = np.random.default_rng(0).normal(size=(4, 1000, 1))
CHAIN, ONE_BAG = np.arange(4)[:, None, None], Batch.whole(1, seed=0)
UNIT = Gaussians(np.zeros((1, 1)), np.ones((1, 1, 1)))
Y = NOISE[0, :30, 0]


def model_of(prior=lambda: pm.Normal("mu", 0, 10)):
    with pm.Model() as model:
        pm.Normal("y", prior().sum(), observed=Y)
    return model


@pytest.mark.parametrize(
    ("chains", "divergences", "cause"),
    [
        (NOISE, 12, None),
        (0 * NOISE, 0, "disagree about mu"),
        (NOISE * 10.0 ** (CHAIN % 2), 0, "R-hat 1.[2-5]"),
        (NOISE + 0.6 * (CHAIN == 0), 0, "disagree about mu"),
        (np.sin(np.arange(1000) * np.pi / 50)[:, None] + 0.3 * NOISE, 0, "too slowly in mu"),
        (NOISE, 13, "13 of 4000 NUTS transitions diverged"),
    ],
)
def test_chains(chains, divergences, cause):
    found = mixing.judge(ModelGraph(model_of()), chains, divergences, 4000).cause
    assert found is None if cause is None else re.search(cause, found)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (NOISE + 0.6 * (CHAIN == 0), "disagree about mu[217]"),
        (NOISE * 10.0 ** (CHAIN % 2), "disagree about mu[217]"),
        (0 * NOISE, "disagree about mu[217]"),
        (np.sin(np.arange(1000) * np.pi / 50)[:, None] + 0.3 * NOISE, "too slowly in mu[217]"),
    ],
)
def test_one_bad_coordinate_among_hundreds_fails(bad, cause):
    chains = np.random.default_rng(0).normal(size=(4, 1000, 400))
    chains[..., 217:218] = bad
    graph = ModelGraph(model_of(lambda: pm.Normal("mu", shape=400)))
    assert cause in mixing.judge(graph, chains, 0, 4000).cause


def test_r_hat_is_arvizs():
    chains = NOISE * 10.0 ** (CHAIN % 2)
    assert mixing.r_hat(chains) == pytest.approx(float(az.rhat(chains[..., 0])))
    assert np.isnan(mixing.r_hat(0 * NOISE))


def test_one_stuck_value_among_many_discrete_ones_fails():
    graph = ModelGraph(model_of(lambda: pm.Bernoulli("z", 0.5, shape=50)))
    chains = 1.0 * np.random.default_rng(0).integers(2, size=(4, 40, 50))
    chains[..., 3] = 1
    assert mixing.judge(graph, chains, 0, 160).cause is None
    chains[:2, :, 3] = 0
    assert "disagree about z[3]" in mixing.judge(graph, chains, 0, 160).cause


class Curve:
    """A log density of one coordinate."""

    def __init__(self, logp):
        self._logp = logp

    def values(self, positions, counts):
        return self._logp(positions[..., 0])

    def gradients(self, positions, counts):
        up, down = (self._logp(positions + step) for step in (1e-5, -1e-5))
        return self.values(positions, counts), (up - down) / 2e-5


def test_laplace_needs_a_mode_even_weights_and_light_tails():
    def attempt(logp):
        return laplace.importance_sample(Curve(logp), UNIT.take(0), ONE_BAG, 512)

    assert attempt(lambda x: -(x**2) / 2).passed
    assert not attempt(lambda x: x).passed
    narrow = attempt(lambda x: -(x**2) / 2 - 5 * x**4)
    assert not narrow.passed and narrow.checks["tail_excess"] < 0
    heavy = attempt(lambda x: -(x**2) / 2 + 2 * np.exp(-((x - 3) ** 2) / 1e-4))
    assert not heavy.passed and heavy.checks["efficiency"] > 0.75


def test_importance_weights_need_enough_draws_and_a_light_tail():
    assert mixture_sample(Curve(lambda x: -abs(x)), UNIT, ONE_BAG, 64).passed
    assert not mixture_sample(Curve(lambda x: 0 * x), UNIT, ONE_BAG, 64).passed
    for shape in (0.3, 0.9):
        weights = np.random.default_rng(0).random(40_000) ** -shape
        assert pareto_k(weights / weights.sum()) == pytest.approx(shape, abs=0.15)


class Replay:
    """Stands in for the compiled kernel, with chains that have some fault."""

    graph = SimpleNamespace(continuous=np.array([True]))
    density = SimpleNamespace(graph=graph)

    def __init__(self, memory=0.0, **faults):
        self.nuts, self._memory, self._faults = self, memory, faults

    def through(self, funnels):
        return self

    def with_update(self, update):
        return self

    def disperse_starts(self, counts, starts, uniforms):
        return starts

    def run(self, counts, starts, scale, step, uniforms, schedule, cores=1):
        rng, kept = np.random.default_rng(0), self._memory**schedule.thin
        noise = rng.normal(size=(len(starts), schedule.draws, 1)) * np.sqrt(1 - kept**2)
        draws = lfilter([1], [1, -kept], noise, 1, kept * starts[:, None])[0]
        ones = np.ones(len(starts))
        sound = Chains(
            draws,
            draws.copy(),
            -draws,
            -(draws[..., 0] ** 2) / 2,
            ones,
            0.8 * ones,
            0 * ones,
            4 * ones,
        )
        return sound._replace(
            **{name: fault(getattr(sound, name)) for name, fault in self._faults.items()}
        )


@pytest.mark.parametrize(
    "faults",
    [
        {},
        {"divergences": lambda count: count + 1},
        {"acceptance": lambda rate: rate / 2},
        {"steps": lambda steps: 100 * steps},
        {"positions": lambda draws: 6 * draws},
        {"positions": lambda draws: 0 * draws},
        {"heights": lambda heights: heights + np.arange(16)},
    ],
    ids=lambda faults: next(iter(faults), "sound"),
)
def test_a_short_chain(faults):
    guide = Guide(NOISE[0], tuning.untuned(np.eye(1)), UNIT)
    assert ShortChain().attempt(Replay(**faults), guide, ONE_BAG, 16).passed == (not faults)


def test_a_pilot_that_never_settles_gives_no_tuning():
    pilot = Batch(np.ones((24, 1)), np.arange(24), 0)
    assert tuning.tune(Replay(0.5), pilot, NOISE[0], np.eye(1), 1).warmup < 33
    for replay in (Replay(0.9999), Replay(acceptance=lambda rate: rate / 2)):
        assert tuning.tune(replay, pilot, NOISE[0], np.eye(1), 1) is None


def test_then_each_bag_gets_long_chains_and_the_printout_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(planning, "tune", lambda *arguments: None)
    options = {"bags": 20, "draws": 400, "method": "nuts", "checkpoint": tmp_path / "c"}
    for _ in range(2):
        fit = bb.sample(model_of(), **options, random_seed=1)
        assert "Short chains did not settle" in words(fit)
    assert (fit.diagnostics.r_hat < 1.05).all()
    exact = bb.sample(
        bb.conjugate.NormalMean(Y, sigma=1, prior_mean=0, prior_sd=10), bags=fit.counts
    )
    assert_close(fit, "mu", *exact.summary().loc["mu", ["mean", "sd"]])


@pytest.mark.parametrize(("sway", "stuck"), [(0.1, True), (10, False)])
def test_a_low_chain_starts_again_only_if_no_bag_could_favour_it(sway, stuck):
    class Rows:
        def pointwise(self, positions):
            return positions * sway * NOISE[0, :100, 0]

    found = adaptation._stuck(
        Rows(), Batch.whole(100, 0), np.array([[0.0], [1]]), np.array([0, -99])
    )
    assert found.tolist() == [False, stuck]


def test_chains_that_were_started_again_are_named():
    group = np.arange(400) % 10
    with pm.Model():
        root = pm.Normal("root", 0, 3)
        effect = pm.HalfNormal("tau", 0.1) * pm.Normal("z", shape=10)
        # A hump at -1, where the mean cannot reach the data.
        mean = (root**3 - 3 * root) + effect[group]
        pm.Normal("y", mean, 1, observed=NOISE[1, :400, 0] + 18)
        fit = bb.sample(bags=8, random_seed=1)
    assert "were started again from the best" in words(fit)
    assert fit.summary()["mean"]["root"] == pytest.approx(3, abs=0.02)


def test_the_heading_does_not_pass_over_divergences():
    fit = bb.sample(model_of(), bags=4, random_seed=1)
    assert "all checks passed" in fit.heading
    standard = replace(fit.run.standard, checks={"divergences": np.array([338])})
    rough = replace(fit, run=replace(fit.run, standard=standard))
    assert "338 divergences" in rough.heading and "passed" not in words(rough)


def test_a_funnel_is_not_said_to_have_passed():
    with pm.Model():
        pm.Normal("y", pm.Normal("a", 0, 1000), pm.Exponential("s", 0.0001), observed=[-1, 1])
        text = words(bb.sample(bags=np.ones((2, 2), int), draws=64, random_seed=1, cores=1))
    assert ("all checks passed" in text) != ("divergence" in text)


def test_the_pilots_bags_are_like_the_runs():
    fitter = fitter_of(model_of(), Settings())
    bags = Bags(units_of(fitter.rows, strata=np.arange(30) < 10), bb.Subbag(0.2), 1, 50)
    pilot = fitter._pilot(bags).counts
    assert (pilot[:, :10].sum(1) == 2).all() and (pilot.sum(1) == 6).all() and pilot.max() == 1
    assert not np.array_equal(pilot, bags.counts(np.arange(len(pilot))))
