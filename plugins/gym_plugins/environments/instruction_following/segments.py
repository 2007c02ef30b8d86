"""Cutting a text into words, sentences and parts, in linear time and without a trained model."""

import re

_WORD = re.compile(r"\w+(?:[-'\u2019./]\w+)*")
_ENDING = re.compile(r"(?<![.!?])([.!?]++)([\"'\u201d\u2019)\]}*]*+)(?=\s++(\S)|\s*+\Z)")
_STEM = re.compile(r"[\w.]*")
_ABBREVIATIONS = frozenset(
    """
    mr mrs ms dr prof sr jr st mt gen col lt sgt capt rev gov sen rep vs inc corp co ltd
    jan feb aug sept oct nov dec ave ft
    """.split()  # noqa: SIM905
)
_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]|[^\W\d]")


def words(text: str) -> list[str]:
    """Return the words of a text. `well-known`, `don't` and `U.S` are one word each."""
    return _WORD.findall(text)


def tokens(text: str) -> list[str]:
    """Return the words of a text, and each punctuation mark between them."""
    return re.findall(rf"{_WORD.pattern}|\S", text)


def sentences(text: str) -> list[str]:
    """Split a text into sentences.

    A sentence ends at `.`, `!` or `?` before white space, unless that closes an abbreviation or an ellipsis. As in
    IFEval, a line break alone does not end a sentence.
    """
    found, start = [], 0
    for ending in _ENDING.finditer(text):
        if _is_final(ending, text[max(start, ending.start() - 20) : ending.start()]):
            found.append(text[start : ending.end()].strip())
            start = ending.end()
    rest = text[start:].strip()
    return [*found, rest] if rest else found


def _is_final(ending: re.Match[str], before: str) -> bool:
    marks, _, following = ending.groups()
    if marks[-1] != "." or not following:
        return True
    if marks.endswith(".."):
        return False
    stem = "".join(_STEM.findall(before[::-1])[:1])[::-1].lower()
    if stem.isdigit():
        return not following.islower()
    return not (stem in _ABBREVIATIONS or _INITIALS.fullmatch(stem))


def parts(text: str, divider: str) -> list[str]:
    """Split a text at a divider, ignoring one at either end. Return an empty list if an inner part is blank."""
    pieces = [piece.strip() for piece in text.split(divider)]
    return [piece for piece in pieces if piece] if all(pieces[1:-1]) else []
