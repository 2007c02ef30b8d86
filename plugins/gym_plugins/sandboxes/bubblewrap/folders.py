"""Copying a task's files. No link is followed, either out of the host's folder or at the destination."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gym_core import GymError


@dataclass(frozen=True)
class Entry:
    """A file, folder or link of the host's, and the absolute path that it gets."""

    source: Path
    path: PurePosixPath
    mode: int
    """The whole `st_mode`, which includes the file's type."""


def absolute_path(path: str, start: PurePosixPath | str = "/") -> PurePosixPath:
    return PurePosixPath("/", os.path.normpath(PurePosixPath(start, path)).lstrip("/"))


def outermost(paths: Collection[PurePosixPath]) -> list[PurePosixPath]:
    return sorted({path for path in paths if not any(parent in paths for parent in path.parents)})


def folder_entries(folder: Path, path: PurePosixPath, within: Path | None = None) -> Iterator[Entry]:
    """Yield all that is in a folder, parents first, as entries under `path`.

    Raises `GymError` for a link that leads out of the folder, or out of `within` if that is given.
    """
    within = within or folder
    for source in sorted(folder.iterdir()):
        mode = source.lstat().st_mode
        if stat.S_ISLNK(mode):
            resolve_inside(source, within)
        elif not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise GymError(f"{source} is not a file, a folder or a link")
        yield Entry(source, path / source.name, mode)
        if stat.S_ISDIR(mode):
            yield from folder_entries(source, path / source.name, within)


def resolve_inside(path: Path, folder: Path) -> Path:
    """Return the path with its links resolved. Raises `GymError` if that lies outside the folder."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(folder.resolve()):
        raise GymError(f"{path} leads out of {folder}")
    return real


@dataclass(frozen=True)
class Tree:
    """A folder that programs see as `/`, and may be changing. It is walked by descriptor, a name at a time."""

    root: Path
    trash: Path
    """A folder on the same file system that programs cannot see. Deleting a deep tree can fail, but a move cannot."""
    owner: int = -1

    def empty(self, path: PurePosixPath, keep: Collection[PurePosixPath] = ()) -> None:
        """Make this a folder that every user can write to, with nothing in it but `keep` and their parents."""
        parents = {parent for kept in keep for parent in kept.parents}
        with self._folder(path) as folder:
            for name in os.listdir(folder):  # noqa: PTH208
                if path / name in parents:
                    self.empty(path / name, keep)
                elif path / name not in keep:
                    self._discard(folder, name)
            os.fchmod(folder, 0o777)

    def make(self, path: PurePosixPath) -> None:
        with self._folder(path):
            pass

    def make_mount_point(self, path: PurePosixPath, source: Path) -> None:
        """Make a folder or an empty file to mount `source` on, unless one is there."""
        if source.is_dir():
            self.make(path)
            return
        with self._folder(path.parent) as folder:
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(os.stat(path.name, dir_fd=folder, follow_symlinks=False).st_mode):
                    return
            self._discard(folder, path.name)
            os.close(os.open(path.name, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder))

    def write(self, files: Iterable[Entry]) -> None:
        for entry in files:
            name, mode = entry.path.name, stat.S_IMODE(entry.mode) & 0o777
            if stat.S_ISDIR(entry.mode):
                with self._folder(entry.path) as folder:
                    os.fchmod(folder, mode | 0o700)
                continue
            with self._folder(entry.path.parent) as folder:
                self._discard(folder, name)
                if stat.S_ISLNK(entry.mode):
                    os.symlink(entry.source.readlink(), name, dir_fd=folder)
                else:
                    copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                    with os.fdopen(copy, "wb") as target, entry.source.open("rb") as source:
                        shutil.copyfileobj(source, target)
                        os.fchmod(copy, mode)
                os.chown(name, self.owner, self.owner, dir_fd=folder, follow_symlinks=False)

    @contextlib.contextmanager
    def _folder(self, path: PurePosixPath) -> Iterator[int]:
        """Open a folder and give its descriptor. A missing one is made, in the place of whatever is in the way."""
        self.root.chmod(0o755)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self.root, os.O_DIRECTORY))
            for name in path.parts[1:]:
                if not _unlock(folder, name):
                    self._discard(folder, name)
                    os.mkdir(name, dir_fd=folder)
                    _unlock(folder, name)
                stack.callback(os.close, folder := os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
                os.fchown(folder, self.owner, self.owner)
            yield folder

    def _discard(self, folder: int, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if _unlock(folder, name):
                os.rename(name, self.trash / uuid.uuid4().hex, src_dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)


def _unlock(parent: int, name: str) -> bool:
    """Return True if this is a folder and not a link to one, and in that case give its owner full access."""
    try:
        folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        Path(f"/proc/self/fd/{folder}").chmod(stat.S_IMODE(os.fstat(folder).st_mode) | 0o700)
    finally:
        os.close(folder)
    return True
