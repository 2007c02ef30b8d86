"""What code running inside an episode can know about it, and tell it, without being handed anything."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True, weakref_slot=True)
class EpisodeId:
    """Which episode this is. It says nothing of the task's fields, so that a model or agent may see it."""

    environment: str
    task_id: str
    task_index: int
    rollout_index: int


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
        """Seconds worked and seconds waited."""
        worked = (self._paused_at if self._pauses else time.monotonic()) - self._started - self._waited
        return worked if worked > 0 else 0.0, self._waited


@dataclass(slots=True)
class Traffic:
    """A run's count of repeated calls, for its progress line and summary."""

    retries: int = 0


EPISODE: ContextVar[EpisodeId | None] = ContextVar("episode", default=None)
STOPWATCH: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)
TRAFFIC: ContextVar[Traffic | None] = ContextVar("traffic", default=None)


def current_episode() -> EpisodeId | None:
    """The `environment`, `task_id`, `task_index` and `rollout_index` of the running episode; None outside one."""
    return EPISODE.get()


@contextmanager
def waiting() -> Iterator[None]:
    """Mark a wait for a shared resource. It is recorded as queueing and counts towards no limit or deadline."""
    stopwatch = STOPWATCH.get() or Stopwatch()
    stopwatch.pause()
    try:
        yield
    finally:
        stopwatch.resume()


class Places:
    """A semaphore that an episode may hold between its calls. A server frees those that abandoned sessions hold."""

    def __init__(self, count: int, setting: str) -> None:
        """`setting` is the one that gives the count, for messages."""
        self.count, self.setting = count, setting
        self.waiters = 0
        self._semaphore = asyncio.Semaphore(count)

    @property
    def is_full(self) -> bool:
        return self._semaphore.locked()

    async def take(self) -> Callable[[], None]:
        """Wait for a place, and return the function that gives it back. The wait counts as queueing."""
        claims = CLAIMS.get() or Claims(set())
        claims.seen.add(self)
        self.waiters += 1
        try:
            with waiting():
                await self._semaphore.acquire()
        finally:
            self.waiters -= 1
        claims.held.append(self)

        def give_back() -> None:
            claims.held.remove(self)
            self._semaphore.release()

        return give_back

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        give_back = await self.take()
        try:
            yield
        finally:
            give_back()


@dataclass(slots=True)
class Claims:
    """What a server knows of one episode's places."""

    seen: set[Places]
    """All that any episode of its environment has asked for."""
    held: list[Places] = field(default_factory=list)


CLAIMS: ContextVar[Claims | None] = ContextVar("claims", default=None)
