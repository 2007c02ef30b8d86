"""Find the short answer in a reply."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gym_core.answers import extract_boxed, extract_tag

MAX_ANSWER_CHARS = 1000
"""The maximum length of an answer, in characters. It bounds the work done on each statement."""
_MAX_STATEMENTS = 16

MARKER = re.compile(
    r"(?P<tag><(?P<name>(?:final_)?answer)(?:\s[^<>]{0,200})?>)|(?P<box>\\boxed\{)"
    r'|"(?:final_)?answer" ?: ?(?:"(?P<string>[^"\\\n]{1,1000}+)"|(?P<number>-?\d[\d.]{0,99}+)(?=\s*+[,}]))'
    r"|^(?:#{1,6} |\*\*)(?:final )?answer\**\n\s*+"
    r"|\banswer(?: to (?:the|this|your) question)?[*_ ]{0,4}(?:is\b[*_ ]{0,4}:?|[:\uff1a])(?:[*_]{1,3}(?=\s))?\s*+",
    re.IGNORECASE | re.MULTILINE,
)
_HYPOTHETICAL = re.compile(
    r"(?:\b(?:if|whether|suppose|assume|wrong|incorrect)|(?:\bnot|n['\u2019]t) (?:think|believe))"
    r"(?: that)?(?: the| our| my)?(?: \w+)? \Z",
    re.IGNORECASE,
)
_REMARK = re.compile(r"(?:based on|supported by|consistent with|derived from)\b", re.IGNORECASE)
"""Matches what follows "the answer is" in a sentence that only comments on an earlier answer."""
_END = re.compile(
    r"(?:(?<=\w\w)(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs))(?<!\bMrs)|(?<=[\d)\]*\"']))[.!]\**(?= (?!(?i:or|maybe|perhaps)\b))"
    r"|,? (?:because|since)\b"
)
_ONLY_CONNECTIVES = re.compile(r"(?>(?:[\W_]+|(?:or|and|the|final|maybe|perhaps)\b)*)", re.IGNORECASE)
_OR = re.compile(r"[$,) ]{0,4} or [^\n]{1,80}")
_WRAPPED = re.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}|(\*\*|\*|`|\$\$?)(.+)\2\.?|\\\((.+)\\\)\.?")


class _Statement(NamedTuple):
    start: int
    end: int
    readings: list[str]


def readings_of(text: str) -> list[str]:
    """Return the possible readings of a reply's answer: its last stated answer, or else the whole of a short reply.

    A stated answer has two readings if its line goes on: the first sentence, and the whole line. Different answers that
    stand side by side are joined into one, which matches neither.
    """
    statements = list(_statements(text))
    if not statements:
        return [_unwrapped(text)] if 0 < len(text.strip()) <= MAX_ANSWER_CHARS else []
    later = last = statements.pop()
    for earlier in reversed(statements):
        if earlier.readings[0].startswith("not ") or not _ONLY_CONNECTIVES.fullmatch(text[earlier.end : later.start]):
            break
        if earlier.readings[0].casefold().rstrip(".") != last.readings[0].casefold().rstrip("."):
            return [f"{earlier.readings[0]} or {last.readings[0]}"]
        later = earlier
    return last.readings


def _statements(text: str) -> Iterator[_Statement]:
    markers = list(MARKER.finditer(text))[-_MAX_STATEMENTS:]
    for marker, stop in zip(markers, [*(one.start() for one in markers[1:]), len(text)], strict=False):
        window = text[marker.start() : min(stop, marker.end() + MAX_ANSWER_CHARS + len("</final_answer>"))]
        if field := marker["string"] or marker["number"]:
            yield _Statement(*marker.span(), [field])
        elif marker["tag"] or marker["box"]:
            found = extract_tag(window, marker["name"]) if marker["tag"] else extract_boxed(window)
            if found:
                inside = window.find(found, len(marker[0])) + len(found)
                end = marker.start() + window.find(">" if marker["tag"] else "}", inside) + 1
                alternative = _OR.match(text, end, stop)
                yield _Statement(marker.start(), end, [_unwrapped(found) + (alternative[0] if alternative else "")])
        elif not _HYPOTHETICAL.search(text[max(0, marker.start() - 40) : marker.start()]):
            line = re.split(r"\n|</answer>", window[len(marker[0]) :], flags=re.IGNORECASE)[0]
            # In "The answer is $\boxed{7}$" the words only lead up to the box.
            leads_up = marker.end() + len(line) == stop < len(text) and not any(map(str.isalnum, line))
            if line.strip() and not leads_up and not (marker is not markers[0] and _REMARK.match(line)):
                sentence = _END.split(line)[0]
                readings = list(dict.fromkeys(map(_unwrapped, (sentence, line))))
                yield _Statement(marker.start(), marker.end() + len(sentence), readings)


def _unwrapped(text: str) -> str:
    """Return the text without the emphasis or LaTeX that encloses all of it."""
    text = text.strip()
    for _ in range(4):
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[wrapped.lastindex or 0].strip()
    return text
