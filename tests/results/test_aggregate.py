import json
import random
from pathlib import Path

import pytest

from gym_core import Metrics, StoredRow, read_rows
from gym_core.results import passk
from gym_core.results.aggregate import aggregate, write_aggregate
from gym_core.results.table import Table

MCQA = Metrics(
    key=(
        "mean/reward",
        "pass@1[avg-of-{k}]/accuracy",
        "pass@1[avg-of-{k}]/no_answer",
        "pass@{k}/no_answer",
        "majority@{k}/accuracy",
        "pass@1/accuracy",
    )
)


def written(rows, metrics=None, per_task=None):
    table = Table(metrics or Metrics())
    for row in rows:
        table.add(StoredRow(row))
    write_aggregate(Path("metrics.json"), [aggregate(table, per_task)])
    (entry,) = json.loads(Path("metrics.json").read_bytes())
    return entry


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for key, child in children for place, leaf in leaves(child, (*path, key)).items()}
    return {path: value}


def row(task, repeat, reward, **fields):
    return {"_ng_task_index": task, "_ng_rollout_index": repeat, "reward": reward, **fields}


def has(metrics, expected):
    assert {key: metrics.get(key) for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "metrics"), [("example_single_tool_call", Metrics(scores={})), ("mcqa", MCQA), ("mcqa_one_failure", MCQA)]
)
def test_metrics_equal_nemo_gyms_key_by_key(name, metrics, shared):
    folder = shared / "nemo-gym/recorded" / name
    (theirs,) = json.loads((folder / "rollouts_aggregate_metrics.json").read_bytes())
    del theirs["agent_ref"], theirs["_ng_environment_server"]  # A run adds these.
    rows = [
        *read_rows(folder / "rollouts.jsonl"),
        *(one for file in folder.glob("*_failures.*") for one in read_rows(file)),
    ]
    expected = {
        path: pytest.approx(one, rel=1e-9) if isinstance(one, float) else one for path, one in leaves(theirs).items()
    }
    assert leaves(written(rows, metrics)) == leaves(written(rows[::-1], metrics)) == expected


def test_majority_votes_among_the_answers_given():
    answers = {0: ["5", "7", "7"], 1: [None, None, "7"], 2: [None, None, None]}
    rows = [row(t, r, float(one == "7"), extracted_answer=one) for t in answers for r, one in enumerate(answers[t])]
    expected = {"majority@1/accuracy": 0, "majority@2/accuracy": 50 / 3, "majority@3/accuracy": 200 / 3}
    has(written(rows)["agent_metrics"], expected | {"pass@1/no_answer": 500 / 9, "pass@2/accuracy": 500 / 9})


def test_each_subset_has_its_own_scores():
    rows = [
        row(0, 0, 1, topic="sums", level=1, grade=2),
        row(1, 0, 0, verifier_metadata={"topic": "sums"}, level=2, grade=3),
        row(2, 0, 1, topic="maps", level=2),
        row(3, 0, 0, verifier_metadata="none"),
    ]
    metrics = written(rows, Metrics(subsets=("topic", "level", "grade")))["agent_metrics"]
    scores = {key.removesuffix("/pass@1/accuracy"): one for key, one in metrics.items() if "/pass@1/" in key}
    assert scores == {"sums": 50, "maps": 100, "1": 100, "level=2": 50, "grade=2": 100, "3": 0}


def test_masked_rollouts_are_counted_and_in_no_mean():
    entry = written([row(0, 0, 1), row(0, 1, 0, mask_sample=True), row(1, 0, 0, mask_sample=True)])
    coverage = {"measured_rollouts": 1, "masked_rollouts": 2, "measured_tasks": 1, "fully_masked_tasks": 1}
    assert entry["key_metrics"] == {"mean/reward": 1} | {f"coverage/{key}": one for key, one in coverage.items()}
    assert written([row(0, 0, 1, mask_sample=True)])["agent_metrics"]["coverage/measured_rollouts"] == 0


def test_a_failed_repeat_is_missing_and_not_a_zero():
    failure = {"_ng_task_index": 1, "_ng_rollout_index": 0, "_ng_failure_class": "agent_run_error"}
    entry = written([row(0, 0, 0), row(0, 1, 0), failure, row(1, 1, 1)])
    has(entry["agent_metrics"], {"mean/reward": 1 / 3, "pass@1/accuracy": 50, "pass@2/accuracy": 0, "num_repeats": 2})
    has(entry["group_level_metrics"][1], {"missing_num_rollouts": 1, "reward_profile_completion_pct": 50})
    assert [(one["missing_count"], one["mean/reward"]) for one in entry["repeat_level_metrics"]] == [(1, 0), (0, 0.5)]


def test_a_field_is_averaged_over_the_rollouts_that_have_it():
    rows = [row(0, 0, 1, id=10**200), row(1, 0, 0, neat=True, _hidden=1), row(2, 0, 0, neat=None, note="x")]
    rows.append(row(3, 0, 1, neat=False, reward_components={"style": 0.25}))
    entry = written(rows, Metrics(scores={"tidy": "neat"}))
    assert entry["key_metrics"] == {"mean/reward": 0.5, "mean/neat": 0.5, "mean/reward_components/style": 0.25}
    assert entry["agent_metrics"]["pass@1/tidy"] == 50


@pytest.mark.parametrize(
    ("tasks", "per_task", "entries"), [(10_000, None, 10_000), (10_001, True, 10_001), (2, False, 0)]
)
def test_entries_for_each_task_can_be_asked_for(tasks, per_task, entries):
    assert len(written((row(n, 0, n % 2) for n in range(tasks)), per_task=per_task)["group_level_metrics"]) == entries


def test_many_repeats_of_one_task():
    entry = written(row(0, n, float(n == 0)) for n in range(2000))
    has(entry["agent_metrics"], {"pass@1000/accuracy": 50, "pass@1500/accuracy": None, "pass@2000/accuracy": 100})
    assert len(entry["group_level_metrics"][0]["rollout_infos"]) == 2000


def test_scores_do_not_depend_on_how_many_tasks_are_held_at_once(monkeypatch):
    rng = random.Random(0)
    answers = {(task, repeat): rng.choice("aabc") for task in range(200) for repeat in range(rng.randint(1, 6))}
    rows = [row(*key, float(answer == "a"), extracted_answer=answer) for key, answer in answers.items()]
    at_once = leaves(written(rows)["agent_metrics"])
    monkeypatch.setattr(passk, "_MOST_HELD", 150)
    assert leaves(written(rows)["agent_metrics"]) == pytest.approx(at_once)


def test_a_lone_rollout_is_its_tasks_every_statistic():
    alone, other = written([row(0, 0, 0.5, steps=3), row(1, 0, 1.0)])["group_level_metrics"]
    has(alone, {"mean/steps": 3, "max/steps": 3, "min/steps": 3, "median/steps": 3, "std/steps": 0})
    assert json.dumps(alone["rollout_infos"][0]).endswith('"reward": 0.5, "steps": 3}')
    assert "steps" not in json.dumps(other)
