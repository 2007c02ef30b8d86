"""A process that a plugin has frozen is named, can be stopped, and does not freeze again on a resume."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gym_core import read_rollouts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which thread is running")

POWERS = """
    import ctypes, functools, operator, os, signal
    from gym_core import Environment, tool

    class Powers(Environment):
        @tool
        def power(self, exponent: int) -> str:
            if exponent == 0 and not os.path.exists("suspended"):
                open("suspended", "w").close()
                os.kill(os.getpid(), signal.SIGSTOP)
            # No thread can take the GIL between these steps. The first spares the processor until the watchdog looks.
            wait = functools.partial(ctypes.PyDLL(None).sleep, 4 if exponent > 1000 else 0)
            _, result = map(operator.call, [wait, functools.partial(pow, 9, exponent)])
            return str(result % 1000)

        def verify(self, task, response):
            return float("error" not in response.text)
"""


@pytest.fixture
def powers(serve, write):
    """`powers(*exponents)` gives the words of a run with a task for each."""

    def answer(body):
        first, last = body["messages"][0], body["messages"][-1]
        function = {"name": "power", "arguments": json.dumps({"exponent": int(first["content"])})}
        call = {"content": None, "tool_calls": [{"id": "c", "type": "function", "function": function}]}
        message = {"content": last["content"]} if last["role"] == "tool" else call
        return {"choices": [{"message": {"role": "assistant", **message}, "finish_reason": "stop"}]}

    def words(*exponents):
        write({"tasks.jsonl": "".join(f'{{"input": "{one}"}}\n' for one in exponents)})
        flags = ["--input", "tasks.jsonl", "--model-url", words.server.url, "--output", "out", "--concurrency", "1"]
        return ["eval", "run", "--environment", "powers", *flags, "+tool_timeout_seconds=2"]

    write({"gym.yaml": "environments: {powers: {target: 'powers:Powers', description: Powers}}", "powers.py": POWERS})
    words.server = serve(answer)
    return words


def rewards():
    return [one.reward for one in sorted(read_rollouts("out"), key=lambda one: one.task_index)]


def test_a_tool_that_holds_the_gil_is_named_and_the_run_stops_and_resumes(powers, gym_process):
    words = powers(2, 9**9, 3)
    with Path("log").open("w") as log, subprocess.Popen([sys.executable, "-m", "gym_core", *words], stderr=log) as run:
        try:
            while "passed its deadline" not in Path("log").read_text():
                assert run.poll() is None
                time.sleep(0.1)
            os.kill(run.pid, signal.SIGTERM)
            run.wait(60)
        finally:
            run.kill()
    said = Path("log").read_text()
    assert f"the tool 'power' ({Path.cwd() / 'powers.py'}, line 12) has frozen the run" in said
    assert "run_killable" in said and "--resume" in said
    gym_process(*words, "--resume")
    assert (rewards(), len(powers.server.requests)) == ([1, 0, 1], 6)
    assert "0 changed" in gym_process("eval", "reverify", "out").stdout


def test_a_worker_that_is_frozen_or_suspended_is_replaced(powers, gym):
    said = gym(*powers(2, 9**9, 0, 3), "--workers", "2").stderr
    assert "the tool 'power'" in said and "has been suspended" in said
    assert (rewards(), len(powers.server.requests)) == ([1, 0, 1, 1], 8)


def test_a_frozen_call_in_an_environments_own_process_is_named_and_fails_alone(powers, gym):
    words = [*powers(9**9, 2, 3), "+placement=process", "--concurrency", "3", "--resume"]
    assert "the tool 'power'" in gym(*words, status=1).stderr
    gym(*words, status=1)
    assert rewards() == [1, 1]
