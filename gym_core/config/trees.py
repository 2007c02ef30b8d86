"""Nested mappings of settings, and how one is laid over another."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]

DELETE = object()
"""As a value in the upper layer: remove the key."""
MISSING = "???"


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> Tree:
    """Mappings merge deeply and lists are replaced, unless the layer names their items. `???` replaces nothing."""
    merged = dict(base)
    for key, value in layer.items():
        if value is DELETE:
            merged.pop(key, None)
        elif isinstance(value, dict):
            below = merged.get(key)
            items = {str(index): one for index, one in enumerate(below)} if isinstance(below, list) else {}
            if isinstance(below, dict):
                merged[key] = merge(below, value)
            elif value and value.keys() <= items.keys():
                merged[key] = list(merge(items, value).values())
            elif (fresh := merge({}, value)) or not value:  # To remove what is not there changes nothing.
                merged[key] = fresh
        elif key not in merged or not (isinstance(value, str) and value == MISSING):
            merged[key] = value
    return merged


def walk(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value in a tree, containers included, with its dotted path."""
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, f"{path}.{key}" if path else str(key))


def from_omegaconf(config: Any, resolve: bool = False) -> Tree:
    from omegaconf import OmegaConf

    tree = OmegaConf.to_container(config, resolve=resolve)
    assert isinstance(tree, dict)
    return {str(key): value for key, value in tree.items()}
