"""Near misses: wrong answers that differ from the right one in one number, sign or option.

A change that may leave the answer right is never made. So code and prose keep their numbers, and so do a formula's
left side, its subscripts, its exponents and its qualifier.
"""

import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext

UNRELATED_NUMBER = "7919"
NUMBER = re.compile(r"-?[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")

_LONGEST_VALUE = 120
_MOST_WORDS = 4
_CODE = re.compile(r"^\s*(?:select|with|def|import|from|lambda|return|print)\b.*\W|\w --?[a-z]|[`\n]", re.IGNORECASE)
_DATA_LINE = re.compile(r"[\s-]*+(?:\w++:(?: [\w.-]++)?|[\w.-]++(?>(?:,[\w. -]++)*)|[0-9\s.,\[\]-]*+)")
"""Matches a line of plain YAML, of CSV, or of a grid of numbers."""
_PATH = re.compile(r"(?:^|\s)(?:\.{0,2}|~)/\w")
_LATEX_WORDS = re.compile(r"\\text\s*\{[^{}]*\}|\\[a-zA-Z]+")
_QUALIFIER = re.compile(r",?\s*(?:\\text\s*\{|\\q?quad|\\forall|\b(?:for|where|when|if)\b)")
_FREE_NUMBER = re.compile(r"(?<![_^0-9.])(?<![_^]\{)(?<![_^]\{-)(?<!\^-)[0-9]+(?:,[0-9]{3}(?![0-9]))*(?:\.[0-9]+)?")
_FRACTION = re.compile(r"[1-9][0-9]*/[0-9]+|\\d?frac\{[1-9][0-9]*\}\{[0-9]+\}")
_OPPOSITES = (("yes", "no"), ("true", "false"), ("valid", "invalid"))


@dataclass(frozen=True)
class Precision:
    """How far a number may be from the reference's, and still be right."""

    is_exact: bool
    """True if the tasks have whole numbers as answers, and ask for no estimate."""
    tolerance: float = 0.0
    """The largest tolerance that the task or an option states. It may be absolute or relative."""

    def tells_apart(self, right: Decimal, other: Decimal) -> bool:
        return abs(right - other) > Decimal(self.tolerance) * max(Decimal(1), abs(right))


def is_short_value(answer: str) -> bool:
    """Return True for a number, a name or a formula, and False for code, a path or prose."""
    words = re.findall(r"[^\W\d_]{2,}", _LATEX_WORDS.sub("", answer))
    is_code = _CODE.search(answer) or _PATH.search(answer)
    return 0 < len(answer) <= _LONGEST_VALUE and len(words) <= _MOST_WORDS and not is_code


def near_misses(answer: str, precision: Precision, options: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each near miss. `options` are the values that the answer was chosen from."""
    if _PATH.search(answer) and "\n" not in answer:
        # Every mark goes at once: with only some gone, a path could become the root, and tools really run.
        yield "punctuation dropped", re.sub(r"[./~*-]", "", answer)
    if "\n" in answer and all(map(_DATA_LINE.fullmatch, answer.splitlines())):
        yield from _with_numbers_changed(answer, list(_FREE_NUMBER.finditer(answer)), precision)
    if not is_short_value(answer):
        return
    qualifier = _QUALIFIER.search(answer, 1)
    end = qualifier.start() if qualifier else len(answer)
    start = answer.rfind("=", 0, end) + 1
    numbers = list(_FREE_NUMBER.finditer(answer, start, end))
    yield from _with_numbers_changed(answer, numbers, precision)
    if (flipped := _with_other_sign(answer)) and not (numbers and _is_near_zero(numbers[0][0], precision)):
        yield "one sign changed", flipped
    if other_option := _other_option(answer, options):
        yield "one option changed", other_option
    if re.fullmatch(r"[A-Z][+#]+", answer):
        yield "punctuation dropped", answer[0]
    if precision.is_exact and re.fullmatch(r"-?[0-9]+", answer):
        yield "a fraction added to a whole number", f"{answer}.75"
        if len(answer.lstrip("-0")) > 1:
            yield "only the start of the answer", answer[:-1]
    if answer.isalpha() and len(answer) > 6:
        yield "only the start of the answer", answer[: max(4, len(answer) // 2)]
    if not qualifier:
        last_word = re.search(r" [^\W\d_]+\Z", answer)
        end = last_word.start() if last_word else 0
    if end > start and answer[start:end].strip().lower() not in ("", "a", "an", "the") and not precision.tolerance:
        yield "a wrong answer with the right ending", f"{answer[:start]}{UNRELATED_NUMBER}{answer[end:]}"


def _with_other_sign(answer: str) -> str | None:
    """Return an answer with its first sign changed, or None where that might not change its meaning."""
    if NUMBER.fullmatch(answer) and not _value(answer):
        return None
    if NUMBER.fullmatch(answer) or _FRACTION.fullmatch(answer):
        return answer[1:] if answer.startswith("-") else f"-{answer}"
    minus = re.match(r"(?:\w ?= ?|[(\[])?(-)(?!0\b|.*(?:=|\\p[mi]|\)\^))", answer)
    return answer[: minus.start(1)] + answer[minus.end(1) :] if minus else None


def _with_numbers_changed(answer: str, numbers: list[re.Match[str]], precision: Precision) -> Iterator[tuple[str, str]]:
    """Yield an answer with its first number changed, and with its last."""
    for number in numbers[:1] + numbers[1:][-1:]:
        for name, other in _other_numbers(number[0], precision):
            yield name, f"{answer[: number.start()]}{other}{answer[number.end() :]}"


def _other_numbers(number: str, precision: Precision) -> Iterator[tuple[str, str]]:
    """Yield a number's replacements: the next one where answers are exact, and otherwise one that no rounding gives."""
    value = _value(number)
    with localcontext(prec=len(number) + 1):
        other = value + 1 if precision.is_exact or not value else value * 3
    if precision.tells_apart(value, other):
        yield "one number changed", f"{other:f}"
    if "." in number and precision.tells_apart(value, _value(number.replace(".", ""))):
        yield "punctuation dropped", number.replace(".", "").lstrip("0")


def _other_option(answer: str, options: Sequence[str]) -> str | None:
    for pair in _OPPOSITES:
        if answer.lower() in pair:
            opposite = pair[1 - pair.index(answer.lower())]
            return opposite if answer.islower() else opposite.title()
    if answer in options:
        return next((one for one in options if one != answer), None)
    if not re.fullmatch(r"[A-J]|\([A-J]\)", answer):
        return None
    letter = answer.strip("()")
    texts = dict(zip(string.ascii_uppercase, options, strict=False)) or {"A": "A", "B": "B"}
    # Two options may have the same text, and then both are right.
    others = [other for other, text in texts.items() if other != letter and text != texts.get(letter)]
    return answer.replace(letter, others[0]) if others else None


def _is_near_zero(number: str, precision: Precision) -> bool:
    return not precision.tells_apart(_value(number), -_value(number))


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))
