"""The fitter of a PyMC model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks, digest
from bayesbag.fitters.fits import Evidence, joined
from bayesbag.fitters.predictive import PREDICTIVE_DRAWS, RowModel, UnitDensities
from bayesbag.fitters.protocol import (
    INFLUENCE_DRAWS,
    LEAST_ROWS,
    MOST_STORED_VALUES,
    SHARED,
    STANDARD_DRAWS,
    BagError,
    Identity,
    Move,
    PosteriorFitter,
    Variable,
    refuse_too_many_values,
)
from bayesbag.fitters.pymc.compiled.lowering import return_freed_memory
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.hierarchy import latent_structure
from bayesbag.fitters.pymc.ladder import evidence_gain
from bayesbag.fitters.pymc.likelihood_kinds import density_values
from bayesbag.fitters.pymc.local_integral import unit_densities
from bayesbag.fitters.pymc.locality import (
    FEW_UNITS,
    find_uninformed,
    nothing_to_bag,
    owners_of,
    sole_units,
)
from bayesbag.fitters.pymc.methods.bridge import bridge_evidence
from bayesbag.fitters.pymc.methods.laplace import Laplace
from bayesbag.fitters.pymc.methods.mixing import thinned
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.fitters.pymc.methods.step_chains import StepChains
from bayesbag.fitters.pymc.methods.tuning import PILOT_BAGS
from bayesbag.fitters.pymc.model.graph import MOST_SEARCHED, ModelGraph
from bayesbag.fitters.pymc.model.new_rows import model_rows
from bayesbag.fitters.pymc.model.shown import LARGEST_UNASKED
from bayesbag.fitters.pymc.model_identity import compute_fingerprint, compute_identity
from bayesbag.fitters.pymc.plan import Plan
from bayesbag.fitters.pymc.planning import Job, make_plan, may_be_normal
from bayesbag.fitters.pymc.prior_mass import prior_mass
from bayesbag.fitters.pymc.reweighting import reweighting, reweighting_apart
from bayesbag.fitters.pymc.sampled_fits import SampledFits, SampledStandard
from bayesbag.fitters.pymc.summed_fits import (
    discrete_plan,
    planned_samplers,
    whole_fits,
    whole_pool,
)
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.schemes import Bootstrap, Subbag
from bayesbag.resampling.streams import substream
from bayesbag.resampling.units import Units

_HIERARCHY_EVIDENCE_DRAWS = 4 * STANDARD_DRAWS
"""Of the fit to all the data: a bridge over many effects needs more than a posterior does."""
_PRIOR_DRAWS = 32_000
"""To find a prior's total mass. Its error enters every bag's evidence, so it must be small."""
_DEAR_INFLUENCE_BAGS = 192
"""Fitted again for stability where a bag is dear: 12 for each fold of the jackknife."""
_SLOW_INFLUENCE_BAGS = 64
"""The same with discrete latents, whose chains take several transitions for each draw."""
_MOST_REFITTED_UNITS, _INTEGRATED_BAGS = 100, 48
"""With effects of their own. With more, stability integrates those out, in so many bags."""
_BLOCK_WORK, _MOST_BLOCK_COST = 2**18, 128
"""Rows x Laplace fits in a block, and Laplace fits: a block takes a fraction of a second."""
_REFINED_BAGS = 64
"""At a time, at the usual effort. Their long chains take memory."""
_LEAST_ROWS_EACH = 3
"""For each parameter. With fewer rows of counts, their trials are resampled."""
_INFLUENCE_VALUES, _LEAST_INFLUENCE_DRAWS = 2**27, 1000
"""Draws x rows from which the rows' influence comes: about a second."""
_KEPT_INFLUENCE = 2**22
"""Rows x scalars. So few are found together, and once."""
_DIRECT_DRAWS = 16

_NO_CORRECTION = Evidence(log=np.zeros(1), mcse=np.zeros(1))


class PymcFitter(PosteriorFitter[SampledFits, SampledStandard]):
    _standard: SampledStandard
    draws: int
    survives_fork = False
    _integrated: tuple[Units, UnitDensities] | None = None

    def __init__(
        self,
        graph: ModelGraph,
        draws: int | None = None,
        method: str = "auto",
        evidence: bool = False,
    ) -> None:
        if evidence and not graph.continuous.all():
            raise ValueError(
                f"{graph.coordinate_name(int(graph.continuous.argmin()))} is a discrete latent "
                "variable, and evidence needs continuous ones. Sum it out, as pm.Mixture does."
            )
        self.graph, self.method, self.evidence, self._draws = graph, method, evidence, draws
        self.rows, self.variables = graph.rows, graph.shown.variables
        self._prior_mass = prior_mass(graph) if evidence else _NO_CORRECTION
        self.observations, self.data = graph.observations, graph.data
        self.parameters, self.description = len(graph.start), graph.description
        self._samplers, self._keeps_positions = Samplers(graph), draws is not None

    def _structure(self) -> str | None:
        if self.method != StepChains.name and not may_be_normal(self.graph):
            self._samplers.compile_ahead()
        return self._samplers.kept("structure", lambda: latent_structure(self._samplers.density))

    def hierarchy(self, units: int, noun: str = "row") -> str | None:
        size = len(self.graph.start)
        crowded = None
        if size**2 > units:
            crowded = f"The model has {size:,} parameters for only {units:,} {noun}s."
        return crowded if crowded and size > MOST_SEARCHED else self._structure() or crowded

    def nothing_to_bag(self, bags: Bags) -> bool:
        return nothing_to_bag(self._samplers.density, bags)

    def has_few_rows(self, bags: Bags) -> bool:
        seen, rows, size = np.nan_to_num(self.observations), len(bags.units), len(self.graph.start)
        if self.graph.likelihood_potentials or (seen != seen.round()).any() or seen.min() < 0:
            return False
        return rows < LEAST_ROWS or (
            rows <= FEW_UNITS * size
            and (
                self.nothing_to_bag(bags)
                or (rows < _LEAST_ROWS_EACH * size and not self.has_effects())
            )
        )

    def has_effects(self) -> bool:
        return len(self.graph.start) > len(self.rows.labels) or self._structure() is not None

    @property
    def _has_useful_modes(self) -> bool:
        """A hierarchy's highest point is in the neck of its funnel, where it has no mass."""
        return len(self.graph.start) <= MOST_SEARCHED and self._structure() is None

    def density_values(self, standard: SampledStandard) -> Array:
        plan = standard.plan
        if self.rows.kinds is not None:
            return np.zeros(len(self.observations))
        return density_values(self.graph, self.graph.values_at(plan.guide.pool[0], plan.noncentred))

    def notes_on(self, standard: SampledStandard) -> list[str]:
        notes = [*self.graph.notes, *standard.notes]
        if self.evidence and self.graph.likelihood_potentials:
            notes.append(
                f"The likelihood {validate.listed(self.graph.likelihood_potentials)} is a "
                "Potential, which has no observed values. So it was not checked for having the "
                "other models' data, or all its constants."
            )
        return notes

    def refuse_too_large(self, bags: int) -> None:
        shown = sum(int(np.prod(variable.shape)) for variable in self.variables)
        values, draws = max(shown, len(self.graph.start)), self._draws or Laplace.draws
        if not self._draws and bags * draws * values > MOST_STORED_VALUES // 2:
            draws = Laplace.draws if self._has_useful_modes else ShortChain.draws
        refuse_too_many_values(
            (bags * draws + _HIERARCHY_EVIDENCE_DRAWS) * values,
            f"{bags:,} bags x {draws} draws x {values:,} values",
            "Ask for fewer bags, draws or var_names.",
        )

    def fingerprint(self) -> str:
        return compute_fingerprint(self.graph, self._draws, self.method, self.evidence)

    def identity(self, bags: Bags) -> Identity:
        return compute_identity(self._samplers)

    @property
    def row_values(self) -> Array:
        rows, arrays = len(self.observations), (each.values for each in self.graph.row_arrays)
        own = (each.reshape(rows, -1) for each in arrays if len(each) == rows)
        return np.hstack([self.observations, *own])

    def get_predictors(self) -> Array:
        return self.row_values

    def find_uninformed(self, standard: SampledStandard, counts: Array) -> dict[str, Array] | None:
        return find_uninformed(self._samplers.density, self._positions_of(standard), counts)

    def fit_standard(self, bags: Bags, cores: int) -> SampledStandard:
        whole = Batch.whole(len(self.rows.labels), bags.seed)
        job = Job(self.method, self.evidence, whole, self._pilot(bags), cores)
        planned = discrete_plan(self._samplers, job)
        plan, checks, evidence, notes = planned or make_plan(
            self._samplers, job, self._has_useful_modes
        )
        samplers = self._samplers.with_noncentred(plan.noncentred)
        if self.evidence:
            evidence = evidence or plan.first.whole_evidence(samplers, plan.guide, whole)
            evidence = evidence or self._bridged(samplers, plan, whole, cores)
        pool = whole_pool(samplers, plan)
        mass = self._prior_mass or _mass_by_chains(samplers, plan, whole, cores)
        return_freed_memory()
        return SampledStandard(
            checks=checks,
            evidence=_over(evidence, mass) if self.evidence else None,
            plan=plan,
            prior_mass=mass,
            notes=notes,
            local=sole_units(samplers.density, _owners(samplers, bags.units, pool[0]), pool[0]),
            draws=self._shown(pool[None], plan, whole),
        )

    def _bridged(self, samplers: Samplers, plan: Plan, whole: Batch, cores: int) -> Evidence:
        draws = plan.guide.pool
        if not self._has_useful_modes:
            more = plan.first.long_chains(
                samplers, plan.guide, whole, _HIERARCHY_EVIDENCE_DRAWS, cores
            )
            draws = draws if more.cause else np.concatenate(more.positions)
        return bridge_evidence(samplers.density, whole, draws[None])

    def _pilot(self, bags: Bags) -> Batch:
        """Like the run's bags but not its own, so that no bag depends on which are fitted."""
        scheme = bags.scheme or (Subbag() if self.hierarchy(bags.units.total) else Bootstrap())
        units = bags.units if bags.scheme else replace(bags.units, stratum_of_unit=None)
        return Bags(units, scheme, substream(bags.seed, "pilot"), 0).batch(np.arange(PILOT_BAGS))

    def started(self, standard: SampledStandard) -> Self:
        fitter, first, guide = copy.copy(self), standard.plan.first, standard.plan.guide
        # Effects that a saved plan has no entry for were sampled as they were written.
        noncentred = np.pad(
            standard.plan.noncentred, (0, self.graph.switches - len(standard.plan.noncentred))
        )
        fitter._standard = replace(standard, plan=replace(standard.plan, noncentred=noncentred))
        fitter._samplers = self._samplers.with_noncentred(noncentred)
        fitter.draws, fitter.threaded = self._draws or first.draws, first.threaded
        fitter.reweights = 0 if guide.rough else 1
        size, cost = len(self.graph.start), first.cost(guide)
        if self.evidence or first.is_dear(size):
            fitter.influence_bags = _DEAR_INFLUENCE_BAGS
        if isinstance(first, ShortChain) and not self.graph.continuous.all():
            fitter.influence_bags = _SLOW_INFLUENCE_BAGS
        work = cost * max(len(self.rows.labels), 16 * size)
        fitter.block_size = int(np.clip(_BLOCK_WORK // work, 2, max(_MOST_BLOCK_COST // cost, 4)))
        return fitter

    @property
    def _pool(self) -> Array:
        return whole_pool(self._samplers, self._standard.plan)

    def _positions_of(self, fits: SampledFits | SampledStandard) -> Array:
        """Draws x coordinates, of the first bag."""
        if isinstance(fits, SampledStandard):
            return whole_pool(self._samplers, fits.plan)
        assert fits.positions is not None
        return fits.positions[0]

    def for_influence(self) -> Self:
        fitter = copy.copy(self)
        fitter.draws, fitter._keeps_positions = INFLUENCE_DRAWS, True
        return fitter

    def for_shared(self, bags: Bags, variables: Sequence[Variable]) -> Self | None:
        units, local = bags.units, self._standard.local
        if bags.repeats or units.trials is not None or self.evidence:
            return None
        if any(not each.free or each.name in local for each in variables):
            return None
        owners = _owners(self._samplers, units, self._pool[0])
        if len(np.unique(owners)) <= _MOST_REFITTED_UNITS:
            return None
        if (found := unit_densities(self._samplers, units, owners, self._pool)).passes == 1:
            return None
        fitter = self.for_influence()
        fitter._integrated, fitter.influence_bags = (units, found), _INTEGRATED_BAGS
        return fitter

    def _pointwise(self, positions: Array) -> Array:
        """Rows x draws. A unit's integrated likelihood is shared out among its rows."""
        if self._integrated is None:
            return np.ascontiguousarray(self._samplers.density.pointwise(positions).T)
        units, densities = self._integrated
        by_unit = densities.of(positions, [0]) / units.members.sum(1)
        return np.ascontiguousarray(units.to_rows(by_unit).T)

    def fit(self, batch: Batch) -> SampledFits:
        fits = self._positions(batch, 0 if self.evidence else None)
        assert fits.positions is not None
        return replace(
            fits,
            draws=self._shown(fits.positions, self._standard.plan, batch),
            positions=thinned(
                fits.positions, self.draws if self._keeps_positions else PREDICTIVE_DRAWS
            ),
        )

    def parameter_draws(
        self, fits: SampledFits | SampledStandard | None, batch: Batch, draws: int
    ) -> Array:
        kept = self._pool[None] if isinstance(fits, SampledStandard) else fits and fits.positions
        if kept is None:
            kept = whole_fits(self._samplers, self._standard.plan, batch, draws, None).positions
        assert isinstance(kept, np.ndarray)
        return thinned(kept, min(draws, kept.shape[1]))

    def row_model(self, new: object, scored: bool, var: str | None = None) -> RowModel:
        graph, pool = self.graph, self._pool
        parameters = graph.parameters(pool[0], self._samplers.noncentred)
        own = self.rows.kinds.source if self.rows.kinds else self.rows
        return model_rows(
            graph.generative, parameters, pool, own, set(self._standard.local), new, scored, var
        )

    def compute_fitted_scale(self) -> ResponseScale:
        model = self.graph.generative
        return model.fitted_scale or ResponseScale(" and ".join([*model.responses, *model.weighed]))

    def unit_densities(self, units: Units) -> UnitDensities:
        samplers, plan, pool = self._samplers, self._standard.plan, self._pool
        found = unit_densities(samplers, units, _owners(samplers, units, pool[0]), pool)
        if not len(plan.guide.modes.mean):
            return found
        gain = partial(evidence_gain, planned_samplers(samplers, plan), plan.guide)
        return found._replace(gain=gain)

    def local_parameters(self, units: Units) -> Array | None:
        local = _owners(self._samplers, units, self._pool[0]) != SHARED
        return local if local.any() else None

    def refined_evidence(self, batch: Batch, effort: int) -> Evidence:
        batch = replace(batch, seed=substream(batch.seed, f"effort {effort}"))
        parts = chunks(len(batch), _REFINED_BAGS // 4**effort)
        evidence = joined(self._positions(batch[part], effort) for part in parts).evidence
        assert evidence is not None
        return evidence

    def _positions(self, batch: Batch, effort: int | None) -> SampledFits:
        fits = whole_fits(self._samplers, self._standard.plan, batch, self.draws, effort)
        return replace(fits, evidence=_over(fits.evidence, self._standard.prior_mass))

    def _shown(self, positions: Array, plan: Plan, batch: Batch) -> dict[str, Array]:
        seeds = [[batch.seed, bag - STANDARD] for bag in batch.bag_ids.tolist()]
        return self.graph.shown(positions, plan.noncentred, seeds, batch.counts)

    def influence(self, standard: SampledStandard, scalars: Array) -> Array:
        def of(which: Array | slice) -> Array:
            values = [each[0].reshape(each.shape[1], -1) for each in standard.draws.values()]
            found = self.influence_on(standard, np.hstack(values)[:, which])
            starts = np.cumsum([0, *(each.shape[1] for each in values)])
            for name, effects in self.direct_effects(standard, np.ones(len(found))).items():
                place = np.arange(starts[-1])[which] - starts[list(standard.draws).index(name)]
                own = (place >= 0) & (place < effects.shape[1])
                found[:, own] += effects[:, place[own]]
            return found

        if (
            sum(each[0, 0].size for each in standard.draws.values()) * len(self.rows.labels)
            > _KEPT_INFLUENCE
        ):
            return of(scalars)
        key = ("influence", digest(standard.plan.guide.pool[:2]))
        return self._samplers.kept(key, lambda: of(slice(None)))[:, scalars]

    def influence_on(self, fits: SampledFits | SampledStandard, values: Array) -> Array:
        rows = len(self.rows.labels)
        draws = min(len(values), max(_INFLUENCE_VALUES // rows, _LEAST_INFLUENCE_DRAWS))
        positions, values = thinned(self._positions_of(fits), draws), thinned(values, draws)
        shares = (values - values.mean(0)) / draws
        return sum(
            (
                np.nan_to_num(self._samplers.density.pointwise(positions[part]), neginf=0).T
                @ shares[part]
                for part in chunks(draws, 2**21 // rows)
            ),
            np.zeros((rows, values.shape[1])),
        )

    def direct_effects(
        self, fits: SampledFits | SampledStandard, counts: Array
    ) -> dict[str, Array]:
        shown, positions = self.graph.shown, thinned(self._positions_of(fits), _DIRECT_DRAWS)
        return {
            each.name: shown.direct_effects(each.name, positions, self._samplers.noncentred, counts)
            for each in self.variables
            # A longer one is a value for each row, in which a mean is a small part.
            if each.name in shown.followed and np.prod(each.shape) <= LARGEST_UNASKED
        }

    def reweight(self, fits: SampledFits) -> Move:
        assert fits.positions is not None
        pointwise = self._pointwise(fits.positions[0])
        # In a small stratum, the same few units always refill the bag.
        if self._integrated and self._integrated[0].strata.min() >= _MOST_REFITTED_UNITS:
            return reweighting_apart(fits, pointwise)
        return reweighting(fits, pointwise)


def _owners(samplers: Samplers, units: Units, position: Array) -> Array:
    key = ("owners", digest(units.unit_of_row, position))
    return samplers.kept(key, lambda: owners_of(samplers.density, units, position))


def _mass_by_chains(samplers: Samplers, plan: Plan, whole: Batch, cores: int) -> Evidence:
    """The prior's total, where no quicker way finds it."""
    empty = replace(whole, counts=0 * whole.counts)
    try:
        verdict = plan.first.long_chains(samplers, plan.guide, empty, _PRIOR_DRAWS, cores)
        cause = verdict.cause
    except BagError:
        cause = "it is improper. Give every variable a proper prior."
    if cause is not None:
        raise BagError(STANDARD, f"the prior could not be normalised: {cause}")
    return bridge_evidence(samplers.density, empty, np.concatenate(verdict.positions)[None])


def _over(evidence: Evidence | None, prior_mass: Evidence) -> Evidence | None:
    if evidence is None:
        return None
    return Evidence(
        log=evidence.log - prior_mass.log, mcse=np.hypot(evidence.mcse, prior_mass.mcse)
    )
