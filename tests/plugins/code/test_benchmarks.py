import base64
import json
import pickle
import zlib
from pathlib import Path

import pytest

import gym_core
from gym_plugins.environments.code import benchmarks

SOURCES = {"human_eval": "data/humaneval/HumanEval.jsonl.gz", "mbpp": "data/mbpp/sanitized-mbpp.json"}


def write(name, rows):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def replay(gym, replies, *arguments):
    write("replies.jsonl", [{"response": reply} for reply in replies])
    model = ["--model-type", "replay", "--model", "replies.jsonl", "+model_options.match=order"]
    gym("eval", "run", *arguments, *model, "--output", "out.jsonl")
    return sorted(gym_core.read_rollouts("out.jsonl"), key=lambda rollout: rollout.task_index)


def reply(row, form):
    if form == "empty" and "code" in row:
        return "\n".join(f"def {name}(*arguments):\n    pass" for name in benchmarks.mbpp(row)["entry_point"])
    if "code" in row:
        return f"```python\n{row['code']}\n```"
    body = "    pass\n" if form == "empty" else row["canonical_solution"]
    return body if form == "body" else f"```python\n{row['prompt']}{body}```"


@pytest.mark.parametrize(
    ("name", "form", "count", "passed"),
    [
        ("human_eval", "body", 40, 40),
        ("mbpp", "whole", 20, 20),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("human_eval", "whole", 164, 164),
                ("human_eval", "body", 164, 164),
                ("human_eval", "empty", 164, 0),
                ("mbpp", "whole", 427, 427),
                ("mbpp", "empty", 427, 0),
            ]
        ),
    ],
)
@pytest.mark.slow
def test_reference_solutions_pass_and_empty_bodies_do_not(gym, shared, name, form, count, passed):
    source = shared / SOURCES[name]
    gym("eval", "prepare", "--benchmark", name, "--source", source)
    replies = [reply(row, form) for row in gym_core.read_rows(source)]
    rollouts = replay(gym, replies, "--benchmark", name, "--limit", count, "--concurrency", 256)
    assert [(one.task_index, one.verdict) for one in rollouts if one.reward != bool(passed)] == []
    assert len(rollouts) == count


def test_mbpps_test_split(shared):
    assert sum(benchmarks.mbpp_test(row) is not None for row in gym_core.read_rows(shared / SOURCES["mbpp"])) == 257


def contest_row(public, private, function=None):
    tests = [[{"input": one, "output": other, "testtype": "stdin"}] for one, other in (public, private)]
    return {
        "question_id": "a1",
        "platform": "atcoder",
        "contest_date": "2025-01-04T00:00:00",
        "difficulty": "easy",
        "question_content": "Add two numbers.",
        "starter_code": f"class Solution:\n    def {function}(self, a: int, b: int) -> int:\n  " if function else "",
        "public_test_cases": json.dumps(tests[0]),
        "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests[1])))).decode(),
        "metadata": json.dumps({"func_name": function} if function else {}),
    }


def test_livecodebench_runs_public_and_private_tests_of_both_kinds(gym):
    program, function = contest_row(("1 2", "3"), ("5 6", "11")), contest_row(("1\n2", "3"), ("5\n6", "11"), "add")
    write("source.jsonl", [program, function, program | {"question_id": "a2", "question_content": "Sum them."}])
    gym("eval", "prepare", "--benchmark", "livecodebench", "--source", "source.jsonl", "--allow-unpinned")
    replies = ["print(sum(map(int, input().split())))", "class Solution:\n  def add(self, a, b): return add(a, b)"]
    flags = ["--benchmark", "livecodebench", "--num-repeats", 1, "--allow-unpinned"]
    rollouts = replay(gym, [*replies, "print(3)"], *flags)
    assert [rollout.reward for rollout in rollouts] == [1, 1, 0]
    assert "def add(self" in rollouts[1].request.input[-1]["content"]


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    private = base64.b64encode(zlib.compress(pickle.dumps(Toucher()))).decode()
    with pytest.raises(ValueError, match="pickle of one string"):
        benchmarks.livecodebench(contest_row(("", ""), ("", "")) | {"private_test_cases": private})
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("text", "tests", "result"),
    [
        ("```\nprint(2.0, '07')\nexit(3)\n```", {"inputs": [""], "outputs": ["2 7"]}, [True]),
        ("```\nprint(1 // int(input()))\n```", {"inputs": ["1", "0", "1"], "outputs": ["1"] * 3}, [True, -4]),
        ("```\ndef f(): return 1.000001, 2\n```", {"inputs": [""], "outputs": ["[1, 2]"], "fn_name": "f"}, [True]),
        ("print(1)", {"inputs": [""], "outputs": ["1"]}, None),
    ],
)
def test_code_gens_rules(play, text, tests, result):
    rollout = play("code_gen", text, task={"input": "Go.", "verifier_metadata": {"unit_tests": tests}})
    assert (rollout.verdict.details["result"], rollout.reward) == (result, float(result == [True]))


@pytest.mark.full
def test_code_gen_gives_the_recorded_rewards(gym, nemo_gym_wheel):
    data = nemo_gym_wheel / "resources_servers/code_gen/data"
    model = ["--model-type", "replay", "--model", data / "example_rollouts.jsonl"]
    gym(
        "eval",
        "run",
        "--resources-server",
        "code_gen",
        "--input",
        data / "example.jsonl",
        *model,
        "--output",
        "o.jsonl",
    )
    ours, theirs = (
        {row["extracted_model_code"]: (row["reward"], row["result"]) for row in gym_core.read_rows(path)}
        for path in (Path("o.jsonl"), data / "example_rollouts.jsonl")
    )
    assert ours == theirs
