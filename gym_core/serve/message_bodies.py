"""What `/v1/messages` takes: the part of Anthropic's request that any model can answer."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gym_core.serve.bodies import Body, Typed


def as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class TextBlock(Body):
    type: Literal["text"]
    text: str


class InlineImage(Body):
    type: Literal["base64"]
    media_type: str
    data: str


class LinkedImage(Body):
    type: Literal["url"]
    url: str


class ImageBlock(Body):
    type: Literal["image"]
    source: InlineImage | LinkedImage = Field(discriminator="type")


class ToolReferenceBlock(Body):
    type: Literal["tool_reference"]
    tool_name: str


class ToolResultBlock(Body):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[
        list[Annotated[TextBlock | ImageBlock | ToolReferenceBlock, Field(discriminator="type")]] | None,
        BeforeValidator(as_blocks),
    ] = None


class ToolUseBlock(Body):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ThinkingBlock(Body):
    type: Literal["thinking"]
    thinking: str
    signature: str | None = None


class RedactedThinkingBlock(Body):
    type: Literal["redacted_thinking"]
    data: str


class UserTurn(Body):
    role: Literal["user", "system"]
    content: Annotated[
        list[Annotated[TextBlock | ImageBlock | ToolResultBlock, Field(discriminator="type")]],
        BeforeValidator(as_blocks),
    ]


class AssistantTurn(Body):
    role: Literal["assistant"]
    content: Annotated[
        list[Annotated[TextBlock | ToolUseBlock | ThinkingBlock | RedactedThinkingBlock, Field(discriminator="type")]],
        BeforeValidator(as_blocks),
    ]


class ClientTool(Body):
    type: Literal["custom"] | None = None
    name: str
    description: str | None = None
    input_schema: dict[str, Any]


class ToolMode(Body):
    type: Literal["auto", "any", "none"]


class OneTool(Body):
    type: Literal["tool"]
    name: str


class OutputFormat(Body):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] = Field(alias="schema")


class OutputConfig(Body):
    effort: str | None = None
    format: OutputFormat | None = None


class MessagesRequest(Body):
    """The parameters of Anthropic's Messages API."""

    messages: list[Annotated[UserTurn | AssistantTurn, Field(discriminator="role")]] = Field(min_length=1)
    max_tokens: int = Field(ge=1)
    system: Annotated[list[TextBlock] | None, BeforeValidator(as_blocks)] = None
    tools: list[ClientTool] | None = None
    tool_choice: Annotated[ToolMode | OneTool, Field(discriminator="type")] | None = None
    thinking: Typed | None = None
    output_config: OutputConfig | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=0)
    stream: bool | None = None
