"""Loading a component's class from its plugin, checking it against its contract, and making an instance."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from gym_core.contracts.agent import Agent
from gym_core.contracts.component import Component, configure
from gym_core.contracts.environment import Environment, FrameworkEnvironment, HostedEnvironment, MultiplayerEnvironment
from gym_core.contracts.rewards import GroupReward
from gym_core.contracts.sandbox import Sandbox
from gym_core.errors import GymError, describe
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import load
from gym_core.registry.manifest import Entry

Kind = TypeVar("Kind", bound=Component)

_REQUIRED = {
    "Environment": "verify",
    "FrameworkEnvironment": "play",
    "HostedEnvironment": "program",
    "MultiplayerEnvironment": "verify",
    "Reward": "score",
    "GroupReward": "score_group",
    "Agent": "run",
    "Model": "respond",
    "Sandbox": "open",
    "Executor": "spawn",
    "Exporter": "export",
    "Storage": "download",
    "TaskSource": "load",
}
"""The method that a subclass of each contract must define."""
_NARROWER: tuple[type[Component], ...] = (FrameworkEnvironment, HostedEnvironment, MultiplayerEnvironment, GroupReward)


def load_class(entry: Entry, base: type[Kind]) -> type[Kind]:
    """Import the class that an entry names, and check it against the contract `base`."""
    return checked(load(entry), base, f"The target of {entry.label}, {entry.get('target')},")


def checked(found: Any, base: type[Kind], subject: str) -> type[Kind]:
    """Return `found` if it is a class that keeps the contract `base`. `subject` names it in an error."""
    if not (isinstance(found, type) and issubclass(found, base)):
        raise GymError(f"{subject} must be a subclass of gym_core.{base.__name__}.")
    contract = next((one for one in _NARROWER if issubclass(found, one)), base)
    method = _REQUIRED[contract.__name__]
    if getattr(found, method) is getattr(contract, method):
        parameters = ", ".join(inspect.signature(getattr(contract, method)).parameters)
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


def instantiate(kind: type[Kind], entry: Entry, options: Mapping[str, Any]) -> Kind:
    """Check the options, and make an instance of an entry's class with them."""
    config = configure(kind, options, entry.label)
    try:
        return kind._create(config)
    except GymError:
        raise
    except Exception as error:
        raise GymError(f"Cannot create {entry.label}: {describe(error)}") from error


def build_sandbox(catalog: Catalog, name: str, options: Mapping[str, Any]) -> Sandbox:
    entry = catalog.find(name, "sandboxes")
    return instantiate(load_class(entry, Sandbox), entry, {**entry.get("options"), **options})
