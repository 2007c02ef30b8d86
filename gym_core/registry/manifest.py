"""`gym.yaml`, and the hook implementation that answers from it."""

from pathlib import Path
from typing import Any

from gym_core.errors import GymError, did_you_mean
from gym_core.hookspecs import hookimpl
from gym_core.registry.entry import KINDS
from gym_core.version import API_VERSION, __version__
from gym_core.yamlio import read_yaml

FILE_NAME = "gym.yaml"


class Manifest:
    def __init__(self, path: Path) -> None:
        self._sections = read_yaml(path)
        check_api_version(self._sections.get("api_version", API_VERSION))
        known = [*KINDS, "api_version", "hooks"]
        for key in self._sections:
            if key not in known:
                hint = did_you_mean(str(key), known) or f" Known sections: {', '.join(known)}."
                raise GymError(f"{path}: unknown section '{key}'.{hint}")
        self.hooks: str | None = self._sections.get("hooks")
        """A module with further `@hookimpl`s, imported only when a run starts."""

    def __dir__(self) -> list[str]:
        """pluggy inspects every name here, which for a hundred plugins would be a third of a listing's time."""
        return [f"gym_{kind}" for kind in KINDS if kind in self._sections]

    @hookimpl
    def gym_environments(self) -> Any:
        return self._sections.get("environments")

    @hookimpl
    def gym_resources_servers(self) -> Any:
        return self._sections.get("resources_servers")

    @hookimpl
    def gym_benchmarks(self) -> Any:
        return self._sections.get("benchmarks")

    @hookimpl
    def gym_agents(self) -> Any:
        return self._sections.get("agents")

    @hookimpl
    def gym_model_types(self) -> Any:
        return self._sections.get("model_types")

    @hookimpl
    def gym_sandboxes(self) -> Any:
        return self._sections.get("sandboxes")

    @hookimpl
    def gym_executors(self) -> Any:
        return self._sections.get("executors")

    @hookimpl
    def gym_exporters(self) -> Any:
        return self._sections.get("exporters")

    @hookimpl
    def gym_storages(self) -> Any:
        return self._sections.get("storages")

    @hookimpl
    def gym_task_sources(self) -> Any:
        return self._sections.get("task_sources")

    @hookimpl
    def gym_commands(self) -> Any:
        return self._sections.get("commands")


def check_api_version(wanted: object) -> None:
    if str(wanted) != str(API_VERSION):
        raise GymError(
            f"it was written for plugin API version {wanted}, and gym-core {__version__} has version {API_VERSION}. "
            "Upgrade whichever is older."
        )
