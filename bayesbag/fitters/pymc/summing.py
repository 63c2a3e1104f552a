"""Sum a model's discrete variables out, where they are independent and that hides no mode."""

from contextlib import suppress

import numpy as np

from bayesbag.fitters.pymc.compiled.discrete_levels import bounded_levels
from bayesbag.fitters.pymc.compiled.independence import FEW_SETS, are_shared, independent_sets
from bayesbag.fitters.pymc.compiled.lowering import REFUSALS
from bayesbag.fitters.pymc.compiled.samplers import Samplers
from bayesbag.fitters.pymc.compiled.summed_density import SummedDensity


def summed_samplers(samplers: Samplers) -> Samplers | None:
    """Those of the continuous coordinates alone, if the others can be summed out.

    The density must have no ``obstacle``.
    """
    found = samplers.kept("summed", lambda: _summed(samplers))
    return found and found.with_noncentred(samplers.noncentred)


def _summed(samplers: Samplers) -> Samplers | None:
    graph, density = samplers.graph, samplers.smooth
    if (levels := bounded_levels(graph)) is None or len(levels) <= FEW_SETS:
        return None
    density, summed = density.with_noncentred(np.zeros(graph.switches)), None
    with suppress(*REFUSALS):
        if (how := independent_sets(density, levels)) and are_shared(density, how):
            summed = SummedDensity(density, how)
    if summed is None or summed.obstacle:
        return None
    own = Samplers(summed.graph)
    own.kept("density", lambda: summed)
    return own
