"""A whole machine without a sandbox: a temporary folder that each command sees as `/`.

Tasks name /app, /tests and /logs, which must never be the host's. So this takes a mount namespace, from util-linux.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap import view
from gym_plugins.sandboxes.bubblewrap.child import Child
from gym_plugins.sandboxes.bubblewrap.folders import Tree, absolute, entries
from gym_plugins.sandboxes.bubblewrap.layout import FOLDERS, Plan, plan_machine, refuse_paths
from gym_plugins.sandboxes.bubblewrap.temporary import TemporaryFolder

_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/run", "/sbin", "/sys", "/usr")
_ENTER = """
(
  unset LD_LIBRARY_PATH LD_PRELOAD; PATH=/usr/sbin:/usr/bin:/sbin:/bin
  while [ "$1" != -- ]; do mount --rbind "$2" ".$3" && mount -o "remount,bind,$1" ".$3" || exit; shift 3; done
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


def plan(machine: Machine) -> Plan:
    """Raises `GymError` if the machine cannot be had without writing among the host's files."""
    planned = plan_machine(machine)
    refuse_paths(planned.blueprint, map(str, _shared()))
    return planned


@dataclass(frozen=True)
class Entrance:
    """The `unshare` and `chroot` commands with which a program gets the working folder as its root directory."""

    unshare: Sequence[str]
    chroot: str

    def command(self, mounts: Iterable[tuple[str, PurePath, PurePath]]) -> list[str]:
        """Each mount is "ro" or "rw", the host's path and the machine's. A folder and a command must follow."""
        words = [str(word) for mount in mounts for word in mount]
        enter = ["/bin/sh", "-c", _ENTER, "sh", *words, "--"]
        return [*self.unshare, *enter, self.chroot, ".", "/bin/sh", "-c", _LAUNCH, "sh"]


def entrance() -> Entrance:
    """Raises `GymError` where a mount namespace is not allowed."""
    refusal = "a task's /app, /tests and /logs would be this machine's own, since it has no mount namespace for them"
    unshare, chroot = (shutil.which(name, path=view.PATH) for name in ("unshare", "chroot"))
    if sys.platform != "linux" or not (unshare and chroot):
        raise GymError(f"{refusal}: that needs Linux and util-linux")
    line = [unshare, *["--map-root-user"] * (os.geteuid() != 0), "--mount", "--pid", "--fork", "--kill-child"]
    trial = subprocess.run([*line, "--mount-proc", "/bin/sh", "-c", ":"], capture_output=True, text=True)
    if trial.returncode:
        raise GymError(f"{refusal} ({trial.stderr.strip()})")
    return Entrance(line, chroot)


class LocalMachine(TemporaryFolder):
    """The mounts exist only for a command, so nothing that is done to the folder from here reaches through them."""

    def __init__(self, machine: Machine, entrance: Entrance) -> None:
        self._plan, self._entrance, self._shared = plan(machine), entrance, _shared()
        super().__init__(machine, memory="-d")  # Java, Go and Node reserve far more address space than they use.
        self._tree = Tree(self.path / "work", self.path / "trash")
        self._tree.trash.mkdir()
        self._protected: dict[PurePosixPath, Tree] = {}
        self._mounts = {path: Path(path) for path in self._shared}
        self._mounts |= {place: path for place, path in self._plan.host.mounts.items() if not self._is_shared(place)}
        for path in (*FOLDERS, PurePosixPath("/gym/bin"), *self._plan.blueprint.folders):
            self._tree.make(path)
        for name in ("python", "python3"):
            (self._tree.root / "gym/bin" / name).symlink_to(view.interpreter()[0])
        self._tree.write([*self._plan.blueprint.files, *self._plan.host.link_entries()])

    def _is_shared(self, path: PurePosixPath) -> bool:
        return any(map(path.is_relative_to, self._shared))

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        for place in (*self._protected, PurePosixPath("/proc")):
            self._tree.make(place)
        for place, source in self._mounts.items():
            (self._tree.make if source.is_dir() else self._tree.make_file)(place)
        mounts = [("ro", source, place) for place, source in self._mounts.items()]
        mounts += [("rw", tree.root / place.relative_to("/"), place) for place, tree in self._protected.items()]
        blueprint = self._plan.blueprint
        line = [*self._entrance.command(mounts), str(blueprint.workdir), *command]
        return await self.start(line, blueprint.env | dict(env or {}))

    def become(self, user: str | None) -> None:
        """There is only one."""

    async def put(self, folder: Path, path: str) -> None:
        place = self._replaceable(path)
        tree = next((tree for one, tree in self._protected.items() if place.is_relative_to(one)), self._tree)
        await asyncio.to_thread(tree.empty, place, self._plan.host.places)
        await asyncio.to_thread(tree.write, self._plan.host.around(entries(folder, place)))

    async def protect(self, paths: Sequence[str]) -> None:
        """Later commands mount other folders there. That stops a program's mistakes, but not one that breaks out."""
        tree = Tree(self.path / uuid.uuid4().hex, self._tree.trash)
        tree.root.mkdir()
        for place in map(self._replaceable, paths):
            tree.empty(place)
            self._protected[place] = tree

    def _replaceable(self, path: str) -> PurePosixPath:
        place = absolute(path, self._plan.blueprint.workdir or "/")
        holds_shared = any(one.is_relative_to(place) for one in self._shared)
        if holds_shared or self._is_shared(place) or self._plan.host.holds(place):
            raise GymError(f"Under --sandbox local, {place} holds the system's files and cannot be replaced.")
        return place
