"""Each test runs against a small imitation and, in the full suite, against the real OpenEnv."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, Task, ToolCall, ToolError, Unavailable, evaluate, read_rollouts
from gym_core.testing import ScriptedModel, call
from gym_plugins.hosts.openenv.actions import arguments_of, check_sendable, observation_text
from gym_plugins.hosts.openenv.environment import OpenEnv

HERE = Path(__file__).parent
PEER = HERE.parents[2] / "build/openenv/bin/python"
OVER = "The episode is over. Take no more actions."
TASK = Task(seed=1, reset={})


@contextlib.contextmanager
def started(kind):
    assert kind == "small" or PEER.exists(), "run `make test-full`, which installs OpenEnv"
    command = [PEER if kind == "real" else sys.executable, HERE / f"{kind}_server.py"]
    quiet = {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | quiet) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["small", pytest.param("real", marks=pytest.mark.full)])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def url(kind):
    with started(kind) as address:
        yield address


@pytest.fixture
def episode(play, url):
    def run(*turns, task=None, path="words", **options):
        options = {"url": f"{url}/{path}"} | options
        return play("openenv", *turns, task=task or {"seed": 7}, environment_options=options)

    return run


def say(word):
    return call("step", word=word)


def outputs(rollout):
    return [item["output"] for item in rollout.response.output if item["type"] == "function_call_output"]


def test_an_episode_by_tool_calls(episode):
    rollout = episode(say("hi"), [say("stop"), say("stop")], say("stop"), "Done.")
    assert [one["role"] for one in rollout.request.input] == ["system", "user"]
    assert rollout.request.input[1]["content"] == "Seed 7."
    (tool,) = rollout.request.tools
    assert (tool["name"], list(tool["parameters"]["properties"])) == ("step", ["word"])
    assert outputs(rollout) == ["Heard hi.", f"Heard stop.\n{OVER}", *[f'{{"error":"{OVER}"}}'] * 2]
    assert (rollout.reward, rollout.verdict.details) == (
        1.25,
        {"done": True, "rewarded": True, "actions": 2, "invalid_actions": 0},
    )


def test_reset_arguments_and_the_last_reward(episode):
    task = {"input": "Play.", "reset": {"goal": "moon", "seed": 3}}
    rollout = episode(say("stop"), say("moon"), "Done.", task=task, reward="last", path="words/ws")
    assert ([one["content"] for one in rollout.request.input], rollout.reward) == (["Play.", "Seed 3."], 1)
    assert episode("I pass.", reward="last").reward == 0


def test_rewards_that_are_summed_are_credited_to_their_turns(episode):
    turns = [say("hi"), say("ho")], say("hush"), say("stop"), "Done."
    verdict = episode(*turns).verdict
    assert (verdict.reward, verdict.step_rewards, verdict.components) == (1.5, [0.5, 0, 1, 0], {})
    assert episode("hi", "stop", actions="text").verdict.step_rewards == [0.25, 1]
    assert episode(*turns, reward="last").verdict.step_rewards == []


def test_an_episode_by_text(episode):
    rollout = episode("hi", " stop\n", "stop", actions="text")
    assert (rollout.request.tools, rollout.steps, rollout.reward) == (None, 2, 1.25)
    assert rollout.response.output[1]["content"] == "Heard hi."
    with pytest.raises(GymError, match="Use actions=tool"):
        episode("hi", actions="text", path="adder")


def test_mcp_style_tools(episode):
    rollout = episode(call("add", a=1), call("add", a=1, b=2), "Done.", path="adder")
    assert [(one["name"], one["description"]) for one in rollout.request.tools] == [("add", "Add two numbers.")]
    assert "Missing required argument" in outputs(rollout)[0]
    assert (outputs(rollout)[1], rollout.reward) == ("3", 1)


def test_an_invalid_action_is_the_models_mistake(episode):
    values = ('"\\ud800"', "[" * 300 + "]" * 300, "[" * 100_000, "NaN", json.dumps("x" * 20_000_000))
    calls = [call("step"), *(ToolCall("step", f'{{"word": {value}}}') for value in values)]
    rollout = episode(calls, say("stop"), "Done.")
    assert outputs(rollout)[0] == '{"error":"Invalid action: word: Field required"}'
    assert (rollout.reward, rollout.verdict.details["invalid_actions"]) == (1, 6)


def test_an_action_that_makes_the_server_hang_up_is_scored(episode):
    assert episode(say("hi"), say("rude"), say("stop"), "Done.").reward == 0.25
    assert episode(say("rude"), "Done.").reward == 0


def test_a_missing_reward_is_a_failure_only_if_the_server_ended_the_episode(episode):
    ended = episode(say("hush"), say("end"), "Done.")
    assert ended.reward is None and "gave a reward for none of its steps" in ended.failure.message
    assert episode(say("hi"), say("end"), "Done.").reward == 0.25
    for turns in ([], [say("hush")], [call("step"), call("step")]):
        rollout = episode(*turns, "I give up.")
        assert (rollout.reward, rollout.verdict.details["rewarded"]) == (0, False)


def test_a_step_that_raises_is_the_models_mistake(episode):
    for rollout in (episode("raise", "stop", actions="text"), episode(say("raise"), say("stop"), "Done.")):
        assert (rollout.reward, rollout.verdict.details["invalid_actions"]) == (1, 1)
        assert "illegal move" in json.dumps(rollout.response.output[1])


def test_a_fault_of_the_server_is_a_failure(episode):
    for word, options, words in [
        ("raise", {"step_errors": "failure"}, "illegal move"),
        ("bug", {}, "valid string"),
        ("offline", {}, "Connection refused"),
    ]:
        failure = episode(say(word), "Done.", **options).failure
        assert failure.type == "Unavailable" and words in failure.message


def test_a_dead_server_is_a_failure(play, kind):
    with started(kind) as address:
        settings = {"task": {"seed": 1}, "environment_options": {"url": f"{address}/words"}}
        during, after = (play("openenv", say("hi"), say("die"), "Done.", **settings) for _ in range(2))
    assert [(one.reward, one.failure.stage) for one in (during, after)] == [(None, "tool"), (None, "setup")]
    assert during.failure.type == after.failure.type == "Unavailable"


def test_a_server_that_dies_behind_a_passed_deadline_is_a_failure(kind):
    async def steps(environment):
        try:
            await environment.setup(TASK)
            cut = asyncio.create_task(environment.call_tool(say("die")))
            await asyncio.sleep(0)
            cut.cancel()
            await asyncio.wait([environment._last_step])
            await environment.verify(TASK, None)
        finally:
            await environment.close()

    with started(kind) as address, pytest.raises(Unavailable, match="closed the connection"):
        asyncio.run(steps(OpenEnv(url=f"{address}/words")))


def test_episodes_queue_for_a_full_server(url):
    rows, model = [{"seed": seed} for seed in range(40)], ScriptedModel(say("hi"), say("stop"), "Done.")
    options = {"url": f"{url}/words", "max_wait_seconds": 5}
    evaluate(
        environment="openenv", environment_options=options, input=rows, model=model, concurrency=20, output="r.jsonl"
    )
    assert [one.reward for one in read_rollouts("r.jsonl")] == [1.25] * 40


def test_a_server_full_of_others_is_a_failure(url):
    async def crowd():
        environments = [OpenEnv(url=f"{url}/words", max_wait_seconds=wait) for wait in (60, 60, 0.2)]
        try:
            for environment in environments:
                await environment.setup(TASK)
        finally:
            await asyncio.gather(*(environment.close() for environment in environments))

    with pytest.raises(Unavailable, match=r"has been full for 0\.2 s"):
        asyncio.run(crowd())


def test_steps_in_different_tasks_with_a_slow_model_and_a_cancelled_call(url):
    async def steps():
        environment = OpenEnv(url=f"{url}/words")
        await asyncio.create_task(environment.setup(TASK))
        await asyncio.sleep(3.5)  # Longer than the server waits for the answer to a ping.
        assert await asyncio.create_task(environment.call_tool(say("hi"))) == "Heard hi."
        cut = asyncio.create_task(environment.call_tool(say("one")))
        while environment._last_step.done():
            await asyncio.sleep(0)
        cut.cancel()
        assert await environment.call_tool(say("two")) == "Heard two."
        assert (await environment.verify(TASK, None)).reward == 0.75
        await asyncio.create_task(environment.close())

    asyncio.run(steps())


def test_a_run_needs_a_url(play):
    with pytest.raises(GymError, match=r"\+environment_options.url="):
        play("openenv", task={"seed": 1})
    with pytest.raises(GymError, match="should be like"):
        play("openenv", task={"seed": 1}, environment_options={"url": "somewhere"})


def test_an_observation_of_several_fields_is_json():
    assert (
        observation_text({"board": [1, 2], "turn": "é", "metadata": {"answer": 3}}) == '{"board": [1, 2], "turn": "é"}'
    )


@given(st.text() | st.dictionaries(st.text(), st.floats() | st.text(st.characters())).map(json.dumps))
def test_an_action_is_refused_or_can_be_sent(text):
    with contextlib.suppress(ToolError):
        check_sendable(action := arguments_of(ToolCall("step", text)))
        assert json.loads(json.dumps(action, ensure_ascii=False, allow_nan=False).encode()) == action
