"""Which rollouts may be trained on, and their messages as chat templates want them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import BaseModel, Field

from gym_core import ModelError, Rollout, StoredRun, ToolCall, text_of, to_chat_messages, to_chat_tools

Message = dict[str, Any]

_CONTROLS = ("oracle", "noop")
"""Agents whose transcripts are a fixed phrase, whatever they did."""


class Options(BaseModel):
    include_truncated: bool = Field(False, description="Also use rollouts that a limit cut short.")


@dataclass
class Example:
    rollout: Rollout
    reward: float
    prompt: list[Message]
    completion: list[Message]
    """The messages from the model's first turn to its last."""
    tools: str
    """The tools as JSON text, which TRL reads, so that the column has one type whatever their schemas are."""

    def labels(self) -> dict[str, Any]:
        return {"tools": self.tools, "environment": self.rollout.environment, "task_id": self.rollout.task_id}


class _Unfit(Exception):
    """A rollout cannot be trained on. The message is the reason under which it is counted."""


def examples_in(run: StoredRun, options: Options, left_out: Counter[str]) -> Iterator[Example]:
    for rollout in run.rollouts(failures=True):
        try:
            example = _example(rollout, options)
        except _Unfit as reason:
            left_out[str(reason)] += 1
        else:
            yield example


def _example(rollout: Rollout, options: Options) -> Example:
    if not rollout.verdict:
        raise _Unfit("failed")
    if rollout.verdict.masked:
        raise _Unfit("masked")
    if rollout.agent in _CONTROLS:
        raise _Unfit(f"by the agent {rollout.agent}, which uses no model")
    if rollout.truncated and not options.include_truncated:
        raise _Unfit("truncated")
    try:
        request, fields = rollout.request, ["reasoning_content"]
        prompt = to_chat_messages(request.input, request.instructions, reasoning_fields=fields)
        completion = to_chat_messages(rollout.response.output, reasoning_fields=fields)
        tools = json.dumps(to_chat_tools(request.tools), ensure_ascii=False)
    except ModelError:
        raise _Unfit("not plain chat") from None
    while completion and completion[-1]["role"] != "assistant":
        completion.pop()
    if not completion:
        raise _Unfit("empty")
    calls: dict[str, dict[str, str]] = {}
    for message in (*prompt, *completion):
        _for_templates(message, calls)
    return Example(rollout, rollout.verdict.reward, prompt, completion, tools)


def _for_templates(message: Message, calls: dict[str, dict[str, str]]) -> None:
    """Rewrite a message in place for chat templates.

    They need text as content, parsed arguments and a name on each result, and Mistral's needs ids of nine characters.
    """
    if isinstance(parts := message["content"], list) and any(part.get("type") != "text" for part in parts):
        raise _Unfit("not plain chat")
    message["content"] = text_of(parts)
    if message["role"] == "developer":
        message["role"] = "system"
    for call in message.get("tool_calls", ()):
        function, short = call["function"], f"call{len(calls):05}"
        function["arguments"] = _arguments(ToolCall(function["name"], function["arguments"]))
        calls[call["id"]] = calls.get(call["id"], {"tool_call_id": short}) | {"name": function["name"]}
        call["id"] = calls[call["id"]]["tool_call_id"]
    message |= calls.get(message.get("tool_call_id", ""), {})


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = call.parse()
        if orjson.loads(orjson.dumps(arguments)) == arguments:  # No NaN, huge number or endless nesting.
            return arguments
    except (ValueError, TypeError):
        pass
    raise _Unfit("with a malformed tool call")
