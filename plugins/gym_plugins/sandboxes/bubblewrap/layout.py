"""Where a machine's files lie: a writable root, over which each command mounts the system's folders read-only.

A mount point cannot be moved or removed, so no program can put its own in the place of one.
"""

import functools
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap import view
from gym_plugins.sandboxes.bubblewrap.child import base_environment
from gym_plugins.sandboxes.bubblewrap.dockerfile import Contents, read_contents
from gym_plugins.sandboxes.bubblewrap.folders import outermost
from gym_plugins.sandboxes.bubblewrap.host_paths import HostPaths, resolve_host_paths

FOLDERS = tuple(map(PurePosixPath, ("/home", "/logs", "/mnt", "/opt", "/root", "/srv", "/tmp", "/var/tmp")))
"""The folders that exist in every new machine."""
ROOT = "/scratch/root"
"""The machine's writable root, as the outer bwrap sees it."""
EMPTY = "/host/empty"

_ETC = Path(__file__).with_name("etc")
_FROM_THE_HOST = ("/etc/protocols", "/etc/services", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
_OWN = ("/dev", "/proc", "/gym", *(f"/etc/{name}" for name in ("passwd", "group", "hosts", "resolv.conf")))
_VARIABLES = {
    "PYTHONPATH": view.PACKAGES,
    "PYTHONNOUSERSITE": "1",  # Or a file in the home folder would run at the start of every later Python.
    "TAR_OPTIONS": "--no-same-owner",  # Root's tar would fail, for want of other users.
}


@dataclass(frozen=True)
class MachinePlan:
    contents: Contents
    host: HostPaths


def plan_machine(machine: Machine) -> MachinePlan:
    """Return a machine's contents and host paths. Raises `GymError` if bubblewrap cannot give this machine."""
    contents = read_contents(machine, base_environment("/root", f"{view.PATH}:/usr/local/bin") | _VARIABLES)
    system = [*_FROM_THE_HOST, *map(str, view.interpreter())]
    host = resolve_host_paths(machine.host_paths, _OWN, [*FOLDERS, *map(PurePosixPath, system)])
    # The working folder may be one of the host's.
    contents.folders = [path for path in contents.folders if not (_is_host_path(path, host) and Path(path).is_dir())]
    refuse_paths(contents, [*_OWN, *system, *view.SYSTEM, *map(str, host.places)])
    for name in view.SYSTEM:  # Every machine has these links, such as /bin.
        host.links.pop(PurePosixPath(name), None)
    return MachinePlan(contents, host)


def _is_host_path(path: PurePosixPath, host: HostPaths) -> bool:
    return any(map(path.is_relative_to, host.places))


def refuse_paths(contents: Contents, taken: Iterable[str]) -> None:
    """Raise `GymError` if the machine has files of its own where the host's stand."""
    prefixes = tuple(f"{folder}/" for folder in taken)
    for path in (*contents.folders, *(one.path for one in contents.files)):
        if f"{path}/".startswith(prefixes):
            raise GymError(f"WORKDIR or COPY puts {path} among the system's files, which needs a container engine")


@functools.cache
def _read_only_folders() -> Sequence[PurePosixPath]:
    """Return the view's outermost folders. Python's is taken one level down, so that it can lie in /root or /tmp."""
    tops = {PurePosixPath(*Path(name).parts[:2]) for name in (*view.SYSTEM, "/gym") if Path(name).exists()}
    prefixes = (Path(sys.base_prefix), Path(sys.base_prefix).resolve(), view.interpreter()[0].parent.parent)
    python = {PurePosixPath(*prefix.parts[:3]) for prefix in prefixes if prefix.name}
    return outermost({*tops, PurePosixPath("/gym"), *python})


class Layout:
    """The mounts of one machine. `outer` has arguments for the outer bwrap, and `mounts` gives each command's."""

    def __init__(self, machine: Machine, system: view.View, *, host_network: bool) -> None:
        planned = plan_machine(machine)
        self.contents, self.host = planned.contents, planned.host
        self.read_only, self.host_network = _read_only_folders(), host_network
        self.outer: list[str] = []
        self.staged: dict[str, Path] = {}
        """Where the outer bwrap must have each of the host's paths."""
        self._mounts = {
            path: ("--ro-bind", f"{view.ROOT}{path}") for path in self.read_only if not self.host.holds(path)
        }
        self._open_task_files()
        self._show_host_paths(system)
        self._hidden = [one for path in machine.hidden_paths for one in self.host.places_of(path.resolve())]
        self.outer += _etc(host_network)

    def _open_task_files(self) -> None:
        """Make the task's files in /usr or /etc writable, but not a folder in which the system looks things up."""
        plan = self.contents
        kinds = dict.fromkeys(plan.folders, stat.S_IFDIR) | {one.path: one.mode for one in plan.files}
        shared = ("/usr/local/bin", "/usr/local/lib", "/usr/local/etc", *view.SYSTEM, *map(str, view.interpreter()))
        covered = {path for path in kinds if any(folder in path.parents for folder in self.read_only)}
        self.opened = outermost({one for one in covered if not any(Path(s).is_relative_to(one) for s in shared)})
        for path in sorted(covered):
            if stat.S_ISDIR(kinds[path]) and not self.is_writable(path):
                self.outer += view.folders(path)
        sources = {one.path: one.source for one in plan.files}
        for path in self.opened:
            if stat.S_ISLNK(kinds[path]):
                self.outer += _link(path, sources[path])
            else:
                self.outer += _mount_point(path, is_folder=stat.S_ISDIR(kinds[path]))
                self._mounts[path] = ("--bind", f"{ROOT}{path}")

    def _show_host_paths(self, system: view.View) -> None:
        def is_there(path: PurePosixPath) -> bool:
            return system.has(path) or any(map(path.is_relative_to, _FROM_THE_HOST))

        for place, link in self.host.links.items():
            if not self.is_writable(place) and not is_there(place):
                self.outer += _link(place, link)
        for place, source in self.host.mounts.items():
            if is_there(place) and not any(one.is_relative_to(place) for one in system.hidden):
                continue
            if not self.is_writable(place) and not is_there(place):
                self.outer += _mount_point(place, is_folder=source.is_dir())
            self.staged[staged := f"/host/{len(self.staged)}"] = source
            self._mounts[place] = ("--ro-bind", staged)

    def is_writable(self, path: PurePosixPath) -> bool:
        """Return True if programs in the sandbox can write at this path. The system's folders are read-only."""
        return any(map(path.is_relative_to, self.opened)) or not any(map(path.is_relative_to, self.read_only))

    def mounts(self, spares: Mapping[PurePosixPath, str]) -> list[str]:
        """Return a command's arguments. `spares` has the folders that stand in for some of the root's."""
        mounts = {path: ("--bind", f"{ROOT}{path}") for path in self.parents([*self._mounts, *spares])} | self._mounts
        mounts = {path: mount for path, mount in mounts.items() if not any(map(path.is_relative_to, spares))}
        mounts |= {path: ("--bind", spare) for path, spare in spares.items()}
        line = ["--bind", ROOT, "/"]
        for path, mount in sorted(mounts.items()):
            line += [*mount, str(path)]
        for place, source in self._hidden:
            line += ["--ro-bind", EMPTY if source.is_dir() else os.devnull, str(place)]
        return [*line, "--proc", "/proc", "--dev", "/dev", "--bind", "/scratch/shm", "/dev/shm"]

    def parents(self, paths: Iterable[PurePosixPath]) -> set[PurePosixPath]:
        """Return the parents that a program could move, unless they are mount points too."""
        return {parent for path in paths for parent in path.parents if parent.name and self.is_writable(parent)}


def _link(path: PurePosixPath, link: Path) -> list[str]:
    return [*view.folders(path.parent), "--symlink", str(link.readlink()), f"{view.ROOT}{path}"]


def _mount_point(path: PurePosixPath, *, is_folder: bool) -> list[str]:
    if is_folder:
        return view.folders(path)
    return [*view.folders(path.parent), "--ro-bind", os.devnull, f"{view.ROOT}{path}"]


@functools.cache
def _etc(host_network: bool) -> Sequence[str]:
    files = {f"/etc/{one.name}": str(one) for one in sorted(_ETC.iterdir())}
    files |= {name: name for name in _FROM_THE_HOST}
    if host_network:
        files |= {name: name for name in ("/etc/resolv.conf", "/etc/hosts")}
    return [
        word
        for place, source in files.items()
        if Path(source).exists()
        for word in (*view.folders(Path(place).parent), "--ro-bind", source, f"{view.ROOT}{place}")
    ]
