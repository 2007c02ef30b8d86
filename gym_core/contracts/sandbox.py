"""The contract of a sandbox: where code that a model wrote may run."""

import asyncio
import contextlib
import errno
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from gym_core.contracts.component import Component, operational
from gym_core.contracts.context import RUN, STOPWATCH, EpisodeId, Places, current_episode, waiting
from gym_core.errors import GymError, Unavailable, describe

_TICK = 0.05
_LONGEST_GAP = 1.0
"""Readings of the time that are further apart mean that this process was suspended."""
_SLACK = 20
"""A sandbox is taken to be stuck if its clock stands still for this many times a deadline's seconds."""
_LEAST_STUCK_SECONDS = 60
_FILE_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What the programs in one workspace may use."""

    memory_mb: int = 2048
    processes: int = 64
    """The limit for each command. Threads count."""
    disk_mb: int = 256
    packages: Sequence[str] = ()
    """Installed Python packages that programs may import. A container has only those of its image."""
    warm_python: str = ""
    """The source of a program that will be started as `python3 -s -P -c SOURCE ARGUMENT...`, perhaps many times.

    A provider may run it once under another `__name__` than `"__main__"`, and start each such command by forking that
    process and calling the source's `main()`. Many episodes then share it, so it must hold nothing of a task or of a
    model's, and must leave no thread, open file or output behind when it is loaded.
    """


@dataclass(frozen=True, kw_only=True)
class Machine(Limits):
    """A workspace that is a whole system, as a container is: paths such as `/app` and `/tests` can be written."""

    image: str | None = None
    context: Path | None = None
    """A folder with a Dockerfile, which is built if there is no image."""
    workdir: str | None = None
    """Default: the image's, or `/app`."""
    env: Mapping[str, str] = field(default_factory=dict)
    cpus: float | None = None
    network: bool = False
    """Programs may connect outwards. They never reach what listens on the host's loopback."""
    build_seconds: float = 600
    host_paths: Sequence[Path] = ()
    """Files and folders of the host that programs see, read-only, at the same paths."""
    hidden_paths: Sequence[Path] = ()
    """Files and folders inside `host_paths` that programs cannot read. Only bubblewrap hides them."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How one command ended."""

    exit_code: int | None
    """128 + N for signal N. None if it was killed at its deadline, or for writing too much."""
    stdout: bytes
    stderr: bytes
    seconds: float = 0.0
    """How long it ran, by the workspace's clock."""
    timed_out: bool = False
    overflowed: bool = False
    """True if it wrote more than `max_output_bytes` to one stream, which is then cut there."""


class Process(Protocol):
    """A started program. When it ends, so does all that it started."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    async def wait(self) -> int:
        """Wait for the program's exit code, which is 128 + N for signal N and 127 if the program does not exist."""

    async def close(self) -> None:
        """Kill the program if it still runs, and release its streams."""


class Workspace:
    """A private folder, in which commands run. It sees no network, and none of the host's files or environment.

    A provider implements `spawn` and `close`, and `clock` if it can. If the sandbox itself breaks, they raise
    `Unavailable`. That must never look like a program that failed, or it would be scored as the model's mistake.
    """

    ran_out_of_memory: bool = False
    """A provider sets this once it has killed programs for using more than `memory_mb`."""
    _turns: asyncio.Semaphore | None = None
    _clock_reading: tuple[float, float] | None = None

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Process:
        """Start a program in the folder, to talk to it within `deadline`. `python3` and `sh` are on its PATH."""
        raise NotImplementedError

    def become(self, user: str | None) -> None:
        """For a machine: later programs run as this user. None is the image's own."""
        raise NotImplementedError

    async def put(self, folder: Path, path: str) -> None:
        """For a machine: make `path` a copy of a folder of the host's, whatever a program has left there.

        Raises `OSError` if programs have wrecked the machine so far that it cannot, as by removing its `sh`.
        """
        raise NotImplementedError

    async def protect(self, paths: Sequence[str]) -> None:
        """For a machine: put these folders, and all later commands, out of reach of the programs that run now.

        Those programs keep running, and later commands can still connect to them. The folders start empty. A provider
        that cannot separate programs leaves this as it is.
        """

    async def end_processes(self) -> None:
        """For a machine: end every program, however it has detached itself, and keep the files."""
        raise NotImplementedError

    async def close(self) -> None:
        """End every process, and discard the files."""
        raise NotImplementedError

    def clock(self) -> float:
        """Return the time in seconds, for deadlines, without the time in which the run was suspended.

        If it can, a provider also leaves out waits for a processor.
        """
        now = time.monotonic()
        read_at, seconds = self._clock_reading or (now, 0.0)
        self._clock_reading = (now, seconds + min(now - read_at, _LONGEST_GAP))
        return self._clock_reading[1]

    @contextlib.asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Wait for a turn to run, and raise `TimeoutError` once the block has taken `seconds` by `clock`.

        It kills nothing. Blocks must not nest, and `run` is one.
        """
        async with _holding(self._turns), asyncio.timeout(None) as timeout:
            watcher = asyncio.create_task(self._watch(self.clock() + seconds, seconds * _SLACK, timeout))
            try:
                yield
            finally:
                is_stuck = watcher.done() and watcher.result()
                watcher.cancel()
                self.clock()  # Raises if the sandbox has broken meanwhile.
                if is_stuck:
                    raise Unavailable("The sandbox's programs were kept from running for too long.")

    async def _watch(self, end: float, patience: float, timeout: asyncio.Timeout) -> bool:
        """End a block once the clock reaches `end`, or has stood still for `patience`. Return True for the latter."""
        stopwatch, stood_still = STOPWATCH.get(), 0.0
        patience = max(patience, _LEAST_STUCK_SECONDS)
        with contextlib.suppress(Exception):  # `deadline` meets the same error, and raises it.
            now = self.clock()
            while now < end and stood_still < patience:
                before, worked = now, stopwatch.read()[0] if stopwatch else 0.0
                await asyncio.sleep(_TICK)
                now = self.clock()
                stood_still = stood_still + _TICK if now == before else 0.0
                if stopwatch:  # What the program is not charged for must not use up the episode's time either.
                    stopwatch.discount(max(0.0, stopwatch.read()[0] - worked - (now - before)))
        timeout.reschedule(0)
        return stood_still >= patience

    async def run(
        self,
        command: Sequence[str],
        *,
        stdin: bytes = b"",
        timeout: float = 10.0,
        max_output_bytes: int = 1 << 20,
        env: Mapping[str, str] | None = None,
    ) -> Execution:
        """Run a command to its end. Whatever the program does is in the result; only a broken sandbox raises."""
        stdout, stderr = bytearray(), bytearray()
        process, exit_code, timed_out, started = None, None, False, 0.0
        try:
            async with self.deadline(timeout):
                process = await self.spawn(command, env=env)
                started = self.clock()
                async with asyncio.TaskGroup() as group:
                    group.create_task(_collect(process, process.stdout, stdout, max_output_bytes))
                    group.create_task(_collect(process, process.stderr, stderr, max_output_bytes))
                    process.stdin.write(stdin)
                    process.stdin.close()
                    exit_code = await process.wait()
        except TimeoutError:
            if process is None:
                raise Unavailable("The sandbox did not start a command in time.") from None
            timed_out = True
        finally:
            if process:
                await process.close()
        overflowed = max(len(stdout), len(stderr)) > max_output_bytes
        return Execution(
            exit_code=None if timed_out or overflowed else exit_code,
            stdout=bytes(stdout[:max_output_bytes]),
            stderr=bytes(stderr[:max_output_bytes]),
            seconds=self.clock() - started,
            timed_out=timed_out,
            overflowed=overflowed,
        )

    async def write(self, path: str, data: bytes) -> None:
        """Write a file and its folders, with a program's own rights. Raises `OSError`, as when the disk is full."""
        script = 'case $1 in ?*/*) mkdir -p -- "${1%/*}";; esac && exec cat > "$1"'
        _check(await self.run(["sh", "-c", script, "sh", path], stdin=data, timeout=_FILE_SECONDS), "write", path)

    async def read(self, path: str, *, max_bytes: int = 1 << 24) -> bytes:
        """Read a file with a program's own rights, so no link leads out. Raises `OSError` if missing or larger."""
        command = ["sh", "-c", 'test -f "$1" || { echo no such file >&2; exit 1; }; exec cat < "$1"', "sh", path]
        return _check(await self.run(command, timeout=_FILE_SECONDS, max_output_bytes=max_bytes), "read", path)


class Sandbox(Component):
    """Provides workspaces. One instance serves a whole run. A provider's `Config` extends this one."""

    class Config(BaseModel):
        max_running: int | None = operational(
            None, ge=1, description="Commands that run at once. Default: twice the number of processors."
        )
        max_open: int = operational(128, ge=1, description="Episodes that hold a workspace at once.")

    async def start(self) -> None:
        """Raise `GymError` if the sandbox cannot work here. Say how to install it and how to opt out."""

    def check(self, machine: Machine) -> list[str]:
        """Return a sentence for each requirement of the machine that will not be met. This is called before `start`.

        Raise `GymError`, naming the cause, if the machine cannot be provided at all. One that passes may go to `open`.
        """
        raise GymError("it runs single programs, not a task's whole machine")

    def replaces_image(self, machine: Machine) -> bool:
        """Return True if the machine would get other programs, such as the host's, in place of its image's."""
        return False

    async def open(self, limits: Limits) -> Workspace:
        raise NotImplementedError

    async def close(self) -> None:
        """Release what `start` took. Called even if `start` raised."""

    @cached_property
    def _admission(self) -> "_Admission":
        return _Admission(self.config if isinstance(self.config, Sandbox.Config) else Sandbox.Config())


def usable_cores() -> int:
    """The processors that this process may use."""
    if share := RUN.get().cores:
        return share
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Admission:
    def __init__(self, config: Sandbox.Config) -> None:
        self.turns = asyncio.Semaphore(config.max_running or 2 * usable_cores())
        self.places = Places(config.max_open, "sandbox_options.max_open")
        self.holders: list[EpisodeId | None] = []


@contextlib.asynccontextmanager
async def admitted(sandbox: Sandbox, limits: Limits) -> AsyncIterator[Workspace]:
    """Open a workspace once the sandbox has room for it, and close it after the block."""
    admission, episode = sandbox._admission, current_episode()
    # An episode's second workspace does not queue: those that hold every place would wait for each other.
    has_place = episode and episode in admission.holders
    async with contextlib.nullcontext() if has_place else admission.places.held():
        async with _holding(admission.turns):
            with waiting(), _errors_as_unavailable():
                workspace = await sandbox.open(limits)
        workspace._turns = admission.turns
        _guard(workspace)
        admission.holders.append(episode)
        try:
            yield workspace
        finally:
            admission.holders.remove(episode)
            await workspace.close()


def _guard(workspace: Workspace) -> None:
    """Make any provider's faults `Unavailable`, since a tool's other exceptions are taken for the model's mistakes."""
    spawn, clock = workspace.spawn, workspace.clock

    async def guarded_spawn(command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Process:
        with _errors_as_unavailable():
            return await spawn(command, env=env)

    vars(workspace).update(spawn=guarded_spawn, clock=_errors_as_unavailable()(clock))


@contextlib.contextmanager
def _errors_as_unavailable() -> Iterator[None]:
    try:
        yield
    except (GymError, Unavailable, ValueError, TypeError):  # The last two refuse an argument, which the model may give.
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.E2BIG:
            raise ValueError("The command is too long.") from None
        raise Unavailable(f"The sandbox is broken: {describe(error)}") from error


@contextlib.asynccontextmanager
async def _holding(semaphore: asyncio.Semaphore | None) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        if semaphore:
            with waiting():
                await stack.enter_async_context(semaphore)
        yield


async def _collect(process: Process, stream: asyncio.StreamReader, kept: bytearray, most: int) -> None:
    while chunk := await stream.read(1 << 16):
        kept += chunk
        if len(kept) > most:
            return await process.close()
    return None


def _check(execution: Execution, verb: str, path: str) -> bytes:
    if execution.exit_code != 0:
        cause = "it is too large" if execution.overflowed else execution.stderr.decode(errors="replace").strip()
        raise OSError(f"Cannot {verb} {path} in the workspace: {cause[-300:] or 'the command was killed'}")
    return execution.stdout
