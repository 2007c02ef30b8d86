"""Each export, as its own project's client reads it."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

HARBOR = """
import json, pathlib, sys
from harbor.utils.trajectory_validator import TrajectoryValidator
found = {}
for file in (file for folder in sys.argv[1:] for file in pathlib.Path(folder).glob("*.json")):
    validator = TrajectoryValidator()
    found[str(file)] = validator.validate(file) or validator.get_errors()
print(json.dumps(found))
"""
INSPECT = """
import json, sys
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample, read_eval_log_sample_summaries
found = []
for folder in sys.argv[1:]:
    (info,) = list_eval_logs(folder)
    log, sample = read_eval_log(info), read_eval_log_sample(info, 1, 2 if folder == "run" else 1)
    errors = sum(bool(one.error) for one in log.samples)
    found.append({
        "counts": [len(log.samples), len(read_eval_log_sample_summaries(info)), errors],
        "mean": log.results.scores[0].metrics["mean"].value,
        "sample": [[one.role for one in sample.messages], sample.output.completion, sample.target],
    })
print(json.dumps(found))
"""
DATASETS = """
import json, sys, datasets
chunks = {"chunksize": int(sys.argv[1])}
kinds = {"csv": ("csv", {}), "parquet": ("parquet", {}), "jsonl": ("json", chunks)}
found = []
for file in sys.argv[2:]:
    kind, options = kinds[file.rpartition(".")[2]]
    found.append(list(datasets.load_dataset(kind, data_files=file, split="train", cache_dir="cache", **options)))
print(json.dumps(found))
"""
INSPECT_SCORES = """
import json, sys
from inspect_ai.log import read_eval_log, read_eval_log_sample, read_eval_log_sample_summaries
from inspect_ai.log._headline import headline_metric
log, sample = read_eval_log(sys.argv[1]), read_eval_log_sample(sys.argv[1], json.loads(sys.argv[2]), 1)
headline = headline_metric(log)
print(json.dumps({
    "counts": [len(log.samples), len(read_eval_log_sample_summaries(sys.argv[1]))],
    "headline": [headline.score.name, headline.metric.value],
    "scores": {name: one.value for name, one in sample.scores.items()},
    "turns": [[one.text, one.metadata] for one in sample.messages if one.role == "assistant"],
}))
"""
MLFLOW = """
import json, sys, mlflow
client = mlflow.MlflowClient(sys.argv[1])
runs = client.search_runs([client.get_experiment_by_name(sys.argv[2]).experiment_id], run_view_type=3)
print(json.dumps({one.info.run_name: {
    "state": [one.info.status, one.info.lifecycle_stage], "metrics": one.data.metrics, "params": one.data.params,
    "files": one.info.status == "FINISHED" and client.download_artifacts(one.info.run_id, ""),
} for one in runs}))
"""


def test_harbor_accepts_every_trajectory(run, recorded, export, ask_peer):
    found = ask_peer(HARBOR, *(export("atif", one)["output"] for one in (run, *recorded)))
    assert list(found.values()) == [True] * 31


def test_inspect_reads_the_log(run, recorded, export, ask_peer):
    for one in (run, *recorded):
        export("inspect", one)
    ours, *theirs = ask_peer(INSPECT, run, *recorded)
    assert ours == {
        "counts": [15, 15, 1],
        "mean": 9.5 / 13,
        "sample": [["user", "assistant", "tool", "assistant"], "4", "4"],
    }
    assert [one["counts"] for one in theirs] == [[6, 6, 0], [8, 8, 0], [4, 4, 1]]
    assert theirs[1]["mean"] == 0.375


def test_datasets_loads_the_rest(run, recorded, export, ask_peer):
    receipts = [export(name, one) for one in (run, "mcqa") for name in ("csv", "parquet", "sft", "dpo")]
    loaded = ask_peer(DATASETS, 10 << 20, *(one["output"] for one in receipts))
    assert [len(rows) for rows in loaded] == [one["result"]["rows"] for one in receipts]
    for rows in loaded[:2]:
        assert sum(row["reward"] or 0 for row in rows) == 9.5
        assert rows[0]["environment"] == "Quiz"
    for rows, receipt in zip(loaded[2:4], receipts[2:4], strict=True):
        assert rows == [json.loads(line) for line in Path(receipt["output"]).read_bytes().splitlines()]


def test_harbor_accepts_step_rewards_and_players(shaped, self_play, versus, export, ask_peer):
    found = ask_peer(HARBOR, *(export("atif", one)["output"] for one in (shaped, self_play, versus)))
    assert list(found.values()) == [True] * 22


def test_inspect_reads_parts_and_players(shaped, versus, export, ask_peer):
    found = ask_peer(INSPECT_SCORES, export("inspect", shaped)["output"], 1)
    assert (found["counts"], found["headline"]) == ([15, 15], ["Search", 9 / 13])
    assert (found["scores"]["Search"], found["scores"]["Search/total"]) == (1, 0.95)
    assert found["turns"] == [["", {"step_reward": -0.05}], ["", {"step_reward": 0}]]
    assert ask_peer(INSPECT_SCORES, export("inspect", versus)["output"], '"0-south"') == {
        "counts": [8, 8],
        "headline": ["Duel", 0.5],
        "scores": {"Duel/players/south": 1},
        "turns": [["rival as south: 2", None]],
    }


def test_datasets_loads_parts_and_players(shaped, self_play, export, ask_peer):
    receipts = [export(name, one) for name in ("csv", "parquet", "sft", "dpo") for one in (shaped, self_play)]
    loaded = ask_peer(DATASETS, 10 << 20, *(one["output"] for one in receipts))
    for searches, duels in (loaded[:2], loaded[2:4]):
        assert sum(row["parts.verify"] or 0 for row in searches) == 9
        assert sum(row["players.north.reward"] for row in duels) == pytest.approx(1.2)
    for rows, receipt in zip(loaded[4:], receipts[4:], strict=True):
        written = [json.loads(line) for line in Path(receipt["output"]).read_bytes().splitlines()]
        assert json.loads(json.dumps(rows), parse_float=lambda text: pytest.approx(float(text))) == written


def test_datasets_loads_a_file_whose_first_tool_call_comes_late(run, export, ask_peer):
    rows = (run / "rollouts.jsonl").read_bytes().splitlines(keepends=True)
    repeats = [json.dumps(json.loads(rows[0]) | {"_ng_rollout_index": 100 + n}).encode() + b"\n" for n in range(200)]
    Path("long.jsonl").write_bytes(b"".join(repeats + rows[1:]))
    (loaded,) = ask_peer(DATASETS, 20_000, export("sft", "long.jsonl")["output"])
    assert len(loaded) == 203


def test_mlflow_holds_the_run_and_not_one_that_failed(
    run, recorded, versus, gym, export, write, ask_peer, mlflow_server
):
    write({"env.yaml": f"mlflow_tracking_uri: {mlflow_server}\nmlflow_experiment_name: trial"})
    for one in (run, versus, "mcqa_one_failure"):
        export("mlflow", one)
    assert "already sent" in gym("eval", "export", "mlflow", run, status=1).stderr
    found = ask_peer(MLFLOW, mlflow_server, "trial")
    ours, theirs = found["run"], found["mcqa_one_failure"]
    assert ours["state"] == theirs["state"] == ["FINISHED", "active"]
    assert ours["metrics"]["summary/Quiz/mean_reward"] == 9.5 / 13
    assert ours["metrics"]["Quiz_simple_agent/pass_at_1/accuracy"] > 0
    assert ours["params"]["environments.Quiz.num_repeats"] == "3"
    assert Path(ours["files"], "rollouts.jsonl").read_bytes() == (run / "rollouts.jsonl").read_bytes()
    assert found["versus"]["metrics"]["summary/Duel/parts/steps/mean"] == pytest.approx(-0.2)
    assert found["versus"]["metrics"]["summary/Duel/players/south/mean"] == 0.5
    assert theirs["metrics"]["summary/mcqa/failed"] == 1
    assert theirs["metrics"]["key_metrics/mcqa_simple_agent/mean/reward"] == pytest.approx(2 / 3)

    Path("store").rename("full")
    Path("store").touch()  # Now the server takes the run and its metrics, but can store no file.
    gym("eval", "export", "mlflow", "mcqa", status=1, env=os.environ | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"})
    assert not Path("mcqa/rollouts_mlflow_export_done").exists()
    Path("store").unlink()
    Path("full").rename("store")
    assert ask_peer(MLFLOW, mlflow_server, "trial")["mcqa"]["state"] == ["FAILED", "deleted"]


@pytest.mark.usefixtures("loopback_only")
def test_mlflow_is_given_the_token_and_a_refusal_does_not_show_it(run, gym, serve):
    server = serve(None)

    class Refusing(server.RequestHandlerClass):
        def do_GET(self):
            self.answer(403, {"error_code": "PERMISSION_DENIED", "message": f"not {self.headers['Authorization']}"})

    server.RequestHandlerClass = Refusing
    options = [f"+mlflow_tracking_uri={server.url}", "+mlflow_tracking_token=hunter2hunter2"]
    assert "not Bearer ****" in gym("eval", "export", "mlflow", run, *options, status=1).stderr


@pytest.mark.usefixtures("loopback_only")
@pytest.mark.parametrize("variables", [["TOKEN"], ["USERNAME", "PASSWORD"]])
def test_mlflows_variables_go_only_to_the_server_in_its_own_variable(run, gym, serve, monkeypatch, variables):
    own, other, sent = serve(None), serve(None), {}

    class Refusing(own.RequestHandlerClass):
        def do_GET(self):
            sent[self.server] = "Authorization" in self.headers
            self.answer(401, b"Who are you?")

    own.RequestHandlerClass = other.RequestHandlerClass = Refusing
    monkeypatch.setenv("MLFLOW_TRACKING_URI", own.url)
    for name in variables:
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", "hunter2hunter2")
    for server in (own, other):
        refusal = gym("eval", "export", "mlflow", run, f"+mlflow_tracking_uri={server.url}", status=1).stderr
        assert ("deliberately not sent" in refusal) == (server is other)
    assert sent == {own: True, other: False}


@pytest.mark.usefixtures("loopback_only")
def test_wandb_writes_the_run_offline(run, recorded, export, wandb_records):
    key = "0123456789abcdef" * 2 + "01234567"
    receipt = export("wandb", run, "+wandb_mode=offline", "+wandb_project=trial", f"+wandb_api_key='{key}'")
    folder = Path(receipt["output"], "wandb/latest-run")
    records = list(wandb_records(folder / f"run-{receipt['result']['run_id']}.wandb"))
    assert [(one.run.project, one.run.display_name) for one in records if one.HasField("run")] == [("trial", "run")]
    assert [one.exit.exit_code for one in records if one.HasField("exit")] == [0]
    logged = {"/".join(item.nested_key) or item.key: item.value_json for one in records for item in one.history.item}
    assert float(logged["summary/Quiz/mean_reward"]) == 9.5 / 13
    (table,) = (json.loads(file.read_text()) for file in folder.glob("files/media/table/*"))
    assert sorted(str(row[3]) for row in table["data"]).count("None") == 2 and len(table["data"]) == 15
    assert (folder / "files/rollouts.jsonl").read_bytes() == (run / "rollouts.jsonl").read_bytes()
    assert [file for file in run.rglob("*") if file.is_file() and key.encode() in file.read_bytes()] == []

    receipt = export("wandb", "mcqa_one_failure", "+wandb_mode=offline", "+upload_rollouts=false")
    sent = Path(receipt["output"], "wandb/latest-run/files")
    assert [file.name for file in sent.iterdir()] == ["rollouts_aggregate_metrics.json"]


@pytest.mark.usefixtures("loopback_only")
def test_wandb_has_the_parts_and_a_row_for_each_player(versus, export, wandb_records):
    receipt = export("wandb", versus, "+wandb_mode=offline")
    folder = Path(receipt["output"], "wandb/latest-run")
    records = wandb_records(folder / f"run-{receipt['result']['run_id']}.wandb")
    logged = {"/".join(item.nested_key) or item.key: item.value_json for one in records for item in one.history.item}
    assert [float(logged[f"summary/Duel/{name}/mean"]) for name in ("parts/verify", "players/south")] == [0.5, 0.5]
    (table,) = (json.loads(file.read_text()) for file in folder.glob("files/media/table/*"))
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    shown = ("player", "role", "reward", "parts/verify", "step_rewards", "prompt", "response")
    assert [[row[name] for name in shown] for row in rows if (row["task_index"], row["rollout_index"]) == (0, 1)] == [
        ["north", "policy", 0.7, 1, "[-0.3, 0.0]", "north's secret", "bidder as north: 3"],
        ["south", "south", 0, None, None, "south's secret", "rival as south: 2"],
    ]


@pytest.mark.usefixtures("loopback_only")
def test_wandb_leaves_nothing_when_it_is_refused_or_disabled(run, gym, serve):
    server, before = serve(lambda body: (401, {"errors": [{"message": "no such key"}]})), sorted(run.iterdir())
    environment = os.environ | {"WANDB_BASE_URL": server.url.removesuffix("/v1"), "WANDB_API_KEY": "a" * 40}
    assert "failed" in gym("eval", "export", "wandb", run, status=1, env=environment).stderr
    assert server.requests
    assert (
        "disabled" in gym("eval", "export", "wandb", run, status=1, env=environment | {"WANDB_MODE": "disabled"}).stderr
    )
    assert sorted(run.iterdir()) == before
