"""Playing a trainer's episodes, in this process or in workers. All of this runs on a `Collector`'s event loop."""

import asyncio
import contextlib
import dataclasses
import itertools
import tempfile
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gym_core.contracts.context import RUN, PolicyVersion
from gym_core.contracts.model import Model
from gym_core.episode.outcomes import penalize
from gym_core.episode.rewards import add_group_rewards
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.plan.plan import Plan
from gym_core.run.budget import Budget
from gym_core.run.group_rewards import lone_rollout_error
from gym_core.run.scheduler import make_room_for, play_all
from gym_core.schema.rollout import POLICY, Rollout, with_token_lists
from gym_core.store.rows import from_row, response_as_graded
from gym_core.store.turns import EarlierAttempts
from gym_core.store.writer import FinishedRow, Job, read_stalls
from gym_core.training.storage import GrowingRun

if TYPE_CHECKING:
    from gym_core.workers.pool import WorkerPool


class Episodes:
    """Plays lines of materialized inputs as they come, within the settings' concurrency and budget."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.components = plan, plan.components
        self.threads = Threads()
        self.policy_version = PolicyVersion()
        self.tasks: weakref.WeakSet[Any] = weakref.WeakSet()
        """The tasks that play episodes. They outlive a call that is cancelled while it waits for them to close."""
        self._observe = hooks.observer() if (hooks := self.components.hooks) else None
        self._executor = None
        self._workers: WorkerPool | None = None
        self.stored: GrowingRun | None = None
        self._positions = itertools.count()
        self._turns: dict[int, list[bytes]] = {}
        """The turns of each episode that a worker is playing, from which another goes on if that worker dies."""
        if name := plan.settings.chosen_executor:
            from gym_core.workers.launch import build_executor

            self._executor = build_executor(plan, name)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the components, any workers and the stored run, and offer them to the tasks that this one starts."""
        plan, settings = self.plan, self.plan.settings
        self.components.expect_repeats()
        async with contextlib.AsyncExitStack() as stack:
            if settings.output:
                stack.enter_context(plan.files.claim())
            await stack.enter_async_context(self.components.running(self.threads, plays_episodes=not self._executor))
            self._budget, self._slots = Budget(self.components), asyncio.Semaphore(settings.concurrency)
            count = self._budget.add_unrecorded
            RUN.set(RUN.get()._replace(count_unrecorded=count, policy_version=self.policy_version))
            make_room_for(settings.concurrency, required=False)
            if self._executor:
                await self._start_workers(stack)
            if settings.output:
                self.stored = stack.enter_context(GrowingRun.opened(plan))
                stack.push_async_callback(_end, asyncio.create_task(self.stored.keep_synced(self.threads)))
            yield

    async def _start_workers(self, stack: contextlib.AsyncExitStack) -> None:
        from gym_core.workers.launch import start_workers

        assert self._executor
        stalls = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gym-")), "stalled_calls.log")
        starting = start_workers(self.plan, self._executor, self.threads, self.plan.settings.concurrency, stalls, True)
        self._workers = await stack.enter_async_context(starting)
        self._workers.set_policy(self.policy_version.number)

        def save_turn(position: int, environment: str, model: str, line: bytes) -> None:
            self._turns.get(position, []).append(line)

        def refresh(job: Job) -> None:
            stalled = read_stalls(stalls).get(job.position, [])
            job.earlier = EarlierAttempts(list(self._turns.get(job.position, ())), stalled_calls=stalled)

        stack.push_async_callback(_end, asyncio.create_task(self._workers.watch(save_turn, refresh)))

    def set_version(self, version: int, url: list[str] | None) -> None:
        """Have further calls record this version. The policy in this process has already moved to any `url`."""
        self.policy_version.number = version
        if self._workers:
            self._workers.set_policy(version, url)

    @contextlib.asynccontextmanager
    async def model_at(self, url: list[str]) -> AsyncIterator[Model]:
        """Start a model like the policy on other servers, for the length of a block."""
        model = self.components.models.on_other_server(self.components.policy_name, url)
        model.repeated = True
        try:
            await self.threads.call(model.start)
            yield model
        finally:
            await self.threads.call(model.close)

    async def play(
        self,
        lines: Sequence[bytes],
        model: Model | None = None,
        score_groups: bool = True,
        source: str = "play",
        on_end: Callable[[], None] = lambda: None,
    ) -> list[Rollout]:
        """Return a rollout for each line. `on_end` is called for each episode, and `source` is stored with it.

        Another `model` takes the policy's place. Its rollouts have no version of the policy, and are not stored.
        """
        model = None if model is self.components.policy.model else model

        async def play(line: bytes) -> Rollout | GymError:
            result = await self._play_one(line, model)
            on_end()
            return result

        results = await play_all(lines, play, self.plan.settings.concurrency)
        if refusal := next((one for one in results if isinstance(one, GymError)), None):
            raise refusal
        rollouts = [one for one in results if isinstance(one, Rollout)]
        if score_groups:
            await self.score_groups(rollouts)
        if self.stored and model is None:
            for line, rollout in zip(lines, rollouts, strict=True):
                self.stored.add(line, rollout, source)
        return rollouts

    async def score_groups(self, rollouts: Sequence[Rollout]) -> None:
        """Add the group rewards and the failures' penalties to these rollouts."""
        workloads, settings = self.components.workloads, self.plan.settings
        groups = {key: group for key, group in _by_task(rollouts).items() if workloads[key[0]].group_rewards}
        self.refuse_lone_rollouts({key: len(group) for key, group in groups.items()})

        async def score(places: list[int]) -> None:
            group = [rollouts[at] for at in places]
            await add_group_rewards(group, workloads[group[0].environment], settings, self.threads)
            if self._observe:
                for rollout in group:
                    self._observe(with_token_lists(rollout))

        if groups:
            await play_all(list(groups.values()), score, settings.concurrency)
        penalize(rollouts, {name: one.reward_scale.higher_is_better for name, one in workloads.items()})

    def refuse_lone_rollouts(self, sizes: Mapping[tuple[str, str], int]) -> None:
        """Raise `UsageError` if a task, given by its environment and id, has a group reward and only one rollout."""
        for (environment, _), size in sizes.items():
            if size < 2 and (workload := self.components.workloads[environment]).group_rewards:
                raise lone_rollout_error(workload, "Give each row several times")

    async def _play_one(self, line: bytes, model: Model | None) -> Rollout | GymError:
        """Play one row. A spent budget is returned and not raised, so that the episodes in flight are not cancelled."""
        self.tasks.add(asyncio.current_task())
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
                budget.add_row(self.components.row_of(Job(line, 0, 0), rollout))
                return rollout
            finally:
                budget.release()

    async def _play_observed(self, line: bytes, model: Model | None) -> Rollout:
        if self._workers:
            rollout = await self._play_in_worker(self._workers, line, model)
        elif self.plan.new_episode and model is None:
            rollout = await self._play_on_server(line)
        else:
            rollout = await self.components.episode(Job(line, -1, 0), self.threads, retry=True, policy=model).play()
        if model is not None:
            for call in rollout.calls:
                call.policy_version = None
        if self._observe and not self.components.workloads[rollout.environment].group_rewards:  # Those come later.
            self._observe(with_token_lists(rollout))
        return rollout

    async def _play_on_server(self, line: bytes) -> Rollout:
        """Play an episode on servers that are already up. Its calls get the version that held at its start."""
        assert self.plan.new_episode
        version = self.policy_version.number
        rollout = await self.plan.new_episode(Job(line, -1, 0), self.threads).play()
        assert isinstance(rollout, Rollout)
        calls = [
            dataclasses.replace(one, policy_version=version) if one.role == POLICY else one for one in rollout.calls
        ]
        return dataclasses.replace(rollout, calls=calls)

    async def _play_in_worker(self, workers: "WorkerPool", line: bytes, model: Model | None) -> Rollout:
        with self._job_for(workers, line, model) as job:
            result = await workers.play(job)
        if not isinstance(result, FinishedRow):
            return result
        rollout = from_row(result.row)
        rollout.response = response_as_graded(rollout)
        return rollout

    @contextlib.contextmanager
    def _job_for(self, workers: "WorkerPool", line: bytes, model: Model | None) -> Iterator[Job]:
        self._turns[position := next(self._positions)] = []
        try:
            with contextlib.nullcontext() if model is None else workers.model_server.lending(model) as name:
                yield Job(line, position, 0, policy=name)
        finally:
            del self._turns[position]


def _by_task(rollouts: Sequence[Rollout]) -> dict[tuple[str, str], list[int]]:
    """Return the places of each task's rollouts, by its environment and its id."""
    places = defaultdict(list)
    for at, rollout in enumerate(rollouts):
        places[rollout.environment, rollout.task_id].append(at)
    return places


async def _end(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
