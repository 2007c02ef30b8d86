"""The authors' repository, which holds tau2's code and data. They publish no package."""

import hashlib
import logging
import os
import shutil
import subprocess
from pathlib import Path

from gym_core import GymError, cache_folder, scratch_folder, scrub

log = logging.getLogger(__name__)

REPOSITORY = "https://github.com/sierra-research/tau2-bench"
TAG = "v1.0.1"
COMMIT = "fc0055dc4e0a316c3f83133267fbd6faaa770992"
"""`worker.py` replaces a few of this version's functions. Read a new version's code before pinning it."""
CHECKSUM = "b3ba94972eb1b66b1c8bbf7d90a6e13662e782524289f623d0888af412ce4508"
"""The result of `checksum` for that commit."""

_FILES = (
    "src/tau2/**/*.py",
    "data/tau2/user_simulator/*.md",
    "data/tau2/domains/*/*.md",
    "data/tau2/domains/*/*.toml",
    "data/tau2/domains/*/db.json",
    "data/tau2/domains/*/tasks.json",
    "data/tau2/domains/*/split_tasks.json",
    "data/tau2/domains/banking_knowledge/documents/*.json",
    "data/tau2/domains/banking_knowledge/prompts/**/*.md",
    "data/tau2/domains/banking_knowledge/tasks/*.json",
)
"""The files that a run reads. Most of the repository is recordings and audio."""
_HOW_TO_CLONE = f"git clone --depth 1 --branch {TAG} {REPOSITORY}"


def pinned_checkout(given: Path | None) -> Path:
    """Return a folder with the pinned files: the given one, or else one that is fetched into the cache."""
    if given:
        folder = given.expanduser().absolute()
        if not (folder / "src/tau2").is_dir():
            raise GymError(f"{folder} is no checkout of tau2-bench: it has no src/tau2. Make one with: {_HOW_TO_CLONE}")
        advice = f"Make one that has them with: {_HOW_TO_CLONE}"
    else:
        folder = cache_folder() / "benchmarks" / f"tau2-{COMMIT[:12]}"
        if not folder.exists():
            _fetch(folder)
        advice = "Delete that folder, and it is fetched again."
    if checksum(folder) != CHECKSUM:
        raise GymError(f"The code and data in {folder} are not those of tau2-bench {TAG}. {advice}")
    return folder


def checksum(folder: Path) -> str:
    """Return a SHA-256 over the names and contents of the files that a run reads."""
    digest = hashlib.sha256()
    for name in sorted(file.relative_to(folder).as_posix() for pattern in _FILES for file in folder.glob(pattern)):
        digest.update(name.encode() + b"\0" + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()


def _fetch(folder: Path) -> None:
    log.info("Fetching tau2-bench %s from %s", TAG, REPOSITORY)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder.parent) as scratch:
        draft = scratch / "checkout"
        draft.mkdir()
        _git(draft, "init", "--template=")
        _git(draft, "remote", "add", "origin", REPOSITORY)
        _git(draft, "sparse-checkout", "set", "--no-cone", "/LICENSE", *(f"/{pattern}" for pattern in _FILES))
        _git(draft, "fetch", "--depth=1", "--filter=blob:none", "origin", COMMIT)
        _git(draft, "checkout", COMMIT)
        shutil.rmtree(draft / ".git")
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another run was quicker.
                raise


def _git(folder: Path, *arguments: str) -> None:
    command = ["git", "-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null", *arguments]
    # In a git hook, the variables would point at the user's own repository.
    variables = {name: one for name, one in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    variables |= {"GIT_INDEX_FILE": str(folder / ".git/index"), "GIT_TERMINAL_PROMPT": "0"}
    try:
        subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = "git is not installed" if isinstance(error, FileNotFoundError) else scrub(error.stderr.strip())[-300:]
        raise GymError(
            f"Cannot fetch tau2-bench ({cause}). Try again, or run `{_HOW_TO_CLONE}` elsewhere, and name a copy of "
            "that folder with +environment_options.checkout=DIR."
        ) from None
