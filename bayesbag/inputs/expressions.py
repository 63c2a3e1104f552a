"""One factor of a formula, such as ``log(x)``: read as R reads it, and computed without ``eval``.

A formula can come from a saved file, so it may only call what ``operations`` lists.
"""

import ast
import functools
import inspect
import keyword
import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError

from bayesbag.common import validate
from bayesbag.inputs.operations import (
    CONTRASTS,
    FUNCTIONS,
    convert_large_integer,
    elementwise,
    is_number,
    numpy_member,
)
from bayesbag.inputs.sizes import MOST_FITTED_COLUMNS

_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power},
    **{ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.Not: np.logical_not, ast.Invert: np.logical_not},
    **{ast.And: np.logical_and, ast.Or: np.logical_or},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
QUOTED_TEXT = re.compile(r"""(`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')""")
_DOTTED = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)+")
_R_OPERATORS = {r"\^": "**", "%/%": "//", "%%": "%", "!(?!=)": " not "}
_R_LOGIC = {"&+": " and ", r"\|+": " or "}
"""R applies these after comparisons, as Python does its words and not its symbols."""
_R_CONSTANTS = {"TRUE": True, "FALSE": False, "T": True, "F": False, "pi": np.pi}
_TOP_LEVEL = {"offset": 1, "p": 2, "prop": 2, "proportion": 2, "cbind": 2}
"""Calls that give a term its role, and how many values each takes."""
_INSTEAD = {
    "lag": "Make the lagged column with data[name].shift(), and use missing='drop'.",
    "offset": "An offset is a term of its own, as in 'y ~ x + offset(log(exposure))'.",
    "ns": "A natural spline is cr(x, df=4, constraints='center').",
    "s": "A spline is bs(x, df=5).",
    "relevel": "Choose a reference level with C(g, contr.treatment('level')).",
    "ordered": "Polynomial contrasts are C(g, contr.poly).",
    "interaction": "An interaction is a:b.",
    "mean": "To subtract the mean write center(x).",
    "sd": "To divide by the sd write scale(x).",
}
_BASES = ("poly", "bs", "cr", "cs", "cc", "hashed")
_BASIS_SIZE_PARAMETERS = ("df", "degree", "levels")
_NOT_BROADCASTING = ("c", "C", "factor", "as.factor", *_BASES)
EVALUATION_ERRORS = (
    *(TypeError, ValueError, LookupError, ArithmeticError, AttributeError),
    *(RuntimeError, AssertionError, FormulaicError),
)
"""What NumPy, pandas and formulaic raise for invalid arguments."""


@dataclass(frozen=True)
class Call:
    name: str
    function: Callable[..., Any]
    arguments: list[Any]
    keywords: dict[str, Any]


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True, eq=False)
class Expression:
    """A factor. Its ``tree`` is a ``Column``, a ``Call`` or a constant."""

    name: str
    tree: Any
    reads: tuple[str, ...]
    role: str | None = None
    """``offset``, or a name for successes out of trials, if that is its outermost call."""

    @property
    def is_column(self) -> bool:
        return self.tree == Column(self.name)

    @property
    def written(self) -> str:
        return quoted(self.name) if self.is_column else self.name


def quoted(column: str) -> str:
    """A column's name as a formula must write it."""
    return column if column.isidentifier() and not keyword.iskeyword(column) else f"`{column}`"


def column_expression(name: str, columns: Collection[str]) -> Expression:
    if name not in columns:
        validate.one_of("column", name, columns)
    return Expression(name, Column(name), (name,))


def make_syntax_error(code: str) -> ValueError:
    return ValueError(
        "The formula may use arithmetic, formulaic's transforms and NumPy's elementwise "
        f"functions; got {code!r}. Compute it as a column."
    )


def python_expression(code: str, columns: Collection[str]) -> Expression:
    reader = _Reader(code, columns)
    name, body = reader.name(), reader.parsed(_R_OPERATORS | _R_LOGIC)
    if isinstance(body, ast.Call) and (role := ast.unparse(body.func)) in _TOP_LEVEL:
        given = sorted(body.keywords, key=lambda option: option.arg == "trials")
        parts = [*body.args, *(option.value for option in given)]
        if len(parts) != _TOP_LEVEL[role]:
            raise ValueError(
                f"Cannot read {name!r}. Write offset(values), p(successes, trials) or "
                "cbind(successes, failures)."
            )
        tree = Call(role, FUNCTIONS["c"], [reader.tree(part) for part in parts], {})
        return Expression(name, tree, tuple(reader.reads), role)
    return Expression(name, reader.tree(body), tuple(reader.reads))


class _Reader:
    def __init__(self, code: str, columns: Collection[str]) -> None:
        self.code, self.columns = code, columns
        self.reads: dict[str, None] = {}
        self._aliases: dict[str, str] = {}
        """For each name that Python cannot parse, the text that an identifier stands in for."""

    def parsed(self, spellings: Mapping[str, str]) -> ast.expr:
        parts = QUOTED_TEXT.split(self.code)
        for place, part in enumerate(parts):
            if place % 2:
                parts[place] = self._alias(part) if part[0] == "`" else part
                continue
            for pattern, spelling in spellings.items():
                part = re.sub(pattern, spelling, part)
            parts[place] = _DOTTED.sub(self._dotted, part)
        return ast.parse("".join(parts).strip(), mode="eval").body

    def name(self) -> str:
        """The code with standard spacing, so that two spellings are one factor."""
        text = ast.unparse(self.parsed(_R_OPERATORS))
        for alias, original in self._aliases.items():
            text = text.replace(alias, original)
        return text

    def _alias(self, text: str) -> str:
        alias = f"_quoted_{len(self._aliases)}_"
        self._aliases[alias] = text
        return f" {alias} "

    def _dotted(self, match: re.Match[str]) -> str:
        """R's names may hold dots, as ``Sepal.Length`` and ``as.factor`` do."""
        name = match.group()
        return name if name.startswith(("np.", "contr.")) else self._alias(name)

    def tree(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=value):
                return convert_large_integer(value)
            case ast.Name(id=name):
                return self._named(name)
            case ast.Attribute(value=ast.Name(id="np"), attr=name) if numpy_member(name):
                return numpy_member(name)
            case ast.Attribute(value=ast.Name(id="contr"), attr=name) if name[0] != "_":
                validate.one_of("contrast", name, sorted(CONTRASTS))
                return CONTRASTS[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Call("c", FUNCTIONS["c"], [self.tree(item) for item in items], {})
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._operation(operator, left, right)
            case ast.UnaryOp(operator, operand):
                return self._operation(operator, operand)
            case ast.BoolOp(operator, [*rest, last]):
                first = rest[0] if len(rest) == 1 else ast.BoolOp(operator, rest)
                return self._operation(operator, first, last)
            case ast.Compare():
                raise ValueError(f"Write {self.code!r} as two comparisons: (a < x) & (x < b).")
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
                return self._column(str(name))
            case ast.Call(func=ast.Name() | ast.Attribute()):
                return self._call(node)
        raise make_syntax_error(self.code)

    def _column(self, name: str) -> Column:
        self.reads[name] = None
        return column_expression(name, self.columns).tree

    def _named(self, name: str) -> Any:
        if name in self._aliases:
            return self._column(self._aliases[name].strip("`"))
        if name in _R_CONSTANTS and name not in self.columns:
            return _R_CONSTANTS[name]
        return self._column(name)

    def _operation(self, operator: ast.AST, *operands: ast.AST) -> Call:
        if type(operator) not in _OPERATORS:
            raise make_syntax_error(self.code)
        function = functools.partial(elementwise, _OPERATORS[type(operator)])
        return Call("", function, [self.tree(operand) for operand in operands], {})

    def _call(self, node: ast.Call) -> Call:
        if isinstance(node.func, ast.Name):
            name = self._aliases.get(node.func.id, node.func.id)
            if name in _INSTEAD:
                raise ValueError(f"A formula cannot compute {self.code!r}. {_INSTEAD[name]}")
            validate.one_of("function", name, FUNCTIONS)
            function = FUNCTIONS[name]
        else:
            name, function = "", self.tree(node.func)
        keywords = {}
        for option in node.keywords:
            if option.arg is None or option.arg.startswith("_"):
                raise make_syntax_error(self.code)
            keywords[option.arg] = self._argument(option.value, option.arg == "contrasts")
        arguments = [
            self._argument(value, name == "C" and place == 1)
            for place, value in enumerate(node.args)
        ]
        return Call(name, function, arguments, keywords)

    def _argument(self, node: ast.AST, is_contrast: bool) -> Any:
        if is_contrast and isinstance(node, ast.Name) and node.id in FUNCTIONS:
            return FUNCTIONS[node.id]
        return self.tree(node)


class Evaluator:
    """Computes factors. What a transform learns from the first table it applies to later ones."""

    def __init__(self) -> None:
        self._states: dict[tuple[str, int], dict[str, Any]] = {}

    def values(self, expression: Expression, table: pd.DataFrame) -> Any:
        """Numbers as an array, text and dates as a Series, or what a transform returns."""
        calls = 0

        def computed(tree: Any) -> Any:
            nonlocal calls
            if isinstance(tree, Column):
                return self.read_column(table[tree.name])
            if not isinstance(tree, Call):
                return tree
            arguments = [computed(argument) for argument in tree.arguments]
            keywords = {key: computed(value) for key, value in tree.keywords.items()}
            _check_output_size(tree, arguments, keywords)
            if getattr(tree.function, "__is_stateful_transform__", False):
                calls += 1
                keywords["_state"] = self._states.setdefault((expression.name, calls), {})
                arguments[0] = self.convert_transform_input(tree.name, arguments[0])
            return tree.function(*arguments, **keywords)

        try:
            with np.errstate(all="ignore"):
                return computed(expression.tree)
        except EVALUATION_ERRORS as error:
            raise ValueError(
                f"Cannot compute {expression.name!r}: {str(error).rstrip('.')}. Mend it, or "
                "compute it as a column."
            ) from error

    def read_column(self, column: pd.Series) -> Any:
        if not pd.api.types.is_numeric_dtype(column):
            return column
        values = column.to_numpy()
        # np.where and np.round keep a narrow type, and wrap around in it.
        is_narrow = values.dtype.kind in "iu" and values.itemsize < 8
        return values.astype(np.int64) if is_narrow else values

    def convert_transform_input(self, name: str, value: Any) -> Any:
        """Return the first argument of the stateful transform ``name``."""
        if isinstance(value, dict):
            return value
        if not is_number(value):
            raise TypeError(f"{name} needs numbers, not text, categories or dates")
        return np.array(value, float)


def _bind_arguments(call: Call, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(call.function).parameters)
    return dict(zip(names, arguments, strict=False)) | keywords


def _check_output_size(call: Call, arguments: list[Any], keywords: dict[str, Any]) -> None:
    """Refuse a call that would allocate far more than its evaluated arguments hold."""
    if call.name in _BASES and arguments:
        bound = _bind_arguments(call, arguments, keywords)
        sizes = [bound[name] for name in _BASIS_SIZE_PARAMETERS if bound.get(name) is not None]
        if not all(is_number(size) for size in sizes):
            raise TypeError(f"the size of {call.name} must be a whole number")
        width = max(np.size(bound.get("knots", ())), *(np.abs(size).max() for size in (1, *sizes)))
        width = float(width) * _count_columns(arguments[0])
        if not width <= MOST_FITTED_COLUMNS + 1:
            raise ValueError(
                f"it gives {width:,.0f} columns, and the limit is {MOST_FITTED_COLUMNS:,}"
            )
    elif call.name not in _NOT_BROADCASTING:
        shapes = [np.shape(value) for value in (*arguments, *keywords.values())]
        if math.prod(np.broadcast_shapes(*shapes)) > max(map(math.prod, shapes), default=1):
            raise ValueError(f"values of the shapes {shapes} would give an outer product")


def _count_columns(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_count_columns, value.values()))
    return math.prod(np.shape(value)[1:])


def basis_width(tree: Any) -> int:
    """The fewest columns that a polynomial, spline or hash in a factor can give. 0 without any."""
    if not isinstance(tree, Call):
        return 0
    inner = max(map(basis_width, (*tree.arguments, *tree.keywords.values())), default=0)
    if tree.name not in _BASES:
        return inner
    given = _bind_arguments(tree, tree.arguments, tree.keywords)
    sizes = [_constant(given.get(key)) for key in _BASIS_SIZE_PARAMETERS]
    may_lose_one = bool(given.get("include_intercept") or given.get("spans_intercept"))
    return max(inner, max(sizes) - may_lose_one)


def _constant(tree: Any) -> int:
    if isinstance(tree, Call) and not tree.name and len(tree.arguments) == 2:
        # An invalid call is reported when it is evaluated.
        with np.errstate(all="ignore"), suppress(*EVALUATION_ERRORS):
            tree = tree.function(*map(_constant, tree.arguments))
    return (
        int(tree) if isinstance(tree, int | float | np.number) and np.isfinite(float(tree)) else 0
    )
