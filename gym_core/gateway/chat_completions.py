"""Converting between our requests and responses and those of the Chat Completions API, in both directions.

A model type that calls such a server uses the first half of this module. The second half serves that API in front of
any model. Every run with the model type `chat` imports this module, so it must not import the code that serves HTTP.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from gym_core.errors import ModelError
from gym_core.schema.items import (
    TOKEN_FIELDS,
    Item,
    ToolCall,
    assistant_message,
    call_item,
    call_output,
    new_id,
    reasoning_item,
    shows_image,
    text_of,
)
from gym_core.schema.response import Response

Json = dict[str, Any]

TRAINING_FIELDS = (*TOKEN_FIELDS, "routed_experts")
"""Chat Completions has these on an assistant message, and the Responses API on the last item of that turn."""
_SAME = ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier", "store", "metadata")
_TRANSLATED = """
    messages model n stream stream_options tools tool_choice max_tokens max_completion_tokens response_format
    reasoning_effort verbosity logprobs top_logprobs
""".split()  # noqa: SIM905
_FINISH = {"max_output_tokens": "length", "context_overflow": "length", "content_filter": "content_filter"}

_ENDED = ("stop", "eos", "eos_token", "end", "end_turn", "stop_sequence", "complete", "completed")
_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
# Gemini and Bedrock name the model's own mistakes as finish reasons. Such a turn is scored as it stands.
_MALFORMED = ("malformed_function_call", "malformed_tool_use", "malformed_model_output", "malformed_response")
_FINISHED = frozenset((*_ENDED, *_CALLED, *_MALFORMED, "unexpected_tool_call", "too_many_tool_calls"))
_CUT_SHORT = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "max_output_tokens"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded", "context_overflow"), "context_overflow"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal", "sensitive", "error_toxic"), "content_filter"),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "content_filter"),
    "guardrail_intervened": "content_filter",
    **{name: name for name in ("repetition", "pause_turn", "max_messages", "reasoning_deadline_exceeded")},
    "schema_enforcement_failed": "schema_enforcement_failed",
}


def to_chat_messages(
    items: Sequence[Item],
    instructions: str | None = None,
    *,
    reasoning_fields: Sequence[str] = ("reasoning_content", "reasoning"),
    copied_fields: Sequence[str] = (),
) -> list[Json]:
    """Convert a conversation to chat messages. Adjacent items of the model become one message.

    The model's reasoning goes into each of `reasoning_fields`, and the `copied_fields` of its items go onto its
    messages. `instructions` are joined with the opening system messages, since many templates take only one. A tool
    message takes only text, so the images of a turn's results follow its last result, in a user message. Raises
    `ModelError` for an item that only the Responses API has.
    """
    messages: list[Json] = []
    images: list[Json] = []
    for item in items:
        kind = item.get("type", "message")
        if images and kind != "function_call_output":
            messages.append(_message_of_images(images))
            images = []
        if kind == "function_call_output":
            content = item["output"]
            if not isinstance(content, str):
                content = _without_images(content, images) if shows_image(item) else _chat_content(content)
            messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": content})
        elif kind == "message" and item["role"] != "assistant":
            messages.append({"role": item["role"], "content": _chat_content(item["content"])})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _add_to_turn(messages[-1], kind, item, reasoning_fields)
            for name in copied_fields:
                if name in item:
                    belongs_to_call = name == "extra_content" and kind == "function_call"
                    holder = messages[-1]["tool_calls"][-1] if belongs_to_call else messages[-1]
                    holder[name] = item[name]
    if images:
        messages.append(_message_of_images(images))
    if instructions:
        texts = [instructions]
        while messages and messages[0]["role"] in ("system", "developer"):
            texts.append(text_of(messages.pop(0)["content"]))
        messages.insert(0, {"role": "system", "content": "\n\n".join(texts)})
    return messages


def _without_images(parts: list[Json], images: list[Json]) -> str:
    """Return a result as text that names its images by number, and add those to `images`."""
    lines = []
    for part in map(_chat_part, parts):
        if part.get("type") != "text":
            images.append(part)
        lines.append(part["text"] if part.get("type") == "text" else f"[image {len(images)}, shown below]")
    return "\n".join(lines)


def _message_of_images(images: list[Json]) -> Json:
    labels = ({"type": "text", "text": f"Image {number} from the tools:"} for number in range(1, len(images) + 1))
    return {"role": "user", "content": [part for pair in zip(labels, images, strict=True) for part in pair]}


def to_chat_tools(specs: Sequence[Json] | None) -> list[Json]:
    """Convert a request's tools to those of Chat Completions. Raises `ModelError` for one that is no function."""
    tools = []
    for spec in specs or ():
        if spec["type"] != "function":
            raise ModelError(
                f"Tools of type '{spec['type']}' need the Responses API: use --model-type openai.", status=400
            )
        function = {}
        for key in ("name", "description", "parameters"):
            if (value := spec.get(key)) is not None:
                function[key] = value
        tools.append({"type": "function", "function": function})
    return tools


def _add_to_turn(turn: Json, kind: str, item: Json, reasoning_fields: Sequence[str]) -> None:
    if kind == "message":
        turn["content"] = (turn["content"] or "") + text_of(item["content"])
    elif kind == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        turn.setdefault("tool_calls", []).append({"id": item["call_id"], "type": "function", "function": function})
        turn["content"] = turn["content"] or None
    elif kind == "reasoning":
        for name in reasoning_fields:
            turn[name] = turn.get(name, "") + text_of(item.get("content") or item.get("summary") or "")
    else:
        raise ModelError(f"Items of type '{kind}' need the Responses API: use --model-type openai.", status=400)


def _chat_content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else [_chat_part(part) for part in content]


def _chat_part(part: Json) -> Json:
    match part.get("type"):
        case "input_text" | "output_text":
            return {"type": "text", "text": part["text"]}
        case "input_image":
            if not part.get("image_url"):
                raise ModelError(
                    "An image needs an 'image_url'. One given by 'file_id' needs --model-type openai.", status=400
                )
            detail = {"detail": part["detail"]} if part.get("detail") else {}
            return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
        case "input_video":
            return {"type": "video_url", "video_url": {"url": part["video_url"]}}
        case "input_file":
            return {"type": "file", "file": {key: value for key, value in part.items() if key != "type"}}
    return part


def incomplete_reason(finish: object) -> str | None:
    """Return what cut a reply short, or None if the model ended it, from the finish reason of any API.

    Raises `ValueError` for a reason that is unknown or the server's own, since half an answer is no answer.
    """
    # Gemini's are like "content_filter: SAFETY" and "function_call_filter: MALFORMED_FUNCTION_CALL".
    for name in finish.lower().split(": ") if isinstance(finish, str) else ():
        if name in _FINISHED:
            return None
        if name in _CUT_SHORT:
            return _CUT_SHORT[name]
    raise ValueError(f"the reply ended for the reason {json.dumps(finish)[:80]}")


def from_chat_completion(completion: Json, with_logprobs: bool = True) -> Response:
    """Convert the JSON of a chat completion to a `Response`.

    If the completion is garbled, this raises an error on which `Endpoint` tries the call again.

    The items keep the fields that a server needs back in later turns: Gemini's `extra_content` and OpenRouter's
    `reasoning_details`. An item's `reasoning_fields` names the fields that held the reasoning, even if it was empty.
    In that list, "thinking" stands for parts of the content, as Mistral sends them, and "content" for tags in the text.
    """
    choice = completion["choices"][0]
    if completion.get("error") or choice.get("error"):
        raise ValueError("the server reported an error")
    message = choice.get("message") or {}
    finish = choice.get("finish_reason", "stop")  # Some simple servers never send one.
    incomplete = incomplete_reason(finish)
    if not message and finish.lower() == "stop":
        raise ValueError("the reply has no message")
    text, reasoning = _text_and_reasoning(message.get("content") or message.get("refusal") or "")
    fields = ["thinking"] if reasoning else []
    if message.get("reasoning_content") is not None or message.get("reasoning") is not None:
        fields = [name for name in ("reasoning_content", "reasoning") if message.get(name) is not None]
        reasoning = message.get("reasoning_content") or message.get("reasoning") or reasoning
    calls = message.get("tool_calls") or []
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    if not (text or reasoning or calls or "finish_reason" in choice):
        raise ValueError("the reply is empty, and does not say that the model ended it")
    response = Response.of(
        text,
        reasoning=reasoning if isinstance(reasoning, str) else json.dumps(reasoning),
        tool_calls=list(map(_tool_call, calls)),
        incomplete=incomplete,
        model=completion.get("model") or "",
        usage=_usage(usage) if (usage := completion.get("usage")) else None,
    )
    first = response.output[0]
    if details := message.get("reasoning_details"):
        first["reasoning_details"] = details
    if fields or first["type"] == "reasoning":
        first["reasoning_fields"] = fields or ["content"]
    for place, call in enumerate(calls, -len(calls)):  # The calls are the last items.
        if call.get("extra_content"):
            response.output[place]["extra_content"] = call["extra_content"]
    if message.get("extra_content") and first["type"] != "function_call":
        first["extra_content"] = message["extra_content"]
    if with_logprobs and choice.get("logprobs") and (logprobs := choice["logprobs"].get("content")):
        for item in response.output:
            if item["type"] == "message":
                item["content"][0]["logprobs"] = logprobs
    return response


def _text_and_reasoning(content: str | list[Json]) -> tuple[str, str]:
    """Return the text and the reasoning in a message's content, which some servers send in parts."""
    if isinstance(content, str):
        return content, ""
    text = "".join(part.get("text") or "" for part in content)
    return text, "".join(_text_and_reasoning(part.get("thinking") or "")[0] for part in content)


def _tool_call(call: Json) -> ToolCall:
    function = call["function"]
    name, arguments = str(function.get("name") or ""), function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments)
    return ToolCall(name, arguments, str(call["id"])) if call.get("id") else ToolCall(name, arguments)


def _usage(usage: Json) -> Json:
    """Return the fields of a `Usage`. They are validated together with those of the response."""
    prompt, completion = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    total, cache = usage.get("total_tokens") or prompt + completion, usage.get("prompt_tokens_details") or {}
    reasoning = (usage.get("completion_tokens_details") or usage).get("reasoning_tokens")
    details = {"cached_tokens": cache.get("cached_tokens")}
    if (written := cache.get("cache_write_tokens")) is not None:
        details["cache_write_tokens"] = written
    return {
        "input_tokens": prompt,
        # Gemini and xAI leave reasoning out of `completion_tokens`, but count it in the total and charge for it.
        "output_tokens": max(completion, total - prompt) if prompt else completion,
        "total_tokens": total,
        "input_tokens_details": details,
        "output_tokens_details": {"reasoning_tokens": reasoning},
    }


def to_params(body: Json) -> tuple[Json, Json]:
    """Return a request's Responses parameters, and those that have no counterpart there, such as `stop` and `seed`."""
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
    """Convert a function to a Responses tool. `strict` defaults to on in that API, and to off in Chat Completions."""
    return function | {"type": "function", "strict": bool(function.get("strict"))}


def _items(message: Json) -> Iterator[Item]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        output = _parts(message["content"]) if shows_image(message) else text_of(content)  # vLLM takes images here too.
        yield call_output(ToolCall("", "", message.get("tool_call_id") or ""), output)
    elif role != "assistant":
        yield {"type": "message", "role": role, "content": content if isinstance(content, str) else _parts(content)}
    else:
        *first, last = _turn(message, content)
        yield from (*first, last | _training_fields(message))


def _turn(message: Json, content: Any) -> Iterator[Item]:
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        yield reasoning_item(reasoning)
    if content or not message.get("tool_calls"):
        yield assistant_message(text_of(content))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        yield call_item(ToolCall(function["name"], function.get("arguments", "{}"), call["id"]))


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
    """Convert a response to a chat completion."""
    calls = [
        {"id": one.call_id, "type": "function", "function": {"name": one.name, "arguments": one.arguments}}
        for one in response.tool_calls
    ]
    said = response.as_finished()
    message: Json = {"role": "assistant", "content": said.text or (None if calls else ""), "refusal": None}
    if reasoning := said.reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    if response.output:
        message |= _training_fields(response.output[-1])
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
    head = {"id": new_id("chatcmpl"), "created": int(response.created_at), "model": response.model}
    return head | {"object": "chat.completion", "choices": [choice], "usage": counts}


def to_chunks(completion: Json, with_usage: bool) -> Iterator[Json]:
    """Yield the chunks in which a finished completion is streamed."""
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
