"""Fit each bag by the cheapest method that passes its check."""

from collections.abc import Iterator

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import joined
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods.bridge import bridge_evidence
from bayesbag.fitters.pymc.methods.known_modes import KnownModes
from bayesbag.fitters.pymc.methods.laplace import Laplace
from bayesbag.fitters.pymc.methods.method import Guide, Method
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.fitters.pymc.methods.mode_search import known_modes
from bayesbag.fitters.pymc.plan import METHODS, Plan
from bayesbag.fitters.pymc.sampled_fits import SampledFits
from bayesbag.resampling.batch import Batch

# A check that several methods share stands with the last of them.
_CHECKS = [*dict.fromkeys([name for each in METHODS.values() for name in each.checks][::-1])][::-1]


def fit_bags(
    samplers: Samplers, plan: Plan, batch: Batch, draws: int, effort: int | None
) -> SampledFits:
    """Positions and checks. With an ``effort``, also evidence, from 4 ** effort times the draws."""
    contested = np.zeros(len(batch), bool)
    if len(plan.guide.modes.mean) > 1:
        contested = known_modes(samplers, plan.guide.modes).contested(batch.counts)
    places, parts = [], []
    for method, which in ((KnownModes(), contested), (plan.first, ~contested)):
        for done, fits in _descend(samplers, plan.guide, method, batch[which], draws, effort):
            places.append(np.flatnonzero(which)[done])
            parts.append(fits)
    return joined(parts).take(np.argsort(np.concatenate(places)))


def _descend(
    samplers: Samplers, guide: Guide, method: Method, batch: Batch, draws: int, effort: int | None
) -> Iterator[tuple[Array, SampledFits]]:
    """The bags that pass with each method in turn, by their places in the batch, and their fits."""
    left = np.arange(len(batch))
    while len(left):
        needed = draws if effort is None else max(draws, method.evidence_draws * 4**effort)
        attempt = method.attempt(samplers, guide, batch[left], needed)
        passed, evidence = attempt.passed, None
        done, left, positions = left[passed], left[~passed], attempt.positions[passed]
        if len(done):
            if effort is not None and attempt.evidence is not None:
                evidence = attempt.evidence.take(passed)
            elif effort is not None:
                evidence = bridge_evidence(samplers.density, batch[done], positions)
            checks = {name: np.full(len(done), np.nan) for name in _CHECKS}
            checks |= {
                name: values[passed].astype(float) for name, values in attempt.checks.items()
            }
            yield (
                done,
                SampledFits(
                    method=np.full(len(done), method.name),
                    checks=checks,
                    positions=thinned(positions, draws),
                    evidence=evidence,
                ),
            )
        if (fallback := method.fallback(guide, effort is not None)) is not None:
            method = fallback
        elif len(left):
            raise BagError(batch.bag_ids[left[0]], attempt.causes[min(attempt.causes)])


def evidence_gain(
    samplers: Samplers, guide: Guide, batch: Batch, added: Array
) -> tuple[Array, Array]:
    """As ``Gain``, for a model with modes: by the methods that give the evidence on their way."""
    both = Batch(
        np.vstack([batch.counts + added, batch.counts]), np.tile(batch.bag_ids, 2), batch.seed
    )
    found, left = np.full((2, len(both)), np.nan), np.arange(len(both))
    for method in (Laplace(), KnownModes())[len(guide.modes.mean) > 1 :]:
        if len(left):
            attempt = method.attempt(samplers, guide, both[left], KnownModes.evidence_draws)
            assert attempt.evidence is not None
            passed = attempt.evidence.take(attempt.passed)
            found[:, left[attempt.passed]] = passed.log, passed.mcse
            left = left[~attempt.passed]
    logs, errors = found.reshape(2, 2, -1)
    return logs[0] - logs[1], np.hypot(*errors)
