"""Separating the unit at the end of an answer from its value."""

import re
from string import ascii_lowercase

# Each entry lists the spellings of one unit. The first is its canonical name.
_KNOWN = (
    "mm millimeter millimetre",
    "cm centimeter centimetre",
    "m meter metre",
    "km kilometer kilometre",
    "in inch inche",
    "ft foot feet",
    "yd yard",
    "mi mile",
    "g gram",
    "kg kilogram",
    "oz ounce",
    "lb pound",
    "ml milliliter millilitre",
    "l liter litre",
    "s sec second",
    "min minute",
    "h hr hour",
    "day",
    "week",
    "month",
    "yr year",
    "dollar",
    "cent",
    "degree deg °",
    "radian rad",
    "am",
    "pm",
)
_TRAILING = re.compile(
    r"(?:\\text\{([A-Za-z./ '()-]+)\}|(?<=[ \d])([A-Za-z][A-Za-z./]+)|(°)[CF]?)"
    r"(?:\^\{(?:[23]|-[123])\})? ?(?:/|\\cdot)?\Z"
)
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|and|not|no|than|plus|minus|over|squared|cubed|factorial|root|half|halves|third|fourth|fifth|tenth"
    r"|dozen|hundred|thousand|lakh|crore|[mb]illion|trillion|maybe|least|most)(?:th)?s?\b"
)


def split_unit(text: str) -> tuple[str, str]:
    """Return the value and the name of its unit. The name is empty if there is no unit, or an unknown one."""
    value, words = text, ""
    while trailing := _TRAILING.search(value, max(0, len(value) - 60)):
        word = (trailing[1] or trailing[2] or trailing[3]).lower().replace(".", "").strip(" ()")
        rest = value[: trailing.start()].rstrip()
        # Bare letters are usually factors, as in "2 xy" or "3abc".
        factors = trailing[2] and not _name(word) and (len(word) < 3 or word in ascii_lowercase or rest[-1:] in "+-")
        touching = trailing[2] and value[trailing.start() - 1] != " " and not _name(word)
        argument = trailing[3] and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", rest)
        if factors or touching or argument or _CHANGES_THE_VALUE.search(word):
            break
        value, words = rest, f"{word} {words}".strip()
    if not re.search(r"\d|\\pi", value) or value.endswith(("=", "+", "-", "/", r"\cdot")):
        return text, ""
    return value, _name(words)


def _name(word: str) -> str:
    for spellings in map(str.split, _KNOWN):
        if word in spellings or (len(word) > 2 and word.removesuffix("s") in spellings):
            return spellings[0]
    return ""
