import hashlib
import itertools
import json
import shutil
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from gym_core import Environment, GymError, Verdict, read_rows
from gym_core.config.settings import Settings
from gym_core.datasets.materialize import Destination, Materializer, Source


def tasks(letters):
    return [{"input": letter} for letter in letters]


def order(done):
    return " ".join(f"{row['input']}{row['_ng_task_index']}:{row['_ng_rollout_index']}" for row in done.inputs)


@pytest.mark.parametrize(
    ("letters", "settings", "expected"),
    [
        ("abc", {"limit": 2, "num_repeats": 2}, "a0:0 a0:1 b1:0 b1:1"),
        ("aabbcc", {"limit": 2}, "a0:0 a0:1 b1:0 b1:1"),
        ("ab", {"limit": 9}, "a0:0 b1:0"),
        ("aba", {"num_repeats": 2}, "a0:0 a0:1 b1:0 b1:1 a0:2 a0:3"),
        ("ab", {"num_repeats": 3, "interleave_repeats": True}, "a0:0 b1:0 a0:1 b1:1 a0:2 b1:2"),
        ("aabb", {"interleave_repeats": True}, "a0:0 b1:0 a0:1 b1:1"),
        ("aab", {"num_repeats": 2, "interleave_repeats": True}, "a0:0 b1:0 a0:1 b1:1 a0:2 a0:3"),
    ],
)
def test_tasks_become_rollouts(letters, settings, expected, run, parrot):
    done = run(tasks(letters), **settings)
    assert order(done) == expected
    assert [request.input[0]["content"] for request in parrot.requests] == [word[0] for word in expected.split()]


def test_a_limit_ends_an_endless_source(run):
    assert run(({"input": str(n)} for n in itertools.count()), limit=3).summary.scored == 3


def test_rows_may_bring_their_task_index(run):
    rows = [{"input": letter, "_ng_task_index": index} for letter, index in zip("abc", (70, 5, 70), strict=True)]
    assert order(run(rows)) == "a70:0 b5:0 c70:1"


@pytest.mark.parametrize("indices", [(0, 0, 1), (1, 1, 0), (0, 0, 7)])
def test_a_task_with_its_own_index_has_its_own_number_of_repeats(indices):
    materializer = Materializer(Settings(num_repeats=2), None)
    target = Destination(name="any", agent_ref="any", schema=None, prompt=None, repeats=1)
    rows = [("row", {"input": "a", "_ng_task_index": index}) for index in indices]
    assert len(list(materializer.lines([Source("The input", rows, lambda row: target)]))) == 6
    assert [materializer.repeats_of(("any", index)) for index in indices] == [4, 4, 2]


def test_materialized_inputs_can_be_run_again(run):
    first = run(tasks("ab"), num_repeats=2)
    assert order(run("out/rollouts_materialized_inputs.jsonl")) == order(first)


def test_each_repeat_gets_its_seed_beside_other_metadata(run, parrot):
    params = {"input": "a", "metadata": {"team": "x", "extra_body": '{"top_k": 5}'}}
    run([{"responses_create_params": params}], num_repeats=2, num_repeats_add_seed=True)
    assert [request.metadata for request in parrot.requests] == [
        {"team": "x", "extra_body": json.dumps({"top_k": 5, "seed": seed})} for seed in (0, 1)
    ]


def test_the_runs_sampling_is_laid_over_the_rows(run, parrot):
    run([{"responses_create_params": {"input": "a", "temperature": 1, "top_p": 0.5}}], temperature=0)
    assert (parrot.requests[0].temperature, parrot.requests[0].top_p) == (0, 0.5)


def test_a_task_id_depends_on_the_row_alone(run):
    expected = hashlib.sha256(b'{"answer":"4","input":"2+2","responses_create_params":null}').hexdigest()[:16]
    assert run([{"input": "2+2", "answer": "4"}]).rollouts[0].task_id == expected
    stamped = {"answer": "4", "agent_ref": {"name": "x"}, "task_source": "y", "input": "2+2"}
    other, same = run([{"input": "2+2", "answer": 4}, stamped], prompt_config={"user": "Q {input}"}, top_p=1).rollouts
    assert same.task_id == expected != other.task_id


def test_task_fields_never_replace_the_rollouts_own(run):
    class Grader(Environment):
        def verify(self, task, response):
            return Verdict(float(task.reward == 99), details={"level": "graded"})

    row = {"input": "a", "reward": 99, "response": "gold", "mask_sample": True, "level": "easy", "id": 7}
    done = run([row], environment=Grader)
    (stored,) = read_rows("out/rollouts.jsonl")
    assert (stored["reward"], stored["mask_sample"], stored["level"], stored["id"]) == (1, False, "graded", 7)
    assert dict(done.rollouts[0].task) == row
    assert (done.rollouts[0].response.text, done.summary.mean_reward) == ("a", 1)


class Typed(Environment):
    class TaskData(BaseModel):
        answer: int

    def verify(self, task, response):
        return float(task.answer == 4)


def test_a_schema_parses_fields_wherever_they_stand(run):
    rows = [{"input": "a", "answer": "4"}, {"input": "b", "verifier_metadata": {"answer": 4}}]
    assert run(rows, environment=Typed).summary.mean_reward == 1
    with pytest.raises(GymError, match=r"row 3: 'answer' is missing\. Is it the field 'anser'\?"):
        run([*rows, {"input": "c", "anser": 4}], environment=Typed)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b", "a row should be a dict"),
        ({"input": 5}, "text or a list of messages"),
        ({"input": [{"role": "human", "content": "b"}]}, "message 1 needs a 'role'"),
        ({"input": [{"role": "user"}]}, "message 1 needs a 'content'"),
        ({"input": "b", "_ng_task_index": 1}, "only some rows have '_ng_task_index'"),
        ({"input": "b", "_ng_task_index": "1"}, "should be a whole number"),
        ({"input": "b", 1: 2}, "with string keys"),
        ({"input": "b", "responses_create_params": {"top_p": 2}}, "'top_p'"),
        ({"responses_create_params": "b"}, "should be a JSON object"),
        ({"responses_create_params": {"input": "b", "max_tokens": 5}}, "Did you mean 'max_output_tokens'"),
        ({"responses_create_params": {"input": "b", "temperature": -1}}, "'temperature'"),
        ({"responses_create_params": {"input": "b", "tools": [{}]}}, "tool 1 needs a 'name'"),
    ],
)
def test_a_bad_row_stops_the_run_before_it_starts(row, message, run, parrot):
    with pytest.raises(GymError, match=f"^The input, row 2: .*{message}"):
        run([{"input": "a"}, row])
    assert not parrot.requests


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize(("count", "repeats"), [(1, 10**9), (1, 10**30), (101, 10**5)])
def test_too_many_rollouts_are_refused_before_any_is_written(count, repeats, interleave):
    lines = materialized(range(count), num_repeats=repeats, interleave_repeats=interleave)
    with pytest.raises(GymError, match="more than 10,000,000 rollouts"):
        next(lines)


def test_the_limit_on_rollouts_is_that_of_a_shard():
    assert next(materialized(range(200), num_repeats=10**5, shard="0/2"))


def test_inputs_that_cannot_fit_on_the_disk_are_refused_before_any_is_written(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(total=10**10, free=10**9))
    assert next(materialized("a", num_repeats=10**6))
    with pytest.raises(GymError, match=r"The inputs of 2,000,000 rollouts take 2\.\d GB, and .* has 1\.0 GB free"):
        next(materialized(["a", "b" * 1000], num_repeats=10**6))


def materialized(texts, **settings):
    target = Destination(name="any", agent_ref="any", schema=None, prompt=None, repeats=1)
    rows = [("row", {"input": str(text)}) for text in texts]
    return Materializer(Settings(**settings), None).lines([Source("The input", rows, lambda row: target)])
