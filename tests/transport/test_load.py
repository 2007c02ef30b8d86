"""Servers that push back: a cap on requests, a rate limit, scattered faults."""

import asyncio
import json
import threading
import time
import urllib.request

import pytest

import gym_core
from gym_core import RunStopped
from gym_core.transport import replica


class Capped:
    """Works on `cap` requests at once and turns the rest away."""

    def __init__(self, reply, cap, status, seconds):
        self.reply, self.cap, self.status, self.seconds = reply, cap, status, seconds
        self.working = self.peak = self.served = 0
        self.lock = threading.Lock()

    def __call__(self, body):
        with self.lock:
            if self.working >= self.cap:
                return self.status, {"error": {"message": "too many requests"}}
            self.working += 1
            self.peak = max(self.peak, self.working)
        time.sleep(self.seconds)
        with self.lock:
            self.working -= 1
            self.served += 1
        return self.reply


@pytest.mark.parametrize("status", [429, 503])
def test_concurrency_backs_off_to_a_cap_and_recovers_without_it(serve, run, yes, status):
    capped, refused = Capped(yes, 4, status, 0.05), []

    def watch(progress):
        if capped.served >= 100 and not refused:
            refused.append(progress.retries)
            capped.cap, capped.seconds = 1000, 0.2

    summary = run(serve(capped).url, 450, concurrency=64, on_progress=watch)
    assert (summary.scored, summary.failed) == (450, 0)
    assert 0 < refused[0] < 400
    assert capped.peak > 24


@pytest.mark.usefixtures("hurried")
def test_a_long_queue_is_not_a_long_rate_limit(serve, run, yes):
    summary = run(serve(Capped(yes, 2, 429, 0.1)).url, 70, model_options={"outage_seconds": 2})
    assert (summary.scored, summary.failed) == (70, 0)


@pytest.mark.usefixtures("hurried")
def test_a_server_that_is_full_of_long_generations_is_not_down(serve, run, yes):
    server = serve(Capped(yes, 2, 503, 2))
    summary = run(server.url, 3, model_endpoint_readiness_timeout_seconds=1)
    assert (summary.scored, summary.failed) == (3, 0)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("headers", [{}, {"Retry-After": 86400}])
def test_a_rate_limit_that_lets_nothing_through_stops_the_run(serve, run, headers):
    server = serve(lambda _: (429, {"error": {"message": "slow down"}}, headers))
    with pytest.raises(RunStopped, match=f"rate limit at {server.url} lasts longer than 0.5 s") as stop:
        run(server.url, 4, model_options={"outage_seconds": 0.5})
    assert stop.value.summary.failed == 0


@pytest.mark.usefixtures("hurried")
def test_a_request_that_is_always_rate_limited_fails_alone(serve, run, yes):
    def handler(body):
        return (429, b"too large") if body["messages"][0]["content"] == "0" else time.sleep(0.25) or yes

    summary = run(serve(handler).url, 40, concurrency=4, model_options={"outage_seconds": 1.5})
    assert (summary.status, summary.scored, summary.failed) == ("finished", 39, 1)


@pytest.mark.parametrize("model_type", ["chat", "openai"])
def test_every_rollout_is_scored_when_a_fifth_of_the_calls_fail(scripted_model, model_type):
    url = scripted_model("--fault-rate", 0.2)
    summary = gym_core.evaluate(
        environment="example_single_tool_call", num_repeats=400, model_url=url, model_type=model_type
    )
    with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
        stats = json.load(reply)
    assert all(stats[f"fault_{kind}"] > 100 for kind in ("429", "500", "reset", "garbage"))
    assert (summary.scored, summary.failed, summary.mean_reward) == (2000, 0, 1)
    assert len({(one.task_index, one.rollout_index) for one in gym_core.read_rollouts(summary.output)}) == 2000


def test_replies_that_come_at_once_reach_their_own_episodes_though_some_are_cancelled(serve):
    count = 150
    arrived, may_answer = threading.Semaphore(0), threading.Event()

    def echo(body):
        arrived.release()
        may_answer.wait(timeout=60)
        return {"choices": [{"finish_reason": "stop", "message": {"content": body["messages"][0]["content"]}}]}

    async def ask_all():
        config = gym_core.EndpointConfig(base_url=[serve(echo).url])
        endpoint = await gym_core.Endpoint.open(config, "/chat/completions", model="m", ping={})

        def parse(completion):
            for call in calls[::3]:  # The first reply cancels calls whose replies are waiting for their batch.
                call.cancel()
            return completion["choices"][0]["message"]["content"]

        calls = [asyncio.create_task(endpoint.post({"messages": [{"content": n}]}, parse)) for n in range(count)]
        assert await asyncio.to_thread(lambda: all(arrived.acquire(timeout=60) for _ in calls))
        may_answer.set()
        time.sleep(0.5)  # The loop stands still, so that the replies pile up.
        try:
            return await asyncio.gather(*calls, return_exceptions=True)
        finally:
            await endpoint.close()

    answers = [None if isinstance(one, asyncio.CancelledError) else one for one in asyncio.run(ask_all())]
    assert answers == [n if n % 3 else None for n in range(count)]


@pytest.mark.parametrize("size", [2_000, 2_000_000])
def test_a_reply_past_the_limit_is_a_failure_and_is_not_asked_for_again(serve, run, yes, monkeypatch, size):
    monkeypatch.setattr(replica, "MAX_REPLY_BYTES", 1_000)
    server = serve(lambda body: yes | {"padding": "x" * size * (body["messages"][0]["content"] == "1")})
    summary = run(server.url, 3)
    assert (summary.scored, summary.failed, len(server.requests)) == (2, 1, 3)
