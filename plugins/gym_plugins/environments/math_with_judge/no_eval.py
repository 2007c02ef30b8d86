"""Running math-verify with the same results, but without the three places where it compiles text as Python."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import sympy
from math_verify import parser
from sympy.core import evalf
from sympy.parsing import sympy_parser

_NUMERAL = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+|/\d+)?")


@contextmanager
def no_eval() -> Iterator[None]:
    """Keep math-verify and SymPy from evaluating text as Python.

    Use this only in a worker process, since it changes SymPy for every thread while it lasts.
    """
    with (
        # Any SymPy constructor that is handed a string gives it to `parse_expr`, which calls `eval`.
        patch.object(sympy_parser, "parse_expr", _read_atom),
        patch.object(parser, "parse_expr", _read_arithmetic),
        # SymPy sums a series by compiling its term. On this error it falls back to a method that does not.
        patch.object(evalf, "lambdify", side_effect=NotImplementedError),
    ):
        yield


def _read_atom(text: str, *_: Any, **__: Any) -> Any:
    """Read a name or a numeral. A decimal stays inexact, because that makes math-verify compare to six places."""
    if text.isidentifier():  # SymPy names some of its own objects this way.
        return sympy.Symbol(text)
    if not _NUMERAL.fullmatch(text):
        raise sympy.SympifyError(text)
    return sympy.Float(text) if re.search("[.eE]", text) else sympy.Rational(text)


def _read_arithmetic(text: str, **_: Any) -> Any:
    """Parse numerals, brackets and operators into an unevaluated SymPy expression."""
    text = text.strip()

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(value)):
                return sympy.Integer(value)
            case ast.Constant(float()):
                return sympy.Float(ast.get_source_segment(text, node))
            case ast.UnaryOp(ast.UAdd(), operand):
                return build(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return -build(operand)
            case ast.BinOp(left, ast.Add(), right):
                return sympy.Add(build(left), build(right), evaluate=False)
            case ast.BinOp(left, ast.Sub(), right):
                return sympy.Add(build(left), -build(right), evaluate=False)
            case ast.BinOp(left, ast.Mult(), right):
                return sympy.Mul(build(left), build(right), evaluate=False)
            case ast.BinOp(left, ast.Div(), right):
                return sympy.Mul(build(left), sympy.Pow(build(right), -1, evaluate=False), evaluate=False)
            case ast.BinOp(left, ast.Pow(), right):
                return sympy.Pow(build(left), build(right), evaluate=False)
        raise ValueError(f"Not arithmetic: {text}")

    return build(ast.parse(text, mode="eval").body)
