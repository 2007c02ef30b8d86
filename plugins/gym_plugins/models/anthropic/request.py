"""Converting a request to the Messages API: its conversation, its tools and its settings."""

import re
from typing import Any

from gym_core import ModelError, from_model, text_of
from gym_plugins.models.chat import sendable_arguments

Block = dict[str, Any]

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


def add_items(messages: list[dict[str, Any]], items: list[dict[str, Any]]) -> None:
    """Append the items to the messages.

    The opening system messages become one message of that role. A later system message is sent as the user's.
    """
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
    """Remove the opening system message, and return the system prompt, which starts with the instructions."""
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
    if not (signature := item.get("encrypted_content")):
        return []  # Another model's. The API refuses thinking that it has not signed.
    if not item.get("summary"):
        return [{"type": "redacted_thinking", "data": signature}]
    return [{"type": "thinking", "thinking": text_of(item["summary"]), "signature": signature}]


def _id(item: dict[str, Any]) -> str:
    return _NOT_IN_AN_ID.sub("_", item["call_id"])


def _content(content: str | list[dict[str, Any]]) -> list[Block]:
    """Return the blocks of an item's content, without blank text, which the API refuses."""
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


_STATEFUL = ("background", "context_management", "conversation", "max_tool_calls", "previous_response_id", "prompt")
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


def to_parameters(params: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return a request body without its model and conversation. What `params` sets wins over `defaults`."""
    if named := [name for name in _STATEFUL if params.get(name)]:
        raise unsupported(f"'{named[0]}'")
    body = defaults | {name: params[name] for name in ("temperature", "top_p") if name in params}
    if limit := params.get("max_output_tokens"):
        body["max_tokens"] = limit
    if user := params.get("safety_identifier") or params.get("user"):
        body["metadata"] = {"user_id": user}
    if params.get("tools"):
        body |= _tools(params)
    output = {}
    if (effort := params.get("reasoning", {}).get("effort")) == "none":
        body["thinking"] = {"type": "disabled"}
    elif effort:
        body.setdefault("thinking", {"type": "adaptive"})
        output["effort"] = "low" if effort == "minimal" else effort
    form = params.get("text", {}).get("format") or {"type": "text"}
    if form["type"] == "json_schema":
        output["format"] = {"type": "json_schema", "schema": form["schema"]}
    elif form["type"] != "text":
        raise unsupported(f"The format '{form['type']}', which has no schema,")
    return body | ({"output_config": body.get("output_config", {}) | output} if output else {})


def _tools(params: dict[str, Any]) -> dict[str, Any]:
    tools, asked = [_tool(spec) for spec in params["tools"]], params.get("tool_choice", "auto")
    if isinstance(asked, dict) and "tools" in asked:  # There is no such choice, so the others are not offered.
        allowed = {one.get("name") for one in asked["tools"]}
        tools, asked = [one for one in tools if one["name"] in allowed], asked.get("mode", "auto")
    choice: dict[str, Any]
    if isinstance(asked, dict) and "name" in asked:
        choice = {"type": "tool", "name": asked["name"]}
    elif isinstance(asked, str) and asked in _CHOICES:
        choice = {"type": _CHOICES[asked]}
    else:
        raise unsupported("This 'tool_choice'")
    if params.get("parallel_tool_calls") is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    return {"tools": tools, "tool_choice": choice}


def _tool(spec: dict[str, Any]) -> dict[str, Any]:
    if spec["type"] != "function":
        raise unsupported(f"A tool of type '{spec['type']}'")
    described = {"description": spec["description"]} if spec.get("description") else {}
    return {"name": spec["name"], **described, "input_schema": {"type": "object"} | (spec.get("parameters") or {})}
