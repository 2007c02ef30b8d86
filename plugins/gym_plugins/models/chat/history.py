"""Caches that convert and encode each item of a conversation for a server's API once, however often it is sent."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import orjson

from gym_core import TOKEN_FIELDS, FinalItems, current_episode, from_model

Items = list[dict[str, Any]]

_FEWEST_CACHED_ITEMS = 8  # Fewer items are converted sooner than they are copied.
_FEWEST_ENCODED_MESSAGES = 100  # Fewer are encoded so soon that a copy of their JSON is not worth its memory.
_NOT_COPIED = frozenset({*TOKEN_FIELDS, "routed_experts", "logprobs", "annotations"})
"""What a model has recorded beside its words. It can be large, and is passed on as it is or not at all."""


class ConversionCache:
    """Keeps each running episode's last conversation in both forms, and converts only what the next one adds.

    If the next extends it, only the rest is converted.
    """

    def __init__(self, extend: Callable[[Items, Items], None]) -> None:
        """`extend(messages, items)` adds items to the messages of those before them. It may change the last message."""
        self._extend = extend
        self._last: WeakKeyDictionary[object, tuple[Items, Items]] = WeakKeyDictionary()

    def convert(self, items: Items) -> Items:
        """Return the messages for these items, in a new list. Later calls share the messages, so do not change them."""
        messages: Items = []
        if len(items) < _FEWEST_CACHED_ITEMS or not (episode := current_episode()):
            self._extend(messages, items)
            return messages
        seen, messages = self._last.pop(episode, ([], []))  # Taken out, in case the conversion fails halfway.
        if items[: len(seen)] != seen:  # Quick, since the copies hold the very same strings.
            seen, messages = [], []
        new = items[len(seen) :] if type(items) is FinalItems else list(map(_copy, items[len(seen) :]))
        self._extend(messages, new)
        seen += new
        if not from_model(items[-1]):  # Or the rest of that turn would be added to a message that is in use.
            self._last[episode] = seen, messages
        return messages.copy()


class EncodingCache:
    """Keeps the JSON of each long episode's last messages, and encodes only those that the next request adds."""

    def __init__(self, field: str = "messages") -> None:
        """`field` is the key under which a request's body holds the messages."""
        self._field = field
        self._last: WeakKeyDictionary[object, tuple[Items, list[orjson.Fragment]]] = WeakKeyDictionary()

    def encoded(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a request's body with its messages already encoded. They must come from a `ConversionCache`."""
        messages = body[self._field]
        if len(messages) < _FEWEST_ENCODED_MESSAGES or not (episode := current_episode()):
            return body
        seen, pieces = self._last.pop(episode, ([], []))
        settled = messages[:-1]  # Converting the next item may change the last message in place.
        if settled[: len(seen)] != seen:
            seen, pieces = [], []
        try:
            orjson.dumps(body | {self._field: None})
            last = orjson.Fragment(orjson.dumps(messages[-1]))
            if new := settled[len(seen) :]:  # Without its brackets, one piece stands for several elements of a list.
                pieces.append(orjson.Fragment(orjson.dumps(new)[1:-1]))
        except orjson.JSONEncodeError:  # Only the endpoint's slower encoder takes a lone surrogate, and no fragment.
            return body
        self._last[episode] = settled, pieces
        return body | {self._field: [*pieces, last]}


def _copy(value: Any) -> Any:
    """Return a deep copy of an item. The cache compares the two later, to notice an agent's edit of the item."""
    if isinstance(value, dict):
        return {name: one if name in _NOT_COPIED else _copy(one) for name, one in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value
