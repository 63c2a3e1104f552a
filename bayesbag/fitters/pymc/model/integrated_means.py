"""The mean of a response that has no formula for it: by quadrature, or else by simulation.

The quadrature's nodes are random in each draw, and its result is unbiased. So its error is part of
the spread between draws, from which the Monte Carlo error comes. Beyond the outermost panels the
density is extrapolated as a power law, so a tail as heavy as a Cauchy's gives an infinite mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import io_toposort
from scipy.special import ndtr

from bayesbag.common.arrays import Array
from bayesbag.fitters.predictive import Seed
from bayesbag.fitters.pymc.model.drawing import MISFITS, Batched
from bayesbag.fitters.pymc.model.response_means import log_density_of
from bayesbag.fitters.pymc.model.symbolic import (
    Symbol,
    generators,
    interpreted,
    op_name,
    unchecked_by_row,
)

_REFERENCE_VALUES = 2**20
"""Draws x values of the response, from which the panels or the baseline come."""
_MIN_REFERENCE_DRAWS, _MAX_REFERENCE_DRAWS = 200, 8000
_EDGE_QUANTILES = ndtr([-np.inf, *np.linspace(-3, 3, 13), np.inf])
_TAIL_PANELS, _TAIL_GROWTH = 6, 4
"""Beyond the extreme draws on each side, and the ratio of their widths."""
_MIN_TAIL_INDEX = 1.01
"""A mean is finite if the tail index exceeds 1. The margin allows for the index's own error."""
_MIN_TAIL_MASS = 1e-14
"""Below it, a log density that a user wrote may be flat only through rounding or clipping."""
_GAUSS_REACH = np.sqrt(0.15)
"""From a panel's middle to the outer nodes of the three-point Gauss rule, over its width."""
_MAX_REFINEMENTS = 2
_TEST_DRAWS = 32
_MAX_RELATIVE_NOISE = 0.1
"""The quadrature's noise over the sd of the mean, in 90% of rows. It widens that sd by 0.5%."""
_NEGLIGIBLE_NOISE = 5e-4
"""In sds of the response. It applies where the mean hardly depends on the parameters."""
_MASS_TOLERANCE = 0.02
_VECTORIZED_SIMULATIONS, _LOOPED_SIMULATIONS = 16, 2
"""For each draw, where the mean is simulated. A graph that is not vectorized is far slower."""
_BASELINE_FACTOR = 500
"""The simulations of the baseline, as a multiple of those for each draw."""


def split_parameters(
    draw: Symbol, own_generators: Sequence[Symbol], position: Symbol, example: Array
) -> tuple[Symbol, Symbol, Symbol]:
    """Cut the graph of a response where its distribution takes its parameters.

    Args:
        draw: The response, as a graph of ``position`` and of generators.
        own_generators: Those of its noise. Any others draw the effects of new rows or groups.
        position: The model's parameters.
        example: A value of ``position``.

    Returns:
        The distribution's parameters as one vector, an input of that size, and the response as a
        graph of that input.
    """
    nodes = io_toposort([], [draw])
    shapes = [node.outputs[0] for node in nodes if op_name(node.outputs[0]).startswith("Shape")]
    values = interpreted([position], shapes, large=True)(example)
    draw = clone_replace(draw, dict(zip(shapes, map(pt.constant, values), strict=True)))
    noisy = set(own_generators)
    varying = {position, *generators([draw])}
    parameters: dict[Symbol, None] = {}
    for node in io_toposort([], [draw]):
        if noisy.intersection(node.inputs):
            noisy.update(node.outputs)
            parameters |= {symbol: None for symbol in node.inputs if symbol in varying - noisy}
        elif varying.intersection(node.inputs):
            varying.update(node.outputs)
    values = interpreted([position], list(parameters), large=True)(example)
    ends = np.cumsum([1, *(np.size(value) for value in values)]).tolist()
    vector = pt.tensor(dtype="float64", shape=(ends[-1],))
    replacements = {
        parameter: vector[start:stop].reshape(np.shape(value)).astype(parameter.dtype)
        for parameter, value, start, stop in zip(parameters, values, ends, ends[1:], strict=False)
    }
    # The first entry keeps the vector from being empty.
    flat = pt.concatenate(
        [position[:1], *(symbol.ravel().astype("float64") for symbol in parameters)]
    )
    return flat, vector, clone_replace(draw, replacements)


class IntegratedMean(ABC):
    """Takes the distribution's parameters (draws x parameters), and gives draws x values."""

    passes: int
    """Over the rows, for one draw."""
    shared_error: Array | None = None
    """The standard error, for each value, of what all draws have in common."""

    @abstractmethod
    def __call__(self, parameters: Array, seed: Seed) -> Array: ...


def make_integrated_mean(vector: Symbol, draw: Symbol, parameters: Array) -> IntegratedMean:
    """Choose a method for ``draw``, a graph of ``vector``, whose posterior draws are given."""
    simulate = Batched(vector, [draw], parameters[0])
    draw_count = count_reference_draws(simulate(parameters[:1])[0].size)
    if draw.owner.op.ndim_supp == 0:
        observations = simulate(np.resize(parameters, (draw_count, parameters.shape[1])), [0])[0]
        with suppress(*MISFITS):
            quadrature = _Quadrature(vector, draw, parameters, observations)
            if quadrature.conserves_mass:
                return quadrature
    return _Simulation(simulate, parameters[0], draw_count)


def count_reference_draws(size: int) -> int:
    """Return how many draws to use for reference, each of which has ``size`` values."""
    return int(np.clip(_REFERENCE_VALUES // size, _MIN_REFERENCE_DRAWS, _MAX_REFERENCE_DRAWS))


class _Simulation(IntegratedMean):
    """A baseline from many simulations at one draw, plus a difference by common random numbers."""

    passes = 2 * _VECTORIZED_SIMULATIONS

    def __init__(self, simulate: Batched, baseline_parameters: Array, max_draws: int) -> None:
        self._simulate = simulate
        self._baseline_parameters = baseline_parameters
        self._count = _VECTORIZED_SIMULATIONS if simulate.is_vectorized else _LOOPED_SIMULATIONS
        observations = self._simulate_baseline(min(_BASELINE_FACTOR * self._count, max_draws), [0])
        self._baseline = observations.mean(0)
        self.shared_error = observations.std(0) / np.sqrt(len(observations))

    def _simulate_baseline(self, draw_count: int, seed: Seed) -> Array:
        return self._simulate(np.tile(self._baseline_parameters, (draw_count, 1)), seed)[0]

    def __call__(self, parameters: Array, seed: Seed) -> Array:
        total = np.zeros(())
        for index in range(1, self._count + 1):
            total = total + self._simulate(parameters, [*seed, index])[0]
            total = total - self._simulate_baseline(len(parameters), [*seed, index])
        return self._baseline + total / self._count


class _Quadrature(IntegratedMean):
    """A randomized rule on panels between the quantiles of each value's predictive distribution.

    Panels are halved until the rule's noise is small beside the posterior sd of the mean.
    """

    def __init__(
        self, vector: Symbol, draw: Symbol, parameters: Array, observations: Array
    ) -> None:
        self._shape = observations.shape[1:]
        observations = np.sort(observations.reshape(len(observations), -1).astype(float), 0)
        self._is_discrete = bool((observations == observations.round()).all())
        size = parameters.shape[1]
        extended = pt.tensor(dtype="float64", shape=(size + observations.shape[1],))
        logp = log_density_of(draw, extended[size:].reshape(self._shape))
        logp = clone_replace(logp, {vector: extended[:size]}, rebuild_strict=False)
        example = np.append(parameters[0], observations[len(observations) // 2])
        self._logp = Batched(extended, unchecked_by_row([logp]), example)
        self._atoms = observations[:0] if self._is_discrete else _find_atoms(observations)
        self._edges = _find_edges(observations, self._atoms, self._is_discrete)
        test_draws = parameters[:: -(-len(parameters) // _TEST_DRAWS)]
        scale = observations.std(0).clip(np.finfo(float).tiny)
        for refinement in range(_MAX_REFINEMENTS + 1):
            mean, log_mass = self._integrate(test_draws, [0])
            noise = (mean - self._integrate(test_draws, [1])[0]).std(0) / np.sqrt(2)
            limit = max(_MAX_RELATIVE_NOISE * np.median(mean.std(0) / scale), _NEGLIGIBLE_NOISE)
            if refinement == _MAX_REFINEMENTS or np.quantile(noise / scale, 0.9) <= limit:
                break
            self._edges = _halve_panels(self._edges, self._is_discrete)
        self.passes = (3 + self._is_discrete) * (len(self._edges) - 1) + len(self._atoms) + 4
        # A custom density may lack its constant, but a mass that varies has missed something.
        is_normalized = np.median(np.abs(log_mass), 0).max() < _MASS_TOLERANCE
        is_constant = np.median(np.abs(log_mass - np.median(log_mass))) < _MASS_TOLERANCE**2
        self.conserves_mass = bool(is_normalized or is_constant)

    def __call__(self, parameters: Array, seed: Seed) -> Array:
        mean, log_mass = self._integrate(parameters, seed)
        with np.errstate(all="ignore"):
            for edges in (self._edges[1::-1], self._edges[-2:]):
                mean += self._extrapolate_tail(parameters, edges) / np.exp(log_mass)
        return mean.reshape(len(parameters), *self._shape)

    @property
    def _origin(self) -> Array:
        return self._edges[len(self._edges) // 2]

    def _compute_logp(self, parameters: Array, nodes: Array) -> Array:
        """Return the log density at ``nodes``, which broadcast to (draws, values)."""
        shape = (len(parameters), self._edges.shape[1])
        return self._logp(np.hstack([parameters, np.broadcast_to(nodes, shape)]))[0].reshape(shape)

    def _extrapolate_tail(self, parameters: Array, edges: Array) -> Array:
        """Return the moment about the origin beyond the inner and outer ``edges`` of a panel."""
        nodes = np.floor(edges) if self._is_discrete else edges
        inner_logp, outer_logp = (self._compute_logp(parameters, node) for node in nodes)
        inner, outer = nodes - self._origin
        tail_index = (inner_logp - outer_logp) / np.log(outer / inner) - 1
        factor = np.where(tail_index > _MIN_TAIL_INDEX, 1 / (tail_index - 1), np.inf)
        has_tail = np.isfinite(tail_index) & (np.exp(outer_logp) * abs(outer) > _MIN_TAIL_MASS)
        return np.where(has_tail, np.exp(outer_logp) * outer * abs(outer) * factor, 0)

    @np.errstate(all="ignore")
    def _integrate(self, parameters: Array, seed: Seed) -> tuple[Array, Array]:
        """Return the mean and the log of the total mass, each of shape (draws, values)."""
        rng = np.random.default_rng(seed)
        shape = (len(parameters), self._edges.shape[1])
        origin = self._origin
        mass = np.zeros(shape)
        moment = np.zeros(shape)

        def add_node(node: Array, weight: Array) -> None:
            density = np.exp(self._compute_logp(parameters, node))
            part = np.nan_to_num(weight * density, posinf=0, neginf=0)
            mass[:] += part
            moment[:] += part * (node - origin)

        for atom in self._atoms:
            add_node(np.where(np.isnan(atom), origin, atom), ~np.isnan(atom))
        draw_rule = _draw_discrete_rule if self._is_discrete else _draw_continuous_rule
        for low, high in zip(self._edges[:-1], self._edges[1:], strict=True):
            if (high > low).any():
                uniforms = 1 - rng.random((len(parameters), 1))
                for node, weight in draw_rule(low, high, uniforms):
                    add_node(node, weight)
        return origin + moment / mass, np.log(mass)


def _find_atoms(observations: Array) -> Array:
    """Return the values that repeat in each sorted column, padded with NaN to one length."""
    repeats = observations[1:] == observations[:-1]
    repeats[1:] &= ~repeats[:-1].copy()
    atoms = np.sort(np.where(repeats, observations[1:], np.nan), 0)
    return atoms[: repeats.sum(0).max()]


def _find_edges(observations: Array, atoms: Array, is_discrete: bool) -> Array:
    """Return the panels' edges (edges x values). A discrete response's are half-integers."""
    others = observations.copy()
    for atom in atoms:
        others[others == atom] = np.nan
    last = np.maximum((~np.isnan(others)).sum(0) - 1, 0)
    indices = (_EDGE_QUANTILES[:, None] * last).round().astype(int)
    edges = np.vstack([np.take_along_axis(np.sort(others, 0), indices, 0), atoms])
    edges = np.sort(np.where(np.isnan(edges), observations[0], edges), 0)
    growth = np.cumsum(float(_TAIL_GROWTH) ** np.arange(_TAIL_PANELS))[:, None]
    gaps = np.maximum(np.diff(edges, axis=0), is_discrete)
    # Each tail starts with the width of the nearest panel that is not empty.
    lowest, highest = (
        np.take_along_axis(side, (side > 0).argmax(0)[None], 0) for side in (gaps, gaps[::-1])
    )
    edges = np.vstack([edges[0] - lowest * growth[::-1], edges, edges[-1] + highest * growth])
    if not is_discrete:
        return edges
    # A frequent value, such as an inflated zero, repeats as an edge. It gets a panel of its own.
    indices = np.arange(len(edges))[:, None]
    return np.maximum.accumulate(edges.round() - indices) + indices - 0.5


def _halve_panels(edges: Array, is_discrete: bool) -> Array:
    middles = (edges[:-1] + edges[1:]) / 2
    return np.sort(np.vstack([edges, np.floor(middles) + 0.5 if is_discrete else middles]), 0)


def _draw_continuous_rule(low: Array, high: Array, uniforms: Array) -> list[tuple[Array, Array]]:
    """Return three nodes with their weights, for the panel of each value in each draw.

    The rule is exact for quadratics, and unbiased for any function (Siegel and O'Brien 1985).
    """
    width = high - low
    middle = (low + high) / 2
    fraction = np.cbrt(uniforms)
    reach = width / 2 * fraction
    side_weight = width / (6 * fraction**2)
    return [
        (middle - reach, side_weight),
        (middle, width - 2 * side_weight),
        (middle + reach, side_weight),
    ]


def _draw_discrete_rule(low: Array, high: Array, uniforms: Array) -> list[tuple[Array, Array]]:
    """As ``_draw_continuous_rule``, for a sum over the integers in each panel.

    It sums the quadratic through three nodes, which is exact for up to three integers. The
    quadratic's residual at one random integer makes it unbiased for more.
    """
    width = high - low
    middle = (low + high) / 2
    center = np.floor(middle)
    reach = np.maximum(np.floor(_GAUSS_REACH * width), 1)
    first_moment = (middle - center) / reach
    second_moment = (width**2 - 1) / (12 * reach**2) + first_moment**2
    rule = []
    total_weight = 1
    if (width > 3).any():
        node = np.floor(low) + np.ceil(uniforms * width)
        rule.append((node, width))
        first_moment = first_moment - (node - center) / reach
        second_moment = second_moment - ((node - center) / reach) ** 2
        total_weight = 0
    return [
        *rule,
        (center - reach, width * (second_moment - first_moment) / 2),
        (center, width * (total_weight - second_moment)),
        (center + reach, width * (second_moment + first_moment) / 2),
    ]
