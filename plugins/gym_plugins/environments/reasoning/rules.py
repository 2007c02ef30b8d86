"""Grading without the library, for plain matches and for answers that the library's scorers would wrongly pass."""

import ast
import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from typing import Any

from gym_plugins.environments.reasoning.entries import Entry, generator_of

_MAX_ANSWER_CHARS = 100_000
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?", re.ASCII)
_ARITHMETIC: Mapping[type, Any] = MappingProxyType(
    {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
)
_ASCII = r"[\s!-~]+"  # A word in another script would become part of the name of the constant of integration.
# These scorers skip what they cannot read, so they would find an answer in a hedge or in prose.
_ANSWER_FORMATS = MappingProxyType(
    {
        "complex_arithmetic": r"[\d\s.()ij+-]+",  # Its scorer gives `nan` full marks.
        "fraction_simplification": r"[\s$]*+(?:\\d?frac(?:\s*+\{[\d\s]++\}){2}|[\d\s]++/[\d\s]++)[\s$]*+",
        "futoshiki": r"[\d\s<>∧\u2228^v]+",
        "intermediate_integration": _ASCII,
        "kakurasu": r"[01\s,\[\]]+",
        "knights_knaves": r"(?:(?!\b(?i:or|not)\b)[A-Za-z\s,.()])+",
        "quantum_lock": r"[A-Ca-c\s,→>-]+",
        "rush_hour": r"(?>(?:[A-Z][-+]\d++[\s,]*+)+)",
        "simple_integration": _ASCII,
        "sokoban": r"[LRUD\s,]+",
        "survo": r"[\d\s,\[\]]+",
        "time_intervals": r"\d++(?: days?)?(?:,? \d++)?(?>(?::\d++)*)(?:\.\d+)?",
    }
)


def decide(answer: str, entry: Entry) -> bool | None:
    """Return whether an answer is right, or None if only the library can tell. The time is linear in its length."""
    generator, reference = generator_of(entry), entry["answer"]
    if len(answer) > _MAX_ANSWER_CHARS + 2 * len(reference or ""):
        return False
    if reference is not None and _same(answer, reference):
        return True
    if generator in _RULES:
        return _RULES[generator](answer, entry)
    return None if re.fullmatch(_ANSWER_FORMATS.get(generator, "(?s:.*)"), answer) else False


def _same(answer: str, reference: str) -> bool:
    """Return True if two answers are equal apart from formatting.

    Spacing, the kind of quotes and the spelling of a number are ignored, and so are the case and the full stop of plain
    words.
    """
    bare = answer.removesuffix(".")
    if _NUMBER.fullmatch(bare) and _NUMBER.fullmatch(reference) and "," not in reference:
        return Decimal(bare.replace(",", "")) == Decimal(reference)
    if reference.replace(" ", "").isalpha():
        answer, reference = bare.casefold(), reference.casefold()
    return _lines(answer) == _lines(reference)


def _lines(text: str) -> list[str]:
    lines = (" ".join(line.split()).replace(", ", ",") for line in text.replace('"', "'").splitlines())
    return [line for line in lines if line]


def _reject(answer: str, entry: Entry) -> bool:
    """Reject an answer. `decide` has already accepted any that equals the reference."""
    return False


def _parsed_equal(
    read: Callable[[str], Any], equal: Callable[[Any, Any], bool] = operator.eq
) -> Callable[[str, Entry], bool]:
    """Return a rule that parses both answers with `read` and compares the results. An unreadable reference raises."""

    def rule(answer: str, entry: Entry) -> bool:
        wanted = read(entry["answer"])
        try:
            return equal(read(answer), wanted)
        except (ValueError, ArithmeticError, RecursionError):
            return False

    return rule


def _number(text: str) -> float:
    return float(text.strip("$%").replace(",", ""))


def _same_result(given: float, wanted: float) -> bool:
    return math.isclose(given, wanted, rel_tol=1e-8, abs_tol=1e-8)  # The reference is rounded after each step.


def _numbers(text: str) -> list[float]:
    return [float(part.strip().strip("'\"")) for part in text.strip("[]").split(",")]


def _same_roots(given: list[float], wanted: list[float]) -> bool:
    pairs = zip(sorted(given), sorted(wanted), strict=True)
    return all(abs(one - other) < 1.5e-4 for one, other in pairs)  # The question's rule for rounding is unclear.


def _same_measures(answer: str, entry: Entry) -> bool:
    """Compare an angle, a radius or a point. The question asks for three decimals, but a reference angle has two."""
    tolerance = 5.1e-3 if "°" in entry["answer"] else 5.1e-4
    rule = _parsed_equal(
        lambda text: _numbers(text.strip("()°")),
        lambda given, wanted: all(abs(one - other) < tolerance for one, other in zip(given, wanted, strict=True)),
    )
    return rule(answer, entry)


def _probability(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator if slash else 1)


def _same_probability(given: float, wanted: float) -> bool:
    return abs(given - wanted) <= 1e-4 and math.isclose(given, wanted, rel_tol=0.01)


def _reaches_target(answer: str, entry: Entry) -> bool:
    """Return True if the answer makes the target exactly with + - * /, using each of the entry's numbers once."""
    numbers, target = entry["metadata"]["numbers"], entry["metadata"].get("target", 24)
    if len(answer) > 1000 or not re.fullmatch(r"[\d\s()*/+-]+", answer, re.ASCII):
        return False
    try:
        value = _calculate(ast.parse(answer, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        return False
    return value == target and sorted(map(int, re.findall(r"\d+", answer))) == sorted(numbers)


def _calculate(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int(value)):
            return Fraction(value)
        case ast.UnaryOp(ast.USub(), operand):
            return -_calculate(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            return Fraction(_ARITHMETIC[type(sign)](_calculate(left), _calculate(right)))
    raise ValueError("Not arithmetic.")


# These rules replace the library's scorers. Each comment names a wrong answer to which the scorer gives full marks.
_RULES: Mapping[str, Callable[[str, Entry], bool]] = MappingProxyType(
    {
        "advanced_geometry": _same_measures,  # A point with more text after it.
        "codeio": _parsed_equal(json.loads),  # A long number whose last digits are wrong.
        "coin_flip": _parsed_equal(_probability, _same_probability),  # "0", as a prefix of any probability.
        "countdown": _reaches_target,  # Powers, and division that rounds.
        "decimal_arithmetic": _parsed_equal(
            _number, _same_result
        ),  # Anything within 0.001, though 12 digits are asked for.
        "figlet_font": _parsed_equal(lambda text: text.replace(" ", "").casefold()),  # Any ten right letters.
        "game_of_life": _parsed_equal(json.loads),  # Extra rows and columns.
        "game_of_life_halting": _reject,  # Any text.
        "gsm_symbolic": _parsed_equal(_number),  # The wrong sign.
        "letter_jumble": _parsed_equal(lambda text: text.casefold().split()),  # Extra words.
        "number_format": _parsed_equal(lambda text: round(_number(text), 3)),  # Another candidate within 0.01.
        "number_sorting": _parsed_equal(_numbers),  # Numbers that are off by one.
        "polynomial_equations": _parsed_equal(_numbers, _same_roots),  # Roots among other text.
        "puzzle24": _reaches_target,  # Any four numbers, and any value from 24 up to 25.
        "spell_backward": _parsed_equal(str.casefold),  # Extra letters, to within rounding.
        "word_sorting": _parsed_equal(lambda text: [word.strip() for word in text.split(",")]),  # Extra words.
    }
)
