"""A chat completion as a Response."""

import json
from typing import Any

from gym_core import Response, ToolCall

REASONING_DETAILS = "reasoning_details"
"""OpenRouter's signed reasoning, which Claude and Gemini need back unchanged after a tool call."""

_CUT_SHORT = {"length": "max_output_tokens", "model_length": "context_overflow", "content_filter": "content_filter"}


def to_response(completion: dict[str, Any], with_logprobs: bool = True) -> Response:
    """Raises what `Endpoint.post` takes for a garbled reply."""
    choice = completion["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    if finish in ("error", "abort") or choice.get("error"):  # Half an answer from a failed server is no answer.
        raise ValueError("the server gave up on this request")
    text, reasoning = _texts(message.get("content") or message.get("refusal") or "")
    reasoning = message.get("reasoning_content") or message.get("reasoning") or reasoning
    response = Response.of(
        text,
        reasoning=reasoning if isinstance(reasoning, str) else json.dumps(reasoning),
        tool_calls=[_call(call) for call in calls] if (calls := message.get("tool_calls")) else (),
        incomplete=_CUT_SHORT.get(finish),
        model=completion.get("model") or "",
        usage=_usage(usage) if (usage := completion.get("usage")) else None,
    )
    if details := message.get(REASONING_DETAILS):
        response.output[0][REASONING_DETAILS] = details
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
    reasoning = (usage.get("completion_tokens_details") or usage).get("reasoning_tokens")
    return {
        "input_tokens": prompt,
        "output_tokens": completion,
        "total_tokens": usage.get("total_tokens") or prompt + completion,
        "input_tokens_details": {"cached_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens")},
        "output_tokens_details": {"reasoning_tokens": reasoning},
    }
