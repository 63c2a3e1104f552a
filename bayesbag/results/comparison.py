"""The result of ``bb.compare``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import brentq
from scipy.special import log_softmax

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.density.mixtures import Mixture
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.comparison_fitter import ComparisonFits, ComparisonFitter, select_parts
from bayesbag.fitters.conjugate.closed_forms import ClosedForm
from bayesbag.fitters.protocol import DataGroups, Fitter, Variable
from bayesbag.influence.measure import Budget, EstimatorName
from bayesbag.influence.predictors import Predictor
from bayesbag.influence.scoring import Mixing
from bayesbag.results import model_weights
from bayesbag.results.labels import labelled
from bayesbag.results.measuring import Contest, Study, View
from bayesbag.results.model_result import ModelResult
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.printing import Printout
from bayesbag.results.result import mean_and_error
from bayesbag.results.stability import Stability
from bayesbag.results.stable_set import WeighsModels, Weights
from bayesbag.results.summaries import interval_ends
from bayesbag.results.support import Support
from bayesbag.running.model_check import SavedIdentity
from bayesbag.running.run import Run

_EXACT_PAIRS = 400_000
"""Pairs of closed-form fits for stability: a second, for an error of a few percent."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """What a comparison keeps of one model, besides its fits."""

    variables: Sequence[Variable]
    data: DataGroups
    settings: Settings
    notes: tuple[str, ...]
    fingerprint: str
    supports: dict[str, Support] = field(default_factory=dict)
    description: Mapping[str, str] = field(default_factory=dict)
    closed_form: ClosedForm | None = None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaggedComparison(ModelResult[ComparisonFits, ComparisonFits], WeighsModels):
    """Posterior model probabilities, computed in each bag and averaged. ``bb.compare`` makes it.

    References:
        Huggins and Miller, "Reproducible model selection using bagged posteriors".

    Examples:
        >>> import bayesbag as bb
        >>> y = [0.3, -0.2, 0.8, 0.1, -0.4, 1.0, -0.7, 6.0]
        >>> models = {f"sd {s}": bb.conjugate.NormalMean(y, sigma=s, prior_sd=3) for s in (1, 2)}
        >>> bb.compare(models, random_seed=1).summary()[["weight", "standard_weight"]].round(1)
               weight  standard_weight
        model
        sd 1      0.4              0.0
        sd 2      0.6              1.0
    """

    models: Mapping[str, Candidate]
    """By name, in the order in which they were given."""
    log_prior: Array

    def _fitter_for(self, model: Any) -> Fitter:
        if not isinstance(model, Mapping) or set(map(str, model)) != set(self.models):
            raise ValueError(
                f"Give the same dict of models again, named {validate.listed(self.models)}."
            )
        given = {str(name): each for name, each in model.items()}
        fitters = {
            name: fitter_of(given[name], each.settings) for name, each in self.models.items()
        }
        return ComparisonFitter(fitters, self.log_prior)

    @property
    def model_prior(self) -> pd.Series:
        """The models' prior probabilities."""
        return pd.Series(np.exp(self.log_prior), pd.Index(self.models, name="model"))

    def _by_bag(self, values: Array) -> xr.DataArray:
        return labelled(values, {"bag": pd.RangeIndex(len(values)), "model": pd.Index(self.models)})

    @property
    def log_evidence(self) -> xr.DataArray:
        """Each model's log marginal likelihood in each bag: dims ``bag`` and ``model``."""
        return self._by_bag(self.run.fits.evidence.log)

    @property
    def log_evidence_mcse(self) -> xr.DataArray:
        """The Monte Carlo error of ``log_evidence``; 0 for a closed form."""
        return self._by_bag(self.run.fits.evidence.mcse)

    @property
    def bag_weights(self) -> xr.DataArray:
        """Each model's posterior probability in each bag."""
        return self._by_bag(self.run.fits.weights(self.log_prior))

    def _weight_noise(self, fits: ComparisonFits) -> Array:
        """The variance of each bag's weights that the errors of its evidences cause."""
        each = fits.weights(self.log_prior)
        pull = (each * fits.evidence.mcse) ** 2
        return pull * (1 - each) ** 2 + each**2 * (pull.sum(1, keepdims=True) - pull)

    def summary(self) -> pd.DataFrame:
        """Bagged and standard weights, in the order in which the models were given.

        Returns:
            A row a model: ``weight`` and its ``mcse``, ``standard_weight`` and
            ``standard_log_evidence``; and the errors of those two, where they have any.
        """
        run = self.run
        weight, error = mean_and_error(run.fits.weights(self.log_prior), run.bags)
        if run.bags.enumerated:
            error = np.sqrt(run.bags.probability**2 @ self._weight_noise(run.fits))
        table = pd.DataFrame(
            {
                "weight": weight.clip(0, 1),
                "mcse": error,
                "standard_weight": run.standard.weights(self.log_prior)[0],
                "standard_log_evidence": run.standard.evidence.log[0],
            },
            pd.Index(self.models, name="model"),
        )
        if (errors := run.standard.evidence.mcse[0]).any():
            table["standard_mcse"] = np.sqrt(self._weight_noise(run.standard)[0])
            table["log_evidence_mcse"] = errors
        return table

    @cached_property
    def _posteriors(self) -> dict[str, BaggedPosterior]:
        run, posteriors = self.run, {}
        for index, (name, model) in enumerate(self.models.items()):
            own = Run(
                run.bags,
                run.fits.models[index],
                run.standard.models[index],
                model.fingerprint,
                run.versions,
                run.fitter.fitters[index] if isinstance(run.fitter, ComparisonFitter) else None,
                run.workers,
                SavedIdentity(
                    sure=select_parts(run.identity.sure, name),
                    probes=select_parts(run.identity.probes, name),
                ),
            )
            posteriors[name] = BaggedPosterior(
                run=own,
                variables=model.variables,
                data=model.data,
                settings=model.settings,
                notes=model.notes,
                cautions=self.cautions,
                supports=model.supports,
                description=model.description,
                closed_form=model.closed_form,
            )
        return posteriors

    def described(self) -> dict[str, str]:
        return {
            f"{name}: {part}": words
            for name, posterior in self._posteriors.items()
            for part, words in posterior.described().items()
        }

    def _predictors(self, for_new_rows: bool) -> list[Predictor]:
        return [each._predictors(for_new_rows)[0] for each in self._posteriors.values()]

    def _leading_predictor(self) -> Predictor:
        return self._posteriors[str(self.summary()["weight"].idxmax())]._leading_predictor()

    def _each_ones(self, new: object) -> list[object] | None:
        if isinstance(new, Mapping) and set(map(str, new)) == set(self.models):
            given = {str(name): rows for name, rows in new.items()}
            return [given[name] for name in self.models]
        return None

    def _mixing(self) -> tuple[Mixing, pd.DataFrame]:
        bags, [standard] = (
            log_softmax(fits.evidence.log + self.log_prior, 1)
            for fits in (self.run.fits, self.run.standard)
        )
        return Mixing(bags, standard), self.summary()[["weight", "standard_weight"]]

    def _self_contained(self) -> Self:
        whole = {name: own._self_contained() for name, own in self._posteriors.items()}
        runs = [own.run for own in whole.values()]
        models = {
            name: replace(own, closed_form=whole[name].closed_form)
            for name, own in self.models.items()
        }
        fits = ComparisonFits(models=tuple(run.fits for run in runs))
        standard = ComparisonFits(models=tuple(run.standard for run in runs))
        return replace(self, run=replace(self.run, fits=fits, standard=standard), models=models)

    def extend(self, more_bags: int, *, model: object = None) -> Self:
        models = {name: replace(each, supports={}) for name, each in self.models.items()}
        return ModelResult.extend(replace(self, models=models), more_bags, model=model)

    def posterior(self, name: str) -> BaggedPosterior:
        """One model's own bagged posterior, on the same bags.

        Args:
            name: As it was given to ``bb.compare``, as text.

        Raises:
            ValueError: If there is no such model.
        """
        validate.one_of("model", name, self.models)
        return self._posteriors[name]

    def average(self, var: str, ci_prob: float = 0.89) -> pd.Series:
        """Summarise a quantity that every model has, weighing the models within each bag.

        Args:
            var: A row of every model's summary.
            ci_prob: The probability of the equal-tailed interval.

        Returns:
            Its ``mean``, ``sd``, interval, ``mcse_mean``, ``standard_mean`` and ``standard_sd``.

        Raises:
            ValueError: If some model lacks it.
        """
        for name, posterior in self._posteriors.items():
            if var not in posterior.rows_of():
                raise ValueError(
                    f"To be averaged, {var!r} must be in every model, but {name!r} has only "
                    f"{validate.listed(posterior.rows_of())}."
                )
        mixtures = [posterior.mixture(var) for posterior in self._posteriors.values()]
        each = self.run.fits.weights(self.log_prior)
        means, variances = _averaged(mixtures, each)
        mean, error = mean_and_error(means, self.run.bags)
        sd = np.sqrt(self.run.bags.probability @ (variances + (means - mean) ** 2))
        shares = each * self.run.bags.probability[:, None]

        def quantile(q: float) -> float:
            def excess(x: float) -> float:
                return (
                    sum(
                        share @ mixture.bag_cdf(x)
                        for share, mixture in zip(shares.T, mixtures, strict=True)
                    )
                    - q
                )

            ends = np.concatenate(
                [mixture.quantile(np.array([1e-9, 1 - 1e-9])) for mixture in mixtures]
            )
            return (
                ends.min()
                if excess(ends.min()) >= 0
                else brentq(excess, ends.min(), ends.max(), xtol=1e-9 * sd)
            )

        standard = [
            posterior.mixture(var, standard=True) for posterior in self._posteriors.values()
        ]
        standard_mean, standard_variance = _averaged(
            standard, self.run.standard.weights(self.log_prior)
        )
        return pd.Series(
            {"mean": mean, "sd": sd}
            | {name: quantile(q) for name, q in interval_ends(ci_prob).items()}
            | {
                "mcse_mean": error,
                "standard_mean": standard_mean[0],
                "standard_sd": standard_variance[0] ** 0.5,
            },
            name=var,
            dtype=float,
        )

    def stability(self, *, method: EstimatorName = "auto") -> Stability:
        """How far, in total variation, dropping one unit moves the weights.

        Args:
            method: ``"paired"`` (what ``"auto"`` means here), or the noisy ``"out_of_bag"``.

        Returns:
            The distances, and which model comes top without each unit.

        Raises:
            ValueError: As for ``BaggedPosterior.stability``.
        """
        return self._stability(method, method, partial(self._study, method))

    def _study(self, key: str) -> Study:
        summary, names = self.summary(), list(self.models)
        standard, bagged, mcse = summary[["standard_weight", "weight", "mcse"]].to_numpy().T
        view = View(partial(_half_weights, self.log_prior), np.array([len(names)]))
        exact = all(fits.closed_form for fits in self.run.fits.models)
        return Study(
            [model_weights.weights_quantity(key, len(names))],
            view,
            view,
            Budget(_EXACT_PAIRS) if exact else Budget(sampled=True),
            contest=Contest(standard, bagged, mcse, lambda models: [names[k] for k in models]),
        )

    def _model_weights(self) -> Weights:
        each, names = self.run.fits.weights(self.log_prior), np.array(list(self.models), object)
        weight, mcse = self.summary()[["weight", "mcse"]].to_numpy().T
        return Weights.of(each, weight, mcse, names)

    def lead(self) -> list[str]:
        return [self._choice()]

    def verdict(self) -> list[str]:
        agreement = model_weights.agreement(self.summary(), bool(self.cautions))
        return [*self.lead(), *self.cautions, agreement, model_weights.SOURCE, *self.notes]

    @property
    def heading(self) -> str:
        return f"Bagged model weights: {self.run.bags}"

    def _printout(self) -> Printout:
        table = self.summary().sort_values("weight", ascending=False)
        choice, *remarks = self.verdict()
        return Printout(self.heading, model_weights.as_text(table), remarks, lead=[choice])


def _half_weights(log_prior: Array, fits: ComparisonFits) -> Array:
    return fits.weights(log_prior) / 2


def _averaged(mixtures: list[Mixture], shares: Array) -> tuple[Array, Array]:
    """Each bag's mean and variance over models."""
    means, variances = np.array([mixture.bag_moments for mixture in mixtures]).transpose(1, 2, 0)
    mean = (shares * means).sum(1)
    return mean, (shares * (variances + (means - mean[:, None]) ** 2)).sum(1)
