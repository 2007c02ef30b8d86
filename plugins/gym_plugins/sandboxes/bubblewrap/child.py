"""A program on this machine, in a process group of its own, with real pipes."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, Self

from gym_core import Unavailable, waiting

_START_SECONDS = 120


def base_environment(home: str, path: str) -> dict[str, str]:
    """All that a program inherits. It makes runs repeatable, and keeps libraries from reserving for each processor."""
    fixed = {"LANG": "C.UTF-8", "PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "2", "OMP_NUM_THREADS": "1"}
    return fixed | {"HOME": home, "PATH": path}


def for_the_loop(descriptor: int, mode: str) -> IO[Any]:
    """A pipe to hand over to the running loop.

    uvloop closes the descriptor and then the file. The second close would hit what another thread has opened since.
    """
    return os.fdopen(descriptor, mode, 0, closefd=isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop))


class Child:
    """asyncio's own process will not do: under uvloop its streams are sockets, on which /dev/stdin cannot be opened."""

    stdin: asyncio.StreamWriter

    def __init__(self) -> None:
        self.stdout, self.stderr = asyncio.StreamReader(), asyncio.StreamReader()
        self._readers: list[asyncio.ReadTransport] = []
        self._writer: asyncio.WriteTransport | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._after_exit: Callable[[], None] | None = None

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: str = "/",
        pass_fds: Sequence[int] = (),
        ready: bytes = b".",
    ) -> Self:
        """Start a command that writes the byte `ready` once it is set up. One that does not is a broken sandbox."""
        child = cls()
        try:
            with contextlib.ExitStack() as theirs, waiting():
                stdin, stdout, stderr = await child._connect(theirs)
                child._process = subprocess.Popen(
                    command,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    env=env,
                    cwd=cwd,
                    pass_fds=pass_fds,
                    start_new_session=True,  # Ctrl-C must not reach it, or that would be scored as its own crash.
                )
                theirs.close()
                # If it dies, this ends whatever else holds its streams open.
                theirs.callback(asyncio.create_task(child.wait()).cancel)
                async with asyncio.timeout(_START_SECONDS):
                    if (first := await child.stdout.read(1)) != ready:
                        said = await child.stderr.read(2000) or first + await child.stdout.read(2000)
                        cause = said.decode(errors="replace").strip()
                        raise Unavailable(f"The sandbox could not start a program: {cause or 'no reason given'}")
        except BaseException as error:
            await child.close()
            if isinstance(error, TimeoutError):  # Which callers take for a program that was too slow.
                raise Unavailable(f"The sandbox did not start a program in {_START_SECONDS} s.") from None
            raise
        return child

    async def _connect(self, theirs: contextlib.ExitStack) -> list[int]:
        loop, ends = asyncio.get_running_loop(), []
        for stream in (None, self.stdout, self.stderr):
            reading, writing = os.pipe()
            with contextlib.suppress(OSError):
                os.fchmod(reading, 0o666)  # So that a program that runs as another user can open /dev/stdout.
            ends.append(writing if stream else reading)
            theirs.callback(os.close, ends[-1])
            protocol = asyncio.StreamReaderProtocol(stream or asyncio.StreamReader())
            if stream:
                pipe = for_the_loop(reading, "rb")
                self._readers.append((await loop.connect_read_pipe(lambda: protocol, pipe))[0])  # noqa: B023
            else:
                pipe = for_the_loop(writing, "wb")
                self._writer, _ = await loop.connect_write_pipe(lambda: protocol, pipe)  # noqa: B023
                self.stdin = asyncio.StreamWriter(self._writer, protocol, None, loop)
        return ends

    @property
    def closed(self) -> bool:
        return not self._readers

    @property
    def has_ended(self) -> bool:
        assert self._process
        if self._process.returncode is None and self._process.poll() is not None:
            _kill_group(self._process.pid)
            if self._after_exit:
                self._after_exit()
        return self._process.returncode is not None

    def after_exit(self, call: Callable[[], None]) -> None:
        """Register a function that is called once the program is found to have ended."""
        if self.has_ended:
            call()
        self._after_exit = call

    def discard_output(self) -> None:
        while self._readers:
            self._readers.pop().close()

    def kill(self) -> None:
        if self._process and self._process.returncode is None:
            _kill_group(self._process.pid)

    async def wait(self) -> int:
        assert self._process
        pause = 0.001
        while not self.has_ended:
            await asyncio.sleep(pause := min(1.5 * pause, 0.01))
        code = self._process.returncode
        return code if code >= 0 else 128 - code

    async def close(self) -> None:
        self.kill()
        if self._writer and (self._writer.get_write_buffer_size() or not self._writer.is_closing()):
            self._writer.abort()
        self._writer = None
        self.discard_output()
        if self._process:
            await self.wait()


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
