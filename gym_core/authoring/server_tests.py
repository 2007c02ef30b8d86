"""The resources servers in NeMo Gym's layout that run their own code, and the venvs in which their tests run."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.config.compose import gather
from gym_core.config.settings import for_name
from gym_core.contracts.component import configure
from gym_core.contracts.environment import HostedEnvironment
from gym_core.errors import GymError
from gym_core.files import cache_folder
from gym_core.nemo import layout
from gym_core.nemo.blocks import RESOURCES, complete_instances, of_type
from gym_core.nemo.configs import SELECTS
from gym_core.nemo.datasets import NEMO_SERVER
from gym_core.nemo.releases import is_released
from gym_core.plan.loading import load_class
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import Entry
from gym_core.roots import first_with, is_install

_TEST_TOOLS = ("pytest", "pytest-asyncio")


def own_code_folder(catalog: Catalog, name: str, script: str = "app.py", placement: str | None = None) -> Path | None:
    """Return the folder of a server under the search roots, unless a preset or a plugin runs in its place."""
    if not (root := first_with(Path(RESOURCES, name, script), catalog.roots)):
        return None
    folder, rivals = root / RESOURCES / name, catalog.candidates(RESOURCES, name)
    is_replaced = rivals and (not rivals[0].plugin.built_in or (script == "app.py" and is_released(folder)))
    return None if is_replaced and placement != "venv" else folder


def config_of_server(catalog: Catalog, name: str) -> Entry | None:
    """Return the first config of a server that runs its own code, and has no config with its own name."""
    if catalog.config_entry(RESOURCES, name) or not (folder := own_code_folder(catalog, name)):
        return None
    flavors = (one for one in layout.entries([folder.parents[1]]) if one.kind == RESOURCES)
    first = next((one for one in flavors if one.name.startswith(f"{name}/")), None)
    return catalog.config_entry(RESOURCES, first.name) if first else None


class ServerTests:
    """The servers of a composed configuration that run their own code."""

    def __init__(self, catalog: Catalog, values: Mapping[str, Any]) -> None:
        self.catalog = catalog
        self._values = values
        found = []
        for one in of_type(complete_instances(values), RESOURCES):
            placement = for_name(values.get("placement"), one.name.removesuffix("_resources_server"))
            if SELECTS not in one.fields and placement != "url":
                found.append(own_code_folder(catalog, one.implementation, str(one.fields["entrypoint"]), placement))
        self.folders = list(dict.fromkeys(filter(None, found)))

    @classmethod
    def of(cls, entry: Entry, keywords: Mapping[str, Any]) -> "ServerTests":
        """Return the servers of a config. The tests of a server that was asked for by name need no config."""
        try:
            values = gather({**keywords, "config": entry.get("config")})[0].values
        except GymError:
            if entry.kind != RESOURCES:
                raise
            block = {RESOURCES: {entry.name.partition("/")[0]: {"entrypoint": "app.py"}}}
            values = gather(keywords)[0].values | {entry.name: block}
        return cls(open_catalog(keywords), values)

    def python(self, folder: Path) -> Path:
        """Return the interpreter that runs a server's tests, after building its venv if need be."""
        kind = load_class(self.catalog.find(NEMO_SERVER, "environments"), HostedEnvironment)
        options = {"folder": folder, "roots": self.catalog.roots.importable(), "variables": self._values}
        server = kind._create(configure(kind, options, f"the server '{folder.name}'"))
        return server.python(self._cache, _TEST_TOOLS)

    def prefetch(self) -> dict[str, Path]:
        """Build the venv of each server that has tests, and return its interpreter."""
        return {folder.name: self.python(folder) for folder in self.folders if (folder / "tests").is_dir()}

    def link_venv(self, folder: Path, python: Path) -> None:
        """Make `.venv` in a server's folder lead to the venv of its tests, since NeMo Gym's users activate it there.

        This is done only under the working directory, and never replaces a venv that is not ours.
        """
        link, venvs = folder / ".venv", self._cache / "venvs"
        if folder.parents[1] != Path.cwd() or is_install(Path.cwd()) or not python.is_relative_to(venvs):
            return
        with contextlib.suppress(OSError):  # The folder may be read-only, or have a `.venv` already.
            if link.is_symlink() and (link.readlink().parent == venvs or not link.exists()):
                link.unlink()
            link.symlink_to(python.parents[1], target_is_directory=True)

    @property
    def _cache(self) -> Path:
        return cache_folder(self._values.get("cache_dir")).resolve()
