import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core.authoring import scaffold


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def ruff(folder):
    for command in (["check"], ["format", "--check"]):
        done = subprocess.run([sys.executable, "-m", "ruff", *command, "--no-cache", folder], capture_output=True)
        assert done.returncode == 0, done.stdout.decode()


def test_two_commands_from_nothing_to_a_score(gym, saying):
    printed = gym("env", "init", "demo").stdout
    assert "gym eval run --environment demo" in printed
    assert len(files("demo")) <= 8
    assert len(Path("demo/gym_demo/__init__.py").read_text().splitlines()) <= 20
    for folder in (".", "demo"):
        summary = json.loads(gym("eval", "run", "--environment", "demo", *saying("no"), "--json", cwd=folder).stdout)
        assert (summary["scored"], summary["mean_reward"]) == (5, 0)
    assert "pytest      ok" in gym("env", "test", "demo").stdout


@pytest.mark.parametrize(
    ("flags", "name", "extra"),
    [
        ("--environment my-env.v2 --profile custom-gym-agent-loop", "my-env.v2", "gym_my_env_v2/agent.py"),
        ("--benchmark 2048 --profile external-rollout-driver", "2048", "gym_2048/rollout_driver.py"),
        ("--resources-server none --reward-range -1 5 --lower-is-better", "none", None),
        ("+entrypoint=resources_servers/model --kind single-turn", "model", None),
        ("+scaffold_kind=benchmark +scaffold_name=no --reuse-verifier math --reward-range 0 1", "no", None),
        ("--environment sums --reuse-verifier calculator --higher-is-better", "sums", None),
    ],
)
def test_nemo_gyms_forms(gym, flags, name, extra):
    gym("env", "init", *flags.split())
    assert extra is None or extra in files(name)
    ruff(name)
    report = json.loads(gym("env", "test", name, "--json").stdout)
    rewards = {reward for case in report["cases"] for reward in case["observed_rewards"]}
    assert rewards == ({-1, 5} if name == "none" else {0, 1})


@pytest.mark.parametrize("name", ["chat", "tables"])
def test_a_project_may_have_the_name_of_a_built_in_plugin(gym, saying, name):
    gym("env", "init", name)
    assert json.loads(gym("eval", "run", "--environment", name, *saying("24"), "--json").stdout)["scored"] == 5


def test_a_new_reward_passes_its_tests_and_is_added_to_a_run(gym, saying):
    assert "--reward task" in gym("env", "init", "task", "--kind", "reward").stdout
    ruff("task")
    assert "pytest      ok" in gym("env", "test", "task").stdout
    flags = ["--environment", "calculator", "--limit", 1, "--reward", "task", *saying("no " * 5), "--json"]
    assert json.loads(gym("eval", "run", *flags).stdout)["mean_reward"] == pytest.approx(-0.05)


def test_a_new_game_passes_its_tests_and_is_played_against_its_script(gym, saying):
    printed = gym("env", "init", "duel", "--kind", "multiplayer", "--reward-range", -1, 1).stdout
    assert "gym env play duel" in printed
    ruff("duel")
    assert "pytest      ok" in gym("env", "test", "duel").stdout
    # The policy always says 1, and the prize is there in two tasks of five.
    for script, mean in (("seeker", 0.2), ("hider", -0.2)):
        flags = [f"+models.{script}.model_type=duel_opponent", *saying("1"), "--json"]
        summary = json.loads(gym("eval", "run", "--environment", "duel", *flags).stdout)
        assert summary["mean_reward"] == pytest.approx(mean)


def test_the_driver_runs(gym, saying):
    gym("env", "init", "demo", "--profile", "external-rollout-driver")
    command = [sys.executable, "-m", "gym_demo.rollout_driver", f"+model_url={saying('hi')[1]}", "+limit=1"]
    assert subprocess.run(command, cwd="demo", capture_output=True, text=True).stdout == "0 0.0\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["My Env"], "as in 'my_env'"),
        (["../up"], "cannot name a project"),
        (["{{ 1 }}"], "cannot name a project"),
        ([""], "cannot name a project"),
        (["x" * 80], "up to 50"),
        (["json"], "shadow the module 'json'"),
        (["pydantic"], "shadow the module 'pydantic'"),
        (["core"], "shadow the module 'gym_core'"),
        (["results"], "Runs write into"),
        (["a", "--reuse-verifier", "math", "--lower-is-better"], "higher is better"),
        ([], "Give one name"),
        (["a", "--benchmark", "b"], "Give one name"),
        (["a", "--reward-range", "1", "1"], "the lower first"),
        (["a", "--higher-is-better", "--lower-is-better"], "not both"),
        (["a", "--kind", "agent", "--reuse-verifier", "math"], "is for environments"),
        (["a", "--kind", "reward", "--reward-range", "0", "2"], "is for environments"),
        (["--environment", "a", "--kind", "reward"], "does not go with that flag"),
        (["--resources-server", "a", "--kind", "multiplayer"], "does not go with that flag"),
        (["a", "--kind", "multiplayer", "--reuse-verifier", "math"], "a grader of its own"),
        (["a", "--reuse-verifier", "maht"], "Did you mean 'math'?"),
        (["a", "+profile=other"], "should be one of"),
    ],
)
def test_bad_input_writes_nothing(gym, words, message):
    assert message in gym("env", "init", *words, status=2).stderr
    assert not list(Path().iterdir())


def test_nothing_is_overwritten(gym, write):
    write({"demo/notes.txt": "mine"})
    assert "already exists" in gym("env", "init", "demo", status=1).stderr
    assert files("demo") == ["notes.txt"]
    gym("env", "init", "my-env")
    assert "would get the package gym_my_env" in gym("env", "init", "my_env", status=2).stderr


def test_questions_only_when_asked(gym):
    answers = "\n\nJar\n\nCoins: a 'test'\nMIT\n"
    gym("env", "init", "demo", "--interactive", input=answers)
    (row,) = json.loads(gym("list", "environments", "--licensing", "mit", "--domain", "agent", "--json").stdout)
    assert row["description"] == "Coins: a 'test'"
    assert "class Jar(" in Path("demo/gym_demo/__init__.py").read_text()
    error = gym("env", "init", "other", "--interactive", input="\nos\n\n\n\n\n", status=1).stderr
    assert "'os' would shadow" in error
    assert "Traceback" not in error
    assert not Path("other").exists()
    assert "The input ended" in gym("env", "init", "other", "--interactive", input="\n", status=2).stderr


def test_a_reused_graders_tasks_go_into_a_renamed_package(gym):
    gym("env", "init", "sums", "--reuse-verifier", "calculator", "--interactive", input="\nadding\n\n\n\n\n")
    assert "jar" not in Path("sums/adding/tasks.jsonl").read_text()


def test_a_read_only_install_makes_a_project_that_can_be_edited(monkeypatch):
    bundled = Path("install/bundled").resolve()
    for part in ("templates", "hooks"):
        shutil.copytree(Path(scaffold.__file__).parents[2] / part, bundled / part)
    for path in bundled.rglob("*"):
        path.chmod(0o555)
    monkeypatch.setattr(scaffold, "__file__", str(bundled.with_name("scaffold.py")))
    project = scaffold.scaffold(scaffold.ProjectSpec(name="demo"))
    assert {path.stat().st_mode & 0o700 for path in project.rglob("*.*")} == {0o600}


def test_a_teams_template_from_a_path_and_from_git(gym, write, tmp_path):
    manifest = "agents:\n  {{ cookiecutter.name }}: {target: 'a:B', description: By {{ cookiecutter.team }} }\n"
    write({".t/cookiecutter.json": '{"name": "x", "team": "us"}', ".t/{{cookiecutter.name}}/gym.yaml": manifest})
    gym("env", "init", "first", "--template", ".t")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add a template"]):
        subprocess.run(["git", *command], cwd=".t", check=True)
    gym("env", "init", "second", "--template", (tmp_path / ".t").as_uri())
    listed = {row["name"]: row["description"] for row in json.loads(gym("list", "agents", "--json").stdout)}
    assert (listed["first"], listed["second"]) == ("By us", "By us")
    assert "already exists" in gym("env", "init", "first", "--template", ".t", status=1).stderr
    assert "Cannot use the template absent" in gym("env", "init", "third", "--template", "absent", status=1).stderr
    error = gym("env", "init", "third", "--template", (tmp_path / "absent").as_uri(), status=1).stderr
    assert "does not appear to be a git repository" in error
    assert error.endswith(f"Cannot clone the template {(tmp_path / 'absent').as_uri()}.\n")
