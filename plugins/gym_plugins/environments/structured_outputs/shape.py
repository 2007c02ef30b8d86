"""Giving types to XML and CSV, which hold only text, by what the schema asks for at each place."""

import re
from collections.abc import Iterable
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array"}
_NESTED = frozenset({"object", "array"})


class Shape:
    """The types and property names that a schema allows at one position, over all its references and alternatives.

    A shape only guides the conversion of text to values. It validates nothing.
    """

    def __init__(self, schemas: Iterable[Any], resolver: Any) -> None:
        self._resolver = resolver
        found: dict[int, dict[str, Any]] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += self._alternatives(schema)
        self._schemas = list(found.values())
        self.types = {name for schema in self._schemas for name in _types(schema)}
        self.names = {name for schema in self._schemas for name in schema.get("properties", ())}

    @classmethod
    def of(cls, schema: dict[str, Any]) -> "Shape":
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        return cls([schema], Registry().resolver_with_root(root))

    def member(self, name: str) -> "Shape":
        found = []
        for schema in self._schemas:
            named = [one for pattern, one in schema.get("patternProperties", {}).items() if re.search(pattern, name)]
            if name in schema.get("properties", ()):
                named.append(schema["properties"][name])
            found += named or [schema.get("additionalProperties")]
        return Shape(found, self._resolver)

    def item(self, index: int) -> "Shape":
        found = []
        for schema in self._schemas:
            items = schema.get("items")
            leading = items if isinstance(items, list) else schema.get("prefixItems", ())
            found.append(leading[index] if index < len(leading) else items)
        return Shape(found, self._resolver)

    def scalar(self, text: str) -> Any:
        """Return the text converted to a type that the schema allows, or unchanged if none fits."""
        bare = text.strip()
        if "null" in self.types and (not bare or (bare == "null" and "string" not in self.types)):
            return None
        if self.types & {"integer", "number"} and _NUMBER.fullmatch(bare):
            number = int(bare) if bare.lstrip("+-").isdigit() else float(bare)
            if isinstance(number, int) or "number" in self.types or "string" not in self.types:
                return number
        return _BOOLEANS.get(bare.lower(), text) if "boolean" in self.types else text

    def _alternatives(self, schema: dict[str, Any]) -> list[Any]:
        inner = [one for keyword in ("allOf", "anyOf", "oneOf") for one in schema.get(keyword, ())]
        inner += [schema.get("then"), schema.get("else")]
        try:
            return [*inner, self._resolver.lookup(schema["$ref"]).contents] if "$ref" in schema else inner
        except Unresolvable:  # The reference is relative to an inner `$id`. The text that it describes stays text.
            return inner


def _types(schema: dict[str, Any]) -> list[str]:
    if named := schema.get("type"):
        return [named] if isinstance(named, str) else list(named)
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    implied = [name for keyword, name in _IMPLIED.items() if keyword in schema]
    return implied + [_NAMES.get(type(value), "null") for value in values]


def from_xml(document: dict[str, Any], shape: Shape) -> Any:
    """Convert parsed XML to a typed value. The root element is dropped, unless it is the schema's only property."""
    ((root, content),) = document.items()
    if isinstance(content, dict):  # A namespace declaration is not data, unless the schema asks for it.
        kept = shape.names | shape.member(root).names
        content = {name: one for name, one in content.items() if name in kept or not name.startswith("@xmlns")}
    is_member = shape.names == {root} and not (isinstance(content, dict) and root in content)
    return _element({root: content} if is_member else content, shape)


def _element(content: Any, shape: Shape) -> Any:
    if content is None and "null" in shape.types:
        return None
    is_text = isinstance(content, str) and bool(shape.types - {"array", "null"})
    is_object = isinstance(content, dict) and "object" in shape.types
    if isinstance(content, list) or ("array" in shape.types and not is_text and not is_object):
        if isinstance(content, dict) and _holds_items(content, shape.item(0)):
            (content,) = content.values()
            items = content if isinstance(content, list) else [content]
        elif content is None:
            items = []
        else:
            items = content if isinstance(content, list) else [content]
        return [_element(one, shape.item(index)) for index, one in enumerate(items)]
    if isinstance(content, dict):
        return {name: _element(one, shape.member(name)) for name, one in content.items()}
    return {} if content is None and "object" in shape.types else shape.scalar(content or "")


def _holds_items(content: dict[str, Any], item: Shape) -> bool:
    """Return True if an element's children are the items of a list, and False if it is itself the only item."""
    if len(content) != 1:
        return False
    ((tag, children),) = content.items()
    # The items may be tagged like one of their own properties, as in <item><item>pen</item></item>.
    return tag not in item.names or (isinstance(children, dict | list) and not item.member(tag).types & _NESTED)


def from_csv(rows: list[dict[str, str]], shape: Shape) -> Any:
    """Convert CSV rows to a list of objects, or to one object if the schema asks for that and there is one row."""
    if "object" in shape.types and "array" not in shape.types and len(rows) == 1:
        return _row(rows[0], shape)
    return [_row(row, shape.item(index)) for index, row in enumerate(rows)]


def _row(row: dict[str, str], shape: Shape) -> dict[str, Any]:
    """Convert a CSV row to an object, leaving out each empty cell that can be neither a string nor null."""
    cells = ((name, text, shape.member(name)) for name, text in row.items())
    return {
        name: cell.scalar(text)
        for name, text, cell in cells
        if text or not cell.types or cell.types & {"string", "null"}
    }
