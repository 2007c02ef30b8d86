"""How parts of a reward, step rewards and players reach each exporter."""

import csv
import json
import random
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest

from gym_core import Agent, Environment, GymError, Response, StoredRun, evaluate, reward, summarize_run
from gym_core.reverify.command import Reverification
from gym_core.testing import ScriptedModel
from gym_plugins.exporters.trackers.contents import Options, contents_of
from gym_plugins.exporters.training_data.dpo import Dpo
from gym_plugins.exporters.training_data.sft import Sft


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def rows_of(exporter, run):
    exporter.export(StoredRun(run), Path("out.jsonl"))
    return lines("out.jsonl")


def guess(messages):
    """Return how often a conversation searched, and what it submitted."""
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return len(calls) - 1, calls[-1]["arguments"]["answer"]


def log_of(export, run):
    with zipfile.ZipFile(export("inspect", run)["output"]) as log:
        samples = {name[8:-5]: json.loads(log.read(name)) for name in log.namelist() if name.startswith("samples/")}
        return {one["name"]: one for one in json.loads(log.read("header.json"))["results"]["scores"]}, samples


def test_sft_takes_what_is_right_whatever_the_total(shaped, export):
    receipt = export("sft", shaped)
    assert receipt["result"] == {"rows": 9, "left_out": {"below min_parts.verify=1": 4, "masked": 1, "failed": 1}}
    rows = {guess(row["messages"]): row for row in lines(receipt["output"])}
    assert rows.keys() == {(2, "oslo"), (1, "oslo"), (1, "lima"), (0, "rome"), (1, "ROME")}
    assert rows[2, "oslo"]["reward"] == pytest.approx(0.9)
    assert rows[0, "rome"]["parts"] == {"verify": 1, "steps": 0, "loud": 0, "rivals": 4}
    assert [one["role"] for one in rows[1, "lima"]["messages"]] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize(
    ("words", "kept", "left_out"),
    [
        ("+min_parts.loud=1", [(1, "ROME")], {"below min_parts.verify=1": 4, "below min_parts.loud=1": 8}),
        ("+min_parts.verify=0 +min_parts.loud=1 +max_parts.rivals=2", [(0, "CUSCO")] * 2, None),
        ("+min_reward=1.5", [(0, "BERGEN"), (0, "CUSCO"), (0, "CUSCO"), (1, "ROME")], {"below min_reward=1.5": 9}),
        ("+min_parts.steps=0", [(0, "rome")] * 4, None),
        (
            "+drop_duplicates=true",
            [(0, "rome"), (1, "ROME"), (1, "lima"), (1, "oslo"), (2, "oslo")],
            {"below min_parts.verify=1": 4, "duplicates": 4},
        ),
        (
            "+max_per_task=1 +min_reward=0",
            [(1, "ROME"), (1, "lima"), (1, "oslo")],
            {"over max_per_task=1": 10},
        ),
        ("+max_per_task=1 +min_reward=0 +by_total=true", [(0, "BERGEN"), (0, "CUSCO"), (1, "ROME")], None),
    ],
)
def test_sft_filters(shaped, export, words, kept, left_out):
    receipt = export("sft", shaped, *words.split())
    assert sorted(guess(row["messages"]) for row in lines(receipt["output"])) == kept
    assert len(kept) + sum(receipt["result"]["left_out"].values()) == 15
    if left_out:
        assert receipt["result"]["left_out"] == left_out | {"masked": 1, "failed": 1}


@pytest.mark.parametrize(
    ("word", "status", "message"),
    [
        ("+min_parts.lod=1", 1, "+min_parts.lod names no part of this run's rewards. Use one of: loud, rivals, steps,"),
        ("+max_parts.loud=high", 2, "max_parts.loud"),
        ("+min_parts=1", 2, "min_parts"),
        ("+max_per_task=0", 2, "max_per_task"),
    ],
)
def test_sft_refuses_a_bad_filter(shaped, gym, word, status, message):
    assert message in gym("eval", "export", "sft", shaped, word, status=status).stderr
    assert not list(shaped.glob("*sft*"))


def test_sft_filters_an_ordinary_run_by_verify_or_by_a_component(run):
    assert len(rows_of(Sft(min_parts={"verify": 0.5}), run)) == 5
    assert len(rows_of(Sft(min_reward=0, max_parts={"right": 0}), run)) == 3
    assert rows_of(Sft(), run)[0].keys() == {"messages", "tools", "environment", "task_id", "reward"}


class Number(Environment):
    """The reply holds `verify`'s reward and then a part."""

    def verify(self, task, response):
        return float(response.text.split()[0])

    @reward
    def extra(self, task, response):
        return float(response.text.split()[1])


def numbers(replies, higher_is_better=True):
    """Return a run of `Number` with these replies to each task, whose rows are in no order."""
    tasks = [{"input": f"task {at}", "response": one} for at, one in enumerate(replies)]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    model = {"model_type": "replay", "model": "tasks.jsonl"}
    evaluate(environment=Number, input="tasks.jsonl", num_repeats=len(replies[0]), output="out", **model)
    record, file = json.loads(Path("out/rollouts_run.json").read_text()), Path("out/rollouts.jsonl")
    record["environments"]["Number"]["higher_is_better"] = higher_is_better
    Path("out/rollouts_run.json").write_text(json.dumps(record))
    rows = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(random.Random(1).sample(rows, len(rows))))
    return "out"


@pytest.mark.parametrize("sign", [1, -1])
def test_the_best_of_each_task_agree_with_brute_force(sign):
    draw = random.Random(0)
    replies = [[f"{draw.randrange(2)} {draw.randrange(3) / 8} {draw.choice('ab')}" for _ in range(8)] for _ in range(8)]
    run = numbers(replies, higher_is_better=sign > 0)

    def merit(reply):
        return [sign * float(word) for word in reply.split()[:2]]

    for drop in (False, True):
        ranked = [sorted(dict.fromkeys(own) if drop else own, key=merit, reverse=True) for own in replies]
        rows = rows_of(Sft(min_reward=-9, max_reward=9, drop_duplicates=drop, max_per_task=3), run)
        found = [tuple(one["content"] for one in row["messages"]) for row in rows]
        assert sorted(found) == sorted((f"task {at}", one) for at, own in enumerate(ranked) for one in own[:3])
    pairs = [(row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in rows_of(Dpo(), run)]
    assert sorted(pairs) == sorted((max(own, key=merit), min(own, key=merit)) for own in replies)
    assert {row["parts"]["verify"] for row in rows_of(Sft(), run)} == {max(sign, 0)}


def test_only_verify_must_lie_in_the_assumed_range():
    with pytest.raises(GymError, match=r"a reward of 2, outside of 0 to 1.*\+min_parts.verify=VALUE"):
        rows_of(Sft(), numbers([["2 5", "1 9"]]))


def test_dpo_takes_no_rounding_error_for_a_preference():
    with pytest.raises(GymError, match="1 tasks without two different rewards"):
        rows_of(Dpo(by_total=True), numbers([["0.1 0.2", "0.3 0"]]))


def test_dpo_never_prefers_a_wrong_answer_to_a_right_one_unless_asked(shaped, export):
    receipt = export("dpo", shaped)
    rows = lines(receipt["output"])
    pairs = [(guess(row["chosen"]), guess(row["rejected"])) for row in rows]
    assert pairs == [((1, "oslo"), (0, "bergen")), ((1, "ROME"), (0, "rome"))]
    assert receipt["result"]["left_out"]["tasks in which the total reward contradicts verify"] == 1
    assert [rows[0][f"{side}_parts"]["verify"] for side in ("chosen", "rejected")] == [1, 0]
    assert [guess(row["chosen"])[1] for row in rows_of(Dpo(by_total=True), shaped)] == ["BERGEN", "CUSCO", "ROME"]


def test_training_data_is_each_players_own(self_play, versus):
    rows = rows_of(Sft(), self_play)
    found = {(row["player"], row["reward"], *(one["content"] for one in row["messages"][1:])) for row in rows}
    assert len(rows) == 4
    assert found == {
        ("north", 0.7, *("north's secret", "bidder as north: 3") * 2),
        ("south", 1.0, "south's secret", "bidder as south: 2"),
    }
    assert len(rows_of(Sft(min_reward=-1, max_per_task=1), self_play)) == 4
    for run in (self_play, versus):
        # South bids the same in a win and in a loss, so only north has a preference.
        pairs = rows_of(Dpo(), run)
        assert [(row["player"], row["chosen_reward"], row["rejected_reward"]) for row in pairs] == [
            ("north", 0.7, -0.1)
        ] * 2
        assert "south" not in Path("out.jsonl").read_text()
    assert [row["player"] for row in rows_of(Sft(min_reward=-1), versus)] == ["north"] * 4
    assert "south" not in Path("out.jsonl").read_text()


def test_a_run_of_other_models_alone_is_no_training_data(duel, export):
    duel(ScriptedModel("unused"), "north", "south")
    with pytest.raises(GymError, match="1 in which the policy was no player"):
        rows_of(Sft(), "out")
    scores, _ = log_of(export, "out")
    assert (scores["Duel"]["metrics"]["mean"]["value"], scores["Duel"]["scored_samples"]) == (0.5, 2)


def test_tables_have_the_parts_and_the_step_rewards(shaped, export):
    table = pyarrow.parquet.read_table(export("parquet", shaped)["output"])
    rows = {(row["task_index"], row["rollout_index"]): row for row in table.to_pylist()}
    columns = ("reward", "parts.verify", "parts.steps", "parts.loud", "parts.rivals", "step_rewards")
    assert [rows[0, 0][name] for name in columns] == [0.9, 1, -0.1, 0, 4, "[-0.05, -0.05, 0.0]"]
    assert [rows[1, 1][name] for name in columns] == [1.5, 0, 0, 1, 2, None]
    assert {rows[1, repeat][name] for name in columns for repeat in (3, 4)} == {None}


def test_tables_have_each_player(versus, export):
    with Path(export("csv", versus)["output"]).open(encoding="utf-8-sig", newline="") as file:
        (row,) = (one for one in csv.DictReader(file) if (one["task_index"], one["rollout_index"]) == ("0", "1"))
    assert (row["reward"], row["response"], row["model"]) == ("0.7", "", "bidder")
    assert {name.removeprefix("players."): one for name, one in row.items() if name.startswith("players.")} == {
        "north.role": "policy",
        "north.reward": "0.7",
        "north.parts.verify": "1.0",
        "north.parts.steps": "-0.3",
        "north.step_rewards": "[-0.3, 0.0]",
        "north.prompt": "north's secret",
        "north.response": "bidder as north: 3",
        "south.role": "south",
        "south.reward": "0.0",
        "south.prompt": "south's secret",
        "south.response": "rival as south: 2",
    }


def test_a_failed_game_has_no_reward_for_any_player(duel, export):
    duel(ScriptedModel("no number"))
    table = pyarrow.parquet.read_table(export("parquet", "out")["output"])
    assert (str(table["players.south.reward"].type), table["players.south.reward"].null_count) == ("double", 1)
    scores, samples = log_of(export, "out")
    assert (scores, [(one["scores"], "error" in one) for one in samples.values()]) == ({}, [({}, True)] * 2)


def test_atif_has_step_rewards_in_their_steps_and_is_graded_alike(shaped, search_environment, export):
    folder = Path(export("atif", shaped)["output"])
    trajectory = json.loads((folder / "0-0.json").read_text())
    assert [one["extra"]["step_reward"] for one in trajectory["steps"][1:]] == [-0.05, -0.05, 0]
    assert trajectory["extra"]["reward_weights"] == {"verify": 1, "steps": 1, "loud": 1.5, "rivals": 0}
    inputs = shaped / "rollouts_materialized_inputs.jsonl"
    keywords = {"atif_manifest": folder / "manifest.jsonl", "inputs": inputs, "output": "again"}
    with Reverification(keywords | {"environment": search_environment}) as job:
        changes = job.finish().changes
    assert (changes.regraded, changes.changes) == (14, [])
    before, after = (
        {(one.task_index, one.rollout_index): one.verdict for one in StoredRun(run).rollouts()}
        for run in (shaped, "again")
    )
    assert before == after


def test_atif_has_a_trajectory_for_each_player_and_is_not_graded_as_one(versus, export, gym):
    folder = Path(export("atif", versus)["output"])
    root = json.loads((folder / "0-1.json").read_text())
    north, south = root["subagent_trajectories"]
    moves = [one["observation"]["results"][0]["subagent_trajectory_ref"][0]["trajectory_id"] for one in root["steps"]]
    assert moves == [one["trajectory_id"] for one in (north, south, north)]
    assert "secret" not in json.dumps(root["steps"]) and "south" not in json.dumps(north)
    assert [one["message"] for one in south["steps"]] == ["Bid", "south's secret", "rival as south: 2"]
    assert south["steps"][-1]["metrics"] == {"prompt_tokens": 10, "completion_tokens": 3}
    assert [(one["agent"]["model_name"], one["extra"]["reward"]) for one in (north, south)] == [
        ("bidder", 0.7),
        ("rival", 0),
    ]
    assert [one["extra"] for one in north["steps"] if "extra" in one] == [{"step_reward": -0.3}, {"step_reward": 0}]
    (folder / "north.json").write_text(json.dumps(north))
    (folder / "one.jsonl").write_text('{"trajectory_path": "north.json", "_ng_task_index": 0, "_ng_rollout_index": 1}')
    for manifest in ("manifest.jsonl", "one.jsonl"):
        words = ["--atif-manifest", folder / manifest, "--inputs", versus / "rollouts_materialized_inputs.jsonl"]
        assert "several players" in gym("eval", "reverify", "--input-format", "atif", *words, status=1).stderr


def test_turns_with_nothing_between_them_share_a_step_reward(export):
    class Twice(Agent):
        async def run(self, request, session, model):
            first, second = await model.respond(request), await model.respond(request)
            said = await session.reply(second)
            third = await model.respond(request)
            await session.reply(third)
            return Response(output=[*first.output, *second.output, *said, *third.output])

    class Paying(Environment):
        def reply(self, response):
            self.add_reward(float(response.text))
            return "More." if response.text == "2" else None

        def verify(self, task, response):
            return 1

    model = ScriptedModel()
    replies = iter("123")
    model.respond = lambda request: Response.of(next(replies))
    evaluate(environment=Paying, agent=Twice(), model=model, input=[{"input": "Go"}], output="out")
    steps = json.loads(Path(export("atif", "out")["output"], "0-0.json").read_text())["steps"]
    assert [one["extra"]["step_reward"] for one in steps if "extra" in one] == [2, 3]
    (sample,) = log_of(export, "out")[1].values()
    assert [one["metadata"]["step_reward"] for one in sample["messages"] if "metadata" in one] == [2, 3]


def test_inspects_first_score_is_verifys(shaped, export):
    scores, samples = log_of(export, shaped)
    assert next(iter(scores)) == "Search"
    assert scores["Search"]["metrics"]["mean"]["value"] == 9 / 13
    assert scores["Search"]["metrics"]["mean_high"]["value"] == 10 / 14
    assert {name: one["value"] for name, one in samples["1_epoch_2"]["scores"].items()} == {
        "Search": 0,
        "Search/total": 1.5,
        "Search/parts/steps": 0,
        "Search/parts/loud": 1,
        "Search/parts/rivals": 2,
    }
    assert [one["metadata"]["step_reward"] for one in samples["1_epoch_1"]["messages"][1::2]] == [-0.05, 0]


def test_inspect_has_a_sample_for_each_player(versus, export):
    scores, samples = log_of(export, versus)
    north, south = samples["0-north_epoch_1"], samples["0-south_epoch_1"]
    assert len(samples) == 8 and "south" not in json.dumps(north) and "north" not in json.dumps(south)
    assert (south["output"]["model"], list(south["model_usage"])) == ("rival", ["rival"])
    assert {name: one["value"] for name, one in south["scores"].items()} == {"Duel/players/south": 1}
    assert [north["scores"][name]["value"] for name in ("Duel", "Duel/total", "Duel/players/north")] == [0, -0.1, -0.1]
    assert scores["Duel"]["scored_samples"] == 4


@pytest.mark.parametrize("name", ["shaped", "self_play", "versus"])
def test_each_of_inspects_means_is_that_of_its_samples(name, request, export):
    scores, samples = log_of(export, request.getfixturevalue(name))
    assert scores.keys() == {name for one in samples.values() for name in one["scores"]}
    for name, score in scores.items():
        values = [one["scores"][name]["value"] for one in samples.values() if name in one["scores"]]
        assert score["scored_samples"] == len(values)
        assert score["metrics"]["mean"]["value"] == pytest.approx(sum(values) / len(values))


def test_trackers_are_sent_each_part_and_player(shaped, versus):
    sent = contents_of(StoredRun(shaped), Options()).metrics | contents_of(StoredRun(versus), Options()).metrics
    assert sent["summary/Search/parts/verify/mean"] == 9 / 13
    assert sent["summary/Search/parts/verify/mean_low"] == 9 / 14
    assert sent["summary/Search/parts/loud/weight"] == 1.5
    assert sent["summary/Search/mean_reward"] == summarize_run(StoredRun(shaped))["Search"].mean_reward != 9 / 13
    assert [sent[f"summary/Duel/players/{name}/mean"] for name in ("north", "south")] == pytest.approx([0.3, 0.5])
