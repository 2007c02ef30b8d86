"""From a storage to files on this machine: `gym dataset download`, and the cached copy that a run reads."""

import contextlib
import hashlib
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gym_core import jsonio
from gym_core.api.storages import Place, Remote, Unreachable, Unsupported, open_remote
from gym_core.config.datasets import Dataset
from gym_core.config.settings import Settings
from gym_core.contracts.splits import data_format
from gym_core.datasets.cache import cache_folder
from gym_core.datasets.read import format_suffix, read_rows, require_reader
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.files import nearest_folder, scratch_folder
from gym_core.registry.catalog import Catalog

log = logging.getLogger(__name__)

CACHE_VERSION = 1
_DEFAULT_SPLITS = ("validation", "test", "train")
_JSON_LINES = ".jsonl"


def cached_copy(address: str, catalog: Catalog, settings: Settings, variables: Mapping[str, Any]) -> Path:
    """The task file for `STORAGE://DATASET[@REVISION][/FILE or /SUBSET]`.

    The storage is asked whether its files have changed. If it cannot be reached, the last copy is used.
    """
    remote = open_remote(catalog, address.partition("://")[0], variables)
    place = remote.parse(address)
    if place.file and settings.split:
        raise UsageError(f"{remote.address(place)} is one file, which has no splits. Leave out --split.")
    key = _digest([remote.address(place), settings.split, remote.options])
    label = re.sub(r"[^\w.-]+", "-", f"{remote.name}-{place.dataset}")[:100]
    folder = cache_folder(settings.cache_dir) / "datasets" / f"v{CACHE_VERSION}" / f"{label}-{key}"
    try:
        return _refresh(remote, place, settings.split, folder)
    except Unreachable as error:
        if not (copies := list(folder.glob("tasks-*"))):
            raise
        log.warning("%s Using the cached copy.", error)
        return max(copies, key=lambda copy: copy.stat().st_mtime_ns)


def _refresh(remote: Remote, place: Place, split: str | None, folder: Path) -> Path:
    if place.file:
        require_reader(place.file)
        files, suffix = [place.file], format_suffix(place.file)
    else:
        splits = remote.splits(place)
        if split is None:
            split = next(one for one in (*_DEFAULT_SPLITS, *splits) if one in splits)
            if len(splits) > 1:
                log.info("Using the split '%s'. --split chooses among: %s", split, ", ".join(splits))
        files, suffix = _files_of(split, splits, remote.address(place)), _JSON_LINES
    checksums: Mapping[str, str] = {}
    with contextlib.suppress(Unsupported):
        checksums = remote.files(place)
    copy = folder / f"tasks-{_digest([(file, checksums.get(file)) for file in files])}{suffix}"
    if copy.is_file() and all(checksums.get(file) for file in files):
        with contextlib.suppress(OSError):  # A shared cache may be read-only.
            copy.touch()
    else:
        _save(remote, place, {copy: files})
    return copy


def download(remote: Remote, place: Place, split: str | None, output: Path, is_folder: bool) -> list[Path]:
    """One file, one split, or for a folder every split. Returns what was written."""
    if place.file and split:
        raise UsageError("Name either a file, with --artifact, or a --split.")
    if not is_folder and output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, or give it as --output-dir.")
    if place.file:
        wanted = {output / PurePosixPath(place.file).name if is_folder else output: [place.file]}
    elif not is_folder and format_suffix(output.name) not in ("", _JSON_LINES, ".json", ".ndjson"):
        raise UsageError(f"A split is saved as JSON Lines, so {output} should end in {_JSON_LINES}.")
    else:
        splits, address = remote.splits(place), remote.address(place)
        if not (split or is_folder or len(splits) == 1):
            raise UsageError(f"{address} has the splits {', '.join(splits)}. Give --split, or --output-dir for all.")
        wanted = {
            output / f"{one}{_JSON_LINES}" if is_folder else output: _files_of(one, splits, address)
            for one in ([split] if split else splits)
        }
    _save(remote, place, wanted)
    return list(wanted)


def download_declared(dataset: Dataset, catalog: Catalog, variables: Mapping[str, Any]) -> Path:
    """A config's dataset, to its `jsonl_fpath`: the file that its source names, or else the split of its type."""
    source, *others = dataset.remotes
    if others:
        by_type = {one["type"]: one for one in dataset.remotes}
        if (preferred := str(variables.get("data_source") or source["type"])) not in by_type:
            raise UsageError(f"'data_source' should be {' or '.join(by_type)}.")
        source = by_type[preferred]
    text = {key: str(value) for key, value in source.items() if value is not None}
    if not ("type" in text and (name := text.get("repo_id") or text.get("dataset_name"))):
        raise GymError("Its source needs a 'type', and a 'repo_id' or a 'dataset_name'.")
    file = text.get("artifact_fpath", "").lstrip("/") or None
    place, path = Place(name, text.get("version"), file), Path(dataset.jsonl_fpath).expanduser()
    download(open_remote(catalog, text["type"], variables), place, None if file else dataset.type, path, False)
    return path


def _files_of(split: str, splits: Mapping[str, list[str]], address: str) -> list[str]:
    if split not in splits:
        hint = did_you_mean(split, splits) or f" It has: {', '.join(splits)}."
        raise UsageError(f"{address} has no split '{split}'.{hint}")
    for other, files in splits.items():
        if other != split and (shared := sorted({*files} & {*splits[split]})):
            log.warning("In %s, %s is in both '%s' and '%s'.", address, shared[0], split, other)
    return splits[split]


def _save(remote: Remote, place: Place, wanted: Mapping[Path, Sequence[str]]) -> None:
    """No target, and no folder for one, appears until all are complete. The targets share a folder."""
    folder = next(iter(wanted)).absolute().parent
    for target in filter(Path.is_dir, wanted):
        raise UsageError(f"{target} is a folder, and cannot be replaced by a file.")
    try:
        with scratch_folder(nearest_folder(folder)) as scratch:
            drafts = {target: Path(scratch, str(number)) for number, target in enumerate(wanted)}
            for target, draft in drafts.items():
                if place.file and not _needs_converting(place.file, target):
                    remote.download(place, place.file, draft)
                else:
                    _join(remote, place, wanted[target], draft)
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            folder.mkdir(parents=True, exist_ok=True)
            for target, draft in drafts.items():
                draft.replace(target)
    except OSError as error:
        raise GymError(f"Cannot write to {folder}: {error.strerror}.") from None


def _needs_converting(file: str, target: Path) -> bool:
    """Under that name, a table or a gzip file could not be read."""
    is_other = data_format(file) in ("parquet", "csv", "tsv") or file.lower().endswith(".gz")
    return is_other and format_suffix(target.name) == _JSON_LINES


def _join(remote: Remote, place: Place, files: Sequence[str], draft: Path) -> None:
    """Holds one shard on disk, and one batch of rows in memory."""
    for file in files:
        require_reader(file)
    with draft.open("wb") as joined:
        for file in files:
            shard = remote.download(place, file, draft.with_name(f"shard{format_suffix(file)}"))
            try:
                joined.writelines(map(jsonio.dump_line, read_rows(shard)))
            except GymError as error:
                origin = remote.address(Place(place.dataset, place.revision, file))
                raise GymError(str(error).replace(str(shard), origin)) from None
            shard.unlink()


def _digest(value: Any) -> str:
    return hashlib.sha256(jsonio.dumps(value, sort_keys=True)).hexdigest()[:16]
