"""Running things in a task's machine: a shell that lasts, and a script that runs to its end."""

import contextlib
import secrets
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from gym_core import Process, Workspace
from gym_harbor.output import FLOOD_BYTES, Output

_BASH_OR_SH = ["sh", "-c", 'exec 2>&1; command -v bash >/dev/null && exec bash "$@"; exec sh "$@"', "sh"]
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "DEBIAN_FRONTEND": "noninteractive"}
_LONGEST_REPORT = 8192
_FLOODED = f"printed more than {FLOOD_BYTES >> 20} MB"


@dataclass(frozen=True)
class Result:
    output: str
    status: int | None = None
    problem: str | None = None
    """Why there is no status, as in "it ..."."""


class Shell:
    """One process, whose folder, variables and jobs last. After it has ended, the next command starts another."""

    def __init__(self, workspace: Workspace) -> None:
        self.folder = ""
        self._workspace = workspace
        self._process: Process | None = None

    async def run(self, command: str, seconds: float, most: int) -> Result:
        """Raises only if the sandbox is broken."""
        output, status = Output(most), None
        try:
            async with self._workspace.deadline(seconds):
                process = self._process = self._process or await self._start()
                if (status := await self._talk(process, command, output)) is not None:
                    return Result(str(output), status)
                problem = _FLOODED if output.size > FLOOD_BYTES else f"ended the shell, with {await process.wait()}"
        except TimeoutError:
            problem = f"was stopped after {seconds:.0f} s"
        finally:
            if status is None and self._process:  # Also at the run's deadline, or the next command would wait for this.
                ended, self._process = self._process, None
                await ended.close()
        return Result(str(output), problem=problem)

    async def _start(self) -> Process:
        process = await self._workspace.spawn(_BASH_OR_SH, env=_UNATTENDED)
        process.stdin.write(_encode(f"exec 9>&1; cd {shlex.quote(self.folder or '.')} 2>/dev/null\n"))
        return process

    async def _talk(self, process: Process, command: str, output: Output) -> int | None:
        # The command is one quoted word and has no input, so no mistake in it can swallow the report that follows.
        # The mark is printed in halves, so that `set -v` does not show it. The empty line is for bash, which misreads
        # the first word after an unclosed quote.
        first, second = secrets.token_hex(8), secrets.token_hex(8)
        mark, pending = (first + second).encode(), b""
        report = f'{{ command printf "%s%s%s %s%s%s" {first} {second} $? "${{PWD-}}" {first} {second} >&9; }} 2>&-'
        if not process.stdin.is_closing():
            process.stdin.write(_encode(f"command eval {shlex.quote(command)} </dev/null >&9 2>&9 9>&-\n\n{report}\n"))
        try:
            while output.size <= FLOOD_BYTES and (chunk := await process.stdout.read(1 << 16)):
                printed, *rest = (pending := pending + chunk).split(mark)
                if len(rest) >= 2:
                    status, _, folder = rest[0].decode(errors="surrogateescape").partition(" ")
                    self.folder = folder if folder.startswith("/") and "\0" not in folder else self.folder
                    pending = printed + b"".join(rest[1:])
                    return int(status) if status.isascii() and status.isdigit() and len(status) < 4 else 1
                output.add(pending[:-_LONGEST_REPORT])
                pending = pending[-_LONGEST_REPORT:]
            return None
        finally:
            output.add(pending)


async def run_script(workspace: Workspace, path: str, env: Mapping[str, str], seconds: float, most: int) -> Result:
    """Run a task's script in the working folder. All that it started has ended afterwards."""
    output, command = Output(most), [*_BASH_OR_SH, "-c", 'test -x "$0" && exec "$0"; exec bash "$0"', path]
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with workspace.deadline(seconds):
                process = await workspace.spawn(command, env={"DEBIAN_FRONTEND": "noninteractive", **env})
                stack.push_async_callback(process.close)
                process.stdin.close()
                while chunk := await process.stdout.read(1 << 16):
                    output.add(chunk)
                    if output.size > FLOOD_BYTES:
                        return Result(str(output), problem=_FLOODED)
                return Result(str(output), await process.wait())
        except TimeoutError:
            return Result(str(output), problem=f"was stopped after {seconds:g} s")


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")
