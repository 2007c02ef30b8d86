"""Turn a formula into a SymPy object, with math-verify's parser. Only worker processes import this module."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.function import AppliedUndef
from sympy.parsing import sympy_parser

_NUMERAL = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+|/\d+)?")
_ANGLE = re.compile(r"(\\(?:sin|cos|tan|cot|sec|csc)(?:\^\{\d\})?[({]?)([\d.]+)°")
_PLAIN_NAME = re.compile(r"[\w\\{},+-]+")

# The parser misreads each of these patterns, so they are rewritten first. Each comment says what it would do.
_REPAIRS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # It reads "(1,200)" as 1200.
        (r",", ", "),
        # It adds any two numbers that stand side by side, so that "2(3)" is 5. Only a mixed number is a sum.
        (r"(?<![\d._^])(\d+)(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),
        (r"(\d|\)|\\(?:frac|binom)\{[^{}]*\}\{[^{}]*\})(?=[({\[]|\\(?:frac|binom|det|Gamma))", r"\1\\cdot "),
        (r"(\)|\\(?:frac|binom)\{[^{}]*\}\{[^{}]*\})(?=\d)", r"\1\\cdot "),
        # It takes the "x" of "x(x+1)" for a function.
        (
            r"(\\(?!pi\b)[A-Za-z]++(?>(?:[_^]\{[^{}]*\}|[_^]\w)*))|((?:\\pi|[a-ei-zA-Z])(?>(?:[_^]\{[^{}]*\}|[_^]\w)*))(?=\()",
            lambda found: found[1] or rf"{found[2]}\cdot ",
        ),
        # It takes the "da" of "da - cb" for a differential.
        (r"(\\int.*|\\frac\{d\w?\}\{d\w\}|\\[A-Za-z]+)|d(?=[A-Za-z\\])", lambda found: found[1] or "{d}"),
        (r"%", r"\\%"),
    )
)
# The parser drops part of these: a number after another, a numeral's base, and one side of an approximation.
_MISREAD = re.compile(r"\d [\d.]|\.\d*\.|\d_|\\approx|[\"'`]")


class Unreadable(ValueError):
    """The text is not a formula that has a value."""


@contextmanager
def no_python() -> Iterator[None]:
    """Keep SymPy from evaluating text as Python, and make it read decimals exactly.

    Any SymPy constructor that is handed a string gives it to `parse_expr`, which calls `eval`; the LaTeX parser does
    so with every number. The change is undone afterwards because other plugins' functions share the worker.
    """
    original = sympy_parser.parse_expr
    sympy_parser.parse_expr = _read_atom
    try:
        yield
    finally:
        sympy_parser.parse_expr = original


def parse(formula: str) -> Any:
    """Return the SymPy value of normalised LaTeX, or raise `Unreadable`.

    Call this under `no_python`. It may never return.
    """
    if _MISREAD.search(formula):
        raise Unreadable(formula)
    # Degrees are a unit, and ignored, except in the argument of a function.
    latex = _ANGLE.sub(r"\1(\\frac{\2\\pi}{180})", formula).replace("°", "")
    for pattern, replacement in _REPAIRS:
        latex = pattern.sub(replacement, latex)
    try:
        config = ConversionConfig(lowercase_symbols=False)
        value = latex2sympy(latex, is_real=True, normalization_config=None, conversion_config=config)
        # SymPy sums a series by compiling it, names included.
        names = [one.name for one in value.atoms(sympy.Symbol, AppliedUndef)]
        if all(map(_PLAIN_NAME.fullmatch, names)):
            value = _evaluate(value.xreplace({one: sympy.I for one in value.free_symbols if one.name == "i"}))
            if not value.has(sympy.nan, sympy.zoo):
                return value
    except MemoryError:
        raise
    except Exception as error:  # The parser raises a plain `Exception`.
        raise Unreadable(formula) from error
    raise Unreadable(formula)


def _evaluate(value: Any) -> Any:
    """Do the arithmetic. A relation is left as it is, since it could collapse into a bare true or false."""
    return value if isinstance(value, sympy.Rel | sympy.And) else value.doit()


def _read_atom(text: str, *_: Any, **__: Any) -> Any:
    if text.isidentifier():  # SymPy names some of its own objects this way.
        return sympy.Symbol(text)
    if not _NUMERAL.fullmatch(text):
        raise sympy.SympifyError(text)
    return sympy.Rational(text)
