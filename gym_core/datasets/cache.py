"""The cache of benchmarks' source files. Each is kept byte for byte, in a folder with a record of what it is."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from gym_core.contracts.benchmark import SourceFile
from gym_core.datasets.fetch import checksum
from gym_core.datasets.read import format_suffix
from gym_core.errors import GymError
from gym_core.files import write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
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
    import platformdirs

    return Path(given or os.environ.get("GYM_CACHE_DIR") or platformdirs.user_cache_dir("gym-core")).expanduser()


class Slot:
    """The place of one source file. A benchmark's flavors share it."""

    def __init__(self, cache: Path, benchmark: str, wanted: SourceFile) -> None:
        pin = wanted.sha256 or hashlib.sha256(wanted.url.encode()).hexdigest()
        self._benchmark = benchmark
        self._folder = cache / "benchmarks" / f"{benchmark.partition('/')[0]}-{pin[:12]}"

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
