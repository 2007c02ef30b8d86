"""`gym eval resubmit`."""

from typing import Any

from gym_core import GymError
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.queueing import describe_queued, living, queue
from gym_plugins.executors.slurm.record import BenchmarkJob, Record, find_job, state_file
from gym_plugins.executors.slurm.recovery import Decision, decide
from gym_plugins.executors.slurm.vault import values_from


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
    if alive := living(host, job):
        decision = Decision("RUNNING", f"Slurm has {', '.join(alive[:5])}{', ...' * (len(alive) > 5)}.")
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
        is_well, message = not job.error, describe_queued(job)
    else:
        is_well = decision.state == "SUCCESS" or (decision.state == "RUNNING" and recover and not inspect)
        message = f"{decision.state}: {decision.reason}{'' if inspect else ' Nothing was queued.'}"
    result = {"gym_job_id": record.gym_job_id, "state": decision.state, "reason": decision.reason}
    return result | job.model_dump() | {"queued": queues and is_well, "message": message, "exit_status": not is_well}


def _chosen(record: Record, name: str | None) -> BenchmarkJob:
    matches = [job for job in record.benchmarks if name in (None, job.benchmark)]
    if len(matches) != 1:
        raise GymError(f"Name one of the job's benchmarks: {', '.join(job.benchmark for job in record.benchmarks)}.")
    return matches[0]
