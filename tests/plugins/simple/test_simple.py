"""The tool loop and further user turns."""

import gym_core
from gym_core import Response, ToolCall


class Turns(gym_core.Model):
    def __init__(self, *turns):
        super().__init__()
        self.turns, self.requests = list(turns), []

    async def respond(self, request):
        self.requests.append(request)
        return self.turns.pop(0)


class Guessing(gym_core.Environment):
    def __init__(self):
        self.notes = []

    @gym_core.tool
    def note(self, text: str):
        self.notes.append(text)
        return " ".join(self.notes)

    def reply(self, response):
        return {"3": "Higher.", "9": [{"role": "user", "content": "Lower."}]}.get(response.text)

    def verify(self, task, response):
        return response.text == "7"


def play(*turns, **settings):
    model = Turns(*turns)
    [rollout] = gym_core.stream(environment=Guessing, model=model, input=[{"input": "Guess."}], **settings)
    return model.requests, rollout


def test_calls_run_in_order_even_after_a_wrong_one():
    calls = [ToolCall("note", '{"text": "a"}'), ToolCall("note", "{}"), ToolCall("note", '{"text": "b"}')]
    requests, rollout = play(Response.of("3", tool_calls=calls), Response.of("7"))
    results = requests[1].input[-3:]
    assert [item["call_id"] for item in results] == [call.call_id for call in calls]
    assert [item["output"] for item in results[::2]] == ["a", "a b"]
    assert (rollout.reward, rollout.steps) == (1, 2)


def test_the_environment_replies_until_it_has_nothing_to_say():
    requests, rollout = play(*map(Response.of, "397"))
    assert [len(request.input) for request in requests] == [1, 3, 5]
    assert [item["content"] for item in rollout.response.output if item["role"] == "user"] == ["Higher.", "Lower."]
    assert (rollout.reward, rollout.steps, rollout.stop_reason, len(rollout.request.input)) == (1, 3, "completed", 1)


def test_a_turn_that_was_cut_short_gets_no_reply():
    _, rollout = play(Response.of("3", incomplete="max_output_tokens"))
    assert (len(rollout.response.output), rollout.stop_reason) == (1, "max_output_tokens")


def test_at_a_limit_the_last_turn_is_the_answer():
    _, rollout = play(*map(Response.of, "39"), max_steps=2)
    assert (rollout.response.text, rollout.stop_reason, rollout.reward) == ("9", "max_steps", 0)
