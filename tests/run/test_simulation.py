"""A policy of known true mean meets every fault, at random or only when it is wrong, and is resumed until done.

The policy decides in its first turn whether it will be right, with a new draw each time that it is asked. So a run that
samples anything twice, drops a wrong answer, or scores a fault as 0 reports another mean than the policy has.
"""

import json
import math
import random
import time
from collections import Counter
from pathlib import Path

import pytest

from gym_core import read_rollouts

TRUE_MEAN, TASKS_PER_FAULT, MOST_STARTS = 0.3, 16, 12
IN_THE_ENVIRONMENT = ["tool raises", "tool hangs", "service down", "verify flaky"]
IN_THE_SERVER = ["500", "400", "odd finish", "error beside choice", "nested reply", "long reply"]
MISTAKES = ["bad name", "oversized result", "overflow"]
"""These end an episode, so they can only strike a policy that is wrong."""

WORLD = """
    import os, time
    from pathlib import Path
    from gym_core import Environment, Request, model_for, tool

    def first_time(name):
        is_first = not (mark := Path("marks", name)).exists()
        mark.touch()
        return is_first

    class World(Environment):
        needs = ("judge",)

        def setup(self, task):
            self.name = task.input

        @tool
        def look(self, fault: str) -> str:
            self.fault = fault
            if fault == "tool raises":
                raise KeyError("Olso")
            if fault == "tool hangs":
                time.sleep(60)
            if fault == "service down" and first_time(self.name):
                raise ConnectionRefusedError
            if fault == "process dies" and first_time("death"):
                os._exit(9)
            return "seen"

        async def verify(self, task, response):
            fault = getattr(self, "fault", None)
            if fault == "verify breaks" or (fault == "verify flaky" and first_time(self.name)):
                raise ValueError("no verdict")
            if fault == "judge quota":
                await model_for("judge").respond(Request(input="Well?"))
            return float(response.text == "right")
"""


def completion(finish="stop", **message):
    return {"model": "m", "choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish}]}


def error(status, message, **more):
    return status, {"error": {"message": message, **more}}


class Policy:
    def __init__(self, only_when_wrong):
        self.only_when_wrong = only_when_wrong
        self.first_draws, self.answered, self.asked = {}, Counter(), Counter()

    def __call__(self, body):
        task, is_first = body["messages"][0]["content"], len(body["messages"]) == 1
        if "#" not in task:  # The run asks whether the server is up.
            return completion(content="up")
        self.asked[task, is_first] += 1
        reply = self.first_turn(task) if is_first else self.second_turn(task, body["messages"][1]["tool_calls"][0])
        self.answered[task, is_first] += isinstance(reply, dict) and not reply.pop("is_fault", False)
        return reply

    def first_turn(self, task):
        dice, fault = random.Random(f"{task} {self.asked[task, True]}"), task.partition("#")[0]
        is_right = dice.random() < TRUE_MEAN
        self.first_draws.setdefault(task, is_right)
        strikes = not is_right if self.only_when_wrong or fault in MISTAKES else dice.random() < 0.5
        if strikes and fault == "long reply":
            time.sleep(4)
        arguments = json.dumps({"fault": fault if strikes else "none"})
        name = "functions.look<|channel|>" if strikes and fault == "bad name" else "look"
        call = {"id": "right" if is_right else "wrong", "function": {"name": name, "arguments": arguments}}
        return completion("tool_calls", content=None, tool_calls=[{"type": "function", **call}])

    def second_turn(self, task, call):
        fault = json.loads(call["function"]["arguments"])["fault"]
        lasting = {
            "bad name": error(400, "Invalid 'function.name': string does not match pattern"),
            "oversized result": (413, b"<html>Request Entity Too Large</html>"),
            "overflow": error(400, "This model's maximum context length is 8192 tokens."),
        }
        passing = {
            "500": error(500, "The engine has died."),
            "400": error(400, "Something else went wrong."),
            "odd finish": completion("insufficient_system_resource", content="ri") | {"is_fault": True},
            "error beside choice": completion(content="") | {"error": {"message": "dead"}, "is_fault": True},
            "nested reply": b'{"choices":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        }
        if fault in passing and self.asked[task, False] <= 2:
            return passing[fault]
        return lasting.get(fault) or completion(content=call["id"])


@pytest.fixture
def simulate(serve, write, gym, gym_process):
    """`simulate(policy, faults, *flags)` resumes a run until it is done or stuck, and gives its status and summary."""

    def run(policy, faults, *flags):
        names = [f"{fault}#{number}" for number in range(TASKS_PER_FAULT) for fault in faults]
        write({"gym.yaml": "environments: {world: {target: 'world:World', description: World}}", "world.py": WORLD})
        write({"tasks.jsonl": "".join(json.dumps({"input": name}) + "\n" for name in names), "marks/none": ""})
        quota = error(429, "You exceeded your quota", code="insufficient_quota")
        judge = serve(lambda body: quota if len(judge.requests) == 2 else completion(content="Yes"))
        command = ["eval", "run", "--environment", "world", "--input", "tasks.jsonl"]
        command += ["--model-url", serve(policy).url, "--judge-url", judge.url, "--output", "out", "--resume", "--json"]
        command += ["+tool_timeout_seconds=2", "+model_options.timeout_seconds=3", "+model_options.max_attempts=2"]
        summaries = []
        for _ in range(MOST_STARTS):
            # After its one death, a run of one episode at a time can share this process with the servers.
            start = gym if Path("marks/death").exists() else gym_process
            done = start(*command, *flags, status=None)
            summaries.append(json.loads(done.stdout or "{}"))
            progress = [(one.get("status"), one.get("scored")) for one in summaries[-3:]]
            if done.returncode == 0 or progress == [("finished", summaries[-1].get("scored"))] * 3:
                break
        return done.returncode, summaries[-1]

    return run


def check_nothing_was_sampled_twice(policy):
    assert max(policy.answered.values()) == 1
    rewards = {one.task.input: one.reward for one in read_rollouts("out")}
    assert rewards == {task: policy.first_draws[task] for task in rewards}


@pytest.mark.parametrize("flags", [(), ("--workers", "2")], ids=["inline", "workers"])
@pytest.mark.parametrize("only_when_wrong", [False, True], ids=["at random", "only when wrong"])
def test_the_mean_is_the_policys_own_after_any_passing_fault_or_mistake(simulate, only_when_wrong, flags):
    policy, faults = Policy(only_when_wrong), [*IN_THE_ENVIRONMENT, *IN_THE_SERVER, *MISTAKES]
    status, summary = simulate(policy, faults, *flags)
    assert (status, summary["failed"], summary["restarts"]) == (0, 0, 0)
    check_nothing_was_sampled_twice(policy)
    assert summary["mean_reward"] == pytest.approx(sum(policy.first_draws.values()) / summary["requested"])
    assert abs(summary["mean_reward"] - TRUE_MEAN) < 3 * math.sqrt(TRUE_MEAN * (1 - TRUE_MEAN) / summary["scored"])


@pytest.mark.parametrize("flags", [(), ("--workers", "2")], ids=["inline", "workers"])
@pytest.mark.parametrize("only_when_wrong", [False, True], ids=["at random", "only when wrong"])
def test_after_stops_and_a_fault_that_lasts_the_bounds_hold_the_mean(simulate, only_when_wrong, flags):
    policy = Policy(only_when_wrong)
    status, summary = simulate(policy, ["process dies", "judge quota", "verify breaks"], "--concurrency", "1", *flags)
    assert (status, summary["status"], Path("marks/death").exists()) == (1, "finished", True)
    assert {one.task.input.partition("#")[0] for one in read_rollouts("out/rollouts_failures.jsonl")} == {
        "judge quota",
        "verify breaks",
    }
    check_nothing_was_sampled_twice(policy)
    low, high = summary["mean_bounds"]
    assert low <= sum(policy.first_draws.values()) / summary["requested"] <= high
    assert high - low == pytest.approx(summary["failed"] / summary["requested"])
