"""The three presets give NeMo Gym's tool results and rewards."""

import json

import pytest

import gym_core
from gym_core import Response, ToolCall


class Calls(gym_core.Model):
    async def respond(self, request):
        return Response.of("Done.", tool_calls=self.calls if len(request.input) == 1 else [])


def play(name, *calls):
    """The rollout of a preset's first task, and its tool results."""
    model = Calls()
    model.calls = [ToolCall(tool, one if isinstance(one, str) else json.dumps(one)) for tool, one in calls]
    [rollout] = gym_core.stream(resources_server=name, model=model, limit=1)
    return rollout, [item["output"] for item in rollout.response.output if "output" in item]


def test_a_recorded_run_gets_the_same_tool_results_and_rewards(shared):
    folder = shared / "nemo-gym/recorded/example_single_tool_call"
    settings = {"input": folder / "input.jsonl", "num_repeats": 2, "model_type": "replay", "model": folder}
    ours = gym_core.stream(resources_server="example_single_tool_call", concurrency=1, **settings)
    pairs = list(zip(ours, gym_core.read_rollouts(folder), strict=True))
    assert [(one.reward, theirs.reward) for one, theirs in pairs] == [(1, 1)] * 4 + [(0, 0)] * 2
    for one, theirs in pairs:
        assert [item.get("output") for item in one.response.output] == [i.get("output") for i in theirs.response.output]
        assert one.response.usage.total_tokens == theirs.response.usage.total_tokens


@pytest.mark.parametrize("calls, reward", [([], 0), ([("get_weather", "{")], 1), ([("get_time", {})], 0)])
def test_any_call_of_the_weather_tool_is_rewarded(calls, reward):
    assert play("example_single_tool_call", *calls)[0].reward == reward


@pytest.mark.parametrize(
    "handed_in, reward, overlap, minefield, disorder",
    [
        ([[425, 446]], 1, 1, False, False),
        ([[1], [425, 446]], 1, 1, False, False),
        ([[446, 425]], 0, 1, False, True),
        ([[425, 306]], 0, 0.5, True, False),
        ([[425, 446], "{"], 0, 0, False, False),
        ([[[425]]], 0, 0, False, False),
        ([], 0, 0, False, False),
    ],
)
def test_the_last_list_of_synonym_values_counts(handed_in, reward, overlap, minefield, disorder):
    calls = [("extract_synonym_values", one if isinstance(one, str) else {"synonym_values": one}) for one in handed_in]
    rollout, results = play("example_multi_step", ("get_synonym_value", {"synonym": "huge"}), *calls)
    details = rollout.verdict.details
    assert results[0] == '{"synonym_value":425}'
    assert (rollout.reward, details["accuracy"], details["set_overlap"]) == (reward, reward, overlap)
    assert details["original_term_minefield_hit"] is minefield
    assert details["order_instruction_following_failure"] is disorder


def test_every_synonym_task_can_be_solved():
    model = Calls()
    model.calls = []
    for task in (one.task for one in gym_core.stream(resources_server="example_multi_step", model=model)):
        assert [sum(map(ord, word)) for word in task.expected_synonyms] == task.expected_synonym_values


@pytest.mark.parametrize("steps, reward", [([4], 1), ([5, -1], 1), ([4, 4], 0), ([], 0)])
def test_the_counter_starts_at_the_tasks_value(steps, reward):
    calls = [("increment_counter", {"count": step}) for step in steps]
    rollout, results = play("example_session_state_mgmt", *calls, ("get_counter_value", ""))
    assert results == ['{"success":true}'] * len(steps) + [f'{{"count":{10 + sum(steps)}}}']
    assert rollout.reward == reward
