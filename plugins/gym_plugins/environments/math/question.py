"""What a question says about its answer: its variables, its options, and the form or unit that it asks for."""

import contextlib
import functools
import re
from dataclasses import dataclass
from itertools import groupby

from gym_plugins.environments.math.grammar import Unreadable, parse
from gym_plugins.environments.math.tokens import NUMBER, SYMBOL, WORD, Token, split, tokenize
from gym_plugins.environments.math.tree import Node
from gym_plugins.environments.math.units import UNIT_LETTERS, unit_name
from gym_plugins.environments.math.words import NUMBER_WORDS, SCALES

MAX_QUESTION_CHARS = 4000
"""How much of a question's end is read. Worked examples come before it."""

_DELIMITER = re.compile(r"(?<!\\)\$|(?<!\\)\\[()\[\]]|\n\n|\\_|\\(?:begin|end)\{(?:problem|align|equation)\*?\}")
_OPTION = re.compile(
    r"(?:\\(?:text|math)\w*\s*\{\s*)?(?<![^\s${\\&])(?:\((?P<round>[A-Ha-h])\)|(?P<bare>[A-H])(?:\)|[.:](?=[\s}])))"
    r"(?:(?:\s|\\ )*\})?"
)
_END_OF_OPTION = re.compile(r"\n\s*\n|\\end\{(?!\w?matrix)|\\q?quad|\n(?=[A-Z][a-z]+ )")
_BASE = re.compile(r"\bbase[\s$~-]*(\d+|[a-z]+)|\b(binary|ternary|octal|hexadecimal)\b", re.IGNORECASE)
_NAMED_BASES = {"binary": 2, "ternary": 3, "octal": 8, "hexadecimal": 16}


@dataclass(frozen=True)
class Question:
    """A question's text. Each property is worked out only if a comparison needs it."""

    text: str = ""

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})", self.text, re.IGNORECASE))

    @functools.cached_property
    def tokens(self) -> list[Token]:
        return tokenize(_DELIMITER.sub(" ; ", self.text))

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """The letters that stand for something, without their indexes. The `m` of `5 m` is a unit."""
        found, was_unit = set(), False
        for before, token in zip([Token(WORD, ""), *self.tokens], self.tokens, strict=False):
            follows_value = before.kind == NUMBER or before.text in (";", "}", "/") or was_unit
            is_set_apart = token.is_upright or (token.is_spaced and before.kind == NUMBER) or was_unit
            is_unit = token.text in UNIT_LETTERS and follows_value and is_set_apart
            is_article = token.text in ("a", "A", "I") and before.kind == WORD and token.is_spaced
            if token.kind == SYMBOL and not (is_unit or is_article or before.text == "'"):
                found.add(token.text)
            was_unit = is_unit or (was_unit and token.text == "/")
        return frozenset(found)

    @functools.cached_property
    def formulas(self) -> list[Node]:
        """The stretches of mathematics that can be read, without a final `=` and without the options."""
        text = self.text[: self._option_marks[0].start()] if self._option_marks else self.text
        formulas = []
        for is_word, run in groupby(tokenize(_DELIMITER.sub(" ; ", text)), lambda token: token.kind == WORD):
            for tokens in () if is_word else split(list(run), ";", "?", ".", ",", "&", r"\quad", "\\\\"):
                while tokens and tokens[-1].text in ("=", ":"):
                    tokens.pop()
                with contextlib.suppress(Unreadable):
                    formulas.append(parse(tokens[1:] if tokens and tokens[0].text == ":" else tokens)[0])
        return formulas

    @functools.cached_property
    def options(self) -> dict[str, str]:
        """The text of each option, by its capital letter."""
        marks, options = self._option_marks, {}
        for index, mark in enumerate(marks):
            end = marks[index + 1].start() if index + 1 < len(marks) else None
            text = self.text[mark.end() : end].strip()
            options[chr(ord("A") + index)] = (
                _END_OF_OPTION.split(text)[0].replace("&", " ") if "matrix" not in text else text
            )
        return options

    @functools.cached_property
    def _option_marks(self) -> list[re.Match[str]]:
        """The option labels, such as (A), (B) and (C), of the question's last list of two or more options."""
        runs: list[list[re.Match[str]]] = [[]]
        for mark in _OPTION.finditer(self.text):
            place = ord((mark["round"] or mark["bare"]).upper()) - ord("A")
            if place == 0:
                runs.append([mark])
            elif place == len(runs[-1]):
                runs[-1].append(mark)
        return next((run for run in reversed(runs) if len(run) > 1), [])

    @functools.cached_property
    def scale(self) -> str:
        """The word that the answer counts in, as asked by "how many dozen" or "in millions"."""
        asked = re.search(rf"(?:how many|\bin) ({'|'.join(SCALES)})s?\b", self.text, re.IGNORECASE)
        return asked[1].lower() if asked else ""

    @functools.cached_property
    def units(self) -> set[str]:
        """The units that the question asks for, as in "how many hours" and "in joules". A price is in dollars."""
        names = {unit_name(word) for word in re.findall(r"\b(?:[Hh]ow many(?: more)?|in) ([A-Za-z]{2,})", self.text)}
        if re.search(r"\$\d", self.text) and not self.says("cents?\\b|penn"):
            names.add("dollar")
        return names - {""}

    @functools.cached_property
    def base(self) -> int | None:
        """The base that the answer is asked in: the last one named, or else the only one of the question's numerals."""
        for found in reversed(list(_BASE.finditer(self.text))):
            name = (found[1] or found[2]).lower()
            if base := int(name[:3]) if name.isdecimal() else NUMBER_WORDS.get(name) or _NAMED_BASES.get(name):
                return base
        bases = set(re.findall(r"\d_\{?(\d\d?)\b", self.text))
        return int(bases.pop()) if len(bases) == 1 else None
