"""An environment or a benchmark that was asked for: its class, where it runs, and what a config adds to it."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gym_core.config.settings import Settings, for_name
from gym_core.contracts.agent import Agent
from gym_core.contracts.component import Component
from gym_core.contracts.environment import Environment, HostedEnvironment
from gym_core.contracts.executor import Executor
from gym_core.contracts.exporter import Exporter
from gym_core.contracts.metrics import Metrics
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import Sandbox
from gym_core.contracts.storage import Storage
from gym_core.contracts.task_source import TaskSource
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.nemo.blocks import POLICY, Dataset
from gym_core.nemo.library import SELECTOR_KINDS
from gym_core.placement.remote_stub import Elsewhere
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import load
from gym_core.registry.manifest import PLACEMENTS, WORKLOADS, Entry
from gym_core.store.rows import Names

Kind = TypeVar("Kind", bound=Component)

HOSTED = "hosted"
"""The placement of a `HostedEnvironment`, which has no other."""
_REQUIRED = {
    Environment: "verify",
    Agent: "run",
    Model: "respond",
    Sandbox: "open",
    Executor: "spawn",
    Exporter: "export",
    Storage: "download",
    TaskSource: "load",
}


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """What server blocks say of a selection."""

    names: Names
    options: Mapping[str, Any] = field(default_factory=dict)
    allowed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """`allowed_agents` and `allowed_model_types`."""
    agent: str | None = None
    agent_options: Mapping[str, Any] = field(default_factory=dict)
    policy: str = POLICY
    roles: Mapping[str, str] = field(default_factory=dict)
    """The model instance for each role. The policy is one's name too."""
    max_steps: int | None = None
    fixed_reward: float | None = None
    datasets: Sequence[Dataset] = ()
    has_mcp: bool = False


@dataclass(frozen=True)
class Selection:
    name: str
    environment: type[Environment]
    entries: Sequence[Entry] = ()
    """Its own entry, and then those that it builds on."""
    placement: str = "inline"
    wiring: Wiring | None = None

    def get(self, key: str, default: Any = None) -> Any:
        """A field of the manifest. Its own wins over that of an environment that it builds on."""
        if self.wiring and key in self.wiring.allowed:
            return self.wiring.allowed[key]
        return entry.get(key) if (entry := self.holder(key)) else default

    def holder(self, key: str) -> Entry | None:
        """The entry that `get` takes a field from. Paths in the field start from its plugin's folder."""
        return next((entry for entry in self.entries if key in entry.fields), None)

    @property
    def higher_is_better(self) -> bool:
        return bool(self.get("reward", {}).get("higher_is_better", True))

    def metrics(self, settings: Settings) -> Metrics:
        own = self.environment.metrics
        subsets = dict.fromkeys([*own.subsets, *self.get("subsets", ()), *settings.subsets])
        return dataclasses.replace(own, subsets=tuple(subsets))


def select_named(catalog: Catalog, settings: Settings) -> list[Selection]:
    """What `benchmark`, `environment` and `resources_server` select."""
    return [
        select(catalog, one, *kinds, settings=settings)
        for key, kinds in SELECTOR_KINDS.items()
        for one in getattr(settings, key)
    ]


def select(
    catalog: Catalog, chosen: str | type[Environment], *kinds: str, settings: Settings | None = None
) -> Selection:
    settings = settings or Settings.model_construct()
    if isinstance(chosen, type):
        found = checked(chosen, Environment, chosen.__name__)
        return _hosted_or(Selection(chosen.__name__, found, placement=placement_of(settings, chosen.__name__)))
    if placement_of(settings, chosen) == "url" and not any(catalog.candidates(kind, chosen) for kind in WORKLOADS):
        return Selection(chosen, Elsewhere, placement="url")  # The name is only a label.
    entry = catalog.find(chosen, *kinds)
    return select_entry(catalog, entry, entry.name, settings)


def select_entry(catalog: Catalog, entry: Entry, name: str, settings: Settings) -> Selection:
    entries = catalog.lineage(entry)
    usual = next((one.get("placement") for one in entries if one.get("placement")), "inline")
    placement = placement_of(settings, name, usual)
    # Its dependencies need not be installed here.
    found = Elsewhere if placement in ("venv", "url") else load_class(entries[-1], Environment)
    return _hosted_or(Selection(name, found, entries, placement))


def _hosted_or(selection: Selection) -> Selection:
    is_hosted = issubclass(selection.environment, HostedEnvironment) and selection.placement != "url"
    return dataclasses.replace(selection, placement=HOSTED) if is_hosted else selection


def placement_of(settings: Settings, name: str, usual: str = "inline") -> str:
    url = for_name(settings.environment_url, name)
    placement = str(for_name(settings.placement, name) or ("url" if url else usual))
    if placement not in PLACEMENTS:
        hint = did_you_mean(placement, PLACEMENTS) or f" Known: {', '.join(PLACEMENTS)}."
        raise UsageError(f"Unknown placement '{placement[:40]}'.{hint}")
    if (placement == "url") != bool(url):
        raise UsageError(f"To play '{name}' at a server, give --environment-url, and no other --placement than url.")
    return placement


def load_class(entry: Entry, base: type[Kind]) -> type[Kind]:
    return checked(load(entry), base, f"The target of {entry.label}, {entry.get('target')},")


def checked(found: Any, base: type[Kind], subject: str) -> type[Kind]:
    if not (isinstance(found, type) and issubclass(found, base)):
        raise GymError(f"{subject} must be a subclass of gym_core.{base.__name__}.")
    owner, method = (HostedEnvironment, "program") if issubclass(found, HostedEnvironment) else (base, _REQUIRED[base])
    if getattr(found, method) is getattr(owner, method):
        parameters = ", ".join(inspect.signature(getattr(owner, method)).parameters)
        raise GymError(f"{subject} needs a method {method}({parameters}).")
    if base is Environment:
        _check_environment(found, subject)
    if base is Agent and not inspect.iscoroutinefunction(getattr(found, method)):
        raise GymError(f"{subject} must define run with 'async def'.")
    return found


def _check_environment(found: type, subject: str) -> None:
    try:
        inspect.signature(found.__init__).bind(None)  # type: ignore[misc]
    except TypeError:
        raise GymError(
            f"{subject} must have no __init__ that needs arguments. Its options are in self.config."
        ) from None
    for method in ("tasks", "prepare", "references", "cheats"):
        if inspect.iscoroutinefunction(getattr(found, method)) or inspect.isasyncgenfunction(getattr(found, method)):
            raise GymError(f"{subject} must define {method} with a plain def, not an async one.")
