"""The request bodies of the routes. They check a body and describe it in OpenAPI; handlers read the JSON itself."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from gym_core.store.rows import ROLLOUT_INDEX, TASK_INDEX

Index = Annotated[int, Field(ge=0, lt=2**60)]
Name = Annotated[str, Field(min_length=1, max_length=500)]
Reward = Annotated[float, Field(gt=-1e150, lt=1e150)]


class Body(BaseModel):
    """Strict, so that the JSON has the very types that were checked. Unknown fields are kept."""

    model_config = ConfigDict(extra="allow", strict=True, defer_build=True)


class Part(Body):
    type: str
    text: str | None = None
    refusal: str | None = None

    @model_validator(mode="after")
    def _has_its_content(self) -> Self:
        needed = "text" if self.type.endswith("text") else "video_url" if self.type == "input_video" else None
        if needed and getattr(self, needed, None) is None:
            raise ValueError(f"a part of type {self.type} needs '{needed}'")
        return self


class Message(Body):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]


class FunctionCall(Body):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class FunctionCallOutput(Body):
    type: Literal["function_call_output"]
    call_id: str
    output: str | list[Part]


class OtherItem(Body):
    """Reasoning, or a call of a hosted tool."""

    type: str
    role: None = None
    summary: list[Part] | None = None
    content: list[Part] | None = None


def _item_kind(item: Any) -> str:
    kind = item.get("type", "message") if isinstance(item, dict) else None
    return kind if kind in ("message", "function_call", "function_call_output") else "other"


Item = Annotated[
    Annotated[Message, Tag("message")]
    | Annotated[FunctionCall, Tag("function_call")]
    | Annotated[FunctionCallOutput, Tag("function_call_output")]
    | Annotated[OtherItem, Tag("other")],
    Discriminator(_item_kind),
]


class Typed(Body):
    type: str


class Named(Body):
    name: str


class Namespace(Named):
    tools: list[Named]


class ToolChoice(Typed):
    mode: str = "auto"
    tools: list[Named] = Field(default_factory=list)


class TextSettings(Body):
    format: Typed | None = None


class Sampling(Body):
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    stream: bool | None = None
    metadata: dict[str, str] | None = None


class Params(Sampling):
    """The create parameters of the OpenAI Responses API."""

    input: str | list[Item]
    instructions: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | ToolChoice | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    reasoning: dict[str, Any] | None = None
    text: TextSettings | None = None


class RowParams(Params):
    input: str | list[Item] = Field(default_factory=list)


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


class Usage(Body):
    input_tokens: Index | None = None
    output_tokens: Index | None = None
    total_tokens: Index | None = None
    input_tokens_details: dict[str, Any] | None = None
    output_tokens_details: dict[str, Any] | None = None


class CutShort(Body):
    reason: str | None = None


class ResponseSummary(Body):
    usage: Usage | None = None
    incomplete_details: CutShort | None = None


class Response(ResponseSummary):
    """An OpenAI Response. Its output may also hold tool results and user messages."""

    output: list[Item]
    id: str | None = None
    created_at: float | None = None
    model: str | None = None
    status: str | None = None
    tools: list[dict[str, Any]] | None = None


class Indexed(Body):
    task_index: Index = Field(0, validation_alias=TASK_INDEX)
    rollout_index: Index = Field(0, validation_alias=ROLLOUT_INDEX)


class Row(Indexed):
    """A task row: NeMo Gym's, or the short form with `input`."""

    responses_create_params: RowParams | None = None
    input: Any = None


class Materialized(Indexed):
    responses_create_params: Params


class InSession(Body):
    session: str


class SessionCall(InSession):
    name: str
    arguments: str
    call_id: str


class SessionResponse(InSession):
    response: Response
    row: Materialized | None = None
    """The row, for a session that was opened without one."""


class Group(Body):
    name: str
    rollouts: list[dict[str, Any]] = Field(min_length=1)
    """The scored rollouts of one task, as rows that a run stores."""
