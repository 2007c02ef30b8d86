"""What a job's script decides when an attempt ends."""

import subprocess
from importlib import resources
from pathlib import Path

import pytest

SLURM = """
SLURM_JOB_ID=1 GYM_OUTPUT=. resumable=yes max_retries=1 max_seconds=100 queue_says=RUNNING
scontrol() { if [[ $1 == requeue ]]; then touch requeued; else echo NodeAddr=a; fi; }
squeue() { echo "$queue_says"; }
getent() { echo 127.0.0.1; }
SLURM_JOB_NODELIST=a
"""
STORE = "echo row >>rollouts.jsonl"


@pytest.mark.parametrize(
    ("spent", "attempt", "outcome", "failures", "requeued"),
    [
        ("", f"{STORE}; finish timeout .", "timeout", 0, True),
        ("", f"{STORE}; resumable=no; finish timeout .", "timeout", 0, False),
        ("", "finish timeout .", "failed", 1, True),
        ("seconds=60", f"{STORE}; SECONDS=40; finish timeout .", "exhausted", 0, False),
        ("failures=1", "finish failed .", "exhausted", 2, False),
        ("failures=1", "queue_says=COMPLETING; finish failed .", "cancelled", 1, False),
        ("seconds=200", "finish finished .", "finished", 0, False),
    ],
)
def test_an_ending(spent, attempt, outcome, failures, requeued):
    Path("state").write_text(spent)
    Path("rollouts.jsonl").write_text("earlier\n")
    runtime = resources.files("gym_plugins.executors.slurm").joinpath("runtime.sh").read_text()
    done = subprocess.run(["bash", "-c", f"{SLURM}{runtime}\nbegin ./state; {attempt}"], capture_output=True, text=True)
    state = dict(line.split("=") for line in Path("state").read_text().splitlines())
    assert (state["outcome"], int(state["failures"]), Path("requeued").exists()) == (outcome, failures, requeued)
    assert (done.returncode, done.stderr) == (outcome != "finished", "")
