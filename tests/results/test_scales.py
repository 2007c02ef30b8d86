"""Rewards that are not 0 or 1, and rewards of which the lower is the better."""

import itertools
import json
import math
import random
import statistics
from pathlib import Path

import pytest

from gym_core import GymError, StoredRun, summarize_run
from gym_core.results.passk import expected_best

LOWER = "{range: [2, 10], higher_is_better: false}"


def test_the_expected_best_of_k_is_the_mean_over_every_choice_of_k():
    rng = random.Random(0)
    for _ in range(200):
        values = rng.choice([[0, 1], [-3, 0.25, 0.25, 8], [rng.gauss(0, 5) for _ in range(9)]])
        tasks = [rng.choices(values, k=rng.randint(1, 6)) for _ in range(rng.randint(1, 5))]
        best = rng.choice([max, min])
        expected = {
            k: statistics.fmean(
                statistics.fmean(map(best, itertools.combinations(task, k))) for task in tasks if len(task) >= k
            )
            for k in range(1, max(map(len, tasks)) + 1)
        }
        assert expected_best(tasks, range(1, 8), best is max) == pytest.approx(expected, abs=1e-12)


def test_the_expected_best_of_k_holds_for_thousands_of_repeats():
    found = expected_best([[1] * 3 + [0] * 4997], [1000], True)[1000]
    assert found == pytest.approx(1 - math.comb(4997, 1000) / math.comb(5000, 1000))


def test_graded_rewards_get_the_best_of_k_and_nemo_gyms_keys_stay(make_run, command):
    make_run("out", {"a": [0.1, 0.9, 1, 1, 1]})
    (entry,) = json.loads(Path("out/rollouts_aggregate_metrics.json").read_bytes())
    found = [entry["agent_metrics"][key] for key in ("best_of_1/reward", "best_of_2/reward", "pass@1/accuracy")]
    assert found == pytest.approx([0.8, 0.99, 10])
    shown = command("eval aggregate out")[1]
    assert "best of k    @1 0.800  @2 0.990  @4 1.000  @5 1.000" in shown
    assert "pass@k" not in shown


@pytest.mark.parametrize(
    ("reward", "passes", "best"),
    [
        ("{higher_is_better: false}", {1: 0.25, 2: 0.5}, {1: 0.75, 2: 0.5}),
        ("{range: [0, 10]}", {}, {1: 0.75, 2: 1}),
        ("{range: [-1, 1]}", {1: 0.75, 2: 1}, {}),
    ],
)
def test_a_pass_is_the_best_reward(reward, passes, best, declare, make_run):
    run = StoredRun(make_run("out", {"a": [1, 0], "b": [1, 1]}, environment=declare(reward)))
    part = summarize_run(run)["scaled"]
    assert (part.pass_at_k, part.best_of_k) == (passes, best)


def test_one_task_with_more_rollouts_gives_no_higher_k(make_run, command):
    make_run("a", {"x": [1], "y": [1], "z": [0]}), make_run("b", {"z": [0]})
    joined = json.loads(command("eval aggregate a b --as-repeats --output all --json")[1])
    assert joined["environments"]["Said"]["pass_at_k"] == {"1": 2 / 3}


def test_a_profile_follows_the_direction_and_the_range(declare, make_run, command, rewrite, read):
    make_run("out", {"easy": [2, 2], "fair": [2, 4], "hard": [10, 10]}, environment=declare(LOWER))
    usage = lambda row: {"response": row["response"] | {"usage": {"output_tokens": 100 * row["reward"]}}}  # noqa: E731
    rewrite("out/rollouts.jsonl", lambda rows: [row | usage(row) for row in rows])
    report = json.loads(command("eval profile out --min-pass-rate 9 --output train.jsonl --json")[1])
    part = report["environments"]["scaled"]
    tokens = part["within_task"]["output_tokens"]
    assert (tokens["in_better_rollouts"], tokens["in_worse_rollouts"]) == (200, 400)
    assert (part["signal"]["always_lowest"], part["signal"]["always_highest"]) == (1, 1)
    assert [row["responses_create_params"]["input"][0]["content"] for row in read("train.jsonl")] == ["easy", "fair"]


def test_a_comparison_follows_the_direction_that_either_run_knows(declare, make_run, command):
    name = declare("{higher_is_better: false}")
    for run, reward in (("base", 0), ("new", 1)):
        make_run(run, {f"q{n}": [reward] for n in range(8)}, environment=name)
    Path("gym.yaml").unlink(), Path("base/rollouts_run.json").unlink()
    status, shown = command("eval compare base new --fail-on-regression")
    assert (status, "8 pass to fail, 0 fail to pass" in shown) == (1, True)


def test_the_loser_of_a_flip_follows_the_direction(declare, make_run, command):
    make_run("old", {"a": [3, 3]}, environment=declare(LOWER)), make_run("new", {"a": [2, 9]}, environment="scaled")
    assert "new | said: 9" in command("dev compare old new")[1]


@pytest.mark.parametrize(("reward", "best", "worst"), [(LOWER, 2, 10), ("{range: [0, 10]}", 10, 2)])
@pytest.mark.parametrize("kept", ["record", "manifest", "rows"])
def test_training_data_takes_the_best_reward(reward, best, worst, kept, declare, make_run, command, read, rewrite):
    make_run("out", {"a": [5, 2, 10]}, environment=declare(reward))
    for name, file in {"record": "out/rollouts_run.json", "manifest": "gym.yaml"}.items():
        if name != kept:
            Path(file).unlink()
    if kept != "rows":
        rewrite("out/rollouts.jsonl", lambda rows: [row for row in rows if row["_gym"].pop("reward")])
    command("eval export sft out"), command("eval export dpo out")
    assert [row["reward"] for row in read("out/rollouts_sft.jsonl")] == [best]
    assert [(row["chosen_reward"], row["rejected_reward"]) for row in read("out/rollouts_dpo.jsonl")] == [(best, worst)]


def test_sft_refuses_to_guess_the_best_reward(make_run, command, read):
    make_run("out", {"a": [1, 7]})
    with pytest.raises(GymError, match=r"has a reward of 7, outside of 0 to 1\. .* \+min_reward="):
        command("eval export sft out")
    command("eval export sft out +min_reward=5")
    assert [row["reward"] for row in read("out/rollouts_sft.jsonl")] == [7]
