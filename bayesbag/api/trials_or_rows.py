"""Read models with the units that were asked for, or else with those that suit them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, get_args

from bayesbag.api.call import Call
from bayesbag.common import validate
from bayesbag.fitters.adapters import Model, Settings, UnitsName, fitter_of
from bayesbag.fitters.protocol import LEAST_ROWS, PosteriorFitter


class Reading(NamedTuple):
    """Models by name. The one model of ``sample`` has the empty name."""

    fitters: dict[str, PosteriorFitter]
    settings: dict[str, Settings]
    notes: tuple[str, ...] = ()


def read_models(
    models: Mapping[str, "Model | None"],
    settings: Mapping[str, Settings],
    units: UnitsName | None,
    call: Call,
) -> Reading:
    def read(as_units: str) -> Reading:
        own = {name: replace(each, units=as_units) for name, each in settings.items()}
        fitters = {}
        for name, model in models.items():
            try:
                fitters[name] = fitter_of(model, own[name])
            except ValueError as error:
                if len(models) == 1:
                    raise
                raise ValueError(f"In model {name!r}: {error}") from error
        return Reading(fitters, own)

    def by_trials(most_rows: float) -> Reading | None:
        try:
            reading = read("trials")
        except ValueError:  # The rows' own error, if they have one, is the one to give.
            return None
        kinds = next(iter(reading.fitters.values())).rows.kinds
        assert kinds is not None
        rows = len(kinds.source.labels)
        if rows > most_rows or kinds.trials.sum() <= rows:
            return None
        note = (
            f"The counts are in too few rows to resample ({rows:,}), so each trial is a unit. That "
            "takes the trials within a row to be independent, and cannot show overdispersion."
        )
        return reading._replace(notes=(note,))

    if units is not None:
        validate.one_of("value of units", units, get_args(UnitsName))
        return read(units)
    if not call.leaves_units_open:
        return read("rows")
    try:
        by_rows = read("rows")
    except ValueError:
        # One vector of counts has no rows at all.
        if (reading := by_trials(LEAST_ROWS)) is None:
            raise
        return reading
    few = any(
        len(fitter.rows.labels) < 2 or fitter.has_few_rows(call.trial_bags(fitter.rows))
        for fitter in by_rows.fitters.values()
    )
    return (by_trials(float("inf")) if few else None) or by_rows
