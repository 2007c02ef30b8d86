"""A stdio server as a child that cannot outlive us.

The SDK's own transport leaves a server running when its clean-up is cancelled or our process is killed, and leaves the
children of a server that ends by itself. It also passes the server's stderr, secrets and all, to our terminal.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from typing import IO, Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from gym_core import GymError
from gym_mcp.options import Server
from gym_sandboxes.child import for_the_loop

# It leads the server's process group. Its stdin ends when our process does, however that happens.
_KEEPER = ("/bin/sh", "-c", "trap '' TERM; read _; kill -s KILL 0")
_GRACE_SECONDS = 2.0
_LONGEST_MESSAGE = 64 << 20
_STDERR_KEPT = 64 << 10


@contextlib.asynccontextmanager
async def stdio_transport(server: Server, stderr: bytearray) -> AsyncIterator[tuple[Any, Any]]:
    """The streams that an MCP client needs. The end of what the server writes to its stderr is kept in `stderr`."""
    with contextlib.ExitStack() as stack:
        process, group = stack.enter_context(_started(server))
        output, errors = await _reader(process.stdout, stack), await _reader(process.stderr, stack)
        stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, _taken(process.stdin))
        stack.callback(lambda: None if stdin.is_closing() else stdin.abort())
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        for stream in (arrived, incoming, outgoing, to_send):
            stack.callback(stream.close)
        stderr_ended = anyio.Event()

        async def receive() -> None:
            with arrived:
                while line := await output.readline():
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
                    if not await _ends(process):
                        os.killpg(group, signal.SIGTERM)
                        await _ends(process)
                pumps.cancel_scope.cancel()


@contextlib.contextmanager
def _started(server: Server) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    """The process and its group. Neither end awaits anything, so no cancellation can come between them and us."""
    assert server.command
    program, *arguments = server.command
    variables = get_default_environment() | {name: value.get_secret_value() for name, value in server.env.items()}
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(_KEEPER, stdin=pipe, stdout=nowhere, stderr=nowhere, env={}, process_group=0) as keeper:
        try:
            process = subprocess.Popen(
                [sys.executable if program == "python" else program, *arguments],
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=variables,
                process_group=keeper.pid,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise GymError(f"Cannot start the MCP server '{program}': {error.strerror}. Check 'command'.") from None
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


async def _reader(pipe: IO[bytes] | None, stack: contextlib.ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(limit=_LONGEST_MESSAGE)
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
