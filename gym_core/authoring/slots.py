"""Slots: the places where a reference gives its answer, into which the audit puts other answers.

A slot is a part of the final text, a value in a JSON answer, or a value in the arguments of a tool call.
"""

import copy
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gym_core.answers import extract_boxed, extract_tag
from gym_core.authoring.scripted import from_script
from gym_core.contracts.environment import Script
from gym_core.schema.response import Response

Path = tuple[str | int, ...]
"""The keys and indices that lead to a value inside a JSON value."""

_MOST_SLOTS = 6
_LONGEST_FORMAT = 30
"""How many characters may surround a field's value in a reference that only states this value."""
_SENTENCE = re.compile(r"(?:[\w ,.:'!?]|(?<! )-|-(?=[0-9]))+")
"""Matches a sentence, and no command or path."""
_ANSWER_NAME = re.compile(r"answer|expected|target|gold|secret|correct|truth|label")


@dataclass(frozen=True, kw_only=True)
class Slot:
    key: tuple[str, ...]
    """Names the same slot in the references of other tasks. It is empty for the final text."""
    value: Any
    fill: Callable[[Sequence[Any]], Script]
    """Returns the reference with these values in the slot: as items if the slot is in a list, or else as one text."""
    is_expected: bool
    """True if the task states this value as the right one. Otherwise it may be one of many that would do."""
    is_whole_answer: bool = False
    """True if the slot holds the task's answer, and the reference is one text. The grader must then read it."""
    without_call: Script | None = None
    """For an argument, the reference without that call."""
    fill_calls: Callable[[Sequence[Any]], Script] | None = None
    """For an argument, returns the reference with that call made once for each of these values."""

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else json.dumps(self.value)

    def put(self, *texts: str) -> Script:
        """Return the reference with these texts in the slot."""
        return self.fill(self.values_of(texts))

    def values_of(self, texts: Sequence[str]) -> list[Any]:
        """Return texts as values for this slot. A number's or a boolean's slot takes JSON values."""
        return [text if isinstance(self.value, str) else parsed(text) for text in texts]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each text, number and boolean inside a JSON value, with its path."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, (*path, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from leaves(inner, (*path, index))
    elif isinstance(value, str | int | float):
        yield path, value


def plain_turns(script: Script) -> list[Any]:
    """Return a script's turns, each as a text or as a list of `{"tool": ..., "arguments": ...}`."""
    responses = [turn for turn in from_script(script).turns if isinstance(turn, Response)]
    return [
        [{"tool": call.name, "arguments": parsed(call.arguments)} for call in turn.tool_calls] or turn.text
        for turn in responses
    ]


def find_slots(script: Script, answer: str | None, fields: Mapping[str, Any]) -> list[Slot]:
    """Return the slots of a reference. `answer` is the task's answer, if any, and `fields` are all its fields."""
    turns = plain_turns(script)
    in_text = list(_text_slots(turns, answer, fields)) if turns and isinstance(turns[-1], str) else []
    return [*in_text[:_MOST_SLOTS], *list(_argument_slots(turns, answer, fields, bool(in_text)))[-_MOST_SLOTS:]]


def _text_slots(turns: list[Any], answer: str | None, fields: Mapping[str, Any]) -> Iterator[Slot]:
    *earlier, text = turns
    is_only_text = not any(isinstance(turn, str) for turn in earlier)
    stated = [str(one) for one in fields.values() if is_only_text and type(one) in (str, int, float)]
    candidates = [
        text.strip() if isinstance(parsed(text), dict | list) else None,
        answer,
        extract_tag(text),
        extract_boxed(text),
        *sorted((one for one in stated if len(text) - len(one) <= _LONGEST_FORMAT), key=len, reverse=True),
    ]
    found = next((parts for one in candidates if one and (parts := _split_at_last(text, one))), None)
    if not found:
        return
    before, value, after = found

    def fill(values: Sequence[Any]) -> Script:
        reply = f"{before}{' '.join(values)}{after}"
        return [*earlier, reply] if earlier else reply

    document = parsed(value)
    if isinstance(document, dict) or (isinstance(document, list) and value == text.strip()):

        def fill_document(path: Path, values: Sequence[Any]) -> Script:
            return fill([json.dumps(_replaced(document, path, values), ensure_ascii=False)])

        for path, leaf in leaves(document):
            is_expected = value == answer or _is_expected(path, leaf, fields)
            yield Slot(key=_key(path), value=leaf, fill=functools.partial(fill_document, path), is_expected=is_expected)
    else:
        is_answer = answer is not None and value.casefold() == answer.casefold()
        is_expected = answer is not None or value in stated
        yield Slot(key=(), value=value, fill=fill, is_expected=is_expected, is_whole_answer=is_answer and not earlier)


def _split_at_last(text: str, value: str) -> tuple[str, str, str] | None:
    """Return the text before the last mention of a value, the mention, and the text after it."""
    pattern = rf"(?<!\w){re.escape(value)}(?!\w)"
    places = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    if not places:
        return None
    before = text[: places[-1].start()]
    if len(places) > 1:  # In a worked solution the earlier mentions would give the answer away.
        before = before[places[-2].end() :].rpartition("\n")[2]
    return before, places[-1][0], text[places[-1].end() :]


def _argument_slots(
    turns: list[Any], answer: str | None, fields: Mapping[str, Any], has_text_answer: bool
) -> Iterator[Slot]:
    """Yield the arguments that the task states, and those of a last call that hands in the answer."""
    calls = [(at, index) for at, turn in enumerate(turns) if isinstance(turn, list) for index in range(len(turn))]
    for at, index in calls:
        call = turns[at][index]
        without_call = [turn for turn in _replaced(turns, (at, index), []) if turn != []]
        hands_in = (at, index) == calls[-1] and not has_text_answer
        for path, value in leaves(call["arguments"]) if isinstance(call["arguments"], dict) else ():
            is_expected = _is_expected(path, value, fields)
            key, fill = (
                (call["tool"], *_key(path)),
                functools.partial(_replaced, turns, (at, index, "arguments", *path)),
            )
            is_sentence = not is_expected and isinstance(value, str) and _SENTENCE.fullmatch(value)
            if is_sentence and answer and (parts := _split_at_last(value, answer)):
                yield Slot(key=key, value=parts[1], fill=functools.partial(_fill_inside, fill, parts), is_expected=True)
            elif is_expected or hands_in:
                yield Slot(
                    key=key,
                    value=value,
                    fill=fill,
                    is_expected=is_expected,
                    without_call=None if has_text_answer else without_call,
                    fill_calls=functools.partial(_fill_calls, turns, (at, index), path),
                )


def _fill_inside(fill: Callable[[Sequence[Any]], Script], parts: tuple[str, str, str], values: Sequence[Any]) -> Script:
    before, _, after = parts
    return fill([f"{before}{' '.join(values)}{after}"])


def _fill_calls(turns: list[Any], place: tuple[int, int], path: Path, values: Sequence[Any]) -> Script:
    call = turns[place[0]][place[1]]
    script: Script = _replaced(turns, place, [_replaced(call, ("arguments", *path), [value]) for value in values])
    return script


def _is_expected(path: Path, value: Any, fields: Mapping[str, Any]) -> bool:
    """Return True if a field of the task holds this value, under the same name or under one such as `answer`."""
    name = _key(path)[-1:]
    for place, stated in leaves(fields):
        is_named = _key(place)[-1:] == name or _ANSWER_NAME.search(str(place[0]))
        if is_named and str(stated) == str(value):
            return True
    return False


def _key(path: Path) -> tuple[str, ...]:
    return tuple(part for part in path if isinstance(part, str)) or ("",)


def _replaced(document: Any, path: Path, values: Sequence[Any]) -> Any:
    """Return a copy of a JSON value with `values` in place of the value at a path."""
    changed = parent = copy.deepcopy(document)
    *outer, last = path
    for part in outer:
        parent = parent[part]
    if isinstance(last, int) and isinstance(parent, list):
        parent[last : last + 1] = values
    else:
        parent[last] = values[0] if len(values) == 1 else " ".join(map(str, values))
    return changed


def parsed(text: str) -> Any:
    """Return the JSON value that a text is, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
