import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

pytest.importorskip("mcp")

from gym_core import GymError, Task, ToolCall, ToolError, evaluate, read_rollouts
from gym_core.testing import ScriptedModel, call
from gym_mcp.connection import arguments_of
from gym_mcp.environment import McpEnvironment

SDK = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]
EXAMPLE = f"{sys.executable} -m gym_mcp.example_server"
TASK = {"input": "Note milk.", "answer": "done"}
SECRET = "tiger-lily-4711"


class Notes(McpEnvironment):
    async def verify(self, task, response):
        return float(json.loads(await self.call_server("notes.read")) == ["milk"])


@contextlib.contextmanager
def http_server():
    with subprocess.Popen([*SDK, "http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with http_server() as address:
        yield address


@pytest.fixture(params=["stdio", "http"])
def options(request):
    if request.param == "stdio":
        return {"command": SDK, "env": {"TEAM": SECRET}}
    return {"url": request.getfixturevalue("url"), "headers": {"X-Team": SECRET}}


def outputs(rollout):
    return [item["output"] for item in rollout.response.output if item["type"] == "function_call_output"]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pids():
    return Path("pids").read_text().split() if Path("pids").exists() else []


def all_gone():
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids())], capture_output=True, text=True).stdout
    return all(state.startswith("Z") for state in states.split())


def test_the_tools_of_a_real_server(play, options):
    names = ("refuse", "invalid", "picture", "structured", "secret", "notes_read")
    rollout = play(Notes, call("add", note="milk"), *map(call, names), "Done.", task=TASK, environment_options=options)
    assert rollout.reward == 1
    assert len(rollout.request.tools) == 10  # On three pages.
    assert outputs(rollout) == [
        "added",
        '{"error":"not like that"}',
        '{"error":"bad arguments"}',
        "[image: image/png, 4 bytes, not shown]\n[link: plan, notes://plan]\n[resource: notes://a]\nhello\n"
        "[resource: notes://b, binary, 3 bytes, not shown]",
        '{"a": 1}',
        "15 letters: ****",
        '["milk"]',
    ]


def test_a_tool_that_breaks_or_hangs_on_a_live_server_is_shown_to_the_model(play, options):
    turns = call("broken"), call("hang"), call("add", note="milk"), "Done."
    seconds = 8 if "command" in options else 1.5  # The start of a stdio server has this deadline too.
    rollout = play(Notes, *turns, task=TASK, environment_options=options, tool_timeout_seconds=seconds)
    assert (rollout.reward, [one.type for one in rollout.tool_errors]) == (1, ["ToolFailed", "TimeoutError"])
    assert "the database refused ****" in outputs(rollout)[0]


def test_an_http_server_that_has_frozen_is_a_failure_and_no_passed_deadline(play, monkeypatch):
    monkeypatch.setattr("gym_mcp.connection._SILENCE_SECONDS", 2)
    with http_server() as address:
        settings = {"environment_options": {"url": address}, "tool_timeout_seconds": 2}
        failure = play("mcp", call("hang", freeze=True), "done", task=TASK, **settings).failure
    assert (failure.type, "answered nothing" in failure.message) == ("Unavailable", True)


def test_each_episode_has_its_own_session(url):
    model = ScriptedModel(call("add", note="milk"), "Done.")
    evaluate(environment=Notes, environment_options={"url": url}, input=[TASK] * 6, model=model, output="r.jsonl")
    assert [one.reward for one in read_rollouts("r.jsonl")] == [1] * 6


def test_the_allow_list_binds_the_model_and_its_row_but_not_verify(play, url):
    options, turns = {"url": url, "tools": ["add"]}, (call("add", note="milk"), call("notes_read"), "Done.")
    rollout = play(Notes, *turns, task=TASK, environment_options=options)
    assert ([one["name"] for one in rollout.request.tools], rollout.reward) == (["add"], 1)
    row = {"responses_create_params": {"input": "Go.", "tools": [{"name": "add"}, {"name": "notes_read"}]}}
    assert "Unknown tool 'notes_read'" in outputs(play(Notes, *turns, task=row, environment_options=options))[1]


def test_several_servers(play, url):
    options = {"url": url, "servers": {"stock": {"command": EXAMPLE}}}
    rollout = play(Notes, call("add", note="milk"), call("list_parts"), "Done.", task=TASK, environment_options=options)
    assert (rollout.reward, json.loads(outputs(rollout)[1])[0]) == (1, "hinge")


@pytest.mark.parametrize(
    ("given_options", "message"),
    [
        ({"command": "x", "url": "http://127.0.0.1/mcp"}, "not both"),
        ({"url": "127.0.0.1:80"}, "should be like"),
        ({"headers": {"a": "b"}}, "'headers' needs 'url'"),
        ({"servers": {"a": {"command": "x"}}, "sandbox": {"network": True}}, "each of 'servers' has its own"),
        ({"command": "./no-such-server", "sandbox": False}, "Cannot start the MCP server './no-such-server'"),
        ({"servers": {"a": {}}}, "'servers.a' needs"),
        ({"command": "./no-such-server"}, "Cannot start the MCP server './no-such-server'"),
        ({"tools": ["look"]}, "There are: list_parts, look_up"),
        ({"command": EXAMPLE, "servers": {"twin": {"command": EXAMPLE}}}, "'twin' has a tool 'list_parts'"),
    ],
)
def test_bad_options_stop_the_run(play, given_options, message):
    with pytest.raises(GymError, match=message):
        play("mcp", "A1", environment_options=given_options)


def test_arguments_that_would_break_the_connection_are_mistakes(play, options):
    values = ('"\\ud800"', "[" * 300 + "]" * 300, "[" * 100_000, "NaN", "1e999", json.dumps("x" * 5_000_000))
    calls = [ToolCall("add", f'{{"note": {value}}}') for value in values] + [ToolCall("add", "[]")]
    rollout = play(Notes, calls, call("add", note="milk"), "Done.", task=TASK, environment_options=options)
    assert rollout.reward == 1
    assert sum("Invalid tool call arguments" in one for one in outputs(rollout)) == len(calls)


@given(st.text() | st.dictionaries(st.text(), st.floats() | st.text(st.characters())).map(json.dumps))
def test_arguments_are_refused_or_can_be_sent(text):
    with contextlib.suppress(ToolError):
        arguments = arguments_of(ToolCall("add", text))
        assert json.loads(json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()) == arguments


def test_a_stdio_server_that_dies_is_a_failure_with_its_last_words(play):
    options = {"command": SDK, "env": {"TEAM": SECRET}, "sandbox": False}
    rollout = play("mcp", call("die", log=str(Path("log").resolve())), "done", task=TASK, environment_options=options)
    assert (rollout.failure.type, rollout.failure.stage) == ("Unavailable", "tool")
    assert "last words of ****" in rollout.failure.message
    assert Path("log").read_text() == "called\n"


def test_an_http_server_that_dies_is_a_failure_and_is_not_asked_again(play):
    with http_server() as address:
        rollout = play(
            "mcp", call("die", log=str(Path("log").resolve())), "done", task=TASK, environment_options={"url": address}
        )
    assert (rollout.reward, rollout.failure.stage) == (None, "tool")
    assert Path("log").read_text() == "called\n"


def test_a_server_that_never_comes_up_is_a_failure(play, serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for options, words in [
            ({"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"}, "no session"),
            ({"url": serve(lambda body: (401, {})).url}, "HTTP 401"),
            ({"command": ["sh", "-c", "echo no config >&2"]}, "no config"),
        ]:
            failure = play("mcp", "A1", environment_options=options).failure
            assert failure.stage == "setup"
            assert words in failure.message


def test_a_server_that_has_no_handshake(play, serve):
    def answer(body):
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "only", "inputSchema": {"type": "object"}}]},
        }
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if result := results.get(body["method"]):
            reply = {"result": result | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}
        return 200, {"jsonrpc": "2.0", "id": body["id"], **reply}, {"Content-Type": "application/json"}

    rollout = play("mcp", "A1", environment_options={"url": serve(answer).url})
    assert (rollout.reward, [one["name"] for one in rollout.request.tools]) == (1, ["only"])


def test_no_secret_reaches_a_file_or_the_terminal(serve, options):
    def answer(body):
        function = {"name": "broken" if len(body["messages"]) > 1 else "secret", "arguments": "{}"}
        message = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
        return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    command = [Path(sys.executable).with_name("gym"), "eval", "run", "-v", "--environment", "mcp", "--limit", "1"]
    settings = [
        f"+environment_options.{key}={value!r}" for key, value in options.items() if not isinstance(value, dict)
    ]
    settings.append(f"+environment_options.{'env.TEAM' if 'env' in options else 'headers.X-Team'}={SECRET}")
    done = subprocess.run([*command, "--model-url", serve(answer).url, *settings], capture_output=True, text=True)
    written = "".join(path.read_text() for path in Path().rglob("*") if path.is_file())
    assert "the database refused ****" in written, done.stderr
    assert SECRET not in written + done.stdout + done.stderr


def test_steps_in_different_tasks_and_a_cancelled_call(options):
    async def episode():
        environment = Notes(**options)
        await asyncio.create_task(environment.setup(Task()))
        hanging = asyncio.create_task(environment.call_tool(call("hang")))
        await asyncio.create_task(environment.call_tool(call("add", note="milk")))
        hanging.cancel()
        reward = await asyncio.create_task(environment.verify(Task(), None))
        await asyncio.create_task(environment.close())
        return reward, len(asyncio.all_tasks())

    assert asyncio.run(episode()) == (1, 1)


def test_a_cancelled_setup_and_a_cancelled_close_leave_no_process():
    async def episode():
        environment = Notes(command=["sh", "-c", "trap '' TERM; sleep 600 & echo $$ $! > pids; wait"], sandbox=False)
        starting = asyncio.create_task(environment.setup(Task()))
        await asyncio.to_thread(until, pids)
        starting.cancel()
        closing = asyncio.create_task(environment.close())
        await asyncio.sleep(0.1)
        closing.cancel()

    asyncio.run(episode())
    until(all_gone)


def test_only_so_many_servers_run_at_once():
    command = ["sh", "-c", f"echo a banner; echo 1 >> log; {EXAMPLE}; echo -1 >> log"]
    options, model = {"command": command, "max_processes": 2, "sandbox": False}, ScriptedModel("A1")
    evaluate(environment="mcp", environment_options=options, model=model, concurrency=5, output="r.jsonl")
    changes = list(map(int, Path("log").read_text().split()))
    assert (len(changes), sum(changes)) == (10, 0)
    assert max(sum(changes[:end]) for end in range(10)) <= 2
    assert max(one.timing.queued for one in read_rollouts("r.jsonl")) > 0


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_no_server_or_child_of_one_outlives_the_run(serve, write, ending):
    write({"server.sh": f"trap '' TERM; sleep 600 & echo $$ $! >> pids; {EXAMPLE}; {'wait' if ending else ''}"})

    def answer(body):
        if ending:
            os.kill(run.pid, ending)
            run.wait()
        return {"choices": [{"message": {"role": "assistant", "content": "A1"}, "finish_reason": "stop"}]}

    command = [Path(sys.executable).with_name("gym"), "eval", "run", "--environment", "mcp", "--limit", "1"]
    settings = ["+environment_options.command=[sh,server.sh]", "+environment_options.sandbox=false"]
    run = subprocess.Popen([*command, "--model-url", serve(answer).url, *settings])
    run.wait()
    assert len(pids()) == 2
    until(all_gone)
