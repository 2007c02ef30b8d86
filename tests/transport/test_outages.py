"""Servers that go away in the middle of a run."""

import signal
import subprocess
import sys
import threading
import time

import pytest

import gym_core
from gym_core import RunStopped, read_rollouts
from gym_core.transport import replica

pytestmark = pytest.mark.usefixtures("hurried")


class Switched:
    """A server that can be broken in one of several ways, and mended."""

    def __init__(self, shared, serve, yes, way):
        self.way, self.broken, self.process = way, False, None
        self.command = [sys.executable, shared / "bin/scripted-model", "--reply", "yes", "--latency", "0.05", "--port"]
        self.url = serve(lambda _: (way, b"") if self.broken else time.sleep(0.05) or yes).url
        if way in ("killed", "frozen"):
            self.start("0")

    def start(self, port):
        self.process = subprocess.Popen([*self.command, port], stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()

    def end(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def fail(self):
        self.broken = True
        if self.way == "killed":
            self.end()
        elif self.way == "frozen":
            self.process.send_signal(signal.SIGSTOP)

    def mend(self):
        self.broken = False
        if self.way == "killed":
            self.start(self.url.rpartition(":")[2].removesuffix("/v1"))
        elif self.way == "frozen":
            self.process.send_signal(signal.SIGCONT)

    def tasks_that_break_it(self):
        """An environment whose tenth verdict breaks the server."""
        verdicts = []

        class Breaks(gym_core.Environment):
            async def verify(_, task, response):
                verdicts.append(response.text == "yes")
                if len(verdicts) == 10:
                    self.fail()
                return verdicts[-1]

        return Breaks


@pytest.fixture(params=["killed", "frozen", 503, 500])
def server(request, shared, serve, yes):
    server = Switched(shared, serve, yes, request.param)
    yield server
    server.end()


def test_an_outage_is_shown_and_ridden_out(server, run, caplog):
    def mend_once_shown(progress):
        if server.broken and "is down" in caplog.text:
            server.mend()

    settings = {"concurrency": 8, "model_options": {"max_attempts": 2}, "on_progress": mend_once_shown}
    summary = run(server.url, 40, environment=server.tasks_that_break_it(), **settings)
    assert (summary.status, summary.scored, summary.failed, summary.mean_reward) == ("finished", 40, 0, 1)
    assert f"{server.url} is down" in caplog.text
    assert f"{server.url} is back" in caplog.text
    if server.way == "frozen":
        longest = max(read_rollouts(summary.output), key=lambda one: one.timing.queued + one.timing.model)
        assert longest.timing.queued > longest.timing.model


def test_a_long_outage_stops_the_run_and_it_resumes(server, run):
    settings = {"environment": server.tasks_that_break_it(), "concurrency": 8, "model_options": {"outage_seconds": 1}}
    with pytest.raises(RunStopped, match=f"{server.url} has been down for 1 s") as stop:
        run(server.url, 40, **settings)
    assert (stop.value.summary.status, stop.value.summary.failed) == ("stopped", 0)
    assert 10 <= stop.value.summary.scored < 40
    server.mend()
    summary = run(server.url, 40, resume=True, **settings)
    assert sorted(one.task_index for one in read_rollouts(summary.output)) == list(range(40))


def test_the_others_take_over_from_a_server_that_dies(server, serve, run, yes, caplog, monkeypatch):
    # An older request's success can hide the first failures. The server must then be tried again before the run ends.
    monkeypatch.setattr(replica, "_AVOID_SECONDS", 0.15)
    other = serve(lambda _: time.sleep(0.1) or yes)
    summary = run([server.url, other.url], 60, environment=server.tasks_that_break_it(), concurrency=8)
    assert (summary.scored, summary.failed) == (60, 0)
    assert f"{other.url} is down" not in caplog.text
    assert f"{server.url} is down" in caplog.text


def test_a_server_that_fails_from_the_start_is_not_waited_for_long(serve, run):
    server = serve(lambda _: (500, b"no engine"))
    with pytest.raises(RunStopped, match=rf"{server.url} has answered no request \(HTTP 500: no engine\)"):
        run(server.url, 3, model_endpoint_readiness_timeout_seconds=1.5)


def test_a_slow_server_is_not_down(serve, run, yes, caplog):
    assert run(serve(lambda _: time.sleep(1.5) or yes).url, model_options={"outage_seconds": 0}).scored == 1
    assert "is down" not in caplog.text


def test_the_full_concurrency_returns_with_the_server(serve, run, yes, caplog):
    together = threading.Barrier(32, timeout=20)

    def handler(body):
        if body["messages"][0]["content"] == "ping":
            return yes if len(server.requests) > 300 and "is down" in caplog.text else (503, b"")
        if "is back" not in caplog.text:
            return 503, b""
        together.wait()
        return yes

    server = serve(handler)
    assert run(server.url, 32, model_endpoint_readiness_timeout_seconds=60).scored == 32


class ThreeTurns(gym_core.Environment):
    turns = 0

    async def reply(self, response):
        self.turns += 1
        return "again" if self.turns < 3 else None

    async def verify(self, task, response):
        return 1


@pytest.mark.parametrize("faults, spread", [(4, [0, 7]), (99, [2, 6])])
def test_an_episode_leaves_its_server_only_for_a_lasting_fault(serve, run, yes, faults, spread):
    def flaky():
        left = iter(range(faults))

        def handler(body):
            is_first = len(body["messages"]) == 1
            if is_first and body["messages"][0]["content"] == "0":
                homes.append(handler)
            return (500, b"") if handler in homes and not is_first and next(left, None) is not None else yes

        return handler

    homes = []
    servers = [serve(flaky()) for _ in range(2)]
    assert run([one.url for one in servers], environment=ThreeTurns).scored == 1
    assert sorted(sum(body["messages"][0]["content"] == "0" for body in one.requests) for one in servers) == spread


def test_requests_are_balanced_and_an_episode_stays_on_one_server(serve, run, yes):
    servers = [serve(lambda _: yes) for _ in range(3)]
    run(",".join(one.url for one in servers), 30, environment=ThreeTurns)
    assert [len(one.requests) for one in servers] == [30, 30, 30]
    assert [len({body["messages"][0]["content"] for body in one.requests}) for one in servers] == [10, 10, 10]


def test_an_old_requests_success_does_not_hide_an_outage(serve, run, yes, caplog):
    slow_one_sent, failures = threading.Event(), threading.Semaphore(0)

    def handler(body):
        if "is down" in caplog.text:
            return yes
        if body["messages"][0]["content"] == "0":  # It was accepted before the outage, and ends during it.
            slow_one_sent.set()
            assert failures.acquire(timeout=20)
            time.sleep(0.03)
            return yes
        assert slow_one_sent.wait(20)
        failures.release()
        return 500, b""

    summary = run(serve(handler).url, 2, model_options={"max_attempts": 1})
    assert (summary.scored, summary.failed) == (2, 0)
