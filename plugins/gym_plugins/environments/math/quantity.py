"""Reading one value with the words around it: a unit, a scale, a number in words, or nothing but words."""

import re
from collections.abc import Sequence
from itertools import takewhile
from types import MappingProxyType
from typing import NamedTuple

from gym_plugins.environments.math.grammar import parse
from gym_plugins.environments.math.question import Question
from gym_plugins.environments.math.tokens import MARK, NUMBER, SYMBOL, WORD, Token, spell, with_depths
from gym_plugins.environments.math.tree import Node, literal, number, operation
from gym_plugins.environments.math.units import NO_UNIT, UNIT_LETTERS, Unit, read_unit, unit_name
from gym_plugins.environments.math.words import CHANGES_THE_VALUE, NUMBER_WORDS, SCALES

# In these patterns, "w" is a word or letter of a unit, "s" any other letter, "n" a number and "F" a fraction.
_EXPONENT = r"(?:\^(?:-?n|\{-?n\}))"
_UNIT = re.compile(rf"(?:w|F\{{w|\(w)(?:w|[/*]s?|-w|[().{{}}']|'s|{_EXPONENT})*")
_NUMERAL = re.compile(r"(-?)\(?([\dA-Z.]*\d[\dA-Z.]*|[A-F]{2,})\)?_\{?(-?\d\d?)\}?")
_CLOCK = re.compile(r"\d\d?(?::[0-5]\d){1,2}")
_FILLERS = ("about", "approximately", "approx", "exactly", "equal", "to", "just", "only")
_STOP_WORDS = ("the", "all", "any", "every", "is", "are", "it", "there", "number", "value")
_PHRASES = MappingProxyType(
    dict.fromkeys(("none", "no solution", "no real solution", "empty set", "empty", "no real root"), Node("set"))
    | dict.fromkeys(("real", "for real"), Node("numbers", (), "R"))
    | {"positive real": Node("numbers", (), "R+"), "integer": Node("numbers", (), "Z")}
    | dict.fromkeys(("positive integer", "natural"), Node("numbers", (), "N"))
    | dict.fromkeys(("yes", "true"), Node("word", (), "yes"))
    | dict.fromkeys(("no", "false"), Node("word", (), "no"))
    | dict.fromkeys(("dne", "doe not exist", "limit doe not exist", "undefined"), Node("word", (), "undefined"))
)


class Quantity(NamedTuple):
    value: Node
    """A formula, or a `word`, a `numeral` in another base, or `text` that could not be read."""
    spelling: str
    """The value as normalised LaTeX."""
    unit: Unit = NO_UNIT


def read_formula(tokens: Sequence[Token], question: Question) -> Quantity:
    """Read a value that is mathematics, with or without a unit. Raises `Unreadable`."""
    is_price = any(token.text == r"\$" for token in tokens)
    tokens = _with_digits([token for token in tokens if token.text != r"\$"])
    tokens, unit = _split_unit(tokens, question)
    scale = 1
    while len(tokens) > 1 and (word := tokens[-1].text.lower().removesuffix("s")) in SCALES:
        scale, tokens = scale * (1 if word == question.scale else SCALES[word]), tokens[:-1]
    written = spell(tokens)
    if numeral := _NUMERAL.fullmatch(written):
        sign, digits, base = numeral.groups()
        if int(base) != (question.base or 10):
            return Quantity(Node("numeral", (), (sign + digits, int(base))), f"{sign}{digits}_{{{base}}}")
        tokens = [token for token in takewhile(lambda token: token.text != "_", tokens) if token.text not in "()"]
    value, spelling = parse([token for depth, token in with_depths(tokens) if not (depth and _is_inner_unit(token))])
    if _CLOCK.fullmatch(written):
        value = value._replace(value=written.removeprefix("0"))
    if scale > 1:
        amount = literal(value)
        value = operation("multiply", value, number(scale)) if amount is None else number(amount * scale)
    if unit.names == {"degree"} and value.kind != "degrees":
        value = operation("degrees", value)
    if not unit.powers and (is_price or value.kind == "degrees"):
        unit = Unit.named("dollar" if is_price else "degree")._replace(direction=unit.direction)
    return Quantity(value, spelling, unit)


def read_text(tokens: Sequence[Token]) -> Quantity:
    """Read what is no formula. Case, punctuation, plurals and words such as "the" make no difference."""
    kept = [token for token in tokens if token.kind != MARK or token.text not in (".", "'", r"\quad", "&")]
    is_prose = all(token.kind in (WORD, SYMBOL) or token.text in ("(", ")", "!", "-") for token in kept)
    words: list[str] = []
    for before, token, after in zip([None, *kept], kept, [*kept[1:], None], strict=False):
        is_alone = token.is_spaced or not before
        if token.kind == WORD:
            word = token.text.casefold()
            word = word.removesuffix("s") if len(word) > 3 and not word.endswith("ss") else word
            if word not in _STOP_WORDS and not (word == "integer" and words[-1:] in (["odd"], ["even"])):
                words.append(word)
        elif not is_prose:
            words.append(token.text)
        elif token.kind == SYMBOL and not (token.text.islower() and is_alone and (not after or after.is_spaced)):
            words.append(token.text.casefold())
    text = re.sub(r"\{ ([^\s{}]+) \}", r"\1", " ".join(words)) or spell(tokens).casefold()
    kind = "word" if text.isalpha() else "text"
    return Quantity(_PHRASES.get(text) or Node(kind, (), text), spell(tokens).casefold())


def _with_digits(tokens: list[Token]) -> list[Token]:
    """Drop opening words such as "about", and write "negative" and a number such as "forty-two" in signs."""
    while len(tokens) > 1 and tokens[0].text.lower() in (*_FILLERS, "usd", "eur", "gbp", "inr", "rs", "."):
        tokens = tokens[1:]
    if tokens and tokens[0].text.lower() in ("negative", "minus"):
        return [Token(MARK, "-"), *_with_digits(tokens[1:])] if tokens[1:2] != tokens[:1] else tokens
    if not tokens or (value := NUMBER_WORDS.get(tokens[0].text.lower())) is None:
        return tokens
    rest = tokens[2:] if tokens[1:] and tokens[1].text == "-" else tokens[1:]
    if value >= 20 and rest and 0 < (ones := NUMBER_WORDS.get(rest[0].text.lower(), 0)) < 10:
        return [Token(NUMBER, str(value + ones)), *rest[1:]]
    return [Token(NUMBER, str(value)), *tokens[1:]]


def _is_inner_unit(token: Token) -> bool:
    """Return True for a unit that can be dropped from inside brackets, as in `(3 cm, 4 cm)`."""
    return token.kind == WORD and bool(unit_name(token.text))


def _split_unit(tokens: list[Token], question: Question) -> tuple[list[Token], Unit]:
    """Return a value without the words at its end, and the unit that they are."""
    classes = "".join(_class_of(tokens, index, question) for index in range(len(tokens)))
    for index, (depth, token) in enumerate(with_depths(tokens)):
        if index and not depth and classes[index - 1] not in "w-+/*^_" and _UNIT.fullmatch(classes, index):
            unit = read_unit([one.text for one in tokens[index:]])
            has_number = "n" in classes[:index] or any(one.text == "pi" for one in tokens[:index])
            if unit.powers or has_number or token.kind != WORD:
                return tokens[:index], unit
    return tokens, NO_UNIT


def _class_of(tokens: list[Token], index: int, question: Question) -> str:
    """Return the character that stands for a token in `_UNIT`."""
    token = tokens[index]
    if token.kind == WORD:
        return "?" if CHANGES_THE_VALUE.fullmatch(token.text) or token.text.lower() in NUMBER_WORDS else "w"
    if token.kind != SYMBOL:
        known = {r"\frac": "F", r"\cdot": "*", r"\AA": "w"}
        return "n" if token.kind == NUMBER else known.get(token.text, token.text if len(token.text) == 1 else "?")
    is_before_unit = index + 1 < len(tokens) and (tokens[index + 1].is_upright or tokens[index + 1].text == "Omega")
    if token.text in ("mu", "k", "M") and is_before_unit:
        return "w"
    follows_number = (
        index > 0 and all(one.kind == NUMBER or one.text in ("-", "°") for one in tokens[:index][:4]) and index < 4
    )
    if token.text == "Omega" and index == len(tokens) - 1:
        return "s" if "Omega" in question.variables and not token.is_spaced else "w"
    if token.text in UNIT_LETTERS and (token.is_upright or (index and tokens[index - 1].text == "°")):
        return "w"
    if token.text in UNIT_LETTERS and follows_number and token.is_spaced and token.text not in question.variables:
        return "w"
    return "s"
