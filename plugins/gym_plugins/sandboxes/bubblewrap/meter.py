"""The time and memory that a workspace's processes use together, sampled from their own /proc."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gym_core import Limits, Unavailable, Workspace
from gym_plugins.sandboxes.bubblewrap.child import Child

MB = 1 << 20

_HOLDER = ("1", "2")
"""The processes that hold a machine open."""
_LONGEST_GAP = 0.25
"""Samples further apart mean that this process was held up, and the programs may have been waiting for it."""
_DOUBTFUL_SHARE = 0.05
"""The charge for a wait that the host has probably caused. It is not 0, since a program can cause such a wait too."""
_SAMPLES_FOR_A_REPLY = 20
"""Programs that have not run for this many samples are not waiting for this process, however slow it is."""
_INODE_BYTES = 1024
_STATE, _TIMES, _THREADS, _RESIDENT = 0, slice(11, 15), 17, 21


class Meter:
    """Measures a workspace, so that a program is charged the same time however busy the machine is.

    `seconds` follows the processes' CPU time while one wants a processor, and the wall clock while all sleep. On a
    machine, whose builds are meant to use many processors, it never runs faster than the wall clock.
    """

    def __init__(self, procs: Callable[[], Iterable[str]], *disks: Path, is_machine: bool = False) -> None:
        """`procs` gives the path of each /proc to read. A machine has one, and a workspace one for each command."""
        self.seconds = 0.0
        self.busy = False
        self._procs, self.disks, self._is_machine = procs, list(disks), is_machine
        self._sampled_at = time.monotonic()
        self._skipped = 0.0
        self._ticks = 0
        self._resident: dict[str, int] = {}
        self._activity: list[bytes] = []
        self._idle_samples = 0

    def sample(self, starting: bool) -> None:
        """Take a sample, or raise `OSError` if the workspace is gone.

        While a command is `starting`, only CPU time counts.
        """
        ticks, states, self._resident = 0, set[bytes](), {}
        for folder in self._folders():
            with contextlib.suppress(OSError, IndexError, ValueError):  # It has just ended.
                fields = _stat(folder)
                threads = [fields] if fields[_THREADS] == b"1" else list(map(_stat, Path(folder, "task").iterdir()))
                ticks += sum(map(int, fields[_TIMES]))
                # A killed command's first process is left to the host's init, which may reap it late or never.
                if all(thread[_STATE] in b"ZX" for thread in threads):
                    continue
                states.update(thread[_STATE] for thread in threads)
                self._resident[folder] = max(int(one[_RESIDENT]) for one in threads) * os.sysconf("SC_PAGE_SIZE")
        now = time.monotonic()
        passed, worked = now - self._sampled_at, max(0, ticks - self._ticks) / os.sysconf("SC_CLK_TCK")
        waited = 0.0 if starting else min(passed - self._skipped, _LONGEST_GAP) * self._charged_share(states)
        self.seconds += max(waited, min(passed, worked) if self._is_machine else worked)
        self.busy = starting or worked > 0 or not states.isdisjoint((b"R", b"D"))
        self._sampled_at, self._skipped, self._ticks = now, 0.0, ticks

    def skip_wait(self) -> None:
        """Charge only CPU time for the time since the last sample."""
        self._skipped = time.monotonic() - self._sampled_at

    def _folders(self) -> Iterator[str]:
        for proc in self._procs():
            for name in os.listdir(proc):  # noqa: PTH208 (pathlib would double the cost of a sample)
                if name.isdigit() and not (self._is_machine and name in _HOLDER):
                    yield f"{proc}/{name}"

    def _is_suspended(self) -> bool:
        """Return True if a first process is stopped, which no program can bring about."""
        for proc in self._procs():
            with contextlib.suppress(OSError, IndexError):  # The command has just ended.
                if _stat(f"{proc}/1")[_STATE] == b"T":
                    return True
        return False

    def _charged_share(self, states: set[bytes]) -> float:
        """Return the share of the wall time that is charged to processes in these states."""
        if not states or b"R" in states:
            return 0.0
        if b"T" in states and self._is_suspended():
            return 0.0
        if b"T" in states or b"D" in states or (not self._is_machine and self._awaits_input()):
            return _DOUBTFUL_SHARE
        return 1.0

    def _awaits_input(self) -> bool:
        """Return True if the programs only wait at pipes and have run lately, as when this process is slow to reply."""
        try:
            programs = [one for one in self._resident if not one.endswith("/1")]
            places = {_read(one, "wchan") for one in programs} - {b"do_wait"}
            activity = [_read(one, "schedstat") for one in programs]
        except OSError:  # One has just ended, or the kernel does not keep these files.
            return False
        self._idle_samples = self._idle_samples + 1 if activity == self._activity else 0
        self._activity = activity
        return self._idle_samples < _SAMPLES_FOR_A_REPLY and all(b"pipe" in place for place in places)

    @property
    def processes(self) -> list[str]:
        """The folder in /proc of each living process in the last sample."""
        return list(self._resident)

    def exceeds(self, memory: int) -> bool:
        """Return True if the last sample was over this many bytes. Empty files count here, as they take no disk."""
        left = memory - sum(disk.f_files - disk.f_ffree for disk in map(os.statvfs, self.disks)) * _INODE_BYTES
        # The resident sizes count shared pages many times, but the exact figure is slow to read.
        return sum(self._resident.values()) > left and sum(map(self._share, self._resident)) > left

    def _share(self, folder: str) -> int:
        try:
            return 1024 * int(Path(folder, "smaps_rollup").read_bytes().partition(b"\nPss:")[2].split()[0])
        except (OSError, IndexError):
            return self._resident[folder] if Path(folder).exists() else 0


class MeteredWorkspace(Workspace):
    """A workspace whose clock is a `Meter`'s, and whose commands are killed when together they use too much memory."""

    def __init__(self, limits: Limits, meter: Meter) -> None:
        self._limits, self._meter = limits, meter
        self._children: list[Child] = []
        self._starting = 0
        self._sampler: asyncio.Task[None] | None = None

    def _check(self) -> None:
        """Raise `OSError` or `Unavailable` once the workspace is gone."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _starting_command(self) -> Iterator[None]:
        """Charge only CPU time during the block, which starts a command and gives it to `_add`."""
        self._starting += 1
        try:
            yield
        finally:
            self._meter.skip_wait()
            self._starting -= 1
        self._sampler = self._sampler or asyncio.create_task(self._keep_sampling())

    def _add(self, child: Child) -> Child:
        self._children = [*(one for one in self._children if not one.closed), child]
        return child

    def clock(self) -> float:
        """Return the workspace's time. Each reading also enforces the limit on the memory of all its processes."""
        try:
            self._check()
            self._meter.sample(starting=self._starting > 0)
            if not self._starting and self._meter.exceeds(self._limits.memory_mb * MB):
                self.ran_out_of_memory = True
                for child in self._children:
                    child.kill()
        except OSError as error:
            raise Unavailable(f"The sandbox's workspace is gone: {error}") from None
        return self._meter.seconds

    async def _keep_sampling(self) -> None:
        """Enforce the memory limit on programs that keep running between deadlines."""
        with contextlib.suppress(Unavailable):  # The next use of the workspace raises it again.
            while True:
                await asyncio.sleep(0.1 if self._meter.busy else 0.5)
                if not all(child.closed for child in self._children):
                    self.clock()

    async def close(self) -> None:
        if self._sampler:
            self._sampler.cancel()
        await asyncio.gather(*(child.close() for child in self._children))


def _stat(folder: str | Path) -> list[bytes]:
    return _read(folder, "stat").rpartition(b")")[2].split()


def _read(folder: str | Path, name: str) -> bytes:
    descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
