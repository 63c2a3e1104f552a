"""A snapshot of a PyMC model: log prior and pointwise log-likelihood as graphs of a position."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pymc.initial_point import make_initial_point_fn
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from bayesbag.common import validate
from bayesbag.common.arrays import Array, digest
from bayesbag.fitters.protocol import NoTrialsError
from bayesbag.fitters.pymc.model import binomials, likelihood, periods
from bayesbag.fitters.pymc.model.bounded_rewriting import rewrite_graphs
from bayesbag.fitters.pymc.model.coordinates import Coordinates, Slot
from bayesbag.fitters.pymc.model.description import described
from bayesbag.fitters.pymc.model.drawing import Batched
from bayesbag.fitters.pymc.model.factors import Factors, Values
from bayesbag.fitters.pymc.model.generative import Generative, Parameters
from bayesbag.fitters.pymc.model.latents import latents_of, missing_part, unconstrained_draw
from bayesbag.fitters.pymc.model.shown import ShownVariables, data_groups
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    frozen,
    generators,
    given_values,
    interpreted,
    is_array,
    no_c_compiler,
    observed_variables,
    stabilised,
    unchecked,
    unchecked_by_row,
)
from bayesbag.resampling.units import Rows

MOST_SEARCHED = 100
"""Parameters. Each Newton step takes a gradient for every one, so with more no modes are sought."""
FEW_VALUES = 5
"""A variable with more is taken for a vector of effects."""

_PRIOR_DRAWS = 32
"""Starts for the search for modes, which takes 12 of them in each round."""
_LEAST_MASKED_ROWS = 5
"""A shorter array is as likely to belong to the parameters as to the rows."""
_MASKS, _FEW_ROWS = 24, 200
"""With few rows, one trial bag may by chance not show that masking changes the other rows."""


@dataclass(frozen=True)
class RowArray:
    """A constant with one entry for each row in ``span``."""

    symbol: Symbol
    values: Array
    span: slice

    def masked(self, counts: Any, values: Any, xp: ModuleType = np) -> Any:
        """Overwrite the rows of count 0 with a row that is in the bag.

        Masking the log-likelihood is not enough: a NaN in a masked row reaches the gradient,
        and PyMC checks a distribution's parameters for all rows at once.
        """
        counts = counts[self.span]
        return values[xp.where(counts > 0, xp.arange(len(counts)), counts.argmax())]


class ReferencePoint(NamedTuple):
    """The log density at one position, as PyTensor evaluates the graph without compiling it."""

    position: Array
    noncentred: Array
    log_prior: float
    log_likelihood: Array
    """Of shape (rows,)."""


class ModelGraph:
    """All that the engine needs of a model. It shares nothing with it, and can be pickled."""

    rows: Rows
    summed = False

    def __init__(
        self,
        model: Model,
        var_names: Sequence[str] | None = None,
        potentials: Mapping[str, str] | None = None,
        rows: str | None = None,
        evidence: bool = False,
        trials: bool = False,
        shown: Mapping[str, Symbol] | None = None,
        table_rows: Rows | None = None,
    ) -> None:
        """With ``trials``, its rows are kinds of trial.

        ``shown`` replaces the model's free variables and Deterministics in results.

        ``table_rows`` are those of the table that the model was built from, if it has as many.
        """
        likelihood.refuse_minibatches(model)
        if not observed_variables(model) and not model.potentials:
            likelihood.row_sets([], rows)
        terms = Terms(model)
        roles = likelihood.potential_roles(model, potentials or {}, terms.shapes)
        latents = latents_of(model, terms)
        free = latents.inferred
        weighed = [potential for potential, role in roles.items() if role == "likelihood"]
        if trials:
            if weighed:
                raise NoTrialsError(f"{weighed[0].name!r} is a Potential")
            likelihoods, kinds = binomials.trial_terms(model, terms)
            sets, source_sets = [[term] for term in likelihoods], binomials.source_sets(kinds, rows)
        else:
            likelihoods = [likelihood.observed_term(model, terms, rv) for rv in terms.observed] + [
                likelihood.potential_term(model, each, terms.logps[each], terms.shapes[each])
                for each in weighed
            ]
            sets = source_sets = likelihood.row_sets(likelihoods, rows)
        priors = [*free, *(potential for potential, role in roles.items() if role == "prior")]
        periodic = periods.periods_of(model, terms, free)
        terms = terms.starting_at(periods.centred_start(model, terms, periodic))
        windows = {
            rv: periods.log_window(value, terms.point[value.name], period)
            for rv, period in periodic.items()
            for value in [model.rvs_to_values[rv]]
        }

        coordinates = Coordinates(model, free, terms)
        self.position, self.noncentred = coordinates.position, coordinates.noncentred
        self.slots: list[Slot] = coordinates.slots
        self.switches = sum(slot.switch is not None for slot in self.slots)
        self.start = coordinates.start
        self.rounding = max(
            np.finfo(rv.dtype if rv.dtype.startswith("float") else float).eps for rv in free
        )
        """The relative error of the density's own arithmetic."""
        summands = [terms.logps[term] for term in priors] + list(windows.values())
        prior, pointwise = coordinates.rewrite(
            [
                pt.add(
                    0.0,
                    *(each.sum(dtype="float64") for each in summands),
                    *(term.stand_in for term in likelihoods),
                ),
                pt.concatenate([pt.add(0.0, *(term.pointwise for term in part)) for part in sets]),
            ]
        )
        ends = np.cumsum([part[0].rows for part in sets])
        spans = [slice(end - part[0].rows, end) for part, end in zip(sets, ends, strict=True)]
        jacobians = coordinates.log_jacobians
        density = frozen([prior + pt.add(0.0, *(each.sum() for each in jacobians)), pointwise])
        parts = coordinates.rewrite([*summands, *(pt.add(0.0, t.stand_in) for t in likelihoods)])
        parts = [each.ravel().astype("float64") for each in (*parts, *jacobians)]
        self._parts = [*frozen([pt.concatenate(parts)]), *clone_replace(density[1:])]
        self._fragile = terms.fragile
        density = unchecked(density)
        self._set_density(density, spans, terms.fragile, coordinates.declared)

        shown = shown or {
            symbol.name: symbol for symbol in (*model.free_RVs, *model.deterministics)
        }
        # Rows of trials are the cells of a design, and a mean over them stays as it is.
        self.shown = ShownVariables(
            model, latents, coordinates, shown, var_names, density, [] if trials else spans
        )
        self.data = data_groups(model, terms.observed)
        self._set_rows(model, source_sets, table_rows)
        self._set_observations(sets, spans)
        self.notes = list(self.shown.notes)
        if assumed := [term.name for term in roles if term.name not in (potentials or {})]:
            self.notes.append(
                "Each of these Potentials was taken as a prior, the same in every bag: "
                f"{validate.listed(assumed, len(assumed))}. If one holds data that were reduced to "
                "numbers, give it one value per row, and name it in potentials= as a 'likelihood'."
            )
        if trials:
            self.rows = binomials.rows_of_kinds(kinds, source_sets, self.rows)
        elif len(sets) > 1:
            names = validate.listed(part[0].name for part in sets)
            self.notes.append(f"{names} have different rows, so each observation is its own unit.")
        imputed = {missing_part(model, rv) for rv in terms.observed}
        self.imputed = [rv.name for rv in free if rv in imputed]
        """The missing values that something else depends on."""
        self._constrained = frozen(coordinates.rewrite(given_values(model, free, free)))
        self.generative = Generative(model, terms, [rv.name for rv in free], weighed)
        self.description = described(model)
        self.prior_terms = [term.name for term in priors]
        self.factors = None
        """Only where the evidence is wanted, or some variable is discrete."""
        if evidence or not self.continuous.all():
            self.factors = Factors(model, terms, free, windows)
            self._stored = frozen(list(coordinates.stored.values()))
        self.prior_draws = self.start[None]
        if len(self.start) <= MOST_SEARCHED or self.continuous.sum() <= FEW_VALUES**2:
            self.prior_draws = _prior_draws(model, terms, coordinates)

    def _set_rows(
        self, model: Model, sets: Sequence[Sequence[likelihood.Term]], table_rows: Rows | None
    ) -> None:
        columns = {name: values for name, (_, values) in self.data["constant_data"].items()}
        noun = "row" if len(sets) == 1 else "observation"
        self.rows = Rows(likelihood.row_labels(model, sets), columns, noun, None, self._lookups())
        if table_rows is not None and len(table_rows.labels) == len(self.rows.labels):
            self.rows = replace(table_rows, lookups=self.rows.lookups)

    def _lookups(self) -> dict[str, Array]:
        """The arrays by which rows seem to look their effects up."""
        lookups = {}
        for array in self.row_arrays:
            if array.values.ndim == 1 and array.values.dtype.kind in "iu":
                levels = int(array.values.max()) + 1
                for slot in self.slots:
                    if levels in slot.shape and array.values.min() == 0:
                        lookups[f"the array that indexes {slot.name!r}"] = array.values
        return lookups

    def _set_observations(
        self, sets: Sequence[Sequence[likelihood.Term]], spans: Sequence[slice]
    ) -> None:
        self.observations = _observations(sets)
        self.row_of_value = {
            term.variable: span.start + np.nonzero(~np.isnan(term.observed))[0]
            for part, span in zip(sets, spans, strict=True)
            for term in part
            if term.variable
        }
        """For each observed variable, the row of each of its values."""
        self.likelihood_potentials = [
            term.name for part in sets for term in part if not term.variable
        ]

    def _set_density(
        self, graphs: list[Symbol], spans: Sequence[slice], fragile: bool, declared: int
    ) -> None:
        if generators(graphs):
            raise ValueError(
                "The model's log density is itself random, as with pm.Simulator. "
                "Bagging needs a likelihood that can be evaluated."
            )
        with no_c_compiler():
            graphs = rewrite_graphs(graphs, include=("canonicalize",))
        graphs = stabilised(graphs) if fragile else graphs
        in_prior = set(graph_inputs(graphs[:1]))
        constants = [
            leaf for leaf in graph_inputs(graphs) if is_array(leaf) and leaf not in in_prior
        ]
        by_length = {span.stop - span.start: span for span in spans}
        arrays = {
            leaf: RowArray(leaf.type(), leaf.data, by_length[len(leaf.data)])
            for leaf in constants
            if len(leaf.data) in by_length
            and leaf.data.dtype != bool
            and len(leaf.data) >= _LEAST_MASKED_ROWS
        }
        self.row_arrays = list(arrays.values())
        self.prior, self.pointwise = clone_replace(
            graphs, {leaf: array.symbol for leaf, array in arrays.items()}
        )
        evaluate = interpreted(self.inputs, [self.prior, self.pointwise])
        rng = np.random.default_rng(0)
        nearby = self.start + 1e-3 * rng.random(len(self.start)) * self.continuous
        arguments = (nearby, (np.arange(self.switches) < declared).astype(float))
        log_prior, log_likelihood = evaluate(*arguments, *(a.values for a in self.row_arrays))
        rows = spans[-1].stop
        counts = rng.integers(2, size=rows)

        def unchanged(held: Array) -> bool:
            try:
                masked = evaluate(*arguments, *(a.masked(held, a.values) for a in self.row_arrays))[
                    1
                ]
            except (IndexError, ValueError, np.linalg.LinAlgError):
                return False
            return np.allclose(masked[held > 0], log_likelihood[held > 0], rtol=1e-13, atol=0)

        more = np.random.default_rng(1).integers(2, size=(_MASKS if rows < _FEW_ROWS else 0, rows))
        maskable = all(map(unchanged, (counts, 1 - counts, *more)))
        if not maskable:
            # Some array of that length is not data of its own row alone: a lag, say.
            self.row_arrays, (self.prior, self.pointwise) = [], graphs
        self.reference = ReferencePoint(*arguments, float(log_prior), log_likelihood)
        # By behaviour, so that it outlasts changes in how PyTensor writes a graph.
        summary = (log_prior, log_likelihood @ rng.random(rows))
        self.density_fingerprint = digest([f"{value:.11g}" for value in summary])

    @property
    def inputs(self) -> list[Symbol]:
        return [self.position, self.noncentred, *(array.symbol for array in self.row_arrays)]

    @property
    def continuous(self) -> Array:
        """Which coordinates of a position are continuous."""
        return np.repeat(
            [not slot.discrete for slot in self.slots], [slot.size for slot in self.slots]
        )

    def _by_row(self, graph: Symbol) -> Symbol:
        graphs = unchecked_by_row([graph])
        return (stabilised(graphs) if self._fragile else graphs)[0]

    def _batched(self, graph: Symbol, noncentred: Array) -> Batched:
        graph = clone_replace(graph, {self.noncentred: pt.constant(noncentred)})
        return Batched(self.position, [graph], self.start)

    def prior_by_part(self) -> Symbol:
        """The terms of the log prior, as finely as the model writes them."""
        return self._by_row(self._parts[0])

    def prior_parts(self, noncentred: Array) -> Batched:
        return self._batched(self.prior_by_part(), noncentred)

    def likelihood_by_row(self) -> Symbol:
        """The pointwise log-likelihood, in which one invalid row leaves the others finite."""
        return self._by_row(self._parts[1])

    def row_by_row(self, noncentred: Array) -> Batched:
        return self._batched(self.likelihood_by_row(), noncentred)

    def without_discrete(self) -> Self:
        """The layout of positions that have only the continuous coordinates. Its graphs are still
        those of whole positions."""
        graph, kept = copy.copy(self), self.continuous
        places = np.append(0, np.cumsum(kept)).tolist()
        graph.slots = [
            replace(slot, span=slice(places[slot.span.start], places[slot.span.stop]))
            for slot in self.slots
            if not slot.discrete
        ]
        graph.start, graph.prior_draws = self.start[kept], self.prior_draws[:, kept]
        graph.summed = True
        return graph

    def parameters(self, position: Array, noncentred: Array) -> Parameters:
        """The free variables on their own scales, with their values at one position."""
        graphs = clone_replace(self._constrained, {self.noncentred: pt.constant(noncentred)})
        return Parameters(self.position, graphs, position)

    def first_position(self, noncentred: Array) -> Array:
        start = self.start.copy()
        for slot in self.slots:
            if slot.switch is not None and noncentred[slot.switch]:
                start[slot.span] = 0
        return start

    def values_at(self, position: Array, noncentred: Array) -> Values:
        """A position, as ``factors`` takes it."""
        assert self.factors is not None
        stored = interpreted([self.position, self.noncentred], self._stored)(position, noncentred)
        return {
            **self.factors.start,
            **dict(zip((slot.name for slot in self.slots), stored, strict=True)),
        }

    def stretches(self, position: Array, steps: Array) -> Array:
        """How fast each value moves with its coordinate, in the centred form.

        It is 1 for a variable whose values are not transformed one by one.
        """
        values, stretches = (
            interpreted([self.position, self.noncentred], self._constrained),
            np.ones(len(position)),
        )
        for index, slot in enumerate(self.slots):
            if slot.transformed:
                move = np.zeros(len(position))
                move[slot.span] = steps[slot.span]
                up, down = (
                    values(position + sign * move, np.zeros(self.switches))[index]
                    for sign in (1, -1)
                )
                if np.shape(up) == slot.shape:
                    stretches[slot.span] = np.ravel(up - down) / (2 * steps[slot.span])
        return stretches

    def slot_of(self, coordinate: int) -> Slot:
        return next(slot for slot in self.slots if coordinate < slot.span.stop)

    def coordinate_name(self, coordinate: int) -> str:
        slot = self.slot_of(coordinate)
        index = np.unravel_index(coordinate - slot.span.start, slot.shape or (1,))
        return slot.name + (f"[{', '.join(map(str, index))}]" if slot.shape else "")


def _prior_draws(model: Model, terms: Terms, coordinates: Coordinates) -> Array:
    """Far-flung positions from which to look for modes."""

    def drawn(fixed: Sequence[Symbol]) -> Array:
        overrides = dict.fromkeys(fixed, "support_point")
        draw = make_initial_point_fn(model=model, overrides=overrides, default_strategy="prior")
        return np.array([coordinates.flatten(draw(seed)) for seed in range(_PRIOR_DRAWS)])

    inferred = {slot.name for slot in coordinates.slots}
    unused = [rv for rv in model.free_RVs if rv.name not in inferred]
    with no_c_compiler(), np.errstate(all="ignore"):
        with suppress(NotImplementedError, RuntimeError, ValueError):
            return drawn(unused)
        # A flat prior cannot draw, and a custom one need not.
        fixed = [
            rv
            for rv in model.free_RVs
            if rv in unused or terms.draws(unconstrained_draw(model, rv), 1) is None
        ]
        with suppress(NotImplementedError, RuntimeError, ValueError):
            return drawn(fixed)
    return coordinates.start[None]


def _observations(sets: Sequence[Sequence[likelihood.Term]]) -> Array:
    parts = [np.hstack([term.observed for term in terms]) for terms in sets]
    width = max(part.shape[1] for part in parts)
    return np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
