"""Checking a run that is on disk."""

import contextlib
from collections.abc import Iterator

from gym_core.config.settings import HealthSettings
from gym_core.errors import GymError
from gym_core.results.health.report import Health, HealthSummary, is_final
from gym_core.results.probing import Skips
from gym_core.store.files import read_lines
from gym_core.store.rows import META, StoredRow
from gym_core.store.stored import StoredRun


def check_run(run: StoredRun, settings: HealthSettings | None = None) -> HealthSummary:
    """Check every line of the run, and write its two health files. A damaged line is a finding, not an error."""
    settings = settings or HealthSettings.among({})
    health, has_rows, has_lines = Health(settings), False, False
    has_limits = settings.has_failure_limits
    # Unlike `failure_rows`, this does not read the rollouts, which may be damaged.
    failed = {(row.owner, row.key): is_final(row) for row in run.failed_attempts()} if has_limits else {}
    for number, (_, line, row) in enumerate(read_lines(run.path), 1):
        if not line.strip():
            continue
        has_lines = True
        if not isinstance(row, StoredRow) or (META in row and not row.is_scored):
            error = row if isinstance(row, ValueError) else ValueError()
            health.add_unreadable(str(run.path), number, type(error).__name__)
            continue
        health.add(row)
        has_rows = has_rows or not row.keys().isdisjoint(("reward", "response", "ng_trajectory"))
        if failed and row.has_key:
            failed.pop((row.owner, row.key), None)
    if has_lines and not has_rows:
        raise GymError(f"{run.path} is not a rollouts file: no line of it is a rollout of gym-core or of NeMo Gym.")
    for final in failed.values():
        health.add_failure(final)
    try:
        return health.conclude(_expected(run) if has_limits else None, run.files)
    except OSError as error:
        raise GymError(f"Cannot write {run.files.quality}: {error.strerror or error}.") from None


def _expected(run: StoredRun) -> int:
    skips = Skips(run, _sound_rows(run))
    return sum(not skips.holds(row) for row in run.inputs())


def _sound_rows(run: StoredRun) -> Iterator[StoredRow]:
    for _, _, row in read_lines(run.path):
        with contextlib.suppress(LookupError, TypeError):
            if isinstance(row, StoredRow) and row.is_scored and row.owner:
                yield row
