"""Where plugins are: manifests under search roots, then entry points."""

import functools
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import importlib_metadata

from gym_core.hookspecs import PROJECT
from gym_core.registry.entry import Plugin
from gym_core.registry.manifest import FILE_NAME, Manifest, check_api_version
from gym_core.roots import Roots
from gym_core.version import API_VERSION

Found = tuple[Plugin, Callable[[], Any]]
"""A plugin, and the function that gives its hook implementations."""


def discover(roots: Roots) -> Iterator[Found]:
    """Every plugin once. One that is installed and also lies under a root counts as installed, at the root's rank."""
    in_roots: dict[Path, int] = {}
    for rank, root in enumerate(roots):
        for folder in _plugin_folders(str(root)):
            in_roots.setdefault(Path(folder).resolve(), rank)
    for point in importlib_metadata.entry_points(group=PROJECT):
        origin, version = _name_and_version(point)
        plugin = Plugin(name=point.name, origin=origin, version=version, rank=len(roots), installed=True)
        plugin.rank += plugin.built_in
        plugin.folder, is_package = _locate(point.value)
        if plugin.folder and is_package and (plugin.folder / FILE_NAME).is_file():
            plugin.rank = in_roots.pop(plugin.folder, plugin.rank)
            plugin.manifest = plugin.folder / FILE_NAME
            yield plugin, functools.partial(Manifest, plugin.manifest)
        else:
            yield plugin, functools.partial(_import, point)
    for path, rank in in_roots.items():
        manifest = path / FILE_NAME
        shown = manifest.relative_to(Path.cwd()) if manifest.is_relative_to(Path.cwd()) else manifest
        plugin = Plugin(
            name=path.name.removeprefix("gym_"), origin=str(shown), rank=rank, folder=path, manifest=manifest
        )
        plugin.is_unnamed = roots[rank] in roots.unnamed
        yield plugin, functools.partial(Manifest, manifest)


def _name_and_version(point: importlib_metadata.EntryPoint) -> tuple[str, str | None]:
    """From the head of the metadata. `dist.metadata` would parse each plugin's whole README as an email."""
    text = point.dist and (point.dist.read_text("METADATA") or point.dist.read_text("PKG-INFO"))
    head = dict(re.findall(r"^(Name|Version): (.+)$", (text or "").partition("\n\n")[0], re.MULTILINE))
    return head.get("Name", point.value), head.get("Version")


def _plugin_folders(root: str) -> Iterator[str]:
    """The root, the folders in it, and the packages of the projects among them, where they hold a manifest."""
    candidates = [root]
    for folder in [*_subfolders(root), *_subfolders(f"{root}/src")]:
        candidates.append(folder)
        if _has(folder, "pyproject.toml") or _has(folder, "README.md"):
            candidates += [*_subfolders(folder), *_subfolders(f"{folder}/src")]
    return (folder for folder in candidates if _has(folder, FILE_NAME))


def _has(folder: str, name: str) -> bool:
    return os.access(f"{folder}/{name}", os.F_OK)


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(one.path for one in entries if one.is_dir() and not one.name.startswith("."))
    except OSError:
        return []


def _locate(value: str) -> tuple[Path | None, bool]:
    """The folder of an entry point's module, and whether the module is that folder. Nothing is imported."""
    top, *below = value.partition(":")[0].strip().split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None, False
    if spec and spec.submodule_search_locations:
        path = Path(next(iter(spec.submodule_search_locations)), *below).resolve()
        return (path, True) if path.is_dir() else (path.parent, False)
    return Path(spec.origin).parent if spec and spec.origin else None, False


def _import(point: importlib_metadata.EntryPoint) -> Any:
    hooks = point.load()
    check_api_version(getattr(hooks, "GYM_API_VERSION", API_VERSION))
    return hooks() if isinstance(hooks, type) else hooks
