"""Tools, calls and system messages as ordinary text, for a chat template that has no place for them."""

import json
from typing import Any

from gym_plugins.models.chat.messages import Message

_HOW_TO_CALL = (
    "To use one, reply in this form and wait for the result:\n"
    '<tool_call>\n{"name": "NAME OF THE TOOL", "arguments": {"NAME OF AN ARGUMENT": "ITS VALUE"}}\n</tool_call>'
)


def tools_as_text(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """Describe the tools at the end of the system message."""
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    note = f"You have these tools:\n{listing}\n\n{_HOW_TO_CALL}"
    if messages and messages[0]["role"] == "system":
        return [messages[0] | {"content": _joined(messages[0]["content"], note)}, *messages[1:]]
    return [{"role": "system", "content": note}, *messages]


def system_as_user(messages: list[Message]) -> list[Message]:
    return _merged([message | {"role": "user"} if message["role"] == "system" else message for message in messages])


def calls_as_text(messages: list[Message]) -> list[Message]:
    """Write calls into the assistant's text, and results into the user's."""
    converted = []
    for message in map(dict, messages):
        for call in message.pop("tool_calls", ()):
            name, arguments = json.dumps(call["function"]["name"]), call["function"]["arguments"] or "{}"
            block = f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'
            message["content"] = _joined(message["content"], block)
        if message["role"] == "tool":
            content = _joined(_joined("<tool_response>", message["content"], "\n"), "</tool_response>", "\n")
            message = {"role": "user", "content": content}
        converted.append(message)
    return _merged(converted)


def _merged(messages: list[Message]) -> list[Message]:
    """Adjacent user messages as one, because some templates insist that the roles take turns."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1]["role"] == message["role"] == "user":
            message = message | {"content": _joined(merged.pop()["content"], message["content"])}
        merged.append(message)
    return merged


def _joined(first: Any, second: Any, gap: str = "\n\n") -> Any:
    """Two contents as one. Each is a string or, with images, a list of parts."""
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second if first else second
    return [
        part
        for content in (first, gap, second)
        for part in ([{"type": "text", "text": content}] if isinstance(content, str) else content)
    ]
