"""Making a folder that appears whole or not at all."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from gym_core import GymError, scratch_folder


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A path at which to make it, with room beside it for scratch files. Afterwards it replaces what is there."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(folder.parent) as scratch:
            yield (draft := Path(scratch, "draft"))
            if folder.exists():
                folder.rename(Path(scratch, "replaced"))
            draft.rename(folder)
    except OSError as error:
        raise GymError(f"Cannot write {folder}: {error.strerror or error}.") from None


def refuse_taken(folder: Path, advice: str) -> None:
    if folder.is_symlink() or folder.exists():
        raise GymError(f"{folder} exists already. {advice}")
