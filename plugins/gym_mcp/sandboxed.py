"""Starting a stdio server in the sandbox, with its own copy of the data that its command, code or variables name."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from gym_core import GymError, Process, waiting
from gym_plugins.sandboxes.bubblewrap.program_files import holds_private_folders, in_every_sandbox, is_private
from gym_plugins.sandboxes.bubblewrap.programs import SandboxedProgram

_MOST_COPIED_BYTES = 64 << 20
_MOST_COPIED_FILES = 10_000


@contextlib.asynccontextmanager
async def start_in_sandbox(program: SandboxedProgram, variables: Mapping[str, str]) -> AsyncIterator[Process]:
    """The server starts at the path of our working directory, so its relative paths mean what they do outside."""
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
                await (
                    workspace.put(path, str(path)) if path.is_dir() else workspace.write(str(path), path.read_bytes())
                )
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
