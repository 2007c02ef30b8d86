"""The rollouts that `--probe-repeats` has skipped. They are among a run's inputs, and are neither gaps nor failures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from gym_core.results.table import Table
from gym_core.store.rows import StoredRow
from gym_core.store.stored import StoredRun


def probe_repeats_of(run: StoredRun) -> int | None:
    return run.typed_record.settings.get("probe_repeats") if run.typed_record else None


class SkippedRollouts:
    """The rollouts that a stored run skipped. No file lists them, so the run's decisions are worked out again."""

    def __init__(self, run: StoredRun, rows: Iterable[StoredRow] | None = None) -> None:
        """Read the run, if it had `--probe-repeats`. `rows` is read in place of its scored rollouts."""
        record = run.typed_record
        # A run that was joined or graded again cannot go on, and was given only the inputs that were not skipped.
        is_derived = record and (hasattr(record, "shards") or "regraded" in record.fingerprint)
        self.size = 0 if is_derived else probe_repeats_of(run) or 0
        self.rollouts: Counter[str] = Counter()
        """The skipped rollouts that `count_if_skipped` has seen, by environment."""
        self.tasks: Counter[str] = Counter()
        rewards: defaultdict[tuple[str, int], list[tuple[float, ...] | float]] = defaultdict(list)
        if self.size:
            for row in run.rows() if rows is None else rows:
                is_measured_probe = row.rollout_index < self.size and not row.is_masked
                rewards[row.owner, row.task_index].append(row.trained_rewards if is_measured_probe else math.nan)
        self._without_signal = {
            task for task, seen in rewards.items() if sum(one == seen[0] for one in seen) == len(seen) == self.size
        }
        self._tried = {(row.owner, row.key) for row in run.failed_attempts()} if self._without_signal else set()

    def is_skipped(self, row: StoredRow) -> bool:
        """Return True if the run skipped this row of its inputs."""
        if not self._without_signal or row.rollout_index < self.size:
            return False
        return (row.owner, row.task_index) in self._without_signal and (row.owner, row.key) not in self._tried

    def count_if_skipped(self, row: StoredRow) -> bool:
        """Return `is_skipped`, and count the row if it was."""
        if skipped := self.is_skipped(row):
            self.rollouts[row.owner] += 1
            self.tasks[row.owner] += row.rollout_index == self.size
        return skipped


def skipped_in(run: StoredRun) -> Counter[str]:
    """Return the number of rollouts that `--probe-repeats` skipped in each environment."""
    skips = SkippedRollouts(run)
    if not skips.size:
        return Counter()
    return Counter(row.owner for row in run.inputs() if skips.is_skipped(row))


def probe_metrics(environment: str, table: Table, parts: Iterable[SkippedRollouts]) -> dict[str, Any]:
    """Return the `probe/` metrics of the runs that make up `table`. It is empty if none has skipped anything."""
    if not (parts := [one for one in parts if one.rollouts[environment]]):
        return {}
    size = min(one.size for one in parts)
    firsts = [reward for reward, repeat in zip(table.columns["reward"], table.repeat, strict=True) if repeat < size]
    return {
        "probe/repeats": size,
        "probe/tasks_without_signal": sum(one.tasks[environment] for one in parts),
        "probe/skipped_rollouts": sum(one.rollouts[environment] for one in parts),
        "probe/mean_reward": math.fsum(firsts) / len(firsts),
    }


def probe_note(environment: str, metrics: Mapping[str, Any]) -> str:
    size, tasks, skipped, mean = metrics.values()
    return (
        f"{environment}: {tasks:,} tasks got one reward in their first {size} repeats, so {skipped:,} rollouts were "
        f"not run. The means and pass@k lean to the other tasks. Every task's first {size} average {mean:.3f}."
    )
