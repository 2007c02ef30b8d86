"""`run_killable`."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gym_core import Environment, GymError, Unavailable, Verdict, WorkerKilled, run_killable
from gym_core.episode import killable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

FUNCTIONS = """
import os, pathlib, subprocess, time

def spin(with_child):
    pids = [os.getpid(), *([subprocess.Popen(["sleep", "600"]).pid] if with_child else [])]
    pathlib.Path("pids.partial").write_text(" ".join(map(str, pids)))
    os.rename("pids.partial", "pids")
    while True:
        time.sleep(0.01)

def stick(number):
    pathlib.Path(f"{os.getpid()}.worker").touch()
    while not os.path.exists("go"):
        time.sleep(0.01)
    return number

def compute(seconds):
    pathlib.Path("pids.partial").write_text(str(os.getpid()))
    os.rename("pids.partial", "pids")
    start = time.process_time()
    while time.process_time() - start < seconds:
        pass
    return os.getpid()

def chatter():
    print("noise", flush=True)
    return 7
"""


@pytest.fixture(autouse=True)
def _functions(tmp_path, monkeypatch):
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    (tmp_path / "slow_import.py").write_text("import time\ntime.sleep(1.5)\nnothing = int")
    monkeypatch.syspath_prepend(tmp_path)


def call(function, *arguments, timeout=60):
    return asyncio.run(run_killable(function, *arguments, timeout=timeout))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_results_and_exceptions_come_back():
    assert call(pow, 2, 100) == 2**100
    assert call("functions:chatter") == 7
    with pytest.raises(ValueError, match="invalid literal"):
        call(int, "x")
    with pytest.raises(ModuleNotFoundError):
        call("no_such_module:f")


def test_a_function_of_a_script_is_refused_with_the_fix():
    script = {"__name__": "__main__"}
    exec("def check(): ...", script)
    with pytest.raises(GymError, match="Move it to a module"):
        call(script["check"])


def test_importing_does_not_count_towards_the_deadline():
    assert call("slow_import:nothing", timeout=1) == 0


def test_the_deadline_kills_the_worker_and_what_it_started():
    with pytest.raises(WorkerKilled, match="no result within 1 s"):
        call("functions:spin", True, timeout=1)
    wait_until(lambda: all(map(is_gone, Path("pids").read_text().split())))


def test_the_deadline_ends_a_call_that_computes():
    with pytest.raises(WorkerKilled, match=r"no result within 0\.2 s"):
        call("functions:compute", 600, timeout=0.2)


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM])
def test_a_suspension_or_a_kill_from_outside_changes_no_result(number):
    with ThreadPoolExecutor() as threads:
        result = threads.submit(call, "functions:compute", 0.3, timeout=0.6)
        wait_until(Path("pids").exists)
        pid = int(Path("pids").read_text())
        os.kill(pid, number)
        if number == signal.SIGSTOP:
            time.sleep(1.5)
            os.kill(pid, signal.SIGCONT)
        assert (result.result() == pid) == (number == signal.SIGSTOP)


def test_a_worker_that_is_killed_every_time_is_a_fault_and_no_wrong_answer():
    with pytest.raises(Unavailable, match="killed again and again"):
        call(signal.raise_signal, signal.SIGKILL)


@pytest.mark.parametrize(
    "function, argument, cause", [(os._exit, 1, "process died"), (bytearray, 5 * 2**30, "out of memory at 4 GB")]
)
def test_a_crash_is_told_from_an_exception(function, argument, cause):
    with pytest.raises(WorkerKilled, match=cause):
        call(function, argument)


def test_workers_are_reused_replaced_and_gone_after_the_run(play):
    class Grader(Environment):
        async def verify(self, task, response):
            try:
                await run_killable(time.sleep, 600 * (task.number == 2), timeout=0.2 if task.number == 2 else 60)
            except WorkerKilled:
                return 0
            return Verdict(1, details={"pid": await run_killable(os.getpid, timeout=60)})

    rollouts = play(Grader, tasks=5, concurrency=1)
    pids = [one.verdict.details["pid"] for one in rollouts if one.reward]
    assert [one.reward for one in rollouts] == [1, 1, 0, 1, 1]
    assert pids[0] == pids[1] != pids[2] == pids[3]
    assert all(map(is_gone, pids))


def test_any_number_of_stuck_calls_let_a_quick_one_by_and_take_no_more_workers(monkeypatch):
    monkeypatch.setattr(killable, "usable_cores", lambda: 1)  # One quick slot and two slow ones.

    async def main():
        workers = killable.KillablePool()
        try:
            stuck = [asyncio.create_task(workers.call("functions:stick", (n,), 120)) for n in range(6)]
            assert await asyncio.create_task(workers.call(pow, (2, 5), 120)) == 32
            assert not any(one.done() for one in stuck)
            assert sum(not is_gone(path.stem) for path in Path().glob("*.worker")) <= 2
            Path("go").touch()
            return await asyncio.gather(*stuck)
        finally:
            await workers.close()

    assert asyncio.run(main()) == list(range(6))


def test_a_plain_grader_can_use_the_pool(play):
    class Plain(Environment):
        def verify(self, task, response):
            return call(pow, task.number, 2)

    assert [one.reward for one in play(Plain, tasks=8, grader_timeout_seconds=30)] == [n * n for n in range(8)]


def test_runs_in_several_threads_can_start_workers_at_once(play):
    class Crashes(Environment):
        async def verify(self, task, response):
            with pytest.raises(WorkerKilled):
                await run_killable(os._exit, 1, timeout=60)
            return 1

    with ThreadPoolExecutor(4) as threads:
        runs = threads.map(lambda name: play(Crashes, tasks=8, output=name), "abcd")
        assert [one.failure for run in runs for one in run] == [None] * 32


def test_a_worker_does_not_outlive_a_parent_that_was_killed():
    code = "import asyncio, gym_core; asyncio.run(gym_core.run_killable('functions:spin', False, timeout=1))"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        wait_until(Path("pids").exists)
        parent.kill()
    wait_until(lambda: is_gone(Path("pids").read_text()))
