"""Threads for plain `def` methods. They are daemons, so one that hangs can be abandoned."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
import time
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeGuard

from gym_core.errors import Unavailable

_ValueOrError = tuple[Any, BaseException | None]


class _Overdue(BaseException):
    """Raised inside a call that has passed its deadline. A loop that catches `Exception` does not swallow it."""


class _Inbox(SimpleQueue[tuple[Callable[[], Any], "asyncio.Future[_ValueOrError]"] | None]):
    """The calls for one thread."""

    thread: threading.Thread


class Threads:
    """A run's pool of threads. It has no upper limit, because blocked calls could then stall all the others."""

    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        self._closed = False

    def take(self) -> _Inbox:
        if self._idle:
            return self._idle.pop()
        inbox = _Inbox()
        inbox.thread = threading.Thread(target=_work, args=(inbox,), name="gym-episode", daemon=True)
        try:
            inbox.thread.start()
        except RuntimeError as error:
            raise Unavailable(f"This process cannot start another thread ({error}). Lower --concurrency.") from None
        return inbox

    def give_back(self, inbox: _Inbox) -> None:
        self._idle.append(inbox)
        if self._closed:
            self.close()

    def call(self, function: Callable[..., Any], /, *arguments: Any) -> Coroutine[Any, Any, Any]:
        """Call a function: on the event loop if it is `async`, and otherwise in a thread of the pool."""
        return function(*arguments) if is_async(function) else self._in_thread(function, *arguments)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    async def _in_thread(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        thread = PinnedThread(self)
        try:
            return await thread.call(function, *arguments)
        finally:
            thread.release()


class PinnedThread:
    """Runs a series of calls, with all blocking ones in the same thread, as an SQLite connection requires."""

    __slots__ = ("_inbox", "_running", "_threads")

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._inbox: _Inbox | None = None
        self._running: threading.Thread | None = None
        """The thread of a blocking call that has not returned."""

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Coroutine[Any, Any, Any]:
        if is_async(function):
            return function(*arguments, **keywords)
        return self._in_thread(functools.partial(function, *arguments, **keywords))

    def release(self) -> None:
        if self._inbox:
            self._threads.give_back(self._inbox)
            self._inbox = None

    def cpu_seconds(self) -> float | None:
        """Return the processor time of the thread whose call is running, where the system tells it."""
        thread = self._running
        if not (thread and thread.ident and thread.is_alive() and hasattr(time, "pthread_getcpuclockid")):
            return None
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))

    def interrupt(self) -> None:
        """End an abandoned call at its next line of Python, so that it does not spin for the rest of the run."""
        thread, self._running = self._running, None
        if thread and thread.ident and thread.is_alive():
            import ctypes

            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(_Overdue))

    async def _in_thread(self, call: Callable[[], Any]) -> Any:
        inbox = self._inbox = self._inbox or self._threads.take()
        returned: asyncio.Future[_ValueOrError] = asyncio.get_running_loop().create_future()
        inbox.put((functools.partial(contextvars.copy_context().run, call), returned))
        self._running = inbox.thread
        try:
            value, error = await returned
        except asyncio.CancelledError:
            inbox.put(None)  # The thread ends if the call ever does. Later calls get another.
            self._inbox = None
            raise
        self._running = None
        if error is not None:
            raise error
        return await value if inspect.isawaitable(value) else value


def is_async(function: Callable[..., Any]) -> TypeGuard[Callable[..., Coroutine[Any, Any, Any]]]:
    """Return True for an `async` function. The code's flag is checked first, since `inspect` is much slower."""
    code = getattr(function, "__code__", None)
    return bool(code and code.co_flags & inspect.CO_COROUTINE) or inspect.iscoroutinefunction(function)


def _work(inbox: _Inbox) -> None:
    with contextlib.suppress(_Overdue):  # It may arrive just after the call has returned.
        while job := inbox.get():
            _run(*job)
            del job


def _run(call: Callable[[], Any], future: "asyncio.Future[_ValueOrError]") -> None:
    try:
        returned: _ValueOrError = (call(), None)
    except BaseException as error:
        returned = (None, error)
    with contextlib.suppress(RuntimeError):  # The run may be over, and its loop closed.
        future.get_loop().call_soon_threadsafe(_settle, future, returned)


def _settle(future: "asyncio.Future[_ValueOrError]", returned: _ValueOrError) -> None:
    if not future.done():
        future.set_result(returned)
