"""How well the units support each value of a posterior: enough to bag it, and to judge it?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array, chunks
from bayesbag.density.families import FAMILIES
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits
from bayesbag.fitters.fits import PosteriorFits
from bayesbag.fitters.protocol import SHARED, BagError, Variable
from bayesbag.influence import dependence, reliance
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import Units
from bayesbag.results import derived
from bayesbag.results.completion import Completion
from bayesbag.results.summaries import ROUNDING
from bayesbag.running.workers import Workers

_CHUNK_VALUES = 2**23
"""Rows x values whose influence is held at once: 64 MB."""
_FREEDOM_OF_A_UNIT = 1 / 4
"""Where the influence is unknown: that of a slope, with a normal predictor and normal errors."""
_SPREAD_OVERSTATED = 1.5
"""Where chance makes the sum large, it makes the spread larger too. Simulations of correct models
allow this factor, and twice it brings false alarms to 10%."""
_CARRIED = 0.5
"""A quantity that reads a local value, and correlates this much with it, is local too."""
_MIN_PRIOR_INFLATION = 10
"""In a mostly local vector, a value whose variance in the bags is so many times its standard one
is local too."""


@dataclass(frozen=True, eq=False)
class Support:
    """Each array has a row for each of a variable's values."""

    ratio: Array
    """The sum of the units' squared influences, over the posterior variance. NaN if unknown."""
    freedom: Array
    """The degrees of freedom of that sum: about how many units it comes from."""
    local: Array
    units: Array
    """Those that a local value rests on, padded with -1. It has none if they are many."""


def variances(fits: PosteriorFits, variables: Sequence[Variable]) -> Array:
    """Bags x all the values of these variables: their posterior variances."""
    parts = []
    for variable in variables:
        if variable.family and isinstance(fits, ClosedFormFits):
            parameters = np.moveaxis(fits.marginals[variable.name], -1, 0)
            parts.append(FAMILIES[variable.family](*parameters).moments()[1])
        else:
            draws = fits.draws[variable.name]
            variance = draws.var(1)
            parts.append(variance * (variance > (ROUNDING * draws[:, 0]) ** 2))
    return np.hstack([part.reshape(len(part), -1) for part in parts])


@np.errstate(all="ignore")
def _sums(influence: Array, units: Units) -> tuple[Array, Array]:
    """From the rows' influence: the sampling variance, and its degrees of freedom."""
    influence, size = np.nan_to_num(influence), units.whole[:, None]
    if units.unit_of_row is not None:
        influence = dependence.totals(influence, units.unit_of_row)
    centre = dependence.totals(influence, units.stratum) / units.strata[:, None]
    squares = (influence / size - centre[units.stratum]) ** 2
    total = (size * squares).sum(0)
    return total, _freedom((size * (squares / total) ** 2).sum(0), units)


@np.errstate(all="ignore")
def _sparse_sums(influence: sparse.csr_array, units: Units) -> tuple[Array, Array]:
    """The same, where the units are rows."""
    entries, shape = influence.tocoo(), (len(units.strata), influence.shape[1])
    cell = units.stratum[entries.row] * shape[1] + entries.col

    def by_cell(values: Array | None) -> Array:
        return np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)

    centre, zeros = (
        by_cell(entries.data) / units.strata[:, None],
        units.strata[:, None] - by_cell(None),
    )
    apart = entries.data - centre.ravel()[cell]
    total, fourth = ((by_cell(apart**power) + zeros * centre**power).sum(0) for power in (2, 4))
    return total, _freedom(fourth / total**2, units)


def _freedom(squared_shares: Array, units: Units) -> Array:
    spread = squared_shares - 1 / units.total
    return np.minimum(2 * _SPREAD_OVERSTATED / spread.clip(0), units.total)


@dataclass(frozen=True)
class Examination:
    """What it takes to find a posterior's ``Support``."""

    bags: Bags
    fits: PosteriorFits
    standard: PosteriorFits
    variables: Sequence[Variable]
    functions: derived.Functions
    completion: Completion | None
    """None without the model."""
    workers: Workers

    def of_all(self, fitted: Sequence[Variable], kept: dict[str, Support]) -> dict[str, Support]:
        """Every variable's. What is new and worth saving is added to ``kept``."""
        found, completion = dict(kept), self.completion
        if fitted[0].name not in found:
            found |= self._of_fitted(fitted)
            kept.update(found if completion else {})
        for place, variable in enumerate(self.variables):
            if variable.name not in found:
                live = completion is not None and variable.name in completion.functions
                earlier = {each.name: found[each.name] for each in self.variables[:place]}
                own = self if live else replace(self, completion=None)
                found[variable.name] = kept[variable.name] = own._of_derived(variable, earlier)
        return found

    def _of_fitted(self, variables: Sequence[Variable]) -> dict[str, Support]:
        sizes = [int(np.prod(variable.shape)) for variable in variables]
        sole = np.concatenate([self._sole(variable) for variable in variables])
        if self.completion is None:
            found = _unknown(len(sole), _FREEDOM_OF_A_UNIT * self.bags.units.total)
        else:
            influence = partial(self.completion.fitter.influence, self.standard)
            found = self._examined(
                variables, influence, sole != SHARED, bool((sole != SHARED).any())
            )
        found.local[sole != SHARED] = True
        found.units[sole >= 0, 0] = sole[sole >= 0]
        parts = (np.split(array, np.cumsum(sizes)[:-1]) for array in vars(found).values())
        supports = {v.name: Support(*own) for v, *own in zip(variables, *parts, strict=True)}
        for variable in variables:
            # A refit's noise can clear a few values of a Deterministic vector of group effects.
            is_local = supports[variable.name].local
            if not variable.free and 2 * is_local.sum() >= len(is_local):
                bagged = self.bags.probability @ variances(self.fits, [variable])
                is_local |= bagged > _MIN_PRIOR_INFLATION * variances(self.standard, [variable])[0]
        return supports

    def _sole(self, variable: Variable) -> Array:
        sole = self.standard.sole_units(variable.name)
        return np.full(int(np.prod(variable.shape)), SHARED) if sole is None else sole.ravel()

    def _of_derived(self, variable: Variable, earlier: Mapping[str, Support]) -> Support:
        values, completion = self.standard.draws[variable.name][0], self.completion
        values = values.reshape(len(values), -1).astype(float)
        carried, units = self._carried(variable, values, earlier)
        known = any(each.local.any() for each in earlier.values())
        influence = None
        if completion is not None:
            direct = completion.direct_effects(self.standard).get(variable.name)

            def influence(which: Array) -> Array:
                found = completion.fitter.influence_on(self.standard, values[:, which])
                return found if direct is None else found + direct[:, which]

        is_decided = carried | ~self._reads_local(variable, earlier)
        found = self._examined([variable], influence, is_decided, known)
        if influence is None:
            others = np.concatenate([each.freedom[~each.local] for each in earlier.values()])
            found = replace(
                found, freedom=np.fmin(found.freedom, np.nanmin(others, initial=np.inf))
            )
        found.local[carried], found.units[carried] = True, units[carried]
        return found

    def _get_local_marks(self, earlier: Mapping[str, Support]) -> dict[str, Array]:
        """Return, for each of the ``earlier`` variables with a local value, which values are."""
        return {
            name: support.local.reshape(self.standard.draws[name].shape[2:])
            for name, support in earlier.items()
            if support.local.any()
        }

    def _reads_local(self, variable: Variable, earlier: Mapping[str, Support]) -> Array:
        """Mark the values of a derived quantity that may read a local one. No other is local."""
        function = self.functions.get(variable.name)
        marks = self._get_local_marks(earlier)
        if not marks or function is None or isinstance(function, derived.RowMean):
            return np.full(int(np.prod(variable.shape)), bool(marks))
        return derived.reads(variable.name, function, self.standard.draws, self.variables, marks)

    def _carried(
        self, variable: Variable, values: Array, earlier: Mapping[str, Support]
    ) -> tuple[Array, Array]:
        """Which values are local by way of the local ones that they read, and those one's units."""
        draws, function = self.standard.draws, self.functions.get(variable.name)
        carried, units = np.zeros(values.shape[1], bool), _unknown(values.shape[1], 0).units
        local = self._get_local_marks(earlier)
        if not local or function is None or isinstance(function, derived.RowMean):
            return carried, units
        reads = partial(derived.reads, variable.name, function, draws, self.variables)
        parents = np.hstack(
            [
                draws[name][0].reshape(len(values), -1)[:, marks.ravel()]
                for name, marks in local.items()
            ]
        )
        with np.errstate(all="ignore"):
            ours, theirs = ((each - each.mean(0)) / each.std(0) for each in (values, parents))
            likeness = np.nan_to_num(np.abs(ours.T @ theirs)) / len(values)
        close = reads(local) & (likeness.max(1) > _CARRIED)
        named = np.vstack([earlier[name].units[marks.ravel()] for name, marks in local.items()])
        units[close] = named[likeness.argmax(1)[close]]
        # Values that one unit alone informs cannot cancel, as a level and its contrast can.
        sole = {name: self.standard.sole_units(name) for name in local}
        alone = {name: each != SHARED for name, each in sole.items() if each is not None}
        return close | (reads(alone) if alone else False), units

    @np.errstate(all="ignore")
    def _examined(
        self,
        variables: Sequence[Variable],
        influence: Callable[[Array], Array] | None,
        settled: Array,
        known: bool,
    ) -> Support:
        """``settled`` marks values that need no test, and ``known`` says that some are local."""
        units, [standard] = self.bags.units, variances(self.standard, variables)
        found = _unknown(len(standard), _FREEDOM_OF_A_UNIT * units.total)
        rows = len(units if units.unit_of_row is None else units.unit_of_row)
        fitter = self.completion.fitter if self.completion and variables[0].family else None
        by_row = units.unit_of_row is None and units.trials is None
        if fitter and by_row and (few := fitter.sparse_influence(self.standard)) is not None:
            total, found.freedom[:] = _sparse_sums(few, units)
            found.ratio[:], influence = total / standard, None
        for part in chunks(len(standard) if influence else 0, _CHUNK_VALUES // rows):
            assert influence is not None
            total, found.freedom[part] = _sums(influence(np.arange(part.start, part.stop)), units)
            found.ratio[part] = total / standard[part]
        if fitter and not fitter.may_be_local:
            return found
        # Bags may differ in how sure they are of a discrete value, and that is what they are for.
        is_tested = [
            (known and variable.free) | ~self._mark_discrete(variable).ravel()
            for variable in variables
        ]
        which = np.flatnonzero(~settled & np.concatenate(is_tested))
        refit = None if self.completion is None else partial(self._refit, variables, which)
        found.local[which], found.units[which] = reliance.resting_units(
            variances(self.fits, variables)[:, which],
            standard[which],
            self.bags,
            refit,
            known,
            all(variable.family for variable in variables),
        )
        return found

    def _mark_discrete(self, variable: Variable) -> Array:
        """Mark the values of an integer dtype, and indicators of any dtype."""
        if variable.discrete or variable.free or variable.family:
            return np.full(variable.shape, variable.discrete)
        draws = self.fits.draws[variable.name]
        return ((draws == draws.min((0, 1))) | (draws == draws.max((0, 1)))).all((0, 1))

    def _refit(
        self, variables: Sequence[Variable], which: Array, bag_ids: Array, counts: Array
    ) -> Array:
        completion = self.completion
        assert completion is not None

        def of(pair: slice) -> Array:
            batch = Batch(self.bags.units.to_rows(counts[pair]), bag_ids[pair], self.bags.seed)
            try:
                fits = completion.fitter.for_influence().fit(batch)
            except BagError:  # These are no bags of the run. Unconfirmed, the value stays bagged.
                return np.full((len(batch), len(which)), np.nan)
            if not all(variable.family for variable in variables):
                fits = completion(fits, batch.counts)
            found = variances(fits, variables)
            marks = completion.fitter.find_uninformed(self.standard, batch.counts[0])
            if marks is not None and all(variable.name in marks for variable in variables):
                # What the bag's rows inform is bagged, however little more of them would narrow it.
                is_uninformed = [marks[variable.name].ravel() for variable in variables]
                found = np.where(np.concatenate(is_uninformed), found, np.nan)
            return found[:, which]

        return np.vstack(list(self.workers.map(of, chunks(len(bag_ids), 2))))


def _unknown(values: int, freedom: float) -> Support:
    return Support(
        np.full(values, np.nan),
        np.full(values, float(freedom)),
        np.zeros(values, bool),
        np.full((values, reliance.MOST_NAMED), -1),
    )
