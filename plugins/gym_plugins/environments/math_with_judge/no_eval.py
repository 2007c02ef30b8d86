"""Running math-verify with the same results, but without the three places where it compiles text as Python."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import sympy
from math_verify import parser
from sympy.core import evalf
from sympy.parsing import sympy_parser

from gym_plugins.environments.math import no_python


@contextmanager
def no_eval() -> Iterator[None]:
    """Keep math-verify and SymPy from evaluating text as Python.

    Use this only in a worker process, since it changes SymPy for every thread while it lasts.
    """
    with (
        no_python(),
        patch.object(sympy_parser, "parse_expr", partial(_read_atom, sympy_parser.parse_expr)),
        patch.object(parser, "parse_expr", _read_arithmetic),
        # SymPy sums a series by compiling its term. On this error it falls back to a method that does not.
        patch.object(evalf, "lambdify", side_effect=NotImplementedError),
    ):
        yield


def _read_atom(read_exactly: Callable[[str], Any], text: str, *_: Any, **__: Any) -> Any:
    """Keep a decimal inexact, because that is what makes math-verify compare to six places."""
    value = read_exactly(text)
    return sympy.Float(text) if value.is_Rational and re.search("[.eE]", text) else value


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
