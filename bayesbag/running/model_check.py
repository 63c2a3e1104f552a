"""Decide whether a fitter's model is the one that saved fits came from.

A saved result and a checkpoint are held to this one check.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Fits
from bayesbag.fitters.protocol import Fitter, Identity
from bayesbag.resampling.bags import Bags


@dataclass(frozen=True, eq=False)
class SavedIdentity:
    """What a file holds of an ``Identity``. It is empty for a format that holds none."""

    sure: Mapping[str, str] = field(default_factory=dict)
    doubtful: Mapping[str, str] = field(default_factory=dict)
    probes: Mapping[str, Array] = field(default_factory=dict)
    """The output of ``Verifier.compute_probes``."""


def record_identity(identity: Identity, standard: Fits) -> SavedIdentity:
    probes = identity.verifier.compute_probes(standard) if identity.verifier else {}
    return SavedIdentity(identity.sure, identity.doubtful, probes)


def find_changed_part(current: Mapping[str, str], saved: Mapping[str, str]) -> str | None:
    """Describe the first part that both have, and whose digests differ."""
    changed = sorted(name for name in current.keys() & saved.keys() if current[name] != saved[name])
    return f"the {changed[0]} differs" if changed else None


def find_fit_mismatch(
    fitter: Fitter,
    identity: Identity,
    saved: SavedIdentity,
    standard: Fits,
    bags: Bags,
    batches: Iterable[tuple[slice, Fits]],
    spot_check_count: int,
) -> str | None:
    """Describe how the saved fits contradict a model whose ``sure`` digests match, if they do.

    Args:
        fitter: Started from ``standard``.
        identity: That of ``fitter``.
        saved: That of the model that was fitted.
        standard: The saved full-data fit.
        bags: Those of the run.
        batches: The saved bags' index ranges and fits. Only read for an opaque fitter.
        spot_check_count: How many bags to refit if the ``doubtful`` digests match. If they differ
            or were not saved, every bag is refitted.
    """
    if identity.verifier and (cause := identity.verifier.find_mismatch(standard, saved.probes)):
        return cause
    if not fitter.opaque:
        return None
    is_comparable = bool(identity.doubtful.keys() & saved.doubtful.keys())
    is_unchanged = is_comparable and not find_changed_part(identity.doubtful, saved.doubtful)
    remaining = spot_check_count if is_unchanged else bags.size
    for span, fits in batches:
        indices = np.arange(min(span.stop - span.start, remaining))
        if not fitter.reproduces(bags.batch(span.start + indices), fits.take(indices)):
            return "it gives the saved bags other outputs"
        remaining -= len(indices)
        if not remaining:
            break
    return None
