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
        self.is_over = False
        """True once the job has its result, or nobody waits for one any more."""
        self._loop = asyncio.get_running_loop()
        self._updates: asyncio.Queue[bool | Response | Exception] = asyncio.Queue()

    async def result(self) -> Response:
        """Wait for the reply. Time outside a batch counts as queueing."""
        update: bool | Response | Exception = False
        try:
            while isinstance(update, bool):
                if update:
                    update = await self._updates.get()
                else:
                    with waiting():
                        update = await self._updates.get()
        finally:
            self.is_over = True
        if isinstance(update, Exception):
            raise update
        return update

    def set_running(self, in_batch: bool) -> None:
        self._send(in_batch)

    def finish(self, result: Response | Exception) -> None:
        self.is_over = True
        self._send(result)

    def _send(self, update: bool | Response | Exception) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._updates.put_nowait, update)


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

    def take(self, timeout: float | None) -> Job | None:
        """Return the next job, or None if none came within `timeout` seconds or the inbox is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self.closed, timeout)
            return self._jobs.popleft() if self._jobs and not self.closed else None

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def check(self) -> None:
        """Raise `Halt` if the inbox is closed."""
        if self.closed:
            raise Halt
