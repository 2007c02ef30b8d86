"""Reading manifests and prompts, whose YAML is taken literally. Configs, which interpolate, are read in `config`."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

import yaml

from gym_core.errors import GymError

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 500_000

LOAD_ERRORS = (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, NotImplementedError)
"""PyYAML lets through whatever a tag's constructor raises, as for `!!bool maybe`."""


class _Loader(yaml.CSafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._checked: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuse a key that is there twice. Only a node's first visit can tell, since `<<` then rewrites it."""
        if node not in self._checked:
            self._checked.add(node)
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    continue
                if key.value in seen:
                    problem = f"the key '{key.value}' is there twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        super().flatten_mapping(node)


def read_yaml(path: Path) -> dict[Any, Any]:
    """Return the mapping in a YAML file. An empty file is an empty mapping."""
    text = checked_text(path)
    try:
        return yaml.load(text, _Loader) or {}
    except LOAD_ERRORS as error:
        raise yaml_error(path, error) from None


def checked_text(path: Path) -> str:
    """Return a file's text after checking that it is a YAML mapping that stays in the limits when aliases expand."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise GymError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for YAML.")
        text = _decoded(data).replace("\r\n", "\n").replace("\r", "\n")
        _check_shape(text, path)
        if "\xa0" in text:
            _check_keys(text)
    except UnicodeError:
        raise GymError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise GymError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        if "```" in text[:200]:
            raise GymError(f"{path} is inside a Markdown code fence. Remove the lines with ```.") from None
        if "\xa0" in text:
            raise GymError(f"{yaml_error(path, error)} It has no-break spaces: retype them as spaces.") from None
        raise yaml_error(path, error) from None
    return text


def _decoded(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        from gym_core.encoding import from_windows_1252

        return from_windows_1252(data)


def yaml_error(path: Path, error: Exception) -> GymError:
    """Return a user's error for a YAML error, without PyYAML's excerpt of the file, which may show a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        problem = error.problem or ""
        if re.search(r"for the tag|undefined (alias|tag)", problem):  # These quote the value.
            problem = "a value that starts with ! or * needs quotes around it"
        elif "cannot start any token" in problem:
            problem = "indent with spaces, not tabs, and put quotes around a value that starts with @, ` or %"
        return GymError(f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {problem}.")
    if not isinstance(error, yaml.YAMLError | ValueError):
        return GymError(f"{path}: not valid YAML: a value does not fit the !!tag before it. Remove the tag.")
    return GymError(f"{path}: not valid YAML: {str(error).splitlines()[0]}.")


def _check_keys(text: str) -> None:
    """Refuse a key with a no-break space, which was meant as indentation or as the space after a colon."""
    for before, token in itertools.pairwise(yaml.scan(text, _Loader)):
        has_one = isinstance(token, yaml.ScalarToken) and token.plain and "\xa0" in token.value
        if has_one and isinstance(before, yaml.KeyToken):
            raise yaml.MarkedYAMLError(
                problem="a key has a character that is no plain space", problem_mark=token.start_mark
            )


def _check_shape(text: str, path: Path) -> None:
    """Refuse a text that is no mapping, or that would pass a limit once its aliases are expanded."""
    opened: list[tuple[str | None, int]] = []  # Each open collection's anchor, and the count of values at its start.
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.NodeEvent):
            if not (opened or _is_mapping_or_empty(event)):
                raise GymError(
                    f"{path} should hold lines of the form 'key: value', with a plain space after the colon."
                )
            values += 1
            if isinstance(event, yaml.AliasEvent):
                is_cycle = any(anchor == event.anchor for anchor, _ in opened)
                values += MAX_VALUES if is_cycle else sizes.get(event.anchor, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            raise GymError(f"{path} is past the limits for YAML: {MAX_DEPTH} levels and {MAX_VALUES:,} values.")


def _is_mapping_or_empty(event: yaml.NodeEvent) -> bool:
    if isinstance(event, yaml.ScalarEvent):
        return not (event.value or event.tag)
    return isinstance(event, yaml.MappingStartEvent) and event.tag in (None, _Loader.DEFAULT_MAPPING_TAG)
