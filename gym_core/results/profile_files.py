"""The files of a profile: NeMo Gym's three, and the tasks that are worth training on."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gym_core import jsonio
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META, PARAMS, fields_of
from gym_core.results.aggregate import Values, field_metrics, repeat_entries
from gym_core.results.profile import RunProfile, TaskProfile
from gym_core.results.task_entries import TaskEntries


@dataclass(frozen=True)
class Band:
    """Bounds on a task's pass rate, both included. With neither, it holds the tasks whose rewards differ."""

    low: float | None
    high: float | None

    def holds(self, task: TaskProfile) -> bool:
        if self.low is None and self.high is None:
            return task.has_signal
        rate = round(task.pass_rate, 12)
        return (self.low is None or self.low <= rate) and (self.high is None or rate <= self.high)


def profile_files(profile: RunProfile) -> dict[str, Iterator[bytes]]:
    """Each by its name."""
    parts = [(one.table, {"agent_ref": {"name": one.agent}}) for one in profile.environments.values()]
    stem = profile.run.path.stem
    return {
        f"{stem}_reward_profiling.jsonl": map(jsonio.dump_line, _task_entries(profile)),
        f"{stem}_agent_metrics.json": _array(agent | field_metrics(table) for table, agent in parts),
        f"{stem}_repeat_level_metrics.json": _array(
            agent | entry for table, agent in parts for entry in repeat_entries(table)
        ),
    }


def training_rows(profile: RunProfile, band: Band) -> Iterator[Row]:
    """Task rows with their prompts applied, and without what this run added: its sampling, its seeds, its numbers."""
    record = profile.run._record
    sampling = record.fingerprint.get("sampling", {}) if record else {}
    for environment, row in profile.tasks():
        if band.holds(environment.tasks[row["_ng_task_index"]]):
            params = {name: one for name, one in row.get(PARAMS, {}).items() if sampling.get(name) is None}
            stamps: Row = {name: row[name] for name in ("agent_ref", "_ng_task_id") if name in row}
            yield {PARAMS: _unseeded(params, row["_ng_rollout_index"]), **fields_of(row), **stamps}


def _task_entries(profile: RunProfile) -> Iterator[Values]:
    entries_of = functools.cache(TaskEntries)
    for environment, row in profile.tasks():
        table, index = environment.table, row["_ng_task_index"]
        expected = environment.expected[index] - table.masked[index]
        entry = entries_of(table).entry(index, environment.tasks[index].rows, expected)
        entry["rollout_infos"] = list(entry["rollout_infos"])
        sample = row if profile.requested else {name: row[name] for name in (PARAMS, "agent_ref") if name in row}
        numbers = ("_ng_task_index", "_ng_rollout_index", META)
        yield entry | {"sample": {name: value for name, value in sample.items() if name not in numbers}}


def _array(entries: Iterator[Values]) -> Iterator[bytes]:
    yield b"["
    for index, entry in enumerate(entries):
        yield (b",\n" if index else b"\n") + jsonio.dumps(entry)
    yield b"\n]\n"


def _unseeded(params: Mapping[str, Any], seed: int) -> Row:
    """Left in, the seed of one repeat would make all of a trainer's samples the same."""
    try:
        extra = json.loads(params["metadata"]["extra_body"])
        if extra.pop("seed") != seed:
            return dict(params)
    except (KeyError, TypeError, ValueError, AttributeError):
        return dict(params)
    metadata = {name: one for name, one in params["metadata"].items() if name != "extra_body"}
    metadata |= {"extra_body": json.dumps(extra)} if extra else {}
    return {name: one for name, one in params.items() if name != "metadata"} | (
        {"metadata": metadata} if metadata else {}
    )
