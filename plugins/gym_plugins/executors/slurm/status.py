"""`gym eval status`. It asks no scheduler and takes no lock."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gym_core import GymError
from gym_plugins.executors.slurm.host import Host
from gym_plugins.executors.slurm.progress import STATUS_SUFFIX, Run, read_runs
from gym_plugins.executors.slurm.record import RUN_SCRIPT, Record, find_job

_COLUMNS = ("expected", "completed", "remaining", "failed")


def status(job_or_dir: str) -> dict[str, Any]:
    found, path = find_job(str(job_or_dir)), Path(str(job_or_dir))
    runs = list(_of_job(found.record, found.host) if found else _of_path(path))
    message = "\n\n".join("\n".join(_describe(run)) for run in runs)
    return {"gym_job_id": found.record.gym_job_id if found else None, "runs": runs, "message": message}


def _of_job(record: Record, host: Host) -> Iterator[dict[str, Any]]:
    for job in record.benchmarks:
        folder = f"{job.job_dir}/artifacts"
        for run in read_runs(host, folder).values() or [Run("rollouts")]:
            run.count = job.shards
            about = {"name": job.benchmark, "rollouts": host.place(f"{folder}/{run.stem}.jsonl")}
            yield about | {"job_id": job.job_id or job.join_job_id, "error": job.error} | run.report()


def _of_path(path: Path) -> Iterator[dict[str, Any]]:
    if not path.exists():
        raise GymError(f"'{path}' is no folder, no file and no job that was submitted from this machine.")
    if path.is_dir():
        stem, folder = None, path / "artifacts" if (path / RUN_SCRIPT).is_file() else path
    else:
        stem = path.name.removesuffix(STATUS_SUFFIX) if path.name.endswith(STATUS_SUFFIX) else path.stem
        folder = path.parent
    runs = [run for run in read_runs(Host(), str(folder.absolute())).values() if stem in (None, run.stem)]
    if not runs:
        if below := sorted(one.parent.name for one in path.glob(f"*/*{STATUS_SUFFIX}")):
            raise GymError(f"{path} is a folder of runs. Name one, such as {path / below[0]}.")
        raise GymError(
            f"{path} has no {stem or 'rollouts'}{STATUS_SUFFIX}. A run of gym-core writes one once its model is up."
        )
    for run in runs:
        name = (path if path.is_dir() else folder).resolve().name if run.stem == "rollouts" else run.stem
        yield {
            "name": name,
            "rollouts": str(folder / f"{run.stem}.jsonl"),
            "job_id": None,
            "error": None,
        } | run.report()


def _describe(run: dict[str, Any]) -> Iterator[str]:
    when = f", as of {run['updated_at']}" if run["updated_at"] else ""
    yield f"{run['name']}: {run['status']}{when}"
    if run["status"] == "silent":
        yield "  It has stopped writing its status, so it was probably killed."
    if run["agents"]:
        yield "  " + "  ".join(f"{column:>9}" for column in _COLUMNS) + "  environment"
    for counts in run["agents"].values():
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts["failures"].items())
        cells = [*(f"{counts[column]:>9,}" for column in _COLUMNS), counts["environment"]]
        yield "  " + "  ".join(cells) + (kinds and f" ({kinds})")
    if shards := run["shards"]:
        joined = "joined" if shards["joined"] else "not joined"
        yield f"  shards    {shards['started']} of {shards['count']} started, {shards['complete']} complete, {joined}"
    facts = {"Slurm job": run["job_id"], "error": run["error"], "exports": ", ".join(run["exports"])}
    facts["rollouts"] = None if shards and not shards["joined"] else run["rollouts"]
    yield from (f"  {label:<9} {fact}" for label, fact in facts.items() if fact)
    if shards and shards["started"] < shards["count"]:
        yield "  The counts are of the shards that have started."
    elif shards and shards["complete"] == shards["count"] and not (shards["joined"] or run["job_id"]):
        folder = shlex.quote(str(Path(run["rollouts"]).parent))
        yield f"  To join them: gym eval aggregate {folder}/shard-* --output {folder}"
