"""All that there is to say about one component. Unlike listing, this imports its code."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from gym_core.authoring.harness import lineup_of
from gym_core.authoring.validate import component_class
from gym_core.contracts.environment import Environment
from gym_core.contracts.tools import tools_of
from gym_core.errors import GymError
from gym_core.masking import masked
from gym_core.plan.environments import HOSTED, Selection, load_class
from gym_core.registry import listing
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import SELECTORS, WORKLOADS, Entry


def details(catalog: Catalog, entry: Entry) -> dict[str, Any]:
    """In NeMo Gym's shape: `details` maps labels to text. A list is one text with a line for each item."""
    plugin = entry.plugin
    shadowed = [one.plugin.origin for one in catalog.candidates(entry.kind, entry.name) if one is not entry]
    facts: dict[str, Any] = {
        "origin": plugin.origin,
        "shadows": shadowed,
        "config": plugin.manifest,
        **listing.status_of(entry),
        "version": listing.version_of(entry),
        "aliases": ", ".join(entry.get("aliases", ())),
        "variants": ", ".join(f"{entry.name}/{flavor}" for flavor in entry.get("flavors", ())),
        "tags": ", ".join(entry.get("tags", ())),
        **{key: entry.get(key) for key in ("profile", "modality", "lifecycle", "citation")},
        "licensing": entry.get("license"),
    }
    try:
        facts |= _of_workload(catalog, entry) if entry.kind in WORKLOADS else _of_partner(entry)
    except GymError as error:
        facts["problem"] = error
    return {
        "name": entry.name,
        "type": listing.kind_name(entry),
        "domain": entry.get("domain"),
        "description": entry.get("description"),
        "details": {
            key: "\n".join(one) if isinstance(one, list) else str(one).strip() for key, one in facts.items() if one
        },
        "usage_example": _usage(entry, facts),
    }


def _of_workload(catalog: Catalog, entry: Entry) -> dict[str, Any]:
    if entry.get("config"):
        return _of_config(entry, catalog)
    chain = catalog.lineage(entry)
    selection = Selection(entry.name, load_class(chain[-1], Environment), chain)
    kind, data = selection.environment, selection.get("source") or selection.get("data")
    if isinstance(data, dict) and "files" in data:
        data = {**data, "files": f"{len(data['files'])}, such as {next(iter(data['files']), None)}"}
    if isinstance(data, dict):
        data = [f"{key}: {value}" for key, value in masked(data).items()]
    presets = {key: value for one in reversed(chain) for key, value in one.get("options").items()}
    return {
        "resources servers": " -> ".join(one.name for one in chain[1:]),
        "agent": selection.get("agent"),
        "allowed agents": ", ".join(selection.get("allowed_agents", ())),
        "allowed model types": ", ".join(selection.get("allowed_model_types", ())),
        "datasets": data or ("generated" if kind.tasks is not Environment.tasks else None),
        "needs": ", ".join(kind.needs) if isinstance(kind.needs, tuple | list) else None,
        "repeats": selection.get("repeats"),
        "tools": [tool_line(tool.spec) for tool in tools_of(kind).values()],
        "task fields": ["input: text, or a list of messages", *_field_lines(kind.TaskData, {})],
        "options": _field_lines(kind.Config, presets),
    }


def _of_config(entry: Entry, catalog: Catalog) -> dict[str, Any]:
    """A config of NeMo Gym's. None of its code is run."""
    facts = {"config": entry.get("config"), "manifest": entry.plugin.manifest}
    try:
        lineup = lineup_of(entry, {"search_dir": catalog.roots.named})
    except GymError as error:
        return facts | {"problem": error}
    wirings = [one.wiring for one in lineup.selections if one.wiring]
    return facts | {
        "resources servers": ", ".join(dict.fromkeys(one.names.resources for one in wirings)),
        "agent": ", ".join(one.names.agent for one in wirings),
        "datasets": ", ".join(f"{dataset.name} ({dataset.type})" for one in wirings for dataset in one.datasets),
        "runs": ", ".join(
            {"in its own venv" if one.placement == HOSTED else one.placement for one in lineup.selections}
        ),
    }


def _of_partner(entry: Entry) -> dict[str, Any]:
    return {"path": entry.plugin.folder, "options": _field_lines(component_class(entry).Config, entry.get("options"))}


def tool_line(spec: Mapping[str, Any]) -> str:
    properties = (spec.get("parameters") or {}).get("properties", {})
    summary = (spec.get("description") or "").partition("\n")[0]
    return (
        f"{spec['name']}({', '.join(f'{name}: {_type(one)}' for name, one in properties.items())})  {summary}".rstrip()
    )


def _field_lines(model: type[BaseModel] | None, presets: Mapping[str, Any]) -> list[str]:
    lines = []
    for name, schema in (model.model_json_schema()["properties"] if model else {}).items():
        default = presets.get(name, schema.get("default", ...))
        value = "" if default is ... else f" = {json.dumps(masked({name: default})[name], default=str)}"
        lines.append(f"{name}: {_type(schema)}{value}  {schema.get('description', '')}".rstrip())
    return lines


def _type(schema: Mapping[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if schema.get("type") == "array" and schema.get("items"):
        return f"list of {_type(schema['items'])}"
    return str(schema.get("type") or schema.get("$ref", "any").rpartition("/")[2])


def _usage(entry: Entry, facts: Mapping[str, Any]) -> str:
    if entry.kind in WORKLOADS:
        tasks = "" if facts.get("datasets") or "problem" in facts else " --input tasks.jsonl"
        return f"gym eval run {SELECTORS[entry.kind]} {entry.name}{tasks} --limit 5"
    if entry.kind == "executors":
        return f"gym eval run --environment calculator --executor {entry.name} --model-url http://localhost:8000/v1"
    if entry.kind == "exporters":
        return f"gym eval export {entry.name} results/calculator"
    if entry.kind == "storages":
        return f"gym dataset download --storage {entry.name} --help"
    if entry.kind == "task_sources":
        return "gym eval run TARGET"
    if entry.kind == "sandboxes":
        return f"gym eval run --environment code --sandbox {entry.name} --limit 5"
    flag = "--agent" if entry.kind == "agents" else "--model-type"
    options = {line.partition(":")[0]: " = " in line for line in facts.get("options", ())}
    needs = " --model-url http://localhost:8000/v1" if entry.kind == "model_types" and "base_url" in options else ""
    needs += " --model MODEL" if options.get("model") is False else ""
    return f"gym eval run --environment calculator {flag} {entry.name}{needs} --limit 5"
