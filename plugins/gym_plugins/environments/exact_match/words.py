"""Splitting short answers into words, so that a comparison ignores spelling conventions but not meaning."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_ARTICLES = ("a", "an", "the")
_INSIDE_A_WORD = re.compile(r"(?<=[^\W\d_])['\u2019.](?=[^\W\d_])")
_BETWEEN_INITIALS = re.compile(r"(?<=\b[A-Za-z]\.) (?=[A-Za-z]\.)")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?>(?:,\d{3})+)(?!,?\d)")
_TOKEN = re.compile(r"(?:(?<![\w.])-)?(?:(?<![\w.])\.)?\d++(?>(?:[.:/]\d++)*)|.", re.DOTALL)
_SIGNS = "#%&@"
"""The symbols that are kept although Unicode calls them punctuation, since "C#" is not "C"."""


def words_of(text: str, *, case_sensitive: bool, ignore_article: bool) -> list[str]:
    """Split a text into words, numbers and symbols.

    A number keeps its sign and its decimal point; other punctuation only separates. A text that has no letter or digit,
    such as a row of brackets, is taken character by character.
    """
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("`", "")
    if not any(map(str.isalnum, text)):
        marks = "".join(text.split())
        return list(marks.rstrip(".").strip("\"'") or marks)
    text = _BETWEEN_INITIALS.sub("", text)
    text = _INSIDE_A_WORD.sub("", text if case_sensitive else text.casefold())
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    words = "".join(map(_spaced, _TOKEN.finditer(text))).split()
    return words[1:] if ignore_article and len(words) > 1 and words[0].lower() in _ARTICLES else words


def _spaced(token: re.Match[str]) -> str:
    text = token[0]
    kind = unicodedata.category(text[0])[0]
    if kind in "LM" and not "\u3040" <= text <= "\u9fff":  # Chinese and Japanese have no spaces between words.
        return text
    charge = text == "-" and token.string[token.start() - 1 : token.start()].isalpha() and token.end() == token.endpos
    return f" {text} " if len(text) > 1 or kind in "LNS" or text in _SIGNS or charge else " "


def f1(found: Sequence[str], wanted: Sequence[str]) -> float:
    """Return the harmonic mean of precision and recall, over words in any order."""
    shared = (Counter(found) & Counter(wanted)).total()
    return 2 * shared / (len(found) + len(wanted)) if shared else 0.0
