"""The English words that have a meaning in an answer: numbers, scales, and those that change a value."""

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

CHANGES_THE_VALUE = re.compile(
    r"(?:or|and|not|no|never|than|plus|minus|over|squared|cubed|factorial|root|half|halves|third|fourth|fifth|tenth"
    rf"|{'|'.join(SCALES)}|maybe|perhaps|least|most|more|less|fewer|greater|except|excluding|wrong|incorrect|mod\w*"
    r"|multiple|power|prime|odd|even|divide\w?|factor|permutation|cyclic)(?:th)?s?",
    re.IGNORECASE,
)
"""The words that are no unit, since a value does not mean the same without them."""

TAKEN_BACK = re.compile(r"\b(?:wrong|incorrect|wait|actually|oops|not (?:it|right|correct|the answer))\b")
