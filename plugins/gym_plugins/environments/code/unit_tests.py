"""Running unit tests in one process against a solution in another. This module only relays their messages."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from typing import Any

from gym_core import Process, Unavailable, Workspace
from gym_plugins.environments.code.launch import command
from gym_plugins.environments.code.outcome import KILLED, Outcome
from gym_plugins.environments.code.suite import read_suite

_MAX_LINE_BYTES = 64 << 20
_START_SECONDS = 1


class _Pipes:
    """The pipes to one process, which carry one message on each line."""

    def __init__(self, process: Process) -> None:
        self._process, self._reader, self._writer = process, process.stdout, process.stdin

    async def was_killed(self) -> bool:
        """Return True if the last read gave nothing because a signal had ended the process."""
        return self._reader.at_eof() and await self._process.wait() in KILLED

    async def read(self) -> bytes:
        """Return the next line, or empty bytes if the process has ended or the line is too long."""
        line = bytearray()
        while len(line) <= _MAX_LINE_BYTES:
            try:
                return bytes(line + await self._reader.readuntil())
            except asyncio.LimitOverrunError as overrun:
                line += await self._reader.readexactly(overrun.consumed)
            except asyncio.IncompleteReadError:
                break
        return b""

    async def write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            with contextlib.suppress(ConnectionError):  # The next read reports that the process has ended.
                self._writer.write(line)
                await self._writer.drain()

    async def send(self, **job: Any) -> None:
        await self.write(f">{json.dumps(job)}\n".encode())


async def run_unit_tests(
    workspace: Workspace, code: str, *, test: str, names: Sequence[str], starter: str, timeout: float
) -> Outcome:
    suite = read_suite(test, names, starter)
    solution = None
    try:
        async with workspace.deadline(timeout + _START_SECONDS):
            tests = await _start(workspace, "checker")
            await tests.send(test=test, names=names, starter=starter, uncalled=suite.uncalled, imports=suite.imports)
            if (line := await tests.read()) != b'="prepared"\n':
                if not line:
                    raise Unavailable("The tests' process ended before any test.")
                raise RuntimeError(json.loads(line[1:])[1])
            solution = await _start(workspace, "solution")
            await solution.send(code=code, names=names, starter=starter)
            return await _relay(solution, tests)
    except TimeoutError:
        if solution is None:
            raise Unavailable("The time was up before the model's code could start.") from None
        return Outcome("timeout", f"The tests took more than {timeout:g} s.")


async def _start(workspace: Workspace, module: str) -> _Pipes:
    process = await workspace.spawn(command(module))
    line = _Pipes(process)
    if await line.read() != b'>"ready"\n':
        cause = (await process.stderr.read(4000)).decode(errors="replace").strip()
        raise Unavailable(f"Python did not start in the sandbox: {cause[-500:]}")
    return line


async def _relay(solution: _Pipes, tests: _Pipes) -> Outcome:
    """Pass messages back and forth until there is an outcome. Only a line from the tests can hold the outcome."""
    while line := await solution.read():
        await tests.write(line)
        line = await tests.read()
        if not line:
            message = "The tests ran out of memory, or could not handle a result."
            return Outcome("error", message, killed=await tests.was_killed())
        if line.startswith(b"="):
            status, message = json.loads(line[1:])
            if status == "ungradable":
                raise RuntimeError(message)
            return Outcome(status, message.encode(errors="replace").decode())
        await solution.write(line)
    return Outcome(
        "error", "The code exited, or was killed, before the tests ended.", killed=await solution.was_killed()
    )
