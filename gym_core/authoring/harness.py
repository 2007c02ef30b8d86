"""Playing single episodes of one environment, with the code of a real run but none of its files."""

import asyncio
import contextvars
import dataclasses
import itertools
import weakref
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gym_core.authoring.scripted import ScriptedModel
from gym_core.config.check import to_settings
from gym_core.contracts.environment import Environment
from gym_core.contracts.model import Model
from gym_core.datasets.materialize import Materializer, Source
from gym_core.episode.episode import Episode
from gym_core.episode.killable import POOL, Pool
from gym_core.episode.services import SANDBOX, SERVICES
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError
from gym_core.nemo.blocks import POLICY
from gym_core.plan.components import Lineup
from gym_core.plan.configuration import gather
from gym_core.plan.environments import Selection
from gym_core.plan.plan import Plan
from gym_core.plan.services import MissingModel, role_settings
from gym_core.registry.manifest import SELECTORS, Entry
from gym_core.run.background import Background
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import Row

Value = TypeVar("Value")
Play = Callable[[bytes, Model], Awaitable[Rollout]]

_SETTINGS = {kind: flag.removeprefix("--").replace("-", "_") for kind, flag in SELECTORS.items()}


def lineup_of(entry: Entry, keywords: Mapping[str, Any]) -> Lineup:
    """One entry's components, with nothing started."""
    passed_on = {key: keywords[key] for key in ("search_dir", "placement") if key in keywords}
    composed, roots = gather(passed_on | {_SETTINGS[entry.kind]: entry.name})
    return Lineup(to_settings(composed), roots, composed.values)


class Bench:
    """`keywords` are those of `evaluate`."""

    def __init__(self, subject: Entry | type[Environment], keywords: Mapping[str, Any]) -> None:
        chosen = {_SETTINGS[subject.kind]: subject.name} if isinstance(subject, Entry) else {"environment": subject}
        alone: dict[str, Any] = (
            {key: [] for key in _SETTINGS.values()} | chosen | {"model": ScriptedModel(), "num_repeats": 1}
        )
        if isinstance(subject, Entry) and subject.get("placement") == "process":  # Inline, more can be checked.
            alone["placement"] = "inline"
        composed, roots = gather({**keywords, **alone})
        plan = self.plan = Plan(to_settings(composed), roots, composed.values)
        if len(plan.selections) > 1:
            raise UsageError(
                f"That config has several agents. Name one, as in +agent={plan.workloads.popitem()[1].names.agent}"
            )
        weakref.finalize(self, plan.close)
        wiring = self.selection.wiring
        cast = [role for role, model in wiring.roles.items() if model != POLICY] if wiring else []
        self.unmet = sorted({*plan.needs(self.selection)} - {*role_settings(plan.settings), *cast, SANDBOX})
        """The roles that no model was given for. A `ScriptedModel` can bring its own."""
        plan.place(hosted=False)

    @property
    def selection(self) -> Selection:
        return self.plan.selections[0]

    @property
    def workload(self) -> Workload:
        return self.plan.workloads[self.selection.name]

    def source(self, split: str | None = None) -> Source:
        """The tasks of the settings' `input` or `split`, or else of this split."""
        return self.plan.sources(split)[0]

    def lines(self, source: Source) -> Iterator[bytes]:
        """The materialized input of each task. Raises `GymError` at a row that does not fit."""
        return Materializer(self.plan.settings, self.plan.prompt).lines([source])

    def line(self, task: int | Row, name: str = "The task", place: str = "as given") -> bytes:
        """The materialized input for a row, or for the task with this index."""
        if not isinstance(task, int):
            return next(self.lines(Source(name, [(place, task)], lambda row: self.plan.destinations[0])))
        if task < 0 or not (line := next(itertools.islice(self.lines(self.source()), task, None), None)):
            raise GymError(f"'{self.selection.name}' has no task {task}. Tasks are numbered from 0.")
        return line

    def substitute(self, environment: type[Environment]) -> None:
        self.plan.workloads[self.selection.name] = dataclasses.replace(self.workload, environment=environment)

    async def session(self, script: Callable[[Play], Awaitable[Value]]) -> Value:
        """Give `script` a function that plays an episode. Its episodes share threads and workers, as a run's do."""
        threads, pool = Threads(), Pool()
        services, name = self.plan.build_services(without=self.unmet), self.selection.name
        await threads.call(self.plan.place)
        episodes: list[asyncio.Task[Rollout]] = []
        POOL.set(pool)

        def play(line: bytes, model: Model) -> Awaitable[Rollout]:
            episode = Episode(line, self.plan.workloads, model, self.plan.settings, threads)
            cast = model.roles if isinstance(model, ScriptedModel) else {}
            if missing := [role for role in self.unmet if role not in cast]:
                raise MissingModel.of(missing[0], self.selection.name)
            context, started = contextvars.copy_context(), SERVICES.get() or services  # The started ones know secrets.
            context.run(SERVICES.set, dataclasses.replace(started, casts={name: {**started.cast_of(name), **cast}}))
            episodes.append(asyncio.create_task(episode.play(), context=context))
            episodes[-1].add_done_callback(episodes.remove)
            return episodes[-1]

        try:
            async with self.plan.running(services, threads):
                try:
                    return await script(play)
                finally:
                    for task in episodes:
                        task.cancel()
                    await asyncio.gather(*episodes, return_exceptions=True)
        finally:
            threads.close()
            await pool.close()

    def run(self, script: Callable[[Play], Awaitable[Value]]) -> Value:
        """`session`, blocking."""
        background = Background(self.session(script))
        try:
            return background.outcome.result()
        finally:
            background.stop()

    def play_each(self, episodes: Sequence[tuple[bytes, Model]]) -> list[Rollout]:
        async def in_turn(play: Play) -> list[Rollout]:
            return [await play(line, model) for line, model in episodes]

        return self.run(in_turn)
