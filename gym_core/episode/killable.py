"""`run_killable`, which runs a pure function in a process that can be killed. A hung thread could not be."""

import asyncio
import contextlib
import pickle
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core.contracts.context import RUN, STOPWATCH, waiting
from gym_core.contracts.sandbox import usable_cores
from gym_core.episode import killable_main
from gym_core.errors import GymError, Unavailable, WorkerKilled
from gym_core.processes import PipedProcess

_SLOW_SECONDS = 0.5
_MAX_SLOTS = 16
_IMPORT_SECONDS = 300
_PREEMPTED, _KILLED_FROM_OUTSIDE = "preempted", "killed from outside"
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_MOST_ATTEMPTS = 4


async def run_killable(function: Callable[..., Any] | str, /, *arguments: Any, timeout: float) -> Any:
    """Call a pure function in a worker process, and kill it once it has computed, or slept, for `timeout` seconds.

    `function` must be importable. Name it as `"module:name"` to keep its imports out of the main process. Importing,
    being suspended and waiting for a worker or a core do not count towards the timeout. Raises what the function
    raises, or `WorkerKilled`; when the model's own answer was the input, catch that and score it as wrong. The call is
    run again, with its whole timeout, if it was killed from outside or to make room.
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
        self._slow = _Slots(2 * usable_cores())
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
            for _ in range(_MOST_ATTEMPTS):
                state, value = await self._exchange(message, seconds, held)
                if state not in (_PREEMPTED, _KILLED_FROM_OUTSIDE):
                    break
                if stopwatch := STOPWATCH.get():
                    stopwatch.discount(value)
                if state == _PREEMPTED:
                    await held.move_to(self._slow)
            else:
                raise Unavailable("The grader's process is killed again and again. Is the machine out of memory?")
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
        """Return a worker's reply. If the call must be run again, return why, and the seconds that it has lost."""
        with waiting():
            taken = await self._take()
        process, sent = taken.process, time.monotonic()
        begun = None
        try:
            with waiting():  # Starting Python and importing do not count as the function's time.
                process.stdin.write(message)
                async with asyncio.timeout(_IMPORT_SECONDS):
                    reply = await _receive(process.stdout, await process.stdout.readexactly(8))
            taken.start_seconds = max(taken.start_seconds, time.monotonic() - sent)
            if reply[0] == killable_main.BEGUN:
                begun = time.monotonic()
                reply = await self._await_reply(taken, seconds, held)
        except asyncio.IncompleteReadError:
            status = await _end(process)
            if -status in _OUTSIDE_SIGNALS:
                return _KILLED_FROM_OUTSIDE, time.monotonic() - begun if begun else 0.0
            if not begun:
                raise RuntimeError(f"A worker ended with status {status} before its call began.") from None
            is_late = -status == signal.SIGPROF
            raise WorkerKilled(f"no result within {seconds:g} s" if is_late else "the worker's process died") from None
        except BaseException:
            await process.close()
            raise
        if reply[0] == _PREEMPTED:
            await process.close()
        else:
            self._idle.append(taken)
        return reply

    async def _await_reply(self, worker: _Worker, seconds: float, held: _HeldSlot) -> tuple[str, Any]:
        """Wait for a call that has begun. The worker limits its own CPU time, and this limits the time it sleeps."""
        stream, pause = worker.process.stdout, min(_SLOW_SECONDS, seconds / 2)
        begun, slept = time.monotonic(), 0.0
        while not (header := await _header_within(pause, stream)):
            # Pauses are added up one by one, so a suspension of this process adds none.
            if _is_asleep(worker.process):
                slept += pause
            if slept > seconds:
                raise WorkerKilled(f"no result within {seconds:g} s")
            if held.slots is self._slow:
                continue
            if not self._slow.free.locked():
                await held.move_to(self._slow)
            # Any sooner, calls that are merely slow would spend most of their time replacing workers.
            elif self._quick.queued and (lost := time.monotonic() - begun) > worker.start_seconds:
                return _PREEMPTED, lost
        return await _receive(stream, header)

    async def _take(self) -> _Worker:
        while self._idle:
            if (idle := self._idle.pop()).process.poll() is None:
                return idle
            await idle.process.close()
        return _Worker(await PipedProcess.start([sys.executable, "-P", killable_main.__file__]))


async def _end(process: PipedProcess) -> int:
    """Close a worker whose output has ended, and return its own exit status."""
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                return await process.ended()
        return 0
    finally:
        await process.close()


def _is_asleep(process: PipedProcess) -> bool:
    """Return False if a process is computing, stopped, or waiting for a core or the disk. Only Linux tells."""
    try:
        status = Path(f"/proc/{process.popen.pid}/stat").read_bytes()
    except OSError:
        return True
    return status.rpartition(b") ")[2].startswith(b"S")


async def _header_within(seconds: float, stream: asyncio.StreamReader) -> bytes | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await stream.readexactly(8)
    return None


async def _receive(stream: asyncio.StreamReader, header: bytes) -> tuple[str, Any]:
    reply: tuple[str, Any] = pickle.loads(await stream.readexactly(int.from_bytes(header)))
    return reply
