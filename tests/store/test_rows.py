import gzip
import json
from pathlib import Path

import pytest

from gym_core import (
    ContextOverflow,
    Environment,
    GymError,
    Model,
    ModelError,
    Response,
    ToolCall,
    Verdict,
    read_rollouts,
    read_rows,
    stream,
    tool,
)

USAGE = {
    "input_tokens_details": {"cached_tokens": 1, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 2},
}
ENDINGS = {
    "plain": "completed",
    "tool": "completed",
    "cut": "max_output_tokens",
    "loop": "max_steps",
    "overflow": "context_overflow",
    "silent": "empty_output",
    "refused": "failed",
}


class Actor(Model):
    async def respond(self, request):
        part = request.input[0]["content"]
        if part == "overflow" and len(request.input) > 1:
            raise ContextOverflow("too long")
        if part == "refused":
            raise ModelError("no", status=400, body="{}")
        if part == "loop" or (part in ("tool", "overflow") and len(request.input) == 1):
            return Response.of(tool_calls=[ToolCall("look")], usage=USAGE)
        incomplete = "max_output_tokens" if part == "cut" else None
        return Response.of("" if part == "silent" else "<think>Hm</think>Yes", incomplete=incomplete, usage=USAGE)


class Room(Environment):
    @tool
    def look(self) -> str:
        """Look around."""
        return "dark"

    def verify(self, task, response):
        return Verdict(0.5, components={"style": 1}, details={"extracted_answer": response.text})


@pytest.fixture
def rollouts():
    rows = [{"input": part, "id": number} for number, part in enumerate(ENDINGS)]
    return list(stream(environment=Room, model=Actor(), input=rows, output="r.jsonl", max_steps=2, concurrency=1))


def test_every_response_is_one_that_the_openai_client_accepts(rollouts):
    from openai.types.responses import Response as OpenAIResponse

    rows = [*read_rows("r.jsonl"), *read_rows("r_failures.jsonl")]
    assert {row["input"]: row["_gym"]["stop_reason"] for row in rows} == ENDINGS
    for row in rows:
        assert OpenAIResponse.model_validate(row["response"]).output_text == row.get("extracted_answer", "")


def test_rollouts_are_read_back_as_they_were_streamed(rollouts):
    def gist(one):
        fields = {name: getattr(one, name) for name in one.__slots__ if name not in ("response", "timing")}
        return fields, one.response.text, one.response.tool_calls, one.response.usage

    assert list(map(gist, [*read_rollouts("r.jsonl"), *read_rollouts("r_failures.jsonl")])) == list(map(gist, rollouts))


def test_a_failure_has_its_cause_and_no_reward(rollouts):
    (row,) = read_rows("r_failures.jsonl")
    assert "reward" not in row
    assert {name.removeprefix("_ng_failure_"): row[name] for name in row if name.startswith("_ng_failure_")} == {
        "class": "agent_run_error",
        "stage": "model",
        "type": "ModelError",
        "message": "no",
        "traceback": None,
        "http_status": 400,
        "response_body": "{}",
    }


def test_rows_have_every_field_of_nemo_gyms(rollouts, shared):
    for ours, theirs in {
        "r.jsonl": "example_single_tool_call/rollouts.jsonl",
        "r_failures.jsonl": "mcqa_one_failure/rollouts_failures.jsonl",
        "r_materialized_inputs.jsonl": "example_single_tool_call/rollouts_materialized_inputs.jsonl",
    }.items():
        assert next(read_rows(shared / "nemo-gym/recorded" / theirs)).keys() <= next(read_rows(ours)).keys()


def test_nemo_gyms_rollouts_are_read(shared):
    folder = shared / "nemo-gym/recorded"
    found = list(read_rollouts(folder / "mcqa"))
    assert [one.reward for one in found] == [1, 1, 0, 0, 1, 0, 0, 0]
    assert (found[0].environment, found[0].response.text) == ("mcqa", "\\boxed{A}")
    assert len({one.task_id for one in found}) == 4
    (failed,) = read_rollouts(folder / "mcqa_one_failure/rollouts_failures.jsonl")
    assert (failed.task_index, failed.reward, failed.failure.http_status) == (1, None, 500)


def test_a_file_of_something_else_is_named():
    Path("t.jsonl").write_text('\n{"input": "a"}')
    with pytest.raises(GymError, match=r"t\.jsonl, line 2: this is not a rollout"):
        list(read_rollouts("t.jsonl"))


def test_reported_writing_faults(cases, run):
    for case in cases("jsonl_write"):
        text = json.loads(case["row_json"])["text"]
        rows = [{"input": text, "answer": text}]
        assert run(input=rows).mean_reward == run(input=rows, resume=True).mean_reward == 1
        row = json.loads(Path("out/rollouts.jsonl").read_text(encoding="utf-8"))
        assert row["response"]["output"][0]["content"][0]["text"] == text


def test_a_gzipped_run_is_read_and_a_cut_one_is_refused():
    row = {"_ng_task_index": 0, "_ng_rollout_index": 0, "reward": 0.5}
    packed = gzip.compress(json.dumps(row).encode() + b"\n")
    Path("r.jsonl.gz").write_bytes(packed)
    assert [one.reward for one in read_rollouts("r.jsonl.gz")] == [0.5]
    Path("r.jsonl.gz").write_bytes(packed[:-9])
    with pytest.raises(GymError, match=r"Cannot read r\.jsonl\.gz"):
        list(read_rollouts("r.jsonl.gz"))
