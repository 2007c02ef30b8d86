"""Listing components, in NeMo Gym's JSON shapes. No plugin's code is imported."""

import contextlib
import hashlib
import json
import sys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core import __version__
from gym_core.files import cache_folder, write_json
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import KINDS, PROFILES, WORKLOADS, Entry, Plugin, read_yaml

TYPES = {
    "environments": WORKLOADS,
    "benchmarks": ("benchmarks",),
    "resources-servers": ("resources_servers", "environments"),
    "rewards": ("rewards",),
    "agents": ("agents",),
    "models": ("model_types",),
    "sandboxes": ("sandboxes",),
    "executors": ("executors",),
    "exporters": ("exporters",),
    "storages": ("storages",),
    "task-sources": ("task_sources",),
}
"""What can be listed, with the kinds that each covers. Where two kinds have a name, the first wins."""

FILTERS = ("kind", "domain", "modality", "licensing", "status", "lifecycle")

_KIND_NAMES = KINDS | {"resources_servers": "environment", "model_types": "model", "plugins": "plugin"}


def listed(entries: Iterable[Entry], type_: str | None, filters: Mapping[str, str]) -> list[Entry]:
    """Return the entries of one type, or of all, whose catalog fields equal the filters in any letter case."""
    kinds = TYPES[type_] if type_ else _KIND_NAMES.keys() - {"commands"}
    entries = [one for one in entries if one.kind in kinds]
    if type_ == "resources-servers":
        presets = {one.name for one in entries if one.kind == "resources_servers"}
        entries = [one for one in entries if one.kind == "resources_servers" or one.name not in presets]
    for field, wanted in filters.items():
        entries = [one for one in entries if str(_catalog_row(one).get(field)).casefold() == str(wanted).casefold()]
    return entries


def folded(entries: Iterable[Entry]) -> dict[Entry, int]:
    """Return the entries without each `NAME/FLAVOR` that comes after its `NAME`, which has the count of those."""
    counts: dict[Entry, int] = {}
    by_name: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        name, is_flavor, _ = entry.name.partition("/")
        if is_flavor and (base := by_name.get((entry.kind, name))):
            counts[base] += 1
        else:
            by_name[entry.kind, entry.name], counts[entry] = entry, 0
    return counts


def rows(entries: Sequence[Entry], among: Iterable[Entry], type_: str | None) -> list[dict[str, Any]]:
    """Return a row for each entry. A resources server gets a prefix if a namesake is `among` the others."""
    ours = {one.name for one in among if one.kind in ("environments", "benchmarks")}
    result = []
    for entry in entries:
        row = {"name": entry.name, "description": entry.get("description")}
        if type_ == "agents":
            row |= {"pattern": "A (composable)", "self_contained": False, "variants": list(entry.get("flavors", ()))}
        elif type_ == "models":
            row |= {"model": entry.name, "model_group": entry.name.partition("/")[0]}
        elif type_ == "resources-servers":
            row["domain"] = entry.get("domain")
        else:
            row |= _catalog_row(entry)
            if entry.kind == "resources_servers" and entry.name in ours:
                row["name"] = f"resources_servers/{entry.name}"
        result.append(
            row | {"aliases": entry.get("aliases", []), "tags": entry.get("tags", []), "origin": entry.plugin.origin}
        )
    return result


def kind_name(entry: Entry) -> str:
    return _KIND_NAMES[entry.kind]


def version_of(entry: Entry) -> str | None:
    version: str | None = entry.get("version", entry.plugin.version)
    return version


def status_of(entry: Entry) -> dict[str, str]:
    """Return an entry's `status` field. As in NeMo Gym, a stable component has none."""
    if entry.get("experimental"):
        return {"status": "experimental"}
    return {} if entry.plugin.manifest else {"status": "no-manifest"}


def _catalog_row(entry: Entry) -> dict[str, Any]:
    return {
        "kind": kind_name(entry),
        **status_of(entry),
        "domain": entry.get("domain"),
        "version": version_of(entry),
        "integration_profile": entry.get("profile", PROFILES[0] if entry.kind in WORKLOADS else None),
        "modality": entry.get("modality", "text"),
        "licensing": entry.get("license"),
        "lifecycle": entry.get("lifecycle", "active"),
    }


def plugin_rows(catalog: Catalog) -> list[dict[str, Any]]:
    offers: dict[Plugin, list[str]] = {plugin: [] for plugin in catalog.plugins}
    shadowed: dict[Plugin, list[str]] = {plugin: [] for plugin in catalog.plugins}
    visible = set(catalog.visible())
    for entry in (*catalog.entries, *catalog.set_aside):
        if not entry.problem:
            (offers if entry in visible else shadowed)[entry.plugin].append(entry.name)
    return [
        {
            "name": plugin.name,
            "origin": plugin.origin,
            "version": plugin.version,
            "status": "broken" if plugin.problem else "ok",
            "problem": plugin.problem,
            "components": offers[plugin],
            "shadowed": shadowed[plugin],
            "path": str(plugin.folder) if plugin.folder else None,
        }
        for plugin in catalog.plugins
    ]


class ManifestCache:
    """A cache of the installed plugins' parsed manifests. Without it, a listing spends half its time on YAML."""

    def __init__(self) -> None:
        self._file = cache_folder(None) / "plugins" / f"manifests-{zlib.crc32(sys.prefix.encode()):08x}.json"
        self._used: dict[str, Any] = {}
        try:
            self._known: dict[str, Any] = dict(json.loads(self._file.read_bytes())[__version__])
        except (OSError, ValueError, LookupError, TypeError):
            self._known = {}

    def read(self, path: Path) -> dict[Any, Any]:
        """Return the content of a manifest. It is kept under the file's checksum, so it is never out of date."""
        key = hashlib.sha256(path.read_bytes()).hexdigest()
        sections: dict[Any, Any] = self._known.get(key) or read_yaml(path)
        with contextlib.suppress(TypeError):  # JSON cannot hold all that YAML can, such as a date.
            if key in self._known or json.loads(json.dumps(sections)) == sections:
                self._used[key] = sections
        return sections

    def save(self) -> None:
        if self._used.keys() != self._known.keys():
            with contextlib.suppress(OSError):  # The cache may be read-only.
                self._file.parent.mkdir(exist_ok=True)
                write_json(self._file, {__version__: self._used}, durably=False)
