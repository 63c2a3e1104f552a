"""Find the table among a file's cells: its header, its rows' labels, and what is neither."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbag.common import validate
from bayesbag.inputs.column_types import MISSING, Spelling, refuse_doubtful_points
from bayesbag.inputs.tables import with_plain_flags

_MOST_CELLS = 2**27
"""Rows x the longest row. One stray long line must not fill the memory."""
_MARGIN = 50
"""Rows at either end among which titles and footers are sought."""
_NO_NAME = ("", "Unnamed: 0", "...1")
"""What pandas and R call a first column that held the rows' labels."""
_TOTAL = r"(?i)(grand |sub-? ?)?(totals?|sums?|mean|average|overall|all|gesamt|summe):?"
_SUBTOTAL = r"(?i)(.+ )?(grand |sub-? ?)totals?\b.*"


class Grid(NamedTuple):
    rows: Sequence[Sequence[str]]
    lines: list[int]
    """Where each starts in the file."""
    separator: str | None = None
    quoted: bool = False
    """Whether the second line starts with a quote."""


@dataclass(frozen=True)
class Table:
    data: pd.DataFrame
    notes: tuple[str, ...] = ()
    """All that was left out of the file."""
    repeated: tuple[str, ...] = ()
    """Names of several columns, which were left out."""

    def refuse_repeated(self, used: Sequence[str]) -> None:
        if found := [name for name in self.repeated if name in used]:
            raise ValueError(f"The header repeats {validate.listed(found)}. Rename one of each.")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """What was left out may be why a column is not found."""
        try:
            yield
        except ValueError as error:
            if not self.notes:
                raise
            raise ValueError(" ".join([str(error), *self.notes])) from error


def describe_repeated(names: Sequence[str]) -> list[str]:
    """Return the note that the columns with these repeated ``names`` were left out, if any were."""
    if not names:
        return []
    return [f"The header repeats {validate.listed(names)}, so those were left out."]


def table_in(grid: Grid, spelling: Spelling) -> Table:
    lengths = pd.Series(list(map(len, grid.rows)), grid.lines, dtype=int)
    if len(lengths) and len(lengths) * int(lengths.max()) > _MOST_CELLS:
        raise ValueError(f"line {lengths.idxmax()} has {lengths.max():,} cells, which is too many.")
    cells = pd.DataFrame(grid.rows, grid.lines, dtype=object).fillna("")
    cells = cells.apply(lambda column: column.map(str.strip)).astype(object)
    cells = cells[(cells != "").any(axis=1)]
    if len(cells) < 2:
        raise ValueError("it needs a header and at least one row.")
    numbers = cells.apply(spelling.numbers)
    if _lacks_a_name_for_labels(grid, lengths[cells.index], cells, numbers):
        cells.iloc[0], numbers.iloc[0] = ["", *cells.iloc[0, :-1]], np.nan
        lengths[cells.index[0]] += 1
    header = _header(cells, numbers.notna())
    names, body, notes = cells.loc[header], cells.loc[header + 1 :], []
    if footers := _footers(body, numbers.loc[body.index].notna(), lengths):
        notes += [
            f"Line {line} was left out, as a footer: {_words(body.loc[line])}." for line in footers
        ]
        body = body.drop(footers)
    body = _named_columns(names, body, int(lengths[header]), notes)
    body = body.mask(body.isin(MISSING), None)
    body = _without_totals(body, numbers.loc[body.index, body.columns], notes)
    if body.empty:
        raise ValueError("it needs a header and at least one row.")
    names, numbers = names[body.columns].str.normalize("NFC"), numbers.loc[body.index, body.columns]
    return _typed(names, body, numbers, grid, spelling, notes)


def _words(row: pd.Series) -> str:
    return validate.listed(row[row.notna() & (row != "")], 3)


def _lacks_a_name_for_labels(
    grid: Grid, lengths: pd.Series, cells: pd.DataFrame, numbers: pd.DataFrame
) -> bool:
    """As R's write.table does. Unquoted between commas, a decimal comma would look the same."""
    return bool(
        (grid.separator != "," or grid.quoted)
        and (lengths.iloc[1:] == lengths.iloc[0] + 1).all()
        and (cells.iloc[1:, -1] != "").any()
        and numbers.iloc[1].notna().any()
        and cells.iloc[1:, 0].is_unique
    )


def _header(cells: pd.DataFrame, numeric: pd.DataFrame) -> int:
    """The line of the first wide row, unless that is a title above a better one."""
    filled = ~cells.isin(MISSING)
    below = slice(min(len(filled) // 2, _MARGIN), None)
    dense, of_numbers = (each.iloc[below].mean() >= 0.5 for each in (filled, numeric))
    # Over half of the columns, or one of two: the first may have no name.
    wide = filled.index[filled.loc[:, dense].sum(axis=1) * 2 >= dense.sum() + (dense.sum() > 2)]
    wide = wide if len(wide) else filled.index
    needed = dense & (dense.index > 0)

    def is_names(line: int, min_count: int) -> bool:
        """At least ``min_count`` of its words must stand above numbers."""
        worded = filled.loc[line] & ~numeric.loc[line]
        return bool(worded[needed].all() and worded[of_numbers & needed].sum() >= min_count)

    header = wide[0]
    for line in wide[1:_MARGIN]:
        # A row that lacks a name, or starts like "Source:", cannot be the header.
        is_note = not filled.loc[header, needed].all() or _ends_in_one_colon(cells.loc[header])
        is_title = is_note or line > header + 1 or numeric.loc[header].any()
        min_count = 1 if is_note or dense.sum() <= 2 else 2
        if not (is_title and is_names(line, min_count) and not numeric.loc[line].any()):
            break
        header = line
    return int(header)


def _ends_in_one_colon(row: pd.Series) -> bool:
    """Return whether the first cell of ``row`` ends in a colon, and no other does."""
    has_colon = [cell.endswith(":") for cell in row if cell]
    return has_colon[0] and not any(has_colon[1:])


def _footers(body: pd.DataFrame, numeric: pd.DataFrame, lengths: pd.Series) -> list[int]:
    """The last rows, while they are remarks."""
    filled, found = ~body.isin(MISSING), []
    usual, of_numbers = filled.sum(axis=1).median(), numeric.mean() > 0.5
    apart = body.index[1:][np.diff(body.index) > 1]
    for line in body.index[:0:-1][:_MARGIN]:
        first = (body.loc[line] != "").idxmax()
        text, alone = body.at[line, first], (body.loc[line] != "").sum() == 1
        marked = ": " in text or text.startswith(("*", "#", "©"))
        short = filled.loc[line].sum() < usual or lengths[line] != lengths[body.index[0]]
        set_apart = len(apart) == 1 and line >= apart[0] and short
        if numeric.at[line, first] or text in MISSING:
            break
        if not ((alone and usual > 1) or (marked and (short or of_numbers[first])) or set_apart):
            break
        if re.fullmatch(_TOTAL, text):
            break
        found.append(int(line))
    return found[::-1]


def _named_columns(
    names: pd.Series, body: pd.DataFrame, width: int, notes: list[str]
) -> pd.DataFrame:
    """Without side notes: a few cells that have no name, or stand beyond an empty column."""
    filled = body != ""
    if (beyond := filled.iloc[:, width:].any(axis=1)).any():
        raise ValueError(
            f"line {beyond.idxmax()} has more cells than the header has names. Is a separator, or "
            "a decimal comma, inside a value that is not quoted?"
        )
    used, named = filled.any() | (names != ""), names != ""
    apart = (~used & used.cummax()).cummax()
    aside = used & (filled.mean() < 0.5) & (apart | ~named)
    for column in aside.index[aside]:
        notes.append(
            f"A side note was left out: {_words(pd.concat([names[[column]], body[column]]))}."
        )
    kept = used.index[used & ~aside]
    if unnamed := [column for column in kept[1:] if not named[column]]:
        raise ValueError(f"column {unnamed[0] + 1} has no name in the header, line {names.name}.")
    return body.loc[filled[kept].any(axis=1), kept]


def _without_totals(body: pd.DataFrame, numbers: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A last row that says it is one, and adds up, is left out. Any other such row is refused."""
    words = pd.concat([body[column][numbers[column].isna()].dropna() for column in body])
    said = _lines_that_say(_TOTAL, words.drop_duplicates(keep=False))
    while (
        len(body) > 3 and body.index[-1] in said and _adds_up(numbers.drop(said), numbers.iloc[-1])
    ):
        notes.append(f"Line {body.index[-1]} was left out, as a total: {_words(body.iloc[-1])}.")
        said.remove(body.index[-1])
        body, numbers = body.iloc[:-1], numbers.iloc[:-1]
    doubtful = _lines_that_say(_SUBTOTAL, words.drop_duplicates())
    for line in {*said, *body.index[-1:], *body.index[:1]}:
        others = numbers.drop(line)
        if line in said:
            found = line == body.index[-1] or _adds_up(others, numbers.loc[line])
        else:
            found = _adds_up(others, numbers.loc[line], unlabelled=True)
        if found:
            doubtful.append(line)
    if doubtful := [line for line in doubtful if line in body.index]:
        line = min(doubtful)
        raise ValueError(
            f"line {line} looks like a total of other rows ({_words(body.loc[line])}). Remove it, "
            "or if it is data, rename it or move it further in."
        )
    return body


def _lines_that_say(pattern: str, words: pd.Series) -> list[int]:
    return sorted({line for line, word in words.items() if re.fullmatch(pattern, word)})


def _adds_up(others: pd.DataFrame, row: pd.Series, unlabelled: bool = False) -> bool:
    """Whether most of a row's numbers are the others' sum, or if it has a label, their mean."""

    def near(target: pd.Series, tolerance: float) -> pd.Series:
        return (target - row).abs() <= tolerance * row.abs()

    if not unlabelled:
        return bool(2 * (near(others.sum(), 5e-3) | near(others.mean(), 5e-3)).sum() > row.count())
    # Small whole numbers add up by chance.
    telling = (row.abs() > 1.5 * others.abs().max()) | (row != row.round(2))
    telling &= (others.fillna(0) != 0).sum() > 4
    return bool(2 * (near(others.sum(), 1e-6) & telling).sum() > row.count())


def _typed(
    names: pd.Series,
    body: pd.DataFrame,
    values: pd.DataFrame,
    grid: Grid,
    spelling: Spelling,
    notes: list[str],
) -> Table:
    numeric = values.count() > 0.5 * body.count()
    worded = (body.notna() & values.isna()).loc[:, numeric]
    if numeric.sum() > 1 and (again := worded.all(axis=1)).any():
        raise ValueError(
            f"line {again.idxmax()} has words where the other rows have numbers "
            f"({_words(body.loc[again.idxmax()])}), as a second header or a row of units does. "
            "Remove it."
        )
    if grid.separator == ";" and spelling.decimal is None and spelling.thousands is None:
        refuse_doubtful_points(
            {names[c]: body[c] for c in body.columns[numeric] if names[c] not in spelling.codes}
        )
    repeated, index = tuple(names[names.duplicated()].unique()), None
    notes += describe_repeated(repeated)
    if names.iloc[0] in _NO_NAME and len(names) > 1:
        codes = Spelling(keep_case=True, codes=[""])
        labels = body.iloc[:, 0]
        index = pd.Index(codes.typed("", labels, codes.numbers(labels)).tolist())
        names = names.iloc[1:]
    columns = {
        name: spelling.typed(name, body[column], values[column])
        for column, name in names.items()
        if name not in repeated
    }
    data = with_plain_flags(pd.DataFrame(columns).reset_index(drop=True))
    return Table(data if index is None else data.set_axis(index), tuple(notes), repeated)
