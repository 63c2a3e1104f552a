"""Check that the parts of a loaded result agree with each other, before any of them is used."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.density.families import FAMILIES
from bayesbag.fitters.comparison_fitter import ComparisonFits
from bayesbag.fitters.conjugate.conjugate_fitter import ClosedFormFits, drawn
from bayesbag.fitters.fits import Fits, PosteriorFits
from bayesbag.fitters.function_fitter import FunctionFits, FunctionStandard
from bayesbag.fitters.protocol import Variable
from bayesbag.fitters.pymc.sampled_fits import SampledFits, SampledStandard
from bayesbag.fitters.subsets.subsets_fits import (
    SearchedFits,
    SearchedStandard,
    SubsetsFits,
    SubsetsStandard,
)
from bayesbag.resampling.bags import Bags
from bayesbag.results.comparison import BaggedComparison
from bayesbag.results.model_result import ModelResult
from bayesbag.results.output import BaggedOutput
from bayesbag.results.posterior import BaggedPosterior
from bayesbag.results.result import Result
from bayesbag.results.selection import BaggedSelection
from bayesbag.results.stability import Stability
from bayesbag.storage.schema import entries_of

_FITS_TYPES: dict[type, list[tuple[type, type]]] = {
    BaggedPosterior: [(ClosedFormFits, ClosedFormFits), (SampledFits, SampledStandard)],
    BaggedComparison: [(ComparisonFits, ComparisonFits)],
    BaggedSelection: [(SubsetsFits, SubsetsStandard), (SearchedFits, SearchedStandard)],
    BaggedOutput: [(FunctionFits, FunctionStandard)],
}
"""For each type of result, the possible types of its bags' fits and of its full-data fit."""
_TEXT_ENTRY = re.compile(r"(\d+/)?(method|plan/method|notes|labels)")


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)


def _check_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    _require(shape == expected, f"{name} has the shape {shape}, where {expected} is expected")


def check_entries(entries: Mapping[str, Array], bag_count: int) -> None:
    """Check that each saved array of some fits holds numbers, and has a row for each bag."""
    for name, values in entries.items():
        _require(isinstance(values, np.ndarray), f"the entry {name!r} is not an array")
        is_valid = values.dtype.kind in "biuf" or _TEXT_ENTRY.fullmatch(name)
        _require(is_valid, f"the entry {name!r} has the dtype {values.dtype}")
        row_count = 2 if name == "total/weights" else bag_count
        _check_shape(f"the entry {name!r}", values.shape, (row_count, *values.shape[1:]))


def check_result(result: object) -> None:
    """Raise ``ValueError`` with the first inconsistency."""
    if not isinstance(result, Result):
        raise ValueError(f"it holds a {type(result).__name__}, and not a result")
    run = result.run
    fits_types = (type(run.fits), type(run.standard))
    _require(fits_types in _FITS_TYPES[type(result)], "its fits are of another kind of result")
    _check_bags(run.bags)
    _check_fits(run.fits, run.standard, run.bags.size)
    for stability in result.stabilities.values():
        _check_stability(stability)
    for score in result.scores.values() if isinstance(result, ModelResult) else ():
        _check_estimates("a score", score.table)
        _require({"bagged", "standard", "difference"} <= set(score.mcse), "a score lacks an mcse")
    match result:
        case BaggedPosterior():
            _check_posterior(result)
        case BaggedComparison():
            _check_shape("log_prior", result.log_prior.shape, (len(run.fits.models),))
            _check_shape("models", (len(result.models),), result.log_prior.shape)
            _check_shape("the evidence", run.standard.evidence.log.shape, (1, len(result.models)))
            for name in result.models:
                check_result(result.posterior(name))
        case BaggedSelection():
            # This reads the formula, and matches it and the table with the fingerprint.
            _require(list(result.terms) == result._list_terms(), "its terms are not its formula's")
        case BaggedOutput() if run.standard.labels is not None:
            _check_shape("labels", run.standard.labels.shape, run.standard.outputs.shape[1:])


def _check_estimates(name: str, table: pd.DataFrame) -> None:
    for column in ("standard", "bagged", "standard_mcse", "bagged_mcse"):
        _require(
            table[column].dtype.kind in "iuf", f"the column {column!r} of {name} is not numeric"
        )


def _check_stability(stability: Stability) -> None:
    _check_estimates("a stability", stability.table)
    if stability.winners is not None:
        has_winners = {"standard_winner", "bagged_winner"} <= set(stability.table)
        _require(has_winners, "a stability lacks the top model without each unit")
    for mcse in (stability.standard_mcse, stability.bagged_mcse):
        _require(not mcse < 0, f"a stability has the negative mcse {mcse}")
    if stability.guarantee is not None and stability.guarantee.bags is not None:
        validate.whole_number("the number of bags", stability.guarantee.bags)


def _check_bags(bags: Bags) -> None:
    units = bags.units
    validate.whole_number("the seed", bags.seed, least=0)
    validate.whole_number("the number of bags", bags.size)
    if bags.stored is None:
        _require(bags.scheme, "it has neither a scheme nor counts")
    else:
        _require(bags.stored.dtype.kind in "iu", f"the counts have the dtype {bags.stored.dtype}")
        stored_count = min(len(bags.stored), bags.size) if bags.scheme else bags.size
        _check_shape("the array of counts", bags.stored.shape, (stored_count, len(units)))
    if bags.exact_probability is not None:
        _check_shape("exact_probability", bags.exact_probability.shape, (bags.size,))
    by_unit = (units.stratum_of_unit, units.trials, units.row_of_kind)
    for values in by_unit:
        if values is not None:
            _check_shape("an array by unit", values.shape, (len(units),))
    for indices in (units.unit_of_row, units.stratum_of_unit):
        if indices is not None:
            is_valid = indices.ndim == 1 and indices.dtype.kind in "iu"
            is_valid = is_valid and 0 <= indices.min() <= indices.max() < len(units)
            _require(is_valid, "a row's unit, or a unit's stratum, is out of range")
    if bags.scheme:
        bags.scheme.inclusion(units.strata)


def _check_fits(fits: Fits, standard: Fits, bag_count: int) -> None:
    entries = entries_of(fits)
    standard_entries = entries_of(standard)
    check_entries(entries, bag_count)
    check_entries(standard_entries, 1)
    for name in entries.keys() & standard_entries.keys():
        has_draw_axis = re.match(r"(\d+/)?draws/|drawn|modes", name)
        start = 2 if has_draw_axis else 1
        expected = (*entries[name].shape[:start], *standard_entries[name].shape[start:])
        _check_shape(f"the entry {name!r}", entries[name].shape, expected)


def _check_posterior(result: BaggedPosterior) -> None:
    _require(result.variables, "it has no variable")
    if result.settings.draws is not None:
        validate.whole_number("draws", result.settings.draws)
    for variable in result.variables:
        for fits in (result.run.fits, result.run.standard):
            _check_variable(variable, fits, result.closed_form is not None)
        if support := result.supports.get(variable.name):
            _require(support.local.dtype == bool, f"the local mask of {variable.name!r} is no mask")
            size = math.prod(variable.shape)
            shapes = (support.ratio.shape, support.freedom.shape, support.local.shape)
            for shape in (*shapes, support.units.shape[:-1]):
                _check_shape(f"the support of {variable.name!r}", shape, (size,))
    for group in result.data.values():
        for name, (coords, values) in group.items():
            # In formats 1 and 2, a conjugate model's data have coords for their rows alone.
            labelled_shape = values.shape[: len(coords)]
            _check_shape(f"the data {name!r}", labelled_shape, tuple(map(len, coords.values())))
    if result.closed_form is not None:
        _require(result.run.standard.closed_form, "it has a closed form, but sampled fits")
        assert isinstance(result.run.standard, ClosedFormFits)
        drawn(result.closed_form.model(), result.run.standard, 0, 1)


def _check_variable(variable: Variable, fits: PosteriorFits, can_draw: bool) -> None:
    name = variable.name
    if variable.family is not None:
        validate.one_of("family", variable.family, FAMILIES)
        if not isinstance(fits, ClosedFormFits):
            raise ValueError(f"{name!r} has a closed form, but sampled fits")
        _check_shape(f"the marginal of {name!r}", fits.marginals[name].shape[1:-1], variable.shape)
        FAMILIES[variable.family](*np.moveaxis(fits.marginals[name][:1], -1, 0)).moments()
    if fits.draws or not (variable.family and can_draw):
        _check_shape(f"a draw of {name!r}", fits.draws[name].shape[2:], variable.shape)
