"""The time and memory that a workspace's processes use together, sampled from its own /proc."""

import contextlib
import os
import time
from pathlib import Path

_HOLDER = ("1", "2")
_LONGEST_GAP = 0.25
"""Samples further apart mean that this process was held up, and the programs may have been waiting for it."""
_INODE_BYTES = 1024
_STATE, _TIMES, _THREADS, _RESIDENT = 0, slice(11, 15), 17, 21


class Meter:
    """Measures a workspace.

    `seconds` follows the wall clock while every process sleeps, and their CPU time while one wants a processor.
    """

    def __init__(self, proc: Path, *disks: Path) -> None:
        self.seconds = 0.0
        self.busy = False
        self._proc, self.disks = proc, list(disks)
        self._sampled_at = time.monotonic()
        self._ticks = 0
        self._resident: dict[str, int] = {}

    def sample(self, starting: bool) -> None:
        """Take a sample, or raise `OSError` if the workspace is gone.

        While a command is `starting`, only CPU time counts.
        """
        ticks, runnable, self._resident = 0, starting, {}
        for name in os.listdir(self._proc):  # noqa: PTH208 (pathlib would double the cost of a sample)
            if name.isdigit() and name not in _HOLDER:
                with contextlib.suppress(OSError, IndexError, ValueError):  # It has just ended.
                    fields = _stat(folder := f"{self._proc}/{name}")
                    threads = [fields] if fields[_THREADS] == b"1" else list(map(_stat, Path(folder, "task").iterdir()))
                    ticks += sum(map(int, fields[_TIMES]))
                    runnable |= any(thread[_STATE] in b"RD" for thread in threads)
                    # A killed command's first process is left to the host's init, which may reap it late or never.
                    if all(thread[_STATE] in b"ZX" for thread in threads):
                        continue
                    self._resident[folder] = max(int(one[_RESIDENT]) for one in threads) * os.sysconf("SC_PAGE_SIZE")
        now = time.monotonic()
        passed, worked = now - self._sampled_at, max(0, ticks - self._ticks) / os.sysconf("SC_CLK_TCK")
        self.seconds += min(passed, worked if runnable else max(worked, _LONGEST_GAP))
        self.busy = runnable or worked > 0
        self._sampled_at, self._ticks = now, ticks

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


def _stat(folder: str | Path) -> list[bytes]:
    descriptor = os.open(f"{folder}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).rpartition(b")")[2].split()
    finally:
        os.close(descriptor)
