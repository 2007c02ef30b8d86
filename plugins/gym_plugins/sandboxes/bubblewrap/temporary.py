"""What the workspaces of `local` share: a temporary folder, and programs that end with the run."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gym_core import Limits, Unavailable, Workspace
from gym_plugins.sandboxes.bubblewrap.child import Child

# The loop ends the program's process group once the run is gone, as after kill -9. Some systems refuse `ulimit -v`.
_LAUNCH = """
( (PATH=$PATH:/bin:/usr/bin; while kill -0 $PPID; do sleep 1; done; kill -9 0) & ) </dev/null >/dev/null 2>&1
ulimit -c 0; ulimit {memory} {memory_kb} 2>/dev/null; ulimit -f {disk_blocks} 2>/dev/null
exec "$@"
"""
_LEAST_FREE_BYTES = 1 << 20


class TemporaryFolder(Workspace):
    def __init__(self, limits: Limits, memory: str) -> None:
        """`memory` is the flag for `ulimit`."""
        sizes = {"memory_kb": limits.memory_mb * 1024, "disk_blocks": limits.disk_mb * 2048}
        self._launch = _LAUNCH.format(memory=memory, **sizes)
        self._folder = tempfile.TemporaryDirectory(prefix="gym-workspace-", ignore_cleanup_errors=True)
        self._children: list[Child] = []
        self._disk_bytes = limits.disk_mb << 20
        self.path = Path(self._folder.name)
        (self.path / "work").mkdir()

    async def start(self, line: Sequence[str], variables: Mapping[str, str], folder: str = "work") -> Child:
        """`line` writes a full stop once it is set up."""
        (self.path / folder).mkdir(parents=True, exist_ok=True)  # An earlier command may have removed it.
        child = await Child.start(["/bin/sh", "-c", self._launch, "sh", *line], variables, cwd=str(self.path / folder))
        self._children = [*(one for one in self._children if not one.closed), child]
        return child

    def clock(self) -> float:
        """Raises `Unavailable` if the host's disk is full, unless the workspace has used up its own `disk_mb`."""
        if shutil.disk_usage(self.path.parent).free < _LEAST_FREE_BYTES and self._size() < self._disk_bytes:
            raise Unavailable(f"The disk that holds {self.path.parent} is full. Make room there, or set TMPDIR.")
        return super().clock()

    def _size(self) -> int:
        size = 0
        for path in self.path.rglob("*"):
            with contextlib.suppress(OSError):  # A program has just removed it.
                size += path.lstat().st_size
        return size

    async def end_processes(self) -> None:
        await asyncio.gather(*(child.close() for child in self._children))

    async def close(self) -> None:
        try:
            await self.end_processes()
        finally:
            self._folder.cleanup()
