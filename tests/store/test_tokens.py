"""Each token is kept once, and every reader still gets whole prompts."""

import copy
import json
import pickle
import random
from pathlib import Path

import pytest

from gym_core import (
    TOKEN_FIELDS,
    Collector,
    Environment,
    GymError,
    Model,
    Response,
    StoredRun,
    ToolCall,
    evaluate,
    read_rollouts,
    reward,
    stream,
    stream_groups,
    tool,
    training_sequences,
)
from gym_core.schema.tokens import Packer, TokenArray, only_extends, with_deltas, with_lists, without_deltas

PER_TURN = 40


def tokens_of(turn):
    """The prompt, the generation and the log probabilities of a turn, from 0."""
    ids = [1000 + at * 7919 % 150_000 for at in range((turn + 1) * PER_TURN)]
    return ids[:-10], ids[-10:], [-0.1 * (at + turn) - 1e-9 for at in range(10)]


class Counting(Model):
    """Calls the tool as often as the task says."""

    def __init__(self, fail_at=None):
        super().__init__()
        self.fail_at, self.turns = fail_at, []

    async def respond(self, request):
        earlier = [item for item in request.input if item["type"] == "function_call"] if len(request.input) > 1 else []
        assert [[item[name] for name in TOKEN_FIELDS] for item in earlier] == [
            list(tokens_of(turn)) for turn in range(len(earlier))
        ]
        if len(earlier) == self.fail_at:
            raise ConnectionError("away")
        self.turns.append(len(earlier))
        is_last = len(earlier) + 1 == int(request.input[0]["content"])
        turn = Response.of("Done.") if is_last else Response.of(tool_calls=[ToolCall("step")])
        return turn.with_tokens(*tokens_of(len(earlier)))


class Steps(Environment):
    @tool
    async def step(self) -> str:
        """Take a step."""
        return "Taken."

    async def verify(self, task, response):
        return 1.0

    @reward(weight=0)
    async def last_prompt(self, task, response):
        return len(json.loads(response.model_dump_json())["output"][-1]["prompt_token_ids"])


def settings(turns, **more):
    task = {"input": [{"type": "message", "role": "user", "content": str(turns)}]}
    return {"environment": Steps, "model": Counting(), "input": [task], "output": "out", "max_steps": 500} | more


def assert_whole(rollout, turns):
    calls = [item for item in json.loads(json.dumps(rollout.response.output)) if "generation_token_ids" in item]
    assert [tuple(item[name] for name in TOKEN_FIELDS) for item in calls] == list(map(tokens_of, range(turns)))
    assert not any("prompt_token_delta" in item for item in calls)
    [sequence] = training_sequences(rollout)
    assert (len(sequence.token_ids), sum(sequence.loss_mask)) == (turns * PER_TURN, turns * 10)
    assert rollout.verdict.parts["last_prompt"] == turns * PER_TURN - 10


def test_ten_times_the_turns_take_about_ten_times_the_disk():
    sizes = []
    for turns in (10, 100):
        assert evaluate(**settings(turns)).notes == []
        sizes.append(Path("out/rollouts.jsonl").stat().st_size)
    assert sizes[1] < 10 * sizes[0]


@pytest.mark.parametrize("more", [{}, {"workers": 2}])
def test_every_way_to_a_rollout_gives_whole_prompts_as_lists(more):
    assert_whole(next(iter(list(stream(**settings(6, **more))))), 6)
    assert_whole(next(read_rollouts("out")), 6)
    assert_whole(next(StoredRun("out").rollouts()), 6)
    [group] = stream_groups(**settings(6))
    assert_whole(group.rollouts[0], 6)
    with Collector(**settings(6, **more)) as collector:
        assert_whole(collector.play(collector.tasks())[0], 6)
        assert_whole(next(collector.groups()).rollouts[0], 6)
    assert_whole(next(read_rollouts("out")), 6)


def test_a_stored_prompt_can_be_rebuilt_as_the_docs_say():
    evaluate(**settings(4))
    output = json.loads(Path("out/rollouts.jsonl").read_text())["response"]["output"]
    for item in output:
        if delta := item.get("prompt_token_delta"):
            earlier = output[delta["item"]]
            shared = (earlier["prompt_token_ids"] + earlier["generation_token_ids"])[: delta["shared"]]
            item["prompt_token_ids"] = shared + delta["ids"]
    assert [item["prompt_token_ids"] for item in output[::2]] == [tokens_of(turn)[0] for turn in range(4)]
    assert [len(item["prompt_token_delta"]["ids"]) for item in output[2::2]] == [30] * 3


@pytest.mark.parametrize("lost", ["nothing", "the file of turns", "its third line"])
def test_a_resume_goes_on_with_the_stored_tokens(lost):
    assert evaluate(**settings(30, model=Counting(fail_at=20))).failed == 1
    turns = Path("out/rollouts_open_turns.log")
    lines = turns.read_bytes().splitlines(keepends=True)
    assert len(lines) == 20 and len(lines[-1]) < 1.5 * len(lines[1])
    if lost == "the file of turns":
        turns.unlink()
    elif lost == "its third line":
        turns.write_bytes(b"".join([*lines[:2], b"torn\n", *lines[3:]]))
    evaluate(**settings(30, model=(model := Counting()), resume=True))
    assert model.turns == list(range(2 if lost == "its third line" else 20, 30))
    assert_whole(next(read_rollouts("out")), 30)


def test_a_replay_and_a_regrading_keep_the_tokens(gym, write):
    write({"p/gym.yaml": "environments: {steps: {target: 'steps:Steps'}}", "p/steps.py": Path(__file__).read_text()})
    evaluate(**settings(5, environment="steps", search_dir="p"))
    gym("eval", "reverify", "out", "--search-dir", "p", "--placement", "process", "--fail-on-change")
    assert_whole(next(read_rollouts("out/reverified")), 5)
    replay = {"model_type": "replay", "model": "out/rollouts.jsonl", "output": "again"}
    evaluate(**settings(5, **replay))
    assert_whole(next(read_rollouts("again")), 5)


@pytest.mark.parametrize("change", [{"item": 2}, {"item": 1}, {"item": -1}, {"shared": 41}, {"ids": [2**40]}])
def test_a_damaged_delta_is_named_and_gives_no_wrong_tokens(change):
    evaluate(**settings(3))
    row = json.loads((file := Path("out/rollouts.jsonl")).read_text())
    row["response"]["output"][2]["prompt_token_delta"] |= change
    file.write_text(json.dumps(row) + "\n")
    with pytest.raises(GymError, match=r"line 1: .*prompt_token_delta"):
        next(read_rollouts("out"))


def random_transcript(dice):
    """Calls of several conversations, which extend, rewrite or restart their histories."""
    ends, output = {}, []
    for _ in range(dice.randrange(1, 25)):
        before = ends.get(name := dice.randrange(dice.choice([1, 3, 30])), [])
        kept = before if dice.random() < 0.7 else before[: dice.randrange(len(before) + 1)]
        prompt = kept + [dice.choice([1, 2, 256, 2**31 - 1]) for _ in range(dice.randrange(not kept, 5))]
        generation = [dice.randrange(3) for _ in range(dice.randrange(4))]
        ends[name] = prompt + generation
        fields = (prompt, generation, [-dice.random() for _ in generation])
        output += [dict(zip(TOKEN_FIELDS, fields, strict=True)), *[{"output": "x"}] * dice.randrange(2)]
    return output


@pytest.mark.parametrize("seed", range(10))
def test_any_transcript_comes_back_the_same_from_memory_and_from_disk(seed):
    dice = random.Random(seed)
    for _ in range(30):
        original = random_transcript(dice)
        packed = copy.deepcopy(original)
        packer = Packer(packed[0])
        for item in packed[1:]:
            packer.add(item)
        assert packed == original == pickle.loads(pickle.dumps(packed)) == json.loads(json.dumps(with_lists(packed)))
        stored = json.loads(json.dumps(with_deltas(packed), default=list))
        assert stored == with_deltas(original) and without_deltas(stored) == original
        if only_extends(stored):
            calls = [item for item in original if "output" not in item]
            for last, call in zip(calls, calls[1:], strict=False):  # noqa: RUF007
                before = last["prompt_token_ids"] + last["generation_token_ids"]
                assert call["prompt_token_ids"][: len(before)] == before


def test_an_array_reads_like_its_list():
    numbers = list(range(100, 110))
    array = TokenArray.of(numbers[:3]).followed_by(TokenArray.of(numbers[3:]))
    assert (array, len(array), array[2:5], list(reversed(array))) == (numbers, 10, numbers[2:5], numbers[::-1])
    assert [array[at] for at in range(-10, 10)] == numbers * 2
    assert ([1] + array, array + [1], 104 in array) == ([1, *numbers], [*numbers, 1], True)  # noqa: RUF005
    with pytest.raises(IndexError):
        array[10]


def test_ids_that_fit_no_array_stay_in_their_lists():
    output = [dict(zip(TOKEN_FIELDS, ([2**40] * size, [1], [0.0]), strict=True)) for size in (1, 3)]
    assert with_deltas(output) == output
