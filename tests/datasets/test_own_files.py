"""Whatever we write, our readers open: also what is past the limits on a user's task file."""

import hashlib
import json
from pathlib import Path

import pytest

from gym_core import GymError, evaluate, read_rollouts, read_rows
from gym_core.datasets import read as json_rows, read as lines
from gym_core.testing import ScriptedModel
from tests.storages.fixtures import jsonl

LIMIT = 2**17
LONG = "x" * 3 * LIMIT


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(lines, "MAX_ROW_CHARS", LIMIT)
    monkeypatch.setattr(json_rows, "MAX_ROW_CHARS", LIMIT)


def test_a_rollout_of_over_64_mb_can_be_read(run):
    text = "x" * (lines.MAX_ROW_CHARS // 2)  # A rollout holds it three times.
    assert run([{"input": text}]).rollouts[0].response.text == text
    assert Path("out/rollouts.jsonl").stat().st_size > lines.MAX_ROW_CHARS
    for file in Path("out").glob("*.jsonl"):
        file.unlink()


@pytest.mark.usefixtures("small_limit")
def test_a_benchmarks_long_row_and_all_that_is_made_of_it_can_be_run(run, cli, write):
    data = jsonl({"answer": "a", "input": "a", "tests": LONG}, {"input": "b", "answer": "b"})
    source = {"url": "exam.jsonl", "sha256": hashlib.sha256(data.encode()).hexdigest()}
    manifest = {"benchmarks": {"exam": {"environment": "exact_match", "source": source}}}
    write({"gym.yaml": json.dumps(manifest), "exam.jsonl": data})
    with pytest.raises(GymError, match="line 1: the row is longer than the limit"):
        run("exam.jsonl")
    evaluate(benchmark="exam", model=ScriptedModel("a"), output="first")
    cli("dataset collate --benchmark exam --mode train_preparation --output-dir data")
    for file in ("first/rollouts_materialized_inputs.jsonl", "first/rollouts.jsonl", "data/benchmark.jsonl"):
        assert sorted(one.task.get("tests", "") for one in run(file).rollouts) == ["", LONG]
    replayed = evaluate(benchmark="exam", model_type="replay", model="first/rollouts.jsonl")
    assert replayed.mean_reward == 0.5


@pytest.mark.usefixtures("small_limit")
def test_a_row_that_rendering_made_too_long_can_be_run(run, cli, write):
    write({"raw.jsonl": jsonl({"question": "x" * (LIMIT - 100)}), "prompt.yaml": "user: '{question}'"})
    cli("dataset render --input raw.jsonl --prompt-config prompt.yaml --output tasks.jsonl")
    assert Path("tasks.jsonl").stat().st_size > LIMIT
    assert run("tasks.jsonl").summary.scored == 1


def test_a_row_at_the_limit_of_nesting_can_be_run_from_its_materialized_inputs(run):
    content = "deep"
    for _ in range(97):
        content = [content]
    first = run([{"input": [{"role": "user", "content": "a", "extra": content}]}])
    assert run("out/rollouts_materialized_inputs.jsonl").inputs[0]["input"] == first.inputs[0]["input"]
    assert len(list(read_rollouts("out"))) == len(list(read_rows("out/rollouts.jsonl"))) == 1
