"""One run of the program under its keeper, on this machine or in the sandbox."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gym_core import GymError, PipedProcess, Process, Workspace, waiting
from gym_plugins.agents.command_agent import keeper
from gym_plugins.agents.command_agent.exits import ProgramExit
from gym_plugins.sandboxes.bubblewrap import SandboxedProgram

_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "TZ")
_KEPT_BYTES = 3000
_GRACE_SECONDS = 10


async def launch(
    settings: dict[str, Any], url: str, sandboxed: SandboxedProgram | None, output: bytearray
) -> ProgramExit:
    """Run the program to its end. Its connections lead to `url`, and the end of what it prints is kept in `output`."""
    address = urlsplit(url)
    async with _in_sandbox(sandboxed, settings["folder"]) if sandboxed else _on_host() as (process, workspace):
        process.stdin.write(json.dumps(settings | {"in_sandbox": bool(sandboxed)}).encode() + b"\n")
        tunnel = keeper.Tunnel(process.stdout, process.stdin)
        reading = asyncio.create_task(_keep_tail(process.stderr, output))
        try:
            await tunnel.run(lambda: asyncio.open_connection(address.hostname, address.port))
            await reading
            status = await (process.ended() if isinstance(process, PipedProcess) else process.wait())
        finally:
            reading.cancel()
        return ProgramExit(status, output.decode(errors="replace"), bool(workspace and workspace.ran_out_of_memory))


@contextlib.asynccontextmanager
async def _on_host() -> AsyncIterator[tuple[Process | PipedProcess, Workspace | None]]:
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    process = await PipedProcess.start([sys.executable, "-I", "-S", keeper.__file__], read_stderr=True, env=variables)
    try:
        yield process, None
    finally:
        # The keeper is not killed, because it must end the program. It does so when its input closes.
        process.stdin.close()
        process.discard_output()
        with contextlib.suppress(TimeoutError), waiting():
            await asyncio.wait_for(process.ended(), _GRACE_SECONDS)


@contextlib.asynccontextmanager
async def _in_sandbox(program: SandboxedProgram, folder: str | None) -> AsyncIterator[tuple[Process, Workspace]]:
    machine = program.machine("/gym-app" if program.shows_inside(Path("/app")) else "/app", with_named_files=True)
    async with program.open(machine) as workspace:
        if folder:
            try:
                with waiting():
                    await workspace.put(Path(folder), str(machine.workdir))
            except NotImplementedError:
                raise GymError("This sandbox cannot take agent_options.folder. Choose another --sandbox.") from None
        source = Path(keeper.__file__).read_text(encoding="utf-8")
        yield await workspace.spawn(["python3", "-I", "-S", "-c", source]), workspace


async def _keep_tail(stream: asyncio.StreamReader, output: bytearray) -> None:
    while chunk := await stream.read(1 << 16):
        output += chunk
        del output[:-_KEPT_BYTES]
