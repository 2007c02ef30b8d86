"""One episode's simulators, in a sandboxed process, and their grading in another."""

import contextlib
import json
import signal
from collections.abc import AsyncIterator, Collection, Sequence
from importlib.resources import files
from typing import Any

from gym_core import Limits, Process, ToolCall, Unavailable, Workspace, open_workspace

_ERROR = "Error during execution: "
"""How BFCL starts the result of a call that raised."""
_NOT_RUN = "not_run()"
"""What the checker runs for a refused call. It only raises, but as in BFCL its turn then has a call."""
_START_SECONDS, _REPLAY_SECONDS = 60, 100


class _NoResult(Exception):
    """The simulators raised, or ran out of time or memory, on the calls that they were given."""


def as_python(call: ToolCall, functions: Collection[str]) -> str:
    """Write a call as the text that BFCL passes to `eval`. Raises `ValueError` with a message for the model.

    BFCL would evaluate any name. Here the text is always one of the `functions` with literals for its keywords.
    """
    if call.name not in functions:
        raise ValueError(f"name {call.name[:100]!r} is not defined")
    arguments = call.parse()
    for name in arguments:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{call.name}() got an unexpected keyword argument {name[:100]!r}")
    return f"{call.name}({','.join(f'{name}={value!r}' for name, value in arguments.items())})"


class Simulators:
    def __init__(self, entry: dict[str, Any], archives: Sequence[bytes], call_seconds: float) -> None:
        """`entry` has BFCL's `id`, `involved_classes` and `initial_config`. The sandbox is opened at its first use."""
        self.turns: list[list[str]] = [[]]
        """The model's calls in each of the user's turns so far."""
        self._entry, self._archives, self._call_seconds = entry, archives, call_seconds
        self._source = (files("gym_plugins.environments.bfcl_multi_turn") / "program.py").read_text("utf-8")
        self._resources = contextlib.AsyncExitStack()
        self._workspace: Workspace | None = None
        self._process: Process | None = None

    async def run(self, call: ToolCall, functions: Collection[str]) -> str:
        """Return what the model is shown for a call. One that gives no result is undone."""
        earlier = [one for calls in self.turns for one in calls]
        self.turns[-1].append(_NOT_RUN)
        try:
            text = as_python(call, functions)
        except (ValueError, RecursionError) as error:
            return f"{_ERROR}{error}"
        try:
            if not self._process:
                await self._start()
                await self._ask(["run", self._entry, []], _START_SECONDS, is_ours=True)
                await self._ask(["run", self._entry, earlier], _REPLAY_SECONDS)
            (result,) = await self._ask(["run", self._entry, [text]], self._call_seconds)
        except _NoResult as error:
            return f"{_ERROR}{error}"
        self.turns[-1][-1] = text
        return str(result)

    async def check(self, gold: list[list[str]]) -> list[str] | None:
        """Return the type and the message of the checker's objection, or None if the episode passes.

        The gold calls enter the sandbox only here, in a new process of which the model sees nothing.
        """
        try:
            await self._start()
            objection: list[str] | None = await self._ask(["check", self._entry, self.turns, gold], _REPLAY_SECONDS)
        except _NoResult as error:
            await self._start()  # The model's calls are the cause only if the checker works without them.
            await self._ask(["check", self._entry, gold, gold], _REPLAY_SECONDS, is_ours=True)
            return ["unusable_state", f"The checker cannot finish with the model's calls: {error}"]
        return objection

    async def close(self) -> None:
        await self._stop()
        await self._resources.aclose()

    async def _start(self) -> None:
        await self._stop()
        if not self._workspace:
            limits = Limits(memory_mb=1024, warm_python=self._source)
            self._workspace = await self._resources.enter_async_context(open_workspace(limits))
        sizes = [str(len(archive)) for archive in self._archives]
        async with self._deadline(_START_SECONDS, is_ours=True):
            self._process = await self._workspace.spawn(["python3", "-s", "-P", "-c", self._source, *sizes])
            await self._exchange(b"".join(self._archives))

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.close()

    async def _ask(self, request: list[Any], seconds: float, is_ours: bool = False) -> Any:
        async with self._deadline(seconds, is_ours):
            answer = await self._exchange(f"{json.dumps(request)}\n".encode())
            if "error" in answer:
                raise _NoResult(*answer["error"])
        return answer["result"]

    async def _exchange(self, request: bytes) -> Any:
        process = self._process
        assert self._workspace and process
        if not process.stdin.is_closing():
            process.stdin.write(request)
        line = bytearray()
        while chunk := await process.stdout.read(1 << 16):
            line += chunk
            if chunk.endswith(b"\n"):
                return json.loads(line)
        status = await process.wait()
        # A call cannot send a signal or exit. It can only exhaust the memory or the stack.
        if self._workspace.ran_out_of_memory or status == 128 + signal.SIGSEGV:
            raise _NoResult("out of memory")
        said = (await process.stderr.read(1 << 16)).decode(errors="replace").strip()[-300:]
        raise Unavailable(f"The process of BFCL's simulators ended with the status {status}. {said}".rstrip())

    @contextlib.asynccontextmanager
    async def _deadline(self, seconds: float, is_ours: bool) -> AsyncIterator[None]:
        """Limit a block's time, and end the process unless the block succeeds.

        With `is_ours`, the block runs none of the model's calls, so whatever goes wrong raises `Unavailable`.
        """
        assert self._workspace
        try:
            async with self._workspace.deadline(seconds):
                yield
        except BaseException as error:
            await self._stop()
            if not isinstance(error, TimeoutError | _NoResult):
                raise
            cause = f"no result within {seconds:g} s" if isinstance(error, TimeoutError) else str(error)
            if is_ours:
                raise Unavailable(f"BFCL's simulators do not work on this task: {cause}") from None
            raise _NoResult(cause) from None
