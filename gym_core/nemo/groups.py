"""Gathering the episodes that a client posts to `/run` one by one into groups, to give them their group rewards."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from gym_core.config.settings import Settings
from gym_core.episode.rewards import add_group_rewards
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError
from gym_core.http.site import Crash, Refusal
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import PARAMS, TASK_INDEX, Row, fields_of, task_id


@dataclass
class _Group:
    requests: int = 0
    ended: int = 0
    rollouts: list[Rollout] = field(default_factory=list)
    scoring: "asyncio.Task[None] | None" = None
    is_decided: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the group is being scored, or has been abandoned."""


class ServedGroups:
    """Makes a group of every `num_repeats` requests for one task. Each is answered once its group is scored."""

    def __init__(self, workload: Workload, settings: Settings, threads: Threads) -> None:
        self._workload, self._settings, self._threads = workload, settings, threads
        of_server = (
            getattr(workload.config, "fields", {}).get("num_rollouts_per_prompt") if workload.is_remote else None
        )
        repeats = settings.repeats_for([workload.names.agent, workload.name, *workload.names.all()])
        self._size = repeats or int(of_server or 1)
        self._filling: dict[str, _Group] = {}
        """For each task, the group that still lacks requests."""

    async def play(self, row: Row, play_one: Callable[[], Awaitable[Rollout]]) -> Rollout:
        """Play the episode of a materialized row, and return its rollout once that has its group rewards."""
        name = next(iter(self._workload.group_rewards))
        if self._size < 2:
            raise Refusal(
                409,
                f"The group reward '{name}' compares the rollouts of a task. Start the servers with +num_repeats=N, "
                f"and post each task N times at once. Or leave that reward out with +rewards.{name}=false.",
            )
        key = _task_key(row)
        group = self._filling.setdefault(key, _Group())
        group.requests += 1
        if group.requests == self._size:
            del self._filling[key]
        try:
            group.rollouts.append(rollout := await play_one())
        except asyncio.CancelledError:
            # Its client has left, so a retry can take its place.
            if not group.is_decided.is_set() and self._filling.setdefault(key, group) is group:
                group.requests, group.ended = group.requests - 1, group.ended - 1
                if not group.requests:
                    del self._filling[key]
            raise
        finally:
            group.ended += 1
            if group.ended == self._size:  # In a task of its own, so that a client which leaves does not stop it.
                arguments = (group.rollouts, self._workload, self._settings, self._threads)
                group.scoring = asyncio.create_task(add_group_rewards(*arguments))
                group.is_decided.set()
        await self._wait_for_others(key, group)
        if not group.scoring:
            raise Refusal(
                409,
                f"The group reward '{name}' needs {self._size} requests for this task at once, and only "
                f"{group.requests} came. Post them together, or collect with gym eval run --no-serve, which need not.",
            )
        try:
            await asyncio.shield(group.scoring)
        except GymError as error:
            raise Crash.of("grader", error) from None
        return rollout

    async def _wait_for_others(self, key: str, group: _Group) -> None:
        """Wait until a group is being scored. One that lacks requests past the grader's deadline is abandoned."""
        while not group.is_decided.is_set():
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(group.is_decided.wait(), self._settings.grader_timeout_seconds)
            finally:
                if self._filling.get(key) is group:  # Later requests may come from other weights, so they start anew.
                    del self._filling[key]
                    group.is_decided.set()


def _task_key(row: Row) -> str:
    """Return what the requests for one task have in common. A trainer may give each its own number and seed."""
    fields = {name: value for name, value in fields_of(row).items() if not name.startswith("_")}
    group = f"{row.get('_ng_group_id')} {row.get('_ng_group_attempt', 0)}"
    return f"{group} {row[TASK_INDEX]} {task_id(fields | {PARAMS: row[PARAMS]['input']})}"
