"""Find out, from the density alone, whether repeated rows would inflate a scale.

They do where a parameter sets the spread of effects, and the rows see only those effects. The
rows then cannot see some move of that parameter: either it is in no row's likelihood and rescales
the effects' prior (centred), or the effects can rescale to undo it (not centred). A move that
only shifts the effects, as an intercept's does, inflates nothing.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from bayesbag.common.arrays import Array, chunks
from bayesbag.fitters.pymc.compiled.log_density import LogDensity
from bayesbag.fitters.pymc.model.graph import FEW_VALUES

_MOST_ROWS = 4096
"""That are looked at. What holds for each row's likelihood shows in a sample of them."""
_CHUNK_VALUES = 2**22
_MAX_NAMED_SCALES = 3
_MODEST_CHANGE = 0.3
"""A coordinate's unit is the move that changes the prior by this, or a row by this share."""
_WIDTHS = (1, 4, 16)
"""Of the points tried, in those units. Near its start, a mixture's components look like one."""
_NOISE_MARGIN = 30
"""A difference counts once it is this many times what rounding and truncation may cause."""
_KINK = 0.01
"""A row whose slope changes by this share within one step has a kink there, and is left out."""
_PRIOR_STEP, _SAME_SHIFT = 3e-3, 1e-3
"""For the prior's second differences; and the relative error that their truncation may leave."""


class _BlindSpot(NamedTuple):
    """A coordinate whose move the rows cannot see, once ``others`` move against it."""

    coordinate: int
    others: Array
    shares: Array


def latent_structure(density: LogDensity) -> str | None:
    """Say what would make repeated rows mislead this model, if anything would."""
    graph, rng = density.graph, np.random.default_rng(0)
    if not graph.continuous.all():
        name = graph.slot_of(int(graph.continuous.argmin())).name
        return f"The model has a discrete latent variable, {name!r}."
    if graph.imputed:
        return f"The model imputes {graph.imputed[0]!r}, which is a latent value in some rows."
    probe = _Probe(density.with_noncentred(np.zeros(graph.switches)), rng)
    start_units, tried = probe.units(graph.start), []
    for width in _WIDTHS:
        point = probe.near(graph.start, width * start_units)
        units = probe.units(point)
        spots = probe.blind_spots(probe.slopes(point, units))
        if not spots:
            return None
        tried.append((spots, point, units))
    spots, point, units = min(tried, key=lambda each: len(each[0]))
    if len(point) - len(spots) >= len(graph.rows.labels):
        return f"The model has {len(point):,} parameters for only {len(graph.rows.labels):,} rows."
    if wide := [spot for spot in spots if len(spot.others) > 1]:
        # In the effects' own units, a shift takes the same shares at any point.
        other = probe.near(point, units)
        slopes = (
            probe.slopes(other, units)
            * probe.stretches(point, units)
            / probe.stretches(other, units)
        )
        # A true scale is in a short variable, and is the better reason to give.
        for spot in sorted(wide, key=lambda spot: graph.slot_of(spot.coordinate).size):
            undone = slopes[:, spot.others] @ spot.shares[:, None]
            if probe.shares(undone, slopes[:, spot.coordinate], _NOISE_MARGIN) is None:
                if graph.slot_of(spot.coordinate).size > FEW_VALUES:
                    return _traded_off(probe, np.append(spot.others, spot.coordinate))
                scales = _find_scales(probe, wide, point, other, units) or [spot]
                return _in_words(probe, [(scale.coordinate, scale.others) for scale in scales])
    narrow = [spot for spot in spots if len(spot.others) < 2]
    # All at once first: most models have none, and some have hundreds of such spots.
    if len(narrow) == 1 or (narrow and len(probe.rescaled(point, units, narrow))):
        for spot in narrow:
            if len(effects := probe.rescaled(point, units, [spot])):
                return _in_words(probe, [(spot.coordinate, effects)])
    return None


def _find_scales(
    probe: "_Probe", spots: list[_BlindSpot], point: Array, other: Array, units: Array
) -> list[_BlindSpot]:
    """Return those of ``spots`` that are scales of effects.

    The standard scores that undo a slope's move depend on their scale, so the slope looks like one
    too. Only a true scale's shares depend on the scores themselves, which move here to ``other``.
    """
    spots = [spot for spot in spots if probe.graph.slot_of(spot.coordinate).size <= FEW_VALUES]
    moved = other.copy()
    coordinates = [spot.coordinate for spot in spots]
    moved[coordinates] = point[coordinates]
    stretch = probe.stretches(point, units) / probe.stretches(moved, units)
    slopes = probe.slopes(moved, units) * stretch

    def is_scale(spot: _BlindSpot) -> bool:
        undone = slopes[:, spot.others] @ spot.shares[:, None]
        return probe.shares(undone, slopes[:, spot.coordinate], _NOISE_MARGIN) is None

    return list(filter(is_scale, spots))


def _in_words(probe: "_Probe", scales: list[tuple[int, Array]]) -> str:
    """Each of ``scales`` is a coordinate, with those of the effects whose spread it sets."""
    clauses: dict[str, str] = {}
    for scale, effects in scales:
        names = Counter(probe.graph.slot_of(int(effect)).name for effect in effects)
        name = probe.graph.slot_of(scale).name
        clauses.setdefault(name, f"{name!r} sets the spread of {names.most_common(1)[0][0]!r}")
    return f"The model is hierarchical: {', and '.join([*clauses.values()][:_MAX_NAMED_SCALES])}."


def _traded_off(probe: "_Probe", coordinates: Array) -> str:
    slots = {probe.graph.slot_of(int(each)) for each in coordinates}
    name = max(slots, key=lambda slot: (slot.size, slot.name)).name
    return f"The model has latent effects, {name!r}, whose scale only the priors set."


class _Probe:
    """Differences of the log prior, and of some rows' log-likelihoods."""

    def __init__(self, density: LogDensity, rng: np.random.Generator) -> None:
        self.graph, self._density, self._rng = density.graph, density, rng
        self._rows = len(self.graph.rows.labels)
        self._seen = np.sort(rng.permutation(self._rows)[:_MOST_ROWS])
        self._step = 16 * self.graph.rounding ** (1 / 3)

    def _prior(self, positions: Array) -> Array:
        return self._density.values(positions[None], np.zeros((1, self._rows)))[0]

    def _pointwise(self, positions: Array) -> Array:
        parts = chunks(len(positions), _CHUNK_VALUES // self._rows)
        return np.vstack(
            [self._density.pointwise(positions[part])[:, self._seen] for part in parts]
        )

    @np.errstate(all="ignore")
    def units(self, point: Array, with_rows: bool = True) -> Array:
        """For each coordinate, a move that changes the density modestly."""
        units, todo = np.ones(len(point)), np.arange(len(point))
        for _ in range(16):
            moved = np.vstack([point, point + np.diag(units)[todo]])
            prior = self._prior(moved)
            change = np.abs(prior[1:] - prior[0])
            if with_rows:
                rows = self._pointwise(moved)
                change = np.maximum(
                    change, (np.abs(rows[1:] - rows[0]) / (1 + np.abs(rows[0]))).max(1)
                )
            ratio = _MODEST_CHANGE / np.nan_to_num(change, nan=np.inf)
            off = (ratio < 1 / 3) | (ratio > 6)
            units[todo[off]] *= np.sqrt(ratio[off]).clip(1 / 16, 16)
            if not len(todo := todo[off]):
                break
        return units

    def near(self, point: Array, reach: Array, with_rows: bool = True) -> Array:
        """A point in general position, drawn in until the density is finite there."""
        move = reach * self._rng.uniform(0.3, 1, len(point)) * self._rng.choice([-1, 1], len(point))
        counts = np.full((1, self._rows), float(with_rows))
        for _ in range(60):
            if np.isfinite(self._density.values((point + move)[None, None], counts)).all():
                break
            move /= 2
        return point + move

    @np.errstate(all="ignore")
    def slopes(self, point: Array, units: Array) -> Array:
        """Rows x coordinates: central differences, relative to each row's own size."""
        steps = np.diag(self._step * units)
        rows = self._pointwise(np.vstack([point, point + steps, point - steps]))
        up, down = np.split((rows[1:] - rows[0]) / (1 + np.abs(rows[0])), 2)
        bend = np.abs(up + down) - _NOISE_MARGIN * self.graph.rounding
        smooth = (bend <= _KINK * np.nanmax(np.abs(up - down), 1, keepdims=True)).all(0)
        return np.where(smooth, up - down, 0).T

    def stretches(self, point: Array, units: Array) -> Array:
        return self.graph.stretches(point, self._step * units)

    def shares(self, columns: Array, target: Array, margin: float = 1) -> Array | None:
        """The multiples of ``columns`` that add up to ``target``, or None if none do."""
        sizes = np.linalg.norm(columns, axis=0).clip(1e-300)
        shares = np.linalg.lstsq(columns / sizes, target)[0] / sizes
        error = self._error(np.linalg.norm(target)) + np.linalg.norm(shares * self._error(sizes))
        if np.linalg.norm(target - columns @ shares) > margin * error:
            return None
        return np.where(np.abs(shares) * sizes > _NOISE_MARGIN * error, shares, 0)

    def _error(self, size: Array | float) -> Array | float:
        """What truncation and rounding may leave in a column of this size."""
        return _NOISE_MARGIN * (
            self._step**2 * size / 6 + self.graph.rounding * len(self._seen) ** 0.5
        )

    def blind_spots(self, slopes: Array) -> list[_BlindSpot]:
        """Effects come first, so that it is the scalars above them that the rows cannot see."""
        sizes = [slot.size for slot in self.graph.slots]
        lengths = np.repeat(sizes, sizes)
        # Orthogonal to start with, the rows that are left are few, and lstsq is quick.
        small, seen, spots = np.linalg.qr(slopes, "r"), np.empty(0, int), []
        for coordinate in np.lexsort([(slopes != 0).sum(0), -lengths]):
            shares = self.shares(small[:, seen], small[:, coordinate])
            if shares is None:
                seen = np.append(seen, coordinate)
            else:
                spots.append(_BlindSpot(int(coordinate), seen[shares != 0], shares[shares != 0]))
        return sorted(spots, key=lambda spot: spot.coordinate)

    @np.errstate(all="ignore")
    def rescaled(self, point: Array, units: Array, spots: list[_BlindSpot]) -> Array:
        """The coordinates, if several, whose prior these moves change by more than a shift."""
        move = np.zeros(len(point))
        for spot in spots:
            weight = self._rng.uniform(0.5, 1)
            move[spot.coordinate] += weight
            move[spot.others] -= weight * spot.shares
        move, rest = _PRIOR_STEP * units * move / np.abs(move).max(), np.flatnonzero(move == 0)
        if len(rest) < 2:
            return rest[:0]
        own = self.units(point, with_rows=False) * (move == 0)
        steps, found = np.diag(_PRIOR_STEP * own)[rest], []
        for _ in range(2):
            centre = self.near(point, own, with_rows=False)
            corners = [centre + a * steps + b * move for a in (1, 0, -1) for b in (1, 0, -1)]
            prior = self._prior(np.concatenate(corners)).reshape(3, 3, -1)
            noise = _NOISE_MARGIN**2 * self.graph.rounding * (1 + np.abs(prior[1, 1]))
            pull = (prior[0, 0] - prior[0, 2] - prior[2, 0] + prior[2, 2]) / 4
            bend = prior[0, 1] - 2 * prior[1, 1] + prior[2, 1]
            found.append([np.where(np.abs(each) > noise, each, 0) for each in (pull, bend)])
        # A shift moves each effect's prior by pull over bend, wherever that effect is.
        (pull, bend), (other_pull, other_bend) = found
        pulled = (pull != 0) & (other_pull != 0)
        shifted = np.isclose(pull / bend, other_pull / other_bend, rtol=_SAME_SHIFT, atol=0) & (
            bend != 0
        )
        # A shift of logs is a scale.
        logs = np.array([self.graph.slot_of(int(each)).transformed for each in rest], bool)
        effects = rest[pulled & (~shifted | logs)]
        return effects if len(effects) > 1 else effects[:0]
