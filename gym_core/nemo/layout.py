"""NeMo Gym's folder layout under a search root. Its components are config files, and finding them runs no code."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from gym_core.errors import GymError
from gym_core.registry.manifest import Entry, Plugin
from gym_core.roots import first_with
from gym_core.yamlio import LOAD_ERRORS, checked_text

FOLDERS = {
    "environments": "environments",
    "benchmarks": "benchmarks",
    "resources_servers": "resources_servers",
    "agents": "responses_api_agents",
    "model_types": "responses_api_models",
}
"""The folder of each kind of component."""

_FROM_MANIFEST = {
    **{key: key for key in ("description", "domain", "version", "modality", "lifecycle", "experimental")},
    "integration_profile": "profile",
    "licensing": "license",
}
_SERVER_KEY = re.compile(rb"\b(resources_servers|config_paths)[\"']?\s*:")
_FORMER_NAMES = {
    **{f"reasoning_gym_{one}": f"{one}_reasoning_gym" for one in ("claude_code", "hermes")},
    **{
        f"reasoning_gym_{one}": f"langgraph_{one}_reasoning_gym"
        for one in ("orchestrator", "parallel_thinking", "reflection", "rewoo")
    },
}


def _config_paths(kind: str, name: str) -> list[str]:
    """Return the paths below a root at which the config of `NAME` or `NAME/FLAVOR` may be."""
    folder, (base, _, flavor) = FOLDERS[kind], name.partition("/")
    if kind in ("environments", "benchmarks"):
        current = _FORMER_NAMES.get(name, name)
        return [f"{folder}/{current}/config.yaml", *([f"{folder}/{name}.yaml"] if flavor else [])]
    return [f"{folder}/{base}/configs/{flavor or base}.yaml"]


def selected_by(path: str) -> tuple[str, str] | None:
    """Return the kind and the name that a config's path below a root stands for."""
    if not path.endswith(".yaml"):
        return None
    folder, *below = Path(path).with_suffix("").parts
    kind = next((kind for kind, one in FOLDERS.items() if one == folder), None)
    if kind in ("environments", "benchmarks") and len(below) > 1:
        return kind, "/".join(below).removesuffix("/config")
    if kind and len(below) > 2 and below[1] == "configs":
        return kind, below[0] if below[2:] == below[:1] else "/".join([below[0], *below[2:]])
    return None


def find(kind: str, name: str, roots: Sequence[Path]) -> Entry | None:
    if kind not in FOLDERS or ".." in name or name.startswith("/"):
        return None
    for path in _config_paths(kind, name):
        if root := first_with(path, roots):
            return _entry(kind, name, root / path, root, roots.index(root))
    return None


def entries(roots: Sequence[Path]) -> Iterator[Entry]:
    """Yield the environments, benchmarks and resources servers. This reads every config, so only listings use it."""
    for rank, root in enumerate(roots):
        found = [*root.glob("environments/*/config.yaml")]
        # Prompts and the blocks of judges lie in the same folder as a server's configs.
        found += [one for one in root.glob("resources_servers/*/configs/*.yaml") if _SERVER_KEY.search(_content(one))]
        found += [path for path in root.glob("benchmarks/*/**/*.yaml") if _is_benchmark(path)]
        for path in sorted(found):
            kind, name = selected_by(str(path.relative_to(root))) or ("", "")
            if kind and name not in _FORMER_NAMES:
                yield _entry(kind, name, path, root, rank)


def manifest_of(config: Path) -> Path | None:
    manifest = config.with_name("manifest.yaml")
    return manifest if config.name == "config.yaml" and manifest.is_file() else None


def _entry(kind: str, name: str, config: Path, root: Path, rank: int) -> Entry:
    manifest = manifest_of(config)
    fields: dict[str, Any] = {"config": str(config), "options": {}}
    fields |= _about(config, root, set())
    for key, value in (_read(manifest) if manifest else {}).items():
        if key in _FROM_MANIFEST and value is not None:
            fields[_FROM_MANIFEST[key]] = value if key == "experimental" else str(value)
    plugin = Plugin(name=root.name, origin=f"{root.name}/{FOLDERS[kind]}", rank=rank, folder=root, manifest=manifest)
    return Entry(kind, name, plugin, ({"experimental": True} if manifest else {}) | fields)


def _read(path: Path) -> Mapping[Any, Any]:
    """Return a YAML file's content, or nothing if it is broken. Selecting it then gives the error, not listing it."""
    with contextlib.suppress(GymError, *LOAD_ERRORS):
        return yaml.load(checked_text(path), yaml.CSafeLoader) or {}
    return {}


def _blocks(config: Mapping[Any, Any], *types: str) -> Iterator[dict[str, Any]]:
    for block in config.values():
        if not isinstance(block, dict):
            continue
        for implementations in map(block.get, types):
            if isinstance(implementations, dict):
                yield from (fields for fields in implementations.values() if isinstance(fields, dict))


def _about(path: Path, root: Path, seen: set[Path]) -> dict[str, str]:
    """Return a config's description and domain. An included server gives the domain only, as its tasks are others."""
    seen.add(path)
    config = _read(path)
    server = next(_blocks(config, "resources_servers"), {})
    about = {key: str(server[key]) for key in ("description", "domain") if server.get(key)}
    included = config.get("config_paths")
    if not isinstance(included, list):
        return about
    for one in (root / str(name) for name in included):
        if "domain" not in about and one not in seen and first_with(one, [root]):
            about |= {key: value for key, value in _about(one, root, seen).items() if key == "domain"}
    return about


def _content(path: Path) -> bytes:
    """Return a file's bytes, or none if it cannot be read. A dead link must not stop a listing."""
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""


def _is_benchmark(path: Path) -> bool:
    if path.name == "manifest.yaml" or b"benchmark" not in _content(path):
        return False
    lists = (fields.get("datasets") for fields in _blocks(_read(path), "responses_api_agents", "resources_servers"))
    datasets = [one for listed in lists if isinstance(listed, list) for one in listed if isinstance(one, dict)]
    return sum(one.get("type") == "benchmark" for one in datasets) == 1
