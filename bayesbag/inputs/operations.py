"""The functions that a formula may call, with arithmetic that no dtype can overflow."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, poly, stateful_transform

from bayesbag.common import validate

_LARGEST_INTEGER = 2.0**62
"""A result that floats put below this fits in an int64, whatever they rounded."""
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_CLOSED_ON_BOOLEANS = (np.multiply, np.minimum, np.maximum)
NUMPY_MEMBERS: dict[str, Any] = {
    name: member
    for name, member in vars(np).items()
    if name in ("where", "clip", "round", "pi", "e")
    or (isinstance(member, np.ufunc) and member.signature is None)
}
"""The allow-list for ``np.name``. ``getattr`` would import NumPy's lazy submodules."""
CONTRASTS: dict[str, Any] = {
    name: contrast for name, contrast in vars(TRANSFORMS["contr"]).items() if name[0] != "_"
}
"""The allow-list for ``contr.name``."""


@dataclass(frozen=True)
class Categories:
    """Values that are to be coded as a factor."""

    values: Any
    contrasts: Any = None
    levels: Iterable[Any] | None = None
    spans_intercept: bool = True
    takes_new_levels: bool = False


def is_number(value: Any) -> bool:
    return not isinstance(value, pd.Series) and np.asarray(value).dtype.kind in "biuf"


def convert_large_integer(value: Any) -> Any:
    """Return an integer of over 64 bits as a float, since NumPy would hold it as an object."""
    is_large = isinstance(value, int) and not -(2**63) <= value < 2**64
    return float(value) if is_large else value


def check_arity(function: np.ufunc, arguments: tuple[Any, ...]) -> None:
    """Refuse an extra argument, into which NumPy would write its result."""
    if len(arguments) != function.nin:
        raise TypeError(f"{function.__name__} takes {function.nin} value(s), not {len(arguments)}")


def elementwise(function: np.ufunc, *arguments: Any) -> Any:
    """A NumPy function, computed in floats.

    Whole results of integers stay integers where they fit, so that ``C(age // 10)`` has the
    levels 2 and 3, not 2.0 and 3.0.
    """
    check_arity(function, arguments)
    if function in _COMPARISONS:
        arguments = tuple(a.values if isinstance(a, Categories) else a for a in arguments)
    if not all(map(is_number, arguments)):
        return _of_text_or_dates(function, *arguments)
    arrays = [np.asarray(argument) for argument in arguments]
    takes_floats = any(kinds[0] == "d" for kinds in function.types)
    stays_boolean = function in _CLOSED_ON_BOOLEANS and all(a.dtype == bool for a in arrays)
    if function in _COMPARISONS or stays_boolean or not takes_floats:
        return function(*arrays)
    result = function(*(array.astype(float) for array in arrays))
    if any(array.dtype.kind == "f" for array in arrays) or function.nout != 1:
        return result
    fits = all((np.abs(np.asarray(a, float)) < _LARGEST_INTEGER).all() for a in (*arrays, result))
    if not fits or function is np.reciprocal or (function is np.power and (arrays[1] < 0).any()):
        return result
    return function(*(array.astype(np.int64) for array in arrays))


def _of_text_or_dates(function: np.ufunc, *arguments: Any) -> Any:
    if function in _COMPARISONS:
        return np.asarray(function(*arguments))
    if any(isinstance(argument, pd.Series) for argument in arguments):
        if function is np.add and not any(map(is_number, arguments)):
            return arguments[0] + arguments[1]
        if function in (np.subtract, np.divide):
            result = function(*arguments)
            return result.to_numpy() if result.dtype.kind == "f" else result
    raise TypeError(f"{function.__name__} needs numbers, not text, categories or dates")


def _log(x: Any, base: Any = None) -> Any:
    return elementwise(np.log, x) if base is None else _log(x) / _log(base)


def _round(x: Any, decimals: int = 0, *, digits: int = 0) -> Any:
    return np.round(x, decimals or digits)


def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else elementwise(np.maximum, x, a_min)
    return x if a_max is None else elementwise(np.minimum, x, a_max)


@stateful_transform
def _poly(x: Any, degree: int = 1, raw: bool = False, _state: dict[str, Any] | None = None) -> Any:
    if np.ndim(degree):
        raise ValueError("it takes one column and a degree, as in poly(x, 2) * poly(z, 2)")
    validate.whole_number("the degree", degree)
    # Further orthogonal columns would be rounding error, scaled up.
    if not raw and not _state and degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be below the number of different values, {distinct}")
    return poly(x, degree, raw, _state=_state)


def _categories(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Categories:
    values = data.values if isinstance(data, Categories) else data
    return Categories(values, contrasts, None if levels is None else list(levels), spans_intercept)


def _factor(x: Any, levels: Any = None) -> Categories:
    return _categories(x, levels=levels)


def _hashed(
    data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False
) -> Categories:
    codes = np.asarray(TRANSFORMS["hashed"](data, levels))
    return Categories(codes, contrasts, range(levels), spans_intercept, takes_new_levels=True)


def numpy_member(name: str) -> Any:
    """What ``np.name`` stands for, or None if a formula may not use it."""
    member = NUMPY_MEMBERS.get(name)
    if isinstance(member, np.ufunc):
        return functools.partial(elementwise, member)
    return {"clip": _clip, "round": _round}.get(name, member)


_FROM_NUMPY = {
    **{name: name for name in ("abs", "exp", "exp2", "expm1", "log10", "log1p", "log2", "sqrt")},
    **{name: name for name in ("sin", "cos", "tan", "sign", "floor", "round")},
    **{"ceiling": "ceil", "pmin": "minimum", "pmax": "maximum", "ifelse": "where"},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: TRANSFORMS[name] for name in TRANSFORMS if name not in ("np", "contr", "lag", "Q")},
    **{name: numpy_member(member) for name, member in _FROM_NUMPY.items()},
    "log": _log,
    "poly": _poly,
    "exp10": functools.partial(elementwise, np.power, 10.0),
    "c": lambda *values: list(values),
    "C": _categories,
    "factor": _factor,
    "as.factor": _factor,
    "hashed": _hashed,
}
"""formulaic's transforms, and the commonest functions of R."""
