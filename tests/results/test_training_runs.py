"""Runs with probes or token ids, in the commands that read a run."""

import json
from pathlib import Path

import pytest

from gym_core import Environment, GymError, Response, StoredRun, ToolCall, current_episode, evaluate
from gym_core.config.settings import HealthSettings
from gym_core.operations.aggregate import AggregateOptions, Aggregation
from gym_core.operations.reports import compare_runs, profile_run
from gym_core.results.health import check_run
from gym_core.results.profile import PassRateBand
from gym_core.reverify.command import Reverification
from gym_core.testing import ScriptedModel

FIRST = {"easy": [1, 1, 0, 0], "mixed": [1, 0, 1, 1], "unlucky": [None, 1, 1, 1]}
SECOND = {"hard": [0, 0, 1, 1], "hidden": ["masked", 0, 0, 0]}


def join(*patterns, output="all"):
    usual = {"merge": True, "as_repeats": False, "per_task": None, "roots": [], "health": HealthSettings()}
    return Aggregation(AggregateOptions(patterns=patterns, output=output, **usual)).execute()


def profile(run):
    return profile_run(StoredRun(run), partial=False, folder=None, training=None, band=PassRateBand(None, None))


def warnings_on(run):
    return " ".join(compare_runs([run, run], [None] * 2, [None] * 2, lower_is_better=False, command="")["warnings"])


def metrics_of(run):
    return json.loads(Path(run, "rollouts_aggregate_metrics.json").read_bytes())[0]["agent_metrics"]


def regraded(run, environment):
    with Reverification({"run": run, "environment": environment}) as reverification:
        return str(reverification.finish().summary.output)


def test_probed_shards_join_into_what_one_run_would_have_been(make_run):
    make_run("one", FIRST | SECOND, probe_repeats=2)
    expected, notes = metrics_of("one"), StoredRun("one").record["summary"]["notes"]
    assert (expected["probe/skipped_rollouts"], expected["probe/tasks_without_signal"]) == (4, 2)
    shards = [make_run(f"shards/{at}", tasks, probe_repeats=2) for at, tasks in enumerate((FIRST, SECOND))]
    for summary, report in (join(*shards), join("one", output=None)):
        assert (summary.status, summary.notes, report["missing"], report["failed"]) == ("finished", notes, 0, 1)
        assert metrics_of(summary.output.parent) == expected
    assert (profile("all")["missing"], join("all", output=None)[1]["missing"]) == (0, 0)


def test_a_profile_expects_no_skipped_rollout(make_run, read):
    report = profile(make_run("out", FIRST, probe_repeats=2))
    assert [report[name] for name in ("requested", "scored", "failed", "missing", "skipped")] == [10, 9, 1, 0, 2]
    assert [one["missing_num_rollouts"] for one in read("out/rollouts_reward_profiling.jsonl")] == [0, 0, 1]


@pytest.mark.parametrize(("lost", "missing"), [((1, 3), 1), ((0, 1), 3)])
def test_what_a_probed_run_really_lacks_is_still_a_gap(lost, missing, make_run, rewrite):
    make_run("out", FIRST, probe_repeats=2)
    rewrite(
        "out/rollouts.jsonl", lambda rows: [r for r in rows if (r["_ng_task_index"], r["_ng_rollout_index"]) != lost]
    )
    assert join("out")[1]["missing"] == missing
    assert f"{missing} rollout(s) of out (1) were never run" in warnings_on("out")
    with pytest.raises(GymError, match=f"lacks {missing} of"):
        profile("out")


def test_a_gap_in_a_shard_without_probes_stays_one_in_the_joint_run(make_run, rewrite):
    make_run("probed", FIRST, probe_repeats=2)
    rewrite(make_run("plain", {"hard": [0] * 4}) + "/rollouts.jsonl", lambda rows: rows[:2])
    assert join("plain", "probed")[1]["missing"] == join("all", output=None)[1]["missing"] == 2
    assert "--probe-repeats 2" in warnings_on("all")


def test_the_share_of_failures_is_that_of_the_run_itself(make_run):
    limit = {"health_check_max_not_final_failure_fraction": 0.1}
    run = StoredRun(make_run("out", FIRST, probe_repeats=2, **limit))
    with run.path.open("a") as file:
        file.write('{"torn\n')
    (found,) = check_run(run, HealthSettings(**limit)).over_limit
    assert [found] == run.record["summary"]["health"]["over_limit"]
    assert "1 of 10" in found


def test_a_regraded_run_lacks_nothing_whatever_its_new_rewards(make_run):
    class Uneven(Environment):
        def verify(self, task, response):
            return current_episode().rollout_index

    again = regraded(make_run("out", FIRST, probe_repeats=2), Uneven)
    assert profile(again)["missing"] == 0
    for run in ("out", again):
        assert "--probe-repeats 2" in warnings_on(run)
        assert "never run" not in warnings_on(run)


def test_aggregate_counts_rewritten_histories_as_a_run_does():
    call = Response.of(tool_calls=[ToolCall("add", "{}", "one")]).with_tokens([1, 2], [3], [-0.5])
    model = ScriptedModel(call, Response.of("42").with_tokens([1, 9, 3], [4], [-0.5]))
    tasks = [{"input": "?", "answer": 42}]
    run = evaluate(environment="exact_match", input=tasks, model=model, output="out", disable_aggregation=True)
    assert join("out")[0].notes == run.notes
    assert metrics_of("all")["token_capture/split_rollouts"] == 1
