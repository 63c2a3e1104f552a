"""Decide which free variables the posterior needs, and refuse those that it cannot hold."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc import Model
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.model.starting import Terms
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    given_values,
    observed_variables,
    op_name,
    shaped_like,
    unchecked,
)

_FAR, _LESS_FAR = 1e6, 10
"""No proper density is the same this far from its start."""
_SUPPORT_DRAWS = 8
"""Of a variable, to see whether its transform cuts off part of its distribution."""
_ATOM_DRAWS, _ATOM_TIMES = 100, 3
"""A value that so many draws give so often is an atom. That finds one of 8% nearly always."""


class Latents(NamedTuple):
    inferred: list[Symbol]
    """The others only follow from these. They integrate to 1, and are drawn afterwards."""
    undrawable: list[Symbol]
    """Missing responses whose distribution has no way to draw."""


def missing_part(model: Model, rv: Symbol) -> Symbol | None:
    """For the observed part of a variable with NaN, the part that PyMC imputes.

    PyMC's naming convention only gives the candidates, since a user may choose the same names.
    They must be the two parts that a Deterministic scatters into one array.
    """
    name = rv.name.removesuffix("_observed")
    whole = model.named_vars.get(name)
    missing = model.named_vars.get(f"{name}_unobserved")
    if whole is None or missing is None or whole not in model.deterministics:
        return None
    scattered = {
        symbol.owner.inputs[1]
        for symbol in ancestors([whole], blockers=model.basic_RVs)
        if op_name(symbol).startswith("AdvancedIncSubtensor")
    }
    return missing if {rv, missing} <= set(ancestors(scattered, model.basic_RVs)) else None


def seen_values(model: Model, terms: Terms, rv: Symbol) -> Array:
    """For the observed part of a variable with NaN, which values of the whole variable it has."""
    missing = missing_part(model, rv)
    assert missing is not None
    shapes = {
        rv: terms.observed[rv].shape,
        missing: terms.evaluated(given_values(model, [missing], model.basic_RVs))[0].shape,
    }
    marks = {part: pt.full(shapes[part], int(part is rv), part.dtype) for part in shapes}
    whole = clone_replace(model[rv.name.removesuffix("_observed")], marks, rebuild_strict=False)
    return terms.evaluated(given_values(model, [whole], model.basic_RVs))[0] == 1


def with_gaps(model: Model, terms: Terms, rv: Symbol) -> Array:
    """For the observed part of a variable with NaN, the whole variable's values."""
    seen = seen_values(model, terms, rv)
    whole = np.full(seen.shape, np.nan)
    whole[seen] = terms.observed[rv].ravel()
    return whole


def before_imputing(rv: Symbol, shape: tuple[int, ...]) -> Symbol:
    """For that part, a draw of the whole variable. PyMC wraps it, or masks its parameters."""
    node = rv.owner
    if not isinstance(node.op, RandomVariable):
        return node.inputs[0]

    def unmasked(parameter: Symbol) -> Symbol:
        for step in ("AdvancedSubtensor", "Alloc"):
            if not op_name(parameter).startswith(step):
                break
            parameter = parameter.owner.inputs[0]
        return parameter

    size = shape[: len(shape) - node.op.ndim_supp]
    return node.op.make_node(
        node.inputs[0], size, *map(unmasked, node.op.dist_params(node))
    ).outputs[1]


def splits_rows(model: Model, terms: Terms, rv: Symbol) -> bool:
    """Whether some of this variable's missing values share one density with observed ones."""
    missing = missing_part(model, rv)
    if missing is None or terms.shapes[missing] != (0,):
        return False
    seen = seen_values(model, terms, rv).reshape(terms.shapes[rv][0], -1)
    return bool((seen.any(1) & ~seen.all(1)).any())


def latents_of(model: Model, terms: Terms) -> Latents:
    observed = observed_variables(model)
    missing = {missing_part(model, rv): rv for rv in observed}
    _refuse_shared_terms(model, observed, missing)
    _refuse_false_densities(model, terms)
    kept, undrawable = list(model.free_RVs), []
    for rv in reversed(model.free_RVs):
        readers = [source for other in (*kept, *observed) for source in other.owner.inputs]
        if (
            len(kept) == 1
            or rv in ancestors([*readers, *model.potentials])
            or (rv in missing and splits_rows(model, terms, missing[rv]))
        ):
            continue
        draws = _some_draws(model, terms, rv)
        if draws is None and rv in missing:
            undrawable.append(rv)
        elif draws is None or any(np.isnan(each).any() for each in draws):
            continue
        kept.remove(rv)
    for rv in kept:
        _refuse_atoms(model, terms, rv)
    return Latents(kept, undrawable)


def _refuse_atoms(model: Model, terms: Terms, rv: Symbol) -> None:
    """A sampler of continuous values never lands on one that has a probability of its own."""
    size = terms.point[model.rvs_to_values[rv].name].size
    if not rv.dtype.startswith("float") or not 0 < size == np.prod(terms.shapes[rv]):
        return
    others = [other for other in model.basic_RVs if other is not rv]
    draws = terms.draws(given_values(model, [rv], others)[0], -(-_ATOM_DRAWS // size))
    values, times = np.unique(draws or [], return_counts=True)
    if times.max(initial=0) < _ATOM_TIMES:
        return
    atom = values[times.argmax()]
    logp = pm.logp(rv, shaped_like(rv, pt.full(np.shape((draws or [])[0]), atom)))
    # A vague prior's draws can also be rounded onto a bound, but its density there is not finite.
    if np.isfinite(terms.evaluated(unchecked(given_values(model, [logp], others)))[0]).any():
        raise ValueError(
            f"The prior of {rv.name!r} gives the single value {atom:g} a probability, which no "
            "sampler of continuous values can reach, so the posterior would leave it out. Write "
            "the variable as a Deterministic: of a Bernoulli and a continuous one for a hurdle, "
            "or of an uncensored one with pm.math.clip."
        )


def unconstrained_draw(model: Model, rv: Symbol) -> Symbol:
    """A draw of a variable given the others' values, in the coordinates of its own value."""
    transform = model.rvs_to_transforms[rv]
    draw = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
    return given_values(model, [draw], [other for other in model.basic_RVs if other is not rv])[0]


def _some_draws(model: Model, terms: Terms, rv: Symbol) -> list[Array] | None:
    """None if it cannot draw. NaN where a draw lies outside what its transform allows."""
    return terms.draws(
        unconstrained_draw(model, rv), _SUPPORT_DRAWS if model.rvs_to_transforms[rv] else 1
    )


def _refuse_shared_terms(
    model: Model, observed: list[Symbol], missing: dict[Symbol, Symbol]
) -> None:
    for rv in observed:
        twins = [
            other.name
            for other in (*model.free_RVs, *observed)
            if other.owner is rv.owner and other is not rv and missing.get(other) is not rv
        ]
        if twins:
            raise ValueError(
                f"{rv.name!r} and {twins[0]!r} have one joint density, as when a variable that "
                f"both depend on is marginalised, so the rows of {rv.name!r} have no likelihood "
                "of their own. Bag the model in which that variable is not marginalised."
            )


def _refuse_false_densities(model: Model, terms: Terms) -> None:
    """A variable that can draw, yet is flat, is a stand-in for a sampler of its own."""
    rng, near = np.random.default_rng(0), terms.at(terms.point)
    try:
        far = [terms.at(terms.jittered(rng, _FAR)) for _ in range(2)]
    except ValueError:  # Some linear algebra raises where a matrix overflows.
        far = [terms.at(terms.jittered(rng, _LESS_FAR)) for _ in range(2)]
    for rv in model.free_RVs:
        flat = near[rv].size and all(np.array_equal(values[rv], near[rv]) for values in far)
        if flat and rv.dtype.startswith("float") and _some_draws(model, terms, rv) is not None:
            raise ValueError(
                f"The prior of {rv.name!r} is not in its log density, which is flat: like BART, it "
                "needs a sampler of its own, which cannot weight rows. Bag the whole fit as a "
                "function of the data, with bb.bag."
            )
