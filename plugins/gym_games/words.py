"""The secret words of `wordle`, and their division into splits."""

import functools
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from random import Random

_HELD_OUT = 100
_EXAMPLES = 20


@functools.cache
def all_words() -> tuple[str, ...]:
    """Return all the words, sorted by their hashes. A change to `words.txt` changes every task."""
    return tuple(sorted(files("gym_games").joinpath("words.txt").read_text("ascii").split(), key=_digest))


def for_seed(seed: int) -> str:
    return all_words()[int(Random(seed).random() * len(all_words()))]


def of_split(split: str, seed: int) -> list[str]:
    """Return the words of a split. The seed only orders them, so no seed trains on a word that another tests on."""
    words = all_words()
    validation, test, rest = words[:_HELD_OUT], words[_HELD_OUT : 2 * _HELD_OUT], _shuffled(words[2 * _HELD_OUT :], 0)
    others = {"validation": validation, "test": test, "benchmark": test, "example": rest[-_EXAMPLES:]}
    return _shuffled(others.get(split, rest[:-_EXAMPLES]), seed)


def _shuffled(words: Sequence[str], seed: int) -> list[str]:
    return sorted(words, key=lambda word: _digest(f"{seed}/{word}"))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
