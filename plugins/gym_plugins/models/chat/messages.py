"""Responses items and tools, as the messages and tools of Chat Completions and of chat templates."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json

from gym_core import ModelError, Request
from gym_plugins.models.chat.reply import EXTRA_CONTENT

Message = dict[str, Any]


def to_messages(
    request: Request, reasoning_fields: Sequence[str] = ("reasoning_content", "reasoning"), carried: Sequence[str] = ()
) -> list[Message]:
    """The conversation. The model's earlier reasoning goes into each of `reasoning_fields`.

    The `carried` fields of the model's items are copied to its messages.
    """
    messages: list[Message] = []
    add_items(messages, request.input, reasoning_fields, carried)
    return instructed(messages, request.instructions)


def add_items(
    messages: list[Message], items: list[dict[str, Any]], reasoning_fields: Sequence[str], carried: Sequence[str]
) -> None:
    """Adjacent items of the model fold into one message."""
    for item in items:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": _content(item["output"])})
        elif kind == "message" and item["role"] != "assistant":
            messages.append({"role": item["role"], "content": _content(item["content"])})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            _fold(messages[-1], kind, item, reasoning_fields)
            for name in carried:
                if name in item:
                    is_the_calls = name == EXTRA_CONTENT and kind == "function_call"
                    (messages[-1]["tool_calls"][-1] if is_the_calls else messages[-1])[name] = item[name]


def sendable_arguments(arguments: str) -> dict[str, Any]:
    """Return a call's arguments, or an empty dict if they are malformed or nested hundreds deep.

    Servers parse the calls in a conversation, and refuse all of it if the model has written one badly.
    """
    try:
        parsed = from_json(arguments.encode(), allow_inf_nan=False)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def instructed(messages: list[Message], instructions: str | None) -> list[Message]:
    """The instructions are joined with the opening system messages, since many templates take only one."""
    if instructions:
        texts = [instructions]
        while messages and messages[0]["role"] in ("system", "developer"):
            texts.append(_text(messages.pop(0)["content"]))
        messages.insert(0, {"role": "system", "content": "\n\n".join(texts)})
    return messages


def to_tools(request: Request) -> list[dict[str, Any]]:
    tools = []
    for spec in request.tools or ():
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


def _fold(turn: Message, kind: str, item: dict[str, Any], reasoning_fields: Sequence[str]) -> None:
    if kind == "message":
        turn["content"] = (turn["content"] or "") + _text(item["content"])
    elif kind == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        turn.setdefault("tool_calls", []).append({"id": item["call_id"], "type": "function", "function": function})
        turn["content"] = turn["content"] or None
    elif kind == "reasoning":
        for name in reasoning_fields:
            turn[name] = turn.get(name, "") + _text(item.get("content") or item.get("summary") or "")
    else:
        raise ModelError(f"Items of type '{kind}' need the Responses API: use --model-type openai.", status=400)


def _text(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


def _content(content: str | list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: dict[str, Any]) -> dict[str, Any]:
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
