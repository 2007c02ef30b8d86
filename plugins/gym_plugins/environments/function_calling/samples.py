"""Right and wrong calls for a task. The audit tries them, and validation uses them to check that a row is solvable."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from gym_core import ToolCall
from gym_plugins.environments.function_calling.expected import Expected, example
from gym_plugins.environments.function_calling.functions import Function, tool_name

Calls = list[dict[str, Any]]


def right_calls(
    expected: Sequence[Expected], functions: Sequence[Function], *, last: bool = False, short: bool = False
) -> Calls:
    """Return correct calls, with the first accepted values or the `last`. `short` omits every optional argument."""
    parameters = {one.name: one.parameters for one in functions}
    calls = []
    for call in expected:
        schema = parameters[call.name]
        wanted = schema.get("required", ()) if short else schema.get("properties", {})
        kept = {name: one for name, one in call.arguments.items() if name in wanted or not one.optional}
        calls.append({"tool": tool_name(call.name), "arguments": example(kept, last=last)})
    return calls


def as_tool_calls(calls: Calls) -> list[ToolCall]:
    return [ToolCall(call["tool"], json.dumps(call["arguments"])) for call in calls]


def wrong_calls(right: Calls) -> Iterator[tuple[str, Calls]]:
    """Yield wrong variants of the right calls, each with a name. `right` must have no optional argument."""
    first, *others = right
    arguments = first["arguments"]
    yield "every call made twice", right * 2
    yield "an invented function", [first | {"tool": f"{first['tool']}_v2"}, *others]
    yield "an invented argument", [first | {"arguments": arguments | {"invented_argument": True}}, *others]
    if others:
        yield "a call left out", others
    if arguments:
        name = next(iter(arguments))
        fewer = {other: value for other, value in arguments.items() if other != name}
        yield "a missing argument", [first | {"arguments": fewer}, *others]
        yield "a changed argument", [first | {"arguments": arguments | {name: _changed(arguments[name])}}, *others]


def _changed(value: Any) -> Any:
    if isinstance(value, str):
        return f"anything but {value}"
    if isinstance(value, list):
        return [*value, *(value or [0])]
    return 2 * abs(value) + 7919 if type(value) in (int, float) else [value]
