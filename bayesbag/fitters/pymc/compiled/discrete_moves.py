"""Updates of a position's discrete coordinates, which need only the log density.

Each is valid for any model. What the prior shows of a variable's support only makes them quicker.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.compiled.discrete_levels import possible_values
from bayesbag.fitters.pymc.model.graph import ModelGraph

_FEW_LEVELS, _MOST_EVALUATIONS = 16, 600
"""A value is drawn from all its levels if they are few, or if its whole variable costs no more
than this a sweep. That crosses between modes, as a change point needs."""
_DRAWN_SHARE = 0.25
"""Of the sweeps in which a value with many levels is drawn from all. In the rest it jumps."""
_STRAY_SHARE = 0.1
"""Of the sweeps in which a value that was drawn also jumps, since its support may not be fixed."""
_JUMPS = 3
"""In each sweep, for a value that is not drawn from all its levels."""
_USUAL_JUMP, _WILD_SHARE = 2.4, 0.25
"""In standard deviations; and the share of jumps that are of any size up to the value's own."""
_MOST_CARRYING = 16
"""Discrete coordinates. With so few, each also tries a jump that carries the continuous ones."""
_KNOTS = 8
"""Along the ridge on which they are carried: enough for one bend."""


class Spread(NamedTuple):
    """What earlier draws show of each discrete coordinate."""

    sd: Array
    ridges: dict[int, Callable[[float], Array]]
    """By its place among them: the mean of the continuous coordinates, given its value."""


class DiscreteMoves:
    def __init__(self, graph: ModelGraph) -> None:
        self._continuous, self.coordinates = graph.continuous, np.flatnonzero(~graph.continuous)
        self._levels: list[range] = []
        certain = [np.empty(0, bool)]
        level_counts: list[int] = []
        for slot in graph.slots:
            if slot.discrete:
                assert graph.factors is not None
                levels, sure = possible_values(graph.factors, slot, graph.factors.start)
                cheap = len(levels) <= _FEW_LEVELS or len(levels) * slot.size <= _MOST_EVALUATIONS
                self._levels += [levels if cheap else range(0)] * slot.size
                certain.append(sure)
                level_counts += [max(len(levels), 16)] * slot.size
        self.certain = np.concatenate(certain)
        """Which of them have all their prior mass on their start."""
        self._widest = np.log2(np.maximum(np.abs(graph.start[self.coordinates]), level_counts)) + 1

    def spread(self, pool: Array) -> Spread:
        own, ridges = pool[:, self.coordinates], {}
        if len(self.coordinates) <= _MOST_CARRYING and self._continuous.any():
            for place, values in enumerate(own.T):
                ends = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="lower"))
                bins = np.searchsorted(ends, values)
                if len(ends) > 1:
                    means = np.array([pool[bins == each].mean(0) for each in range(len(ends))])
                    knots = means[:, self.coordinates[place]]
                    ridges[place] = make_interp_spline(knots, means * self._continuous, k=1)
        return Spread(own.std(0), ridges)

    def sweep(
        self,
        logp: Callable[[Array], float],
        position: Array,
        spread: Spread,
        rng: np.random.Generator,
    ) -> Array:
        """Update each of them once, and return the new position."""
        state, count = _State(logp, position, rng), len(self.coordinates)
        for place, (coordinate, levels) in enumerate(
            zip(self.coordinates.tolist(), self._levels, strict=True)
        ):
            drawn = levels and (len(levels) <= _FEW_LEVELS or rng.random() < _DRAWN_SHARE)
            if drawn:
                state.draw(coordinate, levels)
            for _ in range(int(rng.random() < _STRAY_SHARE) if drawn else _JUMPS):
                state.try_adding([coordinate], self._jump(place, spread, rng))
        for place, ridge in spread.ridges.items():
            for _ in range(1 if len(self._levels[place]) == 2 else _JUMPS):
                now, jump = state.position[self.coordinates[place]], self._jump(place, spread, rng)
                move = ridge(now + jump) - ridge(now)
                move[self.coordinates[place]] = jump
                state.try_adding(slice(None), move)
        # Values with a fixed total, such as a multinomial's, can only move in pairs.
        for first, second in rng.integers(count, size=(count // 2 + 1, 2)) if count > 1 else ():
            if first != second:
                pair = self.coordinates[[first, second]]
                swap = state.position[pair[1]] - state.position[pair[0]]
                jump = swap if rng.random() < _WILD_SHARE else self._jump(first, spread, rng)
                if jump:
                    state.try_adding(pair, np.array([jump, -jump]))
        return state.position

    def _jump(self, place: int, spread: Spread, rng: np.random.Generator) -> int:
        """A step that is not 0, and is as likely as its opposite."""
        if len(self._levels[place]) == 2 and rng.random() > _STRAY_SHARE:
            size = 1.0
        elif rng.random() < _WILD_SHARE:
            size = 2 ** (rng.random() * self._widest[place])
        else:
            size = 1 + abs(rng.normal()) * _USUAL_JUMP * spread.sd[place]
        return int(size) if rng.random() < 0.5 else -int(size)


class _State:
    """A position and its log density, which the two kinds of update keep in step."""

    def __init__(
        self, logp: Callable[[Array], float], position: Array, rng: np.random.Generator
    ) -> None:
        self._logp, self._rng, self.position, self._height = (
            logp,
            rng,
            position.copy(),
            logp(position),
        )

    def draw(self, coordinate: int, levels: range) -> None:
        """Gibbs, by the largest of the log densities plus Gumbel noise, which cannot underflow."""
        now, heights = int(self.position[coordinate]), np.empty(len(levels))
        if now not in levels:
            return
        for place, level in enumerate(levels):
            self.position[coordinate] = level
            heights[place] = self._height if level == now else self._logp(self.position)
        place = int((heights + self._rng.gumbel(size=len(levels))).argmax())
        self.position[coordinate], self._height = levels[place], heights[place]

    def try_adding(self, where: Array | list[int] | slice, move: Array | int) -> None:
        """Metropolis."""
        proposal = self.position.copy()
        proposal[where] += move
        height = self._logp(proposal)
        if height > self._height - self._rng.exponential():
            self.position, self._height = proposal, height
