"""What the exporters of files write."""

import csv
import hashlib
import json
import random
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given, strategies as st

from gym_core import GymError, StoredRun, evaluate
from gym_plugins.exporters.atif.exporter import Atif
from gym_plugins.exporters.inspect_log.exporter import InspectLog
from gym_plugins.exporters.tables.csv_file import Csv, escaped
from gym_plugins.exporters.tables.parquet_file import Parquet
from gym_plugins.exporters.training_data.dpo import Dpo
from gym_plugins.exporters.training_data.sft import Sft


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def stored(rows):
    """A run of rows in NeMo Gym's shape, from each one's task, reply, reward and further fields."""
    with Path("made.jsonl").open("w") as file:
        for repeat, (task, reply, reward, fields) in enumerate(rows):
            row = {
                "responses_create_params": {"input": f"task {task}"},
                "response": {"output": [{"type": "message", "role": "assistant", "content": reply}]},
                "_ng_task_index": task,
                "_ng_rollout_index": repeat,
            }
            print(json.dumps(row | {"reward": reward} | fields), file=file)
    return StoredRun("made.jsonl")


def test_what_a_custom_tool_returns_is_not_the_models(tmp_path):
    call = {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "x"}
    result = {"type": "custom_tool_call_output", "call_id": "c", "output": "patched"}
    run = stored([(0, "", 1, {"response": {"output": [call, result, {"role": "assistant", "content": "Done."}]}})])
    (folder := tmp_path / "atif").mkdir()
    Atif().export(run, folder)
    steps = json.loads((folder / "0-0.json").read_text())["steps"]
    assert [step["observation"]["results"] for step in steps if "observation" in step] == [[{"content": "patched"}]]
    InspectLog().export(run, tmp_path / "log.eval")
    with zipfile.ZipFile(tmp_path / "log.eval") as log:
        sample = json.loads(log.read(next(name for name in log.namelist() if name.startswith("samples/"))))
    assert [one["content"] for one in sample["messages"] if one["role"] == "tool"] == ["patched"]


def test_atif(run, export):
    receipt = export("atif", run, "--session-id", "s", "--agent-version", "1.10")
    folder = Path(receipt["output"])
    assert receipt["result"] == {"trajectories": 14, "left_out": {"failed": 1}}
    for line in lines(folder / "manifest.jsonl"):
        assert hashlib.sha256((folder / line["trajectory_path"]).read_bytes()).hexdigest() == line["expected_sha256"]
    tool_use, malformed, masked, picture = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("1-1", "2-1", "3-1", "4-0")
    )
    assert (tool_use["trajectory_id"], tool_use["agent"]["version"]) == ("s:1:1", "1.10")
    assert tool_use["steps"] == [
        {"step_id": 1, "source": "user", "message": "Add 2 and 2"},
        {
            "step_id": 2,
            "source": "agent",
            "message": "",
            "tool_calls": [{"tool_call_id": "first", "function_name": "add", "arguments": {"a": 2, "b": 2}}],
            "observation": {"results": [{"source_call_id": "first", "content": "4"}]},
            "metrics": {"prompt_tokens": 10, "completion_tokens": 3},
        },
        {
            "step_id": 3,
            "source": "agent",
            "message": "4",
            "reasoning_content": "It said 4.",
            "metrics": {"prompt_tokens": 11, "completion_tokens": 3},
        },
    ]
    assert (tool_use["extra"]["reward"], masked["extra"]["reward"]) == (1, None)
    assert malformed["steps"][1]["tool_calls"][0]["extra"] == {"raw_arguments": '{"a": NaN'}
    assert (folder / picture["steps"][0]["message"][1]["source"]["path"]).read_bytes() == b"a picture"


def test_inspect(run, export):
    with zipfile.ZipFile(export("inspect", run)["output"]) as log:
        header, summaries = json.loads(log.read("header.json")), json.loads(log.read("summaries.json"))
        failed, masked = (json.loads(log.read(f"samples/3_epoch_{epoch}.json")) for epoch in (1, 2))
    assert header["results"]["scores"][0]["metrics"]["mean"]["value"] == 9.5 / 13
    assert len(summaries) == 15
    assert (failed["scores"], masked["scores"]) == ({}, {})
    assert failed["error"]["message"] == "grader: RuntimeError: the grader broke"


def test_csv(run, export):
    with Path(export("csv", run)["output"]).open(encoding="utf-8-sig", newline="") as file:
        rows = {(row["task_index"], row["rollout_index"]): row for row in csv.DictReader(file)}
    assert len(rows) == 15
    assert rows["2", "0"]["response"] == "'=cmd|' /C calc'!A0\\u001b[2J\\u0000 ?"
    assert rows["2", "0"]["task.serial"] == f"'{2**70}"
    assert [rows["3", repeat]["reward"] for repeat in "012"] == ["", "", "1.0"]
    assert json.loads(rows["1", "1"]["transcript"])[2]["output"] == "4"


@given(st.text(" \t\r\n\x00\x1b=+-@\uff1d1.A(", max_size=8))
def test_no_cell_is_a_formula(text):
    cell = escaped(text)
    if cell.lstrip().startswith(tuple("=+-@\uff1d")):
        float(cell)
    assert not cell.startswith(("\t", "\r")) and not {"\x00", "\x1b"} & set(cell)


def test_parquet(run, export):
    table = pyarrow.parquet.read_table(export("parquet", run)["output"])
    first = {row["task_index"]: row for row in table.to_pylist() if row["rollout_index"] == 0}
    assert [first[task]["task.level"] for task in range(4)] == ["1", '"1"', "[1]", None]
    assert [first[task]["task.weight"] for task in range(3)] == [1.0, 0.5, None]
    assert first[2]["task.serial"] == str(2**70)
    assert (first[3]["reward"], first[3]["failure"]) == (None, "grader: RuntimeError: the grader broke")
    assert (sum(filter(None, table["reward"].to_pylist())), table["reward"].null_count) == (9.5, 2)


def test_parquet_is_written_in_batches_and_a_late_type_changes_the_whole_column():
    run = stored((0, "x" * 500_000, 1, {"score": number if number < 39 else "n/a"}) for number in range(40))
    Parquet().export(run, Path("out.parquet"))
    file = pyarrow.parquet.ParquetFile("out.parquet")
    assert file.num_row_groups == 3
    assert list(map(json.loads, file.read(["details.score"])[0].to_pylist())) == [*range(39), "n/a"]


def test_sft(run, export):
    receipt = export("sft", run)
    assert receipt["result"]["left_out"] == {
        "below min_reward=1": 4,
        "with a malformed tool call": 1,
        "masked": 1,
        "truncated": 1,
        "not plain chat": 3,
        "failed": 1,
    }
    rows = lines(receipt["output"])
    assert sorted(row["messages"][-1]["content"] for row in rows) == ["4", "hello", "hello", "sorry"]
    call = {"id": "call00000", "type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 2}}}
    assert rows[1]["messages"] == [
        {"role": "user", "content": "Add 2 and 2"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call00000", "name": "add", "content": "4"},
        {"role": "assistant", "content": "4", "reasoning_content": "It said 4."},
    ]
    assert json.loads(rows[1]["tools"])[0]["function"]["parameters"]["required"] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "count"), [({"min_reward": 0.5}, 5), ({"max_reward": 0}, 3), ({"include_truncated": True}, 5)]
)
def test_sft_options(run, options, count):
    assert Sft(**options).export(StoredRun(run), Path("out.jsonl"))["rows"] == count


def test_dpo(run, export):
    pairs = {row["prompt"][0]["content"]: row for row in lines(export("dpo", run)["output"])}
    assert {ask: (row["chosen"][-1]["content"], row["rejected"][-1]["content"][:4]) for ask, row in pairs.items()} == {
        "Greet": ("hello", "hi"),
        "Add 2 and 2": ("4", "5"),
        "Misbehave": ("sorry", "=cmd"),
    }


@pytest.mark.parametrize("sign", [1, -1])
def test_dpo_agrees_with_brute_force(sign):
    draw = random.Random(0)
    rows = [(draw.randrange(60), f"reply {number}", draw.choice([0, 0.5, 1]), {}) for number in range(200)]
    expected = set()
    for task in range(60):
        own = [row for row in rows if row[0] == task]
        if len({row[2] for row in own}) > 1:
            expected.add((f"task {task}", *(end(own, key=lambda row: sign * row[2])[1] for end in (max, min))))
    Dpo(lower_is_better=sign < 0).export(stored(rows), Path("out.jsonl"))
    found = [tuple(row[part][0]["content"] for part in ("prompt", "chosen", "rejected")) for row in lines("out.jsonl")]
    assert sorted(found) == sorted(expected)


def test_dpo_pairs_neither_one_reply_with_itself_nor_two_prompts():
    other = {"responses_create_params": {"input": "another prompt"}}
    run = stored([(0, "same", 0, {}), (0, "same", 1, {}), (1, "a", 0, {}), (1, "b", 1, other)])
    with pytest.raises(GymError, match="1 tasks with one reply graded two ways, 2 tasks without two different"):
        Dpo().export(run, Path("out.jsonl"))


def test_nemo_gyms_runs(recorded, tmp_path):
    for folder, (scored, failed) in recorded.items():
        run, out = StoredRun(folder), tmp_path / "out"
        assert Atif().export(run, folder)["trajectories"] == scored
        assert InspectLog().export(run, out) == {"samples": scored + failed, "errors": failed}
        assert Csv().export(run, out)["rows"] == Parquet().export(run, out)["rows"] == scored + failed
        assert Sft().export(run, out)["rows"] == sum(row["reward"] == 1 for row in lines(run.path))
    rewards = {}
    for row in lines("mcqa/rollouts.jsonl"):
        rewards.setdefault(row["_ng_task_index"], set()).add(row["reward"])
    assert Dpo().export(StoredRun("mcqa"), out)["rows"] == sum(len(one) > 1 for one in rewards.values())


def test_training_data_follows_each_environments_direction(run):
    def replies(exporter, column):
        exporter.export(StoredRun(run), Path("out.jsonl"))
        return sorted(row[column][-1]["content"][:4] for row in lines("out.jsonl"))

    record = json.loads((run / "rollouts_run.json").read_text())
    record["environments"]["Other"] = {"higher_is_better": False}
    (run / "rollouts_run.json").write_text(json.dumps(record))
    best = replies(Dpo(), "chosen")
    assert (best, replies(Sft(max_reward=9), "messages")) == (["4", "hell", "sorr"], ["4", "hell", "hell", "sorr"])
    record["environments"]["Quiz"]["higher_is_better"] = False
    (run / "rollouts_run.json").write_text(json.dumps(record))
    assert replies(Dpo(), "chosen") == replies(Sft(), "messages") == ["5", "=cmd", "hi"]
    assert replies(Dpo(lower_is_better=False), "chosen") == best
    assert replies(Sft(max_reward=0.5), "messages") == ["5", "=cmd", "four", "hi"]


def test_token_ids_are_in_each_calls_step_and_in_no_table(tmp_path):
    def ids(first):
        return {"prompt_token_ids": [first, 2], "generation_token_ids": [3], "generation_log_probs": [-0.5]}

    output = [{"role": "assistant", "content": "a\n  1", **ids(7)}, {"type": "web_search_call", **ids(8)}]
    output[0]["routed_experts"] = [[[1, 5]]]
    run = stored([(0, "", 1, {"response": {"output": output}})])
    Atif().export(run, tmp_path)
    text = Path("0-0.json").read_text()
    _, first, second = json.loads(text)["steps"]
    assert first["metrics"] == {"prompt_token_ids": [7, 2], "completion_token_ids": [3], "logprobs": [-0.5]}
    assert (first["message"], second["extra"]) == ("a\n  1", {"items": [{"type": "web_search_call"}]})
    assert "[8,2" in text
    Csv().export(run, Path("out.csv"))
    assert "token_ids" not in Path("out.csv").read_text()
    assert "routed_experts" not in Path("out.csv").read_text()


def test_environments_that_share_task_indices_are_kept_apart(fanned_out, export):
    files = Path(export("atif", fanned_out)["output"]).glob("*.json")
    found = {file.name: json.loads(file.read_bytes())["trajectory_id"] for file in files}
    assert found == {"Exam-0-0.json": "fan:Exam:0:0", "Quiz-0-0.json": "fan:Quiz:0:0"}
    with zipfile.ZipFile(export("inspect", fanned_out)["output"]) as log:
        assert sorted(one["id"] for one in json.loads(log.read("summaries.json"))) == ["Exam-0", "Quiz-0"]


def test_what_a_control_agent_says_is_no_training_data(gym):
    evaluate(environment="exact_match", agent="noop", input=[{"input": "?", "answer": "Did nothing."}], output="out")
    assert "1 by the agent noop" in gym("eval", "export", "sft", "out", status=1).stderr
