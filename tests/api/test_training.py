"""Groups, probes and the collector."""

import asyncio
import contextlib
import json
import threading
import time

import pytest

from gym_core import (
    Collector,
    Environment,
    GymError,
    Model,
    Response,
    Verdict,
    current_episode,
    evaluate,
    read_rollouts,
    stream_groups,
    stream_groups_async,
)
from gym_core.testing import ScriptedModel


class Scripted(Environment):
    """A task lists what each of its rollouts gets."""

    async def verify(self, task, response):
        reward = task.rewards[current_episode().rollout_index]
        if reward == "fail":
            raise RuntimeError("broken")
        return Verdict(9, masked=True) if reward == "mask" else reward


def settings(*rewards, **more):
    rows = [{"input": f"Task {index}", "rewards": list(one)} for index, one in enumerate(rewards)]
    given = {"environment": Scripted, "input": rows, "model": ScriptedModel("Hi"), "num_repeats": len(rewards[0])}
    return given | {"output": "run"} | more


class Hanging(Model):
    def __init__(self):
        super().__init__()
        self.is_called = threading.Event()

    async def respond(self, request):
        self.is_called.set()
        await asyncio.Future()


def closing_into(closed):
    class Closing(Scripted):
        async def close(self):
            await asyncio.sleep(0)
            closed.append(current_episode().task_index)

    return Closing


@pytest.mark.parametrize("interleave", [False, True])
def test_groups_come_whole_and_a_failure_that_recurs_takes_the_worst_reward(interleave):
    rewards = [1, "fail", 0.25, "mask"], [1, 1, 1, 1], ["fail"] * 4
    groups = stream_groups(**settings(*rewards, interleave_repeats=interleave))
    found = {group.rollouts[0].task_index: group.advantages(scale=False) for group in groups}
    assert found == {0: [0.5, -0.25, -0.25, None], 1: [0, 0, 0, 0], 2: [None] * 4}


def test_a_slow_reader_holds_up_the_run_and_leaving_stops_it():
    given = settings(*[[0, 1]] * 200, concurrency=2)
    with contextlib.closing(stream_groups(max_unread=3, **given)) as groups:
        next(groups)
        time.sleep(0.3)
        assert len(given["model"].requests) <= 2 * (1 + 3) + 2
    assert 2 <= len(list(read_rollouts("run"))) <= 10


def test_cancelling_the_reader_closes_the_open_episodes():
    closed, model = [], Hanging()

    async def main():
        reading = asyncio.ensure_future(
            anext(stream_groups_async(**settings([0, 1], environment=closing_into(closed), model=model)))
        )
        await asyncio.to_thread(model.is_called.wait)
        reading.cancel()
        await asyncio.wait([reading])

    asyncio.run(main())
    assert closed == [0, 0]


def test_a_resumed_stream_completes_the_groups_that_lacked_a_rollout():
    broken = [True]

    class Flaky(Scripted):
        async def verify(self, task, response):
            assert not (broken and current_episode().task_index == current_episode().rollout_index == 1)
            return await super().verify(task, response)

    given = settings([0, 1], [1, 0], environment=Flaky)
    assert evaluate(**given).failed == 1
    broken.clear()
    assert [group.advantages(scale=False) for group in stream_groups(**given, resume=True)] == [[0.5, -0.5]]


PROBED = ([1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 1, 1], [1, "mask", 1, 1])


@pytest.mark.parametrize("more", [{"concurrency": 1}, {}, {"interleave_repeats": True}])
def test_a_task_whose_probes_agree_gets_no_more_repeats(more):
    summary = evaluate(**settings(*PROBED, probe_repeats=2, **more))
    assert sorted(one.task_index for one in read_rollouts("run")) == [0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3]
    metrics = json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]
    assert (metrics["probe/tasks_without_signal"], metrics["probe/skipped_rollouts"]) == (2, 4)
    assert metrics["probe/mean_reward"] == pytest.approx(4 / 7)
    assert summary.status == "finished" and "4 rollouts were not run" in summary.notes[0]


def test_probed_groups_are_whole_and_a_resume_adds_nothing():
    given = settings([1, 1, 0], ["fail", 1, 1], probe_repeats=2)
    assert {one.rollouts[0].task_index: len(one.rollouts) for one in stream_groups(**given)} == {0: 2, 1: 3}
    given["model"].requests.clear()
    summary = evaluate(**given, resume=True)
    assert (summary.scored, summary.failed, given["model"].requests) == (4, 1, [])


def test_a_resume_without_probes_runs_what_they_skipped():
    evaluate(**settings(*PROBED, probe_repeats=2))
    assert evaluate(**settings(*PROBED), resume=True).scored == 16


def test_the_command_succeeds_though_probes_skip_rollouts(gym):
    done = gym(
        "eval", "run", "--environment=calculator", "--agent=noop", "--limit=3", "--num-repeats=4", "--probe-repeats=2"
    )
    assert "6 rollouts were not run" in " ".join((done.stdout + done.stderr).split())


def test_the_summary_says_when_a_history_was_rewritten():
    first = Response.of("One").with_tokens([1, 2], [3], [-0.1])
    second = Response.of("Two").with_tokens([1, 7, 3], [4], [-0.1])

    class Asking(Scripted):
        async def reply(self, response):
            return "Again" if response.text == "One" else None

    summary = evaluate(**settings([1], environment=Asking, model=ScriptedModel(first, second)))
    assert "the token at index 1 was 2 and is now 7" in summary.notes[0]
    assert json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]["token_capture/split_rollouts"] == 1


def test_a_collector_plays_the_rows_that_it_is_given_and_writes_nothing(tmp_path):
    with Collector(**settings([0, 1], ["fail", 1], output=None)) as collector:
        first, second = collector.tasks()
        rollouts = collector.play([second, first, {"input": "New", "rewards": [0.5]}, second, first])
        assert [one.reward for one in rollouts] == [None, 0, 0.5, 1, 1]
        (other,) = asyncio.run(collector.play_async([first], model=ScriptedModel("Other")))
        assert (other.response.text, collector.play([first])[0].response.text) == ("Other", "Hi")
        assert collector.play([]) == []
        with pytest.raises(GymError, match="input"):
            collector.play([{"rewards": [1]}])
    with pytest.raises(GymError, match="with block"):
        collector.play([first])
    assert list(tmp_path.iterdir()) == []


def test_a_collector_needs_no_tasks_of_its_own():
    with Collector(environment=Scripted, model=ScriptedModel("Hi")) as collector:
        assert [one.reward for one in collector.play([{"input": "Same", "rewards": [0, 1]}] * 2)] == [0, 1]


def test_cancelling_a_batch_closes_its_episodes_and_leaves_the_collector_usable():
    closed, model = [], Hanging()

    async def main(collector):
        playing = asyncio.ensure_future(collector.play_async(collector.tasks(), model=model))
        await asyncio.to_thread(model.is_called.wait)
        playing.cancel()
        return await collector.play_async(collector.tasks()[:1])

    with Collector(**settings([1], [0], environment=closing_into(closed))) as collector:
        assert asyncio.run(main(collector))[0].reward == 1
    assert sorted(closed) == [0, 0, 1]


def test_closing_a_collector_waits_for_the_episodes_of_a_batch_that_has_just_raised():
    is_closing, closed = threading.Event(), []

    class SlowToClose(Scripted):
        async def close(self):
            if current_episode().task_index == 0:
                is_closing.set()
                await asyncio.sleep(0.3)
                closed.append(True)

    class RefusesTheSecond(Model):
        async def respond(self, request):
            if current_episode().task_index == 1:
                raise GymError("The key is refused.")
            await asyncio.Future()

    async def main(collector):
        playing = asyncio.ensure_future(collector.play_async(collector.tasks(), model=RefusesTheSecond()))
        await asyncio.to_thread(is_closing.wait)
        playing.cancel()

    with Collector(**settings([1], [0], environment=SlowToClose)) as collector:
        asyncio.run(main(collector))
    assert closed == [True]


def test_a_collector_whose_model_cannot_start_says_so():
    class Broken(Model):
        def start(self):
            raise OSError("no weights")

    with pytest.raises(GymError, match="no weights"), Collector(**settings([1], model=Broken())):
        pass
