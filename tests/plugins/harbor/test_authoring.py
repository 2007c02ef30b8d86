"""`init` and `publish`, and what Harbor itself makes of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core import GymError, evaluate
from gym_plugins.hosts.harbor.publish import publish
from gym_plugins.hosts.harbor.scaffold import init
from gym_plugins.hosts.harbor.source import Folders

ROOT = Path(__file__).parents[3]
LOAD = """
import json, sys
from pathlib import Path
from harbor.models.dataset.manifest import DatasetManifest
from harbor.models.task.task import Task
DatasetManifest.from_toml_file(sys.argv[1])
print(json.dumps({one.name: Task(one).instruction for one in Path(sys.argv[2]).iterdir() if Task.is_valid_dir(one)}))
"""


def load(target):
    return Folders().load(str(target), lambda name: True)


def test_init_never_overwrites_and_takes_an_image():
    init("demo", root="sets", image="ubuntu:24.04")
    assert Path("sets/demo/hello/environment/Dockerfile").read_text().startswith("FROM ubuntu:24.04\n")
    for given, message in [({"root": "sets"}, "exists already"), ({"image": "a\nRUN b"}, "--image takes")]:
        with pytest.raises(GymError, match=message):
            init("demo", **given)
    assert [one.name for one in Path().iterdir()] == ["sets"]


def test_published_tasks_are_plain_and_grade_alike():
    init("set", parameterized=True)
    template = Path("set/instruction.template.md")
    template.write_text(f"<!-- canary -->\n{template.read_text()}")
    publish("set", "out")
    assert Path("out/hello-moon/instruction.md").read_text() == (
        "<!-- canary -->\nCreate the file /app/hello.txt, with the one line: Hello, moon!\n"
    )
    assert sorted(one.name for one in Path("out").iterdir()) == ["hello", "hello-moon"]
    assert [evaluate(target="out", agent=agent, output=agent).mean_reward for agent in ("oracle", "noop")] == [1, 0]
    with pytest.raises(GymError, match="exists already"):
        publish("set", "out")


def test_nothing_is_published_unless_all_is(make_task):
    make_task("set/good"), make_task("set/bad", {"tests/test.sh": None})
    with pytest.raises(GymError, match="bad: it has no tests/test"):
        publish("set", "out")
    assert not Path("out").exists()


@pytest.fixture
def beside_harbor(shared):
    """Runs a command where Harbor is on the PATH, and only loopback exists."""
    programs = ROOT / "build/exports/bin"
    assert (programs / "harbor").exists(), "run `make test-full`, which builds build/exports"
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "HARBOR_TELEMETRY": "off"}

    def run(*command, status=0):
        done = subprocess.run([shared / "bin/loopback-only", *command], env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.mark.full
@pytest.mark.parametrize(
    "source", ["plain", "parameterized", ROOT / "examples/harbor-tasks"], ids=lambda one: Path(one).name
)
def test_harbor_accepts_what_we_publish(beside_harbor, source):
    init("plain"), init("parameterized", parameterized=True)
    command = [Path(sys.executable).with_name("gym"), "dataset", "publish", "--harbor", source, "-o", "out", "--json"]
    assert json.loads(beside_harbor(*command).stdout)["checked_by_harbor"]
    theirs = json.loads(beside_harbor("python", "-c", LOAD, Path(source, "dataset.toml"), "out").stdout)
    assert theirs == {name: row["input"] for name, row in load(source).rows.items()}


@pytest.mark.full
def test_what_harbor_refuses_is_not_published(beside_harbor, make_task):
    make_task("task", {"task.toml": '[task]\nname = "no-organization"'})
    command = [Path(sys.executable).with_name("gym"), "dataset", "publish", "--harbor", "task", "-o", "out"]
    assert "org/name" in beside_harbor(*command, status=1).stderr
    assert [one.name for one in Path().iterdir()] == ["task"]


@pytest.mark.full
@pytest.mark.parametrize("mode", [[], ["--verifier-mode", "shared"]], ids=["separate", "shared"])
def test_we_load_and_run_what_harbor_init_makes(beside_harbor, write, mode):
    extras = ["--include-canary-strings", "--include-standard-metadata", *mode]
    beside_harbor("harbor", "init", "--task", "org/default", *extras)
    beside_harbor("harbor", "init", "--task", "org/plain", "--no-pytest", *extras)
    assert "instruction is empty" in load("default").unloadable["default"]
    additions = {
        "default/instruction.md": "Make done.",
        "plain/instruction.md": "Make done.",
        "plain/solution/solve.sh": "\ntouch /logs/artifacts/done",
        "plain/tests/test.sh": "\nls /logs/artifacts | wc -l > /logs/verifier/reward.txt",
    }
    write({name: Path(name).read_text() + text for name, text in additions.items()})
    assert load("default").rows["default"]["input"] == "Make done."
    assert len(load("default").machines["default"]) == (1 if mode else 2)
    assert [evaluate(target="plain", agent=agent, output=agent).mean_reward for agent in ("oracle", "noop")] == [1, 0]
