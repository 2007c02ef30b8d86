"""A `FrameworkEnvironment` over a real `FrameworkWorker`: what is recorded, limited, scored and retried."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gym_core
from gym_core import FrameworkEnvironment, FrameworkWorker, GymError, Model, ModelError, Response, Unavailable, shared
from gym_core.gateway import framework_episode, framework_worker
from gym_core.testing import ScriptedModel

SCRIPT = Path(__file__).with_name("toy_worker.py")
ADD = {"tool": "add", "arguments": {}}
TASK = {"a": 1, "b": 2}


class Toy(FrameworkEnvironment):
    @shared
    def worker(self):
        with FrameworkWorker("the toy", SCRIPT, calls_at_once=8) as worker:
            yield worker

    def tasks(self, split):
        return self.worker.ask("tasks")

    async def play(self, task, models):
        return await self.worker.call("play", task=dict(task), urls=dict(models.urls), key=models.key)


class Judged(Toy):
    needs = ("judge",)


class WithUser(Toy):
    needs = ("user",)


class Duel(Toy):
    players = ("left", "right")

    async def play(self, task, models):
        fails = Path("broken").exists()
        delays = {"left": 0.0, "right": 0.2} if fails else {"left": 0.2, "right": 0.0}
        return await self.worker.call("duel", urls=dict(models.urls), key=models.key, delays=delays, fail=fails)


class Failing(Model):
    def __init__(self, error):
        self.error = error

    async def respond(self, request):
        raise self.error


class Counting(Model):
    def __init__(self):
        self.calls = 0

    async def respond(self, request):
        self.calls += 1
        return Response.of("x" * self.calls)


class Adder(Counting):
    async def respond(self, request):
        self.calls += 1
        is_first = "output" not in request.input[-1]
        return Response.of(tool_calls=[gym_core.ToolCall("add", "{}")]) if is_first else Response.of("3")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def play(environment=Toy, tasks=(TASK,), **settings):
    return list(gym_core.stream(environment=environment, input=list(tasks), output="run", **settings))


def is_alive(pid):
    try:
        return "Z" not in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return False


def ends(pid):
    deadline = time.monotonic() + 60
    while is_alive(pid) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not is_alive(pid)


def test_the_rollout_has_the_frameworks_tasks_prompt_tools_and_reward():
    gym_core.evaluate(environment=Toy, model=ScriptedModel(ADD, "3"), output="run", temperature=0.3)
    first, second = sorted(gym_core.read_rollouts("run"), key=lambda one: one.task_index)
    assert (first.reward, second.reward, first.steps, first.stop_reason) == (1, 0, 2, "completed")
    assert [item["content"] for item in first.request.input] == ["Toy.", "1+2?"]
    assert ([tool["name"] for tool in first.request.tools], first.request.temperature) == (["add"], 0.3)
    assert [item["type"] for item in first.response.output] == ["function_call", "function_call_output", "message"]


@pytest.mark.parametrize(("manner", "reward"), [("polite", 0.25), ("brittle", 0), ("stubborn", 0)])
def test_an_episode_at_a_limit_is_scored_however_the_framework_takes_it(manner, reward, monkeypatch):
    monkeypatch.setattr(framework_episode, "_MOST_REFUSALS", 3)
    (rollout,) = play(tasks=[TASK | {manner: True}], model=ScriptedModel(ADD, ADD, ADD), max_steps=2)
    assert (rollout.reward, rollout.stop_reason, rollout.steps) == (reward, "max_steps", 2)


@pytest.mark.parametrize("error", [ModelError("down", status=500), gym_core.ContextOverflow("long")])
def test_a_fault_of_the_policy_or_the_judge_is_no_zero_although_the_framework_says_so(error):
    (rollout,) = play(model=Failing(error))
    assert (rollout.reward, rollout.failure.stage) == (None, "model")
    (rollout,) = play(Judged, model=ScriptedModel("3"), models={"judge": Failing(error)})
    assert (rollout.reward, rollout.response.text) == (None, "3")


def test_a_reward_without_a_model_call_is_a_failure():
    (rollout,) = play(tasks=[TASK | {"silent": True}], model=ScriptedModel("3"))
    assert "without asking the model" in rollout.failure.message


@pytest.mark.parametrize(("fault", "kind"), [("die", "ServerFailed"), ("hang", "TimeoutError"), ("raise", "KeyError")])
def test_a_broken_episode_fails_alone_and_resumes_without_sampling_again(fault, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(framework_worker, "_CANCEL_SECONDS", 1)
    (broken := tmp_path / "broken").touch()
    tasks = [TASK | {"fault": fault, "while_exists": str(broken)}, TASK]
    policy, user = Adder(), Counting()
    settings = {"model": policy, "models": {"user": user}, "concurrency": 1}
    settings |= {"tool_timeout_seconds": 3, "grader_timeout_seconds": 3}
    failed, scored = play(WithUser, tasks, **settings)
    assert (failed.failure.type, failed.steps, scored.reward) == (kind, 1, 1)
    broken.unlink()
    (resumed,) = play(WithUser, tasks, **settings, resume=True)[-1:]
    assert (resumed.reward, resumed.restarts, policy.calls, user.calls) == (1, 0, 4, 2)


@pytest.mark.parametrize(("turn", "outcome"), [(ADD, (0, "max_tool_seconds")), ("Done.", (None, "failed"))])
def test_a_tool_call_that_never_ends_is_the_models_mistake_and_other_silence_is_not(turn, outcome):
    class Endless(Toy):
        async def play(self, task, models):
            await self.worker.call("obey", urls=dict(models.urls), key=models.key)

    (rollout,) = play(Endless, model=ScriptedModel(turn), tool_timeout_seconds=2, grader_timeout_seconds=2)
    assert (rollout.reward, rollout.stop_reason) == outcome


def test_players_have_their_own_conversations_and_keep_their_turns_in_any_order():
    Path("broken").touch()
    model = Counting()
    (failed,) = play(Duel, model=model)
    Path("broken").unlink()
    (rollout,) = play(Duel, model=model, resume=True)
    assert (failed.failure.type, model.calls, rollout.restarts) == ("KeyError", 4, 0)
    for name in Duel.players:
        own = rollout.of_player(name)
        assert [item["content"] for item in own.request.input] == [f"You are {name}."]
        assert [gym_core.text_of(item["content"]) for item in own.response.output][1] == f"Again, {name}."
        assert own.reward == len(own.response.text) == len(failed.of_player(name).response.text)


@pytest.mark.parametrize("name", ["Toy", "Duel"])
def test_a_stored_run_is_graded_again_from_its_turns(name, gym, write, monkeypatch):
    write({"toys/gym.yaml": f"environments: {{toy: {{target: 'tests.hosting.test_framework_environment:{name}'}}}}"})
    (played,) = play("toy", model=Adder() if name == "Toy" else Counting(), search_dir="toys")
    gym("eval", "reverify", "run", "--trust-run", "--output", "again")
    (again,) = gym_core.read_rollouts("again")
    assert (again.verdict, again.response.text) == (played.verdict, played.response.text)
    if name == "Toy":
        monkeypatch.setenv("TOY_DRIFT", "1")
        gym("eval", "reverify", "run", "--trust-run", "--output", "drifted", status=None)
        assert "Diverged" in Path("drifted/rollouts_failures.jsonl").read_text()


def test_a_trainer_can_collect():
    with gym_core.Collector(environment=Toy, model=Adder()) as collector:
        rollouts = collector.play([TASK, TASK, {"a": 2, "b": 2}])
    assert [one.reward for one in rollouts] == [1, 1, 0]


def test_another_model_can_play_a_player():
    (rollout,) = play(Duel, model=ScriptedModel("a", "bb"), models={"right": ScriptedModel("c", "ddddd")})
    assert (rollout.reward, rollout.verdict.players["right"].reward, rollout.steps) == (2, 5, 2)


@pytest.mark.parametrize(
    ("setting", "flag"), [({"agent": "noop"}, "--agent"), ({"placement": "process"}, "--placement")]
)
def test_a_setting_that_would_be_ignored_is_refused(setting, flag):
    with pytest.raises(GymError, match=f"Leave out {flag}"):
        play(model=ScriptedModel("3"), **setting)


def test_a_worker_gets_no_secret_unless_it_is_named(monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "COPY"):
        monkeypatch.setenv(name, "sk-0123456789abcdefghijklmn")
    monkeypatch.setenv("PLAIN", "yes")
    with FrameworkWorker("the toy", SCRIPT, passed_on=["HF_TOKEN"]) as worker:
        assert {"OPENAI_API_KEY", "HF_TOKEN", "COPY", "PLAIN"} & worker.ask("variables").keys() == {"HF_TOKEN", "PLAIN"}


def test_a_script_can_refuse_the_run():
    with pytest.raises(GymError, match=r"^The toy has no such task\.$"), FrameworkWorker("toy", SCRIPT, {"refuse": 1}):
        pass


def test_a_frozen_worker_is_replaced_and_a_cancelled_call_is_not_a_hang(monkeypatch):
    monkeypatch.setattr(framework_worker, "_CANCEL_SECONDS", 1)

    async def scenario(worker):
        session = await worker.open()
        first = await session.call("pid")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(worker.call("nap"), 0.1)
        await asyncio.sleep(1.5)
        assert await worker.call("pid") == first
        os.kill(first, signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(worker.call("pid"), 0.1)
        await asyncio.sleep(1.5)
        assert await worker.call("pid") != first
        os.kill(first, signal.SIGKILL)
        with pytest.raises(Unavailable):
            await session.call("pid")

    with FrameworkWorker("the toy", SCRIPT, calls_at_once=4) as worker:
        asyncio.run(scenario(worker))


def test_nothing_outlives_a_run_that_is_killed():
    program = (
        f"import gym_core, time; worker = gym_core.FrameworkWorker('toy', {str(SCRIPT)!r}).__enter__();"
        "print(worker.ask('pid'), worker.ask('detach'), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as run:
        pids = list(map(int, run.stdout.readline().split()))
        assert list(map(is_alive, pids)) == [True, True]
        run.kill()
    assert list(map(ends, pids)) == [True, True]
