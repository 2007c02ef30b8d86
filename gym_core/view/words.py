"""Text search: what of a rollout is searched, and what a query means. static/words.js does the same for a report.

The index has a token for each word, and one for each two neighbours. A phrase is sought by its pairs, which are rare
even where its words are in every rollout.
"""

import itertools
import re

from gym_core.store.rows import StoredRow
from gym_core.view.steps import steps_of

# Chinese and Japanese put no spaces between words, so each character is one, and a run of them is a phrase.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[^\W_]")
_TERM = re.compile(r'"([^"]*)"|([^\s"]+)')


def tokens_of(row: StoredRow) -> str:
    """Separated by spaces. A word is there once, since only the pairs' positions are asked about."""
    parts = [part for step in steps_of(row) for part in (step.name, step.text)]
    words = _words("\n".join([*parts, str(row.failure("message") or "")]))
    return " ".join([*dict.fromkeys(words), *_pairs(words)])


def match_expression(query: str) -> str:
    """For FTS5. Every word and every "quoted phrase" must occur, and nothing else in the query is an operator."""
    terms = (_words(phrase or word) for phrase, word in _TERM.findall(query))
    return " AND ".join(f'"{" ".join(_pairs(words) or words)}"' for words in terms if words)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _pairs(words: list[str]) -> list[str]:
    return list(map("_".join, itertools.pairwise(words)))
