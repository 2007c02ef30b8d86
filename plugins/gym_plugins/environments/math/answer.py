"""Reading a whole answer as a list of entries, each a value with its name, its label and its conditions."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import dropwhile, permutations, product

from gym_plugins.environments.math.grammar import RELATIONS, Unreadable, parse
from gym_plugins.environments.math.lists import Condition, Tokens, is_word_in, read_condition, split_list, split_option
from gym_plugins.environments.math.quantity import Quantity, read_formula, read_text
from gym_plugins.environments.math.question import Question
from gym_plugins.environments.math.tokens import (
    FUNCTION,
    MARK,
    NUMBER,
    SYMBOL,
    WORD,
    Token,
    is_enclosed,
    spell,
    split,
    tokenize,
    with_depths,
)
from gym_plugins.environments.math.tree import Node, literal, substitute, variables, walk, without_percent_or_degrees
from gym_plugins.environments.math.units import NO_UNIT, Unit
from gym_plugins.environments.math.words import TAKEN_BACK

MAX_ANSWER_CHARS = 1000
"""The maximum length of an answer, in characters. It bounds the work of reading one."""

_PERMUTATIONS = re.compile(r"(?:its |their )?permutation(?: thereof)?")
_LINKS = (":", "is", "are", "equals", "has", "have")
_DENIALS = ("not", "no", "never", "wrong", "incorrect", "isn", "cannot", "except", "excluding")
_ALL_NUMBERS = ("all", "any", "every", "real", "reals", "integer", "integers", "number", "numbers", "values", "of")


@dataclass(frozen=True)
class Entry:
    value: Node
    spelling: str
    unit: Unit = NO_UNIT
    name: str = ""
    """The `x` of `x = 5`, the `f` of `f(x) = 2x`, or the `maximum` of `Maximum: 9`."""
    subject: Node | None = None
    """What stands before the first `=`, if that is a name and mathematics too."""
    earlier: tuple[Node, ...] = ()
    """The other formulas before the last `=`: the steps towards the value, or the left side of an equation."""
    option: str = ""
    """The letter that labels the value, as in `(C) 42`."""
    condition: Condition | None = None
    is_alternative: bool = False
    """True if the word "or" joins the answer's entries."""


def read_answer(text: str, question: Question, *, groups_digits: bool = True) -> list[Entry]:
    """Return the entries of any text. What is not mathematics becomes an entry of the kind `word` or `text`."""
    if len(text) > MAX_ANSWER_CHARS:
        return [Entry(Node("text", (), text), text[:MAX_ANSWER_CHARS] + "…")]
    tokens = tokenize(text, groups_digits=groups_digits)
    if re.fullmatch(r"[A-Z]{3,}\.?", word := spell(tokens)):  # This is no product, since its order matters.
        return [Entry(read_text([Token(WORD, word.rstrip("."))]).value, word)]
    if not any(token.text == r"\mod" for token in tokens):  # As in "f is identically 0".
        tokens = [token._replace(text="=") if token.text == r"\equiv" else token for token in tokens]
    has_or = len(split(tokens, "or")) > 1
    entries: list[Entry] = []
    definitions: dict[Node, Node] = {}
    for value, remark in split_list(tokens):
        condition = read_condition(remark) if remark else None
        read = [entry for signed in _with_each_sign(value) for entry in _read_entries(signed, question)]
        if remark and (any(entry.value.kind in ("word", "text") for entry in read) or TAKEN_BACK.search(spell(remark))):
            read, condition = [Entry(*read_text(value + remark))], None
        if condition:
            definitions |= dict(condition.definitions)
        entries += [dataclasses.replace(entry, condition=condition, is_alternative=has_or) for entry in read]
    if len(entries) > 1 and _PERMUTATIONS.fullmatch(str(entries[-1].value.value)):
        entries = _with_permutations(entries[:-1]) or entries
    if definitions:
        return [dataclasses.replace(entry, value=substitute(entry.value, definitions)) for entry in entries]
    return entries


def _with_permutations(entries: list[Entry]) -> list[Entry] | None:
    """Return every order of each point, or None if the entries are not all short points."""
    if len(entries) > 8 or not all(entry.value.kind == "tuple" and len(entry.value.parts) < 5 for entry in entries):
        return None
    return [
        dataclasses.replace(entry, value=entry.value._replace(parts=parts))
        for entry in entries
        for parts in dict.fromkeys(permutations(entry.value.parts))
    ]


def write_answer(entries: Sequence[Entry]) -> str:
    """Return a text that is the same for answers that differ only in notation or order."""
    has_names = len({entry.name for entry in entries if entry.name}) > 1
    written = (f"{entry.name}={_write(entry)}" if has_names and entry.name else _write(entry) for entry in entries)
    return ", ".join(sorted(written))


def _write(entry: Entry) -> str:
    value = without_percent_or_degrees(entry.value)
    amount = None if entry.earlier and variables(*entry.earlier) else literal(value)
    if amount is None or max(abs(amount.numerator), amount.denominator).bit_length() > 4000:
        return entry.spelling
    return _write_number(amount) + ("%" if entry.value.kind == "percent" else "")


def _write_number(amount: Fraction) -> str:
    """Return a decimal if it ends within 20 places, or else a fraction in lowest terms."""
    if amount.denominator == 1 or 10**20 % amount.denominator:
        return str(amount)
    with localcontext(prec=len(str(amount.numerator)) + 20):
        return f"{Decimal(amount.numerator) / amount.denominator:f}"


def _with_each_sign(tokens: Tokens) -> list[Tokens]:
    r"""Expand each `\pm` into both signs. The signs are independent, unless a `\mp` ties them together."""
    places = [index for index, token in enumerate(tokens) if token.text in (r"\pm", r"\mp")]
    if not 0 < len(places) <= 3 or any(token.text == r"\{" for token in tokens):
        return [tokens]
    is_opposite = [tokens[index].text == r"\mp" for index in places]
    choices = list(product("+-", repeat=len(places)))
    if any(is_opposite):
        choices = [tuple(signs[opposite] for opposite in is_opposite) for signs in ("+-", "-+")]
    signed = [dict(zip(places, signs, strict=True)) for signs in choices]
    return [
        [Token(MARK, signs[index]) if index in signs else one for index, one in enumerate(tokens)] for signs in signed
    ]


def _read_entries(tokens: Tokens, question: Question) -> list[Entry]:
    """Read one piece of a list. It is several entries if it is a set, or gives several variables one value."""
    option, tokens = split_option(tokens)
    try:
        label, rest = _split_label(tokens)
        entries = _read_equation(rest, question)
    except Unreadable:
        return [Entry(*read_text(tokens), option=option)]
    return [dataclasses.replace(entry, name=entry.name or label, option=option) for entry in entries]


def _split_label(tokens: Tokens) -> tuple[str, Tokens]:
    """Return the words that lead up to a value, as in `Minimum: 2` and `Tom has 42 apples`, and the rest."""
    links = [
        index for index, (depth, token) in enumerate(with_depths(tokens)) if not depth and is_word_in(token, _LINKS)
    ]
    for index in links:
        label = tokens[:index]
        is_label = tokens[index].kind == WORD or any(token.kind == WORD for token in label)
        if is_label and not any(is_word_in(token, _DENIALS) for token in label):
            rest = tokens[index + 1 :]
            return _label(label), rest[1:] if rest and rest[0].text == ":" else rest
    rest = list(dropwhile(lambda token: is_word_in(token, _ALL_NUMBERS), tokens))
    return "", rest if len(split(rest, *RELATIONS)) > 1 else tokens


def _label(tokens: Tokens) -> str:
    words = [token.text.casefold() for token in tokens if not is_word_in(token, ("the", "value", "of"))]
    return " ".join({"minimum": "min", "maximum": "max"}.get(word, word) for word in words)


def _read_equation(tokens: Tokens, question: Question) -> list[Entry]:
    """Read a value, with any name and steps before it. Raises `Unreadable`."""
    if any(is_word_in(token, _DENIALS) for token in split(tokens, "=")[0]):
        raise Unreadable
    *sides, last = split(tokens, "=", r"\approx", r"\in")
    is_member = len(split(tokens, r"\in")) > 1
    if len(split(tokens, "<", ">", r"\le", r"\ge", r"\ne", r"\equiv")) > 1:
        sides, last = [], tokens
    sides = [side for side in sides if side]
    name, subject = _read_name(sides[0]) if sides else ("", None)
    if is_member and sides and not name:
        return [Entry(*read_formula(tokens, question))]
    earlier = []
    for side in sides[bool(name) :]:
        with contextlib.suppress(Unreadable):
            earlier.append(read_formula(side, question).value)
    entries = []
    for quantity in _read_members(last, question):
        spelling = quantity.spelling if name or not variables(*earlier) else spell(tokens)
        entries.append(Entry(quantity.value, spelling, quantity.unit, name, subject, tuple(earlier)))
    if subject and earlier and all(one.kind == "symbol" for one in (subject, *earlier)):  # As in a = b = 1.
        return [Entry(entries[0].value, entries[0].spelling, NO_UNIT, one.value, one) for one in (subject, *earlier)]
    return entries


def _read_members(tokens: Tokens, question: Question) -> list[Quantity]:
    """Read one value, or the members of a set that is written out."""
    if is_enclosed(tokens, r"\{", r"\}") and tokens[2:] and len(split(tokens[1:-1], ":", "|", r"\mid")) == 1:
        members = split(tokens[1:-1], ",", ";")
        return [read_formula(signed, question) for member in members for signed in _with_each_sign(member)]
    return [read_formula(tokens, question)]


def _read_name(tokens: Tokens) -> tuple[str, Node | None]:
    """Return the name that the left side of an equation is, and its tree. The name is empty if it is a formula."""
    try:
        node, spelling = parse(tokens)
    except Unreadable:  # Such as words, a limit or an integral.
        return _label(tokens) if any(token.kind != NUMBER for token in tokens) else "", None
    if node.kind in ("symbol", "apply"):
        return node.value, node
    if node.kind == "tuple" and all(one.kind in ("symbol", "apply") for one in node.parts):
        return spelling, node
    is_points = all(one.kind in ("multiply", "call", "ratio") or str(one.value).isupper() for one in walk(node))
    is_points &= not any(token.kind in (NUMBER, FUNCTION) for token in tokens)
    is_angle = r"\angle" in spelling and not re.search("[-+/]", spelling)
    is_call = (
        len(tokens) > 3 and tokens[0].kind == SYMBOL and is_enclosed(tokens[1:], "(", ")") and tokens[0].text in "PEVgh"
    )
    is_call |= bool(re.fullmatch(r"[A-Za-z]\^\{-1\}\(.\)", spelling))  # An inverse function.
    if is_points or is_angle or is_call or node.value in ("max", "min", "det") or node.kind == "constant":
        return spelling, node if is_points else None
    return "", None
