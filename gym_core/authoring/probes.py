"""Episodes that any environment must survive: the things that real models do."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gym_core.authoring.cases import read_cases
from gym_core.authoring.harness import Bench
from gym_core.authoring.scripted import ScriptedModel, Turn, call
from gym_core.authoring.validate import why_no_tasks
from gym_core.errors import GymError
from gym_core.schema.items import ToolCall

_TASKS = 2
_SAMPLES: Mapping[str, Any] = {"string": "example", "integer": 1, "number": 1.5, "boolean": True, "null": None}


@dataclass(frozen=True)
class Probe:
    what: str
    line: bytes
    model: ScriptedModel


def probes(bench: Bench) -> list[Probe]:
    """Those that call no tool come first, so that state which the others leave behind shows in a second round."""
    played = []
    for case in read_cases(bench.selection):
        with contextlib.suppress(GymError):  # A case whose task does not fit is reported with the cases.
            if case.expected_error is None and case.kind != "malformed":
                played.append(Probe(f"the case '{case.name}'", bench.line(case.task), case.model()))
    if bench.unmet:  # Only the cases bring a judge with them.
        return played
    if why_no_tasks(bench):
        lines = [probe.line for probe in played[:_TASKS]]
    else:
        lines = list(itertools.islice(bench.lines(bench.source()), _TASKS))
    scripts: dict[str, list[Turn]] = {
        "an empty reply": [""],
        "a reply that is no answer": ["I don't know ¯\\_(ツ)_/¯ {[", "Still no idea."],
        "a call to an unknown tool": [call("no_such_tool"), "Done."],
    }
    for name, tool in bench.workload.tools.items():
        schema: Any = tool.spec["parameters"]
        sample = call(name, **_sample(schema, schema, 0))
        scripts[f"a call to {name} with broken JSON"] = [ToolCall(name, '{"a'), "Done."]
        scripts[f"two calls {name}({sample.arguments})"] = [sample, sample, "Done."]
    generated = [
        Probe(f"{what} on task {index}", line, ScriptedModel(*turns))
        for what, turns in scripts.items()
        for index, line in enumerate(lines)
    ]
    return generated + played


def _sample(schema: Any, root: dict[str, Any], depth: int) -> Any:
    """A value that has the shape of a JSON Schema."""
    if not isinstance(schema, dict) or depth > 8:
        return None
    if "$ref" in schema:
        return _sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root, depth + 1)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _sample(choices[0], root, depth + 1)
    if schema.get("type") == "object":
        return {name: _sample(schema["properties"][name], root, depth + 1) for name in schema.get("required", ())}
    if schema.get("type") == "array":
        return [_sample(one, root, depth + 1) for one in schema.get("prefixItems") or [schema.get("items")]]
    return schema.get("minimum", _SAMPLES.get(str(schema.get("type")), "example"))
