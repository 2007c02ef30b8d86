import pytest

import gym_core
from gym_core import Response, ToolCall
from gym_core.testing import call
from gym_plugins.environments.function_calling.comparison import Category, Comparator

NAME = "single_step_tool_use_with_argument_comparison"
COUNTED = {"parallel_tool_call_rewarding": True}
EITHER = COUNTED | {"allow_subset": True, "allow_superset": True}


@pytest.mark.parametrize(
    ("expected", "value", "category"),
    [
        (1, True, Category.CALL),
        (1.0, 1, Category.TYPE),
        (1.0, 1.0000001, Category.CALL),
        (1.0, 1.00001, Category.VALUE),
        ("Oslo", "oslo", Category.VALUE),
        ("trains to Oslo", "OSLO by night", Category.CALL),
        ("trains to Oslo", "boats from Bergen", Category.VALUE),
        ([1, 2], [1], Category.LENGTH),
        ([1, 2], [2, 1], Category.VALUE),
        ({"a": None}, {"a": None, "b": 1}, Category.KEYS),
    ],
)
def test_values(expected, value, category):
    assert Comparator().compare([call("f", x=expected)], [call("f", x=value)]) == (category is Category.CALL, category)


@pytest.mark.parametrize(
    ("options", "made", "reward", "category"),
    [
        ({}, "bca", 1, Category.BATCH),
        ({}, "a", 0, Category.COUNT),
        ({}, "ac", 0, Category.NAME),
        (COUNTED, "abc", 0, Category.COUNT),
        (EITHER, "a", 1, Category.BATCH),
        (EITHER | {"parallel_tool_call_reward_mode": "fractional"}, "ac", 0.5, Category.NAME),
        (EITHER | {"parallel_tool_call_reward_mode": "f1"}, "abc", 0.8, Category.COUNT),
    ],
)
def test_batches(options, made, reward, category):
    assert Comparator(**options).compare([call("a"), call("b")], list(map(call, made))) == (reward, category)


def test_broken_arguments_and_no_output(play):
    assert play(NAME, ToolCall("book_ferry", "[" * 100_000)).verdict.details["category"] == Category.JSON
    assert play(NAME, Response.of(reasoning="Hmm."), task=4).verdict.details["category"] == Category.NOTHING


def test_a_flavor_sets_the_options(play):
    one_of_two = call("set_thermostat", room="kitchen", celsius=19.5)
    assert play(f"{NAME}/parallel_tool_calls_{NAME}", one_of_two, task=3).reward == pytest.approx(2 / 3)


@pytest.mark.full
def test_the_preset_gives_nemo_gyms_rewards(nemo_gym_wheel):
    path = nemo_gym_wheel / "resources_servers" / NAME / "data/example_rollouts.jsonl"
    recorded = list(gym_core.read_rows(path))
    tasks = [{name: one[name] for name in ("responses_create_params", "expected_action")} for one in recorded]
    summary = gym_core.evaluate(resources_server=NAME, input=tasks, model_type="replay", model=str(path))
    rollouts = sorted(gym_core.read_rollouts(summary.output), key=lambda one: one.task_index)
    assert [(one.reward, one.verdict.details["category"]) for one in rollouts] == [
        (one["reward"], one["category"]) for one in recorded
    ]
