"""The one way to play many episodes: a bounded number at once, with a clean end when anything stops them."""

import asyncio
import contextlib
import resource
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

from gym_core.contracts.context import NEXT_ITERATION
from gym_core.errors import GymError
from gym_core.schema.rollout import Rollout
from gym_core.store.writer import FinishedRow

GRACE_SECONDS = 10.0
_SPARE_FILES = 64

JobResult = Rollout | FinishedRow
Work = TypeVar("Work")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class Playable(Protocol[Result_co]):
    """An episode as the scheduler sees it, wherever it is played."""

    @property
    def closing(self) -> bool:
        """True if the episode has only to clean up, so that a stop lets it finish."""

    def play(self) -> Awaitable[Result_co]: ...

    def as_failure(self, cause: BaseException) -> Result_co | None:
        """After `play` has raised, return a failure with the whole transcript if only the grading was left to do."""


class JobEpisode(Playable[JobResult], Protocol):
    """What a run plays for one line of its materialized inputs."""

    task_index: int


class Scheduler(Generic[Work, Result]):
    """Plays an episode for each job. Use `run` for a known series of jobs, or `submit` and `stop` as they arrive."""

    def __init__(
        self,
        new_episode: Callable[[Work], Playable[Result]],
        finish: Callable[[Work, Result], Awaitable[None]] | None = None,
        keep: Callable[[Work, Result], object] | None = None,
    ) -> None:
        """`finish` takes each result. All three functions are called in the task that plays the episode.

        When a grader stops the run, `keep` takes a failure for each episode that was being graded.
        """
        self.playing: dict[asyncio.Task[Any], Playable[Result]] = {}
        self.grading_error: GymError | None = None
        """The error with which a grader has stopped the run."""
        self.is_stopping = False
        self._new_episode = new_episode
        self._finish = finish
        self._keep = keep
        self._tasks: set[asyncio.Task[Any]] = set()
        self._cancelled: set[asyncio.Task[Any]] = set()

    async def run(
        self,
        jobs: Iterator["Work | asyncio.Future[None]"],
        concurrency: int,
        alongside: Iterable[Coroutine[Any, Any, None]] = (),
    ) -> None:
        """Play every job while the coroutines in `alongside` run. A future among the jobs is waited for.

        On an error in any of them, or on cancellation, the open episodes are cancelled and closed first.
        """
        ended: asyncio.Queue[asyncio.Task[Any]] = asyncio.Queue()
        consumers = [asyncio.create_task(self._play(jobs)) for _ in range(concurrency)]
        self._tasks.update(consumers, map(asyncio.create_task, alongside))
        for task in self._tasks:
            task.add_done_callback(ended.put_nowait)
        waiting_for = set(consumers)
        try:
            while waiting_for:
                task = await ended.get()
                if task.cancelled():
                    raise GymError("A plugin has cancelled the task that plays its episode.")
                task.result()
                waiting_for.discard(task)
        finally:
            await self.stop()

    def submit(self, job: Work) -> "asyncio.Task[Result | None]":
        """Play one job in a task of its own. The task gives None if the scheduler was stopped first."""
        task = asyncio.create_task(self._play(iter([job])))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def stop(self) -> None:
        """Cancel the open episodes, except those that have only to clean up, and wait a while for them all to end."""
        self.is_stopping = True
        if not (tasks := list(self._tasks)):
            return
        for task in tasks:
            if not (task in self.playing and self.playing[task].closing):
                self._cancelled.add(task)
                task.cancel()
        done, stuck = await asyncio.wait(tasks, timeout=GRACE_SECONDS)
        for task in stuck:
            task.cancel()
        for task in done:
            if not task.cancelled():
                task.exception()  # Many may have met the same error. One report is enough.

    async def _play(self, jobs: Iterator["Work | asyncio.Future[None]"]) -> Result | None:
        """Play jobs one after another until there are none, and return the last result."""
        task, result = asyncio.current_task(), None
        assert task
        while not self.is_stopping and (job := next(jobs, None)) is not None:
            if isinstance(job, asyncio.Future):
                await asyncio.shield(job)  # Others wait for it too.
                continue
            result = None  # The last one is not held in memory while the next is played.
            episode = self.playing[task] = self._new_episode(job)
            try:
                result = await episode.play()
            except (GymError, asyncio.CancelledError) as error:
                self._keep_transcript(job, episode, error)
                raise
            finally:
                del self.playing[task]
            if task in self._cancelled:  # A plugin has swallowed the cancellation, so its result means nothing.
                return None
            if self.is_stopping:
                task.cancel()  # The rollout is still stored, but a stream's reader is not waited for.
            if self._finish:
                await self._finish(job, result)
            await NEXT_ITERATION  # An episode that never waits must not block the event loop.
        return result

    def _keep_transcript(self, job: Work, episode: Playable[Result], error: BaseException) -> None:
        cause = error if isinstance(error, GymError) else self.grading_error
        if self._keep and cause and (failure := episode.as_failure(cause)):
            self.grading_error = cause
            self._keep(job, failure)


class _Call(Generic[Result]):
    """A coroutine function as an episode. It keeps no transcript, and a stop always cancels it."""

    closing = False

    def __init__(self, play: Callable[[], Awaitable[Result]]) -> None:
        self.play = play

    def as_failure(self, cause: BaseException) -> None:
        return None


async def play_all(jobs: Sequence[Work], play: Callable[[Work], Awaitable[Result]], concurrency: int) -> list[Result]:
    """Await `play` for each job, at most `concurrency` at once, and return the results in the order of the jobs."""
    results: dict[int, Result] = {}

    async def finish(index: int, result: Result) -> None:
        results[index] = result

    scheduler = Scheduler[int, Result](lambda index: _Call(lambda: play(jobs[index])), finish)
    await scheduler.run(iter(range(len(jobs))), min(concurrency, len(jobs)))
    return [results[index] for index in range(len(jobs))]


def make_room_for(concurrency: int, required: bool = True) -> None:
    """Raise the limit on open files as far as allowed, since each episode may hold a connection."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 16 * concurrency + _SPARE_FILES  # A framework's episode also serves each of its models on a port.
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
