"""The bags of one run: drawn, enumerated or given."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks, digest
from bayesbag.resampling import trials
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.schemes import Scheme
from bayesbag.resampling.units import Units

MOST_BAGS = 2_000_000
MOST_COUNTS = 2**32
MOST_ENUMERATED_COUNTS = 50_000_000
"""Enumerated bags are all held at once: this many counts take 400 MB while they are made."""

BagsOption = int | Literal["all"] | ArrayLike
Seed = int | np.random.Generator | None


def checked_size(bags: object, least: int = 1) -> int:
    if (size := validate.whole_number("bags", bags, least)) > MOST_BAGS:
        raise ValueError(f"A run holds at most {MOST_BAGS:,} bags; got {size:,}.")
    return size


@dataclass(frozen=True)
class Bags:
    """A numbered sequence of count vectors, each made when it is asked for."""

    units: Units
    scheme: Scheme | None
    """None when the user gave the counts."""
    seed: int
    size: int
    stored: Array | None = None
    """The counts of the first bags, where they are not to be drawn."""
    exact_probability: Array | None = None
    """Set when these are all the bags of the scheme."""

    def __post_init__(self) -> None:
        checked_size(self.size, least=0)

    @property
    def enumerated(self) -> bool:
        return self.exact_probability is not None

    @property
    def repeats(self) -> bool:
        """Whether a bag can hold a unit more than once."""
        if self.scheme is None:
            assert self.stored is not None
            return bool((self.stored.max(0) > self.units.whole).any())
        return self.scheme.repeats

    @cached_property
    def probability(self) -> Array:
        if self.exact_probability is None:
            return np.full(self.size, 1 / self.size)
        return self.exact_probability

    def counts(self, bag_ids: Array) -> Array:
        """Counts (bags x units), as floats."""
        known = bag_ids < (0 if self.stored is None else len(self.stored))
        if self.stored is not None and known.all():
            return self.stored[bag_ids].astype(float)
        assert self.scheme is not None
        if self.units.trials is not None:
            counts = trials.drawn(self.units, self.scheme, self.seed, bag_ids)
        else:
            counts = self.scheme.draw(self.units.strata, self.seed, bag_ids)
            if self.units.stratum_of_unit is not None:
                counts = counts.take(self.units.place, axis=1)
        if self.stored is not None:
            counts[known] = self.stored[bag_ids[known]]
        return counts

    def batch(self, bag_ids: Array) -> Batch:
        """These bags, as a fitter takes them."""
        probability = None if self.exact_probability is None else self.exact_probability[bag_ids]
        return Batch(self.units.to_rows(self.counts(bag_ids)), bag_ids, self.seed, probability)

    def all_counts(self) -> Array:
        """Every bag's counts, in the smallest signed integer type that holds them."""
        if self.size * len(self.units) > MOST_COUNTS:
            raise ValueError(
                f"{self.size:,} bags x {len(self.units):,} units would pass the limit of "
                f"{MOST_COUNTS:,} counts. A run of fewer bags, with the same seed, has the first."
            )
        counts = np.empty((self.size, len(self.units)), np.int8)
        for part in chunks(self.size, 2**20 // len(self.units)):
            block = self.counts(np.arange(part.start, part.stop))
            needed = np.promote_types(counts.dtype, np.min_scalar_type(-int(block.max()) - 1))
            counts = counts.astype(needed, copy=False)
            counts[part] = block
        return counts

    def inclusion(self) -> Array:
        """Each unit's chance of being in a bag, in the sense of ``holds``."""
        if self.units.trials is not None:
            return np.ones(len(self.units))
        if self.scheme is None:
            assert self.stored is not None
            return (self.stored > 0).mean(0)
        strata = self.units.strata
        return np.repeat(self.scheme.inclusion(strata), strata)[self.units.place]

    def holds(self, counts: Array) -> Array:
        """Which units may be in a bag. Its counts do not tell one trial from another."""
        return (counts > 0) | (self.units.trials is not None)

    def omits(self, counts: Array) -> Array:
        """Whether each bag lacks each unit; for trials, the chance that it lacks a given one."""
        if (each := self.units.trials) is None:
            return counts == 0
        return (1 - 1 / each) ** counts if self.repeats else 1 - counts / each

    def without(self, bag: int, counts: Array, dropped: Array) -> sparse.csr_array:
        """Changes to a bag's counts (dropped x units) that take each unit out of the data."""
        if self.units.trials is not None:
            rng = np.random.default_rng([self.seed, bag])
            return trials.without_one(self.units, self.scheme, counts, dropped, rng)
        pair, unit, change = np.arange(len(dropped)), dropped, -counts[dropped]
        if self.scheme is not None:
            order, rng = self.units.by_stratum, np.random.default_rng([self.seed, bag])
            refilled, gaining = self.scheme.replacements(
                counts[order], self.units.place[dropped], self.units.strata, rng
            )
            pair, unit = np.append(pair, refilled), np.append(unit, order[gaining])
            change = np.append(change, np.ones(len(gaining)))
        return sparse.csr_array((change, (pair, unit)), shape=(len(dropped), len(counts)))

    def extended(self, more: int) -> "Bags":
        if self.scheme is None or self.enumerated:
            raise ValueError(
                "Only drawn bags can be extended; these were "
                f"{'enumerated, so there are no more' if self.enumerated else 'given as counts'}."
            )
        return replace(self, size=self.size + validate.whole_number("more_bags", more))

    def fingerprint(self) -> str:
        units = self.units
        return digest(
            self.scheme, self.seed, self.size, self.stored, units.unit_of_row, units.stratum_of_unit
        )

    def __str__(self) -> str:
        kind = "given" if self.scheme is None else self.scheme.name
        bags = f"{kind}s" if kind.endswith("subbag") else f"{kind} bags"
        total = self.units.total
        size = total if self.scheme is None else self.scheme.mean_size(self.units.strata)
        of = "of" if size == total else f"of {size:,.0f} from"
        return f"{'all ' if self.enumerated else ''}{self.size:,} {bags} {of} {self.units}"


def bags_of(bags: BagsOption, units: Units, scheme: Scheme, seed: int) -> Bags:
    """Apply the ``bags`` option: a number, ``"all"``, or the counts themselves."""
    if np.ndim(bags) > 0:
        counts = _given_counts(bags, units)
        return Bags(units, None, seed, len(counts), counts)
    scheme.inclusion(units.strata)  # Refuses a size that these units cannot give.
    if units.trials is not None:
        trials.refuse_undrawable(units, scheme)
    if not isinstance(bags, str):
        return Bags(units, scheme, seed, checked_size(bags))
    if bags != "all":
        raise ValueError(f"bags must be a number, 'all' or an array of counts; got {bags!r}.")
    if units.trials is not None:
        raise ValueError("Bags of trials cannot be enumerated. Give a number, such as bags=10_000.")
    possible = scheme.possible_bags(units.strata)
    width = max(len(units), int(scheme.mean_size(units.strata)))
    most = min(MOST_BAGS, MOST_ENUMERATED_COUNTS // width)
    if possible > most:
        raise ValueError(
            f"bags='all' would need {possible:.3g} {scheme.name} bags of {units}, and at most "
            f"{most:,} can be enumerated. Give a number of bags, such as bags=10_000."
        )
    counts, probability = scheme.every_bag(units.strata)
    return Bags(units, scheme, seed, len(counts), counts[:, units.place], probability)


def _given_counts(bags: ArrayLike, units: Units) -> Array:
    counts, column = np.asarray(bags), units.noun if units.trials is None else "kind of trial"
    if counts.ndim != 2 or counts.shape[1] != len(units) or not len(counts):
        raise ValueError(
            f"Counts need one row per bag and one column per {column}, so shape "
            f"(bags, {len(units)}); got {counts.shape}."
        )
    if counts.dtype.kind not in "biuf":
        raise ValueError(f"Counts must be whole numbers; got the type {counts.dtype}.")
    wrong = ~np.isfinite(counts) | (counts < 0) | (counts != np.floor(counts))
    if wrong.any():
        bag, unit = np.argwhere(wrong)[0]
        raise ValueError(
            f"Counts must be whole numbers of 0 or more; bag {bag} has {counts[bag, unit]}."
        )
    return counts.astype(np.min_scalar_type(int(counts.max())))


def seed_of(random_seed: Seed) -> int:
    """One integer that fixes a run. A Generator moves on, so a second use gives another."""
    if random_seed is not None and not isinstance(random_seed, np.random.Generator):
        random_seed = validate.whole_number("random_seed", random_seed, least=0)
        if random_seed < 2**63:
            return random_seed
    return int(np.random.default_rng(random_seed).integers(2**63))
