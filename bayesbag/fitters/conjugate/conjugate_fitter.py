"""The fitter of a conjugate model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesbag.common import validate
from bayesbag.common.arrays import Array, chunks, digest
from bayesbag.density.families import Marginal
from bayesbag.fitters.conjugate.conjugate_model import (
    ConjugateModel,
    bag_uniforms,
    compute_first_stream,
    probe_posterior,
)
from bayesbag.fitters.fits import Evidence, PosteriorFits
from bayesbag.fitters.predictive import Responses, ResponseType, RowModel, Seed
from bayesbag.fitters.protocol import (
    BagError,
    ModelData,
    Move,
    PosteriorFitter,
    Variable,
    refuse_too_many_values,
)
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch

_DRAWS = 64
"""Per bag, by default. Summaries are exact, so draws serve only ArviZ and derived quantities."""
BLOCK_VALUES = 2**20
"""Counts or sums in one block: 8 MB, past which the product no longer runs from the cache."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedFormFits(PosteriorFits):
    """Exact posteriors, with what it takes to draw from them later."""

    marginals: Mapping[str, Array]
    """For each variable: bags x its own shape x the parameters of its family."""
    sums: Array
    """Bags x the model's sufficient statistics."""
    stream_ids: Array
    """The number of each bag's random stream, from which its draws come."""

    closed_form = True

    @classmethod
    def of(
        cls, marginals: Mapping[str, Marginal], log: Array | None, sums: Array, stream_ids: Array
    ) -> Self:
        """``log`` is the evidence, if that is wanted."""
        return cls(
            marginals={name: np.stack(own.parameters, -1) for name, own in marginals.items()},
            sums=sums,
            stream_ids=stream_ids,
            evidence=None if log is None else Evidence(log=log, mcse=np.zeros(len(log))),
        )

    def diagnostics(self) -> Mapping[str, Array | str]:
        return {"method": "exact"}


class ConjugateFitter(PosteriorFitter[ClosedFormFits, ClosedFormFits]):
    """Keeps each bag's sums and marginals. Draws are made only when something asks for them."""

    reweights = 64
    scoring_values = 2**19

    def __init__(
        self,
        model: ConjugateModel,
        draws: int | None = None,
        evidence: bool = False,
        var_names: Sequence[str] | None = None,
        trials: bool = False,
    ) -> None:
        coords = {"row": model.rows.labels} | {
            f"y_dim_{axis}": pd.RangeIndex(length)
            for axis, length in enumerate(model.observed.shape[1:], 1)
        }
        self.data = {"observed_data": {"y": ModelData(coords, model.observed)}}
        self.source, self.description = copy.copy(model), model.described()
        model = model.of_trials() if trials else model
        self.model, self.draws, self.evidence = copy.copy(model), draws or _DRAWS, evidence
        self.rows, self.observations = model.rows, model.observed.reshape(len(model.observed), -1)
        self.improper = model.improper is not None
        whole = model.sums(np.ones((1, len(model.observed))))
        self.fit_size = self._sums_size = whole.size
        self.block_size = _block_size(max(len(model.observed), 4 * whole.size))
        marginals = model.posterior(whole)
        for name in var_names or ():
            validate.one_of("variable", name, marginals)
        self.variables = [
            _variable(model, name, marginal)
            for name, marginal in marginals.items()
            if not var_names or name in var_names
        ]
        sizes = [marginal.parameters[0].size for marginal in marginals.values()]
        kept = [not var_names or name in var_names for name in marginals]
        self._scalars = np.flatnonzero(np.repeat(kept, sizes))
        self.parameters = sum(sizes)
        self._first_stream = compute_first_stream(model)

    def refuse_too_large(self, bags: int) -> None:
        each = self._sums_size + 3 * self.parameters
        refuse_too_many_values(bags * each, f"{bags:,} bags x {each:,} sums", "Ask for fewer bags.")

    def get_predictors(self) -> Array:
        return self.model._get_predictors()

    def fingerprint(self) -> str:
        probe = probe_posterior(self.model)
        return digest(
            type(self.model).__name__, probe, self.observations, self.draws, self.evidence
        )

    def density_values(self, standard: ClosedFormFits) -> Array:
        rows, items = self.observations.shape
        return np.full(
            rows, np.nan if self.model.continuous is None else items * self.model.continuous
        )

    def fit_standard(self, bags: Bags, cores: int) -> ClosedFormFits:
        return self.fit(Batch.whole(len(self.observations), bags.seed))

    def started(self, standard: ClosedFormFits) -> Self:
        """Continue the streams of ``standard``, which in formats 1 and 2 start at 0."""
        fitter = copy.copy(self)
        fitter._first_stream = int(standard.stream_ids[0]) - STANDARD
        return fitter

    def fit(self, batch: Batch) -> ClosedFormFits:
        fits = self._from_sums(self.model.sums(batch.counts), self._first_stream + batch.bag_ids)
        for variable in self.variables:
            undefined = np.isnan(fits.marginals[variable.name]).reshape(len(batch), -1).any(1)
            if undefined.any():
                raise BagError(
                    batch.bag_ids[undefined.argmax()],
                    f"its rows do not determine {variable.name}, and the prior does not either "
                    "(a level may be absent, or columns dependent). Use a proper prior.",
                )
        return fits

    def _from_sums(self, sums: Array, stream_ids: Array) -> ClosedFormFits:
        log_evidence = self.model.evidence(sums) if self.evidence else None
        return ClosedFormFits.of(self.model.posterior(sums), log_evidence, sums, stream_ids)

    def influence(self, standard: ClosedFormFits, scalars: Array) -> Array:
        return self.model.row_influence(standard.sums, self._scalars[scalars])

    def influence_on(self, fits: ClosedFormFits, values: Array) -> Array:
        """Through the linear function of the parameters that is nearest to each."""
        draws = np.hstack([fits.draws[name][0].reshape(len(values), -1) for name in fits.marginals])
        spread = draws.std(0).clip(1e-300)
        slopes = np.linalg.lstsq((draws - draws.mean(0)) / spread, values - values.mean(0))[0]
        slopes, rows = slopes / spread[:, None], len(self.observations)
        return sum(
            (
                self.model.row_influence(fits.sums, np.arange(part.start, part.stop)) @ slopes[part]
                for part in chunks(len(slopes), 4 * BLOCK_VALUES // rows)
            ),
            np.zeros((rows, values.shape[1])),
        )

    def reweight(self, fits: ClosedFormFits) -> Move:
        def move(owners: Array, changes: sparse.csr_array) -> tuple[ClosedFormFits, Array]:
            sums = fits.sums[owners] + self.model.sums(changes)
            return self._from_sums(sums, fits.stream_ids[owners]), np.ones(len(owners), bool)

        return move

    def with_draws(self, fits: ClosedFormFits, seed: int, draws: int | None) -> ClosedFormFits:
        return drawn(self.model, fits, seed, draws or self.draws)

    def parameter_draws(self, fits: ClosedFormFits | None, batch: Batch, draws: int) -> Array:
        each = self._named_draws(fits or self.fit(batch), batch.seed, draws)
        return np.concatenate([part.reshape(len(batch), draws, -1) for part in each.values()], 2)

    def _named_draws(self, fits: ClosedFormFits, seed: int, draws: int) -> dict[str, Array]:
        return dict(self.with_draws(fits, seed, draws).draws)

    def row_model(self, new: object, scored: bool, var: str | None = None) -> RowModel:
        model = self._row_model(new, scored)
        validate.one_of("response", var or model.name, [model.name])
        return model

    def _row_model(self, new: object, scored: bool) -> RowModel:
        return _Replicates(self.source, new)


def _block_size(values: int) -> int:
    """For bags of so many values each."""
    return int(np.clip(BLOCK_VALUES // values, 16, 512))


def drawn(
    model: ConjugateModel, fits: ClosedFormFits, seed: int, draws: int | None
) -> ClosedFormFits:
    """The same fits, with so many draws in each bag. More draws only add to fewer."""
    bags, values = len(fits.sums), sum(own[0, ..., 0].size for own in fits.marginals.values())
    refuse_too_many_values(
        bags * (draws or _DRAWS) * values,
        f"{bags:,} bags x {draws or _DRAWS} draws x {values:,} values",
        "Fit it again with fewer bags or draws. Its summary, densities and stability need none.",
    )
    parts = [
        model.simulate(fits.sums[part], bag_uniforms(seed, fits.stream_ids[part], draws or _DRAWS))
        for part in chunks(bags, _block_size(4 * fits.sums.shape[1]))
    ]
    return replace(
        fits, draws={name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    )


class _Replicates(RowModel):
    """For a model with no predictors."""

    def __init__(self, model: ConjugateModel, new: object) -> None:
        marginals = model.marginals()
        self._shapes = {name: each.parameters[0].shape[1:] for name, each in marginals.items()}
        self._model = model if new is None else model.on_new_rows(new)
        self.rows, self.name, self.observed = self._model.rows, "y", self._model.observed

    def prepare_replication(self) -> tuple[RowModel, ResponseType]:
        return self, self._model._get_response_type()

    def responses(self, draws: Array, seed: Seed) -> Responses:
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes.values()])
        named = {
            name: part.reshape(-1, *shape)
            for (name, shape), part in zip(
                self._shapes.items(), np.split(draws, ends[:-1], 1), strict=True
            )
        }
        found = self._model.replicated(named, np.random.default_rng(seed))
        if found is None:
            name = type(self._model).__name__
            raise ValueError(f"A {name} model cannot draw responses. Give it `replicated`.")
        return found

    def log_density(self, draws: Array, seed: Seed) -> Array:
        raise NotImplementedError("A closed form is scored without draws.")


def _variable(model: ConjugateModel, name: str, marginal: Marginal) -> Variable:
    numbered = {
        f"{name}_dim_{axis}": pd.RangeIndex(length)
        for axis, length in enumerate(marginal.parameters[0].shape[1:])
    }
    coords = model.coords.get(name) or numbered
    return Variable(name, coords, bounds=marginal.support, family=type(marginal).__name__)
