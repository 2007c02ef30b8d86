"""Responses items, as the system prompt and the messages of the Messages API."""

import re
from typing import Any

from gym_core import ModelError, from_model, text_of
from gym_plugins.models.chat.messages import sendable_arguments

Block = dict[str, Any]

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


def add_items(messages: list[dict[str, Any]], items: list[dict[str, Any]]) -> None:
    """The opening system messages become one of that role. One after the first turn is given as the user's."""
    for item in items:
        last_role = messages[-1]["role"] if messages else None
        if item.get("role") in ("system", "developer") and last_role in (None, "system"):
            role, blocks = "system", _content(item["content"])
        else:
            role, blocks = "assistant" if from_model(item) else "user", _blocks(item)
        if role == last_role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})


def take_system(messages: list[dict[str, Any]], instructions: str | None) -> list[Block]:
    """The system prompt, which is removed from the messages."""
    opening = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else []
    return [*_content(instructions or ""), *opening]


def unsupported(what: str) -> ModelError:
    return ModelError(f"{what} cannot be sent to the Messages API.", status=400)


def _blocks(item: dict[str, Any]) -> list[Block]:
    match item.get("type", "message"):
        case "message":
            return _content(item["content"])
        case "reasoning":
            return _thinking(item)
        case "function_call":
            arguments = sendable_arguments(item.get("arguments") or "")
            return [{"type": "tool_use", "id": _id(item), "name": item["name"], "input": arguments}]
        case "function_call_output":
            content = _content(item["output"])
            return [{"type": "tool_result", "tool_use_id": _id(item), **({"content": content} if content else {})}]
        case other:
            raise unsupported(f"An item of type '{other}'")


def _thinking(item: dict[str, Any]) -> list[Block]:
    if not (sealed := item.get("encrypted_content")):
        return []  # Another model's. The API refuses thinking that it has not signed.
    if not item.get("summary"):
        return [{"type": "redacted_thinking", "data": sealed}]
    return [{"type": "thinking", "thinking": text_of(item["summary"]), "signature": sealed}]


def _id(item: dict[str, Any]) -> str:
    return _NOT_IN_AN_ID.sub("_", item["call_id"])


def _content(content: str | list[dict[str, Any]]) -> list[Block]:
    """Without blank text, which the API refuses."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else map(_part, content)
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _part(part: dict[str, Any]) -> Block:
    match part:
        case {"type": "input_text" | "output_text" | "text" | "refusal"}:
            return {"type": "text", "text": text_of([part])}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image", "source": _source(url)}
        case {"type": "input_file", "file_data": str(url)} | {"type": "input_file", "file_url": str(url)}:
            return {"type": "document", "source": _source(url)}
    raise unsupported(f"This content of type '{part.get('type')}'")


def _source(url: str) -> dict[str, str]:
    if header := _DATA_URL.match(url):
        return {"type": "base64", "media_type": header[1], "data": url[header.end() :]}
    return {"type": "url", "url": url}
