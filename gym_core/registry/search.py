"""Ranked search over what plugins say about their components."""

import difflib
import re
from collections.abc import Collection, Sequence

from gym_core.registry.manifest import Entry

_WEIGHTS = {"description": 1.0, "domain": 2.0, "tags": 2.0, "aliases": 3.0}
_NAME_WEIGHT = 4.0
_TYPO_RATIO = 0.7


def search(entries: Sequence[Entry], query: str) -> list[Entry]:
    """The entries that match the most words of the query, best first.

    A word matches a whole word, the start of one, or a part of one. Only a word that nothing holds whole is taken
    for a typo. A match counts most in the name, then in aliases, the domain and tags, and least in the description.
    """
    words_of = [_weighted_words(entry) for entry in entries]
    vocabulary = {word for words in words_of for word in words}
    typed = _words(query)
    likenesses = [_likeness(term, vocabulary) for term in dict.fromkeys(typed)]
    ranked = []
    for entry, words in zip(entries, words_of, strict=True):
        scores = [max((like.get(word, 0) * weight for word, weight in words.items()), default=0) for like in likenesses]
        ranked.append((sum(map(bool, scores)), _words(entry.name) == typed, sum(scores), entry))
    most = max((matched for matched, *_ in ranked), default=0)
    best = [one for one in ranked if most and one[0] == most]
    return [one[3] for one in sorted(best, key=lambda one: (-one[1], -one[2], len(one[3].name), one[3].name))]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _weighted_words(entry: Entry) -> dict[str, float]:
    words: dict[str, float] = {}
    for key, weight in _WEIGHTS.items():
        value = entry.get(key, "")
        words |= dict.fromkeys(_words(value if isinstance(value, str) else " ".join(value)), weight)
    name = _words(entry.name)
    return words | dict.fromkeys(["".join(name), *name], _NAME_WEIGHT)


def _likeness(term: str, vocabulary: Collection[str]) -> dict[str, float]:
    """How well a term matches each word that it matches at all, up to 1."""
    found = {
        word: 1.0 if word == term else 0.7 if word.startswith(term) else 0.4 for word in vocabulary if term in word
    }
    if term in found:
        return found
    near = difflib.get_close_matches(term, vocabulary, n=50, cutoff=0.85 if found else _TYPO_RATIO)
    return {word: 0.6 * difflib.SequenceMatcher(None, term, word).ratio() ** 2 for word in near} | found
