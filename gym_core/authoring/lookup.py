"""Finding the components that a `gym env` command or a test is about."""

import os
from pathlib import Path
from typing import Any

from gym_core.errors import GymError, UsageError
from gym_core.registry.catalog import Catalog, why_set_aside
from gym_core.registry.manifest import KINDS, Entry, Plugin

_KINDS = {
    None: tuple(kind for kind in KINDS if kind != "commands"),
    "environment": ("environments", "resources_servers"),
    "resources-server": ("resources_servers", "environments", "benchmarks"),
    "benchmark": ("benchmarks",),
    "reward": ("rewards",),
    "agent": ("agents",),
    "model": ("model_types",),
    "sandbox": ("sandboxes",),
    "executor": ("executors",),
    "exporter": ("exporters",),
    "storage": ("storages",),
    "task-source": ("task_sources",),
}


def find_component(catalog: Catalog, name: str, kind: str | None = None) -> Entry:
    if kind not in _KINDS:
        raise UsageError(f"Unknown kind '{kind}'. Known: {', '.join(filter(None, _KINDS))}.")
    kinds = list(_KINDS[kind])
    if kind is None:  # A component of the user's own comes before a built-in of another kind with its name.
        kinds.sort(key=lambda one: all(entry.plugin.built_in for entry in catalog.candidates(one, name)))
    return catalog.find(name, *kinds)


def manifest_components(catalog: Catalog, manifest: Path) -> list[Entry]:
    """Return the components in one `gym.yaml`, whose folder must be among the catalog's roots."""
    plugin = next((one for one in catalog.plugins if one.manifest == manifest.resolve()), None)
    if plugin is None:
        raise GymError(f"{manifest} is not a plugin's gym.yaml.")
    return _components_of(catalog, [plugin])


def local_components(catalog: Catalog) -> list[Entry]:
    """Return the components whose plugins lie in the working directory."""
    here = [one for one in catalog.plugins if one.folder and not one.built_in and (one.project() or not one.installed)]
    return _components_of(catalog, [one for one in here if one.folder and one.folder.is_relative_to(Path.cwd())])


def _components_of(catalog: Catalog, plugins: list[Plugin]) -> list[Entry]:
    for plugin in plugins:
        if plugin.problem:
            raise GymError(f"The plugin '{plugin.name}' is broken: {plugin.problem}")
    if aside := next((one for one in catalog.set_aside if one.plugin in plugins), None):
        raise UsageError(why_set_aside(aside))
    return [entry for entry in catalog.entries if entry.plugin in plugins and entry.kind in _KINDS[None]]


def pop_named_component(catalog: Catalog, keywords: dict[str, Any]) -> Entry | None:
    """Take the keywords that name a component out of `keywords`, and find it."""
    name, kind, entrypoint = (keywords.pop(key, None) for key in ("name", "kind", "entrypoint"))
    if name is not None and entrypoint is not None:
        raise UsageError("Give a NAME or --resources-server, not both.")
    if entrypoint is not None:
        return _find_server(catalog, os.path.normpath(str(entrypoint)).removeprefix("resources_servers/"))
    return None if name is None else find_component(catalog, str(name).rstrip("/"), kind)


def _find_server(catalog: Catalog, name: str) -> Entry:
    """Find what `--resources-server` names. In NeMo Gym that is a server's folder, whatever its configs are called."""
    if catalog.roots.have_nemo_layout():
        from gym_core.authoring.server_tests import config_of_server

        if entry := config_of_server(catalog, name):
            return entry
    return find_component(catalog, name, "resources-server")


def pop_one_component(catalog: Catalog, keywords: dict[str, Any], command: str) -> Entry:
    """Return the component that `keywords` name, or else the only one in the working directory."""
    if entry := pop_named_component(catalog, keywords):
        return entry
    local = local_components(catalog)
    if len(local) != 1:
        raise UsageError(f"Name a component, as in: gym {command} {local[0].name if local else 'NAME'}")
    return local[0]
