import csv
import json
import re

import pytest

import gym_core
from gym_core import GymError
from gym_core.testing import ScriptedModel

ROW = {"input": "Which is a fruit?", "choices": ["Leek", "Plum", "Kale"], "answer": "B"}


def test_reported_faults(play, cases):
    for case in cases("mcq"):
        row = {"input": "Pick.", "choices": [f"text {n}" for n in range(len(case["letters"]))]}
        rollout = play("multiple_choice", case["model_text"], task=row | {"answer": case["expected"] or "C"})
        assert rollout.verdict.details["extracted_answer"] == case["expected"]
        assert rollout.reward == (case["expected"] is not None)


def test_an_option_that_is_listed_twice_is_right_under_both_letters(play):
    row = {"input": "Pick.", "choices": ["rises", "Rises", "falls", "rises"], "answer": "D"}
    replies = ["Answer: A", "The answer is: rises", "Answer: A or D", "Answer: B", "Answer: A or C"]
    assert [play("multiple_choice", reply, task=row).reward for reply in replies] == [1, 1, 1, 0, 0]
    assert play("multiple_choice", "Answer: A", task=row | {"choices": ["<image>"] * 4}).reward == 0


@pytest.mark.parametrize("field", ["input", "question"])
def test_the_model_sees_the_options(play, field):
    row = {field: "Leek, Plum or Kale?", "choices": ROW["choices"], "answer": "B"}
    rollout = play("multiple_choice", "B", task=row, environment_options={"instruction": "Say which."})
    assert [item["content"] for item in rollout.request.input] == [
        "Leek, Plum or Kale?\n\nA. Leek\nB. Plum\nC. Kale\n\nSay which."
    ]


@pytest.mark.parametrize("prompt", ["Fruit? (a) leek (b) plum (c) kale", "Fruit?\nA: Leek\nB: Plum\nC: Kale"])
def test_options_are_not_listed_twice(play, prompt):
    assert play("multiple_choice", "B", task=ROW | {"input": prompt}).request.input[0]["content"] == prompt


def test_options_join_a_message_in_parts(play):
    messages = [{"role": "user", "content": [{"type": "input_text", "text": "Fruit?"}]}]
    parts = play("multiple_choice", "B", task=ROW | {"input": messages}).request.input[0]["content"]
    assert [part["text"][:15] for part in parts] == ["Fruit?", "A. Leek\nB. Plum"]


@pytest.mark.parametrize(
    "fields",
    [
        {"answer": " b "},
        {"answer": "(B)"},
        {"answer": "plum"},
        {"answer": None, "answer_index": 1},
        {"choices": [10, 20, 30], "answer": 20},
        {"choices": ["2", "1", "0"], "answer": "1"},
    ],
)
def test_ways_to_name_the_answer(play, fields):
    assert play("multiple_choice", "Answer: B", task=ROW | fields).reward == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer": 1}, "answer_index"),
        ({"answer": "1"}, "answer_index"),
        ({"choices": [3, 2, 1], "answer": 1}, "answer_index"),
        ({"answer": "D"}, "no letter from A to C"),
        ({"answer": None}, "needs an 'answer'"),
        ({"answer_index": 0}, "different options"),
        ({"answer_index": 3}, "below 3"),
        ({"choices": ["x", "x"], "answer": "x"}, "several options"),
        ({"choices": "Leek, Plum"}, "JSON array"),
        ({"choices": ["", " "]}, "blank"),
        ({"choices": ["Leek", None]}, "choices"),
    ],
)
def test_an_ungradable_row_is_refused(play, fields, message):
    with pytest.raises(GymError, match=re.escape(message)):
        play("multiple_choice", "B", task=ROW | fields)


def test_rows_from_csv(tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([ROW, ["Fruit?", json.dumps(ROW["choices"]), "Plum"]])
    summary = gym_core.evaluate(environment="multiple_choice", input="rows.csv", model=ScriptedModel("Answer: b"))
    assert (summary.scored, summary.mean_reward) == (1, 1)


def test_the_mmlu_pro_rule_takes_the_first_letter(play):
    text = "The answer is (B) or (C). The answer is (A)."
    assert play("multiple_choice", text, task=ROW).reward == 0
    assert play("multiple_choice", text, task=ROW, environment_options={"extraction": "mmlu_pro"}).reward == 1


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", "multiple_choice")
