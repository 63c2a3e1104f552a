"""The protocol between a fitted model and its scores and predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bayesbag.common.arrays import Array
from bayesbag.inputs.response_scale import ResponseScale
from bayesbag.resampling.batch import Batch
from bayesbag.resampling.units import Rows, Units

PREDICTIVE_DRAWS = 16
"""Of a bag. Bags differ about as much as draws within one do, so more would add little."""

Seed = Sequence[int]
Gain = Callable[[Batch, Array], tuple[Array, Array]]
"""A quick way to each bag's log predictive density of some more counts (bags x rows), and to
its error. Both are NaN where it fails."""


class Responses(NamedTuple):
    """Each is draws x rows, and then any shape that one row's response has."""

    mean: Array
    observation: Array | None
    """None for a quantity that has no noise of its own."""


class ResponseType(NamedTuple):
    """What a predictive check cannot infer from a response's values."""

    levels: Sequence[object] | None = None
    """Of a categorical response, whose values are indices into them."""
    trials: Array | None = None
    """Of a binomial response, for each value."""
    lower: Array | None = None
    upper: Array | None = None
    """The likelihood's censoring limits for each value: infinite where it has none."""


class RowModel(ABC):
    """What draws of the parameters (draws x parameters) say of some rows, fitted or new."""

    rows: Rows
    name: str
    """Of the response."""
    observed: Array | None = None
    """The response, if it came with the rows."""
    items: Sequence[object] | None = None
    """What the values in one row's mean are called, if they have names."""
    new_groups: Array | None = None
    """The rows of groups that the model was not fitted to, if there are any."""
    passes: int = 1
    """Over the rows, for the responses of one draw."""
    mean_error: Array | float = 0.0
    """For each value of a simulated mean, the standard error that all the draws have in common."""

    def compute_scale(self) -> ResponseScale:
        """Return what ``log_density`` is a density of."""
        return ResponseScale(self.name)

    def prepare_replication(self) -> tuple["RowModel", ResponseType]:
        """Return a model of the fitted rows that draws uncensored responses, and their type."""
        return self, ResponseType()

    @abstractmethod
    def responses(self, draws: Array, seed: Seed) -> Responses: ...

    @abstractmethod
    def log_density(self, draws: Array, seed: Seed) -> Array:
        """Draws x rows, for the observed responses."""


class UnitDensities(NamedTuple):
    """How a fitter finds the log-likelihood of each unit."""

    of: Callable[[Array, Seed], Array]
    """From draws of a fit without the units to draws x units."""
    passes: int = 1
    """Over the rows, for one draw."""
    held: Callable[[Array, Seed], Array] | None = None
    """The same from a fit with them, if that differs."""
    gain: Gain | None = None


class Predictive(ABC):
    """A fitter whose fits can be scored, and can predict."""

    prior_follows_rows: bool = False
    """Whether each bag has a prior of its own, so that leaving a unit out changes that too."""
    scoring_values: int = 2**25
    """Draws x rows that a score takes from the bags, as a rule: less work than fitting them."""
    redrawing_values: int = 0
    """What drawing from one bag costs, in the same measure."""

    @abstractmethod
    def parameter_draws(self, fits: Any, batch: Batch, draws: int) -> Array:
        """Bags x an even number of draws x parameters, with fewer if the fits hold fewer.

        Where ``fits`` is None, the bags are fitted for it.
        """

    @abstractmethod
    def row_model(self, new: object, scored: bool, var: str | None = None) -> RowModel:
        """Of the user's new rows, or of the fitted ones for None. To be ``scored``, they need
        their responses. ``var`` names the one response that is wanted."""

    def unit_densities(self, units: Units) -> UnitDensities:
        """For leaving the fitted units out."""
        model = self.row_model(None, scored=True)
        return UnitDensities(lambda draws, seed: units.totals(model.log_density(draws, seed)))

    def compute_fitted_scale(self) -> ResponseScale:
        """Return what ``unit_densities`` are densities of."""
        return self.row_model(None, scored=True).compute_scale()

    def local_parameters(self, units: Units) -> Array | None:
        """Marks those of a draw that one unit alone informs, if there are any."""
        return None
