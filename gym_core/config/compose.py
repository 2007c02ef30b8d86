"""Merging the layers of a configuration. Lowest first: config files, `env.yaml`, overrides, flags or keywords.

That is NeMo Gym's order. For our own settings, a config file that the user named wins over `env.yaml`.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core.config.interpolation import resolve, variables_in
from gym_core.config.key_servers import without_stray_keys
from gym_core.config.keys import RENAMED, SAMPLING, TWINS
from gym_core.config.overrides import parse_overrides
from gym_core.config.settings import Settings
from gym_core.config.trees import DELETE, MISSING, Tree, from_omegaconf, merge
from gym_core.errors import GymError
from gym_core.nemo.blocks import follow_heirs, is_block, swap_agents, without_policy_as_judge
from gym_core.nemo.directives import apply_directives
from gym_core.roots import StrPath, find_file, first_with
from gym_core.yamlio import LOAD_ERRORS, checked_text, yaml_error

ENV_FILE = "env.yaml"
OVERRIDE = "an override"
KNOWN = (*Settings.model_fields, *RENAMED, *SAMPLING, "config_paths")

Config = StrPath | Tree
"""A file, or what one would hold."""


@dataclass
class Composed:
    values: Tree
    """Merged and resolved. A key that has two names keeps the one that came first."""
    origins: dict[str, str]
    """Where each top-level key was last set."""
    variables: set[str]
    """The top-level keys that an interpolation refers to."""


class Library:
    """Configs that the user did not write. This one has none."""

    def stand_in(self, path: str) -> Tree | None:
        """What to read in place of a config file that no root has."""
        return None

    def selected(self, tree: Tree) -> tuple[list[Config], set[str]]:
        """The configs that the selectors in a tree stand for, and the keys of those selectors."""
        return [], set()


def compose(
    files: Sequence[StrPath],
    overrides: Sequence[str],
    given: Mapping[str, Any],
    roots: Sequence[Path],
    library: Library | None = None,
    *,
    env_file: Path | None = None,
    initial: Any = None,
) -> Composed:
    """Mappings merge deeply and lists are replaced. The values in `given` are literal, and may be any object.

    `initial` is a dict or a `DictConfig` that is read as a file is, between `env.yaml` and the overrides.
    """
    library = library or Library()
    typed = [(OVERRIDE, layer) for layer in parse_overrides(overrides)]
    typed[:0] = [] if initial is None else [("the given configuration", _as_tree(initial))]
    env_file = env_file or find_env_file(roots)
    env = read_config(env_file) if env_file else {}
    from_env, from_overrides = _paths(env), [path for _, layer in typed for path in _paths(layer)]
    named = list(_with_includes([*files, *from_overrides], roots, library, set()))
    own = _own_settings(layer for _, layer in named)

    def merged(configs: Sequence[tuple[str, Tree]]) -> tuple[Tree, dict[str, str]]:
        origins: dict[str, str] = {}

        def lay(tree: Tree, layers: Iterable[tuple[str, Tree]]) -> Tree:
            for origin, layer in layers:
                respelt = _respell(layer, tree, origin)
                origins.update(dict.fromkeys(respelt, origin))
                tree = merge(tree, respelt)
            return tree

        tree = lay({}, configs)
        kept = [(origins[key], {key: value}) for key, value in tree.items() if RENAMED.get(key, key) in own]
        return lay(tree, [(ENV_FILE, env), *kept, *typed, ("", _plain(given))]), origins

    layers = named or list(_with_includes(from_env, roots, library, set()))
    tree, origins = merged(layers)
    configs, spent = library.selected(tree)
    if configs:
        passed = {Path(origin).resolve() for origin, _ in layers}
        layers = [
            (origin, without_policy_as_judge(layer) if _is_nemo_gyms(Path(origin), passed, roots) else layer)
            for origin, layer in _with_includes([*files, *configs, *from_overrides], roots, library, set())
        ]
        tree, origins = merged(layers)
    tree, heirs = apply_directives({key: value for key, value in tree.items() if key not in spent})
    follow_heirs(tree, heirs)
    tree = without_stray_keys(swap_agents(tree), [*layers, (ENV_FILE, env), *typed, ("", _plain(given))])
    literal = {key: value for key, value in given.items() if key not in spent}
    resolved = resolve(tree)
    return Composed(merge(resolved, _respell(literal, resolved, "")), origins, variables_in(tree))


def _is_nemo_gyms(file: Path, passed: set[Path], roots: Sequence[Path]) -> bool:
    """Return True for a file in an install or a checkout of NeMo Gym, unless the user has passed it by its path."""
    is_shipped = any(file.absolute().is_relative_to(root) and (root / "nemo_gym").is_dir() for root in roots)
    return is_shipped and file.resolve() not in passed


def _own_settings(layers: Iterable[Tree]) -> set[str]:
    """Return the settings that these files last gave by our name for them, and not as a variable of NeMo Gym's."""
    is_own: dict[str, bool] = {}
    for layer in layers:
        has_servers = any(map(is_block, layer.values()))
        for key, value in layer.items():
            name = "responses_create_params" if key in SAMPLING else RENAMED.get(key, key)
            # A value such as `model_url: ${policy_base_url}` asks for what env.yaml has under the other name.
            is_variable = key in RENAMED or TWINS.get(key) in variables_in({key: value})
            is_variable |= has_servers and key in ("judge_model", "judge_api_key")
            is_own[name] = is_setting(name, value) and not is_variable
    return {name for name, own in is_own.items() if own}


def is_setting(key: str, value: Any) -> bool:
    """Return True for one of our settings. NeMo Gym's configs have blocks of their own under two of our names."""
    is_theirs = is_block(value) or (key in ("sandbox", "agent") and isinstance(value, dict))
    return key in KNOWN and not is_theirs


def find_env_file(roots: Sequence[Path]) -> Path | None:
    return next((root / ENV_FILE for root in roots if (root / ENV_FILE).is_file()), None)


def _with_includes(
    configs: Sequence[Config], roots: Sequence[Path], library: Library, seen: set[object]
) -> Iterator[tuple[str, Tree]]:
    """A file that is already listed keeps that place, even if an earlier file includes it."""
    unseen: list[tuple[str, Path | Tree]] = []
    for config in configs:
        found = config if isinstance(config, dict) else _find(config, roots, library)
        identity = found.resolve() if isinstance(found, Path) else repr(found)
        if identity not in seen:
            seen.add(identity)
            unseen.append((str(found) if isinstance(found, Path) else "a built-in config", found))
    for origin, found in unseen:
        layer = read_config(found) if isinstance(found, Path) else dict(found)
        yield from _with_includes(_paths(layer), roots, library, seen)
        yield origin, layer


def _find(name: StrPath, roots: Sequence[Path], library: Library) -> Path | Tree:
    return (None if first_with(name, roots) else library.stand_in(str(name))) or find_file(name, roots, "config file")


def _paths(layer: Tree) -> list[str]:
    """Take `config_paths` out of a layer."""
    paths = layer.pop("config_paths", None) or []
    return [] if paths is DELETE else [str(path) for path in (paths if isinstance(paths, list) else [paths])]


def read_config(path: Path) -> Tree:
    from omegaconf import OmegaConf
    from omegaconf.errors import GrammarParseError, OmegaConfBaseException

    try:
        return from_omegaconf(OmegaConf.load(io.StringIO(checked_text(path))))
    except GrammarParseError as error:
        raise GymError(f"{path}: cannot read the value of '{error.full_key}'. Write a literal ${{ as \\${{.") from None
    except (*LOAD_ERRORS, OmegaConfBaseException) as error:
        raise yaml_error(path, error) from None
    except RecursionError:
        raise GymError(f"{path}: a value has too many ${{...}} inside one another.") from None


def _as_tree(config: Any) -> Tree:
    from omegaconf import OmegaConf

    return from_omegaconf(OmegaConf.create(config))


def _respell(layer: Mapping[str, Any], tree: Tree, origin: str) -> Tree:
    """The layer with each key spelt as the tree already spells it."""
    respelt: Tree = {}
    for key, value in layer.items():
        if key in TWINS and TWINS[key] in layer:
            raise GymError(f"'{key}' and '{TWINS[key]}' are one setting, and {origin or 'the call'} has both.")
        if key in SAMPLING:
            key, value = "responses_create_params", {key: value}
        key = TWINS[key] if TWINS.get(key) in tree else key
        both = isinstance(respelt.get(key), dict) and isinstance(value, dict)
        respelt[key] = respelt[key] | value if both else value
    return respelt


def _plain(value: Any) -> Any:
    """A literal value as interpolations may see it. What OmegaConf would read or refuse is blanked."""
    if isinstance(value, Mapping):
        return {key: _plain(child) for key, child in value.items() if type(key) in (str, int)}
    if isinstance(value, list) and all(isinstance(child, str) for child in value):
        return [_plain(child) for child in value]
    if isinstance(value, str | Path):
        return None if "${" in str(value) or value == MISSING else str(value)
    return value if isinstance(value, int | float) else None
