"""What the fit of a regression's subsets holds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import SUMMED, Fits

DRAWS, STANDARD_MODELS = 128, 8192
"""Models kept from each bag and from all the data, unless they can all be weighed again at once."""
FOLDS = 8
"""The standard draws come in so many independent runs, end to end."""
LARGEST_GAP = 0.4
"""Two chains agree if no term's inclusion differs between them by more."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients(Fits):
    """Bags x the design's columns, averaged over models. An absent column counts as 0."""

    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Averages(Fits):
    inclusion: Array
    """Bags x terms: each term's posterior probability."""
    coefficients: Coefficients
    drawn: Array | None = None
    """Bags x draws x bytes: models from the posterior, with a bit for each term."""
    modes: Array | None = None
    """Bags x some draws x standardised columns, where the mean response is not linear in them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetsFits(Averages):
    weight_totals: Array = field(metadata=SUMMED)
    """2 x models: the weights and their squares, summed over bags, by probability if enumerated."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetsStandard(Averages):
    weights: Array
    """1 x models: posterior probabilities."""
    log_evidence: Array
    """1 x models."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchedFits(Averages):
    gap: Array
    """Bags x terms: inclusion in the chain that began at a standard draw, less in the other."""
    sweeps: Array
    """Of each of the bag's chains, in its last round."""

    @property
    def unsettled(self) -> Array:
        """The bags whose chains never agreed."""
        return abs(self.gap).max(1) > LARGEST_GAP

    @property
    def bias(self) -> Array:
        """How far the chains' starts may move each bagged inclusion. It does not average out."""
        gap, unsettled = self.gap / len(self.gap) / 2, self.unsettled
        return abs(gap[~unsettled].sum(0)) + abs(gap[unsettled]).sum(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchedStandard(Averages):
    inclusion_mcse: Array
    chain_means: Array
    """1 x chains x the design's columns: the mean coefficients in each."""
    log_listed: Array
    """The log of prior times evidence, summed over a list of leading models."""
    listed_share: Array
    """1 x chains: the share of later draws in that list, which so gives the total over all."""
    sweeps: Array
    """Of each chain."""
    thin: Array
    """The sweeps for each draw with which a bag's chains begin."""
    jumps: Array
    """1 x jumps x terms: the sets of terms that lead from one mode to another."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelWeights(Fits):
    """Every weight of a few bags, in the coordinates in which stability is measured."""

    point: Array
    """Half of each model's weight, whose l1 distance is total variation; then each inclusion."""
    sums: Array
    """Each bag's size and cross products."""
    bag_ids: Array


def packed(members: Array) -> Array:
    return np.packbits(members, -1)


def unpacked(drawn: Array, terms: int) -> Array:
    return np.unpackbits(drawn, -1, terms).view(bool)


def keys_of(drawn: Array) -> Array:
    """One value for each packed model, by which models can be sorted and found."""
    width = drawn.shape[-1]
    if width > 8:
        return np.ascontiguousarray(drawn).view(f"V{width}")[..., 0]
    padded = np.zeros((*drawn.shape[:-1], 8), np.uint8)
    padded[..., :width] = drawn
    return padded.view("<u8")[..., 0]


def finder(models: Array) -> Callable[[Array], Array]:
    """A function from packed models to their places among these, or -1."""
    order = np.argsort(keys := keys_of(models))
    keys = keys[order]

    def places(drawn: Array) -> Array:
        wanted = keys_of(drawn)
        place = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[place] == wanted, order[place], -1)

    return places


def distinct(drawn: Array) -> tuple[Array, Array]:
    """The different models among some packed ones, and each one's place among those."""
    _, first, place = np.unique(keys_of(drawn).ravel(), return_index=True, return_inverse=True)
    return drawn.reshape(-1, drawn.shape[-1])[first], place.reshape(drawn.shape[:-1])
