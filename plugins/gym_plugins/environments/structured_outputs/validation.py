"""JSON Schema validation that fetches nothing."""

import re
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

Schema = dict[str, Any]

_ESCAPE_CLASS_OR_END = re.compile(r"\\.|\[(?>(?:\\.|[^\\\]])*)\]|\$")


def validator_for(schema: Schema) -> Validator:
    """Return a validator for the draft that the schema names, or else for 2020-12.

    It replaces the library's `multipleOf` and `pattern` with exact ones, and its `uniqueItems` with a faster one.
    """
    draft = validators.validator_for(schema, default=Draft202012Validator)
    keywords = {"multipleOf": _multiple_of, "pattern": _pattern, "uniqueItems": _unique_items}
    exact: type[Validator] = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    # With `$schema` left in, a reference to the root would switch back to the draft's stock rules.
    return exact({key: value for key, value in schema.items() if key != "$schema"}, registry=Registry())


def unmodified_validator(schema: Schema) -> Validator:
    """Return the library's unchanged validator for draft 2020-12, whatever draft the schema names."""
    return Draft202012Validator(schema, registry=Registry())


def check_schema(validator: Validator) -> None:
    """Raise `ValueError` for a schema that cannot be used to grade a reply."""
    schema: Any = validator.schema
    try:
        validator.check_schema(schema)
        root = specification_with(validator.META_SCHEMA["$schema"]).create_resource(schema)
        _resolve_references(root, Registry().resolver_with_root(root))
        validator.is_valid(None)
    except SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message:.300}") from None
    except RecursionError:
        raise ValueError("the schema refers to itself without end") from None


def violation(validator: Validator, value: Any) -> str | None:
    """Return the reason that a value does not fit the schema, or None if it fits."""
    try:
        error = best_match(validator.iter_errors(value))
    except RecursionError:
        return "The value is nested too deeply."
    except (OverflowError, ValueError, TypeError) as problem:  # Such as a YAML key that is no string.
        return f"The value is not one that JSON can hold: {problem}"
    return None if error is None else f"{'/'.join(map(str, error.absolute_path)) or 'root':.100}: {error.message:.200}"


def _resolve_references(resource: Resource[Any], resolver: Any) -> None:
    keywords = resource.contents if isinstance(resource.contents, dict) else {}
    for reference in filter(None, map(keywords.get, ("$ref", "$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"the reference '{reference}' is not inside the schema, and nothing is fetched") from None
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))


def _multiple_of(validator: Validator, step: float, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Check `multipleOf` with exact fractions, since in binary floating point 0.07 is not a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _pattern(validator: Validator, pattern: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Check `pattern` with `$` matching only at the very end. Python's `$` also matches before a final line break."""
    strict = _ESCAPE_CLASS_OR_END.sub(lambda token: r"\Z" if token[0] == "$" else token[0], pattern)
    if isinstance(value, str) and not re.search(strict, value):
        yield ValidationError(f"{value!r:.100} does not match {pattern!r}")


def _unique_items(validator: Validator, unique: bool, value: Any, schema: Schema) -> Iterator[ValidationError]:
    """Check `uniqueItems` by hashing. The library compares every pair, so a long right answer would run out of time."""
    if unique and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r:.100} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _hashable(one)) for name, one in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else (isinstance(value, bool), value)
