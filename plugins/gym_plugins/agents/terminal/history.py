"""What the model is shown of a long episode: the task, a line for each old step, and the latest steps whole."""

import json
import math
from typing import Any

from gym_core import FinalItems, text_of

Items = list[dict[str, Any]]

_HEADING = "Your earlier steps were shortened to save room. What they did still holds:"
_SHORTEST_TEXT = 200
_LINE = 160
_IMAGE_SIZE = 4000  # An image takes about a thousand tokens.
_FIELDS = ("content", "summary", "arguments", "output")


class History:
    """The steps that the model is shown.

    A step is one turn of the model with all that answered it, so no call is ever parted from its result.
    """

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._dropped_notes = 0
        self._steps: list[Items] = []
        self._max_size = math.inf
        self._rebuild()

    def add(self, step: Items) -> None:
        self._steps.append(step)
        self._items += step
        self._size += size_of(step)
        self._fit()

    def shrink_after_overflow(self) -> bool:
        """Shrink the history, and keep it well under this size from now on, since an overflow costs a step.

        Return False if nothing is left to take away.
        """
        before = self.size()
        self._max_size = before * 3 // 4
        self._fit()
        return self.size() < before

    def _fit(self) -> None:
        while self._max_size < math.inf and self.size() > self._max_size and self.compact():
            pass

    def items(self) -> Items:
        """Return the items to show.

        Between compactions they only grow, so a server's cache and the token ids stay valid.
        """
        return self._items

    def size(self) -> int:
        return self._size

    def _rebuild(self) -> None:
        """Rebuild the items and their size, after any change but a new step."""
        forgotten = [f"({self._dropped_notes} before these are left out)"] if self._dropped_notes else []
        digest = "\n".join([_HEADING, *forgotten, *self._notes])
        opening = [{"type": "message", "role": "user", "content": digest}] if forgotten or self._notes else []
        self._items = FinalItems([*opening, *(item for step in self._steps for item in step)])
        self._size = size_of(self._items)

    def compact(self) -> bool:
        """Halve the history, as far as that is possible. Return False if nothing is left to take away."""
        before = self.size()
        in_steps = sum(map(size_of, self._steps))
        while len(self._steps) > 1 and in_steps > before // 3:
            in_steps -= size_of(self._steps[0])
            self._notes += _notes_on(self._steps.pop(0))
        in_notes = sum(map(len, self._notes))
        while in_notes > before // 6:
            in_notes -= len(self._notes.pop(0))
            self._dropped_notes += 1
        self._rebuild()
        if self.size() > before * 2 // 3:  # The last step is the bulk of it.
            self._steps = [[_cut_output(item) for item in step] for step in self._steps]
            self._rebuild()
        if self.size() > before * 9 // 10 and self._steps:
            self._notes += _notes_on(self._steps.pop())
            self._rebuild()
        return self.size() < before


def size_of(items: Items) -> int:
    """Return the size of the items in characters, of which an image counts as a fixed number."""
    values = [item[field] for item in items for field in _FIELDS if item.get(field)]
    images = sum("image_url" in part for value in values if isinstance(value, list) for part in value)
    return sum(len(text_of(value)) for value in values) + images * _IMAGE_SIZE


def _notes_on(step: Items) -> list[str]:
    results = {item["call_id"]: item["output"] for item in step if item.get("type") == "function_call_output"}
    notes = []
    for item in step:
        if item.get("type") == "function_call":
            result = json.dumps(_cut(_in_words(results.get(item["call_id"], "")), _LINE), ensure_ascii=False)
            notes.append(f"- {item['name']} {_cut(item['arguments'], _LINE)} gave {result}")
        elif text := "role" in item and " ".join(text_of(item.get("content")).split()):
            notes.append(f"- {'you' if item['role'] == 'assistant' else item['role']}: {_cut(text, _LINE)}")
    return notes


def _in_words(output: str | Items) -> str:
    return output if isinstance(output, str) else " ".join(part.get("text", "[an image]") for part in output)


def _cut_output(item: dict[str, Any]) -> dict[str, Any]:
    """Shorten the text of a tool's result. Its images stay whole."""
    output = item.get("output")
    if isinstance(output, list):
        return item | {"output": [one | {"text": _to_a_third(one["text"])} if "text" in one else one for one in output]}
    return item | {"output": _to_a_third(output)} if isinstance(output, str) else item


def _to_a_third(text: str) -> str:
    return _cut(text, max(_SHORTEST_TEXT, len(text) // 3))


def _cut(text: str, most: int) -> str:
    """Shorten a text in the middle. An output's end has the error or the result, and its start says what it is."""
    return text if len(text) <= most + 10 else f"{text[: most // 2]} [...] {text[-most // 2 :]}"
