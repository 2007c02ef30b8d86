"""Where an export goes, what it may replace there, and how it arrives whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gym_core.errors import GymError, UsageError
from gym_core.files import nearest_folder, scratch_folder
from gym_core.store.stored import StoredRun


def target_of(run: StoredRun, exporter: str, suffix: str | None, output: str | None) -> Path | None:
    """As for a run's output, a folder or a name without an extension stands for the usual file in it."""
    if suffix is None:
        if output:
            raise UsageError(f"The exporter '{exporter}' writes no file, so it takes no --output.")
        return None
    usual = run.path.stem + (suffix if suffix == f".{exporter}" else f"_{exporter}{suffix}")
    target = Path(output).expanduser() if output else run.path.with_name(usual)
    if output and suffix and (target.is_dir() or not (target.suffix[1:].isalpha() or target.exists())):
        target /= usual
    return target.resolve()


def check_target(target: Path, run: StoredRun, is_folder: bool, overwrite: bool, is_ours: bool) -> None:
    """`is_ours` says that the run's receipt names this place. No other folder is ever removed."""
    own = (file.resolve() for file in vars(run._files).values() if isinstance(file, Path))
    if any(file.is_relative_to(target) for file in own):
        raise UsageError(f"The output {target} would replace a file of the run. Give another --output.")
    if not target.exists():
        return
    if not (target.is_dir() if is_folder else target.is_file()):
        raise UsageError(f"The output {target} exists and is not a {'folder' if is_folder else 'regular file'}.")
    if is_folder and not any(target.iterdir()):
        return
    if is_folder and not is_ours:
        raise GymError(f"The folder {target} is not empty, and is not this run's last export. Give a new --output.")
    if not overwrite:
        raise GymError(f"{target} already exists. Replace it with --overwrite, or give another --output.")


@contextlib.contextmanager
def drafting(target: Path, is_folder: bool) -> Iterator[Path]:
    """A path that takes the place of `target` once the block has ended well. Until then no folder is made for it."""
    try:
        with scratch_folder(nearest_folder(target.parent)) as stage:
            draft, old = Path(stage, target.name), Path(stage, f"{target.name}.old")
            if is_folder:
                draft.mkdir()
            yield draft
            if not is_folder:
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if is_folder and target.exists():
                    target.rename(old)
                draft.replace(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as error:
        raise GymError(f"Cannot write {target}: {error.strerror or error}.") from error
