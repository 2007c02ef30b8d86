"""What the core adds to any provider: `run`, files, deadlines and admission."""

import asyncio
import time

import pytest

import gym_core
from gym_core import Environment, GymError, Limits, Sandbox, Workspace, open_workspace
from gym_core.contracts.sandbox import admitted
from gym_core.testing import ScriptedModel
from gym_plugins.sandboxes.bubblewrap.local import Local
from gym_plugins.sandboxes.bubblewrap.sandbox import Bubblewrap


@pytest.fixture(params=[Bubblewrap, Local])
def within(request):
    async def main(use):
        sandbox = request.param()
        await sandbox.start()
        async with admitted(sandbox, Limits()) as workspace:
            return await use(workspace)

    return lambda use: asyncio.run(main(use))


def test_a_command_gets_input_and_variables_and_reports_its_end(within):
    script = "cat /dev/stdin; echo $WORD > /dev/stderr; exit 3"
    done = within(lambda workspace: workspace.run(["sh", "-c", script], stdin=b"\xff" * 200_000, env={"WORD": "hi"}))
    assert (done.exit_code, done.stdout, done.stderr, done.timed_out) == (3, b"\xff" * 200_000, b"hi\n", False)


@pytest.mark.parametrize(
    ("command", "code"), [(["no-such-program"], 127), (["sh", "-c", "kill -9 $$"], 137), (["true"], 0)]
)
def test_what_a_program_does_is_a_result_even_with_its_input_unread(within, command, code):
    assert within(lambda workspace: workspace.run(command, stdin=b"x" * 500_000)).exit_code == code


def test_a_deadline_keeps_the_output_so_far(within):
    done = within(lambda workspace: workspace.run(["sh", "-c", "echo early; sleep 60"], timeout=1))
    assert (done.exit_code, done.timed_out, done.stdout) == (None, True, b"early\n")


@pytest.mark.parametrize(("size", "over"), [(1000, False), (1001, True), (5_000_000, True)])
def test_output_is_cut_at_its_limit(within, size, over):
    done = within(lambda workspace: workspace.run(["head", "-c", str(size), "/dev/zero"], max_output_bytes=1000))
    assert (done.overflowed, done.exit_code, len(done.stdout)) == (over, None if over else 0, 1000)


def test_a_command_ends_with_what_it_started(within):
    done = within(lambda workspace: workspace.run(["sh", "-c", "sleep 60 & echo started"], timeout=30))
    assert (done.exit_code, done.stdout) == (0, b"started\n")


def test_files_last_between_commands(within):
    async def use(workspace):
        await workspace.write("-a b/$c", b"\0one")
        await workspace.run(["sh", "-c", "cat ./*/* ./*/* > twice"])
        with pytest.raises(OSError, match="no such file"):
            await workspace.read("missing")
        with pytest.raises(OSError, match="too large"):
            await workspace.read("twice", max_bytes=7)
        return await workspace.read("twice")

    assert within(use) == b"\0one\0one"


class Empty(Workspace):
    async def close(self):
        pass


class Counting(Sandbox):
    async def open(self, limits):
        return Empty()


def test_a_suspension_uses_up_no_deadline(monkeypatch):
    """The event loop's time jumps ahead, as it does when the run is continued."""
    monotonic = time.monotonic

    async def main():
        async with Empty().deadline(5):
            await asyncio.sleep(0)
            monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600)
            await asyncio.sleep(0.2)
        return "finished"

    assert asyncio.run(main()) == "finished"


def test_a_clock_that_stands_still_is_a_failure_and_no_timeout(monkeypatch):
    monkeypatch.setattr("gym_core.contracts.sandbox._LEAST_STUCK_SECONDS", 0)
    monkeypatch.setattr(Empty, "clock", lambda self: 0.0)

    async def main():
        async with Empty().deadline(0.005):
            await asyncio.sleep(60)

    with pytest.raises(gym_core.Unavailable, match="kept from running"):
        asyncio.run(main())


def test_only_so_many_are_open_and_running():
    now, most = {"open": 0, "running": 0}, {"open": 0, "running": 0}

    def count(what, change):
        now[what] += change
        most[what] = max(most[what], now[what])

    async def use(sandbox):
        async with admitted(sandbox, Limits()) as workspace:
            count("open", 1)
            async with workspace.deadline(30):
                count("running", 1)
                await asyncio.sleep(0.01)
                count("running", -1)
            count("open", -1)

    async def main():
        sandbox = Counting(max_open=5, max_running=2)
        await asyncio.gather(*(use(sandbox) for _ in range(40)))

    asyncio.run(main())
    assert most["running"] == 2
    assert 2 < most["open"] <= 5


class Nested(Environment):
    needs = ("sandbox",)

    def tasks(self, split):
        return [{"input": str(number)} for number in range(12)]

    async def verify(self, task, response):
        async with open_workspace() as first, open_workspace() as second:
            await first.write("note", b"1")
            await first.run(["sleep", "0.3"])
            return float((await second.run(["test", "-e", "note"])).exit_code)


def test_queueing_fails_no_episode_and_a_second_workspace_is_separate_and_does_not_deadlock():
    options = {"sandbox_options": {"max_open": 1, "max_running": 1}, "grader_timeout_seconds": 3}
    rollouts = list(gym_core.stream(environment=Nested, model=ScriptedModel("done"), **options))
    assert [rollout.reward for rollout in rollouts] == [1.0] * 12


def test_an_environment_must_declare_the_need():
    async def main():
        async with open_workspace():
            pass

    with pytest.raises(GymError, match="needs = "):
        asyncio.run(main())
