"""Moving datasets to and from storages."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.cli.flags import Flag, argument, switch, value

_STORAGE = value("--storage", "NAME", "One of those in gym list storages. Default: hf.")
_NAME = value("--name", "NAME", "The dataset's name in the storage.")
_REPO_ID = value("--repo-id", "ORG/NAME", "The dataset's name on the Hugging Face Hub.")
_YES = switch("-y --yes", "Delete without asking.")
_SENDING = (
    value("--split", "SPLIT", "With train, every row of the file must have a prompt."),
    switch("--create-pr", "On the Hub: open a pull request, in place of a commit."),
    _YES,
)
_UPLOAD_KEYS = {"input_jsonl_fpath": "input", "resource_config_path": "resource_config_path", "version": "version"}


def _command(function: str, summary: str, example: str, own: tuple[Flag, ...], **keys: str) -> Command:
    """An override that is no flag's is an option of the storage."""
    keys |= {"dataset_name": "name", "config_paths": "config", **{flag.key: flag.key for flag in own}}
    target = f"gym_core.cli.dataset_storing:{function}"
    return Command(target, summary, example, (*own, flags.SEARCH_DIR, flags.JSON), settings=True, keys=keys)


COMMANDS = {
    "dataset download": _command(
        "download",
        "Download a dataset's splits as JSON Lines, or one of its files.",
        "gym dataset download hf://openai/gsm8k/main --split test -o test.jsonl",
        (
            argument("address", "STORAGE://DATASET[@REVISION][/FILE or /SUBSET], in place of the next five flags."),
            _STORAGE,
            _REPO_ID,
            _NAME,
            value("--revision", "REVISION", "A branch, tag or commit; in GitLab, a version. Default: the newest."),
            value("--artifact", "FILE", "One file of the dataset."),
            value("--split", "SPLIT", "One split, such as train."),
            value("-o --output", "PATH", "The file to write."),
            value("--output-dir", "DIR", "The folder to write to. Each split becomes SPLIT.jsonl."),
        ),
        version="version",
        artifact_fpath="artifact",
        output_fpath="output",
        output_dirpath="output_dir",
    ),
    "dataset upload": _command(
        "upload",
        "Upload a task file to a storage.",
        "gym dataset upload --repo-id my-org/arithmetic -i train.jsonl",
        (
            _STORAGE,
            value("-i --input", "PATH", "The task file. It keeps its name."),
            _REPO_ID,
            _NAME,
            value("--revision", "REVISION", "A branch; in GitLab, a version such as 0.0.1."),
            *_SENDING,
        ),
        delete_from_gitlab="delete_from_gitlab",
        **_UPLOAD_KEYS,
    ),
    "dataset migrate": _command(
        "migrate",
        "Copy a dataset out of GitLab, verify the copy, and then delete the original.",
        "gym dataset migrate --name arithmetic --repo-id my-org/arithmetic",
        (
            value("--name", "NAME", "The dataset's name in GitLab."),
            value("--storage", "NAME", "Where it goes. Default: hf."),
            _REPO_ID,
            value("--revision", "BRANCH", "The branch that it goes to."),
            value("-i --input", "PATH", "Upload only this copy of its file. Default: all files of all versions."),
            *_SENDING,
        ),
        **_UPLOAD_KEYS,
    ),
    "dataset rm": _command(
        "remove",
        "Delete a dataset from a storage, with all its revisions.",
        "gym dataset rm --name arithmetic",
        (value("--storage", "NAME", "One of those in gym list storages. Default: gitlab."), _NAME, _REPO_ID, _YES),
    ),
}
