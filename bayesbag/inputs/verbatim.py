"""A formula with formulaic's own semantics, which is how format 1's selections were fitted.

formulaic calls ``eval`` on any Python in a formula, and a formula can come from a saved file. So it
is given none: it parses placeholders, and looks up values that an allow-list interpreter computed.
"""

import ast
import functools
import math
import operator
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Token
from formulaic.parser.types import Term as FormulaicTerm
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from bayesbag.common import validate
from bayesbag.common.arrays import Array
from bayesbag.inputs.coding import Term
from bayesbag.inputs.expansion import check_no_python, translate_parser_errors
from bayesbag.inputs.expressions import (
    EVALUATION_ERRORS,
    Call,
    Column,
    Evaluator,
    Expression,
    column_expression,
    make_syntax_error,
)
from bayesbag.inputs.operations import CONTRASTS, NUMPY_MEMBERS, check_arity, convert_large_integer
from bayesbag.inputs.sizes import MOST_FITTED_COLUMNS, MOST_TERMS
from bayesbag.inputs.tables import numbers

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_NUMERIC_ONLY = (
    *(operator.mul, operator.mod, operator.pow, operator.lshift),
    *(np.multiply, np.remainder, np.power, np.left_shift),
)
"""On strings, lists or Python objects these repeat, format or grow without a bound."""
_FUNCTIONS = {name: value for name, value in TRANSFORMS.items() if name not in ("np", "contr", "Q")}
_FUNCTIONS["abs"] = abs
_MAX_EXPONENT = 1024
"""Of ``**`` and ``<<`` between Python integers, and of a power of terms."""
_MAX_COLUMN_BOUND = 2 * MOST_FITTED_COLUMNS
"""Limit on an upper bound of the column count, in which no factor loses a reference level."""


class Verbatim:
    """Replaces a ``Coding``, once it has been fitted."""

    def __init__(self, formula: str, data: pd.DataFrame, reserved: Sequence[str]) -> None:
        self._formula = formula
        self._evaluator = _NativeEvaluator()
        self._expressions: dict[str, Expression] = {}
        with translate_parser_errors(formula):
            self._response_terms, self._predictor_terms = self._parse(list(data.columns), reserved)
        self.predictors = self._list_columns(self._predictor_terms)
        self.used = list(dict.fromkeys(self._list_columns(self._response_terms) + self.predictors))
        # Only now, since format 1 did not save a column that the formula removes, as in ". - id".
        for name in self.used:
            validate.one_of("column", name, data.columns)
        self.response = str(self._response_terms[0].factors[0].expr)

    def _parse(
        self, columns: list[str], reserved: Sequence[str]
    ) -> tuple[SimpleFormula, SimpleFormula]:
        """Return the two sides, in which every factor is a lookup or a literal."""
        names: dict[str, str] = {}
        placeholders: dict[str, str] = {}

        def register(expression: Expression) -> str:
            self._expressions.setdefault(expression.name, expression)
            placeholder = placeholders.setdefault(expression.name, f"f{len(placeholders)}")
            names[placeholder] = expression.name
            return placeholder

        parts = []
        excluded = set(reserved)
        for token in sanitize_tokens(tokenize(self._formula)):
            if token.kind is Token.Kind.NAME:
                parts.append(register(column_expression(token.token, [token.token])))
            elif token.kind is Token.Kind.PYTHON:
                parts.append(register(_compile_expression(token.token, columns)))
            else:
                if token.kind is Token.Kind.OPERATOR and "~" in token.token:
                    excluded.update(*(each.reads for each in self._expressions.values()))
                parts.append("%in%" if token.token == "in" else token.token)
        available = [register(column_expression(n, columns)) for n in columns if n not in excluded]
        text = " ".join(parts)
        check_no_python(text, self._formula)
        _bound_term_count(DefaultFormulaParser().get_ast(text), len(available))
        parsed = Formula(text, _context={"__formulaic_variables_available__": available})
        sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
        if not all(isinstance(side, SimpleFormula) for side in sides) or len(parsed.lhs) != 1:
            raise ValueError(
                f"A formula needs one response, as in 'y ~ x + z'; got {self._formula!r}."
            )

        def restore_name(factor: Factor) -> Factor:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                return factor
            return Factor(names[factor.expr], eval_method="lookup")

        def restore_names(side: SimpleFormula) -> SimpleFormula:
            terms = (FormulaicTerm(map(restore_name, term.factors)) for term in side)
            # formulaic compares factors by their text, so a column named 1 equals the intercept.
            return SimpleFormula(list(dict.fromkeys(terms)))

        return restore_names(parsed.lhs), restore_names(parsed.rhs)

    def _list_expressions(self, terms: SimpleFormula) -> list[Expression]:
        factors = (factor for term in terms for factor in term.factors)
        names = (f.expr for f in factors if f.eval_method is Factor.EvalMethod.LOOKUP)
        return [self._expressions[name] for name in dict.fromkeys(names)]

    def _list_columns(self, terms: SimpleFormula) -> list[str]:
        expressions = self._list_expressions(terms)
        return list(dict.fromkeys(name for each in expressions for name in each.reads))

    def _evaluate_factors(self, terms: SimpleFormula, table: pd.DataFrame) -> dict[str, Any]:
        expressions = self._list_expressions(terms)
        return {each.name: self._evaluator.values(each, table) for each in expressions}

    @np.errstate(all="ignore")
    def _build_matrix(self, spec: Any, table: pd.DataFrame, values: dict[str, Any]) -> Any:
        try:
            return spec.get_model_matrix(table, context=values, na_action="ignore")
        except EVALUATION_ERRORS as error:
            raise ValueError(f"Cannot compute the columns of {self._formula!r}: {error}") from error

    def _check_size(self, column_bound: int) -> None:
        if column_bound > _MAX_COLUMN_BOUND:
            raise ValueError(
                f"The formula {self._formula!r} gives as many as {column_bound:,} columns, and "
                f"the limit is {_MAX_COLUMN_BOUND:,}."
            )

    def _fit_side(self, terms: SimpleFormula, table: pd.DataFrame) -> Any:
        """Return the model matrix, whose size is checked before it is allocated."""
        values = self._evaluate_factors(terms, table)
        widths = {}
        for name, value in values.items():
            metadata = getattr(value, "__formulaic_metadata__", None)
            is_encoded = metadata is not None and metadata.kind is Factor.Kind.CATEGORICAL
            if is_encoded or not (isinstance(value, dict) or _is_numeric(value)):
                if np.shape(value) != (len(table),):
                    raise ValueError(f"{name!r} must give one value for each row.")
                self._check_size(len(set(map(str, value))))
            single_term = SimpleFormula([FormulaicTerm([Factor(name, eval_method="lookup")])])
            # Each categorical factor doubles formulaic's work on a term, even with one level.
            widths[name] = max(self._build_matrix(single_term, table, values).shape[1], 2)
        self._check_size(sum(math.prod(widths.get(f.expr, 1) for f in t.factors) for t in terms))
        return self._build_matrix(terms, table, values)

    def fit(self, table: pd.DataFrame) -> None:
        response = self._fit_side(self._response_terms, table)
        if response.shape[1] != 1:
            raise ValueError(
                f"The response {self.response!r} must be one column; got {response.shape[1]}."
            )
        matrix = self._fit_side(self._predictor_terms, table)
        self._spec = matrix.model_spec
        self.names = [str(name) for name in matrix.columns]
        self.terms = []
        for term, columns in self._spec.term_indices.items():
            factors = [factor.expr for factor in term.factors]
            if not len(columns):
                columns = [len(self.names)]
                self.names.append(":".join(factors))
            self.terms.append(Term(":".join(factors), list(columns), frozenset(factors) - {"1"}))
        self.y = numbers(self.response, response.iloc[:, 0])
        self.x = self._pad_columns(matrix)

    def columns_for(self, table: pd.DataFrame, labels: pd.Index) -> Array:
        values = self._evaluate_factors(self._predictor_terms, table)
        with warnings.catch_warnings(action="error", category=DataMismatchWarning):
            try:
                matrix = self._build_matrix(self._spec, table, values)
            except DataMismatchWarning as error:
                levels = str(error).partition(": ")[2].partition(". They")[0]
                raise ValueError(f"Unknown level in the new rows: {levels}.") from error
        return self._pad_columns(matrix)

    def _pad_columns(self, matrix: pd.DataFrame) -> Array:
        return np.pad(
            numbers("The columns", matrix), [(0, 0), (0, len(self.names) - matrix.shape[1])]
        )


class _NativeEvaluator(Evaluator):
    """Computes in each column's own dtype, overflow included."""

    def read_column(self, column: pd.Series) -> Any:
        return column

    def convert_transform_input(self, name: str, value: Any) -> Any:
        return value


def _bound_term_count(node: Any, dot_count: int) -> int:
    """Return an upper bound on the terms that formulaic enumerates for a node of its parse tree."""
    if not isinstance(node, ASTNode):
        return 1
    symbol = node.operator.symbol
    counts = [_bound_term_count(argument, dot_count) for argument in node.args]
    if symbol == ".":
        bound = dot_count
    elif symbol in ("**", "^"):
        exponent = getattr(node.args[1], "token", "")
        if not exponent.isdecimal() or int(exponent) > _MAX_EXPONENT:
            raise ValueError(f"A power of terms must be an integer up to {_MAX_EXPONENT}.")
        bound = counts[0] ** int(exponent)
    else:
        bound = sum(counts) * (symbol != ":") + math.prod(counts) * (symbol in ("*", ":"))
    if bound > MOST_TERMS:
        raise ValueError(f"The formula expands to more than {MOST_TERMS:,} terms.")
    return bound


def _compile_expression(code: str, columns: Collection[str]) -> Expression:
    """Translate Python into a tree of allowed calls, and raise ``ValueError`` for anything else."""
    aliases: dict[str, str] = {}
    reads: dict[str, None] = {}

    def compile_column(name: str) -> Column:
        reads[name] = None
        return Column(name)

    def compile_operation(symbol: ast.AST, *operands: ast.AST) -> Call:
        if type(symbol) not in _OPERATORS:
            raise make_syntax_error(code)
        function = functools.partial(_apply_operator, _OPERATORS[type(symbol)])
        return Call("", function, [compile_node(operand) for operand in operands], {})

    def compile_call(node: ast.Call) -> Call:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name:
            validate.one_of("function", name, _FUNCTIONS)
        function = _FUNCTIONS[name] if name else compile_node(node.func)
        if isinstance(function, np.ufunc):
            function = functools.partial(_apply_operator, function)
        keywords = {}
        for option in node.keywords:
            if option.arg is None or option.arg.startswith("_"):
                raise make_syntax_error(code)
            keywords[option.arg] = compile_node(option.value)
        return Call(name, function, [compile_node(argument) for argument in node.args], keywords)

    def compile_node(node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=value):
                return convert_large_integer(value)
            case ast.Name(id=name) if name in _FUNCTIONS and name not in (*columns, *aliases):
                return _FUNCTIONS[name]
            case ast.Name(id=name):
                return compile_column(aliases.get(name, name))
            case ast.Attribute(value=ast.Name(id="np"), attr=name) if name in NUMPY_MEMBERS:
                return NUMPY_MEMBERS[name]
            case ast.Attribute(value=ast.Name(id="contr"), attr=name) if name in CONTRASTS:
                return CONTRASTS[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Call("c", lambda *values: list(values), list(map(compile_node, items)), {})
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return compile_operation(symbol, left, right)
            case ast.UnaryOp(symbol, operand):
                return compile_operation(symbol, operand)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)], keywords=[]):
                return compile_column(str(name))
            case ast.Call(func=ast.Name() | ast.Attribute()):
                return compile_call(node)
        raise make_syntax_error(code)

    tree = compile_node(ast.parse(sanitize_variable_names(code, {}, aliases), mode="eval").body)
    return Expression(code, tree, tuple(reads))


def _is_numeric(value: Any) -> bool:
    return getattr(value, "dtype", np.dtype(type(value))).kind in "biufm"


def _apply_operator(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator or a ufunc, unless its result could be far larger than its operands."""
    if isinstance(function, np.ufunc):
        check_arity(function, operands)
    if function in _NUMERIC_ONLY and not all(map(_is_numeric, operands)):
        raise TypeError(f"{function.__name__} needs numbers, not text, lists or categories")
    are_integers = all(isinstance(operand, int) for operand in operands)
    if function in (operator.pow, operator.lshift) and are_integers and operands[1] > _MAX_EXPONENT:
        raise OverflowError(f"the exponent {operands[1]} is above {_MAX_EXPONENT}")
    return convert_large_integer(function(*operands))
