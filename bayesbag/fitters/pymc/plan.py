"""The plan that the fit to all the data leaves for the bags."""

from collections.abc import Mapping
from dataclasses import dataclass

from bayesbag.common.arrays import Array
from bayesbag.fitters.pymc.methods.each_setting import EachSetting
from bayesbag.fitters.pymc.methods.known_modes import KnownModes
from bayesbag.fitters.pymc.methods.laplace import Laplace
from bayesbag.fitters.pymc.methods.method import FirstMethod, Guide
from bayesbag.fitters.pymc.methods.nested_laplace import NestedLaplace
from bayesbag.fitters.pymc.methods.short_chain import ShortChain
from bayesbag.fitters.pymc.methods.step_chains import StepChains

METHODS: Mapping[str, FirstMethod] = {
    method.name: method
    for method in (
        Laplace(),
        KnownModes(),
        EachSetting(),
        NestedLaplace(),
        ShortChain(),
        StepChains(),
    )
}
"""One method of each name, from cheap to dear."""


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a bag takes from the fit to all the data."""

    first: FirstMethod
    guide: Guide
    noncentred: Array
    """For each effect that can be sampled in either form, 1 if it is stored as standard scores."""
