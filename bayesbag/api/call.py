"""The options that the four verbs share, and what one call makes of them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from typing import Any, Generic, NamedTuple, TypedDict, cast

import numpy as np

from bayesbag.api.block_choice import choose_block_length, compute_row_order
from bayesbag.api.cautions import Assessment, assess_independence
from bayesbag.common.arrays import Array
from bayesbag.common.validate import FilePath
from bayesbag.fitters.protocol import FORK_REMEDY, BagFits, Fitter, PosteriorFitter, StandardFit
from bayesbag.inputs.row_dates import compute_date_ranks
from bayesbag.inputs.row_hints import Described
from bayesbag.inputs.tables import dropped_note
from bayesbag.resampling.bags import Bags, BagsOption, Seed, bags_of, checked_size, seed_of
from bayesbag.resampling.blocks import Blocks
from bayesbag.resampling.schemes import Bootstrap, Scheme, as_scheme
from bayesbag.resampling.units import PerRow, Rows, Units, in_blocks, units_of
from bayesbag.running.run import Run, fit_all_the_data, run
from bayesbag.running.workers import UsersExecutor, Workers
from bayesbag.storage.checkpoint_file import CheckpointFile

_LEAST_ROWS_A_COLUMN = 1.5
"""Distinct rows in a bootstrap bag. With fewer, a large model seems to fit its repeats exactly."""
_FEW_BLOCKS = 30
"""With fewer, of a length that the data chose, a bootstrap's 89% intervals cover under 82%."""
_FEW_BLOCKS_NOTE = (
    "The blocks are few, so each bag is half of them: a little wider than a bootstrap."
)


class Options(TypedDict, total=False):
    """The type of a dict of the keywords that all four verbs take.

    Attributes:
        bags: How many, ``"all"``, or the counts themselves.
        scheme: How a bag is drawn.
        groups: Which rows come and go together.
        strata: Within which sets of rows units are resampled.
        labels: What units are called in results.
        random_seed: What fixes the bags and their fits.
        cores: How many to use.
        progressbar: Whether to show progress.
        executor: Where to fit the bags.
        checkpoint: The file that keeps finished bags.

    Examples:
        >>> import bayesbag as bb
        >>> quick: bb.Options = {"bags": 20, "scheme": "subbag", "random_seed": 1}
        >>> bb.sample(bb.conjugate.BetaBinomial([1, 0, 0, 1]), **quick).counts.shape
        (20, 4)
    """

    bags: BagsOption
    scheme: Scheme | str | None
    groups: PerRow | Blocks | None
    strata: PerRow | None
    labels: PerRow | None
    random_seed: Seed
    cores: int | None
    progressbar: bool
    executor: "UsersExecutor | None"
    checkpoint: FilePath | None


class Done(NamedTuple, Generic[BagFits, StandardFit]):
    run: Run[BagFits, StandardFit]
    notes: tuple[str, ...]
    """How the bags were chosen."""
    cautions: tuple[str, ...]


class Call:
    """One call of a verb. Its options are checked before the model is read."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """``arguments`` are the verb's own, which include all of ``Options``."""
        self._options = options = cast(Options, dict(arguments))
        self._workers = Workers(options["cores"], options["executor"], options["progressbar"])
        path, seed = options["checkpoint"], options["random_seed"]
        self._checkpoint = None if path is None else CheckpointFile(path)
        self._seed = seed_of(self._checkpoint.seed if seed is None and self._checkpoint else seed)

    @property
    def leaves_units_open(self) -> bool:
        """Whether no option names the units, or counts them."""
        options = self._options
        counted = isinstance(getattr(options["scheme"], "size", None), int)
        return options["groups"] is None and isinstance(options["bags"], Real) and not counted

    def reading(self) -> AbstractContextManager[None]:
        return self._workers.doing("Reading the model")

    def trial_bags(self, rows: Rows) -> Bags:
        """Bootstrap bags of single rows, by which to see whether those are enough."""
        return Bags(units_of(rows, strata=self._options["strata"]), Bootstrap(), 0, 0)

    def run(
        self,
        fitter: Fitter[BagFits, StandardFit],
        default: str,
        power: float = 1,
        models: Sequence[PosteriorFitter] = (),
        keeps_rows: bool = False,
    ) -> Done[BagFits, StandardFit]:
        """``default`` is the scheme unless repeated rows would mislead.

        A bootstrap asked for by name draws n ** ``power`` units. With ``keeps_rows``, dated rows
        get no blocks unasked.
        """
        options, workers, groups = self._options, self._workers, self._options["groups"]
        if workers.fork and not fitter.survives_fork:
            raise ValueError(f"This executor forks its workers. {FORK_REMEDY}")
        rows, labels = fitter.rows, options["labels"]
        if isinstance(labels, Described):
            rows, labels = labels.added_to(rows), labels.labels
        has_blocks = isinstance(groups, Blocks) and rows.kinds is None
        units = units_of(rows, None if has_blocks else groups, options["strata"], labels)
        # What can be refused without compiling a model is refused first.
        as_scheme(default if options["scheme"] is None else options["scheme"])
        if isinstance(options["bags"], Real):
            fitter.refuse_too_large(checked_size(options["bags"]))
        single_rows = units
        ranks = self._time_order(rows, units, keeps_rows)
        given_length = groups.length if isinstance(groups, Blocks) else None
        if given_length is not None:
            units = in_blocks(single_rows, given_length, ranks)
        why_half = self._why_half(fitter, models, single_rows, power)
        usual = "subbag" if why_half else default

        def bags_for(units: Units, bags: BagsOption, scheme: Scheme | str | None) -> Bags:
            size = 1.0 if power == 1 else round(units.total**power)
            return bags_of(bags, units, as_scheme(scheme or usual, size), self._seed)

        standard, notes = None, []
        if ranks is not None and given_length is None:
            first = bags_for(units, 1, options["scheme"] if groups is None else None)
            standard, length = self._block_length(fitter, first, ranks)
            units = in_blocks(units, length, ranks)
            notes = _blocks_note(length, groups is None, ranks)
            if length > 1 and len(units) < _FEW_BLOCKS and usual != "subbag":
                usual = "subbag"
                notes += [_FEW_BLOCKS_NOTE] if options["scheme"] is None else []
        if has_blocks and units is not single_rows and np.any(ranks != single_rows.place):
            notes.append("The blocks follow the rows' dates, and not their order in the table.")
        bags = bags_for(units, options["bags"], options["scheme"])
        self._refuse_unbaggable(fitter, bags)
        if why_half:
            notes += _half_note(why_half, bags, chosen_for_it=options["scheme"] is None)
        done = run(fitter, bags, workers, self._checkpoint, standard)
        found = Assessment()
        if bags.scheme is not None:
            is_labelled = len(single_rows) == len(rows.labels) and single_rows.noun != "group"
            labelled = replace(rows, labels=single_rows.labels) if is_labelled else rows
            # Rows that stay single were tested for autocorrelation only if they could get blocks.
            tested_ranks = None if given_length == 1 else ranks
            with workers.doing("Checking that the units are independent"):
                found = assess_independence(
                    done.live_fitter(), done.standard, labelled, units, tested_ranks
                )
        kept = rows.kinds.source.kept if rows.kinds else rows.kept
        return Done(done, (*notes, *found.notes, *dropped_note(kept)), found.cautions)

    def _time_order(self, rows: Rows, units: Units, keeps_rows: bool) -> Array | None:
        """Each row's index in time, if the rows may be put in blocks."""
        groups = self._options["groups"]
        if isinstance(groups, Blocks):
            if groups.length is None and np.ndim(self._options["bags"]):
                raise ValueError("Given counts need blocks of a given length, as in bb.Blocks(10).")
            return compute_row_order(rows, units)
        if self.leaves_units_open and not keeps_rows and rows.kinds is None:
            return compute_date_ranks(rows, units.labels)
        return None

    def _block_length(
        self, fitter: Fitter[BagFits, StandardFit], bags: Bags, ranks: Array
    ) -> tuple[StandardFit | None, int]:
        """With the fit to all the data, if its plan for these ``bags`` of rows still serves."""
        self._refuse_unbaggable(fitter, bags)
        standard = fit_all_the_data(fitter, bags, self._workers)
        started, unasked = fitter.started(standard), self._options["groups"] is None
        with self._workers.doing("Finding the length of a block"):
            length = choose_block_length(
                started, standard, ranks, self._seed, self._workers, unasked
            )
        return standard if length == 1 and unasked else None, length

    def _why_half(
        self, fitter: Fitter, models: Sequence[PosteriorFitter], units: Units, power: float
    ) -> str | None:
        [share] = Bootstrap(round(units.total**power)).inclusion(np.array([units.total]))
        distinct = share * len(fitter.rows.labels)
        if power != 1 and distinct < _LEAST_ROWS_A_COLUMN * fitter.widest:
            return (
                f"The largest model has {fitter.widest:,} columns, and a bootstrap bag has only "
                f"about {distinct:.0f} different rows."
            )
        if not models:
            return None
        with self.reading():
            return next(
                filter(None, (each.hierarchy(units.total, units.noun) for each in models)), None
            )

    @staticmethod
    def _refuse_unbaggable(fitter: Fitter, bags: Bags) -> None:
        if (
            isinstance(fitter, PosteriorFitter)
            and bags.scheme
            and fitter.nothing_to_bag(replace(bags, exact_probability=None, stored=None))
        ):
            noun = bags.units.noun
            raise ValueError(
                f"There is nothing to bag: each parameter rests on so few of the {bags.units} "
                "that many bags would lack them all, and show only its prior. If each has "
                f"several {noun}s, as the arms of a trial do, pass the arm as strata=. If a row "
                "counts trials, pass units='trials', with a number of bags and no groups."
            )


def _blocks_note(length: int, unasked: bool, ranks: Array) -> list[str]:
    step = "rows" if ranks.max() + 1 == len(ranks) else "dates"
    if not unasked:
        if length == 1:
            return ["Neighbouring rows do not move together, so each block is one row."]
        return [f"Blocks have {length:,} rows, from how far neighbouring rows move together."]
    if length == 1:
        return []
    return [
        f"The rows are dated, and neighbours move together, so blocks of {length:,} {step} were "
        "resampled whole. groups=bb.Blocks(length) sets another length."
    ]


def _half_note(why: str, bags: Bags, chosen_for_it: bool) -> list[str]:
    why += f" A repeated {bags.units.noun} would then look like a better fit than the data show."
    if bags.repeats:
        return [f"{why} These bags repeat them, so the result misleads: use scheme='subbag'."]
    if chosen_for_it and bags.scheme:
        return [f"{why} So each bag is half the data: a little wider than a bootstrap."]
    return []
