"""One model's log predictive density of each unit: in a bag, and without bagging."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits, ConjugateFitter
from bayesbag.fitters.predictive import PREDICTIVE_DRAWS, Gain, UnitDensities
from bayesbag.fitters.protocol import STANDARD_DRAWS
from bayesbag.influence import folds
from bayesbag.influence.left_out import Refits, refits_all, reweighted
from bayesbag.influence.local_rows import local_rows
from bayesbag.influence.predictors import CHUNK_VALUES, Predictor, even
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import Rows

_LEAST_DRAWS, _FEWEST_STANDARD = 8000, 256
"""In all, where the bags are few; and of all the data, where the rows are many."""
_NOISY = 3
"""The variance, within a bag, of a log density whose mean over a few draws cannot be trusted."""
_MOST_MENDED, _MENDED_SHARE = 6, 4
"""Such units, and one in how many of their bags, that get another fit."""


class Standard(NamedTuple):
    estimate: Array
    """As in ``folds``."""
    change: Array | None = None
    """In the log evidence when each unit is left out, unless that is minus the estimate."""
    pareto_k: Array | None = None
    refitted: int = 0


class Densities(ABC):
    """Of the fitted units, each as if it had been left out; or of new rows."""

    rows: Rows | None
    """The new ones."""
    size: int
    """How many are scored."""
    draws: int = 1
    """Of each bag; 1 for a closed form."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.units = predictor, predictor.bags.units

    @property
    def bags(self) -> int:
        """How many of the run's to take."""
        return self.predictor.affordable_bags(2 * self.size)

    @abstractmethod
    def compute_scale(self) -> ResponseScale:
        """Return what these are densities of. Its Jacobian is by row, also if units are groups."""

    @abstractmethod
    def in_bags(self, batch: Batch, wanted: Array | None) -> Array:
        """Bags x draws x units. Only those ``wanted`` (bags x units) need be right."""

    @abstractmethod
    def standard(self) -> Standard:
        """Call it after the bags, which may show where a refit is needed."""

    @abstractmethod
    def local(self) -> Array:
        """Marks the new rows that read a local value."""


def densities_of(predictor: Predictor, new: object, var: str | None) -> Densities:
    kind = _Exact if isinstance(predictor.fitter, ConjugateFitter) else _Drawn
    return kind(predictor, new, var)


class _Exact(Densities):
    def __init__(self, predictor: Predictor, new: object, var: str | None) -> None:
        super().__init__(predictor)
        fitter, self._new = predictor.fitter, new
        assert isinstance(fitter, ConjugateFitter)
        if var is not None:
            fitter.row_model(None, True, var)
        self._model = fitter.model if new is None else fitter.source.on_new_rows(new)
        self.rows = None if new is None else self._model.rows
        self.size = len(self.units if new is None else self._model.observed)
        units_are_rows = self.size == predictor.rows and self.units.trials is None
        self._by_row = new is not None or units_are_rows

    def compute_scale(self) -> ResponseScale:
        return self.predictor.fitter.row_model(self._new, scored=True).compute_scale()

    @cached_property
    def _members(self) -> sparse.csr_array:
        return (
            self.units.members if self.rows is None else sparse.eye_array(self.size, format="csr")
        )

    def _in(self, sums: Array, wanted: Array | None) -> Array:
        if self._by_row and (found := self._model.row_predictive(sums)) is not None:
            return found
        found = np.zeros((len(sums), self.size))
        bag, unit = np.nonzero(found == 0 if wanted is None else wanted)
        for part in chunks(len(bag), CHUNK_VALUES // sums.shape[1]):
            own = sums[bag[part]], self._members[unit[part]]
            found[bag[part], unit[part]] = self._model.predictive(*own)
        return found

    def in_bags(self, batch: Batch, wanted: Array | None) -> Array:
        fits = self.predictor.fits
        assert isinstance(fits, ClosedFormFits)
        return self._in(fits.sums[batch.bag_ids], wanted)[:, None]

    def standard(self) -> Standard:
        whole = self.predictor.standard
        assert isinstance(whole, ClosedFormFits)
        if self.rows is not None:
            return Standard(folds.exact(self._in(whole.sums, None)[0]))
        model, found, change = self._model, np.empty(self.size), np.empty(self.size)

        def fill(part: slice) -> None:
            members = self._members[part]
            rest = whole.sums - model.sums(members)
            found[part] = model.predictive(rest, members)
            if model.improper:
                change[part] = model.evidence(rest) - model.evidence(whole.sums)

        parts = list(chunks(self.size, CHUNK_VALUES // whole.sums.size))
        list(map(fill, parts) if len(parts) == 1 else self.predictor.workers.map(fill, parts))
        if np.isnan(found).any():
            raise ValueError(
                f"Without {self.units.noun} {self.units.labels[np.isnan(found).argmax()]}, the "
                "model has no posterior, so it cannot be scored. Use a proper prior."
            )
        return Standard(folds.exact(found), change if model.improper else None)

    def local(self) -> Array:
        if not self.predictor.resting or not hasattr(self._model, "rows_for"):
            return np.zeros(self.size, bool)
        model = self.predictor.fitter.row_model(self._new, scored=True)
        return local_rows(self.predictor, lambda *own: model.responses(*own).mean, self.size)


class _Drawn(Densities):
    def __init__(self, predictor: Predictor, new: object, var: str | None) -> None:
        super().__init__(predictor)
        if new is None:
            self.rows, self._of = None, predictor.fitter.unit_densities(self.units)
            self.size, rows = len(self.units), predictor.rows
            self._compute_scale = predictor.fitter.compute_fitted_scale
        else:
            model = predictor.fitter.row_model(new, True, var)
            self.rows, self._of = model.rows, UnitDensities(model.log_density)
            self.size = rows = len(model.rows.labels)
            self._compute_scale = model.compute_scale
        self._rows, afforded = rows, predictor.fitter.scoring_values // (rows * self._of.passes)
        most = max(PREDICTIVE_DRAWS, _LEAST_DRAWS // predictor.bags.size)
        self.draws = even(min(afforded / self.bags, most))
        self._impossible = np.zeros(self.size, bool)

    def compute_scale(self) -> ResponseScale:
        return self._compute_scale()

    def _at(self, draws: Array, seed: list[int], held: bool = False) -> Array:
        """Draws x units."""
        function = self._of.held if held and self._of.held else self._of.of
        seed = [self.predictor.bags.seed, *seed]
        parts = chunks(len(draws), 4 * CHUNK_VALUES // self._rows)
        found = [function(draws[part], [*seed, part.start]) for part in parts]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def in_bags(self, batch: Batch, wanted: Array | None) -> Array:
        draws = self.predictor.draws_of(batch, self.draws)
        found = self._at(np.concatenate(draws), [0, batch.bag_ids[0]])
        self._impossible[found.min(0) == -np.inf] = True
        found = found.reshape(*draws.shape[:2], -1)
        if self._of.gain and not self._of.held and wanted is not None:
            self._mend_outliers(found, batch, wanted, self._of.gain)
        return found

    def _mend_outliers(self, logs: Array, batch: Batch, wanted: Array, gain: Gain) -> None:
        """Few draws come near an outlier. So the bags that come nearest are fitted with it."""
        noise = np.nan_to_num((logs[:, -1] - logs[:, 0]) ** 2 / 2)
        noise = (noise * wanted).sum(0) / wanted.sum(0).clip(1)
        pairs = []
        for unit in np.argsort(-noise)[: min((noise > _NOISY).sum(), _MOST_MENDED)]:
            [bags] = np.nonzero(wanted[:, unit])
            nearest = bags[np.argsort(-logs[bags, :, unit].mean(1))]
            pairs += [(bag, unit) for bag in nearest[: -(-len(bags) // _MENDED_SHARE)]]
        if pairs:
            bag, unit = np.transpose(pairs)
            found = gain(batch[bag], self.units.members[unit].toarray())[0]
            known = ~np.isnan(found)
            logs[bag[known], :, unit[known]] = found[known, None]

    def standard(self) -> Standard:
        predictor = self.predictor
        if self.rows is None and refits_all(predictor):
            estimate = Refits(predictor, self._of, self._at, None)(np.arange(self.size))
            return Standard(estimate)
        afforded = predictor.fitter.scoring_values // (2 * self._rows)
        wanted = np.clip(afforded, _FEWEST_STANDARD, STANDARD_DRAWS)
        draws = predictor.standard_draws(even(wanted))
        logs = np.empty((len(draws), self.size))

        def fill(part: slice) -> None:
            logs[part] = self._at(draws[part], [1, part.start], held=True)

        most = min(CHUNK_VALUES // self._rows, len(draws) // 8)
        list(predictor.workers.map(fill, chunks(len(draws), most)))
        if self.rows is not None:
            parts = chunks(self.size, CHUNK_VALUES // len(draws))
            return Standard(np.hstack([folds.log_mean(logs[:, part]) for part in parts]))
        estimate, pareto_k, failed = reweighted(predictor, logs)
        # No standard draw can show how much of the posterior without a unit rules that unit out.
        [which] = np.nonzero(failed | self._impossible)
        bridges = not (predictor.fitter.prior_follows_rows or self._of.held)
        estimate[:, which] = Refits(predictor, self._of, self._at, logs if bridges else None)(which)
        return Standard(estimate, None, pareto_k, len(which))

    def local(self) -> Array:
        return local_rows(self.predictor, self._of.of, self.size)
