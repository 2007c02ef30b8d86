"""A stdio server, in the sandbox or as a child that cannot outlive us.

The SDK's own transport leaves a server running when its clean-up is cancelled or our process is killed, and leaves the
children of a server that ends by itself. It also passes the server's stderr, secrets and all, to our terminal.
"""

import asyncio
import contextlib
import itertools
import signal
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from gym_core import ChildProcess, GymError, PipedProcess, Process, waiting
from gym_mcp.options import Server
from gym_plugins.sandboxes.bubblewrap import SandboxedProgram, holds_private_folders, in_every_sandbox, is_private

# A server need not end when its input does. This script's input ends however we do, and it then kills the group $0.
_KILL_WITH_PARENT = 'read _; kill -s KILL -- "-$0"'
_GRACE_SECONDS = 2.0
_LONGEST_MESSAGE = 64 << 20
_STDERR_KEPT = 64 << 10


class _Running(NamedTuple):
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    end: Callable[[], Awaitable[None]]
    """Ends the server. Await it after closing `stdin`, since it first gives the server time to exit by itself."""


@contextlib.asynccontextmanager
async def stdio_transport(
    server: Server, sandboxed: SandboxedProgram | None, stderr: bytearray
) -> AsyncIterator[tuple[Any, Any]]:
    """Start a server, and give the streams that an MCP client needs. The end of its stderr is kept in `stderr`."""
    async with contextlib.AsyncExitStack() as stack:
        stdin, output, errors, end = await (
            _in_sandbox(server, sandboxed, stack) if sandboxed else _on_host(server, stack)
        )
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        for stream in (arrived, incoming, outgoing, to_send):
            stack.callback(stream.close)
        stderr_ended = anyio.Event()

        async def receive() -> None:
            with arrived:
                while line := await _read_line(output):
                    # Many servers also print a banner or a log line, which is no message.
                    with contextlib.suppress(ValueError, anyio.BrokenResourceError):
                        message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                        await arrived.send(SessionMessage(message))
                with anyio.move_on_after(_GRACE_SECONDS):
                    await stderr_ended.wait()  # So that the failure can quote its last words.

        async def send() -> None:
            async for one in to_send:
                if not stdin.is_closing():
                    stdin.write(one.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        async def listen() -> None:
            while chunk := await errors.read(_STDERR_KEPT):
                stderr[:] = (stderr + chunk)[-_STDERR_KEPT:]
            stderr_ended.set()

        async with anyio.create_task_group() as pumps:
            for pump in (receive, send, listen):
                pumps.start_soon(pump)
            try:
                yield incoming, outgoing
            finally:
                with anyio.CancelScope(shield=True):
                    stdin.close()
                    await end()
                pumps.cancel_scope.cancel()


async def _read_line(stream: asyncio.StreamReader) -> bytes:
    """Read a line that may be longer than the stream's buffer. At the stream's end the result is empty."""
    line = bytearray()
    while len(line) <= _LONGEST_MESSAGE:
        try:
            return bytes(line + await stream.readuntil())
        except asyncio.IncompleteReadError as error:
            return bytes(line + error.partial)
        except asyncio.LimitOverrunError as error:
            line += await stream.readexactly(error.consumed)
    raise ValueError(f"It has sent a message of over {_LONGEST_MESSAGE >> 20} MiB.")


async def _in_sandbox(server: Server, program: SandboxedProgram, stack: contextlib.AsyncExitStack) -> _Running:
    sandbox = contextlib.AsyncExitStack()

    @stack.push_async_callback
    async def close() -> None:
        with anyio.CancelScope(shield=True):
            starting.cancel()
            await asyncio.wait([starting])
            await sandbox.aclose()

    # A cancelled scope would also cancel each step of a provider's clean-up. A task of its own is cancelled only once.
    starting = asyncio.create_task(sandbox.enter_async_context(start_in_sandbox(program, server.variables())))
    process = await asyncio.shield(starting)

    async def end() -> None:
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.wait()

    return _Running(process.stdin, process.stdout, process.stderr, end)


async def _on_host(server: Server, stack: contextlib.AsyncExitStack) -> _Running:
    command, variables = server.words(), get_default_environment() | server.variables()
    try:
        process = await PipedProcess.start(command, read_stderr=True, env=variables)
    except (FileNotFoundError, PermissionError) as error:
        raise GymError(f"Cannot start the MCP server '{command[0]}': {error.strerror}. Check 'command'.") from None

    # Nothing is awaited from here on, so no cancellation can come between the start and the clean-up.
    @stack.push_async_callback
    async def close() -> None:
        with anyio.CancelScope(shield=True):
            await process.close()

    line, nowhere = ["/bin/sh", "-c", _KILL_WITH_PARENT, str(process.popen.pid)], subprocess.DEVNULL
    watcher = ChildProcess(line, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env={})
    stack.callback(watcher.stop, 0)

    async def end() -> None:
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.ended()
        process.signal(signal.SIGTERM)
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.ended()

    return _Running(process.stdin, process.stdout, process.stderr, end)


_MOST_COPIED_BYTES = 64 << 20
_MOST_COPIED_FILES = 10_000


@contextlib.asynccontextmanager
async def start_in_sandbox(program: SandboxedProgram, variables: Mapping[str, str]) -> AsyncIterator[Process]:
    """Start a server with its own copy of the data that its command, code or variables name.

    It starts at the path of our working directory, so its relative paths mean what they do outside.
    """
    await program.prepare()
    if program.is_missing:
        raise GymError(f"Cannot start the MCP server '{program.name}': there is no such program. Check 'command'.")
    # A server that lacks its data often gives empty answers and no error, which would be scored as the model's.
    mentioned = [one for one in sorted(program.files.mentioned) if not program.shows_inside(one)]
    data = [path for path in dict.fromkeys([*program.files.data, *mentioned]) if not program.sees(path)]
    for path in data:
        if reason := _why_not_copied(program, path):
            raise GymError(f"The MCP server names {path}, which {reason}. {program.advice}")
    workdir = None if program.uses_image or in_every_sandbox(Path.cwd()) else str(Path.cwd())
    async with program.open(program.machine(workdir)) as workspace:
        with waiting():
            for path in data:
                if path.is_dir():
                    await workspace.put(path, str(path))
                else:
                    await workspace.write(str(path), path.read_bytes())
        yield await workspace.spawn(program.command(), env=variables)


def _why_not_copied(program: SandboxedProgram, path: Path) -> str | None:
    if holds_private_folders(path):
        return "holds your keys or the run's answers"
    if program.shows_inside(path):
        return "holds its own code"
    files = [path, *itertools.islice(path.rglob("*"), _MOST_COPIED_FILES)]
    if any(map(is_private, files)):
        return "may hold keys or answers"
    if (
        len(files) > _MOST_COPIED_FILES
        or sum(one.stat().st_size for one in files if one.is_file()) > _MOST_COPIED_BYTES
    ):
        return "is too large to copy for each episode"
    return None
