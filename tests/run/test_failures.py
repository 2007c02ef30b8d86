"""A plugin that raises, exits or hangs by itself fails one rollout, with its cause and its transcript."""

import asyncio
import itertools
import math
import threading

import pytest

from gym_core import (
    Agent,
    ContextOverflow,
    Environment,
    GymError,
    Model,
    RunStopped,
    ToolCall,
    Unavailable,
    Verdict,
    tool,
)

ERRORS = [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError, ContextOverflow]
OUTSIDE_CAUSES = [Unavailable, ConnectionResetError, ImportError, ContextOverflow]
TRANSCRIPT = ["function_call", "function_call_output", "message"]
SO_FAR = {"setup": 0, "tool": 1, "reply": 3, "grader": 3}


def environment_with(trouble, stage, asynchronous):
    """An environment that runs `trouble` at one stage of task 1."""

    def method(name, result):
        def plain(self, *arguments):
            self.number = arguments[0].number if name == "setup" else self.number
            if name == "close":
                self.closed.append(self.number)
            return trouble() if (name, self.number) == (stage, 1) else result

        async def awaitable(self, *arguments):
            outcome = plain(self, *arguments)
            return await outcome if asyncio.iscoroutine(outcome) else outcome

        return awaitable if asynchronous else plain

    methods = {name: method(name, None) for name in ("setup", "reply", "close")}
    methods |= {"look": tool(name="look")(method("tool", "seen")), "verify": method("grader", 1), "closed": []}
    return type("Troubled", (Environment,), methods)


def raising(kind):
    def trouble():
        raise kind("it broke")

    return trouble


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "kind, stage",
    [*itertools.product(ERRORS, ["setup", "reply", "grader"]), *itertools.product(OUTSIDE_CAUSES, ["tool"])],
)
def test_an_exception_fails_that_rollout_alone(play, kind, stage, asynchronous):
    environment = environment_with(raising(kind), stage, asynchronous)
    rollouts = play(environment, ToolCall("look"), "done", tasks=3, concurrency=1)
    failure = rollouts[1].failure
    assert [one.reward for one in rollouts] == [1, None, 1]
    assert (failure.stage, failure.type, failure.message) == (stage, kind.__name__, "it broke")
    assert kind is ContextOverflow or "in trouble" in failure.traceback
    assert [item["type"] for item in rollouts[1].response.output] == TRANSCRIPT[: SO_FAR[stage]]
    assert environment.closed == [0, 1, 2]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("stage", [*SO_FAR, "close"])
def test_a_hang_is_abandoned_at_its_deadline(play, stage, asynchronous):
    released = threading.Event()
    environment = environment_with(lambda: asyncio.sleep(600) if asynchronous else released.wait(), stage, asynchronous)
    setting = "grader_timeout_seconds" if stage == "grader" else "tool_timeout_seconds"
    rollouts = play(environment, ToolCall("look"), "done", tasks=3, **{setting: 0.7})
    released.set()
    assert sorted(environment.closed) == [0, 1, 2]
    assert [one.reward for one in rollouts] == [1, 1 if stage in ("tool", "close") else None, 1]
    if failure := rollouts[1].failure:
        assert (failure.stage, failure.message) == (stage, f"no result within 0.7 s; +{setting} sets the limit")


@pytest.mark.parametrize("kind", ERRORS)
def test_a_close_that_raises_is_a_warning(play, caplog, kind):
    rollouts = play(environment_with(raising(kind), "close", True), tasks=3, concurrency=1)
    assert [one.reward for one in rollouts] == [1, 1, 1]
    assert f"close() of Troubled failed: {kind.__name__}: it broke" in caplog.text


def test_a_task_group_that_fails_does_not_pass_for_ctrl_c(play):
    """Before Python 3.13 it leaves its parent marked as cancelled."""

    async def judge():
        raise ValueError("no verdict")

    class Panel(Environment):
        async def verify(self, task, response):
            if task.number == 0:
                async with asyncio.TaskGroup() as judges:
                    judges.create_task(judge())
            return await asyncio.sleep(600 if task.number == 1 else 0, 1)

    first, second, third = play(Panel, tasks=3, concurrency=1, grader_timeout_seconds=0.7)
    assert (first.failure.type, second.failure.type, third.reward) == ("ExceptionGroup", "TimeoutError", 1)


def spoilt():
    verdict = Verdict(1)
    verdict.reward = math.nan
    return verdict


@pytest.mark.parametrize("result", [None, math.nan, math.inf, "1", [1], spoilt(), Verdict(1, details={"reward": 2})])
def test_a_reward_that_is_no_number_is_a_failure(play, result):
    [rollout] = play(type("Odd", (Environment,), {"verify": lambda self, task, response: result}))
    assert (rollout.reward, rollout.failure.stage, rollout.response.text) == (None, "grader", "done")


def test_an_environment_may_be_falsy(play):
    events = []

    class Stack(Environment):
        def __init__(self):
            events.append("made")

        def __len__(self):
            return 0

        def verify(self, task, response):
            return 1

        def close(self):
            events.append("closed")

    assert (play(Stack)[0].reward, events) == (1, ["made", "closed"])


class Passes(Environment):
    @tool
    async def leave(self):
        raise Unavailable("The service is down.")

    async def verify(self, task, response):
        return 1


def test_a_model_that_raises_fails_the_rollout_unless_it_says_that_none_can_succeed(play):
    assert play(Passes, OSError("no device"))[0].failure.stage == "model"
    with pytest.raises(RunStopped, match="The licence has run out"):
        play(Passes, GymError("The licence has run out."))


def test_a_model_that_returns_text_is_told_what_to_return(play):
    class Wrong(Model):
        def respond(self, request):
            return "done"

    assert play(Passes, model=Wrong())[0].failure.message == "A model's respond must return a Response, not str."


@pytest.mark.parametrize(
    "trouble, cause",
    [
        (raising(KeyError), "KeyError"),
        (raising(SystemExit), "SystemExit"),
        (lambda: asyncio.sleep(600), "TimeoutError"),
        (lambda: asyncio.sleep(0, "some text"), "TypeError"),
    ],
)
def test_an_agent_that_breaks_leaves_its_transcript(play, trouble, cause):
    class Breaks(Agent):
        async def run(self, request, env, model):
            await model.respond(request)
            return await trouble()

    [rollout] = play(Passes, agent=Breaks(), tool_timeout_seconds=0.7)
    assert (rollout.failure.stage, rollout.failure.type, rollout.response.text) == ("agent", cause, "done")


def test_an_agent_cannot_hide_a_crash(play):
    class Swallows(Agent):
        async def run(self, request, env, model):
            turn = await model.respond(request)
            await asyncio.gather(*map(env.call, turn.tool_calls), return_exceptions=True)
            await asyncio.gather(model.respond(request), return_exceptions=True)
            return turn

    [rollout] = play(Passes, ToolCall("leave"), agent=Swallows())
    assert (rollout.reward, rollout.failure.stage, rollout.failure.type, rollout.steps) == (
        None,
        "tool",
        "Unavailable",
        1,
    )


def failing(condition):
    return type("Failing", (Environment,), {"verify": lambda self, task, response: 1 / (not condition(task.number))})


def test_the_run_stops_early_when_nearly_everything_fails_and_a_resume_gets_past_it(play):
    environment = failing(lambda number: number < 60)
    with pytest.raises(RunStopped, match="50 of 50 rollouts in a row failed") as stop:
        play(environment, tasks=120, concurrency=1)
    assert stop.value.summary.failure_causes == {"grader: ZeroDivisionError: division by zero": 50}
    assert sum(one.reward == 1 for one in play(environment, tasks=120, concurrency=1, resume=True)) == 60


@pytest.mark.parametrize(
    "condition, settings, failed",
    [
        (lambda number: number % 5, {"tasks": 150}, 120),
        (lambda number: number == 0, {"tasks": 3, "num_repeats": 64}, 64),
        (lambda number: True, {"tasks": 150, "max_failure_rate": None}, 150),
    ],
)
def test_the_run_goes_on_otherwise(play, condition, settings, failed):
    assert sum(one.reward is None for one in play(failing(condition), **settings)) == failed
