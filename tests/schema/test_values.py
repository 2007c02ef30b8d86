import copy
import pickle

import numpy
import pytest

from gym_core import Request, Task, Verdict


def test_a_task_has_its_fields_under_any_name():
    fields = {"answer": 1, "schema": {}, "json": 2, "self": 3, "two words": 4}
    task = Task(**fields)
    assert (task.answer, task.schema, task["two words"], task.get("none", 5)) == (1, {}, 4, 5)
    assert "self" in task
    assert dict(task) == fields
    assert pickle.loads(pickle.dumps(task)) == copy.deepcopy(task) == task


def test_a_missing_field_gets_a_suggestion():
    with pytest.raises(AttributeError, match=r"no field 'anser'\. Did you mean 'answer'"):
        _ = Task(answer=1).anser


@pytest.mark.parametrize("reward", [True, 1, numpy.float32(1), numpy.bool_(True)])
def test_a_reward_becomes_a_float(reward):
    assert repr(Verdict(reward).reward) == "1.0"


@pytest.mark.parametrize("reward", [None, "1", float("nan"), float("inf"), -1e200, [1]])
def test_a_reward_that_no_mean_could_hold_is_refused(reward):
    with pytest.raises(ValueError, match="A reward must be a finite number"):
        Verdict(reward)
    with pytest.raises(ValueError, match="Component 'style' must be"):
        Verdict(1, components={"style": reward})


def test_a_request_takes_text_and_chat_style_tools():
    request = Request(input="Hi", tools=[{"type": "function", "function": {"name": "f"}}], seed=1)
    assert request.to_dict() == {
        "input": [{"type": "message", "role": "user", "content": "Hi"}],
        "tools": [{"type": "function", "name": "f"}],
        "seed": 1,
    }
    assert len(request.extended(request.input).input) == 2
    assert len(request.input) == 1


def test_a_copy_of_a_request_is_its_own():
    request = Request(input="Hi", top_p=0.5, user="one")
    longer = request.extended([{"role": "assistant", "content": "Hello"}])
    longer.user, longer.temperature = "another", 1
    assert request == request.model_copy() == Request(input="Hi", top_p=0.5, user="one")
    assert request.model_fields_set == {"input", "top_p", "user"}
    assert (len(longer.input), longer.top_p, longer.model_extra) == (2, 0.5, {"user": "another"})
    assert pickle.loads(pickle.dumps(longer)) == longer
