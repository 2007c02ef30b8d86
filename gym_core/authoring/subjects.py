"""Finding the components that an authoring command or a test is about."""

from pathlib import Path

from gym_core.errors import GymError, UsageError
from gym_core.registry.catalog import Catalog, why_set_aside
from gym_core.registry.manifest import KINDS, Entry, Plugin

_KINDS = {
    None: tuple(kind for kind in KINDS if kind != "commands"),
    "environment": ("environments", "resources_servers"),
    "resources-server": ("resources_servers", "environments"),
    "benchmark": ("benchmarks",),
    "agent": ("agents",),
    "model": ("model_types",),
    "sandbox": ("sandboxes",),
    "executor": ("executors",),
    "exporter": ("exporters",),
    "storage": ("storages",),
    "task-source": ("task_sources",),
}


def find_subject(catalog: Catalog, name: str, kind: str | None = None) -> Entry:
    if kind not in _KINDS:
        raise UsageError(f"Unknown kind '{kind}'. Known: {', '.join(filter(None, _KINDS))}.")
    # With no kind given, a component of the user's own comes before a built-in of another kind with its name.
    kinds = sorted(
        _KINDS[kind], key=lambda one: not kind and all(e.plugin.built_in for e in catalog.candidates(one, name))
    )
    return catalog.find(name, *kinds)


def manifest_subjects(catalog: Catalog, manifest: Path) -> list[Entry]:
    """The components in one `gym.yaml`, whose folder must be among the catalog's roots."""
    plugin = next((one for one in catalog.plugins if one.manifest == manifest.resolve()), None)
    if plugin is None:
        raise GymError(f"{manifest} is not a plugin's gym.yaml.")
    return _subjects_of(catalog, [plugin])


def local_subjects(catalog: Catalog) -> list[Entry]:
    """The components whose plugins lie in the working directory."""
    here = [one for one in catalog.plugins if one.folder and not one.built_in and (one.project() or not one.installed)]
    return _subjects_of(catalog, [one for one in here if one.folder and one.folder.is_relative_to(Path.cwd())])


def _subjects_of(catalog: Catalog, plugins: list[Plugin]) -> list[Entry]:
    for plugin in plugins:
        if plugin.problem:
            raise GymError(f"The plugin '{plugin.name}' is broken: {plugin.problem}")
    if aside := next((one for one in catalog.set_aside if one.plugin in plugins), None):
        raise UsageError(why_set_aside(aside))
    return [entry for entry in catalog.entries if entry.plugin in plugins and entry.kind in _KINDS[None]]
