"""A run's numbers. They come from `results`, as the run's own summary does, and so they are the same."""

import contextlib
import math
import statistics
import time
from array import array
from collections import Counter
from typing import Any

from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.results.probing import skipped_in
from gym_core.results.summary import summarize
from gym_core.results.table import Table
from gym_core.store.rows import DAMAGE, TASK_INDEX, StoredRow
from gym_core.view.histogram import histogram
from gym_core.view.index import Index
from gym_core.view.listing import Filter, entries
from gym_core.view.tail import Tail, size_of

_MOST_CAUSES = 12


class Sums:
    """Of one environment."""

    def __init__(self, metrics: Metrics) -> None:
        self.table = Table(metrics)
        self.input_tokens = 0.0
        self.output_tokens = array("d")
        self.seconds: Counter[str] = Counter()
        self.timed = 0
        self.owners: set[str] = set()
        self._tasks: dict[int, int] = {}

    def add(self, row: StoredRow) -> None:
        task = hash((row.task_index, row.meta.get("task_id")))  # Shards in one file share indices.
        self.table.add(StoredRow({**row, TASK_INDEX: self._tasks.setdefault(task, len(self._tasks))}))
        self.owners.add(row.owner)
        usage = row.response.get("usage") or {}
        if usage.get("input_tokens") or usage.get("output_tokens"):
            self.input_tokens += usage.get("input_tokens") or 0
            self.output_tokens.append(usage.get("output_tokens") or 0)
        if seconds := row.meta.get("seconds"):
            self.seconds.update(seconds)
            self.timed += 1

    def describe(self, requested: int, scale: RewardScale, skipped: int) -> dict[str, Any]:
        summary = summarize(self.table, requested, scale, skipped).to_dict()
        tokens = self.output_tokens and {
            "input": self.input_tokens,
            "output": math.fsum(self.output_tokens),
            "median": statistics.median(self.output_tokens),
            **histogram(self.output_tokens, whole=True),
        }
        return {
            "summary": summary,
            "rewards": histogram(self.table.columns.get("reward", ())),
            "tokens": tokens or None,
            "seconds": {phase: total / self.timed for phase, total in self.seconds.items()} or None,
        }


class Overview:
    """Reads each row once, however often a live run is asked about. The index keeps the last answer."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._tail = Tail()
        self._sums: dict[str, Sums] = {}

    def refresh(self, seconds: float = math.inf) -> float:
        """As `Index.refresh`, which comes first."""
        run, deadline = self._index.run, time.monotonic() + seconds
        version = [self._index.note("tails"), run.record and run.record["environments"]]
        if self._index.note("overview of") == version:
            return 1.0
        if self._tail.is_stale(run.path):
            self._tail, self._sums = Tail(), {}
        end, copies = self._index.tails()[0].offset, self._index.copies()
        with contextlib.closing(self._tail.rows(run, run.path, end)) as rows:
            for start, row in rows:
                if start in copies:
                    continue
                try:
                    self._of(row.environment).add(row)
                except DAMAGE as error:
                    self._tail, self._sums = Tail(), {}
                    raise run.damage_error(row, error) from None
                if time.monotonic() > deadline:
                    return min(0.99, self._tail.offset / max(1, size_of(run.path)))
        self._index.keep("overview", self._describe())
        self._index.keep("overview of", version)
        return 1.0

    def environments(self) -> list[dict[str, Any]]:
        return list(self._index.note("overview"))

    def _of(self, environment: str) -> Sums:
        if environment not in self._sums:
            self._sums[environment] = Sums(self._index.run.metrics(environment))
        return self._sums[environment]

    def _describe(self) -> list[dict[str, Any]]:
        run, parts = self._index.run, []
        planned = run.record["environments"] if run.record else {}
        counts = "SELECT environment, sum(count * (outcome = 'failed')) FROM kinds WHERE count GROUP BY 1"
        failed = dict(self._index.database.execute(counts))
        names = list(planned | failed)
        inputs = Counter(() if planned else (row.owner for row in run.inputs()))
        skipped = skipped_in(run)
        for name in names:
            sums = self._of(name)
            sums.table.failed = Counter({0: failed.get(name, 0)})
            asked = sum(count for owner, count in inputs.items() if len(names) == 1 or owner in sums.owners)
            requested = planned.get(name, {}).get("requested", asked)
            described = sums.describe(requested, run.reward_scale(name), skipped[name])
            parts.append({"name": name, **described, "failures": self._causes(name)})
        return parts

    def _causes(self, environment: str) -> list[dict[str, Any]]:
        query = (
            "SELECT cause, sum(count) FROM kinds WHERE count AND outcome = 'failed' AND environment = ?"
            " GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT ?"
        )
        causes = []
        for cause, count in self._index.database.execute(query, (environment, _MOST_CAUSES)).fetchall():
            first = next(entries(self._index, Filter(environment=environment, outcome="failed", cause=cause)))
            message = str(self._index.row(first.failed, first.start).failure("message") or "")
            causes.append({"cause": cause, "count": count, "example": " ".join(message.split())[:300]})
        return causes
