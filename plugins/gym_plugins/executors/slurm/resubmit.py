"""`gym eval resubmit`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gym_core import GymError
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.host import Host
from gym_plugins.executors.slurm.progress import Run, read_runs
from gym_plugins.executors.slurm.record import BenchmarkJob, Record, find_job, state_file
from gym_plugins.executors.slurm.sbatch import active_jobs, describe_queued, queue
from gym_plugins.executors.slurm.secrets import values_from

_FINAL = {"exhausted": "has spent its budget", "refused": "had its settings refused"}


@dataclass(frozen=True)
class Decision:
    state: Literal["RUNNING", "PLANNED", "FAILED", "UNVERIFIED", "SUCCESS"]
    reason: str
    shards: list[int] | None = field(default=None, kw_only=True)
    """The shards to queue before the join. None means the whole benchmark."""


def decide(host: Host, job: BenchmarkJob, keep_budgets: bool) -> Decision:
    """Work out from its files alone what is left to do of a benchmark that no Slurm job works on."""
    states = host.read(job.job_dir, state_file("*"))
    outcomes = {path: "".join(re.findall(r"^outcome=(\w+)$", text, re.M)) for path, text in states.items()}
    try:
        run = read_runs(host, f"{job.job_dir}/artifacts").get("rollouts") or Run("rollouts")
    except GymError as error:
        return Decision("UNVERIFIED", str(error))
    run.count = job.shards
    if job.has_command:
        return _of_command(host, job, run, outcomes.get(state_file("run")))
    final = {path: _FINAL[outcome] for path, outcome in outcomes.items() if outcome in _FINAL and keep_budgets}
    if job.shards:
        return _of_shards(host, job, run, final)
    if run.whole and run.whole.is_complete:
        return _verified(host, job, run.whole.completed)
    if why := final.get(state_file("run")):
        return _failed(job, f"The run {why}")
    left = sum(one.remaining for one in run.whole.agents.values()) if run.whole else None
    return Decision("PLANNED", "The run has not started." if left is None else f"{left:,} rollout(s) remain.")


def _of_shards(host: Host, job: BenchmarkJob, run: Run, final: Mapping[str, str]) -> Decision:
    count = job.shards or 0
    unfinished = [index for index in range(count) if not (index in run.shards and run.shards[index].is_complete)]
    if wanted := [index for index in unfinished if state_file(index) not in final]:
        return Decision("PLANNED", f"{len(wanted)} of {count} shards have rollouts to run.", shards=wanted)
    if unfinished:
        return _failed(job, f"Shard {unfinished[0]} {final[state_file(unfinished[0])]}")
    if run.whole and run.is_joined:
        return _verified(host, job, run.whole.completed)
    if why := final.get(state_file("join")):
        return _failed(job, f"The join {why}")
    return Decision("PLANNED", "Every shard is complete, and they have to be joined.", shards=[])


def _of_command(host: Host, job: BenchmarkJob, run: Run, outcome: str | None) -> Decision:
    if outcome is None:
        return Decision("PLANNED", "The command has not started.")
    if outcome != "finished":
        return _failed(job, "The command did not end well, and a command cannot be resumed")
    if run.whole and run.whole.is_complete:
        return _verified(host, job, run.whole.completed)
    return Decision("UNVERIFIED", "The command ended well, but left no complete run in artifacts/.")


def _failed(job: BenchmarkJob, what: str) -> Decision:
    return Decision("FAILED", f"{what}. See {job.job_dir}/logs. Without --recover, it is queued with fresh budgets.")


def _verified(host: Host, job: BenchmarkJob, completed: int) -> Decision:
    file = shell.quote(f"{job.job_dir}/artifacts/rollouts.jsonl")
    lines = int(host.run([f"if [[ -f {file} ]]; then wc -l <{file}; else echo 0; fi"], "count the rollouts"))
    if lines != completed:
        return Decision(
            "UNVERIFIED", f"The status file counts {completed:,} rollouts, and rollouts.jsonl has {lines:,}."
        )
    return Decision("SUCCESS", f"All {completed:,} rollouts are scored.")


def resubmit(
    job_id: str, benchmark: str | None = None, recover: bool = False, inspect: bool = False, trust_job: bool = False
) -> dict[str, Any]:
    if not (found := find_job(str(job_id))):
        raise GymError(f"'{job_id}' is no job that was submitted from this machine, and no folder with a gym-job.json.")
    record, host = found.record, found.host
    if found.is_copy and not inspect:
        raise GymError(
            f"{record.run_dir} is a copy of a job, and its scripts work in the original's folder. "
            "Resubmit the original, or submit a new job."
        )
    if not (found.is_own or trust_job or inspect):
        given = f", with {', '.join(record.variables.values())} from this shell" if record.variables else ""
        raise GymError(
            f"You have not submitted {record.run_dir} from this machine, and a resubmit would run its scripts as "
            f"you{given}. If you trust the folder and all who can write to it, add --trust-job."
        )
    job, keep_budgets = _chosen(record, benchmark), recover or inspect
    if alive := active_jobs(host, job):
        more = ", ..." if len(alive) > 5 else ""
        decision = Decision("RUNNING", f"Slurm has {', '.join(alive[:5])}{more}.")
    else:
        decision = decide(host, job, keep_budgets)
    wanted = ("PLANNED",) if recover else ("PLANNED", "FAILED", "UNVERIFIED")
    if queues := decision.state in wanted and not inspect:
        variables = values_from(record.variables, {})
        if not keep_budgets:
            host.run([f"rm -f -- {shell.quote(job.job_dir)}/{state_file('*')}"], "renew the budgets")
        try:
            queue(host, job, variables, decision.shards)
        finally:
            record.save(host)
        is_ok, message = not job.error, describe_queued(job)
    else:
        is_ok = decision.state == "SUCCESS" or (decision.state == "RUNNING" and recover and not inspect)
        message = f"{decision.state}: {decision.reason}{'' if inspect else ' Nothing was queued.'}"
    result = {"gym_job_id": record.gym_job_id, "state": decision.state, "reason": decision.reason}
    return result | job.model_dump() | {"queued": queues and is_ok, "message": message, "exit_status": not is_ok}


def _chosen(record: Record, name: str | None) -> BenchmarkJob:
    matches = [job for job in record.benchmarks if name in (None, job.benchmark)]
    if len(matches) != 1:
        raise GymError(f"Name one of the job's benchmarks: {', '.join(job.benchmark for job in record.benchmarks)}.")
    return matches[0]
