"""Converting a reply of the Messages API to a `Response`. Blocks keep their order, in which they must be sent back."""

import json
import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gym_core import Response, ToolCall, Usage, incomplete_reason

_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def to_response(reply: dict[str, Any] | list[dict[str, Any]]) -> Response:
    """Read a message, or the events of a streamed one. Raises what `Endpoint.post` takes for a garbled reply."""
    message = _assemble(reply) if isinstance(reply, list) else reply
    if message.get("error") or not (message["content"] or "stop_reason" in message):
        raise ValueError("the server gave no finished message")
    incomplete = incomplete_reason(message.get("stop_reason", "end_turn"))
    output: list[dict[str, Any]] = []
    for block in _join_texts(message["content"]):
        match block["type"]:
            case "text":
                if not output or output[-1]["type"] != "message":
                    output += Response.of().output
                output[-1]["content"][0]["text"] += block["text"]
            case "thinking":
                summary = {"type": "summary_text", "text": str(block["thinking"] or "")}
                output.append(_reasoning([summary], block.get("signature")))
            case "redacted_thinking":
                output.append(_reasoning([], block["data"]))
            case "tool_use":
                arguments = block.get("partial_json") or json.dumps(block["input"], ensure_ascii=False)
                call = ToolCall(str(block["name"]), str(arguments), block["id"])
                output += Response.of(tool_calls=[call]).output
    response = Response.of(
        incomplete=incomplete,
        model=message.get("model") or "",
        usage=_usage(message["usage"]) if message.get("usage") else None,
    )
    response.output = output or response.output
    return response


def _assemble(events: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the message that a stream's events build. A call's arguments stay as written, in `partial_json`."""
    message: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"] | {"stop_reason": None}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if field := _DELTAS.get(event["delta"]["type"]):
                pieces.setdefault((event["index"], field), []).append(event["delta"][field])
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
            case "error":
                raise ValueError("the stream ended with an error")
    for (index, field), texts in pieces.items():
        blocks[index][field] = (blocks[index].get(field) or "") + "".join(texts)
    return message | {"content": list(blocks.values()), "stop_reason": message["stop_reason"]}


def _join_texts(blocks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the blocks with adjacent texts joined, since each citation breaks a sentence into blocks."""
    for is_text, run in groupby(blocks, lambda block: block["type"] == "text"):
        if is_text:
            yield {"type": "text", "text": "".join(block["text"] for block in run)}
        else:
            yield from run


def _reasoning(summary: list[dict[str, str]], signature: str | None) -> dict[str, Any]:
    return {"type": "reasoning", "id": f"rs_{os.urandom(12).hex()}", "summary": summary, "encrypted_content": signature}


def _usage(usage: dict[str, Any]) -> Usage:
    """Convert the usage. Our `input_tokens` includes what was read from or written to the cache, unlike Anthropic's."""
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    prompt, reply = (usage.get("input_tokens") or 0) + read + written, usage.get("output_tokens") or 0
    details = {"cached_tokens": read, "cache_write_tokens": written}
    if for_an_hour := (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"):  # These cost more.
        details["cache_write_1h_tokens"] = for_an_hour
    return Usage(
        input_tokens=prompt,
        output_tokens=reply,
        total_tokens=prompt + reply,
        input_tokens_details=details,
        output_tokens_details={"reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens")},
    )
