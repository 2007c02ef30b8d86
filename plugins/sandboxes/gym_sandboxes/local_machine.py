"""A whole machine without a sandbox: a temporary folder that each command sees as `/`.

Tasks name /app, /tests and /logs, which must never be the host's. So this takes a mount namespace, from util-linux.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from gym_core import GymError, Machine
from gym_sandboxes import view
from gym_sandboxes.child import Child
from gym_sandboxes.dockerfile import Blueprint
from gym_sandboxes.folders import Tree, absolute, entries
from gym_sandboxes.machine import FOLDERS, plan_machine, refuse_paths
from gym_sandboxes.temporary import TemporaryFolder

_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/run", "/sbin", "/sys", "/usr")
_ENTER = """
(
  unset LD_LIBRARY_PATH LD_PRELOAD; PATH=/usr/sbin:/usr/bin:/sbin:/bin
  while [ "$1" != -- ]; do mount --rbind "$1" ".$1" && mount -o remount,bind,ro ".$1" || exit; shift; done
  mount -t proc proc ./proc
) || exit
while [ "$1" != -- ]; do shift; done; shift
exec "$@"
"""
# The command must not be the namespace's first process, which ignores signals.
_LAUNCH = 'printf .; cd "$1" 2>/dev/null; unset OLDPWD; shift; exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit'


def _shared() -> list[PurePosixPath]:
    """The host's folders that a command sees."""
    system = [PurePosixPath(name) for name in _SYSTEM if Path(name).exists()]
    program, *libraries = view.interpreter()
    python = [PurePosixPath(path) for path in (program.parent, *libraries)]
    return system + [path for path in python if not any(map(path.is_relative_to, system))]


def plan(machine: Machine) -> Blueprint:
    """Raises `GymError` if the machine cannot be had without writing among the host's files."""
    blueprint = plan_machine(machine)
    refuse_paths(blueprint, map(str, _shared()))
    return blueprint


def entrance() -> list[str]:
    """The command that makes a root of the working folder. Raises `GymError` where that is not allowed."""
    refusal = "a task's /app, /tests and /logs would be this machine's own, since it has no mount namespace for them"
    unshare, chroot = (shutil.which(name, path=view.PATH) for name in ("unshare", "chroot"))
    if sys.platform != "linux" or not (unshare and chroot):
        raise GymError(f"{refusal}: that needs Linux and util-linux")
    line = [unshare, *["--map-root-user"] * (os.geteuid() != 0), "--mount", "--pid", "--fork", "--kill-child"]
    trial = subprocess.run([*line, "--mount-proc", "/bin/sh", "-c", ":"], capture_output=True, text=True)
    if trial.returncode:
        raise GymError(f"{refusal} ({trial.stderr.strip()})")
    return [
        *line,
        "/bin/sh",
        "-c",
        _ENTER,
        "sh",
        *map(str, _shared()),
        "--",
        chroot,
        ".",
        "/bin/sh",
        "-c",
        _LAUNCH,
        "sh",
    ]


class LocalMachine(TemporaryFolder):
    """The mounts exist only for a command, so nothing that is done to the folder from here reaches through them."""

    def __init__(self, machine: Machine, entrance: Sequence[str]) -> None:
        self._plan, self._entrance, self._shared = plan(machine), entrance, _shared()
        super().__init__(machine, memory="-d")  # Java, Go and Node reserve far more address space than they use.
        self._tree = Tree(self.path / "work", self.path / "trash")
        self._tree.trash.mkdir()
        for path in (*FOLDERS, PurePosixPath("/gym/bin"), *self._plan.folders):
            self._tree.make(path)
        for name in ("python", "python3"):
            (self._tree.root / "gym/bin" / name).symlink_to(view.interpreter()[0])
        self._tree.write(self._plan.files)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        for path in (*self._shared, PurePosixPath("/proc")):
            self._tree.make(path)
        return await self.start([*self._entrance, str(self._plan.workdir), *command], self._plan.env | dict(env or {}))

    def become(self, user: str | None) -> None:
        """There is only one."""

    async def put(self, folder: Path, path: str) -> None:
        place = absolute(path, self._plan.workdir or "/")
        if any(place.is_relative_to(one) or one.is_relative_to(place) for one in self._shared):
            raise GymError(f"Under --sandbox local, {place} holds the system's files and cannot be replaced.")
        await asyncio.to_thread(self._tree.empty, place)
        await asyncio.to_thread(self._tree.write, entries(folder, place))
