"""The environment as a run uses it, on recorded and reported answers."""

import csv
import gzip
import itertools
import json
import re
from importlib.resources import files

import pytest
from pydantic import ValidationError

import gym_core
from gym_core.answers import extract_boxed
from gym_core.testing import ScriptedModel
from gym_plugins.environments.math.answer import read_answer
from gym_plugins.environments.math.environment import Math
from gym_plugins.environments.math.grading import checked_reference, compare, stated_answers
from gym_plugins.environments.math.matching import Matcher
from gym_plugins.environments.math.question import Question
from gym_plugins.environments.math.values import Budget

COMMAND = ["eval", "run", "--environment", "math", "--output", "out.jsonl"]
COMMAND += ["--model-type", "replay", "+model_options.field=said"]
TOWER = "8^{8^{8^{8^{8}}}}"


def rows_of(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def run(gym, tmp_path):
    """`run([(text, reference), ...])` replays the texts. It returns the rollouts in order, with None for a failure."""

    def replay(pairs, *arguments, status=0):
        rows = [{"input": f"Problem {n}", "answer": answer, "said": text} for n, (text, answer) in enumerate(pairs)]
        write(tmp_path / "tasks.jsonl", rows)
        gym(*COMMAND, "--input", "tasks.jsonl", "--model", "tasks.jsonl", *arguments, status=status)
        rollouts = {rollout.task_index: rollout for rollout in gym_core.read_rollouts("out.jsonl")}
        return [rollouts.get(index) for index in range(len(rows))]

    return replay


def rewards(rollouts):
    return [rollout and rollout.reward for rollout in rollouts]


def test_reported_faults(run, cases):
    reported = cases("math") + cases("numeric")
    rollouts = run([(case["model_text"], case["gold"]) for case in reported], "+environment_options.timeout=4")
    wrong = [
        case["id"]
        for case, rollout in zip(reported, rollouts, strict=True)
        if rollout.reward != (case["expected"] == "correct")
    ]
    assert wrong == []


def test_lists_are_told_from_single_values(run):
    pairs = [(r"\boxed{10,50,100}", "100, 50, 10"), (r"\boxed{10, 50, 100}", "10,50,100")]
    pairs += [(r"\boxed{10,50,100}", 1050100), (r"\boxed{x = 2} and \boxed{y = 2}", "(2, 2)")]
    assert rewards(run([*pairs, (r"\boxed{10, 50, 100}", 1050100)])) == [1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("question", "said", "answer", "reward"),
    [
        ("How many eggs?", "The answer is 42 dozen.", 42, 0),
        ("How many eggs?", "The answer is 42 dozen.", 504, 1),
        ("She bakes.\nHow many dozens of eggs?", "So she uses 504/12 = 42 dozen eggs.", 42, 1),
        ("What is the cost, in millions?", r"\boxed{2.5 \text{ million}}", 2.5, 1),
        ("What is the cost, in millions?", r"\boxed{2.5 \text{ billion}}", 2.5, 0),
    ],
)
def test_a_scale_is_a_unit_only_if_the_question_counts_in_it(play, question, said, answer, reward):
    assert play("math", said, task={"input": question, "answer": answer}).reward == reward


def test_details_tell_wrong_from_missing_and_from_killed(run, cases):
    (thinking,) = cases("strip_reasoning")
    said = [r"\boxed{\dfrac{62}{2}}", "The answer is $31.00.", thinking["model_text"], "It is 30.", "No idea, sorry."]
    said += [r"<think>\boxed{31}</think>I give up.", rf"\boxed{{{TOWER}}}"]
    rollouts = run([(text, 31) for text in said], "+environment_options.timeout=2")
    assert rewards(rollouts) == [1, 1, 1, 0, 0, 0, 0]
    details = [rollout.verdict.details for rollout in rollouts]
    assert [one["extracted_answer"] for one in details] == ["31", "31", "31", "30", None, None, TOWER]
    assert [one["grader_killed"] for one in details] == [False] * 6 + [True]


def test_no_rollout_fails_because_of_its_reference(run, gym):
    prose = "All powers of 2, except 4"
    pairs = [(r"\boxed{2}", prose), (r"\boxed{\text{all powers of 2 except 4.}}", "All powers of 2 except 4")]
    pairs += [("No idea, sorry.", r"\int_0^1 f"), (r"\boxed{2}", TOWER), (rf"\boxed{{{TOWER}}}", TOWER)]
    assert rewards(run(pairs)) == [0, 1, 0, 0, 1]
    assert "3 with an unreadable reference" in gym("eval", "aggregate", "-i", "out.jsonl", "-o", "all.jsonl").stdout


def test_a_judge_decides_only_unreadable_references_and_only_if_there_is_one(play):
    task = {"input": "Which n work?", "answer": "All powers of 2"}
    said = r"\boxed{n = 2^k}"
    assert play("math", said, task=task).reward == 0
    for verdict, reward in (("CORRECT", 1), ("INCORRECT", 0)):
        judged = play("math", said, task=task, models={"judge": ScriptedModel(f"[[{verdict}]]")})
        assert (judged.reward, judged.verdict.details["judge_verdict"]) == (reward, verdict)
    assert play("math", said, task=task | {"answer": 8}, models={"judge": ScriptedModel("[[CORRECT]]")}).reward == 0


@pytest.mark.parametrize(
    ("row", "options", "reward"),
    [
        ({}, {}, 0),
        ({}, {"tolerance": 0.005}, 1),
        ({}, {"tolerance": 0.001}, 0),
        ({"relative_tolerance": 0.01}, {}, 1),
        ({"tolerance": 0}, {"tolerance": 1}, 0),
    ],
)
def test_a_row_or_an_option_gives_a_tolerance(play, row, options, reward):
    task = {"input": "Find the point.", "answer": "(1.62, 0.42)", **row}
    said = r"\boxed{(\frac{1+\sqrt5}{2}, \frac{5}{12})}"
    assert play("math", said, task=task, environment_options=options).reward == reward


def test_a_long_computation_moves_to_a_worker_and_gets_its_reward(play):
    said = r"\boxed{\sum_{k=1}^{4000} \frac{2k(k+1)}{k+1}}"
    assert play("math", said, task={"input": "Find it.", "answer": 4000 * 4001}).reward == 1
    endless = r"\boxed{\sum_{a=1}^{4000} \sum_{b=1}^{4000} \sum_{c=1}^{4000} abc}"
    killed = play("math", endless, task={"input": "Find it.", "answer": 1}, environment_options={"timeout": 0.2})
    assert (killed.reward, killed.verdict.details["grader_killed"]) == (0, True)


def test_references_from_csv_under_nemo_gyms_name(gym, tmp_path):
    (tmp_path / "tasks.csv").write_text('input,expected_answer\na,1e3\nb,12.0\nc,"1,000"\nd,007\n')
    write(
        tmp_path / "said.jsonl",
        [{"input": key, "said": text} for key, text in zip("abcd", ["1000", "12", "1e3", "7"], strict=True)],
    )
    gym(*COMMAND, "--input", "tasks.csv", "--model", "said.jsonl")
    assert [rollout.reward for rollout in gym_core.read_rollouts("out.jsonl")] == [1] * 4


@pytest.mark.parametrize(("answer", "parsed"), [(12, "12"), (12.0, "12.0"), (1e-7, "1e-07"), (" 0 ", "0")])
def test_a_reference_may_be_a_number(answer, parsed):
    assert Math.TaskData(answer=answer).answer == parsed


@pytest.mark.parametrize(
    "answer", [None, "", " ", "$$", float("nan"), "NaN", True, [1], "1" * 1001, r"\frac{1}{", "1/0"]
)
def test_an_unusable_reference_is_refused(answer):
    with pytest.raises(ValidationError, match="should"):
        Math.TaskData(answer=answer)


def test_a_blank_reference_stops_the_run_before_it_starts(gym, tmp_path):
    write(
        tmp_path / "tasks.jsonl", [{"input": "a", "answer": 1, "said": "1"}, {"input": "b", "answer": "", "said": "1"}]
    )
    done = gym(*COMMAND, "--input", "tasks.jsonl", "--model", "tasks.jsonl", status=1)
    assert "blank or NaN" in done.stderr
    assert not (tmp_path / "out.jsonl").exists()


def test_the_example_tasks_accept_worked_answers(gym, tmp_path):
    worked = [
        r"48 \cdot 21",
        r"\frac58 \cdot \frac47",
        r"\$71.40",
        r"\sqrt{52}",
        "x = 5, x = -7",
        "-5 < x < 13",
        "x(3x-8)",
    ]
    tasks = map(json.loads, (files("gym_plugins.environments.math") / "tasks.jsonl").read_text().splitlines())
    rows = [{"input": task["input"], "said": rf"\boxed{{{text}}}"} for task, text in zip(tasks, worked, strict=True)]
    write(tmp_path / "said.jsonl", rows)
    gym(*COMMAND, "--model", "said.jsonl")
    assert [rollout.reward for rollout in gym_core.read_rollouts("out.jsonl")] == [1] * 7


@pytest.mark.slow
def test_every_gsm8k_label(run, shared):
    rows = rows_of(shared / "data/gsm8k/example_model_solutions.jsonl.gz")
    systems = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")
    labelled = [(row[name], row["ground_truth"].rpartition("A: ")[2]) for name in systems for row in rows]
    graded = rewards(run([(sample["solution"], reference) for sample, reference in labelled]))
    assert graded == [sample["is_correct"] for sample, _ in labelled]
    assert [sum(graded[start : start + 1319]) for start in range(0, 5276, 1319)] == [286, 515, 458, 742]


@pytest.mark.slow
def test_math_solutions_differ_from_their_labels_only_where_those_are_wrong(run, shared):
    rows = rows_of(shared / "data/math_outputs/math_cot_100.jsonl.gz")
    graded = rewards(run([(text, row["answer"]) for row in rows for text in row["response"]]))
    labels = [(row["idx"], label) for row in rows for label in row["score"]]
    assert sum(graded) == 737
    assert [idx for reward, (idx, label) in zip(graded, labels, strict=True) if reward != label] == [3] * 8 + [72]


@pytest.mark.slow
def test_math500_solutions_pass_and_echoed_problems_do_not(run, shared):
    rows = rows_of(shared / "data/math500/test.jsonl.gz")
    pairs = [(row[field], row["answer"]) for field in ("solution", "problem") for row in rows]
    assert rewards(run(pairs, "+environment_options.timeout=3")) == [1] * 500 + [0] * 500


@pytest.mark.slow
def test_math500_answers_pass_other_problems_only_where_they_are_equal(shared):
    rows, matcher = rows_of(shared / "data/math500/test.jsonl.gz"), Matcher(Question(), Budget())
    answers = {row["answer"]: read_answer(row["answer"], Question()) for row in rows}
    pairs = itertools.combinations(answers, 2)
    accepted = {frozenset(pair) for pair in pairs if matcher.same_answer(*map(answers.get, pair))}
    equal = [("5", "x=5"), ("1,-2", "-2,1"), (r"\frac14", r"\frac{1}{4}"), (r"2 \sqrt{5}", r"2\sqrt{5}")]
    equal += [("10080", r"10,\!080"), ("15", r"15\mbox{ cm}^2"), ("36", r"\$36"), (r"180^\circ", r"\pi")]
    equal += [(angle, rf"{angle}^\circ") for angle in ("30", "36", "90", "120")]
    assert accepted == set(map(frozenset, equal))


def is_right(reply, reference, question):
    reference = checked_reference(reference.strip())
    return compare(stated_answers(reply, reference), reference, question).is_right


def odyssey(shared, name):
    return [next(iter(row.values())) for row in rows_of(shared / f"data/math_odyssey/{name}.jsonl.gz")]


@pytest.mark.slow
def test_each_hard_reference_passes_and_fails_with_one_number_changed(shared):
    folder = shared / "data/math_references"
    tasks = [(row["question"], row["final_answer"][0]) for row in rows_of(folder / "olympiadbench.jsonl.gz")]
    tasks += [(row["problem"], extract_boxed(row["solution"])) for row in rows_of(folder / "minerva_math.jsonl.gz")]
    tasks += [(row["problem"], row["answer"]) for row in rows_of(folder / "aime24.jsonl.gz")]
    tasks += [(row["question"], row["answer"]) for row in odyssey(shared, "problems")]
    with (shared / "data/imo_answerbench/answerbench_v2.csv").open(encoding="utf-8") as file:
        tasks += [(row["Problem"], row["Short Answer"]) for row in csv.DictReader(file)]
    assert len(tasks) == 1764
    for question, reference in tasks:
        assert is_right(rf"\boxed{{{reference} }}", reference, question), reference
        for number in list(re.finditer(r"\d+", reference))[:6]:
            changed = f"{reference[: number.start()]}{int(number[0]) + 1}{reference[number.end() :]}"
            assert not is_right(rf"\boxed{{{changed} }}", reference, question), changed


def test_math_odysseys_labels(shared):
    files = (odyssey(shared, name) for name in ("problems", "deepseek-v3-solutions", "deepseek-v3-labels"))
    agreed = sum(
        is_right(reply, task["answer"], task["question"]) == label["is_correct"].strip().endswith("1")
        for task, reply, label in zip(*files, strict=True)
    )
    assert agreed == 349
