"""A run: the fit to all the data, then every bag, a block at a time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Protocol, Self

import numpy as np

from bayesbag.common.arrays import chunks
from bayesbag.fitters.fits import Fits, joined
from bayesbag.fitters.protocol import PORTABLE_PART, BagFits, Fitter, Identity, StandardFit
from bayesbag.resampling.bags import Bags
from bayesbag.running.model_check import (
    SavedIdentity,
    find_changed_part,
    find_fit_mismatch,
    record_identity,
)
from bayesbag.running.workers import Workers

_LIBRARIES = ("bayesbag", "numpy", "pymc", "jax", "bambi")
_RESULT_SPOT_CHECKS = 16
"""Saved bags that a function with an unchanged identity must reproduce."""
_CHECKPOINT_SPOT_CHECKS = 3
"""The same for a checkpoint, which is resumed soon after it was written."""


class Checkpoint(Protocol):
    """Where a run keeps what it has finished. The block None is the fit to all the data."""

    def claim(
        self, model: str, bags: str, seed: int, identity: Identity
    ) -> AbstractContextManager[None]:
        """Have it to oneself. It is started for a run with these fingerprints, or must be one."""

    def confirm(
        self, identity: SavedIdentity, find_mismatch: Callable[[SavedIdentity], str | None]
    ) -> None:
        """Refuse it if it holds fits and ``find_mismatch`` returns a cause for the identity that
        it holds. Otherwise store ``identity``."""

    def holds(self, block: slice | None) -> bool:
        """Whether the block was finished before this run began."""

    def read(self, block: slice | None) -> Any: ...

    def write(self, block: slice | None, fits: Fits) -> None: ...


@dataclass(frozen=True)
class Run(Generic[BagFits, StandardFit]):
    """The bags, their fits, and the fit to all the data."""

    bags: Bags
    fits: BagFits
    standard: StandardFit
    fingerprint: str
    versions: str
    """Of the libraries that made the fits."""
    fitter: Fitter[BagFits, StandardFit] | None = None
    """Started from ``standard``. A loaded run has none until it is given its model again."""
    workers: Workers = field(default_factory=Workers)
    identity: SavedIdentity = field(default_factory=SavedIdentity)
    """Empty until it is needed, unless the fitter is opaque: a function's state may change."""

    def live_fitter(self) -> Fitter[BagFits, StandardFit]:
        if self.fitter is None:
            raise ValueError(
                "A saved result does not hold its model. Give it again: bb.load(path, model=...)."
            )
        return self.fitter

    def with_identity(self) -> Self:
        """Return the run with its model's identity recorded, if it has its model."""
        if self.identity.sure or self.fitter is None or self.fitter.opaque:
            return self
        return replace(
            self, identity=record_identity(self.fitter.identity(self.bags), self.standard)
        )

    def with_fitter(self, fitter: Fitter[BagFits, StandardFit]) -> Self:
        """Join a loaded run to its model again, or raise ``ValueError`` if it is another model."""
        saved = self.with_identity().identity
        identity = fitter.identity(self.bags)
        cause = find_changed_part(identity.sure, saved.sure)
        if PORTABLE_PART not in saved.sure and fitter.fingerprint() != self.fingerprint:
            cause = "the fingerprint differs"
        if cause is None:
            fitter = fitter.started(self.standard)
            spans = chunks(self.bags.size, fitter.block_size)
            batches = ((span, self.fits.take(span)) for span in spans)
            cause = find_fit_mismatch(
                fitter, identity, saved, self.standard, self.bags, batches, _RESULT_SPOT_CHECKS
            )
        if cause is not None:
            raise ValueError(
                f"This is not the model, or not the data, that the result was fitted to: {cause}. "
                "Give the same model on the same data. If it is the same, the changelog says "
                "which models this version reads differently."
            )
        return replace(self, fitter=fitter, identity=record_identity(identity, self.standard))

    def extended(self, more: int) -> Self:
        """With more bags. Whatever was added to the fits since they were made is left out."""
        bags, fitter = self.bags.extended(more), self.live_fitter()
        fitter.refuse_too_large(bags.size)
        added = joined(_fitted_blocks(fitter, bags, self.workers, None, start=self.bags.size))
        return replace(self, bags=bags, fits=joined([self.fits, added]))


def run(
    fitter: Fitter[BagFits, StandardFit],
    bags: Bags,
    workers: Workers,
    checkpoint: Checkpoint | None,
    standard: StandardFit | None = None,
) -> Run[BagFits, StandardFit]:
    """Fit all the data, unless that is done, and every bag, going on from any ``checkpoint``."""
    fitter.refuse_too_large(bags.size)
    fingerprint = fitter.fingerprint()
    identity = Identity()
    if checkpoint is not None:
        identity = fitter.identity(bags)
    elif fitter.opaque:
        # A function with unseeded randomness can be bagged, though never matched with its fits.
        with suppress(ValueError):
            identity = fitter.identity(bags)
    with ExitStack() as stack:
        if checkpoint is not None:
            claim = checkpoint.claim(fingerprint, bags.fingerprint(), bags.seed, identity)
            stack.enter_context(claim)
        if checkpoint is not None and checkpoint.holds(None):
            standard = checkpoint.read(None)
        else:
            standard = standard or fit_all_the_data(fitter, bags, workers)
            if checkpoint is not None:
                checkpoint.write(None, standard)
        fitter = fitter.started(standard)
        record = record_identity(identity, standard)
        if checkpoint is not None:
            find_mismatch = partial(
                _find_checkpoint_mismatch, fitter, identity, standard, bags, checkpoint
            )
            checkpoint.confirm(record, find_mismatch)
        fits = joined(_fitted_blocks(fitter, bags, workers, checkpoint))
    versions = ", ".join(
        f"{name} {sys.modules[name].__version__}" for name in _LIBRARIES if name in sys.modules
    )
    # The executor is the caller's, who may close it before the result is used again.
    workers = replace(workers, executor=None)
    return Run(bags, fits, standard, fingerprint, versions, fitter, workers, record)


def _find_checkpoint_mismatch(
    fitter: Fitter,
    identity: Identity,
    standard: Fits,
    bags: Bags,
    checkpoint: Checkpoint,
    saved: SavedIdentity,
) -> str | None:
    spans = filter(checkpoint.holds, chunks(bags.size, fitter.block_size))
    batches = ((span, checkpoint.read(span)) for span in spans)
    return find_fit_mismatch(
        fitter, identity, saved, standard, bags, batches, _CHECKPOINT_SPOT_CHECKS
    )


def fit_all_the_data(
    fitter: Fitter[BagFits, StandardFit], bags: Bags, workers: Workers
) -> StandardFit:
    with workers.doing("Fitting all the data"):
        return fitter.fit_standard(bags, workers.local_cores)


def _fit_block(fitter: Fitter, bags: Bags, block: slice) -> Fits:
    return fitter.fit(bags.batch(np.arange(block.start, block.stop)))


def _fitted_blocks(
    fitter: Fitter[BagFits, StandardFit],
    bags: Bags,
    workers: Workers,
    checkpoint: Checkpoint | None,
    start: int = 0,
) -> Iterator[BagFits]:
    blocks = list(chunks(bags.size, fitter.block_size, start))
    to_fit = [block for block in blocks if not (checkpoint and checkpoint.holds(block))]

    def done(position: int, fits: Fits) -> None:
        if checkpoint is not None:
            checkpoint.write(to_fit[position], fits)

    fit = partial(_fit_block, fitter, bags)
    fitted: Any = workers.map(fit, to_fit, threaded=fitter.threaded, done=done)
    with workers.progress() as progress, closing(fitted):
        bar = progress.add_task("Fitting bags", total=bags.size - start)
        for block in blocks:
            yield checkpoint.read(block) if checkpoint and checkpoint.holds(block) else next(fitted)
            progress.advance(bar, block.stop - block.start)
