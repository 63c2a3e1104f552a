"""A regression's response as numbers, and the family that its values suggest or must suit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.common.arrays import Array

FamilyName = Literal["gaussian", "bernoulli", "binomial", "poisson", "negativebinomial"]
FAMILIES: tuple[FamilyName, ...] = get_args(FamilyName)

_AFFIRMATIVES = {frozenset({"no", "yes"}): "yes", frozenset({"false", "true"}): "true"}
_WITH_TRIALS = "'p(successes, trials) ~ ...' or 'cbind(successes, failures) ~ ...'"


@dataclass(frozen=True)
class Response:
    family: FamilyName
    y: Array
    trials: Array
    success: str | None = None
    """The value that a Bernoulli response counts as 1."""
    looks_like_counts: bool = False
    outcomes: tuple[object, ...] = ()
    """Of a response with two values: the one that counts as 0, and the one that counts as 1."""

    @property
    def is_constant(self) -> bool:
        tried = self.trials > 0
        return len(np.unique(self.y[tried] / self.trials[tried])) < 2


def single_response(name: str, column: pd.Series, family: FamilyName | None) -> Response:
    """A response of one value a row. ``column`` is labelled as the user's rows are."""
    subject, ones = f"The response {name!r}", np.ones(len(column))
    numeric = pd.api.types.is_numeric_dtype(column)
    if numeric:
        refuse_non_finite(subject, column.to_numpy(float), column.index)
    elif column.dtype.kind in "mM":
        raise ValueError(f"{subject} holds dates or durations. Make it a number, such as of days.")
    values = pd.Categorical(column).remove_unused_categories().categories.tolist()
    if len(values) == 2 and family in (None, "bernoulli", "binomial"):
        success = _success(values)
        y = (column == success).to_numpy(float)
        outcomes = (*(value for value in values if value != success), success)
        if family == "binomial":
            return Response("binomial", y, ones, outcomes=outcomes)
        return Response("bernoulli", y, ones, _shown(success), outcomes=outcomes)
    if len(values) == 1 and (not numeric or family in ("bernoulli", "binomial")):
        raise ValueError(f"{subject} is constant: every row has {_shown(values[0])}.")
    if not numeric:
        raise ValueError(_not_numbers(name, column, values, family))
    if family in ("bernoulli", "binomial"):
        third = column.drop_duplicates().iloc[2:3]
        raise ValueError(
            f"{subject} has {len(values):,} different values (row {third.index[0]} has a third, "
            f"{_shown(third.iloc[0])}), but family={family!r} needs two. For successes out of "
            f"trials write {_WITH_TRIALS}; for other counts use family='poisson'."
        )
    y = column.to_numpy(float, copy=True)
    if family in ("poisson", "negativebinomial"):
        check_counts(
            f"With family={family!r}, the response {name!r}",
            y,
            column.index,
            "For a rate, model the count with offset(log(exposure)); for a measurement, use "
            "family='gaussian'.",
        )
        return Response(family, y, ones)
    counts = family is None and bool(_are_counts(y).all())
    return Response("gaussian", y, ones, looks_like_counts=counts)


def new_response(name: str, column: pd.Series, fitted: Response) -> Response:
    """New rows' response of one value a row, read as the ``fitted`` one was."""
    if not fitted.outcomes:
        return single_response(name, column, fitted.family)
    check_outcomes(name, column, fitted.outcomes)
    is_success = (column == fitted.outcomes[-1]).to_numpy(float)
    return replace(fitted, y=is_success, trials=np.ones(len(column)))


def check_outcomes(name: str, column: pd.Series, outcomes: Sequence[object]) -> None:
    """Raise ValueError if a row of a binary response has neither of its two ``outcomes``."""
    is_known = np.any([(column == value).to_numpy(bool) for value in outcomes], 0)
    if not is_known.all():
        row = int(is_known.argmin())
        raise ValueError(
            f"The response {name!r} was fitted with the values {validate.listed(outcomes)}, "
            f"but row {column.index[row]} has {column.tolist()[row]!r}."
        )


def binomial_response(
    name: str,
    successes: Array,
    others: Array,
    labels: pd.Index,
    family: FamilyName | None,
    *,
    others_are_failures: bool,
) -> Response:
    """Successes, with either their trials or the failures."""
    if family not in (None, "binomial"):
        raise ValueError(
            f"The response {name!r} is successes out of trials, which family={family!r} does not "
            "fit. Use family='binomial', or name one column as the response."
        )
    remedy = "Give counts, not shares or weights."
    check_counts(f"The successes in {name!r}", successes, labels, remedy)
    noun = "failures" if others_are_failures else "trials"
    if others_are_failures and (others < 0).any():
        remedy = "No row can have more successes than trials."
    check_counts(f"The {noun} in {name!r}", others, labels, remedy)
    trials = successes + others if others_are_failures else others
    if (successes > trials).any():
        row = int((successes > trials).argmax())
        raise ValueError(
            f"In {name!r}, row {labels[row]} has {_shown(successes[row])} successes in "
            f"{_shown(trials[row])} trials. Put the successes first and the trials second; if the "
            "second column holds failures, write cbind(successes, failures)."
        )
    if not trials.any():
        raise ValueError(f"The response {name!r} is constant: every row has 0 trials.")
    return Response("binomial", successes, trials)


def refuse_non_finite(subject: str, values: Array, labels: pd.Index) -> None:
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        raise ValueError(
            f"{subject} must be finite; got {values[row]} in row {labels[row]}. Mend that value "
            "or the formula, or leave the row out."
        )


def _success(values: list[object]) -> object:
    words = [str(value).strip().casefold() for value in values]
    affirmative = _AFFIRMATIVES.get(frozenset(words))
    return values[words.index(affirmative) if affirmative else -1]


def _shown(value: object) -> str:
    """A whole number reads the same whether it is held as an integer or as a float."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _are_counts(values: Array) -> Array:
    return np.isfinite(values) & (values >= 0) & (values == values.round())


def check_counts(
    subject: str, values: Array, labels: pd.Index, remedy: str, *, signed: bool = False
) -> None:
    """Raise ValueError unless ``values`` are whole numbers, negative only if ``signed``."""
    if not (counts := _are_counts(abs(values) if signed else values)).all():
        row = int(counts.argmin())
        bound = "" if signed else " of at least 0"
        raise ValueError(
            f"{subject} must be whole numbers{bound}; row {labels[row]} has "
            f"{_shown(values[row])}. {remedy}"
        )


def _not_numbers(
    name: str, column: pd.Series, levels: list[object], family: FamilyName | None
) -> str:
    if len(levels) == 2:
        return (
            f"The response {name!r} is {levels[0]!r} or {levels[1]!r} (row {column.index[0]} has "
            f"{column.iloc[0]!r}), but family={family!r} needs numbers. Use family='bernoulli'."
        )
    third = column.drop_duplicates().iloc[2:3]
    written = name if name.isidentifier() or name.endswith(")") else f"`{name}`"
    return (
        f"The response {name!r} is categorical with {len(levels):,} levels, "
        f"{validate.listed(levels)}; row {third.index[0]} has a third, {str(third.iloc[0])!r}. "
        f'It needs numbers, or two levels, as in "I({written} == {levels[-1]!r}) ~ ...". To keep '
        "every level, write each model in PyMC or Bambi, and use bb.compare."
    )
