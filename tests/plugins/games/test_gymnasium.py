import re
import sys
from pathlib import Path

import pytest

from gym_core import GymError
from gym_core.testing import check_contracts, play
from gym_games import GymnasiumGame

gymnasium = pytest.importorskip("gymnasium")

WAYS = ["left", "down", "right", "up"]


@pytest.fixture
def lake():
    """The README's example."""
    code = re.search(
        r"```python\n([^`]*GymnasiumGame[^`]*)```",
        (Path(__file__).parents[3] / "plugins/gym_games/README.md").read_text(),
    )
    names = {}
    exec(code[1], names)
    return names["FrozenLake"]


class Cliff(GymnasiumGame):
    env_id = "CliffWalking-v1"
    worst_reward = -200.0

    def make(self, task):
        return gymnasium.wrappers.TimeLimit(super().make(task), 15)

    def render(self, observation, info):
        return f"Cell {observation}."

    def parse(self, text):
        return int(text)


@pytest.mark.parametrize("seed", range(5))
def test_a_slippery_lake_goes_as_it_does_in_gymnasium(lake, seed):
    moves = ["down", "right"] * 24
    env, cells = gymnasium.make("FrozenLake-v1"), []
    env.reset(seed=seed)
    for move in moves:
        cell, reward, terminated, _, _ = env.step(WAYS.index(move))
        if terminated:
            break
        cells.append(f"You are in row {cell // 4 + 1}, column {cell % 4 + 1}.")
    rollout = play(lake, "jump", *moves, task={"seed": seed})
    assert [item["content"] for item in rollout.response.output if item["role"] == "user"][1:] == cells
    assert rollout.request.input[0]["content"].endswith("You are in row 1, column 1.")
    assert (rollout.reward, rollout.verdict.details["terminated"]) == (reward, True)


def test_the_example_keeps_the_contracts(lake):
    check_contracts(lake)


@pytest.mark.parametrize(
    ("turns", "reward", "ending"),
    [
        (["0", *"1" * 11, "2"], -13, "terminated"),
        ([*"3" * 20], -15, "truncated"),
        (["0"], -200, "truncated"),
        (["4", "9" * 100, "north"], -200, "forfeited"),
    ],
)
def test_rewards_and_endings(turns, reward, ending):
    rollout = play(Cliff, *turns)
    assert (rollout.reward, rollout.verdict.details[ending]) == (reward, True)


def test_every_environment_that_is_made_is_closed():
    events = []

    class Watched(Cliff):
        def make(self, task):
            env = super().make(task)
            events.append("made")
            env.close = lambda: events.append("closed")
            return env

    play(Watched, "0")
    assert events == ["made", "closed"] * 2


def test_without_gymnasium_the_error_names_the_extra(monkeypatch, lake):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(GymError, match=r"gym-core\[gymnasium\]"):
        play(lake)
