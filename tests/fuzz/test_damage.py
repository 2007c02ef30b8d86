"""JSON that comes from outside, with a part of it wrong: a server's reply, and the files of a run that is resumed."""

import copy
import json
import shutil

import pytest
from hypothesis import strategies as st

from gym_core import (
    Environment,
    GymError,
    Model,
    ModelError,
    Response,
    evaluate,
    from_chat_completion,
    read_rollouts,
    read_rows,
    tool,
)
from gym_plugins.models.anthropic import reply as anthropic
from gym_plugins.models.openai import model as openai

GONE = object()
WRONG = [GONE, None, True, 0, -1, 2, 0.5, 10**30, "", "x", "\ud800", [], [1], [{}], {}, {"x": 1}]
LOST = [GONE, None]

COUNTS = {"input_tokens": 1, "output_tokens": 2}
REPLIES = {
    from_chat_completion: {
        "model": "m",
        "choices": [
            {
                "finish_reason": "stop",
                "logprobs": {"content": [{"token": "a"}]},
                "message": {
                    "content": [{"text": "a", "thinking": "b"}],
                    "reasoning_details": [{"text": "b"}],
                    "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}],
                },
            }
        ],
        "usage": {
            "prompt_tokens": 1,
            "completion_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": 1},
            "completion_tokens_details": {"reasoning_tokens": 1},
        },
    },
    openai._to_response: {
        "model": "m",
        "status": "completed",
        "metadata": {},
        "incomplete_details": {"reason": None},
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "b"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
            {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        ],
        "usage": COUNTS
        | {"input_tokens_details": {"cached_tokens": 1}, "output_tokens_details": {"reasoning_tokens": 1}},
    },
    anthropic.to_response: {
        "model": "m",
        "stop_reason": "end_turn",
        "content": [
            {"type": "thinking", "thinking": "b", "signature": "s"},
            {"type": "text", "text": "a"},
            {"type": "tool_use", "id": "1", "name": "look", "input": {}},
        ],
        "usage": COUNTS | {"cache_read_input_tokens": 1, "output_tokens_details": {"thinking_tokens": 1}},
    },
}


def paths(value, above=()):
    """The way to each value inside another."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path for key, one in members for path in ((*above, key), *paths(one, (*above, key)))]


def changed(value, path, wrong):
    holder = value = copy.deepcopy(value)
    for key in path[:-1]:
        holder = holder[key]
    if wrong is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = wrong
    return value


class Reader(Environment):
    @tool
    async def look(self) -> str:
        return "nothing"

    async def verify(self, task, response):
        return float(response.text + response.reasoning == "a")


class Relay(Model):
    """Reads the task's input as a server's first reply, and takes the errors for garbled that `Endpoint.post` does."""

    parse = None

    async def respond(self, request):
        if len(request.input) > 1:
            return Response.of("a")
        try:
            return self.parse(json.loads(request.input[0]["content"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError("garbled") from None


def relay(parse, changes):
    """Plays the reply as it is and with each change, and checks that no fault is blamed on a tool or the grader."""
    reply, model = REPLIES[parse], Relay()
    model.parse = parse
    rows = [{"input": json.dumps(one)} for one in (reply, *(changed(reply, *one) for one in changes))]
    lenient = {"max_failure_rate": 1, "allow_model_change": True}  # A change may be to the model's name.
    summary = evaluate(environment=Reader, model=model, input=rows, output="out", **lenient)
    assert len(list(read_rollouts(summary.output))) == summary.scored == len(rows) - summary.failed
    assert {one.failure.message for one in read_rollouts(summary.failures_file)} <= {"garbled"}
    return summary


@pytest.mark.parametrize("parse", REPLIES, ids=lambda parse: parse.__module__)
def test_a_servers_reply_is_used_or_refused_as_garbled(parse, fuzz):
    change = st.tuples(st.sampled_from(paths(REPLIES[parse])), st.sampled_from(WRONG))

    @fuzz(3, st.lists(change, min_size=25, max_size=25))
    def _(changes):
        relay(parse, changes)


def test_a_number_in_place_of_a_text():
    places = [("output", 0, "summary"), ("output", 1, "content", 0, "text"), ("output", 2, "name")]
    assert relay(openai._to_response, [(path, 2) for path in places]).failed == 2
    assert relay(anthropic.to_response, [(("content", 0, "thinking"), 2), (("content", 2, "name"), 2)]).failed == 0


class Parrot(Model):
    failing = ""

    async def respond(self, request):
        if (question := request.input[-1]["content"]) in self.failing:
            raise ModelError("out of order")
        return Response.of(question, usage=COUNTS)


def run(failing="", **settings):
    model = Parrot()
    model.failing = failing
    rows = [{"input": letter} for letter in "abcde"]
    return evaluate(environment=Reader, model=model, input=rows, output="out", concurrency=1, **settings)


def damaged(data, damage):
    """The bytes of a file after a tear, a hole, a stray byte, or the loss of one value of a line."""
    kind, place, extent = damage
    at, lines = place % (len(data) + 1), data.splitlines(keepends=True)
    if kind == "value":
        row = json.loads(lines[line := place % len(lines)])
        ways = paths(row)
        lines[line] = json.dumps(changed(row, ways[place % len(ways)], LOST[extent % len(LOST)])).encode() + b"\n"
        return b"".join(lines)
    start, end = data[:at], data[at + extent * 8 :]
    stray = start + bytes([extent]) + data[at + 1 :]
    return {"torn": start, "cut": start + end, "zeros": start + bytes(extent * 8) + end, "byte": stray}[kind]


def test_a_resume_ends_with_every_rollout_once_and_keeps_each_good_row(fuzz):
    first = run("de")
    shutil.copytree("out", "whole")
    good = set(first.output.read_bytes().splitlines())
    kinds = st.sampled_from(["value", "byte", "torn", "cut", "zeros"])
    damage = st.tuples(kinds, st.integers(0, 10_000), st.integers(0, 255))

    @fuzz(10, st.tuples(st.sampled_from([first.output, first.failures_file]), damage))
    def _(case):
        file, damage = case
        shutil.rmtree("out")
        shutil.copytree("whole", "out")
        file.write_bytes(damaged(file.read_bytes(), damage))
        kept = good.intersection(first.output.read_bytes().split(b"\n"))
        try:
            summary = run(resume=True)
        except GymError as error:
            assert str(error).startswith(("Cannot resume", str(first.output)))
        else:
            stored = [(row["_ng_task_index"], row["_ng_rollout_index"]) for row in read_rows(summary.output)]
            assert sorted(stored) == [(task, 0) for task in range(5)]
            assert summary.scored == 5
        assert kept <= set(first.output.read_bytes().split(b"\n"))


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        ("rollouts.jsonl", b'"position":0', b'"position":4'),
        ("rollouts.jsonl", b'"_ng_task_index":0', b'"_ng_task_index":1'),
        ("rollouts.jsonl", b'"environment":"Reader"', b'"environment":"Reade2"'),
        ("rollouts.jsonl", b'"reward"', b'"rewarf"'),
        ("rollouts_failures.jsonl", b'"ended"', b'"endef"'),
    ],
)
def test_a_damaged_row_that_is_still_json_is_named(file, before, after):
    path = run("de").output.with_name(file)
    path.write_bytes(data := path.read_bytes().replace(before, after, 1))
    with pytest.raises(GymError, match=r"^Cannot resume .*task \d"):
        run(resume=True)
    assert path.read_bytes() == data
