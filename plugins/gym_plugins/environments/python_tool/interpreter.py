"""A Python process in a workspace, whose variables last from one call to the next."""

import contextlib
import json
import re
import secrets
from dataclasses import dataclass
from importlib.resources import files

from gym_core import Limits, Process, Unavailable, Workspace, open_workspace, waiting

_MAX_OUTPUT_BYTES = 16 << 20
_RESTARTED = "The interpreter was restarted, so its variables are gone."
_KILLED = (129, 137, 143)
"""The exit statuses for SIGHUP, SIGKILL and SIGTERM."""
_SENDS_SIGNALS = re.compile(r"\b(p?kill(pg|all)?|pthread_kill|raise_signal|send_signal)\b")


@dataclass(frozen=True)
class _Kernel:
    process: Process

    async def run(self, code: str, output: bytearray) -> bool:
        """Run code, and return True if it ran to its end. What it wrote is in `output`, even after a cancellation."""
        mark = secrets.token_hex(16)
        if not self.process.stdin.is_closing():
            self.process.stdin.write(f"{json.dumps([code, mark])}\n".encode())
        while len(output) < _MAX_OUTPUT_BYTES and (chunk := await self.process.stdout.read(1 << 16)):
            output += chunk
            if (end := output.find(mark.encode(), max(0, len(output) - len(chunk) - len(mark)))) >= 0:
                del output[end:]
                return True
        return False


class Interpreter:
    def __init__(self, workspace: Workspace, limits: Limits, timeout: float) -> None:
        """Create an interpreter. `limits` are the workspace's limits, and `timeout` applies to each call."""
        self._workspace, self._limits, self._timeout = workspace, limits, timeout
        self._kernel: _Kernel | None = None
        self._codes: list[str] = []

    async def run(self, code: str, *, max_characters: int) -> str:
        """Return what the code printed, and what went wrong with it. Raises `Unavailable` for an outside cause."""
        output = bytearray()
        problem, status = await self._execute(code, output)
        if status in _KILLED and not await self._was_killed_by_the_code():
            raise Unavailable(f"The interpreter was killed from outside the episode, by signal {status - 128}.")
        return "\n".join(filter(None, (_shorten(output, max_characters), problem))) or "(no output)"

    async def _execute(self, code: str, output: bytearray) -> tuple[str | None, int]:
        """Return the problem that stopped the code, if any, and the interpreter's exit status if it has ended."""
        kernel = self._kernel or await self._start()
        self._kernel = None  # It is put back only if the code runs to its end.
        if kernel is None and not self._codes:
            raise Unavailable("Python did not start in the sandbox.")
        if kernel is None:
            return "The interpreter cannot start again in the folder as earlier code left it.", 0
        self._codes.append(code)
        try:
            async with self._workspace.deadline(self._timeout):
                if await kernel.run(code, output):
                    self._kernel = kernel
                    return None, 0
                if len(output) >= _MAX_OUTPUT_BYTES:
                    return f"The code printed too much. {_RESTARTED}", 0
                return f"The code exited, crashed or ran out of memory. {_RESTARTED}", await kernel.process.wait()
        except TimeoutError:
            self._kernel = None
            return f"The code took more than {self._timeout:g} s. {_RESTARTED}", 0
        finally:
            # This also runs at the run's deadline. Otherwise the next call would wait for this call's code.
            if self._kernel is None:
                await kernel.process.close()

    async def _was_killed_by_the_code(self) -> bool:
        """Return True if the model's code is what killed the interpreter.

        A signal does not name its sender, so in doubt the episode's calls are run again in a new workspace.
        """
        if self._workspace.ran_out_of_memory or any(map(_SENDS_SIGNALS.search, self._codes)):
            return True
        with waiting():
            async with open_workspace(self._limits) as workspace:
                again = Interpreter(workspace, self._limits, self._timeout)
                endings = [await again._execute(code, bytearray()) for code in self._codes]
        return endings[-1][0] is not None

    async def _start(self) -> _Kernel | None:
        source = (files("gym_plugins.environments.python_tool") / "kernel.py").read_text("utf-8")
        with contextlib.suppress(TimeoutError):
            async with self._workspace.deadline(60):
                # Files that earlier code left must not be able to break the start, so they are importable only later.
                process = await self._workspace.spawn(["python3", "-u", "-s", "-P", "-c", source])
                kernel = _Kernel(process)
                if await kernel.run("__import__('sys').path.append('')", bytearray()):
                    return kernel
                await process.close()
        return None


def _shorten(output: bytearray, limit: int) -> str:
    text = output.decode(errors="replace").rstrip()
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[limit // 2 - limit :]}"
