import json

import pytest

from gym_core import Environment, ToolCall, ToolError, tool
from gym_core.episode.environment_runner import NOT_RUN
from gym_core.testing import call


class Desk(Environment):
    @tool
    def echo(self, text: str) -> str:
        """Return the text."""
        return text

    @tool
    def refuse(self) -> str:
        """Refuse."""
        raise ToolError("No.")

    @tool
    def crash(self) -> str:
        """Raise."""
        raise KeyError("id")

    def verify(self, task, response):
        return 1


def part(play, *calls, **options):
    rollout = play(Desk, *calls, "Done.", task={"input": "Work."}, rewards={"tool_errors": options})
    return rollout.verdict.parts["tool_errors"]


@pytest.mark.parametrize(
    "wrong", [ToolCall("echo", '{"a'), call("echo", words="a"), call("absent"), call("refuse"), call("crash")]
)
def test_each_kind_of_wrong_call_costs(play, wrong):
    assert part(play, wrong) == -0.25


def test_the_cost_is_bounded_and_calls_that_work_do_not_lower_it(play):
    assert part(play) == 0
    assert part(play, [call("refuse")] * 3, [call("echo", text="a")] * 20) == -0.5
    assert -1 < part(play, [call("refuse")] * 200) < -0.98


@pytest.mark.parametrize(
    "result",
    [
        {"detail": "Not Found"},
        {"detail": [{"type": "missing", "loc": ["body", "city"], "msg": "Field required"}]},
        repr(KeyError("id")),
        {"done": False, "error": "No such page."},
    ],
)
def test_the_errors_of_a_nemo_gym_server_cost(play, result):
    assert part(play, call("echo", text=json.dumps(result))) == -0.25


@pytest.mark.parametrize(
    "result",
    ['{"error": null}', '{"name": "a", "detail": "b"}', '"Oslo"', "Error rates fell.", "[" * 5000, NOT_RUN["time"]],
    ids=range(6),
)
def test_other_results_cost_nothing(play, result):
    assert part(play, call("echo", text=result)) == 0


def test_a_tools_own_words_for_an_error_can_be_named(play):
    assert part(play, call("echo", text="Traceback: no"), error_texts=["Traceback"], half_cost_errors=1) == -0.5
