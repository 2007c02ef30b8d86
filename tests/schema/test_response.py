import pytest

from gym_core import Environment, Model, Response, ToolCall, Usage, evaluate, read_rollouts
from gym_core.schema.items import assistant_message, call_output, user_message


def test_reported_reasoning_faults_never_reach_the_grader(cases):
    class Raw(Model):
        async def respond(self, request):
            return Response(output=[assistant_message(request.input[0]["content"])])

    class Exact(Environment):
        def verify(self, task, response):
            return float(response.text == task.answer)

    rows = [{"input": case["model_text"], "answer": case["expected"]} for case in cases("strip_reasoning")]
    summary = evaluate(environment=Exact, model=Raw(), input=rows)
    assert [rollout.reward for rollout in read_rollouts(summary.output)] == [1] * len(rows)


@pytest.mark.parametrize(
    ("raw", "reasoning", "text"),
    [
        ("31", "", "31"),
        ("<think>29?</think>\n\n31", "29?", "31"),
        ("29?\n</think>\n31", "29?", "31"),
        ("<think>a</think>3<think>b</think>1", "a\nb", "31"),
        ("<think>a</think>29</think>31", "a\n29", "31"),
        ("<think>It is 31, or", "It is 31, or", ""),
        ("Models write <think> first.", "", "Models write <think> first."),
    ],
)
def test_reasoning_is_apart_from_the_answer(raw, reasoning, text):
    for response in (Response.of(raw), Response(output=[assistant_message(raw)])):
        assert (response.reasoning, response.text) == (reasoning, text)


def test_the_text_is_that_of_the_models_last_turn():
    call = ToolCall("add", '{"a": 1}')
    first = [*Response.of("Perhaps 29", tool_calls=[call]).output, call_output(call, "31")]
    assert Response(output=[*first, assistant_message("31"), user_message("Thanks")]).text == "31"
    assert Response(output=[*first, *Response.of(reasoning="Hm").output]).text == ""
    assert Response(output=first).tool_calls == [call]
    assert Response(output=[]).text == ""


def test_unknown_fields_and_items_are_kept():
    wire = {"output": [{"type": "web_search_call", "x": 1}], "service_tier": "flex", "usage": {"cost": 0.5}}
    kept = Response(**wire).to_dict()
    assert (kept["output"], kept["service_tier"], kept["usage"]["cost"]) == (wire["output"], "flex", 0.5)


def test_usage_adds_up_and_an_unknown_count_stays_unknown():
    one = Usage(input_tokens=3, output_tokens=None, input_tokens_details={"cached_tokens": 2})
    assert (one + one).to_dict() == Usage(input_tokens=6, input_tokens_details={"cached_tokens": 4}).to_dict()
    assert (one + Usage(input_tokens=1)).input_tokens_details is None
    priced = Usage(input_tokens=1, cost=0.5, note="x")
    assert (priced + priced).model_extra == {"cost": 1.0, "note": None}
    assert (priced + one).model_extra == {"cost": None, "note": None}
    assert priced == Usage(input_tokens=1, cost=0.5, note="x")


def test_arguments_are_one_object_or_blank():
    assert ToolCall("f", " ").parse() == {}
    assert ToolCall("f", '{"n": 12345678901234567890123}').parse() == {"n": 12345678901234567890123}
    for arguments in ("[1]", '{"a": 1}{"a": 2}', '{"a":'):
        with pytest.raises(ValueError):
            ToolCall("f", arguments).parse()
