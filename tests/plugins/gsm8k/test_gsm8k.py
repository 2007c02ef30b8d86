import json

import pytest

import gym_core
from gym_plugins.benchmarks.gsm8k.mapping import to_task


def test_the_number_is_split_from_the_solution():
    row = {"question": "How many seats?", "answer": "40 * 30 = <<40*30=1200>>1,200\n#### 1,200"}
    assert to_task(row) == {
        "question": "How many seats?",
        "answer": "1200",
        "solution": "40 * 30 = <<40*30=1200>>1,200",
    }


def test_a_row_without_a_final_number_is_refused():
    with pytest.raises(ValueError, match="#### N"):
        to_task({"question": "How many seats?", "answer": "Many."})


@pytest.mark.parametrize(
    ("system", "correct"),
    [("6b_finetuning", 286), ("6b_verification", 515), ("175b_finetuning", 458), ("175b_verification", 742)],
)
@pytest.mark.slow
def test_openais_solutions_get_openais_scores(gym, shared, system, correct):
    folder = shared / "data/gsm8k"
    gym("eval", "prepare", "--benchmark", "gsm8k", "--source", folder / "test.jsonl.gz")
    model = ["--model-type", "replay", "--model", folder / "example_model_solutions.jsonl.gz"]
    model += [f"+model_options.field={system}.solution"]
    done = gym("eval", "run", "--benchmark", "gsm8k", *model, "--output", "out.jsonl", "--json")
    assert json.loads(done.stdout)["scored"] == 1319
    rollouts = list(gym_core.read_rollouts("out.jsonl"))
    assert sum(rollout.reward for rollout in rollouts) == correct
    assert rollouts[0].request.input[-1]["content"].endswith(f"\\boxed{{}}.\n\n{rollouts[0].task.question}")


def test_the_audit_finds_nothing(gym, shared):
    gym("env", "audit", "gsm8k", "--limit", 5, "--source", shared / "data/gsm8k/test.jsonl.gz")
