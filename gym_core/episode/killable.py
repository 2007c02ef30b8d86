"""`run_killable`, which runs a pure function in a process that can be killed. A hung thread could not be."""

import asyncio
import contextlib
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gym_core.contracts.context import RUN, STOPWATCH, waiting
from gym_core.contracts.sandbox import usable_cores
from gym_core.episode import killable_main
from gym_core.errors import GymError, WorkerKilled
from gym_core.processes import PipedProcess

_SLOW_SECONDS = 0.5
_MAX_SLOTS = 16
_IMPORT_SECONDS = 300
_PREEMPTED = "preempted"


async def run_killable(function: Callable[..., Any] | str, /, *arguments: Any, timeout: float) -> Any:
    """Call a pure function in a worker process, and kill it after `timeout` seconds.

    `function` must be importable. Name it as `"module:name"` to keep its imports out of the main process. Waiting
    for a worker and importing do not count towards the timeout. Raises what the function raises, or `WorkerKilled`;
    when the model's own answer was the input, catch that and score it as wrong. A slow call may be killed to make
    room and run a second time, with its whole timeout.
    """
    if getattr(function, "__module__", None) == "__main__":
        raise GymError("run_killable cannot import a function of a script or a notebook. Move it to a module.")
    if pool := RUN.get().pool:
        return await pool.call(function, arguments, timeout)
    pool = KillablePool()
    try:
        return await pool.call(function, arguments, timeout)
    finally:
        await pool.close()


class _Slots:
    """A limited number of slots for calls, and the number of calls that wait for one."""

    def __init__(self, count: int) -> None:
        self.free = asyncio.Semaphore(min(count, _MAX_SLOTS))
        self.queued = 0


class _HeldSlot:
    """The slot that one call holds. It holds at most one at a time."""

    def __init__(self) -> None:
        self.slots: _Slots | None = None

    async def move_to(self, slots: _Slots) -> None:
        self.release()
        slots.queued += 1
        try:
            with waiting():
                await slots.free.acquire()
        finally:
            slots.queued -= 1
        self.slots = slots

    def release(self) -> None:
        if self.slots:
            self.slots.free.release()
            self.slots = None


@dataclass
class _Worker:
    process: PipedProcess
    start_seconds: float = 0.0
    """The longest that a call has waited for its imports, which is about what replacing it costs."""


class KillablePool:
    """The worker processes of `run_killable`. They are started on demand and reused, at most one for each slot.

    A call begins in a quick slot, and moves to a slow one after half a second. If the slow slots are full and another
    call is waiting, it is killed, and run again once a slow slot is free. So stuck calls never block the others.
    """

    def __init__(self) -> None:
        self._quick = _Slots(usable_cores())
        self._slow = _Slots(2 * usable_cores())  # More would slow each other past their deadlines.
        self._idle: list[_Worker] = []
        self._loop = asyncio.get_running_loop()

    async def call(self, function: Callable[..., Any] | str, arguments: tuple[Any, ...], seconds: float) -> Any:
        if self._loop is not asyncio.get_running_loop():  # `asyncio.run` inside a plain method.
            future = asyncio.run_coroutine_threadsafe(self.call(function, arguments, seconds), self._loop)
            return await asyncio.wrap_future(future)
        message = killable_main.frame((sys.path, pickle.dumps((function, arguments)), seconds))
        held = _HeldSlot()
        try:
            await held.move_to(self._quick)
            state, value = await self._exchange(message, seconds, held)
            if state == _PREEMPTED:
                if stopwatch := STOPWATCH.get():
                    stopwatch.discount(value)
                await held.move_to(self._slow)
                state, value = await self._exchange(message, seconds, held)
        finally:
            held.release()
        if state == killable_main.RETURNED:
            return value
        if isinstance(value, MemoryError):
            raise WorkerKilled(f"out of memory at {killable_main.MEMORY_BYTES >> 30} GB")
        raise value

    async def close(self) -> None:
        await asyncio.gather(*(one.process.close() for one in self._idle))
        self._idle.clear()

    async def _exchange(self, message: bytes, seconds: float, held: _HeldSlot) -> tuple[str, Any]:
        with waiting():
            taken = await self._take()
        process, sent = taken.process, time.monotonic()
        try:
            with waiting():  # Starting Python and importing do not count as the function's time.
                process.stdin.write(message)
                async with asyncio.timeout(_IMPORT_SECONDS):
                    reply = await _receive(process.stdout, await process.stdout.readexactly(8))
            taken.start_seconds = max(taken.start_seconds, time.monotonic() - sent)
            if reply[0] == killable_main.BEGUN:
                reply = await self._await_reply(process.stdout, seconds, held, taken.start_seconds)
        except BaseException as error:
            await process.close()
            if isinstance(error, asyncio.IncompleteReadError):
                raise RuntimeError(f"A worker ended with status {process.poll()} before its call began.") from None
            raise
        if reply[0] == _PREEMPTED:
            await process.close()
        else:
            self._idle.append(taken)
        return reply

    async def _await_reply(
        self, stream: asyncio.StreamReader, seconds: float, held: _HeldSlot, start_seconds: float
    ) -> tuple[str, Any]:
        """Return the worker's reply, or `_PREEMPTED` and the seconds that the call has lost."""
        begun = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                while not (header := await _header_soon(stream)):
                    if held.slots is self._slow:
                        continue
                    if not self._slow.free.locked():
                        await held.move_to(self._slow)
                    # Any sooner, calls that are merely slow would spend most of their time replacing workers.
                    elif self._quick.queued and (lost := time.monotonic() - begun) > start_seconds:
                        return _PREEMPTED, lost
                return await _receive(stream, header)
        except TimeoutError:
            raise WorkerKilled(f"no result within {seconds:g} s") from None
        except asyncio.IncompleteReadError:
            raise WorkerKilled("the worker's process died") from None

    async def _take(self) -> _Worker:
        while self._idle:
            if (idle := self._idle.pop()).process.poll() is None:
                return idle
            await idle.process.close()
        return _Worker(await PipedProcess.start([sys.executable, "-P", killable_main.__file__]))


async def _header_soon(stream: asyncio.StreamReader) -> bytes | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SLOW_SECONDS):
            return await stream.readexactly(8)
    return None


async def _receive(stream: asyncio.StreamReader, header: bytes) -> tuple[str, Any]:
    reply: tuple[str, Any] = pickle.loads(await stream.readexactly(int.from_bytes(header)))
    return reply
