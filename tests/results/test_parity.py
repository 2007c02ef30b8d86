import json
from pathlib import Path

from gym_core import StoredRun
from gym_core.results.compare.parity import VerifierOutput, parity

OLD = {"same": [1], "broke": [1], "fixed": [0], "hidden": [1], "failed": [1], "gone": [0], "lost": [None]}
NEW = {"added": [1], "lost": [None], "failed": [None], "hidden": ["masked"], "fixed": [1], "broke": [0], "same": [1]}


def test_each_task_gets_a_status(gym, make_run):
    make_run("öld run", OLD, lambda name: {"task_name": f"terminal-bench/{name}"})
    make_run("new\\run", NEW, lambda name: {"task_name": name})
    shown = gym("dev", "compare", "öld run", "new\\run", "--json", "summary.json").stdout
    assert "flipped  broke  1 -> 0\n    new | said: 0\n" in shown
    assert "8 tasks, joined by task_name: 1 identical, 2 flipped, 1 masked, 4 missing" in shown
    summary = json.loads(Path("summary.json").read_bytes())
    assert {task["task_id"]: task["loser"] or task["status"] for task in summary["tasks"]} == {
        "same": "identical",
        "broke": "new",
        "fixed": "old",
        "hidden": "masked",
        **dict.fromkeys(("failed", "gone", "lost", "added"), "missing"),
    }
    assert json.loads(gym("--json", "dev", "compare", "öld run", "new\\run").stdout) == summary
    assert json.loads(gym("dev", "compare", "öld run", "new\\run", "--json").stdout) == summary


def test_a_flip_shows_the_end_of_the_losers_log_and_no_file_outside_the_root(make_run, rewrite, write):
    write({"logs/broke/verifier/test-stdout.txt": "one\ntwo\nthree\n", "private.txt": "not a log"})
    (
        make_run("old", OLD, lambda name: {"meta": {"name": name}}),
        make_run("new", NEW, lambda name: {"meta": {"name": name}}),
    )
    pointing = {"log_path": "../private.txt"}
    rewrite(
        "old/rollouts.jsonl",
        lambda rows: [row | pointing | {"_gym": row["_gym"] | {"details": ["log_path"]}} for row in rows],
    )
    report = parity(StoredRun("old"), StoredRun("new"), "meta.name", VerifierOutput(2, Path("logs")))
    outputs = {task["task_id"]: task["verifier_output"] for task in report["tasks"] if task["loser"]}
    assert outputs == {"broke": "two\nthree", "fixed": "log_path: ../private.txt"}


def test_nemo_gyms_runs_are_joined_by_a_field_of_their_inputs(gym, recorded):
    shown = gym("dev", "compare", recorded("mcqa"), recorded("mcqa_one_failure")).stdout
    assert "flipped  q-mixed  0.5 -> 1\n    old | expected_answer: B\n    old | extracted_answer: C\n" in shown
    assert "4 tasks, joined by uuid: 2 identical, 1 flipped, 0 masked, 1 missing" in shown


def test_bad_input(gym, recorded):
    recorded("mcqa")
    assert "does not exist" in gym("dev", "compare", "mcqa", "none.jsonl", status=1).stderr
    assert "have no field 'name'" in gym("dev", "compare", "mcqa", "mcqa", "--key", "name", status=2).stderr
    assert (
        "a file of the run" in gym("dev", "compare", "mcqa", "mcqa", "--json", "mcqa/rollouts.jsonl", status=2).stderr
    )
