"""Tell the mathematics in a sentence from its words. The callers bound the length of the text."""

import re
from collections.abc import Iterator
from itertools import pairwise

WINDOW = 1000
"""How far a plainly stated answer may reach, in characters."""
NUMBER = r"-?(?:\\?\$)?\d+(?>(?:[.,/]\d+)*)"
BARE_NUMBER = re.compile(rf"[-*\s$]*+{NUMBER}[\s$*.,]*+")
HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also)? be)\b", re.IGNORECASE)
# A dollar that opens a price closes nothing: "$5 for 2 and $6".
_SPAN = r"\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$(?!\d[\d.,]*+ [A-Za-z]{2})(?>(?:\\.|[^$\\\n])+)\$(?!\d)"
_SENTENCE_END = re.compile(rf"{_SPAN}|[ap]\.m\.|(?P<end>[.?](?=[\s*]|\Z)|(?<=[A-Za-z])!|\n|</answer>)", re.DOTALL)
_PROSE = re.compile(
    rf"{_SPAN}|\\[A-Za-z]+(?:\{{[^{{}}]*\}})*|\d(?:[a-z]{{2}}\b| ?[ap]\.?m\b\.?)"
    r"|(?:sqrt|pi|sin|cos|tan|log|ln|percent|squared|cubed|negative|minus)\b"
    r"|(?<=\d )(?:(?:dozen|hundred|thousand|lakh|crore|[mb]illion|trillion)s?|halves|thirds|(?:four|fif|ten)ths)\b"
    r"|(?P<word>[^\W\d_π⁰¹²³⁴-⁹]{2,}(?:['\u2019-][A-Za-z]+)*|[A-Za-z]['\u2019][a-z]+"
    r"|(?<=\d\*\*) \((?=[\d.]++ ?[-+*/\u00d7] ?\d)"
    r"|[;\u2014]|: | \((?=\$?[\d.,]++ [A-Za-z]{2})|[\u2600-\u27bf\U0001f300-\U0001faff\u3000-\u9fff\uff0c\uff1a])",
    re.DOTALL,
)
VALUE = re.compile(r"[\dπ∞½⅓⅔¼¾]|\\[A-Za-z]|\bpi\b|\b[A-Za-z] ?[-+/^=<>] ?[A-Za-z]\b")
# The left side of "9 eggs * $2 = $18", whose words would otherwise cut it into separate values.
_OPERAND = r"\$?\d[\d.,]*+%?(?>(?: (?!or )[A-Za-z/]{2,}+){0,3})"
_WORDED_SUM = re.compile(
    rf"(?<![\w.,^/])(?=[^=]{{0,80}}\d [A-Za-z]{{2}})(?:{_OPERAND} [-+*/x\u00d7] ){{1,8}}{_OPERAND} = "
)
_BOUND = re.compile(r" or (?:more|less|fewer|higher|lower|greater)\b")
# "3 hours 20 minutes" is no more 3 than "3 and 20" is.
_LISTING = re.compile(r"(?:\b(?:and|to)|[,;]|\A (?:hours?|minutes?|feet|foot|years?))[\s*]*\Z")
# Words that are part of a value, and remarks on its rounding, which are not.
_REWRITES = (
    (re.compile(r"(?<=\d) out of (?=\d)"), "/"),
    (re.compile(r"(?<=\d) and a half\b"), " 1/2"),
    (re.compile(r"\bsquare root of (\d+(?:\.\d+)?)"), r"sqrt(\1)"),
    (re.compile(r"\b(?:twice|double) (?=\d+\W*\Z)"), "2*"),
    (re.compile(r"(?<=is )half of (?=\d+\W*\Z)"), "1/2*"),
    (re.compile(r"(?<=\d) plus (?=\d+\W*\Z)"), "+"),
    (re.compile(r"(?<=\d) (?:times|multiplied by) (?=\d+\W*\Z)"), "*"),
    (re.compile(r"(?<=\d) divided by (?=\d+\W*\Z)"), "/"),
    (re.compile(r"(?<=\d) to the power of (?=\d+\W*\Z)"), "^"),
    (re.compile(r"\bplus or minus "), "±"),
    (re.compile(r"(?<=\d) factorial\b"), "!"),
    (re.compile(r"(?:\bto |\()\d+ (?:decimal places?|significant (?:figure|digit)s?|d\.?p\b|s\.?f\b)"), " rounded "),
    (re.compile(r"(/\d++[$*]*+|\}\$),? or (?:approximately|about|roughly) \$?\d*\.\d+"), r"\1 rounded "),
)


def split_sentences(window: str) -> Iterator[str]:
    start = 0
    for end in [token.end() for token in _SENTENCE_END.finditer(window) if token["end"]] + [len(window)]:
        sentence, start = window[start:end].removesuffix("</answer>").strip(), end
        if sentence.strip("*_`."):
            yield sentence


def without_reason(sentence: str) -> str:
    return re.split(r"\b(?:because|since|which)\b", sentence, maxsplit=1)[0]


def find_values(sentence: str) -> list[tuple[str, str]]:
    """Each stretch of mathematics in a sentence, paired with the words that lead up to it."""
    for pattern, replacement in _REWRITES:
        sentence = pattern.sub(replacement, sentence)
    sentence = _WORDED_SUM.sub("", sentence)
    words = [token.span() for token in _PROSE.finditer(sentence) if token["word"]]
    values, taken = [], 0
    for (_, start), (end, _) in pairwise([(0, 0), *words, (len(sentence), 0)]):
        if VALUE.search(value := _trim(sentence[start:end])) and r"\boxed" not in value:
            start = sentence.index(value, start)
            bound = _BOUND.match(sentence, start + len(value))
            values.append((sentence[taken:start], value + bound[0] if bound else value))
            taken = start + len(value)
    return values


def _trim(stretch: str) -> str:
    """Drop the punctuation, emphasis and one-letter words that belong to the sentence around a value."""
    stretch = stretch.lstrip(" ,:*_`\"')~≈").rstrip(" ,.:*_`\"'(/-")
    stretch = re.sub(r"\A(?:[aAI] +(?=[\d$*])\**|- +(?=\d))", "", stretch)
    stretch = re.sub(r"(?:(?<=[\d$*])\** +(?![eix])[A-Za-z]|(?<=[⁰¹²³⁴-⁹]) [A-Z]|\.? +I)\Z", "", stretch)
    surplus = sum(map(stretch.count, "([")) - sum(map(stretch.count, ")]"))
    return stretch.removeprefix("(") if surplus > 0 else stretch.removesuffix(")") if surplus < 0 else stretch


def with_rivals(values: list[tuple[str, str]], chosen: int) -> list[str]:
    """The chosen value and those listed with it; all of them, if the sentence wavers between any two."""
    if any(HEDGE.search(gap) for gap, _ in values[1:]):
        return [value for _, value in values]
    first = last = chosen
    while first and _LISTING.search(values[first][0]):
        first -= 1
    while last + 1 < len(values) and _LISTING.search(values[last + 1][0]):
        last += 1
    return [value for _, value in values[first : last + 1]]
