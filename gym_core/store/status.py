"""The status file: how far a run has come, for those who can neither ask it nor wait for a pass over its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gym_core.files import write_json
from gym_core.store.record import now

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Standing:
    """That of one environment and its agent."""

    environment: str
    expected: int
    completed: int
    failures: Mapping[str, int]
    """By class. These are among the remaining, since a resume tries them again."""


def write_status(path: Path, status: str, shard: str | None, standings: Mapping[str, Standing]) -> None:
    """`standings` are by agent."""
    agents = {
        name: vars(one) | {"remaining": one.expected - one.completed, "failed": sum(one.failures.values())}
        for name, one in standings.items()
    }
    fields = {"format_version": FORMAT_VERSION, "status": status, "updated_at": now(), "shard": shard}
    write_json(path, fields | {"agents": agents}, durably=status != "running")
