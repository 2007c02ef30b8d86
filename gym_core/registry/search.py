"""Finding components by the words of their names, aliases, domains, tags and descriptions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from gym_core.registry.manifest import Entry

_WORD = re.compile(r"[^\W_]+")
_WEIGHTS = (4, 3, 2, 1)
"""What a match counts in the name, the aliases, the domain and tags, and the description."""
_TYPO_RATIO = 0.8
_SHORTEST_PART = 4
"""A shorter term is not looked for inside words, nor taken for a typo. Otherwise "art" would find "start"."""
_STOP_WORDS = frozenset({"a", "an", "and", "for", "in", "of", "on", "or", "that", "the", "to", "with"})


@dataclass(frozen=True)
class Matches:
    entries: list[Entry]
    """The entries that match the most terms of the query, best first."""
    unknown: list[str]
    """The terms that nothing matches."""
    corrected: dict[str, str]
    """The terms that were taken for typos, each with the closest word."""
    is_partial: bool
    """True if no entry matches all of the other terms."""


def search(entries: Sequence[Entry], query: str) -> Matches:
    """Search the entries. A term matches a whole word, its start, or a part of it, also in the singular."""
    words_of = {entry: _words_by_field(entry) for entry in entries}
    vocabulary = set(chain.from_iterable(chain.from_iterable(words_of.values())))
    typed = _words(query)
    likenesses, unknown, corrected = [], [], {}
    for term in dict.fromkeys([term for term in typed if term not in _STOP_WORDS] or typed):
        if not (like := _holding(term, vocabulary)) and (like := _resembling(term, vocabulary)):
            corrected[term] = max(sorted(like), key=like.__getitem__)
        if like:
            likenesses.append(like)
        else:
            unknown.append(term)
    matching = [set(like) for like in likenesses]
    counts = [sum([not one.isdisjoint(chain(*words)) for one in matching]) for words in words_of.values()]
    most = max(counts, default=0)
    best = [entry for entry, count in zip(entries, counts, strict=True) if count == most > 0]
    best.sort(
        key=lambda one: (words_of[one][0][1:] != typed, -_score(words_of[one], likenesses), len(one.name), one.name)
    )
    return Matches(best, unknown, corrected, most < len(likenesses))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _words_by_field(entry: Entry) -> tuple[list[str], ...]:
    """Return an entry's words for each of the `_WEIGHTS`. The first is its name as one word, as people may type it."""
    fields, name = entry.fields, _words(entry.name)
    return (
        ["".join(name), *name],
        _words(" ".join(fields["aliases"])) if "aliases" in fields else [],
        _words(" ".join([fields.get("domain", ""), *fields.get("tags", ())])),
        _words(fields.get("description", "")),
    )


def _score(words_by_field: Sequence[list[str]], likenesses: Sequence[Mapping[str, float]]) -> float:
    """Return the sum of each term's best match."""
    weighted = list(zip(_WEIGHTS, words_by_field, strict=True))
    total = 0.0
    for like in likenesses:
        total += max([weight * like[word] for weight, words in weighted for word in words if word in like], default=0)
    return total


def _holding(term: str, vocabulary: Collection[str]) -> dict[str, float]:
    """Return the words that hold a term or are its singular, each with how well it matches, up to 1."""
    is_long = len(term) >= _SHORTEST_PART
    found = {
        word: 1.0 if word == term else 0.7 if word.startswith(term) else 0.4
        for word in vocabulary
        if term in word and (is_long or word.startswith(term))
    }
    singulars = (re.sub(plural, ending, term) for plural, ending in (("s$", ""), ("es$", ""), ("ies$", "y")))
    return {word: 0.9 for word in singulars if is_long and len(word) > 2 and word in vocabulary} | found


def _resembling(term: str, vocabulary: Collection[str]) -> dict[str, float]:
    """Return the words that a term may be a typo of. A typo is taken to have the right first letter."""
    import difflib

    alike = [word for word in vocabulary if word[:1] == term[0] and abs(len(word) - len(term)) <= 2]
    if len(term) < _SHORTEST_PART or term.isdigit():
        return {}
    near = difflib.get_close_matches(term, alike, n=10, cutoff=_TYPO_RATIO)
    near += [word for word in alike if sorted(word) == sorted(term)]
    return {word: 0.6 * difflib.SequenceMatcher(None, term, word).ratio() ** 2 for word in near}
