"""Finding the one number that a reply commits to."""

import re

_NUMBER = re.compile(r"(?:(?<![\w)])(-)[$€£]?)?([0-9]+(?:,[0-9]{3}(?![0-9]))*)(\.[0-9]+)?")
_ANNOUNCEMENT = re.compile(r"\banswer\**(?: is\b|:)|\\boxed", re.IGNORECASE)
_DENIAL = re.compile(
    r"(?:\bnot|n['\u2019]t)(?: be)? [*$\\(]{0,4}(-?[0-9][0-9,.]*+)"
    r"|(?<![0-9,.])(-?[0-9][0-9,.]*+)[*$}\\) ]{0,6}(?:text\{ ?)?"
    r"(?:is|was) (?:wrong|incorrect|not (?:it|right|correct|the answer)\b)",
    re.IGNORECASE,
)
_STEP_LABEL = re.compile(r"^ *[0-9][.)] |\bstep [0-9]\b", re.IGNORECASE | re.MULTILINE)
_OTHER_SEPARATOR = re.compile(r"(?<=[0-9])(?:\{,\}|\\,|[\u00a0\u2009\u202f])(?=[0-9]{3})")


def numbers_in(text: str) -> set[str]:
    """Return the numbers in a text, each in its shortest form: "$1,250.00" becomes "1250"."""
    text = _OTHER_SEPARATOR.sub(",", text).replace("\N{MINUS SIGN}", "-")
    return {
        sign + (whole.replace(",", "").lstrip("0") or "0") + decimals.rstrip("0").rstrip(".")
        for sign, whole, decimals in _NUMBER.findall(text)
    }


def final_number(reply: str, given: set[str], subtotals: set[str]) -> str | None:
    r"""Return the number that a reply offers as its answer, or None if it offers none, several, or one it denies.

    The numbers `given` in the question are ignored, and so are the `subtotals` if the reply has any other number. The
    working that comes before "the answer is", "Answer:" or "\boxed" is ignored too.
    """
    conclusion = _ANNOUNCEMENT.split(_STEP_LABEL.sub("", reply), maxsplit=1)[-1]
    new = numbers_in(conclusion) - given
    offered = (new - subtotals) or new
    denied = numbers_in(" ".join(before or after for after, before in _DENIAL.findall(conclusion)))
    return offered.pop() if len(offered) == 1 and not offered & denied else None
