"""The plan of `--no-serve`: the tasks and the files are ours, and all else is the running servers'."""

import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pydantic import BaseModel

from gym_core.config.settings import Settings
from gym_core.contracts.agent import Agent
from gym_core.contracts.model import Model
from gym_core.datasets.materialize import Destination
from gym_core.episode.history import SaveTurn
from gym_core.episode.services import Services
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.http.client import ServerAddress, ServerClient
from gym_core.nemo.blocks import Instance
from gym_core.nemo.head import read_directory
from gym_core.nemo.served_episode import ServedEpisode
from gym_core.placement.remote_stub import Elsewhere
from gym_core.plan.environments import Selection
from gym_core.plan.plan import Plan
from gym_core.roots import Roots
from gym_core.store.writer import Job

log = logging.getLogger(__name__)

_INCIDENTAL = {"host", "port", "datasets", "num_workers"}
_THEIRS = {"environment_options", "agent_options", "max_steps", "max_episode_tokens", "skip_verification"}
"""A model's settings are not among these, since `env.yaml` gives them to the servers and to the collector alike."""


class _Served(Model):
    class Config(BaseModel):
        model: str | None


class ServedPlan(Plan):
    plays_episodes = False

    def __init__(self, settings: Settings, roots: Roots, variables: Mapping[str, Any]) -> None:
        for key in sorted(_THEIRS & settings.model_fields_set):
            log.warning("With --no-serve, '%s' is that of the running servers. Give it to gym env start.", key)
        self._directory = read_directory(settings)
        self._links: dict[str, ServerClient] = {}
        """To each workload's environment server."""
        if (served := self._directory.model) and settings.model and "${" not in served and settings.model != served:
            log.warning("The running servers use the model '%s', not '%s'.", served, settings.model)
        routing = {key: theirs | getattr(settings, key) for key, theirs in self._directory.routing.items()}
        super().__init__(settings.model_copy(update=routing), roots, variables)

    @property
    def destinations(self) -> list[Destination]:
        return [dataclasses.replace(one, is_prepared_later=self._directory.is_ours) for one in super().destinations]

    @contextlib.asynccontextmanager
    async def running(self, services: Services, threads: Threads) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for link in self._links.values():
                await stack.enter_async_context(link.running())
            yield

    def episode(self, job: Job, threads: Threads, save: SaveTurn | None, retry: bool) -> ServedEpisode:
        return ServedEpisode(job, self.workloads, self._links)

    def _instances(self) -> Mapping[str, Instance]:
        return self._directory.instances

    def _workload(self, selection: Selection) -> Workload:
        assert selection.wiring
        names, settings = selection.wiring.names, self.settings
        origin = ServerAddress(names.agent, self._directory.entrance(names))
        link = self._links[selection.name] = ServerClient(origin, settings.token, settings.grader_timeout_seconds)
        blocks = [self.instances[name] for name in (names.resources, names.agent) if name in self.instances]
        rules = {one.type: {key: one.fields[key] for key in one.fields.keys() - _INCIDENTAL} for one in blocks}
        return Workload(
            name=selection.name,
            names=names,
            environment=type("Served", (Elsewhere,), {"metrics_link": link}),
            config=Elsewhere.Config(),
            options=rules,
            tools={},
            agent_name=str(selection.wiring.agent).removesuffix("_agent"),
            agent=Agent(),
        )

    def _model(self, name: str) -> tuple[str, Model]:
        return "served", _Served(model=self._directory.model)
