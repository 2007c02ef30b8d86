"""Moving datasets to and from storages: `gym dataset download`, `upload`, `rm` and `migrate`."""

import contextlib
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.component import option_names
from gym_core.contracts.storage import Storage, data_format, splits_by_name
from gym_core.datasets.read import format_suffix, read_placed, read_rows, require_reader
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.files import cache_folder, nearest_folder, scratch_folder, sha256_of
from gym_core.masking import masked, scrub, secrets_in
from gym_core.nemo.blocks import Dataset
from gym_core.operations.options import configured
from gym_core.plan.loading import instantiate, load_class
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import import_problem

log = logging.getLogger(__name__)

CACHE_VERSION = 1
_DEFAULT_SPLITS = ("validation", "test", "train")
_JSON_LINES = ".jsonl"
_OLDER = "__versions__"
"""The folder for older revisions. The Hub counts nothing in a folder that starts with `__` towards a split."""


class Unreachable(GymError):
    """The service did not answer."""


class Unsupported(GymError):
    """The plugin lacks an optional method."""


@dataclass(frozen=True)
class Location:
    """A dataset in a storage, or one file or subset of it."""

    dataset: str
    revision: str | None = None
    file: str | None = None
    subset: str | None = None


class Remote:
    """A storage plugin, with its addresses, and its errors turned into messages that hold no secret."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self._entry = catalog.find(name, "storages")
        self._kind = load_class(self._entry, Storage)
        self.name = self._entry.name
        self.known = option_names(self._kind)

    def open(self, options: Mapping[str, Any]) -> "Remote":
        self.storage = instantiate(self._kind, self._entry, {**self._entry.get("options"), **options})
        self.secrets = set(secrets_in(self.storage.config.model_dump()))
        return self

    def parse(self, address: str) -> Location:
        form = rf"(?P<dataset>{self._kind.name_pattern})(@(?P<revision>[^/]+))?(/(?P<path>.*))?"
        if not (parts := re.fullmatch(form, address.partition("://")[2])):
            raise UsageError(
                f"Cannot read the address {address}. Write {self.name}://DATASET[@REVISION][/FILE or /SUBSET], "
                "with the dataset's whole name."
            )
        revision, path = (unquote(parts[name] or "").rstrip("/") or None for name in ("revision", "path"))
        file = path if path and data_format(path) else None
        return Location(parts["dataset"], revision, file, None if file else path)

    def address(self, location: Location) -> str:
        revision = f"@{quote(location.revision, safe='')}" if location.revision else ""
        path = location.file or location.subset
        return f"{self.name}://{location.dataset}{revision}" + (f"/{path}" if path else "")

    @contextlib.contextmanager
    def calling(self, action: str, location: Location) -> Iterator[Storage]:
        """Lend the plugin for one call, and report what it raises as a failure of `action`."""
        failed = f"Cannot {action} {self.address(location)}"
        try:
            yield self.storage
        except NotImplementedError:
            raise Unsupported(f"{failed}: the storage '{self.name}' does not offer that.") from None
        except ConnectionError as error:
            raise Unreachable(scrub(f"{failed}: {error}", self.secrets)) from None
        except GymError as error:  # Not chained, since a service's reply may repeat the token.
            raise GymError(scrub(f"{failed}: {error}", self.secrets)) from None
        except (Exception, SystemExit) as error:
            problem = import_problem(error, self._entry.plugin, self._entry.get("extra"))
            raise GymError(scrub(f"{failed}: {problem}", self.secrets)) from error

    def files(self, location: Location) -> dict[str, str]:
        with self.calling("list", location) as storage:
            return dict(storage.files(location.dataset, location.revision))

    def splits(self, location: Location) -> dict[str, list[str]]:
        with self.calling("list", location) as storage:
            listed = storage.splits(location.dataset, location.revision, location.subset)
            if not (splits := {split: list(files) for split, files in listed.items() if files}):
                raise GymError("there is no Parquet, JSON, JSON Lines, CSV or TSV file there.")
            for split in splits:
                if not re.fullmatch(r"\w[\w.-]*", split):
                    raise GymError(f"{split!r} cannot be the name of a split.")
        return splits

    def download(self, location: Location, file: str, target: Path) -> Path:
        location = Location(location.dataset, location.revision, file)
        with self.calling("download", location) as storage:
            if {"", ".", ".."} & set(file.split("/")) or re.search(r"[\\\x00-\x1f]", file):
                raise GymError(f"{file!r} is not a path inside a dataset.")
            log.info("Downloading %s", self.address(location))
            storage.download(location.dataset, location.revision, file, target)
            if not target.is_file():
                raise GymError("the storage wrote nothing.")
        return target


def open_remote(catalog: Catalog, name: str, variables: Mapping[str, Any]) -> Remote:
    """Open a storage with the options that it finds in a run's configuration."""
    remote = Remote(catalog, name)
    return remote.open({key: variables[key] for key in remote.known if variables.get(key) is not None})


def open_remotes(
    catalog: Catalog,
    names: Sequence[str],
    overrides: Sequence[str],
    given: Mapping[str, Any],
    variables: Mapping[str, Any],
) -> list[Remote]:
    """Open a command's storages. An option goes to each that has it, and the first refuses those that none has."""
    first, *others = [Remote(catalog, name) for name in names]
    theirs = {key for one in others for key in one.known}
    known = first.known | theirs
    filed = {key: variables[key] for key in known if variables.get(key) is not None}
    options = {**filed, **configured(known, catalog.roots, overrides), **given}
    return [
        first.open({key: one for key, one in options.items() if key in first.known or key not in theirs}),
        *(other.open({key: one for key, one in options.items() if key in other.known}) for other in others),
    ]


def cached_copy(address: str, catalog: Catalog, settings: Settings, variables: Mapping[str, Any]) -> Path:
    """Return a cached task file for `STORAGE://DATASET[@REVISION][/FILE or /SUBSET]`.

    The storage is asked whether its files have changed. If it cannot be reached, the last copy is used.
    """
    remote = open_remote(catalog, address.partition("://")[0], variables)
    location = remote.parse(address)
    if location.file and settings.split:
        raise UsageError(f"{remote.address(location)} is one file, which has no splits. Leave out --split.")
    key = _digest([remote.address(location), settings.split, masked(remote.storage.config.model_dump())])
    label = re.sub(r"[^\w.-]+", "-", f"{remote.name}-{location.dataset}")[:100]
    folder = cache_folder(settings.cache_dir) / "datasets" / f"v{CACHE_VERSION}" / f"{label}-{key}"
    try:
        return _refresh(remote, location, settings.split, folder)
    except Unreachable as error:
        if not (copies := list(folder.glob("tasks-*"))):
            raise
        log.warning("%s Using the cached copy.", error)
        return max(copies, key=lambda copy: copy.stat().st_mtime_ns)


def _refresh(remote: Remote, location: Location, split: str | None, folder: Path) -> Path:
    if location.file:
        require_reader(location.file)
        files, suffix = [location.file], format_suffix(location.file)
    else:
        splits = remote.splits(location)
        if split is None:
            split = next(one for one in (*_DEFAULT_SPLITS, *splits) if one in splits)
            if len(splits) > 1:
                log.info("Using the split '%s'. --split chooses among: %s", split, ", ".join(splits))
        files, suffix = _files_of(split, splits, remote.address(location)), _JSON_LINES
    checksums: Mapping[str, str] = {}
    with contextlib.suppress(Unsupported):
        checksums = remote.files(location)
    copy = folder / f"tasks-{_digest([(file, checksums.get(file)) for file in files])}{suffix}"
    if copy.is_file() and all(checksums.get(file) for file in files):
        with contextlib.suppress(OSError):  # A shared cache may be read-only.
            copy.touch()
    else:
        _save(remote, location, {copy: files})
    return copy


def download(remote: Remote, location: Location, split: str | None, output: Path, is_folder: bool) -> list[Path]:
    """Download one file, one split, or into a folder every split, and return the paths written."""
    if location.file and split:
        raise UsageError("Name either a file, with --artifact, or a --split.")
    if not is_folder and output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, or give it as --output-dir.")
    if location.file:
        wanted = {output / PurePosixPath(location.file).name if is_folder else output: [location.file]}
    elif not is_folder and format_suffix(output.name) not in ("", _JSON_LINES, ".json", ".ndjson"):
        raise UsageError(f"A split is saved as JSON Lines, so {output} should end in {_JSON_LINES}.")
    else:
        splits, address = remote.splits(location), remote.address(location)
        if not (split or is_folder or len(splits) == 1):
            raise UsageError(f"{address} has the splits {', '.join(splits)}. Give --split, or --output-dir for all.")
        wanted = {
            output / f"{one}{_JSON_LINES}" if is_folder else output: _files_of(one, splits, address)
            for one in ([split] if split else splits)
        }
    _save(remote, location, wanted)
    return list(wanted)


def download_declared(dataset: Dataset, catalog: Catalog, variables: Mapping[str, Any]) -> Path:
    """Download a config's dataset to its `jsonl_fpath`: the file that its source names, or its type's split."""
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
    location, path = Location(name, text.get("version"), file), Path(dataset.jsonl_fpath).expanduser()
    download(open_remote(catalog, text["type"], variables), location, None if file else dataset.type, path, False)
    return path


def _files_of(split: str, splits: Mapping[str, list[str]], address: str) -> list[str]:
    if split not in splits:
        hint = did_you_mean(split, splits) or f" It has: {', '.join(splits)}."
        raise UsageError(f"{address} has no split '{split}'.{hint}")
    for other, files in splits.items():
        if other != split and (shared := sorted({*files} & {*splits[split]})):
            log.warning("In %s, %s is in both '%s' and '%s'.", address, shared[0], split, other)
    return splits[split]


def _save(remote: Remote, location: Location, wanted: Mapping[Path, Sequence[str]]) -> None:
    """Download each target's files. Neither the targets nor their common folder appear until all are complete."""
    folder = next(iter(wanted)).absolute().parent
    for target in wanted:
        if target.is_dir():
            raise UsageError(f"{target} is a folder, and cannot be replaced by a file.")
    try:
        with scratch_folder(nearest_folder(folder)) as scratch:
            drafts = {target: Path(scratch, str(number)) for number, target in enumerate(wanted)}
            for target, draft in drafts.items():
                if location.file and not _needs_converting(location.file, target):
                    remote.download(location, location.file, draft)
                else:
                    _join(remote, location, wanted[target], draft)
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            folder.mkdir(parents=True, exist_ok=True)
            for target, draft in drafts.items():
                draft.replace(target)
    except OSError as error:
        raise GymError(f"Cannot write to {folder}: {error.strerror}.") from None


def _needs_converting(file: str, target: Path) -> bool:
    """Return True for a table or a gzip file that could not be read under the target's name."""
    is_other = data_format(file) in ("parquet", "csv", "tsv") or file.lower().endswith(".gz")
    return is_other and format_suffix(target.name) == _JSON_LINES


def _join(remote: Remote, location: Location, files: Sequence[str], draft: Path) -> None:
    """Write the rows of these files to `draft`, holding one file on disk and one batch of rows in memory at a time."""
    for file in files:
        require_reader(file)
    with draft.open("wb") as joined:
        for file in files:
            shard = remote.download(location, file, draft.with_name(f"shard{format_suffix(file)}"))
            try:
                joined.writelines(map(jsonio.dump_line, read_rows(shard)))
            except GymError as error:
                origin = remote.address(Location(location.dataset, location.revision, file))
                raise GymError(str(error).replace(str(shard), origin)) from None
            shard.unlink()


def _digest(value: Any) -> str:
    return hashlib.sha256(jsonio.dumps(value, sort_keys=True)).hexdigest()[:16]


def check_upload(file: Path, split: str | None) -> None:
    """Raise `GymError` unless every row can be read and, in a split for training, has a prompt."""
    count = 0
    for where, row in read_placed(file):
        count += 1
        if split == "train" and not row.keys() & {"responses_create_params", "input"}:
            raise GymError(f"{file}, {where}: a row for training needs 'responses_create_params' or 'input'.")
    if not count:
        raise GymError(f"{file} has no rows.")
    if split and split not in splits_by_name([file.name]):
        log.warning("Files' names decide the splits, and %s will not be found as '%s'.", file.name, split)


def upload(remote: Remote, location: Location, files: Mapping[str, Path]) -> dict[str, Any]:
    """Upload files, and return what the storage reports, with the `dataset`, `revision` and `address` of the copy."""
    log.info("Uploading %s", ", ".join(files))
    with remote.calling("upload to", location) as storage:
        facts = masked(dict(storage.upload(location.dataset, location.revision, files) or {}), remote.secrets)
    copy = Location(facts.get("dataset", location.dataset), facts.get("revision", location.revision))
    result = {"address": remote.address(copy), "dataset": copy.dataset, "revision": copy.revision, "files": [*files]}
    return result | {key: value for key, value in facts.items() if value is not None}


def remove(remote: Remote, dataset: str) -> None:
    with remote.calling("delete", Location(dataset)) as storage:
        storage.remove(dataset)


def files_by_revision(remote: Remote, dataset: str) -> dict[str, dict[str, str]]:
    """Return the files of each revision of a dataset, oldest first."""
    with remote.calling("list", Location(dataset)) as storage:
        revisions = list(storage.revisions(dataset))
    return {revision: remote.files(Location(dataset, revision)) for revision in revisions}


def copy_verified(
    origin: Remote, dataset: str, held: Mapping[str, Mapping[str, str]], remote: Remote, to: Location, file: Path | None
) -> dict[str, Any]:
    """Upload `file`, or else all that is `held`. Raises unless every held file can then be read back, byte for byte."""
    if not any(held.values()):
        raise GymError(f"{origin.address(Location(dataset))} has no files to move.")
    newest = next(revision for revision in reversed(list(held)) if held[revision])
    with tempfile.TemporaryDirectory() as scratch:
        originals: dict[str, tuple[Location, Path]] = {}
        for revision, names in held.items():
            for name in names:
                location = Location(dataset, revision, name)
                path = origin.download(location, name, Path(scratch, str(len(originals))))
                originals[name if revision == newest else f"{_OLDER}/{revision}/{name}"] = location, path
        sent = {file.name: file} if file else {name: path for name, (_, path) in originals.items()}
        facts = upload(remote, to, sent)
        copy, back = Location(facts["dataset"], facts["revision"]), Path(scratch, "back")
        # With a file of the user's, the others may have been uploaded before.
        earlier = originals.keys() & remote.files(copy).keys() if file and len(originals) > 1 else ()
        log.info("Reading the copy back, to compare checksums")
        verified = {}
        for name in dict.fromkeys([*sent, *earlier]):
            verified[name] = sha256_of(remote.download(copy, name, back))
            back.unlink()
        kept = f"Nothing was deleted from {origin.name}"
        for name, path in sent.items():
            if verified[name] != sha256_of(path):
                raise GymError(f"The copy of {name} at {facts['address']} has another checksum. {kept}. Try again.")
        lost = [origin.address(one) for one, path in originals.values() if sha256_of(path) not in verified.values()]
        if lost:
            raise GymError(
                f"The upload to {facts['address']} worked. {kept}, since there is no copy of {', '.join(lost)}. "
                "Migrate without --input to move every file, or delete them with gym dataset rm."
            )
    return facts | {"sha256": verified}


def remove_unchanged(remote: Remote, dataset: str, held: Mapping[str, Mapping[str, str]]) -> None:
    """Delete a dataset unless it has changed, as when someone uploaded during the copy or the confirmation."""
    if files_by_revision(remote, dataset) != held:
        raise GymError(
            f"{remote.address(Location(dataset))} has changed since it was copied, so it is kept. Try again."
        )
    remove(remote, dataset)
