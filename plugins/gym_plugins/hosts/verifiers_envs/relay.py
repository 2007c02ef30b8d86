"""The first program of a sandbox. It runs commands and forwards ports for the worker, using only the standard library.

Each line of its input and output is `[channel, kind, value]`. A channel is one command or one TCP connection. Data is
in base64. Empty input ends a stream, and `exit` ends a channel. `Relay` in runtime.py is the other end.
"""

import asyncio
import base64
import contextlib
import functools
import itertools
import json
import os
import socket
import sys
from asyncio.subprocess import PIPE
from typing import Any


class _Channels:
    def __init__(self) -> None:
        self._inputs: dict[int, asyncio.StreamWriter] = {}
        self._process_ids: dict[int, int] = {}
        self._numbers = itertools.count(-1, -1)  # The worker's are positive.
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        orders = asyncio.StreamReader(limit=1 << 26)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
        _send(0, "ready", "")
        while line := await orders.readline():
            channel, kind, value = json.loads(line)
            await getattr(self, f"_on_{kind}")(channel, value)

    async def _on_spawn(self, channel: int, command: dict[str, Any]) -> None:
        try:
            process = await asyncio.create_subprocess_exec(
                *command["argv"],
                env=os.environ | command["env"],
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            _send(channel, "err", base64.b64encode(str(error).encode(errors="replace")).decode())
            _send(channel, "exit", 127)
            return
        assert process.stdin
        self._inputs[channel], self._process_ids[channel] = process.stdin, process.pid
        self._keep(asyncio.create_task(self._follow(channel, process)))

    async def _follow(self, channel: int, process: asyncio.subprocess.Process) -> None:
        assert process.stdout and process.stderr
        await asyncio.gather(_copy(process.stdout, channel, "out"), _copy(process.stderr, channel, "err"))
        _send(channel, "exit", await process.wait())
        del self._process_ids[channel]

    async def _on_signal(self, channel: int, number: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            os.killpg(self._process_ids[channel], number)

    async def _on_in(self, channel: int, data: str) -> None:
        if channel in self._inputs and data:
            self._inputs[channel].write(base64.b64decode(data))
        elif channel in self._inputs:
            self._inputs.pop(channel).close()

    async def _on_listen(self, _: int, port: int) -> None:
        listener = socket.create_server(("127.0.0.1", port))
        await asyncio.start_server(functools.partial(self._accept, port), sock=listener)

    async def _accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._inputs[channel := next(self._numbers)] = writer
        _send(channel, "accept", port)
        await self._forward(channel, reader)

    async def _on_connect(self, channel: int, port: int) -> None:
        try:
            reader, self._inputs[channel] = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            _send(channel, "exit", 1)
        else:
            self._keep(asyncio.create_task(self._forward(channel, reader)))

    async def _forward(self, channel: int, reader: asyncio.StreamReader) -> None:
        await _copy(reader, channel, "out")
        _send(channel, "exit", 0)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


async def _copy(reader: asyncio.StreamReader, channel: int, kind: str) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            _send(channel, kind, base64.b64encode(data).decode())


def _send(channel: int, kind: str, value: Any) -> None:
    print(json.dumps([channel, kind, value]), flush=True)


if __name__ == "__main__":
    asyncio.run(_Channels().serve())
