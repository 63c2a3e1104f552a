"""Some bags that are fitted together, with the random numbers that are theirs alone."""

from dataclasses import dataclass

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.resampling.streams import substream, uniforms

STANDARD = -1
"""The bag number of the fit to all the data."""


@dataclass(frozen=True)
class Batch:
    counts: Array
    """Bags x rows, as floats."""
    bag_ids: Array
    seed: int
    probability: Array | None = None
    """Each bag's weight in the average, where bags are enumerated. Otherwise they are equal."""

    @classmethod
    def whole(cls, rows: int, seed: int) -> "Batch":
        """All the data, as one bag."""
        return cls(np.ones((1, rows)), np.array([STANDARD]), seed)

    def __len__(self) -> int:
        return len(self.bag_ids)

    def __getitem__(self, which: Array | slice) -> "Batch":
        probability = None if self.probability is None else self.probability[which]
        return Batch(self.counts[which], self.bag_ids[which], self.seed, probability)

    def uniforms(self, purpose: str, *shape: int) -> Array:
        """Numbers in (0, 1), of shape (bags, *shape)."""
        flat = uniforms(substream(self.seed, purpose), self.bag_ids, int(np.prod(shape)))
        return flat.reshape(len(self), *shape)

    def generator(self, purpose: str) -> np.random.Generator:
        """For a batch of one bag."""
        [bag] = self.bag_ids
        return np.random.default_rng([substream(self.seed, purpose), bag - STANDARD])
