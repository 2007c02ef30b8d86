"""A chat completion as a Response."""

import json
from typing import Any

from gym_core import Response, ToolCall

REASONING_DETAILS = "reasoning_details"
"""OpenRouter's signed reasoning, which Claude and Gemini need back unchanged after a tool call."""
EXTRA_CONTENT = "extra_content"
"""Gemini's thought signature, on a call or a message. It refuses a conversation whose calls lack theirs."""
REASONING_FIELDS = "reasoning_fields"
"""On a turn's first item: the fields of the server's message that held its reasoning, even if that was empty."""
THINKING_PARTS, THINK_TAGS = "thinking", "content"
"""In `REASONING_FIELDS`: the reasoning was in parts of the content, as Mistral sends it, or in the text itself."""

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


def cut_short_by(finish: object) -> str | None:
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


def to_response(completion: dict[str, Any], with_logprobs: bool = True) -> Response:
    """Raises what `Endpoint.post` takes for a garbled reply."""
    choice = completion["choices"][0]
    if completion.get("error") or choice.get("error"):
        raise ValueError("the server reported an error")
    message = choice.get("message") or {}
    finish = choice.get("finish_reason", "stop")  # Some simple servers never send one.
    incomplete = cut_short_by(finish)
    if not message and finish.lower() == "stop":
        raise ValueError("the reply has no message")
    text, reasoning = _texts(message.get("content") or message.get("refusal") or "")
    fields = [name for name in ("reasoning_content", "reasoning") if message.get(name) is not None]
    fields = fields or ([THINKING_PARTS] if reasoning else [])
    reasoning = message.get("reasoning_content") or message.get("reasoning") or reasoning
    calls = message.get("tool_calls") or ([{"function": old}] if (old := message.get("function_call")) else ())
    if not (text or reasoning or calls or "finish_reason" in choice):
        raise ValueError("the reply is empty, and does not say that the model ended it")
    response = Response.of(
        text,
        reasoning=reasoning if isinstance(reasoning, str) else json.dumps(reasoning),
        tool_calls=[_call(call) for call in calls],
        incomplete=incomplete,
        model=completion.get("model") or "",
        usage=_usage(usage) if (usage := completion.get("usage")) else None,
    )
    first = response.output[0]
    if details := message.get(REASONING_DETAILS):
        first[REASONING_DETAILS] = details
    if fields or first["type"] == "reasoning":
        first[REASONING_FIELDS] = fields or [THINK_TAGS]
    for item, call in zip(reversed(response.output), reversed(calls), strict=False):
        if call.get(EXTRA_CONTENT):
            item[EXTRA_CONTENT] = call[EXTRA_CONTENT]
    if message.get(EXTRA_CONTENT) and first["type"] != "function_call":
        first[EXTRA_CONTENT] = message[EXTRA_CONTENT]
    if with_logprobs and choice.get("logprobs") and (logprobs := choice["logprobs"].get("content")):
        for item in response.output:
            if item["type"] == "message":
                item["content"][0]["logprobs"] = logprobs
    return response


def _texts(content: str | list[dict[str, Any]]) -> tuple[str, str]:
    """The text and the reasoning in a message's content. Some servers send it in parts."""
    if isinstance(content, str):
        return content, ""
    text = "".join(part.get("text") or "" for part in content)
    return text, "".join(_texts(part.get("thinking") or "")[0] for part in content)


def _call(call: dict[str, Any]) -> ToolCall:
    function = call["function"]
    name, arguments = str(function.get("name") or ""), function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments)
    return ToolCall(name, arguments, str(call["id"])) if call.get("id") else ToolCall(name, arguments)


def _usage(usage: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Usage`, which are checked with those of the response."""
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
