"""How well a result predicts what it has not seen, with and without bagging."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesbag.common.arrays import Array
from bayesbag.influence.folds import error_of
from bayesbag.influence.scoring import Scored
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.units import Rows
from bayesbag.results.printing import Printable, Printout, counted, decimals

_CLEAR = 2
"""Standard errors, beyond which a difference is called one."""
_SMALL = 4
"""A smaller difference in the total hardly matters."""
_MOST_POINTWISE = 10**7
"""Trials, in what ArviZ gets: it needs a value for each."""
_KINDS = ["bagged", "standard"]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Score(Printable):
    """Log predictive densities of units that were left out, or are new. Higher is better.

    A result's ``score()`` makes it.

    Examples:
        >>> import bayesbag as bb
        >>> fit = bb.sample(bb.conjugate.GammaPoisson([0, 0, 1, 0, 14, 2, 0, 9]), random_seed=1)
        >>> score = fit.score()
        >>> round(score.table["standard"].sum()), score.difference > 0
        (-39, True)
    """

    table: pd.DataFrame
    """A row a unit: ``bagged``, ``standard`` and their ``_mcse``. Where they apply, also
    ``pareto_k``, ``local``, and ``trials``, for a row that stands for each of so many."""
    mcse: Mapping[str, float]
    """The Monte Carlo errors of the totals: ``bagged``, ``standard`` and ``difference``."""
    noun: str
    left_out: bool
    """False for new rows."""
    bags: int
    """How many the bagged score comes from."""
    models: pd.DataFrame | None = None
    """For a comparison: each model's weights and own totals, and how far its bagged score is
    ``behind`` the best, with their errors."""
    notes: tuple[str, ...] = ()
    response: str | None = None
    """The name of what was scored, or None if the score was saved without it."""

    @property
    def _sizes(self) -> Array:
        return np.asarray(self.table.get("trials", np.ones(len(self.table), int)))

    def _total(self, values: pd.Series) -> tuple[float, float]:
        return _with_error(values.to_numpy(), self._sizes)

    @property
    def _differences(self) -> pd.Series:
        return self.table["bagged"] - self.table["standard"]

    @property
    def difference(self) -> float:
        """The bagged total less the standard one: above 0 where bagging predicts better."""
        return self._total(self._differences)[0]

    @property
    def difference_se(self) -> float:
        """Its standard error over data sets, as ``az.compare`` finds it."""
        return self._total(self._differences)[1]

    @property
    def bagged(self) -> Any:
        """The bagged score as ArviZ's ``ELPDData``, which ``az.compare`` accepts."""
        return self._for_arviz("bagged")

    @property
    def standard(self) -> Any:
        """The standard score, likewise."""
        return self._for_arviz("standard")

    def _for_arviz(self, kind: str) -> Any:
        import arviz

        if (points := int(self._sizes.sum())) > _MOST_POINTWISE:
            raise ValueError(
                f"ArviZ needs a value for each trial, and takes at most {_MOST_POINTWISE:,} here; "
                f"got {points:,}. Read the score's table, which has one for each kind."
            )
        (total, error), column = self._total(self.table[kind]), self.table[kind].repeat(self._sizes)
        each = xr.DataArray(column.to_numpy(), {"unit": column.index.to_flat_index().to_numpy()})
        shared: dict[str, object] = {
            "n_samples": self.bags,
            "n_data_points": points,
            "warning": False,
        }
        if arviz.__version__.startswith("0."):
            from arviz.stats.stats_utils import ELPDData

            figures = {"elpd_loo": total, "se": error, "p_loo": np.nan, **shared}
            return ELPDData(pd.Series(figures | {"loo_i": each, "scale": "log"}, dtype=object))
        from arviz_stats import utils

        shared |= {"elpd": total, "se": error, "p": np.nan, "scale": "log", "good_k": None}
        if hasattr(utils, "ELPDDataLOO"):
            return utils.ELPDDataLOO(**shared, elpd_i=each)
        return utils.ELPDData(**shared, elpd_i=each, kind="loo")

    def summary(self) -> pd.DataFrame:
        """The totals: a row for ``bagged``, ``standard`` and their ``difference``.

        Returns:
            Each ``score``, its standard error over data sets (``se``), and its ``mcse``.
        """
        columns = {kind: self.table[kind] for kind in _KINDS} | {"difference": self._differences}
        rows = {name: (*self._total(own), self.mcse[name]) for name, own in columns.items()}
        return pd.DataFrame.from_dict(rows, "index", columns=["score", "se", "mcse"])

    @property
    def heading(self) -> str:
        """What was scored."""
        units = int(self._sizes.sum())
        what = (
            f"each of {counted(units, self.noun)} left out"
            if self.left_out
            else counted(units, "new row")
        )
        subject = f" of {self.response}" if self.response else ""
        return f"Log predictive score{subject}: {what}, by {self.bags:,} bags"

    def verdict(self) -> list[str]:
        """What the score means, in plain words."""
        return [self._finding(), *self._on_models(), *self.notes]

    def _finding(self) -> str:
        difference, table = self.difference, self.table
        if (never := ~np.isfinite(table[_KINDS]).all(axis=1)).any():
            return (
                f"No draw of one or both posteriors allows {self.noun} {never.idxmax()}, so the "
                "totals cannot be compared. The table has each one's score."
            )
        error = np.hypot(self.difference_se, self.mcse["difference"])
        figure = f"{abs(difference):.{_places(error)}f} ± {error:.{_places(error)}f}"
        side = "better" if difference > 0 else "worse"
        if abs(difference) > _CLEAR * error:
            small = " That is too little to matter." * (abs(difference) < _SMALL)
            return f"Bagging predicts {side} than the standard posterior, by {figure}.{small}"
        line = f"Neither clearly predicts better: bagging is {side} by {figure}."
        if len(table) > 1 and abs(difference) >= _SMALL:
            parts = self._differences.to_numpy() * self._sizes / difference
            if parts.max() > 0.5:
                line += f" Most of that comes from {self.noun} {table.index[parts.argmax()]}."
        return line

    def _on_models(self) -> list[str]:
        if (models := self.models) is None:
            return []
        best, heaviest = models["bagged"].idxmax(), models["weight"].idxmax()
        if best == heaviest:
            return [f"Evidence and score agree: {best!r} has the most weight, and predicts best."]
        behind, error = models.loc[heaviest, ["behind", "behind_se"]]
        line = (
            f"Evidence and score disagree: {heaviest!r} has the most weight, but {best!r} predicts "
            f"better, by {behind:.{_places(error)}f} ± {error:.{_places(error)}f}"
        )
        line += "." if behind > _CLEAR * error else ", which may be chance."
        return [f"{line} Evidence depends on how wide the priors are, and the score hardly does."]

    def as_text(self) -> pd.DataFrame:
        """The totals, with the digits that their errors support."""
        summary = self.summary()
        return summary.map(decimals, places=max(_places(summary["se"]["difference"]), 1))

    def models_as_text(self) -> pd.DataFrame | None:
        """``models`` likewise, with the best first."""
        if self.models is None:
            return None
        shown = ["weight", "standard_weight", *_KINDS, "behind", "behind_se", "bagged_mcse"]
        table = self.models.sort_values("behind")[shown]
        return table.apply(
            lambda own: own.map(lambda x: decimals(x, 3 if "weight" in own.name else 1))
        )

    def _printout(self) -> Printout:
        table, models = self.as_text(), self.models_as_text()
        if models is None:
            return Printout(self.heading, table, self.verdict())
        bagged, standard = (f"{total:.1f}" for total in self.summary()["score"][_KINDS])
        totals = (
            f"Averaged over the models, the score is {bagged} with bagging and {standard} without."
        )
        return Printout(self.heading, models, [totals, *self.verdict()], "models_as_text")


def _places(error: float) -> int:
    return int(np.clip(1 - np.floor(np.log10(error)), 0, 3)) if 0 < error < np.inf else 2


@np.errstate(invalid="ignore")
def _with_error(values: Array, sizes: Array) -> tuple[float, float]:
    total = values @ sizes
    return float(total), float(np.sqrt((values - total / sizes.sum()) ** 2 @ sizes))


@np.errstate(invalid="ignore")
def score_of(
    found: Scored,
    bags: Bags,
    new: Rows | None,
    constant: float,
    weights: pd.DataFrame | None,
    notes: Sequence[str],
    scale: ResponseScale,
) -> Score:
    """``constant`` is in every estimate, and is no part of a unit's density."""
    units, last = bags.units, found.standard[-1]
    notes = list(notes)
    shift: Array | float = -constant
    if (log_jacobian := scale.log_jacobian) is not None:
        shift = shift + (units.totals(log_jacobian[None])[0] if new is None else log_jacobian)
        notes.append(
            f"The model is of {scale.modeled_name}. The score includes the log Jacobian, so it is "
            f"on the scale of {scale.name}."
        )
    each = [
        np.array([bagged, standard.estimate]) + shift
        for bagged, standard in zip(found.bagged, found.standard, strict=True)
    ]
    sizes = units.whole if new is None else np.ones(len(new.labels))
    columns = dict(zip(_KINDS, each[-1][:, 0], strict=True))
    columns |= {f"{kind}_mcse": error_of(own) for kind, own in zip(_KINDS, each[-1], strict=True)}
    if last.pareto_k is not None and not np.isnan(last.pareto_k).all():
        columns["pareto_k"] = last.pareto_k
    if new is None and units.trials is not None:
        columns["trials"] = units.trials
    if found.local.any():
        columns["local"] = found.local
        notes.append(
            f"{counted(int(found.local.sum()), 'row')} of these read a local value, which bags say "
            "nothing about. Both of their scores are the standard posterior's."
        )
    if last.refitted:
        notes.append(
            f"The standard score took {counted(last.refitted, 'refit')} without one {units.noun}."
        )
    totals = np.array([own @ sizes for own in each])
    errors = dict(zip(_KINDS, map(_error, totals[-1]), strict=True))
    # The two totals come from different draws.
    errors["difference"] = float(np.hypot(errors["bagged"], errors["standard"]))
    models = None
    if weights is not None:
        best = each[int(totals[:-1, 0, 0].argmax())][0, 0]
        gaps = [_with_error(best - own[0, 0], sizes) for own in each[:-1]]
        models = weights.assign(
            **dict(zip(_KINDS, totals[:-1, :, 0].T, strict=True)),
            **dict(zip(("behind", "behind_se"), np.transpose(gaps), strict=True)),
            **{f"{kind}_mcse": list(map(_error, totals[:-1, k])) for k, kind in enumerate(_KINDS)},
        )
    labels = (units if new is None else new).labels
    return Score(
        table=pd.DataFrame(columns, labels if labels.nlevels > 1 else labels.rename("unit")),
        mcse=errors,
        noun=units.noun if new is None else "row",
        left_out=new is None,
        bags=found.bags,
        models=models,
        notes=tuple(notes),
        response=scale.name,
    )


def _error(total: Array) -> float:
    return float(error_of(total))
