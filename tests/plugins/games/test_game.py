import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, Response
from gym_core.testing import call, check_contracts, play
from gym_games import Game, InvalidMove, Step, read_move


class Purse(Game):
    rules = "Say an amount, or stop."

    def reset(self, task):
        return f"Purse {task.seed}."

    def step(self, text):
        if text in ("stop", "time"):
            return Step("never sent", 0.5, terminated=text == "stop", truncated=text == "time")
        if text not in ("1", "2", "-3"):
            raise InvalidMove("Say 1 or 2.")
        return Step(f"Got {text}.", float(text))


class RiskyPurse(Purse):
    worst_reward = -4.0


def ending(rollout):
    (name,) = [name for name in ("terminated", "truncated", "forfeited") if rollout.verdict.details[name]]
    return name, rollout.reward


CUT_OFF = Response.of("stop", incomplete="max_output_tokens")


@pytest.mark.parametrize(
    ("turns", "name", "plain", "risky"),
    [
        (["1", "2", "stop"], "terminated", 3.5, 3.5),
        (["1", "time"], "truncated", 1.5, 1.5),
        (["1", CUT_OFF], "truncated", 1, -4),
        (["1"] * 9, "truncated", 5, -4),
        (["1", "1", "1", "1", "stop"], "terminated", 4.5, 4.5),
        (["x", "1", "", "stop"], "terminated", 1.5, 1.5),
        (["x", "1", "x", "x", "stop"], "forfeited", 1, -4),
        ([call("stop")] * 9, "truncated", 0, -4),
    ],
)
def test_endings(turns, name, plain, risky):
    assert ending(play(Purse, *turns, max_steps=5)) == (name, plain)
    assert ending(play(RiskyPurse, *turns, max_steps=5)) == (name, risky)


def test_playing_badly_never_pays_less_than_forfeiting():
    assert ending(play(RiskyPurse, "-3", "-3", "stop")) == ("terminated", -4)
    assert ending(play(RiskyPurse, "x", environment_options={"max_invalid_moves": 0})) == ("forfeited", -4)


@pytest.mark.parametrize("members", [{}, {"add_reward": 7}, {"add_reward": lambda self, amount: 1 / 0}])
def test_a_steps_reward_is_credited_to_its_turn_and_counted_once(members):
    verdict = play(type("Own", (Purse,), members), "1", "x", "2", "stop").verdict
    assert (verdict.reward, verdict.step_rewards, verdict.components) == (3.5, [1, 0, 2, 0.5], {})


def test_a_step_of_minus_infinity_gets_the_worst_reward():
    class Abyss(RiskyPurse):
        def step(self, text):
            return Step(reward=float("-inf"), terminated=True)

    assert ending(play(Abyss, "jump")) == ("terminated", -4)


def test_negative_rewards_need_a_worst_reward():
    with pytest.raises(GymError, match="Set its worst_reward"):
        play(Purse, "-3")


def test_what_the_model_is_told():
    rollout = play(Purse, "x", "<think>2</think>1", "stop", task={"seed": 7})
    assert rollout.request.input == [{"role": "user", "content": "Say an amount, or stop.\n\nPurse 7."}]
    said = [item["content"] for item in rollout.response.output if item.get("role") == "user"]
    assert said == ["That is not a valid move. Say 1 or 2.", "Got 1."]
    assert (rollout.verdict.details["moves"], rollout.verdict.details["invalid_moves"]) == (2, 1)


@pytest.mark.parametrize(("role", "count"), [("user", 1), ("system", 2)])
def test_the_opening_follows_a_rows_own_input_once(role, count):
    first = play(Purse, task={"seed": 7, "input": [{"role": role, "content": "Be brief."}]}).request.input
    assert len(first) == count
    assert "\n\n".join(one["content"] for one in first) == "Be brief.\n\nSay an amount, or stop.\n\nPurse 7."
    assert play(Purse, task={"seed": 7, "responses_create_params": {"input": first}}).request.input == first


def test_tasks_differ_by_split_and_seed_and_grow_at_the_end():
    lists = [list(Purse(seed=seed).tasks(split)) for seed in (0, 1) for split in ("train", "test")]
    assert len({row["seed"] for rows in lists for row in rows}) == 400
    assert list(Purse(size=3).tasks("train")) == lists[0][:3]


@pytest.mark.parametrize(
    ("text", "move"),
    [
        ("I will <Action> HIT </Action> now.", "hit"),
        ("<action>hit</action>, yes: <action>**Hit**</action>", "hit"),
        ("Between <action> and </ation>: <action>go left</action>", "go left"),
        ("**Stand.**", "stand"),
        ("<action>\u201cStand\u201d</action>", "stand"),
        ("<action>.5</action>", ".5"),
        ("", ""),
    ],
)
def test_read_move(text, move):
    assert read_move(text) == move


@given(st.lists(st.sampled_from(["<action>", "</action>", "hit", "<", " ", "\ud800"]) | st.text(max_size=3)))
def test_no_other_move_can_be_slipped_in_beside_a_tagged_one(parts):
    try:
        move = read_move("".join(parts) + "<action>stand</action>")
    except InvalidMove:
        return
    assert move == "stand"


@pytest.mark.parametrize(("name", "worst"), [("blackjack", -1), ("wordle", 0)])
def test_hostile_replies_are_scored(name, worst):
    assert ending(play(name, "<action>" * 200_000, " " * 10**6 + "x", "\ud800" * 5)) == ("forfeited", worst)


@pytest.mark.parametrize("name", ["blackjack", "wordle", "kuhn_poker"])
def test_the_audit_finds_nothing(gym, name):
    gym("env", "audit", name, "--limit", 10)


def test_a_run_over_http(gym, serve, tmp_path):
    message = {"role": "assistant", "content": "<action>stand</action>"}
    server = serve(lambda body: {"choices": [{"message": message, "finish_reason": "stop"}]})
    (tmp_path / "hands.jsonl").write_text('{"seed": 0}\n{"seed": 5}\n')
    where = ("--input", "hands.jsonl", "--output", "out.jsonl", "--model-url", server.url, "--model", "m")
    gym("eval", "run", "--environment", "blackjack", *where)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert {row["seed"]: row["reward"] for row in rows} == {0: 1, 5: -1}
    assert "seed" not in json.dumps(server.requests)


def test_gymnasium_is_imported_only_on_use():
    subprocess.run([sys.executable, "-c", "import gym_games, sys; assert 'gymnasium' not in sys.modules"], check=True)


def test_the_example_in_the_readme():
    names = {}
    exec(
        re.search(r"```python\n([^`]*)```", (Path(__file__).parents[3] / "plugins/gym_games/README.md").read_text())[1],
        names,
    )
    assert ending(play(names["HigherLower"], "50", "many", "14", task={"seed": 1})) == ("terminated", 1)
    check_contracts(names["HigherLower"])
