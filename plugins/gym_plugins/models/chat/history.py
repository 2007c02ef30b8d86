"""A cache that converts each item of a conversation for a server's API once, however often it is sent."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from gym_core import current_episode, from_model

Items = list[dict[str, Any]]

_FEWEST_CACHED_ITEMS = 8  # Fewer items are converted sooner than they are copied.
_WITH_PARTS = ("content", "summary", "output")


class ConversionCache:
    """Keeps each running episode's last conversation in both forms, and converts only what the next one adds.

    If the next extends it, only the rest is converted.
    """

    def __init__(self, extend: Callable[[Items, Items], None]) -> None:
        """`extend(messages, items)` adds items to the messages of those before them. It may change the last message.

        It must read no deeper into an item than the parts of its content, because only those are watched for edits. It
        may pass deeper values on.
        """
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
        new = [_copy(item) for item in items[len(seen) :]]
        self._extend(messages, new)
        seen += new
        if not from_model(items[-1]):  # Or the rest of that turn would be added to a message that is in use.
            self._last[episode] = seen, messages
        return messages.copy()


def _copy(item: dict[str, Any]) -> dict[str, Any]:
    """Copy an item down to its parts, so that it is noticed when an agent edits an old item in place."""
    copy = item.copy()
    for name in _WITH_PARTS:
        if isinstance(parts := item.get(name), list):
            copy[name] = [part.copy() if isinstance(part, dict) else part for part in parts]
    return copy
