"""An image's ENTRYPOINT, which runs in a machine as Harbor runs it."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from gym_core import Process, Unavailable, Workspace

_START_SECONDS = 5
_KEPT_BYTES = 1 << 16
# The shell stays after the ENTRYPOINT has ended, since the services that it started would end with the shell.
_RUN = r"""
exec 2>&1 </dev/null; trap : HUP INT QUIT TERM; cd "$0" && "$@"
printf '\002gym-entrypoint %d\002' $?; while :; do kill -STOP $$; done
"""
_ENDED = re.compile(rb"\002gym-entrypoint (\d+)\002")


class Entrypoint:
    def __init__(self, process: Process) -> None:
        self._process, self._output = process, b""
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, workspace: Workspace, words: Sequence[str], workdir: str) -> Self:
        command = [*words, "sh", "-c", "sleep infinity"]
        return cls(await workspace.spawn(["/bin/sh", "-c", _RUN, workdir or "/", *command]))

    async def wait_until_started(self, runs_sleep_infinity: Callable[[], Awaitable[bool]]) -> None:
        """Wait until the ENTRYPOINT starts its command. The wait is short, since some entrypoints never do.

        Raises `Unavailable` if it ends first, since that stops the container in Harbor.
        """
        end = time.monotonic() + _START_SECONDS
        while not await runs_sleep_infinity() and time.monotonic() < end:
            await asyncio.sleep(0.1)
            if ended := _ENDED.search(self._output):
                said = self._output[: ended.start()].decode(errors="replace")
                raise Unavailable(f"The image's ENTRYPOINT ended with exit code {int(ended[1])}. {said}".strip())

    async def _read(self) -> None:
        """Keep reading, so that no service blocks on a full pipe."""
        while chunk := await self._process.stdout.read(_KEPT_BYTES):
            self._output = (self._output + chunk)[-_KEPT_BYTES:]
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._reader.cancel()
        await self._process.close()
