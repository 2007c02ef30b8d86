"""A message of the Messages API as a Response. Blocks keep their order, in which they must be sent back."""

import json
import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gym_core import Response, ToolCall, Usage

_FINISHED = (None, "end_turn", "stop_sequence", "tool_use")
_CUT_SHORT = {
    "max_tokens": "max_output_tokens",
    "model_context_window_exceeded": "context_overflow",
    "refusal": "content_filter",
}


def to_response(message: dict[str, Any]) -> Response:
    """Raises what `Endpoint.post` takes for a garbled reply."""
    if (stop := message.get("stop_reason")) == "schema_enforcement_failed":  # The API says to discard it.
        raise ValueError("the server did not hold the model to the schema")
    output: list[dict[str, Any]] = []
    for block in _joined(message["content"]):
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
                call = ToolCall(str(block["name"]), json.dumps(block["input"], ensure_ascii=False), block["id"])
                output += Response.of(tool_calls=[call]).output
    response = Response.of(
        incomplete=None if stop in _FINISHED else _CUT_SHORT.get(str(stop), stop),
        model=message.get("model") or "",
        usage=_usage(message["usage"]) if message.get("usage") else None,
    )
    response.output = output or response.output
    return response


def _joined(blocks: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Adjacent texts as one, since each citation breaks a sentence into blocks."""
    for is_text, run in groupby(blocks, lambda block: block["type"] == "text"):
        alike = list(run)
        yield from [{"type": "text", "text": "".join(block["text"] for block in alike)}] if is_text else alike


def _reasoning(summary: list[dict[str, str]], sealed: str | None) -> dict[str, Any]:
    return {"type": "reasoning", "id": f"rs_{os.urandom(12).hex()}", "summary": summary, "encrypted_content": sealed}


def _usage(usage: dict[str, Any]) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it. Ours has all three."""
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    prompt, reply = (usage.get("input_tokens") or 0) + read + written, usage.get("output_tokens") or 0
    return Usage(
        input_tokens=prompt,
        output_tokens=reply,
        total_tokens=prompt + reply,
        input_tokens_details={"cached_tokens": read, "cache_write_tokens": written},
        output_tokens_details={"reasoning_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens")},
    )
