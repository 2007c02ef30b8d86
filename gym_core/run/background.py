"""An event loop in a thread of its own, so that the blocking API also works where a loop is already running."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

import uvloop

Value = TypeVar("Value")
Result = TypeVar("Result")

# Two uvloops cannot start subprocesses at once: one fails, and may then hang. So a second run gets the standard loop.
_UVLOOP = threading.Lock()


class Background(Generic[Value]):
    """Runs a coroutine on a new event loop in a thread of its own, starting at once."""

    def __init__(self, coroutine: Coroutine[Any, Any, Value]) -> None:
        self.outcome: Future[Value] = Future()
        self._has_uvloop = _UVLOOP.acquire(blocking=False)
        self._loop = uvloop.new_event_loop() if self._has_uvloop else asyncio.new_event_loop()
        self._task = self._loop.create_task(coroutine)
        atexit.register(self.stop)  # Later in the exit the thread is frozen, and waiting for it would hang.
        threading.Thread(target=self._run, name="gym-run", daemon=True).start()

    def call_soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has already ended.
            self._loop.call_soon_threadsafe(callback)

    def submit(self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        """Run another coroutine on the same loop. Cancelling the future cancels it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def stop(self) -> None:
        """Cancel the coroutine, and wait until it has cleaned up."""
        self.call_soon(self._task.cancel)
        self.outcome.exception()

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as stack:
                if self._has_uvloop:
                    stack.callback(_UVLOOP.release)
                runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: self._loop))
                result = runner.get_loop().run_until_complete(self._task)
            self.outcome.set_result(result)
        except BaseException as error:
            self.outcome.set_exception(error)
        atexit.unregister(self.stop)


def run_in_background(coroutine: Coroutine[Any, Any, Value]) -> Value:
    """Run a coroutine to its end on a loop of its own, since the caller's thread may have one running."""
    background = Background(coroutine)
    try:
        return result_of(background.outcome)
    finally:
        background.stop()


def result_of(future: Future[Result]) -> Result:
    """Wait for a future's result in a way that Ctrl-C can interrupt.

    The system may hand a signal to any thread. Python then runs its handler only once the main thread wakes up.
    """
    while not wait([future], timeout=0.2).done:
        pass
    return future.result()


def wait_for(future: Future[Result]) -> Result:
    """Return a future's result, and cancel it if the wait is interrupted."""
    try:
        return result_of(future)
    finally:
        future.cancel()
