"""Weigh every model of a Gaussian response, by the walk."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayesbag.common.arrays import Array, chunks, normalised
from bayesbag.fitters.conjugate.priors import Update, ZellnerSiow
from bayesbag.fitters.conjugate.products import CrossProducts
from bayesbag.fitters.protocol import Fitter, Move
from bayesbag.fitters.subsets.arithmetic import IMPOSSIBLE
from bayesbag.fitters.subsets.gaussian_candidates import GaussianCandidates, no_evidence
from bayesbag.fitters.subsets.mixture_of_g import empty_cells
from bayesbag.fitters.subsets.subsets_fits import (
    Averages,
    Coefficients,
    ModelWeights,
    SubsetsFits,
    SubsetsStandard,
)
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.fitters.subsets.walk import Mixing, Sinks, Walked, block_size_for, walk
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch

MOST_WORK = 10**11
"""Models x bags: about ten minutes on two cores."""
_BLOCK_WEIGHTS = 2**24
"""Bags x models in a block that keeps every weight: 64 MB."""
_BAG_OVERHEAD = 4096
"""What drawing from a bag costs besides its models, in models."""
_RUN = 64
"""Models whose weights are added up one by one only if a draw falls among them."""


class EnumerationFitter(SubsetsFitter[GaussianCandidates, SubsetsFits, SubsetsStandard]):
    method = "enumerate"

    def __init__(self, candidates: GaussianCandidates) -> None:
        super().__init__(candidates)
        self._products = CrossProducts(candidates.table)
        self.block_size = block_size_for(self.widest, self.parameters)
        self.redrawing_values = len(candidates.space.sizes) + _BAG_OVERHEAD

    def refuse_too_large(self, bags: int) -> None:
        super().refuse_too_large(bags)
        models = len(self.candidates.space.sizes)
        if models * bags > MOST_WORK:
            raise ValueError(
                f"With {bags:,} bags at most {MOST_WORK // bags:,} models are enumerated, and "
                f"these terms give {models:,}. Use method='search', or fewer bags."
            )

    def fit_standard(self, bags: Bags, cores: int) -> SubsetsStandard:
        sums, sizes = self.sums(np.ones((1, len(self.rows.labels)))), self.candidates.space.sizes
        log_weights = np.empty((1, len(sizes)))
        inclusion, update, coefficients = self._weigh(
            sums, np.array([STANDARD]), Sinks(log_weights=log_weights)
        )
        offset = update.constant - self.candidates.size_priors[sizes]
        return SubsetsStandard(
            inclusion=inclusion,
            coefficients=coefficients,
            weights=normalised(log_weights),
            log_evidence=np.where(log_weights > IMPOSSIBLE / 2, log_weights + offset, -np.inf),
        )

    def fit(self, batch: Batch) -> SubsetsFits:
        totals = np.zeros((2, len(self.candidates.space.sizes)))
        sinks = Sinks(totals=totals, shares=batch.probability)
        inclusion, _, coefficients = self._weigh(self.sums(batch.counts), batch.bag_ids, sinks)
        return SubsetsFits(inclusion=inclusion, coefficients=coefficients, weight_totals=totals)

    def for_influence(self) -> "WeightsFitter":
        return WeightsFitter(self)

    def sums(self, counts: Array | sparse.csr_array) -> Array:
        """Each bag's size and cross products."""
        return self._products.sums(counts)

    def fill_weights(self, sums: Array, bag_ids: Array, sinks: Sinks) -> Array:
        """Fill the sinks, and return each term's inclusion."""
        return self._inclusion(self._walks(sums, bag_ids, sinks, with_moments=False)[2][0])

    def weights_of(self, models: Array) -> Callable[[Array, Array], Array]:
        """A function from some bags' counts and numbers to these models' weights in them."""
        places = np.full(len(self.candidates.space.sizes), -1, np.int32)
        places[models] = np.arange(len(models))

        def weights(counts: Array, bag_ids: Array) -> Array:
            found = np.empty((len(counts), len(models)), np.float32)
            for part in chunks(len(counts), self.block_size):
                sinks = Sinks(weights=found[part], places=places)
                self.fill_weights(self.sums(counts[part]), bag_ids[part], sinks)
            return found

        return weights

    def drawn_models(self, fits: Averages | None, batch: Batch, models: int) -> Array:
        """No bag's models are kept, so they are weighed again."""
        space, found = self.candidates.space, np.empty((len(batch), models), int)
        sums, place = np.unique(self.sums(batch.counts), axis=0, return_inverse=True)
        place = place.ravel()  # NumPy 2.0.0 gives a column.
        uniforms = (np.arange(models) + batch.uniforms("models", models)) / models
        for part in chunks(len(sums), min(_BLOCK_WEIGHTS // len(space.sizes), self.block_size)):
            weights = np.zeros((part.stop - part.start, -(-len(space.sizes) // _RUN) * _RUN), "f")
            self.fill_weights(sums[part], batch.bag_ids[part], Sinks(weights=weights))
            own = (place >= part.start) & (place < part.stop)
            found[own] = _quantiles(weights, place[own] - part.start, uniforms[own])
        found = np.take_along_axis(found, batch.uniforms("order", models).argsort(1), 1)
        return space.members(found.ravel()).reshape(len(batch), models, -1)

    def _inclusion(self, walked: Walked) -> Array:
        return walked.inclusion[1 + self.candidates.space.starts[:-1]].T.clip(0, 1)

    @np.errstate(all="ignore")
    def _walks(
        self, sums: Array, bag_ids: Array, sinks: Sinks, with_moments: bool
    ) -> tuple[Update, Array, list[Walked]]:
        """The prior's update, the response's level, and the sums of a walk for each ``power``."""
        candidates, size = self.candidates, sums[:, 0]
        gram = self._products.gram(sums) + candidates.prior_gram
        update, level, failed = candidates.updated(gram, size)
        mixings = [Mixing()]
        if isinstance(candidates.prior, ZellnerSiow):
            sizes, table_of_bag = np.unique(size, return_inverse=True)
            cells = empty_cells(len(sizes), self.widest)
            mixings = [Mixing(cells, table_of_bag, power) for power in range(1 + 2 * with_moments)]
        walks = [
            walk(
                candidates.space.nodes,
                gram,
                np.array([update.shape, update.floor, update.shrinkage, update.column_cost, size]),
                candidates.precisions,
                candidates.size_priors,
                Sinks() if mixing.power else sinks,
                with_moments,
                mixing,
            )
            for mixing in mixings
        ]
        failed |= ~(walks[0].log_total > IMPOSSIBLE / 2)
        if failed.any():
            raise no_evidence(bag_ids[failed.argmax()], size[failed.argmax()])
        return update, level, walks

    @np.errstate(all="ignore")
    def _weigh(
        self, sums: Array, bag_ids: Array, sinks: Sinks
    ) -> tuple[Array, Update, Coefficients]:
        update, level, walks = self._walks(sums, bag_ids, sinks, with_moments=True)
        shrinkage, candidates = update.shrinkage, self.candidates
        # Under a mixture the walks have the shrinkage in them, and that of the update is 1.
        plain, once, twice = walks if len(walks) > 1 else walks * 3
        first = shrinkage[:, None] * once.first[1:].T
        second = shrinkage[:, None, None] ** 2 * twice.second[1:, 1:].T
        second += np.tril(second, -1).mT
        moments = np.stack([first, np.diagonal(second, 0, 1, 2)], 1)
        to_intercept = candidates.basis[0]
        # The intercept is not shrunk, and nor is its variance.
        lost = plain.noise * (1 if len(walks) > 1 else 1 - shrinkage)
        moments[:, 0, 0] = first @ to_intercept
        moments[:, 1, 0] = second @ to_intercept @ to_intercept
        moments[:, 1, 0] += np.where(lost > 0, lost / (update.shape - 1) / sums[:, 0], 0)
        moments[update.shape <= 1, 1] = np.inf
        return self._inclusion(plain), update, candidates.coefficients(moments, level)


def _quantiles(weights: Array, owners: Array, uniforms: Array) -> Array:
    """For each owner, the places at which its row of weights has reached these shares."""
    runs = weights.reshape(len(weights), -1, _RUN)
    totals = (runs @ np.ones(_RUN, "f")).astype(float)
    # Row after row, so that one search serves them all.
    ends, sums = totals.cumsum(), totals.sum(1)
    wanted = (sums.cumsum() - sums)[owners, None] + uniforms * sums[owners, None]
    run = np.searchsorted(ends, wanted).clip(max=len(ends) - 1)
    within = runs.reshape(-1, _RUN)[run].cumsum(-1)
    share = 1 - (ends[run] - wanted) / totals.ravel()[run]
    place = (within < share.clip(1e-6, 1)[..., None] * within[..., -1:]).sum(-1)
    return run % runs.shape[1] * _RUN + place


class WeightsFitter(Fitter[ModelWeights, ModelWeights]):
    """The same regression, with every model's weight kept for each bag, as stability needs."""

    reweights = 64

    def __init__(self, subsets: EnumerationFitter) -> None:
        self._subsets, self.rows = subsets, subsets.rows
        self._models = len(subsets.candidates.space.sizes)
        self.block_size = int(np.clip(_BLOCK_WEIGHTS // self._models, 1, subsets.block_size))

    def fingerprint(self) -> str:
        return self._subsets.fingerprint()

    def fit_standard(self, bags: Bags, cores: int) -> ModelWeights:
        return self.fit(Batch.whole(len(self.rows.labels), bags.seed))

    def fit(self, batch: Batch) -> ModelWeights:
        return self._from_sums(self._subsets.sums(batch.counts), batch.bag_ids)

    def reweight(self, fits: ModelWeights) -> Move:
        def move(owners: Array, changes: sparse.csr_array) -> tuple[ModelWeights, Array]:
            sums = fits.sums[owners] + self._subsets.sums(changes)
            return self._from_sums(sums, fits.bag_ids[owners]), np.ones(len(owners), bool)

        return move

    def _from_sums(self, sums: Array, bag_ids: Array) -> ModelWeights:
        terms = len(self._subsets.candidates.terms)
        point = np.empty((len(sums), self._models + terms), np.float32)
        for part in chunks(len(sums), self.block_size):
            sinks = Sinks(weights=point[part])
            point[part, self._models :] = self._subsets.fill_weights(
                sums[part], bag_ids[part], sinks
            )
        point[:, : self._models] /= 2
        return ModelWeights(point=point, sums=sums, bag_ids=bag_ids)
