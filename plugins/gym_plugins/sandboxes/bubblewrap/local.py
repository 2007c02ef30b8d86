"""The sandbox `local`, in which programs run on this machine, as this user, in a temporary folder."""

import asyncio
import contextlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath

from gym_core import GymError, Limits, Machine, Sandbox, Unavailable, Workspace
from gym_plugins.sandboxes.bubblewrap import view
from gym_plugins.sandboxes.bubblewrap.child import Child, base_environment
from gym_plugins.sandboxes.bubblewrap.folders import Tree, absolute_path, folder_entries
from gym_plugins.sandboxes.bubblewrap.layout import FOLDERS, MachinePlan, plan_machine, refuse_paths

log = logging.getLogger(__name__)

# The loop ends the program's process group once the run is gone, as after kill -9. Some systems refuse `ulimit -v`.
_LIMIT = """
( (PATH=$PATH:/bin:/usr/bin; while kill -0 $PPID; do sleep 1; done; kill -9 0) & ) </dev/null >/dev/null 2>&1
ulimit -c 0; ulimit {memory} {memory_kb} 2>/dev/null; ulimit -f {disk_blocks} 2>/dev/null
exec "$@"
"""
_LEAST_FREE_BYTES = 1 << 20


class _TemporaryWorkspace(Workspace):
    """A temporary folder, with programs that end when the run does."""

    def __init__(self, limits: Limits, memory: str) -> None:
        """`memory` is the flag with which `ulimit` limits memory."""
        sizes = {"memory_kb": limits.memory_mb * 1024, "disk_blocks": limits.disk_mb * 2048}
        self._launch = _LIMIT.format(memory=memory, **sizes)
        self._folder = tempfile.TemporaryDirectory(prefix="gym-workspace-", ignore_cleanup_errors=True)
        self._children: list[Child] = []
        self._disk_bytes = limits.disk_mb << 20
        self.path = Path(self._folder.name)
        (self.path / "work").mkdir()

    async def start(self, line: Sequence[str], variables: Mapping[str, str], folder: str = "work") -> Child:
        """Start a command line, which must write a full stop once it is set up."""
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
_LAUNCH_IN_MACHINE = (
    'printf .; cd "$1" 2>/dev/null; unset OLDPWD; shift; exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit'
)


def _shared() -> list[PurePosixPath]:
    """Return the host's folders that a machine's commands see."""
    system = [PurePosixPath(name) for name in _SYSTEM if Path(name).exists()]
    program, *libraries = view.interpreter()
    python = [PurePosixPath(path) for path in (program.parent, *libraries)]
    return system + [path for path in python if not any(map(path.is_relative_to, system))]


def _plan(machine: Machine) -> MachinePlan:
    """Plan a machine. Raises `GymError` if it cannot be made without writing among the host's files."""
    planned = plan_machine(machine)
    refuse_paths(planned.contents, map(str, _shared()))
    return planned


@dataclass(frozen=True)
class Chroot:
    """The `unshare` and `chroot` commands with which a program gets the working folder as its root directory."""

    unshare: Sequence[str]
    chroot: str

    def command(self, mounts: Iterable[tuple[str, PurePath, PurePath]]) -> list[str]:
        """Return the start of a command line, which a folder and a command must follow.

        Each mount is "ro" or "rw", the host's path and the machine's.
        """
        words = [str(word) for mount in mounts for word in mount]
        enter = ["/bin/sh", "-c", _ENTER, "sh", *words, "--"]
        return [*self.unshare, *enter, self.chroot, ".", "/bin/sh", "-c", _LAUNCH_IN_MACHINE, "sh"]


def _find_chroot() -> Chroot:
    """Return the commands that enter a machine. Raises `GymError` where a mount namespace is not allowed."""
    refusal = "a task's /app, /tests and /logs would be this machine's own, since it has no mount namespace for them"
    unshare, chroot = (shutil.which(name, path=view.PATH) for name in ("unshare", "chroot"))
    if sys.platform != "linux" or not (unshare and chroot):
        raise GymError(f"{refusal}: that needs Linux and util-linux")
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    line = [unshare, *as_root, "--mount", "--pid", "--fork", "--kill-child"]
    trial = subprocess.run([*line, "--mount-proc", "/bin/sh", "-c", ":"], capture_output=True, text=True)
    if trial.returncode:
        raise GymError(f"{refusal} ({trial.stderr.strip()})")
    return Chroot(line, chroot)


class LocalMachine(_TemporaryWorkspace):
    """A whole machine without a sandbox: a temporary folder that each command sees as `/`.

    Tasks name /app, /tests and /logs, which must never be the host's, so each command gets a mount namespace from
    util-linux. The mounts exist only for a command, so nothing that is done to the folder from here reaches through
    them.
    """

    def __init__(self, machine: Machine, chroot: Chroot) -> None:
        self._plan, self._chroot, self._shared = _plan(machine), chroot, _shared()
        super().__init__(machine, memory="-d")  # Java, Go and Node reserve far more address space than they use.
        self._tree = Tree(self.path / "work", self.path / "trash")
        self._tree.trash.mkdir()
        self._protected: dict[PurePosixPath, Tree] = {}
        self._mounts = {path: Path(path) for path in self._shared}
        self._mounts |= {place: path for place, path in self._plan.host.mounts.items() if not self._is_shared(place)}
        for path in (*FOLDERS, PurePosixPath("/gym/bin"), *self._plan.contents.folders):
            self._tree.make(path)
        for name in ("python", "python3"):
            (self._tree.root / "gym/bin" / name).symlink_to(view.interpreter()[0])
        self._tree.write([*self._plan.contents.files, *self._plan.host.link_entries()])

    def _is_shared(self, path: PurePosixPath) -> bool:
        return any(map(path.is_relative_to, self._shared))

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        for place in (*self._protected, PurePosixPath("/proc")):
            self._tree.make(place)
        for place, source in self._mounts.items():
            self._tree.make_mount_point(place, source)
        mounts = [("ro", source, place) for place, source in self._mounts.items()]
        mounts += [("rw", tree.root / place.relative_to("/"), place) for place, tree in self._protected.items()]
        contents = self._plan.contents
        line = [*self._chroot.command(mounts), str(contents.workdir), *command]
        return await self.start(line, contents.env | dict(env or {}))

    def become(self, user: str | None) -> None:
        """Do nothing, since this machine has only one user."""

    async def put(self, folder: Path, path: str) -> None:
        place = self._replaceable(path)
        tree = next((tree for one, tree in self._protected.items() if place.is_relative_to(one)), self._tree)
        await asyncio.to_thread(tree.empty, place, self._plan.host.places)
        await asyncio.to_thread(tree.write, self._plan.host.around(folder_entries(folder, place)))

    async def protect(self, paths: Sequence[str]) -> None:
        """Make later commands mount other folders there. That stops a program's mistakes, but not a breakout."""
        tree = Tree(self.path / uuid.uuid4().hex, self._tree.trash)
        tree.root.mkdir()
        for place in map(self._replaceable, paths):
            tree.empty(place)
            self._protected[place] = tree

    def _replaceable(self, path: str) -> PurePosixPath:
        place = absolute_path(path, self._plan.contents.workdir or "/")
        holds_shared = any(one.is_relative_to(place) for one in self._shared)
        if holds_shared or self._is_shared(place) or self._plan.host.holds(place):
            raise GymError(f"Under --sandbox local, {place} holds the system's files and cannot be replaced.")
        return place


# The folder is entered after the full stop, because an earlier command may have locked it.
_LAUNCH = 'printf . && cd work && unset OLDPWD && exec "$@"'


class Local(Sandbox):
    """Isolates nothing. It only limits time, output, each process's memory and each file's size."""

    async def start(self) -> None:
        log.warning(
            "--sandbox local isolates nothing: the model's code runs with your rights, and can read your files, "
            "reach the network and tamper with its grading."
        )

    @cached_property
    def _chroot(self) -> Chroot:
        return _find_chroot()

    def check(self, machine: Machine) -> list[str]:
        base = _plan(machine).contents.base or "a base image"
        _ = self._chroot  # Raises where there can be none.
        return [
            f"The host's programs stand in for {base}, and there is one user. A program can break out to the tests.",
            "No limit holds but those on time, each process's memory and each file's size.",
            "The network is the host's own, so programs can reach what listens on its loopback.",
        ]

    def replaces_image(self, machine: Machine) -> bool:
        return True

    async def open(self, limits: Limits) -> Workspace:
        if isinstance(limits, Machine):
            return await asyncio.to_thread(LocalMachine, limits, self._chroot)
        return _Folder(limits)


class _Folder(_TemporaryWorkspace):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits, memory="-v")
        (self.path / "bin").mkdir()
        for name in ("python", "python3"):  # A link would lose the virtual environment.
            script = self.path / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
            script.chmod(0o755)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        variables = base_environment(f"{self.path}/work", f"{self.path}/bin:{os.environ.get('PATH', '')}:{os.defpath}")
        return await self.start(["/bin/sh", "-c", _LAUNCH, "sh", *command], variables | dict(env or {}), folder="")
