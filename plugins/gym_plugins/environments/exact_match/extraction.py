"""Find the short answer in a reply."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gym_core.answers import extract_alternative, extract_boxed, extract_correction, extract_tag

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
    r"(?:(?<=\w\w)(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs))(?<!\bMrs)|(?<=[\d)\]*\"']))[.!]\**(?= )"
    r"|\u3002|,? (?:because|since)\b"
)
_ONLY_CONNECTIVES = re.compile(r"(?>(?:[\W_]+|(?:or|and|also|the|final|maybe|perhaps)\b|[和与及])*)", re.IGNORECASE)
_DENIED = re.compile(r"(?:\bnot|n['\u2019]t|\bcannot)(?: be)? [$*]*\Z", re.IGNORECASE)
_LISTED = re.compile(r"\w{1,40},? (?:or|vs\.?) [$*]*\Z", re.IGNORECASE)
_NEXT_PHRASE = re.compile(
    r"[\s$*.,;/|\u3001\u3002\uff0c\uff1b-]{1,12}+(?:\d\d?[.)] |and )?"
    r"(?P<phrase>[^\W_][\w'\u2019-]{0,40}(?:[.,]\d+)?(?: (?:[A-Z\d]|[^\x00-\x7f])[\w'\u2019-]{0,40}){0,2})"
    r"[*$]*(?:[.;/?\u3001\u3002\uff0c](?!\w\.)|,(?! (?!or |and |actually|maybe|perhaps)[a-z])|[^\S\n]*+(?:\n|\Z))"
)
"""Matches a phrase that could be another candidate: one word, or a name of up to three, which is all of its clause."""
_NO_CANDIDATE = re.compile(
    r"(?:done|thanks|thank|cheers|enjoy|yes|ok|okay|correct|right|sure|final|end|qed|explanation|reason\w*|why|note"
    r"|steps?|solution|sources?|references?|verif\w+|check\w*|confirm\w+|justification|summary|details|easy|simple"
    r"|however|indeed|also|first\w*|here|so|then|thus|therefore|hence|now|today|well|wait|hmm+|actually|yet|still"
    r"|respectively|\w{3,}(?:al|ous|ite|ain|ear|ent|ic|ing|ate)ly|which)\b|[\u3040-\u9fff]{7}",
    re.IGNORECASE,
)
_WRAPPED = re.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}|(\*\*|\*|`|\$\$?)(.+)\2\.?|\\\((.+)\\\)\.?")


class _Statement(NamedTuple):
    start: int
    end: int
    readings: list[str]
    line_end: int = 0


def readings_of(text: str) -> list[str]:
    """Return the possible readings of a reply's answer: its last stated answer, or else the whole of a short reply.

    A stated answer has two readings if its line goes on: the first sentence, and the whole line. Different answers that
    stand side by side are joined into one, which matches neither. A correction replaces the answer or leaves none.
    """
    statements = list(_statements(text))
    if not statements:
        return [_unwrapped(text)] if 0 < len(text.strip()) <= MAX_ANSWER_CHARS else []
    later = last = statements.pop()
    for earlier in reversed(statements):
        if earlier.readings[0].startswith("not ") or not _only_joins(text[earlier.end : later.start]):
            break
        if _key(earlier.readings[0]) != _key(last.readings[0]):
            return [f"{earlier.readings[0]} or {last.readings[0]}"]
        later = earlier
    first, *whole_line = last.readings
    if whole_line and _amended(whole_line[0], text[last.line_end :]) != whole_line[0]:
        whole_line = []
    return [reading for reading in (_amended(first, text[last.end :]), *whole_line) if reading]


def _amended(answer: str, after: str) -> str:
    """Return an answer as the text after it leaves it: unchanged, replaced, joined to another, or empty."""
    if (correction := extract_correction(after, answer.rstrip("."))) is not None:
        answer = _END.split(correction[: MAX_ANSWER_CHARS + 1].partition("\n")[0])[0]
        answer, after = _unwrapped(answer), correction[len(answer) :]
    other = extract_alternative(after)
    if other is None and (following := _NEXT_PHRASE.match(after)) and not _NO_CANDIDATE.match(following["phrase"]):
        other = following["phrase"]
    if not answer or not other or _key(other) == _key(answer):
        return answer
    return f"{answer} or {other}"


def _only_joins(between: str) -> bool:
    """Return True if the text between two answers has no thought of its own."""
    other = extract_alternative(between) if len(between) < 80 else None
    return bool(_ONLY_CONNECTIVES.fullmatch(between if other is None else other))


def _key(answer: str) -> str:
    return answer.casefold().strip(" .*$")


def _statements(text: str) -> Iterator[_Statement]:
    markers = list(MARKER.finditer(text))[-_MAX_STATEMENTS:]
    for marker, stop in zip(markers, [*(one.start() for one in markers[1:]), len(text)], strict=False):
        window = text[marker.start() : min(stop, marker.end() + MAX_ANSWER_CHARS + len("</final_answer>"))]
        if field := marker["string"] or marker["number"]:
            yield _Statement(*marker.span(), [field])
        elif marker["tag"] or marker["box"]:
            found = extract_tag(window, marker["name"]) if marker["tag"] else extract_boxed(window)
            before = text[max(0, marker.start() - 100) : marker.start()]
            if found and not _DENIED.search(before):
                inside = window.find(found, len(marker[0])) + len(found)
                end = marker.start() + window.find(">" if marker["tag"] else "}", inside) + 1
                listed = _LISTED.search(before)
                yield _Statement(marker.start(), end, [(listed[0] if listed else "") + _unwrapped(found)])
        elif not _HYPOTHETICAL.search(text[max(0, marker.start() - 40) : marker.start()]):
            line = re.split(r"\n|</answer>", window[len(marker[0]) :], flags=re.IGNORECASE)[0]
            # In "The answer is $\boxed{7}$" the words only lead up to the box.
            leads_up = marker.end() + len(line) == stop < len(text) and not any(map(str.isalnum, line))
            if line.strip() and not leads_up and not (marker is not markers[0] and _REMARK.match(line)):
                sentence = _END.split(line)[0]
                readings = list(dict.fromkeys(map(_unwrapped, (sentence, line))))
                yield _Statement(marker.start(), marker.end() + len(sentence), readings, marker.end() + len(line))


def _unwrapped(text: str) -> str:
    """Return the text without the emphasis or LaTeX that encloses all of it."""
    text = text.strip()
    for _ in range(4):
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[wrapped.lastindex or 0].strip()
    return text
