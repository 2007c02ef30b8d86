"""Edited rows, other servers and workers under a collector."""

import asyncio
import itertools
import json
import os
import threading
import time
from pathlib import Path

import pytest

from gym_core import Collector, Environment, GymError, Request, current_episode, evaluate, read_rollouts, tool
from gym_core.testing import ScriptedModel, call


def said(text):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


def asked(rollout):
    return [item["content"] for item in rollout.request.input]


class Prepared(Environment):
    def prepare(self, task, request):
        return Request(**request.to_dict() | {"input": [{"role": "system", "content": "Be brief."}, *request.input]})

    def verify(self, task, response):
        return float(response.text == task.get("answer"))


@pytest.mark.parametrize(
    ("task", "prompt", "edit", "expected"),
    [
        ({"input": "Old"}, None, {"input": "New"}, "New"),
        ({"input": "Old"}, None, {"input": [{"role": "user", "content": "New"}]}, "New"),
        ({"input": "Old"}, {"user": "Say {input}"}, {"input": "New"}, "Say New"),
        ({"question": "Old"}, {"user": "Say {question}"}, {"question": "New"}, "Say New"),
        ({"question": "Old"}, {"user": "Say {question}"}, {"input": "New"}, "New"),
        ({"responses_create_params": {"input": "Old", "top_p": 0.5}}, None, {"input": "New"}, "New"),
        ({"input": "Old"}, None, {"answer": "Old"}, "Old"),
    ],
)
def test_an_edited_row_is_played_as_edited_and_is_another_task(echo, task, prompt, edit, expected):
    with Collector(environment=Prepared, input=[task], model=echo, prompt_config=prompt, temperature=0.3) as collector:
        [row] = json.loads(json.dumps(collector.tasks()))
        same, edited, twin = collector.play([row, row | edit, row | edit])
    assert asked(edited) == ["Be brief.", expected] and asked(same)[1].endswith("Old")
    assert (edited.request.temperature, edited.request.top_p) == (0.3, same.request.top_p)
    assert same.task_id != edited.task_id == twin.task_id and twin.rollout_index == 1
    assert (same.reward, edited.reward) == (0, "answer" in edit)


def test_an_edit_of_the_request_wins_and_a_bad_edit_is_refused(echo):
    with Collector(environment=Prepared, input=[{"input": "Old"}], model=echo, temperature=0.3) as collector:
        [row] = collector.tasks()
        row["responses_create_params"]["temperature"] = 0.9
        row["input"] = "New"
        [rollout] = collector.play([row])
        assert (asked(rollout), rollout.request.temperature) == (["Be brief.", "New"], 0.9)
        row["responses_create_params"]["input"][1]["content"] = "Newer"
        assert asked(collector.play([row])[0]) == ["Be brief.", "Newer"]
        with pytest.raises(GymError, match="row 2: 'input' is empty"):
            collector.play([row, collector.tasks()[0] | {"input": ""}])


@pytest.mark.parametrize("workers", [None, 2])
def test_play_takes_a_url_and_the_key_stays_with_its_host(serve, workers):
    own, other = serve(lambda body: said("own")), serve(lambda body: said("other"), models=["reference"])
    given = {"environment": Prepared, "model_url": own.url, "model_api_key": "policy-key-123", "workers": workers}
    with Collector(**given) as collector:
        for url in (other.url, other.url.replace("127.0.0.1", "localhost")):
            assert collector.play([{"input": "Hi"}], model=url)[0].response.text == "other"
        assert collector.play([{"input": "Hi"}])[0].response.text == "own"
        with pytest.raises(GymError, match="model should be a Model or a URL: 'gpt-4o' should be a URL such as"):
            collector.play([{"input": "Hi"}], model="gpt-4o")
    assert [one["Authorization"] for one in other.headers] == ["Bearer policy-key-123", None]
    assert {body["model"] for body in other.requests} == {"reference"}


@pytest.mark.parametrize("workers", [None, 2])
def test_set_policy_moves_to_another_server_and_calls_in_flight_finish_or_follow(serve, workers):
    arrived, go_on = threading.Barrier(3), threading.Event()

    def old_weights(body):
        arrived.wait(60)
        go_on.wait(60)
        return said("old") if body["messages"][-1]["content"] == "finishes" else None

    old, brief, new = serve(old_weights), serve(None), serve(lambda body: said("new"))

    async def main(collector):
        in_flight = asyncio.create_task(collector.play_async([{"input": "finishes"}, {"input": "is cut off"}]))
        await asyncio.to_thread(arrived.wait, 60)
        await collector.set_policy_async(0, model_url=brief.url)
        brief.stop()
        await collector.set_policy_async(1, model_url=new.url)
        later = await collector.play_async([{"input": "a"}, {"input": "b"}])
        go_on.set()
        return await in_flight + later

    with Collector(environment=Prepared, model_url=old.url, workers=workers) as collector:
        rollouts = asyncio.run(main(collector))
    assert [(one.response.text, one.policy_version) for one in rollouts] == [("old", 0), ("new", 0), *[("new", 1)] * 2]


def test_a_server_that_cannot_be_reached_changes_nothing(serve, echo):
    url, gone = serve(lambda body: said("old")).url, serve(None)
    gone.stop()
    with Collector(environment=Prepared, model_url=url, model_endpoint_readiness_timeout_seconds=0.3) as collector:
        with pytest.raises(GymError, match="did not answer"):
            collector.set_policy(1, model_url=gone.url)
        [rollout] = collector.play([{"input": "Hi"}])
        assert (rollout.response.text, rollout.policy_version) == ("old", 0)
    with Collector(environment=Prepared, model=echo) as collector, pytest.raises(GymError, match="cannot move"):
        collector.set_policy(1, model_url=url)


class InWorker(Environment):
    def setup(self, task):
        self.task = task

    @tool
    async def act(self) -> str:
        """Act."""
        if self.task.input == "hang":
            Path(f"hanging-{current_episode().rollout_index}").touch()
            await asyncio.Future()
        if self.task.input == "crash" and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        return "Done."

    def verify(self, task, response):
        return os.getpid()

    def close(self):
        Path(f"closed-{self.task.input}-{current_episode().rollout_index}").touch()


@pytest.fixture
def in_worker(write):
    write({"p/gym.yaml": "environments: {w: {target: 'w:InWorker'}}", "p/w.py": Path(__file__).read_text()})
    return {"environment": "w", "search_dir": "p"}


def test_workers_play_the_stream_survive_a_crash_and_cancel_episodes(in_worker, serve):
    def act(body):
        message = {"tool_calls": [{"id": "c", "function": {"name": "act", "arguments": "{}"}}]}
        return said("Done.") if len(body["messages"]) > 1 else {"choices": [{"message": message}]}

    async def cancel(collector):
        call = asyncio.create_task(collector.play_async([{"input": "hang"}] * 2))
        while len(list(Path().glob("hanging-*"))) < 2:
            await asyncio.sleep(0.01)
        call.cancel()

    old, new = serve(act), serve(act)
    given = {"input": [{"input": "go"}], "model_url": old.url, "num_repeats": 4, "workers": 2, "output": "out"}
    with Collector(**in_worker | given) as collector:
        collector.set_policy(3, model_url=new.url)
        old.stop()
        [crashed] = collector.play([{"input": "crash"}])
        assert crashed.reward and len(new.requests) == 2 and [one.policy_version for one in crashed.calls] == [3, 3]
        asyncio.run(cancel(collector))
        while len(list(Path().glob("closed-hang-*"))) < 2:
            time.sleep(0.01)
        processes, groups = set(), collector.groups(groups_per_step=4)
        for version in itertools.count(4):  # This goes on until the new worker has joined.
            for group in itertools.islice(groups, 4):
                assert version - 2 <= group.policy_version < version
                processes |= {one.reward for one in group.rollouts}
            collector.set_policy(version)
            if len(processes) == 2:
                break
    assert os.getpid() not in processes and len(list(read_rollouts("out"))) > 16


def test_an_error_that_stops_the_workers_reaches_every_call(serve):
    refusing = serve(lambda body: (401, {"error": {"message": "Incorrect API key"}}))
    with Collector(environment=Prepared, model_url=refusing.url, workers=2) as collector:
        for _ in range(2):
            with pytest.raises(GymError, match="refused a request without an API key"):
                collector.play([{"input": "Hi"}] * 3)


def test_reverify_grades_in_workers_and_survives_the_death_of_one(in_worker, gym):
    Path("crashed").touch()
    rows = [{"input": "go"}, {"input": "crash"}]
    evaluate(**in_worker, input=rows, model=ScriptedModel(call("act"), "Done."), num_repeats=4, output="out")
    Path("crashed").unlink()
    gym("eval", "reverify", "out", "--search-dir", "p", "--workers", "2")
    old, new = (
        sorted(read_rollouts(one), key=lambda one: (one.task_index, one.rollout_index))
        for one in ("out", "out/reverified")
    )
    assert [one.response.output for one in old] == [one.response.output for one in new] and Path("crashed").exists()
    assert os.getpid() not in {one.reward for one in new}
    regraded = json.loads(Path("out/reverified/rollouts.jsonl").read_text().splitlines()[0])["_gym"]["regraded"]
    assert regraded == {"was": os.getpid()}
