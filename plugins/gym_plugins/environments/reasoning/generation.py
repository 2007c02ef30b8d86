"""Generating task rows in a child process, which keeps the library's printing, seeding and import out of the run."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gym_core import GymError
from gym_plugins.sandboxes.bubblewrap import SandboxedProgram, SandboxOptions

RUNS_PROGRAMS = ("codeio",)
"""The generators that make their tasks by running programs. Those come with the library, and a model wrote them."""


def generate(
    generators: Sequence[str], options: Mapping[str, Any], seed: int, split: str, size: int, sandbox: bool = True
) -> Iterator[dict[str, Any]]:
    """Yield up to `size` rows, from each generator in turn. A larger size gives the same rows and then more."""
    job = json.dumps({"generators": generators, "options": options, "seed": seed, "split": split, "size": size})
    # Some generators iterate over sets of strings, whose order follows the hash seed.
    paths = os.pathsep.join(str(Path(one).resolve()) for one in sys.path)
    variables = {"PYTHONHASHSEED": "0", "PYTHONPATH": paths}
    command = [sys.executable, "-m", "gym_plugins.environments.reasoning.producer", job]
    if sandbox and any(name in RUNS_PROGRAMS for name in generators):
        with ThreadPoolExecutor(1) as thread:  # The caller's thread may already be running an event loop.
            output = thread.submit(asyncio.run, _output_in_sandbox(command, variables)).result()
        yield from map(json.loads, output.splitlines())
    else:
        yield from _rows(command, variables)


def _rows(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | variables,
            cwd=folder,
        ) as child,
    ):
        assert child.stdout
        try:
            yield from map(json.loads, child.stdout)
            if status := child.wait():
                log.seek(0)
                raise _failed(status, log.read())
        finally:
            child.kill()


async def _output_in_sandbox(command: Sequence[str], variables: Mapping[str, str]) -> bytes:
    program = SandboxedProgram(command, SandboxOptions(), "environment_options.sandbox", variables)
    await program.prepare()
    async with program.open(program.machine("/tmp")) as workspace:
        process = await workspace.spawn(program.command(), env=variables)
        process.stdin.close()
        output, log = await asyncio.gather(process.stdout.read(), process.stderr.read())
        if status := await process.wait():
            raise _failed(status, log)
    return output


def _failed(status: int, log: bytes) -> GymError:
    last_line = log.decode(errors="replace").strip().rpartition("\n")[2]
    return GymError(f"reasoning-gym could not generate the tasks (status {status}). {last_line}")
