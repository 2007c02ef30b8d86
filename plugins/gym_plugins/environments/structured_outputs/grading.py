"""Finding the document in a reply, and checking it. This runs in a worker."""

import contextlib
import json
from typing import Any

from gym_core.answers import extract_code
from gym_plugins.environments.structured_outputs.documents import read_document
from gym_plugins.environments.structured_outputs.outcome import Format, Outcome
from gym_plugins.environments.structured_outputs.validation import Schema, validator_for, violation


def grade(text: str, format: Format, schema: Schema, answer: Any, bare: bool) -> Outcome:
    """Parse a reply and check it against the schema. With `bare`, the document may not be in a code fence.

    `answer` is the value that the document must have, or None if any valid document will do.
    """
    try:
        value = read_document(text, format, schema) if bare else _find(text, format, schema)
        written = json.dumps(value, sort_keys=True, ensure_ascii=False)[:200]
    except ValueError as error:
        return Outcome("parse_error", f"It is not {format.upper()}: {error!s:.200}")
    if value == schema:  # A schema is an object too, so one without `required` would often accept itself.
        return Outcome("validation_error", "It is the schema, not an instance of it.", written)
    if problem := violation(validator_for(schema), value):
        return Outcome("validation_error", problem, written)
    if answer is not None and not validator_for({"const": expected_value(answer, format, schema)}).is_valid(value):
        return Outcome("wrong_value", "It fits the schema, but it is not the task's answer.", written)
    return Outcome(answer=written)


def expected_value(answer: Any, format: Format, schema: Schema) -> Any:
    """Return a row's answer as a value. The row gives it as a document in the task's format, or as the value itself."""
    return read_document(answer, format, schema) if isinstance(answer, str) else answer


def _find(text: str, format: Format, schema: Schema) -> Any:
    fenced = "```" in text or "~~~" in text
    if format != "csv" or not fenced:  # The whole text comes first, since a string in it may hold a fence.
        with contextlib.suppress(ValueError):
            value = read_document(text, format, schema)
            if not (format == "yaml" and fenced and isinstance(value, str)):
                return value
    return read_document((extract_code(text, format) if fenced else None) or text, format, schema)
