"""A plugin's own kind of target and its own command, and picking tasks."""

import json
import sys
from pathlib import Path

import pytest

from gym_core import GymError, evaluate, read_rollouts
from gym_core.testing import ScriptedModel

PLUGIN = """
from pathlib import Path
from gym_core import Environment, GymError, TaskSet, TaskSource

class Notes(TaskSource):
    def load(self, target, is_wanted):
        files = sorted(Path(target).glob("*.txt"))
        texts = {one.stem: one.read_text() for one in files if is_wanted(one.stem)}
        return TaskSet(
            name="notes",
            environment="lamp",
            rows={name: {"input": text, "name": name} for name, text in texts.items() if text},
            unloadable={name: "it is empty" for name, text in texts.items() if not text},
            unsolved=["open"],
            settings={"max_steps": 7},
        ) if files else None

class Lamp(Environment):
    async def setup(self, task):
        self.is_on, self.works = False, task.name != "dud"

    async def solve(self):
        self.is_on = self.works

    async def verify(self, task, response):
        return self.is_on

def count(folder, suffix="txt", loud=False):
    if not Path(folder).is_dir():
        raise GymError(f"There is no folder {folder}.")
    found = len(list(Path(folder).glob(f"*.{suffix}")))
    return {"count": found, "message": f"{found} notes" + "!" * loud}
"""
MANIFEST = """
task_sources:
  notes: {target: "notes_plugin:Notes"}
environments:
  lamp: {target: "notes_plugin:Lamp"}
commands:
  dataset count:
    target: notes_plugin:count
    description: Count the notes
    example: gym dataset count box
    flags: {FOLDER: Where they are, --suffix TEXT: Their ending, --loud: Shout}
  eval run: {target: "notes_plugin:count"}
"""


@pytest.fixture(autouse=True)
def _notes(write, monkeypatch):
    monkeypatch.setenv("NEMO_GYM_EXTRA_ROOTS", ".")
    notes = {"box/hall.txt": "Light it.", "box/dud.txt": "Light this.", "box/open.txt": "Try.", "box/blank.txt": ""}
    write({"notes_plugin.py": PLUGIN, "gym.yaml": MANIFEST, **notes})
    yield
    sys.modules.pop("notes_plugin", None)


def test_a_source_that_only_lies_in_the_working_directory_is_not_asked(monkeypatch):
    monkeypatch.delenv("NEMO_GYM_EXTRA_ROOTS")
    with pytest.raises(GymError, match=r"To ask the task source 'notes' too, give --search-dir \.\."):
        evaluate(target="box", agent="oracle")


def rewards(summary):
    return {one.task.name: one.reward for one in read_rollouts(summary.output)}


def test_an_unloadable_task_stops_the_run_unless_it_is_to_be_skipped():
    with pytest.raises(GymError, match=r"1 of 4 tasks cannot be run:\s+blank: it is empty\s+--skip-unloadable"):
        evaluate(target="box", agent="oracle")
    assert not Path("results").exists()
    summary = evaluate(target="box", agent="oracle", skip_unloadable=True)
    assert rewards(summary) == {"dud": 0, "hall": 1, "open": 1}
    (skipped,) = Path("results/notes").glob("*skipped.json")
    assert json.loads(skipped.read_text())["skipped"] == [{"task_id": "blank", "reason": "it is empty"}]
    assert evaluate(target="box", agent="oracle", skip_unloadable=True, resume=True).scored == 3


def test_tasks_of_a_target_are_picked_by_glob():
    assert rewards(evaluate(target="box", agent="noop", only_tasks=["[dh]*"], exclude_tasks=["dud"])) == {"hall": 0}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"target": "box", "only_tasks": ["hal"]}, "Did you mean 'hall'"),
        ({"target": "box", "exclude_tasks": ["*"]}, "leaves no task"),
        ({"target": "box", "environment": "math"}, "Drop --environment"),
        ({"target": "calculator"}, "Did you mean --environment calculator"),
        ({"target": "gym.yaml"}, "--input gym.yaml"),
        ({"target": "nowhere"}, "no tasks at 'nowhere'"),
        ({"environment": "calculator", "agent": "oracle"}, "no reference solution"),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(GymError, match=message):
        evaluate(**{"agent": "noop"} | given)


def test_validating_a_target_runs_its_solutions(gym):
    outcomes = json.loads(gym("dataset", "validate", "box", "--json", status=1).stdout)
    expected = {"blank": "unloadable", "dud": "wrong", "hall": "passed", "open": "unvalidated"}
    assert {one["task_id"]: one["status"] for one in outcomes} == expected


def test_a_solution_is_judged_by_verify_alone(gym, write):
    shaped = "    async def solve(self):\n        self.add_reward(-0.5 if self.works else 2)\n"
    write({"notes_plugin.py": PLUGIN.replace("    async def solve(self):\n", shaped)})
    outcomes = {one["task_id"]: one for one in json.loads(gym("dataset", "validate", "box", "--json", status=1).stdout)}
    assert [(outcomes[name]["status"], outcomes[name]["reward"]) for name in ("hall", "dud")] == [
        ("passed", 1),
        ("wrong", 0),
    ]


def test_rows_are_picked_by_either_id_and_keep_their_task_ids():
    rows = [{"id": name, "input": f"Say {name}", "answer": name} for name in ("ant", "bee", "boa")]

    def run(**picking):
        summary = evaluate(environment="exact_match", input=rows, model=ScriptedModel("bee"), **picking)
        return {one.task.id: one.task_id for one in read_rollouts(summary.output)}

    every = run()
    assert run(only_tasks=["b*"], exclude_tasks=["boa"]) == {"bee": every["bee"]}
    assert run(only_tasks=[every["ant"], "boa"]).keys() == {"ant", "boa"}
    assert run(exclude_tasks=["ant"], limit=1).keys() == {"bee"}


def test_columns_are_mapped_to_fields():
    rows = [{"question": "Say bee", "answers": {"text": ["bee"]}}]
    given = {"environment": "exact_match", "input": rows, "model": ScriptedModel("bee")}
    assert evaluate(**given, columns={"input": "question", "answer": "answers.text.0"}).mean_reward == 1
    with pytest.raises(GymError, match=r"no column 'questoin'.*Did you mean 'question'"):
        evaluate(**given, columns={"input": "questoin"})


def test_a_plugins_command(gym):
    assert gym("dataset", "count", "box", "--loud").stdout == "4 notes!\n"
    assert json.loads(gym("dataset", "count", "box", "--suffix", "md", "--json").stdout) == {"count": 0}
    assert "needs FOLDER, as in: gym dataset count box" in gym("dataset", "count", status=2).stderr
    assert gym("dataset", "count", "nowhere", status=1).stderr == "Error: There is no folder nowhere.\n"


def test_help_lists_a_plugins_command_without_running_its_code_and_ours_cannot_be_replaced(gym):
    Path("notes_plugin.py").write_text("raise SystemExit(9)")
    assert "Count the notes" in gym("dataset", "--help").stdout
    assert "Their ending" in gym("dataset", "count", "--help").stdout
    assert "--num-repeats" in gym("eval", "run", "--help").stdout
