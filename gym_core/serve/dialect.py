"""What clients that stream the Responses API, such as Codex, send and expect, in a form that any model type takes."""

from typing import Any

from gym_core.serve import bodies
from gym_core.serve.site import check

Json = dict[str, Any]
Names = dict[str, Json]
"""By a tool's flat name: its `namespace`, and its `name` there."""

_ALWAYS_INCLUDED = "reasoning.encrypted_content"  # OpenAI gives it unasked, and other APIs cannot be asked.
_COUNTS = {"input_tokens_details": "cached_tokens", "output_tokens_details": "reasoning_tokens"}


def for_the_model(params: Json) -> tuple[Json, Names]:
    """The tools of a namespace become plain ones, named `NAMESPACE__NAME` as in NeMo Gym. Raises `Refusal`."""
    tools: list[Json] = []
    names: Names = {}
    for tool in params.get("tools", ()):
        if tool.get("type") != "namespace":
            tools.append(tool)
            continue
        check(bodies.Namespace, tool)
        for inner in tool["tools"]:
            tools.append(_flat(inner | {"namespace": tool["name"]}))
            names[tools[-1]["name"]] = {"namespace": tool["name"], "name": inner["name"]}
    plain = {name: value for name, value in params.items() if (name, value) != ("include", [_ALWAYS_INCLUDED])}
    if isinstance(plain["input"], list):
        plain["input"] = list(map(_flat, plain["input"]))
    return (plain | {"tools": tools} if names else plain), names


def _flat(named: Json) -> Json:
    if not (named.get("namespace") and "name" in named):
        return named
    rest = {key: value for key, value in named.items() if key != "namespace"}
    return rest | {"name": f"{named['namespace']}__{named['name']}"}


def for_the_client(response: Json, names: Names) -> Json:
    """Calls get their namespaces back. A count that is not known is 0, since a null makes Codex drop the reply."""
    output = [item | names.get(item.get("name", ""), {}) for item in response["output"]]
    if usage := response["usage"]:
        usage = usage | {group: usage[group] | {count: usage[group][count] or 0} for group, count in _COUNTS.items()}
    return response | {"output": output, "usage": usage}
