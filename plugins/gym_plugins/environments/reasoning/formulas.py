"""A reader of formulas in Python's notation that evaluates nothing as Python. It may never return."""

import ast
import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import sympy

_OPERATORS: Mapping[type, Any] = MappingProxyType(
    {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.Div: operator.truediv,
        ast.Pow: operator.pow,
        ast.USub: operator.neg,
        ast.UAdd: operator.pos,
    }
)
# `integrate` and `expand` are left out, because they would do the task for the model.
_FUNCTIONS = frozenset(
    "sqrt exp log ln Abs sin cos tan cot sec csc asin acos atan acot sinh cosh tanh asinh acosh atanh".split()  # noqa: SIM905
)
_SYNONYMS = MappingProxyType({"abs": "Abs", "arcsin": "asin", "arccos": "acos", "arctan": "atan"})


def read_formula(text: str, **_: Any) -> Any:
    """Parse a formula in place of SymPy's `parse_expr`. Only numbers, names, arithmetic and common functions pass."""
    return _build(ast.parse(text.strip(), mode="eval").body)


def _build(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value) if type(value) in (int, float):
            return sympy.Number(value)
        case ast.Name(name):
            return getattr(sympy, name) if name in ("E", "I", "pi") else sympy.Symbol(name)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_build(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_build(left), _build(right))
        case ast.Call(ast.Name(name), [argument], []) if _SYNONYMS.get(name, name) in _FUNCTIONS:
            return getattr(sympy, _SYNONYMS.get(name, name))(_build(argument))
    raise ValueError("Not a formula.")
