"""The result of ``bb.sample``."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, overload

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.common.arrays import Array, one_blas_thread, systematic_choice
from bayesbag.density.grid import Density
from bayesbag.density.mixtures import ExactMixture, Mixture, SampledMixture
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.conjugate.closed_forms import ClosedForm, closed_form_of
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits, ConjugateFitter, drawn
from bayesbag.fitters.fits import PosteriorFits
from bayesbag.fitters.protocol import (
    SHARED,
    STANDARD_DRAWS,
    DataGroups,
    Fitter,
    PosteriorFitter,
    Variable,
)
from bayesbag.influence.measure import EstimatorName
from bayesbag.influence.predictors import Predictor
from bayesbag.results import overconfidence, posterior_words
from bayesbag.results.cells import Scalar
from bayesbag.results.completion import Completion
from bayesbag.results.derived import Functions, RowMean, with_derived
from bayesbag.results.draw_order import rotate_chains, shuffle_bags
from bayesbag.results.labels import (
    LIGHT_DRAWS,
    ArvizData,
    as_chains,
    get_bag_indices,
    inference_data,
    labelled,
    light_draws,
    row_names,
)
from bayesbag.results.local_draws import condition_local_draws
from bayesbag.results.measuring import Study
from bayesbag.results.model_result import ModelResult
from bayesbag.results.overconfidence import Finding
from bayesbag.results.posterior_studies import Subject, study_of
from bayesbag.results.prediction import Prediction
from bayesbag.results.printing import MOST_ROWS, Printout, counted
from bayesbag.results.stability import Stability, stability_table
from bayesbag.results.summaries import summary_row
from bayesbag.results.support import Examination, Support

_FEW_DRAWS = 32
"""In each bag. Where ArviZ data need no more, a closed form makes only those."""
_LONG_VECTOR = 12
"""A variable with more values would crowd the others out of a short list."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaggedPosterior(ModelResult[PosteriorFits, PosteriorFits]):
    """The average of the bags' posteriors, beside the standard posterior. ``bb.sample`` makes it.

    Its variance is the mean variance within a bag, plus the variance of the bags' means.

    References:
        Huggins and Miller, "Reproducible parameter inference using bagged posteriors".

    Examples:
        >>> import bayesbag as bb
        >>> fit = bb.sample(bb.conjugate.BetaBinomial([1] * 30 + [0] * 70), random_seed=1)
        >>> fit.summary()[["mean", "sd", "standard_sd"]].round(2)
           mean    sd  standard_sd
        p   0.3  0.06         0.05
    """

    variables: Sequence[Variable]
    data: DataGroups
    settings: Settings
    derived: tuple[str, ...] = ()
    """The names that ``derive`` added."""
    functions: Functions = field(default_factory=dict)
    """Their functions. A loaded result has none."""
    supports: dict[str, Support] = field(default_factory=dict)
    """By variable, for those examined so far. That needs the model, so they are saved."""
    description: Mapping[str, str] = field(default_factory=dict)
    """What was fitted, in words."""
    all_draws: bool = False
    """Whether the user said how many draws to keep, so that ``idata`` has them all."""
    closed_form: ClosedForm | None = None
    """What draws from a conjugate model's bags, once the result is saved."""

    def _fitter_for(self, model: Any) -> Fitter:
        return fitter_of(model, self.settings)

    def _with_draws(self, fits: PosteriorFits, draws: int | None) -> PosteriorFits:
        """A closed form makes its draws only when they are needed."""
        if fits.draws:
            return fits
        if self.run.fitter is None and self.closed_form is not None:
            assert isinstance(fits, ClosedFormFits)
            draws = draws or self.settings.draws
            return drawn(self.closed_form.model(), fits, self.run.bags.seed, draws)
        fitter = self.run.live_fitter()
        assert isinstance(fitter, PosteriorFitter)
        return fitter.with_draws(fits, self.run.bags.seed, draws)

    @cached_property
    def _drawn(self) -> PosteriorFits:
        return self._with_draws(self.run.fits, None)

    @cached_property
    def _drawn_standard(self) -> PosteriorFits:
        return self._with_draws(self.run.standard, STANDARD_DRAWS)

    def _self_contained(self) -> Self:
        self._supports  # noqa: B018  Finding them fills in the field that is saved.
        fitter = self.run.fitter
        form = closed_form_of(fitter.model) if isinstance(fitter, ConjugateFitter) else None
        if form := form or self.closed_form:
            return replace(self, closed_form=form)
        return replace(self, run=replace(self.run, fits=self._drawn, standard=self._drawn_standard))

    def posterior(self, standard: bool = False) -> xr.Dataset:
        """Every bag's own draws, as 4 chains with the coordinate ``bag``, without ArviZ.

        A local value's include its prior's, from the bags that lack its units: see ``idata``.

        Args:
            standard: If true, those of the fit to all the data.
        """
        if standard:
            draws = self._drawn_standard.draws
            order = rotate_chains(draws[self.variables[0].name].shape[1], self.run.fingerprint)
            return as_chains(draws, self.variables, order).drop_vars("bag")
        return as_chains(self._drawn.draws, self.variables, self._chosen(self._drawn, False))

    def _chosen(self, fits: PosteriorFits, light: bool) -> Array:
        """Return indices into the draws of all bags, in the order in which they are laid out."""
        bags, each = self.run.bags, fits.draws[self.variables[0].name].shape[1]
        if bags.enumerated:
            weights = bags.probability.repeat(each)
            most = max(LIGHT_DRAWS, bags.size) if light else len(weights)
            indices = systematic_choice(weights, min(most, len(weights)))
        else:
            indices = light_draws(bags.size, each) if light else np.arange(bags.size * each)
        return indices[shuffle_bags(indices // each, self.run.fingerprint)]

    @cached_property
    def idata(self) -> ArvizData:
        """The bagged posterior as ArviZ data, for ArviZ's, PyMC's and Bambi's own functions.

        It has at most 8,000 draws, unless ``draws`` or the number of bags asks for more. The
        group ``sample_stats`` has each draw's ``bag``, and that bag's checks. The group ``local``
        marks the local values. Bags say nothing about those, so their draws come from the
        posterior of all the data, given the same draw's other values.
        """
        bags = self.run.bags
        light = not self.all_draws
        few = light and not bags.enumerated and bags.size * _FEW_DRAWS >= LIGHT_DRAWS
        fits = self._with_draws(self.run.fits, -(-LIGHT_DRAWS // bags.size)) if few else self._drawn
        chosen = self._chosen(fits, light)
        posterior = as_chains(fits.draws, self.variables, chosen).copy(deep=True)
        self._replace_local_draws(posterior)
        bag = get_bag_indices(fits.draws[self.variables[0].name], chosen)
        statistics = {"bag": bag}
        if not self.run.fits.closed_form:
            statistics |= {
                str(name): np.asarray(column.tolist())[bag]
                for name, column in self.diagnostics.items()
            }
        sample_stats = xr.Dataset(
            {name: (("chain", "draw"), values) for name, values in statistics.items()},
            {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")},
        )
        groups = {"posterior": posterior, "sample_stats": sample_stats, "local": self._local}
        return inference_data(groups, self.data, is_bagged=True)

    def _replace_local_draws(self, posterior: xr.Dataset) -> None:
        is_local = {v.name: self._supports[v.name].local for v in self.variables}
        if not any(mask.any() for mask in is_local.values()):
            return
        bagged, standard = (
            {name: np.asarray(draws[name]).reshape(-1, len(is_local[name])) for name in is_local}
            for draws in (posterior, self._drawn_standard.draws)
        )
        with one_blas_thread():
            conditioned = condition_local_draws(self.variables, bagged, standard, is_local)
        for name, values in conditioned.items():
            posterior[name].data = values.reshape(posterior[name].shape)

    @cached_property
    def standard_idata(self) -> ArvizData:
        """The posterior of all the data, as ArviZ data."""
        return inference_data(
            {"posterior": self.posterior(standard=True).copy(deep=True)}, self.data
        )

    @property
    def _local(self) -> xr.Dataset:
        marks = ((v, self._supports[v.name].local.reshape(v.shape).copy()) for v in self.variables)
        return xr.Dataset({v.name: labelled(own, v.coords) for v, own in marks})

    def described(self) -> dict[str, str]:
        live = self.run.fitter
        return dict(live.description if isinstance(live, PosteriorFitter) else self.description)

    def _predictors(self, for_new_rows: bool) -> list[Predictor]:
        predictor, sets = self._predictor, set()
        for variable in self._fitted_variables if for_new_rows else ():
            support, sole = (
                self._supports[variable.name],
                self.run.standard.sole_units(variable.name),
            )
            few = support.local & (True if sole is None else sole.ravel() == SHARED)
            sets |= {tuple(units[units >= 0]) for units in support.units[few]} - {()}
        return [replace(predictor, resting=[np.array(units) for units in sorted(sets)])]

    def predict(self, new: object = None, *, var: str | None = None) -> Prediction:
        """Predict the mean response of new rows, and a new observation of each.

        A group that was not fitted gets effects from their prior. A row that reads a local value,
        such as the effect of a fitted group under ``groups=``, gets the standard posterior's.

        Args:
            new: A table, for a formula or a Bambi model. For PyMC, a dict or a table with new
                values of each ``pm.Data`` that has one a row; number new groups on from the last.
                For a regression without a formula, rows like ``X``. By default, the fitted rows.
            var: For PyMC, the observed variable to predict, by default the first; or a
                Deterministic.

        Returns:
            The prediction, with and without bagging.

        Raises:
            ValueError: If a column is absent, a value missing or a level unknown; if the model's
                rows cannot be replaced; or if a loaded result lacks its model.
        """
        return Prediction(self._leading_predictor(), new, var)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """One row a bag: the method that fitted it, and the checks that it passed."""
        index = pd.RangeIndex(self.run.bags.size, name="bag")
        return pd.DataFrame(self.run.fits.diagnostics(), index).dropna(axis=1, how="all")

    @cached_property
    def _scalars(self) -> dict[str, Scalar]:
        scalars: dict[str, Scalar] = {}
        for variable in self.variables:
            for position, name in enumerate(row_names(variable)):
                # Coords may repeat a label.
                scalars[f"{name} #{position}" if name in scalars else name] = Scalar(
                    variable, position
                )
        return scalars

    def rows_of(self, var_names: str | Sequence[str] | None = None) -> list[str]:
        """The summary's row names for these variables or rows; by default, all."""
        if var_names is None:
            return list(self._scalars)
        rows = []
        for name in validate.as_list(var_names):
            found = [name]
            if name not in self._scalars or any(name == each.name for each in self.variables):
                found = [
                    row for row, own in self._scalars.items() if name in (row, own.variable.name)
                ]
            if not found:
                validate.one_of("variable", name, self._scalars)
            rows += found
        return rows

    def _scalar(self, var: str) -> Scalar:
        rows = [var] if var in self._scalars else self.rows_of(var)
        if len(rows) > 1:
            raise ValueError(
                f"{var!r} has {len(rows):,} values. Name one of them: {validate.listed(rows)}."
            )
        return self._scalars[rows[0]]

    @property
    def _completion(self) -> Completion | None:
        """None without the model, or without the functions of the derived quantities."""
        if self.run.fitter is None:
            return None
        assert isinstance(self.run.fitter, PosteriorFitter)
        whole = len(self.functions) == len(self.derived)
        variables = self.variables if whole else self._fitted_variables
        return Completion(
            self.run.fitter, self.run.bags.seed, variables, self.functions if whole else {}
        )

    @cached_property
    def _supports(self) -> dict[str, Support]:
        run = self.run
        examination = Examination(
            run.bags,
            run.fits,
            run.standard,
            self.variables,
            self.functions,
            self._completion,
            run.workers,
        )
        with one_blas_thread():
            return examination.of_all(self._fitted_variables, self.supports)

    def is_local(self, var: str) -> bool:
        """Whether this row rests on too few units, so that bagging says nothing about it."""
        variable, position = self._scalar(var)
        return bool(self._supports[variable.name].local[position])

    def rests_on(self, var: str) -> pd.Index:
        """The units that a local row rests on. It is empty if no few units can be named."""
        variable, position = self._scalar(var)
        units = self._supports[variable.name].units[position]
        return self.run.bags.units.labels[units[units >= 0]]

    def mixture(self, var: str, standard: bool = False) -> Mixture:
        """One row's posterior in every bag."""
        scalar = self._scalar(var)
        fits = self.run.standard if standard else self.run.fits
        probability = np.ones(1) if standard else self.run.bags.probability
        if scalar.variable.family:
            return ExactMixture(scalar.marginals(fits), probability)
        return SampledMixture(
            np.ascontiguousarray(scalar.draws(fits)), probability, scalar.variable.bounds
        )

    def density(self, var: str, standard: bool = False) -> Density:
        """The marginal density of one scalar: exact for a closed form, else a kernel estimate.

        Args:
            var: A row of the summary, such as ``"mu"`` or ``"beta[0]"``.
            standard: If true, under the fit to all the data.

        Returns:
            The density on a grid, or the mass function of a discrete quantity.

        Raises:
            ValueError: If ``var`` is unknown, or has several values.
        """
        return self.mixture(var, standard).density()

    def summary(
        self, var_names: str | Sequence[str] | None = None, ci_prob: float = 0.89
    ) -> pd.DataFrame:
        """Bagged and standard figures for each scalar, with an equal-tailed interval.

        Args:
            var_names: Variables or rows; by default, all.
            ci_prob: The probability of the interval.

        Returns:
            A row for each scalar: the bagged ``mean``, ``sd`` and interval, their ``standard_``
            twins, ``sd_ratio``, ``mismatch``, ``sampling_sd``, Monte Carlo errors (``mcse_``) and
            ``overconfident``, which is the verdict's test. ``mismatch`` is near 0 where the model
            fits, and near 1 where the standard posterior is far too narrow. ``sampling_sd`` is
            the robust standard error of the posterior mean. Both are NaN for given counts. A
            ``local`` row has standard figures only.

        Raises:
            ValueError: If a name is unknown.
        """
        return self._judged(self.rows_of(var_names), ci_prob)[0]

    def _judged(
        self, names: list[str], ci_prob: float = 0.89, intervals: int | None = None
    ) -> tuple[pd.DataFrame, pd.Series]:
        """These rows of the summary, and the ``Finding`` for each. Intervals are most of the cost,
        and can be had for only so many of the first."""
        with_interval = set(names[:intervals])
        supports, bags = self._supports, self.run.bags
        bagged = {name: int((~each.local).sum()) for name, each in supports.items()}
        level = overconfidence.LEVEL / max(sum(map(bool, bagged.values())), 1)

        def judged(name: str) -> tuple[dict[str, float], Finding]:
            row = summary_row(
                self.mixture(name), self.mixture(name, True), bags, ci_prob, name in with_interval
            )
            if row.constant or self.is_local(name):
                return row.figures, Finding.LEFT_OUT
            variable, position = self._scalars[name]
            own, share = supports[variable.name], level / bagged[variable.name]
            return row.figures, overconfidence.tested(
                row.ratio, row.noise, own.ratio[position], own.freedom[position], share
            )

        # Without their intervals, rows are too quick for threads to help.
        rows = [
            *self.run.workers.map(judged, names[:intervals]),
            *map(judged, names[len(with_interval) :] if intervals is not None else []),
        ]
        table = pd.DataFrame([figures for figures, _ in rows], names, dtype=float)
        findings = pd.Series([finding for _, finding in rows], names, dtype=object)
        local = np.array([self.is_local(name) for name in names])
        if local.any():
            table.loc[local, ~table.columns.str.startswith("standard")] = np.nan
        table["overconfident"] = findings.to_numpy() == Finding.OVERCONFIDENT
        return table.assign(local=local) if local.any() else table, findings

    def derive(self, **functions: Callable[[xr.Dataset], ArrayLike]) -> Self:
        """Add quantities that are functions of the parameters.

        Args:
            **functions: By the new quantity's name. Each takes the draws as ``posterior()``
                gives them, with any quantity before it, and returns a value for every draw.

        Returns:
            A new result, which summarises, plots and measures them like any other.

        Raises:
            ValueError: If a name is taken, or a value is missing or not finite in some draw.

        Examples:
            >>> import bayesbag as bb
            >>> fit = bb.sample(bb.conjugate.BetaBinomial([1] * 75 + [0] * 25), random_seed=1)
            >>> fit = fit.derive(odds=lambda post: post["p"] / (1 - post["p"]))
            >>> round(fit.summary()["mean"]["odds"])
            3
        """
        return self._with(functions)

    def derive_mean(self, **functions: Callable[[xr.Dataset], ArrayLike]) -> Self:
        """Add quantities that are means over the rows, such as an average treatment effect.

        In each bag the mean is over that bag's own rows, so it carries the uncertainty about
        which rows there are. A mean that ``derive`` takes over all the rows does not.

        Args:
            **functions: By the new quantity's name. Each takes some draws, as ``posterior()``
                gives them, and returns an array of chains x draws x rows.

        Returns:
            A new result, which summarises, plots and measures them like any other.

        Raises:
            ValueError: If a name is taken, or a value is missing or not finite.

        Examples:
            >>> import bayesbag as bb, numpy as np, xarray as xr
            >>> x = np.linspace(0, 2, 50)
            >>> model = bb.conjugate.LinearRegression(x, 3 * x + np.sin(99 * x) / 9)
            >>> fit = bb.sample(model, random_seed=1)
            >>> fit = fit.derive_mean(level=lambda post: post["beta"][..., 0] * xr.DataArray(x))
            >>> round(fit.summary()["sampling_sd"]["level"] / (3 * x).std() * 50**0.5)
            1
        """
        units = self.run.bags.units
        return self._with({name: RowMean(each, units) for name, each in functions.items()})

    def _with(self, functions: Functions) -> Self:
        for name in functions:
            if name in ("chain", "draw", "bag", *(v.name for v in self.variables)):
                raise ValueError(f"The posterior already has {name!r}. Choose another name.")
        bags = self.run.bags

        def counts(part: slice) -> Array:
            return bags.batch(np.arange(part.start, part.stop)).counts

        whole = bags.units.to_rows(1.0 * bags.units.whole[None])
        fits, variables = with_derived(self._drawn, self.variables, functions, counts)
        standard, _ = with_derived(
            self._drawn_standard, self.variables, functions, lambda _: whole.copy()
        )
        return replace(
            self,
            run=replace(self.run, fits=fits, standard=standard),
            variables=variables,
            derived=(*self.derived, *functions),
            functions={**self.functions, **functions},
            stabilities=dict(self.stabilities),
            supports=dict(self.supports),
        )

    @property
    def _fitted_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.name not in self.derived]

    def extend(self, more_bags: int, *, model: object = None) -> Self:
        plain = replace(
            self, variables=self._fitted_variables, derived=(), functions={}, supports={}
        )
        longer = ModelResult.extend(plain, more_bags, model=model)
        if lost := [name for name in self.derived if name not in self.functions]:
            message = f"Functions are not saved, so derive {validate.listed(self.derived)} again."
            warnings.warn(message, stacklevel=2)
        return longer._with(self.functions) if self.functions and not lost else longer

    @overload
    def stability(
        self, var: list[str] | None = None, *, method: EstimatorName = "auto"
    ) -> pd.DataFrame: ...
    @overload
    def stability(self, var: str, *, method: EstimatorName = "auto") -> Stability: ...
    def stability(
        self, var: str | list[str] | None = None, *, method: EstimatorName = "auto"
    ) -> Stability | pd.DataFrame:
        """How far, in total variation, dropping one unit moves a marginal posterior.

        Args:
            var: A row of the summary. A list of rows or variables gives a table of root mean
                square distances, as does None, for all the free parameters.
            method: ``"paired"`` (what ``"auto"`` means here), or the noisy ``"out_of_bag"``.

        Returns:
            The row's ``Stability``, or the table.

        Raises:
            ValueError: With fewer than 16 bags, a unit that no bag can omit, or a loaded result
                that has neither its model nor this measurement.
        """
        if isinstance(var, str):
            return next(iter(self.stabilities_of([var], method).values()))
        if var is not None:
            return stability_table(self.stabilities_of(self.rows_of(var), method), "parameter")
        names = [name for name, scalar in self._scalars.items() if scalar.variable.free]
        names = [name for name in names or self._scalars if not self.is_local(name)]
        return stability_table(self.stabilities_of(names, method), "parameter")

    def stabilities_of(
        self, names: Sequence[str], method: EstimatorName = "auto"
    ) -> dict[str, Stability]:
        """Several rows' ``stability``, by name. They are measured in one pass."""
        suffix = "" if method in ("auto", "paired") else f" ({method})"
        wanted = [name for name in dict.fromkeys(names) if name + suffix not in self.stabilities]

        def kind(name: str) -> tuple[bool, str | None]:
            """Rows of one kind are measured together, and a mean over rows alone."""
            variable = self._scalar(name).variable
            alone = not variable.family and variable.name in self._row_means
            return bool(variable.family), name if alone else None

        def study(name: str) -> Study:
            subjects = {
                row: Subject(
                    row + suffix, self._scalar(row), self.mixture(row, True), self.mixture(row)
                )
                for row in wanted
                if kind(row) == kind(name)
            }
            derived = any(each.scalar.variable.name in self.derived for each in subjects.values())
            return study_of(subjects, self.run, self._live_completion(derived), bool(kind(name)[1]))

        return {
            name: self._stability(name + suffix, method, partial(study, name)) for name in names
        }

    @cached_property
    def _row_means(self) -> set[str]:
        """The variables that move with the counts even at fixed parameters."""
        return (
            set()
            if self._completion is None
            else set(self._completion.direct_effects(self.run.standard))
        )

    def _live_completion(self, with_derived: bool) -> Completion:
        self.run.live_fitter()
        completion = self._completion
        assert completion is not None
        if not with_derived:
            return replace(completion, variables=self._fitted_variables, functions={})
        if not completion.functions:
            raise ValueError(
                "Functions are not saved: derive the quantity again, under a new name."
            )
        return completion

    @property
    def _standard_divergences(self) -> int:
        return int(self.run.standard.diagnostics().get("divergences", [0])[0])

    @property
    def methods(self) -> str:
        """How the bags were fitted, and what their checks found, in words."""
        return posterior_words.methods(self.diagnostics, self._standard_divergences)

    def verdict(self) -> list[str]:
        return self._verdict(*self._judged(self.leading_rows(), intervals=0))

    def _verdict(self, summary: pd.DataFrame, findings: pd.Series) -> list[str]:
        notes = list(self.notes)
        if divergences := self._standard_divergences:
            notes.insert(
                0,
                f"The fit to all the data had {counted(divergences, 'divergence')}, so "
                "it may miss a narrow part of the posterior.",
            )
        local = {name: self.rests_on(name) for name in summary.index if self.is_local(name)}
        return [
            *posterior_words.verdict(summary, findings, self.run.bags, self.cautions),
            *posterior_words.local_values(local, self.run.bags.units),
            *notes,
        ]

    def leading_rows(self) -> list[str]:
        """All rows, for a short list: local ones last, and before them those of long vectors."""
        return sorted(
            self._scalars,
            key=lambda row: (
                self.is_local(row),
                np.prod(self._scalars[row].variable.shape) > _LONG_VECTOR,
            ),
        )

    @property
    def heading(self) -> str:
        return f"Bagged posterior: {self.run.bags} ({self.methods})"

    def _printout(self) -> Printout:
        summary, findings = self._judged(self.leading_rows(), intervals=MOST_ROWS)
        table = posterior_words.as_text(summary)
        return Printout(self.heading, table, self._verdict(summary, findings))
