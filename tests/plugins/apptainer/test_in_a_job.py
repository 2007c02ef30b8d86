"""The Harbor examples under a real Apptainer, in a job on a real Slurm cluster, as an ordinary user."""

import json
import os
from pathlib import Path

import pytest
import yaml

import gym_core
from tests.plugins.harbor.test_examples import MISTAKES, TASKS
from tests.plugins.slurm.test_on_slurm import slurm, wait_for

pytestmark = pytest.mark.full


def test_the_harbor_examples_pass_in_a_job(gym, base_image):
    config = os.environ.get("SLURM_CONF")
    if not (config and "ClusterName=test\n" in Path(config).read_text()):
        pytest.skip("needs a throwaway Slurm cluster: make test-apptainer")
    options = {"images": {"python:3.12-slim": str(base_image)}}
    Path("cluster.yaml").write_text(yaml.safe_dump({"sandbox": "apptainer", "sandbox_options": options}))
    run = [TASKS, "--agent", "oracle", "--config", "cluster.yaml"]
    (job,) = json.loads(gym("eval", "submit", "--json", "--", *run).stdout)["benchmarks"]
    assert slurm("squeue", "--noheader", "--format=%U", "--job", job["job_id"]) == str(os.geteuid()) != "0"
    wait_for(lambda: not slurm("squeue", "--noheader"), 400)
    logs = "".join(log.read_text() for log in Path(job["job_dir"], "logs").iterdir())
    rollouts = gym_core.read_rollouts(Path(job["job_dir"], "artifacts/rollouts.jsonl"))
    assert {one.task.task_name: one.reward for one in rollouts} == dict.fromkeys(MISTAKES, 1), logs
    assert "`su` and `sudo` do not work" in logs  # Only this sandbox has that note.
