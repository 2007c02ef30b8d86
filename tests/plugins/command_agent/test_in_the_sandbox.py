"""What a program sees in its default sandbox, and what happens when it needs more."""

import json
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from gym_core import GymError
from gym_core.testing import ScriptedModel, call
from tests.plugins.containers.engines import podman, podman_store  # noqa: F401

ROOT = Path(__file__).parents[3]
TELL_WHAT_EXISTS = """
paths = json.loads(sys.stdin.read())
ask(json.dumps([path for path in paths if os.path.isfile(path) or os.path.isdir(path)] + [os.environ.get("COLOUR")]))
"""


@pytest.fixture
def visible(play, program):
    """`visible(paths, code)` runs the code in a program, and returns those of the paths that exist for it."""

    def run(paths, code="", python=sys.executable, options=()):
        model, places = ScriptedModel("3"), {str(Path(one).absolute()): one for one in paths}
        script = shutil.move(program(code + TELL_WHAT_EXISTS)[-1], "agent.py")
        rollout = play([python, script], model, options, {"input": json.dumps(list(places))})
        assert rollout.failure is None, rollout.failure.message
        *found, variable = json.loads(model.requests[0].input[0]["content"])
        assert variable is None
        return [places[one] for one in found]

    return run


@pytest.fixture
def new_venv():
    venv.create(".venv", symlinks=True)
    return ".venv/bin/python", Path(sysconfig.get_path("purelib", "venv", {"base": ".venv"}))


def test_a_script_beside_the_runs_files_sees_only_what_it_imports(visible, write, monkeypatch, tmp_path):
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("HOME", str(tmp_path))
    code = {"helper.py": "import deeper.tool", "deeper/tool.py": "", "kit/__init__.py": "from . import part"}
    code |= {"kit/part.py": "", "kit/by_name.py": "", "kit/prompts/system.txt": ""}
    private = dict.fromkeys(["env.yaml", "tasks.jsonl", "grader.py", ".netrc", "results/a/rollouts.jsonl"], "")
    private |= dict.fromkeys(["kit/tasks.jsonl", "kit/prompts/answers.csv", "kit/.env", "deeper/other.py"], "")
    write(code | private | {"kit/grader.py": "import gym_core"})
    imports = "import helper, kit\n__import__('kit.' + 'by_name')"
    assert visible([*code, *private, "kit/grader.py", "run0"], imports) == list(code)


def test_an_editable_install_of_the_working_directory_shows_only_what_is_imported(visible, write, new_venv, tmp_path):
    python, site = new_venv
    shown = {site / "installed.py": "", "src/mine/__init__.py": ""}
    hidden = dict.fromkeys(["env.yaml", "tasks.jsonl", "src/mine/tasks.jsonl", "src/other.py"], "")
    write({site / "mine.pth": f"{tmp_path}\n{tmp_path}/src\n", **shown, **hidden})
    assert visible([*shown, *hidden], "import installed, mine", python) == list(shown)


def test_the_answers_of_installed_plugins_are_hidden(visible, write, new_venv):
    python, site = new_venv
    shown = {site / "library/data.jsonl": "", site / "gym_quiz/__init__.py": "", site / "gym_quiz/client.py": ""}
    hidden = [site / "gym_quiz/tasks.jsonl", site / "gym_quiz/grader.py", site / "hooked/rows.json"]
    entry_point = {site / "hooked-1.dist-info/entry_points.txt": "[gym_core]\nhooked = hooked.hooks"}
    write(shown | entry_point | dict.fromkeys([*hidden, site / "gym_quiz/gym.yaml"], ""))
    assert visible([*shown, *hidden], "import gym_quiz.client", python) == list(shown)


def test_our_own_python_shows_no_built_in_answers(visible):
    answers = [*ROOT.glob("plugins/**/*.jsonl")]
    assert answers
    assert visible(answers, "import gym_core, yaml\ngym_core.Task") == []


def test_host_paths_are_shown_read_only(visible, write):
    write({"notes/a.json": "", "b.json": ""})
    code = f"assert not os.access({str(Path('notes/a.json').absolute())!r}, os.W_OK)"
    assert visible(["notes/a.json", "b.json"], code, options={"sandbox": {"host_paths": ["notes"]}}) == ["notes/a.json"]


def test_a_shell_script_finds_its_programs_and_their_interpreters(play, program, write, monkeypatch, tmp_path):
    script = Path(program("ask()")[-1])
    script.write_text(f"#!/usr/bin/env python\n{script.read_text()}")
    write({"run.sh": 'set -e\n. "$(dirname "$0")/shared.sh"\nmy-agent', "shared.sh": "true"})
    write({"bin/python": f'#!/bin/sh\nexec {sys.executable} "$@"'})  # As pyenv's shims do.
    Path("bin/my-agent").symlink_to(script.absolute())
    for file in (script, Path("bin/python")):
        file.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert play(["sh", "run.sh"], ScriptedModel("3")).failure is None


def test_a_hidden_file_is_a_failure_that_says_how_to_show_it_and_the_run_then_resumes(play, write):
    write({"program/second.json": "{}"})
    code = "ask()\nopen(os.path.join(os.path.dirname(__file__), 'second.json'))\nloop()"
    failure = play(code, ScriptedModel("A plan."), output="run").failure
    words = ("cannot see", "second.json", "+agent_options.sandbox.host_paths", "+agent_options.sandbox=false")
    assert [word for word in words if word not in failure.message] == []
    model, options = ScriptedModel(call("add", amount=3), "3"), {"sandbox": {"host_paths": ["program/second.json"]}}
    assert play(code, model, options, output="run", resume=True).failure is None


def test_a_hidden_file_that_the_model_asks_for_is_its_own_mistake(play, write, tmp_path):
    write({"env.yaml": ""})
    code = "open(ask()['output'][0]['content'][0]['text'])"
    assert play(code, ScriptedModel(str(tmp_path / "env.yaml"))).reward == 0


def test_without_bubblewrap_the_run_stops_and_names_the_opt_out(play, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(GymError, match=r"no bwrap.*\+agent_options.sandbox=false"):
        play("ask()", ScriptedModel("3"))


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"sandbox": True}, {"sandbox": {"image": "python:3.12-slim"}}])
def test_under_a_container_engine(play, program, podman, options):  # noqa: F811
    """The default is still the host's Python under bubblewrap. The other two are the image's."""
    command = program("ask(sys.executable)")
    options = options and options | {"folder": "program", "command": "python3 agent.py"}
    model = ScriptedModel("3")
    assert play(command, model, options, sandbox="podman", sandbox_options=podman.options).failure is None
    assert model.requests[0].input[0]["content"] == ("/usr/bin/python3" if options else sys.executable)
