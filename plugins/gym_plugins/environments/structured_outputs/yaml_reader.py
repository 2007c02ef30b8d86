"""Reading YAML as JSON values, by the rules of YAML 1.2, under which `no`, `12:30` and dates are strings."""

import re
from typing import Any

import yaml

from gym_plugins.environments.structured_outputs.outcome import MAX_DEPTH, TOO_DEEP

_MAX_ALIAS_GROWTH = 200_000
"""The number of nodes and characters that aliases may add to a document."""
_PLAIN = "?"
_TAGGED = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_CORE = "tag:yaml.org,2002:"
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_OTHER_BASE = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]+)?")


class _Untyped(yaml.BaseLoader):
    """A loader that leaves the type of an unquoted scalar undecided."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # The scanner goes through all the open brackets at each token.
            raise ValueError(TOO_DEEP)
        super().fetch_flow_collection_start(token)


def read_yaml(text: str) -> Any:
    """Parse YAML 1.2. Raise `ValueError` for anything but one document with standard tags and no repeated key."""
    return _value(_compose(text))


def read_yaml_1_1(text: str) -> Any:
    """Parse YAML as `yaml.safe_load` does, but refuse aliases that expand too far."""
    _compose(text)
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, LookupError, AttributeError, TypeError, OverflowError) as error:  # As for `!!bool maybe`.
        raise ValueError(str(error)) from None


def _compose(text: str) -> yaml.Node:
    try:
        root: yaml.Node | None = yaml.compose(text, _Untyped)
    except (yaml.YAMLError, OverflowError) as error:
        raise ValueError(str(error)) from None
    if root is None:
        raise ValueError("there is no document")
    waiting, allowed = [root], 2 * len(text) + _MAX_ALIAS_GROWTH
    while waiting:
        node = waiting.pop()
        allowed -= len(node.value)
        if allowed < 0:
            raise ValueError("its aliases expand too far")
        if isinstance(node, yaml.MappingNode):
            waiting += (one for pair in node.value for one in pair)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
    return root


def _value(node: yaml.Node) -> Any:
    if node.tag == f"{_CORE}seq" and isinstance(node, yaml.SequenceNode):
        return [_value(one) for one in node.value]
    if node.tag == f"{_CORE}map" and isinstance(node, yaml.MappingNode):
        return _mapping(node)
    if isinstance(node, yaml.ScalarNode):
        if node.tag == f"{_CORE}str":
            return node.value
        value = _scalar(node.value)
        if node.tag == _PLAIN or type(value) in _TAGGED.get(node.tag.removeprefix(_CORE), ()):
            return value
    raise ValueError(f"the tag {node.tag:.80} does not fit its value, or has no place in JSON")


def _mapping(node: yaml.MappingNode) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError("a key should be text")
        if key.value in members:
            raise ValueError(f"the key '{key.value:.80}' is given twice")
        members[key.value] = _value(value)
    merged = members.get("<<")
    bases = merged if isinstance(merged, list) else [merged]
    if all(isinstance(base, dict) for base in bases) and merged:
        del members["<<"]
        return {name: value for base in (*reversed(bases), members) for name, value in base.items()}
    return members


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.capitalize()):
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if text.lower() in (".inf", "+.inf", "-.inf", ".nan"):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else text
