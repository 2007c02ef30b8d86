"""What a row shows of its model calls, in one shape for our rows and for NeMo Gym's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gym_core.datasets.read import Row

_OTHER_TEXTS = (
    *("content", "output_text", "answer", "refusal"),
    *("summary", "reasoning", "reasoning_content", "encrypted_content"),
)


@dataclass(slots=True, kw_only=True, eq=False)
class Call:
    position: int
    name: str | None = None
    identity: str | None = None
    """Two calls that share one are the same call, stored twice."""
    model: str | None
    started: float | None
    status: int | None
    error: str | None
    failed: bool
    prompt_tokens: int | None
    completion_tokens: int | None
    owes_counts: bool = True
    cut_off_by: str | None = None
    """The reason given, if it ran out of tokens."""
    has_content: bool | None = None
    """None if its answer was not kept."""

    @property
    def succeeded(self) -> bool:
        return not self.failed and (self.status is None or self.status >= 200)


class Turn(NamedTuple):
    number: int
    is_hollow: bool
    called_a_model: bool


@dataclass(slots=True, kw_only=True)
class Evidence:
    """None stands for what the row cannot show."""

    turns: Sequence[Turn] | None = None
    turns_are_read: bool = True
    """Whether it is known what each turn holds."""
    calls: Sequence[Call] = ()
    """Of any model."""
    calls_are_all: bool = False
    owned: Sequence[Call] = ()
    """Those that the agent made."""
    owned_are_all: bool = False
    in_turns: Sequence[Call] = ()
    """Those that the transcript came from."""
    in_turns_are_all: bool = False
    mismatches: Sequence[tuple[str | None, Row]] | None = None
    """Where the transcript and the calls disagree: a call's name, and how."""


def has_text(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, list):
        return any(map(has_text, value))
    if isinstance(value, dict):
        return has_text(value.get("text")) or any(has_text(value[name]) for name in _OTHER_TEXTS if name in value)
    return False


def transcript_tokens(row: Row) -> tuple[int | None, int | None]:
    """The input and output tokens that the row's response reports."""
    response = row.get("response")
    usage = response.get("usage") if isinstance(response, dict) else None
    if not isinstance(usage, dict):
        return None, None
    prompt = usage.get("input_tokens", usage.get("prompt_tokens"))
    completion = usage.get("output_tokens", usage.get("completion_tokens"))
    return _count(prompt), _count(completion)


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None
