"""Nested mappings of settings: how one is laid over another, Hydra's overrides, and OmegaConf's interpolations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gym_core.config.settings import OTHER_NAME, SAMPLING, Settings, is_block
from gym_core.errors import GymError, UsageError
from gym_core.masking import is_secret
from gym_core.yamlio import MAX_DEPTH

Tree = dict[str, Any]

DELETE = object()
"""A value that removes its key when a layer is merged."""
MISSING = "???"

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:)?(\.*)([\w-][\w.\[\]-]*)")
_POLICY_KEYS = ("policy_base_url", "policy_api_key", "policy_model_name")
_JUDGE_KEYS = ("judge_base_url", "judge_api_key", "judge_model_name")
_MOST_READ = 100_000
_CHARACTERS_PER_VALUE = 1000


class UnsetValue(GymError):
    """A config needs a value that its user has yet to give, such as an API key."""


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> Tree:
    """Lay `layer` over `base`. Mappings merge deeply, and `???` replaces nothing.

    A list is replaced, unless the layer names its items by index.
    """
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
    """Yield every value in a tree, containers included, with its dotted path."""
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, f"{path}.{key}" if path else str(key))


def from_omegaconf(config: Any, resolve: bool = False) -> Tree:
    from omegaconf import OmegaConf

    tree = OmegaConf.to_container(config, resolve=resolve)
    assert isinstance(tree, dict)
    return {str(key): value for key, value in tree.items()}


def parse_overrides(overrides: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield each override as a nested mapping. `+`, `++` and no prefix set a key; `~` gives it the value `DELETE`."""
    if not overrides:
        return
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    parser = OverridesParser.create()
    for text in overrides:
        key = text.partition("=")[0]  # Messages name the key alone, since the value may be a secret.
        if "=" not in text and not text.startswith("~"):
            raise UsageError(f"Unexpected argument '{text}'. An override has the form +key=value.")
        try:
            (override,) = parser.parse_overrides([text])
        except (HydraException, RecursionError):
            raise UsageError(
                f"Cannot read the override {key}=... Put a value with special characters in quotes, and keep them "
                f"from the shell: \"{key}='some text'\"."
            ) from None
        if override.is_sweep_override():
            raise UsageError(f"The override {key}=... has several values. Write a list as '{key}=[a,b]'.")
        if override.package is not None:  # Hydra would move a config group there, and these settings have none.
            raise UsageError(f"The key {key} has an @, which an override cannot. Set it in a config file.")
        if key.count(".") > MAX_DEPTH:
            raise UsageError(f"The key {key[:40]}... has more than {MAX_DEPTH} levels.")
        value: Any = DELETE if override.is_delete() else override.value()
        for part in reversed(override.key_or_group.split(".")):
            value = {part: value}
        yield value


def variables_in(tree: Tree) -> set[str]:
    """Return the top-level keys that an interpolation refers to."""
    return {target.partition(".")[0] for path, value in walk(tree) for target in _targets(path, value)}


def resolve(tree: Tree) -> Tree:
    """Return a run's tree with its interpolations filled in. An unused variable that cannot be resolved is kept."""
    texts = [(path, value) for path, value in walk(tree) if isinstance(value, str)]
    if missing := [path for path, text in texts if text == MISSING]:
        names = ", ".join(missing)
        raise UnsetValue(f"These settings are still ???: {names}. Give each one, as in +{missing[0]}=VALUE.")
    if not any("${" in text for _, text in texts):
        return tree
    _check_size(tree)
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    # A model block names all three policy keys, though here each is optional.
    implied: Tree = {key: None for key in _POLICY_KEYS if key not in tree and any(map(is_block, tree.values()))}
    if tree.get("judge_url"):  # That judge takes the place of the block that names these.
        implied |= {key: None for key in _JUDGE_KEYS if key not in tree}
    implied |= {OTHER_NAME[key]: f"${{{key}}}" for key in tree if key in OTHER_NAME}
    implied |= {key: f"${{oc.select:responses_create_params.{key},null}}" for key in SAMPLING}
    resolved: Tree = {}
    try:
        config = OmegaConf.create(tree | implied)
    except OmegaConfBaseException as error:
        raise _unresolved(error) from None
    for key, written in tree.items():
        try:
            value = config[key]
            resolved[key] = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        except OmegaConfBaseException as error:
            if is_block(written) or key in Settings.model_fields or key in OTHER_NAME:
                raise _unresolved(error) from None
            resolved[key] = written
    return resolved


def resolve_whole(tree: Tree) -> Tree:
    """Resolve a tree that is not the settings of a run: every interpolation must resolve, and no key is implied."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    _check_size(tree)
    try:
        return from_omegaconf(OmegaConf.create(tree), resolve=True)
    except OmegaConfBaseException as error:
        raise _unresolved(error) from None


def _targets(path: str, value: Any) -> list[str]:
    """Return the dotted paths that the value at `path` refers to."""
    if not isinstance(value, str):
        return []
    return [
        ".".join([*path.split(".")[: -len(dots)], name.replace("[", ".").replace("]", "")])
        for dots, name in _REFERENCE.findall(value)
    ]


def _check_size(tree: Tree) -> None:
    """Refuse too many interpolations. OmegaConf resolves each reference anew, so ten short lines could take days."""
    values, sizes = dict(walk(tree)), dict[str, int]()

    def size(path: str) -> int:
        if path not in sizes:
            sizes[path] = 1  # This ends a cycle, which OmegaConf then reports.
            value = values.get(path)
            keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
            own = 1 + len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 1
            sizes[path] = own + sum(map(size, [*(f"{path}.{key}" for key in keys), *_targets(path, value)]))
        return sizes[path]

    read = 0
    for path, value in values.items():
        try:
            read += sum(map(size, _targets(path, value)))
        except RecursionError:
            raise GymError(f"Cannot resolve '{path}': it starts too long a chain of interpolations.") from None
        if read > _MOST_READ:
            raise GymError(f"The interpolations read more than {_MOST_READ:,} values, the limit. The last: '{path}'.")


def _unresolved(error: Any) -> GymError:
    reason = str(error).splitlines()[0]
    absent = re.fullmatch(r"Interpolation key '([a-z][a-z0-9]*(_[a-z0-9]+)+)' not found", reason)
    if absent:  # In snake case, so it is a name and no part of a secret.
        reason = f"'{absent[1]}' is not set. Give +{absent[1]}=VALUE, or put it in env.yaml."
    elif any(map(is_secret, str(error.full_key).split("."))) and "Environment variable" not in reason:
        reason = "what follows its ${ is no setting. Write a literal ${ as \\${."  # The reason quotes a part.
    kind = UnsetValue if absent or "Environment variable" in reason else GymError
    return kind(f"Cannot resolve '{error.full_key}': {reason}")
