"""Slurm's commands."""

import re
from collections.abc import Mapping, Sequence

from gym_core import GymError
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.host import Host, require_line
from gym_plugins.executors.slurm.record import JOIN_SCRIPT, RUN_SCRIPT, BenchmarkJob

HAS_SLURM = require_line("command -v sbatch", "sbatch is not on the PATH. Work on a login node of Slurm, or name one.")


def queue(host: Host, job: BenchmarkJob, variables: Mapping[str, str], shards: Sequence[int] | None = None) -> None:
    """Queue a benchmark, or only some of its shards, and then their join. `job` gets the ids, or Slurm's refusal."""
    job.earlier_job_ids += [one for one in (job.job_id, job.join_job_id) if one]
    job.job_id = job.join_job_id = job.error = None
    try:
        if shards is None or shards:
            array = [f"--array={','.join(map(str, shards))}"] if shards else []
            job.job_id = _sbatch(host, [*array, f"{job.job_dir}/{RUN_SCRIPT}"], variables)
        if job.shards:
            after = [f"--dependency=afterany:{job.job_id}"] if job.job_id else []
            job.join_job_id = _sbatch(host, [*after, f"{job.job_dir}/{JOIN_SCRIPT}"], variables)
    except GymError as error:
        job.error = str(error)


def describe_queued(job: BenchmarkJob) -> str:
    parts = []
    if job.job_id:
        parts.append(f"Slurm job {job.job_id}")
    if job.join_job_id:
        parts.append(f"joined by job {job.join_job_id}")
    if job.error:
        parts.append(job.error)
    return f"{job.benchmark}: {', '.join(parts)}"


def active_jobs(host: Host, job: BenchmarkJob) -> list[str]:
    """Return a benchmark's Slurm jobs that wait or run. They are found by their folder, since Slurm reuses ids."""
    listing = host.run([HAS_SLURM, "squeue --noheader --all --format='%i %T %Z'"], "read the queue")
    rows = (line.split(" ", 2) for line in listing.split("\n"))
    return [f"{row[0]} ({row[1]})" for row in rows if row[2:] == [job.job_dir]]


def _sbatch(host: Host, words: Sequence[str], variables: Mapping[str, str]) -> str:
    answer = host.run([shell.join(["sbatch", "--parsable", "--export=ALL", *words])], "queue it", variables)
    if not (ids := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.M)):
        raise GymError(f"sbatch gave no job id: {answer.strip()}")
    return str(ids[-1])
