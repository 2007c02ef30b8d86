"""The sandboxes in which verifiers' programs run. The worker gets one for each connection to a Unix socket."""

import asyncio
import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic import Field

from gym_core import GymError, Machine, Process, Unavailable
from gym_plugins.sandboxes.bubblewrap import SandboxedProgram, SandboxOptions

_OPTION = "environment_options.sandbox"


class Options(SandboxOptions):
    network: bool = Field(default=True, description="It may connect outwards, as every runtime of verifiers may.")


@contextlib.asynccontextmanager
async def serve_sandboxes(python: Path, options: Options, package: Sequence[Path]) -> AsyncIterator[str]:
    """Yield the socket's path. A connection asks for a sandbox in one line, and then talks to relay.py inside it.

    `package` has the environment's own files. They may hold answers, so only a sandbox that asks for them sees them.
    """
    command = [str(python), "-I", "-c", Path(__file__).with_name("relay.py").read_text()]
    program = SandboxedProgram(command, options, _OPTION, {"PATH": str(python.parent)})
    await program.prepare()
    plain = program.machine(None)
    machines = {
        True: dataclasses.replace(plain, host_paths=[*plain.host_paths, *package]),
        False: dataclasses.replace(plain, hidden_paths=[*plain.hidden_paths, *package]),
    }
    await _check(program, plain)
    connections: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            machine = machines[json.loads(await reader.readline())["with_package"]]
            async with _relay(program, machine) as process:
                sending = asyncio.create_task(_copy(reader, process.stdin))
                receiving = asyncio.create_task(_copy(process.stdout, writer))
                try:
                    await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    sending.cancel()
                    receiving.cancel()
        except (GymError, Unavailable, OSError, ValueError) as error:
            writer.write(json.dumps([0, "error", str(error)]).encode() + b"\n")
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(serve(reader, writer)))
        task.add_done_callback(connections.discard)

    with tempfile.TemporaryDirectory(prefix="gym-verifiers-") as folder:
        server = await asyncio.start_unix_server(accept, path := os.fspath(Path(folder, "socket")), backlog=1024)
        try:
            yield path
        finally:
            server.close()
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)


@contextlib.asynccontextmanager
async def _relay(program: SandboxedProgram, machine: Machine) -> AsyncIterator[Process]:
    async with program.open(machine) as workspace:
        process = await workspace.spawn(program.command())
        errors = asyncio.create_task(_discard(process.stderr))
        try:
            yield process
        finally:
            errors.cancel()
            await process.close()


async def _check(program: SandboxedProgram, machine: Machine) -> None:
    """Raise `GymError` unless the framework's Python runs in the sandbox."""
    try:
        async with program.open(machine) as workspace:
            trial = await workspace.run(program.command(), timeout=60)
    except GymError as error:
        if machine.network and "a network of its own" in str(error):
            cause = str(error.__cause__).partition(". Or ")[0]
            raise GymError(f"In a sandbox, {cause}. Or run without one: +{_OPTION}.network=false.") from error
        raise
    if trial.exit_code != 0:
        said = trial.stderr.decode(errors="replace").strip()[-500:]
        raise GymError(f"{program.name} does not start: {said}\n{program.advice}")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _discard(reader: asyncio.StreamReader) -> None:
    while await reader.read(1 << 16):
        pass
