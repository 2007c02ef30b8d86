"""Messages between a run and a worker. Those that are posted close together travel in one write."""

import asyncio
import pickle
from typing import Any

from gym_core.contracts.executor import Channel
from gym_core.run.pooled import frame

Message = tuple[Any, ...]
"""A word for its kind, and then its arguments."""

_HEADER = 8


class Wire:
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
        """None once the other end is gone."""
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
