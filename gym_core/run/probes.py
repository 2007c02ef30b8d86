"""Spending no further repeats on a task whose first ones all got the same reward."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gym_core import jsonio
from gym_core.store.rows import META, StoredRow
from gym_core.store.writer import Job

TaskKey = tuple[str, int]
"""An environment's name and a task's index."""


@dataclass(slots=True)
class _Undecided:
    rewards: list[tuple[float, ...]] = field(default_factory=list)
    parked: list[Job] = field(default_factory=list)


class Probes:
    """Plays a task's first `size` repeats, its probes, first. The others wait, and take up no concurrency meanwhile."""

    def __init__(self, size: int, repeats_of: Callable[[TaskKey], int]) -> None:
        self.skipped: Counter[str] = Counter()
        """The number of skipped rollouts, by environment."""
        self._size = size
        self._repeats_of = repeats_of
        self._undecided: dict[TaskKey, _Undecided] = {}
        self._has_signal: dict[TaskKey, bool] = {}
        self._ready: deque[Job] = deque()
        self._decided: asyncio.Future[None] | None = None
        self._sums: dict[str, float] = {}
        self._counts: Counter[str] = Counter()

    def size_of(self, key: TaskKey) -> int:
        """Return how many rollouts a task gets, as far as is known."""
        return self._repeats_of(key) if self._has_signal.get(key, True) else self._size

    def add(self, row: StoredRow) -> None:
        """Count a row of the run; resumed rows come first. A task with a failed or masked probe gets all repeats."""
        key, is_probe = key_of(row), row.rollout_index < self._size
        is_measured = not (row.is_failure or row.is_masked)
        if is_probe and is_measured:
            self._sums[key[0]] = self._sums.get(key[0], 0) + row["reward"]
            self._counts[key[0]] += 1
        if self._has_signal.get(key) or self._repeats_of(key) <= self._size:
            return
        if not (is_probe and is_measured):  # Only a resumed run can have a later repeat of a task that is not decided.
            self._decide(key, True)
            return
        rewards = self._undecided.setdefault(key, _Undecided()).rewards
        rewards.append(row.trained_rewards)
        if rewards[0] != rewards[-1] or len(rewards) == self._size:
            self._decide(key, rewards[0] != rewards[-1])

    def _decide(self, key: TaskKey, has_signal: bool) -> None:
        was_skipped = key in self._has_signal
        self._has_signal[key] = has_signal
        later_repeats = self._repeats_of(key) - self._size
        if was_skipped:
            self.skipped[key[0]] -= later_repeats
        self.skipped[key[0]] += 0 if has_signal else later_repeats
        parked = self._undecided.pop(key, _Undecided()).parked
        if has_signal:
            self._ready += parked
        self._wake()

    def _wake(self, *_: object) -> None:
        if self._decided and not self._decided.done():
            self._decided.set_result(None)

    def _next_change(self) -> "asyncio.Future[None]":
        if not self._decided or self._decided.done():
            self._decided = asyncio.get_running_loop().create_future()
        return self._decided

    def filter(self, jobs: Iterator["Job | asyncio.Future[None]"]) -> Iterator["Job | asyncio.Future[None]"]:
        """Yield the jobs that are to be played, or else a future to wait for before asking again."""
        for job in jobs:
            if isinstance(job, Job):
                self._sort(job)
            elif not self._ready:  # A decision ends the wait too, since it may give jobs that need no more room.
                job.remove_done_callback(self._wake)
                job.add_done_callback(self._wake)
                yield self._next_change()
            while self._ready:
                yield self._ready.popleft()
        while self._ready or self._undecided:
            yield self._ready.popleft() if self._ready else self._next_change()

    def _sort(self, job: Job) -> None:
        row = StoredRow(jsonio.loads(job.line))
        key = key_of(row)
        if row.rollout_index < self._size or self._has_signal.get(key):
            self._ready.append(job)
        elif key not in self._has_signal:
            self._undecided.setdefault(key, _Undecided()).parked.append(job)

    def metrics(self, environment: str) -> dict[str, Any]:
        """Return the probing metrics. Their mean is over the probes alone, so it weighs every task alike."""
        count = self._counts[environment]
        return {
            "probe/repeats": self._size,
            "probe/tasks_without_signal": sum(
                name == environment and not has_signal for (name, _), has_signal in self._has_signal.items()
            ),
            "probe/skipped_rollouts": self.skipped[environment],
            "probe/mean_reward": self._sums[environment] / count if count else None,
        }


def key_of(row: StoredRow) -> TaskKey:
    return row[META]["environment"], row.task_index
