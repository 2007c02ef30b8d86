"""Changing what a storage holds: `gym dataset upload`, `rm` and `migrate`."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.api.storages import Place, Remote
from gym_core.contracts.splits import splits_by_name
from gym_core.datasets.read import read_placed
from gym_core.errors import GymError
from gym_core.files import sha256_of
from gym_core.masking import masked

log = logging.getLogger(__name__)

_OLDER = "__versions__"
"""The Hub counts nothing in a folder that starts with two underscores towards a split."""


def check_upload(file: Path, split: str | None) -> None:
    """Every row must be readable, and for training must have a prompt."""
    count = 0
    for where, row in read_placed(file):
        count += 1
        if split == "train" and not row.keys() & {"responses_create_params", "input"}:
            raise GymError(f"{file}, {where}: a row for training needs 'responses_create_params' or 'input'.")
    if not count:
        raise GymError(f"{file} has no rows.")
    if split and split not in splits_by_name([file.name]):
        log.warning("Files' names decide the splits, and %s will not be found as '%s'.", file.name, split)


def upload(remote: Remote, place: Place, files: Mapping[str, Path]) -> dict[str, Any]:
    """Returns the storage's facts, with the `dataset`, `revision` and `address` of the copy."""
    log.info("Uploading %s", ", ".join(files))
    with remote.doing("upload to", place) as storage:
        facts = masked(dict(storage.upload(place.dataset, place.revision, files) or {}), remote.secrets)
    copy = Place(facts.get("dataset", place.dataset), facts.get("revision", place.revision))
    return {"address": remote.address(copy), "dataset": copy.dataset, "revision": copy.revision, "files": [*files]} | {
        key: value for key, value in facts.items() if value is not None
    }


def remove(remote: Remote, dataset: str) -> None:
    with remote.doing("delete", Place(dataset)) as storage:
        storage.remove(dataset)


def holdings(remote: Remote, dataset: str) -> dict[str, dict[str, str]]:
    """The files of each revision, oldest first."""
    with remote.doing("list", Place(dataset)) as storage:
        revisions = list(storage.revisions(dataset))
    return {revision: remote.files(Place(dataset, revision)) for revision in revisions}


def copy_verified(
    origin: Remote, dataset: str, held: Mapping[str, Mapping[str, str]], remote: Remote, to: Place, file: Path | None
) -> dict[str, Any]:
    """Upload `file`, or else all that is `held`. Raises unless every held file can then be read back, byte for byte."""
    if not any(held.values()):
        raise GymError(f"{origin.address(Place(dataset))} has no files to move.")
    newest = next(revision for revision in reversed(list(held)) if held[revision])
    with tempfile.TemporaryDirectory() as scratch:
        originals: dict[str, tuple[Place, Path]] = {}
        for revision, names in held.items():
            for name in names:
                place = Place(dataset, revision, name)
                path = origin.download(place, name, Path(scratch, str(len(originals))))
                originals[name if revision == newest else f"{_OLDER}/{revision}/{name}"] = place, path
        sent = {file.name: file} if file else {name: path for name, (_, path) in originals.items()}
        facts = upload(remote, to, sent)
        copy, back = Place(facts["dataset"], facts["revision"]), Path(scratch, "back")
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
        if lost := [
            origin.address(one) for one, path in originals.values() if sha256_of(path) not in verified.values()
        ]:
            raise GymError(
                f"The upload to {facts['address']} worked. {kept}, since there is no copy of {', '.join(lost)}. "
                "Migrate without --input to move every file, or delete them with gym dataset rm."
            )
    return facts | {"sha256": verified}


def remove_unchanged(remote: Remote, dataset: str, held: Mapping[str, Mapping[str, str]]) -> None:
    """Someone may have uploaded while the copy was made, or while the question waited."""
    if holdings(remote, dataset) != held:
        raise GymError(f"{remote.address(Place(dataset))} has changed since it was copied, so it is kept. Try again.")
    remove(remote, dataset)
