"""A method: several NUTS chains, with a metric of the bag's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.methods.adaptation import long_run
from bayesbag.fitters.pymc.methods.method import FirstMethod, Guide, Method, OwnChains
from bayesbag.fitters.pymc.methods.mixing import Verdict
from bayesbag.fitters.pymc.methods.own_modes import OwnModes
from bayesbag.fitters.pymc.methods.step_chains import StepChains
from bayesbag.resampling.batch import Batch

if TYPE_CHECKING:
    from bayesbag.fitters.pymc.compiled.samplers import Samplers


@dataclass(frozen=True)
class LongChains(OwnChains, FirstMethod):
    name = "nuts"
    description = "NUTS"

    def cost(self, guide: Guide) -> int:
        return 64

    def is_dear(self, parameters: int) -> bool:
        return True

    def chains(
        self, samplers: Samplers, guide: Guide, bag: Batch, starts: Array, draws: int
    ) -> Verdict:
        nuts = guide.get_kernel(samplers)
        return long_run(nuts, bag, starts, guide.tuning.scale, draws)[0]

    def fallback(self, guide: Guide, evidence: bool) -> Method:
        return OwnModes(contested=False) if len(guide.modes.mean) else StepChains(last_resort=True)
