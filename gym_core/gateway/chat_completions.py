"""The Chat Completions API in front of any model: its request as ours, and our response as its reply or its events."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from gym_core.http.bodies import Body, Named, Part, Sampling, Typed
from gym_core.schema import items
from gym_core.schema import items as tokens
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.response import Response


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


Json = dict[str, Any]

TRAINING_FIELDS = (*tokens.FIELDS, "routed_experts")
"""On an assistant message here, and on the last item of its turn in the Responses API."""
_SAME = ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier", "store", "metadata")
_TRANSLATED = """
    messages model n stream stream_options tools tool_choice max_tokens max_completion_tokens response_format
    reasoning_effort verbosity logprobs top_logprobs
""".split()  # noqa: SIM905
_FINISH = {"max_output_tokens": "length", "context_overflow": "length", "content_filter": "content_filter"}


def to_params(body: Json) -> tuple[Json, Json]:
    """The Responses parameters, and those that have no counterpart there, such as `stop` and `seed`."""
    body = {name: value for name, value in body.items() if value is not None}
    params = {name: body[name] for name in _SAME if name in body}
    params["input"] = [item for message in body["messages"] for item in _items(message)]
    if limit := body.get("max_completion_tokens") or body.get("max_tokens"):
        params["max_output_tokens"] = limit
    if body.get("tools"):
        params["tools"] = [_tool(one["function"]) for one in body["tools"]]
    if choice := body.get("tool_choice"):
        params["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", **choice["function"]}
    if form := body.get("response_format"):
        params["text"] = {"format": {**(form.get("json_schema") or {}), "type": form["type"]}}
    if "verbosity" in body:
        params.setdefault("text", {})["verbosity"] = body["verbosity"]
    if "reasoning_effort" in body:
        params["reasoning"] = {"effort": body["reasoning_effort"]}
    if body.get("logprobs"):
        params["top_logprobs"] = body.get("top_logprobs", 0)
    return params, {name: value for name, value in body.items() if name not in (*_SAME, *_TRANSLATED)}


def _tool(function: Json) -> Json:
    """Left out, `strict` is on in the Responses API and off in this one."""
    return function | {"type": "function", "strict": bool(function.get("strict"))}


def _items(message: Json) -> Iterator[Item]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        yield items.call_output(ToolCall("", "", message.get("tool_call_id") or ""), items.text_of(content))
    elif role != "assistant":
        yield {"type": "message", "role": role, "content": content if isinstance(content, str) else _parts(content)}
    else:
        *first, last = _turn(message, content)
        yield from (*first, last | _training_fields(message))


def _turn(message: Json, content: Any) -> Iterator[Item]:
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        yield items.reasoning_item(reasoning)
    if content or not message.get("tool_calls"):
        yield items.assistant_message(items.text_of(content))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        yield items.call_item(ToolCall(function["name"], function.get("arguments", "{}"), call["id"]))


def _training_fields(holder: Json) -> Json:
    return {name: holder[name] for name in TRAINING_FIELDS if holder.get(name) is not None}


def _parts(parts: list[Json]) -> list[Json]:
    converted = []
    for part in parts:
        inner = part[part["type"]] if isinstance(part.get(part["type"]), dict) else {}
        forms: dict[str, Json] = {
            "text": {"type": "input_text", "text": part.get("text")},
            "image_url": {"type": "input_image", "image_url": inner.get("url"), "detail": inner.get("detail", "auto")},
            "video_url": {"type": "input_video", "video_url": inner.get("url", "")},
            "file": {**inner, "type": "input_file"},
        }
        converted.append(forms.get(part["type"], part))
    return converted


def to_completion(response: Response) -> Json:
    calls = [
        {"id": one.call_id, "type": "function", "function": {"name": one.name, "arguments": one.arguments}}
        for one in response.tool_calls
    ]
    message: Json = {"role": "assistant", "content": response.text or (None if calls else ""), "refusal": None}
    message |= {"reasoning_content": response.reasoning} if response.reasoning else {}
    message |= {"tool_calls": calls} if calls else {}
    message |= _training_fields(response.output[-1]) if response.output else {}
    cut_short = response.incomplete_details and _FINISH.get(str(response.incomplete_details.get("reason")), "length")
    parts = (one for item in response.output if isinstance(item.get("content"), list) for one in item["content"])
    logprobs = [token for part in parts for token in part.get("logprobs") or ()]
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": cut_short or ("tool_calls" if calls else "stop"),
        "logprobs": {"content": logprobs, "refusal": None} if logprobs else None,
    }
    counts = (usage := response.usage) and {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": usage.input_tokens_details,
        "completion_tokens_details": usage.output_tokens_details,
    }
    head = {"id": items.new_id("chatcmpl"), "created": int(response.created_at), "model": response.model}
    return head | {"object": "chat.completion", "choices": [choice], "usage": counts}


def to_chunks(completion: Json, with_usage: bool) -> Iterator[Json]:
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    (choice,) = completion["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    yield head | {"choices": [{"index": 0, "delta": {"role": delta.pop("role")}, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": delta, "logprobs": choice["logprobs"], "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": completion["usage"]}
