import json
import random
from pathlib import Path

import pytest

from gym_core import GymError, StoredRun
from gym_core.config.settings import HealthSettings
from gym_core.operations.aggregate import AggregateOptions, Aggregation
from gym_core.results import shards as joining
from gym_core.roots import Roots

METRICS, INPUTS = "rollouts_aggregate_metrics.json", "rollouts_materialized_inputs.jsonl"


def join(*patterns, output="all", **options):
    usual = {"merge": True, "as_repeats": False, "per_task": None, "roots": Roots([]), "health": HealthSettings()}
    return Aggregation(AggregateOptions(patterns=patterns, output=output, **usual | options)).execute()


def loaded(path):
    return json.loads(Path(path).read_bytes())


def keys(rows):
    return [(row["_ng_task_index"], row["_ng_rollout_index"]) for row in rows]


def test_shards_join_into_what_one_run_would_have_been(gym, make_run, read, rewrite):
    rng = random.Random(0)
    rewards = [(f"q{n}", [rng.randint(0, 1) for _ in range(3)]) for n in range(24)]
    make_run("whole", dict(rewards))
    for number, part in ((1, rewards[:5]), (2, rewards[5:15]), (10, rewards[15:])):
        make_run(f"parts/s{number}.jsonl", dict(part), disable_aggregation=True)
        rewrite(f"parts/s{number}.jsonl", lambda rows: rng.sample(rows, len(rows)))
    report = json.loads(gym("eval", "aggregate", "-i", "parts/s*", "-o", "all/rollouts.jsonl", "--json").stdout)
    assert [report[name] for name in ("status", "scored", "duplicates", "missing")] == ["finished", 72, 0, 0]
    assert loaded(f"all/{METRICS}") == loaded(f"whole/{METRICS}")
    assert read(f"all/{INPUTS}") == read(f"whole/{INPUTS}")
    assert keys(rows := read("all/rollouts.jsonl")) == keys(read("whole/rollouts.jsonl"))
    assert [row["_gym"]["position"] for row in rows] == list(range(72))
    joint, whole = StoredRun("all").record, StoredRun("whole").record
    assert joint["environments"] == whole["environments"]
    assert all(joint["summary"][part] == whole["summary"][part] for part in ("environments", "usage", "health"))
    assert loaded("all/quality_summary.json") == loaded("whole/quality_summary.json")
    assert "24 identical" in gym("dev", "compare", "whole", "all").stdout


def test_duplicates_and_gaps_are_reported(gym, make_run, read, rewrite):
    make_run("a", {"x": [1, None], "y": [1, 1]}), make_run("b", {"x": [0, 0], "z": [None, 1], "w": [1, 1]})
    make_run("c", {"v": [1, 1]})
    Path("c/rollouts.jsonl").write_text("")
    Path("b/rollouts.jsonl").write_bytes(Path("b/rollouts.jsonl").read_bytes()[:-30])
    done = gym("eval", "aggregate", "a", "b", "c", "-o", "all", "--no-health-check", status=1)
    assert "The last line of b/rollouts.jsonl is torn" in done.stderr
    assert [line.split() for line in done.stdout.splitlines()[1:4]] == [
        ["3", "0", "0", "0", "a/rollouts.jsonl"],
        ["3", "1", "1", "1", "b/rollouts.jsonl"],
        ["0", "0", "0", "2", "c/rollouts.jsonl"],
    ]
    assert "10 requested, 6 scored, 1 failed, 0 truncated, 3 not run" in done.stdout
    assert [row["reward"] for row in read("all/rollouts.jsonl")] == [1, 0, 1, 1, 1, 1]
    assert keys(StoredRun("all").failure_rows()) == [(2, 0)]
    assert not Path("all/quality_summary.json").exists()


def test_shards_of_the_same_tasks_can_be_repeats(make_run, read):
    make_run("a", {"x": [1, 1], "y": [0, 0]}), make_run("b", {"y": [1], "x": [0]})
    summary, report = join("a", "b", as_repeats=True)
    assert (report["duplicates"], summary.environments["Said"].pass_at_k[3]) == (0, 1)
    assert [row["reward"] for row in read("all/rollouts.jsonl")] == [1, 1, 0, 0, 0, 1]
    assert sorted(keys(read(f"all/{INPUTS}"))) == keys(read("all/rollouts.jsonl"))


@pytest.mark.parametrize("name", ["example_single_tool_call", "mcqa", "mcqa_one_failure"])
def test_nemo_gyms_runs_get_the_metrics_that_it_gave_them(name, recorded):
    (theirs,) = loaded(f"{recorded(name)}/{METRICS}")
    rollouts = Path(name, "rollouts.jsonl").read_bytes()
    join(name, output=None)
    (ours,) = loaded(f"{name}/{METRICS}")
    for part in (ours["key_metrics"], ours["agent_metrics"]):
        bounds = [part.pop(key) for key in list(part) if key.startswith("bounds/")]
        assert bounds[:2] == ([0.5, 0.75] if name == "mcqa_one_failure" else [])
    assert ours["key_metrics"] == pytest.approx(theirs["key_metrics"])
    assert (ours["agent_ref"], ours["agent_metrics"].keys()) == (theirs["agent_ref"], theirs["agent_metrics"].keys())
    assert Path(name, "rollouts.jsonl").read_bytes() == rollouts


@pytest.mark.parametrize("with_inputs", [True, False])
def test_nemo_gyms_shards_do_not_collide(with_inputs, recorded, rewrite, read):
    for first in (0, 2):

        def renumbered(rows, first=first):
            moved = [row | {"_ng_task_index": row["_ng_task_index"] - first} for row in rows]
            return [row for row in moved if row["_ng_task_index"] in (0, 1)]

        rewrite(f"{recorded('mcqa', f'shards/{first}')}/rollouts.jsonl", renumbered)
        rewrite(f"shards/{first}/{INPUTS}", renumbered)
        if not with_inputs:
            Path(f"shards/{first}/{INPUTS}").unlink()
    summary, _ = join("shards")
    assert read("all/rollouts.jsonl") == read(f"{recorded('mcqa')}/rollouts.jsonl")
    assert Path("all", INPUTS).exists() == with_inputs
    assert "2 shard(s) have no run record" in summary.notes[0]


def test_equal_rows_with_indices_of_their_own_stay_apart(recorded, rewrite):
    for name in ("rollouts.jsonl", INPUTS):
        folder = "mcqa" if Path("mcqa").exists() else recorded("mcqa")
        rewrite(f"{folder}/{name}", lambda rows: [*rows, rows[0] | {"_ng_task_index": 9}])
    summary, report = join("mcqa")
    assert (summary.environments["mcqa"].tasks, report["duplicates"]) == (5, 0)


def test_nemo_gyms_keys_from_a_config(gym, make_run, write):
    make_run("a", {"x": [1]}), make_run("b", {"y": [0]})
    write({"job.yaml": "input_glob: a/rollouts.jsonl, b/*.jsonl\nsome_server: {resources_servers: {}}"})
    gym("eval", "aggregate", "--config", "job.yaml", "+output_jsonl_fpath=out/r.jsonl", "+merge_shards=false")
    assert [file.name for file in Path("out").glob("[!.]*")] == ["r_aggregate_metrics.json"]
    assert loaded("out/r_aggregate_metrics.json")[0]["key_metrics"]["mean/reward"] == 0.5
    assert "never scored as 0" in gym("eval", "aggregate", "a", "+count_missing_rollouts_as_zero=true", status=2).stderr


def test_a_glob_may_catch_the_last_join(make_run):
    make_run("r/run1.jsonl", {"x": [1]}), make_run("r/run2.jsonl", {"y": [0]})
    for _ in range(2):
        summary, report = join("r/run*", output="r/run.jsonl")
        assert (summary.scored, report["duplicates"]) == (2, 0)
    assert len(list(Path("r/run_previous").glob("*/run.jsonl"))) == 1


def test_refusals_write_nothing(make_run, rewrite):
    make_run("a", {"x": [1]}), make_run("hot", {"y": [0]}, temperature=1.0), make_run("torn", {"z": [1, 1]})
    Path("torn/rollouts.jsonl").write_bytes(b'{"cut\n' + Path("torn/rollouts.jsonl").read_bytes())
    rewrite(f"{make_run('more', {'v': [1], 'w': [1]})}/{INPUTS}", lambda rows: rows[:1])
    record = Path(make_run("newer", {"u": [1]}), "rollouts_run.json")
    record.write_text(json.dumps(loaded(record) | {"format_version": 99}))
    for patterns, output, message in [
        (["a", "hot"], "all", "not shards of one run: sampling.temperature was unset and is now 1.0"),
        (["a", "torn"], "all", "line 1 is torn or damaged"),
        (["a", "more"], "all", "has rollout 0 of task 1, which rollouts_materialized_inputs.jsonl lacks"),
        (["a", "newer"], "all", "newer gym-core"),
        (["a", "more"], "a", "both a shard and the output"),
        (["a"], f"a/{INPUTS}", "a file of one of the shards"),
        (["a", "more"], None, "with --output"),
        (["none*"], "all", "No run matches"),
    ]:
        with pytest.raises(GymError, match=message):
            join(*patterns, output=output)
        assert [file.name for file in Path().glob("all/*") if file.suffix != ".lock"] == []


@pytest.mark.parametrize("disorder", [0, 3, 500])
def test_rows_come_out_sorted_however_far_they_strayed(disorder, monkeypatch, read):
    monkeypatch.setattr(joining, "WINDOW_BYTES", 1000)
    rng = random.Random(disorder)
    rows = [{"_ng_task_index": n // 4, "_ng_rollout_index": n % 4, "text": "é" * (n % 17)} for n in range(500)]
    with Path("sorted.jsonl").open("wb") as file:
        sorter = joining.SortedWriter(file)
        for place in sorted(range(500), key=lambda place: place + disorder * rng.random()):
            sorter.add(rows[place], json.dumps(rows[place]).encode() + b"\n")
        sorter.finish()
    assert read("sorted.jsonl") == rows


def test_shards_in_one_file_keep_all_their_tasks(make_run):
    shards = [make_run("a", {"one": [1, 1], "two": [1, 1]}), make_run("b", {"three": [0, 0], "two": [1, 1]})]
    Path("cat.jsonl").write_bytes(b"".join(Path(one, "rollouts.jsonl").read_bytes() for one in shards))
    summary, report = join("cat.jsonl")
    assert (summary.scored, summary.environments["Said"].tasks, report["duplicates"]) == (6, 3, 2)
    with pytest.raises(GymError, match="several tasks with the index 0"):
        join("cat.jsonl", output=None)
