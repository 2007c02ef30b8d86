"""Checking that a model which obeys the tools' schemas can give the arguments that a row expects."""

import re
from collections.abc import Sequence
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from gym_plugins.environments.function_calling.expected import Accepted, Expected, example
from gym_plugins.environments.function_calling.functions import Function


def check_arguments(expected: Sequence[Expected], functions: Sequence[Function]) -> None:
    """Raise `ValueError` for an expected argument none of whose accepted values fits the schema that the model sees."""
    for call in expected:
        schema = next(one for one in functions if one.name == call.name).as_tool()["parameters"]
        validator = Draft202012Validator(schema, registry=Registry())  # An empty registry fetches no `$ref`.
        for name, accepted in call.arguments.items():
            try:
                problems = [_problem(validator, name, value) for value in _values(accepted)]
            except (Unresolvable, re.error, TypeError, AttributeError, RecursionError) as error:
                raise ValueError(f"the parameters of '{call.name}' are not a usable JSON Schema: {error}") from None
            if problems and all(problems):
                raise ValueError(
                    f"no accepted value of '{name}' in '{call.name}' fits the tool's schema: {problems[0]}. Correct "
                    "the value or the schema, or keep such rows with +environment_options.check_schemas=false"
                )


def _values(accepted: Accepted) -> list[Any]:
    """Return examples of the accepted values. For an optional argument, null is a way to leave it out."""
    given = [value for value in accepted.given if not (accepted.optional and value is None)]
    return [example(value, last=last) for value in given for last in (False, True)]


def _problem(validator: Draft202012Validator, name: str, value: Any) -> str | None:
    errors = validator.iter_errors({name: value})
    return next((error.message[:200] for error in errors if error.path), None)  # The others are about the whole call.
