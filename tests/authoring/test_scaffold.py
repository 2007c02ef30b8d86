import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from gym_core.authoring import scaffold

ROOT = Path(__file__).parents[2]
WORKFLOW = ".github/workflows/ci.yml"


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def ruff(folder):
    for command in (["check"], ["format", "--check"]):
        done = subprocess.run([sys.executable, "-m", "ruff", *command, "--no-cache", folder], capture_output=True)
        assert done.returncode == 0, done.stdout.decode()


def shell_steps(project):
    steps = yaml.safe_load(Path(project, WORKFLOW).read_text())["jobs"]["check"]["steps"]
    return {step["name"]: step["run"] for step in steps if "run" in step}


def run_step(script, project, programs=Path(sys.executable).parent, **variables):
    """Run a step as GitHub's runner does, with `programs` first on the PATH."""
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"} | variables
    command = ["bash", "-e", "-c", script]
    return subprocess.run(command, cwd=project, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_two_commands_from_nothing_to_a_score(gym, saying):
    printed = gym("env", "init", "demo").stdout
    assert "gym eval run --environment demo" in printed
    assert len(files("demo")) <= 9
    assert len(Path("demo/gym_demo/__init__.py").read_text().splitlines()) <= 24
    for folder in (".", "demo"):
        summary = json.loads(gym("eval", "run", "--environment", "demo", *saying("no"), "--json", cwd=folder).stdout)
        assert (summary["scored"], summary["mean_reward"]) == (5, 0)
    assert "pytest      ok" in gym("env", "test", "demo").stdout


@pytest.mark.parametrize(
    ("flags", "name", "extra"),
    [
        ("--environment my-env.v2 --profile custom-gym-agent-loop", "my-env.v2", "gym_my_env_v2/agent.py"),
        ("--benchmark 2048 --profile external-rollout-driver", "2048", "gym_2048/rollout_driver.py"),
        ("--environment none --reward-range -1 5 --lower-is-better", "none", None),
        ("+scaffold_name=model --kind single-turn", "model", None),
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


@pytest.mark.parametrize(
    "flags",
    [
        "--kind tools",
        "--kind single-turn",
        "--kind multi-turn",
        "--kind multiplayer",
        "--kind benchmark",
        "--kind tools --profile custom-gym-agent-loop",
        "--kind multi-turn --profile external-agent-loop --reward-range -1 5 --lower-is-better",
        "--kind multiplayer --profile custom-gym-agent-loop --reward-range -1 1",
        "--kind benchmark --profile external-rollout-driver",
        "--reuse-verifier calculator",
        "--kind benchmark --reuse-verifier math",
    ],
)
def test_a_new_project_passes_its_audit_with_every_task_checked(gym, flags):
    gym("env", "init", "demo", *flags.split())
    done = gym("env", "audit", "demo", "--json")
    report = json.loads(done.stdout)
    assert report["tasks"] == len(Path("demo/gym_demo/tasks.jsonl").read_text().splitlines())
    assert report["right_answers"] >= 3 * report["tasks"]  # A reference is also tried in two other wordings.
    # The audit says this of every game with several players.
    assert [note for note in report["unchecked"] if not note.startswith("It has several players")] == []
    assert (report["partial_credit"], done.stderr) == ([], "")


def test_a_grader_that_is_reused_from_another_new_project_passes_its_audit(gym):
    gym("env", "init", "jar")
    gym("env", "init", "demo", "--reuse-verifier", "jar")
    assert json.loads(gym("env", "audit", "demo", "--json").stdout)["unchecked"] == []


def test_a_project_is_tidy_and_has_a_workflow_only_when_asked(gym, write):
    gym("env", "init", "demo")
    assert not Path("demo/.github").exists()
    assert tomllib.loads(Path("demo/pyproject.toml").read_text())["project"]["license"] == "LicenseRef-Proprietary"
    readme = Path("demo/README.md").read_text()
    assert all(f"gym env {command} demo" in readme for command in ("test", "audit", "publish"))
    assert "GitHub" not in readme
    made = files("demo")
    write({f"demo/{name}": "" for name in ("env.yaml", "results/a.jsonl", "dist/a.whl", "tests/__pycache__/a.pyc")})
    subprocess.run(["git", "init", "-q"], cwd="demo", check=True)
    unignored = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd="demo", text=True)
    assert sorted(unignored.split()) == made


@pytest.mark.parametrize("kind", ["tools", "multiplayer", "benchmark", "agent", "model", "reward"])
def test_the_workflow_may_only_read_and_audits_what_has_tasks(gym, kind):
    assert "GYM_CORE" in gym("env", "init", "demo", "--kind", kind, "--ci").stdout
    text = Path("demo", WORKFLOW).read_text()
    assert yaml.safe_load(text)["permissions"] == {"contents": "read"}
    assert "GYM_CORE: ${{ vars.GYM_CORE }}\n" in text
    assert ("Audit" in shell_steps("demo")) == (kind in ("tools", "multiplayer", "benchmark"))


def test_the_workflows_checks_pass_until_the_grader_can_be_cheated(gym):
    gym("env", "init", "calculator", "--ci")  # The steps must not check the built-in of this name.
    steps = shell_steps("calculator")
    unset = run_step(steps["Install gym-core"], "calculator", GYM_CORE="")
    assert unset.returncode and b"Set this repository variable" in unset.stdout
    for name in ("Lint", "Test", "Audit"):
        done = run_step(steps[name], "calculator")
        assert done.returncode == 0, done.stdout.decode()
    code = Path("calculator/gym_calculator/__init__.py")
    code.write_text(code.read_text().replace("== task.target", ">= task.target"))
    assert run_step(steps["Audit"], "calculator").returncode == 1


@pytest.mark.full
def test_a_workflow_from_our_wheel_runs_whole_in_a_new_venv(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", ROOT], check=True)  # By way of the sdist.
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    (wheel,), programs = tmp_path.glob("dist/*.whl"), tmp_path / "venv/bin"
    variables = {"GYM_CORE": str(wheel), "PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
    shutil.unpack_archive(wheel, "unpacked", "zip")
    init = [sys.executable, "-m", "gym_core", "env", "init", "demo", "--ci"]
    subprocess.run(init, env=os.environ | {"PYTHONPATH": str(tmp_path / "unpacked")}, check=True)
    assert {".gitignore", WORKFLOW} <= set(files("demo"))
    for script in [*shell_steps("demo").values(), "gym env publish demo"]:
        done = run_step(script, "demo", programs, **variables)
        assert done.returncode == 0, done.stdout.decode()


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


def test_a_new_benchmark_is_tested_under_the_flag_of_nemo_gyms_guide(gym):
    gym("env", "init", "--benchmark", "demo")
    shutil.rmtree("demo/tests")
    assert "cases       ok" in gym("env", "test", "--resources-server", "demo").stdout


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
        (["--resources-server", "a", "--kind", "multiplayer"], "--kind is for plugins"),
        (["--resources-server", "a", "--reward-range", "0", "2"], "--reward-range is for plugins"),
        (["--resources-server", "My-Server"], "as in 'my_server'"),
        (["+entrypoint=../up"], "as in 'my_up'"),
        (["--resources-server", "class"], "as in 'my_class'"),
        (["--resources-server", "math"], "shadow the module 'math'"),
        (["a", "--kind", "multiplayer", "--reuse-verifier", "math"], "a grader of its own"),
        (["a", "--reuse-verifier", "maht"], "Did you mean 'math'?"),
        (["a", "--ci", "--template", "ours"], "--ci works with the built-in templates"),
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
    listed = json.loads(gym("list", "environments", "--licensing", "mit", "--domain", "agent", "--json").stdout)
    assert {row["name"]: row["description"] for row in listed}["demo"] == "Coins: a 'test'"
    assert "class Jar(" in Path("demo/gym_demo/__init__.py").read_text()
    assert tomllib.loads(Path("demo/pyproject.toml").read_text())["project"]["license"] == "MIT"
    assert (
        "no SPDX expression" in gym("env", "init", "other", "--interactive", input="\n" * 5 + "BSD\n", status=1).stderr
    )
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
