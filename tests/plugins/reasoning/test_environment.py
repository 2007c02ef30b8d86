import json
import subprocess
import sys
from pathlib import Path

import pytest

import gym_core

pytest.importorskip("reasoning_gym")

from gym_plugins.environments.reasoning.entries import generators
from gym_plugins.environments.reasoning.environment import ReasoningGym
from gym_plugins.environments.reasoning.generation import generate
from gym_plugins.environments.reasoning.preset import LibraryScore


def questions(split, **options):
    return [row["question"] for row in ReasoningGym(generator="word_sorting", **options).tasks(split)]


def test_tasks_are_seeded_by_split():
    train = questions("train", size=25)
    assert len(set(train)) == 25
    assert questions("train", size=3) == train[:3]


def test_an_unknown_option_of_the_generator_is_named():
    with pytest.raises(gym_core.GymError, match=r"no option 'hard'.*min_words"):
        questions("train", generator_options={"hard": True})


def test_the_programs_of_codeio_run_in_the_sandbox(write, tmp_path, monkeypatch):
    """Python imports `sitecustomize` at its start, and this one leaves a mark if it has the user's rights."""
    producer = "gym_plugins.environments.reasoning.producer"
    code = f"import sys\nif {producer!r} in sys.orig_argv: open({str(tmp_path / 'mark')!r}, 'w')"
    write({"marking/sitecustomize.py": code})
    monkeypatch.syspath_prepend(tmp_path / "marking")
    inside = list(ReasoningGym(generator="codeio", size=2).tasks("train"))
    assert (len(inside), Path("mark").exists()) == (2, False)
    outside = list(ReasoningGym(generator="codeio", size=2, sandbox=False).tasks("train"))
    assert (outside, Path("mark").exists()) == (inside, True)


def test_a_flavor_takes_options(play):
    options = {"generator_options": {"min_value": 6, "max_value": 7, "min_numbers": 9, "max_numbers": 9}}
    rollout = play("reasoning_gym/lcm", "So it is \\boxed{42}.", environment_options=options)
    assert (rollout.reward, rollout.verdict.details["extracted_answer"]) == (1, "42")


@pytest.mark.parametrize(
    ("inside", "reward"),
    [("$\\boxed{\\text{36}}$", 1), ("**36**", 1), ("`36`", 1), ("36.", 1), ("\\boxed{12} \\boxed{36}", 0)],
)
def test_markup_around_an_answer_is_dropped(play, inside, reward):
    task = {"input": "?", "answer": "36", "metadata": {"source_dataset": "gsm_symbolic"}}
    assert play(ReasoningGym, f"<answer>{inside}</answer>", task=task).reward == reward


@pytest.mark.parametrize(
    ("generator", "answer", "wrong"),
    [("codeio", f'{{"x": {10**30}}}', f'{{"x": {10**30 + 1}}}'), ("simple_integration", "x**2 + C", "x**2 + C或x")],
)
def test_what_the_library_takes_for_the_answer_is_wrong(play, generator, answer, wrong):
    task = {"input": "?", "answer": answer, "metadata": {"source_dataset": generator}}
    assert [play(ReasoningGym, reply, task=task).reward for reply in (answer, wrong)] == [1, 0]


def test_only_the_preset_takes_propositional_logic(play):
    metadata = {"source_dataset": "propositional_logic", "premises": ["(P → Q)", "P"], "variables": ["P", "Q"]}
    task = {"input": "What follows?", "metadata": metadata}
    assert play(LibraryScore, "(P → Q)", task=task).reward == 1
    with pytest.raises(gym_core.GymError, match="left out, since any premise"):
        play(ReasoningGym, "(P → Q)", task=task)


def test_an_answer_that_hangs_is_wrong(play):
    task = {"input": "Expand", "answer": "x", "metadata": {"source_dataset": "polynomial_multiplication"}}
    rollout = play(ReasoningGym, "<answer>9**9**9**9</answer>", task=task, environment_options={"timeout": 0.5})
    assert (rollout.reward, rollout.verdict.details["grader_killed"]) == (0, True)


@pytest.mark.parametrize("metadata", [{}, {"source_dataset": "nothing"}, {"source_dataset": "gcd"}])
def test_an_ungradable_row_is_refused(play, metadata):
    with pytest.raises(gym_core.GymError, match="generator"):
        play(ReasoningGym, "1", task={"input": "?", "metadata": metadata})


def test_the_main_process_never_imports_the_library(gym):
    assert "reasoning_gym/zebra_puzzles" in gym("list", "environments", "--json").stdout
    package = "gym_plugins.environments.reasoning"
    code = f"import sys, {package}.environment, {package}.preset; sys.exit('reasoning_gym' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.full
def test_the_recorded_rewards(gym, nemo_gym_wheel):
    data = nemo_gym_wheel / "resources_servers/reasoning_gym/data"
    model = ["--model-type", "replay", "--model", data / "example_rollouts.jsonl", "--output", "out.jsonl"]
    gym("eval", "run", "--resources-server", "reasoning_gym", "--input", data / "example.jsonl", *model)
    ours, theirs = (
        {row["responses_create_params"]["input"][-1]["content"]: row["reward"] for row in gym_core.read_rows(path)}
        for path in (Path("out.jsonl"), data / "example_rollouts.jsonl")
    )
    assert len(ours) == 5 and ours == theirs


@pytest.mark.full
def test_the_audit_finds_nothing_in_any_generator(gym):
    # Sorted, because the audit takes its wrong answers from the tasks that come next.
    rows = sorted(generate(generators(), {}, 0, "validation", 4 * len(generators())), key=lambda row: row["generator"])
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    gym("env", "audit", "reasoning_gym", "--input", "rows.jsonl", "--limit", len(rows))
