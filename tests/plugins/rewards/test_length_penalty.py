import pytest

from gym_core import Environment, Response, Usage, read_rollouts, tool
from gym_core.testing import call

TASK = {"input": "What is 2 + 2?", "answer": "4"}


def played(play, text, tokens, **options):
    turn = Response.of(text, usage=Usage(output_tokens=tokens))
    return play("math", turn, task=TASK, rewards={"length_penalty": options})


def test_the_cost_grows_with_the_tokens(play):
    parts = [played(play, "4", tokens).verdict.parts["length_penalty"] for tokens in (100, 1000, 10_000, 100_000)]
    assert parts == pytest.approx([-0.010, -0.091, -0.5, -0.909], abs=5e-4)


def test_a_right_answer_of_any_length_beats_a_wrong_one(play):
    right, wrong = played(play, "4", 10**9), played(play, "5", 1)
    assert right.reward > 0.9 > 0 > wrong.reward
    assert right.verify_reward == 1


@pytest.mark.parametrize(("tokens", "reward"), [(100, 1), (150, 0.95)])
def test_the_first_tokens_can_be_free(play, tokens, reward):
    assert played(play, "4", tokens, free_tokens=100, half_cost_tokens=50).reward == reward


class Library(Environment):
    @tool
    def read(self, page: str) -> str:
        """Read a page."""
        return "word " * 50_000

    def reply(self, response):
        return None if response.text == "Done" else "Go on. " * 5000

    def verify(self, task, response):
        return 1


@pytest.mark.parametrize("usage", [None, Usage()], ids=["no usage", "counts of 0"])
def test_without_counts_only_what_the_model_wrote_is_estimated(play, usage):
    reading = Response.of(reasoning="é" * 10_000, tool_calls=[call("read", page="p" * 9980)], usage=usage)
    turns = [reading, "x" * 10_000, "Done"]  # 40,000 bytes in all.
    rollout = play(Library, *turns, task={"input": "Read. " * 5000}, reward="length_penalty")
    assert rollout.verdict.parts["length_penalty"] == -0.5


def test_it_is_added_to_a_stored_run(gym, saying):
    gym("eval", "run", "--environment", "calculator", "--limit", 2, *saying("x" * 40_000), "--output", "plain")
    gym("eval", "reverify", "plain", "--reward", "length_penalty", "--output", "shaped")
    assert [one.reward for one in read_rollouts("shaped")] == [-0.05, -0.05]
