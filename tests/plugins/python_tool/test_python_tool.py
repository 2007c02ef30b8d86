import os
import signal

import pytest

from gym_core.testing import call
from gym_plugins.environments.python_tool.environment import PythonTool

TASK = {"input": "What is 6 * 7?", "answer": "42"}


@pytest.fixture
def outputs(play):
    def run(*codes, **options):
        turns = [call("python", code=code) for code in codes]
        task = {"input": "What is 6 * 7?", "answer": "42"}
        rollout = play("python_tool", *turns, "\\boxed{42}", task=task, environment_options=options)
        assert rollout.reward == 1, rollout.failure
        return [item["output"] for item in rollout.response.output if item.get("type") == "function_call_output"]

    return run


def test_state_lasts_through_an_episode_and_no_further(outputs):
    assert outputs("x = 6", "print('a'); x * 7", "_ + 1") == ["(no output)", "a\n42", "43"]
    assert outputs("x")[0].endswith("NameError: name 'x' is not defined")


def test_an_error_shows_the_models_own_lines_and_keeps_the_state(outputs):
    error, syntax, reading, leaving, value = outputs("x = 1\nx / 0", "(\ud800", "input()", "exit()", "x")
    assert error.startswith('Traceback (most recent call last):\n  File "<call 1>", line 2, in <module>\n    x / 0')
    assert "Error" in syntax or "error" in syntax
    assert "EOFError" in reading
    assert (leaving, value) == ("(no output)", "1")


def test_output_of_subprocesses_is_shown_and_long_output_loses_its_middle(outputs):
    assert outputs("import os; os.system('echo one; echo two >&2');") == ["one\ntwo\n0"]
    assert outputs("print('a' * 99999 + 'z')", max_output_characters=4) == ["aa\n[99996 characters left out]\naz"]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import time; print('so far'); time.sleep(60)", "so far\nThe code took more than 2 s."),
        ("import os; os._exit(0)", "exited, crashed"),
        ("for _ in range(20): print('x' * 2**20)", "printed too much"),
    ],
)
def test_a_lost_interpreter_is_restarted_with_its_files(outputs, code, said):
    first = "x = 1; open('json.py', 'w').write('1 / 0'); open('mine.py', 'w').write('y = 2')"
    _, lost, after = outputs(first, code, "import mine; mine.y, 'x' in globals()", code_timeout=2)
    assert said in lost
    assert lost.endswith("its variables are gone.")
    assert after == "(2, False)"


def test_printing_the_answer_is_not_answering(play):
    task = {"input": "What is 6 * 7?", "answer": "42"}
    assert play("python_tool", call("python", code=r"print('\\boxed{42}')"), "See above.", task=task).reward == 0


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.kill(os.getpid(), 9)",
        "import os; getattr(os, 'ki' + 'll')(os.getpid(), 9)",
        "import os, time; os.fork(); os.fork(); data = b'x' * (60 << 20); time.sleep(60)",
    ],
    ids=["kill", "disguised kill", "memory"],
)
def test_an_interpreter_that_the_code_kills_is_an_observation(outputs, code):
    lost, after = outputs(code, "1 + 1", memory_mb=128)
    assert (lost.endswith("its variables are gone."), after) == (True, "2")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "local"])
def test_a_filled_or_removed_workspace_is_an_observation(play, sandbox):
    fill = "with open('big', 'wb') as file:\n    for _ in range(300): file.write(bytes(1 << 20))"
    remove = "import os, shutil; shutil.rmtree(os.getcwd(), ignore_errors=True); os._exit(1)"
    turns = [call("python", code=code) for code in (fill, remove, "1")]
    rollout = play("python_tool", *turns, "\\boxed{42}", task=TASK, sandbox=sandbox)
    assert (rollout.reward, "OSError" in rollout.response.output[1]["output"]) == (1, True)


class Disturbed(PythonTool):
    """Has something happen to the episode between the model's first call and its second."""

    async def reply(self, response):
        if response.text == "kernel":
            self._interpreter._kernel.process.kill()
        elif response.text == "sandbox":
            os.kill(self._interpreter._workspace._pid, signal.SIGKILL)
        return None if "boxed" in response.text else "Go on."


@pytest.mark.parametrize("victim", ["kernel", "sandbox"])
def test_a_kill_from_outside_is_a_failure(play, victim):
    turns = (
        call("python", code="x = 42"),
        victim,
        call("python", code="__import__('time').sleep(0.2); x"),
        "\\boxed{42}",
    )
    failure = play(Disturbed, *turns, task=TASK).failure
    assert (failure.stage, failure.type) == ("tool", "Unavailable")


def test_a_full_disk_of_the_hosts_is_a_failure(play, monkeypatch):
    monkeypatch.setattr("gym_plugins.sandboxes.bubblewrap.local._LEAST_FREE_BYTES", 1 << 62)
    failure = play("python_tool", call("python", code="1"), "\\boxed{42}", task=TASK, sandbox="local").failure
    assert (failure.type, "is full" in failure.message) == ("Unavailable", True)


@pytest.mark.parametrize("method", ["spawn", "clock"])
def test_any_exception_of_a_provider_is_a_failure(play, monkeypatch, method):
    def broken(*arguments, **keywords):
        raise RuntimeError("the provider broke")

    monkeypatch.setattr(f"gym_plugins.sandboxes.bubblewrap.local._Folder.{method}", broken)
    failure = play("python_tool", call("python", code="1"), "\\boxed{42}", task=TASK, sandbox="local").failure
    assert (failure.type, "the provider broke" in failure.message) == ("Unavailable", True)
