"""The files that make a task: listing them, their digest, and copying them. No link may lead out."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gym_core import GymError

CONFIG, INSTRUCTION, TEMPLATE, ROWS = "task.toml", "instruction.md", "instruction.template.md", "tasks.jsonl"
MOST_FILES = 100_000

_IGNORED_NAMES = ("__pycache__", ".DS_Store", ".pytest_cache", ".ruff_cache", ".mypy_cache")
_POINTER = b"version https://git-lfs.github.com/spec/"


def listing(task: Path, *parts: str) -> list[PurePosixPath]:
    """List the files and folders that `parts` name in a task, recursively, with each folder before its contents."""
    found: list[PurePosixPath] = []
    for part in parts:
        if not os.path.lexists(task / part):
            continue
        for path in _walk(task.resolve(), PurePosixPath(part), ()):
            found.append(path)
            if len(found) > MOST_FILES:
                raise GymError(f"it has more than {MOST_FILES:,} files")
    return found


def _walk(task: Path, path: PurePosixPath, above: tuple[Path, ...]) -> Iterator[PurePosixPath]:
    file, real = task / path, Path(os.path.realpath(task / path))
    # The agent gets environment/, so a link there must not reach the tests or the solution.
    boundary = task / "environment" if path.parts[0] == "environment" else task
    if not real.is_relative_to(boundary):
        raise GymError(f"the link {path} leads out of {'the task' if boundary == task else 'environment/'}")
    yield path
    if _is_kept_link(task, path):
        return
    if real.is_dir():
        if real in above or len(above) > 100:
            raise GymError(f"{path} leads in a circle, or lies over 100 folders deep")
        for name in sorted(one.name for one in file.iterdir() if one.name not in _IGNORED_NAMES):
            yield from _walk(task, path / name, (*above, real))
    elif not real.is_file():
        raise GymError(f"{path} is not a file or a folder, or is a link to nothing")


def _is_kept_link(task: Path, path: PurePosixPath) -> bool:
    """Return True for a link that an image gets as it is. Any other stands for its target elsewhere in the task."""
    return path.parts[0] == "environment" and (task / path).is_symlink()


def digest(task: Path) -> str:
    """Return a hash of the files that can change an episode. A run may write its results beside them."""
    whole = hashlib.sha256()
    for path in listing(task, CONFIG, INSTRUCTION, TEMPLATE, "environment", "tests", "solution"):
        file = task / path
        if path.name == ".harborignore" and path.parts[0] != "environment":
            raise GymError(f"{path} is not supported. Remove it, with the files that it names")
        if _is_kept_link(task, path):
            content = f"link {file.readlink()}"
        elif file.is_dir():
            content = "folder"
        else:
            content = f"{'program' if file.stat().st_mode & 0o100 else 'file'} {_hash(file, path)}"
        whole.update(os.fsencode(f"{path}\0{content}\0"))
    return whole.hexdigest()


def _hash(file: Path, path: PurePosixPath) -> str:
    with file.open("rb") as stream:
        if stream.read(len(_POINTER)) == _POINTER:
            raise GymError(f"{path} is a Git LFS pointer. Clone the repository with git-lfs, and run that folder")
        stream.seek(0)
        return hashlib.file_digest(stream, "sha256").hexdigest()


def copy(task: Path, part: str, into: Path) -> None:
    """Make `into/part`, if the task has that. Every user of a machine can read the copy."""
    for path in listing(task, part):
        source, target = task / path, into / path
        if _is_kept_link(task, path):
            target.symlink_to(source.readlink())
            continue
        if source.is_dir():
            target.mkdir()
        else:
            shutil.copyfile(source, target)
        target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
