"""Converting requests and responses between NeMo Gym's full form, with every default and null, and our plain one."""

from collections.abc import Mapping
from typing import Any

from gym_core.schema.items import Item, new_id, user_message
from gym_core.schema.response import Response

Json = dict[str, Any]

_SHARED = """
    background conversation instructions max_output_tokens max_tool_calls metadata moderation previous_response_id
    prompt prompt_cache_key prompt_cache_retention reasoning safety_identifier service_tier temperature text
    top_logprobs top_p truncation user
""".split()  # noqa: SIM905
_DEFAULTS: Json = dict.fromkeys(_SHARED) | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
_PARAMS = _DEFAULTS | dict.fromkeys(("context_management", "include", "model", "store", "stream", "stream_options"))
_RESPONSE = _DEFAULTS | {"object": "response"} | dict.fromkeys(("completed_at", "error", "incomplete_details", "usage"))
_ITEMS: dict[str, Json] = {
    "message": {"type": "message", "phase": None},
    "function_call": dict.fromkeys(("id", "status", "namespace")),
    "function_call_output": dict.fromkeys(("id", "status")),
}
_TOOL = {"type": "function", "parameters": None, "strict": None}


def plain_params(params: Mapping[str, Any]) -> Json:
    """Return request parameters without nulls, which model servers refuse, and without NeMo Gym's defaults."""
    plain = {name: one for name, one in params.items() if one is not None and _DEFAULTS.get(name, ...) != one}
    if params.get("tools") is not None and len(params) < len(_PARAMS):
        plain["tools"] = params["tools"]  # In a request written by hand, an empty list means no tools.
    for name in ("input", "tools"):
        if isinstance(plain.get(name), list):
            plain[name] = [_plain(one) for one in plain[name]]
    return plain


def plain_response(response: Mapping[str, Any]) -> Json:
    return _plain(response) | {"output": [_plain(item) for item in response["output"]]}


def response_in(body: Mapping[str, Any]) -> Response:
    """Return the `response` field of a request or a reply as a `Response`."""
    return Response.model_validate(plain_response(body["response"]))


def acceptable_params(params: Mapping[str, Any]) -> Json:
    """Return request parameters in which each function tool has the fields that NeMo Gym requires."""
    tools = [_TOOL | one if one.get("type", "function") == "function" else one for one in params.get("tools") or ()]
    return {**params, **({"tools": tools} if tools else {})}


def full_params(params: Mapping[str, Any]) -> Json:
    given = params.get("input") or []
    items = [user_message(given)] if isinstance(given, str) else given
    return _PARAMS | acceptable_params(params) | {"input": [_full_item(item) for item in items]}


def full_response(response: Mapping[str, Any], params: Mapping[str, Any]) -> Json:
    """Return a response in NeMo Gym's full form, which echoes the settings of its request."""
    full: Json = _RESPONSE | {name: one for name, one in params.items() if name in _DEFAULTS and one is not None}
    full |= {name: one for name, one in response.items() if one is not None}
    full["tools"] = [_TOOL | {"defer_loading": None} | one if "name" in one else one for one in full["tools"]]
    full["output"] = [_full_item(_identified(item)) for item in full["output"]]
    if usage := full["usage"]:
        full["usage"] = usage | {
            "input_tokens_details": {"cached_tokens": None} | (usage.get("input_tokens_details") or {}),
            "output_tokens_details": {"reasoning_tokens": None} | (usage.get("output_tokens_details") or {}),
        }
    if (reason := (full["incomplete_details"] or {}).get("reason")) and reason != "content_filter":
        cut = reason in ("max_output_tokens", "context_overflow")  # OpenAI's type knows no other reason.
        full["incomplete_details"] = {"reason": "max_output_tokens"} if cut else None
    return full


def _plain(value: Mapping[str, Any]) -> Json:
    plain = {name: one for name, one in value.items() if one is not None}
    if isinstance(plain.get("content"), list):
        plain["content"] = [_plain(part) for part in plain["content"]]
    return plain


def _identified(item: Item) -> Item:
    if item.get("type") == "reasoning":
        return {"id": new_id("rs"), "summary": []} | item
    if item.get("role") == "assistant" and isinstance(item.get("content"), list):
        return {"id": new_id("msg"), "status": "completed"} | item
    return item


def _full_item(item: Item) -> Item:
    full = _ITEMS.get(item.get("type", "message"), {}) | item
    if item.get("role") == "assistant" and isinstance(item.get("content"), list):
        defaults: Json = {"annotations": [], "logprobs": None}
        full["content"] = [defaults | part if part.get("type") == "output_text" else part for part in item["content"]]
    return full
