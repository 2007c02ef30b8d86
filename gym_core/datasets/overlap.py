"""Finding the tasks of a test set among other rows: the same words, or most of the same runs of words."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gym_core.datasets.rows import Prompt
from gym_core.store.rows import PARAMS, fields_of

RUN = 4
"""The words in an n-gram."""
NEAR = 0.5
"""The share of a test task's n-grams that makes a row its near copy."""
_FEWEST_SHARED = 4
_MOST_HOLDERS = 5
_QUESTIONS = ("question", "problem", "prompt", "instruction", "messages")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# Operators and brackets count as words, since 2+3 is not 2*3. Punctuation, quotes and TeX's marks do not.
_WORD = re.compile(rf"\d+(?:\.\d+)?|[^\W\d_{_UNSPACED}]+|[^\s_.,;:!?'\"`$\\{{}}\u2018-\u201f\u3001\u3002]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")

Words = tuple[str, ...]


def wordings(row: Mapping[str, Any], prompt: Prompt | None) -> list[Words]:
    """Return the words of a flat row's question: in its user messages, and in the fields that a prompt would use.

    The list is never empty.
    """
    params = row.get(PARAMS)
    asked = (params.get("input") if isinstance(params, dict) else None) or row.get("input")
    if prompt and prompt.fields and all(name in row for name in prompt.fields):
        bare = [row[name] for name in prompt.fields]
    else:
        bare = [row[name] for name in _QUESTIONS if row.get(name)][:1]
    found = [words for words in (_words(_text(asked)), _words(" ".join(map(_text, bare)))) if words]
    fields = {name: value for name, value in fields_of(row).items() if name != "task_source"}
    return found or [(json.dumps(fields, sort_keys=True, default=str),)]  # Such as a game's seed.


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_text, value))
    if isinstance(value, dict):
        if "role" in value:
            return _text(value.get("content")) if value["role"] == "user" else ""
        return _text(value.get("text") if "type" in value else list(value.values()))
    return "" if value is None else str(value)


def _words(text: str) -> Words:
    return tuple(_WORD.findall(_THOUSANDS.sub("", unicodedata.normalize("NFKC", text).casefold())))


def _grams(words: Words) -> set[int]:
    return set(map(hash, zip(*(words[start:] for start in range(RUN)), strict=False)))


@dataclass(frozen=True)
class Match:
    place: str
    """The place of the test task in its file."""
    is_exact: bool
    share: float


class HeldOut:
    """A test set, indexed in memory. N-grams that many of its tasks have are its template, and do not count."""

    def __init__(self, tasks: Iterable[tuple[str, list[Words]]]) -> None:
        self.size = 0
        self._exact: dict[int, str] = {}
        self._places: list[str] = []
        holders: defaultdict[int, list[int]] = defaultdict(list)
        for place, forms in tasks:
            self.size += 1
            if hash(forms[0]) not in self._exact:
                for gram in _grams(forms[0]):
                    holders[gram].append(len(self._places))
                self._places.append(place)
            for form in forms:
                self._exact.setdefault(hash(form), place)
        most = min(_MOST_HOLDERS, max(1, len(self._places) // 2))
        self._holders = {gram: numbers for gram, numbers in holders.items() if len(numbers) <= most}
        self._sizes = Counter(number for numbers in self._holders.values() for number in numbers)

    def match(self, forms: list[Words]) -> Match | None:
        """Return the closest test task if a row's `wordings` are an exact or near copy of it."""
        for form in forms:
            if place := self._exact.get(hash(form)):
                return Match(place, True, 1.0)
        shared = Counter(number for gram in _grams(forms[0]) for number in self._holders.get(gram, ()))
        shares = ((count / self._sizes[one], -one) for one, count in shared.items() if count >= _FEWEST_SHARED)
        share, first = max(shares, default=(0, 0))
        return Match(self._places[-first], False, round(share, 2)) if share >= NEAR else None
