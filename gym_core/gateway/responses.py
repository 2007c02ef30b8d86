"""The Responses API in front of any model: what clients such as Codex send, and a finished reply as streamed events."""

from collections.abc import Iterator
from typing import Any

from gym_core.http import bodies
from gym_core.http.site import check

Json = dict[str, Any]
Names = dict[str, Json]
"""The `namespace` and the `name` within it of each tool, by its flat name."""

_ALWAYS_INCLUDED = "reasoning.encrypted_content"  # OpenAI gives it unasked, and other APIs cannot be asked.
_COUNTS = {"input_tokens_details": "cached_tokens", "output_tokens_details": "reasoning_tokens"}


def for_the_model(params: Json) -> tuple[Json, Names]:
    """Flatten the tools of each namespace to `NAMESPACE__NAME`, as NeMo Gym does. Raises `Refusal`."""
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
    """Give calls their namespaces back, and make unknown counts 0, since a null makes Codex drop the reply."""
    output = [item | names.get(item.get("name", ""), {}) for item in response["output"]]
    if usage := response["usage"]:
        usage = usage | {group: usage[group] | {count: usage[group][count] or 0} for group, count in _COUNTS.items()}
    return response | {"output": output, "usage": usage}


def to_events(response: Json) -> Iterator[Json]:
    for number, (kind, fields) in enumerate(_events(response)):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        at = {"item_id": item.get("id"), "output_index": index}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}, "reasoning": {"summary": []}}
        yield "output_item.added", {"output_index": index, "item": item | blank.get(item["type"], {})}
        if item["type"] == "function_call":
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
        elif item["type"] == "message" and isinstance(item["content"], list):
            for place, part in enumerate(item["content"]):
                yield from _part(part, at | {"content_index": place}, "content_part", "output_text", {"logprobs": []})
        elif item["type"] == "reasoning":
            for place, part in enumerate(item["summary"]):
                yield from _part(
                    part, at | {"summary_index": place}, "reasoning_summary_part", "reasoning_summary_text", {}
                )
        yield "output_item.done", {"output_index": index, "item": item}
    yield "incomplete" if response.get("status") == "incomplete" else "completed", {"response": response}


def _part(part: Json, at: Json, frame: str, stream: str, extra: Json) -> Iterator[tuple[str, Json]]:
    field, stream = ("refusal", "refusal") if part["type"] == "refusal" else ("text", stream)
    yield f"{frame}.added", at | {"part": part | {field: ""}}
    yield f"{stream}.delta", at | extra | {"delta": part[field]}
    yield f"{stream}.done", at | extra | {field: part[field]}
    yield f"{frame}.done", at | {"part": part}
