"""Where the program runs, and that nothing of it is left afterwards."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

import gym_core
from gym_core.testing import ScriptedModel, call

SPAWN = """
subprocess.Popen(["sh", "-c", "sleep 600 & sleep 600"], start_new_session=True, env=os.environ | {{"MARK": "{mark}"}})
"""
OUTSIDE = {"sandbox": False}
IN_SANDBOX = {"sandbox": True, "folder": "program", "command": "python3 agent.py"}


def marked(mark):
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [file.parent.name] * (f"MARK={mark}".encode() in file.read_bytes())
    return found


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)


@pytest.mark.parametrize("options", [{}, OUTSIDE], ids=["default", "outside"])
@pytest.mark.parametrize("ending", ["ask()", "while True: ask()"], ids=["exit", "limit"])
def test_a_detached_process_ends_with_the_episode(play, ending, options):
    mark = uuid.uuid4().hex
    assert play(SPAWN.format(mark=mark) + ending, ScriptedModel("3"), options, max_steps=1).reward == 0
    assert marked(mark) == []


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGKILL, OUTSIDE),
        pytest.param(signal.SIGINT, OUTSIDE, marks=pytest.mark.full),
        pytest.param(signal.SIGKILL, {}, marks=pytest.mark.full),
        pytest.param(signal.SIGINT, IN_SANDBOX, marks=pytest.mark.full),
    ],
)
def test_nothing_outlives_the_run(program, saying, tmp_path, number, options):
    mark = uuid.uuid4().hex
    options = {"command": program(SPAWN.format(mark=mark) + "time.sleep(600)")} | options
    Path("run.yaml").write_text(json.dumps({"agent": "command", "agent_options": options}))
    Path("tmp").mkdir()
    line = ["eval", "run", "--environment", "calculator", "--limit", "2", "--config", "run.yaml", *saying("3")]
    variables = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with subprocess.Popen([sys.executable, "-m", "gym_core", *line], env=variables, start_new_session=True) as run:
        try:
            eventually(lambda: len(marked(mark)) >= 4)
        finally:
            os.killpg(run.pid, number)  # As a terminal does.
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not marked(mark) and not list(Path("tmp").iterdir()))
    assert [file for file in Path().rglob("*_failures.jsonl") if file.read_text()] == []


def test_in_the_sandbox_it_reaches_the_episode_and_nothing_else_of_the_host(play, serve, tmp_path):
    other = serve(lambda body: {})
    code = f"""
    import socket
    assert not os.path.exists({str(tmp_path / "program")!r})
    assert socket.socket().connect_ex(("127.0.0.1", {other.server_port})) != 0
    loop()
    """
    rollout = play(code, ScriptedModel(call("add", amount=3), "3"), IN_SANDBOX)
    assert (rollout.failure, rollout.reward) == (None, 1)


@pytest.mark.full
def test_each_episode_has_its_own_folder_and_its_own_calls(program):
    class Echo(gym_core.Model):
        async def respond(self, request):
            return gym_core.Response.of(request.input[0]["content"][:1])

    program("open('note', 'x').close()\nask(sys.stdin.read() * 300_000)")
    options = {"command": [sys.executable, "-S", "agent.py"], "folder": "program", "max_running": 3}
    tasks = [{"input": digit, "answer": digit} for digit in "1234"]
    summary = gym_core.evaluate(
        environment="exact_match", input=tasks, model=Echo(), agent="command", agent_options=options
    )
    assert (summary.scored, summary.mean_reward) == (4, 1)
    assert [file.name for file in Path("program").iterdir()] == ["agent.py"]


@pytest.mark.full
def test_a_named_program_passes_the_contract_checks(gym, program):
    python, flag, script = program("loop()")
    options = {"command": [python, flag, str(Path(script).absolute())]}
    Path("gym.yaml").write_text(
        json.dumps(
            {"agents": {"mine": {"target": "gym_plugins.agents.command_agent.agent:Command", "options": options}}}
        )
    )
    assert "skipped" not in gym("env", "test", "mine").stdout
