"""Identify a PyMC model by what it computes, to match it to a saved result or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from bayesbag.common.arrays import Array, digest
from bayesbag.fitters.protocol import PORTABLE_PART, Identity
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.methods.stationarity import is_stationary
from bayesbag.fitters.pymc.model.graph import ModelGraph
from bayesbag.fitters.pymc.sampled_fits import SampledStandard
from bayesbag.fitters.pymc.summed_fits import planned_samplers

_PROBE_NAME = "log density"
_PROBE_COUNT = 64
_MAX_INFLATION = 10
"""The farthest probe is a draw moved to this multiple of its distance from the posterior mean."""
_MAX_LOGP_DROP = 1000.0
"""Lower densities count as equal: no bag reaches them, and versions underflow differently."""
_TOLERANCE = 2e-6
"""Relative, and for each term of a sum. PyMC 5 computes some constants in single precision."""


def compute_fingerprint(graph: ModelGraph, draws: int | None, method: str, evidence: bool) -> str:
    """Hash the data, the settings and the log density near the initial point."""
    settings = (draws, method, evidence, *graph.shown.followed)
    return digest(
        graph.density_fingerprint,
        graph.shown.probe,
        _list_shapes(graph),
        settings,
        *_list_data(graph),
    )


def _list_shapes(graph: ModelGraph) -> list[tuple[str, tuple[int, ...]]]:
    return [(variable.name, variable.shape) for variable in graph.shown.variables]


def _list_data(graph: ModelGraph) -> list[Array]:
    return [values for group in graph.data.values() for _, values in group.values()]


def compute_identity(samplers: Samplers) -> Identity:
    """Hash the data, and for these library versions the log density near the initial point and
    far from it, where a bound may first have an effect."""
    graph = samplers.graph
    rng = np.random.default_rng(0)
    moves = np.geomspace(0.1, 30, 64)[:, None] * rng.normal(size=(64, len(graph.start)))
    points = graph.start + np.where(graph.continuous, moves, moves.round().clip(-1, 1))
    density = samplers.density.with_noncentred(np.zeros(graph.switches))
    counts = rng.random((1, len(graph.rows.labels))) * [[0], [1]]
    logp = density.values(np.array([points] * 2), counts)
    versions = f"(PyMC {version('pymc')}, JAX {version('jax')})"
    slots = [(slot.name, slot.size, slot.discrete) for slot in graph.slots]
    sure = {
        PORTABLE_PART: digest(slots, _list_shapes(graph), graph.observations, *_list_data(graph)),
        f"density {versions}": digest([f"{value:.6g}" for value in logp.ravel()]),
        f"density at the initial point {versions}": graph.density_fingerprint,
    }
    return Identity(sure, verifier=_DensityVerifier(samplers))


@dataclass(frozen=True)
class _DensityVerifier:
    """Evaluates the model at and around the draws of a full-data fit."""

    samplers: Samplers

    def _get_samplers(self, standard: SampledStandard) -> Samplers:
        """Return those in whose coordinates the fit's draws are."""
        noncentered = np.zeros(self.samplers.graph.switches)
        noncentered[: len(standard.plan.noncentred)] = standard.plan.noncentred
        return planned_samplers(self.samplers, standard.plan).with_noncentred(noncentered)

    def compute_probes(self, standard: SampledStandard) -> dict[str, Array]:
        """Return the log prior, and the log density of a bag with random weights, at each probe."""
        samplers = self._get_samplers(standard)
        draws = standard.plan.guide.pool
        positions = draws[_choose_draws(draws)]
        mean = draws.mean(0)
        inflation = np.geomspace(1, _MAX_INFLATION, _PROBE_COUNT)[:, None]
        is_continuous = samplers.graph.continuous
        points = np.where(is_continuous, mean + inflation * (positions - mean), positions)
        # A term may be switched off in every draw, so each odd probe moves one discrete value.
        rows = np.arange(1, _PROBE_COUNT, 2)
        if not is_continuous.all():
            columns = np.resize(np.flatnonzero(~is_continuous), len(rows))
            points[rows, columns] += np.where(points[rows, columns] > 0, -1, 1)
        uniforms = np.random.default_rng(0).random(len(samplers.graph.rows.labels))
        counts = np.array([0 * uniforms, 0.5 + uniforms])
        return {_PROBE_NAME: samplers.density.values(np.array([points] * 2), counts)}

    def find_mismatch(self, standard: SampledStandard, probes: Mapping[str, Array]) -> str | None:
        if _PROBE_NAME in probes:
            if not self._matches_probes(standard, probes[_PROBE_NAME]):
                return "its log density differs near the saved draws"
        elif not self._has_stationary_draws(standard):
            return "the saved draws are not from its posterior"
        if name := self._find_changed_variable(standard):
            return f"it computes other values of {name!r} from the saved draws"
        return None

    def _matches_probes(self, standard: SampledStandard, expected: Array) -> bool:
        actual = self.compute_probes(standard)[_PROBE_NAME]
        graph = self.samplers.graph
        floor = np.nan_to_num(expected).max(1, keepdims=True) - _MAX_LOGP_DROP
        term_counts = len(graph.start) + np.array([[0], [len(graph.rows.labels)]])
        return np.allclose(
            np.maximum(actual, floor),
            np.maximum(expected, floor),
            rtol=_TOLERANCE,
            atol=_TOLERANCE * term_counts,
        )

    def _has_stationary_draws(self, standard: SampledStandard) -> bool:
        samplers = self._get_samplers(standard)
        counts = np.ones((1, len(samplers.graph.rows.labels)))
        return is_stationary(
            lambda positions: samplers.density.values(positions[None], counts)[0],
            standard.plan.guide.pool,
            samplers.graph.continuous,
        )

    def _find_changed_variable(self, standard: SampledStandard) -> str | None:
        """Recompute some draws of each output variable, such as a Deterministic."""
        graph = self.samplers.graph
        samplers = self._get_samplers(standard)
        indices = _choose_draws(standard.plan.guide.pool)
        positions = standard.plan.guide.pool[indices]
        if samplers.graph.summed:
            continuous_part = positions
            positions = np.empty((len(indices), len(graph.start)))
            positions[:, graph.continuous] = continuous_part
            for slot in graph.slots:
                if not slot.discrete:
                    continue
                if slot.name not in standard.draws:
                    return None
                values = standard.draws[slot.name][0, indices]
                positions[:, slot.span] = values.reshape(len(indices), -1)
        counts = np.ones((1, len(graph.rows.labels)))
        outputs = graph.shown(positions[None], samplers.noncentred, [[0]], counts)
        for variable, probe in zip(graph.shown.variables, graph.shown.probe, strict=True):
            expected = standard.draws[variable.name][:, indices].astype(float)
            scale = abs(expected[np.isfinite(expected)]).max(initial=0)
            if probe != "random" and not np.allclose(
                outputs[variable.name], expected, _TOLERANCE, _TOLERANCE * scale, equal_nan=True
            ):
                return variable.name
        return None


def _choose_draws(draws: Array) -> Array:
    """Return the indices of evenly spaced draws."""
    return np.arange(_PROBE_COUNT) * len(draws) // _PROBE_COUNT
