"""Digests of all that a function carries: its code, its arguments, and the values that it reads."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from bayesbag.common.arrays import digest
from bayesbag.fitters.protocol import Identity

_PLAIN = (CodeType, int, float, str)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def identity_of(fn: object, data: object) -> Identity:
    """Its data, arguments and closure values settle whether it is the same function.

    Globals and bytecode may differ for no reason that matters, so they only raise a doubt: one
    source text compiles differently beside an import statement and in a notebook cell of its own.
    """
    suffix = "(Python {}.{})".format(*sys.version_info)
    parts = dict(_parts(fn))
    sure = {
        f"{name} {suffix}": _digest(value, None)
        for name, value in parts.items()
        if not name.startswith("global ") and not isinstance(value, CodeType | FunctionType)
    }
    sure[f"data {suffix}"] = _digest(data, None)
    if isinstance(fn, FunctionType) and not fn.__code__.co_filename.startswith(_LIBRARIES):
        sure[f"code {suffix}"] = digest(*list_code_symbols(fn))
    doubtful = {f"{name} {suffix}": _digest(value, {}) for name, value in parts.items()}
    return Identity(sure, doubtful)


def list_code_symbols(fn: object) -> tuple[tuple[str, ...], list[float]]:
    """Return the names and the numeric constants in a function's own code."""
    code = getattr(fn, "__code__", None)
    constants = [c for c in getattr(code, "co_consts", ()) if isinstance(c, int | float)]
    return getattr(code, "co_names", ()), constants


def _parts(fn: Any) -> Iterator[tuple[str, object]]:
    if isinstance(fn, partial):
        yield "arguments", fn.args
        yield from ((f"argument {name}", value) for name, value in fn.keywords.items())
        yield from _parts(fn.func)
    elif isinstance(fn, FunctionType):
        yield from [("code", fn.__code__), ("defaults", (fn.__defaults__, fn.__kwdefaults__))]
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                yield f"value of {name}", cell.cell_contents
        if not fn.__code__.co_filename.startswith(_LIBRARIES):
            read = sorted(_names(fn.__code__) & fn.__globals__.keys())
            yield from ((f"global {name}", fn.__globals__[name]) for name in read)
    elif isinstance(fn, MethodType) or isinstance(type(fn).__call__, FunctionType):
        owner = fn.__self__ if isinstance(fn, MethodType) else fn
        yield "object", owner
        yield from (
            (f"attribute {name}", value) for name, value in getattr(owner, "__dict__", {}).items()
        )
        yield from _parts(fn.__func__ if isinstance(fn, MethodType) else type(fn).__call__)
    else:
        yield "name", getattr(fn, "__name__", None)


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _digest(value: object, seen: dict[int, object] | None) -> str:
    """With ``seen``, it also looks into globals and other objects."""
    try:
        return digest(*_state(value, seen))
    except Exception:  # It cannot be looked into, or has no end.
        return type(value).__name__


def _state(value: Any, seen: dict[int, object] | None) -> list[object]:
    def of(*parts: object) -> list[object]:
        return [type(value).__name__, *(_digest(part, seen) for part in parts)]

    match value:
        case None | bool() | int() | float() | complex() | str() | bytes() | np.generic():
            return [value]
        case ModuleType() | type():
            return [value.__name__]
        case np.ma.MaskedArray():
            return of(value.data, np.ma.getmaskarray(value))
        case np.ndarray():
            return (
                of(value.tolist())
                if value.dtype.hasobject
                else [value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            )
        case pd.DataFrame() | pd.Series():
            table = pd.DataFrame(value)
            return of(list(map(str, table.columns)), pd.util.hash_pandas_object(table).to_numpy())
        case CodeType():
            return of(value.co_code, value.co_names, value.co_consts)
        case set() | frozenset():
            return sorted(of(*value), key=str)
        case list() | tuple():
            return of(*value)
        case Mapping():
            return of(*value.items())
    if seen is None:
        parts = _parts(value) if isinstance(value, FunctionType | partial) else ()
        # One level down is enough, and ends any recursion.
        return of(
            *(
                own
                for name, own in parts
                if not name.startswith("global ") and isinstance(own, _PLAIN)
            )
        )
    if id(value) in seen:
        return of()
    seen[id(value)] = value
    if isinstance(value, FunctionType | MethodType | partial):
        return of(*_parts(value))
    reduced = value.__reduce_ex__(4)
    return of(
        reduced
        if isinstance(reduced, str)
        else [list(p) if isinstance(p, Iterator) else p for p in reduced]
    )
