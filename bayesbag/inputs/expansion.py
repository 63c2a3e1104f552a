"""A formula's text as its response, offsets and terms, by the rules that R gives its operators."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Token

from bayesbag.inputs.expressions import Expression, column_expression, python_expression
from bayesbag.inputs.sizes import MOST_COLUMNS, MOST_TERMS, Limits

Factors = tuple[Expression, ...]
"""A term. The intercept has none."""

_Terms = dict[frozenset[Expression], Factors]
_Expanded = _Terms | int
"""Terms in order or, where they are too many to write out, how many there could be."""
_INTERCEPT: _Terms = {frozenset(): ()}
_MOST_PAIRS = 2 * MOST_COLUMNS**2
"""More than two sides that are each within the limit can have, and under a second of work."""
_PARSER_ERRORS = (
    FormulaicError,
    SyntaxError,
    LookupError,
    OverflowError,
    TypeError,
    AttributeError,
)


@dataclass(frozen=True)
class Expansion:
    response: Expression
    terms: list[Factors]
    """Main effects before interactions, and otherwise in the order written."""
    offsets: list[Expression]
    named: set[str]
    """The columns that the text names, as opposed to those that ``.`` stands for."""


def expanded(
    formula: str, columns: Collection[str], reserved: Sequence[str], limits: Limits
) -> Expansion:
    if not isinstance(formula, str):
        raise TypeError(f"A formula is text, such as 'y ~ x + z'; got {type(formula).__name__}.")
    with translate_parser_errors(formula):
        return _Expander(formula, columns, limits).expansion(reserved)


@contextmanager
def translate_parser_errors(formula: str) -> Iterator[None]:
    """Turn what Python's and formulaic's parsers raise into a ``ValueError``."""
    try:
        yield
    except (RecursionError, MemoryError) as error:  # Python's parser raises either.
        raise ValueError(
            f"Cannot read the formula {formula!r}: it is nested too deeply. Compute its terms as "
            "columns."
        ) from error
    except _PARSER_ERRORS as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot read the formula {formula!r}: {cause.rstrip('.')}. Arithmetic and comparisons "
            "go inside I(), as in I(x^-1) or I(x > 0), and odd names go in `backticks`."
        ) from error


def check_no_python(text: str, formula: str) -> None:
    """Check the exact ``text`` that formulaic is to parse, since it evaluates Python as it parses.

    ``text`` is ``formula`` with a placeholder for each factor. A quoted operator or a string in it
    can still be tokenized as Python.
    """
    for token in tokenize(text):
        is_placeholder = token.kind is Token.Kind.NAME and re.fullmatch(r"f\d+", token.token)
        if token.kind in (Token.Kind.PYTHON, Token.Kind.NAME) and not is_placeholder:
            raise ValueError(
                f"Cannot read the formula {formula!r}: {token.token!r} is not an operator. "
                "Use +, -, :, *, /, ^ or %in%."
            )


def columns_read(formula: str, columns: Collection[str]) -> list[str]:
    """Those that a selection's formula names, or that its ``.`` stands for."""
    parsed = expanded(formula, columns, (), Limits(subsets=True))
    return [*parsed.named, *(name for term in parsed.terms for f in term for name in f.reads)]


class _Expander:
    def __init__(self, formula: str, columns: Collection[str], limits: Limits) -> None:
        self.formula, self.columns, self.limits = formula, columns, limits
        self.factors: dict[str, Expression] = {}
        """Under the stand-in that formulaic's parser sees."""
        self._known: dict[tuple[str, bool], Expression] = {}
        self._dot: _Terms = {}

    def expansion(self, reserved: Sequence[str]) -> Expansion:
        tokens = list(tokenize(self.formula))
        split = [place for place, token in enumerate(tokens) if _is_operator(token, "~")]
        if len(split) != 1:
            raise self._needs_one_response()
        response = self._response(tokens[: split[0]])
        text = " ".join(map(self._stand_in, tokens[split[0] :]))
        check_no_python(text, self.formula)
        try:
            tree = DefaultFormulaParser().get_ast(f"y {text}")
        except FormulaicError as error:
            # formulaic's message should quote the user's names, and not their placeholders.
            names = {placeholder: factor.written for placeholder, factor in self.factors.items()}
            message = re.sub(r"\bf\d+\b", lambda match: names.get(match[0], match[0]), str(error))
            raise FormulaicError(message) from error
        if tree.operator.symbol != "~":
            raise self._needs_one_response()
        offsets = list(dict.fromkeys(f for f in self.factors.values() if f.role))
        for factor in offsets:
            if factor.role != "offset":
                raise ValueError(f"{factor.name!r} is a response, so it goes before the '~'.")
        named = {name for factor in (response, *self.factors.values()) for name in factor.reads}
        taken = {*reserved, *(name for factor in (response, *offsets) for name in factor.reads)}
        if "." in text.split():
            free = [name for name in self.columns if name not in taken]
            self._dot = _as_terms(*((self._one(column_expression(n, self.columns)),) for n in free))
        found = self._terms(tree.args[1], outermost=True)
        if isinstance(found, int):
            # The count is exact unless a factor is repeated or a term removed.
            raise self.limits.too_many_terms(found, bound="as many as ")
        terms = sorted((term for term in found.values() if not _has_offset(term)), key=len)
        if self.limits.subsets and (count := sum(map(bool, terms))) > MOST_COLUMNS:
            raise self.limits.too_many_terms(count)
        if any(response in term for term in terms):
            raise ValueError(f"The response is on both sides of {self.formula!r}.")
        return Expansion(response, terms, offsets, named)

    def _one(self, factor: Expression) -> Expression:
        """Factors are compared by identity, so equal ones must be one object."""
        return self._known.setdefault((factor.name, factor.is_column), factor)

    def _factor(self, token: Token) -> Expression:
        read = python_expression if token.kind is Token.Kind.PYTHON else column_expression
        return self._one(read(token.token, self.columns))

    def _stand_in(self, token: Token) -> str:
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            self.factors[name := f"f{len(self.factors)}"] = self._factor(token)
            return name
        if _is_operator(token, "|"):
            raise ValueError(
                f"{self.formula!r} has a '|', but random effects such as (1|g) are not fitted "
                "here. Write C(g) for a fixed effect, or pass groups='g' to resample whole groups, "
                "or write each model in Bambi and use bb.compare."
            )
        return "%in%" if token.token == "in" else token.token

    def _needs_one_response(self, advice: str = "") -> ValueError:
        return ValueError(
            f"A formula needs one response, as in 'y ~ x + z'; got {self.formula!r}.{advice}"
        )

    def _response(self, tokens: list[Token]) -> Expression:
        while len(tokens) > 2 and [token.token for token in (tokens[0], tokens[-1])] == ["(", ")"]:
            tokens = tokens[1:-1]
        if len(tokens) == 1 and tokens[0].token != ".":
            if (response := self._factor(tokens[0])).role == "offset":
                raise ValueError(f"{response.name!r} is no response, so it goes after the '~'.")
            return response
        if len(tokens) <= 1:
            raise self._needs_one_response()
        left = self.formula.rpartition("~")[0].strip()
        advice = f" For arithmetic write 'I({left}) ~ ...'."
        if any(_is_operator(token, "/") or _is_operator(token, "|") for token in tokens):
            advice += " For successes out of trials write 'p(successes, trials) ~ ...'."
        raise self._needs_one_response(advice)

    def _terms(self, root: Any, outermost: bool = False) -> _Expanded:
        # A long sum is a deep tree, so its left edge is walked without recursion.
        edge = []
        while isinstance(root, ASTNode) and len(root.args) == 2:
            edge.append(root)
            root = root.args[0]
        terms = self._operand(root)
        for node in reversed(edge):
            symbol, (left, right) = node.operator.symbol, node.args
            if symbol in ("^", "**"):
                terms = self._power(terms, right, is_dot=_is_dot(left))
            else:
                terms = self._combined(symbol, terms, self._terms(right), outermost)
        return terms

    def _operand(self, node: Any) -> _Expanded:
        if _is_dot(node):
            return dict(self._dot)
        if isinstance(node, ASTNode):
            terms = self._terms(node.args[0])
            return terms if node.operator.symbol == "+" else self._combined("-", {}, terms)
        if node.token in self.factors:
            return _as_terms((self.factors[node.token],))
        if node.token == "1":
            return dict(_INTERCEPT)
        advice = (
            f"The column of that name is written `{node.token}`, in backticks."
            if node.token in self.columns
            else "Arithmetic goes inside I(), as in I(2 * x); odd names go in `backticks`."
        )
        raise ValueError(
            f"Cannot read the formula {self.formula!r}: {node.token} is no term. {advice}"
        )

    def _combined(
        self, symbol: str, left: _Expanded, right: _Expanded, outermost: bool = False
    ) -> _Expanded:
        if symbol == "-":
            if right == _INTERCEPT and not outermost:
                raise ValueError(
                    f"In {self.formula!r}, a 0 or -1 is inside a term. To drop the intercept, end "
                    "the formula with '- 1'. Arithmetic goes inside I(), as in I((x - 1)**2)."
                )
            return self._without(left, right)
        if symbol == "+":
            return self._sum(left, right)
        if _INTERCEPT in (left, right):
            raise ValueError(
                f"In {self.formula!r}, 1 is the intercept, and {symbol!r} combines terms. "
                "Arithmetic goes inside I(), as in I(1 / x)."
            )
        if symbol in "*:" and _count(left) == _count(right) == 1:
            _refuse_self_product(symbol, _only(left), _only(right))
        if symbol == ":":
            return self._product(left, right)
        if symbol == "*":
            product = self._product(left, right)
            return self._sum(self._sum(left, right), product)
        outer, inner = (right, left) if symbol == "in" else (left, right)
        if isinstance(outer, int):
            return outer + _count(inner)
        common = _as_terms(tuple(dict.fromkeys(f for term in outer.values() for f in term)))
        nested = self._product(common, inner)
        return nested if symbol == "in" else self._sum(outer, nested)

    def _sum(self, left: _Expanded, right: _Expanded) -> _Expanded:
        if isinstance(left, int) or isinstance(right, int):
            has_intercept = isinstance(left, dict) and frozenset() in left
            return _count(left) + _count(right) - has_intercept
        for key, term in right.items():
            left.setdefault(key, term)
        return left

    def _without(self, left: _Expanded, right: _Expanded) -> _Expanded:
        if isinstance(left, int) or isinstance(right, int):
            return max(_count(left), _count(right))
        for key, term in right.items():
            if _has_offset(term):
                raise ValueError(
                    f"An offset cannot be subtracted; got '- {term[0].name}'. Put the sign inside, "
                    "as in '+ offset(-x)'."
                )
            left.pop(key, None)
        return left

    def _product(self, left: _Expanded, right: _Expanded) -> _Expanded:
        pairs = _count(left) * _count(right)
        if isinstance(left, int) or isinstance(right, int) or pairs > _MOST_PAIRS:
            return pairs
        for term in (*left.values(), *right.values()):
            if _has_offset(term):
                raise ValueError(
                    f"An offset cannot be in an interaction; got {term[0].name!r} in "
                    f"{self.formula!r}. Add it on its own, as in 'y ~ a * b + {term[0].name}'."
                )
        terms: _Terms = {}
        for left_key, left_term in left.items():
            for right_key, right_term in right.items():
                if (key := left_key | right_key) not in terms:
                    terms[key] = tuple(dict.fromkeys(left_term + right_term))
            if len(terms) > MOST_TERMS:
                return pairs
        return terms

    def _power(self, base: _Expanded, exponent: Any, is_dot: bool) -> _Expanded:
        power = int(exponent.token) if getattr(exponent, "token", "").isdecimal() else None
        if power != 1 and _count(base) == 1 and not (is_dot and power):
            written = " * ".join(factor.written for factor in _only(base)) or "1"
            written = f"({written})" if len(_only(base)) > 1 else written
            shown = getattr(exponent, "token", "k")
            shown = self.factors[shown].written if shown in self.factors else shown
            raise ValueError(
                f"In {self.formula!r}, a power of the single term {written} is only that term: "
                f"outside I(), it crosses terms. Write I({written}**{shown})."
            )
        if not power or (isinstance(base, dict) and len(base) == 2 and frozenset() in base):
            raise ValueError(
                f"Cannot read the formula {self.formula!r}: two or more terms are crossed to a "
                "whole power, as in (a + b)^2. Arithmetic goes inside I(), as in I((x + 1)**2)."
            )
        terms, size = base, _count(base)
        for _ in range(min(power, size + 1) - 1):
            terms = self._product(terms, base)
            if isinstance(terms, int):
                return sum(math.comb(size, order) for order in range(1, min(power, size) + 1))
        return terms


def _as_terms(*terms: Factors) -> _Terms:
    return {frozenset(term): term for term in terms}


def _count(terms: _Expanded) -> int:
    return terms if isinstance(terms, int) else len(terms)


def _only(terms: _Expanded) -> Factors:
    return () if isinstance(terms, int) else next(iter(terms.values()))


def _has_offset(term: Factors) -> bool:
    return any(factor.role for factor in term)


def _is_dot(node: Any) -> bool:
    return isinstance(node, ASTNode) and node.operator.symbol == "."


def _is_operator(token: Token, symbol: str) -> bool:
    """Adjacent operators, as in ``~ -1``, come as one token."""
    return token.kind is Token.Kind.OPERATOR and symbol in token.token


def _refuse_self_product(symbol: str, left: Factors, right: Factors) -> None:
    if len(right) == 1 and (right[0] in left if symbol == ":" else left == right):
        written = right[0].written
        raise ValueError(
            f"{written}{symbol}{written} is only {written}, since a term does not interact with "
            f"itself. For its square write I({written}**2)."
        )
