"""The protocol between a model and the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from bayesbag.common.arrays import Array
from bayesbag.fitters.fits import Evidence, Fits, PosteriorFits
from bayesbag.fitters.predictive import Predictive
from bayesbag.resampling.bags import Bags
from bayesbag.resampling.batch import STANDARD, Batch
from bayesbag.resampling.units import Rows

BagFits = TypeVar("BagFits", bound=Fits)
StandardFit = TypeVar("StandardFit", bound=Fits)
_BagPosteriors = TypeVar("_BagPosteriors", bound=PosteriorFits)
_StandardPosterior = TypeVar("_StandardPosterior", bound=PosteriorFits)

Move = Callable[[Array, sparse.csr_array], tuple[BagFits, Array]]
"""Takes the fit that each change applies to, and the changes in counts (changes x rows).

Returns the moved fits, and which of them can be trusted.
"""

STANDARD_DRAWS = 4000
"""Of the fit to all the data: as many as ``pm.sample`` gives."""

INFLUENCE_DRAWS = 128
"""Draws per bag when a posterior is compared with and without a unit.

Reweighting k draws shrinks a change by about 1 / k of itself, so the usual 16 would not do.
"""

MOST_STORED_VALUES = 2**29
"""In all the bags of a result: 4 GB."""

SHARED, SEVERAL_UNITS = -1, -2
"""In place of the one unit that informs a value: it is not local, or has no one unit to name."""

LEAST_ROWS = 12
"""Of counts. Fewer cannot show how rows vary, and their trials are resampled instead."""

PORTABLE_PART = "digest of the model and its data"
"""The part that every ``Identity`` has in ``sure``, and that no version changes."""

_LEADING = 32
"""Values whose influence is tested for dependence between rows."""

FORK_REMEDY = (
    "JAX, which fits PyMC models, hangs in a forked process. Start processes another way, as in "
    "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn')), or leave executor out."
)


def refuse_too_many_values(values: int, what: str, remedy: str) -> None:
    if values > MOST_STORED_VALUES:
        raise ValueError(
            f"{what} would pass the limit of {MOST_STORED_VALUES:,} stored values (4 GB). {remedy}"
        )


class BagError(RuntimeError):
    """A bag could not be fitted. No bag is ever dropped, so this stops the run.

    The manual's page on errors says what to do after each cause.

    Args:
        bag: The bag's number, from 0; -1 for the fit to all the data.
        cause: What went wrong, and what would mend it.

    Examples:
        >>> import bayesbag as bb
        >>> try:
        ...     bb.bag(lambda rows: 1 / (len(rows) - 2), [1, 2, 3, 4], cores=1)
        ... except bb.BagError as error:
        ...     print(error.bag, error.cause)
        0 fn raised ZeroDivisionError: division by zero
    """

    def __init__(self, bag: int, cause: str) -> None:
        super().__init__(int(bag), cause)
        self.bag, self.cause = int(bag), cause

    def __str__(self) -> str:
        which = "The fit to all the data" if self.bag == STANDARD else f"Bag {self.bag}"
        return f"{which} failed: {self.cause}"


class NoTrialsError(ValueError):
    """Trials were asked for, of a model that has none."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"units='trials' needs rows that count independent trials, but {cause}.")


class Verifier(Protocol):
    """Compares a model with a full-data fit by values, so that it outlasts library upgrades."""

    def compute_probes(self, standard: Any) -> dict[str, Array]:
        """Return values that the model computes, by name, to be saved beside ``standard``."""

    def find_mismatch(self, standard: Any, probes: Mapping[str, Array]) -> str | None:
        """Describe how the model contradicts ``standard`` or the saved ``probes``, if it does.

        ``probes`` is empty for a file of a format that holds none.
        """


class Identity(NamedTuple):
    """Digests of a model's parts, by name. Only parts that two identities share are compared, so
    a digest that depends on a library's version has that version in its name."""

    sure: Mapping[str, str] = {}
    """If one differs, it is another model."""
    doubtful: Mapping[str, str] = {}
    """If one differs, only fitting its bags again can tell."""
    verifier: Verifier | None = None


class Fitter(ABC, Generic[BagFits, StandardFit]):
    """Fits a model to weighted rows.

    It never changes once made, so it can be pickled, and used by several threads at once. A run
    calls ``fit_standard``, then ``started``, then ``fit`` of the fitter which that returns.
    """

    rows: Rows
    observations: Array
    """The observed values (rows x items), of any fitter that has a ``row_influence``."""
    block_size: int
    """Bags per call of ``fit``. It never depends on the number of cores."""
    threaded: bool = True
    """Whether ``fit`` spends its time outside the GIL. If not, it runs in processes."""
    survives_fork: bool = True
    """Whether a fork of the process that fitted all the data can fit bags."""
    opaque: bool = False
    """Whether it may read what no digest sees, so that kept fits must be tried again."""
    reweights: int = 0
    """How many bags ``reweight`` takes at a time; 0 if there is no such method."""
    fit_size: int = 1
    """Values in each fit that ``reweight`` makes, if they may be many."""
    influence_bags: int = 512
    """How many bags to fit again for stability, where fits are made of draws."""
    parameters: int = 0
    """How many the model has, or the largest of several."""
    widest: int = 0
    """The most columns in any regression that is weighed by its evidence."""

    @abstractmethod
    def fit_standard(self, bags: Bags, cores: int) -> StandardFit:
        """Fit all the data, as one bag. It may use how the bags are drawn, but none of them."""

    def started(self, standard: StandardFit) -> Self:
        """A fitter that has taken from the fit to all the data what the bags need."""
        return self

    @abstractmethod
    def fit(self, batch: Batch) -> BagFits:
        """Fit a block of bags. A bag's fit does not depend on the others."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Identify the model, its data and its settings."""

    def identity(self, bags: Bags) -> Identity:
        """For a saved result or a checkpoint. Raises if a bag may not get the same fit again."""
        return Identity({PORTABLE_PART: self.fingerprint()})

    def reproduces(self, batch: Batch, fits: BagFits) -> bool:
        """Whether it gives these kept fits. Only asked of a fitter that is ``opaque``."""
        raise NotImplementedError

    def refuse_too_large(self, bags: int) -> None:
        """Raise, before any work, if so many bags would pass a stated limit."""

    def has_effects(self) -> bool:
        """Whether the model has latent effects, such as those of groups with a learnt spread."""
        return False

    def row_influence(self, standard: StandardFit) -> Array | None:
        """Rows x a few leading quantities: how fast each moves with each row's count.

        None if that can be found only by leaving rows out.
        """
        return None

    def get_predictors(self) -> Array:
        """Return rows x columns that span the predictors which the model is known to read."""
        return np.empty((len(self.rows.labels), 0))

    def for_influence(self) -> "Fitter":
        """The fitter whose fits ``reweight`` moves, if they need more than a run keeps."""
        return self

    def for_marginals(self) -> Self:
        """One whose moved fits need have only their closed-form marginals and their evidence."""
        return self

    def reweight(self, fits: BagFits) -> Move:
        """A function that moves these fits to nearby counts, without fitting again."""
        raise NotImplementedError


@dataclass(frozen=True)
class Variable:
    """A quantity in a posterior."""

    name: str
    coords: dict[str, pd.Index] = field(default_factory=dict)
    free: bool = True
    """False for a function of other variables."""
    discrete: bool = False
    bounds: tuple[float, float] | None = None
    family: str | None = None
    """The closed form of its marginals, if it has one."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())


class ModelData(NamedTuple):
    """Some of a model's data, with the labels of each dim."""

    coords: dict[str, pd.Index]
    values: Array


DataGroups = Mapping[str, Mapping[str, ModelData]]
"""A model's data by ArviZ's group, such as ``observed_data``, and then by name."""


class PosteriorFitter(Fitter[_BagPosteriors, _StandardPosterior], Predictive):
    """A fitter of posteriors, which ``sample`` and ``compare`` accept."""

    variables: Sequence[Variable]
    data: DataGroups
    description: Mapping[str, str]
    """What was fitted, in words: each variable's distribution, say."""
    evidence: bool = False
    """Whether its fits hold their evidence."""
    may_be_local: bool = True
    """False if every row informs every value."""
    improper: bool = False
    """Whether that evidence compares only with that of other models under the same prior."""

    def for_shared(self, bags: Bags, variables: Sequence[Variable]) -> Self | None:
        """One that moves these variables' draws with the units' own effects integrated out, if
        that is sound and spares many refits."""
        return None

    def sparse_influence(self, standard: _StandardPosterior) -> sparse.csr_array | None:
        """``influence`` on all values, less a constant for each, if that leaves it mostly 0."""
        return None

    @property
    def row_values(self) -> Array:
        """Rows x all the numbers that the model holds of each row, its responses first."""
        return self.observations

    def for_influence(self) -> Self:
        return self

    def hierarchy(self, units: int, noun: str = "row") -> str | None:
        """Why repeated rows would mislead this model, if they would: a sentence."""
        return None

    def nothing_to_bag(self, bags: Bags) -> bool:
        """Whether it is plain, before any fit, that every parameter rests on too few units."""
        return False

    def has_few_rows(self, bags: Bags) -> bool:
        """Whether its rows are too few to resample, should they turn out to count trials."""
        return len(self.observations) < LEAST_ROWS

    @abstractmethod
    def influence(self, standard: _StandardPosterior, scalars: Array) -> Array:
        """Rows x scalars: how fast each posterior mean moves with each row's count.

        ``scalars`` number the values of ``variables``, in order.
        """

    @abstractmethod
    def influence_on(self, fits: Any, values: Array) -> Array:
        """The same in any one bag, for functions of its draws (draws x functions).

        A bag's fits must come from ``for_influence``, and have their draws.
        """

    def find_uninformed(
        self, standard: _StandardPosterior, counts: Array
    ) -> Mapping[str, Array] | None:
        """Mark, by variable, the values that can change while the likelihood of a bag stays put.

        ``counts`` has shape (rows,). The result is None if the fitter cannot tell.
        """
        return None

    def direct_effects(self, fits: Any, counts: Array) -> dict[str, Array]:
        """For each variable that is a mean over the bag's rows: how it moves with their counts
        (rows x values) while the parameters stay. ``influence_on`` leaves that out."""
        return {}

    def row_influence(self, standard: _StandardPosterior) -> Array:
        sizes = np.array([int(np.prod(variable.shape)) for variable in self.variables])
        order = np.argsort(sizes.repeat(sizes), kind="stable")
        return self.influence(standard, np.sort(order[:_LEADING]))

    def density_values(self, standard: _StandardPosterior) -> Array:
        """For each row, how many observed values have a density and not a probability, or NaN."""
        return np.full(len(self.observations), np.nan)

    def notes_on(self, standard: _StandardPosterior) -> Sequence[str]:
        """What the printout should say about how the model was read and fitted."""
        return ()

    def with_draws(self, fits: _BagPosteriors, seed: int, draws: int | None) -> _BagPosteriors:
        """The same fits, with draws of every variable; by default as many as a run keeps."""
        return fits

    def refined_evidence(self, batch: Batch, effort: int) -> Evidence:
        """Estimate the evidence again, with an error that halves at each step of ``effort``."""
        raise NotImplementedError
