"""Checks of arguments, with errors that give the value received and what would work."""

import difflib
import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import ParamSpec, TypeVar

FilePath = str | os.PathLike[str]

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def number(name: str, value: object, above: float = -math.inf, below: float = math.inf) -> float:
    """A finite number strictly between two limits."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = [
            f" {word} {limit:g}"
            for word, limit in (("above", above), ("below", below))
            if math.isfinite(limit)
        ]
        raise ValueError(f"{name} must be a finite number{' and'.join(limits)}; got {value!r}.")
    return float(value)


def one_of(name: str, value: object, valid: Iterable[object]) -> None:
    """Refuse a value that is not among ``valid``, and suggest the nearest that is."""
    valid = list(valid)
    if value not in valid:
        spellings = {str(item).casefold(): str(item) for item in valid}
        nearest = [own for own in spellings if str(value).casefold() in own.split("_")]
        nearest = nearest or difflib.get_close_matches(str(value).casefold(), spellings, 1)
        hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
        raise ValueError(f"Unknown {name} {value!r}.{hint} Choose from {listed(valid)}.")


def keywords(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Make a function answer a misspelt keyword with the nearest one that it takes."""
    names = inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Returned:
        for name in options:
            one_of("option", name, names)
        return function(*arguments, **options)

    return checked


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """One name, several, or none."""
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def listed(items: Iterable[object], most: int = 12) -> str:
    """Quote the first few items for a message."""
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(str(item)) for item in items[:most]) + more


def output_path(path: FilePath) -> Path:
    """A path at which a file can be made."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the folder {path.parent} does not exist. Create it first."
        )
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Give a file name.")
    return path


def large(number: int) -> str:
    """A count for a message, with all its digits while they can be read."""
    return f"{number:,}" if number < 10**15 else f"{number:.2g}"
