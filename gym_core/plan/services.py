"""Starting what a run's environments need besides the policy."""

import contextlib
import logging
from collections.abc import AsyncIterator, Collection
from typing import Any

from gym_core.config.settings import ModelSettings, Settings
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import Sandbox
from gym_core.episode.calls import in_terms_of
from gym_core.episode.services import SANDBOX, SERVICES, Services
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError, describe
from gym_core.masking import scrub

log = logging.getLogger(__name__)


class MissingModel(UsageError):
    """An environment needs a model for a role, and none was given."""

    @classmethod
    def of(cls, role: str, environment: str) -> "MissingModel":
        flags = "--judge-url and --judge-model" if role == "judge" else f"+models.{role}.model_url=URL"
        return cls(f"'{environment}' needs a {role} model. Give {flags}.")


def declared_needs(workload: Workload) -> list[str]:
    bare = workload.environment.__new__(workload.environment)  # Its __init__ may set up a whole episode.
    bare.config = workload.config
    return listed(bare.needs)


def listed(needs: Collection[str]) -> list[str]:
    return [needs] if isinstance(needs, str) else list(needs)


def role_settings(settings: Settings) -> dict[str, ModelSettings | Model]:
    roles = dict(settings.models)
    short = {"model": settings.judge_model, "model_url": settings.judge_url, "model_api_key": settings.judge_api_key}
    if given := {key: value for key, value in short.items() if value}:
        judge = roles.get("judge")
        roles["judge"] = ModelSettings.model_validate((dict(judge) if isinstance(judge, ModelSettings) else {}) | given)
    return roles


def parts_of(services: Services) -> dict[str, Any]:
    """Each component, under the need that it meets."""
    return {**services.models, **({SANDBOX: services.sandbox} if services.sandbox else {})}


@contextlib.asynccontextmanager
async def running(services: Services, threads: Threads) -> AsyncIterator[None]:
    """Start the services, and offer them to the episodes that this task starts."""
    async with contextlib.AsyncExitStack() as stack:
        for need, part in parts_of(services).items():
            stack.push_async_callback(_close, need, part, threads, services.secrets)
            try:
                await threads.call(part.start)
            except Exception as error:
                cause = str(error) if isinstance(error, GymError) else describe(error)
                cause = cause if need == SANDBOX else in_terms_of(need, cause)
                raise GymError(f"Cannot start the {need}. {scrub(cause, services.secrets)}") from error
        SERVICES.set(services)
        yield


async def _close(need: str, part: Model | Sandbox, threads: Threads, secrets: Collection[str]) -> None:
    try:
        await threads.call(part.close)
    except Exception as error:
        log.warning("close() of the %s failed: %s", need, scrub(describe(error), secrets))
