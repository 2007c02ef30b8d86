"""Comparing, profiling and joining runs whose reward has parts or players."""

import json
from pathlib import Path

import pytest

from gym_core import GymError, Reward, StoredRun
from tests.results.composed import Bids, Quiz, Ranked, Says, Searched, duel, priced, run


def compared(gym, *arguments, status=0):
    (comparison,) = json.loads(gym("eval", "compare", *arguments, "--json", status=status).stdout)["comparisons"]
    return comparison["paired"][0], comparison["flips"][0]


def means(row):
    return row["baseline_mean"], row["candidate_mean"], row["difference"]


def half_right(n, repeat):
    return "right" if n % 2 else "wrong"


def test_the_verdict_is_of_the_total_and_the_flips_are_of_verify(gym):
    from scipy import stats

    run("old", priced(), Says(half_right))
    run("new", priced(), Says(lambda n, _: half_right(n or 1, 0) + " well" * (12 + n), searches=lambda n: n >= 6))
    result, flips = compared(gym, "old", "new", "--fail-on-regression", status=1)
    parts = {one["name"]: one for one in result["parts"]}
    assert (result["basis"], result["verdict"]) == ("total", "worse")
    assert means(parts["verify"]) == pytest.approx((0.5, 7 / 12, 1 / 12))
    assert means(parts["steps"]) == (0, -0.125, -0.125)
    assert parts["words"]["ci95"] == pytest.approx(stats.ttest_1samp(range(12, 24), 0).confidence_interval())
    assert result["difference"] == result["total"]["difference"] == pytest.approx(1 / 12 - 0.125 - 1.75)
    assert [flips[key] for key in ("field", "fail_to_pass_count", "unchanged_count")] == ["verify_reward", 1, 11]
    assert "| part words | -0.1 | 1.000 | 18.500 | +17.500 |" in Path("new/compare_report.md").read_text()


@pytest.mark.parametrize(
    ("before", "why"), [(Quiz, "only the candidate has 'words'"), (priced(-0.01), "was -0.01 and is now -0.1")]
)
def test_totals_of_other_rewards_are_not_compared(gym, before, why):
    run("old", before, Says(half_right)), run("new", priced(), Says(half_right))
    result, _ = compared(gym, "old", "new", "--fail-on-regression")
    assert (result["basis"], means(result), result["total"]["difference"]) == ("verify", (0.5, 0.5, 0), None)
    assert result["total"]["candidate_mean"] == pytest.approx(0.4)
    text = gym("eval", "compare", "old", "new").stdout
    assert "new (verify)" in text and why in text


class Scaled(Reward):
    class Config(Reward.Config):
        scale: float = 1

    def score(self, task, response):
        return self.config.scale


def test_a_reward_with_other_options_is_not_compared(gym, write):
    write({"gym.yaml": f"rewards: {{scaled: {{target: '{__name__}:Scaled', description: Scaled}}}}"})
    for name, scale in (("old", 2), ("new", 1)):
        run(name, Quiz, Says(half_right), rewards={"scaled": {"scale": scale}})
    result, _ = compared(gym, "old", "new", "--fail-on-regression")
    assert (result["basis"], means(result["parts"][1])) == ("verify", (2, 1, None))


def test_a_part_that_only_measures_leaves_the_totals_comparable(gym):
    run("old", Quiz, Says(half_right)), run("new", priced(0), Says(half_right))
    result, _ = compared(gym, "old", "new")
    assert (result["basis"], means(result["parts"][1])) == ("total", (None, 1, None))


def test_every_part_has_bounds_while_rollouts_are_missing(gym):
    run("old", priced(), Says(half_right)), run("new", priced(), Says(lambda n, _: "right so" if n else "crash"))
    verified, words = compared(gym, "old", "new")[0]["parts"]
    assert verified["bounds"]["candidate_mean"] == [11 / 12, 1]
    assert words["bounds"]["candidate_mean"] == [22 / 12, 2]
    run("plain", Quiz, Says(lambda n, _: "right" if n else "crash"))
    total = compared(gym, "plain", "new")[0]["total"]["bounds"]
    assert (total["baseline_mean"], total["difference"]) == ([11 / 12, 1], None)


def test_players_against_one_opponent(gym):
    for name, bid in (("old", 0), ("new", 2)):
        run(name, duel(), Bids(lambda n, _, bid=bid: bid), models={"south": Bids(None)})
    result, _ = compared(gym, "old", "new")
    assert result["verdict"] == "better"
    found = [(one["name"], one["candidate_role"], *means(one)) for one in result["players"]]
    assert found == [("north", "policy", -1, 1, 2), ("south", "south", 1, -1, -2)]


@pytest.mark.parametrize(
    ("others", "why"),
    [(([], []), "always have the same sum"), ((["south"], ["north"]), "of north in the baseline, and of south in")],
)
def test_self_play_and_other_players_give_no_verdict(gym, others, why):
    for name, bid, players in zip(("old", "new"), (0, 2), others, strict=True):
        model = Bids(lambda n, _, bid=bid: bid)
        run(name, duel(), model, models=dict.fromkeys(players, model))
    result, flips = compared(gym, "old", "new")
    assert (result["verdict"], flips["mode"], means(result["players"][0])) == (
        "inconclusive",
        "unavailable",
        (-1, 1, 2),
    )
    assert why in gym("eval", "compare", "old", "new", "--fail-on-regression", status=1).stderr


def test_a_change_of_winner_is_a_change_although_the_total_stays(gym):
    run("old", duel(), Bids(lambda n, _: 0), range(2)), run("new", duel(), Bids(lambda n, _: 2 * n), range(2))
    text = gym("dev", "compare", "old", "new").stdout
    assert "player north  -1 -> 1" in text and "1 identical, 1 flipped" in text


def profiled(gym, *arguments):
    report = json.loads(gym("eval", "profile", *arguments, "--json").stdout)
    return next(iter(report["environments"].values())), report


def test_pass_rates_are_of_verify_and_signal_is_of_the_total(gym, read):
    def text(n, repeat):  # Task 0 is never solved, and task 3 always. Only task 3's replies differ in length.
        return ("right" if repeat < n else "wrong") + " so" * (repeat if n == 3 else 3)

    run("run", priced(), Says(text), range(4), num_repeats=3)
    profile, _ = profiled(gym, "run", "--min-pass-rate", 0.6, "-o", "easy.jsonl")
    assert [row["responses_create_params"]["input"][0]["content"][-1] for row in read("easy.jsonl")] == ["2", "3"]
    assert (profile["verify"]["task_reward"]["mean"], profile["task_reward"]["mean"]) == pytest.approx((0.5, 0.15))
    assert (profile["verify"]["always_lowest"], profile["verify"]["always_highest"]) == (1, 1)
    assert [profile["signal"][key] for key in ("no_signal_tasks", "always_lowest", "always_highest")] == [1, 1, 0]
    assert profile["parts"]["words"]["mean"] == 3.5
    assert "1 task(s) always get its lowest reward, and 1 its highest" in gym("eval", "profile", "run").stdout


def test_self_play_has_signal_within_a_player(gym):
    run("run", duel(), Bids(lambda n, repeat: 2 * repeat if n else 2), range(4), num_repeats=2)
    profile, report = profiled(gym, "run", "-o", "train.jsonl")
    assert [report["training_file"]["tasks"], profile["signal"]["always_lowest"]] == [3, 0]
    assert {name: one["mean"] for name, one in profile["players"].items()} == {"north": 0.25, "south": -0.25}
    tokens = profile["within_task"]["output_tokens"]  # North wins with 12 and loses with 10, and south always has 11.
    assert (tokens["tasks"], tokens["in_better_rollouts"], tokens["in_worse_rollouts"]) == (3, 11.5, 10.5)


@pytest.mark.parametrize(
    ("environment", "model"),
    [
        (Ranked, Says(half_right, searches=lambda n: n > 3)),
        (Searched, Says(half_right, searches=lambda n: n > 3)),
        (duel(), Bids(lambda n, repeat: (n + repeat) % 3)),
    ],
)
def test_joined_shards_have_the_parts_and_players_of_one_run(gym, environment, model):
    for name, tasks in (("whole", range(6)), ("shards/1", range(3)), ("shards/2", range(3, 6))):
        run(name, environment, model, tasks, num_repeats=2)
    gym("eval", "aggregate", "shards", "-o", "all")
    joint, whole = (StoredRun(name) for name in ("all", "whole"))
    (summary,) = joint.record["summary"]["environments"].values()
    assert summary.get("parts") or summary["players"]
    assert [summary] == list(whole.record["summary"]["environments"].values())
    assert json.loads(joint.files.metrics.read_bytes()) == json.loads(whole.files.metrics.read_bytes())


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("differs", ["words", "players.south"])
def test_shards_with_other_rewards_or_players_are_refused(gym, differs, has_records):
    if differs == "words":
        run("s/1", priced(), Says(half_right), [0]), run("s/2", priced(-0.2), Says(half_right), [1])
    else:
        model = Bids(lambda n, _: 2)
        run("s/1", duel(), model, [0]), run("s/2", duel(), model, [1], models={"south": model})
    for record in [] if has_records else Path("s").glob("*/rollouts_run.json"):
        record.unlink()
    error = gym("eval", "aggregate", "s", "-o", "all", status=1).stderr
    assert "are not shards of one run" in error and differs in error
    assert not Path("all/rollouts.jsonl").exists()


def test_rows_that_wait_for_their_group_count_as_missing_and_survive(gym):
    with pytest.raises(GymError, match="Stop here"):
        run("cut", Ranked, Says(lambda n, repeat: None if (n, repeat) == (2, 2) else "right"), range(3), num_repeats=3)
    waiting = (log := Path("cut/rollouts_open_groups.log")).read_bytes()
    assert sum(json.loads(line)["_ng_task_index"] == 2 for line in waiting.splitlines()) == 2
    assert "lacks 3 of its 9 rollouts" in gym("eval", "profile", "cut", status=1).stderr
    profile, _ = profiled(gym, "cut", "--allow-partial-rollouts")
    assert (profile["rollouts"], profile["parts"]["verify"]["bounds"]) == (6, [6 / 9, 1])
    for arguments in (["cut"], [*Path("cut").glob("rollouts*"), "-o", "all"]):
        joined = json.loads(gym("eval", "aggregate", *arguments, "--json", status=1).stdout)
        assert (joined["scored"], joined["missing"], joined["mean_reward"]) == (6, 3, pytest.approx(1.4))
    assert compared(gym, "cut", "all")[0]["bounds"]["baseline_missing"] == 3
    assert log.read_bytes() == waiting
    resumed = run("cut", Ranked, Says(lambda n, repeat: "wrong"), range(3), num_repeats=3, resume=True)
    assert resumed.environments["Ranked"].parts["verify"].mean == 8 / 9
