"""The stable set of models: which to report, so that dropping a unit does not overturn it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.influence.reruns import PointsOf, Reruns, reruns
from bayesbag.results.measuring import guarantee_for
from bayesbag.results.model_weights import as_text
from bayesbag.results.printing import MOST_ROWS, Printable, Printout, with_error
from bayesbag.running.run import Run
from bayesbag.spaces import Simplex
from bayesbag.theory.inflated_argmax import threshold

_FOLLOWED = 1024
"""Leading models whose weights are followed as units are dropped. The rest add only noise."""
_NAMED = 3
"""A sentence names the models of a set of up to so many."""


class Weights(NamedTuple):
    """Bagged weights on models."""

    weight: Array
    mcse: Array
    names: Callable[[Array], Sequence[str]]
    """Takes the models' places in ``weight``."""
    by_bag: Callable[[Array], PointsOf]
    """Takes the same."""
    models: int
    """How many there are, with any that a search never drew, and so are not in ``weight``."""
    conditions: Sequence[str] = ()
    """What a guarantee assumes besides the scheme."""

    @classmethod
    def of(cls, each: Array, weight: Array, mcse: Array, names: Array) -> "Weights":
        """Where ``each`` has every bag's weights."""
        return cls(weight, mcse, partial(_at, names), partial(_stored, each), len(weight))


def _at(names: Array, models: Array) -> list[str]:
    return list(names[models])


def _stored(each: Array, models: Array) -> PointsOf:
    return lambda ids, _: each[np.ix_(ids, models)]


@dataclass(frozen=True, repr=False, eq=False)
class StableSet(Printable):
    """The models that are too close to the top to be ruled out, as ``.stable_set()`` returns them.

    It always holds the top model. If two runs' weights are nearer than ``eps`` in L2, their sets
    have a model in common, so the choice is not overturned.

    Attributes:
        eps: That distance. A larger one gives a larger set, which more deletions agree with.
        threshold: The bagged weight above which a model is in the set. Below 0, all are.
        size: How many models it has.
        measured: The share of units without which the set has no model in common with this one.
        measured_mcse: The Monte Carlo error of ``measured``.
        guarantee: The most that this share can be at this ``eps``, whatever the data. 1 says
            nothing. None if the counts were given.

    References:
        Soloff, Barber and Willett, "Building a stable classifier with the inflated argmax".
        Adrian, Soloff and Willett, "Stabilizing black-box model selection with the inflated
        argmax".

    Examples:
        >>> import bayesbag as bb
        >>> y = [0.3, -0.2, 0.8, 0.1, -0.4, 1.0, -0.7, 6.0]
        >>> sds = (0.3, 1.5, 2)
        >>> models = {f"sd {s}": bb.conjugate.NormalMean(y, sigma=s, prior_sd=3) for s in sds}
        >>> bb.compare(models, random_seed=1).stable_set(0.5).models
        ['sd 2', 'sd 1.5']
    """

    eps: float
    threshold: float
    size: int
    measured: float
    measured_mcse: float
    guarantee: float | None
    _weights: Weights = field(repr=False)
    _order: Array = field(repr=False)
    _noun: str = field(repr=False)

    @cached_property
    def models(self) -> list[str]:
        """Their names, by weight. Of a search, only the models that its chains drew are named."""
        return list(self._weights.names(self._order[: min(self.size, len(self._order))]))

    def leading(self, top: int = MOST_ROWS) -> pd.DataFrame:
        """The ``top`` models, in the set or not: ``weight``, its ``mcse`` and ``in_set``."""
        models = self._order[: validate.whole_number("top", top)]
        weight, names = self._weights.weight[models], self._weights.names(models)
        columns = {"weight": weight, "mcse": self._weights.mcse[models]}
        inside = np.arange(len(models)) < min(self.size, len(models))
        return pd.DataFrame(columns | {"in_set": inside}, pd.Index(names, name="model"))

    def statement(self) -> str:
        """Which models to report, in a sentence or two."""
        if self.size == self._weights.models:
            every = "both" if self.size == 2 else f"all {validate.large(self.size)}"
            return (
                f"The stable set is {every} models: no lead is more than dropping one "
                f"{self._noun} can change."
            )
        names = validate.listed(self._weights.names(self._order[: min(self.size, _NAMED)]))
        weight = self._weights.weight[self._order[: self.size]].sum()
        if self.size == 1:
            which = f"is {names} alone"
        else:
            which = f"has {self.size:,} models, {'led by ' * (self.size > _NAMED)}{names}"
        return f"The stable set {which}, with {weight:.2g} of the bagged weight."

    def findings(self) -> list[str]:
        """What was measured and what is guaranteed, in words."""
        lines = [
            f"Measured: the share of {self._noun}s without which the set has no model in common "
            f"with this one is {with_error(self.measured, self.measured_mcse)}."
        ]
        if self.guarantee is None:
            return [*lines, "No guarantee: that holds only for bags drawn by a scheme."]
        conditions = self._weights.conditions
        opening = f"Guarantee{'' if conditions else ' on any data'}, at this eps"
        if self.guarantee < 1:
            return [*lines, f"{opening}: that share is at most {self.guarantee:.2g}.", *conditions]
        return [*lines, f"{opening}: vacuous. A larger eps gives a larger set and a lower bound."]

    def _printout(self) -> Printout:
        table = self.leading(min(self.size + 1, MOST_ROWS))
        shown = as_text(table[["weight", "mcse"]])
        shown["in_set"] = np.where(table["in_set"], "yes", "no")
        heading = f"Stable set of {validate.large(self.size)} model{'s' * (self.size > 1)}"
        return Printout(f"{heading}, at eps = {self.eps:.3g}", shown, self.findings())


def _share_apart(inside: Array, others: Array, eps: float, sizes: Array) -> float:
    """Of the units, with ``others`` for weights, whose sets have none of the models ``inside``."""
    shared = (inside & (others > threshold(others, eps)[:, None])).any(1)
    return float(np.average(~shared, weights=sizes))


class WeighsModels(ABC):
    """A result whose value is weights on models."""

    run: Run

    @abstractmethod
    def _model_weights(self) -> Weights: ...

    @cached_property
    def _followed(self) -> tuple[Weights, Array, Reruns]:
        """The weights, the models from the top down, and the leading ones without each unit."""
        weights = self._model_weights()
        order = np.argsort(-weights.weight, kind="stable")
        leading = order[:_FOLLOWED]
        points, mean = weights.by_bag(leading), weights.weight[leading]
        return weights, order, reruns(points, mean, self.run.bags, self.run.workers)

    def stable_set(self, eps: float | None = None) -> StableSet:
        """The models to report: those that dropping a unit could as well have put first.

        It needs no new bags, and a loaded result needs no model for it.

        Args:
            eps: A distance in L2 between weights. By default, the least that covers how far 95% of
                the units move them when each is dropped and the run repeated.

        Returns:
            The set, with the share of units that overturn it: measured, and guaranteed.

        Raises:
            ValueError: If ``eps`` is not above 0, the bags are fewer than 16, none omits a unit,
                or a function's ``space`` is not a simplex.
        """
        if eps is not None:
            eps = validate.number("eps", eps, above=0)
        (weights, order, without), bags = self._followed, self.run.bags
        if eps is None:
            rest = 2 * np.sum(weights.mcse[order[_FOLLOWED:]] ** 2)
            eps = float(without.covering(np.sqrt((without.shifts**2).sum(1) + rest)))
        least = float(threshold(weights.weight, eps))
        size = max(int((weights.weight > least).sum()), 1) if least >= 0 else weights.models
        leading = weights.weight[order[:_FOLLOWED]]
        share = _share_apart(leading > least, leading + without.shifts, eps, without.sizes)
        units, error = len(without.sizes), 0.0
        if not bags.enumerated:
            # Where noise chose the top models, reruns about these weights agree too often. Runs
            # that share no bag, and so are noisier, agree too seldom.
            half = leading + without.odd
            most = _share_apart(
                half > threshold(half, eps), leading + without.even, eps, without.sizes
            )
            error = max(most - share, 0) / 2
        if not bags.enumerated or units < len(bags.units):
            error = math.hypot(error, math.sqrt(max(share * (1 - share), 1 / units) / units))
        bound = guarantee_for(Simplex(weights.models, "l2"), bags, weights.conditions)
        limit = None if bound is None else float(bound.delta(eps))
        return StableSet(eps, least, size, share, error, limit, weights, order, bags.units.noun)

    def _choice(self) -> str:
        """The sentence that leads a printout."""
        try:
            return self.stable_set().statement()
        except ValueError as error:
            return f"There is no stable set of models. {error}"
