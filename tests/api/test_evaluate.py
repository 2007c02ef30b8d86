"""`evaluate`, `stream` and their async forms."""

import asyncio
import contextlib
import itertools
import json
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gym_core
from gym_core import Environment, GymError, Model, Response, RunStopped, read_rollouts


class Echo(Model):
    closed = False

    async def respond(self, request):
        return Response.of(request.input[0]["content"])

    async def close(self):
        self.closed = True


class Even(Environment):
    def verify(self, task, response):
        return int(response.text) % 2 == 0


def settings(tasks=6, **more):
    return {"environment": Even, "model": Echo(), "input": [{"input": str(n)} for n in range(tasks)]} | more


def stored(output="results/Even"):
    return sorted(one.task_index for one in read_rollouts(output))


def status():
    return json.loads(Path("results/Even/rollouts_run.json").read_text())["status"]


def script(code):
    """Runs code that can use this file's names, in a Python that shows every leak it notices."""
    prelude = f"import runpy; globals().update(runpy.run_path({__file__!r}))\n"
    command = [sys.executable, "-X", "dev", "-W", "error", "-c", prelude + code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]) == (
        0,
        [],
    )
    return done.stdout


def test_evaluate_writes_the_files_and_reports_progress():
    seen, given = [], settings(5)
    summary = gym_core.evaluate(**given, on_progress=seen.append)
    assert (summary.status, summary.requested, summary.scored, summary.mean_reward) == ("finished", 5, 5, 0.6)
    assert json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]["mean/reward"] == 0.6
    assert (seen[0].requested, seen[-1].scored, seen[-1].in_flight, seen[-1].mean_reward) == (5, 5, 0, 0.6)
    assert (stored(), status(), given["model"].closed) == ([0, 1, 2, 3, 4], "finished", True)


def test_all_four_work_inside_a_running_loop():
    async def cell():
        return [
            gym_core.evaluate(**settings()).scored,
            (await gym_core.evaluate_async(**settings())).scored,
            sum(one.reward for one in gym_core.stream(**settings())),
            sum([one.reward async for one in gym_core.stream_async(**settings())]),
        ]

    assert asyncio.run(cell()) == [6, 6, 3, 3]


def test_a_stream_yields_each_rollout_once_it_is_stored_and_failures_too():
    rollouts = []
    for rollout in gym_core.stream(**settings(input=[{"input": text} for text in ("0", "x", "1")], concurrency=1)):
        rollouts.append((rollout.reward, rollout.failure and rollout.failure.type))
        assert rollout.failure or rollout.task_index in stored()
    assert rollouts == [(1, None), (None, "ValueError"), (0, None)]


def test_leaving_a_stream_stops_the_run_and_a_resume_yields_the_rest():
    given = settings(500, concurrency=4)
    for _ in gym_core.stream(**given):
        break
    kept = stored()
    assert len(kept) < 80, "a reader holds the run back"
    assert (status(), given["model"].closed) == ("interrupted", True)
    assert sorted(kept + [one.task_index for one in gym_core.stream(**given, resume=True)]) == stored() == [*range(500)]


def test_leaving_an_async_stream_stops_the_run():
    async def main():
        async with contextlib.aclosing(gym_core.stream_async(**settings(500, concurrency=4))) as rollouts:
            await anext(rollouts)
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert (asyncio.run(main()), status()) == (set(), "interrupted")
    assert len(stored()) < 80


def test_cancelling_closes_every_episode_and_stores_no_verdict_that_it_caused():
    closed = []

    async def main():
        waiting = asyncio.Barrier(4)

        class Swallows(Environment):
            async def verify(self, task, response):
                with contextlib.suppress(BaseException):
                    await waiting.wait()
                    await asyncio.sleep(600)
                return 0

            async def close(self):
                closed.append(await asyncio.sleep(0.05, self))

        run = asyncio.create_task(gym_core.evaluate_async(**settings(environment=Swallows, concurrency=3)))
        await waiting.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert (len(closed), Path("results/Swallows/rollouts.jsonl").read_text()) == (3, "")


def test_two_runs_share_a_process_and_nothing_else(scripted_model):
    class Pooled(Environment):
        async def verify(self, task, response):
            return await gym_core.run_killable(float, response.text, timeout=60)

    both = [
        settings(40, environment=Pooled, model=None, model_url=scripted_model("--reply", n, "--fault-rate", n / 10))
        | {"output": f"{n}.jsonl"}
        for n in (0, 2)
    ]

    async def together():
        return await asyncio.gather(*(gym_core.evaluate_async(**one) for one in both))

    with ThreadPoolExecutor() as threads:
        in_threads = list(threads.map(lambda one: gym_core.evaluate(**one), both))
    for summaries in in_threads, asyncio.run(together()):
        assert [(one.scored, one.mean_reward, one.retries > 0) for one in summaries] == [(40, 0, False), (40, 2, True)]


def test_a_stop_reaches_a_streams_reader_after_the_rollouts_and_can_be_pickled():
    class Stops(Echo):
        async def respond(self, request):
            if request.input[0]["content"] == "2":
                raise GymError("No more.")
            return await super().respond(request)

    rollouts = gym_core.stream(**settings(model=Stops(), concurrency=1))
    assert [one.task_index for one in itertools.islice(rollouts, 2)] == [0, 1]
    with pytest.raises(RunStopped) as stop:
        next(rollouts)
    copy = pickle.loads(pickle.dumps(stop.value))
    assert (str(copy), copy.summary.scored, status()) == ("No more.", 2, "stopped")


def test_a_model_that_cannot_start_is_closed_and_the_last_run_stays():
    class Broken(Echo):
        async def start(self):
            raise OSError("no device")

    gym_core.evaluate(**settings())
    model = Broken()
    with pytest.raises(GymError, match="'Broken' failed to start: OSError: no device"):
        gym_core.evaluate(**settings(model=model))
    assert (model.closed, len(stored())) == (True, 6)


def test_ctrl_c_raises_interrupted_with_the_summary():
    code = """
import os, signal
class Interrupts(Environment):
    async def verify(self, task, response):
        if response.text == "3":
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(600)
        return await asyncio.sleep(0.05, 1)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    gym_core.evaluate(**settings(environment=Interrupts, concurrency=1))
except gym_core.Interrupted as stop:
    print(stop.summary.status, stop.summary.scored)
"""
    assert script(code) == "interrupted 3\n"


def test_a_program_may_end_with_a_stream_still_open():
    script("rollouts = gym_core.stream(**settings(500)); next(rollouts)")
    assert status() == "interrupted"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_or_file_is_left_behind(scripted_model):
    code = f"""
import gc, os, threading, time
given = settings(100, model=None, model_url={scripted_model("--reply", "2", "--fault-rate", 0.1)!r})
def every_way():
    gym_core.evaluate(**given)
    next(gym_core.stream(**given))
    asyncio.run(gym_core.evaluate_async(**given))
    gc.collect()
    while threading.active_count() > 1:
        time.sleep(0.01)
    return len(os.listdir("/proc/self/fd"))
print(every_way() - every_way())
"""
    assert script(code) == "0\n"


def test_ctrl_c_that_reaches_another_thread_still_stops_the_run():
    class Signals(gym_core.Environment):
        def verify(self, task, response):
            time.sleep(0.1)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            released.wait(60)
            return 1

    released = threading.Event()
    with pytest.raises(gym_core.Interrupted) as stop:
        gym_core.evaluate(environment=Signals, model=Echo(), input=[{"input": "Go."}])
    released.set()
    assert stop.value.summary.scored == 0
