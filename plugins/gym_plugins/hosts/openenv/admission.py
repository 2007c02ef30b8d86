"""Queueing for a place on a server that is full. Many allow only one session."""

import asyncio
import time

from gym_core import Unavailable, waiting
from gym_plugins.hosts.openenv.connection import Connection


class Admission:
    """Shared by a run's episodes."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._holders: set[Connection] = set()
        self._last_left = 0.0
        self._left = asyncio.Event()
        self._front = asyncio.Lock()

    async def enter(self, connection: Connection, patience: float) -> None:
        """Open a session. `patience` runs only while the run has none, since one of its own is sure to end."""
        arrived = time.monotonic()
        if self._front.locked() or not await connection.open():
            with waiting():
                await self._front.acquire()
            try:
                await self._insist(connection, arrived, patience)
            finally:
                self._front.release()
        self._holders.add(connection)

    def leave(self, connection: Connection) -> None:
        if connection in self._holders:
            self._holders.remove(connection)
            self._last_left = time.monotonic()
            self._left.set()

    async def _insist(self, connection: Connection, arrived: float, patience: float) -> None:
        pause = 0.05
        while True:
            self._left.clear()
            if await connection.open():
                return
            if not self._holders and time.monotonic() - max(arrived, self._last_left) >= patience:
                raise Unavailable(
                    f"The OpenEnv server has been full for {patience:g} s with others' sessions. "
                    "Raise its max_concurrent_envs, or the option max_wait_seconds."
                )
            with waiting():
                try:
                    await asyncio.wait_for(self._left.wait(), pause)
                except TimeoutError:
                    pause = min(2 * pause, 5.0)
