"""The four ways to draw a bag.

Methods take ``strata``: the number of units in each stratum, whose units are adjacent.
Data without strata are one stratum.
"""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.resampling.streams import (
    counts_with_replacement,
    counts_without_replacement,
    uniforms,
)

_ROUNDING = 1e-9
"""Added before rounding down, so that a stratum's whole share does not lose a unit to rounding."""
_LARGEST_LOG = 700
"""A count of bags with a larger log is called infinite: a float overflows just past exp(709)."""
_LARGEST_POWER_OF_TWO = 1000
"""The same limit in base 2, where a float overflows at 2**1024."""
_MOST_RATE = 1000
"""Keeps the table of Poisson probabilities short. No useful bag comes near it."""
_POISSON_SDS, _POISSON_MARGIN = 10, 20
"""The table ends this many sds and counts past the mean, where less than rounding is left."""


class Scheme(ABC):
    """A distribution over bags."""

    name: ClassVar[str]
    """What printouts call it."""
    repeats: ClassVar[bool]
    """Whether a bag can hold a unit more than once."""

    @abstractmethod
    def inclusion(self, strata: Array) -> Array:
        """The chance p that a given unit is in a bag, on which the guarantees depend.

        Args:
            strata: The number of units in each stratum.

        Returns:
            p for each stratum.
        """

    @abstractmethod
    def mean_size(self, strata: Array) -> float:
        """The size of a bag, on average.

        Args:
            strata: The number of units in each stratum.

        Returns:
            The expected total of a bag's counts.
        """

    @abstractmethod
    def draw(self, strata: Array, seed: int, bag_ids: Array) -> Array:
        """Draw bags. Each depends only on the seed and its own number.

        Args:
            strata: The number of units in each stratum.
            seed: A whole number of 0 or more.
            bag_ids: The numbers of the bags that are wanted.

        Returns:
            Counts (bags x units), as floats.
        """

    @abstractmethod
    def possible_bags(self, strata: Array) -> float:
        """Count the different bags.

        Args:
            strata: The number of units in each stratum.

        Returns:
            Their number, or infinity if a float cannot hold it.
        """

    def refuse_unomittable(self, strata: Array) -> None:
        """Check that every unit can be left out of a bag, as stability needs.

        Args:
            strata: The number of units in each stratum.

        Raises:
            ValueError: If a stratum has one unit, or some unit is in every bag.
        """
        if strata.min() < 2 or self.inclusion(strata).max() >= 1:
            raise ValueError(
                "Stability needs at least 2 units in each stratum, and bags that can leave out "
                f"any unit; got {self} with a smallest stratum of {strata.min()}."
            )

    def every_bag(self, strata: Array) -> tuple[Array, Array]:
        """List all the different bags. Ask ``possible_bags`` first whether they are few enough.

        Args:
            strata: The number of units in each stratum.

        Returns:
            Their counts (bags x units), and the probability of each.

        Raises:
            NotImplementedError: For the Poisson bootstrap, which has infinitely many.
        """
        raise NotImplementedError

    @abstractmethod
    def variance_factor(self, strata: Array) -> float:
        """What turns the variance between bags into the sampling variance of a fit to all units.

        Args:
            strata: The number of units in each stratum.

        Returns:
            For bags of m of n units: m / n for the bootstrap and m / (n - m) for a subbag. For the
            Poisson bootstrap it is the rate, and for the Bernoulli subbag p / (1 - p).
        """

    def replacements(
        self, counts: Array, dropped: Array, strata: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Refill a bag after each of ``dropped`` in turn has left the data.

        The refilled bag is a draw of this scheme from the other units. Schemes with independent
        counts need no refill.

        Args:
            counts: One bag's count of each unit.
            dropped: Units that the bag holds.
            strata: The number of units in each stratum.
            rng: Chooses the replacements.

        Returns:
            Positions in ``dropped``, and the unit that gains one count for each.
        """
        return np.empty(0, int), np.empty(0, int)


@dataclass(frozen=True)
class _FixedSize(Scheme):
    size: int | float
    largest_share: ClassVar[float]

    def __post_init__(self) -> None:
        validate.number(f"The size of a {self.name} bag", self.size, above=0)
        kind = int if isinstance(self.size, Integral) else float
        object.__setattr__(self, "size", kind(self.size))
        if kind is float and self.size > self.largest_share:
            name = type(self).__name__
            raise ValueError(
                f"A float size is a share of the data, so {name}({self.size:.4g}) would draw each "
                f"unit about {self.size:.3g} times. For a number of units give an int, as in "
                f"{name}({round(self.size)}) or {name}(round(n ** 0.75))."
            )

    def sizes(self, strata: Array) -> Array:
        """Share a bag's size among the strata in proportion, with at least one unit from each.

        Args:
            strata: The number of units in each stratum.

        Returns:
            The number of units to draw from each.

        Raises:
            ValueError: If a subbag would take all the units.
        """
        wanted = self.size if isinstance(self.size, int) else round(self.size * strata.sum())
        exact = strata * max(wanted, 1) / strata.sum()
        sizes = np.floor(exact + _ROUNDING).astype(int)
        sizes[np.argsort(sizes - exact, kind="stable")[: max(wanted, 1) - sizes.sum()]] += 1
        return np.maximum(sizes, 1)

    def mean_size(self, strata: Array) -> float:
        return float(self.sizes(strata).sum())

    def possible_bags(self, strata: Array) -> float:
        pools = strata + self.sizes(strata) - 1 if self.repeats else strata
        log_count = sum(
            math.lgamma(pool + 1) - math.lgamma(size + 1) - math.lgamma(pool - size + 1)
            for pool, size in zip(pools, self.sizes(strata), strict=True)
        )
        return round(math.exp(log_count), 0) if log_count < _LARGEST_LOG else math.inf

    def every_bag(self, strata: Array) -> tuple[Array, Array]:
        from scipy.special import gammaln

        choose = itertools.combinations_with_replacement if self.repeats else itertools.combinations
        counts = np.zeros((1, 0), np.int32)
        for units, size in zip(strata, self.sizes(strata), strict=True):
            members = np.fromiter(itertools.chain.from_iterable(choose(range(units), size)), int)
            cells = members + np.arange(len(members)) // size * units
            part = np.bincount(cells, minlength=len(members) // size * units).reshape(-1, units)
            counts = np.hstack([counts.repeat(len(part), 0), np.tile(part, (len(counts), 1))])
        log_orderings = -gammaln(counts + 1).sum(1)
        orderings = np.exp(log_orderings - log_orderings.max())
        return counts, orderings / orderings.sum()


@dataclass(frozen=True)
class Bootstrap(_FixedSize):
    """Draw m of the n units with replacement.

    A given unit is in a bag with chance ``p = 1 - (1 - 1 / n) ** m``, which is about 0.632 for
    m = n. Smaller bags are more stable, and give a wider posterior.

    Args:
        size: m. An int is a number of units, and a float a share of n: so ``1`` is one unit, and
            ``1.0`` is n. It may exceed n.

    Raises:
        ValueError: If ``size`` is not a finite number above 0, or is a float above 4, which was
            surely meant as a number of units.

    References:
        Huggins and Miller, "Reproducible parameter inference using bagged posteriors".

    Examples:
        >>> import bayesbag as bb
        >>> model = bb.conjugate.NormalMean([0.3, -1.2, 0.8, 2.1])
        >>> fit = bb.sample(model, scheme=bb.Bootstrap(6), bags=3, random_seed=1)
        >>> fit.counts.sum("unit").values.tolist()
        [6, 6, 6]
    """

    size: int | float = 1.0
    name = "bootstrap"
    largest_share = 4
    repeats = True

    def inclusion(self, strata: Array) -> Array:
        return 1 - (1 - 1 / strata) ** self.sizes(strata)

    def draw(self, strata: Array, seed: int, bag_ids: Array) -> Array:
        return counts_with_replacement(seed, bag_ids, strata, self.sizes(strata))

    def variance_factor(self, strata: Array) -> float:
        return self.mean_size(strata) / strata.sum()

    def replacements(
        self, counts: Array, dropped: Array, strata: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        copies = np.repeat(np.arange(len(dropped)), counts[dropped].astype(int))
        ends = np.cumsum(strata)
        stratum = np.searchsorted(ends, dropped[copies], side="right")
        other = (ends - strata)[stratum] + rng.integers(strata[stratum] - 1)
        return copies, other + (other >= dropped[copies])


@dataclass(frozen=True)
class Subbag(_FixedSize):
    """Draw m of the n units without replacement.

    A given unit is in a bag with chance ``p = m / n``. No unit comes twice, so it suits fits that
    would take a repeat for agreement, such as hierarchical models.

    Args:
        size: m. An int is a number of units, and a float a share of n. A size that takes all the
            units is refused when the bags are drawn.

    Raises:
        ValueError: If ``size`` is not a finite number above 0, or is a float above 1.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> result = bb.bag(np.max, [1, 2, 3, 4], scheme=bb.Subbag(3), bags="all", cores=1)
        >>> result.value
        3.75
    """

    size: int | float = 0.5
    name = "subbag"
    largest_share = 1
    repeats = False

    def sizes(self, strata: Array) -> Array:
        sizes = super().sizes(strata)
        if sizes.sum() >= strata.sum():
            raise ValueError(
                f"A subbag must be smaller than the data, but size={self.size!r} takes "
                f"{sizes.sum()} of {strata.sum()} units. Give a smaller size, or use a bootstrap."
            )
        return sizes

    def inclusion(self, strata: Array) -> Array:
        return self.sizes(strata) / strata

    def draw(self, strata: Array, seed: int, bag_ids: Array) -> Array:
        return counts_without_replacement(seed, bag_ids, strata, self.sizes(strata))

    def variance_factor(self, strata: Array) -> float:
        return self.mean_size(strata) / (strata.sum() - self.mean_size(strata))

    def replacements(
        self, counts: Array, dropped: Array, strata: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        absent, ends = np.flatnonzero(counts == 0), np.cumsum(strata)
        stratum = np.searchsorted(ends, dropped, side="right")
        first, last = np.searchsorted(absent, [ends - strata, ends])
        return np.arange(len(dropped)), absent[rng.integers(first[stratum], last[stratum])]


@dataclass(frozen=True)
class PoissonBootstrap(Scheme):
    """Give each unit an independent Poisson count.

    A given unit is in a bag with chance ``p = 1 - exp(-rate)``. A bag's size varies about
    ``rate * n``, and with few units a bag can be empty.

    Args:
        rate: The mean of each count.

    Raises:
        ValueError: Unless ``rate`` is strictly between 0 and 1000.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> bb.PoissonBootstrap().inclusion(np.array([50])).round(3).tolist()
        [0.632]
    """

    rate: float = 1.0
    name = "Poisson bootstrap"
    repeats = True

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "rate", validate.number("rate", self.rate, above=0, below=_MOST_RATE)
        )

    def inclusion(self, strata: Array) -> Array:
        return np.full(len(strata), -math.expm1(-self.rate))

    def mean_size(self, strata: Array) -> float:
        return self.rate * strata.sum()

    def draw(self, strata: Array, seed: int, bag_ids: Array) -> Array:
        from scipy.special import pdtr

        reach = int(self.rate + _POISSON_SDS * self.rate**0.5 + _POISSON_MARGIN)
        cumulative = pdtr(np.arange(reach), self.rate)
        return np.searchsorted(cumulative, uniforms(seed, bag_ids, strata.sum())).astype(float)

    def possible_bags(self, strata: Array) -> float:
        return math.inf

    def variance_factor(self, strata: Array) -> float:
        return self.rate


@dataclass(frozen=True)
class BernoulliSubbag(Scheme):
    """Keep each unit independently of the others.

    No unit comes twice. A bag's size varies about ``p * n``, and with few units a bag can be empty.

    Args:
        p: The chance that a given unit is in a bag.

    Raises:
        ValueError: Unless ``p`` is strictly between 0 and 1.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line".

    Examples:
        >>> import bayesbag as bb, numpy as np
        >>> counts, probability = bb.BernoulliSubbag(0.25).every_bag(np.array([2]))
        >>> counts.tolist(), probability.tolist()
        ([[0, 0], [1, 0], [0, 1], [1, 1]], [0.5625, 0.1875, 0.1875, 0.0625])
    """

    p: float = 0.5
    name = "Bernoulli subbag"
    repeats = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", validate.number("p", self.p, above=0, below=1))

    def inclusion(self, strata: Array) -> Array:
        return np.full(len(strata), self.p)

    def mean_size(self, strata: Array) -> float:
        return self.p * strata.sum()

    def draw(self, strata: Array, seed: int, bag_ids: Array) -> Array:
        return (uniforms(seed, bag_ids, strata.sum()) < self.p).astype(float)

    def possible_bags(self, strata: Array) -> float:
        return 2.0 ** strata.sum() if strata.sum() < _LARGEST_POWER_OF_TWO else math.inf

    def every_bag(self, strata: Array) -> tuple[Array, Array]:
        units = strata.sum()
        counts = np.arange(2**units)[:, None] >> np.arange(units) & 1
        kept = counts.sum(1)
        return counts, self.p**kept * (1 - self.p) ** (units - kept)

    def variance_factor(self, strata: Array) -> float:
        return self.p / (1 - self.p)


def as_scheme(scheme: Scheme | str, bootstrap_size: int | float = 1.0) -> Scheme:
    """Turn a scheme's name into the scheme, at the caller's default size."""
    if isinstance(scheme, Scheme):
        return scheme
    validate.one_of("scheme", scheme, ["bootstrap", "subbag"])
    return Bootstrap(bootstrap_size) if scheme == "bootstrap" else Subbag()
