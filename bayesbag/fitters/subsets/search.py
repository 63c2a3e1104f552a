"""Search the models of each bag with Markov chains, and check that the chains agree."""

import copy
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Self

import numpy as np
from scipy.special import logsumexp

from bayesbag.common import validate
from bayesbag.common.arrays import Array, digest, standard_error
from bayesbag.fitters.protocol import BagError
from bayesbag.fitters.subsets.candidates import Candidates, OneBag
from bayesbag.fitters.subsets.corrected_chains import glm_chains
from bayesbag.fitters.subsets.gibbs import Chains, Walker, gaussian_chains
from bayesbag.fitters.subsets.glm_candidates import no_mode
from bayesbag.fitters.subsets.moves import Moves, more_jumps, moves_in
from bayesbag.fitters.subsets.newton import Mode
from bayesbag.fitters.subsets.subsets_fits import (
    DRAWS,
    FOLDS,
    LARGEST_GAP,
    STANDARD_MODELS,
    SearchedFits,
    SearchedStandard,
    distinct,
    keys_of,
    packed,
    unpacked,
)
from bayesbag.fitters.subsets.subsets_fitter import SubsetsFitter
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch

_WANTED_ERROR, _LARGEST_ERROR = 0.005, 0.03
"""Of any standard inclusion: the chains stop at the first, and fail if they end above the last."""
_PATIENCE, _MOST_SWEEPS = 2**21, 2**16
"""Past so many sweeps x terms, they settle for an error that grows in step. And their limit."""
_PILOT_DRAWS, _PILOTS = 128, 2
"""Short rounds that find the modes, and the model near which a stand-in must be good."""
_LISTED = 1024
"""Leading models whose exact evidences, and share of the draws, give the total evidence."""
_BAG_SD, _MOST_FIRST_THIN = 0.15, 16
"""A bag's chains begin long enough for this error in any inclusion, judged on all the data."""
_BAG_ROUNDS = 7
"""A bag's two chains run twice as long until they agree, in up to so many rounds."""
_MOST_UNSETTLED = 3
"""Of a block's bags, whose chains never agree. So few stay, and the stated errors count them."""
_MOST_UNDONE, _TESTED = 0.25, 6
"""Where exact fits undo more of a stand-in's sweeps, so many single terms follow each, not one."""
_MANY_TERMS, _PARTS = 256, 4
"""With so many, and rows to spare, chains mix in one dear sweep. A draw follows a part of one."""
_WARMUP = 16
"""Draws that a bag's chain makes before it keeps any."""


class SearchFitter(SubsetsFitter[Candidates, SearchedFits, SearchedStandard]):
    method, block_size = "search", 16
    _standard: SearchedStandard

    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        self._moves = moves_in(candidates.space, candidates.size_priors, candidates.table[:, :-1])
        self._smallest = np.arange(len(candidates.terms)) < candidates.space.forced

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.method)

    def _room(self, starts: Array, seeds: Array, draws: int, thin: int, warmup: int) -> Chains:
        (count, terms), columns = starts.shape, self.parameters
        return Chains(
            (seeds * 2**53).astype(np.uint64),
            warmup,
            thin,
            starts.copy(),
            np.zeros((count, terms)),
            np.zeros((count, 2, columns)),
            np.empty((count, draws, terms), bool),
            np.zeros((count, draws * self.modes // DRAWS, columns), np.float32),
            np.zeros(count),
        )

    def _run(
        self, bag: OneBag, moves: Moves, chains: Chains, careful: bool, parts: int = 1
    ) -> Chains:
        """One round of chains, with averages in place of the kernel's sums."""
        draws = chains.drawn.shape[1]
        shared = bag.quadratic, moves, self.candidates.basis[0], Walker.room_for(moves.starts)
        if bag.glm is None:
            gaussian_chains(*shared, chains, parts)
            chains.moments[:, 1] += np.inf if bag.quadratic.shape <= 1 else 0
        else:
            fits = Mode.room_for(bag.glm), Mode.room_for(bag.glm)
            if not glm_chains(bag.glm, *shared, fits, chains, _TESTED if careful else 1):
                raise no_mode(bag.number)
        steps = draws * chains.thin
        inclusion = np.where(self._smallest, 1, chains.inclusion * parts / steps).clip(0, 1)
        moments, undone = chains.moments / draws, chains.undone / steps
        return chains._replace(inclusion=inclusion, moments=moments, undone=undone)

    def _disagreement(self, bag: int, inclusion: Array, sweeps: int) -> BagError:
        apart = np.ptp(inclusion, axis=0)
        terms = np.flatnonzero(apart > apart.max() / 2)
        return BagError(
            bag,
            f"its chains of models still disagree, after {sweeps:,} sweeps each, about "
            f"{validate.listed(self.candidates.terms[term].name for term in terms)}, whose "
            f"inclusion differs by up to {apart.max():.2f}. Put such terms in always=, leave some "
            "out, or use method='enumerate'. With many terms for the rows, use "
            "model_prior='beta-binomial'.",
        )

    def _dispersed(self, rng: np.random.Generator) -> Array:
        """Starts from the smallest model to the largest that the rows allow.

        A set of terms that matters only as a whole is found from above, and never from below.
        """
        space, rows = self.candidates.space, len(self.rows.labels)
        starts = np.tile(self._smallest, (FOLDS, 1))
        for start, share in zip(starts, np.linspace(0, 1, FOLDS) ** 3, strict=True):
            order = space.forced + rng.permutation(space.free)
            fitting = np.searchsorted(np.cumsum(space.widths[order]), rows * 3 // 4)
            start[order[: round(share * min(int(fitting), space.most_free))]] = True
            start &= ~(space.needs & ~start).any(1)
        return starts

    def _standard_round(
        self, pool: Executor, last: Chains, jumps: Array, seeds: Array, draws: int, thin: int
    ) -> Chains:
        """Go on from where each chain ended, with any stand-in made where they have been."""
        moves, likely = self._moves.with_jumps(jumps), last.inclusion.mean(0) > 0.5

        def run(start: Array, seed: Array) -> Chains:
            bag = self.candidates.whole(likely)
            room = self._room(start[None], seed[None], draws, thin, _WARMUP)
            return self._run(bag, moves, room, careful=_is_misguided(last))

        each = zip(*pool.map(run, last.ends, seeds), strict=True)
        return Chains._make(np.concatenate(own) if np.ndim(own[0]) else own[0] for own in each)

    def fit_standard(self, bags: Bags, cores: int) -> SearchedStandard:
        rng = Batch.whole(len(self.rows.labels), bags.seed).generator("search")
        draws, jumps = STANDARD_MODELS // FOLDS, np.empty((0, len(self._smallest)), bool)
        chains = self._room(self._dispersed(rng), rng.random(FOLDS), 0, 0, 0)
        with ThreadPoolExecutor(cores) as pool:
            for _ in range(_PILOTS):
                chains = self._standard_round(
                    pool, chains, jumps, rng.random(FOLDS), _PILOT_DRAWS, 1
                )
                jumps = more_jumps(jumps, chains.inclusion)
            each: list[Chains] = []
            thin, spent = 1, 0
            while True:
                earlier, known = chains.drawn, len(jumps)
                chains = self._standard_round(pool, chains, jumps, rng.random(FOLDS), draws, thin)
                each, spent = [*each, chains], spent + thin * draws
                lengths = np.array([own.thin for own in each])
                inclusion = np.average([own.inclusion for own in each], 0, lengths)
                errors, sweeps = standard_error(inclusion), lengths.sum() * draws
                effort = spent * len(self._smallest) * (1 + _TESTED * _is_misguided(chains))
                enough = min(_WANTED_ERROR * max(effort / _PATIENCE, 1), _LARGEST_ERROR)
                if errors.max() <= enough or spent >= _MOST_SWEEPS / 2:
                    break
                # The last round gives the draws, so it is at least half of the run.
                longer = np.clip((errors.max() / enough) ** 2 - 1, 1, 3)
                thin = min(int(np.ceil(longer * lengths.sum())), (_MOST_SWEEPS - spent) // draws)
                if len(jumps := more_jumps(jumps, chains.inclusion)) > known:
                    each = []
        moments = np.average([own.moments for own in each], 0, lengths)
        if errors.max() > _LARGEST_ERROR:
            raise self._disagreement(STANDARD, inclusion, sweeps)

        bag = self.candidates.whole(inclusion.mean(0) > 0.5)
        log_listed, listed_share = self._listed(bag, packed(earlier), packed(chains.drawn))
        needed = FOLDS * sweeps * (errors.max() / _BAG_SD) ** 2
        return SearchedStandard(
            inclusion=inclusion.mean(0)[None],
            coefficients=self.candidates.coefficients(moments.mean(0)[None], bag.level),
            drawn=packed(chains.drawn).reshape(1, STANDARD_MODELS, -1),
            modes=chains.modes.reshape(1, -1, self.parameters) if self.modes else None,
            inclusion_mcse=errors[None],
            chain_means=self.candidates.coefficients(moments, bag.level).mean[None],
            log_listed=np.array([log_listed]),
            listed_share=listed_share[None],
            sweeps=np.array([sweeps]),
            thin=np.clip([round(2 * needed / DRAWS)], 1, _MOST_FIRST_THIN),
            jumps=jumps[None],
        )

    def _listed(self, bag: OneBag, earlier: Array, later: Array) -> tuple[float, Array]:
        """The total evidence is that of a list of models, over its share of later draws."""
        models, place = distinct(earlier)
        models = models[np.argsort(-np.bincount(place.ravel()), kind="stable")[:_LISTED]]
        members = unpacked(models, len(self._smallest))
        log_weights = self.candidates.log_weights(bag, members)
        return float(logsumexp(log_weights)), np.isin(keys_of(later), keys_of(models)).mean(1)

    def started(self, standard: SearchedStandard) -> Self:
        fitter = copy.copy(self)
        fitter._standard = standard
        return fitter

    def fit(self, batch: Batch) -> SearchedFits:
        moves = self._moves.with_jumps(self._standard.jumps[0])
        seeds = batch.uniforms("search", _BAG_ROUNDS + 1, 2)
        each, unsettled = [], 0
        for counts, number, own in zip(batch.counts, batch.bag_ids, seeds, strict=True):
            chains, _, length = found = self._searched(moves, counts, number, own)
            each.append(found)
            unsettled += np.ptp(chains.inclusion, axis=0).max() > LARGEST_GAP
            if unsettled > _MOST_UNSETTLED:
                raise self._disagreement(number, chains.inclusion, length)
        by_bag, levels, sweeps = zip(*each, strict=True)
        chains = Chains._make(map(np.array, zip(*by_bag, strict=True)))
        return SearchedFits(
            inclusion=chains.inclusion.mean(1),
            coefficients=self.candidates.coefficients(chains.moments.mean(1), np.array(levels)),
            drawn=packed(chains.drawn).reshape(len(batch), DRAWS, -1),
            modes=chains.modes.reshape(len(batch), self.modes, -1) if self.modes else None,
            gap=chains.inclusion[:, 0] - chains.inclusion[:, 1],
            sweeps=np.array(sweeps),
        )

    def _searched(
        self, moves: Moves, counts: Array, number: int, seeds: Array
    ) -> tuple[Chains, float, int]:
        """One chain from a draw for all the data, and one from the smallest model; with the bag's
        level, and the chains' sweeps."""
        standard, thin = self._standard, int(self._standard.thin[0])
        assert standard.drawn is not None
        draw = standard.drawn[0, int(seeds[-1, 0] * STANDARD_MODELS)]
        starts = np.array([unpacked(draw, len(self._smallest)), self._smallest])
        bag = self.candidates.one_bag(counts, number, standard.inclusion[0] > 0.5)
        roomy = bag.glm is None and thin == 1 and _MANY_TERMS <= self.parameters < len(counts) / 2
        for attempt in range(_BAG_ROUNDS):
            room = self._room(starts, seeds[attempt], DRAWS // 2, thin, _WARMUP * thin)
            parts = _PARTS if roomy and not attempt else 1
            chains = self._run(bag, moves, room, attempt > 0, parts)
            misguided = not attempt and _is_misguided(chains)
            if np.ptp(chains.inclusion, axis=0).max() <= LARGEST_GAP and not misguided:
                break
            starts, thin = chains.ends, 2 * thin
            moves = moves.with_jumps(more_jumps(standard.jumps[0, :0], chains.inclusion))
            if bag.glm is not None:
                bag = self.candidates.one_bag(counts, number, chains.inclusion.max(0) > 0.5)
        return chains, bag.level, chains.thin * DRAWS // (2 * parts)


def _is_misguided(chains: Chains) -> bool:
    return bool(chains.undone.max() > _MOST_UNDONE)
