"""How far a run has come, from its status files alone."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel

from gym_core import GymError
from gym_plugins.executors.slurm.host import Host

STATUS_SUFFIX = "_batch_status.json"
PATTERNS = (f"*{STATUS_SUFFIX}", f"shard-*/*{STATUS_SUFFIX}", "*_export_done")

_FORMAT_VERSION = 1
_SILENT_SECONDS = 120  # A run writes the file every 5 s. The rest allows for clocks and for file caches.
_STATES = ("running", "silent", "stopped", "interrupted", "incomplete", "finished")
"""A run's state is the first of these that any of its shards has."""


class Counts(BaseModel):
    environment: str
    expected: int
    completed: int
    remaining: int
    failures: dict[str, int]


class Status(BaseModel):
    """One status file."""

    status: str
    updated_at: AwareDatetime
    shard: str | None
    agents: dict[str, Counts]

    @classmethod
    def parse(cls, text: str, place: str) -> "Status":
        try:
            fields = json.loads(text)
            if fields["format_version"] > _FORMAT_VERSION:
                raise GymError(f"{place} was written by a newer gym-core. Upgrade to read it.")
            return cls(**fields)
        except (ValueError, KeyError, TypeError):
            raise GymError(f"{place} is not a status file of gym-core, or is damaged.") from None

    @property
    def completed(self) -> int:
        return sum(one.completed for one in self.agents.values())

    @property
    def is_complete(self) -> bool:
        return self.status == "finished" and not any(one.remaining for one in self.agents.values())

    @property
    def state(self) -> str:
        """The run's status, or "silent" if it has stopped writing, since a killed run has no chance to say so."""
        is_old = (datetime.now(UTC) - self.updated_at).total_seconds() > _SILENT_SECONDS
        return "silent" if self.status == "running" and is_old else self.status


@dataclass
class Run:
    """One rollouts file, or the shards that will become one."""

    stem: str
    whole: Status | None = None
    shards: dict[int, Status] = field(default_factory=dict)
    count: int | None = None
    exports: list[str] = field(default_factory=list)

    @property
    def is_joined(self) -> bool:
        completed = sum(one.completed for one in self.shards.values())
        return bool(self.whole and self.whole.completed == completed and len(self.shards) == self.count)

    def report(self) -> dict[str, Any]:
        parts = list(self.shards.values()) or ([self.whole] if self.whole else [])
        states = [one.state for one in parts]
        if len(self.shards) < (self.count or 0):
            states.append("incomplete")
        agents = {name: _total(parts, name) for one in parts for name in one.agents}
        complete = sum(one.is_complete for one in self.shards.values())
        shards = {"count": self.count, "started": len(self.shards), "joined": self.is_joined, "complete": complete}
        return {
            "status": next((one for one in _STATES if one in states), states[0]) if parts else "not started",
            "updated_at": max(one.updated_at for one in parts).isoformat() if parts else None,
            "agents": agents,
            "shards": shards if self.count else None,
            "exports": self.exports,
        }


def read_runs(host: Host, folder: str) -> dict[str, Run]:
    return runs_in(host.read(folder, *PATTERNS), host.place(folder))


def runs_in(files: Mapping[str, str], folder: str) -> dict[str, Run]:
    """Return the runs that these files describe, by the stem of their rollouts file."""
    runs: dict[str, Run] = {}
    for path, text in files.items():
        if path.endswith(STATUS_SUFFIX):
            shard, _, stem = path.removesuffix(STATUS_SUFFIX).rpartition("/")
            run, status = runs.setdefault(stem, Run(stem)), Status.parse(text, f"{folder}/{path}")
            if shard and status.shard:
                index, count = map(int, status.shard.split("/"))
                if run.count not in (None, count):
                    raise GymError(
                        f"{folder} has shards of {run.count} and shards of {count}. Name one shard's folder."
                    )
                run.shards[index], run.count = status, count
            elif not shard:
                run.whole = status
    for path in (path for path in files if path.endswith("_export_done")):
        if stem := max((one for one in runs if path.startswith(f"{one}_")), key=len, default=""):
            runs[stem].exports.append(path.removeprefix(f"{stem}_").removesuffix("_export_done"))
    return runs


def _total(parts: Sequence[Status], agent: str) -> dict[str, Any]:
    counts = [one.agents[agent] for one in parts if agent in one.agents]
    failures = sum((Counter(one.failures) for one in counts), Counter[str]())
    sums = {key: sum(getattr(one, key) for one in counts) for key in ("expected", "completed", "remaining")}
    return {"environment": counts[0].environment, **sums, "failed": failures.total(), "failures": dict(failures)}
