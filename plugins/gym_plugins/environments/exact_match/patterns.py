"""Matching users' regular expressions. They may backtrack without end, so call these in a killable worker."""

import re
from collections.abc import Sequence


def last_match(pattern: str, text: str) -> str:
    """Return the first group that took part in the last match, or else that whole match, or "" if there is none."""
    matches = list(re.finditer(pattern, text, re.MULTILINE))
    if not matches:
        return ""
    last = matches[-1]
    return next((group for group in last.groups() if group is not None), last[0]).strip()


def first_matching(patterns: Sequence[str], readings: Sequence[str], case_sensitive: bool) -> str | None:
    """Return the first reading that a pattern matches in full, with or without its final full stop."""
    flags = 0 if case_sensitive else re.IGNORECASE
    texts = (text for reading in readings for text in (reading.removesuffix("."), reading))
    return next((text for text in texts if any(re.fullmatch(pattern, text, flags) for pattern in patterns)), None)
