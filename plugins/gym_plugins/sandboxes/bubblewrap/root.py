"""The way from the host into a workspace's files and its own /proc."""

import os
from pathlib import Path


class Root:
    """The root folder of a workspace's first process, held open from the start.

    A path through /proc/PID would lead to the host's own root once another process had that number, and whatever is
    listed in its `proc` gets killed.
    """

    def __init__(self, pid: int, pid_namespace: int) -> None:
        """Raises `OSError` unless the `proc` in that process's root lists this PID namespace, which is not ours."""
        self._descriptor: int | None = os.open(f"/proc/{pid}/root", os.O_PATH | os.O_DIRECTORY)
        self.path = Path(f"/proc/self/fd/{self._descriptor}")
        """After `close` this may be any folder, so `check` comes before each use."""
        try:
            listed = (self.path / "proc/1/ns/pid").stat().st_ino
            if listed != pid_namespace or listed == Path("/proc/self/ns/pid").stat().st_ino:
                raise OSError(f"process {pid} is not the workspace's")
        except OSError:
            self.close()
            raise

    def check(self) -> None:
        """Raises `OSError` once the workspace is gone."""
        if self._descriptor is None:
            raise OSError("it was closed")
        if not os.access("proc/1/root", os.F_OK, dir_fd=self._descriptor):
            raise OSError("its first process has ended")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
