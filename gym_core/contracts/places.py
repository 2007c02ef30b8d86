"""A limit on how many episodes hold something at once, such as a workspace or a server's process."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from gym_core.contracts.context import waiting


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
