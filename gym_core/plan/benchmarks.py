"""From a benchmark's manifest entry to its prepared data."""

import functools
import pkgutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.datasets.prepare import Benchmark, CachedFile, Prepared, SourceFile, is_cached, prepare
from gym_core.errors import GymError
from gym_core.files import cache_folder
from gym_core.masking import scrub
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
    read: Callable[[Mapping[str, Path]], Iterable[dict[str, Any]]] | None
    if venv := next((one.plugin.venv for one in (loader, mapping) if one and one.plugin.venv), None):
        targets = (loader and loader.get("loader"), mapping and mapping.get("mapping"))
        read, convert = functools.partial(_rows_from_venv, venv, entry.name, targets), None
    else:
        read, convert = load(loader, "loader") if loader else None, load(mapping, "mapping") if mapping else None
    return Benchmark(
        name=entry.name,
        files={str(name): _source_file(entry, file) for name, file in files.items()},
        access=access and str(access),
        loader=read,
        mapping=convert,
    )


def _rows_from_venv(
    venv: Path, name: str, targets: Sequence[Any], files: Mapping[str, Path]
) -> Iterator[dict[str, Any]]:
    """Yield the task rows of a benchmark whose loader or mapping can only be imported in its plugin's own venv."""
    from gym_core.processes import call_in_python

    with tempfile.NamedTemporaryFile() as rows:
        if problem := call_in_python(venv / "bin/python", f"{__name__}:_write_rows", name, targets, files, rows.name):
            raise GymError(scrub(problem))
        yield from map(jsonio.loads, rows)


def _write_rows(name: str, targets: Sequence[str | None], files: Mapping[str, str], output: str) -> None:
    """Write the rows for `_rows_from_venv`. This runs in the venv."""
    loader, mapping = (pkgutil.resolve_name(target) if target else None for target in targets)
    benchmark = Benchmark(name=name, files={}, access=None, loader=loader, mapping=mapping)
    copies = {key: CachedFile(Path(file), sha256="", source=file, pinned=True) for key, file in files.items()}
    with Path(output).open("wb") as lines:
        lines.writelines(jsonio.dump_line(row) for _, row in Prepared(benchmark, copies).rows())


def _source_file(entry: Entry, file: Any) -> SourceFile:
    file = {"url": file} if isinstance(file, str) else file
    if not (isinstance(file, dict) and isinstance(file.get("url"), str) and file.keys() <= {"url", "sha256"}):
        raise GymError(
            f"The source of {entry.label} should be a path, a URL, or {{url: ..., sha256: ...}}; "
            "or several of those by name, under 'files'."
        )
    url = file["url"] if "://" in file["url"] else str(entry.path(file["url"]))
    return SourceFile(url, str(file["sha256"]).lower() if file.get("sha256") else None)
