"""From a TARGET to rows."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, evaluate, stream
from gym_plugins.hosts.harbor.config import read_config
from gym_plugins.hosts.harbor.scaffold import init
from gym_plugins.hosts.harbor.source import Folders


def load(target):
    return Folders().load(str(target), lambda name: True)


def test_every_form_of_target_gives_the_same_row(make_task, monkeypatch):
    make_task("set/one", {"instruction.md": "<!-- harbor-canary GUID 1 -->\n# CANARY\n\n# Title\nThe canary.\n"})
    for litter in ("set/.hidden/task.toml", "set/README.md", "set/one/tests/__pycache__/a.pyc", "set/docs/a.md"):
        Path(litter).parent.mkdir(exist_ok=True)
        Path(litter).touch()
    rows = load("set").rows
    assert [row["input"] for row in rows.values()] == ["# Title\nThe canary.\n"]
    shutil.copytree("set", "repository/tasks", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree("set", "environments/harbor/pulled")
    assert [load(one).rows for one in ("set/one/", "repository", "pulled", Path("set").resolve())] == [rows] * 4
    assert [load(one) for one in ("nowhere", "set/docs", "set/README.md", "", "x" * 300)] == [None] * 5
    monkeypatch.chdir("set/one")
    assert (load(".").rows, load(".").name) == (rows, "harbor/one")


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("task/tests/test.sh").write_text("exit"),
        lambda: Path("task/tests/test.sh").chmod(0o755),
        lambda: Path("task/environment/new").mkdir(),
        lambda: Path("task/solution/solve.sh").rename("task/solution/other.sh"),
        lambda: Path("task/task.toml").write_text(""),
        lambda: Path("dataset.toml").write_text("[gym.tasks.task]\ntimeout_multiplier = 2"),
    ],
)
def test_a_row_changes_with_its_task(make_task, change):
    before = load(make_task("task")).rows
    change()
    assert load("task").rows["task"] != before["task"]


def test_a_moved_dataset_resumes_and_an_edited_one_does_not(make_task):
    make_task("set/one"), make_task("set/two")
    run = {"agent": "oracle", "output": "out/rollouts.jsonl", "concurrency": 1}
    with pytest.raises(GymError, match="The task two has changed"):
        for _ in stream(target="set", **run):
            Path("set/two/tests/late").touch()
    with pytest.raises(GymError, match="tasks"):
        evaluate(target="set", resume=True, **run)
    Path("set/two/tests/late").unlink()
    Path("set").rename("moved")
    assert [(one.task.task_name, one.reward) for one in stream(target="moved", resume=True, **run)] == [("two", 1)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ('[[steps]]\nname = "a"', "several steps (steps)"),
        ("[environment]\ngpus = 1", "GPUs (environment.gpus)"),
        ('[environment]\nos = "Windows"', "environment.os"),
        ('[environment]\nnetwork_mode = "allowlist"', 'network_mode = "allowlist"'),
        ('[agent]\nnetwork_mode = "no-network"', "between phases (agent.network_mode)"),
        ('[[environment.mcp_servers]]\nname = "a"', "MCP servers"),
        ("[environment.healthcheck]\nretries = 1", "healthcheck.command: Field required"),
        ('[verifier.environment]\nskills_dir = "/s"', "verifier.environment.skills_dir"),
        ('[[verifier.collect]]\ncommand = "true"', "verifier.collect"),
        ('artifacts = [{source = "/a", service = "db"}]', "artifacts.service"),
        ('artifacts = ["/app/../tests"]', "without '..'"),
        ('schema_version = "2.0"', "only 1.x"),
        ('schema_version = "1.10"\nzebra = 1', "unknown key zebra"),
        ("[agent]\ntimeout_secs = 5", "agent.timeout_secs. Did you mean 'timeout_sec'"),
        ("[agent]\ntimeout = 5", "Did you mean 'timeout_sec'"),
        ("[enviroment]\ncpus = 1", "Did you mean 'environment'"),
        ("memory_mb = 512", "Did you mean 'environment.memory_mb'"),
        ("[agent]\ntimeout_sec = 0", "agent.timeout_sec: Input should be greater than 0"),
        ("[environment]\ncpus = true", "should be a number"),
        ("[environment]\nmemory = 2048", "memory_mb = 2048"),
        ("[environment]\nos = linux", "not valid TOML: Invalid value (at line 2"),
        ({"task.toml": "a = 1".encode("utf-16")}, "Save it as UTF-8"),
        ("[agent]\ntimeout_sec =\xa05", "Retype the no-break space"),
        ({"task.toml": None}, "no task.toml"),
        ({"instruction.md": "<!-- canary -->\n"}, "instruction is empty"),
        ({"environment/docker-compose.yaml": ""}, "Docker Compose"),
        ({"environment/Dockerfile": None}, "no environment/Dockerfile"),
        ({"tests/test.sh": None}, "no tests/test.sh"),
        ({"tests/test.sh": b"#!/bin/sh\r\n"}, "Windows line ends"),
        ({"tests/.harborignore": ""}, ".harborignore is not supported"),
        ({"tests/data": "version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_run_is_refused_by_name(make_task, files, message):
    tasks = load(make_task("task", {"task.toml": files} if isinstance(files, str) else files))
    assert not tasks.rows
    assert message in tasks.unloadable["task"]


@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("environment/key", "../tests/test.sh", "leads out of environment/"),
        ("tests/key", "../../secret", "leads out of the task"),
        ("instruction.md", "../secret", "leads out of the task"),
        ("solution/again", ".", "in a circle"),
    ],
)
def test_no_link_leads_out_of_a_task(make_task, link, target, message):
    Path("secret").write_text("secret")
    (make_task("task", {link: None}) / link).symlink_to(target)
    assert message in load("task").unloadable["task"]


def test_a_link_within_a_task_is_followed(make_task):
    make_task("task", {"environment/data": "0.5", "tests/test.sh": "cp /tests/data /logs/verifier/reward.txt"})
    Path("task/tests/data").symlink_to("../environment/data")
    assert evaluate(target="task", agent="noop", sandbox="bubblewrap").mean_reward == 0.5


@pytest.mark.parametrize(
    "text",
    [
        'version = "1.0"\n[environment]\nmemory = "1.5G"\ncpus = 2\nallow_internet = false\ngpus = 0',
        '\ufeffschema_version = 1.4\r\n[environment]\r\nmemory_mb = "1536"\r\ncpus=2.0\r\nnetwork_mode = "no-network"',
        "environment = {memory = '1536 MB', cpus = 2, allow_internet = false, mcp_servers = []}\nzebra = 1 # Old.",
    ],
)
def test_task_toml_as_people_write_it(make_task, caplog, text):
    (machine,) = load(make_task("task", {"task.toml": text.encode()})).machines["task"]
    assert (machine.memory_mb, machine.cpus, machine.network) == (1536, 2, False)
    assert ("zebra in task.toml is unknown and ignored" in caplog.text) == ("zebra" in text)


def test_any_toml_is_read_or_refused(tmp_path):
    tables = st.sampled_from(["", "agent.", "environment.", "verifier.", "verifier.environment."])
    keys = st.sampled_from(["env", "user", "os", "memory", "memory_mb", "artifacts", "version", "environment", "steps"])
    values = st.sampled_from(['""', '"2G"', "-1", "nan", "1e400", "true", "[1]", "[{}]", "{a = []}", "2024-01-01"])

    @given(st.lists(st.tuples(tables, keys, values), max_size=3))
    def check(lines):
        (file := tmp_path / "task.toml").write_text("".join(f"{table}{key} = {value}\n" for table, key, value in lines))
        try:
            assert read_config(file).environment.memory_mb > 0
        except GymError as error:
            assert str(error).startswith("task.toml")

    check()


def test_a_dataset_scales_its_tasks(make_task, write):
    for name in ("one", "two"):
        make_task(f"set/{name}", {"task.toml": "[environment]\ncpus = 1\nmemory_mb = 100"})
    settings = "[gym.defaults]\ntimeout_multiplier = 2\n[gym.tasks.two]\nresource_multiplier = 1.5\n"
    write({"set/dataset.toml": settings})
    machines = [machine for (machine,) in load("set").machines.values()]
    assert [(one.cpus, one.memory_mb, one.build_seconds) for one in machines] == [(1, 100, 1200), (1.5, 150, 1200)]
    write({"set/dataset.toml": settings.replace("two", "twoo")})
    with pytest.raises(GymError, match="Did you mean 'two'"):
        load("set")


def test_a_parameterized_dataset():
    init("set", parameterized=True)
    before, rows = load("set").rows, Path("set/tasks.jsonl")
    more = [{"id": 7, "name": "{{ id }} é"}, {"id": "bad", "nmae": "x"}]
    rows.write_text(rows.read_text() + "".join(json.dumps(row) + "\n" for row in more))
    tasks = load("set")
    assert tasks.rows["7"]["input"].endswith("Hello, {{ id }} é!\n")
    assert tasks.rows["hello"] == before["hello"]
    assert "no 'name'" in tasks.unloadable["bad"]
    assert evaluate(target="set", agent="oracle", only_tasks=["7"]).mean_reward == 1
    for text, message in [('{"id": "../up"}', "Row 1 .* needs an 'id'"), ('{"id": 1}\n{"id": "1"}', "Row 2 .* again")]:
        rows.write_text(text)
        with pytest.raises(GymError, match=message):
            load("set")
