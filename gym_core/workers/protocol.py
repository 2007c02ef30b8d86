"""The connection between the main process and a worker, and the worker's end of their channel."""

import asyncio
import os
import pickle
from typing import Any, Self

from gym_core.contracts.executor import Channel
from gym_core.episode.killable_main import frame
from gym_core.processes import connect_reader, connect_writer

Message = tuple[Any, ...]
"""A message is the name of its kind, followed by its arguments."""

_HEADER = 8


class Connection:
    """Sends and receives pickled messages over an executor's channel. `post` queues one and does not wait."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._outbox: list[bytes] = []
        self._sender: asyncio.Task[None] | None = None
        self._inbox = bytearray()

    def post(self, *message: Any) -> None:
        self._outbox.append(frame(message))
        if not self._sender or self._sender.done():
            self._sender = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sender:
            await asyncio.shield(self._sender)

    async def receive(self) -> Message | None:
        """Return the next message, or None once the other end is gone."""
        inbox = self._inbox
        while len(inbox) < (end := _HEADER + int.from_bytes(inbox[:_HEADER])):
            try:
                data = await self._channel.receive()
            except Exception:
                return None
            if not data:
                return None
            inbox += data
        message: Message = pickle.loads(inbox[_HEADER:end])
        del inbox[:end]
        return message

    async def close(self) -> None:
        if self._sender:
            self._sender.cancel()
        await self._channel.close()

    async def _send(self) -> None:
        try:
            while self._outbox:
                batch, self._outbox = self._outbox, []
                await self._channel.send(b"".join(batch))
        except Exception:
            await self._channel.close()  # So that `receive` learns of the loss.


class Stdio:
    """A worker's end of the channel, on its standard input and output."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def take(cls) -> Self:
        """Take over both streams. From then on, plugins print to the standard error, and read nothing."""
        incoming, outgoing, nothing = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(2, 1)

        def close_in_child() -> None:
            """Close the channel in a forked child, which would otherwise hide this process's death."""
            for descriptor in (incoming, outgoing):
                os.dup2(nothing, descriptor, inheritable=False)

        os.register_at_fork(after_in_child=close_in_child)
        reader = asyncio.StreamReader(2**20)
        await connect_reader(reader, incoming)
        writer = await connect_writer(outgoing)
        writer.transport.set_write_buffer_limits(0)  # So that `send` returns only once all is written.
        return cls(reader, writer)

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self) -> bytes:
        return await self._reader.read(2**22)

    async def close(self) -> None:
        """Do nothing, since the streams close when the process ends."""
