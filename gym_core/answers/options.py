"""The options of a multiple-choice question, and the ways to name one: by its letter, its words or its value."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import NamedTuple

from gym_core.answers.afterthoughts import OR, extract_alternative

_SUPERSCRIPT = re.compile("[\u2070\xb9\xb2\xb3\u2074-\u207b]+")
_ARGUMENT = r"(?:\{([^{}]{1,80})\}|(\w))"
_ROOT = re.compile(rf"\\sqrt ?{_ARGUMENT}")
_POWER = re.compile(r"\^\{([^{}]{1,80})\}")
_FRACTION = re.compile(rf"\\[dtc]?frac ?{_ARGUMENT} ?{_ARGUMENT}")
_SYMBOLS = {"pi": "π", "times": "\xd7", "cdot": "·", "circ": "°", "degree": "°", "mu": "μ", "Omega": "Ω", "infty": "∞"}
_SYMBOLS |= {"approx": "≈", "pm": "±", "lor": " or ", "vee": " or ", "%": "%", "$": "$", "&": "&"}
_SYMBOL = re.compile(r"(?:\^(?=\\circ))?\\([A-Za-z]++|[%$&])")
_MARKUP = re.compile(
    r"\\(?:boxed|fbox|text\w{0,4}|math\w{2,3}|bf|left|right|displaystyle)\b|\\[()\[\],;!]|\\(?=[{}])|[$*_`{}]"
    r"|</?(?:b|strong)>|[\u200b-\u200f\ufeff]"
)
_SPACE = re.compile(r"(?>(?:[^\S\n]|\\ |\\q?quad\b|(?<=\d)~)+)")
_ENCLOSED = re.compile(r"\[\[([A-Z])\]\]|(?<!\w)<([A-Z])>|[\u3010\u300c]([A-Z])[\u3011\u300d]")
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]"
_BETWEEN_SCRIPTS = re.compile(rf"(?<=[A-Za-z])(?={_UNSPACED})|(?<={_UNSPACED})(?=[A-Za-z])")

_LABEL = re.compile(
    r"[(\[] ?(?P<enclosed>[A-Za-z]) ?(?:[)\]]|\Z)|(?P<bare>[A-Za-z])(?![\w^]|['\u2019.-]\w| ?[=+<>^])\)?"
)
_LABEL_LAST = re.compile(r"(.+) \((?:[Oo]ption )?([A-Z])\)")
_WORD_FOLLOWS = re.compile(rf" (?!{OR}|(?:and|because|since|as|is|which|if|the)\b)[A-Za-z\d\"']")
_REJECTED = re.compile(r" is (?:wrong|incorrect|not|too)\b")
_SEVERAL = re.compile(r"[A-Z]{2,26}\b(?! \w)")
_END_OF_NAME = re.compile(r"(?<=\w\w)\. |(?<=\d)\. |\u3002|,? (?:because|since) |, (?:which|as|an?|the) ")
_JOINER = re.compile(
    r"(?>(?:\(?[\d.]{1,5} ?%|[(\[](?![A-Za-z][)\]])|[^\w\n.(\[]|\.(?= \W?[A-Z]\W*$)|\.{2,3}"
    rf"|[.\n]{{1,3}}+(?=\s{{0,4}}\(?(?:{OR}|(?:and|also)\b))"
    r"|(?:and|also|as well as|along with|together with|plus|then|but|else|even"
    r"|failing that|equivalently|equally|options?|choices?|it"
    r"|und|et|en|og|och|ve|dan|và|(?-i:[yeoiu](?= \(?[A-Z]\b)))\b"
    rf"|(?P<doubt>{OR}|(?:could|might|may)(?: also)? be\b)"
    # A short word of another script joins two letters unless it is a negation.
    r"|(?!не\b|لا|ليس|नहीं|\w{0,3}[不非除比错錯]|ではな|아니)[^\s\x00-\u036f]{1,4}+(?= ?\(?[A-Z]\b))*)",
    re.IGNORECASE | re.MULTILINE,
)
_OR_FOLLOWS = re.compile(rf" ?(?!maybe|perhaps|possibly){OR}")
_REMARK_FOLLOWS = re.compile(
    r" (?!(?:or|and|both|too|also|as well|are|apply|fit|work|match|maybe|perhaps)\b"
    r"|[都也均和与或及]|입니|です)[^\W\dA-Z]{2}"
)
_LATER_RIVAL = re.compile(
    r"[^.\n]{0,200}?\b(?:or|(?P<else>otherwise)) (?:option )?(?:\((?P<enclosed>[A-Z])\)"
    r"|(?P<bare>[A-Z])(?(else)(?:[).:]|$)|[).:] ))"
)
_CONCEDED_RIVAL = re.compile(
    r" (?:if|when|for)\b[^.\n]{0,200}?[,;] (?:(?:and|but|else) )?\(?([A-Z])\)? (?:if|when|for|otherwise)\b"
    r"|[^.\n]{0,200}?\b(?:although|though|but|unless|with) (?:it is |it's )?(?:option )?\(?([A-Z])\b"
    r"(?![^.\n]{0,200}\b(?:not|but|wrong|seem|look|tempting)\b)[^.\n]{0,200}"
    r"\b(?:may|might|could|possib\w+|close second)\b"
)
_REASON = re.compile(r"\b(?:because|since|as|not|than|unlike|neither|while|whereas)\b")

_FORMULA_SIGN = re.compile(r"[\d√π^=+/]")
_QUANTITY = re.compile(
    r"(?:[A-Za-z]{1,3} ?[=≈] ?|[≈~] ?|(?:about|approximately) )?(?P<sign>[-+]?)(?:[€£¥₹]|(?:Rs\.?|USD|EUR|US) ?)?"
    r"(?:(?:(?P<whole>\d{1,20}) )?(?P<above>\d{1,20}) ?/ ?(?P<below>[1-9]\d{0,19})"
    r"|(?P<decimal>(?:[1-9]\d{0,2}(?:[, ]\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
    r"(?:(?:[eE]| ?[x\xd7·]? ?10\^)\(?(?P<exponent>[-+]?\d{1,3})\)?)?)"
    r"(?P<unit> ?(?:%|°[ CFK]{0,2})|(?:[msgVAJKNWL]| ?(?:[^\W\dπ]{2,20}|(?<= )[^\W\dπeixyzn]))"
    r"(?:[ /·][^\W\d]{1,20}|\^-?\d){0,3})?"
)
_NO_UNIT = re.compile(
    r"\b(?:or|and|not|is|to|if|than|more|less|fewer|plus|minus|at|maybe|hundreds?|dozens?|pi|sqrt|squared|cubed|factorial|ln|log|sin|cos)\b"
)
_UNITS = {"hour": "h", "hr": "h", "hrs": "h", "minute": "min", "second": "s", "sec": "s", "degree": "°", "ohm": "Ω"}
_UNITS |= {"meter": "m", "metre": "m", "gram": "g", "liter": "L", "litre": "L", "feet": "ft"}
_SCALES = {"%": -2, "percent": -2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
"""The words that multiply a number, with their powers of ten."""


class Pick(NamedTuple):
    letter: str
    hedged: bool = False


class Quantity(NamedTuple):
    value: Fraction
    unit: str
    scale: int = 0


def plain(text: str, *, trim: bool = True) -> str:
    """Return a text without the Markdown and LaTeX around an answer, and with its formulas written in one way."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(r"^\g<0>", re.sub(r"(?<=\d)(?=[\xbc-\xbe\u2150-\u215e])", " ", text))
        text = unicodedata.normalize("NFKC", text).replace("\u2044", "/")
        text = _BETWEEN_SCRIPTS.sub(" ", re.sub(r"\u2212|(?<!\w)\u2013(?=\d)", "-", text))
    if "\\" in text or "^" in text or "*" in text:
        text = re.sub(r"(?<=\d) ?\* ?(?=\d)", "\xd7", text.replace(r"^{\circ}", "°"))
        text = _SYMBOL.sub(lambda command: _SYMBOLS.get(command[1], command[0]), text)
        text = _ROOT.sub(lambda root: "√" + _grouped(root[1] or root[2]), text)
        text = _POWER.sub(lambda power: "^" + _grouped(power[1]), text)
        text = _FRACTION.sub(_with_a_slash, text)
    text = _ENCLOSED.sub(r"(\1\2\3)", _SPACE.sub(" ", _MARKUP.sub("", text.replace("</answer>", "\n"))))
    return text.strip() if trim else text


def _grouped(formula: str) -> str:
    return f"({formula})" if re.search(r".[-+/]", formula) else formula


def _with_a_slash(fraction: re.Match[str]) -> str:
    mixed = fraction.string[fraction.start() - 1 : fraction.start()].isdigit()
    above, below = fraction[1] or fraction[2], fraction[3] or fraction[4]
    return f"{' ' if mixed else ''}{_grouped(above)}/{_grouped(below)}"


def _key(text: str) -> str:
    return " ".join(text.split()).strip("\"' ").rstrip(".!\u3002\"' ")


def _formula(text: str) -> str:
    """Return a text without the spaces and brackets that a formula may or may not have."""
    text = re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"\bpi\b|(?<=\d)pi\b", "π", text.replace("sqrt", "√")))
    return re.sub(r"(?<=[√^])\((-?\w+)\)", r"\1", text)


def quantity_in(text: str) -> Quantity | None:
    """Return the value and the unit of a text that has only a number, perhaps with a currency or a unit."""
    found = _QUANTITY.fullmatch(_key(text))
    if not found or _NO_UNIT.search(found["unit"] or ""):
        return None
    if found["decimal"]:
        value = Fraction(re.sub("[, ]", "", found["decimal"])) * Fraction(10) ** int(found["exponent"] or 0)
    else:
        value = int(found["whole"] or 0) + Fraction(int(found["above"]), int(found["below"]))
    word, _, rest = (found["unit"] or "").strip().partition(" ")
    unit = (rest if word.lower() in _SCALES else word + rest).replace(" ", "")
    if len(unit) > 3 and unit.isalpha():
        unit = unit.lower().removesuffix("s")
    return Quantity(-value if found["sign"] == "-" else value, _UNITS.get(unit, unit), _SCALES.get(word.lower(), 0))


def _agrees(said: Quantity, option: Quantity) -> bool:
    """Return True if two quantities are equal. The option's unit or scale may be left out, but may not be another."""
    if said.unit and option.unit and said.unit != option.unit:
        return False
    if not said.scale and said.value == option.value:
        return True
    return said.value * Fraction(10) ** said.scale == option.value * Fraction(10) ** option.scale


class Options:
    """The options of a question. Its methods take text that has been through `plain`."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = {letter: _key(plain(text)) for letter, text in texts.items()}
        self._written = {letter: text.strip() or letter for letter, text in texts.items()}
        if len(set(self._written.values())) == 1:
            self._written = {}  # Texts that are all alike, such as "<image>", only stand in for the options.

    def differ(self, letter: str | None, other: str | None) -> bool:
        """Return True unless two letters are one option, which a question may list twice."""
        return self._written.get(letter or "", letter) != self._written.get(other or "", other)

    def named(self, text: str) -> str | None:
        """Return the one option that has these words or this value. A lone letter is a label, whatever they say."""
        key = _key(text)
        if not key or ((label := _LABEL.fullmatch(key)) and label[label.lastindex or 0].upper() in self.texts):
            return None
        if (labelled := _LABEL_LAST.fullmatch(key)) and labelled[2] in self._matching(labelled[1]):
            return labelled[2]
        found = self._matching(key)
        return found[0] if found and not any(self.differ(found[0], other) for other in found) else None

    def _matching(self, key: str) -> list[str]:
        """Return the options that match a text, by the strictest comparison that finds any."""
        said = quantity_in(key)
        # The case of a unit matters, as in "mW" and "MW".
        forms: list[Callable[[str], str]] = [str] if said else [str, str.casefold]
        for form in [*forms, _formula] if _FORMULA_SIGN.search(key) else forms:
            wanted = form(key)
            if found := [letter for letter, own in self.texts.items() if own and form(own) == wanted]:
                return found
        if not said:
            return []
        values = {letter: value for letter, own in self.texts.items() if (value := quantity_in(own))}
        equal = [letter for letter, value in values.items() if value == said]
        return equal or [letter for letter, value in values.items() if _agrees(said, value)]

    def read(self, text: str, *, by_label: bool = True) -> Pick | None:
        """Return the option that a text starts with. Its letter may be one that the question does not have."""
        line = text.partition("\n")[0]
        for name in (line, _END_OF_NAME.split(line)[0]):
            if letter := self.named(name):
                return Pick(letter, self.has_rival(letter, text[len(name) :]))
        if not by_label:
            return None
        if (several := _SEVERAL.match(text)) and set(several[0]) <= self.texts.keys():
            return Pick(text[0], hedged=True)
        if not (label := self.label(text)) or _REJECTED.match(label[1]):
            return None
        letter, rest = label
        if letter == "X" and letter not in self.texts:
            return None  # It stands for the letter in an instruction that the reply repeats.
        mismatched = self._is_another(self.named(rest.partition("\n")[0].lstrip(". ")), letter)
        return Pick(letter, (mismatched and self.past_words(letter, rest) == rest) or self.has_rival(letter, rest))

    def alone(self, line: str) -> str | None:
        """Return the option on a line that has only its letter, and perhaps its words."""
        label = self.label(line.strip())
        return label[0] if label and not self.past_words(*label).strip(" .!\u3002") else None

    def has_rival(self, letter: str, rest: str) -> bool:
        """Return True if the text after a pick offers another option too."""
        while True:
            rest = self.past_words(letter, rest)
            joiner = _JOINER.match(rest)
            label = self.label(rest[joiner.end() :]) if joiner else None
            if not (joiner and label and label[0] in self.texts):
                break
            if self.differ(label[0], letter):
                # In "B, and C is wrong" the second letter starts a remark.
                if joiner["doubt"] or not _REMARK_FOLLOWS.match(self.past_words(*label)):
                    return True
                break
            rest = label[1]
        if joiner and (other := rest[joiner.end() :].partition("\n")[0].strip(" .)")):
            # After a comma, as in "B, or 12 metres", the pick may only be restated.
            named = self.named(other)
            if self.differ(named, letter) and (named or _OR_FOLLOWS.match(rest)):
                return True
            if joiner["doubt"] and self._is_another_value(other, letter):
                return True
        if (later := _LATER_RIVAL.match(rest)) and not _REASON.search(later[0]):
            return self._is_another(later["enclosed"] or later["bare"], letter)
        if (conceded := _CONCEDED_RIVAL.match(rest)) and self._is_another(conceded[1] or conceded[2], letter):
            return True
        if self._is_another(self._offered(rest), letter):
            return True
        line, _, following = rest.partition("\n")
        below, _, further = following.lstrip("\n").partition("\n")
        # After a blank line, a list of options more likely opens an explanation of each.
        beside = not following.startswith("\n") or not further.strip()
        return beside and not line.strip(" .,") and self._is_another(self.alone(below.lstrip("- ")), letter)

    def _offered(self, rest: str) -> str | None:
        """Return the option that is offered in a phrase such as "It could also be C"."""
        offer = re.sub(r"(?i)\A(?:option|choice) ", "", extract_alternative(rest) or "")
        if named := self.named(re.split(r"[.,)](?: |\Z)", offer)[0]):
            return named
        label = self.label(offer)
        return label[0] if label and not _REJECTED.match(self.past_words(*label)) else None

    def _is_another_value(self, text: str, letter: str) -> bool:
        said, own = quantity_in(text), quantity_in(self.texts.get(letter, ""))
        return bool(said and own and said.unit in ("", own.unit) and not _agrees(said, own))

    def _is_another(self, other: str | None, letter: str) -> bool:
        return other in self.texts and self.differ(other, letter)

    def label(self, text: str) -> tuple[str, str] | None:
        """Return the letter that a text starts with, and what follows it."""
        if not (label := _LABEL.match(text)):
            return None
        written, rest = label["enclosed"] or label["bare"], text[label.end() :]
        letter = written.upper()
        could_be_a_word = len(label[0]) == 1 and (written.islower() or written in "AI")
        if could_be_a_word and _WORD_FOLLOWS.match(rest) and self.past_words(letter, rest) == rest:
            return (letter, rest) if re.match(r" [B-HJ-Z]\b(?![\w-]| [a-z]{2})", rest) else None
        return letter, rest

    def past_words(self, letter: str, rest: str) -> str:
        """Skip the option's own words, which may mention others: "Both A and B"."""
        own, words = self.texts.get(letter), rest.lstrip(" .:,(\"'-\u2013\u2014")
        if own and own.startswith(("(", "-")):
            words = rest.lstrip(" .:,\"'")
        if own and words[: len(own)].casefold() == own.casefold() and not words[len(own) : len(own) + 1].isalnum():
            return words[len(own) :].lstrip(")\"'")
        return rest
