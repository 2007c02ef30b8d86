"""Requests on their way from the event loop to the model's thread, and back."""

import asyncio
import threading
from collections import deque
from contextlib import suppress

from gym_core import Request, Response, waiting


class Halt(BaseException):
    """Unwinds the model's thread from inside transformers, whose `except Exception` must not catch it."""


class Job:
    """One request. It is made and awaited on the event loop; the model's thread reports on it."""

    def __init__(self, request: Request, repeated: bool) -> None:
        self.request = request
        self.repeated = repeated
        self.over = False
        """It has its result, or nobody waits for one any more."""
        self._loop = asyncio.get_running_loop()
        self._news: asyncio.Queue[bool | Response | Exception] = asyncio.Queue()

    async def result(self) -> Response:
        """The reply. Time outside a batch counts as queueing."""
        news: bool | Response | Exception = False
        try:
            while isinstance(news, bool):
                if news:
                    news = await self._news.get()
                else:
                    with waiting():
                        news = await self._news.get()
        finally:
            self.over = True
        if isinstance(news, Exception):
            raise news
        return news

    def running(self, in_batch: bool) -> None:
        self._tell(in_batch)

    def finish(self, result: Response | Exception) -> None:
        self.over = True
        self._tell(result)

    def _tell(self, news: bool | Response | Exception) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._news.put_nowait, news)


class Inbox:
    """The jobs that the model's thread has yet to look at, oldest first."""

    def __init__(self) -> None:
        self.closed = False
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._jobs)

    def put(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()

    def take(self, patience: float | None) -> Job | None:
        """The next job. None if none came within `patience` seconds, or if the inbox is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self.closed, patience)
            return self._jobs.popleft() if self._jobs and not self.closed else None

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def check(self) -> None:
        """Raise `Halt` if the inbox is closed."""
        if self.closed:
            raise Halt
