"""Group rewards: each stored row has its final reward exactly once, however the run is placed, stopped or resumed."""

import json
import os
import signal
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core import (
    Environment,
    Group,
    GroupReward,
    GymError,
    ModelCall,
    ModelError,
    Request,
    Response,
    Rollout,
    RunStopped,
    Task,
    Verdict,
    group_reward,
    model_for,
)
from gym_core.testing import ScriptedModel, call

RANKED = """
    import os, signal
    from pathlib import Path
    from gym_core import Environment, current_episode, group_reward

    def die_once(moment):
        if os.environ.get("DIE") == moment and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    class Ranked(Environment):
        def tasks(self, split):
            return [{"input": f"Task {number}."} for number in range(3)]

        def verify(self, task, response):
            episode = current_episode()
            die_once(f"verify {episode.task_index} {episode.rollout_index}")
            with open("verified", "a") as verified:
                verified.write("x")
            return episode.rollout_index

        @group_reward(weight=0.5)
        def centred(self, task, rollouts):
            die_once(f"group {rollouts[0].task_index}")
            mean = sum(one.reward for one in rollouts) / len(rollouts)
            return [one.reward - mean for one in rollouts]
"""
FINAL = [[task, repeat, repeat + 0.5 * (repeat - 1.5)] for task in range(3) for repeat in range(4)]


class Centred(Environment):
    def verify(self, task, response):
        return Verdict(float(response.text), masked=response.text == "9")

    @group_reward(weight=2)
    def centred(self, task, rollouts):
        mean = sum(one.reward for one in rollouts) / len(rollouts)
        return [one.reward - mean for one in rollouts]


@pytest.fixture
def ranked(write):
    write({"ranked.py": RANKED, "gym.yaml": "environments: {ranked: {target: 'ranked:Ranked'}}"})
    return ["eval", "run", "--environment", "ranked", "--num-repeats", 4, "-o", "out"]


def stored(folder="out"):
    return sorted([one.task_index, one.rollout_index, one.reward] for one in gym_core.read_rollouts(folder))


@pytest.mark.parametrize("settings", [{}, {"concurrency": 1}, {"concurrency": 2, "interleave_repeats": True}])
def test_the_stored_rows_have_the_final_reward_at_any_concurrency(run, by_repeat, settings):
    summary, rollouts = run(Centred, tasks=3, num_repeats=3, model=by_repeat(["0"], ["1"], ["5"]), **settings)
    assert [one.reward for one in rollouts] == [-4, -1, 11] * 3
    assert rollouts[0].verdict.parts == {"verify": 0, "centred": -2}
    assert (summary.scored, summary.usage["policy"].calls) == (9, 9)
    assert not list(Path("out").glob("*.log"))


def test_failed_and_masked_rollouts_are_no_part_of_the_group(run, by_repeat):
    _, rollouts = run(Centred, num_repeats=4, model=by_repeat(["0"], ["9"], [ModelError("down")], ["1"]))
    assert [one.reward for one in rollouts] == [-1, 9, None, 2]


def test_a_resume_that_completes_a_group_scores_all_of_it_again(run, by_repeat):
    run(Centred, tasks=2, num_repeats=3, model=by_repeat(["0"], ["1"], [ModelError("down")]))
    model = by_repeat(["7"], ["7"], ["5"])
    summary, rollouts = run(Centred, tasks=2, num_repeats=3, model=model, resume=True)
    assert [one.reward for one in rollouts] == [-4, -1, 11] * 2
    assert (model.calls, summary.scored, summary.failed, summary.usage["policy"].calls) == (2, 6, 0, 6)


def test_a_resume_that_adds_nothing_to_a_group_asks_no_judge_again(run, by_repeat):
    class Judged(Centred):
        needs = ("judge",)

        @group_reward
        async def centred(self, task, rollouts):
            score = float((await model_for("judge").respond(Request(input=task.input))).text)
            return [score] * len(rollouts)

    for resume in (False, True):
        model, judge = by_repeat(["0"], ["1"], [ModelError("down")]), ScriptedModel("2")
        summary, rollouts = run(Judged, num_repeats=3, model=model, models={"judge": judge}, resume=resume)
        assert [one.reward for one in rollouts] == [2, 3, None]
        assert (len(judge.requests), summary.usage["judge"].calls) == (0 if resume else 1, 1)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([1, 2, 3], "The group reward 'odd' returned 3 number(s) for 2 rollouts."),
        ([1, float("nan")], "Each number of the group reward 'odd' must be a finite number"),
        (1, "The group reward 'odd' must return a list of numbers, not int."),
        ({1, 2}, "must return a list of numbers, not set."),
        (KeyError("rank"), "'rank'"),
    ],
)
def test_a_broken_group_reward_fails_its_group_and_a_resume_samples_nothing_again(run, result, message):
    results = [result]

    class Odd(Environment):
        def verify(self, task, response):
            return 1

        @group_reward
        def odd(self, task, rollouts):
            if isinstance(results[0], Exception):
                raise results[0]
            return results[0]

    summary, rollouts = run(Odd, "Hi.", num_repeats=2)
    assert (summary.mean_reward, summary.failed, summary.usage["policy"].calls) == (None, 2, 2)
    assert all(message in one.failure.message and one.response.text == "Hi." for one in rollouts)
    results[0], model = [1, 2], ScriptedModel("Other.")
    summary, rollouts = run(Odd, num_repeats=2, model=model, resume=True)
    assert ([one.reward for one in rollouts], model.requests, summary.usage["policy"].calls) == ([2, 3], [], 2)


def test_a_judge_that_stops_the_run_leaves_the_group_waiting(run):
    class Judge(GroupReward):
        needs = ("judge",)

        async def score_group(self, task, rollouts):
            return [float((await model_for("judge").respond(Request(input="Well?"))).text)] * len(rollouts)

    settings = {"num_repeats": 2, "reward": Judge(), "rewards": {"centred": False}}
    with pytest.raises(RunStopped, match="bad key") as stop:
        run(Centred, "1", models={"judge": ScriptedModel(GymError("bad key"))}, **settings)
    assert "2 graded rollout(s) are kept" in stop.value.summary.notes[0]
    with pytest.raises(GymError, match="no group of its run is complete"):
        gym_core.StoredRun("out")
    model = ScriptedModel("0")
    _, rollouts = run(Centred, model=model, models={"judge": ScriptedModel("3")}, resume=True, **settings)
    assert ([one.reward for one in rollouts], model.requests) == ([4, 4], [])


def test_a_budget_counts_waiting_rows_and_stores_no_half_group(run):
    usage = {"input_tokens": 5, "output_tokens": 5, "total_tokens": 10}
    settings = {"tasks": 2, "num_repeats": 4, "concurrency": 1}
    with pytest.raises(RunStopped) as stop:
        run(Centred, Response.of("1", usage=usage), max_total_tokens=60, **settings)
    assert (stop.value.summary.scored, stop.value.summary.usage["policy"].calls) == (4, 6)
    summary, _ = run(Centred, Response.of("1", usage=usage), resume=True, **settings)
    assert (summary.scored, summary.usage["policy"].calls) == (8, 8)


@pytest.mark.parametrize("moment", ["verify 1 2", "group 1"])
def test_after_a_kill_in_the_middle_of_a_group_each_row_is_final_once(gym_process, serve, ranked, moment):
    server = serve(lambda body: {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]})
    command = [*ranked, "--concurrency", 1, "--model-url", server.url]
    gym_process(*command, env=os.environ | {"DIE": moment}, status=-signal.SIGKILL)
    assert stored() == FINAL[:4]
    gym_process(*command, "--resume")
    assert stored() == FINAL
    assert len(server.requests) == len(Path("verified").read_text()) == 12


@pytest.mark.parametrize("kept", [9, 11])
def test_a_kill_between_the_rows_of_a_group_is_mended(gym, saying, ranked, kept):
    command = [*ranked, "--concurrency", 1, *saying("Hi.")]
    gym(*command)
    lines = Path("out/rollouts.jsonl").read_text().splitlines(keepends=True)
    waiting = [json.loads(line) for line in lines[4:]]
    for row in waiting:
        row["reward"] = row.pop("reward_components")["verify"]
        del row["_gym"]["weights"]
    Path("out/rollouts_open_groups.log").write_text("".join(json.dumps(row) + "\n" for row in waiting) + '{"torn')
    Path("out/rollouts.jsonl").write_text("".join(lines[:kept]) + lines[kept][:50])
    gym(*command, "--resume")
    assert (stored(), len(Path("verified").read_text())) == (FINAL, 12)


def test_with_workers_even_if_one_dies(gym, saying, ranked, monkeypatch):
    monkeypatch.setenv("DIE", "verify 1 2")
    gym(*ranked, *saying("Hi."), "--workers", 2, "--concurrency", 3)
    assert (stored(), Path("died").exists()) == (FINAL, True)


def test_changed_code_regrades_the_stored_and_the_waiting_rows(gym, serve, ranked):
    reply = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
    server = serve(lambda body: reply | {"usage": {"prompt_tokens": 5, "completion_tokens": 5}})
    command = [*ranked, "--concurrency", 1, "--model-url", server.url]
    gym(*command, "--max-total-tokens", 60, status=1)
    Path("ranked.py").write_text(Path("ranked.py").read_text().replace("return episode.", "return 2 * episode."))
    assert "6 stored rollouts were graded again, and 4 verdicts moved" in gym(*command, "--resume").stdout
    assert stored() == [[task, repeat, 2 * reward] for task, repeat, reward in FINAL]
    assert len(server.requests) == 12


def test_reverify_keeps_the_rows_that_wait_so_that_a_resume_samples_none_again(gym, serve, ranked):
    reply = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
    server = serve(lambda body: reply | {"usage": {"prompt_tokens": 5, "completion_tokens": 5}})
    command = [*ranked, "--concurrency", 1, "--model-url", server.url]
    gym(*command, "--max-total-tokens", 60, status=1)
    gym("eval", "reverify", "out", "--fail-on-change")
    gym(*command, "-o", "out/reverified", "--resume")
    assert (stored("out/reverified"), len(server.requests)) == (FINAL, 12)


def test_a_group_reward_that_sorts_its_list_is_named(run, by_repeat):
    class Sorting(Centred):
        def centred(self, task, rollouts):
            rollouts.sort(key=lambda one: one.reward)
            return range(len(rollouts))

    _, rollouts = run(Sorting, num_repeats=2, model=by_repeat(["5"], ["1"]))
    assert "The group reward 'centred' has reordered its rollouts" in rollouts[0].failure.message


def test_reverify_scores_whole_groups(gym, saying, ranked):
    gym(*ranked, *saying("Hi."))
    gym("eval", "reverify", "out", "--fail-on-change", "--concurrency", 1)
    assert stored("out/reverified") == FINAL
    assert "needs whole groups" in gym("eval", "reverify", "out", "--limit", 2, status=2).stderr
    Path("out/rollouts.jsonl").write_text("".join(Path("out/rollouts.jsonl").read_text().splitlines(True)[:-1]))
    gym("eval", "reverify", "out")
    assert len(stored("out/reverified")) == 11


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"'centred' of 'Centred' compares.*--num-repeats 2 or more.*\+rewards\.centred=false"),
        ({"num_repeats": 4, "probe_repeats": 2}, "--probe-repeats"),
    ],
)
def test_a_group_of_one_and_probing_are_refused_before_the_run(run, settings, message):
    model = ScriptedModel("1")
    with pytest.raises(GymError, match=message):
        run(Centred, model=model, **settings)
    assert (model.requests, Path("out/rollouts_run.json").exists()) == ([], False)
    assert run(Centred, model=model, rewards={"centred": False})[0].mean_reward == 1


def test_streams_and_collectors_give_final_rewards(by_repeat):
    row = {"input": "Go."}
    settings = {"environment": Centred, "input": [row], "model": by_repeat(["0"], ["1"], ["5"])}
    [group] = gym_core.stream_groups(**settings, num_repeats=3, concurrency=1, max_unread=1)
    assert [one.reward for one in group.rollouts] == [-4, -1, 11]
    with gym_core.Collector(**settings) as collector:
        assert collector.group_rewards("Centred") == ["centred"]
        assert [one.reward for one in collector.play([row] * 3)] == [-4, -1, 11]
        rollouts = collector.play([row] * 3, score_groups=False)
        assert [one.reward for one in rollouts] == [0, 1, 5]
        for _ in range(2):
            collector.score_groups(rollouts)
            assert [one.reward for one in rollouts] == [-4, -1, 11]
        with pytest.raises(GymError, match="Give each row several times"):
            collector.play([row])


def rollout_with(final, steps):
    verdict = Verdict(final + sum(steps), step_rewards=list(steps))
    same = {"environment": "e", "agent": "a", "task": Task(), "task_id": "t", "task_index": 0, "rollout_index": 0}
    calls = [ModelCall("policy", items=1) for _ in steps]
    return Rollout(**same, request=Request(input="Go."), response=Response(output=[]), verdict=verdict, calls=calls)


def test_a_turn_is_not_credited_with_the_step_rewards_before_it():
    group = Group(rollouts=[rollout_with(1, [-0.5, 0, 0]), rollout_with(1, [0, 0]), rollout_with(0, [0])])
    assert group.advantages(scale=False) == [0, 0.5, -0.5]
    first, second, third = group.turn_advantages(scale=False)
    assert (first, second, third) == (pytest.approx([0, 1 / 3, 1 / 3]), pytest.approx([0.5, 1 / 3]), [-0.5])


@given(st.lists(st.tuples(st.sampled_from([0, 0.3, 1]), st.integers(1, 5)), min_size=1, max_size=6), st.booleans())
def test_without_step_rewards_each_turn_has_its_rollouts_advantage(episodes, higher_is_better):
    rollouts = [rollout_with(final, [0] * turns) for final, turns in episodes]
    group = Group(rollouts=rollouts, higher_is_better=higher_is_better)
    for (_, turns), whole, by_turn in zip(episodes, group.advantages(), group.turn_advantages(), strict=True):
        assert by_turn == pytest.approx([whole] * turns)


@given(st.lists(st.lists(st.sampled_from([-0.1, 0, 0.7]), min_size=3, max_size=3), min_size=2, max_size=6))
def test_the_advantages_of_each_turn_are_centred_and_bounded(episodes):
    for turn in zip(*Group(rollouts=[rollout_with(1, steps) for steps in episodes]).turn_advantages(), strict=True):
        assert sum(turn) == pytest.approx(0, abs=1e-6)
        assert max(map(abs, turn)) <= len(episodes) ** 0.5


def test_the_search_example_is_the_same_everywhere_and_reverify_reproduces_it(gym, search_qa, by_repeat):
    source = (search_qa["search_dir"] / "gym_search_qa.py").read_text()
    assert len([line for line in source.splitlines() if line]) <= 30
    search, right = call("search", query="lighthouse"), call("submit", answer="green")
    model = by_repeat([search, right], [search, search, search, right], [right], [search, call("submit", answer="red")])
    found = []
    for name, settings in {"inline": {}, "workers": {"workers": 2}, "process": {"placement": "process"}}.items():
        gym_core.evaluate(**search_qa, **settings, model=model, limit=1, num_repeats=4, output=name)
        gym("eval", "reverify", name, "--search-dir", search_qa["search_dir"], "--fail-on-change")
        for folder in (name, f"{name}/reverified"):
            rollouts = sorted(gym_core.read_rollouts(folder), key=lambda one: one.rollout_index)
            found.append([(one.verdict, one.request, one.response.output, one.stop_reason) for one in rollouts])
    assert all(one == found[0] for one in found)
    assert [verdict.reward for verdict, *_ in found[0]] == pytest.approx([1.34, 1.195, 1.5, -0.01])
    assert found[0][1][0].step_rewards == [-0.01, -0.01, -0.01, 0]
