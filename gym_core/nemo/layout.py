"""NeMo Gym's folder layout under a search root. Its components are config files, and finding them runs no code."""

import contextlib
import functools
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from gym_core.errors import GymError
from gym_core.nemo.releases import is_released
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
_README_BYTES = 4096
_LONGEST_SENTENCE = 200
_FORMER_NAMES = {
    **{f"reasoning_gym_{one}": f"{one}_reasoning_gym" for one in ("claude_code", "hermes")},
    **{
        f"reasoning_gym_{one}": f"langgraph_{one}_reasoning_gym"
        for one in ("orchestrator", "parallel_thinking", "reflection", "rewoo")
    },
}

_Read = Callable[[Path], Mapping[Any, Any]]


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
            return _entry(kind, name, root / path, root, roots.index(root), functools.cache(_read))
    return None


def entries(roots: Sequence[Path]) -> Iterator[Entry]:
    """Yield the environments, benchmarks, servers and agents. This reads every config, so only listings use it."""
    read = functools.cache(_read)  # Many configs include the same few.
    for rank, root in enumerate(roots):
        found = [*root.glob("environments/*/config.yaml")]
        # Prompts and the blocks of judges lie in the same folder as a server's configs.
        found += [one for one in root.glob("resources_servers/*/configs/*.yaml") if _SERVER_KEY.search(_content(one))]
        found += [path for path in root.glob("benchmarks/*/**/*.yaml") if _is_benchmark(path, read)]
        found += [path for path in root.glob("responses_api_agents/*/configs/*.yaml") if _is_agent(path, read)]
        for path in sorted(found):
            kind, name = selected_by(str(path.relative_to(root))) or ("", "")
            if kind and name not in _FORMER_NAMES:
                yield _entry(kind, name, path, root, rank, read)


def manifest_of(config: Path) -> Path | None:
    manifest = config.with_name("manifest.yaml")
    return manifest if config.name == "config.yaml" and manifest.is_file() else None


def _entry(kind: str, name: str, config: Path, root: Path, rank: int, read: _Read) -> Entry:
    manifest = manifest_of(config)
    fields: dict[str, Any] = {"config": str(config), "options": {}}
    server = next(_blocks(read(config), FOLDERS["agents" if kind == "agents" else "resources_servers"]), {})
    fields |= {key: str(server[key]) for key in ("description", "domain") if server.get(key)}
    for key, value in (_read(manifest) if manifest else {}).items():
        if key in _FROM_MANIFEST and value is not None:
            fields[_FROM_MANIFEST[key]] = value if key == "experimental" else str(value)
    if not fields.get("domain") and (domain := _stated("domain", _with_included(config, root, read), read)):
        fields["domain"] = domain
    if not fields.get("description") and (description := _derived_description(name, config, root, read)):
        fields["description"] = description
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


def _with_included(config: Path, root: Path, read: _Read) -> list[Path]:
    """Return a config and all that it includes, each once and before what it includes in turn."""
    found, waiting = [], [config]
    while waiting:
        if (path := waiting.pop(0)) not in found and first_with(path, [root]):
            found.append(path)
            if isinstance(included := read(path).get("config_paths"), list):
                waiting[:0] = [root / os.path.normpath(str(name)) for name in included]
    return found


def _stated(key: str, configs: Sequence[Path], read: _Read) -> str:
    """Return the first value of `key` in these configs' resources servers, or else in their agents."""
    types = ("resources_servers", "responses_api_agents")
    blocks = (block for type_ in types for path in configs for block in _blocks(read(path), type_))
    return next((str(block[key]) for block in blocks if block.get(key)), "")


def _derived_description(name: str, config: Path, root: Path, read: _Read) -> str:
    """Return a description for a config that has none. A borrowed text names its owner, whose tasks may be others."""
    if own := _stated("description", [config], read):
        return own
    if sentence := _readme_sentence(config, root):
        return f"Variant of {name.partition('/')[0]}: {sentence}" if "/" in name else sentence
    bases = [path for path in _with_included(config, root, read)[1:] if path.is_relative_to(root)]
    servers = [path for path in bases if any(_blocks(read(path), "resources_servers"))]
    for base in servers or [path for path in bases if _stated("description", [path], read)]:
        if selected := selected_by(str(base.relative_to(root))):
            text = _stated("description", [base], read) or _readme_sentence(base, root)
            return f"Built on {selected[1]}: {text}".removesuffix(": ")
    return ""


def _readme_sentence(config: Path, root: Path) -> str:
    """Return the opening sentence of the nearest README that has one, within the folder of a config's component."""
    folders = config.relative_to(root).parts[:-1]
    for depth in range(len(folders), 1, -1):
        text = _content(root.joinpath(*folders[:depth], "README.md"), _README_BYTES).decode("utf-8-sig", "replace")
        if sentence := _opening_sentence(text, folders[1]):
            return sentence
    return ""


def _opening_sentence(markdown: str, name: str) -> str:
    """Return the first sentence as plain text, unless it is a placeholder, leads into a list, or has another subject.

    Its heading must be "Description" or "Overview", or hold the letters with which `name` starts.
    """
    text = re.sub(r"<!--.*?-->", "", markdown, flags=re.S)
    if not (heading := re.match(r"\s*(?:#(.*)\n\s*)+", text)):
        return ""
    title = re.sub(r"[\W_]", "", heading[1].lower())
    if not any(word in title for word in (re.split("[^a-z]", name.lower())[0], "description", "overview")):
        return ""
    paragraph = re.split(r"\n(?:\s*\n|[-*|#>] |```)", "\n" + text[heading.end() :])[0]
    plain = re.sub(r"!\[[^][]*\]\([^()]*\)|`|\*\*", "", paragraph)
    plain = re.sub(r"\[([^][]*)\]\([^()]*\)", r"\1", plain)
    # The full stops of "et al.", "vs." and "e.g." end no sentence.
    sentence = re.split(r"(?<!\bal)(?<!\bvs)(?<!\.[a-z])\.(?: |$)", " ".join(plain.split()))[0]
    if sentence.startswith(("TODO", "<")) or sentence.endswith((":", "?")):
        return ""
    return textwrap.shorten(sentence, _LONGEST_SENTENCE, placeholder=" ...")


def _content(path: Path, size: int = -1) -> bytes:
    """Return a file's bytes, or none if it cannot be read. A dead link must not stop a listing."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def _is_agent(path: Path, read: _Read) -> bool:
    """Return True for the config of an agent. One that an agent of ours replaces is listed already."""
    return any(_blocks(read(path), "responses_api_agents")) and not is_released(path.parents[1])


def _is_benchmark(path: Path, read: _Read) -> bool:
    if path.name == "manifest.yaml" or b"benchmark" not in _content(path):
        return False
    lists = (fields.get("datasets") for fields in _blocks(read(path), "responses_api_agents", "resources_servers"))
    datasets = [one for listed in lists if isinstance(listed, list) for one in listed if isinstance(one, dict)]
    return sum(one.get("type") == "benchmark" for one in datasets) == 1
