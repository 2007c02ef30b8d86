"""Where the files go that a command derives from a stored run."""

import errno
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gym_core.errors import GymError, UsageError
from gym_core.files import replacing
from gym_core.store.stored import StoredRun

log = logging.getLogger(__name__)


def write_reports(files: Mapping[str, Iterable[bytes]], folder: str | None, usual: Path) -> list[Path]:
    """Write each file, by its name, into `folder` or else `usual`. If `usual` is read-only, that is only a warning."""
    paths = [(Path(folder).expanduser() if folder else usual) / name for name in files]
    try:
        for path, pieces in zip(paths, files.values(), strict=True):
            write_whole(path, pieces)
    except GymError as error:
        if folder or getattr(error.__cause__, "errno", None) not in (errno.EACCES, errno.EROFS):
            raise
        log.warning("%s is read-only, so no file was written. Give --output-dir to get them.", usual)
        return []
    return paths


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines(pieces)
    except OSError as error:
        raise GymError(f"Cannot write {path}: {error.strerror or error}.") from error


def apart_from(runs: Sequence[StoredRun], output: str) -> Path:
    """The output as a path. Raises `UsageError` if it is a file of one of the runs."""
    path = Path(output).expanduser()
    for run in runs:
        files = (run.path, run.inputs_path, run.files.failures, run.files.metrics, run.files.record)
        if path.resolve() in [file.resolve() for file in files]:
            raise UsageError(f"{path} is a file of the run {run.name}. Give another name for the output.")
    return path
