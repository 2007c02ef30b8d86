"""BFCL's rules for whether the calls that were made are the expected ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gym_core import ToolCall
from gym_plugins.environments.function_calling.expected import Accepted, Expected
from gym_plugins.environments.function_calling.functions import Function, tool_name
from gym_plugins.environments.function_calling.pairing import pair_up

_IGNORED_IN_STRINGS = str.maketrans("'", '"', " ,./-_*^")
_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "any": (str,),
    "integer": (int,),
    "float": (float,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "tuple": (list,),
    "dict": (dict,),
    "object": (dict,),
    "null": (type(None),),
}
_EVERY_KIND = (str, int, float, bool, list, dict, type(None))


@dataclass(frozen=True)
class Mismatch:
    type: str
    message: str


@dataclass(frozen=True)
class Matcher:
    functions: Sequence[Function]
    normalize_strings: bool

    def compare(self, expected: Sequence[Expected], made: Sequence[ToolCall]) -> Mismatch | None:
        """Return the first mismatch, or None if the calls match the expected ones one to one, in any order."""
        if len(made) != len(expected):
            return Mismatch("wrong_count", f"Calls expected: {len(expected)}. Calls made: {len(made)}.")
        faults = [[self._compare_call(one, call) for call in made] for one in expected]
        paired = pair_up([[index for index, fault in enumerate(row) if not fault] for row in faults])
        for index, row in enumerate(faults):
            if index not in paired:
                specific = (fault for fault in row if fault and fault.type != "wrong_function")
                return next(specific, Mismatch("wrong_function", f"A call of '{expected[index].name}' is missing."))
        return None

    def _compare_call(self, expected: Expected, call: ToolCall) -> Mismatch | None:
        if call.name not in (expected.name, tool_name(expected.name)):
            return Mismatch("wrong_function", "")
        try:
            arguments = call.parse()
        except ValueError:
            return Mismatch("invalid_arguments", f"The arguments of '{expected.name}' are not a JSON object.")
        parameters = next(one.parameters for one in self.functions if one.name == expected.name)
        declared = parameters.get("properties", {})
        needed = [name for name, accepted in expected.arguments.items() if not accepted.optional]
        for name in (*parameters.get("required", ()), *needed):
            if name not in arguments:
                return Mismatch("missing_argument", f"'{name}' is missing.")
        for name, value in arguments.items():
            if name not in declared or name not in expected.arguments:
                return Mismatch("unexpected_argument", f"'{name:.80}' is not expected.")
            if not _has_type(value, declared[name], expected.arguments[name], self.normalize_strings):
                return Mismatch("wrong_type", f"'{name}' has the wrong type.")
            if not self._has_value(value, declared[name], expected.arguments[name]):
                return Mismatch("wrong_value", f"'{name}' has none of the accepted values.")
        return None

    def _has_value(self, value: Any, schema: dict[str, Any], accepted: Accepted) -> bool:
        # An accepted value of another type than the declared one is code, such as a variable's name.
        is_code = bool(accepted.given) and type(accepted.given[0]) not in _kinds(schema)
        if value == [] and accepted.optional and not is_code:
            return True
        return any(_equal(value, one, self.normalize_strings and not is_code) for one in accepted.values)


def _kinds(schema: Any) -> tuple[type, ...]:
    names = schema.get("type") if isinstance(schema, dict) else None
    if names is None:
        return _EVERY_KIND
    return tuple(kind for name in ([names] if isinstance(names, str) else names) for kind in _KINDS[name])


def _has_type(value: Any, schema: dict[str, Any], accepted: Accepted, as_bfcl: bool) -> bool:
    """Return True if a value has the declared type, or the type of the first accepted value.

    The same rule applies to the items of a list, where BFCL takes no integer for a float.
    """
    kinds = _kinds(schema)
    if type(value) is int and float in kinds:
        return True
    if type(value) not in kinds:
        return bool(accepted.given) and type(value) is type(accepted.given[0])
    if not isinstance(value, list):
        return True
    item_kinds = _kinds(schema.get("items"))
    undeclared = set(map(type, value)).difference(item_kinds)
    if float in item_kinds and not as_bfcl:
        undeclared.discard(int)
    return any(not isinstance(one, list) or undeclared <= set(map(type, one[:1])) for one in accepted.values)


def _equal(value: Any, pattern: Any, loosely: bool) -> bool:
    """Return True if a pattern accepts a value. With `loosely`, strings are normalized first.

    As in BFCL, that applies to a string that is an argument, an item of one, or a member of an object in either place.
    """
    if isinstance(pattern, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= pattern.keys()
            and all(
                any(_equal_inside(value[name], one, loosely) for one in accepted.values)
                if name in value
                else accepted.optional
                for name, accepted in pattern.items()
            )
        )
    if isinstance(pattern, list):
        return (
            isinstance(value, list)
            and len(value) == len(pattern)
            and all(_equal_inside(item, one, loosely) for item, one in zip(value, pattern, strict=True))
        )
    if loosely and isinstance(pattern, str) and isinstance(value, str):
        return value.translate(_IGNORED_IN_STRINGS).lower() == pattern.translate(_IGNORED_IN_STRINGS).lower()
    return isinstance(value, bool) == isinstance(pattern, bool) and bool(value == pattern)


def _equal_inside(value: Any, pattern: Any, loosely: bool) -> bool:
    return _equal(value, pattern, loosely and not isinstance(pattern, list))
