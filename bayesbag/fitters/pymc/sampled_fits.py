"""What the fit of a PyMC model holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Evidence, PosteriorFits
from bayesbag.fitters.pymc.plan import Plan


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledFits(PosteriorFits):
    method: Array
    """The name of the method that fitted each bag."""
    checks: Mapping[str, Array]
    """Each figure that any method checks, with NaN for the bags of the other methods."""
    positions: Array | None = None
    """Bags x some of the draws x coordinates. Format 1 kept none."""

    def diagnostics(self) -> Mapping[str, Array | str]:
        return {"method": self.method, **self.checks}


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledStandard(PosteriorFits):
    checks: Mapping[str, Array]
    """The figures that this fit passed."""
    plan: Plan
    prior_mass: Evidence
    """The prior's total, by which every evidence is divided. Its log is 0 for most priors."""
    notes: tuple[str, ...] = ()
    """Why a slow method was taken, and whatever else was done that a reader should know."""
    local: Mapping[str, Array] = field(default_factory=dict)
    """For each variable that has any, the one unit that informs each of its values."""

    def diagnostics(self) -> Mapping[str, Array | str]:
        return self.checks

    def sole_units(self, variable: str) -> Array | None:
        return self.local.get(variable)
