"""A stdio server, in the sandbox or as a child that cannot outlive us.

The SDK's own transport leaves a server running when its clean-up is cancelled or our process is killed, and leaves the
children of a server that ends by itself. It also passes the server's stderr, secrets and all, to our terminal.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import IO, Any, NamedTuple

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from gym_core import GymError
from gym_mcp.options import Server
from gym_mcp.sandboxed import start_in_sandbox
from gym_plugins.sandboxes.bubblewrap.child import for_the_loop
from gym_plugins.sandboxes.bubblewrap.programs import SandboxedProgram

# It leads the server's process group. Its stdin ends when our process does, however that happens.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM; read _; kill -s KILL 0")
_GRACE_SECONDS = 2.0
_LONGEST_MESSAGE = 64 << 20
_STDERR_KEPT = 64 << 10


class _Running(NamedTuple):
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    end: Callable[[], Awaitable[None]]
    """Ends the server. Await it after closing `stdin`, since it first gives the server time to exit by itself."""


@contextlib.asynccontextmanager
async def stdio_transport(
    server: Server, sandboxed: SandboxedProgram | None, stderr: bytearray
) -> AsyncIterator[tuple[Any, Any]]:
    """The streams that an MCP client needs. The end of what the server writes to its stderr is kept in `stderr`."""
    async with contextlib.AsyncExitStack() as stack:
        stdin, output, errors, end = await (
            _in_sandbox(server, sandboxed, stack) if sandboxed else _here(server, stack)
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

    return _Running(process.stdin.transport, process.stdout, process.stderr, end)


async def _here(server: Server, stack: contextlib.AsyncExitStack) -> _Running:
    process, group = stack.enter_context(_started(server))
    output, errors = await _reader(process.stdout, stack), await _reader(process.stderr, stack)
    stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, _taken(process.stdin))
    stack.callback(lambda: None if stdin.is_closing() else stdin.abort())

    async def end() -> None:
        if not await _ends(process):
            os.killpg(group, signal.SIGTERM)
            await _ends(process)

    return _Running(stdin, output, errors, end)


@contextlib.contextmanager
def _started(server: Server) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    """The process and its group. Neither end awaits anything, so no cancellation can come between them and us."""
    command, variables = server.words(), get_default_environment() | server.variables()
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(_KEEPER, stdin=pipe, stdout=nowhere, stderr=nowhere, env={}, process_group=0) as keeper:
        try:
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=variables,
                process_group=keeper.pid,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise GymError(f"Cannot start the MCP server '{command[0]}': {error.strerror}. Check 'command'.") from None
        try:
            yield process, keeper.pid
        finally:
            os.killpg(keeper.pid, signal.SIGKILL)
            process.kill()  # It may have left the group.
            process.wait()


def _taken(pipe: IO[bytes] | None) -> IO[bytes]:
    assert pipe
    with pipe:
        return for_the_loop(os.dup(pipe.fileno()), pipe.mode)


async def _reader(pipe: IO[bytes] | None, stack: contextlib.AsyncExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), _taken(pipe)
    )
    stack.callback(transport.close)
    return reader


async def _ends(process: "subprocess.Popen[bytes]") -> bool:
    with anyio.move_on_after(_GRACE_SECONDS):
        while process.poll() is None:
            await anyio.sleep(0.01)
    return process.returncode is not None
