"""Open the user's table, in whichever format its name says."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import clevercsv
import pandas as pd
from pandas.io.common import get_handle

from bayesbag.common import validate
from bayesbag.inputs.column_types import Spelling
from bayesbag.inputs.layout import Grid, Table, table_in
from bayesbag.inputs.typed_files import READERS, read_typed_file

MOST_CHARACTERS = 2**28
"""Of a text file, once it is unpacked. Its cells take up to twenty times that in memory."""

_SNIFFED_CHARACTERS = 20_000
"""Enough rows to tell the separator. Detecting it on a whole file is slow."""
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(path: Path, encoding: str, sheet: str | None, spelling: Spelling) -> Table:
    """Rows are numbered from 0, below the header, unless the file has labels for them."""
    suffix = path.suffix.lower()
    try:
        if suffix in READERS:
            return read_typed_file(path)
        if suffix in _WORKBOOKS:
            return _from_workbook(path, sheet, replace(spelling, decimal=".", thousands=None))
        return table_in(_text_grid(path, encoding), spelling)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}). Name its encoding: try --encoding cp1252 "
            "or utf-16."
        ) from error
    except ImportError as error:
        raise ValueError(f"Reading {path} needs the extra 'formats' ({error}).") from error
    except Exception as error:  # Each reader has errors of its own.
        raise ValueError(
            f"Cannot read {path} as a table: {' '.join(str(error).splitlines()[:3])}"
        ) from error


def _text_grid(path: Path, encoding: str) -> Grid:
    with get_handle(path, "r", encoding=encoding, compression="infer") as opened:
        text = opened.handle.read(MOST_CHARACTERS + 1).removeprefix("\ufeff")
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"it has over {MOST_CHARACTERS:,} characters. Save it as Parquet.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"line {line} has a NUL character. If it is text, try --encoding utf-16-le."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator = _separator(text[:_SNIFFED_CHARACTERS])
    if separator == " ":
        text = "\n".join(line.rstrip() for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    rows: list[Sequence[str]] = []
    lines = [1]
    try:
        for cells in reader:
            rows.append(tuple(cells))  # The garbage collector soon leaves tuples alone.
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise _open_quote(lines[-1]) from error
    width = pd.Series([len(row) for row in rows if row] or [0]).mode().max()
    for row, line, following in zip(rows, lines, lines[1:], strict=False):
        if (following > line + 1 or row is rows[-1]) and _swallows(row, width, separator):
            raise _open_quote(line)
    return Grid(rows, lines[:-1], separator, text.partition("\n")[2].startswith('"'))


def _swallows(row: Sequence[str], width: int, separator: str) -> bool:
    """A cell may have several lines, but not the rest of its row and then others."""
    for place, cell in enumerate(row):
        first, *rest = (own.count(separator) for own in cell.split("\n"))
        if rest and first >= width - 1 - place and (first or rest[0] == width - 1):
            return True
    return False


def _open_quote(line: int) -> ValueError:
    return ValueError(
        f'line {line} opens a quote (") that it does not close, which would swallow the rows '
        "below. Close it or remove it."
    )


def _separator(start: str) -> str:
    """For a single column, a character that no text has."""
    lines = [line for line in start.splitlines()[:200] if line.strip()]
    numbers = pd.Series(lines, dtype=object).str.fullmatch(r"\s*[-+]?[\d.]+(,\d+)?([eE].?\d+)?\s*")
    first = int(numbers.argmax()) if numbers.any() else 0
    if first and "," not in lines[first - 1] and numbers[first:].mean() > 0.5:
        return "\0"
    # A stray quote would hide the separators that follow it.
    for sample in (start, start.replace('"', "")):
        dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
        if dialect and dialect.delimiter:
            return str(dialect.delimiter)
    rows = csv.reader(map(str.strip, lines[:-1]), delimiter=" ", skipinitialspace=True)
    spaced = [len(row) for row in rows]
    return (
        " " if len(set(spaced[1:])) == 1 and 0 <= spaced[1] - spaced[0] <= 1 < spaced[1] else "\0"
    )


def _from_workbook(path: Path, sheet: str | None, spelling: Spelling) -> Table:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    with pd.ExcelFile(path, engine="calamine") as workbook:
        sheets = workbook.book.sheets_metadata
        visible = [
            metadata.name
            for metadata in sheets
            if metadata.visible == SheetVisibleEnum.Visible
            and metadata.typ == SheetTypeEnum.WorkSheet
        ]
        chosen = visible[0] if sheet is None else sheet
        validate.one_of("sheet", chosen, workbook.sheet_names)
        cells = pd.read_excel(workbook, chosen, header=None, dtype=str, na_filter=False)
    cells = cells.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1", regex=True)
    grid = Grid(cells.to_numpy().tolist(), list(range(1, len(cells) + 1)))
    if sheet is not None or len(visible) == 1:
        return table_in(grid, spelling)
    which = f"The sheet {chosen!r} was read, of {validate.listed(visible)}. --sheet names another."
    try:
        table = table_in(grid, spelling)
    except ValueError as error:
        raise ValueError(f"{error} {which}") from error
    return replace(table, notes=(*table.notes, which))
