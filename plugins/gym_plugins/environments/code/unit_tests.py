"""Running unit tests in one process against a solution in another. This module only relays their messages."""

import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gym_core import Process, Unavailable, Workspace
from gym_plugins.environments.code.launch import command
from gym_plugins.environments.code.outcome import KILLED, OUT_OF_CPU_TIME, Outcome
from gym_plugins.environments.code.suite import read_suite

_MAX_LINE_BYTES = 64 << 20
_START_SECONDS = 1


class Job(NamedTuple):
    """A module of `inside`, and the first message that its process is sent."""

    module: str
    fields: Mapping[str, Any]


class _Pipes:
    """The pipes to one process, which carry one message on each line."""

    def __init__(self, process: Process) -> None:
        self._process, self._reader, self._writer = process, process.stdout, process.stdin
        self.passed = 0
        """The number of inputs that the tests' process has reported as passed."""

    async def exit_status(self) -> int | None:
        """Return the exit status, if the last read gave nothing because the process had ended."""
        return await self._process.wait() if self._reader.at_eof() else None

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


async def run_unit_tests(
    workspace: Workspace, code: str, *, test: str, names: Sequence[str], starter: str, timeout: float
) -> Outcome:
    suite = read_suite(test, names, starter)
    common = {"names": names, "starter": starter}
    checker = Job("checker", common | {"test": test, "uncalled": suite.uncalled, "imports": suite.imports})
    return await run_apart(workspace, checker, Job("solution", common | {"code": code}), timeout)


async def run_apart(workspace: Workspace, checker: Job, solver: Job, timeout: float) -> Outcome:
    """Start a process that checks and then one that runs the model's code, and return the first one's outcome."""
    solution = None
    try:
        async with workspace.deadline(timeout + _START_SECONDS):
            tests = await _start(workspace, checker)
            if (line := await tests.read()) != b'="prepared"\n':
                if not line:
                    raise Unavailable("The tests' process ended before any test.")
                raise RuntimeError(json.loads(line[1:])[1])
            solution = await _start(workspace, solver)
            outcome = await _relay(solution, tests)
    except TimeoutError:
        if solution is None:
            raise Unavailable("The time was up before the model's code could start.") from None
        outcome = Outcome("timeout", f"The tests took more than {timeout:g} s.")
    return replace(outcome, tests_passed=tests.passed)


async def _start(workspace: Workspace, job: Job) -> _Pipes:
    process = await workspace.spawn(command(job.module))
    line = _Pipes(process)
    if await line.read() != b'>"ready"\n':
        cause = (await process.stderr.read(4000)).decode(errors="replace").strip()
        raise Unavailable(f"Python did not start in the sandbox: {cause[-500:]}")
    await line.write(f">{json.dumps(job.fields)}\n".encode())
    return line


async def _relay(solution: _Pipes, tests: _Pipes) -> Outcome:
    """Pass messages back and forth until there is an outcome. Only a line from the tests can hold the outcome."""
    while line := await solution.read():
        await tests.write(line)
        while (line := await tests.read()).startswith(b"+"):
            tests.passed = int(line[1:])
        if not line:
            message = "The tests ran out of memory, or could not handle a result."
            return Outcome("error", message, killed=await tests.exit_status() in KILLED)
        if line.startswith(b"="):
            status, message = json.loads(line[1:])
            if status == "ungradable":
                raise RuntimeError(message)
            return Outcome(status, message.encode(errors="replace").decode())
        await solution.write(line)
    if (ended := await solution.exit_status()) == OUT_OF_CPU_TIME:
        return Outcome("timeout", "A call took more than its time.")
    return Outcome("error", "The code exited, or was killed, before the tests ended.", killed=ended in KILLED)
