"""A file's columns of text as the numbers, booleans and levels that they spell."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from bayesbag.common import validate

MISSING = ("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A")

_MOST_LEVELS_PER_ROW = 0.5
"""Text with more is of names or remarks, in which a difference of case does no harm."""


@dataclass(frozen=True)
class Spelling:
    """What the user has said about a file's cells."""

    decimal: str | None = None
    thousands: str | None = None
    keep_case: bool = False
    codes: Collection[str] = ()
    """Columns that name rows or sets of them, in which 1.1 is not 1.10."""

    def __post_init__(self) -> None:
        if self.decimal is not None:
            validate.one_of("decimal mark", self.decimal, [".", ","])
        if self.thousands is not None:
            validate.one_of(
                "thousands mark", self.thousands, [m for m in ",.' " if m != self.decimal]
            )

    def numbers(self, text: pd.Series) -> pd.Series:
        """NaN for a cell that is none."""
        if mark := self.thousands:
            text = text.str.replace("[\u00a0\u202f]", " ", regex=True)
            text = text.mask(in_thousands(text, mark), text.str.replace(mark, ""))
        if self.decimal == "," or mark == ".":
            text = text.str.replace(".", "?").str.replace(",", ".")
        return pd.to_numeric(text.astype(object), errors="coerce")

    def typed(self, name: str, text: pd.Series, values: pd.Series) -> pd.Series:
        """``text`` has None where a cell is missing, and ``values`` are its ``numbers``."""
        if values.notna().equals(text.notna()):
            # Without the header's NaN beside them, whole numbers are integers.
            values = self.numbers(text) if (values % 1 == 0).all() else values
            if name in self.codes and (values.map(str) != text)[text.notna()].any():
                return text.astype("category")
            return values
        text = text.str.normalize("NFC")
        levels = pd.Series(text.dropna().unique(), dtype=object)
        plain = levels.str.normalize("NFKC").str.casefold().str.split().str.join(" ")
        if plain.isin(["true", "false"]).all():
            return text.str.lower().map({"true": True, "false": False}).astype("boolean")
        is_factor = name in self.codes or plain.nunique() <= _MOST_LEVELS_PER_ROW * len(text)
        if is_factor and not self.keep_case and plain.duplicated().any():
            twins = levels[plain == plain[plain.duplicated()].iloc[0]]
            where = " and ".join(f"{own!r} in line {(text == own).idxmax()}" for own in twins[:2])
            raise ValueError(
                f"the column {name!r} has {where}. Spell them alike, or pass --keep-case if they "
                "are different levels."
            )
        return text


def in_thousands(text: pd.Series, mark: str) -> pd.Series:
    """Which cells could be numbers with this mark between their thousands."""
    pattern = rf"[-+]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+(?:(?!{re.escape(mark)})[.,]\d+)?"
    return text.astype(object).str.fullmatch(pattern, na=False).astype(bool)


def both_readings(cell: str, mark: str) -> str:
    whole = cell.replace(mark, "")
    if cell.count(",") + cell.count(".") > 1:
        return f"If that is {whole}, pass --thousands {mark} to say so."
    return (
        f"That is either {whole} (pass --thousands {mark}) or {cell.replace(',', '.')} with "
        f"decimals (pass --decimal {mark})."
    )


def refuse_doubtful_points(columns: dict[str, pd.Series]) -> None:
    """For the numeric columns of a file with semicolons, which are usual where 1.454 is 1454."""
    first = None
    for name, text in columns.items():
        pointed = text[text.str.contains(".", regex=False, na=False).astype(bool)]
        if not in_thousands(pointed, ".").all():
            return
        if len(pointed) and first is None:
            first = name, pointed.index[0], pointed.iloc[0]
    if first is not None:
        name, line, cell = first
        raise ValueError(f"{name!r} has {cell!r} in line {line}. {both_readings(cell, '.')}")
