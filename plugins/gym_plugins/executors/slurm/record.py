"""The job record, `gym-job.json`, and where a job keeps its files. This machine keeps a copy, to find it by its id."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ConfigDict, Field

from gym_core import GymError
from gym_plugins.executors.slurm.host import Host, write_line
from gym_plugins.executors.slurm.spec import Hostname, Name

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD, RUN_SCRIPT, JOIN_SCRIPT = "gym-job.json", "job.sh", "join.sh"
GUARD_FOLDER, GUARD_MODULE = "python", "gym_guard"


def folder_of_shard(index: int | str, count: int) -> str:
    return f"artifacts/shard-{index}-of-{count}"


def state_file(part: int | str) -> str:
    """Return the file in which the script notes what `run`, `join` or a shard has spent, and how it last ended."""
    return f"state/{part}.txt"


class BenchmarkJob(BaseModel):
    model_config = ConfigDict(extra="allow")

    benchmark: Name
    job_dir: str
    job_id: str | None = None
    error: str | None = None
    shards: int | None = None
    join_job_id: str | None = None
    earlier_job_ids: list[str] = Field(default=[])
    has_command: bool = False


class Record(BaseModel):
    """A job's record. It has the fields of NeMo Gym's record, whose version is `schema_version`."""

    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    schema_version: int = 1
    gym_job_id: Name
    gym_version: str
    submitted_at: str
    submitted_by: str
    executor: str = "slurm"
    cluster: str
    hostname: Hostname | None
    run_dir: str
    benchmarks: list[BenchmarkJob]
    variables: dict[Name, Name] = Field(default={})
    """For each variable that the job needs, the one of the submitting shell that gives it."""

    @classmethod
    def parse(cls, text: str, place: str) -> "Record":
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise GymError(f"{place} was written by a newer gym-core. Upgrade to use this job.")
            return cls(**fields)
        except (ValueError, KeyError, TypeError):
            raise GymError(f"{place} is not a job record of gym-core, or is damaged.") from None

    def move_to(self, run_dir: str, hostname: str | None) -> None:
        """Replace every place that the record names, since whoever could write the file has chosen those."""
        self.run_dir, self.hostname = run_dir, hostname
        for job in self.benchmarks:
            job.job_dir = f"{run_dir}/{job.benchmark}"

    def save_line(self) -> str:
        """Return a line of bash that writes the record on the job's host."""
        return write_line(f"{self.run_dir}/{RECORD}", self.model_dump_json(indent=2) + "\n")

    def save(self, host: Host) -> None:
        """Save the record here and on the host. A failure is only a warning, since the queued ids must be shown."""
        try:
            _index().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _index().mkdir(exist_ok=True)
            _index().chmod(0o700)
            (_index() / f"{self.gym_job_id}.json").write_text(self.model_dump_json(), encoding="utf-8")
        except OSError as error:
            log.warning("Cannot note the job in %s: %s. Name it by its folder.", _index(), error.strerror)
        try:
            host.run([self.save_line()], "update the job's record")
        except GymError as error:
            log.warning("%s", error)


@dataclass(frozen=True)
class FoundJob:
    record: Record
    """The job's record, with its paths replaced by those at which it was found."""
    host: Host
    is_own: bool
    """True if this user's cache says that they have submitted the job, into this folder."""
    is_copy: bool = False
    """True if the job's scripts were written for another folder."""


def find_job(name: str) -> FoundJob | None:
    """Return the job that `name` refers to: its folder, its record file, its own id, or one of its Slurm job ids."""
    if os.path.exists(name):  # noqa: PTH110 (never raises)
        file = Path(name) if Path(name).name == RECORD else Path(name, RECORD)
        return _in_folder(file) if file.is_file() else None
    for file in sorted(_index().glob("*.json"), reverse=True):
        text = file.read_text(errors="replace")
        if f'"{name}"' in text and name in _ids(noted := Record.parse(text, str(file))):
            host = Host(noted.hostname)
            text = host.read(noted.run_dir, RECORD).get(RECORD, "")
            return _as_noted(Record.parse(text, host.place(f"{noted.run_dir}/{RECORD}")), noted, host)
    return None


def _in_folder(file: Path) -> FoundJob:
    record, folder = Record.parse(file.read_text(errors="replace"), str(file)), file.parent.resolve()
    if (note := _index() / f"{record.gym_job_id}.json").is_file():
        noted = Record.parse(note.read_text(errors="replace"), str(note))
        if _is_path_of(folder, noted.run_dir):
            return _as_noted(record, noted, Host())
    is_copy = not _is_path_of(folder, record.run_dir)
    record.move_to(str(folder) if is_copy else record.run_dir, None)
    return FoundJob(record, Host(), is_own=False, is_copy=is_copy)


def _is_path_of(folder: Path, path: str) -> bool:
    return path.startswith("/") and "\0" not in path and os.path.realpath(path) == str(folder)


def _as_noted(record: Record, noted: Record, host: Host) -> FoundJob:
    record.gym_job_id, record.variables = noted.gym_job_id, noted.variables
    record.move_to(noted.run_dir, noted.hostname)
    return FoundJob(record, host, is_own=True)


def _ids(record: Record) -> list[str | None]:
    queued = [one for job in record.benchmarks for one in (job.job_id, job.join_job_id, *job.earlier_job_ids)]
    return [record.gym_job_id, *queued]


def _index() -> Path:
    return Path(os.environ.get("GYM_CACHE_DIR") or platformdirs.user_cache_dir("gym-core")).expanduser() / "jobs"
