"""Fitting a request's output limit to a server that has refused it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gym_core.transport.faults import Fault, Kind

_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NAMES_THE_LIMIT = re.compile(r"max_(completion_|output_|new_)?tokens")
_MOST_ESTIMATES = 3

# Each of these finds one number in a refusal. The wordings are those of vLLM, SGLang, OpenAI, OpenRouter, Anthropic,
# TGI, Groq, DeepSeek and Qwen.
_LONGEST_OUTPUT = re.compile(
    r"(?:supports at most|greater than max_model_len=(?:max_total_tokens=)?|max_tokens: \d+ >"
    r"|max_\w*tokens\W{0,3}must be less than or equal to|range of max_tokens (?:is|should be) \[1,)[ `]*(\d{1,9})\b",
    re.IGNORECASE,
)
_CONTEXT = re.compile(r"(?:context length (?:is|of)|`max_new_tokens` must be <=|(?:\+ \d+|\d tokens) >) (\d{1,9})\b")
# vLLM's "contains at least N" and "You passed N" are left out. It stops counting at the first token too many.
_PROMPT = re.compile(
    r"(?:request has|prompt contains|Given:|context limit:|prompt is too long:|messages resulted in) (\d{1,9})"
    r" (?:input tokens|`inputs` tokens|tokens|\+)"
)
_TOTAL = re.compile(r"requested (?:a total of |about )?(\d{1,9}) tokens")
_OUTPUT = re.compile(r"\b(\d{1,9}) (?:tokens )?(?:in|for) the (?:completion|output)")


def limit_field(body: Mapping[str, Any]) -> str | None:
    """Return the name of the field that holds a request's output limit, if it has one."""
    for name in _FIELDS:
        if type(body.get(name)) is int:
            return name
    return None


def with_limit(body: Mapping[str, Any], field: str, limit: int | None) -> dict[str, Any]:
    """Return a copy of a request with another output limit, or with none."""
    return {name: value for name, value in body.items() if name not in _FIELDS} | ({field: limit} if limit else {})


def longest_output(fault: Fault) -> int | None:
    """Return the highest output limit that the server takes with any prompt, if its refusal states one."""
    return _number(_LONGEST_OUTPUT, fault) if fault.kind in (Kind.OVERFLOW, Kind.BAD_REQUEST) else None


class LimitSearch:
    """Chooses the output limits to try after a request has overflowed the context.

    First comes the room that the refusal's numbers leave. Without numbers the limit is left out, so that the server
    works out the room. If the server insists on a limit, it is halved until it fits.
    """

    def __init__(self, asked: int | None, overflow: Fault) -> None:
        self.overflow = overflow
        self._asked = asked
        self._latest = overflow

    def is_about_limit(self, fault: Fault) -> bool:
        """Note the refusal of the last limit. Return False if it has another cause, which no limit will cure."""
        self._latest = fault
        return fault.kind is Kind.OVERFLOW or (
            fault.kind is Kind.BAD_REQUEST and bool(_NAMES_THE_LIMIT.search(fault.words))
        )

    def __iter__(self) -> Iterator[int | None]:
        limit = self._asked
        for _ in range(_MOST_ESTIMATES):
            if (room := _room(self._latest)) is None:
                break
            limit = min(room, limit - 1) if limit else room  # Some servers want a token to spare.
            if limit < 1:
                return
            yield limit
            if self._latest.kind is not Kind.OVERFLOW:  # The room is below the lowest limit that the server takes.
                return
        if not limit:
            return
        yield None
        if self._latest.kind is not Kind.OVERFLOW:
            while limit := limit // 2:
                yield limit


def _room(fault: Fault) -> int | None:
    context, prompt = _number(_CONTEXT, fault), _number(_PROMPT, fault)
    if prompt is None and (total := _number(_TOTAL, fault)) and (output := _number(_OUTPUT, fault)) is not None:
        prompt = total - output
    return None if context is None or prompt is None else context - prompt


def _number(pattern: re.Pattern[str], fault: Fault) -> int | None:
    found = pattern.search(fault.words)
    return int(found[1]) if found else None
