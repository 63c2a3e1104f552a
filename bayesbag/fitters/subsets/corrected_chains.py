"""Chains over the models of a yes/no or counted response, in which an exact fit has the last word.

A sweep runs on a quadratic that stands in for the likelihood, and one fit accepts or undoes it.
Near separation no one quadratic serves, so single terms are also proposed by the score and Wald
tests of the present fit.
"""

import math

import numba
import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.common.caches import cached_kernel
from bayesbag.fitters.subsets import gibbs, swept
from bayesbag.fitters.subsets.arithmetic import HELPER, KERNEL, exp, log
from bayesbag.fitters.subsets.gibbs import Chains, Walker, uniform
from bayesbag.fitters.subsets.moves import Moves
from bayesbag.fitters.subsets.newton import GlmBag, Mode, add_moments, fit_model
from bayesbag.fitters.subsets.quadratic import Quadratic
from bayesbag.resampling.stream_kernels import scrambled

_UNGUIDED, _WHOLE_SWEEPS = 0.1, 0.75
"""Of the proposals, so many are one move at random. Of the rest, so many are a whole sweep."""
_BLIND = 0.5
"""The weight that is spread evenly over the terms in a model, and as much over those out of it, in
case the tests are wrong."""


@numba.njit(**HELPER)
def _swept_on(
    walker: Walker, bag: Quadratic, moves: Moves, thorough: bool, nothing: Array
) -> float:
    """Run some moves, as often backwards as forwards. Returns what the stand-in says they gain."""
    stream, before = walker.stream, swept.present(walker.state, bag)
    length = total = gibbs.sweep_length(moves)
    heed = 1.0
    if uniform(stream) < _UNGUIDED:
        length, heed = 1, 0.0
    elif uniform(stream) > _WHOLE_SWEEPS:
        length = max(int(exp(uniform(stream) * log(1.0 * total))), 1)
    low = int(uniform(stream) * (total - length + 1))
    span = (low, low + length, 1) if uniform(stream) < 0.5 else (low + length - 1, low - 1, -1)
    gibbs.run_moves(walker, bag, moves, span, heed, thorough, nothing)
    return heed * (swept.present(walker.state, bag) - before)


@numba.njit(**HELPER)
def _weigh_terms(glm: GlmBag, bag: Quadratic, moves: Moves, walker: Walker, fit: Mode) -> float:
    """Put in ``fit.appeal`` how likely each term is to be proposed, and return the total."""
    state, chosen, size, whole = walker.state, walker.chosen, walker.size[0], 0.0
    score, weight, slopes, total = fit.by_row[1], fit.by_row[2], fit.step, 0.0
    for column in range(len(bag.least)):
        slopes[column] = 0.0
    for place in range(fit.rank[0]):
        slopes[fit.columns[place]] = fit.at[place]
    for row in range(len(glm.y)):
        whole += weight[row]
    for term in range(moves.forced, len(chosen)):
        after, fit.appeal[term], walker.changing[0] = size + (-1 if chosen[term] else 1), 0.0, term
        if after > moves.most_free or not gibbs.is_allowed(chosen, moves, walker.changing[:1]):
            continue
        gain = 0.0
        for column in range(moves.starts[term], moves.starts[term + 1]):
            x, pull, first, second = glm.x[column], 0.0, 0.0, 0.0
            for row in range(len(x)):
                pull += x[row] * score[row]
                first, second = first + x[row] * weight[row], second + x[row] ** 2 * weight[row]
            # How much of the column the others leave is taken from the stand-in.
            pivot, prior = state.diagonal[column], glm.precision[column, column]
            left = (pivot if pivot > 0 else -1 / pivot) / bag.gram[column, column]
            if prior > glm.least[column] and 1e-9 < left < 2:
                information = max(second - first**2 / whole, 0.0) + prior
                test = slopes[column] ** 2 * information * left
                test = test if chosen[term] else pull**2 / (information * left)
                gain += (test - log(information / prior)) / 2
        gain = (
            (-gain if chosen[term] else gain) + moves.size_priors[after] - moves.size_priors[size]
        )
        alike = size if chosen[term] else len(chosen) - moves.forced - size
        # A score test understates a term that separates some rows, as a factor's level often does.
        width = moves.starts[term + 1] - moves.starts[term]
        fit.appeal[term] = exp(min(gain, 0.0) / math.sqrt(width)) + _BLIND / alike
        total += fit.appeal[term]
    return total


@cached_kernel(**KERNEL)
def glm_chains(
    glm: GlmBag,
    bag: Quadratic,
    moves: Moves,
    to_intercept: Array,
    walker: Walker,
    fits: tuple[Mode, Mode],
    chains: Chains,
    tested: int,
) -> bool:
    """Adds as ``gaussian_chains`` does, but visits. Returns whether every fit converged.

    Each sweep is followed by ``tested`` proposals of single terms.
    """
    chosen, before, stream, draws = (
        walker.chosen,
        walker.before,
        walker.stream,
        chains.drawn.shape[1],
    )
    fit, spare = fits
    for chain in range(len(chains.seeds)):
        stream[0] = scrambled(chains.seeds[chain])
        gibbs.start_at(walker, bag, moves, chains.ends[chain])
        exact, appeal = fit_model(glm, chosen, moves.starts, fit), np.nan
        for sweep in range(-chains.warmup, draws * chains.thin):
            for turn in range(1 + tested):
                size, term, promised, changed = walker.size[0], moves.forced, 0.0, 0
                for each in range(len(chosen)):
                    before[each] = chosen[each]
                if turn:
                    if np.isnan(appeal):
                        appeal = _weigh_terms(glm, bag, moves, walker, fit)
                    left = uniform(stream) * appeal - fit.appeal[term]
                    while left > 0 and term + 1 < len(chosen):
                        term += 1
                        left -= fit.appeal[term]
                    walker.changing[0] = term
                    gibbs.change(walker, bag, moves, walker.changing[: int(fit.appeal[term] > 0)])
                else:
                    thorough = sweep + chains.warmup < gibbs.THOROUGH_SWEEPS
                    promised = _swept_on(walker, bag, moves, thorough, chains.inclusion[0, :0])
                for each in range(len(chosen)):
                    changed += before[each] != chosen[each]
                if not changed:
                    continue
                proposed, other_appeal = fit_model(glm, chosen, moves.starts, spare), np.nan
                if np.isnan(proposed + exact):
                    return False
                sizes = moves.size_priors[walker.size[0]] - moves.size_priors[size]
                if turn:
                    other_appeal = _weigh_terms(glm, bag, moves, walker, spare)
                    back = spare.appeal[term] / other_appeal
                    promised = log(fit.appeal[term] / appeal / back) - sizes
                if sweep < 0:
                    # A proposal may be so wrong about a poor start that no way out is accepted.
                    promised = min(promised, -sizes)
                if log(uniform(stream)) < proposed - exact - promised:
                    exact, appeal, fit, spare = proposed, other_appeal, spare, fit
                    continue
                changed = 0
                for each in range(len(chosen)):
                    walker.changing[changed] = each
                    changed += before[each] != chosen[each]
                gibbs.change(walker, bag, moves, walker.changing[:changed])
                chains.undone[chain] += sweep >= 0 and turn == 0
            for term in range(len(chosen) * (sweep >= 0)):
                chains.inclusion[chain, term] += chosen[term]
                chains.drawn[chain, sweep // chains.thin, term] = chosen[term]
            if sweep >= 0 and (sweep + 1) % chains.thin == 0:
                add_moments(fit, to_intercept, chains.moments[chain])
                kept, rest = divmod(sweep // chains.thin, draws // chains.modes.shape[1])
                for place in range(0 if rest else fit.rank[0]):
                    chains.modes[chain, kept, fit.columns[place]] = fit.at[place]
        for term in range(len(chosen)):
            chains.ends[chain, term] = chosen[term]
    return True
