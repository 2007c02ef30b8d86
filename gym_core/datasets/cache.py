"""The cache of benchmarks' source files. Each is kept byte for byte, in a folder with a record of what it is."""

import contextlib
import hashlib
import json
import logging
import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from gym_core.contracts.benchmark import Benchmark
from gym_core.datasets.fetch import checksum
from gym_core.datasets.read import format_suffix
from gym_core.errors import GymError
from gym_core.files import write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_PARTS = {"benchmarks", "datasets", "jobs", "plugins", "servers", "venvs", "view"}
_RECORDS = {True: "prepared.json", False: "unpinned.json"}
"""The pinned copy and any other have a record each, so that trying other data never replaces the pinned."""


@dataclass(frozen=True)
class Copy:
    file: Path
    sha256: str
    source: str
    """Where it was taken from, without secrets."""
    pinned: bool


def cache_folder(given: Path | None) -> Path:
    """Return the cache folder, closed to other users. If it has other files too, only our parts are closed."""
    import platformdirs

    folder = Path(given or os.environ.get("GYM_CACHE_DIR") or platformdirs.user_cache_dir("gym-core")).expanduser()
    with contextlib.suppress(OSError):  # It may be read-only. Whoever must write there reports that.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_only_ours = not folder.stat().st_mode & stat.S_ISVTX and {one.name for one in folder.iterdir()} <= _PARTS
        for private in [folder] if is_only_ours else [folder / part for part in _PARTS]:
            private.mkdir(mode=0o700, exist_ok=True)
            private.chmod(0o700)
    return folder


class Slot:
    """The place of one source file. A benchmark's flavors share it."""

    def __init__(self, cache: Path, benchmark: Benchmark, name: str) -> None:
        """The folder is named for the file's checksum, or for its URL if no checksum tells it from the others."""
        wanted, family = benchmark.files[name], benchmark.name.partition("/")[0]
        self._benchmark, self._pin = benchmark.name, wanted.sha256
        self._folder = cache / "benchmarks" / f"{family}-{hashlib.sha256(wanted.url.encode()).hexdigest()[:12]}"
        is_unique = [file.sha256 for file in benchmark.files.values()].count(wanted.sha256) == 1
        # A copy that was fetched before its file had a checksum stays in use.
        if self._pin and is_unique and not any(self._folder.glob(f"source-{self._pin[:12]}*")):
            self._folder = self._folder.with_name(f"{family}-{self._pin[:12]}")

    def holds(self, pinned: bool) -> bool:
        return (self._folder / _RECORDS[pinned]).exists()

    def read(self, pinned: bool) -> Copy | None:
        if not self.holds(pinned):
            return None
        try:
            record = json.loads((self._folder / _RECORDS[pinned]).read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise GymError(f"{self._folder} was prepared by a newer gym-core. Upgrade, or delete that folder.")
            file = self._folder / record["file"]
            if pinned and self._pin not in (None, record["sha256"]):
                return None
            if checksum(file) == record["sha256"]:
                return Copy(file, record["sha256"], record["source"], pinned)
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            pass
        log.warning("The cached copy of %s is damaged.", self._benchmark)
        return None

    def keep(self, copy: Copy) -> Copy:
        """Move a copy in, from the same file system."""
        self._folder.mkdir(parents=True, exist_ok=True)
        file = copy.file.replace(self._folder / f"source-{copy.sha256[:12]}{format_suffix(copy.file.name)}")
        record = {"format_version": FORMAT_VERSION, "file": file.name, "sha256": copy.sha256, "source": copy.source}
        write_json(self._folder / _RECORDS[copy.pinned], record)
        return replace(copy, file=file)

    def forget(self, copy: Copy) -> None:
        """Drop the record of a copy, so that it is fetched again."""
        (self._folder / _RECORDS[copy.pinned]).unlink(missing_ok=True)
