"""What grading a run again has changed."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from gym_core.store.rows import META, REGRADED, Row, StoredRow
from gym_core.store.stored import StoredRun

Grade = float | str | None
"""A reward, `masked` or `failed`. None if there was none, as in a trajectory from elsewhere."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """One rollout whose grade has changed, or whose replay diverged."""

    environment: str
    task_id: str
    task_index: int
    rollout_index: int
    was: Grade
    now: Grade
    divergence: dict[str, Any] | None
    failure: str | None


@dataclass(kw_only=True)
class Changes:
    """The totals of a regrading, and each rollout that it has changed."""

    regraded: int = 0
    kept: int = 0
    """Rollouts and failures that were carried over as they were."""
    failed: int = 0
    """The rollouts that were to be graded, and got no verdict."""
    up: int = 0
    down: int = 0
    diverged: int = 0
    mean_was: float | None = None
    mean_now: float | None = None
    """Both means are over the regraded rollouts that have both rewards."""
    changes: list[Change] = field(default_factory=list)


def grade_of(row: StoredRow) -> Grade:
    if row.is_failure:
        return "failed"
    return "masked" if row.is_masked else row.get("reward")


def changes_in(run: StoredRun) -> Changes:
    found, paired, sum_was, sum_now = Changes(), 0, 0.0, 0.0
    for row in itertools.chain(run.rows(), run.failure_rows()):
        if (mark := row[META].get(REGRADED)) is None:
            found.kept += 1
            continue
        was, now = mark["was"], grade_of(row)
        found.regraded += 1
        found.failed += now == "failed"
        found.diverged += "divergence" in mark
        differs = was is not None and was != now
        if isinstance(was, int | float) and isinstance(now, int | float):
            paired, sum_was, sum_now = paired + 1, sum_was + was, sum_now + now
            differs = not math.isclose(was, now, rel_tol=1e-9, abs_tol=1e-12)
            found.up += differs and now > was
            found.down += differs and now < was
        if differs or "divergence" in mark:
            found.changes.append(_change(row, mark))
    if paired:
        found.mean_was, found.mean_now = sum_was / paired, sum_now / paired
    found.changes.sort(key=lambda one: (one.task_index, one.rollout_index))
    return found


def _change(row: StoredRow, mark: Row) -> Change:
    return Change(
        environment=row[META]["environment"],
        task_id=row[META]["task_id"],
        task_index=row.task_index,
        rollout_index=row.rollout_index,
        was=mark["was"],
        now=grade_of(row),
        divergence=mark.get("divergence"),
        failure=f"{row.failure('type')}: {row.failure('message')}" if row.is_failure else None,
    )
