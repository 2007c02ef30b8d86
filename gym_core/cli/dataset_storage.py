"""The commands that move datasets to and from storages: `gym dataset download`, `upload`, `migrate` and `rm`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gym_core.cli import flags
from gym_core.cli.flags import Flag, argument, switch, value
from gym_core.cli.parser import Call, Command, Handler, command
from gym_core.cli.terminal import confirmed, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.masking import keep_secret
from gym_core.registry.catalog import open_catalog
from gym_core.roots import find_file

if TYPE_CHECKING:
    from gym_core.operations.storage import Remote

_HUB, _GITLAB = "hf", "gitlab"
_NO_NAME = "Name the dataset with --name, or with --repo-id ORG/NAME."
_STORAGE = value("--storage", "NAME", "One of those in gym list storages. Default: hf.")
_NAME = value("--name", "NAME", "The dataset's name in the storage.")
_REPO_ID = value("--repo-id", "ORG/NAME", "The dataset's name on the Hugging Face Hub.")
_YES = switch("-y --yes", "Delete without asking.")
_UPLOAD_FLAGS = (
    value("--split", "SPLIT", "With train, every row of the file must have a prompt."),
    switch("--create-pr", "On the Hub: open a pull request, in place of a commit."),
    _YES,
)
_UPLOAD_KEYS = {"input_jsonl_fpath": "input", "resource_config_path": "resource_config_path", "version": "version"}


def _storage_command(summary: str, example: str, *own: Flag, **keys: str) -> Callable[[Handler], Command]:
    """Declare a command that takes an override which matches none of its flags as an option of the storage."""
    keys |= {"dataset_name": "name", "config_paths": "config", **{flag.key: flag.key for flag in own}}
    return command(summary, example, *own, flags.SEARCH_DIR, flags.JSON, settings=True, keys=keys)


@_storage_command(
    "Download a dataset's splits as JSON Lines, or one of its files.",
    "gym dataset download hf://openai/gsm8k/main --split test -o test.jsonl",
    argument("address", "STORAGE://DATASET[@REVISION][/FILE or /SUBSET], in place of the next five flags."),
    _STORAGE,
    _REPO_ID,
    _NAME,
    value("--revision", "REVISION", "A branch, tag or commit; in GitLab, a version. Default: the newest."),
    value("--artifact", "FILE", "One file of the dataset."),
    value("--split", "SPLIT", "One split, such as train."),
    value("-o --output", "PATH", "The file to write."),
    value("--output-dir", "DIR", "The folder to write to. Each split becomes SPLIT.jsonl."),
    version="version",
    artifact_fpath="artifact",
    output_fpath="output",
    output_dirpath="output_dir",
)
def dataset_download(call: Call) -> int:
    from gym_core.operations import storage

    given = _with_config_keys(call)
    address, file, folder = (_text(given, key) for key in ("address", "output", "output_dir"))
    if bool(file) == bool(folder):
        raise UsageError("Say where to save it, with either --output FILE or --output-dir DIR.")
    if address and "://" not in address:
        raise UsageError(f"'{address}' is no address. Write it with its storage, as in hf://{address}")
    if address.startswith(("http://", "https://")):
        raise UsageError("In place of a web page, give the storage and the dataset's name, as in hf://ORG/NAME")
    if address and _text(given, "storage", "repo_id", "name", "revision", "version", "artifact"):
        raise UsageError("An address holds the storage, the name, the revision and the file. Drop their flags.")
    if not (address or _text(given, "repo_id", "name")):
        raise UsageError(_NO_NAME)
    with stdout_to_stderr():
        (remote,) = _open(given, address.partition("://")[0] or _text(given, "storage") or _HUB)
        artifact = _text(given, "artifact").lstrip("/") or None
        named = storage.Location(_text(given, "repo_id", "name"), _text(given, "revision", "version") or None, artifact)
        place, output = remote.parse(address) if address else named, Path(file or folder).expanduser()
        files = storage.download(remote, place, _text(given, "split") or None, output, is_folder=bool(folder))
    text = "\n".join(f"Wrote {one} ({one.stat().st_size:,} bytes)" for one in files)
    call.report({"address": remote.address(place), "files": files}, text)
    return 0


@_storage_command(
    "Upload a task file to a storage.",
    "gym dataset upload --repo-id my-org/arithmetic -i train.jsonl",
    _STORAGE,
    value("-i --input", "PATH", "The task file. It keeps its name."),
    _REPO_ID,
    _NAME,
    value("--revision", "REVISION", "A branch; in GitLab, a version such as 0.0.1."),
    *_UPLOAD_FLAGS,
    delete_from_gitlab="delete_from_gitlab",
    **_UPLOAD_KEYS,
)
def dataset_upload(call: Call) -> int:
    from gym_core.operations import storage

    given = _with_config_keys(call)
    if _is_on(given, "delete_from_gitlab"):
        return dataset_migrate.handler(call)
    # NeMo Gym names it after the resources server, whose config is SERVER/configs/NAME.yaml.
    name = _text(given, "repo_id", "name") or Path(_text(given, "resource_config_path")).parent.parent.name
    if not name:
        raise UsageError(_NO_NAME)
    if not (file := _input_file(given)):
        raise UsageError("Name the task file to upload, with --input.")
    with stdout_to_stderr():
        (remote,) = _open(given, _text(given, "storage") or _HUB)
        facts = storage.upload(
            remote, storage.Location(name, _text(given, "revision", "version") or None), {file.name: file}
        )
    call.report(facts, _describe_upload(facts))
    return 0


@_storage_command(
    "Copy a dataset out of GitLab, verify the copy, and then delete the original.",
    "gym dataset migrate --name arithmetic --repo-id my-org/arithmetic",
    value("--name", "NAME", "The dataset's name in GitLab."),
    value("--storage", "NAME", "Where it goes. Default: hf."),
    _REPO_ID,
    value("--revision", "BRANCH", "The branch that it goes to."),
    value("-i --input", "PATH", "Upload only this copy of its file. Default: all files of all versions."),
    *_UPLOAD_FLAGS,
    **_UPLOAD_KEYS,
)
def dataset_migrate(call: Call) -> int:
    from gym_core.operations import storage

    given = _with_config_keys(call)
    if not (name := _text(given, "name")):
        raise UsageError("Name the dataset in GitLab, with --name.")
    file, is_pending = _input_file(given), _is_on(given, "create_pr")
    if not is_pending:
        _check_can_ask(given)
    with stdout_to_stderr():
        remote, origin = _open(given, _text(given, "storage") or _HUB, _GITLAB)
        if remote.name == origin.name:
            raise UsageError("This moves a dataset out of GitLab. Give another --storage.")
        held, address = storage.files_by_revision(origin, name), origin.address(storage.Location(name))
        to = storage.Location(_text(given, "repo_id", "name"), _text(given, "revision") or None)
        facts = storage.copy_verified(origin, name, held, remote, to, file)
        is_pending = is_pending or bool(facts.get("pull_request"))
        question = f"The copy at {facts['address']} is verified. Delete {address}, with all its versions?"
        if deleted := not is_pending and _confirmed(given, question):
            storage.remove_unchanged(origin, name, held)
    later = f" Once the pull request is merged: gym dataset rm --name {name}" if is_pending else ""
    text = f"{_describe_upload(facts)}\nThe checksums match. {'Deleted' if deleted else 'Kept'} {address}.{later}"
    call.report(facts | {"deleted": deleted}, text)
    return 0


@_storage_command(
    "Delete a dataset from a storage, with all its revisions.",
    "gym dataset rm --name arithmetic",
    value("--storage", "NAME", "One of those in gym list storages. Default: gitlab."),
    _NAME,
    _REPO_ID,
    _YES,
)
def dataset_rm(call: Call) -> int:
    from gym_core.operations import storage

    given = _with_config_keys(call)
    if not (name := _text(given, "repo_id", "name")):
        raise UsageError(_NO_NAME)
    _check_can_ask(given)
    with stdout_to_stderr():
        (remote,) = _open(given, _text(given, "storage") or (_HUB if given.get("repo_id") else _GITLAB))
        address = remote.address(storage.Location(name))
        if deleted := _confirmed(given, f"Delete {address} for good, with all its revisions?"):
            storage.remove(remote, name)
    call.report({"address": address, "deleted": deleted}, f"{'Deleted' if deleted else 'Kept'} {address}")
    return 0


def _with_config_keys(call: Call) -> dict[str, Any]:
    """Return the call's keywords, with the keys of its `+config_paths` as defaults, as in NeMo Gym.

    `yes` is never taken from a file, so that only the command line can confirm a deletion.
    """
    from gym_core.config.compose import gather

    given = dict(call.keywords)
    if not given.get("config"):
        return given
    values = gather({key: given.get(key) for key in ("config", "overrides", "search_dir")})[0].values
    filed = {ours: values[key] for key, ours in call.command.keys.items() if key in values and key != "yes"}
    return filed | given | {"variables": values}


def _text(given: Mapping[str, Any], *keys: str) -> str:
    """Return the first of these keys that was given, as text: a config's value may have been read as a number."""
    return next((str(given[key]) for key in keys if given.get(key) not in (None, "")), "")


def _is_on(given: Mapping[str, Any], key: str) -> bool:
    if not isinstance(value := given.get(key), bool | None):
        raise UsageError(f"'{key}' should be true or false.")
    return bool(value)


def _open(given: Mapping[str, Any], *names: str) -> list[Remote]:
    from gym_core.operations.storage import open_remotes

    options = {key: given[key] for key in ("create_pr", "resource_config_path") if given.get(key) is not None}
    remotes = open_remotes(open_catalog(given), names, given.get("overrides", ()), options, given.get("variables", {}))
    keep_secret({secret for one in remotes for secret in one.secrets})
    return remotes


def _input_file(given: Mapping[str, Any]) -> Path | None:
    from gym_core.operations import storage

    if not (name := _text(given, "input")):
        return None
    file = find_file(name, [Path.cwd()], "task file")
    storage.check_upload(file, _text(given, "split") or None)
    return file


def _check_can_ask(given: Mapping[str, Any]) -> None:
    if not (_is_on(given, "yes") or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("This deletes a dataset, and there is no terminal on which to ask. Give --yes to go ahead.")


def _confirmed(given: Mapping[str, Any], question: str) -> bool:
    return _is_on(given, "yes") or confirmed(question)


def _describe_upload(facts: Mapping[str, Any]) -> str:
    said = ("address", "dataset", "revision", "files", "sha256")
    more = [f"\n  {key.replace('_', ' ')}: {value}" for key, value in facts.items() if key not in said]
    return f"Uploaded {', '.join(facts['files'])} to {facts['address']}{''.join(more)}"
