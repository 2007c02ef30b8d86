"""Splitting an answer into tokens. LaTeX, Unicode and plain typing give the same ones, and typesetting gives none."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_lowercase
from types import MappingProxyType
from typing import NamedTuple

from gym_plugins.environments.math.units import unit_name

NUMBER, SYMBOL, WORD, FUNCTION, MARK = "number", "symbol", "word", "function", "mark"


class Token(NamedTuple):
    kind: str
    text: str
    is_spaced: bool = False
    """True if white space comes before it."""
    is_upright: bool = False
    r"""True inside `\text`, where a letter may be a unit."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_GREEK = _names(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_PREFIX_FUNCTIONS = _names(
    "sin cos tan cot csc sinh cosh tanh coth sech csch arcsin arccos arctan arccot arcsec arccsc log ln lg exp"
)
_FUNCTIONS = _PREFIX_FUNCTIONS | _names("sec max min gcd lcm det floor ceil abs sgn arg Re Im Gamma factorial")
_LETTERS = _names("ell hbar mho aleph")
_SHORT_WORDS = _names("or if is no of and for all any not odd yes the are has one two six ten day per iff may")
_WORDS_OR_PRODUCTS = _names("in at to on an be by as it")
_UNITS_OR_PRODUCTS = _names("mg nm ms ns us ug um cg cl kl ks")
_IGNORED = _names(
    "left right middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr displaystyle textstyle scriptstyle limits "
    "large Large LARGE huge Huge small rm bf it noindent newline par hfill euro pounds"
)
_SPACES = frozenset((",", ";", ":", " ", "\n", "\t", "(", ")", "[", "]", "thinspace", "enspace"))
_UPRIGHT_STYLES = re.compile(r"text(?!color|style)\w*|mbox|hbox|math(?:rm|sf|tt)|operatorname|emph")
_OTHER_STYLES = _names("mathbf mathit mathcal bm boldsymbol pmb underline boxed fbox textcolor ensuremath")
_OPENING, _CLOSING = ("(", "[", "{", r"\{", r"\begin"), (")", "]", "}", r"\}", r"\end")

# The first spelling of each line stands for the others.
_SPELLINGS = r"""
- − – —
\cdot * × · ⋅ ∙ \times \ast
/ ÷ ⁄ \div
^ **
\pm ± +/-
\mp ∓
< \lt ‹
> \gt ›
\le <= ≤ ⩽ \leq \leqslant \leqq
\ge >= ≥ ⩾ \geq \geqslant \geqq
\ne ≠ \neq
= == := \cong
: \colon
\approx ≈ ≃ \simeq \sim
\equiv ≡
\in ∈
\cup ∪ \bigcup
\cap ∩
\setminus ∖ \backslash \smallsetminus
\emptyset ∅ \varnothing
\infty ∞
\forall ∀
\sqrt √
\angle ∠ \measuredangle
\ldots ... \dots \cdots \dotsb \dotsc ⋯
\frac \dfrac \tfrac \cfrac \sfrac \nicefrac
\binom \dbinom \tbinom
\{ \lbrace
\} \rbrace
( \langle ⟨
) \rangle ⟩
[ \lbrack
] \rbrack
| \lvert \rvert \vert
\lfloor ⌊
\rfloor ⌋
\lceil ⌈
\rceil ⌉
\quad \qquad
\mod \bmod \pmod
\bar \overline
\vec \overrightarrow
\hat \widehat
° \degree \textdegree
% \%
' \prime ′
, 、
. 。
"""  # noqa: RUF001
_CANONICAL = MappingProxyType(
    {spelling: line.split()[0] for line in _SPELLINGS.splitlines() for spelling in line.split()[1:]}
)
_SYNONYMS = MappingProxyType(
    {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "tg": "tan", "ceiling": "ceil", "sign": "sgn"}
    | dict.fromkeys(("lor", "vee", "或", "或者", "または", "또는", "или", "либо", "oder", "oppure"), "or")
    | dict.fromkeys(("land", "wedge", "和", "且"), "and")
    | {f"var{name}": name for name in ("epsilon", "theta", "phi", "rho")}
)

# These are applied in order, before the text is split.
_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:,\\!\s*|\{,\}|\\,|\\ )(?=\d{3}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (r"\\color\s*\{\w+\}|(?<=\\textcolor)\{\w+\}|\\(?:left|right)\s*\.|\\[hv]space\*?\{[^{}]*\}", ""),
        (r"\\(?:begin|end)\{(?:aligned|align\*?|gathered|equation\*?)\}|(?<=\\begin\{array\})\{[lcr| ]*\}", " "),
        (r"\^\s*(?:\\circ\b|\{\s*\\circ\s*\})", "°"),
        (r"\^\s*(?:\\prime\b|\{((?:\s*\\prime)+)\s*\})", lambda found: found[1] or "'"),
        (r"(?<=\d)\^?(?:(?:st|nd|rd|th)\b|\{(?:st|nd|rd|th)\}|(\{)?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}(?(1)\}))", ""),
        (r"\\mathbb\s*(?:\{\s*([A-Z])\s*\}|([A-Z]))", r"\\mathbb\1\2 "),
        (r"(?<![\w)])\*\*|\*\*(?![\w(-])|\b(?:np|math|sympy)\.(?=[a-z]+\b)", ""),
        (r"(?<=\d) x (?=\d)", "*"),
        (r"(?<=[\d}])(?:\\? |~){1,4}(\{)?(cm|mm|km|kg|ft)(?(1)\}|\b)(?! ?[-+])", r"\\text{ \2}"),
        (r"(?<=[\s\d{])([ap])\.m\b\.?", r"\1m"),
        (r"(?<=\d)\s*(?:\\text\{\s*per ?cent\s*\}|per ?cent\b)", "%"),
    )
)
_DIGITS = r"[0-9]+(?:\.(?!\.)[0-9]*)?|\.[0-9]+"
_TOKEN = re.compile(
    r"(?P<grouped>(?<![\d.])(?<!\d,)[1-9](?:[0-9]{0,2}(?:,[0-9]{3})+|[0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]+)?(?!,?\d))"
    r"|(?P<spaced>(?<![\d.^_])[1-9][0-9]{0,2}(?: [0-9]{3})+(?:\.[0-9]+)?(?![\d/]))"
    rf"|(?P<number>(?:{_DIGITS})(?:[eE][-+]?[0-9]{{1,3}}(?![\d.]))?)"
    r"|\\(?P<environment>begin|end)\s*\{(?P<name>\w+)\*?\}|\\(?P<command>[A-Za-z]+|.)"
    r"|(?P<letters>[A-Za-z\xc0-\xd6\xd8-\xf6\xf8-\u024f]+|[^\W\d_A-Za-z]+)|(?P<space>[\s~$\"`\u201c\u201d€£¥₹]+)|\+/-|\.\.\.|\*\*|[<>=:]=|.",
    re.DOTALL,
)
_PLAIN_NUMBER = re.compile(_DIGITS)


def tokenize(text: str, *, groups_digits: bool = True) -> list[Token]:
    """Return the tokens of a text. `100,200` is one number if `groups_digits` is set and it is outside brackets."""
    text = _in_latex(text)
    tokens: list[Token] = []
    braces: list[str] = []  # For each open brace: "group", or the style that it belongs to.
    style, is_spaced, depth, position = "", False, 0, 0
    while found := _TOKEN.match(text, position):
        if found["grouped"] and (depth or not groups_digits) and ",0" not in found[0]:
            number = _PLAIN_NUMBER.match(text, position)
            assert number
            new, position = [(NUMBER, number[0])], number.end()
        else:
            new, position = _read(found, text, tokens, "upright" in braces), found.end()
        command = found["command"] or ""
        if _UPRIGHT_STYLES.fullmatch(command) or command in _OTHER_STYLES:
            style, new = "other" if command in _OTHER_STYLES else "upright", []
        elif found[0] == "{":
            is_argument = bool(tokens) and tokens[-1].text in ("^", "_")
            braces.append(style if style and not is_argument else "group")
            style, new = "", new if braces[-1] == "group" else []
        elif found[0] == "}" and braces and braces.pop() != "group":
            new = []
        elif new:
            style = ""
        is_spaced |= bool(found["space"]) or command in _SPACES
        for kind, spelling in new:
            if spelling in ("(", "[", r"\{"):
                depth += 1
            elif spelling in (")", "]", r"\}"):
                depth = max(0, depth - 1)
            tokens.append(Token(kind, spelling, is_spaced, "upright" in braces))
            is_spaced = False
    return tokens


def _in_latex(text: str) -> str:
    """Rewrite what Unicode's own normalisation would lose, and what is easier to see in text than in tokens."""
    if r"\begin" not in text:
        text = re.sub(r"\\\\(?=[A-Za-z]{2})", r"\\", text)  # As in a string literal that was escaped twice.
    if not text.isascii():
        text = re.sub(r"[⁻⁺⁰¹²³⁴-⁹ⁿ]+", r"^{\g<0>}", text)
        text = re.sub(r"[₀-₉]+", r"_{\g<0>}", text)
        text = re.sub(r"[¼-¾⅐-⅞]", r" \g<0>", text.replace("∛", r"\sqrt[3]"))
        text = re.sub(r"[\u211d\u2124\u2115\u211a\u2102]", r"\\mathbb{\g<0>}", text)
        text = re.sub(r"[\u0391-\u03a9\u03b1-\u03c9]", _greek_command, unicodedata.normalize("NFKC", text))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _greek_command(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0], "?").split()[-1].lower().replace("lamda", "lambda")
    return f"\\{name.title() if letter[0].isupper() else name} "


def _read(found: re.Match[str], text: str, before: list[Token], is_upright: bool) -> list[tuple[str, str]]:
    """Return the kind and the spelling of each token in one match of `_TOKEN`."""
    if digits := found["grouped"] or found["spaced"] or found["number"]:
        return [(NUMBER, digits.replace(",", "").replace(" ", ""))]
    if found["environment"]:
        return [(MARK, "\\" + found["environment"]), (MARK, found["name"])]
    if found["letters"]:
        return _read_letters(found, text, before, is_upright)
    name = _SYNONYMS.get(found["command"], found["command"] or "")
    if found["space"] or name in _SPACES or name in _IGNORED or name == "!":
        return []
    if name in _FUNCTIONS:
        return [(FUNCTION, name)]
    if name.lower() in _GREEK or name in _LETTERS:
        return [(SYMBOL, name)]
    return [(WORD, name)] if name in ("or", "and") else [(MARK, _CANONICAL.get(found[0], found[0]))]


def _read_letters(found: re.Match[str], text: str, before: list[Token], is_upright: bool) -> list[tuple[str, str]]:
    """Tell a word, a function and a Greek letter from a product of variables."""
    letters = _SYNONYMS.get(found[0], found[0])
    following = text[found.end() : found.end() + 12].lstrip("} ")[:1]
    if letters in _PREFIX_FUNCTIONS or (
        letters in _FUNCTIONS and following in ("(", "\\") and not _after_number(before)
    ):
        return [(FUNCTION, letters)]
    if letters in ("sqrt", "mod"):
        return [(MARK, f"\\{letters}")]
    if letters.lower() in ("infinity", "inf") or letters == "oo":
        return [(MARK, r"\infty")]
    if letters.lower() in _GREEK and (letters.islower() or letters.istitle()):
        return [(SYMBOL, "pi" if letters == "Pi" else letters)]
    if len(letters) == 1 and letters.isascii():
        return [(SYMBOL, letters)]
    call = None if is_upright else re.fullmatch(r"([a-z]??)(sin|cos|tan|ln|log|sqrt)([xy]?)", letters)
    if call and (call[3] or following == "("):  # As in "xsin(x)" and "lnx".
        function = (MARK, r"\sqrt") if call[2] == "sqrt" else (FUNCTION, call[2])
        return [part for part in ((SYMBOL, call[1]), function, (SYMBOL, call[3])) if part[1]]
    is_points = letters.isupper() and letters.isascii() and len(letters) < 3 and not _after_number(before)
    if (is_upright and not (is_points and letters.lower() not in _SHORT_WORDS)) or _is_word(
        letters, text[max(0, found.start() - 1) : found.start()], following, before
    ):
        return [(WORD, letters)]
    return [(SYMBOL, letter) for letter in letters]


def _after_number(before: list[Token]) -> bool:
    """Return True where `min` and `sec` are units."""
    return len(before) == 1 and before[0].kind == NUMBER


def _is_unit(letters: str) -> bool:
    """Return True for a unit that is unlikely to be a product, as `mg` and `nm` may be."""
    return bool(unit_name(letters)) and letters not in _UNITS_OR_PRODUCTS


def _is_word(letters: str, character_before: str, following: str, before: list[Token]) -> bool:
    lower, previous = letters.lower(), before[-1] if before else None
    if not letters.isascii() or (lower in _SHORT_WORDS and (letters != "OR" or character_before == " ")):
        return True
    if previous and previous.kind == NUMBER and _is_unit(letters) and following not in ("+", "-"):
        return True
    has_vowel = bool(re.search("[aeiou]|.y.", lower))
    if len(letters) > 3:
        return has_vowel and lower not in ascii_lowercase and (letters[1:].islower() or len(letters) > 4)
    if previous and previous.kind == MARK and previous.text in ("+", "-", "=", "/", r"\cdot", "{", "^", "_"):
        return False
    if character_before.isdigit() or (following and following in "+=/^_*"):
        return False
    if len(letters) == 2:
        return lower in _WORDS_OR_PRODUCTS or bool(previous and previous.kind == WORD and has_vowel)
    return has_vowel and lower not in ascii_lowercase and letters[1:].islower()


def with_depths(tokens: Sequence[Token]) -> Iterator[tuple[int, Token]]:
    """Yield each token with the number of brackets around it. Any kind closes any other, as in `[0, 1)`."""
    depth = 0
    for token in tokens:
        if token.text in _CLOSING:
            depth = max(0, depth - 1)
        yield depth, token
        if token.text in _OPENING:
            depth += 1


def split(tokens: Sequence[Token], *separators: str) -> list[list[Token]]:
    """Split at the separators that are outside all brackets."""
    parts: list[list[Token]] = [[]]
    for depth, token in with_depths(tokens):
        if depth == 0 and token.text in separators:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def is_enclosed(tokens: Sequence[Token], opening: str, closing: str) -> bool:
    """Return True if one pair of these brackets holds all the other tokens."""
    if len(tokens) < 2 or (tokens[0].text, tokens[-1].text) != (opening, closing):
        return False
    return sum(depth == 0 for depth, _ in with_depths(tokens)) == 2


def spell(tokens: Sequence[Token]) -> str:
    """Return tokens as LaTeX, with a space only where one is needed."""
    text = ""
    for index, token in enumerate(tokens):
        is_command = token.kind == FUNCTION or (token.kind == SYMBOL and len(token.text) > 1)
        kinds = {tokens[index - 1].kind, token.kind} if index else set()
        follows_command = token.text[0].isalpha() and not is_command and re.search(r"\\[A-Za-z]+\Z", text[-20:])
        if follows_command or (index and (kinds == {NUMBER} or (WORD in kinds and token.text not in ",."))):
            text += " "
        text += f"\\{token.text}" if is_command else token.text
    return text
