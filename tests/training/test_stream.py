"""The endless stream of groups."""

import asyncio
import itertools
import json
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from gym_core import GymError, StoredRun, read_rollouts, stream_groups, tool
from gym_core.testing import ScriptedModel, call


def question(group):
    return group.rollouts[0].task.input


def train(collector, steps, size=1, **options):
    """Read a stream as a trainer does, and return its groups, each with its lag."""
    read = []
    with collector.groups(groups_per_step=size, **options) as groups:
        for _ in range(steps):
            read += [
                (group, collector.policy_version - group.policy_version) for group in itertools.islice(groups, size)
            ]
            collector.set_policy(collector.policy_version + 1)
        assert groups.replayed == 0
    return read


def order(collector, count, **options):
    return [question(group) for group, _ in train(collector, count, max_lag=0, **options)]


def test_the_mix_is_kept_and_every_epoch_is_a_new_order_of_the_training_split(collector_of):
    with collector_of() as collector:
        drawn = order(collector, 80, mix={"Sums": 3, "Code": 1})
        assert drawn == order(collector, 80, mix={"Sums": 3, "Code": 1}) != order(collector, 80, seed=1)
        assert {one.split()[0] for one in order(collector, 5, mix={"Sums": 0, "Code": 2})} == {"Code"}
    assert all(sum(one.startswith("Code") for one in drawn[at : at + 4]) == 1 for at in range(0, 80, 4))
    sums = [one for one in drawn if one.startswith("Sums")]
    epochs = [tuple(sums[at : at + 10]) for at in range(0, 60, 10)]
    assert len(set(epochs)) == 6 and all(set(one) == {f"Sums train {n}" for n in range(10)} for one in epochs)


@pytest.mark.parametrize(("max_lag", "size"), [(0, 4), (1, 1), (1, 4), (4, 3)])
def test_no_group_is_too_old_and_no_slow_one_is_thrown_away(collector_of, echo, sums, max_lag, size):
    echo.seconds = 0.001
    tasks = ({"input": f"Task {number}", "number": 1} for number in itertools.count())
    with collector_of(environment=sums, input=tasks) as collector:
        read = train(collector, 20, size, max_lag=max_lag)
    assert max(lag for _, lag in read) <= max_lag
    started = list(dict.fromkeys(echo.asked))
    assert len(started) <= (21 + max_lag) * size and max(Counter(echo.asked).values()) == 2
    assert set(started[: (20 - max_lag) * size]) <= {question(group) for group, _ in read}


def test_an_endless_generator_is_read_only_a_little_ahead(collector_of, sums):
    made = itertools.count()
    with collector_of(environment=sums, input=({"input": f"Task {n}", "number": n} for n in made)) as collector:
        assert len(set(order(collector, 30))) == 30
        with pytest.raises(GymError, match="a generator, which has been read already"):
            collector.groups()
    assert next(made) <= 1032


def test_a_generator_that_ends_gives_further_epochs_and_rows_can_name_their_environment(collector_of):
    rows = ({"input": f"Task {n}", "number": n, "environment": "Code" if n == 7 else "Sums"} for n in range(8))
    with collector_of(input=rows) as collector:
        assert Counter(order(collector, 28)) == {f"Task {n}": 14 if n == 7 else 2 for n in range(8)}


def test_each_call_records_the_version_at_which_it_was_sent(collector_of, sums):
    entered, go_on = threading.Event(), threading.Event()

    class Waiting(sums):
        @tool
        def wait(self) -> str:
            """Wait."""
            entered.set()
            return str(go_on.wait(60))

    model = ScriptedModel(call("wait"), "Done.")
    with collector_of(environment=Waiting, model=model, num_repeats=1, concurrency=1) as collector:
        collector.set_policy(7)
        groups = collector.groups(groups_per_step=1, max_lag=1)
        threading.Thread(target=lambda: (entered.wait(60), collector.set_policy(8), go_on.set())).start()
        group = next(groups)
    assert [one.policy_version for one in group.rollouts[0].calls] == [7, 8] and group.policy_version == 7


@pytest.mark.parametrize("max_lag", [0, 1])
def test_a_trainer_that_reads_more_than_it_said_is_warned_and_loses_no_group(collector_of, caplog, max_lag):
    with collector_of() as collector:
        groups = collector.groups(max_lag=max_lag, groups_per_step=4)
        for version in range(6):
            assert all(version - one.policy_version <= max_lag for one in itertools.islice(groups, 11))
            collector.set_policy(version + 1)
    assert groups.replayed == 0 and caplog.text.count("Further ones are played one at a time") == 1


def test_a_stream_that_is_dropped_is_closed_and_the_version_can_then_go_back(collector_of):
    with collector_of() as collector:
        groups = collector.groups()
        collector.set_policy(3)
        with pytest.raises(GymError, match="cannot go back from 3 to 2 while a stream is open"):
            collector.set_policy(2)
        del groups
        collector.set_policy(2)
        assert next(collector.groups()).policy_version == 2


def test_a_version_that_comes_early_has_stale_tasks_played_again_and_a_habit_of_it_is_refused(collector_of, caplog):
    with collector_of() as collector:
        groups = collector.groups({"Sums": 1}, groups_per_step=5)
        first = next(groups)
        while len(groups.state_dict()["pending"]) < 9:
            time.sleep(0.01)
        collector.set_policy(10)
        rest = list(itertools.islice(groups, 9))
        assert {one.policy_version for one in rest} == {10} and groups.replayed in (8, 9)
        assert "Their tasks are played again" in caplog.text
        assert len({question(one) for one in (first, *rest)}) >= 9
        with pytest.raises(GymError, match=r"favours short episodes\. Set groups_per_step"):
            for version in range(20, 200, 10):
                next(groups)
                time.sleep(0.01)
                collector.set_policy(version)


def test_a_curriculum_fills_each_step_with_signal_and_plays_the_other_tasks_less(collector_of, echo):
    with collector_of() as collector:
        groups = collector.groups({"Sums": 1}, groups_per_step=4, curriculum=True)
        for step in range(40):
            assert all(one.has_signal and one.policy_version >= step - 1 for one in itertools.islice(groups, 4))
            collector.set_policy(step + 1)
        groups.close()
    played = Counter(int(one.split()[-1]) % 2 for one in echo.asked)
    assert 0.08 < played[0] / played[1] < 0.35 and 0 <= played[0] / 2 - groups.without_signal <= 8


@pytest.mark.parametrize("curriculum", [False, True])
def test_a_restored_stream_goes_on_exactly(collector_of, curriculum):
    options = {"mix": {"Sums": 2, "Code": 1}, "curriculum": curriculum, "max_lag": 0}
    with collector_of() as collector:
        groups = collector.groups(seed=5, **options)
        for version in range(1, 24):
            next(groups)
            state = json.dumps(groups.state_dict())
            collector.set_policy(version)
        expected = [question(one) for one in itertools.islice(groups, 40)]
    with collector_of() as collector:
        groups = collector.groups(state=json.loads(state), **options)
        assert collector.policy_version == 22 and groups.state_dict() == json.loads(state)
        assert [question(one) for one in itertools.islice(groups, 40)] == expected


def test_the_groups_that_were_in_flight_at_a_checkpoint_are_played_after_it(collector_of, echo, sums):
    echo.seconds = 0.001
    tasks = [{"input": f"Task {number}", "number": 1} for number in range(60)]
    with collector_of(environment=sums, input=tasks) as collector:
        groups = collector.groups(max_lag=3, groups_per_step=5)
        read = [question(one) for one in itertools.islice(groups, 5)]
        while len((state := groups.state_dict())["pending"]) < 5:
            time.sleep(0.01)
    with collector_of(environment=sums, input=tasks) as collector:
        assert sorted(read + order(collector, 55, state=state)) == sorted(task["input"] for task in tasks)
    for at in range(3):
        changed = [*tasks[:at], {"input": "New", "number": 1}, *tasks[at + 1 :]]
        with collector_of(environment=sums, input=changed) as collector, pytest.raises(GymError, match="not those"):
            collector.groups(state=state)


def test_with_an_output_the_stream_is_a_run_that_resumes_and_can_be_regraded(collector_of, gym, write):
    rows = [{"input": str(number), "answer": "1"} for number in range(4)]
    given = {"environment": "exact_match", "input": rows, "output": "out"}
    for more in ({}, {"resume": True}):
        with collector_of(**given | more) as collector:
            collector.set_policy(10 * len(more))
            read = train(collector, 3, 4, max_lag=0)
        with Path("out/rollouts.jsonl").open("a") as file:
            file.write("" if more else '{"torn')
    stored = list(read_rollouts("out"))
    assert {one.policy_version for one in stored} >= {0, 1, 2, 10, 11, 12} and len(read) == 12
    assert len({(one.task_index, one.rollout_index) for one in stored}) == len(stored) >= 48
    record = StoredRun("out").record
    assert (record["status"], record["environments"]["exact_match"]["requested"]) == ("finished", len(stored))
    summary = json.loads(gym("eval", "aggregate", "out", "--json").stdout)
    assert (summary["scored"], summary["mean_reward"]) == (len(stored), pytest.approx(0.25, abs=0.07))
    assert summary["environments"]["exact_match"]["tasks"] == 4 and "finished" in gym("eval", "status", "out").stdout
    gym("eval", "reverify", "out", "--fail-on-change")
    with pytest.raises(GymError, match="num_repeats was 2 and is now 3"):
        collector_of(**given, resume=True, num_repeats=3).__enter__()


def test_a_stored_run_has_only_the_policys_rollouts_and_is_regraded_as_they_were_played(collector_of, gym, write):
    code = (
        "import gym_core as g\nclass E(g.Environment):\n def verify(s, t, r): return g.current_episode().rollout_index"
    )
    write({"p/gym.yaml": "environments: {e: {target: 'e:E'}}", "p/e.py": code})
    given = {"environment": "e", "search_dir": "p", "input": [{"input": "Hi"}], "output": "out"}
    with pytest.raises(KeyboardInterrupt), collector_of(**given) as collector:
        train(collector, 3, max_lag=0, size=1)
        [other] = collector.play(collector.tasks(), model=ScriptedModel("Other"))
        raise KeyboardInterrupt
    stored = list(read_rollouts("out"))[:6]
    assert [(one.task_index, one.rollout_index, one.reward) for one in stored] == [(0, n, n % 2) for n in range(6)]
    assert other.policy_version is None and "Other" not in Path("out/rollouts.jsonl").read_text()
    assert StoredRun("out").record["status"] == "interrupted"
    gym("eval", "reverify", "out", "--search-dir", "p", "--fail-on-change")


def test_it_can_be_read_from_an_event_loop_and_a_timeout_loses_no_group(collector_of, echo):
    echo.seconds = 0.003

    async def read(collector):
        groups, found = collector.groups({"Sums": 1}, max_lag=0, groups_per_step=10), []
        while len(found) < 10:
            try:
                found.append(question(await asyncio.wait_for(anext(groups), 0.002)))
            except TimeoutError:
                continue
        await collector.set_policy_async(1)
        groups.close()
        return found, [one async for one in groups]

    with collector_of() as collector:
        found, after = asyncio.run(read(collector))
    assert (len(set(found)), after) == (10, [])


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"mix": {"Sum": 1}}, "mix names 'Sum', .* Did you mean 'Sums'"),
        ({}, {"mix": {"Sums": -1}}, "weight of 'Sums' in mix should be a number"),
        ({}, {"mix": {"Sums": 0}}, "at least one environment"),
        ({}, {"max_lag": -1}, "max_lag should be a whole number, 0 or more"),
        ({}, {"groups_per_step": 0}, "groups_per_step should be a whole number, 1 or more"),
        ({}, {"state": {"drawn": 3}}, "state should be what a stream's state_dict"),
        ({"num_repeats": 1}, {"curriculum": True}, "Give num_repeats=2 or more"),
        ({"input": [{"input": "Hi", "environment": "Sums"}]}, {}, "no task for 'Code'"),
        ({"input": [{"input": "Hi", "environment": "Sums"}, {"environment": "Code"}]}, {}, "row 2: the row has no"),
        ({"model": ScriptedModel(ConnectionError("away"))}, {}, "rollouts in a row failed"),
    ],
)
def test_what_cannot_work_ends_the_stream_with_its_cause(collector_of, settings, options, message):
    with collector_of(**settings) as collector, pytest.raises(GymError, match=message):
        list(itertools.islice(collector.groups(**options), 200))


def test_a_curriculum_with_no_signal_anywhere_and_a_tool_that_never_works_end_the_stream(collector_of, sums):
    class Broken(sums):
        @tool
        async def look(self) -> str:
            """Look."""
            raise KeyError("place")

    with collector_of(environment=sums, input=[{"input": "Hi", "number": 0}]) as collector:
        with pytest.raises(GymError, match="1,000 groups in a row had no learning signal"):
            next(collector.groups(curriculum=True, groups_per_step=50))
        with pytest.raises(GymError, match="The version should be a whole number, 0 or more"):
            collector.set_policy(-1)
    with collector_of(environment=Broken, model=ScriptedModel(call("look"), "Done.")) as collector:
        groups = collector.groups()
        with pytest.raises(GymError, match="The tool 'look' has raised on every call"):
            list(itertools.islice(groups, 200))


@pytest.mark.parametrize("more", [{}, {"interleave_repeats": True}, {"probe_repeats": 2}])
@pytest.mark.parametrize(("max_lag", "size"), [(1, 1), (2, 3)])
def test_stream_groups_bounds_the_lag_and_mixes_its_environments(echo, max_lag, size, more):
    echo.seconds = 0.001
    rows = [
        {"input": f"{name} {n}", "answer": "1", "environment": name}
        for name in ("math", "exact_match")
        for n in range(12)
    ]
    options = {} if size == 1 else {"max_lag": max_lag, "groups_per_step": size}
    given = {"environment": ["math", "exact_match"], "input": rows, "model": echo, "num_repeats": 4, "output": "out"}
    step_at_start, read = {}, []
    for number, group in enumerate(stream_groups(**options | given | more)):
        for asked in list(echo.asked):
            step_at_start.setdefault(asked, number // size)
        assert number // size - step_at_start[question(group)] <= max_lag
        assert len(step_at_start) <= (number // size + max_lag + 1) * size
        read.append(group.rollouts[0].environment)
    assert len(read) == 24 and 3 <= read[:12].count("math") <= 9
    assert list(stream_groups(**given | more, resume=True)) == []
