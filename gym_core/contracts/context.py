"""The context variables through which code inside an episode reaches its run, its episode and its stopwatch."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from gym_core.episode.calls import OtherAnswers, Services
    from gym_core.episode.clock import NewStages
    from gym_core.episode.killable import KillablePool
    from gym_core.schema.rollout import ModelCall


@dataclass(eq=False, slots=True, weakref_slot=True)
class EpisodeId:
    """An `EpisodeId` identifies an episode. It holds none of the task's fields, so a model or an agent may see it."""

    environment: str
    """`environment` is the name of the episode's environment."""
    task_id: str
    """`task_id` is the id of the episode's task."""
    task_index: int
    """`task_index` is the task's index in the run, counted from 0."""
    rollout_index: int
    """`rollout_index` tells which of the task's repeats the episode is, counted from 0."""


class Stopwatch:
    """The time that one call has spent working, apart from the time it has spent waiting. Pauses may overlap."""

    __slots__ = ("_paused_at", "_pauses", "_started", "_waited")

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._paused_at = self._waited = 0.0
        self._pauses = 0

    def pause(self) -> None:
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self._waited += time.monotonic() - self._paused_at

    def discount(self, seconds: float) -> None:
        """Count time that has already passed as waiting."""
        self._waited += seconds

    def read(self) -> tuple[float, float]:
        """Return the seconds worked and the seconds waited."""
        worked = (self._paused_at if self._pauses else time.monotonic()) - self._started - self._waited
        return worked if worked > 0 else 0.0, self._waited


@dataclass(slots=True)
class RetryCounter:
    """The number of model calls that a run has retried, for its progress line and summary."""

    retries: int = 0


@dataclass(slots=True)
class PolicyVersion:
    """The version of the policy's weights that a trainer has last announced."""

    number: int = 0


class RunContext(NamedTuple):
    """What a run, or a server, offers to all its episodes. `Components.running` fills in the first three fields."""

    services: "Services | None" = None
    pool: "KillablePool | None" = None
    """The processes behind `run_killable`."""
    new_stages: "NewStages | None" = None
    retry_counter: RetryCounter | None = None
    count_unrecorded: "Callable[[str, ModelCall], object] | None" = None
    """Counts a model call that no row will hold, such as a stopped episode's. It takes the environment's name too."""
    cores: int | None = None
    """In a worker, the number of cores that it may use."""
    policy_version: PolicyVersion | None = None
    """Under a `Collector`, the version that each call of the policy records."""


class EpisodeContext(NamedTuple):
    """The state of the episode that the current asyncio task is playing."""

    identity: EpisodeId | None = None
    calls: "list[ModelCall] | None" = None
    other_answers: "OtherAnswers | None" = None
    place_usage: "PlaceUsage | None" = None
    """In a server, the places that the episode holds."""
    position: int | None = None
    """In a worker, the episode's line in the materialized inputs."""


# A plugin calls `model_for` or `waiting` with no handle on its run, so these three travel with the asyncio task.
# Two runs in one process have different tasks, and so share none of this.
RUN: ContextVar[RunContext] = ContextVar("run", default=RunContext())  # noqa: B039 (it is immutable)
EPISODE: ContextVar[EpisodeContext] = ContextVar("episode", default=EpisodeContext())  # noqa: B039
STOPWATCH: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


def current_episode() -> EpisodeId | None:
    """Return the identity of the running episode, or None outside an episode.

    The result has the attributes `environment`, `task_id`, `task_index` and `rollout_index`.
    """
    return EPISODE.get().identity


def waiting() -> contextlib.AbstractContextManager[None]:
    """Mark a wait for a shared resource, as in `with waiting():`.

    The time in the block is recorded as queueing, and counts towards no limit or deadline.
    """
    return _Pause()


class _Pause:
    """The context manager that `waiting` returns. It pauses the running call's stopwatch for its block."""

    __slots__ = ("_stopwatch",)

    def __enter__(self) -> None:
        self._stopwatch = STOPWATCH.get() or Stopwatch()
        self._stopwatch.pause()

    def __exit__(self, *raised: object) -> None:
        self._stopwatch.resume()


class _NextIteration:
    __await__ = (None,).__iter__  # A task that is given None runs again in the event loop's next iteration.


NEXT_ITERATION = cast(Awaitable[None], _NextIteration())
"""`await NEXT_ITERATION` lets other tasks run. It is a cheaper `asyncio.sleep(0)`, for the path of every episode."""


class Places:
    """`Places` limits how many episodes hold something at once, such as a connection.

    An episode may keep its place between calls. A server frees the places that abandoned sessions hold.
    """

    def __init__(self, count: int, setting: str) -> None:
        """Make `count` places. `setting` names the setting that gives this count, for messages."""
        self.count = count
        self.setting = setting
        """`setting` names the setting that gives the number of places. A server mentions it when all are taken."""
        self.waiters = 0
        self._semaphore = asyncio.Semaphore(count)

    @property
    def is_full(self) -> bool:
        return self._semaphore.locked()

    async def take(self) -> Callable[[], None]:
        """Wait for a place, and return the function that gives it back. The wait counts as queueing."""
        place_usage = EPISODE.get().place_usage or PlaceUsage(set())
        place_usage.seen.add(self)
        self.waiters += 1
        try:
            with waiting():
                await self._semaphore.acquire()
        finally:
            self.waiters -= 1
        place_usage.held.append(self)

        def give_back() -> None:
            place_usage.held.remove(self)
            self._semaphore.release()

        return give_back

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Hold a place during an `async with` block, after waiting for one as `take` does."""
        give_back = await self.take()
        try:
            yield
        finally:
            give_back()


@dataclass(slots=True)
class PlaceUsage:
    """The places that one episode holds, which a server tracks so that it can free those of abandoned sessions."""

    seen: set[Places]
    """Every `Places` that any episode of this environment has asked for."""
    held: list[Places] = field(default_factory=list)
