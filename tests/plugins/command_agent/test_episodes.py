"""What a program's calls add up to, and whose fault each ending is."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

import gym_core
from gym_core import ContextOverflow, GymError, ModelError, Response, ToolCall, training_sequences
from gym_core.testing import ScriptedModel, call
from gym_plugins.agents.command_agent.exits import ProgramExit

COUNTS = (call("add", amount=1), call("add", amount=2), "3")
OUTSIDE = {"sandbox": False}
"""For a program that shares files with its test."""
STUBBORN = """
for _ in range(20):
    try:
        ask()
    except Exception:
        pass
"""
IMPATIENT = """
def ask_and_hang_up():
    heard = os.path.abspath("heard")
    connection = send("/v1/responses", {"input": heard})
    while not os.path.exists(heard):
        time.sleep(0.01)
    os.remove(heard)
    connection.close()
"""
CHAT = """
messages = [{"role": "user", "content": request["input"][0]["content"]}]
route = "/v1/chat/completions"
while calls := (turn := post(route, {"messages": messages})["choices"][0]["message"]).get("tool_calls"):
    assert "prompt_token_ids" not in turn
    messages.append({"role": "assistant", "tool_calls": calls})
    result = use("add", json.loads(calls[0]["function"]["arguments"]))
    messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})
    %s
"""
MESSAGES = """
messages = [{"role": "user", "content": sys.stdin.read()}]
while (turn := post("/v1/messages", {"messages": messages, "max_tokens": 9}))["stop_reason"] == "tool_use":
    (call,) = turn["content"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": use(call["name"], call["input"])}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
"""


def kinds(rollout):
    return [item.get("role") or item["type"] for item in rollout.response.output]


class Stalling(gym_core.Model):
    """Given a path, it makes that file and never answers."""

    async def respond(self, request):
        if (text := request.input[0]["content"]) == "Go.":
            return Response.of("3")
        Path(text).touch()
        return await asyncio.Future()


def test_the_calls_become_an_ordinary_rollout(play):
    task = {"questions": ["Sure?"]}
    ours = play("loop()", ScriptedModel(*COUNTS, "3"), task=task)
    assert (ours.reward, ours.stop_reason, ours.steps, len(ours.calls)) == (1, "completed", 4, 4)
    assert kinds(ours) == [*["function_call", "function_call_output"] * 2, "assistant", "user", "assistant"]
    assert [item["output"] for item in ours.response.output if "output" in item] == ["1", "3"]
    assert ours.response.output[1] == {"type": "function_call_output", "call_id": COUNTS[0].call_id, "output": "1"}


@pytest.mark.parametrize(
    ("code", "questions"),
    [("loop()", ["Sure?"]), (CHAT % "", []), (MESSAGES, [])],
    ids=["responses", "chat", "messages"],
)
def test_a_program_that_drops_tokens_and_reasoning_still_gives_one_sequence(play, exact, code, questions):
    rollout = play(code, exact, task={"questions": questions})
    (sequence,) = training_sequences(rollout)
    later = [*b"Sure?", 1003] if questions else []
    assert sequence.token_ids == [0, *b"Count to 3.", 1000, *b"1", 1001, *b"3", 1002, *later]
    assert (sequence.loss_mask, sequence.reward) == ([int(one >= 1000) for one in sequence.token_ids], 1)


def test_a_rewritten_history_is_shown_as_rewritten_and_splits_the_sequence(play, exact):
    rollout = play(CHAT % 'messages[0]["content"] = "Shorter."', exact)
    first, second = training_sequences(rollout)
    assert (first.token_ids, second.token_ids[:9]) == ([0, *b"Count to 3.", 1000], [0, *b"Shorter."])


@pytest.mark.full
def test_a_later_turn_starts_the_program_anew_with_the_dialogue_on_stdin(play):
    model = ScriptedModel("2", "3")
    rollout = play("ask(sys.stdin.read())", model, task={"questions": ["Sure?"]})
    assert [one.input[0]["content"] for one in model.requests] == [
        "Count to 3.",
        "User: Count to 3.\n\nAssistant: 2\n\nUser: Sure?",
    ]
    assert kinds(rollout) == ["assistant", "user", "assistant"]


def test_the_programs_own_tools_and_own_calls_are_in_the_transcript(play):
    code = """
    if len(request["input"]) == 1:
        use("add", {"amount": 3})
        (call,) = ask()["output"]
        ask([call, {"type": "function_call_output", "call_id": call["call_id"], "output": "mine"}])
    else:
        ask(request["input"])
    """
    model = ScriptedModel(call("search"), "2", "3")
    rollout = play(code, model, task={"questions": ["Sure?"]})
    unasked, _, own, *_ = rollout.response.output
    assert (rollout.reward, unasked["name"], unasked["output"], own["output"]) == (1, "add", "3", "mine")
    assert [item["output"] for item in model.requests[-1].input if "output" in item] == ["mine"]


def test_the_run_decides_the_sampling(play):
    model = ScriptedModel("3")
    body = {"messages": [{"role": "user", "content": "?"}], "temperature": 0, "top_p": 0.5, "max_tokens": 99}
    play(f"post('/v1/chat/completions', {body})", model, temperature=1, max_output_tokens=7)
    assert [(one.temperature, one.top_p, one.max_output_tokens) for one in model.requests] == [(1, 0.5, 7)]


def test_a_spent_limit_is_scored_whatever_the_program_would_do_next(play):
    rollout = play("use('add', {'amount': 3})\nwhile True: ask()", ScriptedModel(*["3"] * 9), max_steps=2)
    assert (rollout.reward, rollout.stop_reason, rollout.steps) == (1, "max_steps", 2)


@pytest.mark.parametrize(
    ("turn", "reason"),
    [
        (call("no_such_tool"), "completed"),
        (ToolCall("add", "{not json"), "completed"),
        (Response.of("Well", incomplete="max_output_tokens"), "max_output_tokens"),
        ("", "empty_output"),
    ],
)
def test_a_crash_on_the_models_mistake_is_scored(play, turn, reason):
    rollout = play("loop()\nsys.exit(1)", ScriptedModel(turn))
    assert (rollout.reward, rollout.stop_reason) == (0, reason)


def test_a_crash_on_an_overflow_is_scored_once_the_model_has_had_a_turn(play):
    overflow = ContextOverflow("too long")
    assert play("loop()", ScriptedModel(COUNTS[0], overflow)).stop_reason == "context_overflow"
    assert play("loop()", ScriptedModel(overflow)).failure.type == "ContextOverflow"


def test_a_program_may_recover_from_an_overflow(play):
    code = """
    assert ask()["error"]["code"] == "context_length_exceeded"
    refusal = post("/v1/messages", {"messages": [{"role": "user", "content": "?"}], "max_tokens": 9})
    assert refusal["error"]["message"].startswith("prompt is too long")
    loop()
    """
    rollout = play(code, ScriptedModel(*[ContextOverflow("no room")] * 2, *COUNTS))
    assert (rollout.reward, rollout.stop_reason) == (1, "completed")


@pytest.mark.full
def test_time_in_a_tool_that_the_program_runs_for_the_model_is_the_models(play):
    rollout = play("ask()\ntime.sleep(600)", ScriptedModel(call("shell", command="sleep 600")), {"timeout_seconds": 3})
    assert (rollout.reward, rollout.stop_reason) == (0, "max_episode_seconds")


def test_a_failed_model_call_is_a_failure_whatever_the_program_would_do_next(play):
    rollout = play(STUBBORN, ScriptedModel("3", ModelError("gone", status=502), "3"))
    assert (rollout.failure.stage, rollout.failure.http_status, rollout.steps) == ("model", 502, 2)


@pytest.mark.parametrize("max_steps", [3, 50])
def test_giving_up_on_a_silent_model_is_a_failure_even_if_the_retries_spend_the_steps(play, max_steps):
    rollout = play(IMPATIENT + "ask()\nfor _ in range(4): ask_and_hang_up()", Stalling(), OUTSIDE, max_steps=max_steps)
    assert "stopped waiting for the model" in rollout.failure.message


def test_a_retry_that_is_answered_is_scored(play):
    assert play(IMPATIENT + "use('add', {'amount': 3})\nask_and_hang_up()\nask()", Stalling(), OUTSIDE).reward == 1


@pytest.mark.full
def test_a_dead_endpoint_stops_the_run(play, serve):
    def answer_and_die(body):
        if len(server.requests) == 1:
            return {"choices": [{"message": {"content": "3"}, "finish_reason": "stop"}]}
        return server.stop()

    server = serve(answer_and_die)
    with pytest.raises(gym_core.RunStopped) as stopped:
        play(STUBBORN, model_url=server.url, model_options={"outage_seconds": 0.2})
    assert stopped.value.summary.scored == 0


def test_a_tools_exception_is_shown_and_an_unavailable_tool_is_a_failure(play):
    rollout = play("loop()", ScriptedModel(call("add", amount=0), *COUNTS))
    assert (rollout.reward, rollout.response.output[1]["output"]) == (1, '{"error":"RuntimeError: broken"}')
    failure = play("loop()", ScriptedModel(call("add", amount=-1), *COUNTS)).failure
    assert (failure.stage, failure.message) == ("tool", "down")


@pytest.mark.parametrize("fault", ["model", "program"])
def test_a_resume_makes_no_finished_call_twice(play, tmp_path, fault):
    class Counting(gym_core.Model):
        async def respond(self, request):
            turn = sum(item.get("type") == "function_call_output" for item in request.input)
            if turn == 2 and fault == "model" and broken.exists():
                raise ModelError("gone", status=502)
            answered.append(turn)
            return Response.of("3") if turn == 2 else Response.of(tool_calls=[call("add", amount=turn + 1)])

    answered, broken = [], tmp_path / "broken"
    broken.touch()
    code = f"""
    request["input"].append({{"role": "user", "content": f"You are in {{os.getcwd()}}. Wall time: {{time.time()}}"}})
    loop()
    if os.path.exists({str(broken)!r}):
        os.kill(os.getpid(), 9)
    """
    assert play(code, Counting(), OUTSIDE, output="run").failure
    broken.unlink()
    rollout = play(code, Counting(), OUTSIDE, output="run", resume=True)
    assert (rollout.reward, rollout.restarts, answered) == (1, 0, [0, 1, 2])


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        ("print('x' * 10**6)\nsys.exit('out of luck')", {}, ["status 1", "out of luck"]),
        ("ask()\nos.kill(os.getpid(), 9)", {}, ["status 137", "printed nothing"]),
        ("ask()\nimport no_such_module", {}, ["status 1", "no_such_module"]),
        ("print(ask(key='guess'))", {}, ["no answer from the model", "token"]),
        ("time.sleep(600)", {"timeout_seconds": 0.3}, ["+agent_options.timeout_seconds"]),
    ],
)
def test_the_programs_own_faults_are_failures_that_show_its_output(play, code, options, words):
    failure = play(code, ScriptedModel("3"), options).failure
    assert failure.stage == "agent"
    assert [word for word in words if word not in failure.message] == []


def test_the_program_is_given_neither_the_answer_nor_a_real_key(play, saying, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "hidden-key-123456")
    monkeypatch.setenv("COLOUR", "teal")
    code = f"""
    files = [os.path.join(folder, name) for folder, _, names in os.walk(os.environ["HOME"]) for name in names]
    seen = [dict(os.environ), sys.argv, sys.stdin.read(), os.listdir(), [open(one).read() for one in files], ask()]
    json.dump(seen, open({str(Path("seen").absolute())!r}, "w"))
    """
    options = {"variables": ["COLOUR", "OPENAI_API_KEY"]} | OUTSIDE
    rollout = play(code, None, options, {"answer": "hidden-answer"}, model_url=saying("3")[1])
    variables, _, task, folder, *_ = json.loads(seen := Path("seen").read_text())
    assert (rollout.failure, variables["COLOUR"], task, folder) == (None, "teal", "Count to 3.", [])
    assert "hidden" not in seen
    assert not Path(variables["HOME"]).exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": "no-such-program x"}, "'no-such-program' is no program"),
        ({"command": "echo 'open"}, "No closing quotation"),
        ({"command": ""}, "command"),
        ({"folder": "nowhere"}, "folder"),
        ({"folder": "."}, "the answers"),
        ({"variables": ["UNSET_NAME"]}, "UNSET_NAME names no variable"),
        ({"variables": ["KEY=value"]}, "item 1 names no variable"),
        ({"sandbox": {"memory": 1}}, "sandbox.memory"),
        ({"sandbox": {"host_paths": ["nowhere"]}}, "nowhere does not exist"),
        ({"sandbox": {"host_paths": ["."]}}, "the run's answers"),
    ],
)
def test_bad_options_are_refused_before_the_run(play, options, words):
    with pytest.raises(GymError, match=words):
        play([sys.executable], ScriptedModel(), options)
    assert not Path("run0").exists()


def test_a_program_that_gives_up_on_wrong_answers_does_not_lift_the_mean(program):
    class Echo(gym_core.Model):
        async def respond(self, request):
            return Response.of(request.input[0]["content"])

    command = program("if 'wrong' in str(ask(sys.stdin.read())['output']): sys.exit('max turns')")
    rows = [{"input": word, "answer": "right"} for word in ("right", "wrong")]
    agent = {"agent": "command", "agent_options": {"command": command}}
    summary = gym_core.evaluate(environment="exact_match", input=rows, model=Echo(), **agent)
    assert (summary.failed, summary.mean_reward) == (0, 0.5)


@pytest.mark.parametrize(
    ("code", "turn", "reason"),
    [
        ("ask()\nsys.exit('Error: Reached max turns (1)')", call("add", amount=1), "max_steps"),
        ("open(json.loads(ask()['output'][0]['arguments'])['path'])", call("read", path="lost.txt"), "incomplete"),
        ("ask()\nos.kill(os.getpid(), 9)", call("shell", command="pkill python"), "incomplete"),
        ("ask()\nassert 'error' not in use('add', {'amount': 'x'})", call("add", amount="x"), "incomplete"),
        ("ask()\nos.kill(os.getpid(), 9)", call("shell", command="ls"), "failed"),
        ("ask()\nuse('add', {'amount': 1})\nfor _ in range(max_turns): pass", call("add", amount=1), "failed"),
    ],
)
def test_a_crash_in_the_middle_is_scored_if_the_model_is_its_cause(play, code, turn, reason):
    own_tools = "ask = lambda: post('/v1/responses', {'input': 'Go.', 'tools': TOOLS})\n"
    tools = [{"type": "function", "name": name} for name in ("add", "read", "shell")]
    rollout = play(f"TOOLS = {tools}\n{own_tools}{code}", ScriptedModel(turn))
    assert (rollout.stop_reason, rollout.reward) == (reason, None if reason == "failed" else 0)


def test_a_crash_after_a_final_answer_still_gets_the_environments_reply(play):
    rollout = play(
        "loop()\nsys.exit('cannot parse')", ScriptedModel(*COUNTS[:2], "2", "3"), task={"questions": ["Sure?"]}
    )
    assert (rollout.reward, rollout.stop_reason) == (1, "completed")


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("Error: Reached max turns (2)", "max_steps"),
        ('{"is_error":true,"num_turns":3,"subtype":"error_max_turns"}', "max_steps"),
        ("agents.exceptions.MaxTurnsExceeded: Max turns (10) exceeded", "max_steps"),
        ("Step limit reached", "max_steps"),
        ("Error: Exceeded USD budget (0.01)", "max_episode_tokens"),
        ('{"is_error":true,"subtype":"error_max_budget_usd"}', "max_episode_tokens"),
        ("ERROR: shared rollout token budget exhausted", "max_episode_tokens"),
        ("max tokens reached", "max_episode_tokens"),
        ('Starting with {"max_turns": 5} and max_steps=9', None),
        ("RecursionError: maximum recursion depth exceeded", None),
        ("Rate limit exceeded", None),
    ],
)
def test_the_words_for_a_programs_own_limit(output, reason):
    working, ending = Response.of(tool_calls=[call("add")]), ProgramExit(1, output)
    assert ending.is_caused_by_model(gym_core.Request(input="", tools=[{"name": "add"}]), working, False) == bool(
        reason
    )
    assert ending.stop_reason(working) == (reason or "incomplete")


def test_waiting_for_the_model_is_not_the_programs_time(play):
    class Slow(gym_core.Model):
        async def respond(self, request):
            await asyncio.sleep(4)
            return Response.of("3")

    assert play("ask()", Slow(), {"timeout_seconds": 3.5}).stop_reason == "completed"
