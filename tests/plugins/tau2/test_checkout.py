"""Getting tau2's repository, from a small stand-in for it, and what is refused before anything is fetched."""

import shutil
import subprocess
from pathlib import Path

import pytest

from gym_core import GymError
from gym_plugins.benchmarks.tau2 import checkout

READ = {"src/tau2/__init__.py": "", "src/tau2/runner/build.py": "pass\n", "data/tau2/domains/airline/db.json": "{}"}
UNREAD = {"data/tau2/results/final/run.json": "[]", "web/index.html": "<p>"}


def git(*arguments):
    command = ["git", "-C", "origin", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture
def origin(write, monkeypatch):
    """A repository whose first commit is the pinned one, and whose second changes the data."""
    write({f"origin/{name}": text for name, text in (READ | UNREAD).items()})
    git("init")
    git("config", "uploadpack.allowFilter", "true")
    git("add", ".")
    git("commit", "-m", "Release")
    folder = Path("origin").absolute()
    monkeypatch.setattr(checkout, "REPOSITORY", folder.as_uri())
    monkeypatch.setattr(checkout, "COMMIT", git("rev-parse", "HEAD"))
    monkeypatch.setattr(checkout, "CHECKSUM", checkout.checksum(folder))
    write({"origin/data/tau2/domains/airline/db.json": "[]"})
    git("commit", "-am", "Later")
    return folder


def test_only_the_pinned_files_that_a_run_reads_are_fetched_and_only_once(origin):
    folder = checkout.pinned_checkout(None)
    assert {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()} == READ
    shutil.rmtree(origin)
    assert checkout.pinned_checkout(None) == folder
    (folder / "src/tau2/runner/build.py").unlink()
    with pytest.raises(GymError, match="Delete that folder"):
        checkout.pinned_checkout(None)


def test_a_named_checkout_must_have_the_pinned_files(origin):
    with pytest.raises(GymError, match=r"not those of tau2-bench v1\.0\.1.*git clone"):
        checkout.pinned_checkout(origin)
    with pytest.raises(GymError, match="has no src/tau2"):
        checkout.pinned_checkout(origin / "data")
    git("checkout", "HEAD~")
    assert checkout.pinned_checkout(Path("origin")) == origin


def test_a_failed_fetch_names_the_option_and_leaves_nothing(origin, monkeypatch):
    origin.rename("away")
    with pytest.raises(GymError, match=r"(?s)Cannot fetch.*environment_options\.checkout=DIR"):
        checkout.pinned_checkout(None)
    Path("away").rename(origin)
    with monkeypatch.context() as patch, pytest.raises(GymError, match="git is not installed"):
        patch.setenv("PATH", "")
        checkout.pinned_checkout(None)
    assert checkout.pinned_checkout(None).is_dir()


@pytest.mark.parametrize(
    ("benchmark", "has_user", "flags", "message"),
    [
        ("tau2/airline", False, (), "needs a user model"),
        ("tau2/retail", True, (), "needs a judge model"),
        ("tau2/banking", True, (), "needs a judge model"),
        ("tau2", True, (), "needs a judge model"),
        ("tau2/telecom", True, ("--split", "train"), "no split 'train'"),
        ("tau2/banking", True, ("+environment_options.retrieval=terminal_use",), "'bm25', 'full_kb'"),
    ],
)
def test_a_bad_run_is_refused_before_anything_is_fetched(gym, saying, monkeypatch, benchmark, has_user, flags, message):
    monkeypatch.setattr(checkout, "REPOSITORY", Path("nowhere").absolute().as_uri())
    model = saying("Hello.")
    user = [f"+models.user.model_url={model[1]}"] if has_user else []
    done = gym("eval", "run", "--benchmark", benchmark, *model, *user, *flags, status=None)
    assert done.returncode
    assert message in done.stderr
