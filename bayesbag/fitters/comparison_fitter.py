"""The fitter of several models of the same observations, which it weighs by their evidence."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from bayesbag.common import validate
from bayesbag.common.arrays import Array, digest, normalised
from bayesbag.common.stages import listen, listener
from bayesbag.fitters.fits import Evidence, Fits, PosteriorFits
from bayesbag.fitters.protocol import (
    PORTABLE_PART,
    BagError,
    Fitter,
    Identity,
    Move,
    PosteriorFitter,
    Verifier,
)
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.units import Rows

_LARGEST_ERROR = 0.04
"""In a log evidence that can change a weight. It moves a weight by 0.01 at most."""
_LARGEST_WEIGHT_ERROR = 0.002
"""Less than this in one bag's weight is lost in the spread between bags."""
_MOST_EFFORT = 2
"""Each step costs four times the last, so a bag never costs more than 21 plain ones."""
_SAME_VALUE = 1e-6
"""In sds of the observations: what storing them in single precision may change."""

_Part = TypeVar("_Part")


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparisonFits(Fits):
    models: tuple[PosteriorFits, ...]
    """Each model's own fits, with their evidence, in the order in which they were given."""

    @property
    def evidence(self) -> Evidence:
        """With arrays of bags x models."""
        each = [model.evidence for model in self.models if model.evidence is not None]
        return Evidence(
            log=np.column_stack([evidence.log for evidence in each]),
            mcse=np.column_stack([evidence.mcse for evidence in each]),
        )

    def weights(self, log_prior: Array) -> Array:
        """Bags x models: posterior probabilities."""
        return normalised(self.evidence.log + log_prior)


def log_model_prior(names: Sequence[object], model_prior: Any) -> Array:
    """Prior probabilities by name or in order; None means equal ones."""
    if model_prior is None or (isinstance(model_prior, str) and model_prior == "uniform"):
        model_prior = np.ones(len(names))
    elif hasattr(model_prior, "keys"):
        if set(model_prior.keys()) != set(names):
            raise ValueError(
                f"model_prior must name {validate.listed(names)}; got "
                f"{validate.listed(model_prior.keys())}."
            )
        model_prior = [model_prior[name] for name in names]
    if np.shape(model_prior) != (len(names),):
        raise ValueError(
            f"model_prior needs one weight for each of {len(names)} models; got {model_prior!r}."
        )
    prior = np.array(
        [validate.number("A model's prior weight", weight, above=0) for weight in model_prior]
    )
    return np.log(prior / prior.sum())


def _qualify_parts(parts: Mapping[str, _Part], model_name: str) -> dict[str, _Part]:
    return {f"{name} of {model_name!r}": value for name, value in parts.items()}


def select_parts(parts: Mapping[str, _Part], model_name: str) -> dict[str, _Part]:
    """Return one model's digests or probes, from those of a comparison."""
    suffix = f" of {model_name!r}"
    return {name.removesuffix(suffix): parts[name] for name in parts if name.endswith(suffix)}


@dataclass(frozen=True)
class _ComparisonVerifier:
    verifiers: Mapping[str, Verifier | None]
    """By model name, in the order of the fits."""

    def compute_probes(self, standard: ComparisonFits) -> dict[str, Array]:
        probes: dict[str, Array] = {}
        for (name, verifier), fit in zip(self.verifiers.items(), standard.models, strict=True):
            if verifier:
                probes |= _qualify_parts(verifier.compute_probes(fit), name)
        return probes

    def find_mismatch(self, standard: ComparisonFits, probes: Mapping[str, Array]) -> str | None:
        for (name, verifier), fit in zip(self.verifiers.items(), standard.models, strict=True):
            if verifier and (cause := verifier.find_mismatch(fit, select_parts(probes, name))):
                return f"in model {name!r}, {cause}"
        return None


class ComparisonFitter(Fitter[ComparisonFits, ComparisonFits]):
    def __init__(self, fitters: Mapping[str, PosteriorFitter], log_prior: Array) -> None:
        _refuse_incomparable(fitters)
        self.names, self.fitters, self.log_prior = list(fitters), list(fitters.values()), log_prior
        all_rows = [fitter.rows for fitter in self.fitters]
        named = next(
            (rows for rows in all_rows if not isinstance(rows.labels, pd.RangeIndex)), all_rows[0]
        )
        columns = {name: values for rows in all_rows[::-1] for name, values in rows.columns.items()}
        lookups = {name: values for rows in all_rows for name, values in rows.lookups.items()}
        self.rows = replace(named, columns=columns, lookups=lookups)
        self.observations = self.fitters[0].observations
        self.parameters = max(fitter.parameters for fitter in self.fitters)
        self.widest = max(fitter.widest for fitter in self.fitters)
        self.survives_fork = all(fitter.survives_fork for fitter in self.fitters)

    def refuse_too_large(self, bags: int) -> None:
        for fitter in self.fitters:
            fitter.refuse_too_large(bags)

    def fingerprint(self) -> str:
        return digest(
            self.names, self.log_prior.round(12), [fitter.fingerprint() for fitter in self.fitters]
        )

    def identity(self, bags: Bags) -> Identity:
        sure = {PORTABLE_PART: digest(self.names)}
        verifiers = {}
        for name, fitter in zip(self.names, self.fitters, strict=True):
            identity = fitter.identity(bags)
            sure |= _qualify_parts(identity.sure, name)
            verifiers[name] = identity.verifier
        return Identity(sure, verifier=_ComparisonVerifier(verifiers))

    def _each(
        self,
        call: Callable[[PosteriorFitter], PosteriorFits],
        spread: Callable[..., Iterable[PosteriorFits]] = map,
    ) -> ComparisonFits:
        def named(name: str, fitter: PosteriorFitter) -> PosteriorFits:
            try:
                return call(fitter)
            except BagError as error:
                raise BagError(error.bag, f"in model {name!r}, {error.cause}") from error

        return ComparisonFits(models=tuple(spread(named, self.names, self.fitters)))

    def fit_standard(self, bags: Bags, cores: int) -> ComparisonFits:
        # Compiling is most of this, and leaves cores idle unless the models overlap.
        with ThreadPoolExecutor(cores, initializer=listen, initargs=(listener(),)) as pool:
            fits = self._each(lambda fitter: fitter.fit_standard(bags, cores), pool.map)
        self._refuse_mixed_kinds(fits)
        self._checked_weights(fits, np.array([STANDARD]))
        return fits

    def _refuse_mixed_kinds(self, standard: ComparisonFits) -> None:
        densities = {}
        for name, fitter, own in zip(self.names, self.fitters, standard.models, strict=True):
            try:
                densities[name] = fitter.density_values(own)
            except ValueError as error:
                raise ValueError(f"In model {name!r}: {error}") from error
        for (fewer, a), (more, b) in itertools.permutations(densities.items(), 2):
            if (a < b).any():
                raise ValueError(
                    f"{fewer!r} gives row {self.rows.labels[(a < b).argmax()]} a probability, and "
                    f"{more!r} gives it a density. Those cannot be compared: their ratio changes "
                    "with the units of the response. Use models that are discrete, or censored, "
                    "at the same values."
                )

    def _of(self, fitters: Iterable[Any]) -> Self:
        whole = copy.copy(self)
        whole.fitters = list(fitters)
        whole.block_size = min(fitter.block_size for fitter in whole.fitters)
        whole.fit_size = sum(fitter.fit_size for fitter in whole.fitters)
        whole.influence_bags = min(fitter.influence_bags for fitter in whole.fitters)
        whole.threaded = all(fitter.threaded for fitter in whole.fitters)
        whole.reweights = min(fitter.reweights for fitter in whole.fitters)
        return whole

    def started(self, standard: ComparisonFits) -> Self:
        pairs = zip(self.fitters, standard.models, strict=True)
        return self._of(fitter.started(own) for fitter, own in pairs)

    def has_effects(self) -> bool:
        return any(fitter.has_effects() for fitter in self.fitters)

    def get_predictors(self) -> Array:
        return np.hstack([fitter.get_predictors() for fitter in self.fitters])

    def row_influence(self, standard: ComparisonFits) -> Array:
        pairs = list(zip(self.fitters, standard.models, strict=True))
        if self.rows.kinds is not None:
            # Rows of trials disagree under a model that is too small, which is no overdispersion.
            pairs = [max(pairs, key=lambda pair: pair[0].parameters)]
        return np.hstack([fitter.row_influence(own) for fitter, own in pairs])

    def for_influence(self) -> Self:
        return self._of(fitter.for_influence().for_marginals() for fitter in self.fitters)

    def _checked_weights(self, fits: ComparisonFits, bag_ids: Array) -> Array:
        weights = fits.weights(self.log_prior)
        if np.isnan(weights).any():
            raise BagError(
                bag_ids[np.isnan(weights).any(1).argmax()], "every model has evidence 0 in it."
            )
        return weights

    def fit(self, batch: Batch) -> ComparisonFits:
        fits = self._each(lambda fitter: fitter.fit(batch))
        for effort in range(1, _MOST_EFFORT + 1):
            weights, evidence = self._checked_weights(fits, batch.bag_ids), fits.evidence
            logs, errors, models = evidence.log, evidence.mcse, list(fits.models)
            # How far a weight could move if its evidence were three standard errors off.
            movable = np.minimum(weights * (1 - weights) * np.exp(np.minimum(3 * errors, 50)), 0.25)
            unsure = (errors > _LARGEST_ERROR) & (movable * errors > _LARGEST_WEIGHT_ERROR)
            for index in np.flatnonzero(unsure.any(0)):
                which = unsure[:, index]
                better = self.fitters[index].refined_evidence(batch[which], effort)
                logs[which, index], errors[which, index] = better.log, better.mcse
                own = Evidence(log=logs[:, index], mcse=errors[:, index])
                models[index] = replace(models[index], evidence=own)
            fits = ComparisonFits(models=tuple(models))
        return fits

    def reweight(self, fits: ComparisonFits) -> Move:
        moves = [
            fitter.reweight(own) for fitter, own in zip(self.fitters, fits.models, strict=True)
        ]

        def move(owners: Array, changes: sparse.csr_array) -> tuple[ComparisonFits, Array]:
            moved, trusted = zip(*(each(owners, changes) for each in moves), strict=True)
            return ComparisonFits(models=moved), np.logical_and.reduce(trusted)

        return move


def _other_rows(first: Rows, second: Rows) -> str | None:
    """Equal responses may still be those of other rows of one table."""

    def says_which(rows: Rows) -> bool:
        numbered = (
            pd.api.types.is_integer_dtype(rows.labels.dtype) and (np.diff(rows.labels) == 1).all()
        )
        return rows.kept is not None or not numbered

    a, b = first.labels, second.labels
    if first.kept is not None and second.kept is not None and len(first.kept) == len(second.kept):
        a, b = pd.Index(np.flatnonzero(first.kept)), pd.Index(np.flatnonzero(second.kept))
    if (
        not (says_which(first) and says_which(second))
        or a.equals(b)
        or 2 * a.isin(b).sum() < len(a)
    ):
        return None
    place = int(np.argmax([ours != theirs for ours, theirs in zip(a, b, strict=True)]))
    return (
        f"one has row {first.labels[place]} where the other has row {second.labels[place]}, as "
        "when each drops its own incomplete rows"
    )


def _refuse_incomparable(fitters: Mapping[str, PosteriorFitter]) -> None:
    (first_name, first), *others = fitters.items()
    for name, fitter in others:
        a, b = (np.sort(each.observations.astype(float), 1) for each in (first, fitter))
        cause = None
        if len(a) != len(b):
            cause = f"they have {len(a):,} and {len(b):,} rows"
        # A likelihood Potential has no observed values to compare.
        elif a.size and b.size and a.shape != b.shape:
            cause = f"they observe {a.shape[1]} and {b.shape[1]} values a row"
        elif a.size and b.size:
            tolerance = _SAME_VALUE * (np.nanstd(a) or 1)
            differs = ~np.isclose(a, b, rtol=0, atol=tolerance, equal_nan=True).all(1)
            if differs.any():
                row = int(differs.argmax())
                cause = (
                    f"row {row} is {a[row].squeeze()} in one and {b[row].squeeze()} in the other"
                )
        own_rows = (
            each.rows.kinds.source if each.rows.kinds else each.rows for each in (first, fitter)
        )
        cause = cause or _other_rows(*own_rows)
        if cause:
            raise ValueError(
                f"{first_name!r} and {name!r} are not models of the same observations: {cause}. "
                "Give them the same rows in the same order, and move any transform of the response "
                "into the likelihood (a LogNormal of y, not a Normal of log y)."
            )
    improper = [name for name, fitter in fitters.items() if fitter.improper]
    if 0 < len(improper) < len(fitters):
        raise ValueError(
            f"The g-prior of {validate.listed(improper)} is improper, so its evidence compares "
            "only with that of other g-prior regressions. Use NormalInverseGamma."
        )
