"""Each task's entry in the metrics: the statistics of its rollouts, and the numbers of each."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gym_core.results.stats import Sample
from gym_core.results.table import Table

Values = dict[str, Any]

_STATISTICS = ("mean", "max", "min", "median", "std")
_MOST_LISTED = 100


class TaskEntries:
    """Make it once the table has all its rows."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._columns = [
            (name, column, [f"{statistic}/{name}" for statistic in _STATISTICS])
            for name, column in table.columns.items()
        ]

    def __iter__(self) -> Iterator[Values]:
        return itertools.starmap(self.entry, self._table.by_task())

    def entry(self, task: int, rows: slice, expected: int | None = None) -> Values:
        """Above 100 rollouts, its `rollout_infos` are an iterator."""
        count = rows.stop - rows.start
        expected = expected or count + self._table.failed.get(task, 0)
        infos = map(self._info, range(rows.start, rows.stop))
        return {
            "_ng_task_index": task,
            **self.describe(rows),
            "sample": {"agent_ref": {"name": "agent"}},
            "num_rollouts": count,
            "expected_num_rollouts": expected,
            "missing_num_rollouts": expected - count,
            "reward_profile_completion_pct": 100 * count / expected,
            "rollout_infos": list(infos) if count <= _MOST_LISTED else infos,
        }

    def describe(self, rows: slice) -> Values:
        """The statistics of each field over these rows, with the means first."""
        means, others = {}, {}
        is_alone = rows.stop - rows.start == 1
        for _, column, (mean, highest, lowest, median, std) in self._columns:
            if is_alone:
                if (value := column[rows.start]) == value:
                    means[mean] = others[highest] = others[lowest] = others[median] = value
                    others[std] = 0.0
            elif not all(map(math.isnan, values := column[rows])):
                sample = Sample(itertools.filterfalse(math.isnan, values))
                means[mean], others[highest], others[lowest] = sample.mean, sample.ordered[-1], sample.ordered[0]
                others[median], others[std] = sample.quantile(0.5), sample.std
                del sample  # Or two columns would be held as Python's floats, at five times their size.
        return means | others

    def _info(self, row: int) -> Values:
        table = self._table
        task, repeat = table.task[row], table.repeat[row]
        info = {"rollout_id": f"{task}:{repeat}", "_ng_task_index": task, "_ng_rollout_index": repeat}
        for name, column, _ in self._columns:
            if (value := column[row]) == value:
                info[name] = value if name in table.fractional else int(value)
        return info
