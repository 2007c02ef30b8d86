import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from pydantic import BaseModel

import gym_core
from gym_core import Environment, GymError, Model, ModelError, Response, Verdict, model_for


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_a_killed_worker_loses_and_doubles_nothing_and_the_rollouts_are_those_of_one_process(gym, dice):
    dice.write_tasks(gate=range(4, 12), loud=[0])
    run = dice.start("spread", "--workers", "2", "--json")
    os.kill(dice.held_workers(2, "spread/rollouts.jsonl")[0], signal.SIGKILL)
    dice.gate.touch()
    said = run.communicate()[0]
    assert run.returncode == 0, said
    assert "A worker has died" in said and "printed by the environment" in said
    assert "Warning: logged by the environment" in said
    gym(*dice.words("inline"))
    assert dice.rollouts("spread") == dice.rollouts("inline")
    assert len(dice.rollouts("inline")) == 24 and {one[3] for one in dice.rollouts("inline")} == {0, 1}


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.full)])
def test_a_signal_ends_the_workers_and_the_run_resumes_without_them(gym, dice, number):
    dice.write_tasks(gate=range(4, 12))
    run = dice.start("out", "--workers", "2")
    workers = dice.held_workers(2, "out/rollouts.jsonl")
    run.send_signal(number)
    said = run.communicate()[0]
    assert run.returncode == 128 + number and "Interrupted" in said and "died" not in said, said
    assert not any(map(is_alive, workers))
    dice.gate.touch()
    usage = json.loads(gym(*dice.words("out", "--resume", "--json")).stdout)["usage"]["policy"]
    assert [one[:2] for one in dice.rollouts("out")] == [(task, repeat) for task in range(12) for repeat in range(2)]
    assert usage["calls"] == 48  # The stopped episodes have carried on from their turns.


@pytest.mark.full
def test_workers_do_not_outlive_a_killed_run(dice):
    dice.write_tasks(gate=range(12))
    run = dice.start("out", "--workers", "2")
    workers = dice.held_workers(2)
    run.kill()
    run.communicate(timeout=60)  # They have its standard error.
    time.sleep(0.5)
    assert not any(map(is_alive, workers))


@pytest.mark.full
def test_an_episode_that_kills_its_worker_fails_alone(gym, dice):
    dice.write_tasks(deadly=[5])
    gym(*dice.words("out", "--workers", "2"), status=1)
    failed = list(gym_core.read_rollouts("out/rollouts_failures.jsonl"))
    assert [(one.task_index, one.failure.stage, one.reward) for one in failed] == [(5, "worker", None)] * 2
    assert len(dice.rollouts("out")) == 22


@pytest.mark.full
def test_one_budget_of_concurrency_and_the_retries_of_all(gym, dice):
    answer, lock, now, seen = dice.server.handler, threading.Lock(), [], []

    def slowly(body):
        with lock:
            now.append(None)
            seen.append(len(now))
            is_refused = len(seen) == 20
        time.sleep(0.05)
        now.pop()
        return (500, {}) if is_refused else answer(body)

    dice.server.handler = slowly
    summary = json.loads(gym(*dice.words("out", "--workers", "2", "--concurrency", "3", "--json")).stdout)
    assert (max(seen), summary["scored"], summary["retries"]) == (3, 24, 1)


@pytest.mark.full
def test_what_stops_a_run_in_a_worker_stops_the_whole_and_shows_no_key(gym, dice):
    answer = dice.server.handler
    dice.server.handler = lambda body: (401, {"error": "sk-0123456789"}) if body.get("tools") else answer(body)
    said = gym(*dice.words("out", "--workers", "2", "--model-api-key", "sk-0123456789"), status=1).stderr
    assert "401" in said and "--resume" in said and "sk-0123456789" not in said
    assert Path("out/rollouts_failures.jsonl").read_text() == ""


def test_a_local_class_goes_to_the_workers_and_a_model_instance_stays():
    class Judged(Environment):
        needs = ("judge",)

        class Config(BaseModel):
            bonus: float = 0

        async def verify(self, task, response):
            said = await model_for("judge").respond(gym_core.Request(input=response.text))
            return Verdict(len(said.text) + self.config.bonus, details={"process": os.getpid()})

    class Echo(Model):
        def __init__(self):
            super().__init__()
            self.episodes, self.lock = [], threading.Lock()

        async def respond(self, request):
            self.episodes.append(gym_core.current_episode())
            if (question := request.input[-1]["content"]) == "bad":
                raise ModelError("refused", status=400)
            await asyncio.sleep(0.05)
            return Response.of(question)

    echo, rows = Echo(), ({"input": word} for word in ("a", "bb", "bad", "dddd"))
    settings = {"environment_options": {"bonus": 0.5}, "models": {"judge": echo}, "workers": 2}
    rollouts = gym_core.stream(environment=Judged, model=echo, input=rows, **settings)
    a, b, bad, d = sorted(rollouts, key=lambda one: one.task_index)
    assert [one.reward for one in (a, b, bad, d)] == [1.5, 2.5, None, 4.5]
    assert (bad.failure.stage, bad.failure.http_status) == ("model", 400)
    assert len({one.verdict.details["process"] for one in (a, b, d)} - {os.getpid()}) == 2
    assert (len(echo.episodes), len(set(echo.episodes))) == (7, 4)
    assert a.timing.model >= 0.04 and [call.role for call in a.calls] == ["policy", "judge"]


def test_what_cannot_be_sent_is_refused_before_anything_is_stored():
    class Locked(Environment):
        lock = threading.Lock()

        def verify(self, task, response):
            return 1

    with pytest.raises(GymError, match=r"Cannot send the environment.*lock"):
        gym_core.evaluate(environment=Locked, model=Model(), input=[{"input": "a"}], workers=2, output="out")
    assert not Path("out/rollouts.jsonl").exists()


@pytest.mark.full
def test_a_worker_that_cannot_start_is_one_error_and_the_last_run_stays(gym, dice):
    gym(*dice.words("out"))
    with Path("plugins/dice/dice.py").open("a") as file:
        file.write("import sys\nassert 'worker' not in sys.argv[0], 'no workers here'\n")
    said = gym(*dice.words("out", "--workers", "2"), status=1).stderr
    assert said.startswith("Error: A worker cannot start.") and "no workers here" in said and said.count("\n") == 1
    assert len(dice.rollouts("out")) == 24


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 0}, "'workers': should be greater than or equal to 1"),
        ({"executor": "rai"}, "Unknown executor 'rai'. Did you mean 'ray'?"),
        ({"workers": 2, "executor_options": {"address": "x"}}, "Unknown option 'address'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(GymError, match=message):
        gym_core.evaluate(environment="calculator", model=Model(), **settings)


@pytest.mark.full
def test_an_environment_in_a_process_of_its_own(gym, dice):
    gym(*dice.words("spread", "--workers", "2", "--placement", "process"))
    gym(*dice.words("inline"))
    assert dice.rollouts("spread") == dice.rollouts("inline")


@pytest.mark.full
def test_a_target_in_the_sandbox():
    tasks = Path(__file__).parents[2] / "examples/harbor-tasks"
    summary = gym_core.evaluate(target=tasks, agent="oracle", sandbox="bubblewrap", limit=4, workers=2)
    assert (summary.scored, summary.mean_reward) == (4, 1)


@pytest.mark.full
def test_the_embedded_model_is_loaded_once_and_says_what_it_says_inline(gym):
    words = ["eval", "run", "--environment", "calculator", "--limit", "2", "--temperature", "0"]
    words += ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--max-output-tokens", "8", "--concurrency", "1"]
    gym(*words, "--output", "inline")
    gym(*words, "--output", "spread", "--executor", "processes")
    inline, spread = ([one.response.text for one in gym_core.read_rollouts(run)] for run in ("inline", "spread"))
    assert inline == spread and all(inline)


SCRIPT = """
    import asyncio, sys, gym_core

    class Refusal(Exception):
        pass

    class Moody(gym_core.Model):
        async def respond(self, request):
            errors = {"own": Refusal("no"), "cancelled": asyncio.CancelledError(), "exit": SystemExit(3)}
            if error := errors.get(request.input[-1]["content"]):
                raise error
            return gym_core.Response.of("yes")

    class Any(gym_core.Environment):
        async def verify(self, task, response):
            return 1

    rows = [{"input": word} for word in (sys.argv[1], "fine")]
    rollouts = gym_core.stream(environment=Any, model=Moody(), input=rows, executor="processes", workers=1)
    bad, fine = sorted(rollouts, key=lambda one: one.task_index)
    print(bad.failure.stage, bad.reward, fine.reward, bad.failure.type, bad.failure.message)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("word", "cause"), [("own", "Refusal"), ("cancelled", "CancelledError"), ("exit", "SystemExit")]
)
def test_whatever_a_model_of_the_run_raises_fails_one_rollout(write, word, cause):
    write({"script.py": SCRIPT})
    done = subprocess.run([sys.executable, "script.py", word], capture_output=True, text=True, timeout=60)
    assert done.stdout.startswith("model None 1.0") and cause in done.stdout, done.stderr


@pytest.mark.full
@pytest.mark.parametrize("executor", [(), ("--executor", "processes")])
def test_an_episode_that_cancels_itself_stops_the_run(dice, executor):
    dice.write_tasks(cancels=[5])
    run = dice.start("out", *executor, "--workers", "1")
    said = run.communicate(timeout=60)[0]
    assert run.returncode == 1 and "has cancelled" in said and "--resume" in said and "Traceback" not in said, said


@pytest.mark.full
def test_a_thread_that_hangs_keeps_no_worker_of_a_killed_run(dice):
    dice.write_tasks(gate=range(12), hangs=[0])
    run = dice.start("out", "--executor", "processes", "--workers", "1")
    (worker,) = dice.held_workers(1)
    run.kill()
    try:
        run.communicate(timeout=60)  # It has the run's standard error.
    except subprocess.TimeoutExpired:
        os.kill(worker, signal.SIGKILL)
        pytest.fail("the worker lives on")


@pytest.mark.full
def test_a_worker_that_cannot_start_shows_no_key(dice):
    with Path("plugins/dice/dice.py").open("a") as file:
        file.write("import sys\nassert 'worker' not in sys.argv[0], 'refused sk-0123456789'\n")
    said = dice.start(
        "out", "--executor", "processes", "--workers", "1", "--model-api-key", "sk-0123456789"
    ).communicate()[0]
    assert "refused ****" in said and "sk-0123456789" not in said, said
