"""Refuse the spellings of a formula that mean one thing in R and another in formulaic.

Only a formula that a user gives is checked. A saved one keeps the meaning that it was fitted with.
"""

import ast
import re
from collections.abc import Sequence

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from bayesbag.inputs.expansion import translate_parser_errors
from bayesbag.inputs.expressions import QUOTED_TEXT

_PYTHON_SPELLINGS = {"%/%|%%": "@", r"\^": "**", "!(?!=)": "~", "&+": "&", r"\|+": "|"}
"""``@`` marks R's two operators. It has the precedence of ``*``, as ``//`` and ``%`` do."""


def refuse_r_ambiguities(formula: str) -> None:
    """Raise a ``ValueError`` with the spelling to use. Other errors are left to the parser."""
    if not isinstance(formula, str):
        return
    with translate_parser_errors(formula):
        tokens = list(tokenize(formula))
        _check_nesting(tokens, formula)
        for token in tokens:
            if token.kind is Token.Kind.PYTHON:
                _check_expression(token.token)


def _check_nesting(tokens: Sequence[Token], formula: str) -> None:
    """R applies ``%in%`` before ``*`` and ``/``, and formulaic from left to right."""
    # For each open parenthesis, the * or / since the last + or -.
    pending: list[str | None] = [None]
    for token in tokens:
        if token.kind is Token.Kind.CONTEXT:
            pending = [*pending, None] if token.token in "([" else pending[:-1] or [None]
        elif token.kind is not Token.Kind.OPERATOR:
            continue
        elif token.token == "in" and (symbol := pending[-1]):
            raise ValueError(
                f"In {formula!r}, %in% follows {symbol!r} without parentheses. Write "
                f"a {symbol} (b %in% c), which is how R reads it, or (a {symbol} b) %in% c."
            )
        elif token.token in ("*", "/"):
            pending[-1] = token.token
        elif set(token.token) & set("+-~"):
            pending[-1] = None


def _check_expression(code: str) -> None:
    text = QUOTED_TEXT.sub("quoted", code)
    for pattern, spelling in _PYTHON_SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    try:
        tree = ast.parse(re.sub(r"\bas\.", "as_", text).strip(), mode="eval")
    except SyntaxError:
        return
    for node in ast.walk(tree):
        match node:
            # A parenthesis around the left operand would start before that operand does.
            case ast.BinOp(ast.BinOp(op=ast.Mult() | ast.Div()) as left, ast.MatMult()) if (
                left.col_offset == node.col_offset
            ):
                raise ValueError(
                    f"In {code!r}, %/% or %% follows * or / without parentheses. Write "
                    "a * (b %/% c), which is how R reads it, or (a * b) %/% c."
                )
            case ast.Call(
                func=ast.Attribute(value=ast.Name(id="contr"), attr=name),
                args=[ast.Constant(value=int() | float() as number), *_],
            ) if not isinstance(number, bool):
                raise ValueError(
                    f"In {code!r}, R reads {number} as the number of levels. For that write "
                    f"contr.{name}, without arguments. For the reference level {number} write "
                    f"contr.treatment(base={number})."
                )
