"""Exact arithmetic on text that a model wrote. The text is parsed and never run."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Context, Inexact
from fractions import Fraction

from gym_core import ToolError

MAX_LENGTH = 300
MAX_DIGITS = 300

_SPELLINGS = str.maketrans({"^": "**", "\N{MULTIPLICATION SIGN}": "*", "÷": "/", "\N{MINUS SIGN}": "-", "$": ""})
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ADVICE = "Write one expression with only numbers, parentheses and + - * / // % **."
_TOO_LARGE = f"Numbers are limited to {MAX_DIGITS} digits."


def evaluate(expression: str) -> str:
    """Return the value of an expression, such as "42", "0.125" or "1/3 (about 0.333333333333)".

    Raises `ToolError` if the expression is not valid arithmetic or is too large.
    """
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is longer than {MAX_LENGTH} characters.")
    source = " ".join(_THOUSANDS.sub("", expression.translate(_SPELLINGS)).split())
    if not re.fullmatch(r"[0-9.+\-*/%() ]+", source):
        raise ToolError(_ADVICE)
    try:
        return _format_value(_value(ast.parse(source, mode="eval").body, source))
    except SyntaxError:
        raise ToolError(_ADVICE) from None
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1:
        raise ToolError("An exponent must be a whole number.")
    if abs(exponent) > 4 * MAX_DIGITS:  # Checked beforehand: 9 ** 9 ** 9 would take hours.
        raise ToolError(_TOO_LARGE)
    return base**exponent.numerator


_OPERATORS: Mapping[type[ast.operator], Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}


def _value(node: ast.expr, source: str) -> Fraction:
    match node:
        case ast.Constant(int() | float()):
            # Read the number from the source text, since a float cannot hold 0.1 exactly.
            return Fraction(source[node.col_offset : node.end_col_offset])
        case ast.UnaryOp(sign, operand):
            value = _value(operand, source)
            return -value if isinstance(sign, ast.USub) else value
        case ast.BinOp(left, operation, right):
            value = Fraction(_OPERATORS[type(operation)](_value(left, source), _value(right, source)))
            if max(abs(value.numerator), value.denominator) >= 10**MAX_DIGITS:
                raise ToolError(_TOO_LARGE)
            return value
    raise ToolError(_ADVICE)


def _format_value(value: Fraction) -> str:
    try:
        return f"{Context(prec=MAX_DIGITS, traps=[Inexact]).divide(value.numerator, value.denominator):f}"
    except Inexact:
        return f"{value} (about {Context(prec=12).divide(value.numerator, value.denominator)})"
