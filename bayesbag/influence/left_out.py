"""The standard posterior's density of each unit without it: by importance sampling, or a refit."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.predictive import UnitDensities
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.pymc.methods.bridge import bridged
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.fitters.pymc.methods.mixture_sampling import MOST_PARETO_K
from bayesbag.influence import folds
from bayesbag.influence.predictors import CHUNK_VALUES, Predictor
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.streams import substream

_HARMLESS, _LEAST_HARMLESS = 0.15, 4
"""Times the root of the number of draws, and at least: a largest weight, over the mean, for which
smoothing would change nothing."""
_FEW_UNITS = 128
"""With more, one unit changes a prior that follows the rows too little to matter."""
_COPIES, _REFIT_DRAWS = 4, 256
"""Independent fits without one unit, and their draws in all."""

At = Callable[[Array, list[int]], Array]
"""From draws and a seed to each unit's log density, draws x units."""


def refits_all(predictor: Predictor) -> bool:
    return predictor.fitter.prior_follows_rows and len(predictor.bags.units) <= _FEW_UNITS


def reweighted(predictor: Predictor, logs: Array) -> tuple[Array, Array, Array]:
    """From the log-likelihood at the standard draws (draws x units): an estimate, the Pareto k of
    the units whose weights have a tail, and the units for which that is too heavy."""
    draws, units = logs.shape
    estimate, pareto_k = np.empty((folds.SIZE, units)), np.full(units, np.nan)
    harmless = np.log(max(_HARMLESS * draws**0.5, _LEAST_HARMLESS))

    def weigh(part: slice) -> None:
        estimate[:, part] = -folds.log_mean(-logs[:, part])
        largest = estimate[0, part] - logs[:, part].min(0)
        for unit in part.start + np.flatnonzero(largest > harmless):
            with suppress(ValueError):  # The largest weights are all the same.
                estimate[:, unit], pareto_k[unit] = _smoothed(logs[:, unit])

    list(predictor.workers.map(weigh, chunks(units, CHUNK_VALUES // draws)))
    return estimate, pareto_k, pareto_k > min(1 - 1 / np.log10(draws), MOST_PARETO_K)


@np.errstate(all="ignore")
def _smoothed(logs: Array) -> tuple[Array, float]:
    """By Pareto smoothed importance sampling (Vehtari et al. 2024)."""
    from arviz_stats.base import array_stats

    weights, k = array_stats.psislw(logs)
    both = folds.log_mean(np.column_stack([weights + logs, weights]))
    return both[:, 0] - both[:, 1], float(np.fmin(k, np.inf))


@dataclass(frozen=True)
class Refits:
    predictor: Predictor
    densities: UnitDensities
    at: At
    logs: Array | None
    """The log-likelihood at the standard draws, if a refit's draws can be bridged to those."""

    def __call__(self, units: Array) -> Array:
        """An estimate for these units."""
        most = int(np.clip(8 * CHUNK_VALUES // (self.predictor.rows * _REFIT_DRAWS), 1, 32))
        most = min(most, -(-len(units) // 2))
        parts = self.predictor.workers.map(self._of, (units[p] for p in chunks(len(units), most)))
        return np.hstack([np.empty((folds.SIZE, 0)), *parts])

    def _of(self, which: Array) -> Array:
        bags = self.predictor.bags
        rows, seed = bags.units.members[which].toarray(), substream(bags.seed, "left out")
        estimate, rng = (
            np.full((folds.SIZE, len(which)), np.nan),
            np.random.default_rng([seed, *which]),
        )
        if self.densities.gain is not None:
            estimate = folds.independent(
                *self.densities.gain(Batch(1 - rows, which, seed), rows), rng
            )
        if (left := np.isnan(estimate[0])).any():
            ids = (_COPIES * which[left, None] + np.arange(_COPIES)).ravel()
            batch = Batch(1 - rows[left].repeat(_COPIES, 0), ids, seed)
            estimate[:, left] = self._from_draws(batch, which[left], rng)
        return estimate

    @np.errstate(all="ignore")
    def _from_draws(self, batch: Batch, which: Array, rng: np.random.Generator) -> Array:
        try:
            draws = self.predictor.fitter.parameter_draws(None, batch, _REFIT_DRAWS // _COPIES)
        except BagError as error:
            units = self.predictor.bags.units
            label = units.labels[error.bag // _COPIES]
            raise BagError(STANDARD, f"without {units.noun} {label}, {error.cause}") from error
        pairs = zip(which, draws.reshape(len(which), _REFIT_DRAWS, -1), strict=True)
        found = np.array([self.at(own, [2, unit])[:, unit] for unit, own in pairs])
        plain = folds.log_mean(found.T)
        if self.logs is None:
            return plain
        # The two posteriors differ by the unit's likelihood, and their constants by its density.
        values, variances = bridged(thinned(self.logs[:, which], _REFIT_DRAWS).T, found)
        return np.where(
            np.isfinite(variances), folds.independent(values, variances**0.5, rng), plain
        )
