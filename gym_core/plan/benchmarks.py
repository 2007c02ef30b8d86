"""From a benchmark's manifest entry to its prepared data."""

from collections.abc import Sequence
from typing import Any

from gym_core.config.settings import Settings
from gym_core.datasets.prepare import Benchmark, Prepared, SourceFile, is_cached, prepare
from gym_core.errors import GymError
from gym_core.files import cache_folder
from gym_core.registry.discovery import load
from gym_core.registry.manifest import Entry


def prepare_benchmark(entries: Sequence[Entry], settings: Settings) -> Prepared:
    return prepare(benchmark_of(entries), cache_folder(settings.cache_dir), settings.source, settings.allow_unpinned)


def is_prepared(entries: Sequence[Entry], settings: Settings) -> bool:
    """Return True if `prepare_benchmark` can do without a download that the user did not ask for."""
    cache = cache_folder(settings.cache_dir)
    return bool(settings.source) or is_cached(benchmark_of(entries), cache, settings.allow_unpinned)


def benchmark_of(entries: Sequence[Entry]) -> Benchmark:
    """Return the source of a benchmark, whose entry comes first in `entries`, before those that it builds on.

    It has the name of the entry that gives the source, so that both use one copy in the cache.
    """
    entry, loader, mapping = (
        next((one for one in entries if one.get(key)), None) for key in ("source", "loader", "mapping")
    )
    assert entry
    source = entry.get("source")
    source = {"url": source} if isinstance(source, str) else dict(source)
    access = source.pop("access", None)
    files = source["files"] if source.keys() == {"files"} and isinstance(source["files"], dict) else {"": source}
    return Benchmark(
        name=entry.name,
        files={str(name): _source_file(entry, file) for name, file in files.items()},
        access=access and str(access),
        loader=load(loader, "loader") if loader else None,
        mapping=load(mapping, "mapping") if mapping else None,
    )


def _source_file(entry: Entry, file: Any) -> SourceFile:
    file = {"url": file} if isinstance(file, str) else file
    if not (isinstance(file, dict) and isinstance(file.get("url"), str) and file.keys() <= {"url", "sha256"}):
        raise GymError(
            f"The source of {entry.label} should be a path, a URL, or {{url: ..., sha256: ...}}; "
            "or several of those by name, under 'files'."
        )
    url = file["url"] if "://" in file["url"] else str(entry.path(file["url"]))
    return SourceFile(url, str(file["sha256"]).lower() if file.get("sha256") else None)
