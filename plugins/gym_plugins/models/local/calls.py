"""Finding tool calls in generated text, in time linear in its length.

A call that cannot be read is still a call. Its arguments are the raw text, so the model is told of its mistake.
"""

import json
import re
from typing import Any

from gym_core import ToolCall

MARKERS = ("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|python_tag|>")
UNREADABLE = "unreadable_tool_call"
"""The name given to a call that has none to be found."""

Tools = list[dict[str, Any]]

# A tag inside a JSON string is data. A string also ends with its line, so one stray quote cannot swallow later calls.
_TAGGED = re.compile(
    r"""<tool_call>\s*+(
        <function=(?>(?:[^<]++|<(?!/?tool_call>))*)
        | (?>(?:[^"<]++ | "(?>(?:[^"\\\n]++|\\.?)*)"? | <(?!/?tool_call>))*)
    )(?:</tool_call>)?""",
    re.VERBOSE,
)
_NAME = re.compile(r"""["']name["']\s*+:\s*+["']([\w.-]++)["']""")
_BARE = re.compile(r'\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([^"]*)"\s*[,;]\s*"(?:parameters|arguments)"')
_FUNCTION = re.compile(r"<function=([^<>]++)>")
_PARAMETER = re.compile(r"\s*+<parameter=([^<>]++)>(.*?)</parameter>", re.DOTALL)
_GAP = re.compile(r"[\s;]*")


def split_calls(text: str, tools: Tools) -> tuple[str, list[ToolCall]]:
    """Return the prose and the calls in an answer that has no reasoning left in it. Without tools, all is prose."""
    if not tools:
        return text, []
    if _is_bare_call(text.lstrip(), tools):
        return "", _json_calls(text)
    found = [(text.find(marker), marker) for marker in ("<tool_call>", "[TOOL_CALLS]", "<|python_tag|>")]
    match min(((at, marker) for at, marker in found if at >= 0), default=(0, None))[1]:
        case "<tool_call>":
            pieces = _TAGGED.split(text)
            return "".join(pieces[::2]).strip(), [call for body in pieces[1::2] for call in _tagged(body, tools)]
        case "[TOOL_CALLS]":
            prose, *bodies = text.split("[TOOL_CALLS]")
            return prose.strip(), [call for body in bodies for call in _mistral(body)]
        case "<|python_tag|>":
            prose, _, body = text.partition("<|python_tag|>")
            return prose.strip(), _json_calls(body)
    return text, []


def _is_bare_call(text: str, tools: Tools) -> bool:
    """Return True for a call of Llama 3, which has no marker. Only a tool's name tells it from an answer in JSON."""
    start = _BARE.match(text)
    return start is not None and any(tool["function"]["name"] == start[1] for tool in tools)


def _tagged(body: str, tools: Tools) -> list[ToolCall]:
    return [_xml_call(body.strip(), tools)] if body.startswith("<function=") else _json_calls(body)


def _mistral(body: str) -> list[ToolCall]:
    head, marker, arguments = body.partition("[ARGS]")
    if marker and not head.lstrip().startswith(("[", "{")):
        return [ToolCall(head.partition("[CALL_ID]")[0].strip() or UNREADABLE, arguments.strip())]
    return _json_calls(body)


def _json_calls(body: str) -> list[ToolCall]:
    """Return the calls in one object, a list of them, or several in a row. If any part is not JSON, none is run."""
    body = body.strip()
    decoder, position = json.JSONDecoder(), 0
    calls: list[ToolCall] = []
    try:
        while position < len(body):
            value, end = decoder.raw_decode(body, position)
            calls += map(_json_call, value if isinstance(value, list) else [value])
            position = gap.end() if (gap := _GAP.match(body, end)) else end
    except (ValueError, RecursionError):
        name = _NAME.search(body)
        return [ToolCall(name[1] if name else UNREADABLE, body)]
    return calls or [ToolCall(UNREADABLE, body)]


def _json_call(value: Any) -> ToolCall:
    match value:
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments} if name:
            return ToolCall(name, arguments if isinstance(arguments, str) else _dumps(arguments))
        case {"name": str(name), **rest} if name and not rest:
            return ToolCall(name)
    return ToolCall(UNREADABLE, _dumps(value))


def _xml_call(body: str, tools: Tools) -> ToolCall:
    if not (function := _FUNCTION.match(body)):
        return ToolCall(UNREADABLE, body)
    name, position, arguments = function[1], function.end(), {}
    spec: Any = next((tool["function"] for tool in tools if tool["function"]["name"] == name), {})
    schemas = spec.get("parameters", {}).get("properties") or {}
    while parameter := _PARAMETER.match(body, position):
        arguments[parameter[1]] = _typed(parameter[2].removeprefix("\n").removesuffix("\n"), schemas.get(parameter[1]))
        position = parameter.end()
    if body[position:].strip() != "</function>":
        return ToolCall(name, body)
    return ToolCall(name, "{" + ", ".join(f"{_dumps(key)}: {value}" for key, value in arguments.items()) + "}")


def _typed(text: str, schema: Any) -> str:
    """Convert a value of the XML style to JSON. It has no quotes, so only the schema tells 7 from "7"."""
    if not _allows_string(schema):
        literal = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text)
        try:
            return _dumps(json.loads(literal))
        except (ValueError, RecursionError):
            pass  # As a string it reaches the tool's own check, which tells the model.
    return _dumps(text)


def _allows_string(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    choices = schema.get("anyOf") or schema.get("oneOf") or ()
    return "string" in (schema.get("type") or ()) or any(map(_allows_string, choices))


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
