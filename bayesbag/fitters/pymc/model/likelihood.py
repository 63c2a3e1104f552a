"""Decide which terms of a model are likelihood, and which row each of their values belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.traversal import ancestors

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.latents import missing_part, splits_rows, with_gaps
from bayesbag.fitters.pymc.model.series import one_step_terms
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    is_array,
    observed_variables,
    op_name,
)

_STAND_IN_SDS = 3
"""The width of that prior, in sds of the observed values: wider than any imputed value's."""


@dataclass(frozen=True)
class Term:
    """An observed variable or a likelihood Potential."""

    name: str
    pointwise: Symbol
    """Its log-likelihood, one value a row."""
    rows: int
    dim: str | None
    observed: Array
    """Rows x items, with NaN where PyMC imputes. A Potential has no items."""
    variable: str | None = None
    """The observed variable, whose values are those of ``observed`` that are not NaN."""
    stand_in: Symbol | float = 0.0
    """The log prior of its imputed values in a bag without their rows."""


def refuse_minibatches(model: Model) -> None:
    for variable in (*observed_variables(model), *model.potentials):
        if any(op_name(symbol).startswith("Minibatch") for symbol in ancestors([variable])):
            raise ValueError(
                f"{variable.name!r} uses pm.Minibatch or total_size, so its rows change from step "
                "to step and cannot be resampled. Give the model the whole data."
            )


def potential_roles(
    model: Model, given: Mapping[str, str], shapes: Mapping[Symbol, tuple[int, ...]]
) -> dict[Symbol, str]:
    """Call each Potential "prior" or "likelihood", and refuse to guess where it touches data."""
    for name, role in given.items():
        validate.one_of("Potential", name, [potential.name for potential in model.potentials])
        validate.one_of(f"role of the Potential {name!r}:", role, ["prior", "likelihood"])
    row_lengths = {
        length for rv in observed_variables(model) for length in shapes[rv][:1] if length > 1
    }
    parameter_lengths = {1}.union(*(shapes[rv] for rv in model.free_RVs)) - row_lengths

    def is_data(symbol: Symbol) -> bool:
        if symbol in model.data_vars or symbol in observed_variables(model):
            return True
        if hasattr(symbol, "get_value") and np.size(symbol.get_value(borrow=True)) > 1:
            return True
        return is_array(symbol) and not set(symbol.data.shape) <= parameter_lengths

    for potential in model.potentials:
        if potential.name not in given and (
            row_lengths & set(shapes[potential])
            or not (observed_variables(model) or "likelihood" in given.values())
            or any(map(is_data, ancestors([potential], blockers=model.basic_RVs)))
        ):
            raise ValueError(
                f"The Potential {potential.name!r} may read the data or have a value per row, so "
                f"it could be prior or likelihood. Say which: potentials={{{potential.name!r}: "
                "'likelihood'} weights it row by row in each bag, and 'prior' leaves it as it is."
            )
    return {potential: given.get(potential.name, "prior") for potential in model.potentials}


def potential_term(model: Model, potential: Symbol, logp: Symbol, shape: tuple[int, ...]) -> Term:
    if not shape:
        raise ValueError(
            f"The likelihood Potential {potential.name!r} is a single number, so it has no rows "
            "to resample. Give it one value per row: leave out the sum."
        )
    return Term(
        potential.name,
        _per_row(logp),
        shape[0],
        row_dim(model, potential.name),
        np.empty((shape[0], 0)),
    )


def observed_term(model: Model, terms: Terms, rv: Symbol) -> Term:
    logp, values = terms.logps[rv], terms.observed[rv]
    if missing_part(model, rv) is not None:
        return _imputed_term(model, terms, rv)
    if values.ndim and not terms.shapes[rv] and (steps := one_step_terms(terms, rv)) is not None:
        logp = steps
    elif terms.shapes[rv][:1] != values.shape[:1]:
        raise ValueError(
            f"{rv.name!r} has one joint likelihood for its {len(np.atleast_1d(values))} values, as "
            "a marginal Gaussian process has, or rows that share a marginalised "
            "variable. So it has no independent units to resample. Bagging needs one "
            "log-likelihood term per row: write it row by row "
            "(given latent variables or earlier values), or give several independent series."
        )
    values = np.atleast_1d(values)
    return Term(
        rv.name,
        _per_row(logp),
        len(values),
        row_dim(model, rv.name),
        values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(float),
        rv.name,
    )


def _imputed_term(model: Model, terms: Terms, rv: Symbol) -> Term:
    """PyMC flattens the values that are not missing. Send each back to its row."""
    name, missing = rv.name.removesuffix("_observed"), missing_part(model, rv)
    whole, logp, stand_in = with_gaps(model, terms, rv), _per_row(terms.logps[rv]), 0.0
    seen = ~np.isnan(whole)
    rows, pointwise = np.indices(seen.shape)[0], pt.zeros(len(seen), "float64")
    if terms.shapes[missing] == (0,):
        # One density for each vector, of its seen and its missing values together.
        if seen.ndim < 2:
            raise ValueError(
                f"{name!r} has one joint likelihood for its {len(seen)} values, so it has no "
                "independent units to resample. Bagging needs one log-likelihood term per row."
            )
        any_seen = np.flatnonzero(seen.reshape(terms.shapes[rv][0], -1).any(1))
        row, logp = rows.reshape(terms.shapes[rv][0], -1)[any_seen, 0], logp[any_seen]
    else:
        row = rows[seen].reshape(terms.shapes[rv][0], -1)[:, 0]
    if splits_rows(model, terms, rv):
        density = _stand_in(model, name, missing, whole)
        partly = seen.reshape(len(seen), -1).any(1)[rows[~seen]]
        # A row's own density takes the stand-in's place in each bag that holds the row once.
        pointwise = pt.inc_subtensor(pointwise[rows[~seen]], -density * partly)
        stand_in = density.sum()
    pointwise = pt.inc_subtensor(pointwise[row], logp)
    return Term(
        name,
        pointwise,
        len(seen),
        row_dim(model, name),
        whole.reshape(len(seen), -1),
        rv.name,
        stand_in,
    )


def _stand_in(model: Model, name: str, missing: Symbol, whole: Array) -> Symbol:
    """A wide normal's log density at each imputed value."""
    if not missing.dtype.startswith("float") or model.rvs_to_transforms[missing] is not None:
        raise ValueError(
            f"The multivariate {name!r} has rows that are partly missing, and its values are "
            "counts or are constrained. In a bag without such a row, they would have no "
            "distribution. Drop those rows, or write the variable as a chain of univariate ones."
        )
    columns = np.ma.masked_invalid(whole)
    centre, spread = (
        np.broadcast_to(np.ma.filled(each, other), whole.shape)[np.isnan(whole)]
        for each, other in (
            (columns.mean(0), columns.mean()),
            (np.ma.masked_equal(columns.std(0), 0), columns.std()),
        )
    )
    return pm.logp(pm.Normal.dist(centre, _STAND_IN_SDS * spread), model.rvs_to_values[missing])


def _per_row(logp: Symbol) -> Symbol:
    logp = pt.atleast_1d(logp).astype("float64")
    return logp.sum(tuple(range(1, logp.ndim))) if logp.ndim > 1 else logp


def row_dim(model: Model, name: str) -> str | None:
    return next(iter(model.named_vars_to_dims.get(name, ())), None)


def row_sets(terms: Sequence[Term], rows: str | None) -> list[list[Term]]:
    """Group the terms that share their rows."""
    if not terms:
        raise ValueError(
            "The model has no likelihood term, so there are no rows to resample. "
            "Give a variable its data with observed=."
        )
    if rows is not None:
        validate.one_of("rows", rows, ["shared", "separate"])
    if rows == "separate":
        return [[term] for term in terms]
    if rows == "shared":
        if len({term.rows for term in terms}) > 1:
            lengths = {term.name: term.rows for term in terms}
            raise ValueError(f"rows='shared' needs variables of one length; got {lengths}.")
        return [list(terms)]
    sets: dict[str | tuple[str], list[Term]] = {}
    for term in terms:
        twins = [other.name for other in terms if other.rows == term.rows > 1]
        if term.dim is None and len(twins) > 1:
            raise ValueError(
                f"{validate.listed(twins)} each have {term.rows} rows but share no dim, so it is "
                "unclear whether they are the same rows. Pass rows='shared' to resample them "
                "together, or rows='separate' if each observation is its own unit."
            )
        sets.setdefault(term.dim or (term.name,), []).append(term)
    return list(sets.values())


def row_labels(model: Model, sets: Sequence[Sequence[Term]]) -> pd.Index:
    parts = [
        dim_labels(model, next((term.dim for term in terms if term.dim), None), terms[0].rows)
        for terms in sets
    ]
    if len(parts) == 1:
        return parts[0]
    return pd.Index(
        [
            f"{terms[0].name}[{label}]"
            for terms, part in zip(sets, parts, strict=True)
            for label in part
        ]
    )


def dim_labels(model: Model, dim: str | None, length: int) -> pd.Index:
    labels = model.coords.get(dim)
    if labels is None or len(labels) != length:
        return pd.RangeIndex(length)
    return pd.Index(list(labels))
