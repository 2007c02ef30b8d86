"""What passes between a model and a server: a call's arguments, and its result as text."""

import json
from typing import Any

from mcp import types

from gym_core import ToolCall, ToolError

_LONGEST_ARGUMENTS = 1 << 20
_DEEPEST_ARGUMENTS = 64


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Refuses what would break the connection, which would turn the model's mistake into a failure."""
    try:
        arguments = call.parse()
        if len(json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()) > _LONGEST_ARGUMENTS:
            raise ValueError("they are larger than 1 MiB")
    except (ValueError, RecursionError) as error:
        quoted = call.arguments[:500].encode(errors="replace").decode()
        raise ToolError(f"Invalid tool call arguments: {error}. You sent: {quoted}") from None
    level: list[Any] = [arguments]
    for _ in range(_DEEPEST_ARGUMENTS):
        groups = (one.values() if isinstance(one, dict) else one for one in level)
        level = [child for group in groups for child in group if isinstance(child, dict | list)]
    if level:
        raise ToolError(f"Invalid tool call arguments: they are nested more than {_DEEPEST_ARGUMENTS} deep.")
    return arguments


def shown(result: types.CallToolResult) -> str:
    """A line for each block. Structured content repeats the text by convention, so it is shown only in its absence."""
    lines = [_line(block) for block in result.content]
    if result.structured_content is not None and not any(block.type == "text" for block in result.content):
        lines.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(lines)


def _line(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return f"[{block.type}: {block.mime_type}, {_size(block.data)} bytes, not shown]"
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.name}, {block.uri}]" + (f" {block.description}" if block.description else "")
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource: {resource.uri}]\n{resource.text}"
    return f"[resource: {resource.uri}, {resource.mime_type or 'binary'}, {_size(resource.blob)} bytes, not shown]"


def _size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4
