"""Reading the body of a reply, which may be hostile."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

import orjson

from gym_core import jsonio
from gym_core.schema.response import Response, Usage

Reply = TypeVar("Reply")

_DEEPEST = 100
_MOST_TOKENS = 10**9
_EVENT_END = re.compile(rb"\r?\n\r?\n")


def parsed(body: bytes, is_stream: bool, parse: Callable[[Any], Reply]) -> Reply:
    """Return `parse` of a body's JSON, or of the list of a stream's events.

    Raises `ValueError` for a response that a run could not add up or store.
    """
    reply = parse([jsonio.loads(data) for data in events_in(body)] if is_stream else _decoded(body))
    if isinstance(reply, Response):
        if reply.usage:
            _check_usage(reply.usage)
        if body.count(b"[") + body.count(b"{") > _DEEPEST:
            _check_depth(reply.to_dict())
    return reply


def events_in(body: bytes) -> list[bytes]:
    """Return the data of each event in a stream of server-sent events."""
    events = (
        b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        for event in _EVENT_END.split(body)
    )
    return [data for data in events if data not in (b"", b"[DONE]")]


def _decoded(body: bytes) -> Any:
    """A reply with an entry for each token is large, and orjson reads it a third sooner.

    orjson rounds integers past 64 bits, but in such a reply all that the model wrote is in strings.
    """
    if b'"token":"token_id:' in body:
        with contextlib.suppress(ValueError):
            return orjson.loads(body)
    return jsonio.loads(body)


def _check_usage(usage: Usage) -> None:
    given, made, total = usage.input_tokens, usage.output_tokens, usage.total_tokens
    if given < 0 or made < 0 or total < 0:
        raise ValueError("its usage has a negative count")
    if given + made + total > 2 * _MOST_TOKENS or not (
        _is_possible(usage.input_tokens_details)
        and _is_possible(usage.output_tokens_details)
        and _is_possible(usage.__pydantic_extra__)
    ):
        raise ValueError("its usage has an impossible count")


def _is_possible(counts: dict[str, Any] | None) -> bool:
    for count in counts.values() if counts else ():
        if type(count) is dict:
            if not _is_possible(count):
                return False
        elif count and isinstance(count, int | float) and not abs(count) <= _MOST_TOKENS:
            return False
    return True


def _check_depth(value: dict[str, Any]) -> None:
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        members = (one for holder in level for one in (holder.values() if type(holder) is dict else holder))
        if not (level := [one for one in members if type(one) in (dict, list)]):
            return
    raise ValueError("it is nested too deeply")
