"""A whole machine under bubblewrap: a writable root, over which each command mounts the system's folders read-only.

A mount point cannot be moved or removed, so no program can put its own in the place of one.
"""

import asyncio
import functools
import os
import stat
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Self

from gym_core import GymError, Machine, Unavailable
from gym_sandboxes import kernel, view
from gym_sandboxes.child import base_environment
from gym_sandboxes.dockerfile import Blueprint, read_blueprint
from gym_sandboxes.folders import Tree, absolute, entries
from gym_sandboxes.namespaces import MB, NOBODY, Namespaces, Recipe

FOLDERS = tuple(map(PurePosixPath, ("/home", "/logs", "/mnt", "/opt", "/root", "/srv", "/tmp", "/var/tmp")))
"""What every machine starts with."""

_ROOT, _SPARE = "/scratch/root", "/spare"
_ETC = Path(__file__).with_name("etc")
_FROM_THE_HOST = ("/etc/protocols", "/etc/services", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
_OWN = ("/dev", "/proc", "/gym", *(f"/etc/{name}" for name in ("passwd", "group", "hosts", "resolv.conf")))
_USERS = {"root": 0, "nobody": NOBODY}
_VARIABLES = {
    "PYTHONPATH": view.PACKAGES,
    "PYTHONNOUSERSITE": "1",  # Or a file in the home folder would run at the start of every later Python.
    "TAR_OPTIONS": "--no-same-owner",  # Root's tar would fail, for want of other users.
}


def plan_machine(machine: Machine) -> Blueprint:
    """Raises `GymError` if bubblewrap cannot give this machine."""
    plan = read_blueprint(machine, base_environment("/root", f"{view.PATH}:/usr/local/bin") | _VARIABLES)
    taken = [*_OWN, *_FROM_THE_HOST, *view.SYSTEM, *map(str, view.interpreter())]
    refuse_paths(plan, taken)
    return plan


def refuse_paths(plan: Blueprint, taken: Iterable[str]) -> None:
    """Raise `GymError` if the machine has files of its own where the host's stand."""
    prefixes = tuple(f"{folder}/" for folder in taken)
    for path in (*plan.folders, *(one.path for one in plan.files)):
        if f"{path}/".startswith(prefixes):
            raise GymError(f"WORKDIR or COPY puts {path} among the system's files, which needs a container engine")


@functools.cache
def _sealed() -> Sequence[PurePosixPath]:
    """The view's outermost folders. Python's is taken one level down, so that it can lie in /root or /tmp."""
    tops = {PurePosixPath(*Path(name).parts[:2]) for name in (*view.SYSTEM, "/gym") if Path(name).exists()}
    prefixes = (Path(sys.base_prefix), Path(sys.base_prefix).resolve(), view.interpreter()[0].parent.parent)
    python = {PurePosixPath(*prefix.parts[:3]) for prefix in prefixes if prefix.name}
    return _outermost({*tops, PurePosixPath("/gym"), *python})


def _outermost(paths: set[PurePosixPath]) -> list[PurePosixPath]:
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


class Layout:
    """The mounts of one kind of machine. `view` is for the outer bwrap, and `mounts` for each command's."""

    def __init__(self, machine: Machine) -> None:
        self.plan, self.sealed = plan_machine(machine), _sealed()
        kinds = dict.fromkeys(self.plan.folders, stat.S_IFDIR) | {one.path: one.mode for one in self.plan.files}
        # What the task has in /usr or /etc is writable, but its folder is not, if the system looks things up there.
        shared = ("/usr/local/bin", "/usr/local/lib", "/usr/local/etc", *view.SYSTEM, *map(str, view.interpreter()))
        covered = {path for path in kinds if any(folder in path.parents for folder in self.sealed)}
        self.opened = _outermost({one for one in covered if not any(Path(s).is_relative_to(one) for s in shared)})
        self.view = [word for path in sorted(covered - {*self.opened}) for word in self._above(path, kinds[path])]
        self.mounts = ["--bind", _ROOT, "/"]
        for path in dict.fromkeys(path.parent for path in self.sealed if path.parent.name):
            self.mounts += ["--bind", f"{_ROOT}{path}", str(path)]
        for path in self.sealed:
            self.mounts += ["--ro-bind", f"{view.ROOT}{path}", str(path)]
        sources = {one.path: one.source for one in self.plan.files}
        for path in self.opened:
            if stat.S_ISDIR(kinds[path]):
                self.view += view.folders(path)
            elif stat.S_ISLNK(kinds[path]):
                link = str(sources[path].readlink())
                self.view += [*view.folders(path.parent), "--symlink", link, f"{view.ROOT}{path}"]
                continue
            else:
                self.view += [*view.folders(path.parent), "--ro-bind", "/dev/null", f"{view.ROOT}{path}"]
            self.mounts += ["--bind", f"{_ROOT}{path}", str(path)]
        self.mounts += ["--proc", "/proc", "--dev", "/dev", "--bind", "/scratch/shm", "/dev/shm"]
        self.view += _etc(machine.network)

    def _above(self, path: PurePosixPath, mode: int) -> list[str]:
        hidden = any(map(path.is_relative_to, self.opened))
        return view.folders(path) if stat.S_ISDIR(mode) and not hidden else []


@functools.cache
def _etc(network: bool) -> Sequence[str]:
    files = {f"/etc/{one.name}": str(one) for one in sorted(_ETC.iterdir())}
    files |= {name: name for name in (*_FROM_THE_HOST, *(["/etc/resolv.conf", "/etc/hosts"] * network))}
    return [
        word
        for place, source in files.items()
        if Path(source).exists()
        for word in (*view.folders(Path(place).parent), "--ro-bind", source, f"{view.ROOT}{place}")
    ]


class WholeMachine(Namespaces):
    """Its commands share a network. Every user is the same one to the kernel, so all have the same files."""

    _layout: Layout
    _spares: dict[PurePosixPath, str]
    _copying: list[asyncio.Task[None]]
    _user = 0

    @classmethod
    async def build(cls, recipe: Recipe, machine: Machine, layout: Layout) -> Self:
        arguments = [*layout.view, "--dir", _ROOT, "--dir", "/scratch/trash", "--tmpfs", _SPARE]
        self = await cls.create(recipe, machine, arguments + ["--unshare-net"] * (not machine.network))
        self._layout, self._spares, self._copying = layout, {}, []
        self._namespaces += ["--net"] * (not machine.network)
        try:
            await self._in_thread(self._furnish)
        except BaseException:
            await self.close()
            raise
        return self

    async def _in_thread(self, copy: Callable[[], None]) -> None:
        """A thread cannot be cancelled, so `close` waits for it before the root's descriptor can be given out again."""
        self.clock()
        self._copying.append(asyncio.create_task(asyncio.to_thread(copy)))
        await asyncio.shield(self._copying[-1])

    async def close(self) -> None:
        while running := [task for task in self._copying if not task.done()]:
            await asyncio.wait(running)
        await super().close()

    def _tree(self, root: str = _ROOT) -> Tree:
        holder = self._root.path
        return Tree(holder / root[1:], holder / "scratch/trash", NOBODY if os.geteuid() == 0 else -1)

    def _furnish(self) -> None:
        tree, plan = self._tree(), self._layout.plan
        os.chown(tree.root, tree.owner, tree.owner)
        for path in (*FOLDERS, *self._layout.sealed, *plan.folders):
            tree.make(path)
        tree.write(plan.files)

    def _variables(self) -> dict[str, str]:
        return self._layout.plan.env

    def _confine(self) -> list[str]:
        self._tree().make(PurePosixPath("/root"))  # This also unlocks the root, or bwrap could not start.
        line = ["--share-net", "--uid", str(self._user), "--gid", str(self._user), *self._layout.mounts]
        line += [word for path, spare in self._spares.items() for word in ("--bind", spare, str(path))]
        return line + ["--cap-add", "CAP_DAC_OVERRIDE"] * (self._user == 0)  # It reaches only the machine's own files.

    def _launch(self) -> list[str]:
        # Not the address space, of which Java, Go and Node reserve far more than they use.
        limits = [f"--data={self._limits.memory_mb * MB}", "--nofile=1024"]
        script = 'printf .; cd "$1" 2>/dev/null || cd /; unset OLDPWD; shift; exec "$@"'
        return [*limits, "/bin/sh", "-c", script, "sh", str(self._layout.plan.workdir)]

    def become(self, user: str | None) -> None:
        name = (user or "root").partition(":")[0]
        self._user = int(name) if name.isdecimal() else _USERS.get(name, 1000)

    async def put(self, folder: Path, path: str) -> None:
        await self._in_thread(lambda: self._put(folder, absolute(path, self._layout.plan.workdir or "/")))

    def _put(self, folder: Path, path: PurePosixPath) -> None:
        taken = (*self._layout.sealed, PurePosixPath("/dev"), PurePosixPath("/proc"))
        clash = any(path.is_relative_to(one) or one.is_relative_to(path) for one in taken)
        if clash and not any(map(path.is_relative_to, self._layout.opened)):
            raise GymError(f"Under bubblewrap, {path} holds the system's files and cannot be replaced.")
        files, tree = list(entries(folder, path)), self._tree()
        tree.empty(path)
        self._spares = {place: spare for place, spare in self._spares.items() if not place.is_relative_to(path)}
        disk = os.statvfs(tree.root)
        if disk.f_bavail * disk.f_frsize < sum(one.source.lstat().st_size + disk.f_frsize for one in files) + MB // 2:
            # A program that fills the disk must not keep its tests from running. Later commands mount this copy.
            name = PurePosixPath("/", uuid.uuid4().hex)
            tree, files = self._tree(_SPARE), list(entries(folder, name))
            tree.empty(name)
            self._spares[path] = f"{_SPARE}{name}"
        tree.write(files)

    async def end_processes(self) -> None:
        await asyncio.gather(*(child.close() for child in self._children))
        end = time.monotonic() + 60
        while self._kill_all():
            if time.monotonic() > end:
                raise Unavailable("The sandbox's programs did not end within a minute of being killed.")
            await asyncio.sleep(0.002)

    def _kill_all(self) -> bool:
        """Whether there was anything to kill."""
        self.clock()  # Samples the workspace's own /proc, or raises.
        for folder in (living := self._meter.processes):
            with suppress(OSError):  # It has just ended.
                descriptor = os.open(folder, os.O_DIRECTORY)
                try:
                    kernel.kill(descriptor)
                finally:
                    os.close(descriptor)
        return bool(living)
