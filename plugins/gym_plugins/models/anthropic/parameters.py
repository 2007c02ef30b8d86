"""A request's tools and settings, as the parameters of the Messages API."""

from typing import Any

from gym_plugins.models.anthropic.messages import unsupported

_STATEFUL = ("background", "context_management", "conversation", "max_tool_calls", "previous_response_id", "prompt")
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


def to_parameters(params: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """All of a body but its model and its conversation. What `params` sets wins over `defaults`."""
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
