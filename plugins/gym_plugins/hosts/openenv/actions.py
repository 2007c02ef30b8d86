"""Turning a server's actions into tools, and its observations into text."""

import json
from typing import Any

from gym_core import GymError, ToolCall, ToolError, Unavailable

STEP = "step"

_LARGEST_ACTION = 1 << 20
_DEEPEST_ACTION = 64


def fields_of(schema: dict[str, Any]) -> dict[str, Any]:
    """Return an action's fields without `metadata`, which is for the trainer and not for the model."""
    return {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}


def is_mcp(schema: dict[str, Any]) -> bool:
    """Return True if the actions are `list_tools` and `call_tool`. A server with the bare base class takes them too."""
    fields = fields_of(schema)
    if not fields:
        return schema.get("title") == "Action"
    return fields.get("type", {}).get("default") in ("call_tool", "list_tools")


def step_tool(schema: dict[str, Any]) -> dict[str, Any]:
    parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
    description = f"Take one action and see what follows. {schema.get('description', '')}".strip()
    return {"name": STEP, "description": description, "parameters": parameters | {"properties": fields_of(schema)}}


def mcp_tool(listed: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {}} | listed["input_schema"]
    return {"name": listed["name"], "description": listed.get("description") or "", "parameters": parameters}


def text_field(schema: dict[str, Any]) -> str:
    """Return the name of the one field that a reply fills."""
    fields = fields_of(schema)
    needed = schema.get("required") or list(fields)
    if is_mcp(schema) or len(needed) != 1 or fields.get(needed[0], {}).get("type") != "string":
        raise GymError(
            f"actions=text needs an action with one string to fill in, and this one has: {', '.join(fields)}. "
            "Use actions=tool."
        )
    return str(needed[0])


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        return call.parse()
    except (ValueError, RecursionError) as error:
        quoted = call.arguments[:500].encode(errors="replace").decode()
        raise ToolError(f"Invalid action: {error}. You sent: {quoted}") from None


def check_sendable(action: dict[str, Any]) -> None:
    """Refuse an action that would end the session, or the model's mistake would become a failure."""
    level: list[Any] = [action]
    for _ in range(_DEEPEST_ACTION):
        groups = (one.values() if isinstance(one, dict) else one for one in level)
        level = [child for group in groups for child in group if isinstance(child, dict | list)]
    try:
        if level:
            raise ValueError(f"it is nested more than {_DEEPEST_ACTION} deep")
        if len(json.dumps(action, ensure_ascii=False, allow_nan=False).encode()) > _LARGEST_ACTION:
            raise ValueError("it is larger than 1 MiB")
    except ValueError as error:
        raise ToolError(f"Invalid action: {error}.") from None


def observation_text(observation: dict[str, Any]) -> str:
    """Return an observation's one string, or else its JSON. The reward and `metadata` are kept from the model."""
    fields = {name: value for name, value in observation.items() if name not in ("metadata", "reward", "done")}
    if len(fields) == 1 and isinstance(text := next(iter(fields.values())), str):
        return text
    return json.dumps(fields, ensure_ascii=False) if fields else ""


def tool_result(observation: dict[str, Any]) -> str:
    """Return the text of an MCP-style call's result. Raises `ToolError` for an error that the model caused."""
    if error := observation.get("error"):
        error = error if isinstance(error, dict) else {"message": error}
        if error.get("error_type") == "transport_error":
            raise Unavailable(f"A tool of the OpenEnv server gave no result: {error.get('message')}")
        raise ToolError(str(error.get("message")))
    if "result" not in observation:
        return observation_text(observation)
    result = observation["result"]
    if not (isinstance(result, dict) and isinstance(result.get("content"), list) and "is_error" in result):
        return observation_text({"result": result})
    text = "\n".join(block.get("text", f"[{block.get('type')}, not shown]") for block in result["content"])
    if result["is_error"]:
        raise ToolError(text)
    return text or observation_text(result.get("structured_content") or {})
