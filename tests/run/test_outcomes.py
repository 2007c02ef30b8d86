"""The policy's mistakes are scored, and what it has done is never sampled again."""

import asyncio
import errno
import itertools
import json
import socket
import threading
import time
import urllib.request
from pathlib import Path

import httpx
import pytest
from pydantic import BaseModel, SecretStr

from gym_core import (
    Agent,
    Collector,
    ContextOverflow,
    Environment,
    Group,
    GymError,
    Model,
    ModelError,
    Request,
    Response,
    RunStopped,
    ToolCall,
    Unavailable,
    current_episode,
    evaluate,
    model_for,
    read_rollouts,
    stream,
    tool,
    training_sequences,
)
from gym_core.errors import ReplyTimeout

LOOK = ToolCall("look")


def looking(action, asynchronous=False):
    class Looks(Environment):
        if asynchronous:

            @tool
            async def look(self):
                return action()
        else:

            @tool
            def look(self):
                return action()

        async def verify(self, task, response):
            return float(response.text == "done")

    return Looks


def raising(error):
    def action():
        raise error

    return action


def shown(rollout):
    return [item["output"] for item in rollout.response.output if item["type"] == "function_call_output"]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("kind", [ValueError, SystemExit, MemoryError, FileNotFoundError, asyncio.CancelledError])
def test_a_tools_exception_is_shown_to_the_model_and_counted(play, kind, asynchronous):
    action = raising(kind("no Olso"))
    [rollout] = play(looking(action, asynchronous), LOOK, "done")
    assert (rollout.reward, json.loads(*shown(rollout))) == (1, {"error": f"{kind.__name__}: no Olso"})
    [error] = rollout.tool_errors
    assert (error.tool, error.type) == ("look", kind.__name__)
    assert error.place == f"{__file__}:{action.__code__.co_firstlineno + 1}"


def test_a_result_that_cannot_be_written_is_the_tools_error(play):
    loop = []
    loop.append(loop)
    [rollout] = play(looking(lambda: loop), LOOK, "done")
    assert (rollout.reward, rollout.tool_errors[0].type) == (1, "ValueError")


def test_the_model_is_shown_no_secret(play):
    class Leaks(Environment):
        class Config(BaseModel):
            login: SecretStr

        @tool
        def look(self):
            raise ValueError(f"bad login {self.config.login.get_secret_value()}")

        def verify(self, task, response):
            return 1

    [rollout] = play(Leaks, LOOK, "done", environment_options={"login": "hunter2-hunter2"})
    assert shown(rollout) == ['{"error":"ValueError: bad login ****"}']


@pytest.fixture
def closed_port():
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        yield "http://{}:{}".format(*unlistened.getsockname())


def test_a_cause_outside_the_episode_is_a_failure(play, closed_port, serve):
    def post(status):
        return lambda: httpx.post(serve(lambda body: (status, {})).url, json={}, trust_env=False).raise_for_status()

    def wrapped():
        try:
            httpx.get(closed_port, trust_env=False)
        except Exception as error:
            raise RuntimeError("The search has failed.") from error

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    outside = [wrapped, lambda: direct.open(closed_port), post(503), post(429), raising(OSError(errno.ENOSPC, "full"))]
    assert [play(looking(action), LOOK, "done")[0].failure.stage for action in outside] == ["tool"] * 5
    assert play(looking(post(404)), LOOK, "done")[0].reward == 1


def test_a_tool_that_has_never_worked_stops_the_run(play):
    with pytest.raises(RunStopped, match=r"'look' has raised on every call, in 50 tasks \(NameError at .*py:\d+\)"):
        play(looking(raising(NameError())), LOOK, "done", tasks=200, concurrency=1)
    with pytest.raises(RunStopped, match="in 20 tasks"):
        play(looking(raising(NameError())), LOOK, "done", tasks=20)
    calls = itertools.count()
    assert len(play(looking(lambda: 1 / (next(calls) == 3)), LOOK, "done", tasks=80, concurrency=1)) == 80


def test_the_rewards_of_a_broken_tool_are_taken_back():
    model, rows = Counter(), [{"input": str(number)} for number in range(30)]
    environment = world(look=Path("data").read_text, verify=lambda text: Path("data").exists() / 2)
    given = {"environment": environment, "model": model, "input": rows, "output": "out", "resume": True}
    with pytest.raises(RunStopped) as stop:
        evaluate(**given)
    assert (stop.value.summary.failed, stop.value.summary.mean_bounds) == (30, (0, 1))
    Path("data").write_text("mended")
    summary = evaluate(**given)
    assert (summary.mean_reward, summary.tool_errors, summary.usage["policy"].calls) == (1, {}, model.answered)


def test_a_network_timeout_is_a_failure(play):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = "http://{}:{}".format(*silent.getsockname())
        [rollout] = play(looking(lambda: direct.open(url, timeout=0.1)), LOOK, "done")
    assert (rollout.failure.stage, rollout.failure.type) == ("tool", "TimeoutError")


def test_a_call_that_spins_past_its_deadline_is_ended(play):
    ended = threading.Event()

    def spin():
        try:
            while True:
                pass
        finally:
            ended.set()

    [rollout] = play(looking(spin), LOOK, "done", tool_timeout_seconds=0.3)
    assert (rollout.reward, rollout.tool_errors[0].type, ended.wait(30)) == (1, "TimeoutError", True)


def test_a_frozen_process_uses_up_no_other_calls_deadline(play):
    class Mixed(Environment):
        def setup(self, task):
            self.number = task.number

        @tool
        async def look(self):
            await asyncio.sleep(0.1)
            if self.number == 0:
                time.sleep(1.5)
            for _ in range(3):
                await asyncio.sleep(0.01)
            return "seen"

        async def verify(self, task, response):
            return 1

    assert shown(play(Mixed, LOOK, "done", tasks=2, tool_timeout_seconds=1)[1]) == ["seen"]


def test_a_model_that_a_tool_waits_for_uses_up_no_deadline(play):
    class Slow(Model):
        async def respond(self, request):
            return await asyncio.sleep(0.9, Response.of("advice"))

    class Asks(looking(str)):
        needs = ("expert",)

        @tool
        async def look(self):
            return (await model_for("expert").respond(Request(input="Well?"))).text

    assert shown(play(Asks, LOOK, "done", models={"expert": Slow()}, tool_timeout_seconds=0.6)[0]) == ["advice"]


def refusal(status, words="Invalid request"):
    return ModelError(words, status=status, body="{}")


@pytest.mark.parametrize(
    "turn, error, reason",
    [
        (LOOK, refusal(413), "request_refused"),
        (LOOK, refusal(400, "The prompt triggered the content management policy"), "request_refused"),
        (ToolCall("functions.look<|channel|>"), refusal(400), "request_refused"),
        (ToolCall("look", '{"a'), refusal(422), "request_refused"),
        (LOOK, ContextOverflow("too long"), "context_overflow"),
        (LOOK, refusal(400, "property 'reasoning' is unsupported"), "failed"),
        (ToolCall("bad name"), refusal(500), "failed"),
    ],
)
def test_a_later_refusal_is_scored_if_it_is_about_what_the_model_wrote(play, turn, error, reason):
    [rollout] = play(looking(str), turn, error)
    assert (rollout.stop_reason, rollout.reward) == (reason, None if reason == "failed" else 0)


@pytest.mark.parametrize("error", [refusal(413), ContextOverflow("too long")])
def test_a_refused_first_request_is_never_scored(play, error):
    [rollout] = play(looking(str), error)
    assert (rollout.reward, rollout.failure.stage, rollout.failure.type) == (None, "model", type(error).__name__)


def test_a_refused_setting_stops_the_run_and_is_named(play):
    with pytest.raises(RunStopped, match="refuses the setting max_output_tokens=99999"):
        play(looking(str), refusal(400, "max_tokens: 99999 > 8192, the most for this model"), max_output_tokens=99999)


class Slow(Model):
    async def respond(self, request):
        return await asyncio.sleep(
            0.15, Response.of(tool_calls=[LOOK]) if len(request.input) < 6 else Response.of("done")
        )


def test_the_servers_time_is_scored_only_under_a_limit_that_someone_set():
    given = {"environment": looking(str), "model": Slow(), "input": [{"input": "Go."}]}
    assert evaluate(**given, max_tool_seconds=0.3).mean_reward == 1
    limited = evaluate(**given, max_episode_seconds=0.25)
    assert limited.mean_reward == 0
    assert "1 episode(s) were cut short by max_episode_seconds. The model server took " in limited.notes[0]


def test_limits_hold_within_a_turn(play):
    calls = itertools.count()
    turn = Response.of(tool_calls=[LOOK] * 200)
    [rollout] = play(looking(lambda: next(calls)), turn, "done")
    assert (next(calls), len(shown(rollout)), rollout.reward) == (128, 200, 1)
    assert "too many calls" in shown(rollout)[128]
    [rollout] = play(looking(lambda: time.sleep(0.2)), turn, "done", max_tool_seconds=0.1)
    assert (rollout.stop_reason, sum("out of time" in one for one in shown(rollout))) == ("max_tool_seconds", 199)


class Counter(Model):
    """Looks twice, and then says how many calls it has answered. A call in `trouble` raises that once."""

    def __init__(self, trouble=()):
        super().__init__()
        self.answered, self.trouble = 0, dict(trouble)

    async def respond(self, request):
        step = len(request.input) // 2
        if error := self.trouble.pop(step, None):
            raise error
        self.answered += 1
        usage = {"input_tokens": 1, "output_tokens": 1}
        turn = Response.of(tool_calls=[ToolCall("look")], usage=usage) if step < 2 else Response.of(str(self.answered))
        return turn.with_tokens([1] * (step + 1), [1], [0.0])


def world(look=lambda: "same", verify=lambda text: 1):
    class World(Environment):
        looks = 0

        @tool
        async def look(self):
            self.looks += 1
            return look()

        async def verify(self, task, response):
            return verify(response.text) * self.looks

    return World


def once(error, then, after=0):
    """Return a function that raises on one call, and otherwise returns `then`."""
    calls = itertools.count()
    return lambda *_: raising(error)() if next(calls) == after else then


def start(environment, model, **more):
    try:
        return evaluate(
            environment=environment, model=model, input=[{"input": "Go."}], output="out", resume=True, **more
        )
    except RunStopped as stop:
        return stop.summary


@pytest.mark.parametrize("error", [Unavailable("down"), GymError("no quota")])
@pytest.mark.parametrize("stage", ["model", "tool", "grader"])
@pytest.mark.parametrize("keep_turns", [True, False])
def test_a_resume_carries_on_from_the_stored_turns(stage, error, keep_turns):
    model = Counter({2: error} if stage == "model" else {})
    environment = world(
        **{"tool": {"look": once(error, "same", 1)}, "grader": {"verify": once(error, 1)}}.get(stage, {})
    )
    first = start(environment, model)
    assert first.scored == 0
    if first.failed and not keep_turns:  # The failure's row is enough.
        Path("out/rollouts_open_turns.log").unlink()
    summary = start(environment, model)
    [rollout] = read_rollouts("out")
    assert (model.answered, rollout.response.text, rollout.reward, rollout.restarts) == (3, "3", 2, 0)
    assert (summary.usage["policy"].calls, len(training_sequences(rollout))) == (3, 1)
    assert not Path("out/rollouts_open_turns.log").exists()


def test_an_episode_starts_again_where_the_observations_differ():
    model, seen = Counter({2: refusal(500)}), iter("abXY")
    environment = world(look=lambda: next(seen))
    start(environment, model)
    summary = start(environment, model)
    [rollout] = read_rollouts("out")
    assert (model.answered, shown(rollout), rollout.restarts, summary.usage["policy"].calls) == (4, ["X", "Y"], 1, 4)
    assert "Episodes started again 1 time(s)" in summary.notes[0]


def test_an_answer_that_breaks_the_grader_is_not_sampled_away_even_if_the_tools_vary():
    model, clock = Counter(), itertools.count()
    environment = world(look=lambda: next(clock), verify=lambda text: 1 / (text != "3"))
    assert [start(environment, model).failed for _ in range(3)] == [1, 1, 1]
    assert model.answered == 3
    assert [one.failure.recurred for one in read_rollouts("out/rollouts_failures.jsonl")] == [False, True, True]


def test_a_call_that_fails_its_tool_is_not_sampled_away_even_if_the_tools_vary():
    model, clock = Counter(), itertools.count()
    environment = world(look=lambda: next(clock) if not next(calls) % 2 else raising(ImportError())())
    calls = itertools.count()
    assert ([start(environment, model).failed for _ in range(3)], model.answered) == ([1, 1, 1], 2)


def test_a_simulated_user_says_the_same_again_on_a_resume():
    class Talker(Model):
        answered = 0

        async def respond(self, request):
            self.answered += 1
            return Response.of(str(self.answered), usage={"input_tokens": 1})

    grade = once(ValueError(), 1)

    class Chat(Environment):
        needs, turns = ("user",), 0

        async def reply(self, response):
            self.turns += 1
            said = await model_for("user").respond(Request(input=response.text))
            return said.text if self.turns < 3 else None

        async def verify(self, task, response):
            return grade()

    policy, user = Talker(), Talker()
    summary = [start(Chat, policy, models={"user": user}) for _ in range(2)][-1]
    assert (summary.scored, summary.restarts, policy.answered, user.answered) == (1, 0, 3, 3)
    assert {role: used.calls for role, used in summary.usage.items()} == {"policy": 3, "user": 3}


def test_turns_that_fail_only_because_the_tools_vary_are_sampled_again():
    model, clock, errors = Counter(), itertools.count(), iter([Unavailable(), KeyError()])
    environment = world(look=lambda: next(clock), verify=lambda text: raising(next(errors))() if text == "3" else 1)
    assert [start(environment, model).failed for _ in range(2)] == [1, 0]
    assert next(read_rollouts("out")).restarts == 1


def test_a_conversation_that_a_limit_has_ended_gets_no_further_turn():
    model, pauses = Counter(), iter([0.3, 0])
    environment = world(look=lambda: time.sleep(next(pauses)), verify=once(ValueError(), 1))
    for _ in range(2):
        start(environment, model, max_tool_seconds=0.04)
    assert (model.answered, next(read_rollouts("out")).stop_reason) == (1, "max_tool_seconds")


def test_calls_made_side_by_side_get_their_own_answers_back():
    class Echo(Model):
        answered = 0

        async def respond(self, request):
            self.answered += 1
            text = request.input[-1]["content"]
            return await asyncio.sleep(0.03 * (text == "a"), Response.of(text.upper()))

    class Maps(Agent):
        async def run(self, request, env, model):
            turns = await asyncio.gather(*(model.respond(Request(input=part)) for part in "abc"))
            return Response.of("".join(turn.text for turn in turns))

    model, environment = Echo(), world(verify=once(ValueError(), 1))
    for _ in range(2):
        start(environment, model, agent=Maps())
    assert (model.answered, next(read_rollouts("out")).response.text) == (3, "ABC")


def test_a_reply_that_took_too_long_is_not_asked_for_again():
    model = Counter({1: ReplyTimeout("no reply in time")})
    assert [start(world(), model).failed for _ in range(2)] == [1, 1]
    assert model.answered == 1
    assert start(world(), model, resample_timeouts=True).scored == 1
    assert (model.answered, next(read_rollouts("out")).restarts) == (3, 1)


def test_a_stopped_run_keeps_the_turns_of_its_open_episodes():
    model, gate = Counter(), threading.Event()

    class Gated(world()):
        async def verify(self, task, response):
            while task.input == "slow" and not gate.is_set():
                await asyncio.sleep(0.01)
            return await asyncio.sleep(0.05, 1)

    given = {"environment": Gated, "model": model, "input": [{"input": "slow"}, {"input": "quick"}], "output": "out"}
    rollouts = stream(**given)
    next(rollouts)
    rollouts.close()
    with Path("out/rollouts_open_turns.log").open("ab") as file:
        file.write(b'{"environment":"torn')
    gate.set()
    summary = evaluate(**given, resume=True)
    assert (summary.scored, model.answered, summary.usage["policy"].calls) == (2, 6, 6)


def test_the_file_of_turns_is_rewritten_as_it_grows(monkeypatch):
    monkeypatch.setattr("gym_core.store.files._COMPACT_ABOVE", 1)
    monkeypatch.setattr("gym_core.run.run._SYNC_SECONDS", 0.005)
    model, broken = Counter(), {3, 17}

    class Sometimes(world()):
        async def verify(self, task, response):
            return await asyncio.sleep(0.01, 1 / (int(task.input) not in broken))

    given = {"environment": Sometimes, "model": model, "input": [{"input": str(one)} for one in range(30)]}
    assert evaluate(**given, output="out", concurrency=3).failed == 2
    assert len(Path("out/rollouts_open_turns.log").read_bytes().splitlines()) == 6
    broken.clear()
    assert (evaluate(**given, output="out", resume=True).scored, model.answered) == (30, 90)


def test_in_training_a_passing_failure_is_graded_and_one_that_recurs_never_pays():
    flaky = once(ValueError(), 0.5)

    class Graded(world()):
        async def verify(self, task, response):
            return [lambda: 1, flaky, lambda: 1 / 0, lambda: 0.25][current_episode().rollout_index]()

    model = Counter()
    with Collector(environment=Graded, model=model, input=[{"input": "Go."}]) as collector:
        rollouts = collector.play(collector.tasks() * 4)
    assert ([one.reward for one in rollouts], model.answered) == ([1, 0.5, None, 0.25], 12)
    assert Group(rollouts=rollouts).advantages(scale=False) == [0.5, 0, -0.25, -0.25]
    assert [one.reward for one in training_sequences(rollouts[2])] == [0.25]


def test_a_call_that_an_agent_leaves_running_does_not_undo_the_verdict():
    closing, late_calls = asyncio.Event(), []

    class ClosesSlowly(looking(lambda: "seen", asynchronous=True)):
        async def close(self):
            closing.set()
            await asyncio.wait(late_calls)

    class Careless(Agent):
        uses_model = False

        async def run(self, request, env, model):
            async def call_late():
                await closing.wait()
                await env.call(LOOK)

            late_calls.append(asyncio.create_task(call_late()))
            return Response.of("done")

    [rollout] = stream(environment=ClosesSlowly, agent=Careless(), input=[{"input": "Look."}])
    assert late_calls[0].exception() is not None
    assert (rollout.reward, rollout.failure) == (1, None)
