"""A site's OpenAPI description, from its table of routes."""

from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import models_json_schema

from gym_core import __version__
from gym_core.http.site import Route

_REPLIES = {
    "200": {"description": "The result."},
    "4XX": {"description": 'The request is at fault: {"detail": ...}.'},
    "500": {"description": "The environment, the model or the agent failed."},
}


def openapi(name: str, routes: Iterable[Route]) -> dict[str, Any]:
    routes = list(routes)
    bodies = [(body, "validation") for body in dict.fromkeys(one.body for one in routes) if body]
    refs, schemas = models_json_schema(bodies, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    paths = {}
    for route in routes:
        operation: dict[str, Any] = {"summary": route.summary, "responses": _REPLIES}
        if route.body:
            schema = (
                _inlined(route.schema, route.schema.get("$defs", {}))
                if route.schema
                else refs[route.body, "validation"]
            )
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
        paths[route.path] = {"post" if route.body else "get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas.get("$defs", {})},
    }


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """Inline the refs to a tool's own `$defs`, which would point nowhere here. A recursive one allows any value."""
    if isinstance(schema, list):
        return [_inlined(one, definitions) for one in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(ref := schema.get("$ref"), str):
        name = ref.rpartition("/")[2]
        return _inlined(definitions.get(name, {}), {key: one for key, one in definitions.items() if key != name})
    return {key: _inlined(one, definitions) for key, one in schema.items() if key != "$defs"}
