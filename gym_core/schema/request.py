"""What is sent to a model, and the base class of the values that cross the wire."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from gym_core.schema.items import FinalItems, Item, user_message

_set = object.__setattr__


_ROLES = ("system", "developer", "user", "assistant")


class Wire(BaseModel):
    """A value of OpenAI's API. Fields that we do not know are kept."""

    model_config = ConfigDict(extra="allow")

    def __copy__(self) -> Self:
        """Return a shallow copy, in half the time that pydantic takes. Every turn makes one."""
        twin, extra, private = object.__new__(type(self)), self.__pydantic_extra__, self.__pydantic_private__
        _set(twin, "__dict__", self.__dict__.copy())
        _set(twin, "__pydantic_fields_set__", self.__pydantic_fields_set__.copy())
        _set(twin, "__pydantic_extra__", None if extra is None else extra.copy())
        _set(twin, "__pydantic_private__", None if private is None else private.copy())
        return twin


class Request(Wire):
    """What a model is asked: the create parameters of the OpenAI Responses API.

    Parameters that are not listed here, such as `tool_choice`, are accepted and kept.
    """

    input: list[Item]
    """The conversation so far, as Responses API items in plain dicts. A string becomes one user message."""
    instructions: str | None = None
    """The system prompt, which comes before `input`."""
    tools: list[dict[str, Any]] | None = None
    """The tools that the model may call, in the form of the Responses API or of Chat Completions."""
    temperature: float | None = Field(default=None, ge=0)
    """The sampling temperature, 0 or more. None leaves the choice to the model."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """The probability mass to sample from, above 0 and at most 1. None leaves the choice to the model."""
    max_output_tokens: int | None = Field(default=None, ge=1)
    """The most tokens in one reply, reasoning included. None leaves the limit to the model."""
    metadata: dict[str, Any] | None = None
    """Further keys for the model type, such as `extra_body` and `chat_template_kwargs`."""

    @field_validator("input", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return value
        if not isinstance(value, str):
            raise ValueError("should be text or a list of messages")
        return [user_message(value)]

    @field_validator("input")
    @classmethod
    def _check_messages(cls, items: list[Item]) -> list[Item]:
        for number, item in enumerate(items, 1):
            if item.get("type", "message") != "message":
                continue
            if item.get("role") not in _ROLES:
                raise ValueError(f"message {number} needs a 'role' out of {', '.join(_ROLES)}")
            content = item.get("content")
            if isinstance(content, str):
                continue
            if not (isinstance(content, list) and all(isinstance(part, dict) for part in content)):
                raise ValueError(f"message {number} needs a 'content' that is text or a list of parts")
        return items

    @field_validator("tools")
    @classmethod
    def _check_tools(cls, tools: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        for number, spec in enumerate(tools or (), 1):
            if spec.setdefault("type", "function") != "function":
                continue
            if isinstance(spec.get("function"), dict):  # The nested form of Chat Completions.
                spec.update(spec.pop("function"))
            if not isinstance(spec.get("name"), str):
                raise ValueError(f"tool {number} needs a 'name'")
        return tools

    def extended(self, items: Iterable[Item]) -> Self:
        """Return a copy of this request with more items at the end of its conversation."""
        longer = self.__copy__()
        conversation = longer.__dict__["input"] = (FinalItems if type(items) is FinalItems else list)(self.input)
        conversation.extend(items)
        return longer

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters that are not None. The values are shared with the request, not copied."""
        fields = self.__dict__ | (self.__pydantic_extra__ or {})
        return {name: value for name, value in fields.items() if value is not None}
