"""What a model, or an agent's whole episode, produced."""

import functools
import time
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from gym_core.reasoning import has_marks_of_its_own, split_reasoning, without_end_token
from gym_core.schema import items
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Wire

_COUNTS = ("input_tokens", "output_tokens", "total_tokens")
_NUMBERS = frozenset({int, float})
USAGE_BY_PLAYER = "usage_by_player"
"""The field of a response with several players that holds each one's token counts."""
_CUT_OFF = ("max_output_tokens", "context_overflow", "repetition", "content_filter", "incomplete")
"""The reasons for which a model stops in the middle of its message."""


class Usage(Wire):
    """Token counts. Two can be added."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    input_tokens_details: dict[str, Any] | None = None
    """Such as `cached_tokens`."""
    output_tokens_details: dict[str, Any] | None = None
    """Such as `reasoning_tokens`."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_zero(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for name in _COUNTS:
                if not given.get(name, 1):
                    given = given | {name: 0}
        return given

    def __add__(self, other: "Usage") -> "Usage":
        total = self.__copy__()  # Sums of valid counts need no validation, and every turn makes one.
        total.__dict__.update(_sum(self.__dict__, other.__dict__))
        if extra := total.__pydantic_extra__:
            extra.update(_sum(extra, other.__pydantic_extra__ or {}))
        return total

    def to_dict(self) -> dict[str, Any]:
        return self.__dict__ | (self.__pydantic_extra__ or {})


def _sum(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    """Add numbers, also inside dicts. A count that one side lacks is unknown in the sum."""
    total = dict.fromkeys(left)
    for name, one in left.items():
        if (other := right.get(name)) is None:
            continue
        if type(one) in _NUMBERS and type(other) in _NUMBERS:
            total[name] = one + other
        elif isinstance(one, dict) and isinstance(other, dict):
            total[name] = _sum(one, other)
    return total


def _separate(text: str, is_cut_off: bool = False) -> tuple[str, str]:
    """Return a text's reasoning and its answer, without the blank lines that set the two apart."""
    reasoning, answer = split_reasoning(text, is_cut_off=is_cut_off)
    return reasoning, answer if answer == text else answer.strip()


class Response(Wire):
    """An OpenAI Response. In an episode's response, `output` also holds tool results and later user turns."""

    id: str = Field(default_factory=functools.partial(items.new_id, "resp"))
    created_at: float = Field(default_factory=time.time)
    model: str = ""
    status: str | None = "completed"
    incomplete_details: dict[str, Any] | None = None
    """Set when the output was cut short. Its `reason` says by what."""
    output: list[Item]
    usage: Usage | None = None

    @classmethod
    def of(
        cls,
        text: str = "",
        *,
        reasoning: str = "",
        tool_calls: Sequence[ToolCall] = (),
        incomplete: str | None = None,
        **fields: Any,
    ) -> Self:
        """Build one turn of a model. `<think>` blocks in `text` become reasoning. `incomplete` is why it was cut."""
        if text and not has_marks_of_its_own(text):
            inline, text = _separate(text)
            if inline:
                reasoning = f"{reasoning}\n{inline}" if reasoning else inline
        output = [items.reasoning_item(reasoning)] if reasoning else []
        if text or not (reasoning or tool_calls):
            output.append(items.assistant_message(text))
        for call in tool_calls:
            output.append(items.call_item(call))
        if incomplete:
            fields |= {"status": "incomplete", "incomplete_details": {"reason": incomplete}}
        return cls(output=output, **fields)

    def with_tokens(self, prompt_ids: list[int], generation_ids: list[int], log_probs: list[float]) -> Self:
        """Record the tokens that the model was given and sampled in this turn. Raises `ValueError` if invalid."""
        items.check_tokens(prompt_ids, generation_ids, log_probs)
        self.output = self.output or [items.assistant_message("")]
        self.output[-1].update(zip(items.TOKEN_FIELDS, (prompt_ids, generation_ids, log_probs), strict=True))
        return self

    @property
    def text(self) -> str:
        """The final answer: what the model said in its last turn, without its reasoning."""
        messages = []
        in_turn = False
        for item in reversed(self.output):
            if items.from_model(item):
                in_turn = True
                if "role" in item:
                    messages.append(self._split_message(item)[1])
            elif in_turn:
                break
        return without_end_token("\n".join(reversed(messages)))

    @property
    def reasoning(self) -> str:
        """All the reasoning in the output."""
        thoughts = []
        for item in self.output:
            if item.get("type") == "reasoning":
                thoughts.append(items.text_of(item.get("content") or item.get("summary")))
            elif item.get("role") == "assistant":
                thoughts.append(self._split_message(item)[0])
        return "\n".join(filter(None, thoughts))

    def as_finished(self) -> Self:
        """Return the response without the mark that it was cut short, so that its `text` is all that was said."""
        return self.model_copy(update={"incomplete_details": None}) if self.incomplete_details else self

    def of_player(self, player: str) -> tuple[list[Item], Self]:
        """Return what one of several players was told before its first turn, and its own response from there on."""
        own = [items.without_player(item) for item in self.output if item.get(items.PLAYER) == player]
        start = next((at for at, item in enumerate(own) if items.from_model(item)), len(own))
        fields: dict[str, Any] = self.to_dict() | {"output": own[start:]}
        fields["usage"] = fields.pop(USAGE_BY_PLAYER, {}).get(player)
        if self.output and self.output[-1].get(items.PLAYER) != player:  # Only the last to move can be cut short.
            fields |= {"status": "completed", "incomplete_details": None}
        return own[:start], self.model_validate(fields)

    def _split_message(self, message: Item) -> tuple[str, str]:
        """Return the reasoning and the answer in one of the model's messages."""
        is_cut_off = False
        if self.incomplete_details and message is self.output[-1]:
            follows_reasoning = len(self.output) > 1 and self.output[-2].get("type") == "reasoning"
            is_cut_off = self.incomplete_details.get("reason") in _CUT_OFF and not follows_reasoning
        return _separate(items.text_of(message.get("content")), is_cut_off)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every function call in the output, in order."""
        return [
            ToolCall(item.get("name") or "", item.get("arguments") or "", item.get("call_id") or "")
            for item in self.output
            if item.get("type") == "function_call"
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the response as JSON values, which are shared with it, not copied."""
        fields = self.__dict__ | (self.__pydantic_extra__ or {})
        fields["usage"] = self.usage and self.usage.to_dict()
        return fields
