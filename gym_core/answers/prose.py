"""Finding the mathematical values among the words of a sentence, and the value with which a reply ends."""

import re
from collections.abc import Iterator
from itertools import pairwise

from gym_core.answers.reply import is_disowned, is_withdrawn

WINDOW = 1000
"""How far a plainly stated answer may reach, in characters."""
NUMBER = r"-?(?:\\?\$)?\d+(?>(?:[.,/]\d+)*)"
BARE_NUMBER = re.compile(rf"[-*\s$]*+{NUMBER}[\s$*.,]*+")
HEDGE = re.compile(
    r"\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also)? be|или)\b|或|还是|也许|可能",
    re.IGNORECASE,
)
# A dollar that opens a price closes nothing: "$5 for 2 and $6".
_SPAN = r"\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$(?!\d[\d.,]*+ [A-Za-z]{2})(?>(?:\\.|[^$\\\n])+)\$(?!\d)"
_GREEK = r"(?:alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|omega)"
_MATRIX = r"\[[-\d.,/ ]{1,100}(?:;[-\d.,/ ]{1,100}){1,20}\]"
_SENTENCE_END = re.compile(rf"{_SPAN}|[ap]\.m\.|(?P<end>[.?](?=[\s*]|\Z)|(?<=[A-Za-z])!|\n|</answer>)", re.DOTALL)
_PROSE = re.compile(
    rf"{_SPAN}|{_MATRIX}|{_GREEK}(?= ?[-+*/^=)_])|(?:(?<=[-+*/^=(\d])|(?<=[-+*/=] )){_GREEK}\b"
    rf"|\\[A-Za-z]+(?:\{{[^{{}}]*\}})*|\d(?:[a-z]{{2}}\b| ?[ap]\.?m\b\.?)"
    r"|(?:sqrt|pi|(?:arc)?(?:sin|cos|tan)|exp|log|ln|percent|squared|cubed|negative|minus)\b"
    r"|(?<=\d )(?:(?:dozen|hundred|thousand|lakh|crore|[mb]illion|trillion)s?|halves|thirds|(?:four|fif|ten)ths)\b"
    r"|(?P<word>[^\W\d_π⁰¹²³⁴-⁹]{2,}(?:['\u2019-][A-Za-z]+)*|[A-Za-z]['\u2019][a-z]+"
    r"|(?<=\d\*\*) \((?=[\d.]++ ?[-+*/\u00d7] ?\d)"
    r"|[;\u2014]|(?<!\d ): "
    r"| \((?=\$?[\d.,]++ [A-Za-z]{2})|[\u2600-\u27bf\U0001f300-\U0001faff\u3000-\u9fff\uff0c\uff1a])",
    re.DOTALL,
)
VALUE = re.compile(rf"{_GREEK} ?[-+*/^]|[\dπ∞½⅓⅔¼¾]|\\[A-Za-z]|\bpi\b|\b[A-Za-z] ?[-+/^=<>] ?[A-Za-z]\b")
# The left side of "9 eggs * $2 = $18", whose words would otherwise cut it into separate values.
_OPERAND = r"\$?\d[\d.,]*+%?(?>(?: (?!or )[A-Za-z/]{2,}+){0,3})"
_WORDED_SUM = re.compile(
    rf"(?<![\w.,^/])(?=[^=]{{0,80}}\d [A-Za-z]{{2}})(?:{_OPERAND} [-+*/x\u00d7] ){{1,8}}{_OPERAND} = "
)
_BOUND = re.compile(r" or (?:more|less|fewer|higher|lower|greater)\b")
# "3 hours 20 minutes" is no more 3 than "3 and 20" is.
_LISTING = re.compile(r"(?:\b(?:and|to)|[,;\u3001和]|\A (?:hours?|minutes?|feet|foot|years?))[\s*]*\Z")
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
    """Yield the sentences of a text, which the caller has cut to a bounded length."""
    start = 0
    for end in [token.end() for token in _SENTENCE_END.finditer(window) if token["end"]] + [len(window)]:
        sentence, start = window[start:end].removesuffix("</answer>").strip(), end
        if sentence.strip("*_`."):
            yield sentence


def without_reason(sentence: str) -> str:
    return re.split(r"\b(?:because|since|which)\b", sentence, maxsplit=1)[0]


def find_values(sentence: str) -> list[tuple[str, str]]:
    """Return each stretch of mathematics in a sentence, after the words that lead up to it. Pass a short text."""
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
    """Return the chosen value and those listed with it, or all values if the sentence hedges between any two."""
    if any(HEDGE.search(gap) for gap, _ in values[1:]):
        return [value for _, value in values]
    first = last = chosen
    while first and _LISTING.search(values[first][0]):
        first -= 1
    while last + 1 < len(values) and _LISTING.search(values[last + 1][0]):
        last += 1
    return [value for _, value in values[first : last + 1]]


_MOST_SENTENCES = 3

_BOLD_WORD = re.compile(r"(?<= )\*\*([^\W\d_]{2,30})\.?\*\*")
_PROGRAM = re.compile(r"(?!(?:output|text|plaintext|txt|math|latex|tex|markdown|json)\b)[a-z][\w+#]*+[ \r]*+\n", re.I)
_RECORD = re.compile(r'\A(?!.*(?:answer|result)"\s?:).*"\w+"\s?:', re.IGNORECASE)
"""A line of JSON with no field for the answer."""
_REQUEST = re.compile(
    r"\W*(?:find|compute|calculate|evaluate|simplify|solve|determine|express|(?:re)?write|convert|expand|factor"
    r"|rationalize|round|reduce|enter|what|how)\b",
    re.IGNORECASE,
)
_AFTERWORD = re.compile(
    r"\W*(?:(?:would|do) you (?:like|want)\b|does that (?:help|make sense)|let me know\b"
    r"|(?:check|verification|confidence)\**:)",
    re.IGNORECASE,
)
_NOT_A_RESULT = re.compile(
    r"<<[^<>]*>>"  # A call to GSM8K's calculator.
    r"|\\(?:blacksquare|square|qed|checkmark)\b"
    r"|(?<=\w) \((?:including|excluding|counting|not counting) [^()]*\)"
    r"|\b(?:step|problem|question|exercise|equation|figure|section|method) #?(?:\d++|\(\d++\))"
    r"(?![\w(]|[.,]\d| ?[-+*/^=<>] ?[\d(a-z]\b)",
    re.IGNORECASE,
)

# These are matched against the words that lead up to a value.
_ASIDE = re.compile(
    r"(?:\b(?:for|in|after|over|per|on|at|from|with|across|during|among|all|each|if|when|than"
    r"|(?:after|before|by) \w+ing)(?: (?:the|all|his|her|their|its))?|\A of the)\W*\Z",
    re.IGNORECASE,
)
_NEED = re.compile(r"\b(?:need|take|took|require|cost)")
_PURPOSE = re.compile(r"(?!.*\b(?:so|and|needs?)\b)[^,]*\bto [a-z]+(?: (?:the|all|those|these|his|her|their|its))*\W*")
_DENIAL = re.compile(
    r"(?:\bnot|n't|\bcannot|\bnever|\bthan|\bat (?:least|most)|\bexcept|\banything but|\bis (?:over|under)"
    r"|不是|不等于|不为)"
    r"(?: be| equal(?: to)?)?\W*\Z",
    re.IGNORECASE,
)


def closing_values(text: str) -> list[str]:
    """Return the value in the last sentence that has one, with its rivals, for a reply that declares no answer.

    Only the last few sentences are read, and a question among them ends the search. If they have no value, a word in
    bold counts.
    """
    text = _without_programs(text)
    sentences = list(split_sentences(_NOT_A_RESULT.sub("", text[-WINDOW:])))
    if len(text) > WINDOW:
        del sentences[:1]  # It may have lost its beginning.
    if len(sentences) == 1 and (word := sentences[0].strip("*$. ")).isalpha():
        return [word]
    sentences = [sentence for sentence in sentences if not _AFTERWORD.match(sentence)]
    last_words: list[str] = []
    for _ in range(_MOST_SENTENCES):
        if not sentences or _asks(sentences) or _RECORD.search(sentences[-1]) or is_withdrawn(sentences[-1], 0):
            break
        sentence = sentences.pop()
        if any(is_disowned(sentence, word.start()) for word in re.finditer(r"(?i)\banswer\b", sentence)):
            continue
        while sentences and _continues(sentences[-1], sentence):
            sentence = f"{sentences.pop().rstrip('.')} or {sentence}"
        if values := find_values(without_reason(sentence)) or find_values(sentence):
            return _result(values)
        if (bold := _BOLD_WORD.findall(sentence)) and not re.search(r"\bnot\b|n't\b|:\**\Z", sentence):
            last_words = last_words or bold
    return last_words


def _without_programs(text: str) -> str:
    """Drop fenced source code: a number in it is no result. What a program printed stays."""
    parts = text.split("```")
    return "```".join(part for place, part in enumerate(parts) if not (place % 2 and _PROGRAM.match(part)))


def _asks(sentences: list[str]) -> bool:
    """Return True if the last sentence is a question, an instruction, or the formula under an instruction."""
    before, last = ["", *sentences][-2:]
    displayed = "=" not in last and before[-1:].isalpha() and _REQUEST.match(before)
    return bool(last.endswith("?") or _REQUEST.match(last) or displayed)


def _continues(earlier: str, later: str) -> bool:
    """Return True if two sentences are entries in one list of candidates."""
    bare = BARE_NUMBER.fullmatch(earlier) and BARE_NUMBER.fullmatch(later.partition(" or ")[0])
    return bool(bare or HEDGE.search(later[:20]))


def _result(values: list[tuple[str, str]]) -> list[str]:
    """Return the last value in bold, or else the last that is not a circumstance, skipping those that are denied."""
    gaps = [gap for gap, _ in values]
    places = range(len(gaps))
    bold = [place for place in places if gaps[place].rstrip("$").endswith("**")]
    central = [place for place in places if not _is_circumstance(gaps, place)]
    affirmed = [place for place in bold or central or places if not _DENIAL.search(gaps[place])]
    return list(dict.fromkeys(with_rivals(values, affirmed[-1]))) if affirmed else []


def _is_circumstance(gaps: list[str], place: int) -> bool:
    """Return True for a value like the 3 in "pays $7 for 3 pens" or "needs 42 tiles to cover the 3 rooms"."""
    purpose = place and _NEED.search(gaps[place - 1]) and _PURPOSE.fullmatch(gaps[place])
    return bool(purpose or _ASIDE.search(gaps[place]))
