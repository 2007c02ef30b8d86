"""A runtime for verifiers 0.4 whose programs run in the run's sandboxes, inside the worker."""

import asyncio
import base64
import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import itertools
import json
import re
import signal
import sys
import tomllib
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from .task_sets import TaskSet

_MOST_OUTPUT_BYTES = 1 << 28


class Relay:
    """The worker's end of relay.py, which runs in one sandbox. Closing it ends the sandbox."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.channels: dict[int, _Channel] = {}
        self._numbers = itertools.count(1)
        self._ports: set[int] = set()
        """The ports of the host's loopback that the sandbox may reach."""
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._begin(self._receive())

    @classmethod
    async def open(cls, socket: str, with_package: bool) -> "Relay":
        reader, writer = await asyncio.open_unix_connection(socket, limit=1 << 20)
        try:
            writer.write(json.dumps({"with_package": with_package}).encode() + b"\n")
            _, kind, cause = json.loads(await reader.readline() or '[0, "error", "Its first program has ended."]')
            if kind != "ready":
                raise _sandbox_error(f"The sandbox did not start. {cause}")
        except BaseException:
            writer.close()
            raise
        return cls(reader, writer)

    def send(self, channel: int, kind: str, value: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([channel, kind, value]).encode() + b"\n")

    def channel(self, kind: str, value: Any) -> "_Channel":
        """Start a command or a connection in the sandbox."""
        if self._writer.is_closing():
            raise _sandbox_error("The sandbox has ended.")
        self.send(number := next(self._numbers), kind, value)
        return _Channel(self, number)

    def allow(self, port: int) -> None:
        """Make a port of the host's loopback answer at the same address in the sandbox."""
        if port not in self._ports:
            self._ports.add(port)
            self.send(0, "listen", port)

    async def expose(self, port: int) -> int:
        """Return a port of the host's loopback that leads to this one in the sandbox."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._begin(self.channel("connect", port).join(reader, writer))

        self._servers.append(server := await asyncio.start_server(accept, "127.0.0.1", 0))
        return int(server.sockets[0].getsockname()[1])

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _receive(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError, TypeError):  # The model's programs can write these lines.
                while line := await self._reader.readline():
                    number, kind, value = json.loads(line)
                    if kind == "accept" and value in self._ports:
                        self._begin(self._connect(_Channel(self, number), value))
                    elif number in self.channels:
                        self.channels[number].receive(kind, value)
        finally:
            self.close()

    async def _connect(self, channel: "_Channel", port: int) -> None:
        try:
            await channel.join(*await asyncio.open_connection("127.0.0.1", port))
        except OSError:
            channel.end_input()

    def close(self) -> None:
        self._writer.close()
        for server in self._servers:
            server.close()
        for channel in list(self.channels.values()):
            channel.receive("exit", None)


class _Channel:
    """One command or connection in a sandbox. It has the members of verifiers' `RuntimeProcess`."""

    def __init__(self, relay: Relay, number: int) -> None:
        self._relay, self._number = relay, number
        self._outputs = {"out": asyncio.StreamReader(), "err": asyncio.StreamReader()}
        self.stdout, self.stderr = map(_chunks, self._outputs.values())
        self._ended = asyncio.Event()
        self._status: int | None = None
        self._received = 0
        relay.channels[number] = self

    def receive(self, kind: str, value: Any) -> None:
        if kind == "exit":
            del self._relay.channels[self._number]
            self._status = value if isinstance(value, int) else None
            self._ended.set()
            for output in self._outputs.values():
                output.feed_eof()
        elif kind in self._outputs:
            self._outputs[kind].feed_data(data := base64.b64decode(value))
            self._received += len(data)
            if self._received > _MOST_OUTPUT_BYTES:
                self.signal(signal.SIGKILL)
                self.receive("exit", -signal.SIGKILL)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), 1 << 16):
            self._relay.send(self._number, "in", base64.b64encode(data[start : start + (1 << 16)]).decode())

    def end_input(self) -> None:
        self._relay.send(self._number, "in", "")

    async def join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Pass data both ways between this connection and one on the host, until either ends."""

        async def send() -> None:
            with contextlib.suppress(OSError):
                async for data in _chunks(reader):
                    await self.write(data)
            self.end_input()

        sending = asyncio.create_task(send())
        try:
            async for data in self.stdout:
                writer.write(data)
        finally:
            sending.cancel()
            self.end_input()
            writer.close()

    async def finish(self, stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """Return the command's exit status, output and errors. A cancelled wait kills it."""
        await self.write(stdin)
        self.end_input()
        try:
            status = await self.wait()
        except asyncio.CancelledError:
            await self.kill()
            raise
        return status, await self._outputs["out"].read(), await self._outputs["err"].read()

    async def wait(self) -> int:
        await self._ended.wait()
        if self._status is None:
            raise _sandbox_error("The sandbox has ended during a command.")
        return self._status

    async def poll(self) -> int | None:
        return await self.wait() if self._ended.is_set() else None

    def signal(self, number: int) -> None:
        self._relay.send(self._number, "signal", number)

    async def terminate(self) -> None:
        self.signal(signal.SIGTERM)

    async def kill(self) -> None:
        self.signal(signal.SIGKILL)


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while data := await reader.read(1 << 16):
        yield data


def _sandbox_error(message: str) -> Exception:
    from verifiers.v1.errors import SandboxError

    error: Exception = SandboxError(message)
    return error


class SandboxRuntime:
    """Takes the place of verifiers' `subprocess` runtime. `TaskSet` combines it with verifiers' class `Runtime`."""

    task_set: "TaskSet"
    process_env: Callable[[dict[str, str]], dict[str, str]]

    def __init__(self, config: Any, name: str | None = None) -> None:
        from verifiers.v1.runtimes import SubprocessRuntimeInfo

        super().__init__(name)  # type: ignore[call-arg]
        self.config, self.info = config, SubprocessRuntimeInfo(id="/tmp")  # The id is a folder for temporary files.

    async def start(self) -> None:
        self._relay, self._variables = await self.task_set.open_sandbox(self.config)

    async def teardown(self) -> None:
        if hasattr(self, "_relay"):
            self._relay.close()

    async def open_process(self, argv: list[str], env: dict[str, str]) -> _Channel:
        return self._relay.channel("spawn", {"argv": argv, "env": self._variables | self.process_env(env)})

    async def run(self, argv: list[str], env: dict[str, str]) -> Any:
        from verifiers.v1.runtimes import ProgramResult

        status, *outputs = await (await self.open_process(argv, env)).finish()
        return ProgramResult(status, *(one.decode(errors="replace") for one in outputs))

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        await self.open_process(["sh", "-c", 'exec "$@" >"$0" 2>&1', log, *argv], env)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        return await self._file(["cat"] if max_bytes is None else ["head", "-c", str(max_bytes)], path)

    async def write(self, path: str, data: bytes) -> None:
        await self._file(["sh", "-c", 'mkdir -p -- "$(dirname -- "$1")" && cat >"$1"'], path, data)

    async def _file(self, command: list[str], path: str, data: bytes = b"") -> bytes:
        status, output, errors = await (await self.open_process([*command, "--", path], {})).finish(data)
        if status:
            raise _sandbox_error(f"{path}: {errors.decode(errors='replace').strip()[-500:]}")
        return output

    def host_url(self, url: str) -> str:
        if (parts := urlsplit(url)).hostname in ("127.0.0.1", "localhost"):
            self._relay.allow(parts.port or 80)
        return url

    async def expose(self, port: int) -> str:
        return f"http://127.0.0.1:{await self._relay.expose(port)}"


async def prepare_script(prepare: Callable[..., Any], runtime: Any, script: Any, *more: Any, **options: Any) -> Any:
    """Return a script's command. If this Python has its dependencies, as for verifiers' own, none is installed."""
    source = script if isinstance(script, str) else script.decode()
    if runtime.type != "subprocess" or not _is_satisfied(source):
        return await prepare(runtime, script, *more, **options)
    await runtime.write(path := f"{runtime.info.id}/.script-{uuid.uuid4().hex}.py", source.encode())
    return [sys.executable, path]


@functools.lru_cache(64)
def _is_satisfied(script: str) -> bool:
    """Return True if this Python has all that a script's inline metadata asks for."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    block = re.search(r"^# /// script\n((?:#.*\n)*?)# ///$", script, re.MULTILINE)
    try:
        metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])) if block else {}
        python = "{}.{}.{}".format(*sys.version_info)
        return python in SpecifierSet(metadata.get("requires-python", "")) and all(
            not (one.extras or one.url) and one.specifier.contains(importlib.metadata.version(one.name), True)
            for one in map(Requirement, metadata.get("dependencies", ()))
        )
    except (ImportError, ValueError):
        return False
