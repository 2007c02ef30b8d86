"""Rollouts on demand, for a trainer that chooses the tasks of each step and keeps the results itself."""

import asyncio
import contextvars
import dataclasses
import weakref
from collections import Counter, defaultdict
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Self, TypeVar

from gym_core import jsonio
from gym_core.contracts.context import RUN
from gym_core.contracts.model import Model
from gym_core.datasets.materialize import Materializer, add_seed
from gym_core.episode.outcomes import penalize
from gym_core.episode.rewards import add_group_rewards
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, UsageError
from gym_core.plan.sources import given_source
from gym_core.run.background import Background, result_of
from gym_core.run.budget import Budget
from gym_core.run.group_rewards import lone_rollout_error
from gym_core.run.run import plan_run
from gym_core.run.scheduler import make_room_for, play_all
from gym_core.schema.rollout import POLICY, Rollout
from gym_core.store.rows import META, PARAMS, ROLLOUT_INDEX, Row
from gym_core.store.writer import Job

Value = TypeVar("Value")
Rows = Iterable[Mapping[str, Any]]

_EACH_ROW_ONCE: dict[str, Any] = {
    "num_repeats": 1,
    "limit": None,
    "interleave_repeats": False,
    "only_tasks": [],
    "exclude_tasks": [],
}


class Collector:
    """Plays the rows that it is given, and writes no file. It takes the settings of `evaluate`.

    Inside a `with` block its components are running, in a thread of their own.
    """

    def __init__(self, **settings: Any) -> None:
        self._plan = plan_run(settings)
        self._components = self._plan.components
        if self._plan.settings.chosen_executor:
            raise UsageError("A Collector plays in this process, so it has no workers. stream_groups has.")
        if self._plan.settings.tracker:
            raise UsageError("A Collector stores no run, so it has no tracker. stream_groups has.")
        self._threads = Threads()
        self._observe = hooks.observer() if (hooks := self._components.hooks) else None
        self._background: Background[None] | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        """A task for each call of `play` that has not returned."""
        self._episodes: weakref.WeakSet[Any] = weakref.WeakSet()
        """The tasks that play episodes. They outlive a call that is cancelled while it waits for them to close."""

    def __enter__(self) -> Self:
        if self._background:
            raise GymError("This Collector is already running.")
        ready: Future[None] = Future()
        self._background = Background(self._keep_running(ready))
        try:
            wait([ready, self._background.outcome], return_when=FIRST_COMPLETED)
            if not ready.done():
                self._background.outcome.result()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the open episodes, and stop the components."""
        background, self._background = self._background, None
        if background:
            background.stop()

    def tasks(self) -> list[Row]:
        """Return a checked row for each of the settings' tasks, with its first request and its task index."""
        self._started()
        plan = self._plan
        rows = map(jsonio.loads, Materializer(plan.settings, plan.prompt).lines(plan.sources()))
        return [row for row in rows if row[ROLLOUT_INDEX] == 0]

    def higher_is_better(self, environment: str) -> bool:
        """Return True if a higher reward is better in an environment, named as in its rollouts."""
        return all(one.reward_scale.higher_is_better for one in self._components.selections if one.name == environment)

    def play(self, rows: Rows, *, model: Model | None = None, score_groups: bool = True) -> list[Rollout]:
        """Return one rollout, scored or failed, for each row, in order. Give a row several times for a group.

        A row is one of `tasks`, or any that a task file could hold. `model` takes the policy's place in this call.
        Raises `GymError` once `max_cost` or `max_total_tokens`, which cover all calls of `play`, has been spent.

        A trainer that spreads a group over several calls turns `score_groups` off, and calls that method itself.
        """
        return _wait_for(self._submit(rows, model, score_groups))

    async def play_async(self, rows: Rows, *, model: Model | None = None, score_groups: bool = True) -> list[Rollout]:
        """Do the same as `play`, from any event loop. Cancelling it cancels its episodes."""
        return await asyncio.wrap_future(self._submit(rows, model, score_groups))

    def score_groups(self, rollouts: Sequence[Rollout]) -> None:
        """Set in these rollouts what depends on a task's other rollouts: group rewards, and failures' penalties."""
        _wait_for(self._started().submit(self._in_context(self._score_groups(rollouts))))

    async def score_groups_async(self, rollouts: Sequence[Rollout]) -> None:
        """Do the same as `score_groups`, from any event loop."""
        await asyncio.wrap_future(self._started().submit(self._in_context(self._score_groups(rollouts))))

    def policy_players(self, environment: str) -> list[str]:
        """Return the players that the policy plays in an environment. The list is empty if it has no players."""
        self._started()
        return [name for name, role in self._components.workloads[environment].players.items() if role == POLICY]

    def group_rewards(self, environment: str) -> list[str]:
        """Return the names of an environment's group rewards."""
        self._started()
        return list(self._components.workloads[environment].group_rewards)

    def _started(self) -> Background[None]:
        if self._background is None:
            raise GymError("Use a Collector in a with block.")
        return self._background

    def _submit(self, rows: Rows, model: Model | None, score_groups: bool) -> Future[list[Rollout]]:
        background, lines = self._started(), self._lines(rows)
        if score_groups and any(one.group_rewards for one in self._components.workloads.values()):
            metas = (jsonio.loads(line)[META] for line in lines)
            self._refuse_lone_rollouts(Counter((meta["environment"], meta["task_id"]) for meta in metas))
        return background.submit(self._in_context(self._play_all(lines, model, score_groups)))

    def _refuse_lone_rollouts(self, sizes: Mapping[tuple[str, str], int]) -> None:
        for (environment, _), size in sizes.items():
            if size < 2 and (workload := self._components.workloads[environment]).group_rewards:
                raise lone_rollout_error(workload, "Give each row several times")

    def _lines(self, rows: Rows) -> list[bytes]:
        if isinstance(rows, Mapping | str):
            raise UsageError("Give a list of rows.")
        plan, given = self._plan, list(rows)
        once = plan.settings.model_copy(update=_EACH_ROW_ONCE)
        raw = [row for row in given if not (isinstance(row, Mapping) and META in row)]
        source = given_source(
            raw, [dataclasses.replace(one, repeats=1) for one in plan.destinations], plan.prompt, once
        )
        made = Materializer(once, plan.prompt).lines([source])
        repeats: dict[str, int] = {}
        lines = []
        for row in given:
            if not (isinstance(row, Mapping) and META in row):
                row = jsonio.loads(next(made))
            identity = row[META]["task_id"]
            index = repeats[identity] = repeats.get(identity, -1) + 1
            params = dict(row[PARAMS])
            if plan.settings.num_repeats_add_seed:
                add_seed(params, index)
            lines.append(jsonio.dumps({**row, PARAMS: params, ROLLOUT_INDEX: index}))
        return lines

    async def _keep_running(self, ready: Future[None]) -> None:
        """Keep the components running until this is cancelled."""
        concurrency = self._plan.settings.concurrency
        self._components.expect_repeats()
        async with self._components.running(self._threads):
            self._budget = Budget(self._components)
            RUN.set(RUN.get()._replace(count_unrecorded=self._budget.add_unrecorded))
            make_room_for(concurrency, required=False)
            self._context, self._slots = contextvars.copy_context(), asyncio.Semaphore(concurrency)
            ready.set_result(None)
            try:
                await asyncio.Future()
            finally:
                for call in self._calls:
                    if not call.cancelling():  # A second cancellation would keep it from closing its environments.
                        call.cancel()
                await asyncio.gather(*self._calls, *self._episodes, return_exceptions=True)

    async def _in_context(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Await a call's work in a task that reaches the running components, and that closing the collector cancels."""
        call = asyncio.create_task(work, context=self._context.copy())
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await call

    async def _play_all(self, lines: list[bytes], model: Model | None, score_groups: bool) -> list[Rollout]:
        rollouts = await play_all(lines, lambda line: self._play(line, model), self._plan.settings.concurrency)
        if refusal := next((one for one in rollouts if isinstance(one, GymError)), None):
            raise refusal
        played = [one for one in rollouts if isinstance(one, Rollout)]
        if score_groups:
            await self._score_groups(played)
        return played

    async def _score_groups(self, rollouts: Sequence[Rollout]) -> None:
        components, settings = self._components, self._plan.settings
        groups: defaultdict[tuple[str, str], list[Rollout]] = defaultdict(list)
        for rollout in rollouts:
            if components.workloads[rollout.environment].group_rewards:
                groups[rollout.environment, rollout.task_id].append(rollout)
        self._refuse_lone_rollouts({key: len(group) for key, group in groups.items()})

        async def score(group: list[Rollout]) -> None:
            await add_group_rewards(group, components.workloads[group[0].environment], settings, self._threads)
            if self._observe:
                for rollout in group:
                    self._observe(rollout)

        await play_all(list(groups.values()), score, settings.concurrency)
        penalize(rollouts, {one.name: one.reward_scale.higher_is_better for one in components.selections})

    async def _play(self, line: bytes, model: Model | None) -> Rollout | GymError:
        """Play one row. A spent budget is returned and not raised, so that the episodes in flight are not cancelled."""
        self._episodes.add(asyncio.current_task())
        budget = self._budget
        async with self._slots:
            if not budget.is_limited:
                return await self._play_observed(line, model)
            try:
                while room := budget.reserve():
                    await asyncio.shield(room)
            except GymError as refusal:
                return refusal
            try:
                rollout = await self._play_observed(line, model)
                budget.add_row(self._components.row_of(Job(line, 0, 0), rollout))
                return rollout
            finally:
                budget.release()

    async def _play_observed(self, line: bytes, model: Model | None) -> Rollout:
        components, job = self._components, Job(line, -1, 0)
        if self._plan.new_episode and model is None:
            rollout = await self._plan.new_episode(job, self._threads).play()
            assert isinstance(rollout, Rollout)
        else:
            rollout = await components.episode(job, self._threads, retry=True, policy=model).play()
        if self._observe and not components.workloads[rollout.environment].group_rewards:  # Those are not yet final.
            self._observe(rollout)
        return rollout


def _wait_for(future: Future[Value]) -> Value:
    """Return a future's result, and cancel it if the wait is interrupted."""
    try:
        return result_of(future)
    finally:
        future.cancel()
