"""The English words that have a meaning in an answer: numbers, scales and units."""

import re
from types import MappingProxyType

SCALES = MappingProxyType(
    {"dozen": 12, "hundred": 100, "thousand": 1000, "lakh": 10**5, "crore": 10**7}
    | {"million": 10**6, "billion": 10**9, "trillion": 10**12}
)
_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
NUMBER_WORDS = MappingProxyType(
    {name: value for value, name in enumerate(_SMALL)} | {name: 10 * value for value, name in enumerate(_TENS, 2)}
)

# Each entry lists the spellings of one unit. The first is its canonical name.
_UNITS = (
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
    "mph",
    "hz hertz",
    "dollar",
    "cent",
    "degree deg",
    "radian rad",
    "am",
    "pm",
)
_UNIT_NAMES = MappingProxyType({spelling: one.split()[0] for one in _UNITS for spelling in one.split()})
UNIT_LETTERS = frozenset("msghlLNJWVAKCFT")
"""The letters that are a unit as often as a variable."""

CHANGES_THE_VALUE = re.compile(
    r"(?:or|and|not|no|never|than|plus|minus|over|squared|cubed|factorial|root|half|halves|third|fourth|fifth|tenth"
    rf"|{'|'.join(SCALES)}|maybe|perhaps|least|most|more|less|fewer|greater|except|excluding|wrong|incorrect|mod\w*"
    r"|multiple|power|prime|odd|even|divide\w?|factor|permutation|cyclic)(?:th)?s?",
    re.IGNORECASE,
)
"""The words that are no unit, since a value does not mean the same without them."""


def unit_name(word: str) -> str:
    """Return the canonical name of a unit, or an empty text if it is unknown."""
    word = word.lower()
    return _UNIT_NAMES.get(word) or (_UNIT_NAMES.get(word.removesuffix("s"), "") if len(word) > 2 else "")


def is_known_unit(word: str) -> bool:
    return bool(unit_name(word))
