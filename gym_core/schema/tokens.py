"""Keeping each token of an episode once, although every prompt repeats the tokens before it.

In memory, the prompts of an episode are `TokenArray`s that share their pieces. On disk, a later prompt is a delta: the
number of tokens that it shares with an earlier call, and the ids that follow them.
"""

import bisect
import contextlib
import itertools
import operator
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic_core import SchemaSerializer, core_schema

from gym_core.schema.items import GENERATION, LOG_PROBS, PLAYER, PROMPT, PROMPT_DELTA, Item

Key = TypeVar("Key")

_MOST_CONVERSATIONS = 16
"""How many conversations of one episode, such as those of its players or subagents, a new prompt is compared with."""
_SIZES = {"i": 4, "d": 8}


class TokenArray(Sequence[Any]):
    """A read-only list of token ids or log probabilities, in compact pieces that other arrays can share.

    It equals the list of the same numbers. A slice of it, and its sum with a list, are lists.
    """

    __slots__ = ("_length", "_pieces", "_type")
    __pydantic_serializer__: ClassVar = SchemaSerializer(
        core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(list))
    )

    def __init__(self, pieces: Iterable[bytes], typecode: str = "i") -> None:
        self._pieces, self._type = tuple(filter(None, pieces)), typecode
        self._length = sum(map(len, self._pieces)) // _SIZES[typecode]

    @classmethod
    def of(cls, numbers: Sequence[Any], typecode: str = "i") -> "TokenArray":
        """Return these numbers as an array. Raises `TypeError` if they do not fit the type."""
        if isinstance(numbers, TokenArray):
            return numbers
        if not isinstance(numbers, list):
            raise TypeError("Token ids and log probabilities must be lists.")
        try:  # This is several times as fast as making an `array`.
            return cls([struct.Struct(f"{len(numbers)}{typecode}").pack(*numbers)], typecode)
        except struct.error as error:
            raise TypeError(f"A list holds a value that is no token id or log probability ({error}).") from None

    def tolist(self) -> list[Any]:
        return self._flat().tolist()

    def followed_by(self, other: "TokenArray") -> "TokenArray":
        return TokenArray(self._pieces + other._pieces, self._type)

    def split(self, count: int) -> "tuple[TokenArray, TokenArray]":
        """Return the first `count` numbers and the rest. Only a piece that is cut in two is copied."""
        pieces, size = self._pieces, count * _SIZES[self._type]
        ends = list(itertools.accumulate(map(len, pieces)))
        at = bisect.bisect_right(ends, size)
        if at == len(pieces):
            return self, TokenArray((), self._type)
        cut = size - (ends[at - 1] if at else 0)
        first, rest = (*pieces[:at], pieces[at][:cut]), (pieces[at][cut:], *pieces[at + 1 :])
        return TokenArray(first, self._type), TokenArray(rest, self._type)

    def shared_length(self, other: "TokenArray") -> int:
        """Return how many numbers are the same at the start of both arrays."""
        same = sum(itertools.takewhile(bool, map(operator.is_, self._pieces, other._pieces)))
        ours, theirs = memoryview(b"".join(self._pieces[same:])), b"".join(other._pieces[same:])
        if not theirs.startswith(ours):
            length = bisect.bisect(range(len(ours)), False, key=lambda end: not theirs.startswith(ours[: end + 1]))
            ours = ours[:length]
        return (sum(map(len, self._pieces[:same])) + len(ours)) // _SIZES[self._type]

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces)

    def _flat(self) -> "array[Any]":
        return array(self._type, bytes(self))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return iter(self._flat())

    def __reversed__(self) -> Iterator[Any]:
        return iter(self._flat()[::-1])

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._flat()[index].tolist()
        offset, pieces = range(self._length)[index] * _SIZES[self._type], iter(self._pieces)
        while offset >= len(piece := next(pieces)):
            offset -= len(piece)
        return array(self._type, piece[offset : offset + _SIZES[self._type]])[0]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TokenArray):
            return self._flat() == other._flat()
        return self.tolist() == other if isinstance(other, list) else NotImplemented

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        return [*other, *self]

    def __deepcopy__(self, memo: object) -> "TokenArray":
        return self

    def __repr__(self) -> str:
        return repr(self.tolist())


class Match(NamedTuple, Generic[Key]):
    """A prompt as the start of an earlier call's tokens, followed by new ones."""

    key: Key | None
    """The earlier call's key, or None if no earlier call starts as this prompt does."""
    shared: TokenArray
    new: TokenArray

    def delta(self, key_name: str) -> dict[str, Any]:
        """Return the prompt's stored form, with the key under this name."""
        return {key_name: self.key, "shared": len(self.shared), "ids": self.new}


class Conversations(Generic[Key]):
    """The tokens with which each recent conversation of an episode ends, by the key of its last call."""

    def __init__(self) -> None:
        self._ends: dict[Key, TokenArray] = {}

    def add(self, key: Key, prompt: TokenArray, generation: TokenArray) -> Match[Key]:
        """Add a call, and return how its prompt follows from the earlier call with which it shares the most."""
        lengths = {earlier: tokens.shared_length(prompt) for earlier, tokens in reversed(self._ends.items())}
        match = Match[Key](None, TokenArray(()), prompt)
        if any(lengths.values()):
            best = max(lengths, key=lengths.__getitem__)
            match = Match(best, self._ends[best].split(lengths[best])[0], prompt.split(lengths[best])[1])
            if lengths[best] == len(self._ends[best]):
                del self._ends[best]
        self._ends[key] = match.shared.followed_by(match.new).followed_by(generation)
        if len(self._ends) > _MOST_CONVERSATIONS:
            del self._ends[next(iter(self._ends))]
        return match


def arrays_in(item: Item) -> tuple[TokenArray, TokenArray] | None:
    """Return an item's prompt and generation as arrays, or None if it has none or they are no token ids."""
    try:
        return TokenArray.of(item[PROMPT]), TokenArray.of(item[GENERATION])
    except (KeyError, TypeError):
        return None


class Packer:
    """Replaces the token lists of an episode's calls with arrays, once the episode has more than one call."""

    def __init__(self, first: Item) -> None:
        self._first: Item | None = first
        self._conversations = Conversations[int]()
        self._calls = 0

    def add(self, item: Item) -> None:
        """Pack the item that holds a further call's tokens, in place."""
        if first := self._first:
            self._first = None
            self.add(first)
        if not (arrays := arrays_in(item)):
            return
        self._calls += 1
        match = self._conversations.add(self._calls, *arrays)
        item[PROMPT], item[GENERATION] = match.shared.followed_by(match.new), arrays[1]
        with contextlib.suppress(KeyError, TypeError):
            item[LOG_PROBS] = TokenArray.of(item[LOG_PROBS], "d")


def with_deltas(output: Sequence[Item]) -> list[Item]:
    """Return a transcript in its stored form, where a later prompt names the item whose tokens it goes on from."""
    conversations, stored = Conversations[int](), list(output)
    calls = [(index, item) for index, item in enumerate(output) if PROMPT in item]
    if len(calls) == 1:
        return stored
    for index, item in calls:
        if arrays := arrays_in(item):
            match = conversations.add(index, *arrays)
            if match.key is not None:
                stored[index] = with_delta(item, match.delta("item"))
    return stored


def with_delta(item: Item, delta: dict[str, Any]) -> Item:
    return {name: value for name, value in item.items() if name != PROMPT} | {PROMPT_DELTA: delta}


def with_prompt(item: Item, prompt: Sequence[int]) -> Item:
    return {name: value for name, value in item.items() if name != PROMPT_DELTA} | {PROMPT: prompt}


def prompt_after(earlier: TokenArray, delta: dict[str, Any]) -> TokenArray:
    """Return the prompt that a delta stands for. `earlier` holds the prompt and the generation that it names."""
    if not 0 < delta["shared"] <= len(earlier):
        raise ValueError(f"{PROMPT_DELTA} shares {delta['shared']} of an earlier call's {len(earlier)} tokens")
    try:
        return earlier.split(delta["shared"])[0].followed_by(TokenArray.of(delta["ids"]))
    except TypeError:
        raise ValueError(f"{PROMPT_DELTA} has a number that is no token id") from None


def without_deltas(stored: Sequence[Item]) -> list[Item]:
    """Return a stored transcript with whole prompts, as arrays. A damaged delta raises `ValueError` or the like."""
    output = list(stored)
    for index, item in enumerate(stored):
        if delta := item.get(PROMPT_DELTA):
            if not (0 <= delta["item"] < index and (arrays := arrays_in(output[delta["item"]]))):
                raise ValueError(f"{PROMPT_DELTA} names item {delta['item']}, which is no earlier call")
            output[index] = with_prompt(item, prompt_after(arrays[0].followed_by(arrays[1]), delta))
    return output


def with_lists(output: Sequence[Item]) -> list[Item]:
    """Return a transcript with lists in place of its arrays. The lists share their numbers, which saves most memory."""
    listed: list[Item] = []
    for item in with_deltas(output):
        item = {name: value.tolist() if isinstance(value, TokenArray) else value for name, value in item.items()}
        if delta := item.get(PROMPT_DELTA):
            earlier = listed[delta["item"]]
            item = with_prompt(item, (earlier[PROMPT] + earlier[GENERATION])[: delta["shared"]] + delta["ids"])
        listed.append(item)
    return listed


def only_extends(stored: Sequence[Item]) -> bool:
    """Return True if each prompt of a stored transcript is seen to have all the tokens of its player's last call."""
    last: dict[str | None, tuple[int, int]] = {}
    for index, item in enumerate(stored):
        if delta := item.get(PROMPT_DELTA):
            if last.get(item.get(PLAYER), (delta["item"], delta["shared"])) != (delta["item"], delta["shared"]):
                return False
            last[item.get(PLAYER)] = index, delta["shared"] + len(delta["ids"]) + len(item[GENERATION])
        elif item.get(PROMPT):
            if item.get(PLAYER) in last:
                return False
            last[item.get(PLAYER)] = index, len(item[PROMPT]) + len(item.get(GENERATION) or ())
    return True
