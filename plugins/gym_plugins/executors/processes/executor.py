"""The executor, and the channel to one of its processes."""

import asyncio
import contextlib
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Mapping, Sequence
from typing import Self

from gym_core import Channel, Executor

_PATIENCE_SECONDS = 15.0
_CHUNK = 2**22


class Processes(Executor):
    async def start(self, workers: int | None) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.cores = max(1, cores // (workers or cores))
        return workers or cores

    async def spawn(self, arguments: Sequence[str]) -> Channel:
        return await Child.start(arguments, os.environ)


class Child:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout

    @classmethod
    async def start(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> Self:
        # Its own session keeps Ctrl-C from it: the run decides how it stops.
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *arguments,
            stdin=PIPE,
            stdout=PIPE,
            env=dict(variables),
            limit=_CHUNK,
            start_new_session=True,
        )
        return cls(process)

    async def send(self, data: bytes) -> None:
        self._input.write(data)
        await self._input.drain()

    async def receive(self) -> bytes:
        return await self._output.read(_CHUNK)

    async def close(self) -> None:
        self._input.close()
        try:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                self._process.terminate()
                await asyncio.wait_for(self._process.wait(), _PATIENCE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # With whatever it has left running.
        await self._process.wait()
