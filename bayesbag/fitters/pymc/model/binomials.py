"""Read a likelihood as independent trials, if that is what it computes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace

from bayesbag.common.arrays import Array
from bayesbag.fitters.protocol import NoTrialsError
from bayesbag.fitters.pymc.model import likelihood
from bayesbag.fitters.pymc.model.latents import missing_part, seen_values
from bayesbag.fitters.pymc.model.likelihood import Term
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    frozen,
    given_values,
    interpreted,
    op_name,
    shaped_like,
    unchecked,
    unlabelled,
)
from bayesbag.resampling.units import Rows, kinds_of

_MOST_TRIALS = 2**40
_MOST_COPIED = 16
"""Outcomes of a custom multinomial. Each takes a copy of its density."""
_ROUNDING = 1e-6
"""Relative to the log-likelihood: PyMC 5 holds some constants in single precision."""


class _Trials(NamedTuple):
    term: Term
    """With a value for each kind of trial, and no constant."""
    rows: Term
    """As if rows were the units, for their labels."""
    row: Array
    outcomes: list[str]
    constant: float


def trial_terms(model: Model, terms: Terms) -> tuple[list[Term], list[_Trials]]:
    """For each observed variable, a term whose rows are kinds of trial, and what those are."""
    found = [_trials(model, terms, rv) for rv in terms.observed]
    share = _share(found)
    return [
        replace(each.term, pointwise=each.term.pointwise + share * each.term.observed[:, 0])
        for each in found
    ], found


def _share(found: Sequence[_Trials]) -> float:
    """Each trial's of the binomial coefficients, so that all have the model's own likelihood."""
    return sum(each.constant for each in found) / sum(each.term.observed.sum() for each in found)


def source_sets(found: Sequence[_Trials], rows: str | None) -> list[list[Term]]:
    """Trials are units whether or not variables share their rows, so that need not be said."""
    sources = [each.rows for each in found]
    unclear = rows is None and any(term.dim is None for term in sources)
    return likelihood.row_sets(sources, "separate" if unclear else rows)


def rows_of_kinds(found: Sequence[_Trials], sets: Sequence[Sequence[Term]], source: Rows) -> Rows:
    starts = np.cumsum([0, *(part[0].rows for part in sets)])
    first = {term.name: start for part, start in zip(sets, starts, strict=False) for term in part}
    shared = len(sets) < len(found)
    return kinds_of(
        source,
        np.concatenate([first[each.rows.name] + each.row for each in found]),
        [
            f"{outcome} of {each.rows.name}" if shared else outcome
            for each in found
            for outcome in each.outcomes
        ],
        np.concatenate([each.term.observed[:, 0] for each in found]),
        _share(found),
    )


def _trials(model: Model, terms: Terms, rv: Symbol) -> _Trials:
    y, shape, name = terms.observed[rv], terms.shapes[rv], rv.name
    read = None
    if (y == np.round(y)).all() and y.min(initial=0) >= 0:
        if shape == y.shape:
            read = _binomial(model, terms, rv)
        elif shape == y.shape[:-1]:
            read = _multinomial(model, terms, rv)
    constant = None if read is None else _constant(terms, rv, *read)
    if read is None or constant is None:
        raise NoTrialsError(f"{name!r} is not binomial or multinomial")
    counts, log_chances = read
    row, rows = (np.indices(shape)[0].ravel() if shape else np.zeros(1, int)), (*shape, 1)[0]
    if missing_part(model, rv) is not None:
        seen, name = seen_values(model, terms, rv), name.removesuffix("_observed")
        row, rows = np.nonzero(seen)[0][:: y.size // len(row)], len(seen)
    value, outcome = np.nonzero(counts)
    words = ["success", "failure"] if shape == y.shape else None
    item = np.arange(len(row)) - np.searchsorted(row, row)
    outcomes = [
        (words[k] if words else f"outcome {k}") + (f" of item {item[v]}" if item.any() else "")
        for v, k in zip(value, outcome, strict=True)
    ]
    trials = counts[value, outcome].astype(float)
    pointwise = trials * log_chances[value, outcome]
    dim = likelihood.row_dim(model, name) if shape else None
    return _Trials(
        Term(name, pointwise, len(trials), None, trials[:, None], rv.name),
        Term(name, pointwise, rows, dim, np.empty((rows, 0))),
        row[value],
        outcomes,
        constant,
    )


def _density_of(model: Model, terms: Terms, rv: Symbol, values: Symbol) -> Symbol:
    value = model.rvs_to_values[rv]
    replaced = {value: shaped_like(value, values)}
    return unlabelled(clone_replace(terms.logps[rv], replaced, rebuild_strict=False)).ravel()


def _binomial(model: Model, terms: Terms, rv: Symbol) -> tuple[Array, Symbol] | None:
    """Values x outcomes: the counts, and the log chances that all or none succeeding imply."""
    y, given = terms.observed[rv], pt.tensor(shape=terms.observed[rv].shape, dtype="float64")
    graphs = unchecked(frozen([_density_of(model, terms, rv, given)]))
    density = interpreted([given, *model.value_vars], graphs)

    def possible(values: Array) -> Array:
        return np.isfinite(density(values.reshape(y.shape), *terms.arguments(terms.point))[0])

    # The number of trials is the largest count that is possible.
    low = y.ravel().astype(float)
    high = np.full(len(low), min(_MOST_TRIALS, _largest(model.rvs_to_values[rv].dtype)))
    if possible(high).any():
        return None
    while (high - low > 1).any():
        middle = (low + high) // 2
        within = possible(middle)
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    logs = [
        _density_of(model, terms, rv, pt.constant(ends.reshape(y.shape))) / low.clip(1)
        for ends in (low, 0 * low)
    ]
    return np.column_stack([y.ravel(), low - y.ravel()]), pt.stack(logs, axis=1)


def _largest(dtype: str) -> float:
    return float(np.iinfo(dtype).max if dtype.startswith(("int", "uint")) else np.inf)


def _multinomial(model: Model, terms: Terms, rv: Symbol) -> tuple[Array, Symbol] | None:
    y = terms.observed[rv]
    counts, totals = y.reshape(-1, y.shape[-1]), y.sum(-1, keepdims=True).astype(float)
    if op_name(rv) == "MultinomialRV":
        [chances] = given_values(model, rv.owner.inputs[-1:], model.basic_RVs)
        return counts, pt.broadcast_to(pt.log(chances), y.shape).reshape(counts.shape)
    if y.shape[-1] > _MOST_COPIED:
        return None
    logs = [
        _density_of(model, terms, rv, pt.constant(totals * only)) / totals.ravel().clip(1)
        for only in np.eye(y.shape[-1])
    ]
    return counts, pt.stack(logs, axis=1)


@np.errstate(all="ignore")
def _constant(terms: Terms, rv: Symbol, counts: Array, log_chances: Symbol) -> float | None:
    """What the likelihood has besides its trials. None unless no parameter changes that."""
    evaluate = terms.function(unchecked([terms.logps[rv], log_chances]))
    rng, rests = np.random.default_rng(0), []
    points = [terms.point, *(terms.jittered(rng, reach) for reach in (1, 0.3, 0.01))]
    points += [
        {name: values + step * (values.dtype.kind != "f") for name, values in terms.point.items()}
        for step in (1, -1)
    ]
    for place, point in enumerate(points):
        try:
            logp, logs = evaluate(point)
        except IndexError:  # A discrete value that has left its range.
            continue
        rest = np.ravel(logp) - np.where(counts > 0, counts * logs, 0).sum(1)
        total = np.where(counts.any(1), np.exp(logs).sum(1), 1)
        known = np.isfinite(np.ravel(logp)) | (place == 0)
        rests.append(rest)
        slack = _ROUNDING * (1 + np.abs(np.ravel(logp)) + np.abs(rests[0]))
        if not ((np.abs(rest - rests[0]) < slack) & (np.abs(total - 1) < 1e-4))[known].all():
            return None
    return float(rests[0].sum())
