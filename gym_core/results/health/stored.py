"""Checking a run that is on disk."""

import contextlib
from collections.abc import Iterator

from gym_core import jsonio
from gym_core.config.settings import HealthSettings
from gym_core.errors import GymError
from gym_core.results.health.report import Health, HealthSummary
from gym_core.results.probing import Skips
from gym_core.store.rows import META, Row
from gym_core.store.stored import Key, StoredRun, _is_row, _is_scored, key_of, owner_of


def check_run(run: StoredRun, settings: HealthSettings | None = None) -> HealthSummary:
    """Check every line of the run, and write its two health files. A damaged line is a finding, not an error."""
    run._check_stored()
    settings = settings or HealthSettings.among({})
    health, has_rows, has_lines = Health(settings), False, False
    has_limits = settings.has_failure_limits
    failed = _last_attempts(run) if has_limits else {}
    with run.path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            has_lines = True
            try:
                row = jsonio.loads(line)
                if not isinstance(row, dict) or (META in row and not _is_scored(row)):
                    raise ValueError
            except ValueError as error:
                health.add_unreadable(str(run.path), number, type(error).__name__)
                continue
            health.add(row)
            has_rows = has_rows or not row.keys().isdisjoint(("reward", "response", "ng_trajectory"))
            if failed and _is_row(row):
                failed.pop((owner_of(row), key_of(row)), None)
    if has_lines and not has_rows:
        raise GymError(f"{run.path} is not a rollouts file: no line of it is a rollout of gym-core or of NeMo Gym.")
    for attempt in failed.values():
        health.add_failure(attempt)
    try:
        return health.conclude(_expected(run) if has_limits else None, run._files)
    except OSError as error:
        raise GymError(f"Cannot write {run._files.quality}: {error.strerror or error}.") from None


def _expected(run: StoredRun) -> int:
    skips = Skips(run, _sound_rows(run))
    return sum(not skips.holds(row) for row in run.inputs())


def _sound_rows(run: StoredRun) -> Iterator[Row]:
    with run.path.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                if _is_scored(row := jsonio.loads(line)) and owner_of(row):
                    yield row


def _last_attempts(run: StoredRun) -> dict[tuple[str, Key], Row]:
    """Unlike `failure_rows`, this does not read the rollouts, which may be damaged."""
    kept = ("_ng_failure_terminal", "_ng_attempt_index")
    return {(owner_of(row), key_of(row)): {name: row.get(name) for name in kept} for _, row in run._attempts()}
