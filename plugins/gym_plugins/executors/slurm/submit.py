"""`gym eval submit`."""

import getpass
import os
import posixpath
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from gym_core import Configuration, GymError, __version__
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.driving import Driving
from gym_plugins.executors.slurm.host import Host, requiring, writing
from gym_plugins.executors.slurm.order import Order
from gym_plugins.executors.slurm.overrides import as_words
from gym_plugins.executors.slurm.queueing import HAS_SLURM, describe_queued, queue
from gym_plugins.executors.slurm.reading import from_file, from_flags
from gym_plugins.executors.slurm.record import GUARD_FOLDER, GUARD_MODULE, BenchmarkJob, Record
from gym_plugins.executors.slurm.scripts import Scripts
from gym_plugins.executors.slurm.serving import Serving
from gym_plugins.executors.slurm.vault import Vault


def submit(
    config: str | None = None,
    run_flags: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    shards: str | None = None,
    dry_run: bool = False,
    resolve_only: bool = False,
    **flags: str,
) -> dict[str, Any]:
    vault = Vault()
    if config and not run_flags:
        order, run_words = from_file(config, flags, overrides, vault), list[str]()
    elif run_flags and not config:
        order, run_words = from_flags(run_flags, flags, overrides, vault)
    else:
        raise GymError("Give either a submit file with --config, or the flags of gym eval run after --.")
    count, serving, host = _count(shards, order), Serving(order, vault), Host(order.cluster.hostname)
    _check_settings(order, vault)
    resolved = vault.masked(order.model_dump(mode="json"))
    resolved_text = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    if resolve_only:
        return {**resolved, "message": resolved_text.rstrip()}

    is_here = host.is_local and not order.driver.container
    workdir = str(Path.cwd()) if is_here else None if order.driver.container else shell.variable("HOME")
    programs = sysconfig.get_path("scripts") if is_here else None
    driving = Driving(
        driver=order.driver, serving=serving, vault=vault, programs=programs, workdir=workdir, run_words=run_words
    )
    record, writer = _record(order, host, count), Scripts(order, driving, count)
    scripts = {
        f"{job.job_dir}/{file}": text
        for job in record.benchmarks
        for file, text in writer.of(job.benchmark, job.job_dir).items()
    }
    record.variables, variables = vault.sources, vault.values()
    if run_words and is_here and _is_plain(order):
        _validate(run_words, variables)
    if dry_run:
        listing = "\n".join(f"# ==> {host.place(path)} <==\n{text}" for path, text in scripts.items())
        return {"run_dir": record.run_dir, "scripts": scripts, "message": listing.rstrip()}

    files = scripts | {f"{record.run_dir}/resolved-config.yaml": resolved_text}
    if any(step.needs_key for step in serving.steps):
        guard = resources.files("gym_plugins.executors.slurm").joinpath("guard.py").read_text()
        files |= {f"{job.job_dir}/{GUARD_FOLDER}/{GUARD_MODULE}.py": guard for job in record.benchmarks}
    host.run(_staging(order, record, files), "submit")
    try:
        for job in record.benchmarks:
            queue(host, job, variables)
    finally:
        record.save(host)
    lines = [f"Job {record.gym_job_id}, in {host.place(record.run_dir)}"]
    lines += [f"  {describe_queued(job)}" for job in record.benchmarks]
    lines += [f"To follow it, run:\n  gym eval status {record.gym_job_id}"] * any(
        job.job_id for job in record.benchmarks
    )
    return {
        **record.model_dump(),
        "message": "\n".join(lines),
        "exit_status": any(job.error for job in record.benchmarks),
    }


def _count(shards: str | None, order: Order) -> int | None:
    if shards is None:
        return None
    if not re.fullmatch("[1-9][0-9]{0,5}", str(shards)):
        raise GymError("--shards should be a whole number, from 1 on.")
    if any(benchmark.command for benchmark in order.driver.benchmarks.values()):
        raise GymError("--shards divides gym eval run, and so cannot divide a benchmark that has a command.")
    return int(shards)


def _check_settings(order: Order, vault: Vault) -> None:
    """Not every key can be written as an override, and the job would say so only once it has its nodes."""
    for benchmark in order.driver.benchmarks.values():
        words = as_words(benchmark.prepare, vault) + as_words(benchmark.run, vault)
        Configuration({}, [word for word in words if word.startswith("+") and not word.startswith("+_")])


def _is_plain(order: Order) -> bool:
    """Whether its runs need nothing that only the job will have, and are of a kind that `gym env validate` checks."""
    unchecked = any(one.prepare or one.run.keys() & {"target", "no_serve"} for one in order.driver.benchmarks.values())
    return not (unchecked or order.services or order.driver.env or order.driver.gym_install)


def _validate(words: Sequence[str], variables: Mapping[str, str]) -> None:
    """A run that will see what this process sees is checked now, not after its wait in the queue."""
    command = [sys.executable, "-P", "-m", "gym_core", "env", "validate", *words]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise GymError(done.stdout.strip() or re.split("(?m)^Error: ", done.stderr)[-1].strip())


def _record(order: Order, host: Host, shards: int | None) -> Record:
    now, base = datetime.now(UTC), order.job.output_path
    if host.is_local:
        base = str(Path(base).expanduser().resolve())
    elif not base.startswith("/"):
        raise GymError(
            f"Give the folder for jobs on {host.name} as an absolute path: --output-path or job.output_path."
        )
    is_listed = bool(order.driver.container or order.services)  # It is then among the mounts, or in PYTHONPATH.
    if bad := re.search(r"[%\\\n]" + "|[,:]" * is_listed, base):
        raise GymError(f"Slurm would misread the {bad[0]!r} in {base}. Give another --output-path or job.output_path.")
    name = f"gym-job-{now:%Y%m%dT%H%M%SZ}-{os.urandom(3).hex()}"
    folder = posixpath.normpath(posixpath.join(base, name))
    jobs = [
        BenchmarkJob(benchmark=key, job_dir=f"{folder}/{key}", shards=shards, has_command=bool(benchmark.command))
        for key, benchmark in order.driver.benchmarks.items()
    ]
    return Record(
        gym_job_id=name,
        gym_version=__version__,
        submitted_at=f"{now:%Y-%m-%dT%H:%M:%SZ}",
        submitted_by=getpass.getuser(),
        cluster=next(iter(order.compute)),
        hostname=host.name,
        run_dir=folder,
        benchmarks=jobs,
    )


def _staging(order: Order, record: Record, files: Mapping[str, str]) -> Iterator[str]:
    yield HAS_SLURM
    mounts = [("driver", order.driver.mounts), *((place, one.mounts) for place, one in order.every_service())]
    for place, source in ((place, mount.partition(":")[0]) for place, listed in mounts for mount in listed):
        yield requiring(shell.join(["test", "-e", source]), f"{source} does not exist, and {place}.mounts names it.")
    yield shell.join(["mkdir", "-p", "-m", "700", record.run_dir])  # The mode is not that of its parents.
    folders = [f"{job.job_dir}/{name}" for job in record.benchmarks for name in ("artifacts", "logs", "state")]
    yield shell.join(["mkdir", "-p", *folders, *map(posixpath.dirname, files)])
    yield from (writing(path, text) for path, text in files.items())
    yield record.saving()
