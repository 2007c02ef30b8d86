import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from gym_core import GymError
from gym_plugins.hosts.harbor.pull import pull
from gym_plugins.hosts.harbor.scaffold import init
from gym_plugins.hosts.harbor.source import Folders

HOME = Path("environments/harbor")


def git(*words, stdin=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", "repo", *identity, *words], input=stdin, text=True).strip()


def commit():
    git("add", "--all")
    git("commit", "--quiet", "--message", "Change")
    return git("rev-parse", "HEAD")


def instructions(target):
    return {name: row["input"] for name, row in Folders().load(target, lambda name: True).rows.items()}


def register(*releases):
    rows = [
        {"name": "box", "version": version, "description": "", "tasks": [{"git_url": "repo", **task}]}
        for version, task in releases
    ]
    Path("registry.json").write_text(json.dumps(rows))


@pytest.fixture
def commits(make_task):
    """Two commits of `repo`, in which the task `one` says `old` and then `new`."""
    make_task("repo/tasks/one", {"instruction.md": "old", ".gitattributes": "tests export-ignore\n* eol=crlf"})
    make_task("repo/other/two")
    Path("repo/tasks/one/tests/test.sh").chmod(0o755)
    Path("repo/tasks/one/tests/link").symlink_to("../instruction.md")
    git("init", "--quiet")
    first = commit()
    git("tag", "--annotate", "--message", "First", "v1")
    Path("repo/tasks/one/instruction.md").write_text("new")
    return first, commit()


@pytest.mark.parametrize("filters", ["true", "false"])
def test_a_pull_is_the_commits_files_and_says_which(gym, commits, filters):
    git("config", "uploadpack.allowFilter", filters)
    assert f"1 task folder, at commit {commits[1]}" in gym("dataset", "pull", Path("repo").resolve().as_uri()).stdout
    assert json.loads((HOME / "repo/pulled.json").read_text())["tasks"]["one"]["commit"] == commits[1]
    rows = [Folders().load(target, lambda name: True).rows for target in ("./repo", f"{HOME}/repo")]
    assert rows[0] == rows[1] != {}
    assert sorted(one.name for one in HOME.glob("repo/*")) == ["one", "pulled.json"]


def test_a_ref_and_a_folder_can_be_named(commits):
    for number, ref in enumerate(["v1", commits[0], commits[0][:8]]):
        assert pull(f"repo#{ref}", name=f"n{number}")["tasks"]["one"]["commit"] == commits[0]
        assert instructions(f"n{number}") == {"one": "old"}
    assert pull("repo#:other/")["tasks"].keys() == instructions("other").keys() == {"two"}
    assert pull("repo#v1:tasks/one")["folder"] == str(HOME / "one")


def test_nothing_is_replaced_unasked(commits, make_task):
    pull("repo#v1", name="box")
    with pytest.raises(GymError, match=r"was pulled from .*#v1"):
        pull("repo", name="box")
    assert "is here already" in pull("repo#v1", name="box")["message"]
    with pytest.raises(GymError, match="Cannot fetch"):
        pull("repo#nothing", name="box", overwrite=True)
    assert instructions("box") == {"one": "old"}
    pull("repo", name="box", overwrite=True)
    assert instructions("box") == {"one": "new"}
    make_task(HOME / "mine/task")
    with pytest.raises(GymError, match="files that were not pulled"):
        pull("repo", name="mine", overwrite=True)


def test_a_registrys_dataset_is_pulled_on_first_use(commits):
    task = {"name": "org/one", "path": "./tasks/one"}
    register(("1.10", task), ("1.9", task | {"git_commit_id": commits[0]}))
    assert (instructions("harbor:box@1.9"), instructions("harbor:box")) == ({"org-one": "old"}, {"org-one": "new"})
    assert json.loads((HOME / "box/pulled.json").read_text())["tasks"]["org-one"]["commit"] == commits[1]
    for reference, message in [("harbor:bax", "Did you mean 'box'"), ("harbor:box@2", "It has: 1.10, 1.9")]:
        with pytest.raises(GymError, match=message):
            pull(reference)
    Path("registry.json").unlink()
    assert instructions("harbor:box@1.9") == {"org-one": "old"}


def test_a_registry_on_a_server_cannot_name_this_machines_repositories(commits):
    register(("1", {"name": "one", "path": "tasks/one"}))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=".")) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for file, message in [("registry.json", "on this machine"), ("none", "HTTP 404"), ("", "not a registry.json")]:
            with pytest.raises(GymError, match=message):
                pull("harbor:box", registry=f"http://127.0.0.1:{server.server_port}/{file}")
        server.shutdown()


def test_a_dataset_can_name_its_source(commits, write):
    settings = '[gym]\nsource = "../../../repo#v1"\n'
    write({HOME / "entry/dataset.toml": settings, HOME / "entry/README.md": "Mine."})
    assert instructions("entry") == {"one": "old"}
    write({HOME / "entry/dataset.toml": settings.replace("#v1", "")})
    with pytest.raises(GymError, match="was pulled from"):
        instructions("entry")
    pull("entry", overwrite=True)
    assert (instructions("entry"), (HOME / "entry/README.md").read_text()) == ({"one": "new"}, "Mine.")


def test_a_parameterized_dataset_is_pulled_whole():
    init("repo", parameterized=True)
    git("init", "--quiet")
    commit()
    pull("repo", name="box")
    assert instructions("box").keys() == {"hello", "hello-moon"}


def tree(*lines):
    return git("mktree", "--missing", stdin="".join(f"{line}\n" for line in lines))


def blob(text):
    return git("hash-object", "-w", "--stdin", stdin=text)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (lambda: [f"120000 blob {blob('/etc/passwd')}\ta"], "leads out"),
        (lambda: [f"120000 blob {blob('../pulled.json')}\ta"], "leads out"),
        (lambda: [f"120000 blob {blob('.')}\ta", f"120000 blob {blob('a/..')}\tb"], "leads out"),
        (lambda: ["040000 tree " + tree(f"100644 blob {blob('x')}\tescaped") + "\t.."], "leads out|Cannot fetch"),
        (lambda: ["040000 tree " + tree(f"100644 blob {blob('x')}\tconfig") + "\t.git"], "repository|Cannot fetch"),
        (lambda: [f"160000 commit {'1' * 40}\tinner"], "submodule"),
    ],
    ids=["absolute", "upward", "chained", "dots", "git", "submodule"],
)
def test_nothing_in_a_repository_leads_out(entries, message):
    Path("repo").mkdir()
    git("init", "--quiet")
    task = tree(f"100644 blob {blob('')}\ttask.toml", *entries())
    git("update-ref", "HEAD", git("commit-tree", "-m", "Add", tree(f"040000 tree {task}\tone")))
    with pytest.raises(GymError, match=message):
        pull("repo")
    assert list(HOME.iterdir()) == []


def commit_nested(content, depth):
    """A task of ten to the power of `depth` files, all the same, which git stores once."""
    Path("repo").mkdir()
    git("init", "--quiet")
    entry = f"100644 blob {blob(content)}"
    for _ in range(depth):
        entry = "040000 tree " + tree(*(f"{entry}\t{number}" for number in range(10)))
    task = tree(f"100644 blob {blob('')}\ttask.toml", f"{entry}\ta")
    git("update-ref", "HEAD", git("commit-tree", "-m", "Add", task))


def test_tasks_that_would_fill_the_disk_are_not_written(monkeypatch):
    commit_nested("x" * 2**20, 1)
    usage = shutil.disk_usage(".")._replace(free=5 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(GymError, match="take 10 MB, and this disk has 5 MB free"):
        pull("repo")
    assert list(HOME.iterdir()) == []


def test_an_endless_listing_is_broken_off(monkeypatch):
    commit_nested("x", 10)
    monkeypatch.setattr("gym_plugins.hosts.harbor.git._LONGEST_LISTING", 1 << 20)
    with pytest.raises(GymError, match="millions of files"):
        pull("repo")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"name": ".."}, "cannot be a folder's name"),
        ({"path": "../repo/tasks/one"}, "has no task.toml there"),
        ({"git_commit_id": "--upload-pack=touch ran"}, "not a branch"),
        ({"git_url": "ext::touch ran"}, "not allowed"),
        ({"git_url": "--upload-pack=touch ran"}, "Cannot fetch"),
        ({"git_url": "http://token@127.0.0.1:{port}/a.git"}, "holds credentials"),
    ],
)
def test_nor_anything_in_a_registry(commits, serve, task, message):
    task = {key: value.format(port=serve(None).server_port) for key, value in task.items()}
    register(("1", {"name": "one", "path": "tasks/one"} | task))
    with pytest.raises(GymError, match=message):
        pull("harbor:box")
    assert (list(HOME.iterdir()), Path("ran").exists()) == ([], False)
