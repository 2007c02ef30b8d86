"""Plain numbers, read and written exactly."""

import re
from decimal import Decimal, localcontext
from fractions import Fraction
from types import MappingProxyType

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+|\d{1,3}(?: \d{3})+|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d*)?|\.\d+)"
_SCALES = MappingProxyType(
    {"dozen": 12, "hundred": 100, "thousand": 1000, "lakh": 10**5, "crore": 10**7}
    | {"million": 10**6, "billion": 10**9, "trillion": 10**12}
)
_SIGNED = re.compile(rf"([-+]?) ?(.+?)(?: ?(?:\\text\{{ ?)?({'|'.join(_SCALES)})s?(?: ?\}})?)?")
_ASKED_SCALE = re.compile(rf"(?:how many|\bin) ({'|'.join(_SCALES)})s?\b", re.IGNORECASE)
_SCIENTIFIC = re.compile(rf"({_DECIMAL})(?:[eE]([-+]?\d{{1,3}})| ?\\cdot 10\^\{{(-?\d{{1,3}})\}})?")
_FRACTION = re.compile(rf"(?:(\d+) ?)?\\frac\{{ ?(-?{_DECIMAL}) ?\}}\{{ ?(-?{_DECIMAL}) ?\}}")
_SLASHED = re.compile(rf"(?:(\d+) )?({_DECIMAL}) ?/ ?(-?{_DECIMAL})")
_RECURRING = re.compile(r"(\d*)\.(\d*)\\(?:overline|bar) ?\{(\d+)\}")
_NAMES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_COMPOUND = re.compile(rf"({'|'.join(_TENS)})(?:[- ]({'|'.join(_NAMES[1:10])}))?")


def read_number(text: str) -> Fraction | None:
    """Return the value of normalised text that is exactly one number, or else None."""
    if text.lower() in _NAMES:
        return Fraction(_NAMES.index(text.lower()))
    compound = _COMPOUND.fullmatch(text.lower())
    if compound:
        return Fraction(10 * (_TENS.index(compound[1]) + 2) + _NAMES.index(compound[2] or "zero"))
    parts = _SIGNED.fullmatch(text)
    if not parts:
        return None
    try:
        size = _unsigned(parts[2])
    except ZeroDivisionError:
        return None
    scale = _SCALES.get(parts[3], 1)
    return None if size is None else size * (-scale if parts[1] == "-" else scale)


def write_number(number: Fraction) -> str:
    """Return a number's canonical text: a decimal if it ends within 20 places, or else a fraction in lowest terms."""
    if number.denominator == 1 or 10**20 % number.denominator:
        return str(number)
    with localcontext(prec=len(str(number.numerator)) + 20):
        return f"{Decimal(number.numerator) / number.denominator:f}"


def in_asked_scale(texts: list[str], question: str) -> list[str]:
    """Remove a scale word from the answers if the question asks for it, as in "how many dozen" or "in millions".

    The word is then the unit, and does not multiply the number.
    """
    if not any(scale in text for text in texts for scale in _SCALES):
        return texts
    asked = _ASKED_SCALE.search(question)
    if not asked:
        return texts
    return [re.sub(rf"(?<=[ {{]){asked[1].lower()}s?\b", "", text) for text in texts]


def _unsigned(text: str) -> Fraction | None:
    if parts := _SCIENTIFIC.fullmatch(text):
        return _decimal(parts[1]) * Fraction(10) ** int(parts[2] or parts[3] or 0)
    if parts := _FRACTION.fullmatch(text) or _SLASHED.fullmatch(text):
        fraction = _decimal(parts[2]) / _decimal(parts[3])
        # Only a proper fraction makes a mixed number.
        return None if parts[1] and not 0 < fraction < 1 else int(parts[1] or 0) + fraction
    if parts := _RECURRING.fullmatch(text):
        whole, fixed, period = parts.groups()
        return Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), int("9" * len(period) + "0" * len(fixed)))
    return None


def _decimal(text: str) -> Fraction:
    return Fraction(text.replace(",", "").replace(" ", ""))
