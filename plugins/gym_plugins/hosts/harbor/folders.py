"""Making folders safely: one that appears whole or not at all, and one whose files have names that are not trusted."""

import contextlib
import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from gym_core import GymError, scratch_folder


@contextlib.contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """Give a path at which to make the folder, with room beside it for scratch files.

    When the block ends, the draft replaces whatever is at `folder`.
    """
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder.parent) as scratch:
            yield (draft := Path(scratch, "draft"))
            if folder.exists():
                folder.rename(Path(scratch, "replaced"))
            draft.rename(folder)
    except OSError as error:
        raise GymError(f"Cannot write {folder}: {error.strerror or error}.") from None


def refuse_existing(folder: Path, advice: str) -> None:
    if folder.is_symlink() or folder.exists():
        raise GymError(f"{folder} exists already. {advice}")


_DEEPEST = 100


class UnsafePath(GymError):
    """A path or a link that could lead out of its folder."""


class Unpacker:
    """Fills a new folder. Links are made last, by `finish`, so that nothing is ever written through one."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True)
        self._root = root
        self._links: dict[Path, str] = {}

    def folder(self, name: str) -> None:
        self._place(name).mkdir(exist_ok=True)

    def file(self, name: str, chunks: Iterable[bytes], *, is_program: bool) -> None:
        with (path := self._place(name)).open("xb") as file:
            file.writelines(chunks)
        path.chmod(0o755 if is_program else 0o644)

    def copy(self, name: str, earlier: str) -> int:
        """Copy an earlier file, in place of a hard link to it, and return its size."""
        return Path(shutil.copy(self._place(earlier), self._place(name))).stat().st_size

    def link(self, name: str, target: str) -> None:
        """Note a link. Its target may climb only at its start, since `..` after another link could lead anywhere."""
        parts = [part for part in target.split("/") if part not in ("", ".")]
        climbs = len(list(itertools.takewhile("..".__eq__, parts)))
        if target[:1] in ("", "/") or "\0" in target or climbs > name.count("/") or ".." in parts[climbs:]:
            raise UnsafePath(f"the link {name!r} leads out of its folder, to {target[:200]!r}")
        self._links[self._place(name)] = re.sub("/+", "/", target)  # In a loop, realpath takes // for the root.

    def finish(self) -> None:
        for path, target in self._links.items():
            path.symlink_to(target)

    def _place(self, name: str) -> Path:
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or "\0" in name or len(parts) > _DEEPEST:
            raise UnsafePath(f"the path {name[:200]!r} leads out of its folder, or lies over {_DEEPEST} folders deep")
        (path := self._root.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
        return path
