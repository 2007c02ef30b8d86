"""The agent's loop and the text of a call, which need neither BFCL's package nor a sandbox."""

import ast
import json
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core import Environment, ToolCall
from gym_core.testing import ScriptedModel, call
from gym_plugins.environments.bfcl_multi_turn.environment import load
from gym_plugins.environments.bfcl_multi_turn.simulators import as_python

TASK = {"input": "First."}


class ThreeTurns(Environment):
    def setup(self, task):
        self.left, self.calls = ["Second.", "Third."], 0

    def list_tools(self):
        return [{"name": "early"}, {"name": "late", "from_turn": 1}]

    def call_tool(self, call):
        self.calls += 1
        return "ok"

    def reply(self, response):
        return self.left.pop(0) if self.left else None

    def verify(self, task, response):
        return gym_core.Verdict(0, details={"turns": 3 - len(self.left), "ran": self.calls})


def test_a_held_back_tool_is_offered_from_its_turn_on():
    model = ScriptedModel(call("early"), "One.", call("late"), "Two.", "Three.")
    gym_core.evaluate(environment=ThreeTurns, agent="bfcl", model=model, input=[TASK], output="out.jsonl")
    offered = [[tool["name"] for tool in request.tools] for request in model.requests]
    assert offered == [["early"]] * 2 + [["early", "late"]] * 3
    assert "from_turn" not in json.dumps([request.tools for request in model.requests])


@pytest.mark.parametrize(
    ("steps", "turns", "ran", "stop_reason"),
    [
        ([*[call("early")] * 20, "One.", *[call("early")] * 20, "Two.", "Three."], 3, 40, "completed"),
        (["One.", *[call("early")] * 22], 2, 21, "max_steps"),
        ([{"cut_off": "Let me th"}, "Two.", "Three."], 3, 0, "completed"),
        (["One.", [call("early"), ToolCall("early", '{"a')], "Two."], 2, 0, "completed"),
    ],
    ids=["20 steps in each turn", "21 steps", "a cut-off reply", "unreadable arguments"],
)
def test_where_an_episode_ends(play, steps, turns, ran, stop_reason):
    rollout = play(ThreeTurns, *steps, task=TASK, agent="bfcl")
    assert (rollout.verdict.details, rollout.stop_reason) == ({"turns": turns, "ran": ran}, stop_reason)


TEXT = st.text("ab_'\"\\()=,.# \n\0\N{FULLWIDTH LEFT PARENTHESIS}", max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(st.just("echo") | TEXT, st.dictionaries(st.sampled_from(["a", "b"]) | TEXT, VALUES, max_size=2))
def test_a_call_is_refused_or_is_a_known_function_with_the_same_literals(name, arguments):
    made = ToolCall(name, json.dumps(arguments))
    if name != "echo" or not all(key.isidentifier() for key in arguments):
        with pytest.raises(ValueError, match=r"is not defined|unexpected keyword"):
            as_python(made, ["echo"])
        return
    tree = ast.parse(as_python(made, ["echo"]), mode="eval").body
    assert (tree.func.id, tree.args) == ("echo", [])
    assert {one.arg: ast.literal_eval(one.value) for one in tree.keywords} == arguments


def test_questions_without_their_answers_are_refused(write):
    write({"questions.json": '{"id": "multi_turn_base_0"}'})
    with pytest.raises(ValueError, match="answer to multi_turn_base_0 is missing"):
        list(load({"BFCL_v4_multi_turn_base.json": Path("questions.json")}))
