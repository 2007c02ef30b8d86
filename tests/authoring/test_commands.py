"""The `gym env` commands, on a scaffolded plugin."""

import contextlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from gym_core.authoring.scaffold import ProjectSpec, scaffold
from gym_core.registry.catalog import open_catalog

CASES, TASKS, MANIFEST = (Path("demo/gym_demo", name) for name in ("cases.jsonl", "tasks.jsonl", "gym.yaml"))


@pytest.fixture(scope="module")
def scaffolded(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("scaffolded")):
        scaffold(ProjectSpec(name="demo"))
        shutil.rmtree("demo/tests")
        return Path("demo").resolve()


@pytest.fixture(autouse=True)
def demo(_isolated, scaffolded):
    shutil.copytree(scaffolded, "demo")


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_validate_reports_every_bad_row(gym):
    report = json.loads(gym("env", "validate", "demo", "--json", "--sync").stdout)
    assert (report["valid"], report["datasets"][0]["rows"], report["warnings"]) == (True, 5, [])
    assert {"declared_profile", "manifest_path", "components", "synchronized_fields"} <= report.keys()
    edit(TASKS, '"start": 0', '"start": "none"')
    edit(TASKS, '"target": 37', '"taget": 37')
    for target in (["demo"], ["--manifest", MANIFEST], ["--environment", "demo"], []):
        output = gym("env", "validate", *target, status=1).stdout
        assert "tasks.jsonl, line 2: 'start'" in output
        assert "tasks.jsonl, line 5: 'target' is missing" in output


def test_validate_checks_the_manifest_and_the_options(gym):
    edit(MANIFEST, "tags: []", "options: {size: 1}")
    assert "Unknown option 'size'" in gym("env", "validate", "demo", status=1).stdout
    edit(MANIFEST, "options:", "optoins:")
    assert "Did you mean 'options'?" in gym("env", "validate", "demo", status=1).stderr


def test_validate_a_run(gym, write):
    write({"run.yaml": "environment: demo\nlimit: 2"})
    assert "No model is set" in gym("env", "validate", "--config", "run.yaml").stdout
    gym("env", "validate", "--config", "run.yaml", "--strict", status=1)
    gym("env", "validate", "--config", "run.yaml", "--strict", "--model-url", "http://127.0.0.1:9/v1")
    assert "not both" in gym("env", "validate", "demo", "--environment", "math", status=2).stderr
    assert "gym eval prepare" in gym("env", "validate", "gsm8k").stdout
    assert not Path("results").exists()


def test_a_wrong_case_fails_until_it_is_updated(gym):
    edit("demo/gym_demo/__init__.py", "==", ">=")
    assert "overfills it: expected the reward 0, got 1" in gym("env", "test", "demo", status=1).stdout
    assert "overfills it: 0.0 -> 1.0" in gym("env", "test", "demo", "--update-expected").stderr
    assert [json.loads(line).get("expected_reward") for line in CASES.read_text().splitlines()] == [1, 1, 0, None]


@pytest.mark.parametrize("task", [1, {"input": "Put 4 coins in.", "start": 0, "target": 4}])
def test_a_case_keeps_its_task_whatever_tasks_the_command_chooses(gym, write, task):
    turns = [{"tool": "add_coins", "arguments": {"amount": 4}}]
    CASES.write_text(json.dumps({"task": task, "turns": turns, "expected_reward": 1}))
    write({"one.jsonl": '{"id": "a", "ask": "Add a coin.", "start": 1, "target": 2}', "p.yaml": "user: '{ask}'"})
    for flags in (["--columns", "input=ask"], ["--prompt-config", "p.yaml", "--only-tasks", "a"]):
        assert "is valid (1 rows" in gym("env", "validate", "demo", "--input", "one.jsonl", *flags).stdout
    assert "cases       ok" in gym("env", "test", "demo", "+split=train").stdout


def test_a_numbered_case_of_generated_tasks_ignores_the_split_and_the_options(gym, write):
    code = """
from gym_core import Environment
from pydantic import BaseModel

class Echo(Environment):
    class Config(BaseModel):
        seed: int = 0

    def tasks(self, split):
        return [{"input": f"{split} {self.config.seed}"}]

    def verify(self, task, response):
        return response.text == task.input
"""
    manifest = "environments: {echo: {target: 'echo:Echo', cases: cases.jsonl, options: {seed: 3}}}"
    write({"echo.py": code, "gym.yaml": manifest, "cases.jsonl": '{"turns": "validation 3", "expected_reward": 1}'})
    assert "cases       ok" in gym("env", "test", "echo", "+split=train", "+environment_options.seed=4").stdout


def test_the_cases_of_the_built_ins_carry_their_tasks():
    entries = [one for one in open_catalog({}).entries if one.plugin.built_in and one.get("cases")]
    lines = [line for one in entries for line in one.path(one.get("cases")).read_text().splitlines()]
    assert {type(json.loads(line).get("task")) for line in lines} == {dict}


def test_nemo_gyms_cases(gym):
    output = [{"type": "function_call", "call_id": "c", "name": "add_coins", "arguments": '{"amount": 1}'}]
    request = {"responses_create_params": {"input": "Add."}, "start": 1, "target": 2, "response": {"output": output}}
    CASES.write_text(json.dumps({"name": "full", "kind": "full_reward", "request": request, "expected_reward": 1}))
    report = json.loads(gym("env", "test", "--resources-server", "demo", "--json").stdout)
    assert report["cases"] == [{"name": "full", "kind": "full_reward", "observed_rewards": [1.0]}]
    edit(CASES, "full_reward", "zero_reward")
    assert "a zero_reward case must get 0" in gym("env", "test", "+entrypoint=resources_servers/demo", status=1).stdout
    edit(CASES, "expected_reward", "expected_rewrd")
    assert "line 1: unknown key 'expected_rewrd'" in gym("env", "test", "demo", status=1).stdout


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"kind": "malformed", "turns": ["x"]}, "a malformed case must be refused"),
        ({"turns": ["Hm.", {"tool": "add_coins"}], "expected_reward": 0}, "the tool calls after it were never made"),
        ({"turns": [{"tool": "add_coin"}], "expected_reward": 0}, "Did you mean 'add_coins'?"),
        ({"task": 99, "expected_reward": 0}, "cases       FAILED\n      line 1: 'demo' has no task 99"),
    ],
)
def test_a_case_that_tests_nothing_fails(gym, case, message):
    CASES.write_text(json.dumps(case))
    assert message in gym("env", "test", "demo", status=1).stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("api_version: 1", "hooks: no_such_module", "hooks cannot be used"),
        ("tags: []", "flavors: {hard: {options: {nope: 1}}}", "Unknown option 'nope'"),
        ("tags: []", "flavors: {hard: {data: gone.jsonl}}", "gone.jsonl, does not exist"),
        ("tags: []", "allowed_model_types: [chatt]", "Did you mean 'chat'?"),
        ("tags: []", "subsets: [nope]", "No row has the field 'nope'"),
        ("tags: []", "tags: a: b", "line 7: not valid YAML"),
    ],
)
def test_validate_finds_mistakes_in_the_manifest(gym, old, new, message):
    edit(MANIFEST, old, new)
    done = gym("env", "validate", "demo", "--strict", status=1)
    assert message in done.stdout + done.stderr


def test_json_stays_pure_when_a_child_process_prints(gym_process):
    edit(
        "demo/gym_demo/__init__.py",
        "self.coins = task.start",
        "self.coins = task.start + __import__('os').system('echo')",
    )
    assert gym_process("env", "test", "demo", "--json").stdout.startswith("{")
    report = json.loads(gym_process("env", "audit", "demo", "--json").stdout)
    assert report["right_answers"] == 15


def test_own_tests_and_data_validation(gym, write):
    write({"demo/tests/test_it.py": "def test_it(play):\n    assert play('demo', 'no').reward == 1"})
    assert "assert 0.0 == 1" in gym("env", "test", status=1).stdout
    shutil.rmtree("demo/tests")
    edit(TASKS, '"target": 37', '"taget": 37')
    assert "line 5" in gym("env", "test", "demo", "+should_validate_data=true", status=1).stdout
    gym("env", "test", "demo", "+should_validate_data=false")


def test_all_in_shards(gym):
    names = [one.name for one in open_catalog({}).visible() if not one.is_plain_flavor and one.kind != "commands"]
    shard = [f"+num_shards={len(names)}", f"+shard_index={names.index('demo')}"]
    assert [one["name"] for one in json.loads(gym("env", "test", "--all", *shard, "--json").stdout)] == ["demo"]
    assert "not both" in gym("env", "test", "demo", "--all", status=2).stderr


def test_schema(gym):
    assert json.loads(gym("env", "schema", "--resources-server", "demo").stdout)["required"] == ["start", "target"]
    assert "declares no task fields" in gym("env", "schema", "example_single_tool_call", status=1).stderr


def test_packages(gym):
    edit("demo/pyproject.toml", '["gym-core', '["never-installed", "windows-only; os_name == \'nt\'", "gym-core')
    versions = {row["name"]: row["version"] for row in json.loads(gym("env", "packages", "demo", "--json").stdout)}
    assert versions["never-installed"] is None
    assert versions["pydantic-core"]
    assert not versions.keys() & {"torch", "windows-only"}
    assert "torch==" in gym("env", "packages", "local", "+format=freeze").stdout


def test_outdated_packages_come_from_the_users_index(gym):
    Path("index").mkdir()
    Path("index/pluggy-99.0-py3-none-any.whl").touch()
    offline = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(Path("index").resolve())}
    rows = json.loads(gym("env", "packages", "demo", "--outdated", "--json", env=offline).stdout)
    assert [(row["name"], row["latest_version"]) for row in rows] == [("pluggy", "99.0")]


@pytest.mark.slow
def test_publish(gym, write):
    report = json.loads(gym("env", "publish", "demo", "--json").stdout)
    assert report["upload_command"] == "twine upload demo/dist/gym_demo-0.1.0-py3-none-any.whl"
    assert (report["version"], report["verifier_cases"]) == ("0.1.0", 4)
    assert "gym_demo/tasks.jsonl" in zipfile.ZipFile(report["wheel"]).namelist()
    shutil.rmtree("demo/dist")
    write({"demo/.gitignore": "*.txt", "demo/gym_demo/words.txt": ""})
    assert "The wheel lacks words.txt" in gym("env", "publish", "demo", status=1).stderr
    edit(MANIFEST, '"proprietary"', "TODO")
    assert "Give it a 'license'" in gym("env", "publish", "demo", status=1).stdout
    assert not Path("demo/dist").exists()
    assert "no pyproject.toml" in gym("env", "publish", "math", status=1).stderr


def test_the_audit_counts_the_tasks_for_which_it_knows_no_solution(gym):
    edit("demo/gym_demo/__init__.py", "def references(", "def unused(")
    (note,) = json.loads(gym("env", "audit", "demo", "--json").stdout)["unchecked"]
    assert note.startswith("4 of 5 tasks have no known solution")


def test_play(gym):
    typed = '/help\n/add_coins 1\n/add_coins amount=x\n/add_coins {"amount": 3}\n/nope\nall\\\ndone\n'
    output = gym("env", "play", "demo", "--task", 1, input=typed).stdout
    assert "add_coins(amount: integer)  Put coins into the jar." in output
    assert "[user] The jar is empty." in output
    assert "[tool] The jar now holds 4 coins." in output
    assert "Invalid tool call arguments" in output
    assert "Unknown tool 'nope'" in output
    assert "Reward: 1\n" in output
    assert "no verdict" in gym("env", "play", "demo", input="").stdout
    assert "has no task 9" in gym("env", "play", "demo", "--task", 9, status=1).stderr


def test_play_a_conversation(gym):
    scaffold(ProjectSpec(name="guess", kind="multi-turn"))
    assert "[user] Higher.\n[user] Lower.\n\nReward: 1" in gym("env", "play", "guess", input="5\n9\n7\n").stdout
