"""A worker's standard input and output, as its channel to the run."""

import asyncio
import os
from typing import Self


class Stdio:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def take(cls) -> Self:
        """From now on, what plugins print goes to the standard error, and they read nothing."""
        incoming, outgoing, nothing = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(2, 1)

        def let_go() -> None:
            """A forked child that kept them would hide this process's death."""
            for descriptor in (incoming, outgoing):
                os.dup2(nothing, descriptor, inheritable=False)

        os.register_at_fork(after_in_child=let_go)
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(2**20)
        await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(incoming, "rb", 0, closefd=False)
        )
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(outgoing, "wb", 0, closefd=False)
        )
        transport.set_write_buffer_limits(0)  # So that `send` returns only once all is written.
        return cls(reader, asyncio.StreamWriter(transport, protocol, None, loop))

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self) -> bytes:
        return await self._reader.read(2**22)

    async def close(self) -> None:
        """They end with the process."""
