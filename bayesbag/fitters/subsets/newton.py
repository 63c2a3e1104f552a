"""The kernel for other responses: one model's mode in one bag, and its evidence by Laplace."""

import math
from typing import NamedTuple

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.subsets.arithmetic import HELPER, KERNEL, add_multiple, dot, exp, log
from bayesbag.fitters.subsets.quadratic import columns_of

BINOMIAL, POISSON, NEGATIVE_BINOMIAL = range(3)

DISPERSION_SD = 3.0
"""Of the normal prior, about 0, on the log of a negative binomial's alpha."""
_ROWS_AT_ONCE = 512
"""So that a model's columns stay in the processor's nearest cache."""

_CLOSE = 1e-7
"""Newton's method stops when a step would gain half of this in the log posterior, times the square
of the bag's size. That gain is added, and leaves an error of about 0.01 in the determinant."""
_ROUNDING = 1e-5
_MOST_PASSES = 200
_LARGEST_LOG_MEAN = 300.0
_LARGEST_DISPERSION_STEP = 2.0
"""In log alpha, where the log posterior need not be concave."""
_SHARP_DISPERSION = 0.6
"""The sd of log alpha times the parameters. Under it, Laplace's error in alpha is below 0.03."""
_SPACING, _LARGEST_SPACING, _FADED, _ROUGHLY = 1.8, 1.0, 9.0, 0.1
"""Otherwise nodes are so many sds apart, and stop where the log posterior has fallen by so much.
At each, Newton's method stops early."""


class GlmBag(NamedTuple):
    """The rows that a bag holds, and its prior. Column 0 is the intercept."""

    family: int
    x: Array
    """Columns x rows."""
    y: Array
    trials: Array
    offset: Array
    counts: Array
    values: Array
    """For a negative binomial: each distinct response, and under it how often the bag has it."""
    precision: Array
    """Of the prior on all the columns."""
    least: Array
    """A column whose pivot in ``precision`` is no more than this depends on the others."""
    guess: Array
    """The Gram matrix of a quadratic that is near the log posterior. A fit starts at its mode."""
    dispersion: float
    """And at this log alpha."""
    null: Array
    """The intercept, log alpha and log posterior of the empty model, for when that is better."""
    joint: bool = False
    """Whether to stop at the joint mode with alpha, and not integrate over it."""


class Mode(NamedTuple):
    """Room for a fit. It then holds it: for ``columns``, and last for any log alpha."""

    columns: Array
    rank: Array
    """One number: how many ``columns`` there are, now that dependent ones are left out."""
    peak: Array
    """One number: the log posterior at the mode."""
    at: Array
    root: Array
    """The lower Cholesky factor of minus the Hessian."""
    step: Array
    slope: Array
    kept: Array
    by_row: Array
    """4 x rows, of which the second and third are left with each row's score and weight."""
    appeal: Array
    """For a search to use."""

    @classmethod
    def room_for(cls, bag: GlmBag) -> "Mode":
        size, rows = len(bag.x) + 1, len(bag.y)
        at, step, slope, appeal = np.empty((4, size))
        numbers, root, kept = np.empty(size, np.int64), np.empty((size, size)), np.empty((2, size))
        rank, peak = np.zeros(1, np.int64), np.zeros(1)
        return cls(numbers, rank, peak, at, root, step, slope, kept, np.empty((4, rows)), appeal)


@numba.njit(**HELPER)
def _factor_row(root: Array, row: int) -> float:
    """Turn one more row of a matrix into that of its Cholesky factor, but for the pivot."""
    for place in range(row):
        left = root[row, place] - dot(root[row, :place], root[place, :place])
        root[row, place] = left / root[place, place]
    return root[row, row] - dot(root[row, :row], root[row, :row])


@numba.njit(**HELPER)
def _forward(root: Array, values: Array) -> float:
    """Solve by the factor, in place. Returns the square of the solution's length."""
    for row in range(len(values)):
        values[row] = (values[row] - dot(root[row, :row], values[:row])) / root[row, row]
    return dot(values, values)


@numba.njit(**HELPER)
def _solve(root: Array, values: Array, rank: int) -> tuple[float, float]:
    """Factor and solve, in place. Returns values' inverse values, and half the log determinant."""
    volume = 0.0
    for row in range(len(values)):
        square = root[row, row]
        least = 1e-14 * square if row < rank else 1 / DISPERSION_SD**2
        root[row, row] = math.sqrt(max(_factor_row(root, row), least))
        volume += log(root[row, row])
    gain = _forward(root, values)
    for row in range(len(values) - 1, -1, -1):
        values[row] /= root[row, row]
        add_multiple(values[:row], -values[row], root[row, :row])
    return gain, volume


@numba.njit(**HELPER)
def _log_gamma(x: float) -> tuple[float, float, float]:
    """With its first two derivatives, by recurrence and then Stirling's series."""
    value, first, second = math.lgamma(x), 0.0, 0.0
    while x < 8:
        first, second, x = first - 1 / x, second + 1 / (x * x), x + 1
    z = 1 / (x * x)
    first += log(x) - 0.5 / x - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    second += (1 + 0.5 / x + z * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z / 30)))) / x
    return value, first, second


@numba.njit(**HELPER)
def _log_posterior(bag: GlmBag, fit: Mode, rank: int) -> float:
    """At ``fit.at``. It leaves the gradient in ``slope``, and minus the Hessian in ``root``.

    A negative binomial is a binomial with y + alpha trials and log odds of eta - log alpha.
    """
    columns, slope, hessian = fit.columns, fit.slope, fit.root
    dispersed = bag.family == NEGATIVE_BINOMIAL
    shift = fit.at[rank] if dispersed else 0.0
    alpha, value = exp(shift) * dispersed, 0.0
    for a in range(rank):
        slope[a], hessian[rank, a] = 0.0, 0.0
        for b in range(rank):
            slope[a] -= bag.precision[columns[a], columns[b]] * fit.at[b]
            hessian[a, b] = bag.precision[columns[a], columns[b]]
        value += slope[a] * fit.at[a] / 2
    scores, weights, chances, softs = 0.0, 0.0, 0.0, 0.0
    for low in range(0, len(bag.y), _ROWS_AT_ONCE):
        high = min(low + _ROWS_AT_ONCE, len(bag.y))
        y, trials, counts = bag.y[low:high], bag.trials[low:high], bag.counts[low:high]
        eta, score = fit.by_row[0, : len(y)], fit.by_row[1, low:high]
        weight, link = fit.by_row[2, low:high], fit.by_row[3, : len(y)]
        offset = bag.offset[low:high]
        for row in range(len(y)):
            eta[row] = offset[row] - shift
        for a in range(rank):
            add_multiple(eta, fit.at[a], bag.x[columns[a], low:high])
        if bag.family == POISSON:
            for row in range(len(y)):
                mean = exp(eta[row] if eta[row] < _LARGEST_LOG_MEAN else _LARGEST_LOG_MEAN)
                value += counts[row] * (y[row] * eta[row] - mean)
                score[row], weight[row] = counts[row] * (y[row] - mean), counts[row] * mean
        else:
            for row in range(len(y)):
                odds = exp(-abs(eta[row]))
                larger, tries = 1 / (1 + odds), trials[row] + alpha
                chance = larger if eta[row] > 0 else odds * larger
                soft = log(1 + odds) + (eta[row] if eta[row] > 0 else 0.0)
                value += counts[row] * (y[row] * eta[row] - tries * soft)
                own_score = counts[row] * (y[row] - tries * chance)
                own_weight = counts[row] * tries * odds * larger * larger
                score[row], weight[row] = own_score, own_weight
                link[row] = alpha * counts[row] * chance - own_weight
                scores, weights = scores + own_score, weights + own_weight
                chances, softs = chances + counts[row] * chance, softs + counts[row] * soft
        for a in range(rank):
            x = bag.x[columns[a], low:high]
            slope[a] += dot(x, score)
            if dispersed:
                hessian[rank, a] += dot(x, link)
            for row in range(len(y)):
                eta[row] = x[row] * weight[row]
            for b in range(a + 1):
                hessian[a, b] += dot(eta, bag.x[columns[b], low:high])
    if dispersed:
        base, first, second = _log_gamma(alpha), -softs, 0.0
        for place in range(bag.values.shape[1]):
            own, times = _log_gamma(bag.values[0, place] + alpha), bag.values[1, place]
            value += times * (own[0] - base[0])
            first, second = first + times * (own[1] - base[1]), second + times * (own[2] - base[2])
        value -= (shift / DISPERSION_SD) ** 2 / 2 + log(DISPERSION_SD)
        slope[rank] = alpha * first - scores - shift / DISPERSION_SD**2
        curvature = alpha * (2 * chances + first + alpha * second) - weights
        hessian[rank, rank] = 1 / DISPERSION_SD**2 - curvature
    return value


@numba.njit(**HELPER)
def _keep_independent(bag: GlmBag, fit: Mode, given: int) -> tuple[int, float]:
    """The number of columns that stay, and half the log determinant of their prior precision."""
    columns, root, kept, volume = fit.columns, fit.root, 0, 0.0
    for place in range(1, given):
        column = columns[kept + 1] = columns[place]
        for other in range(kept + 1):
            root[kept, other] = bag.precision[column, columns[other + 1]]
        pivot = _factor_row(root, kept)
        if pivot > bag.least[column]:
            root[kept, kept] = math.sqrt(pivot)
            volume, kept = volume + log(pivot) / 2, kept + 1
    return kept + 1, volume


@numba.njit(**HELPER)
def _climb(bag: GlmBag, fit: Mode, size: int, floor: float, close: float) -> float:
    """Newton's method in the first ``size`` parameters, from ``fit.at``; or from the empty model,
    if the log posterior there is under ``floor``.

    Returns the log posterior at the mode, less half the log determinant. NaN if it fails.
    """
    rank, at, step, best = fit.rank[0], fit.at[:size], fit.step[:size], floor
    for attempt in range(_MOST_PASSES):
        value = _log_posterior(bag, fit, rank)
        if value >= best - _ROUNDING - 1e-12 * abs(best):
            for a in range(size):
                step[a] = fit.slope[a]
            gain, volume = _solve(fit.root, step, rank)
            best, length = value, 1.0
            if size > rank:
                length = min(1.0, _LARGEST_DISPERSION_STEP / abs(step[rank]))
            for a in range(size):
                step[a] *= length
                at[a] += step[a]
            if gain < close:
                fit.peak[0] = value
                return value + gain / 2 - volume
        elif attempt == 0:
            for a in range(size):
                at[a] = bag.null[0] if a == 0 else bag.null[1] if a == rank else 0.0
            best = -np.inf
        else:
            for a in range(size):
                step[a] /= 2
                at[a] -= step[a]
    return np.nan


@numba.njit(**HELPER)
def _over_dispersion(bag: GlmBag, fit: Mode, sd: float) -> float:
    """As ``_climb``, but by the trapezoid rule in log alpha, outwards from the joint mode.

    With few rows, or near the Poisson, that posterior is skewed, and it may have a second mode.
    The fit is left at the heaviest node.
    """
    rank, spacing = fit.rank[0], min(_SPACING * sd, _LARGEST_SPACING)
    centre, heaviest, top, total = fit.kept[0], fit.kept[1], -np.inf, 0.0
    for a in range(rank + 1):
        centre[a] = fit.at[a]
    for direction in (1, -1):
        for a in range(rank):
            fit.at[a] = centre[a]
        for node in range(direction < 0, _MOST_PASSES):
            fit.at[rank] = centre[rank] + direction * node * spacing
            value = _climb(bag, fit, rank, -np.inf, _ROUGHLY)
            if not value > top - _FADED:
                break
            for a in range(rank + 1 if value > top else 0):
                heaviest[a] = fit.at[a]
            total = total * exp(min(top - value, 0.0)) + exp(min(value - top, 0.0))
            top = max(top, value)
    for a in range(rank + 1):
        fit.at[a] = heaviest[a]
    _climb(bag, fit, rank, -np.inf, _ROUGHLY)
    return top + log(total * spacing / math.sqrt(2 * math.pi)) if total else np.nan


@numba.njit(**HELPER)
def fit_model(bag: GlmBag, member: Array, starts: Array, fit: Mode) -> float:
    """Find the mode, and return the log evidence up to the bag's constant; NaN if it fails."""
    rank, prior_volume = _keep_independent(bag, fit, columns_of(member, starts, fit.columns))
    fit.rank[0], dispersed = rank, bag.family == NEGATIVE_BINOMIAL
    for a in range(rank):
        fit.at[a] = bag.guess[fit.columns[a], len(bag.least)]
        for b in range(a + 1):
            fit.root[a, b] = bag.guess[fit.columns[a], fit.columns[b]]
    _solve(fit.root, fit.at[:rank], rank)
    fit.at[rank] = bag.dispersion
    value = _climb(
        bag, fit, rank + dispersed, bag.null[2], min(_CLOSE * bag.counts.sum() ** 2, _ROUGHLY)
    )
    if dispersed and not bag.joint and not np.isnan(value):
        sd = 1 / fit.root[rank, rank]
        if sd * (rank + 1) > _SHARP_DISPERSION:
            value = _over_dispersion(bag, fit, sd)
    return value + prior_volume + math.log(2 * math.pi) / 2


@numba.njit(**HELPER)
def add_moments(fit: Mode, to_intercept: Array, moments: Array) -> None:
    """Add each coefficient's mean and mean square, with the user's intercept in place 0."""
    rank, work = fit.rank[0], fit.step
    for a in range(rank):
        mean = 0.0
        for b in range(rank):
            work[b] = to_intercept[fit.columns[b]] if a == 0 else 1.0 * (a == b)
            mean += work[b] * fit.at[b]
        moments[0, fit.columns[a]] += mean
        moments[1, fit.columns[a]] += mean * mean + _forward(fit.root, work[:rank])


class Fitted(NamedTuple):
    """Some models of one bag. The arrays that are empty are skipped."""

    log_evidence: Array
    modes: Array = np.empty((0, 0))
    """Models x columns. A column that a model lacks is left as it is."""
    moments: Array = np.empty((0, 2, 0))
    """Models x 2 x columns, as ``add_moments`` gives them."""


@cached_kernel(**KERNEL)
def fit_models(
    bag: GlmBag, members: Array, starts: Array, to_intercept: Array, fit: Mode, out: Fitted
) -> None:
    for model in range(len(members)):
        out.log_evidence[model] = fit_model(bag, members[model], starts, fit)
        for place in range(fit.rank[0] if len(out.modes) else 0):
            out.modes[model, fit.columns[place]] = fit.at[place]
        if len(out.moments):
            add_moments(fit, to_intercept, out.moments[model])


@cached_kernel(**KERNEL)
def spread_at_modes(
    bag: GlmBag, members: Array, owners: Array, starts: Array, fit: Mode, modes: Array, noise: Array
) -> bool:
    """For draws x (columns, and log alpha): fill in the mode of the model that owns each, and give
    its standard normal ``noise`` the covariance there. False if some model has no mode."""
    for model in range(len(members)):
        if np.isnan(fit_model(bag, members[model], starts, fit)):
            return False
        rank, work = fit.rank[0], fit.step
        size = rank + (bag.family == NEGATIVE_BINOMIAL)
        for draw in range(len(owners)):
            if owners[draw] == model:
                for place in range(noise.shape[1]):
                    work[place], noise[draw, place] = noise[draw, place], 0.0
                for row in range(size - 1, -1, -1):
                    column = fit.columns[row] if row < rank else noise.shape[1] - 1
                    modes[draw, column] = fit.at[row]
                    noise[draw, column] = work[row] / fit.root[row, row]
                    add_multiple(work[:row], -noise[draw, column], fit.root[row, :row])
    return True
