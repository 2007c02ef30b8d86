"""The options of a multiple-choice row, in the shapes that data sets give them."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any, Literal

from gym_core.datasets import names
from gym_core.datasets.values import parsed

_OPTION_COLUMN = re.compile(r"(option|choice|answer|ans|opt?|ending|sol|)([a-z]|\d\d?)")
_WRONG_COLUMN = re.compile(r"(?:(?:incorrect|wrong)answers?|distractors?)\d?")
_MMLU = {"question", "subject", "choices", "answer"}
Meaning = Literal["a place counted from 0", "a place counted from 1", "an option's text"]


@dataclass(frozen=True)
class Options:
    columns: Sequence[str]
    texts: Sequence[Any]
    labels: Sequence[str] = ()
    """What the row calls each option, such as "A" or "1", if it says so."""
    right: int | None = None
    """The right option's place, if the row's shape gives it."""


def options_of(row: Mapping[str, Any]) -> Options | None:
    """Return a row's options, from a list, an object, or a column for each."""
    columns = names.Columns(row)
    if column := columns.find(names.OPTIONS):
        return _from_value(column, parsed(row[column]))
    wrong = [name for name in columns.names if _WRONG_COLUMN.fullmatch(names.plain(name))]
    if wrong and (right := columns.find(names.REFERENCES)):
        return _shuffled(row, right, wrong, str(row.get(columns.find(names.QUESTIONS) or right)))
    groups: dict[str, dict[str, str]] = {}
    for name in columns.names:
        if found := _OPTION_COLUMN.fullmatch(names.plain(name)):
            groups.setdefault(found[1], {})[found[2]] = name
    for group in groups.values():
        if labels := _in_order(group):
            texts = [row[group[label]] for label in labels]
            while texts and texts[-1] == "":  # This question has fewer options than others.
                texts.pop()
            return Options([group[label] for label in labels], texts, labels[: len(texts)])
    return None


def _in_order(labels: Iterable[str]) -> list[str]:
    """Return the labels that run on from "a", 0 or 1, if there are at least two."""
    given = set(labels)
    for series in (list(ascii_lowercase), [str(number) for number in range("0" not in given, 27)]):
        count = next((place for place, label in enumerate(series) if label not in given), len(series))
        if count > 1:
            return series[:count]
    return []


def _from_value(column: str, value: Any) -> Options | None:
    if isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
        if all(one.keys() >= {"label", "text"} for one in value):
            value = {one["label"]: one["text"] for one in value}
        else:
            value = {label: text for one in value for label, text in one.items()}
    if isinstance(value, dict) and isinstance(value.get("text"), list) and isinstance(value.get("label"), list):
        return Options([column], value["text"], [names.plain(str(label)) for label in value["label"]])
    if isinstance(value, dict):
        by_label = {names.plain(str(label)): text for label, text in value.items() if text is not None}
        labels = _in_order(by_label)
        return Options([column], [by_label[one] for one in labels], labels) if len(labels) == len(by_label) else None
    return Options([column], value) if isinstance(value, list) else None


def _shuffled(row: Mapping[str, Any], right: str, wrong: Sequence[str], seed: str) -> Options:
    """Return the right answer among the wrong ones, in an order that depends only on `seed`."""
    texts = [row[right]]
    for value in (parsed(row[name]) if names.plain(name).endswith("s") else row[name] for name in wrong):
        texts += [text for text in (value if isinstance(value, list) else [value]) if text != ""]
    order = sorted(range(len(texts)), key=lambda place: hashlib.sha256(ascii((place, seed)).encode()).digest())
    return Options([right, *wrong], [texts[place] for place in order], right=order.index(0))


def whole_number(answer: Any) -> int | None:
    """Return the answer as a number, if it is a small whole one."""
    found = re.fullmatch(r"(\d\d?)(?:\.0)?", str(answer)) if type(answer) in (str, int, float) else None
    return int(found[1]) if found else None


def places_of(answer: Any, options: Options) -> dict[Meaning, int]:
    """Return the option that an answer names under each meaning that it can have."""
    places: dict[Meaning, int] = {}
    number, texts = whole_number(answer), [str(text).strip() for text in options.texts]
    if number is not None and number < len(texts) and "1" not in options.labels[:1]:
        places["a place counted from 0"] = number
    if number and number <= len(texts) and "0" not in options.labels[:1]:
        places["a place counted from 1"] = number - 1
    if str(answer).strip() in texts:
        places["an option's text"] = texts.index(str(answer).strip())
    return places


def counts_from_zero(row: Mapping[str, Any]) -> bool:
    """Return True for the rows of MMLU and HellaSwag, whose answers are places counted from 0."""
    return row.keys() == _MMLU or row.keys() >= {"ctx", "endings", "label"}
