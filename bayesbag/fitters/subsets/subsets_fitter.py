"""What every way of weighing a regression's subsets shares."""

from functools import partial
from typing import Generic, TypeVar

import numpy as np
from scipy.special import logsumexp

from bayesbag.common.arrays import Array
from bayesbag.fitters.conjugate.priors import NormalInverseGamma
from bayesbag.fitters.linear_rows import LinearRows, mean_response
from bayesbag.fitters.predictive import Predictive, UnitDensities
from bayesbag.fitters.protocol import Fitter
from bayesbag.fitters.subsets.candidates import Candidates
from bayesbag.fitters.subsets.gaussian_candidates import GaussianCandidates
from bayesbag.fitters.subsets.subsets_fits import DRAWS, Averages, unpacked
from bayesbag.inputs.regression_rows import RegressionRows
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import Units

MOST_KEPT_BYTES = 2**32
"""Of what a run keeps for its bags."""
_LEADING_TERMS = 16
_MODE_VALUES, _FEWEST_MODES, _MOST_MODES = 2048, 4, 16
"""Modes x columns kept for a bag. With 16, the draw adds little to the spread between bags."""
_CHAINS, _MODELS_A_CHAIN = 4, 32
"""Fits without one row, and the models drawn from each, that give the row's density."""

_Fits = TypeVar("_Fits", bound=Averages)
_Standard = TypeVar("_Standard", bound=Averages)
SomeCandidates = TypeVar("SomeCandidates", bound=Candidates)


class SubsetsFitter(
    Fitter[_Fits, _Standard], Predictive, Generic[SomeCandidates, _Fits, _Standard]
):
    method: str
    """As ``bb.select`` calls it."""

    def __init__(self, candidates: SomeCandidates) -> None:
        design, space = candidates.design, candidates.space
        self.candidates, self.rows = candidates, design.rows
        self.widest = int(np.sort(space.widths)[::-1][: space.forced + space.most_free].sum())
        self.observations, self.parameters = design.y[:, None], design.x.shape[1]
        self.prior_follows_rows = not isinstance(candidates.prior, NormalInverseGamma)
        self.scoring_values = 2**20 if design.family == "gaussian" else 2**22

    @property
    def modes(self) -> int:
        """How many a bag keeps for predictions: none where the mean coefficients will do."""
        if self.candidates.design.family == "gaussian":
            return 0
        return _MOST_MODES if _MOST_MODES * self.parameters <= _MODE_VALUES else _FEWEST_MODES

    def refuse_too_large(self, bags: int) -> None:
        terms = len(self.candidates.terms)
        each = 16 * terms + DRAWS * -(-terms // 8) + (16 + 4 * self.modes) * self.parameters
        if bags * each > MOST_KEPT_BYTES:
            raise ValueError(
                f"{bags:,} bags of {self.parameters:,} columns would take "
                f"{bags * each / 2**30:.1f} GB, and the limit is 4 GB. "
                f"bags={MOST_KEPT_BYTES // each:_} would fit."
            )

    def fingerprint(self) -> str:
        return self.candidates.fingerprint()

    def drawn_models(self, fits: Averages | None, batch: Batch, models: int) -> Array:
        """Bags x so many draws x terms."""
        drawn = (fits or self.fit(batch)).drawn
        assert drawn is not None
        # Each bag starts at another place, for its draws may be in the order of the models.
        places = (np.arange(models) + batch.uniforms("first model", 1)) * drawn.shape[1] / models
        chosen = np.take_along_axis(drawn, places.astype(int)[..., None], 1)
        return unpacked(chosen, len(self.candidates.terms))

    def parameter_draws(self, fits: Averages | None, batch: Batch, draws: int) -> Array:
        members = np.ascontiguousarray(self.drawn_models(fits, batch, draws // 2))
        return self.candidates.draws(batch, members).reshape(len(batch), draws, -1)

    def row_model(self, new: object, scored: bool, var: str | None = None) -> LinearRows:
        design = self.candidates.design
        rows = design.fitted_rows if new is None else design.new_rows(new, scored)
        return LinearRows(rows._replace(x=self.candidates.standardised(rows.x)))

    def unit_densities(self, units: Units) -> UnitDensities:
        if self.candidates.design.family != "gaussian":
            return super().unit_densities(units)
        model = self.row_model(None, scored=True)
        return UnitDensities(
            lambda draws, _: model.joint_density(draws, units),
            held=lambda draws, seed: units.totals(model.log_density(draws[:, :-2], seed)),
            gain=partial(self._row_density, model.given) if units.unit_of_row is None else None,
        )

    def _row_density(self, rows: RegressionRows, batch: Batch, added: Array) -> tuple[Array, Array]:
        """As ``Gain``, for one row a bag: exact for each of some drawn models."""
        assert isinstance(self.candidates, GaussianCandidates) and rows.y is not None
        ids = (_CHAINS * batch.bag_ids[:, None] + np.arange(_CHAINS)).ravel()
        copies, row = (
            Batch(batch.counts.repeat(_CHAINS, 0), ids, batch.seed),
            added.argmax(1).repeat(_CHAINS),
        )
        members = np.ascontiguousarray(self.drawn_models(None, copies, _MODELS_A_CHAIN))
        logs = self.candidates.row_density(
            copies, members, rows.x[row], (rows.y - rows.offset)[row]
        )
        mean = logsumexp(logs.reshape(len(batch), -1), 1, 1 / (_CHAINS * _MODELS_A_CHAIN))
        shares = np.exp(logs.reshape(len(batch), _CHAINS, -1) - mean[:, None, None])
        within, between = shares.var((1, 2)) / _MODELS_A_CHAIN, shares.mean(2).var(1, ddof=1)
        # A model that was never drawn may still have the weight of one draw.
        return mean, np.sqrt(np.maximum(within, between) / _CHAINS + logs[:_CHAINS].size ** -2)

    def get_predictors(self) -> Array:
        return self.candidates.design.x

    def row_influence(self, standard: _Standard) -> Array:
        """On the likeliest terms' slopes, the level and the noise, each up to a factor."""
        design, terms = self.candidates.design, self.candidates.terms
        linear = design.offset + design.x @ standard.coefficients.mean[0]
        residuals = design.y - design.trials * mean_response(design.family, linear)
        likely = np.argsort(-standard.inclusion[0], kind="stable")[:_LEADING_TERMS]
        columns = design.x[:, [terms[term].columns[0] for term in likely]]
        pulls = [columns - columns.mean(0), np.ones(len(linear))]
        if design.family == "gaussian":
            pulls.append(residuals)
        return np.column_stack(pulls) * residuals[:, None]
