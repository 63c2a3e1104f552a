"""What the result of a Bayesian model has: a score, and a predictive check."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import Predictive
from bayesbag.fitters.protocol import BagFits, Fitter, StandardFit
from bayesbag.influence.densities import densities_of
from bayesbag.influence.predictors import Predictor
from bayesbag.influence.scoring import Mixing, scored
from bayesbag.inputs.response_scale import merge_scales
from bayesbag.resampling.units import Units
from bayesbag.results.printing import counted
from bayesbag.results.replication import compute_check_tables
from bayesbag.results.result import Result
from bayesbag.results.score import Score, score_of

_LEFT_OUT = "left out"
_DEPENDENT = (
    "The {0}s may not be independent. Then one that is left out is easier to predict than a new "
    "one would be."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ModelResult(Result[BagFits, StandardFit]):
    scores: dict[str, Score] = field(default_factory=dict)
    """That of the units left out, once it is found. It is saved with the result."""
    replicates: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The tables of a report's predictive check, likewise."""

    @cached_property
    def _predictor(self) -> Predictor:
        run = self._live_run
        fitter = run.live_fitter()
        assert isinstance(fitter, Predictive)
        row_count = len(fitter.rows.labels)
        return Predictor(
            fitter, run.fits, run.standard, run.bags, row_count, run.workers, run.fingerprint, {}
        )

    def _predictors(self, for_new_rows: bool) -> list[Predictor]:
        return [self._predictor]

    def _mixing(self) -> tuple[Mixing | None, pd.DataFrame | None]:
        """The weights of several predictors: as logs, and as a table."""
        return None, None

    @abstractmethod
    def described(self) -> dict[str, str]:
        """What was fitted, in words: a formula, say, and each variable's distribution."""

    def _leading_predictor(self) -> Predictor:
        return self._predictors(for_new_rows=True)[0]

    def predictive_check(self) -> pd.DataFrame:
        """Some statistics of the response, beside those of data that the fitted model generates.

        A comparison checks its model with the most weight, and a PyMC model its first response.
        The statistics suit the response's type, and replicates are censored as the data were.

        Returns:
            A row a statistic: its ``observed`` value, and the ends of its 89% interval from the
            bagged and from the standard posterior.

        Raises:
            ValueError: If the model cannot draw responses, or a loaded result has neither its
                model nor this check.
        """
        if not self.replicates:
            self.replicates.update(compute_check_tables(self._leading_predictor()))
        return self.replicates["statistics"].copy()

    def score(self, new: object = None, *, var: str | None = None) -> Score:
        """How well the result predicts data that it has not seen, with and without bagging.

        Without ``new``, each unit is scored by the bags that omit it, and by the standard
        posterior without it. A comparison and a selection score their average over models.
        Where a formula's left side is a monotone transform of one column, as ``log(y)`` is, the
        score is on the scale of that column.

        Args:
            new: Rows to score, given as for ``predict`` and with their responses. For a
                comparison it may be a dict with each model's own under its name.
            var: The one observed variable of a PyMC model to score on ``new``; by default, all.

        Returns:
            The log predictive densities, their totals and a verdict.

        Raises:
            ValueError: If ``new`` lacks a column, or has an unknown level, a missing value or a
                response that the family cannot take; if too few bags omit some unit; or if a
                loaded result has neither its model nor this score.
            BagError: If the model cannot be fitted without some unit.
        """
        if new is not None:
            return self._scored(new, var)
        if var is not None:
            raise ValueError(f"A unit is left out whole, so var needs new data; got var={var!r}.")
        if _LEFT_OUT not in self.scores:
            self.scores[_LEFT_OUT] = self._scored(None, None)
        return self.scores[_LEFT_OUT]

    def _each_ones(self, new: object) -> list[object] | None:
        """Each predictor's own new rows, if they differ."""
        return None

    def _scored(self, new: object, var: str | None) -> Score:
        run, predictors = self._live_run, self._predictors(new is not None)
        given = self._each_ones(new) or [new] * len(predictors)
        (mixing, weights), kinds = self._mixing(), run.live_fitter().rows.kinds
        with run.workers.doing("Scoring"):
            models = [densities_of(*pair, var) for pair in zip(predictors, given, strict=True)]
            if len(sizes := np.unique([model.size for model in models])) > 1:
                raise ValueError(f"Every model needs the same new rows; got {sizes.tolist()} rows.")
            scale = merge_scales([model.compute_scale() for model in models])
            found = scored(models, mixing, run.bags, run.workers)
        notes = [_DEPENDENT.format(run.bags.units.noun)] if self.cautions and new is None else []
        constant = kinds.constant if kinds and new is None else 0
        score, units = (
            score_of(found, run.bags, models[0].rows, constant, weights, notes, scale),
            run.bags.units,
        )
        if new is None and (empty := _unobserved(run.live_fitter(), units)).any():
            note = f"Not scored, for want of a response: {counted(int(empty.sum()), units.noun)}."
            return replace(score, table=score.table[~empty], notes=(*score.notes, note))
        return score

    def extend(self, more_bags: int, *, model: object = None) -> Self:
        return replace(super().extend(more_bags, model=model), scores={}, replicates={})


def _unobserved(fitter: Fitter, units: Units) -> Array:
    """The units all of whose responses are missing. A likelihood Potential has none to miss."""
    seen = ~np.isnan(fitter.observations.astype(float))
    return units.totals(1.0 * (seen.any(1) | (not seen.size))[None])[0] == 0
