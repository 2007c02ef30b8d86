import asyncio
import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from gym_core import (
    Collector,
    Environment,
    GymError,
    Model,
    Request,
    Response,
    RunStopped,
    evaluate,
    model_for,
    read_rollouts,
    stream,
)

PRICES = {"big": {"input": 2, "cached_input": 0.5, "output": 10}, "judge": {"input": 1, "output": 1}}
POLICY_COST, JUDGE_COST = (600 * 2 + 400 * 0.5 + 100 * 10) / 1e6, 60 / 1e6


class Counting(Model):
    class Config(BaseModel):
        model: str = "big"

    async def respond(self, request):
        await asyncio.sleep(0)
        cached = {"cached_tokens": 400}
        return Response.of("yes", usage={"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": cached})


class Terse(Model):
    def respond(self, request):
        return Response.of("right", usage={"input_tokens": 50, "output_tokens": 10})


class Judged(Environment):
    needs = ("judge",)

    async def verify(self, task, response):
        verdict = await model_for("judge").respond(Request(input=response.text))
        if task.input == "hang":
            await asyncio.Event().wait()
        return 1 / (task.input != "crash") * (verdict.text == "right")


def settings(*tasks, **more):
    rows = [{"input": str(one)} for one in tasks]
    return {
        "environment": Judged,
        "model": Counting(),
        "models": {"judge": Terse()},
        "input": rows,
        "output": "out",
    } | more


def test_the_policy_and_the_judge_are_counted_and_priced_apart():
    summary = evaluate(**settings(1, 2, "crash", prices=PRICES))
    policy, judge = summary.usage["policy"], summary.usage["judge"]
    assert (policy.calls, policy.input_tokens, policy.cached_tokens, policy.output_tokens) == (3, 3000, 1200, 300)
    assert (judge.calls, judge.input_tokens, judge.output_tokens) == (3, 150, 30)
    assert (policy.cost, judge.cost) == pytest.approx((3 * POLICY_COST, 3 * JUDGE_COST))
    assert json.loads(Path("out/rollouts_run.json").read_text())["summary"]["cost"] == pytest.approx(0.00738)
    rollout = next(read_rollouts("out"))
    assert [(one.role, one.output_tokens, one.items) for one in rollout.calls] == [
        ("policy", 100, 1),
        ("judge", 10, None),
    ]
    assert rollout.response.usage.output_tokens == 100
    unpriced = evaluate(**settings(1, prices={"policy": PRICES["big"]}))
    assert (unpriced.usage["policy"].cost, unpriced.usage["judge"].cost, unpriced.cost) == (POLICY_COST, None, None)


@pytest.mark.parametrize(("key", "each"), [("max_total_tokens", 1160), ("max_cost", POLICY_COST + JUDGE_COST)])
def test_a_budget_stops_a_run_that_then_resumes(key, each):
    def start(episodes):
        budget = {key: type(each)(each * episodes)}
        return evaluate(**settings("crash", *range(9), prices=PRICES, concurrency=1, resume=True, **budget))

    for episodes, scored in [(2.5, 2), (2.5, 2), (5.5, 5)]:  # The judge's call in each failed attempt counts.
        with pytest.raises(RunStopped, match=key.replace("_", "-")) as stop:
            start(episodes)
        assert (stop.value.summary.status, stop.value.summary.scored) == ("stopped", scored)
    summary = start(9.5)  # The last episode passes it, but none is left.
    assert (summary.status, summary.scored, summary.usage["policy"].calls) == ("finished", 9, 10)


@pytest.mark.parametrize(("budget", "episodes"), [(1, 1), (100, 1), (11_000, 10), (230_000, 199)])
def test_a_run_overspends_by_no_more_than_one_episode(budget, episodes):
    with pytest.raises(RunStopped) as stop:
        evaluate(**settings(*range(400), max_total_tokens=budget))
    assert stop.value.summary.scored == stop.value.summary.usage["policy"].calls == episodes


def test_a_large_budget_leaves_the_concurrency_whole():
    everyone = asyncio.Barrier(40)

    class Meeting(Counting):
        async def respond(self, request):
            await everyone.wait()
            return await super().respond(request)

    assert evaluate(**settings(*range(40), model=Meeting(), max_total_tokens=10**8)).scored == 40


def test_a_collector_keeps_its_budget_across_calls_and_shows_rollouts_to_plugins(write):
    write(
        {
            "gym.yaml": "hooks: budget_spy",
            "budget_spy.py": """
                from gym_core import hookimpl
                @hookimpl
                def gym_rollout_finished(rollout):
                    open("seen", "a").write(f"{rollout.reward}\\n")
            """,
        }
    )
    with Collector(**settings(*range(3), max_total_tokens=5000), search_dir=".") as collector:
        assert len(collector.play(collector.tasks())) == 3
        with pytest.raises(GymError, match="has used 5,800 tokens"):
            collector.play(collector.tasks() * 50)
    assert Path("seen").read_text().split() == ["1.0"] * 5


def test_input_that_is_written_to_the_cache_has_its_own_price():
    class Caching(Counting):
        async def respond(self, request):
            usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": {"cache_write_tokens": 800}}
            return Response.of("yes", usage=usage)

    for price, cost in [({}, 200 * 2 + 800 * 2.5), ({"cache_write": 4}, 200 * 2 + 800 * 4)]:
        summary = evaluate(**settings(1, model=Caching(), prices={"big": PRICES["big"] | price}))
        assert summary.usage["policy"].cost == pytest.approx(cost / 1e6)


def test_what_an_interrupted_episode_spent_counts_after_a_resume():
    rollouts = stream(**settings("hang", 1, 2, 3, concurrency=2))
    assert len([next(rollouts) for _ in range(3)]) == 3
    rollouts.close()
    with pytest.raises(RunStopped) as stop:
        evaluate(**settings("hang", 1, 2, 3, resume=True, max_total_tokens=4400))
    assert (stop.value.summary.scored, stop.value.summary.usage["policy"].calls) == (3, 4)


@pytest.mark.parametrize(("prices", "role"), [({}, "policy"), ({"big": PRICES["big"]}, "judge")])
def test_a_cost_budget_without_a_price_is_refused_before_any_work(prices, role):
    with pytest.raises(GymError, match=f"needs a price for the {role}"):
        evaluate(**settings(1, max_cost=1, prices=prices))
    assert not Path("out/rollouts.jsonl").exists()


def test_a_budget_is_not_left_to_a_model_that_counts_nothing():
    class Silent(Model):
        async def respond(self, request):
            return Response.of("yes")

    with pytest.raises(RunStopped, match="policy model gives no token counts"):
        evaluate(**settings(1, 2, model=Silent(), concurrency=1, max_total_tokens=10**9))


def test_the_judge_of_an_environment_in_another_process_counts_too(gym, serve, write):
    write(
        {
            "gym.yaml": "environments: {far: {target: 'far:Far', description: Judged}}",
            "far.py": """
                from gym_core import Environment, Request, model_for
                class Far(Environment):
                    needs = ("judge",)
                    async def verify(self, task, response):
                        return len((await model_for("judge").respond(Request(input="Well?"))).text)
            """,
            "tasks.jsonl": '{"input": "a"}\n{"input": "b"}\n{"input": "c"}\n',
            "prices.yaml": "prices: {m: {input: 1000, output: 2000}}",
        }
    )
    choice = {"message": {"role": "assistant", "content": "y"}, "finish_reason": "stop"}
    url = serve(lambda body: {"choices": [choice], "usage": {"prompt_tokens": 300, "completion_tokens": 100}}).url
    flags = ("--environment", "far", "--placement", "process", "-i", "tasks.jsonl", "--config", "prices.yaml")
    command = ("eval", "run", *flags, "--model-url", url, "--judge-url", url, "--concurrency", 1)
    stopped = gym(*command, "--max-cost", 2, status=1)
    assert "judge        600 in, 200 out, 2 calls, cost 1.00\n  total cost   2.00" in stopped.stdout
    assert "The run has cost 2.00, and --max-cost is 2." in stopped.stderr
    assert json.loads(gym(*command, "--max-cost", 5, "--resume", "--json").stdout)["cost"] == 3


def test_an_agent_without_a_model_needs_no_price_for_the_policy():
    run = settings(1, 2, agent="noop", concurrency=1, max_cost=1, prices={"judge": {"input": 1000, "output": 0}})
    del run["model"]
    summary = evaluate(**run)
    assert (list(summary.usage), summary.cost) == (["judge"], 0.1)


@pytest.mark.parametrize(("key", "warns"), [("polcy", True), ("policy", False)])
def test_prices_that_fit_no_model_get_a_warning(key, warns, caplog):
    evaluate(**settings(1, prices={key: {"input": 1, "output": 1}}))
    assert ("A price's key is one of: big, judge, policy." in caplog.text) == warns
