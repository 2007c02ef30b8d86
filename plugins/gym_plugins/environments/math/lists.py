"""Splitting an answer into its values, each with the remarks on it, such as "for all x"."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gym_plugins.environments.math.grammar import RELATIONS, Unreadable, parse
from gym_plugins.environments.math.tokens import (
    MARK,
    NUMBER,
    SYMBOL,
    WORD,
    Token,
    is_enclosed,
    spell,
    split,
    with_depths,
)
from gym_plugins.environments.math.tree import Node

Tokens = list[Token]

_SEPARATORS = (",", ";", "or", "and", "\\\\", r"\quad")
_CASES = ("if", "when", "otherwise", "else")
_QUALIFIERS = (*_CASES, "for", "where", "with", "whenever", "iff", "provided", "given", "assuming", "at", r"\forall")
_REASONS = ("because", "since", "which", "attained", "achieved", "occurring", "obtained")
_DEBRIS = (".", ",", ";", "\\\\", "\\", r"\quad", "&", r"\therefore")
_OPTION = re.compile(
    r"(?:(?:option|choice) )?(?:\( ([A-H]) \)|([A-H]) [).:]) |(?:option|choice) ([A-H]) ", re.IGNORECASE
)
_NEARBY = 8
"""How many pieces before and after one are looked at to tell whether it is a remark."""
_ALL_WITH = re.compile(r"(?:[Aa]ll|[Aa]ny|[Ee]very) (?:\w+ ){0,2}(\w) (?:with|such that|satisfying|where) (?=\1 )")
_COMMA = Token(MARK, ",")


@dataclass(frozen=True)
class Condition:
    """A remark on a value, such as `for all x > 0` or `if n is even`."""

    relations: tuple[Node, ...] = ()
    details: tuple[str, ...] = ()
    """Its numbers, and the words "odd" and "even"."""
    variables: frozenset[str] = frozenset()
    is_case: bool = False
    """True if the value holds only then, and another value otherwise."""
    is_open: bool = False
    """True if it puts no bound on its variables, as in `for some constant c`."""
    definitions: tuple[tuple[Node, Node], ...] = ()
    """The variables that it gives a value, as in `where c = 3`."""


def split_list(tokens: Tokens) -> list[tuple[Tokens, Tokens]]:
    """Return the tokens of each value in an answer, and those of the remarks on it."""
    tokens = _without_debris(_without_cases(tokens))
    if described := _ALL_WITH.match(_spaced(tokens[:8])):
        tokens = tokens[described[0].count(" ") :]
    has_assignments = is_enclosed(tokens, "(", ")") and len(split(tokens[1:-1], "=")) > 2
    if has_assignments or (is_enclosed(tokens, "{", "}") and len(split(tokens[1:-1], r"\over", r"\choose")) == 1):
        tokens = tokens[1:-1]
    return list(zip(*_values_and_conditions(_pieces(tokens)), strict=True))


def split_option(tokens: Tokens) -> tuple[str, Tokens]:
    """Return the letter of a label such as `(C)` or `C.`, and the value after it."""
    mark = _OPTION.match(_spaced(tokens[:5]))
    if not mark:
        return "", tokens
    letter, rest = mark[1] or mark[2] or mark[3], tokens[mark[0].count(" ") :]
    if not rest:
        return "", [Token(SYMBOL, letter)]
    is_apart = rest[0].is_spaced or rest[0].kind in (NUMBER, WORD) or tokens[0].is_upright
    is_unmistakable = bool(mark[2]) and ")" in mark[0]
    is_ratio = ":" in mark[0] and rest[0].kind == SYMBOL and len(rest) == 1
    if is_ratio or rest[0].text in ("+", "^", "/", r"\cdot", *RELATIONS) or not (is_apart or is_unmistakable):
        return "", tokens
    return letter.upper(), rest


def _spaced(tokens: Tokens) -> str:
    """Return the tokens with a space after each, so that the spaces in a pattern's match count its tokens."""
    return "".join(f"{token.text} " for token in tokens)


def _without_debris(tokens: Tokens) -> Tokens:
    start, end = 0, len(tokens)
    while start < end and tokens[start].text in _DEBRIS:
        start += 1
    while start < end and tokens[end - 1].text in _DEBRIS:
        end -= 1
    if end - start > 2 and tokens[start].text == tokens[end - 1].text == "'":
        return tokens[start + 1 : end - 1]
    return tokens[start:end]


def _without_cases(tokens: Tokens) -> Tokens:
    r"""Write `\begin{cases} 1 & n > 0 \\ ...` as `1 if n > 0, ...`, and drop the marks that only align equations."""
    texts = [token.text for token in tokens]
    if "&" not in texts and r"\begin" not in texts:
        return tokens
    has_brace = r"\{" in texts and r"\}" not in texts  # As in \left\{ \begin{array} ... \right.
    is_cases = "cases" in texts or (has_brace and "array" in texts)
    kept = []
    for token, before, after in zip(tokens, ["", *texts], [*texts[1:], ""], strict=False):
        if token.text == "&" and after in RELATIONS:
            continue
        if not is_cases:
            kept.append(token)
        elif token.text == "&":
            kept.append(Token(WORD, "if", is_spaced=True))
        elif not ({token.text, before} & {r"\begin", r"\end"} or token.text + after in (",&", r"\{\begin")):
            kept.append(token)
    return kept


def _pieces(tokens: Tokens) -> Iterator[tuple[str, Tokens]]:
    """Split a list, and yield each piece after the separator that comes before it."""
    separator = ""
    piece: Tokens = []
    has_options = bool(split_option(tokens)[0])
    for index, (depth, token) in enumerate(with_depths(tokens)):
        text = token.text.lower() if token.kind == WORD else token.text
        if text == r"\quad" and (depth or _is_only_a_space(piece, tokens[index + 1 : index + 2])):
            continue
        starts_option = has_options and text == "(" and split_option(tokens[index:])[0]
        if not depth and (text in _SEPARATORS or (starts_option and len(piece) > 1)):
            if piece := _without_debris(piece):
                yield separator, piece
                separator = ""
            separator, piece = separator if separator == "or" else text, [token] if starts_option else []
        else:
            piece.append(token)
    if piece := _without_debris(piece):
        yield separator, piece


def _is_only_a_space(before: Tokens, after: Tokens) -> bool:
    r"""Return True if a `\quad` does not separate two values."""
    if not (before and after) or WORD in (before[-1].kind, after[0].kind) or after[0].is_upright:
        return True
    is_label = bool(_OPTION.fullmatch(_spaced(before[:6])))
    return is_label or before[-1].text in (*RELATIONS, ":") or after[0].text in RELATIONS


def _values_and_conditions(pieces: Iterator[tuple[str, Tokens]]) -> tuple[list[Tokens], list[Tokens]]:
    """Return the values of a list, and for each the remarks on it, which may be spread over several pieces."""
    values: list[Tokens] = []
    conditions: list[Tokens] = []
    opening: Tokens = []
    waiting = list(pieces)
    while waiting:
        separator, piece = waiting.pop(0)
        value, remark = _split_remark(piece)
        if remark and remark[0].text.lower() in ("or", "maybe", "perhaps", "possibly"):
            waiting.insert(0, ("or", remark[1:]))
            remark = []
        is_new = separator == "or" or (remark and is_word_in(remark[0], _CASES)) or not values
        later = [one for _, one in waiting[:_NEARBY]]
        if value and not is_new and _is_remark(value, values[-_NEARBY:], conditions[-1][:64], later):
            value, remark = [], piece
        if value:
            values.append(value)
            conditions.append(opening + remark)
            opening = []
        elif values and not (waiting and conditions[-1] and (separator == "or" or is_word_in(piece[0], _CASES))):
            conditions[-1] += [_COMMA, *remark] if conditions[-1] else remark
        else:
            opening += remark
    return (values, conditions) if values or not opening else ([opening], [[]])


def is_word_in(token: Token, words: Sequence[str]) -> bool:
    return token.kind != SYMBOL and token.text.lower() in words


def _split_remark(piece: Tokens) -> tuple[Tokens, Tokens]:
    """Return a piece's value, and the remark on it that a word such as "for", or a final bracket, sets apart."""
    outside = [index for index, (depth, _) in enumerate(with_depths(piece)) if not depth]
    if piece and is_word_in(piece[0], _QUALIFIERS):
        colons = [index for index in outside if piece[index].text in (":", "then")]
        if colons or is_word_in(piece[0], ("otherwise", "else")):
            return piece[(end := colons[0] if colons else 0) + 1 :], piece[: end or 1]
    end_of_label = max((index for index in outside if piece[index].text == ":"), default=0)
    for index in outside:
        is_bound = index + 1 < len(piece) and is_word_in(piece[index + 1], ("least", "most"))
        if is_word_in(piece[index], _QUALIFIERS + _REASONS) and not is_bound and not 0 < index < end_of_label:
            return piece[:index], piece[index:]
    if len(outside) > 2 and is_enclosed(piece[outside[-2] :], "(", ")"):
        inner = piece[outside[-2] + 1 : -1]
        has_relation = any(token.text in (*RELATIONS, r"\approx", r"\forall") for token in inner)
        is_prose = inner[1:] and inner[0].kind == WORD
        if (has_relation or is_prose) and piece[outside[-2] - 1].text not in (*RELATIONS, ":"):
            return piece[: outside[-2]], inner
    return piece, []


def _is_remark(piece: Tokens, values: list[Tokens], condition: Tokens, later: list[Tokens]) -> bool:
    r"""Return True if a piece says more about the variables of the values before it, as `k \in Z` does."""
    if is_enclosed(piece, "(", ")") and len(split(piece[1:-1], *RELATIONS)) > 1:
        piece = piece[1:-1]
    is_region = any(len(split(value, "<", ">", r"\le", r"\ge", r"\ne", r"\in")) > 1 for value in values)
    used = {token.text for value in values for token in split(value, "=")[-1] if token.kind == SYMBOL}
    used |= {token.text for value in values for depth, token in with_depths(value) if depth and token.kind == SYMBOL}
    sides = split(piece, *RELATIONS)
    names = {token.text for token in piece if token.kind == SYMBOL} - {"pi"}
    is_about_them = bool(names & used) and not is_region
    if len(sides) == 2 and len(split(piece, "=")) == 2:
        is_sequence = any(token.text == r"\ldots" for one in later for token in one)
        is_variable = len(sides[0]) == 1 and sides[0][0].text != values[-1][0].text
        return is_variable and bool(condition or (is_about_them and is_sequence))
    if len(split(piece, "=")) > 1:
        return False
    if len(sides) > 1 or any(token.kind == WORD for token in piece[:3]):
        return is_about_them or (bool(condition) and bool(names or all(token.kind == WORD for token in piece)))
    if len(piece) == 1 and names:
        following = split(later[0], *RELATIONS) if later else []
        return bool(condition) or (is_about_them and len(following) > 1 and len(split(later[0], "=")) == 1)
    return not names and any(token.text == "=" for token in condition)  # As in "k = 0, 1, 2".


def read_condition(tokens: Tokens) -> Condition:
    relations = []
    for is_word, run in groupby(tokens, lambda token: token.kind == WORD or token.text == r"\forall"):
        for piece in () if is_word else split(list(run), ","):
            with contextlib.suppress(Unreadable):
                if (node := parse(piece)[0]).kind in ("relation", "congruence"):
                    relations.append(node)
    details = (token.text for token in tokens if token.kind == NUMBER or is_word_in(token, ("odd", "even")))
    names = frozenset(token.text for token in tokens if token.kind == SYMBOL)
    definitions = []
    is_list = len(split(tokens, ",")) > len(relations) + 1  # As in "where k = 0, 1, 2".
    if not is_list and any(is_word_in(token, ("where", "with")) for token in tokens):
        equations = (one.parts for one in relations if one.value == ("=",))
        definitions = [(name, value) for name, value in equations if name.kind == "symbol"]
    is_case = is_word_in(tokens[0], _CASES)
    is_open = not re.search(r"\d|[<>+]|\\[lgn]e|posit|negat|natural|zero|odd|even|prime|mathbbN", spell(tokens))
    return Condition(tuple(relations), tuple(sorted(details)), names, is_case, is_open, tuple(definitions))
