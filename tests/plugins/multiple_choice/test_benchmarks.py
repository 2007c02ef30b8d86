import csv
import json
import re
from collections import Counter

import pytest

import gym_core
from gym_core.answers import extract_choice
from gym_core.testing import ScriptedModel
from gym_plugins.environments.multiple_choice import mappings

OUTPUTS = "data/mmlu_pro/model_outputs_Mixtral-8x7B-Instruct-v0.1_5shots.json.gz"


@pytest.mark.parametrize(
    ("extraction", "correct", "lost"),
    [("mmlu_pro", 5040, 0), pytest.param("default", 4988, 77, marks=pytest.mark.full)],
)
@pytest.mark.slow
def test_mmlu_pro_on_mixtrals_outputs(gym, shared, extraction, correct, lost):
    outputs = shared / OUTPUTS
    gym(
        *("eval", "run", "--benchmark", "mmlu_pro", "--source", outputs, "--allow-unpinned", "--output", "out.jsonl"),
        *("--model-type", "replay", "--model", outputs, "+model_options.match=order"),
        f"+environment_options.extraction={extraction}",
    )
    rows = {row["question_id"]: row for row in gym_core.read_rows("out.jsonl")}
    theirs = {row["question_id"] for row in gym_core.read_rows(outputs) if row["pred"] == row["answer"]}
    ours = {number for number, row in rows.items() if row["reward"]}
    assert (len(rows), len(ours), len(theirs - ours)) == (12032, correct, lost)


@pytest.mark.slow
def test_the_default_rule_loses_only_hedges_and_changed_answers(shared):
    right = [row for row in gym_core.read_rows(shared / OUTPUTS) if row["pred"] == row["answer"]]
    texts = [(row["generated_text"], extract_choice(row["generated_text"], row["options"]), row) for row in right]
    lost = [text for text, letter, row in texts if letter != row["answer"]]
    assert len(lost) == 77
    assert all(re.search(r"answer is \(.\)?(,| and| or) ", text) or text.count("answer is (") > 1 for text in lost)


def test_mmlu_pro_drops_padding():
    row = {"question_id": 1, "question": "?", "options": ["x", "y", "N/A"], "answer": "B", "category": "law"}
    assert mappings.mmlu_pro(row)["choices"] == ["x", "y"]


def test_mmlu(tmp_path):
    row = {"question": "Half of 4?", "subject": "sums", "choices": ["0", "2", "1", "3"], "answer": 1}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    summary = gym_core.evaluate(
        benchmark="mmlu", source="rows.jsonl", allow_unpinned=True, model=ScriptedModel("Answer: B")
    )
    (rollout,) = gym_core.read_rollouts(summary.output)
    assert "Half of 4?\n\nA. 0\nB. 2\nC. 1\nD. 3\n\nChoose one" in rollout.request.input[0]["content"]
    assert json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]["sums/pass@1/accuracy"] == 100


def gpqa_row(number):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}" for n in (1, 2, 3)}
    return {"Question": f"Why {number}?", "Correct Answer": "right\n", **wrong, "High-level domain": "Physics"}


def test_gpqa_shuffles_evenly_and_always_alike():
    tasks = [mappings.gpqa(gpqa_row(number)) for number in range(400)]
    assert {task["choices"]["ABCD".index(task["answer"])] for task in tasks} == {"right"}
    assert min(Counter(task["answer"] for task in tasks)[letter] for letter in "ABCD") > 75
    assert "".join(task["answer"] for task in tasks[:8]) == "BBBCADBA"


def test_gpqa(tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([gpqa_row(1), gpqa_row(1).values()])
    summary = gym_core.evaluate(benchmark="gpqa", source="rows.csv", model=ScriptedModel("Answer: right"))
    assert (summary.scored, summary.mean_reward) == (8, 1)
