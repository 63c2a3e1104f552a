"""What a fitter returns for a block of bags, and the kinds that every posterior shares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from bayesbag.common.arrays import Array

SUMMED = {"summed": True}
"""Marks a field that is a total over the bags, because one row a bag would be too large."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Fits:
    """The fits of some bags.

    A field is an array whose first axis runs over the bags, other fits, a mapping or a tuple of
    those, or None. The fit to all the data is one bag, and may have fields of any other type.
    """

    def take(self, which: Array | slice) -> Self:
        """The fits of some of the bags. Totals do not survive that."""
        return _combined(lambda arrays: arrays[0][which], [replace(self, **_no_totals(self))])


SomeFits = TypeVar("SomeFits", bound=Fits)


def joined(blocks: Iterable[SomeFits]) -> SomeFits:
    """The fits of consecutive blocks, as one. It has only what every block has.

    Totals are added up as the blocks come, so that only one is held at a time.
    """
    parts = []
    totals: dict[str, Any] = {}
    for block in blocks:
        for name in _no_totals(block):
            totals[name] = totals.get(name, 0) + getattr(block, name)
        parts.append(replace(block, **_no_totals(block)))
    return replace(_combined(np.concatenate, parts), **totals)


def _no_totals(fits: Fits) -> dict[str, Any]:
    return {each.name: None for each in fields(fits) if each.metadata == SUMMED}


def _combined(combine: Callable[[Sequence[Array]], Array], parts: Sequence[Any]) -> Any:
    match last := parts[-1]:
        case Fits():
            columns = {each.name: [getattr(p, each.name) for p in parts] for each in fields(last)}
            return type(last)(**{name: _combined(combine, own) for name, own in columns.items()})
        case np.ndarray():
            return None if any(part is None for part in parts) else combine(parts)
        case Mapping():
            return {name: _combined(combine, [part[name] for part in parts]) for name in last}
        case tuple():
            return tuple(_combined(combine, own) for own in zip(*parts, strict=True))
    return last


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence(Fits):
    """Each bag's marginal likelihood."""

    log: Array
    mcse: Array
    """The Monte Carlo error of ``log``; 0 for a closed form."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorFits(Fits):
    """Each bag's posterior."""

    draws: Mapping[str, Array] = field(default_factory=dict)
    """For each variable: bags x draws x its own shape. A closed form has none until asked."""
    evidence: Evidence | None = None
    """Only where the model is being compared with others."""

    closed_form: ClassVar[bool] = False
    """Whether these fits are exact, and so have no Monte Carlo error within a bag."""

    def diagnostics(self) -> Mapping[str, Array | str]:
        """Columns, with a row a bag: the method that fitted it, and its checks."""
        return {}

    def sole_units(self, variable: str) -> Array | None:
        """For the fit to all the data: the one unit that informs each value, where that shows."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class ReweightedDraws(PosteriorFits):
    """Several posteriors, as weights on the draws of one bag. ``draws`` has that bag alone."""

    weights: Array
    """Posteriors x draws. Each row sums to 1."""
