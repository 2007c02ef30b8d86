"""The calls that a task expects, read from either form of a row."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Accepted:
    """The values accepted for one argument, or one member of an object.

    Any object inside a value maps its members' names to `Accepted` in turn.
    """

    values: list[Any]
    optional: bool = False

    @property
    def given(self) -> list[Any]:
        """The accepted values, without the empty string by which BFCL marks an optional argument."""
        return [value for value in self.values if not (self.optional and value == "")]


@dataclass(frozen=True)
class Expected:
    name: str
    arguments: dict[str, Accepted]


def read_expected(call: dict[str, Any]) -> Expected:
    """Read `{"name": ..., "arguments": {argument: value}}`, or BFCL's `{name: {argument: [accepted values]}}`."""
    if isinstance(call.get("name"), str):
        arguments = call.get("arguments", {})
        if isinstance(arguments, dict) and call.keys() <= {"name", "arguments"}:
            return Expected(call["name"], _pattern(arguments, listed=False))
    elif len(call) == 1:
        ((name, arguments),) = call.items()
        if isinstance(arguments, dict):
            return Expected(name, _pattern(arguments, listed=True))
    raise ValueError('a call should be {"name": NAME, "arguments": {...}} or {NAME: {ARGUMENT: [accepted values]}}')


def example(pattern: Any, *, last: bool = False) -> Any:
    """Return a value that a pattern accepts, taking the first accepted value everywhere, or with `last` the last."""
    if isinstance(pattern, dict):
        index = -1 if last else 0
        return {name: example(one.given[index], last=last) for name, one in pattern.items() if one.given}
    return [example(one, last=last) for one in pattern] if isinstance(pattern, list) else pattern


def _pattern(value: Any, listed: bool) -> Any:
    if isinstance(value, list):
        return [_pattern(one, listed) for one in value]
    if not isinstance(value, dict):
        return value
    if not listed:
        return {name: Accepted([_pattern(one, listed)]) for name, one in value.items()}
    for name, values in value.items():
        if not (isinstance(values, list) and values):
            raise ValueError(f"'{name}' should have a list of accepted values")
    return {name: Accepted(_pattern(values, listed), optional="" in values) for name, values in value.items()}
