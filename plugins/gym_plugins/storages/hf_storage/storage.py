"""Datasets on the Hugging Face Hub, through its own client."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import yaml
from huggingface_hub import CommitOperationAdd, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError

from gym_core import GymError, Storage
from gym_plugins.storages.hf_storage.card import choose_config, declared_splits
from gym_plugins.storages.hf_storage.faults import explained
from gym_plugins.storages.hf_storage.naming import Options, collection, repo_id

log = logging.getLogger(__name__)

_CARD = "README.md"
_NEW_CARD = b"---\ntags:\n- rl-environment\n- nemo-gym\n---\n"  # The Hub finds data in this format by these tags.


class Hub(Storage):
    Config = Options
    config: Options
    name_pattern = r"(?:datasets/)?[^/@]+/[^/@]+"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        # Its own handler would print each warning a second time, with the signature of a download's URL.
        logging.getLogger("huggingface_hub").handlers.clear()
        token = self.config.hf_token.get_secret_value().strip() if self.config.hf_token else None
        self._api = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None, token=token or None)
        self._listings: dict[tuple[str, str | None], dict[str, RepoFile]] = {}

    def files(self, dataset: str, revision: str | None) -> dict[str, str]:
        return {name: one.lfs.sha256 if one.lfs else one.blob_id for name, one in self._list(dataset, revision).items()}

    def splits(self, dataset: str, revision: str | None, subset: str | None) -> Mapping[str, Sequence[str]]:
        if not (configs := self._card(dataset, revision).get("configs")):
            return super().splits(dataset, revision, subset)
        config = choose_config(configs, subset)
        if config.get("data_files"):
            return declared_splits(config, self._list(dataset, revision))
        return super().splits(dataset, revision, config.get("data_dir"))

    def download(self, dataset: str, revision: str | None, file: str, target: Path) -> None:
        listing = self._list(dataset, revision)
        if file not in listing:
            raise GymError(f"there is no such file. It has: {', '.join(list(listing)[:20])}.")
        # Not through the client's cache, which would keep a second copy of everything.
        with explained(), tempfile.TemporaryDirectory(dir=target.parent) as folder:
            repo = repo_id(dataset, self.config)
            saved = self._api.hf_hub_download(repo, file, repo_type="dataset", revision=revision, local_dir=folder)
            Path(saved).replace(target)
        # All files are checked against one listing, so shards of two commits are never mixed.
        if not _matches(target, listing[file]):
            raise GymError("its checksum is not the listed one. It was damaged, or has just changed. Try again.")

    def upload(self, dataset: str, revision: str | None, files: Mapping[str, Path]) -> dict[str, Any]:
        options = self.config
        repo = repo_id(dataset, options)
        collection_id = collection(repo, options)
        with explained():
            self._api.create_repo(repo, repo_type="dataset", private=True, exist_ok=True)
            card = {} if _CARD in self._list(repo, revision) else {_CARD: _NEW_CARD}
            contents: dict[str, Path | bytes] = {**card, **files}
            commit = self._api.create_commit(
                repo,
                [CommitOperationAdd(name, content) for name, content in contents.items()],
                commit_message=options.commit_message or f"Upload {', '.join(files)}"[:200],
                commit_description=options.commit_description,
                repo_type="dataset",
                revision=revision,
                create_pr=options.create_pr,
            )
            self._listings.clear()
            try:
                if collection_id:
                    self._api.add_collection_item(collection_id, repo, "dataset", exists_ok=True)
            except HfHubHTTPError as error:
                log.warning(
                    "It is uploaded, but the collection %s answered %s.", collection_id, error.response.status_code
                )
        return {"dataset": repo, "revision": commit.oid, "pull_request": commit.pr_url}

    def remove(self, dataset: str) -> None:
        if dataset.count("/") != 1:  # What is deleted must be what the question named.
            raise GymError("give the whole name, as in --repo-id ORG/NAME.")
        with explained():
            self._api.delete_repo(dataset, repo_type="dataset")

    def _list(self, dataset: str, revision: str | None) -> dict[str, RepoFile]:
        repo = repo_id(dataset, self.config)
        if (repo, revision) not in self._listings:
            with explained():
                tree = self._api.list_repo_tree(repo, recursive=True, repo_type="dataset", revision=revision)
                self._listings[repo, revision] = {one.path: one for one in tree if isinstance(one, RepoFile)}
        return self._listings[repo, revision]

    def _card(self, dataset: str, revision: str | None) -> Mapping[str, Any]:
        if _CARD not in self._list(dataset, revision):
            return {}
        with tempfile.TemporaryDirectory() as folder:
            self.download(dataset, revision, _CARD, Path(folder, _CARD))
            try:
                return huggingface_hub.metadata_load(Path(folder, _CARD)) or {}
            except (yaml.YAMLError, ValueError):
                raise GymError(f"the header of its {_CARD} is not valid YAML. Name one of its files.") from None


def _matches(path: Path, listed: RepoFile) -> bool:
    """Return True if a file has its listed hash: SHA-256 for a large file, and git's blob id for a small one."""
    digest = hashlib.sha256() if listed.lfs else hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    with path.open("rb") as file:
        hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest() == (listed.lfs.sha256 if listed.lfs else listed.blob_id)
