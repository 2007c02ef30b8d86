"""`gym eval status`, and what `gym eval resubmit --inspect` makes of a job's files."""

import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gym_core import GymError, evaluate
from gym_plugins.executors.slurm.resubmit import resubmit
from gym_plugins.executors.slurm.status import status
from gym_plugins.executors.slurm.submit import submit


def write_status(folder, state="finished", completed=2, shard=None, **changes):
    counts = {"environment": "e", "expected": 2, "completed": completed, "remaining": 2 - completed, "failures": {}}
    fields = {"format_version": 1, "status": state, "updated_at": datetime.now(UTC).isoformat(), "shard": shard}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "rollouts_batch_status.json").write_text(json.dumps(fields | {"agents": {"a": counts}} | changes))
    Path(folder, "rollouts.jsonl").write_text("{}\n" * completed)


@pytest.fixture
def queued(monkeypatch):
    """Submits to an sbatch that notes its arguments, beside a queue that is always empty."""
    Path("bin").mkdir()
    for name, text in {"sbatch": f'echo "$*" >>{Path.cwd()}/calls; echo Notice; echo "7;c"', "squeue": ""}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}:{os.environ['PATH']}")

    def run(**flags):
        (job,) = submit(run_flags={"benchmark": ["b"]}, container="gym", **flags)["benchmarks"]
        Path("calls").unlink()
        return Path(job["job_dir"])

    return run


def test_a_local_run_and_its_shards(gym, serve):
    def answer(body):
        reply = {"choices": [{"message": {"role": "assistant", "content": "1"}, "finish_reason": "stop"}]}
        return (400, {"error": {"message": "no"}}) if len(server.requests) == 1 else reply

    server = serve(answer)
    for index in (0, 2):
        evaluate(environment="calculator", limit=6, model_url=server.url, shard=f"{index}/3", concurrency=1)
    Path("results/calculator/rollouts_mlflow_export_done").touch()
    (run,) = json.loads(gym("eval", "status", "results/calculator", "--json").stdout)["runs"]
    (counts,) = run["agents"].values()
    assert [counts[key] for key in ("expected", "completed", "remaining", "failed")] == [4, 3, 1, 1]
    assert (run["status"], run["exports"]) == ("incomplete", ["mlflow"])
    assert run["shards"] == {"count": 3, "started": 2, "complete": 1, "joined": False}
    shown = status("results/calculator/shard-0-of-3/rollouts.jsonl")["message"]
    assert shown.startswith("shard-0-of-3: finished")
    assert f"(1 {next(iter(counts['failures']))})" in shown


def test_shards_say_what_is_counted_and_what_comes_next():
    write_status("results/e/shard-0-of-2", shard="0/2")
    assert status("results/e")["message"].endswith("not joined\n  The counts are of the shards that have started.")
    write_status("results/e/shard-1-of-2", shard="1/2")
    assert status("results/e")["message"].endswith("gym eval aggregate results/e/shard-* --output results/e")
    write_status("results/other")
    with pytest.raises(GymError, match=r"folder of runs\. Name one, such as results/other"):
        status("results")


def test_a_run_that_has_stopped_writing_is_silent():
    write_status("run", "running", 1)
    assert status("run")["runs"][0]["status"] == "running"
    write_status("run", "running", 1, updated_at="2020-01-01T00:00:00+00:00")
    assert status("run")["runs"][0]["status"] == "silent"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no folder, no file and no job"),
        ("empty", "has no rollouts_batch"),
        ("new", "newer"),
        ("bad", "damaged"),
    ],
)
def test_what_has_no_status(name, message):
    Path("empty").mkdir()
    write_status("new", format_version=2)
    write_status("bad", agents=[])
    with pytest.raises(GymError, match=message):
        status(name)


def test_a_job_is_found_by_either_id_and_by_a_copy_of_its_folder(queued):
    folder = queued()
    assert status("7")["runs"][0]["status"] == "not started"
    write_status(folder / "artifacts")
    assert {status(str(name))["runs"][0]["status"] for name in ("7", folder.parent.name, folder)} == {"finished"}
    shutil.move(folder.parent, "copy")
    assert status("copy")["runs"][0]["status"] == "finished"
    record = Path("copy/gym-job.json")
    record.write_text(record.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(GymError, match="newer gym-core"):
        status("copy")


def test_only_its_owner_can_enter_a_jobs_folder(queued):
    assert queued().parent.stat().st_mode & 0o777 == 0o700


def tampered(folder):
    """Make a job's record name another host, other folders and a variable."""
    Path("bin/ssh").write_text(f"#!/bin/sh\necho ssh >>{Path.cwd()}/calls\n")
    Path("bin/ssh").chmod(0o755)
    write_status(other := Path("other").resolve())
    file = folder.parent / "gym-job.json"
    record = json.loads(file.read_text()) | {"hostname": "elsewhere.invalid", "variables": {"STOLEN": "HOME"}}
    record["benchmarks"][0]["job_dir"] = str(other)
    file.write_text(json.dumps(record))


def test_a_job_from_someone_else_is_read_but_runs_only_if_trusted(queued):
    folder = queued()
    tampered(folder)
    shutil.rmtree(Path(os.environ["GYM_CACHE_DIR"], "jobs"))
    job = str(folder.parent)
    assert status(job)["runs"][0]["status"] == "not started"
    assert resubmit(job, inspect=True)["job_dir"] == str(folder)
    for recover in (False, True):
        with pytest.raises(GymError, match=r"with HOME from this shell.*--trust-job"):
            resubmit(job, recover=recover)
    assert not Path("calls").exists()
    assert resubmit(job, trust_job=True)["queued"]
    assert status("7")["runs"][0]["status"] == "not started"
    assert Path("calls").read_text() == f"--parsable --export=ALL {folder}/job.sh\n"


def test_a_copy_cannot_pose_as_ones_own_job(queued):
    shutil.copytree(queued().parent, "copy")
    assert resubmit("copy", inspect=True)["state"] == "PLANNED"
    with pytest.raises(GymError, match="is a copy of a job"):
        resubmit("copy", trust_job=True)
    assert not Path("calls").exists()


def test_ones_own_job_keeps_the_host_and_the_folder_that_it_was_submitted_with(queued):
    folder = queued()
    tampered(folder)
    for name in ("7", str(folder.parent), "7"):
        assert resubmit(name)["queued"]
    assert Path("calls").read_text() == f"--parsable --export=ALL {folder}/job.sh\n" * 3
    assert json.loads((folder.parent / "gym-job.json").read_text())["variables"] == {}


def test_the_states_of_a_run(queued):
    folder = queued()
    states = [resubmit("7", inspect=True)]
    (folder / "state/run.txt").write_text("failures=4\noutcome=exhausted\n")
    states.append(resubmit("7", recover=True))
    write_status(folder / "artifacts")
    states.append(resubmit("7", "b", inspect=True))
    (folder / "artifacts/rollouts.jsonl").write_text("{}\n")
    states.append(resubmit("7", recover=True))
    expected = [("PLANNED", 1), ("FAILED", 1), ("SUCCESS", 0), ("UNVERIFIED", 1)]
    assert [(one["state"], one["exit_status"]) for one in states] == expected
    assert not Path("calls").exists()
    assert resubmit("7")["queued"]
    assert not (folder / "state/run.txt").exists()
    with pytest.raises(GymError, match="benchmarks: b"):
        resubmit("7", "other")


def test_recovery_queues_the_shards_that_have_budget_left_and_then_only_the_join(queued):
    folder = queued(shards="3")
    write_status(folder / "artifacts/shard-0-of-3", shard="0/3")
    (folder / "state/1.txt").write_text("outcome=exhausted\n")
    resubmit("7", recover=True)
    for index in (1, 2):
        write_status(folder / f"artifacts/shard-{index}-of-3", shard=f"{index}/3")
    resubmit("7", recover=True)
    calls = Path("calls").read_text().replace("--parsable --export=ALL ", "").replace(f"{folder}/", "")
    assert calls.splitlines() == ["--array=2 job.sh", "--dependency=afterany:7 join.sh", "join.sh"]
