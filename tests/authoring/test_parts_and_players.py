"""The authoring commands, on environments with rewards in parts and with several players."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from gym_core import Request, Verdict, group_reward, model_for
from gym_core.authoring.audit import audit
from gym_core.authoring.harness import Harness
from gym_core.testing import ScriptedModel, check_contracts
from gym_games.kuhn_poker import KuhnPoker

SOURCE = '''
from gym_core import Environment, MultiplayerEnvironment, group_reward, reward, shared, tool

class SearchQA(Environment):
    answer = None

    @shared
    def index(self):
        return {"France": "Paris", "Peru": "Lima", "Kenya": "Nairobi"}

    def tasks(self, split):
        return [{"input": f"The capital of {name}?", "answer": city} for name, city in self.index.items()]

    @tool
    def search(self, query: str) -> list[str]:
        """Search the corpus."""
        self.add_reward(-0.01)
        return [city for name, city in self.index.items() if name in query]

    @tool
    def submit(self, answer: str) -> str:
        """Hand in the final answer."""
        self.answer = answer
        self.end_episode()
        return "Submitted."

    def verify(self, task, response):
        return float(self.answer == task.answer)

    @reward(weight=2)
    def cited(self, task, response):
        return 1

    @group_reward(weight=0.5)
    def ranked(self, task, rollouts):
        return [len(self.index) * one.rollout_index for one in rollouts]

class Debate(MultiplayerEnvironment):
    players = ("pro", "con")

    def tasks(self, split):
        return [{"input": "Is tea good?"}]

    def reply(self, response):
        if self.player == "pro":
            self.player = "con"
            return "Answer that."

    def verify(self, task, response):
        loser = self.player if response.incomplete_details else "pro"
        return {name: float(name != loser) for name in self.players}
'''
MANIFEST = """
environments:
  search: {target: "shaped:SearchQA", cases: search.jsonl}
  poker: {target: "gym_games.kuhn_poker:KuhnPoker", cases: poker.jsonl, reward: {range: [-2, 2]}}
"""
SEARCH = [{"tool": "search", "arguments": {"query": "France"}}, {"tool": "submit", "arguments": {"answer": "Paris"}}]
NAMES = {}
exec(SOURCE, NAMES)
SearchQA, Debate = NAMES["SearchQA"], NAMES["Debate"]


@pytest.fixture
def plugin(write):
    write({"shaped.py": SOURCE, "gym.yaml": MANIFEST, "search.jsonl": json.dumps({"turns": SEARCH})})
    yield
    sys.modules.pop("shaped", None)


def variant(base, **members):
    return type("Variant", (base,), members)


def test_cases_the_range_and_the_audit_go_by_verify_alone(gym, plugin):
    gym("env", "test", "search", "--update-expected")
    assert json.loads(Path("search.jsonl").read_text())["expected_reward"] == 1
    gym("env", "validate", "search")
    report = json.loads(gym("env", "audit", "search", "--json").stdout)
    assert (report["right_answers"] >= 3, report["partial_credit"], report["unchecked"]) == (True, [], [])


@pytest.mark.parametrize(
    ("ranked", "message"),
    [
        (lambda self, task, rollouts: [1], r"rewards: With a group of two .*'ranked' returned 1 number\(s\) for 2"),
        (lambda self, task, rollouts: [1 / 0], r"ZeroDivisionError.*test_parts_and_players.py, line \d+"),
    ],
)
def test_a_faulty_group_reward_is_found(ranked, message):
    with pytest.raises(AssertionError, match=message):
        check_contracts(variant(SearchQA, ranked=group_reward(ranked)))


def test_a_group_reward_asks_the_judge_of_the_settings():
    async def ranked(self, task, rollouts):
        return json.loads((await model_for("judge").respond(Request(input="Rank them."))).text)

    judged = variant(SearchQA, needs=["judge"], ranked=group_reward(ranked))
    with pytest.raises(AssertionError, match="returned 3 number"):
        check_contracts(judged, models={"judge": ScriptedModel("[1, 2, 3]")})


def test_step_rewards_that_differ_over_http_are_found():
    async def setup(self, task):
        self.first_task = asyncio.current_task()

    async def search(self, query: str):
        """Search the corpus."""
        self.add_reward(float(asyncio.current_task() is self.first_task), in_verify=True)

    with pytest.raises(AssertionError, match=r"^served: With two calls search"):
        check_contracts(variant(SearchQA, setup=setup, search=search))


def test_the_range_holds_for_each_player():
    with pytest.raises(AssertionError, match=r"the reward -1 of the player 'con' is outside \[0, 1\]"):
        check_contracts(variant(Debate, verify=lambda self, task, response: {"pro": 1, "con": -1}))


def test_a_players_details_may_hold_a_time():
    clock = iter(range(10**6))

    def verify(self, task, response):
        return {name: Verdict(1, details={"seconds": next(clock)}) for name in self.players}

    check_contracts(variant(Debate, verify=verify))


def test_a_case_expects_a_reward_for_each_player(gym, plugin, write):
    case = {"task": {"seed": 0}, "turns": ["bet", "fold"]}
    wrong = [{"first": -1, "second": 1}, {"first": 1}, {"first": 3, "second": -1}]
    rows = [*(case | {"expected_reward": one} for one in wrong), case | {"models": {"second": "fold"}}]
    write({"poker.jsonl": "\n".join(map(json.dumps, rows))})
    output = gym("env", "validate", "poker", status=1).stdout
    assert "should name the environment's players: first, second" in output
    assert "outside [-2, 2]" in output
    output = gym("env", "test", "poker", status=1).stdout
    assert output.count('got {"first": 1.0, "second": -1.0}') == 3
    assert "Give the moves of all players in 'turns'" in output
    write({"poker.jsonl": json.dumps(case)})
    gym("env", "test", "poker", "--update-expected", "+models.first.model_type=kuhn_equilibrium")
    assert json.loads(Path("poker.jsonl").read_text())["expected_reward"] == {"first": 1, "second": -1}


def test_the_audit_tries_each_players_first_move():
    class Lenient(KuhnPoker):
        def references(self, task):
            return [["bet", "call"]]

        def verify(self, task, response):
            if self.moves == ("bet",):  # The second player has not moved, and wins.
                return {"first": -2, "second": 2}
            return super().verify(task, response)

    harness = Harness(Lenient, {"models": {"first": {"model_type": "kuhn_equilibrium"}}})
    report = audit(harness, 2)
    assert (report.false_rejects, report.crashes) == ([], [])
    assert {(one.script[0], len(one.script), one.reward) for one in report.false_accepts} == {("bet", 2, 2)}


def test_the_audit_says_what_it_cannot_judge_among_players():
    report = audit(Harness(Debate, {}), 1)
    assert report.false_accepts == []  # `pro` wins each time, but only because the script has no turn for `con`.
    assert "passed the turn to another player" in report.unchecked[1]
    assert "No known episode reaches the turn of con" in report.unchecked[2]
    fragile = variant(Debate, reply=lambda self, response: response.text[0] and None)
    assert "an empty reply" in {one.name for one in audit(Harness(fragile, {}), 1).crashes}


def test_play_shows_the_parts(gym, plugin):
    output = gym("env", "play", "search", input="/search France\n/submit Paris\n").stdout
    parts = "  verify: 1 (weight 1)\n  steps: -0.01 (weight 1)\n  cited: 1 (weight 2)\n  by turn: -0.01, 0\n"
    assert f"[tool] Submitted.\n\nReward: 2.99\n{parts}" in output
    assert "left out: ranked" in output


def test_play_shows_each_player_its_own_conversation(gym, write):
    write({"hand.jsonl": '{"seed": 1}'})
    command = ("env", "play", "kuhn_poker", "--input", "hand.jsonl")
    _, *turns = gym(*command, input="check\nbet\nfold\n").stdout.split("You are the player ")
    assert [(one.split(".")[0], one.count("card is J"), one.count("card is K")) for one in turns] == [
        ("'first'", 1, 0),
        ("'second'", 0, 1),
        ("'first'", 1, 0),
    ]
    output = gym(*command, "+models.second.model_type=kuhn_equilibrium", input="check\ncall\n").stdout
    assert "card is K" not in output
    assert "Reward of first (you): -2\n" in output
    assert "Reward of second: 2\n" in output
