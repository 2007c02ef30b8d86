"""A program that a sandbox has started on this machine."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Self

from gym_core import PipedProcess, Unavailable, waiting

START_SECONDS = 120


def base_environment(home: str, path: str) -> dict[str, str]:
    """Return all the variables that a sandboxed program gets by default.

    They make runs repeatable, and keep libraries from reserving memory and threads for each processor.
    """
    fixed = {"LANG": "C.UTF-8", "PYTHONHASHSEED": "0", "MALLOC_ARENA_MAX": "2", "OMP_NUM_THREADS": "1"}
    return fixed | {"HOME": home, "PATH": path}


class Child:
    """A `Process` that says when it is set up, so that a broken sandbox is never taken for a program that failed."""

    reader_class: ClassVar[type[asyncio.StreamReader]] = asyncio.StreamReader

    def __init__(self, process: PipedProcess) -> None:
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        self._process = process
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
        """Start a command that writes the byte `ready` once it is set up. Raises `Unavailable` if it does not."""
        with waiting():
            process = await PipedProcess.start(
                command, read_stderr=True, reader_class=cls.reader_class, env=env, cwd=cwd, pass_fds=pass_fds
            )
            try:
                await _wait_until_ready(process, ready)
            except BaseException:
                await process.close()
                raise
        return cls(process)

    @property
    def closed(self) -> bool:
        return self._process.is_closed

    @property
    def has_ended(self) -> bool:
        if self._process.poll() is None:
            return False
        self._report_exit()
        return True

    def after_exit(self, call: Callable[[], None]) -> None:
        """Register a function that is called once the program is found to have ended."""
        self._after_exit = call
        if self._process.poll() is not None:
            self._report_exit()

    def discard_output(self) -> None:
        self._process.discard_output()

    def kill(self) -> None:
        self._process.kill()

    async def wait(self) -> int:
        """Return the exit code. As in a shell, that of a program that a signal ended is 128 plus the signal."""
        status = await self._process.ended()
        self._report_exit()
        return status if status >= 0 else 128 - status

    async def close(self) -> None:
        await self._process.close()
        self._report_exit()

    def _report_exit(self) -> None:
        call, self._after_exit = self._after_exit, None
        if call:
            call()


async def _wait_until_ready(process: PipedProcess, ready: bytes) -> None:
    watching = asyncio.create_task(process.ended())  # If it dies, this kills whatever else holds its streams open.
    try:
        async with asyncio.timeout(START_SECONDS):
            if (first := await process.stdout.read(1)) != ready:
                said = await process.stderr.read(2000) or first + await process.stdout.read(2000)
                cause = said.decode(errors="replace").strip()
                raise Unavailable(f"The sandbox could not start a program: {cause or 'no reason given'}")
    except TimeoutError:  # Callers would take that for a program that was too slow.
        raise Unavailable(f"The sandbox did not start a program in {START_SECONDS} s.") from None
    finally:
        watching.cancel()
