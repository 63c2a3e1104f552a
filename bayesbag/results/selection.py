"""The result of ``bb.select``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks, standard_error
from bayesbag.fitters.adapters import SelectionSettings, Table, selection_fitter
from bayesbag.fitters.linear_rows import mean_response
from bayesbag.fitters.subsets.subsets_fits import FOLDS, Averages, SearchedFits, SearchedStandard
from bayesbag.influence.measure import EstimatorName
from bayesbag.influence.reruns import reruns
from bayesbag.results import model_weights, selection_words
from bayesbag.results.listed_models import DrawnModels, EveryModel, ListedModels
from bayesbag.results.model_result import ModelResult
from bayesbag.results.prediction import Prediction
from bayesbag.results.printing import Printout, counted, decimals
from bayesbag.results.result import mean_and_error
from bayesbag.results.selection_studies import conditions_of, study_of
from bayesbag.results.stability import Stability, stability_table
from bayesbag.results.stable_set import WeighsModels, Weights
from bayesbag.running.run import Run
from bayesbag.theory.inflated_argmax import two_way_margin

if TYPE_CHECKING:
    from bayesbag.fitters.subsets.candidates import Candidates
    from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter

_CREDIBLE = 0.9
"""The share of the weight whose models the verdict counts."""
_READ_OTHERWISE = (
    "This result was saved by a version that misread its formula, and is shown as it was made. The "
    "changelog lists such formulas. Run the selection again."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaggedSelection(ModelResult[Averages, Averages], WeighsModels):
    """Posterior weights on the subsets of a regression's terms, averaged over bags.

    ``bb.select`` makes it.

    Examples:
        >>> import bayesbag as bb, numpy as np, pandas as pd
        >>> data = pd.DataFrame(np.random.default_rng(0).normal(size=(99, 3)), columns=[*"aby"])
        >>> data["y"] += data["a"]
        >>> selection = bb.select("y ~ a + b", data, random_seed=1)
        >>> selection.n_models, (selection.inclusion()["bagged"] > 0.5).to_dict()
        (4, {'a': True, 'b': False})
    """

    table: pd.DataFrame
    """The columns that the formula reads."""
    settings: SelectionSettings
    terms: Sequence[str]
    """In the order of the fits, with any intercept first."""

    def _fitter_for(self, model: Any) -> "SubsetsFitter":
        return selection_fitter(model, "drop", self.settings)[0]

    @cached_property
    def _reading(self) -> tuple[Run[Averages, Averages], list[str]]:
        """The run with its fitter, and a warning if that reads the formula as format 1 did."""
        if self.run.fitter:
            return self.run, []
        try:
            return self.with_model(self.table).run, []
        except ValueError as error:
            if (self.settings.family, self.settings.method) != ("gaussian", "enumerate"):
                raise
            try:
                fitter, _ = selection_fitter(self.table, "drop", self.settings, verbatim=True)
                return self.run.with_fitter(fitter), [_READ_OTHERWISE]
            except ValueError:
                raise error from None

    @property
    def _live_run(self) -> Run[Averages, Averages]:
        return self._reading[0]

    @property
    def _fitter(self) -> "SubsetsFitter":
        return cast("SubsetsFitter", self._live_run.fitter)

    @property
    def _candidates(self) -> "Candidates":
        return self._fitter.candidates

    def _list_terms(self) -> list[str]:
        """Return what ``terms`` must be, from the formula and the table."""
        return [term.name for term in self._candidates.terms]

    @cached_property
    def _listed(self) -> ListedModels:
        kind = DrawnModels if isinstance(self.run.fits, SearchedFits) else EveryModel
        return kind(self.run, self._fitter)

    @property
    def n_models(self) -> int:
        """How many models there are. For a search with many interactions, it is an upper bound."""
        return self._listed.total

    def _table_of(self, models: Array) -> pd.DataFrame:
        listed = self._listed
        return pd.DataFrame(
            {"weight": listed.weight[models], "mcse": listed.mcse[models]}
            | listed.standard_columns(models),
            pd.Index(listed.names(models), name="model"),
        )

    def summary(self, top: int | None = 10) -> pd.DataFrame:
        """The ``top`` models by bagged weight, and then the standard winner if it is not one.

        Args:
            top: How many; None for all, or for all that a search drew.

        Returns:
            A row a model: ``weight`` and its ``mcse``, ``standard_weight`` and
            ``standard_log_evidence``; and after a search, ``standard_mcse``.
        """
        top = None if top is None else validate.whole_number("top", top)
        models = np.argsort(-self._listed.weight, kind="stable")[:top]
        winner = self._listed.standard_winner
        return self._table_of(models if winner in models else np.append(models, winner))

    def _credible(self, weight: float, standard: bool) -> Array:
        validate.number("weight", weight, 0, 1)
        each = self._listed.standard_weight if standard else self._listed.weight
        if weight > (seen := 1 - self._listed.unseen[standard]):
            raise ValueError(
                f"The weight is spread too thinly to list the models that hold {weight:g} of it: "
                f"those that the search drew more than once hold {seen:.2g}. Ask for less, or "
                "read inclusion()."
            )
        order = np.argsort(-each, kind="stable")
        return order[: np.searchsorted(np.cumsum(each[order]), weight) + 1]

    def credible_set(self, weight: float = 0.9, standard: bool = False) -> pd.DataFrame:
        """The smallest set of models that holds ``weight``, with the columns of ``summary``.

        Args:
            weight: A share between 0 and 1.
            standard: If true, of the standard weights.

        Raises:
            ValueError: If a search saw too little of the weight.
        """
        return self._table_of(self._credible(weight, standard))

    @property
    def _formula_order(self) -> list[str]:
        return [term.name for term in self._candidates.design.terms if term.factors]

    def bag_inclusion(self) -> pd.DataFrame:
        """Each term's inclusion probability in each bag."""
        table = pd.DataFrame(self.run.fits.inclusion, columns=pd.Index(self.terms, name="term"))
        first = int(self._candidates.intercept)
        return table.iloc[:, first:][self._formula_order].rename_axis("bag")

    @cached_property
    def _margins(self) -> Array:
        each, bags = self.run.fits.inclusion, self.run.bags
        try:
            without = reruns(
                lambda ids, _: each[ids], bags.probability @ each, bags, self.run.workers
            )
        except ValueError:  # The printout gives the cause, which is that of the stable set.
            return np.full(each.shape[1], np.inf)
        return np.asarray(two_way_margin(without.covering(np.sqrt(2) * abs(without.shifts))))

    def _by_term(self, columns: dict[str, Array]) -> pd.DataFrame:
        first = int(self._candidates.intercept)
        table = pd.DataFrame(columns, pd.Index(self.terms, name="term"))
        return table.iloc[first:].loc[self._formula_order]

    def margins(self) -> pd.Series:
        """For each term, how far from one half its bagged inclusion must be for it to be decided.

        It is half of the most that 95% of the units move it by, when each is dropped and the run
        repeated. So no such move turns "in" into "out".
        """
        return self._by_term({"margin": self._margins})["margin"]

    def inclusion(self) -> pd.DataFrame:
        """Each term's probability of being in the model, and whether to report it.

        The decision is ``"in"``, ``"out"``, or within ``margins()`` of one half ``"undecided"``.

        Returns:
            A row a term, in the formula's order: ``bagged``, its ``mcse``, ``standard`` and
            ``decision``; and after a search, ``standard_mcse``.
        """
        fits, standard = self.run.fits, self.run.standard
        bagged, error = mean_and_error(fits.inclusion, self.run.bags)
        columns = {"bagged": bagged, "mcse": error, "standard": standard.inclusion[0]}
        if isinstance(fits, SearchedFits) and isinstance(standard, SearchedStandard):
            columns["mcse"] = np.hypot(error, fits.bias)
            columns["standard_mcse"] = standard.inclusion_mcse[0]
        decided = abs(bagged - 0.5) > self._margins
        decided[: self._candidates.space.forced] = True
        decision = np.where(decided, np.where(bagged > 0.5, "in", "out"), "undecided")
        return self._by_term(columns | {"decision": decision})

    def coefficients(self) -> pd.DataFrame:
        """Coefficients averaged over models and bags. A model without a term counts it as 0.

        Returns:
            A row a column of the design: ``mean``, ``sd``, ``mcse_mean``, ``standard_mean`` and
            ``standard_sd``; and after a search, ``standard_mcse_mean``.
        """
        fits, standard, bags = self.run.fits.coefficients, self.run.standard, self.run.bags
        mean, error = mean_and_error(fits.mean, bags)
        columns = {
            "mean": mean,
            "sd": np.sqrt(bags.probability @ (fits.variance + (fits.mean - mean) ** 2)),
            "mcse_mean": error,
            "standard_mean": standard.coefficients.mean[0],
            "standard_sd": np.sqrt(standard.coefficients.variance[0]),
        }
        if isinstance(standard, SearchedStandard):
            columns["standard_mcse_mean"] = standard_error(standard.chain_means[0])
        return pd.DataFrame(columns, pd.Index(self._candidates.design.names, name="column"))

    def _mean_responses(self, fits: Averages, x: Array, offset: Array, folds: int) -> Array:
        """(Bags or folds) x rows."""
        if fits.modes is None:
            means = (
                fits.chain_means[0]
                if isinstance(fits, SearchedStandard)
                else fits.coefficients.mean
            )
            return means @ x.T + offset
        linear = fits.modes.reshape(-1, x.shape[1]) @ self._candidates.standardised(x).T + offset
        return (
            mean_response(self._candidates.design.family, linear).reshape(folds, -1, len(x)).mean(1)
        )

    def predict(self, data: Table, ci_prob: float = 0.89) -> pd.DataFrame:
        """The expected response for new rows, averaged over models and bags.

        For a Bernoulli or binomial response it is the chance of success. Outside the Gaussian
        family, each model's mean is taken at its posterior mode.

        Args:
            data: The columns that the formula's right side reads.
            ci_prob: The probability of the intervals.

        Returns:
            A row for each new row: ``mean``, ``mcse_mean`` and ``standard_mean``; and where that
            has an error, ``standard_mcse_mean``. The sds and intervals of a ``Prediction``'s
            summary follow.

        Raises:
            ValueError: If a column is absent, a value missing, or a factor's level new.
        """
        if isinstance(data, pd.DataFrame) and not len(data):
            return self.predict(self.table.dropna()[:1], ci_prob)[:0].set_axis(data.index)
        spread, run = Prediction(self._predictor, data).summary(ci_prob), self.run
        rows = self._candidates.design.new_rows(data, scored=False)
        x, offset = rows.x, rows.offset
        found = np.empty((4, len(x)))
        for part in chunks(len(x), 2**20 // (run.bags.size * max(self._fitter.modes, 1))):
            each = self._mean_responses(run.fits, x[part], offset[part], run.bags.size)
            standard = self._mean_responses(run.standard, x[part], offset[part], FOLDS)
            found[:2, part] = mean_and_error(each, run.bags)
            found[2:, part] = standard.mean(0), standard_error(standard)
        names = ["mean", "mcse_mean", "standard_mean", "standard_mcse_mean"]
        table = pd.DataFrame(found.T, spread.index, names)
        table = table.iloc[:, : 3 if run.standard.drawn is None else 4]
        return pd.concat([table, spread.drop(columns=names)], axis=1)

    def described(self) -> dict[str, str]:
        settings = self.settings
        return {
            "formula": settings.formula,
            "response": selection_words.response(self._candidates.design),
            "prior on coefficients": repr(settings.prior),
            "prior on models": str(settings.model_prior),
        }

    def stability(self, term: str | None = None, *, method: EstimatorName = "auto") -> Stability:
        """How far dropping one unit moves the weights of all models, or a term's inclusion.

        Args:
            term: A row of ``inclusion()``. Without it, the weights, in total variation.
            method: ``"auto"`` takes ``"paired"`` or the out-of-bag estimate with its bias
                removed, whichever suits the models. ``"out_of_bag"`` keeps that bias.

        Returns:
            The distances. All terms are measured at the first call.

        Raises:
            ValueError: If the term is unknown, the bags are fewer than 16, or some unit is in
                every bag.
        """
        if term is not None:
            validate.one_of("term", term, self._formula_order)
        key = method if term is None else f"{method}: {term}"
        study = partial(study_of, self._live_run, self._listed, method)
        return self._stability(key, method, study)

    def inclusion_stability(self) -> pd.DataFrame:
        """Root mean square changes in every inclusion probability."""
        return stability_table({term: self.stability(term) for term in self._formula_order}, "term")

    def _model_weights(self) -> Weights:
        listed = self._listed
        return Weights(
            listed.weight,
            listed.mcse,
            listed.names,
            listed.by_bag,
            listed.total,
            conditions_of(self.run),
        )

    def lead(self) -> list[str]:
        bags = self.run.bags
        share = bags.scheme.mean_size(bags.units.strata) / bags.units.total if bags.scheme else 1
        return [
            *self._reading[1],
            *selection_words.edges(
                self._listed, self._candidates, share * len(self._candidates.table)
            ),
            self._choice(),
            selection_words.decisions(self.inclusion()),
        ]

    def _remarks(self) -> list[str]:
        inclusion, unseen = self.inclusion(), self._listed.unseen
        lines = [model_weights.agreement(self.summary(), bool(self.cautions))]
        if max(unseen) <= 1 - _CREDIBLE:
            bagged, standard = (len(self._credible(_CREDIBLE, own)) for own in (False, True))
            lines.append(
                f"It takes {'about ' * any(unseen)}{counted(bagged, 'model')} to hold "
                f"{_CREDIBLE:.0%} of the bagged weight, and {standard:,} without bagging."
            )
        if isinstance(self.run.fits, SearchedFits):
            lines.append(selection_words.search(self.run.fits, inclusion, unseen[0]))
        return [*self.cautions, *selection_words.shaken(inclusion), *lines, *self.notes]

    def verdict(self) -> list[str]:
        return [*self.lead(), *self._remarks()]

    @property
    def heading(self) -> str:
        count = f"{'' if self._listed.is_counted else 'at most '}{validate.large(self.n_models)}"
        response = selection_words.response(self._candidates.design)
        return f"Bagged selection: {count} models of {response}, {self.run.bags}"

    @property
    def methods(self) -> str:
        """How the models were weighed, in words."""
        return selection_words.methods(self._candidates.design.family, self.run)

    def as_text(self) -> pd.DataFrame:
        """``inclusion()`` with the likeliest terms first, to three decimals."""
        table = self.inclusion().sort_values("bagged", ascending=False, kind="stable")
        table = table.drop(columns="standard_mcse", errors="ignore")
        return table.map(lambda cell: cell if isinstance(cell, str) else decimals(cell, 3))

    def _printout(self) -> Printout:
        return Printout(self.heading, self.as_text(), self._remarks(), "inclusion", self.lead())
