"""How NeMo Gym's `structured_outputs` reads and validates a reply. This runs in a worker."""

import contextlib
import csv
import io
import json
from typing import Any

from gym_plugins.environments.structured_outputs.outcome import Format, Outcome
from gym_plugins.environments.structured_outputs.toml_reader import read_toml
from gym_plugins.environments.structured_outputs.validation import Schema, unmodified_validator, violation
from gym_plugins.environments.structured_outputs.xml_reader import read_xml
from gym_plugins.environments.structured_outputs.yaml_reader import read_yaml_1_1

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def closed(schema: Any) -> Any:
    """Return the schema with every property required and no others allowed, except inside lists such as `anyOf`."""
    if not isinstance(schema, dict):
        return schema
    inner = {keyword: closed(value) for keyword, value in schema.items() if keyword != "properties"}
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return schema | inner
    members = {name: closed(one) for name, one in properties.items()}
    return schema | inner | {"properties": members, "required": list(members), "additionalProperties": False}


def grade_text(text: str, format: Format, schema: Schema, coerce_xml: bool) -> Outcome:
    try:
        value = _parse(text, format, schema, coerce_xml)
    except (ValueError, RecursionError, csv.Error) as error:
        return Outcome("parse_error", f"{type(error).__name__}: {error!s:.200}")
    return _validate(value, schema)


def grade_arguments(arguments: str, payload_key: str | None, schema: Schema) -> Outcome:
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError) as error:
        return Outcome("tool_arguments_parse_error", f"{type(error).__name__}: {error!s:.200}")
    if payload_key and not (isinstance(value, dict) and payload_key in value):
        return Outcome("missing_tool_payload_key", f"The arguments have no '{payload_key}'.")
    return _validate(value[payload_key] if payload_key else value, schema)


def _validate(value: Any, schema: Schema) -> Outcome:
    problem = violation(unmodified_validator(closed(schema)), value)
    return Outcome("validation_error", problem) if problem else Outcome()


def _parse(text: str, format: Format, schema: Schema, coerce_xml: bool) -> Any:
    match format:
        case "json":
            return json.loads(text)
        case "yaml":
            return read_yaml_1_1(text)
        case "toml":
            return read_toml(text)
        case "xml":
            return _typed_element(read_xml(text), schema if coerce_xml else {})
        case "csv":
            columns = _keyword(schema.get("items", schema), "properties") or {}
            return [
                {name: _typed_cell(cell, _keyword(columns.get(name), "type")) for name, cell in row.items()}
                for row in csv.DictReader(io.StringIO(text))
            ]


def _keyword(schema: Any, name: str) -> Any:
    return schema.get(name) if isinstance(schema, dict) else None


def _typed_element(content: Any, schema: Any) -> Any:
    match _keyword(schema, "type"), content:
        case "object", dict():
            members = schema.get("properties", {})
            return {name: _typed_element(one, members.get(name)) for name, one in content.items()}
        case "array", _:
            if isinstance(content, dict) and len(content) == 1:
                (content,) = content.values()
            if content is None:
                return []
            items = content if isinstance(content, list) else [content]
            return [_typed_element(one, schema.get("items")) for one in items]
        case "string", None:
            return ""
        case kind, _:
            return _typed(content, kind)


def _typed_cell(cell: Any, kinds: Any) -> Any:
    if not isinstance(kinds, list):
        return _typed(cell, kinds)
    if not cell and "null" in kinds:
        return None
    tried = kinds[: kinds.index("string")] if "string" in kinds else kinds
    for kind in tried:
        value = _typed(cell, kind)
        if not isinstance(value, str):
            return value
    return cell


def _typed(text: Any, kind: Any) -> Any:
    if isinstance(text, str):
        with contextlib.suppress(ValueError):
            if kind in ("integer", "number"):
                return int(text) if kind == "integer" else float(text)
        if kind == "boolean":
            return _BOOLEANS.get(text.lower(), text)
    return text
