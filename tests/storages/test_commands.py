"""What the commands do, whichever the storage."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from gym_core.contracts.storage import splits_by_name
from tests.storages.fixtures import configure, jsonl, on_disk
from tests.storages.services import DAMAGED

OLD, NEW, TEST = (jsonl({"input": word}) for word in ("Old?", "New?", "Test?"))
MIGRATE = "dataset migrate --name sums --repo-id org/sums"


@pytest.fixture
def both(hub, gitlab):
    configure(hf_token=hub.TOKEN)
    gitlab.add("sums", "0.0.1", {"train.jsonl": OLD})


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("download --repo-id a/b", 2, "either --output FILE or --output-dir"),
        ("download --repo-id a/b -o x --output-dir y", 2, "either --output FILE or --output-dir"),
        ("download -o x", 2, "--repo-id ORG/NAME"),
        ("download a/b -o x", 2, "as in hf://a/b"),
        ("download https://hub.example/datasets/a/b -o x", 2, "as in hf://ORG/NAME"),
        ("download hf://a -o x", 2, "whole name"),
        ("download hf://a/b --revision main -o x", 2, "Drop their flags"),
        ("download --repo-id a/b --artifact f.jsonl --split train -o x", 2, "either a file"),
        ("download --repo-id a/b -o x.csv", 2, "should end in .jsonl"),
        ("download --repo-id a/b -o .", 2, "is a folder"),
        ("download --repo-id a/b --artifact ../f.jsonl --output-dir x", 1, "not a path inside"),
        ("download --storage gitlub --name a -o x", 2, "Did you mean 'gitlab'"),
        ("download hf://a/b -o x +hf_tokn=x", 2, "Did you mean 'hf_token'"),
        ("upload --repo-id a/b", 2, "with --input"),
        ("upload --repo-id a/b -i rows.json", 1, "Did you mean 'rows.jsonl'"),
        ("upload --repo-id a/b -i empty.jsonl", 1, "no rows"),
        ("upload --repo-id a/b -i broken.jsonl", 1, "broken.jsonl, line 2"),
        ("upload --repo-id a/b -i rows.jsonl --split train", 1, "line 1: a row for training needs"),
        ("rm --name sums", 2, "Give --yes"),
        ("migrate --name sums --repo-id a/b", 2, "Give --yes"),
        ("migrate --name sums --storage gitlab --yes", 2, "another --storage"),
    ],
)
def test_a_mistake_is_told_before_any_request(hub, gitlab, cli, write, words, status, said):
    write({"rows.jsonl": jsonl({"q": 1}), "empty.jsonl": "", "broken.jsonl": OLD + "{"})
    assert said in cli(f"dataset {words}", status).stderr
    assert not hub.asked and not gitlab.asked and len(on_disk()) == 3


@pytest.mark.parametrize(("typed", "is_kept"), [("y\n", False), ("YES\n", False), ("\n", True), ("", True)])
def test_rm_asks_first(gitlab, cli, typed, is_kept):
    gitlab.add("sums", "0.0.1", {})
    done = cli("dataset rm --name sums --json", typed=typed)
    assert "Delete gitlab://sums for good" in done.stderr
    assert json.loads(done.stdout)["deleted"] is not is_kept and bool(gitlab.models) is is_kept


def test_migrate_moves_every_file_of_every_version(both, hub, gitlab, cli):
    gitlab.add("sums", "0.0.2", {"train.jsonl": NEW, "test.jsonl": TEST})
    gitlab.add("sums2", "0.0.1", {"train.jsonl": NEW})
    done = cli(MIGRATE, typed="y\n")
    assert "is verified. Delete gitlab://sums" in done.stderr and gitlab.models == {"sums2"}
    assert hub.repos["org/sums"].files["__versions__/0.0.1/train.jsonl"] == OLD.encode()
    cli("dataset download hf://org/sums --output-dir out")
    assert [json.loads(Path(f"out/{one}.jsonl").read_text())["input"] for one in ("train", "test")] == ["New?", "Test?"]


@pytest.mark.parametrize(
    ("route", "fault", "said"),
    [
        ("/commit/", (403, {"error": "No write access"}), "answered 403"),
        ("GET .*/resolve/.*/train.jsonl", DAMAGED, "checksum"),
    ],
)
def test_migrate_deletes_nothing_that_it_has_not_read_back(both, hub, gitlab, cli, route, fault, said):
    hub.fail(route, fault)
    assert said in cli(f"{MIGRATE} --yes", 1).stderr and not gitlab.requests("DELETE")


def test_migrate_notices_a_storage_that_keeps_other_bytes(both, hub, gitlab, cli):
    def commit():
        number = hub.add("org/sums", {"train.jsonl": NEW})
        return 200, {"commitOid": number, "commitUrl": f"{hub.url}/datasets/org/sums/commit/{number}"}

    hub.fail("/commit/", commit)
    assert "another checksum. Nothing was deleted" in cli(f"{MIGRATE} --yes", 1).stderr and gitlab.models


def test_migrate_keeps_what_was_uploaded_meanwhile(both, hub, gitlab, cli):
    hub.fail("/commit/", lambda: gitlab.add("sums", "0.0.2", {"train.jsonl": NEW}))
    assert "has changed since it was copied" in cli(f"{MIGRATE} --yes", 1).stderr and gitlab.models


def test_migrate_keeps_the_original_of_a_pull_request_and_when_told_to(both, gitlab, cli):
    assert "Once the pull request is merged: gym dataset rm --name sums" in cli(f"{MIGRATE} --create-pr").stdout
    assert "Kept gitlab://sums" in cli(MIGRATE, typed="n\n").stdout and gitlab.models


def test_migrate_with_a_file_of_the_user_s_deletes_only_if_that_is_the_original(both, hub, gitlab, cli, write):
    configure(hf_organization="org")
    command = "dataset upload +dataset_name=sums +input_jsonl_fpath=mine.jsonl +delete_from_gitlab=true --yes"
    write({"mine.jsonl": NEW})
    assert "no copy of gitlab://sums@0.0.1/train.jsonl" in cli(command, 1).stderr and gitlab.models
    write({"mine.jsonl": OLD})
    assert "Deleted gitlab://sums" in cli(command).stdout and not gitlab.models


def test_keys_may_come_from_a_config_but_consent_may_not(hub, cli, write):
    config = {"hf_token": hub.TOKEN, "repo_id": "org/sums", "input_jsonl_fpath": "a.jsonl", "yes": True}
    write({"a.jsonl": OLD, "job.yaml": json.dumps(config)})
    cli("dataset upload +config_paths=[job.yaml]")
    cli("dataset upload +config_paths=[job.yaml] --repo-id org/other")
    assert "Give --yes" in cli("dataset rm +config_paths=[job.yaml]", 2).stderr
    assert [repo.files["a.jsonl"] for repo in hub.repos.values()] == [OLD.encode()] * 2


def test_a_storage_of_one_method(cli, write):
    write(
        {
            "gym.yaml": "storages: {shelf: {target: 'gym_shelf:Shelf', description: Files}}",
            "gym_shelf.py": """
                from gym_core import Storage

                class Shelf(Storage):
                    def download(self, dataset, revision, file, target):
                        target.write_text(f"{dataset} {revision} {file}")
                """,
        }
    )
    cli("dataset download shelf://sums@2/a/b.jsonl --output-dir out")
    assert Path("out/b.jsonl").read_text() == "sums 2 a/b.jsonl"
    assert "does not offer that" in cli("dataset rm --storage shelf --name sums --yes", 1).stderr


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        (["a.jsonl", "b.jsonl", "a_metrics.json", "README.md"], {"train": ["a.jsonl", "b.jsonl"]}),
        (["train.csv", "train.parquet", "my_dev1.csv"], {"train": ["train.parquet"], "validation": ["my_dev1.csv"]}),
        (["Train.csv", "TEST.CSV"], {"train": ["Train.csv"], "test": ["TEST.CSV"]}),
        (["test/train.json", "contest.json"], {"test": ["test/train.json"]}),
        (["data/hard-00000-of-00001.parquet", "train.csv"], {"hard": ["data/hard-00000-of-00001.parquet"]}),
    ],
)
def test_names_decide_the_splits(files, splits):
    assert splits_by_name(files) == splits


def on_a_terminal(command, typed=b""):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    program, *words = command.split()
    environment = os.environ | {"TERM": "xterm"}
    arguments = [Path(sys.executable).with_name(program), *words]
    process = subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    os.write(ours, typed)
    shown = b""
    with contextlib.suppress(OSError):  # The terminal has closed.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()


@pytest.mark.full
def test_the_legacy_scripts_on_a_terminal(hub, gitlab, write):
    write({"train.jsonl": OLD, "resources_servers/s/configs/s.yaml": "s: {resources_servers: {s: {domain: math}}}"})
    configure(hf_token=hub.TOKEN, hf_organization="org", hf_dataset_prefix="My")
    sending = "+input_jsonl_fpath=train.jsonl +resource_config_path=resources_servers/s/configs/s.yaml"
    for name in ("a", "b"):
        on_a_terminal(f"ng_upload_dataset_to_gitlab +dataset_name={name} +version=0.0.1 +input_jsonl_fpath=train.jsonl")
    keys = "+dataset_name=a +version=0.0.1 +artifact_fpath=train.jsonl +output_fpath=one.jsonl"
    assert "100%" in on_a_terminal(f"ng_download_dataset_from_gitlab {keys}")
    on_a_terminal(f"nemo_gym_upload_dataset_to_hf {sending}")
    on_a_terminal(f"ng_gitlab_to_hf_dataset +dataset_name=a {sending}", b"y\n")
    on_a_terminal("ng_delete_dataset_from_gitlab +dataset_name=b", b"y\n")
    keys = "+repo_id=org/My-math-a +artifact_fpath=train.jsonl +output_dirpath=two"
    assert "100%" in on_a_terminal(f"ng_download_dataset_from_hf {keys}")
    assert Path("one.jsonl").read_text() == Path("two/train.jsonl").read_text() == OLD
    assert list(hub.repos) == ["org/My-math-s", "org/My-math-a"] and not gitlab.models
