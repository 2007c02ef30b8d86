"""The part of the host's files that a sandboxed program sees, all of it read-only."""

import functools
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from gym_core import GymError

ROOT = "/view"
WORK = "/gym/work"
PATH = "/gym/bin:/usr/bin:/bin:/usr/sbin:/sbin"
PACKAGES = "/gym/packages"

_TOP = ("bin", "sbin", "lib", "lib32", "lib64")
# Not all of /usr: people keep their own work in /usr/local and /usr/src.
_USR = tuple(f"usr/{name}" for name in (*_TOP, "libexec", "include", "share"))
SYSTEM = tuple(f"/{name}" for name in (*_TOP, *_USR, "etc/alternatives", "etc/ld.so.cache"))


@functools.cache
def interpreter() -> tuple[Path, ...]:
    """Return the running Python's program, outside any virtual environment, and then the folders of its libraries."""
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    prefixes = {Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    folders = {prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir)}
    return (program, *sorted(filter(Path.is_dir, folders)))


@dataclass(frozen=True)
class View:
    arguments: Sequence[str]
    """The bwrap arguments that build the view under `ROOT`, and give programs outside it the system's folders."""
    shown: Sequence[Path]
    hidden: Sequence[Path]
    """Folders inside `shown` that an empty one covers."""

    def has(self, path: PurePath) -> bool:
        """Return True if the host's own file, folder or link is at this path in the view."""
        return any(map(path.is_relative_to, self.shown)) and not any(map(path.is_relative_to, self.hidden))

    def with_packages(self, names: Sequence[str]) -> "View":
        """Return a view in which these installed packages can be imported too."""
        paths = dict.fromkeys(path for name in names for path in _package(name))
        mounts = [word for path in paths for word in ("--ro-bind", str(path), f"{ROOT}{PACKAGES}/{path.name}")]
        return View([*self.arguments, *mounts], self.shown, self.hidden)

    def read_only(self) -> list[str]:
        """Return bwrap's last arguments, after which nothing can be added to the view."""
        return [word for path in (*self.hidden, "") for word in ("--remount-ro", f"{ROOT}{path}")]


def build_view(packages: Sequence[str]) -> View:
    arguments = ["--tmpfs", ROOT]
    shown: list[Path] = []
    for path in map(Path, SYSTEM):
        if path.is_symlink():
            arguments += [*folders(path.parent), "--symlink", str(path.readlink()), f"{ROOT}{path}"]
        elif path.exists():
            shown.append(path)
    python = interpreter()
    shown += [path for path in python if not any(map(path.is_relative_to, shown))]
    for path in shown:
        arguments += [*folders(path.parent), "--ro-bind", str(path), f"{ROOT}{path}"]
    hidden = list(_private(shown, python))
    for path in hidden:
        arguments += ["--tmpfs", f"{ROOT}{path}"]
    for name in (WORK, PACKAGES, "/gym/bin", "/tmp", "/dev", "/proc"):
        arguments += folders(Path(name))
    for name in ("python", "python3"):
        arguments += ["--symlink", str(python[0]), f"{ROOT}/gym/bin/{name}"]
    for name in ("usr", "etc", *_TOP):
        arguments += ["--symlink", f"{ROOT}/{name}", f"/{name}"]
    return View(arguments, shown, hidden).with_packages(packages)


def folders(path: PurePath) -> list[str]:
    """Return arguments that make a folder and each parent. Those that bwrap makes itself are closed to other users."""
    names = path.parts[1:]
    return [word for depth in range(len(names) + 1) for word in ("--dir", "/".join((ROOT, *names[:depth])))]


def _private(shown: list[Path], python: Sequence[Path]) -> Iterator[Path]:
    """Yield the installed packages and the user's own folders that lie inside what is shown."""
    installed = [found for folder in shown if "lib" in folder.name for found in folder.glob("python3*/*-packages")]
    hidden: list[Path] = []
    for path in sorted({Path.cwd(), Path.home(), Path(sys.prefix), *installed}):
        inside = any(folder in path.parents for folder in shown) and path.is_dir() and not path.is_symlink()
        if inside and not any(one.is_relative_to(path) for one in python) and not any(map(path.is_relative_to, hidden)):
            hidden.append(path)
            yield path


def _package(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    paths = [Path(place) for place in places if place and Path(place).exists()][:1]
    if not paths:
        raise GymError(f"The sandbox is asked for '{name}', which is not an installed top-level package. Install it.")
    return [*paths, *paths[0].parent.glob(f"{name}.libs")]  # Where a wheel keeps its shared libraries.
