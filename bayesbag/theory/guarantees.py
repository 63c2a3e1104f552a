"""The most that dropping one unit can move a bagged output, on any data."""

import math
import textwrap
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.resampling.schemes import Bootstrap, Scheme, Subbag, as_scheme
from bayesbag.theory import bounds
from bayesbag.theory.distributions import LipschitzDensities
from bayesbag.theory.space import Basis, Space

_MOST_BAGS = 10**15
"""Where the search for enough bags gives up: nobody could fit more."""
_MOST_DRAWS_PER_UNIT = 20
"""Where the search for a bag's size stops: such a bootstrap omits a unit once in 5e8 bags."""
_JUST_BELOW = 1 - 1e-9
"""A bound that equals the diameter is still vacuous, so a cure must get strictly under it."""


@dataclass(frozen=True, repr=False)
class Guarantee:
    """Bounds on the mean square distance that dropping one unit moves a bagged output.

    They hold for any algorithm, and on any data, whose outputs lie in the space. Get one from
    ``bb.guarantee`` or ``Stability.guarantee``. The properties are mean squares; the printout
    gives their roots.

    Attributes:
        space: Where every bag's output lies.
        scheme: How the bags are drawn.
        strata: The number of units in each stratum; without strata, just their total.
        bags: The number of bags; None means infinitely many.
        conditions: What the bound assumes besides the space and the scheme.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line", Proposition 3, Theorems 6 and 10, and Corollary 15.

    Examples:
        >>> import bayesbag as bb
        >>> bound = bb.guarantee(bb.spaces.Interval(0, 1), n=1000, scheme="subbag", bags=2000)
        >>> round(bound.mean_square, 5), bound.theorem
        (0.00075, 'Theorem 6 (Hilbert)')
        >>> round(float(bound.delta(0.1)), 3)
        0.075
        >>> bound.bags_needed(eps=0.1, delta=0.05)
        4005
    """

    space: Space
    scheme: Scheme
    strata: tuple[int, ...]
    bags: int | None = None
    conditions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.scheme.refuse_unomittable(np.array(self.strata))

    @property
    def n(self) -> int:
        """The number of units."""
        return sum(self.strata)

    @cached_property
    def _inclusion(self) -> Array:
        return self.scheme.inclusion(np.array(self.strata))

    @cached_property
    def _multiplier(self) -> float:
        return bounds.variance_multiplier(self._inclusion, np.array(self.strata))

    @cached_property
    def _banach_limits(self) -> list[tuple[float, Basis]]:
        p = float(self._inclusion[0])
        return [
            (bounds.banach_mean_square(self.n, p, basis.size, basis.R, basis.rho), basis)
            for basis in (self.space.bases() if len(self.strata) == 1 else [])
        ]

    @property
    def hilbert(self) -> float:
        """Theorem 6's bound with infinitely many bags; in total variation, by way of L2."""
        return bounds.hilbert_mean_square(self.space.hilbert_radius, self._multiplier)

    @property
    def banach(self) -> float | None:
        """Theorem 10's bound with infinitely many bags, or None where it does not apply."""
        return min((limit for limit, _ in self._banach_limits), default=None)

    @property
    def basis(self) -> Basis | None:
        """The basis that gives ``banach``: its size is the best K."""
        return min(self._banach_limits, key=lambda pair: pair[0], default=(0, None))[1]

    def _best(self, bags: float) -> tuple[float, str]:
        radius = self.space.hilbert_radius
        routes = [
            (bounds.hilbert_mean_square(radius, self._multiplier, bags), "Theorem 6 (Hilbert)")
        ]
        if self.banach is not None:
            routes.append(
                (bounds.with_hilbert_noise(self.banach, radius, bags), "Theorem 10 (Banach)")
            )
        routes += [
            (
                bounds.banach_with_bags(limit, basis.size, basis.R, basis.rho, bags),
                "Corollary 15 (Banach)",
            )
            for limit, basis in self._banach_limits
        ]
        return min(routes, key=lambda route: route[0])

    @cached_property
    def mean_square(self) -> float:
        """The smallest valid bound at ``bags``."""
        return self._best(self.bags or math.inf)[0]

    @property
    def theorem(self) -> str:
        """Which theorem gave ``mean_square``."""
        return self._best(self.bags or math.inf)[1]

    @property
    def vacuous(self) -> bool:
        """Whether the bound says no more than the size of the space does."""
        return bool(self.mean_square >= self.space.diameter**2)

    def delta(self, eps: ArrayLike) -> Array | float:
        """Bound the share of units whose removal moves the output by more than ``eps``.

        Args:
            eps: A distance, or an array of them.

        Returns:
            ``min(1, mean_square / eps**2)``, in the shape of ``eps``.

        Raises:
            ValueError: If a distance is negative or NaN.
        """
        if not np.all(np.asarray(eps) >= 0):
            raise ValueError(f"eps must be a distance of 0 or more; got {eps!r}.")
        return bounds.tail_share(self.mean_square, eps)[()]

    def bags_needed(self, eps: float, delta: float) -> int:
        """The fewest bags with which at most a share ``delta`` of units move it by over ``eps``.

        Args:
            eps: A distance above 0.
            delta: A share strictly between 0 and 1.

        Returns:
            The number of bags, under this scheme.

        Raises:
            ValueError: If even infinitely many are too few, or an argument is out of range.
        """
        bags = self._bags_within(_wanted(eps, delta))
        if bags is None:
            raise ValueError(
                f"No number of bags gives eps={eps}, delta={delta}: even infinitely many give "
                f"delta={replace(self, bags=None).delta(eps):.3g}. Use smaller bags (size_needed)."
            )
        return bags

    def size_needed(self, eps: float, delta: float) -> int:
        """The largest bag with which at most a share ``delta`` of units move it by over ``eps``.

        Args:
            eps: A distance above 0.
            delta: A share strictly between 0 and 1.

        Returns:
            The size in units, with this many ``bags``. For the Poisson and Bernoulli schemes it is
            the mean size: divide it by ``n``.

        Raises:
            ValueError: If even the smallest bag is too large, or an argument is out of range.
        """
        wanted = _wanted(eps, delta)

        def too_large(size: int) -> bool:
            fixed = isinstance(self.scheme, Bootstrap | Subbag)
            scheme = type(self.scheme)(size if fixed else size / self.n)  # type: ignore[call-arg]
            if scheme.inclusion(np.array(self.strata)).max() >= 1:
                return True
            return replace(self, scheme=scheme).mean_square > wanted

        sizes = range(
            len(self.strata), _MOST_DRAWS_PER_UNIT * self.n if self.scheme.repeats else self.n
        )
        fitting = bisect_left(sizes, True, key=too_large)
        if not fitting:
            raise ValueError(
                f"No bag size gives eps={eps}, delta={delta} with {self.n:,} units and "
                f"{self._bags_in_words}. Ask for less, or use more bags or more data."
            )
        return sizes[fitting - 1]

    def _bags_within(self, mean_square: float) -> int | None:
        candidates = range(1, _MOST_BAGS)
        index = bisect_left(candidates, True, key=lambda bags: self._best(bags)[0] <= mean_square)
        return candidates[index] if index < len(candidates) else None

    @property
    def _bags_in_words(self) -> str:
        return "infinitely many bags" if self.bags is None else f"{self.bags:,} bags"

    @property
    def assumptions(self) -> list[str]:
        """What must hold for the bound to be true."""
        return [
            f"Every bag's output lies in {_described(self.space)}.",
            f"Bags are drawn by {self.scheme}, at the same size with and without the unit.",
            "Whatever was chosen from the whole data (a grid, a scaling, a prior) is held fixed.",
            *self.conditions,
        ]

    def lines(self, noun: str = "unit") -> list[str]:
        """Put the bound in words, as a root mean square.

        Args:
            noun: What a unit is called.

        Returns:
            The best bound, or that it is vacuous and what would cure that; what it is conditional
            on; and last the details, with the theorem and the bounds for infinitely many bags.
        """
        return [self.statement(noun), *self.conditions, self.details()]

    def statement(self, noun: str = "unit") -> str:
        """The best bound in a sentence, with ``noun`` for what a unit is called."""
        opening = (
            f"Guarantee{'' if self.conditions else ' on any data'}, with {self._bags_in_words}"
        )
        if not self.vacuous:
            return (
                f"{opening}: the root mean square over {noun}s is at most "
                f"{math.sqrt(self.mean_square):.3g}. A single {noun} can move it further."
            )
        cure = self._bags_within(self.space.diameter**2 * _JUST_BELOW)
        if cure is None:
            advice = "No number of bags cures it; smaller bags or more data would."
        else:
            advice = f"It would say something from {cure:,} bags on."
        return (
            f"{opening}: vacuous. Its bound on the root mean square is above "
            f"{self.space.diameter:.3g}, the largest distance that there is. {advice}"
        )

    def details(self) -> str:
        """The theorem, and each route's root mean square with infinitely many bags."""

        def root(mean_square: float) -> str:
            return "vacuous" if mean_square >= self.space.diameter**2 else f"{mean_square**0.5:.3g}"

        line = (
            f"Details: {self.theorem} gives the best bound. Root mean squares with infinitely many "
            f"bags: Hilbert bound {root(self.hilbert)}"
        )
        if (basis := self.basis) is not None and self.banach is not None:
            slope = ""
            if isinstance(self.space, LipschitzDensities):
                slope = f"L = {self.space.unit_lipschitz:.3g} on the unit interval, "
            line += (
                f"; Banach bound {root(self.banach)} "
                f"(K = {validate.large(basis.size)}, {slope}R = {basis.R:.3g}, "
                f"rho = {basis.rho:.2g})"
            )
        elif self.space.bases():
            line += "; the Banach bound does not apply with strata"
        return line + "."

    def __repr__(self) -> str:
        heading = f"How far dropping one of {self.n:,} units moves a bagged output"
        assumed = [f"- {assumption}" for assumption in self.assumptions]
        lines = [heading, "", self.statement(), "", "Assumes:", *assumed, "", self.details()]
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def _described(space: Space) -> str:
    if isinstance(space, LipschitzDensities):
        return (
            f"the densities on [{space.low:.4g}, {space.high:.4g}] with slope at most "
            f"{space.lipschitz:.3g}"
        )
    return repr(space)


def _wanted(eps: float, delta: float) -> float:
    return validate.number("eps", eps, above=0) ** 2 * validate.number("delta", delta, 0, 1)


def guarantee(
    space: Space,
    *,
    n: int | None = None,
    scheme: Scheme | str = "bootstrap",
    bags: int | None = None,
    strata: Sequence[int] | None = None,
) -> Guarantee:
    """Bound the stability of any bagged algorithm whose output lies in ``space``.

    The bound is on the mean, over units, of the squared distance that dropping the unit moves the
    bagged output. With p the chance that a unit is in a bag and r the space's ``hilbert_radius``,
    the Hilbert bound is ``r**2 * (p / (1 - p) / (n - 1) + 4 / bags)``. Where the space has a
    basis the Banach bounds are tried too, and the smallest leads. No data are needed.

    Args:
        space: A member of ``bb.spaces``.
        n: The number of units. It may be left out if ``strata`` is given.
        scheme: ``"bootstrap"`` (n of n), ``"subbag"`` (half), or a scheme.
        bags: The number of bags; None means infinitely many.
        strata: The number of units in each stratum.

    Returns:
        The bounds, which can also say how many bags, or how small, a wanted stability takes.

    Raises:
        TypeError: If ``space`` is not a space.
        ValueError: If a stratum has fewer than 2 units, ``strata`` does not sum to ``n``, or the
            scheme puts some unit in every bag.

    References:
        Soloff, Barber and Willett, "Stability via resampling: statistical problems beyond the
        real line", Theorems 6 and 10, and Corollary 15. The terms for finitely many bags and for
        strata are proved in docs/proofs.md.

    Examples:
        >>> import bayesbag as bb
        >>> bound = bb.guarantee(bb.spaces.Simplex(100), n=2000, scheme="subbag")
        >>> round(bound.hilbert, 6), round(bound.banach, 6)
        (0.012381, 0.015165)
    """
    if not isinstance(space, Space):
        raise TypeError(f"space must come from bb.spaces, such as Simplex(10); got {space!r}.")
    if strata is None:
        sizes: tuple[int, ...] = (validate.whole_number("n", n, least=2),)
    else:
        sizes = tuple(validate.whole_number("The size of a stratum", s, least=2) for s in strata)
    if n not in (None, sum(sizes)):
        raise ValueError(
            f"strata gives each stratum's size, so it must sum to n={n}; got {sum(sizes)}."
        )
    bags = None if bags is None else validate.whole_number("bags", bags)
    return Guarantee(space, as_scheme(scheme), sizes, bags)
