import json
from pathlib import Path

import pytest

import gym_core
from gym_core import Environment, GymError, Model, Response


class Echo(Model):
    async def respond(self, request):
        if request.input[-1]["content"] == "bad":
            raise RuntimeError("out of order")
        return Response.of("yes")


class Any(Environment):
    async def verify(self, task, response):
        return 1


def run(words="abcde", **settings):
    return gym_core.evaluate(environment=Any, model=Echo(), input=[{"input": one} for one in words], **settings)


def test_joined_shards_are_the_whole_run(gym, dice):
    gym(*dice.words("whole"))
    for index in (1, 2):
        gym(*dice.words(f"parts/{index}", "--shard", f"{index}/2"))
    assert {one[0] for one in dice.rollouts("parts/1")} == set(range(1, 12, 2))
    assert "No duplicates and no gaps" in gym("eval", "aggregate", "parts/1", "parts/2", "--output", "joined").stdout
    assert dice.rollouts("joined") == dice.rollouts("whole")
    statuses = [json.loads(Path(one, "rollouts_batch_status.json").read_text()) for one in ("joined", "whole")]
    assert statuses[0]["agents"] == statuses[1]["agents"]


def test_a_shard_that_was_never_run_is_a_gap(gym):
    for index in (0, 2):
        assert run(shard=f"{index}/3").output == Path(f"results/Any/shard-{index}-of-3/rollouts.jsonl")
    done = gym("eval", "aggregate", "results/Any/shard-*", "--output", "joined", status=1)
    assert "Run --shard 1/3" in done.stdout


def test_repeats_stay_with_their_task_and_the_limit_is_of_the_whole():
    rollouts = gym_core.read_rollouts(run(shard="1/2", num_repeats=2, limit=3).output)
    assert sorted((one.task_index, one.rollout_index) for one in rollouts) == [(1, 0), (1, 1)]


def test_a_shard_with_no_tasks_finishes():
    summary = run("ab", shard="3/4")
    assert (summary.status, summary.requested) == ("finished", 0)


def test_another_shard_cannot_resume_a_run():
    run(shard="0/2", output="out")
    with pytest.raises(GymError, match=r"Cannot resume.*shard"):
        run(shard="1/2", output="out", resume=True)


@pytest.mark.parametrize("shard", ["3/2", "1/0", "-1/2", "half", 0.5])
def test_a_bad_shard(shard):
    with pytest.raises(GymError, match="should be I/N"):
        run(shard=shard)


def test_the_status_file_counts_failures_among_the_remaining():
    run(["a", "bad", "c"], output="out")
    status = json.loads(Path("out/rollouts_batch_status.json").read_text())
    assert (status["format_version"], status["status"], status["shard"]) == (1, "finished", None)
    assert status["agents"] == {
        "Any_simple_agent": {
            "environment": "Any",
            "expected": 3,
            "completed": 2,
            "remaining": 1,
            "failed": 1,
            "failures": {"agent_request_failed": 1},
        }
    }
