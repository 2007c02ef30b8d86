"""Logging a run as it goes: with a stand-in for a client that misbehaves, and with the real clients."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import pytest

from gym_core import Environment, Model, Response, evaluate, text_of

TOKEN = "0123456789abcdef" * 2 + "01234567"
REPLY = {"choices": [{"message": {"role": "assistant", "content": "b"}, "finish_reason": "stop"}]}
REPLAY = ["eval", "run", "--environment=exact_match", "--input=t.jsonl", "--model-type=replay", "--model=t.jsonl"]


class Echo(Environment):
    def verify(self, task, response):
        if response.text == "crash":
            raise RuntimeError("the grader broke")
        return float(response.text != "wrong")


class Waiter(Model):
    """Repeats each prompt. If one of its `steps` has that name, it first calls that, while the run is still going."""

    def __init__(self, **steps):
        super().__init__()
        self.steps = steps

    async def respond(self, request):
        prompt = text_of(request.input[-1]["content"])
        if prompt in self.steps:
            await asyncio.to_thread(self.steps[prompt])
        return Response.of(prompt)


def play(tracker, options, prompts=("right", "wrong"), **steps):
    rows = [{"input": prompt} for prompt in prompts]
    common = {"environment": Echo, "model": Waiter(**steps), "input": rows, "concurrency": 1, "output": "out"}
    return evaluate(**common, tracker=[tracker], tracker_options=options)


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def clients():
    """Return the folders in /proc of the clients that this test has started, and of W&B's service."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            line = (folder / "cmdline").read_bytes()
            if (b"trackers.client" in line or b"wandb-core" in line) and (folder / "cwd").samefile("."):
                found.append(folder)
    return found


@pytest.fixture(autouse=True)
def _nothing_is_left(tmp_path_factory, monkeypatch, caplog):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    caplog.set_level(logging.INFO, "gym_plugins")
    yield
    until(lambda: not clients())
    assert not list(scratch.glob("gym-tracker-*"))
    assert "gym-tracker" not in [thread.name for thread in threading.enumerate()]


@pytest.fixture
def warnings(caplog):
    return lambda: [one.getMessage() for one in caplog.records if "gym eval export" in one.getMessage()]


@pytest.fixture
def stand_in(write, monkeypatch):
    """`stand_in(code)` has the child process run this code in place of importing MLflow."""

    def install(code):
        write({"stand_in/mlflow.py": f"import os, pathlib, time\n{code}"})
        monkeypatch.setenv("PYTHONPATH", "stand_in")

    return install


@pytest.mark.parametrize(
    ("code", "timeout", "cause"),
    [
        ("time.sleep(600)", 1, "took more than 1 s"),
        ("os._exit(1)", 60, "ended unexpectedly"),
        ("raise RuntimeError('not ' + os.environ['MLFLOW_TRACKING_TOKEN'])", 60, "RuntimeError: not ****"),
        ("raise RuntimeError(os.environ['MLFLOW_TRACKING_URI'] + ' hunter2!')", 60, "http://****@localhost ****"),
    ],
)
def test_a_broken_client_gives_one_warning_and_changes_nothing(stand_in, warnings, code, timeout, cause):
    stand_in(code)
    options = {"mlflow_tracking_uri": "http://me:hunter2%21@localhost", "mlflow_tracking_token": TOKEN}
    summary = play("mlflow", options | {"mlflow_timeout_seconds": timeout})
    assert (summary.status, summary.scored, summary.mean_reward) == ("finished", 2, 0.5)
    (warning,) = warnings()
    assert cause in warning and "`gym eval export mlflow out/rollouts.jsonl`" in warning


def test_episodes_do_not_wait_for_the_client_and_cannot_see_its_token(stand_in, warnings):
    stand_in("pathlib.Path('token').write_text(os.environ['MLFLOW_TRACKING_TOKEN'])\ntime.sleep(600)")
    before, seen = dict(os.environ), []

    def look():
        until(lambda: Path("token").exists() and Path("token").read_text() == TOKEN)
        (client,) = clients()
        shown = (client / "cmdline").read_bytes() + (client / "environ").read_bytes()
        seen.extend([dict(os.environ), TOKEN.encode() in shown])
        os.kill(int(client.name), signal.SIGKILL)

    play("mlflow", {"mlflow_tracking_uri": "unused", "mlflow_tracking_token": TOKEN}, right=look)
    assert seen == [before, False] and len(warnings()) == 1


@pytest.mark.parametrize("seconds", ["0", "-1", "inf"])
def test_a_wait_must_have_a_limit(gym, write, seconds):
    write({"t.jsonl": '{"input": "a", "answer": "b", "response": "b"}'})
    done = gym(*REPLAY, "--tracker=wandb", f"+wandb_timeout_seconds={seconds}", status=2)
    assert "wandb_timeout_seconds" in done.stderr


class Tracking:
    """Reads an MLflow server."""

    def __init__(self, url):
        self.url, self.options = url, {"mlflow_tracking_uri": url}

    def get(self, path, **query):
        return httpx.get(f"{self.url}/api/2.0/mlflow/{path}", params=query, trust_env=False).json()

    def runs(self, name):
        """Return the runs of this name, the oldest first."""
        if not (experiment := self.get("experiments/get-by-name", experiment_name="gym").get("experiment")):
            return []
        query = {"experiment_ids": [experiment["experiment_id"]], "order_by": ["attributes.start_time"]}
        found = httpx.post(f"{self.url}/api/2.0/mlflow/runs/search", json=query, trust_env=False).json()
        return [
            one["info"]
            | {
                kind: {pair["key"]: pair["value"] for pair in one["data"].get(kind, ())}
                for kind in ("metrics", "params", "tags")
            }
            for one in found.get("runs", ())
            if one["info"]["run_name"] == name
        ]

    def reached(self, name, finished):
        """Wait for a running run that has this many finished rollouts, and return it."""

        def matches(run):
            return run["status"] == "RUNNING" and run["metrics"].get("progress/finished") == finished

        return until(lambda: next(filter(matches, self.runs(name)), None))

    def files(self, run):
        return sorted(one["path"] for one in self.get("artifacts/list", run_id=run["run_id"]).get("files", ()))


@pytest.fixture
def tracking(mlflow_server):
    return Tracking(mlflow_server)


@pytest.mark.full
def test_mlflow_has_the_progress_before_the_run_ends_and_then_what_an_export_sends(tracking, export, caplog, warnings):
    seen = []
    summary = play(
        "mlflow",
        tracking.options | {"mlflow_tracking_token": TOKEN},
        ["crash", "first", "wrong", "last"],
        first=lambda: seen.append(tracking.reached("out", 1)),
        last=lambda: seen.append(tracking.reached("out", 3)),
    )
    early, late = seen
    assert early["params"]["rollouts"] == "rollouts.jsonl"
    assert early["metrics"]["progress/failed"] == 1 and "progress/mean_reward" not in early["metrics"]
    counts = {"requested": 4, "scored": 2, "failed": 1, "finished": 3, "in_flight": 1, "retries": 0, "mean_reward": 0.5}
    assert late["metrics"] == {f"progress/{name}": value for name, value in counts.items()}

    export("mlflow", "out", f"+mlflow_tracking_uri={tracking.url}")
    live, exported = tracking.runs("out")
    assert (live["run_id"], live["status"], live["tags"]["status"]) == (early["run_id"], "FINISHED", "finished")
    assert live["params"] == exported["params"]
    assert {name: one for name, one in live["metrics"].items() if "progress/" not in name} == exported["metrics"]
    assert tracking.files(live) == tracking.files(exported) and "rollouts.jsonl" in tracking.files(live)
    history = tracking.get("metrics/get-history", run_id=live["run_id"], metric_key="progress/mean_reward")["metrics"]
    assert {one["step"]: one["value"] for one in history}.items() >= {3: 0.5, 4: summary.mean_reward}.items()
    assert f"{tracking.url}/#/experiments/{live['experiment_id']}/runs/{live['run_id']}" in caplog.text
    assert not warnings()


@pytest.mark.full
def test_mlflow_tells_how_a_run_ended_and_a_resume_is_a_new_run(tracking, gym, write, serve):
    release = threading.Event()

    def answer(body):
        if body["messages"][-1]["content"] == "slow":
            release.wait(120)
        return REPLY

    write({"t.jsonl": '{"input": "quick", "answer": "b"}\n{"input": "slow", "answer": "b"}'})
    write({"env.yaml": f"mlflow_tracking_uri: {tracking.url}"})
    words = [*REPLAY[:4], "--tracker=mlflow", "+upload_rollouts=false", "--model-url"]
    words, refusing = [*words, serve(answer).url], [*words, serve(lambda body: (401, {"error": "no"})).url]
    for name, number in (("interrupted", signal.SIGINT), ("killed", signal.SIGKILL)):
        with subprocess.Popen([sys.executable, "-m", "gym_core", *words, f"--output={name}"]) as process:
            tracking.reached(name, 1)
            process.send_signal(number)
        until(lambda: not clients())
        (run,) = tracking.runs(name)
        assert (run["status"], run["tags"]["status"]) == ("KILLED", name)
    release.set()
    assert f"{tracking.url}/#/experiments/" in gym(*words, "--output=interrupted", "--resume", "--workers=2").stderr
    first, second = tracking.runs("interrupted")
    assert first["metrics"]["summary/exact_match/missing"] == 1 and "resumed" not in first["tags"]
    assert (second["status"], second["tags"]["resumed"], second["metrics"]["progress/scored"]) == (
        "FINISHED",
        "true",
        2,
    )
    assert tracking.files(second) == ["rollouts_aggregate_metrics.json", "rollouts_run.json"]

    assert "gym eval export" not in gym(*refusing, "--output=stopped", status=None).stderr
    (run,) = tracking.runs("stopped")
    assert (run["status"], run["tags"]["status"]) == ("FAILED", "stopped")
    assert "progress/mean_reward" not in run["metrics"]


@pytest.fixture
def mock_mlflow(serve, loopback_only, monkeypatch):
    """A server that takes whatever MLflow's client posts, until a test gives it another `handler`."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    info = {"run_id": "1", "run_uuid": "1", "experiment_id": "1", "artifact_uri": Path("artifacts").absolute().as_uri()}
    server = serve(lambda body: {"run": {"info": info}})

    class Handler(server.RequestHandlerClass):
        def do_GET(self):
            self.answer(200, {"experiment": {"experiment_id": "1"}, "run": {"info": info}})

    server.RequestHandlerClass = Handler
    return server


@pytest.mark.full
@pytest.mark.parametrize("fault", ["dies", "hangs", "recovers"])
def test_an_mlflow_server_that_fails_during_the_run_gives_one_warning(mock_mlflow, warnings, caplog, fault):
    server, working, release = mock_mlflow, mock_mlflow.handler, threading.Event()

    def fail():
        until(lambda: any("metrics" in body for body in server.requests))
        if fault == "dies":
            server.stop()
        elif fault == "hangs":
            server.handler = lambda body: release.wait(120) and None
        else:
            server.handler = lambda body: (403, {"message": f"not {server.headers[-1]['Authorization']}"})

    def mend():
        until(warnings)
        server.handler = working

    options = {"mlflow_tracking_uri": server.url, "mlflow_tracking_token": TOKEN, "mlflow_timeout_seconds": 15}
    summary = play("mlflow", options, right=fail, wrong=mend)
    release.set()
    assert (summary.scored, summary.mean_reward, len(warnings())) == (2, 0.5, 1)
    assert (server.requests[-1].get("status") == "FINISHED") == (fault == "recovers")
    assert server.headers[0]["Authorization"] == f"Bearer {TOKEN}" and TOKEN not in caplog.text


def history_of(records):
    rows = (one.history.item for one in records if one.HasField("history"))
    return [{"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in row} for row in rows]


@pytest.mark.full
@pytest.mark.usefixtures("loopback_only")
def test_wandb_has_the_progress_before_the_run_ends_and_nothing_of_the_machine(
    wandb_records, export, caplog, warnings, monkeypatch
):
    monkeypatch.setenv("WANDB_X_TRANSACTION_LOG_FLUSH_INTERVAL", "0.5")
    folder, seen = Path("out/rollouts_wandb_live/wandb/latest-run"), []

    def records():
        return [one for file in folder.glob("*.wandb") for one in wandb_records(file)]

    def reached(finished):
        seen.append(until(lambda: [row for row in history_of(records()) if row["progress/finished"] == finished])[-1])

    options = {"wandb_mode": "offline", "wandb_api_key": TOKEN}
    play("wandb", options, ["crash", "first", "wrong", TOKEN], first=lambda: reached(1), **{"****": lambda: reached(3)})
    assert "progress/mean_reward" not in seen[0] and seen[1]["progress/mean_reward"] == 0.5
    assert history_of(records())[-1]["summary/Echo/mean_reward"] == 2 / 3
    assert [one.exit.exit_code for one in records() if one.HasField("exit")] == [0]
    assert [one.metric.step_metric for one in records() if one.HasField("metric")] == ["progress/finished"]
    (run,) = (one.run for one in records() if one.HasField("run"))
    assert (run.display_name, run.host, run.git.commit) == ("out", "", "")
    assert not {one.WhichOneof("record_type") for one in records()} & {"output", "output_raw", "stats"}
    assert socket.gethostname() not in str(records())
    assert [*Path().iterdir()] == [Path("out")] and f"wandb sync {folder.resolve()}" in caplog.text and not warnings()
    assert [file for file in Path("out").rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()] == []

    exported = Path(export("wandb", "out", "+wandb_mode=offline")["output"], "wandb/latest-run")
    assert {one.name for one in folder.glob("files/*")} == {one.name for one in exported.glob("files/*")}


@pytest.mark.full
@pytest.mark.usefixtures("loopback_only")
def test_wandb_tells_a_stopped_run_from_its_resume_and_can_leave_out_the_rollouts(wandb_records, gym, write, serve):
    write({"t.jsonl": '{"input": "a", "answer": "b"}\n{"input": "refuse", "answer": "b"}'})
    write({"env.yaml": "wandb_mode: offline\nupload_rollouts: false"})
    server = serve(lambda body: (401, {"error": "no"}) if "refuse" in str(body) else REPLY)
    words = [*REPLAY[:4], "--tracker=wandb", "--output=out", "--concurrency=1", "--model-url", server.url]
    gym(*words, status=None)
    server.handler = lambda body: REPLY
    assert "wandb sync" in gym(*words, "--resume").stderr
    found = []
    for file in sorted(Path("out/rollouts_wandb_live/wandb").glob("offline-run-*/*.wandb")):
        records = list(wandb_records(file))
        (status,) = (item.value_json for one in records for item in one.summary.update if item.key == "status")
        (code,) = (one.exit.exit_code for one in records if one.HasField("exit"))
        found.append((json.loads(status), code, [tag for one in records for tag in one.run.tags]))
        assert not list(file.parent.glob("files/*.jsonl")) and not list(file.parent.glob("files/media"))
    assert found == [("stopped", 1, []), ("finished", 0, ["resumed"])]


@pytest.mark.full
@pytest.mark.usefixtures("loopback_only")
def test_a_wandb_server_that_hangs_gives_one_warning_and_leaves_no_folder(warnings, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        summary = play("wandb", {"wandb_api_key": TOKEN, "wandb_timeout_seconds": 8})
        until(lambda: not clients())
    assert (summary.scored, len(warnings())) == (2, 1)
    assert not list(Path().rglob("*wandb*"))


@pytest.mark.full
@pytest.mark.usefixtures("loopback_only")
@pytest.mark.parametrize("dies", [False, True])
def test_wandb_online_is_sent_the_progress_before_the_run_ends(serve, warnings, caplog, monkeypatch, dies):
    def answer(body):
        if "createRunFiles" in body.get("query", ""):
            files = [{"name": name, "uploadUrl": server.url} for name in body["variables"]["files"]]
            return {"data": {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}}
        if "upsertBucket" not in body.get("query", ""):
            return {"data": {"viewer": {"id": "1", "entity": "team", "username": "me"}}}
        project = {"id": "1", "name": "gym", "entity": {"id": "1", "name": "team"}}
        return {
            "data": {"upsertBucket": {"bucket": {"id": "1", "name": body["variables"]["name"], "project": project}}}
        }

    def look():
        until(lambda: any("progress/mean_reward" in str(body.get("files")) for body in server.requests))
        if dies:
            server.stop()

    server = serve(answer)

    class Storing(server.RequestHandlerClass):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(200, {})

    server.RequestHandlerClass = Storing
    monkeypatch.setenv("WANDB_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.5")
    summary = play("wandb", {"wandb_api_key": TOKEN, "wandb_timeout_seconds": 15, "upload_rollouts": False}, wrong=look)
    assert (summary.scored, len(warnings())) == (2, int(dies)) and "/team/gym/runs/" in caplog.text
    assert any(body.get("complete") for body in server.requests) != dies
    assert not list(Path().rglob("*wandb*"))
