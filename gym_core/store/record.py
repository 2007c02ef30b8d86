"""The run record: what was run, with what, and how far it got."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from gym_core import jsonio
from gym_core.errors import GymError
from gym_core.files import write_json

FORMAT_VERSION = 1
"""Of the record, and with it of the `_gym` block in the run's rows."""
_SHOWN = 80


class Record(BaseModel):
    model_config = ConfigDict(extra="allow")

    format_version: int = FORMAT_VERSION
    status: Literal["running", "finished", "interrupted", "stopped"] = "running"
    started_at: str
    ended_at: str | None = None
    versions: dict[str, str]
    settings: dict[str, Any]
    """Those of the latest start, with secrets masked."""
    fingerprint: dict[str, Any]
    """All that decides what a rollout means. A resume must match it."""
    environments: dict[str, dict[str, Any]]
    """For each: how many rollouts were requested, and what metrics it asks for."""
    summary: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> "Record":
        try:
            fields = jsonio.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise GymError(f"{path} was written by a newer gym-core. Upgrade to use this run.")
            return cls(**fields)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise GymError(f"{path} is not a run record, or is damaged.") from None

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())


def now() -> str:
    """As stored files give a time."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def differences(before: Any, now: Any, path: str = "") -> Iterator[str]:
    """How two fingerprints differ, in words. A key that only one has counts as unset in the other."""
    if isinstance(before or {}, dict) and isinstance(now or {}, dict) and (before or now):
        before, now = before or {}, now or {}
        for key in before | now:
            yield from differences(before.get(key), now.get(key), f"{path}.{key}" if path else key)
    elif before != now and {json.dumps(before), json.dumps(now)} != {"null", "{}"}:
        old, new = ("unset" if one is None else json.dumps(one, ensure_ascii=False) for one in (before, now))
        alike = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), 0)
        start = max(0, alike - _SHOWN // 2)
        yield f"{path} was {_excerpt(old, start)} and is now {_excerpt(new, start)}"


def _excerpt(text: str, start: int) -> str:
    if len(text) <= _SHOWN:
        return text
    return f"{'...' if start else ''}{text[start : start + _SHOWN]}{'...' if len(text) > start + _SHOWN else ''}"
