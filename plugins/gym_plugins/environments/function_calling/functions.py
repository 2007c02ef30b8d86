"""A task's functions, and their conversion to the tools of a request."""

import re
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_TYPES = frozenset({*_JSON_TYPES, *_JSON_TYPES.values(), "integer", "boolean", "null"})
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def tool_name(name: str) -> str:
    """Return the name in a form that servers accept: at most 64 letters, digits, hyphens and underscores."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


class Function(BaseModel):
    """In the form of BFCL, the Responses API or Chat Completions."""

    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = Field({}, description="A JSON Schema, in which BFCL's type names may be used.")

    @model_validator(mode="before")
    @classmethod
    def _unnest(cls, spec: Any) -> Any:
        return spec.get("function", spec) if isinstance(spec, dict) else spec

    @field_validator("parameters")
    @classmethod
    def _usable(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        _json_schema(parameters)
        required = parameters.get("required", [])
        if not (isinstance(required, list) and all(isinstance(name, str) for name in required)):
            raise ValueError("'required' should be a list of names")
        if not all(isinstance(one, dict) for one in parameters.get("properties", {}).values()):
            raise ValueError("each of the 'properties' should be an object")
        return parameters

    def as_tool(self) -> dict[str, Any]:
        return {
            "type": "function",
            "name": tool_name(self.name),
            "description": self.description,
            "parameters": {"type": "object", "properties": {}} | _json_schema(self.parameters),
            "strict": False,  # Strict mode would force the model to give every optional argument.
        }


def _json_schema(schema: Any) -> Any:
    """Return the schema with standard type names, and without BFCL's own keyword `optional`."""
    if isinstance(schema, list):
        return [_json_schema(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    standard = {keyword: value for keyword, value in schema.items() if keyword != "optional"}
    for keyword, value in schema.items():
        if keyword == "type":
            standard[keyword] = [_json_type(one) for one in value] if isinstance(value, list) else _json_type(value)
        elif keyword in _INNER_SCHEMAS:
            standard[keyword] = _json_schema(value)
        elif keyword in _NAMED_SCHEMAS:
            if not isinstance(value, dict):
                raise ValueError(f"'{keyword}' should be an object")
            standard[keyword] = {name: _json_schema(one) for name, one in value.items()}
    if standard.get("type") == "array":
        standard.setdefault("items", {})  # OpenAI refuses an array without it.
    return standard


def _json_type(name: Any) -> str:
    if not isinstance(name, str) or name not in _TYPES:
        raise ValueError(f"unknown type {name!r}; the types are {', '.join(sorted(_TYPES))}")
    return _JSON_TYPES.get(name, name)
