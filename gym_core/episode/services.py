"""What an environment's `needs` give it during an episode: other models, and a sandbox."""

import contextlib
import logging
from collections.abc import AsyncIterator, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from gym_core.contracts.context import EPISODE
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import Limits, Machine, Sandbox, Workspace, admitted
from gym_core.episode.calls import Recorded
from gym_core.errors import GymError
from gym_core.masking import MASK, without

log = logging.getLogger(__name__)

SANDBOX = "sandbox"
"""The one need that is not a model's role."""


@dataclass(frozen=True)
class Services:
    models: Mapping[str, Model] = field(default_factory=dict)
    """By role, or by the name of their instance."""
    sandbox: Sandbox | None = None
    casts: Mapping[str, Mapping[str, Model]] = field(default_factory=dict)
    """For an environment whose config names its models itself: the one in each role."""
    is_sandbox_chosen: bool = True
    """False if it is the default, which neither the user nor a target's checks have chosen."""
    secrets: Collection[str] = ()
    """The run's secrets, which are masked in all that environments and models say."""

    masked_tools: set[str] = field(default_factory=set)
    """The tools of which the user has been told that they return a secret."""

    def cast_of(self, environment: str) -> Mapping[str, Model]:
        """The model in each role. Its calls are recorded."""
        models = {**self.models, **self.casts.get(environment, {})}
        return {role: Recorded(model, role, environment, self.secrets) for role, model in models.items()}


SERVICES: ContextVar[Services | None] = ContextVar("services", default=None)


def known_secrets() -> Collection[str]:
    services = SERVICES.get()
    return services.secrets if services else ()


def result_without_secrets(tool: str, result: str) -> str:
    """Return a tool's result with the run's secrets masked. The user is told once, since a reward may depend on it."""
    if not (services := SERVICES.get()) or (masked := without(result, services.secrets)) == result:
        return result
    if tool not in services.masked_tools:
        services.masked_tools.add(tool)
        log.warning("The tool '%s' has returned a secret of this run. The model is shown %s in its place.", tool, MASK)
    return str(masked)


def model_for(role: str) -> Model:
    """The run's model for a role, such as `judge`. The environment must name the role in its `needs`."""
    services, episode = SERVICES.get() or Services(), EPISODE.get()
    models = services.cast_of(episode.environment if episode else "")
    if role not in models:
        raise GymError(f"There is no {role} model in this run. Give the environment: needs = ('{role}',)")
    return models[role]


@contextlib.asynccontextmanager
async def open_workspace(limits: Limits | None = None) -> AsyncIterator[Workspace]:
    """A workspace in the run's sandbox. The environment must have `sandbox` in its `needs`."""
    services = SERVICES.get()
    if services is None or services.sandbox is None:
        raise GymError(f"There is no sandbox in this run. Give the environment: needs = ('{SANDBOX}',)")
    has_dockerfile = isinstance(limits, Machine) and limits.context and services.sandbox.replaces_image(limits)
    if has_dockerfile and not services.is_sandbox_chosen:
        raise GymError(
            "The default sandbox would replace this task's image with this machine's programs, and so could make it "
            "impossible. Choose --sandbox docker or --sandbox podman, or accept that with --sandbox bubblewrap."
        )
    async with admitted(services.sandbox, limits or Limits()) as workspace:
        yield workspace
