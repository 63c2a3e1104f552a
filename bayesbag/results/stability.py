"""How far a result moves when one unit is dropped: measured, certified and guaranteed."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbag.common.arrays import Array
from bayesbag.results.printing import Printable, Printout, counted, with_error
from bayesbag.theory.guarantees import Guarantee

_SHOWN_UNITS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Printable):
    """Leave-one-out distances of one quantity, as a result's ``.stability()`` returns them.

    With w the result and w_-i the result without unit i, unit i's distance is d(w, w_-i), and
    the mean square is the mean of its square over the units.

    Attributes:
        quantity: What was measured, in words.
        metric: The distance, in words.
        bags: The bags of the run, in words.
        noun: What a unit is called.
        method: The estimator of the bagged distances, in words.
        table: One row a unit, in data order: the distances ``standard`` and ``bagged``, and
            their Monte Carlo errors. For model weights, also which model comes top without it.
            Where trials are the units, a row is a kind of trial, and ``trials`` says how many.
        standard_mean_square: The mean over units of the squared distance, without bagging.
        bagged_mean_square: The same with bagging, for infinitely many bags.
        standard_mcse: The Monte Carlo error of ``standard_mean_square``.
        bagged_mcse: The Monte Carlo error of ``bagged_mean_square``.
        certificate: A bound on ``bagged_mean_square`` for these data, from the spread between
            bags. None if the counts were given.
        certificate_mcse: The Monte Carlo error of ``certificate``.
        guarantee: The bound that the space alone gives. None without a space, or for given counts.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line", Definitions 1 and 2.

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.NormalMean([0.1, -0.3, 0.2, 0.0, -0.1, 9.0], sigma=1)
        >>> stability = bb.sample(model, random_seed=1).stability("mu")
        >>> stability.most_influential(1).index.tolist()
        [5]
        >>> stability.bagged_mean_square < stability.standard_mean_square
        True
    """

    quantity: str
    metric: str
    bags: str
    noun: str
    method: str
    table: pd.DataFrame
    standard_mean_square: float
    standard_mcse: float
    bagged_mean_square: float
    bagged_mcse: float
    certificate: float | None
    certificate_mcse: float | None
    guarantee: Guarantee | None
    winners: tuple[str, str] | None = None
    """The top model with all the data, without and with bagging."""
    near_tie: bool = False
    """Whether Monte Carlo error could swap the two leading bagged weights."""
    at_least: bool = False
    """Whether the bagged distances are lower bounds, as for a search of very many models."""

    def tail(self, eps: ArrayLike, standard: bool = False) -> float | Array:
        """The share of units whose removal moves the result by more than ``eps``.

        Args:
            eps: A distance, or an array of them.
            standard: If true, without bagging.

        Returns:
            A share for each ``eps``.

        Raises:
            ValueError: If ``eps`` is NaN.
        """
        if np.isnan(np.asarray(eps, float)).any():
            raise ValueError(f"eps must be a distance, such as 0.05; got {eps!r}.")
        distances = self.table["standard" if standard else "bagged"].to_numpy()
        order = np.argsort(distances)[: np.count_nonzero(~np.isnan(distances))]
        below = np.append(0, np.cumsum(self.sizes[order]))
        within = below[np.searchsorted(distances[order], np.asarray(eps), "right")]
        return (below[-1] - within) / below[-1]

    @property
    def sizes(self) -> Array:
        """How many units each row of ``table`` stands for: 1, unless it is a kind of trial."""
        return np.array(self.table.get("trials", np.ones(len(self.table), int)))

    def most_influential(self, units: int = _SHOWN_UNITS) -> pd.DataFrame:
        """The ``units`` rows of ``table`` with the largest distances, with or without bagging."""
        largest = self.table[["standard", "bagged"]].max(axis=1).to_numpy()
        return self.table.iloc[np.argsort(-largest, kind="stable")[:units]]

    def named(self, units: pd.Index) -> list[str]:
        """Units' labels for display, where a bare number would not say what it counts."""
        prefix = f"{self.noun} " if pd.api.types.is_numeric_dtype(units.dtype) else ""
        return [f"{prefix}{label}" for label in units]

    def influential_as_text(self, units: int = _SHOWN_UNITS) -> pd.DataFrame:
        """``most_influential``, with each distance beside its error."""
        top = self.most_influential(units)
        columns = {
            kind: list(map(with_error, top[kind], top[f"{kind}_mcse"]))
            for kind in ("standard", "bagged")
        }
        return pd.DataFrame(columns, self.named(top.index))

    def root_mean_squares(self) -> dict[str, tuple[float, float]]:
        """The figures as distances, each with its error."""
        figures = {
            "standard": (self.standard_mean_square, self.standard_mcse),
            "bagged": (self.bagged_mean_square, self.bagged_mcse),
            "certificate": (self.certificate, self.certificate_mcse),
        }
        return {
            name: (math.sqrt(square), math.sqrt(square + error) - math.sqrt(square))
            for name, (square, error) in figures.items()
            if square is not None and error is not None
        }

    def is_vacuous(self, bound: float) -> bool:
        """Whether a ``bound`` on the root mean square exceeds every possible distance."""
        return self.guarantee is not None and bound >= self.guarantee.space.diameter

    def findings(self) -> list[str]:
        """What was measured, in words."""
        figures = {name: with_error(*figure) for name, figure in self.root_mean_squares().items()}
        lines = [
            f"Measured: dropping one {self.noun} moves {self.quantity} by {figures['standard']} "
            f"without bagging and {'at least ' * self.at_least}{figures['bagged']} with it "
            f"({self.metric}, as a root mean square over {self.noun}s)."
        ]
        if self.at_least:
            lines.append(
                "The models are too many to follow one by one, so the bagged figure is the change "
                f"in the weight of those that predict each {self.noun} better than most."
            )
        if self.winners is not None:
            units = counted(int(self.sizes.sum()), self.noun)
            standard, bagged = (
                int(self.sizes[self.table[f"{kind}_winner"] != winner].sum())
                for kind, winner in zip(("standard", "bagged"), self.winners, strict=True)
            )
            lines.append(
                f"The top model changes for {standard:,} of {units} "
                f"without bagging, and for {bagged:,} with it."
            )
            if self.near_tie:
                lines[-1] += (
                    " The leading bagged weights nearly tie, so that count is largely chance."
                )
        if unknown := int(self.sizes[self.table["bagged"].isna()].sum()):
            lines.append(
                f"The bagged figure leaves out {counted(unknown, self.noun)} that too few bags "
                "hold or omit. Use more bags."
            )
        if "certificate" in figures:
            bound = f"is at most {figures['certificate']}"
            if self.is_vacuous(self.root_mean_squares()["certificate"][0]):
                bound = "has only a vacuous bound"
            lines.append(
                f"Certificate for these data: with bagging, that root mean square {bound}."
            )
        return lines

    def guarantee_lines(self) -> list[str]:
        """The guarantee in words, or why there is none."""
        if self.guarantee is not None:
            return self.guarantee.lines(self.noun)
        if self.certificate is None:
            return ["No certificate or guarantee: those hold only for bags drawn by a scheme."]
        return ["No guarantee: that needs the space in which every output lies (space=)."]

    def _printout(self) -> Printout:
        heading = f"Stability of {self.quantity}: {self.bags} ({self.method}). Most influential:"
        return Printout(
            heading, self.influential_as_text(), [*self.findings(), *self.guarantee_lines()]
        )


def stability_table(stabilities: Mapping[str, Stability], index: str) -> pd.DataFrame:
    """Several quantities side by side, as root mean square distances.

    A ``vacuous`` guarantee is given as the largest distance that there is.
    """
    rows = {}
    for name, stability in stabilities.items():
        row: dict[str, Hashable] = {}
        for kind, (value, error) in stability.root_mean_squares().items():
            row |= {kind: value, f"{kind}_mcse": error}
        if (guarantee := stability.guarantee) is not None:
            row["guarantee"] = min(math.sqrt(guarantee.mean_square), guarantee.space.diameter)
            row["vacuous"] = guarantee.vacuous
            row["banach_limit"] = math.sqrt(guarantee.banach or math.nan)
        rows[name] = row | {"most_influential": stability.most_influential(1).index[0]}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(index)
