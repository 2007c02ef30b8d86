"""Matching users' regular expressions. They may backtrack without end, so call these in a killable worker."""

import re
from collections.abc import Sequence


def last_match(pattern: str, text: str) -> str:
    """Return the first group that took part in the last match, or else that whole match, or "" if there is none."""
    for match in list(re.finditer(pattern, text, re.MULTILINE))[-1:]:
        return next((group for group in match.groups() if group is not None), match[0]).strip()
    return ""


def first_matching(patterns: Sequence[str], readings: Sequence[str], case_sensitive: bool) -> str | None:
    """Return the first reading that a pattern matches in full, with or without its final full stop."""
    flags = 0 if case_sensitive else re.IGNORECASE
    texts = (text for reading in readings for text in (reading.removesuffix("."), reading))
    return next((text for text in texts if any(re.fullmatch(pattern, text, flags) for pattern in patterns)), None)
