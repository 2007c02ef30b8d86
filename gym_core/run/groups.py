"""Playing a run group by group for a trainer: the order of its jobs, and gathering its rollouts into groups."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from gym_core.episode.outcomes import penalize
from gym_core.plan.plan import Plan
from gym_core.run.lag import LagWindow
from gym_core.run.probes import TaskKey, key_of
from gym_core.run.run import JobOrWait
from gym_core.run.tally import Tally
from gym_core.schema.rollout import Group, Rollout
from gym_core.store.files import read_lines
from gym_core.store.rows import StoredRow, from_row
from gym_core.store.stored import StoredRun
from gym_core.store.writer import Job, Writer

_Span = tuple[int, int, int]
"""The position, the offset and the length of a line of the inputs."""


class Groups:
    """Starts a task's rollouts together, and holds them until all have ended and the reader may have the group.

    A reader is taken to have new weights when it asks for a group after each `groups_per_step`.
    """

    def __init__(self, plan: Plan, max_lag: int | None, groups_per_step: int) -> None:
        self._plan = plan
        self._size_of: Callable[[TaskKey], int] = plan.materializer.repeats_of
        self._open: dict[TaskKey, list[Rollout]] = {}
        self._window = None if max_lag is None else LagWindow[Group](max_lag, groups_per_step)
        self._versions: dict[TaskKey, int] = {}
        """The reader's step at the start of each open group."""
        self._finished: list[Group] = []
        """The finished groups that the reader may have at once, because no `max_lag` applies to them."""
        self._room: asyncio.Future[None] | None = None

    async def begin(self, missing: Iterator[Job], writer: Writer, tally: Tally) -> Iterator[JobOrWait]:
        """Load the unfinished groups of a resumed run, and return the jobs in the order in which they are to start."""
        if tally.probes:
            self._size_of = tally.probes.size_of
        if tally.scored:
            self._open = await asyncio.to_thread(self._unfinished)
        return self._jobs(await asyncio.to_thread(self._missing, writer), writer)

    def add(self, rollout: Rollout) -> None:
        """Take a rollout that has just been stored. The last of a task's rollouts completes its group."""
        key = rollout.environment, rollout.task_index
        self._open.setdefault(key, []).append(rollout)
        if len(self._open[key]) < self._size_of(key):
            return
        rollouts = sorted(self._open.pop(key), key=lambda one: one.rollout_index)
        higher_is_better = self._plan.components.workloads[rollout.environment].reward_scale.higher_is_better
        penalize(rollouts, {rollout.environment: higher_is_better})
        group = Group(rollouts=rollouts, higher_is_better=higher_is_better)
        if self._window and key in self._versions:
            self._window.finish(self._versions.pop(key), group)
        else:  # Its rollouts were all played by an earlier start, or there is no limit on the lag.
            self._finished.append(group)

    def take(self) -> Group | None:
        """Return the group that the reader may have now, if there is one."""
        if self._finished:
            return self._finished.pop(0)
        if not (window := self._window):
            return None
        if window.has_read_step:
            window.advance(window.version + 1)
            self._wake()
        return None if (version := window.next_version()) is None else window.take(version)

    def rest(self) -> list[Group]:
        """Return the finished groups that are left when the run has ended."""
        return self._finished + (self._window.take_all() if self._window else [])

    @property
    def unread(self) -> int:
        """The number of finished groups that wait, where no `max_lag` limits it."""
        return len(self._finished)

    def _wake(self) -> None:
        if self._room and not self._room.done():
            self._room.set_result(None)

    def _jobs(self, tasks: dict[TaskKey, list[_Span]], writer: Writer) -> Iterator[JobOrWait]:
        for key in _mixed(list(tasks)):
            while self._window and not self._window.has_room:
                if not self._room or self._room.done():
                    self._room = asyncio.get_running_loop().create_future()
                yield self._room
            if self._window:
                self._versions[key] = self._window.start()
            for span in tasks.pop(key):
                yield writer.job_at(*span)

    def _missing(self, writer: Writer) -> dict[TaskKey, list[_Span]]:
        tasks = defaultdict(list)
        for position, (offset, line, row) in enumerate(read_lines(self._plan.files.inputs)):
            if isinstance(row, StoredRow) and not writer.is_scored(position):
                tasks[key_of(row)].append((position, offset, len(line)))
        # In a resumed run, a task whose probes had no signal lacks only the rollouts that are skipped.
        skipped = {key: self._plan.materializer.repeats_of(key) - self._size_of(key) for key in tasks}
        return {key: spans for key, spans in tasks.items() if len(spans) > skipped[key]}

    def _unfinished(self) -> dict[TaskKey, list[Rollout]]:
        run = StoredRun(self._plan.files.rollouts)
        stored = Counter(map(key_of, run.rows()))
        groups: dict[TaskKey, list[Rollout]] = {key: [] for key, count in stored.items() if count < self._size_of(key)}
        for row in run.rows():
            if key_of(row) in groups:
                groups[key_of(row)].append(from_row(row))
        return groups


def _mixed(tasks: list[TaskKey]) -> Iterator[TaskKey]:
    """Return the tasks with each environment's in their order, and spread evenly among those of the others."""
    by_environment = defaultdict(list)
    for key in tasks:
        by_environment[key[0]].append(key)
    shares = [[((at + 0.5) / len(own), key) for at, key in enumerate(own)] for own in by_environment.values()]
    return (key for _, key in heapq.merge(*shares))
