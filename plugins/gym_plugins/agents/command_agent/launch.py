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

from gym_core import GymError, Workspace, waiting
from gym_plugins.agents.command_agent import keeper
from gym_plugins.agents.command_agent.endings import Ending
from gym_plugins.sandboxes.bubblewrap.programs import SandboxedProgram

_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "TZ")
_KEPT_BYTES = 3000
_GRACE_SECONDS = 10


async def launch(orders: dict[str, Any], url: str, sandboxed: SandboxedProgram | None, output: bytearray) -> Ending:
    """Run the program to its end. Its connections lead to `url`, and the end of what it prints is kept in `output`."""
    address = urlsplit(url)
    async with _in_sandbox(sandboxed, orders["folder"]) if sandboxed else _here() as (process, workspace):
        process.stdin.write(json.dumps(orders | {"in_sandbox": bool(sandboxed)}).encode() + b"\n")
        tunnel = keeper.Tunnel(process.stdout, process.stdin)
        reading = asyncio.create_task(_keep_end(process.stderr, output))
        try:
            await tunnel.run(lambda: asyncio.open_connection(address.hostname, address.port))
            await reading
            status: int = await process.wait()
        finally:
            reading.cancel()
        return Ending(status, output.decode(errors="replace"), bool(workspace and workspace.ran_out_of_memory))


@contextlib.asynccontextmanager
async def _here() -> AsyncIterator[tuple[Any, Workspace | None]]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", keeper.__file__),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        start_new_session=True,  # Ctrl-C must not reach it, or that would be taken for its own crash.
    )
    assert process.stdin
    try:
        yield process, None
    finally:
        process.stdin.close()  # As happens by itself if we are killed.
        with contextlib.suppress(TimeoutError), waiting():
            await asyncio.wait_for(process.communicate(), _GRACE_SECONDS)


@contextlib.asynccontextmanager
async def _in_sandbox(program: SandboxedProgram, folder: str | None) -> AsyncIterator[tuple[Any, Workspace | None]]:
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


async def _keep_end(stream: asyncio.StreamReader, output: bytearray) -> None:
    while chunk := await stream.read(1 << 16):
        output += chunk
        del output[:-_KEPT_BYTES]
