"""Rewards in parts, group rewards and players behind the served routes."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

import gym_core
from gym_core.nemo import BaseServerConfig, RolloutCollectionHelper

SEARCH_QA = Path(__file__).parents[2] / "examples/search_qa"
AGENT = "search_qa_simple_agent"
SEARCH, RIGHT = 'search {"query": "lighthouse"}', 'submit {"answer": "green"}'
ROW = {"input": f"{SEARCH}; {RIGHT}", "answer": "green"}
DUEL = """
    from gym_core import MultiplayerEnvironment

    class Duel(MultiplayerEnvironment):
        players = ("a", "b")

        def setup(self, task):
            return "secret of a"

        def reply(self, response):
            if self.player == "a":
                self.player = "b"
                return "secret of b"

        def verify(self, task, response):
            return {"a": 1, "b": -1}
"""


@pytest.fixture
def serve_search(start, model, monkeypatch):
    monkeypatch.setenv("NEMO_GYM_EXTRA_ROOTS", str(SEARCH_QA))
    return lambda **settings: start(environment="search_qa", model_url=model.url, **settings)


def turn(name, **arguments):
    return {"type": "function_call", "call_id": name, "name": name, "arguments": json.dumps(arguments)}


def test_a_run_against_servers_gives_the_rollouts_of_an_inline_one(gym, serve_search, model):
    running = serve_search(reward="tool_errors")
    rows = [ROW, ROW | {"input": f"{SEARCH}; nothing {{}}; {SEARCH}; {RIGHT}"}]
    ways = {
        "inline": {"environment": "search_qa", "model_url": model.url, "reward": "tool_errors"},
        "url": {"environment": "search_qa", "model_url": model.url, "environment_url": running.urls["search_qa"]},
        "no_serve": {"no_serve": True, "head_server": {"port": running.port}},
    }
    found = []
    for name, settings in ways.items():
        summary = gym_core.evaluate(**settings, input=rows, num_repeats=2, concurrency=1, output=name)
        metrics = json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]
        assert [metrics["pass@1/accuracy"], metrics["mean/reward"]] == pytest.approx([100, summary.mean_reward])
        assert metrics["mean/reward_components/steps"] == pytest.approx(-0.015)
        found.append([(one.verdict, one.stop_reason, len(one.response.output)) for one in gym_core.read_rollouts(name)])
        again = gym("eval", "reverify", name, "--fail-on-change", "--trust-run")
        assert "Unlike in the run" not in again.stderr
        regraded = sorted(
            gym_core.read_rollouts(f"{name}/reverified"), key=lambda one: (one.task_index, one.rollout_index)
        )
        assert [one.verdict for one in regraded] == [verdict for verdict, *_ in found[-1]]
    assert found[0] == found[1] == found[2]
    assert found[0][0][0].parts == {"verify": 1, "steps": -0.01, "cited": 1, "tool_errors": 0, "ranked": 1}
    with pytest.raises(gym_core.GymError, match="Give them to gym env start"):
        gym_core.evaluate(**ways["no_serve"], input=rows, reward="format")


def test_run_gathers_a_trainers_requests_into_groups(serve_search):
    running = serve_search(num_repeats=3)
    rows = [ROW | {"answer": answer, "_rowidx": at} for at, answer in enumerate(["green", "red"] * 3)]

    async def collect():
        head = BaseServerConfig(host="127.0.0.1", port=running.port)
        return [(await one)[1] for one in RolloutCollectionHelper().run_examples(rows, head_server_config=head)]

    results = sorted(asyncio.run(collect()), key=lambda one: one["reward"])
    assert [one["reward"] for one in results] == pytest.approx([0.09] * 3 + [1.59] * 3)
    assert results[-1]["reward_components"] == {"verify": 1, "steps": -0.01, "cited": 0.1, "ranked": 0.5}
    assert results[-1]["step_rewards"] == [-0.01, 0]
    numbered = [one | {"_ng_task_index": at} for at, one in enumerate(results)]
    metrics = running.client(AGENT).post("/aggregate_metrics", json={"verify_responses": numbered}).json()
    assert metrics["agent_metrics"]["pass@1/accuracy"] == 50


def test_no_route_answers_without_the_group_reward(serve_search):
    running = serve_search()
    assert "+num_repeats=N" in running.client(AGENT).post("/run", json=ROW).text
    assert "+rewards.ranked=false" in running.client("search_qa").post("/seed_session", json=ROW).text
    running = serve_search(num_repeats=3, grader_timeout_seconds=1)
    with ThreadPoolExecutor(2) as pool:
        refusals = list(pool.map(lambda _: running.client(AGENT).post("/run", json=ROW), range(2)))
    assert all(one.status_code == 409 and "needs 3 requests for this task at once" in one.text for one in refusals)


def test_a_retry_takes_the_place_of_a_client_that_has_left(serve_search, model, eventually):
    running, answer, released = serve_search(num_repeats=2), model.handler, threading.Event()
    model.handler = lambda body: released.wait(60) and answer(body)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(running.client(AGENT).post, "/run", json=ROW)
        eventually(lambda: len(model.requests) == 1)
        with pytest.raises(httpx.ReadTimeout):
            running.client(AGENT).post("/run", json=ROW, timeout=0.5)
        eventually(lambda: 'gym_sessions_open{server="search_qa"} 1.0' in running.client(AGENT).get("/metrics").text)
        released.set()
        assert running.client(AGENT).post("/run", json=ROW).json()["reward"] == first.result().json()["reward"]


def test_verify_and_step_have_the_step_rewards_and_the_end(serve_search):
    client = serve_search(rewards={"ranked": False}).client("search_qa")
    client.post("/seed_session", json=ROW)
    client.post("/search", json={"query": "lighthouse"})
    client.post("/submit", json={"answer": "green"})
    assert client.post("/submit", json={"answer": "red"}).status_code == 422
    assert client.post("/verify", json=ROW | {"response": {"output": []}}).json()["reward"] == 0.99

    client.post("/reset", json=ROW)
    turns = [turn("search", query="lighthouse"), turn("search", query="ferry"), turn("submit", answer="green")]
    steps = [client.post("/step", json=ROW | {"response": {"output": [one]}}).json() for one in turns]
    assert [one["reward"] for one in steps] == pytest.approx([-0.01, -0.01, 1.1])
    assert [one["terminated"] for one in steps] == [False, False, True]
    assert steps[-1]["info"]["reward"] == pytest.approx(1.08)


def test_run_gives_each_player_its_own_conversation_and_reward(start, model, write):
    write({"duel.py": DUEL, "gym.yaml": "environments: {duel: {target: 'duel:Duel'}}"})
    running = start(environment="duel", model_url=model.url)
    result = running.client("duel_simple_agent").post("/run", json={"input": "Go."}).json()
    players = result.pop("players")
    assert (result["player"], result["reward"], players["b"]["reward"]) == ("a", 1, -1)
    assert "secret of b" not in json.dumps(result)
    assert "secret of a" not in json.dumps(players["b"])
    assert running.client("duel").post("/reset", json={"input": "Go."}).status_code == 409

    settings = {"input": [{"input": "Go."}], "model_url": model.url, "models": {"b": {"model_url": model.url}}}
    remote = gym_core.evaluate(environment="label", environment_url=running.urls["duel"], **settings)
    assert remote.mean_reward == 1
    served = gym_core.evaluate(no_serve=True, head_server={"port": running.port}, input=settings["input"])
    assert [one.mean for one in served.environments["duel"].players.values()] == [1, -1]
