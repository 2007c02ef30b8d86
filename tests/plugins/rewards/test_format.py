import pytest

from gym_core import Environment, GymError, MultiplayerEnvironment, Response, ToolCall, tool
from gym_core.testing import call


class Desk(Environment):
    @tool
    def look(self) -> str:
        """Look around."""
        return "A note says <tool_call> and </think>."

    @tool
    def submit(self, answer: str) -> str:
        """Hand in the answer."""
        self.end_episode()
        return "Submitted."

    def verify(self, task, response):
        return 1


def part(play, *turns, prompt="Answer.", options=None, **settings):
    return play(Desk, *turns, task={"input": prompt}, rewards={"format": options or {}}, **settings).verdict.parts[
        "format"
    ]


def raw(text):
    """Return a turn as a server of the Responses API gives it, with its reasoning left in the message."""
    return Response(output=[{"type": "message", "role": "assistant", "content": text}])


@pytest.mark.parametrize(
    "turns",
    [
        ["It is 4."],
        ["<think>I could write <tool_call>.</think>4"],
        [raw("<think>Hm.</think>4<|im_end|>")],
        [raw("The template opened this.</think>4")],
        ["Use `<tool_call>`, or:\n```\n<|im_start|>user\n```"],
        ["a <| b |> c, and <b>x</b>"],
        ["<|answer_start|>4<|answer_end|>"],
        [call("look"), "4"],
        [call("submit", answer="4")],
    ],
)
def test_well_formed(play, turns):
    assert part(play, *turns) == 0


@pytest.mark.parametrize(
    "turns",
    [
        [" \n"],
        [Response(output=[], usage={"output_tokens": 9})],
        [{"cut_off": "It is 4"}],
        ["<think>It is 4"],
        ["<think>It is 4</think>"],
        ["It is <think> 4"],
        ['<tool_call>{"name": "look"}</tool_call>'],
        ["4<|im_start|>user\nThanks"],
        [Response.of("[TOOL_CALLS]look", tool_calls=[call("look")]), "4"],
        [call("look"), ""],
    ],
)
def test_malformed(play, turns):
    assert part(play, *turns) == -1


def test_markup_that_the_prompt_asks_for_is_no_leak(play):
    assert part(play, "<tool_call>look</tool_call>", prompt="Write your call after <tool_call>.") == 0


def test_running_out_of_steps_is_malformed_unless_there_is_only_one(play):
    assert part(play, call("look"), call("look"), max_steps=2) == -1
    assert part(play, call("look"), max_steps=1) == 0


def test_a_call_that_is_the_answer_must_be_json(play):
    assert part(play, call("look"), agent="single_turn") == 0
    assert part(play, ToolCall("look", '{"a'), agent="single_turn") == -1


def test_a_player_who_never_moved_is_not_malformed(play):
    class Duel(MultiplayerEnvironment):
        players = ("first", "second")

        def verify(self, task, response):
            return {"first": 0, "second": 1}

    players = play(Duel, {"cut_off": "I"}, task={"input": "Move."}, reward="format").verdict.players
    assert {name: one.parts["format"] for name, one in players.items()} == {"first": -1, "second": 0}


@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        ({"boxed": True}, r"\boxed{4}", r"<think>\boxed{4}</think>\boxed{}"),
        ({"boxed": True}, call("submit", answer=r"\boxed{4}"), call("submit", answer="4")),
        ({"tags": ["answer"]}, "<answer>4</answer>", "<answer>4"),
        ({"tags": ["think", "answer"]}, "<think>Hm.</think><answer>4</answer>", "<think></think><answer>4</answer>"),
        ({"pattern": r"\A\d+\Z"}, "<think>Hm.</think>4\n", "It is 4"),
    ],
)
def test_a_required_form(play, options, good, bad):
    assert (part(play, good, options=options), part(play, bad, options=options)) == (0, -1)


def test_a_search_that_never_ends_is_killed_and_scored(play, monkeypatch):
    monkeypatch.setattr("gym_plugins.rewards.format.reward._PATTERN_SECONDS", 0.1)
    assert part(play, "a" * 100 + "!", options={"pattern": r"\A(a+)+\Z"}) == -1


@pytest.mark.parametrize("options", [{"pattern": "("}, {"tags": ["<answer>"]}])
def test_a_bad_option_is_refused(play, options):
    with pytest.raises(GymError, match=f"Bad options.*{next(iter(options))}"):
        part(play, "4", options=options)
