"""What a run of NUTS chains is asked for, and what it gives."""

from typing import NamedTuple, Protocol

import numpy as np

from bayesbag.common.arrays import Array

USUAL_ACCEPTANCE = 0.8
"""The rate that step sizes are tuned to at first, as in Stan and PyMC."""


class JointUpdate(Protocol):
    """An MCMC update of whole positions. Each argument has one entry for each chain."""

    def update_positions(
        self, counts: Array, positions: Array, rngs: list[np.random.Generator]
    ) -> Array: ...

    def disperse_positions(
        self, counts: Array, positions: Array, rngs: list[np.random.Generator]
    ) -> Array: ...


class Schedule(NamedTuple):
    """The transitions of a run."""

    skip: int
    draws: int
    thin: int = 1
    adapt: int = 0
    """How many of the first transitions tune the step size."""
    target: float = USUAL_ACCEPTANCE
    """The acceptance rate that they aim for."""


class Chains(NamedTuple):
    """Draws have shape (chains, draws, coordinates). Rates are over the kept transitions."""

    positions: Array
    scores: Array
    """The positions, from the start and in units of the metric."""
    gradients: Array
    """With respect to the scores."""
    heights: Array
    step_size: Array
    acceptance: Array
    divergences: Array
    steps: Array
    """Leapfrog steps per transition."""
