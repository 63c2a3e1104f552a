"""The base class of conjugate models."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bayesbag.common import validate
from bayesbag.common.arrays import Array, digest
from bayesbag.density.families import Marginal
from bayesbag.fitters.conjugate.priors import GPrior
from bayesbag.fitters.predictive import Responses, ResponseType
from bayesbag.fitters.protocol import NoTrialsError
from bayesbag.resampling.bags import Seed, seed_of
from bayesbag.resampling.streams import substream, uniforms
from bayesbag.resampling.units import Rows

Uniforms = Callable[..., Array]
"""``uniforms(*shape)`` gives fresh numbers in (0, 1), of shape (bags, draws, *shape)."""

_NUDGE = 1e-2
"""Of how much a sum varies between bags: far above rounding, and too little to bend a mean."""


class ConjugateModel(ABC):
    """A model whose posterior depends on the data only through sums over rows.

    To add a family, call ``__init__`` with each row's sufficient statistics, and write
    ``posterior`` and ``evidence`` in terms of their sums (bags x statistics).

    Args:
        observed: The observed values, one per row.
        statistics: Rows x statistics.
        rows: The rows' labels, if they are not just positions.

    Examples:
        Failures before the first success, with a uniform prior on its chance:

        >>> import bayesbag as bb, numpy as np
        >>> from scipy.special import betaln
        >>> class BetaGeometric(bb.conjugate.ConjugateModel):
        ...     def __init__(self, failures):
        ...         super().__init__(failures, np.column_stack([np.ones(len(failures)), failures]))
        ...     def posterior(self, sums):
        ...         return {"p": bb.conjugate.families.Beta(1 + sums[:, 0], 1 + sums[:, 1])}
        ...     def evidence(self, sums):
        ...         return betaln(1 + sums[:, 0], 1 + sums[:, 1])
        >>> mean, variance = BetaGeometric([0, 3, 2]).moments()["p"]
        >>> mean
        array([0.4])
    """

    coords: Mapping[str, dict[str, pd.Index]] = {}
    """For each vector parameter, its dim and labels."""
    continuous: bool | None = None
    """Whether the likelihood is a density, not a probability. If it is set, ``compare`` checks."""
    improper: GPrior | None = None
    """The prior, if it is improper. The evidence then compares only with others under it."""

    def __init__(self, observed: ArrayLike, statistics: Any, rows: Rows | None = None) -> None:
        self.observed, self.statistics = np.array(observed), copy.copy(statistics)
        self.rows = rows or Rows(pd.RangeIndex(len(self.observed)), {})

    @abstractmethod
    def posterior(self, sums: Array) -> dict[str, Marginal]:
        """Each parameter's marginal, from ``bb.conjugate.families``. Bags are the first axis.

        Args:
            sums: Bags x statistics: each bag's sum of the rows' statistics.
        """

    @abstractmethod
    def evidence(self, sums: Array) -> Array:
        """Each bag's log marginal likelihood, with all its constants.

        Args:
            sums: As for ``posterior``.
        """

    def simulate(self, sums: Array, uniforms: Uniforms) -> dict[str, Array]:
        """Joint draws. This default is right where the parameters are independent.

        Args:
            sums: As for ``posterior``.
            uniforms: ``uniforms(*shape)`` gives fresh numbers in (0, 1), of shape
                (bags, draws, *shape). Take all randomness from it.

        Returns:
            Each parameter's draws, of shape (bags, draws, ...).
        """
        return {
            name: marginal[:, None].ppf(uniforms(*marginal.parameters[0].shape[1:]))
            for name, marginal in self.posterior(sums).items()
        }

    def sums(self, counts: Array | sparse.csr_array) -> Array:
        """Add up the statistics for counts (bags x rows), which may be sparse."""
        return counts @ self.statistics

    def row_influence(self, sums: Array, scalars: Array) -> Array:
        """How fast posterior means move with each row's count. This default takes differences.

        Args:
            sums: One bag's, of shape (1, statistics).
            scalars: Which means, by their places among all the values of all the parameters.

        Returns:
            Rows x scalars.
        """
        rows = len(self.observed)
        statistics = self.sums(sparse.eye_array(rows, format="csr"))
        steps = _NUDGE * np.linalg.norm(statistics, axis=0).clip(1e-300)
        means = self._means(sums + np.vstack([0 * steps, np.diag(steps)]))[:, scalars]
        return statistics @ np.nan_to_num((means[1:] - means[0]) / steps[:, None])

    @np.errstate(all="ignore")
    def _get_predictors(self) -> Array:
        return np.empty((len(self.observed), 0))

    def _means(self, sums: Array) -> Array:
        """Bags x all the values of all the parameters: the posterior means for these ``sums``."""
        means = [marginal.moments()[0] for marginal in self.posterior(sums).values()]
        return np.hstack([each.reshape(len(sums), -1) for each in means])

    def of_trials(self) -> Self:
        """The same model, with a row for the trials of each outcome in each of these rows.

        Raises:
            ValueError: If its rows do not count trials.
        """
        raise NoTrialsError(f"those of a {type(self).__name__} model do not")

    def on_new_rows(self, new: object) -> Self:
        """The same model and prior, with the rows that are to be scored in place of its own.

        Args:
            new: By default, another model of this class. Its prior is ignored.

        Raises:
            TypeError: If it is anything else.
        """
        if not isinstance(new, type(self)):
            name = type(self).__name__
            raise TypeError(f"Give the new rows as another {name} model; got {type(new).__name__}.")
        return self._with_rows(new.observed, new.statistics, new.rows)

    def _with_rows(self, observed: ArrayLike, statistics: Any, rows: Rows) -> Self:
        model = copy.copy(self)
        ConjugateModel.__init__(model, observed, statistics, rows)
        return model

    def predictive(self, sums: Array, added: sparse.csr_array) -> Array:
        """The log predictive density of some rows, in each bag. By default, a ratio of evidences.

        Args:
            sums: As for ``posterior``.
            added: Bags x rows: the counts of the rows that each bag predicts together.
        """
        return self.evidence(sums + self.sums(added)) - self.evidence(sums)

    def row_predictive(self, sums: Array) -> Array | None:
        """The same for every bag and every single row, if there is a quicker way; or None."""
        return None

    def replicated(self, draws: Mapping[str, Array], rng: np.random.Generator) -> Responses | None:
        """The rows' means, and new responses for them; or None if the model cannot draw those.

        Args:
            draws: By parameter, with the draws as the first axis.
            rng: Take all randomness from it.
        """
        return None

    def _get_response_type(self) -> ResponseType:
        return ResponseType()

    def described(self) -> dict[str, str]:
        """The likelihood and the priors in words, for a report."""
        return {"model": type(self).__name__}

    def _sums(self, counts: ArrayLike | None) -> Array:
        rows = len(self.observed)
        counts = np.ones((1, rows)) if counts is None else np.atleast_2d(np.asarray(counts, float))
        if counts.shape[1:] != (rows,):
            raise ValueError(f"counts must have shape (bags, {rows}); got {counts.shape}.")
        return self.sums(counts)

    def marginals(self, counts: ArrayLike | None = None) -> dict[str, Marginal]:
        """Each bag's exact marginal posteriors.

        Args:
            counts: Bags x rows: how often each bag holds each row. By default one bag, of all
                the data.

        Returns:
            For each parameter, a distribution with ``.pdf``, ``.cdf`` and ``.ppf``, whose first
            axis runs over the bags.

        Raises:
            ValueError: If ``counts`` does not have a column for each row.
        """
        return self.posterior(self._sums(counts))

    def moments(self, counts: ArrayLike | None = None) -> dict[str, tuple[Array, Array]]:
        """Each bag's posterior means and variances, by parameter. See ``marginals``."""
        return {name: marginal.moments() for name, marginal in self.marginals(counts).items()}

    def log_evidence(self, counts: ArrayLike | None = None) -> Array:
        """Each bag's log marginal likelihood. ``counts`` is as for ``marginals``."""
        return self.evidence(self._sums(counts))

    def draws(
        self, counts: ArrayLike | None = None, draws: int = 1000, random_seed: Seed = None
    ) -> dict[str, Array]:
        """Draw from each bag's joint posterior.

        Args:
            counts: As for ``marginals``.
            draws: How many for each bag.
            random_seed: An int or a Generator.

        Returns:
            Each parameter's draws, of shape (bags, draws, ...).
        """
        sums = self._sums(counts)
        uniforms = bag_uniforms(
            seed_of(random_seed),
            compute_first_stream(self) + np.arange(len(sums)),
            validate.whole_number("draws", draws),
        )
        return self.simulate(sums, uniforms)

    def __repr__(self) -> str:
        return f"{type(self).__name__} model of {len(self.observed):,} rows"


def probe_posterior(model: ConjugateModel) -> list[str]:
    """Return rounded posterior parameters that identify the model's data and prior."""
    # Uneven weights tell the same rows in another order apart. The posterior shows the prior.
    sums = model.sums(1 + np.random.default_rng(0).random((1, len(model.observed))))
    parameters = [p for marginal in model.posterior(sums).values() for p in marginal.parameters]
    return [f"{value:.9g}" for values in parameters for value in values.ravel()]


def compute_first_stream(model: ConjugateModel) -> int:
    """Return the number of bag 0's random stream.

    It is a hash of the data and the prior, so two fits with one seed have independent draws.
    """
    return int(digest(probe_posterior(model))[:15], 16)


def bag_uniforms(seed: int, stream_ids: Array, draws: int) -> Uniforms:
    """The source of the draws of bags with these random streams."""
    seeds = (substream(seed, f"draws {call}") for call in range(2**31))

    def fresh(*shape: int) -> Array:
        flat = uniforms(next(seeds), stream_ids, draws * int(np.prod(shape)))
        return flat.reshape(len(stream_ids), draws, *shape)

    return fresh
