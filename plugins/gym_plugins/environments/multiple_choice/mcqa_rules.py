"""How NeMo Gym's `mcqa` finds a letter. The rules are kept, faults included, so that the rewards are equal."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

Options = Mapping[str, str]

_TO_LATIN = {
    ord(foreign): f" {latin}"
    for script in ("\u0623\u0628\u062c\u062f", "\u0985\u09ac\u09a1\u09a2")  # Arabic and Bengali.
    for foreign, latin in zip(script, "ABCD", strict=True)
}
_MAX_MARKERS = 100
"""The number of "Answer:" markers that are tried, from the end.

It bounds the work on a line that repeats the marker.
"""


def lettered(options: Iterable[Mapping[str, str | None]] | None) -> dict[str, str]:
    """Return each option's normalised text, keyed by its capital letter."""
    pairs = (pair for option in options or () for pair in option.items())
    return {key.upper(): _normal(text) for key, text in pairs if text is not None and len(key) == 1 and key.isalpha()}


def by_patterns(text: str, options: Options, patterns: Sequence[str]) -> str | None:
    """Return the letter in the last match of the first pattern that gives one.

    It need not be the letter of an option.
    """
    for pattern in patterns:
        matches = re.findall(pattern, text, re.IGNORECASE)
        if not matches:
            continue
        found = _latin(matches[-1]).upper()
        letter = found if len(found) == 1 and found.isalpha() else _with_text(found, options)
        if letter:
            return letter
    return None


def by_mode(mode: str, text: str, options: Options, prefix: str | None) -> str | None:
    if mode == "lenient_answer_colon":
        return _after_first_colon(text, options)
    if mode == "lenient_answer_colon_md":
        letter = _after_last_colon(text, options, prefix)
        if letter or not prefix:
            return letter
    box = _last_box(text)
    inner = _unwrapped(box)
    label = re.fullmatch(r"[^A-Za-z]*+([A-Z])[^A-Za-z]*+", inner) or re.match(r"([A-Z])\s*+[:).-]", inner)
    if label and label[1] in options:
        return label[1]
    if mode != "lenient_boxed":
        return None
    words = _normal(box)
    mentioned = [letter for letter, option in options.items() if option and option in words]
    return mentioned[0] if len(mentioned) == 1 else None


def _last_box(text: str) -> str:
    """Return the content of the last box. Unlike in `extract_boxed`, an empty or unclosed one hides those before it."""
    _, opened, rest = text.rpartition("\\boxed{")
    if not opened:
        return ""
    depth = 0
    for brace in re.finditer(r"[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if depth < 0:
            return rest[: brace.start()].strip()
    return ""


def _unwrapped(text: str) -> str:
    start, end = 0, len(text)
    while text.startswith("\\text{", start, end) and text.endswith("}", start, end):
        start, end = start + len("\\text{"), end - 1
        while start < end and text[start].isspace():
            start += 1
        while start < end and text[end - 1].isspace():
            end -= 1
    return text[start:end]


def _after_first_colon(text: str, options: Options) -> str | None:
    line = re.search(r"answer\s*+:\s*+(.+)", text, re.IGNORECASE)
    if not line:
        return None
    found = _unwrapped(line[1]).strip()
    return found.upper() if found.upper() in options else _with_text(found, options)


def _after_last_colon(text: str, options: Options, prefix: str | None) -> str | None:
    text = unicodedata.normalize("NFKC", text)
    lines = re.finditer(r"answer[*_]{0,2}\s*+:[*_\s]{0,2}(.+)", text, re.IGNORECASE)
    starts = [(line.start(), line.start(1)) for line in lines]
    if prefix:
        pattern = rf"{re.escape(unicodedata.normalize('NFKC', prefix))}\s*"
        starts += [found.span() for found in re.finditer(pattern, text, re.IGNORECASE)]
    for _, start in sorted(starts, reverse=True)[:_MAX_MARKERS]:
        letter = _letter_in(text[start:].partition("\n")[0], options)
        if letter:
            return letter
    return None


def _letter_in(line: str, options: Options) -> str | None:
    line = _latin(line).strip("*_`.,;: \t\r\n")
    lone = [one for one in re.finditer(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])", line) if one[0].upper() in options]
    for left, right in pairwise(lone):
        between = line[left.end() : right.start()]
        if left[0].upper() != right[0].upper() and between.strip().lower() in ("", "or", "and", *"/|&,;"):
            return None
    found = re.findall(r"\A[A-Za-z](?![A-Za-z0-9])", line) or re.findall(r"\b[A-Z]\b", line) or [line]
    letter = found[-1].upper()
    return letter if letter in options else None


def _with_text(text: str, options: Options) -> str | None:
    words = _normal(text)
    return next((letter for letter, option in options.items() if option == words), None)


def _latin(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TO_LATIN).strip()


def _normal(text: str) -> str:
    return " ".join(text.lower().split())
