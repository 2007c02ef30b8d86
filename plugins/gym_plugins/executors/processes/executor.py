"""The executor, and the channel to one of its processes."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Self

from gym_core import Channel, Executor, PipedProcess

_GRACE_SECONDS = 15.0
_CHUNK = 2**22


class Processes(Executor):
    async def start(self, workers: int | None) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.cores = max(1, cores // (workers or cores))
        return workers or cores

    async def spawn(self, arguments: Sequence[str]) -> Channel:
        return await ProcessChannel.start(arguments, os.environ)


class ProcessChannel:
    """The `Channel` to a worker that is a child of this process."""

    def __init__(self, process: PipedProcess) -> None:
        self._process = process

    @classmethod
    async def start(cls, arguments: Sequence[str], variables: Mapping[str, str]) -> Self:
        return cls(await PipedProcess.start([sys.executable, *arguments], env=dict(variables), limit=_CHUNK))

    async def send(self, data: bytes) -> None:
        self._process.stdin.write(data)
        await self._process.stdin.drain()

    async def receive(self) -> bytes:
        return await self._process.stdout.read(_CHUNK)

    async def close(self) -> None:
        await self._process.close(_GRACE_SECONDS)
