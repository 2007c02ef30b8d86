"""What `/v1/chat/completions` takes."""

from typing import Any, Literal

from pydantic import Field

from gym_core.serve.bodies import Body, Named, Part, Sampling, Typed


class ChatFunction(Named):
    arguments: str = "{}"


class ChatCall(Body):
    id: str
    function: ChatFunction


class ChatPart(Part):
    image_url: dict[str, str] | None = None
    video_url: dict[str, str] | None = None
    file: dict[str, str] | None = None


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ChatPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ChatCall] | None = None
    tool_call_id: str | None = None


class ChatTool(Body):
    function: Named


class ResponseFormat(Typed):
    json_schema: dict[str, Any] | None = None


class ChatRequest(Sampling):
    """The parameters of the OpenAI Chat Completions API."""

    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[ChatTool] | None = None
    tool_choice: str | ChatTool | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    response_format: ResponseFormat | None = None
    stream_options: dict[str, Any] | None = None
    n: Literal[1] | None = None
