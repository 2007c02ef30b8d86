"""What a release has stored opens whole in every later one. `store.sh` has made each folder of `stored`."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from gym_core import Collector, StoredRun, evaluate, read_rollouts

HERE = Path(__file__).parent
RUN = ("eval", "run", "--model-type", "parrot", "--num-repeats", "2", "--json")


@pytest.fixture(autouse=True, params=sorted(one.name for one in (HERE / "stored").iterdir()))
def sample(request, _isolated, monkeypatch):
    shutil.copytree(HERE / "stored" / request.param, ".", dirs_exist_ok=True)
    shutil.copytree(HERE / "plugin", "plugin")
    monkeypatch.setenv("GYM_CACHE_DIR", "cache")


def test_a_run_is_read_whole():
    run = StoredRun("run")
    scored = sorted(read_rollouts("run"), key=lambda one: (one.task_index, one.rollout_index))
    assert [(one.task.answer, one.response.text, one.reward) for one in scored[::2]] == [
        ("one", "one", 1),
        ("2", "two", 0),
    ]
    first = scored[0]
    assert (first.verdict.components, first.verdict.details) == ({"short": 1}, {"said": "one"})
    assert [item["type"] for item in first.response.output] == ["function_call", "function_call_output", "message"]
    assert (first.steps, first.stop_reason, [call.input_tokens for call in first.calls]) == (2, "completed", [5, 5])
    failed = [(one.failure.stage, one.failure.message) for one in read_rollouts("run/rollouts_failures.jsonl")]
    assert failed == [("model", "away")] * 2
    assert (run.record["summary"]["mean_reward"], len(list(run.inputs()))) == (0.5, 6)
    assert run.metrics("echo").scores == {"accuracy": "reward"}


def test_a_run_resumes_and_its_receipt_holds_until_then(gym):
    assert "already sent" in gym("eval", "export", "counter", "run", status=1).stderr
    before = Path("run/rollouts.jsonl").read_bytes()
    summary = json.loads(gym(*RUN, "--environment", "echo", "--output", "run", "--resume").stdout)
    assert (summary["scored"], summary["usage"]["policy"]["input_tokens"]) == (6, 60)
    assert Path("run/rollouts.jsonl").read_bytes().startswith(before)


def test_stored_turns_are_graded_without_the_model(gym, monkeypatch):
    if not Path("ungraded").exists():
        pytest.skip("format 1 stored no turns")
    monkeypatch.setenv("AWAY", "1")
    assert len(Path("ungraded/rollouts_open_turns.log").read_bytes().splitlines()) == 12
    summary = json.loads(gym(*RUN, "--environment", "echo", "--output", "ungraded", "--resume").stdout)
    assert (summary["scored"], summary["restarts"], summary["usage"]["policy"]["input_tokens"]) == (6, 0, 60)


def test_tokens_images_and_a_streams_state(monkeypatch):
    if not Path("tokens").exists():
        pytest.skip("formats 1 and 2 stored them whole in each row")
    sample = runpy.run_path(str(HERE / "training_sample.py"))
    [collected] = read_rollouts("collected")
    with Collector(**sample["SETTINGS"]) as collector:
        groups = collector.groups(max_lag=0, state=json.loads(Path("stream-state.json").read_text()))
        later = [next(groups).rollouts[0] for _ in range(2)]
    assert sorted((one.task.n, one.policy_version) for one in (collected, *later)) == [(0, 4), (1, 4), (2, 4)]
    monkeypatch.setenv("AWAY", "1")
    assert evaluate(**sample["SETTINGS"], output="tokens", resume=True).scored == 3
    for rollout in (collected, *read_rollouts("tokens")):
        assert rollout.request.input[0]["content"][0]["image_url"] == sample["IMAGE"]
        assert [item["prompt_token_ids"] for item in rollout.response.output[::2]] == [[*range(n)] for n in (2, 6, 10)]


def test_a_shard_joins_a_new_one(gym):
    alone = json.loads(gym("eval", "aggregate", "shard", "--output", "alone", "--json", status=1).stdout)
    assert (alone["requested"], alone["absent_shards"]) == (6, ["1/2"])
    gym(*RUN, "--environment", "echo", "--shard", "1/2", "--output", "other")
    joined = json.loads(gym("eval", "aggregate", "shard", "other", "--output", "joined", "--json").stdout)
    assert (joined["status"], joined["scored"], joined["absent_shards"]) == ("finished", 6, [])


@pytest.mark.parametrize(
    "tasks",
    [
        ("--benchmark", "echoes"),
        ("--environment", "echo", "--input", "shelf://words/tasks.jsonl"),
        ("--environment", "echo", "--input", "collated/train.jsonl"),
    ],
)
def test_prepared_data_runs_with_its_source_away(gym, monkeypatch, tasks):
    monkeypatch.setenv("AWAY", "1")
    summary = json.loads(gym(*RUN, *tasks, status=1).stdout)
    assert (summary["requested"], summary["scored"], summary["mean_reward"]) == (6, 4, 0.5)


def test_pulled_tasks_are_not_pulled_again(gym):
    pulled = gym("dataset", "pull", "file:///tmp/sample/repository", "--name", "pulled", "--json")
    assert json.loads(pulled.stdout)["tasks"]["greet"]["git_url"] == "file:///tmp/sample/repository"


def test_a_job_record_and_its_status_file(gym):
    status = json.loads(gym("eval", "status", "job", "--json").stdout)
    [run] = status["runs"]
    assert status["gym_job_id"].startswith("gym-job-")
    assert (run["name"], run["status"], run["job_id"]) == ("echo", "finished", "1")
    assert [(one["expected"], one["completed"]) for one in run["agents"].values()] == [(6, 6)]


def test_a_plugin_index_is_read_from_its_catalogue_and_from_its_wheel(gym):
    if not Path("index").exists():
        pytest.skip("format 1 had no indexes")
    for _ in range(2):
        found = json.loads(gym("search", "shared", "--index", "index", "--json").stdout)[0]
        stated = found["index"]["publisher_says"]
        assert (found["name"], stated["tasks"], stated["checks"]["passed"], stated["audit"]["cheats"]) == (
            "shared",
            5,
            8,
            99,
        )
        Path("index/gym-catalog.json").unlink(missing_ok=True)
