"""Rewrite the many ways of typesetting an answer as one dialect of LaTeX, and take it apart at its brackets."""

import re
import unicodedata
from collections.abc import Iterator

_SIGNS = (
    ("\u2212\u2013", "-"),
    ("\u00d7·⋅", r"\cdot "),
    ("÷\u2044", "/"),
    ("π", r"\pi "),
    ("∞", r"\infty "),
    ("±", r"\pm "),
    ("≤", r"\le "),
    ("≥", r"\ge "),
    ("≠", r"\ne "),
    ("≈", r"\approx "),
    ("\u222a", r"\cup "),
    ("∈", r"\in "),
    ("∅", r"\emptyset "),
    ("√", "sqrt"),
    ("€£¥₹", ""),
)
_SIGN_TABLE = {ord(sign): latex for signs, latex in _SIGNS for sign in signs}
_ARGUMENT = r"\s*(\{(?>(?:[^{}]|\{[^{}]*\})*)\}|\\[A-Za-z]+|[A-Za-z\d])"

# The rules are applied in order. Each is a pattern and its replacement.
_RULES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Digit groups, before the spacing commands that mark them are lost.
        (r"(?<=\d)(?:,\\!\s*|\{,\}|\\,|\\ )(?=\d{3}(?!\d))", ""),
        (r"\{,\}", ","),
        (r"\\(?:text)?color\s*\{\w+\}", ""),
        (r"(\\\\)|\\[,;: ]|\\q?quad\b|~", r"\1 "),
        (
            r"(\\\\)|\\[()\[\]!]|\\?\$|\\(?:left|right|[bB]igg?[lr]?|displaystyle|[lL]arge|[hH]uge|boxed|rm|bf)(?![A-Za-z])",
            r"\1",
        ),
        (r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|it|sf|tt)|mbox)\s*\{", r"\\text{"),
        (r"\\(?:mathbf|bm|boldsymbol|underline)\s*\{((?>(?:[^{}]|\{[^{}]*\})*))\}", r"\1"),
        (r"\\text\{\s*([ei]|[-+\d.,/ ]*|or|and)\s*\}", r" \1 "),
        (r"\\(?:[dtcs]|nice)(frac|binom)", r"\\\1"),
        (r"\{([^{}]+)\\over\b([^{}]+)\}", r"\\frac{\1}{\2}"),
        (r"\{([^{}]+)\\choose\b([^{}]+)\}", r"\\binom{\1}{\2}"),
        (r"\\lbrace\b", r"\\{"),
        (r"\\rbrace\b", r"\\}"),
        (r"\\\{\s*[a-z]\s*(?:\\in\s*\\mathbb\{R\}\s*)?(?:\\mid\b|[|:])([^{}]*[<>\\][^{}]*)\\\}", r"\1"),
        (r"\\langle\b", "("),
        (r"\\rangle\b", ")"),
        (r"\\varnothing\b", r"\\emptyset"),
        (r"<=|\\leq(?:slant)?(?![a-z])", r"\\le "),
        (r">=|\\geq(?:slant)?(?![a-z])", r"\\ge "),
        (r"(?<=\d)(?:st|nd|rd|th|\^\{?(?:\\text\{(?:st|nd|rd|th)\}|st|nd|rd|th)\}?)\Z", ""),
        (r"\^\s*(?:\\circ\b|\{\s*\\circ\s*\})|\\degree\b", "°"),
        (r"\\%|\s*(?:\\text\{\s*per ?cent\s*\}|\bper ?cent\b)", "%"),
        # Units that are not all text, currencies, and words that only lead up to a number.
        (r"(?:(?<=\d)|(?<=\\text\{[kM]\})|(?<=\\text\{ [kM]\}))\s*(?:\\Omega|Ω)\s*\Z", r"\\text{ohm}"),
        (r"(?<=\d)\s*(?:\\mu|μ)\s*\\text\{\s*", r"\\text{u"),
        (r"\\frac\{\\text\{([A-Za-z ]+)\}\}\{\\text\{([A-Za-z ]+)\}(?:\^\{?[23]\}?)?\}", r"\\text{\1/\2}"),
        (r"\\(?:pounds|euro)\b|\A\s*\\text\{\s*(?:USD|EUR|GBP|INR|Rs\.?)\s*\}", ""),
        (r"\A\s*\\text\{[A-Za-z' ]+ (?:is|are|has|have|equals)\s*\}(?=\s*-?\d)", ""),
        # What is typed without LaTeX.
        (r"\+/-", r"\\pm "),
        (r"(?<=[\w)])\*\*(?=[\w(-])", "^"),
        (r"\*\*", ""),
        (r"\*|\\times(?![A-Za-z])|(?<=\d) x (?=\d)", r"\\cdot "),
        (r"^\s*(?:negative|minus) (?=\d)", "-"),
        (r"(?<![A-Za-z\\])(sqrt|pi|sin|cos|tan|log|ln)(?![A-Za-z])", r"\\\1"),
        (r"(?<![A-Za-z\\])(?i:infinity|inf)\b", r"\\infty"),
        (r"\\sqrt\s*(?:\(((?>(?:[^()]|\([^()]*\))*))\)|(\d+))", r"\\sqrt{\1\2}"),
        (r"\^\s*(?:\(([^()]*)\)|(-?\d+))", r"^{\1\2}"),
        (r"_\s*(\d+)", r"_{\1}"),
        (r"\\text\{([A-Za-z/ ]+)(\^\{[23]\}) ?\}", r"\\text{\1}\2"),
        # Arguments without braces.
        (r"\\sqrt\s*(\\pi|[A-Za-z])", r"\\sqrt{\1}"),
        (rf"\\frac{_ARGUMENT}{_ARGUMENT}", r"\\frac{\1}{\2}"),
        (r"\{\{((?>(?:[^{}]|\{[^{}]*\})*))\}\}", r"{\1}"),
        (r"\s+", " "),
    )
)
_STRUCTURE = re.compile(r"(?P<open>\\begin\b|\\?\{|[(\[])|(?P<close>\\end\b|\\?\}|[)\]])|\\\\")


def normalise(text: str) -> str:
    """Return an answer without its typesetting: no delimiters, sizes, spacing, currency signs or final full stop."""
    text = re.sub(r"(?<=\d) m(?=[²³]\W*\Z)", r"\\text{m}", text)
    text = re.sub(r"[⁻⁰¹²³⁴-⁹]+", r"^{\g<0>}", text)
    text = re.sub(r"[¼-¾⅐-⅞]", r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text).translate(_SIGN_TABLE)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return unwrap(text.strip().rstrip(".,; "))


def unwrap(text: str) -> str:
    """Remove the brackets that enclose all of one value and mean nothing."""
    while (parts := enclosed(text)) and parts[0] + parts[2] in ("{}", "()"):
        if parts[0] == "(" and len(split(parts[1], ",")) > 1:
            break
        text = parts[1].strip()
    return text


def enclosed(text: str) -> tuple[str, str, str] | None:
    """Return the opening bracket, the content and the closing bracket, if one pair holds the whole text."""
    first = next(_groups(text), None)
    if first and first[0].start() == 0 and first[1].end() == len(text):
        return first[0][0], text[first[0].end() : first[1].start()], first[1][0]
    return None


def split(text: str, separator: str) -> list[str]:
    """Split at a pattern wherever it is outside all brackets."""
    outside = list(text)
    for opener, closer in _groups(text):
        outside[opener.start() : closer.end()] = "#" * (closer.end() - opener.start())
    cuts = [0, *(index for cut in re.finditer(separator, "".join(outside)) for index in cut.span()), len(text)]
    return [text[start:end].strip() for start, end in zip(cuts[::2], cuts[1::2], strict=True)]


def _groups(text: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    """Yield the outermost pairs of brackets. Any kind closes any other, as in a half-open interval."""
    opened = []
    for token in _STRUCTURE.finditer(text):
        if token["open"]:
            opened.append(token)
        elif token["close"] and opened:
            opener = opened.pop()
            if not opened:
                yield opener, token
