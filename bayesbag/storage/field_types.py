"""Check values that come from a file against the annotations of the dataclass that they fill."""

import dataclasses
import reprlib
import types
import typing
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesbag.common.arrays import Array

_SAVED_AS: dict[type, Any] = {
    bool: Integral | np.bool_,
    int: Integral,
    float: Real,
    dict: Mapping,
    **dict.fromkeys((list, tuple, Sequence), list | tuple),
}
"""The types that a file may hold for an annotated type."""


def check_field_types(cls: type, values: Mapping[str, Any]) -> None:
    for field in dataclasses.fields(cls):
        if field.name in values and not _has_type(values[field.name], field.type):
            received = reprlib.repr(values[field.name])
            raise ValueError(f"{cls.__name__}.{field.name} has the wrong type: {received}")


def _has_type(value: Any, annotation: Any) -> bool:
    """An annotation that cannot be checked at run time, such as a ``TypeVar``, accepts anything."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if annotation == Array:
        return isinstance(value, np.ndarray)
    if origin in (typing.Union, types.UnionType):
        return any(_has_type(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return isinstance(value, str) and value in arguments
    if origin is Any or not isinstance(origin, type) or typing.Protocol in origin.__bases__:
        return True
    if origin in (bool, int, float) and isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if origin is bool and isinstance(value, Integral) and value not in (0, 1):
        return False
    if not isinstance(value, _SAVED_AS.get(origin, origin)):
        return False
    if origin in (dict, Mapping) and arguments:
        return all(_has_type(item, arguments[1]) for item in value.values())
    if origin is tuple and arguments and arguments[-1] is not ...:
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    if origin in (list, tuple, Sequence) and arguments:
        return all(_has_type(item, arguments[0]) for item in value)
    return True
