"""Starts the program, carries its connections over stdin and stdout, and ends all its processes when stdin closes.

This file is run as a script where the program runs, so it needs only the standard library of Python 3.8. The first line
of stdin has its settings, which keeps the key off every command line. It exits with the program's status.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

_FRAME = struct.Struct("!IH")  # A connection's number, and how many bytes follow. None follow when it has closed.
_MOST_BYTES = 0xFFFF
_MOST_CONNECTIONS = 128
_SET_CHILD_SUBREAPER = 36


class Tunnel:
    """Many connections over one pair of streams. Both ends use this, and neither trusts the other."""

    def __init__(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._senders: dict[int, asyncio.Task[None]] = {}
        self._newest = 0
        self._one_sender = asyncio.Lock()

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a connection to the other end, which makes its own on hearing of this one."""
        self._add(self._newest + 1, reader, writer)
        self._outgoing.write(_FRAME.pack(self._newest, 0))

    async def run(self, connect: Callable[[], Awaitable[Any]] | None = None) -> None:
        """Carry data until the other end has gone. `connect` opens this end of a connection that it has accepted."""
        try:
            while True:
                number, size = _FRAME.unpack(await self._incoming.readexactly(_FRAME.size))
                data = await self._incoming.readexactly(size)
                if connect and number > self._newest:
                    if len(self._senders) < _MOST_CONNECTIONS:
                        self._add(number, *await connect())
                    else:
                        self._newest = number
                        await self._send(number, b"")
                elif (writer := self._writers.get(number)) and not writer.is_closing():
                    await self._deliver(writer, data, wait=bool(connect))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            for number in list(self._senders):
                self._senders[number].cancel()
                self._writers[number].close()

    async def _deliver(self, writer: asyncio.StreamWriter, data: bytes, wait: bool) -> None:
        """Write to a connection, or close it if there is no data.

        The run waits for room, so that no program fills its memory. The keeper never does, or it could miss the end.
        """
        if not data:
            writer.close()
            return
        writer.write(data)
        with contextlib.suppress(ConnectionError):
            if wait:
                await writer.drain()

    def _add(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._newest, self._writers[number] = number, writer
        self._senders[number] = asyncio.create_task(self._forward(number, reader))

    async def _forward(self, number: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(_MOST_BYTES):
                await self._send(number, data)
        await self._send(number, b"")
        self._writers.pop(number).close()
        del self._senders[number]

    async def _send(self, number: int, data: bytes) -> None:
        async with self._one_sender:
            if not self._outgoing.is_closing():
                self._outgoing.write(_FRAME.pack(number, len(data)) + data)
                with contextlib.suppress(ConnectionError):
                    await self._outgoing.drain()


async def _keep(home: Path) -> int:
    loop, incoming = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 30)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(incoming), sys.stdin)
    pipe = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout)
    settings = json.loads(await incoming.readline())
    tunnel = Tunnel(incoming, asyncio.StreamWriter(*pipe, None, loop))
    server = await asyncio.start_server(tunnel.accept, "127.0.0.1", 0)
    carrying = asyncio.create_task(tunnel.run())
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, carrying.cancel)
    try:
        program = _start(settings, home, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    except (OSError, ValueError) as error:
        print(f"Cannot start {settings['command'][0]}: {error}", file=sys.stderr)
        return 127
    ended: asyncio.Future[int] = loop.create_future()
    reaper = threading.Thread(target=lambda: loop.call_soon_threadsafe(ended.set_result, _wait_for(program.pid)))
    reaper.start()
    try:
        either: list[asyncio.Future[Any]] = [ended, carrying]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        with contextlib.suppress(OSError):
            os.killpg(program.pid, signal.SIGKILL)
        reaper.join()
        _end_orphans()
    return await ended


def _start(settings: dict[str, Any], home: Path, url: str) -> subprocess.Popen[bytes]:
    task, request, work = home / "task.txt", home / "request.json", None
    task.write_text(settings["task"], encoding="utf-8", errors="replace")
    request.write_text(json.dumps(settings["request"]), encoding="utf-8")
    if not settings["in_sandbox"]:
        work = home / "work"
        if settings["folder"]:
            shutil.copytree(settings["folder"], work, symlinks=True)
        else:
            work.mkdir()
    variables = {**os.environ, "HOME": str(home), "PYTHONUNBUFFERED": "1", **settings["variables"]}
    if settings["in_sandbox"]:
        # Codex's own sandbox cannot start inside ours. Claude Code skips its permissions for root only in a sandbox.
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text('sandbox_mode = "danger-full-access"\n')
        variables["IS_SANDBOX"] = "1"
    variables.update(dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GYM_MCP_TOKEN"), settings["key"]))
    variables.update(dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"))
    variables.update(ANTHROPIC_BASE_URL=url, GYM_MCP_URL=f"{url}/mcp", GYM_REQUEST_FILE=str(request))
    if sys.platform == "linux":  # A process that detaches itself then becomes our child.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with task.open("rb") as stdin:
        return subprocess.Popen(
            settings["command"], stdin=stdin, stdout=sys.stderr, cwd=work, env=variables, start_new_session=True
        )


def _wait_for(pid: int) -> int:
    """Return a child's exit status. The orphans that end meanwhile are reaped."""
    ended = status = 0
    while ended != pid:
        ended, status = os.wait()
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _end_orphans() -> None:
    """Kill all our children until none is left. The children of each become ours in turn."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # Raises once there is none.
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            os.wait()


if __name__ == "__main__":
    folder = tempfile.mkdtemp(prefix="gym-agent-")
    try:
        sys.exit(asyncio.run(_keep(Path(folder))))
    finally:
        shutil.rmtree(folder, ignore_errors=True)
