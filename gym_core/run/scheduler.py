"""Noticing that nearly everything fails."""

import asyncio
import contextlib
import resource
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from gym_core.errors import GymError
from gym_core.run.probes import Turn
from gym_core.schema.rollout import Rollout
from gym_core.store.writer import Finished, Job

_ROLLOUTS, _TASKS, _MOST_ROLLOUTS = 50, 10, 500


@dataclass
class Block:
    """Rollouts that started one after another. Failures finish sooner, so the order of finishing would mislead."""

    tasks: set[int] = field(default_factory=set)
    size: int = 0
    failed: int = 0

    @property
    def is_full(self) -> bool:
        # The repeats of one broken task are not "everything".
        return (self.size >= _ROLLOUTS and len(self.tasks) >= _TASKS) or self.size >= _MOST_ROLLOUTS


class Breaker:
    def __init__(self, rate: float | None) -> None:
        self._rate = rate
        self._block = Block()

    def admit(self, task_index: int) -> Block:
        if self._block.is_full:
            self._block = Block()
        self._block.size += 1
        self._block.tasks.add(task_index)
        return self._block

    def trips(self, block: Block) -> bool:
        """Count a failure in a block, and say whether to stop."""
        block.failed += 1
        return self._rate is not None and block.is_full and block.failed >= self._rate * block.size


GRACE_SECONDS = 10.0
_SPARE_FILES = 64

Outcome = Rollout | Finished


def make_room_for(concurrency: int, required: bool = True) -> None:
    """Raise the limit on open files as far as allowed, since each episode may hold a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * concurrency + _SPARE_FILES
    if hard != resource.RLIM_INFINITY:
        if required and hard < concurrency + _SPARE_FILES:
            raise GymError(
                f"{concurrency} episodes at once need more open files than the limit of {hard}. "
                f"Raise it with ulimit -n, or give --concurrency {max(1, hard - _SPARE_FILES)}."
            )
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class Playable(Protocol):
    task_index: int

    @property
    def closing(self) -> bool:
        """True if it has only to clean up, so that a stop lets it finish."""

    async def play(self) -> Outcome: ...

    def as_failure(self, cause: BaseException) -> Rollout | None:
        """After `play` has raised: return a failure with the whole transcript, if only the grading was left to do."""


class Local(Playable, Protocol):
    """One that is played in this process."""

    async def play(self) -> Rollout: ...


class Scheduler:
    def __init__(
        self,
        jobs: Iterator[Turn],
        new_episode: Callable[[Job], Playable],
        finish: Callable[[Job, Outcome], Awaitable[None]],
        breaker: Breaker,
        keep: Callable[[Job, Outcome], object] | None = None,
    ) -> None:
        """When a grader stops the run, `keep` is given a failure for each episode that was being graded."""
        self.playing: dict[int, Playable] = {}
        self._jobs = jobs
        self._new_episode = new_episode
        self._finish = finish
        self._breaker = breaker
        self._players: list[asyncio.Task[None]] = []
        self._cancelled: set[int] = set()
        self._stopping = False
        self._keep = keep
        self._grading_error: GymError | None = None

    async def run(self, concurrency: int, chores: Iterable[Coroutine[Any, Any, None]] = ()) -> None:
        """Play every job, with `chores` running alongside.

        On an error in either, or on cancellation, the open episodes are cancelled and closed first.
        """
        players = self._players = [asyncio.create_task(self._play(seat)) for seat in range(concurrency)]
        tasks = [*players, *map(asyncio.create_task, chores)]
        ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        for task in tasks:
            task.add_done_callback(ended.put_nowait)
        waiting_for = set(players)
        try:
            while waiting_for:
                task = await ended.get()
                if task.cancelled():
                    raise GymError("A plugin has cancelled the task that plays its episode.")
                task.result()
                waiting_for.discard(task)
        finally:
            await self._stop(tasks)

    async def _play(self, seat: int) -> None:
        while not self._stopping and (job := next(self._jobs, None)):
            if not isinstance(job, Job):
                await asyncio.shield(job)  # Others wait for it too.
                continue
            episode = self.playing[seat] = self._new_episode(job)
            # Earlier failures come first in a resumed run. Counting them would stop it at the same place for ever.
            block = None if job.attempt else self._breaker.admit(episode.task_index)
            try:
                rollout = await episode.play()
            except (GymError, asyncio.CancelledError) as error:
                self._keep_transcript(job, episode, error)
                raise
            finally:
                del self.playing[seat]
            if seat in self._cancelled:  # A plugin has swallowed the cancellation, so its result means nothing.
                return
            if self._stopping:
                self._players[seat].cancel()  # The rollout is stored, but nobody is waited for to read it.
            await self._finish(job, rollout)
            if block and rollout.failure and self._breaker.trips(block):
                raise GymError(
                    f"Stopped early, because {block.failed} of {block.size} rollouts in a row failed. "
                    "+max_failure_rate=null runs on regardless."
                )
            await asyncio.sleep(0)  # An episode that never waits must not keep the loop to itself.

    def _keep_transcript(self, job: Job, episode: Playable, error: BaseException) -> None:
        cause = error if isinstance(error, GymError) else self._grading_error
        if self._keep and cause and (rollout := episode.as_failure(cause)):
            self._grading_error = cause
            self._keep(job, rollout)

    async def _stop(self, tasks: list["asyncio.Task[None]"]) -> None:
        self._stopping = True
        if not tasks:
            return
        for seat, task in enumerate(tasks):
            if not (seat in self.playing and self.playing[seat].closing):
                self._cancelled.add(seat)
                task.cancel()
        done, stuck = await asyncio.wait(tasks, timeout=GRACE_SECONDS)
        for task in stuck:
            task.cancel()
        for task in done:
            if not task.cancelled():
                task.exception()  # Many may have met the same error. One report is enough.
