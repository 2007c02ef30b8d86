"""Parsing an answer into a list of terms, each classified by how it has to be compared."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from gym_plugins.environments.math.notation import enclosed, normalise, split, unwrap
from gym_plugins.environments.math.number import read_number, write_number
from gym_plugins.environments.math.units import split_unit

MAX_ANSWER_CHARS = 1000
"""The maximum length of an answer, in characters. It bounds the work done outside a killable worker."""

_INTEGER = re.compile(r"-?\d+")
_SEPARATOR = r"(?:,|;| or | and )(?: ?(?:or|and) )?"
_THOUSANDS = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
_LAKHS = r"(?<![\d.,])[1-9]\d?(?:,\d\d)+,\d{3}(?!,?\d)"
_OPTION = re.compile(r"(?:\\text\{ ?\(([A-E])\) ?\}|\(([A-E])\) ) ?(?!.*\([A-E]\))(?=-?\d|\\(?:frac|sqrt|pi))")
_INEQUALITY = re.compile(r"[<>]|\\[lg]e\b")
_LETTER = r"(?:[A-Za-z]|\\(?!pi\b)[a-z]+)(?:_\{?\w+\}?)?"
_NAME = re.compile(
    rf"(?:m? ?\\angle )?(?:[A-Z]{{2,3}}|[A-Za-z][a-z ]{{3,}}|\\text\{{[A-Za-z ]+\}}|{_LETTER}'*(?:\([^()]*\))?)"
    rf"|\\frac\{{d[a-z]\}}\{{d[a-z]\}}|\({_LETTER}(?:, ?{_LETTER})+\)"
)
_WORDS = re.compile(r"\\text\{[^{}]*[^\W\d][^{}]*\}|(?<![\\{A-Za-z])[A-Za-z]{4,}|(?![\u0370-\u03ff])[^\W\x00-\x7f]")
_CLOCK_OR_NUMERAL = re.compile(r"\d{1,2}:[0-5]\d|[\dA-F]*\d[\dA-F.]*_\{\d+\}")


@dataclass(frozen=True, slots=True)
class Term:
    """One entry of an answer: a number, a piece of text, or else a formula."""

    value: str
    """The value as normalised LaTeX, without name or unit. Equal numbers have the same spelling."""
    number: Fraction | None = None
    percent: bool = False
    textual: bool = False
    """True for words, a time of day or a numeral in another base, which algebra would misread."""
    name: str = ""
    """The variable that the value was assigned to, such as the `x` of `x = 5`."""
    unit: str = ""
    option: str = ""
    """The letter that labels the value, as in `(C) 42`."""

    @property
    def formula(self) -> bool:
        return self.number is None and not self.textual


def read_answer(*texts: str) -> list[Term]:
    """Return the terms of an answer. If several texts state the answer, a value that they repeat counts once."""
    if sum(map(len, texts)) > MAX_ANSWER_CHARS:
        return [Term(", ".join(texts)[:MAX_ANSWER_CHARS] + "…", textual=True)]
    terms = [term for text in texts for term in _read_list(text)]
    if len(texts) == 1:
        return terms
    several_names = _has_several_names(terms)
    unique = {(term.name if several_names else "", term.value): term for term in terms}
    return list(unique.values())


def as_list(text: str) -> str:
    """Add spaces after the commas of `10,50,100`, so that it is three numbers and not one in Indian digit grouping."""
    return re.sub(_LAKHS, lambda found: found[0].replace(",", ", "), text)


def write_answer(terms: list[Term]) -> str:
    """Return a canonical text, which is the same for answers that differ only in notation or order."""
    if _has_several_names(terms):
        return ", ".join(sorted(f"{term.name}={term.value}".removeprefix("=") for term in terms))
    return ", ".join(sorted(term.value for term in terms))


def read_term(text: str) -> Term:
    """Parse normalised text that is not a list into a term."""
    if label := _OPTION.match(text):
        return replace(read_term(text[label.end() :]), option=label[1] or label[2])
    name, text = _split_name(text)
    text, unit = split_unit(unwrap(text))
    number = read_number(unwrap(text.removesuffix("%").rstrip()))
    if number is not None:
        percent = text.endswith("%")
        return Term(write_number(number) + ("%" if percent else ""), number, percent, name=name, unit=unit)
    if _WORDS.search(text) or _CLOCK_OR_NUMERAL.fullmatch(text):
        words = unwrap(" ".join(re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).split()).rstrip("."))
        return Term(words.casefold() if len(words) > 1 else words, textual=True, name=name, unit=unit)
    # A space matters only after a command and between digits.
    text = re.sub(r"(\\[A-Za-z]+ (?=[A-Za-z])|(?<=\d) (?=[\d.])|\\\\ )| ", r"\1", text)
    return Term(text, name=name, unit=unit)


def _has_several_names(terms: list[Term]) -> bool:
    return len({term.name for term in terms if term.name}) > 1


def _read_list(text: str) -> list[Term]:
    if _INTEGER.fullmatch(text):
        return [Term(str(int(text)), Fraction(text))]
    priced = r"\$" in text
    text = normalise(text)
    parts = enclosed(text[5:]) if text.startswith(r"\text{") else None
    # If the content of `\text` has a digit or is a list, it is read like any other answer.
    if parts and (re.search(r"\d|,| or | and ", parts[1]) or read_number(parts[1])):
        text = normalise(parts[1])
    bare = re.sub(r"^[A-Za-z] ?(?:=|\\in\b) ?", "", text)
    parts = enclosed(bare)
    if parts and parts[0] == r"\{":
        entries = split(parts[1], ",") if parts[1].strip() else [r"\emptyset"]
    else:
        entries = split(_join_thousands(text), _SEPARATOR)
        if " or " in text and all(map(_INEQUALITY.search, entries)):
            entries = [r" \lor ".join(entries)]
    terms = [read_term(variant) for entry in entries if entry for variant in _both_signs(entry)]
    return [replace(term, unit=term.unit or "dollar") for term in terms] if priced else terms


def _join_thousands(text: str) -> str:
    """Remove the commas that group digits. Those of a pair, such as `(1,200)`, stay."""
    pattern = rf"([(\[][^()\[\]]*[)\]])|{_THOUSANDS}|{_LAKHS}"
    return re.sub(pattern, lambda found: found[1] or found[0].replace(",", ""), text)


def _both_signs(text: str) -> list[str]:
    r"""Expand each `\pm` into both signs. The signs are independent, unless a `\mp` ties them together."""
    first, *rest = re.split(r"\\(pm|mp)(?![A-Za-z]) ?", text)
    marks, pieces = rest[::2], rest[1::2]
    if len(marks) > 3:
        return [text]
    tied = [[signs[mark == "mp"] for mark in marks] for signs in ("+-", "-+")]
    choices = tied if "mp" in marks else product("+-", repeat=len(marks))
    return [first + "".join(map(str.__add__, signs, pieces)) for signs in choices]


def _split_name(text: str) -> tuple[str, str]:
    """Reduce `x = 3 + 4 = 7` to its name and last value. An equation that assigns nothing stays whole."""
    if "=" not in text and r"\in" not in text and r"\approx" not in text:
        return "", text
    exact, *rounded = split(text, r"\\approx(?![A-Za-z])")
    if rounded:
        text = f"{exact}={rounded[0]}" if _NAME.fullmatch(exact) else exact or rounded[0]
    *sides, last = split(text, r"=|\\in(?![A-Za-z])")
    name = sides.pop(0).replace(" ", "") if sides and _NAME.fullmatch(sides[0]) else ""
    stated = {read_number(side) for side in (*sides, last)} - {None}
    unknowns = any(re.search(r"(?<![\\A-Za-z])[A-Za-z]", side) for side in sides)
    return ("", text) if len(stated) > 1 or (unknowns and not name) else (name, last)
