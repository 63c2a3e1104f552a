"""The order in which a posterior's draws are laid out, which is keyed by its model and data.

Two fits with one seed share their counts and their samplers' random numbers. In one order their
draws would correlate, and a difference between the two would be too narrow.
"""

import math
import zlib

import numpy as np

from bayesbag.common.arrays import Array


def _make_generator(key: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(key.encode()))


def shuffle_bags(bag_ids: Array, key: str) -> Array:
    """Return indices that shuffle draws by their ``bag_ids``. A bag's draws keep their order."""
    ranks = _make_generator(key).permutation(int(bag_ids.max()) + 1)
    return np.argsort(ranks[bag_ids], kind="stable")


def rotate_chains(draw_count: int, key: str) -> Array:
    """Return indices that start each chain at a random draw, which keeps its autocorrelation."""
    chains = np.arange(draw_count).reshape(math.gcd(draw_count, 4), -1)
    offsets = _make_generator(key).integers(chains.shape[1], size=len(chains))
    return np.concatenate(list(map(np.roll, chains, offsets)))
