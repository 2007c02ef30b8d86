"""What rows add up to, by environment: those of a run as it goes, or stored ones."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META
from gym_core.results.aggregate import MOST_ENTRIES, Values, aggregate
from gym_core.results.health import Health
from gym_core.results.incidents import Incidents
from gym_core.results.probing import Skips, probe_metrics, probe_note, skipped_in
from gym_core.results.splits import Splits
from gym_core.results.summary import EnvironmentSummary, summarize, with_summary_metrics
from gym_core.results.table import Table
from gym_core.store.rows import environment_of
from gym_core.store.stored import StoredRun, owner_of

_MOST_CAUSES = 1000


class Totals:
    def __init__(
        self, metrics_of: Callable[[str], Metrics], health: Health | None, skips: Sequence[Skips] = ()
    ) -> None:
        """`health` is shown each row too, which saves reading them all again."""
        self.health = health
        self._metrics_of = metrics_of
        self._skips, self.splits = skips, Splits()
        self.incidents = Incidents()
        self.tables: dict[str, Table] = {}
        self._stamps: dict[str, Values] = {}
        self._environments: dict[str, str] = {}
        """That of each `owner_of` a row."""
        self.causes: Counter[str] = Counter()
        self.classes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The failures of each environment."""

    def add(self, row: Row) -> None:
        name = row[META]["environment"] if META in row else environment_of(row)
        if name not in self._stamps:
            self.tables.setdefault(name, Table(self._metrics_of(name)))
            self._stamps[name] = {key: row[key] for key in ("agent_ref", "_ng_environment_server") if key in row}
            self._environments[owner_of(row)] = name
        self.tables[name].add(row)
        if "_ng_failure_class" in row:
            self._add_failure(name, row)
            return
        if self.health:
            self.health.add(row)
        self.splits.add(name, row)
        self.incidents.add(row)

    def _add_failure(self, environment: str, row: Row) -> None:
        if self.health:
            self.health.add_failure(row)
        self.classes[environment][row["_ng_failure_class"]] += 1
        parts = (str(row.get(f"_ng_failure_{part}") or "") for part in ("stage", "type", "message"))
        cause = " ".join(": ".join(filter(None, parts)).split())[:300] or str(row["_ng_failure_class"])
        if cause in self.causes or len(self.causes) < _MOST_CAUSES:
            self.causes[cause] += 1

    def agent_of(self, environment: str) -> str:
        return str(self._stamps.get(environment, {}).get("agent_ref", {}).get("name", environment))

    @property
    def scored(self) -> int:
        return sum(table.stop_reasons.total() for table in self.tables.values())

    @property
    def is_large(self) -> bool:
        """Whether the metrics file leaves out the entry for each task or repeat, unless they are asked for."""
        sizes = (max(len(table.sizes()), len(table.repeats_seen)) for table in self.tables.values())
        return any(size > MOST_ENTRIES for size in sizes)

    def aggregates(self, per_task: bool | None, parts: Mapping[str, EnvironmentSummary]) -> Iterator[Values]:
        for name, table in self.tables.items():
            if table.stop_reasons:
                entry = self._stamps[name] | aggregate(table, per_task)
                entry["agent_metrics"] |= probe_metrics(name, table, self._skips) | self.splits.metrics(name)
                yield with_summary_metrics(entry, parts[name])

    def notes(self) -> Iterator[str]:
        for name, table in self.tables.items():
            if metrics := probe_metrics(name, table, self._skips):
                yield probe_note(name, metrics)
        yield from self.splits.notes()
        yield from self.incidents.notes()

    def summaries(
        self, requested: Mapping[str, int], scale_of: Callable[[str], RewardScale]
    ) -> dict[str, EnvironmentSummary]:
        """`requested` counts by `owner_of`, without the rollouts that `--probe-repeats` skipped."""
        counts: Counter[str] = Counter()
        for owner, count in requested.items():
            counts[self._environments.get(owner) or owner or next(iter(self.tables))] += count
        return {
            name: summarize(self.tables.get(name, Table(Metrics())), counts[name], scale_of(name))
            for name in {**self.tables, **counts}
        }


def summarize_run(run: StoredRun) -> dict[str, EnvironmentSummary]:
    """Return the summary of each environment of a stored run, counted from its rows.

    It works for runs whose record has no summary too, such as NeMo Gym's and those that were killed.
    """
    totals = Totals(run.metrics, None)
    for row in itertools.chain(run._distinct_rows(), run.failure_rows()):
        totals.add(row)
    if run._record:
        requested = Counter({name: one.get("requested", 0) for name, one in run._record.environments.items()})
    else:
        requested = Counter(map(owner_of, run.inputs()))
    return totals.summaries(requested - skipped_in(run), run.reward_scale)
