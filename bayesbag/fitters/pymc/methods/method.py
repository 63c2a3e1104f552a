"""What every method of fitting a bag takes, returns and declares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Evidence
from bayesbag.fitters.pymc.compiled.funnel import Funnel
from bayesbag.fitters.pymc.methods.adaptation import long_run
from bayesbag.fitters.pymc.methods.gaussians import Gaussians
from bayesbag.fitters.pymc.methods.mixing import CHAINS, Verdict, thinned
from bayesbag.fitters.pymc.methods.setting_jumps import get_setting_jumps
from bayesbag.fitters.pymc.methods.tuning import Tuning
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.nuts import Nuts
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


@dataclass(frozen=True, eq=False)
class Guide:
    """What the fit to all the data tells every method."""

    pool: Array
    """Draws x coordinates, from the standard posterior. Chains start at them."""
    tuning: Tuning
    modes: Gaussians
    """The Laplace fits at its modes, the heaviest first. Empty where none were sought."""
    rough: bool = False
    """NUTS failed, as it does at an edge of the support that moves with the data."""
    funnels: tuple[Funnel, ...] = ()
    """NUTS moves in coordinates that straighten them, and the tuning is for those."""

    def get_kernel(self, samplers: Samplers) -> Nuts:
        """Return the NUTS kernel for the bags."""
        update = get_setting_jumps(samplers, self.pool)
        return samplers.nuts.through(self.funnels).with_update(update)


@dataclass(frozen=True)
class Attempt:
    """Each bag's draws by one method, and whether they passed its checks."""

    positions: Array
    """Bags x draws x coordinates."""
    passed: Array
    checks: Mapping[str, Array]
    evidence: Evidence | None = None
    """If the method gives it on the way. Otherwise it is bridged from the draws."""
    causes: Mapping[int, str] = field(default_factory=dict)
    """Why a bag failed, by its place in the batch."""


class Method(ABC):
    """One way to fit a bag."""

    name: ClassVar[str]
    """What a result's diagnostics call it."""
    description: ClassVar[str]
    """What a printout calls it."""
    checks: ClassVar[tuple[str, ...]]
    """The figures that its attempts report."""
    draws: ClassVar[int] = 64
    """Kept per bag by default. More would hardly lower the error of an average over bags."""
    evidence_draws: ClassVar[int] = 2048
    """Made per bag where the evidence is wanted: enough to bridge it to about 0.03."""
    threaded: ClassVar[bool] = True
    """Whether it spends its time outside the GIL."""

    @abstractmethod
    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        """Fit each bag, and check the fit."""

    @abstractmethod
    def fallback(self, guide: Guide, evidence: bool) -> Method | None:
        """The method to try on the bags that fail. None if they must stop the run."""


class FirstMethod(Method):
    """A method with which all the bags of a run can start."""

    @abstractmethod
    def cost(self, guide: Guide) -> int:
        """Of one bag, in Laplace fits. It sets how many bags make a block."""

    def is_dear(self, parameters: int) -> bool:
        """Whether stability should make do with fewer bags than usual."""
        return False

    def whole_evidence(self, samplers: Samplers, guide: Guide, whole: Batch) -> Evidence | None:
        """The evidence of all the data, if it has a better way to it than bridging."""
        return None

    def long_chains(
        self, samplers: Samplers, guide: Guide, bag: Batch, draws: int, cores: int
    ) -> Verdict:
        """For all the rows or none, long enough to bridge from."""
        nuts = samplers.nuts.through(guide.funnels if bag.counts.any() else ())
        return long_run(nuts, bag, thinned(guide.pool, CHAINS), guide.tuning.scale, draws, cores)[0]


class OwnChains(Method):
    """A method that gives each bag several chains of its own, which must agree."""

    checks = ("r_hat", "ess", "restarts", "divergences")

    @abstractmethod
    def chains(
        self, samplers: Samplers, guide: Guide, bag: Batch, starts: Array, draws: int
    ) -> Verdict:
        """Run one bag's chains. ``starts`` are draws from the standard posterior."""

    def attempt(self, samplers: Samplers, guide: Guide, batch: Batch, draws: int) -> Attempt:
        starts = guide.pool[(batch.uniforms("long starts", CHAINS) * len(guide.pool)).astype(int)]
        verdicts = [
            self.chains(samplers, guide, batch[bag : bag + 1], starts[bag], draws)
            for bag in range(len(batch))
        ]
        return Attempt(
            np.array([thinned(np.concatenate(verdict.positions), draws) for verdict in verdicts]),
            np.array([verdict.cause is None for verdict in verdicts]),
            {name: np.array([getattr(each, name) for each in verdicts]) for name in self.checks},
            causes={bag: verdict.cause for bag, verdict in enumerate(verdicts) if verdict.cause},
        )
