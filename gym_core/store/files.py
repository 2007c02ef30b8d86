"""The files of a run: their names, the lock on them, appending so that no crash loses a row, and reading lines."""

import contextlib
import gzip
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from gym_core import jsonio
from gym_core.errors import GymError, UsageError
from gym_core.files import Draft, replacing
from gym_core.store.rows import Row, StoredRow

if TYPE_CHECKING:
    from gym_core.store.images import ImageReader, Images

log = logging.getLogger(__name__)

_QUALITY, _VERDICTS = "quality_summary.json", "rollout_verdicts.jsonl"
_COMPACT_ABOVE = 64 * 2**20
_WITH_IMAGES = ("_materialized_inputs", "_failures", "_open_groups")
"""The endings of the files, besides the rollouts, whose lines may refer to the run's images."""
# A line without these needs nothing of `store/images.py`, which most runs never import.
IMAGE_DATA, IMAGE_REFERENCE = b";base64,", b'"gym-image:'


class RunFiles:
    """The paths of a run's files, which for the output `D/S.jsonl` are `D/S_*`.

    An output that is a folder stands for the `rollouts.jsonl` in it.
    """

    def __init__(self, output: Path) -> None:
        self._lock: tuple[Path, os.stat_result] | None = None
        self.point_at(output)

    def point_at(self, output: Path) -> None:
        """Set every path for this output."""
        output = output.expanduser()
        # The dot in `results/gpt-4.1` starts no extension.
        is_folder = output.is_dir() or not (output.suffix[1:].isalpha() or output.exists())
        self.rollouts = output / "rollouts.jsonl" if is_folder else output
        self.inputs = self._beside("_materialized_inputs.jsonl")
        self.failures = self._beside("_failures.jsonl")
        self.images = self._beside("_images.log")
        self.metrics = self._beside("_aggregate_metrics.json")
        self.record = self._beside("_run.json")
        self.status = self._beside("_batch_status.json")
        self.turns = self._beside("_open_turns.log")
        self.waiting = self._beside("_open_groups.log")
        self.stalls = self._beside("_stalled_calls.log")
        self.unreadable = self._beside("_unreadable.txt")
        self.quality, self.verdicts = self.sibling(_QUALITY), self.sibling(_VERDICTS)
        self.draft = Draft(self.inputs)
        """Where the materialized inputs are written until they are known to be good."""

    @property
    def run_name(self) -> str:
        """The name of the run's folder, or of its file if that is not `rollouts.jsonl`."""
        return self.rollouts.resolve().parent.name if self.rollouts.stem == "rollouts" else self.rollouts.stem

    def sibling(self, name: str) -> Path:
        """Return the path of a file that NeMo Gym names the same for every run in a folder.

        Here only `rollouts.jsonl` gets that name. Any other run puts its own name in front.
        """
        return self.rollouts.with_name(name) if self.rollouts.stem == "rollouts" else self._beside(f"_{name}")

    def _beside(self, ending: str) -> Path:
        return self.rollouts.with_name(self.rollouts.stem + ending)

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the run against other writers during the block. The lock ends with the process, however that ends."""
        if self.rollouts.exists() and not self.rollouts.is_file():
            raise UsageError(f"The output {self.rollouts} is not a regular file.")
        if self.rollouts.suffix.lower() in (".gz", ".csv", ".tsv", ".parquet"):
            raise UsageError(f"Rollouts are written as plain JSON Lines: name the output .jsonl, not {self.rollouts}.")
        self.rollouts.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.rollouts.with_name(f".{self.rollouts.stem}.lock"), blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise GymError(f"Another run is writing {self.rollouts}. Wait for it, or give another --output.") from None
        self._lock = Path(lock.lock_file), Path(lock.lock_file).stat()
        self.draft_images = ImageWriter(self.rollouts.with_name(f".{self.rollouts.stem}_images.partial"))
        """Where the images of the drafted inputs are written."""
        self.draft_images.path.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.draft_images.close()
            self.draft_images.path.unlink(missing_ok=True)
            self.draft.discard()
            lock.release()

    @property
    def is_claimed(self) -> bool:
        """Whether the lock still holds. Once the folder is removed or replaced, another run may own these names."""
        try:
            return self._lock is not None and os.path.samestat(self._lock[1], self._lock[0].stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def disk_problem(self, error: OSError) -> str:
        """Return the message for an error in writing one of these files."""
        place = error.filename or self.rollouts
        return f"Cannot write {place}: {error.strerror or error}. Make room there, or give another --output."

    def link_health(self) -> None:
        """Link NeMo Gym's names for the health files to this run's, unless another run owns those names."""
        if not self.rollouts.with_name("rollouts.jsonl").exists():
            for link, file in self._health_links():
                with contextlib.suppress(OSError):  # The name is taken, or the file system has no links.
                    link.symlink_to(file.name)

    def health_files(self) -> list[Path]:
        """Return this run's health files that exist, with the links to them."""
        links = [link for link, file in self._health_links() if link.is_symlink() and link.readlink().name == file.name]
        return links + [file for file in (self.quality, self.verdicts) if file.exists() and not file.is_symlink()]

    def _health_links(self) -> list[tuple[Path, Path]]:
        return [(self.quality.with_name(_QUALITY), self.quality), (self.verdicts.with_name(_VERDICTS), self.verdicts)]

    def move_aside(self) -> None:
        """Move an earlier run's files into a new folder."""
        # The record goes last: until then, an interrupted move still leaves a run that can be resumed.
        minor = (self.metrics, self.status, self.unreadable, self.turns, self.waiting, self.stalls)
        major = (self.failures, self.rollouts, self.inputs, self.images, self.record)
        existing = [file for file in (*minor, *major) if file.exists()]
        if not existing:
            return
        folder = self.new_previous_folder()
        for file in (*self.health_files(), *existing):
            file.rename(folder / file.name)
        log.info("Moved the files of the previous run to %s", folder)

    def new_previous_folder(self) -> Path:
        """Make a folder for files that are being replaced."""
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        folder, count = self._beside("_previous") / stamp, 1
        while folder.exists():
            count += 1
            folder = folder.with_name(f"{stamp}_{count}")
        folder.mkdir(parents=True)
        return folder


class Journal:
    """An append-only file. A line reaches the operating system before `append` returns, so a kill cannot lose it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        self.size = os.fstat(self._file).st_size

    def append(self, line: bytes) -> None:
        try:
            written = os.write(self._file, line)
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError:
            with contextlib.suppress(OSError):  # On a full disk, leave no half row behind.
                os.ftruncate(self._file, self.size)
            raise
        self.size += written

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._file, length, offset)

    @property
    def is_intact(self) -> bool:
        """Whether the file has the size that we gave it, so that no other program has cut it or added to it."""
        return os.fstat(self._file).st_size == self.size

    @property
    def is_in_place(self) -> bool:
        """Whether the path still leads to the open file."""
        try:
            return os.path.samestat(os.fstat(self._file), self.path.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def continue_at(self, path: Path) -> None:
        """Copy the open file to this path, and append there from now on."""
        with replacing(path) as copy:
            while chunk := self.read(copy.tell(), 2**20):
                copy.write(chunk)
        old, self._file, self.path = self._file, os.open(path, os.O_RDWR | os.O_APPEND), path
        os.close(old)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._file, size)
        self.size = size

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self, durably: bool = True) -> None:
        try:
            if durably:
                self.sync()
        finally:
            os.close(self._file)


class ImageWriter:
    """Turns rows into lines whose images are in a file of their own. That file is made when the first image comes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal: Journal | None = None
        self._images: Images | None = None

    @property
    def images(self) -> "Images":
        if self._images is None:
            from gym_core.store.images import Images

            journal = self.journal = Journal(self.path)
            self._images = Images(journal.read, journal.append)
            journal.truncate(self._images.size)  # A kill can leave a torn line.
        return self._images

    def line_of(self, row: Row) -> bytes:
        return self.extract(jsonio.dump_line(row))

    def extract(self, line: bytes) -> bytes:
        """Return a line with references in place of its images."""
        if line.rfind(IMAGE_DATA) < 0:  # On a row, `rfind` is three times as fast as `in`.
            return line
        from gym_core.store.images import urls_in

        return self.images.extract(line) if next(urls_in(line), None) else line

    def restore(self, line: bytes) -> bytes:
        """Return a line with the images in place of its references."""
        return self.images.restore(line)[0] if IMAGE_REFERENCE in line and self.path.exists() else line

    def take_over(self, other: "ImageWriter") -> None:
        """Add the images of another file."""
        for url in other.images if other.journal else ():
            self.images.add(url)

    def close(self) -> None:
        journal, self.journal, self._images = self.journal, None, None
        if journal:
            journal.close()


def image_reader(file: Path) -> "ImageReader":
    """Return the reader of the images that the lines of one of a run's files refer to."""
    from gym_core.store.images import ImageReader

    stem = Path(file.name.removesuffix(".gz")).stem
    run = next((stem.removesuffix(ending) for ending in _WITH_IMAGES if stem.endswith(ending)), stem)
    choices = [folder / f"{name}_images.log" for folder in (file.parent, file.resolve().parent) for name in (run, stem)]
    return ImageReader(file, next(filter(Path.exists, choices), choices[0]))


class RolloutLog:
    """A file of lines that are kept for rollouts until they are scored, such as turns. Only offsets are in memory."""

    def __init__(self, path: Path, is_scored: Sequence[int], position_in: Callable[[bytes], int]) -> None:
        """Open the file, and find its lines for the positions that are not yet scored. `position_in` reads a line."""
        self._spans: dict[int, list[tuple[int, int]]] = {}
        """The offset and length of each line, by position."""
        self.journal = Journal(path)
        offset = 0
        with path.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError, TypeError, LookupError):  # A kill can leave a torn line.
                    if line.endswith(b"\n") and not is_scored[position := position_in(line)]:
                        self._spans.setdefault(position, []).append((offset, len(line)))
                offset += len(line)
        self._compact_at = _COMPACT_ABOVE
        self._unwritten: list[tuple[int, bytes]] = []
        if offset:
            self.compact()

    def __contains__(self, position: int) -> bool:
        return position in self._spans

    def __iter__(self) -> Iterator[int]:
        return iter(self._spans)

    def add(self, position: int, line: bytes) -> None:
        self.add_later(position, line)
        self.flush()

    def add_later(self, position: int, line: bytes) -> None:
        """Add a line at the next `flush`, which writes those of many rollouts at once."""
        self._unwritten.append((position, line))

    def flush(self) -> None:
        if not (unwritten := self._unwritten):
            return
        offset, self._unwritten = self.journal.size, []
        self.journal.append(b"".join([line for _, line in unwritten]))
        for position, line in unwritten:
            self._spans.setdefault(position, []).append((offset, len(line)))
            offset += len(line)

    def lines_of(self, position: int) -> list[bytes]:
        return [self.journal.read(offset, length) for offset, length in self._spans.get(position, ())]

    def forget(self, position: int) -> None:
        """Drop the lines of a rollout that has been scored."""
        self._spans.pop(position, None)

    @property
    def is_due_for_compaction(self) -> bool:
        return self.journal.size > self._compact_at

    def compact(self) -> None:
        """Rewrite the file with only the lines that are still kept."""
        spans: dict[int, list[tuple[int, int]]] = {}
        offset = 0
        with replacing(self.journal.path, durably=False) as file:
            for position in self._spans:
                spans[position] = []
                for line in self.lines_of(position):
                    spans[position].append((offset, file.write(line)))
                    offset += len(line)
        self.journal.close(durably=False)
        self.journal, self._spans = Journal(self.journal.path), spans
        self._compact_at = max(_COMPACT_ABOVE, 4 * offset)

    @property
    def is_empty(self) -> bool:
        return not self._spans

    def close(self) -> None:
        """Leave only the lines that are still kept, and no file if there are none."""
        try:
            if self.is_empty:
                self.journal.path.unlink(missing_ok=True)
            else:
                with contextlib.suppress(OSError):  # On a full disk, the longer file serves as well.
                    self.compact()
        finally:
            self.journal.close(durably=not self.is_empty)


def read_lines(
    path: Path, offset: int = 0, require_images: bool = False
) -> Iterator[tuple[int, bytes, StoredRow | ValueError | None]]:
    """Yield each line of a run's file from `offset` on, as its offset, its bytes and its row.

    In place of a row, a line that is not JSON has the parser's error, and any other JSON than an object has None.
    Every reader of stored rows is built on this one, and decides only what to do about such lines. A row has its
    images in place. If one is missing, `require_images` raises `GymError`, where otherwise a warning is logged.
    """
    images = None
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb", buffering=2**18) as lines:
        if offset:  # A pipe cannot seek.
            lines.seek(offset)
        for line in lines:
            whole = line
            if line.rfind(IMAGE_REFERENCE) >= 0:
                images = images or image_reader(path)
                whole = images.restore(line, require_images)
            try:
                value = jsonio.loads(whole)
            except ValueError as error:
                yield offset, line, error
            else:
                yield offset, line, StoredRow(value) if isinstance(value, dict) else None
            offset += len(line)


def read_row_at(path: Path, offset: int) -> StoredRow:
    """Return the row at an offset that `read_lines` gave."""
    try:
        with path.open("rb") as lines:
            lines.seek(offset)
            line = lines.readline()
            return StoredRow(jsonio.loads(image_reader(path).restore(line) if IMAGE_REFERENCE in line else line))
    except (ValueError, TypeError, FileNotFoundError):
        raise GymError(f"{path} changed while it was being read. Try again.") from None


def recover(path: Path, unreadable: Path) -> Iterator[StoredRow]:
    """Yield a journal's rows, then mend it. Lines that are no JSON object move to `unreadable`."""
    if not path.exists():
        return
    damage: list[tuple[int, int]] = []
    lacks_newline = False
    for offset, line, row in read_lines(path):
        if row and isinstance(row, StoredRow):
            yield row
        elif line.strip():
            damage.append((offset, len(line)))
            continue
        lacks_newline = not line.endswith(b"\n")
    if damage:
        _set_aside(path, damage, unreadable)
        log.warning("Moved %d torn or damaged line(s) of %s to %s.", len(damage), path, unreadable)
    if lacks_newline:
        with path.open("ab") as file:
            file.write(b"\n")


def _set_aside(path: Path, damage: list[tuple[int, int]], unreadable: Path) -> None:
    """Move these lines, each given as its offset and length, from `path` to the end of `unreadable`."""
    with path.open("rb") as file:
        with unreadable.open("ab") as out:
            for start, length in damage:
                file.seek(start)
                out.write(file.read(length).rstrip(b"\n") + b"\n")
        if len(damage) == 1 and not file.read(1):  # The usual case needs no room for a copy.
            os.truncate(path, damage[0][0])
            return
        file.seek(0)
        with replacing(path) as out:
            for start, length in damage:
                while gap := start - file.tell():
                    out.write(file.read(min(gap, 2**20)))
                file.seek(length, os.SEEK_CUR)
            shutil.copyfileobj(file, out)
