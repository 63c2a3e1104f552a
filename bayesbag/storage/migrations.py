"""The chain of steps that bring what an earlier format holds up to the present one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesbag.storage.netcdf import Record
from bayesbag.storage.schema import Entries, inside


class Migration(NamedTuple):
    """From one format to the next. A step works on saved forms, so it never needs changing."""

    records: Mapping[str, Callable[[Record], Record]] = {}
    """By the kind of record. Inner records are brought up first."""
    entries: Callable[[Entries], Entries] = dict
    """For the fits in a result, and for each block of a checkpoint."""


def _notes_and_more_checks(entries: Entries) -> Entries:
    """Format 2: a sampled fit to all the data has notes, and its bags have three more checks.

    A local value has the number of its unit. -2 is an unknown one, and -1 is not local.
    """
    added: Entries = {}
    for name, values in entries.items():
        # In a comparison, each model's entries start with its number.
        if found := re.fullmatch(r"(\d+/|)plan/method", name):
            added[f"{found[1]}notes"] = np.empty((1, 0), str)
        if found := re.fullmatch(r"(\d+/|)method", name):
            for check in ("pareto_k", "ess", "restarts"):
                added[f"{found[1]}check/{check}"] = np.full(len(values), np.nan)
        if re.match(r"(\d+/|)local/", name):
            added[name] = np.where(values, -2, -1)
    return entries | added


def _adding(**fields: Any) -> Callable[[Record], Record]:
    return lambda record: Record(record.kind, record.fields | fields)


_unassessed = partial(_adding, cautions=(), scores={}, replicates={})


def _posterior_of_format_2(record: Record) -> Record:
    asked = record.fields["settings"].fields["draws"] is not None
    return _unassessed(supports={}, description={}, all_draws=asked, closed_form=None)(record)


def _comparison_of_format_2(record: Record) -> Record:
    unknown: dict[str, object] = {"supports": {}, "description": {}, "closed_form": None}
    models = {name: model | unknown for name, model in record.fields["models"].items()}
    return _unassessed(models=models)(record)


def _selection_of_format_2(record: Record) -> Record:
    settings = record.fields["settings"] | {"family": "gaussian", "method": "enumerate"}
    return _unassessed(settings=settings)(record)


def _large_share_as_a_count(record: Record) -> Record:
    """Format 2: a bootstrap's size, as a float, is at most 4."""
    fields, scheme = record.fields, record.fields["scheme"]
    size = scheme.fields["size"] if scheme and scheme.kind == "Bootstrap" else None
    if not (isinstance(size, float) and size > 4):
        return record
    units = sum(fields["strata"]) if "strata" in fields else len(fields["units"].fields["labels"])
    return _adding(scheme=Record(scheme.kind, {"size": round(size * units)}))(record)


_FORMAT_2 = {
    "BaggedPosterior": _posterior_of_format_2,
    "BaggedComparison": _comparison_of_format_2,
    "BaggedSelection": _selection_of_format_2,
    "BaggedOutput": _adding(cautions=()),
    "Stability": _adding(at_least=False),
    "Settings": _adding(units="rows"),
    "Units": _adding(trials=None, row_of_kind=None, rows_of_trials=None),
    "Bags": _large_share_as_a_count,
    "Guarantee": _large_share_as_a_count,
}

# Format 3 also has checksums. And a closed form's entry "bag" is the number of the bag's random
# stream, which in earlier formats was the bag's own number.
_FORMAT_3 = {
    "Run": _adding(identity=Record("Identity", {"sure": {}, "doubtful": {}, "probes": {}})),
    "Score": _adding(response=None),
}

MIGRATIONS = [Migration(_FORMAT_2, _notes_and_more_checks), Migration(_FORMAT_3)]
"""The first leads from format 1 to format 2, and so on."""


def format_version() -> int:
    """The format that is written."""
    return len(MIGRATIONS) + 1


def migrated_document(document: Record, version: int) -> Record:
    for step in MIGRATIONS[version - 1 :]:
        document = _stepped(step, document)
    return document


def migrated_entries(entries: Entries, version: int) -> Entries:
    for step in MIGRATIONS[version - 1 :]:
        entries = step.entries(entries)
    return entries


def _stepped(step: Migration, value: Any) -> Any:
    if not isinstance(value, Record):
        return inside(lambda item: _stepped(step, item), value)
    fields = _stepped(step, value.fields)
    if value.kind == "Run":
        fields |= {name: step.entries(fields[name]) for name in ("fits", "standard")}
    record = replace(value, fields=fields)
    return step.records[record.kind](record) if record.kind in step.records else record
